//! Adds up the counts of records, instruction by instruction.
//!
//! Pieces are first summed per shape, where one with the usual counts costs a single increment. Only
//! then is each shape expanded, once, so the work hardly grows with the number of processes.

use std::collections::BTreeMap;

use crate::error::{Error, Malformed};
use crate::frames::FrameKind;
use crate::instruction::Instruction;
use crate::model::ModuleId;
use crate::run::{Record, Run};
use crate::shape::{Shape, ShapeSum, for_each_piece};

/// Executed instructions, sorted by section, address and bytes, each once.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Counts {
    rows: Vec<Instruction>,
}

impl Counts {
    /// Sorts the rows, and adds up those of the same instruction.
    pub fn new(mut rows: Vec<Instruction>) -> Counts {
        // A stable sort, because it is quick on the long sorted runs that rows come in.
        rows.sort_by_key(Instruction::key);
        rows.dedup_by(|row, kept| {
            let same = row.key() == kept.key();
            if same {
                kept.count = kept.count.wrapping_add(row.count);
                kept.faults = kept.faults.wrapping_add(row.faults);
                kept.taken = kept.taken.into_iter().chain(row.taken).reduce(u64::wrapping_add);
            }
            same
        });
        Counts { rows }
    }

    pub fn rows(&self) -> &[Instruction] {
        &self.rows
    }

    pub fn into_rows(self) -> Vec<Instruction> {
        self.rows
    }

    /// How many instructions completed.
    pub fn total(&self) -> u64 {
        self.rows.iter().map(|row| row.count).sum()
    }
}

impl Run {
    /// Adds up some of this run's records, given in their order, for each module among them.
    pub fn counts<'a>(
        &self,
        records: impl IntoIterator<Item = &'a Record>,
    ) -> Result<BTreeMap<ModuleId, Counts>, Error> {
        let content = self.file.read_all(FrameKind::Shapes)?;
        let in_file = |cause: Malformed| cause.in_file(self.file.path());
        let shapes = Shape::parse_all(&content).map_err(in_file)?;
        let mut usual_uses = vec![0; shapes.len()];
        let mut sums: Vec<Option<ShapeSum>> = shapes.iter().map(|_| None).collect();
        self.for_each_record(records, |_, pieces| {
            for_each_piece(pieces, shapes.len(), |number, counts| {
                let number = number as usize;
                match (counts, &mut sums[number]) {
                    (None, _) => usual_uses[number] += 1,
                    (Some(counts), Some(sum)) => sum.add(counts, 1)?,
                    (Some(counts), empty) => empty.insert(ShapeSum::new(&shapes[number])?).add(counts, 1)?,
                }
                Ok(())
            })
        })?;

        // Shapes of one page come together, so that their rows merge before the next page's arrive.
        let page =
            |&number: &usize| (shapes[number].module, shapes[number].section, shapes[number].start >> 12);
        let mut used: Vec<_> =
            (0..shapes.len()).filter(|&n| usual_uses[n] != 0 || sums[n].is_some()).collect();
        used.sort_unstable_by_key(page);
        let mut modules = BTreeMap::<ModuleId, Vec<Instruction>>::new();
        for numbers in used.chunk_by(|a, b| page(a) == page(b)) {
            let mut rows = Vec::new();
            for &number in numbers {
                let shape = &shapes[number];
                let mut sum =
                    sums[number].take().map_or_else(|| ShapeSum::new(shape), Ok).map_err(in_file)?;
                sum.add(shape.usual_counts, usual_uses[number]).map_err(in_file)?;
                sum.for_each(shape, |row| rows.push(row)).map_err(in_file)?;
            }
            let (module, section, _) = page(&numbers[0]);
            if self
                .modules
                .get(&module)
                .is_none_or(|known| usize::from(section) >= known.sections.len().max(1))
            {
                return Err(self.file.damaged("a piece's module or section is not described"));
            }
            modules.entry(module).or_default().append(&mut Counts::new(rows).rows);
        }
        Ok(modules.into_iter().map(|(module, rows)| (module, Counts::new(rows))).collect())
    }

    /// Visits the instructions that `wanted` accepts, in each of some records, given in their order.
    /// `wanted` is not shown their counts.
    pub fn for_each_row<'a>(
        &self,
        records: impl IntoIterator<Item = &'a Record>,
        wanted: impl Fn(ModuleId, &Instruction) -> bool,
        mut visit: impl FnMut(&Record, Instruction),
    ) -> Result<(), Error> {
        let content = self.file.read_all(FrameKind::Shapes)?;
        let shapes = Shape::parse_all(&content).map_err(|cause| cause.in_file(self.file.path()))?;
        let mut positions: Vec<Option<Vec<usize>>> = vec![None; shapes.len()];
        self.for_each_record(records, |record, pieces| {
            for_each_piece(pieces, shapes.len(), |number, counts| {
                let shape = &shapes[number as usize];
                let positions = match &mut positions[number as usize] {
                    Some(known) => known,
                    unknown => {
                        let (mut found, mut all) = (Vec::new(), 0..);
                        shape.for_each(|row| {
                            found.extend(all.next().filter(|_| wanted(shape.module, &row)))
                        })?;
                        unknown.insert(found)
                    }
                };
                if positions.is_empty() {
                    return Ok(());
                }
                let mut sum = ShapeSum::new(shape)?;
                sum.add(counts.unwrap_or(shape.usual_counts), 1)?;
                let (mut left, mut position) = (positions.iter().peekable(), 0);
                sum.for_each(shape, |row| {
                    if left.next_if_eq(&&position).is_some() {
                        visit(record, row);
                    }
                    position += 1;
                })
            })
        })
    }

    /// For each of some records, given in their order: the sum of the counts of those instructions
    /// that `wanted` accepts, or `None` if it has none of them.
    pub fn totals_where<'a>(
        &self,
        records: impl IntoIterator<Item = &'a Record>,
        wanted: impl Fn(ModuleId, &Instruction) -> bool,
    ) -> Result<Vec<Option<u64>>, Error> {
        let content = self.file.read_all(FrameKind::Shapes)?;
        let shapes = Shape::parse_all(&content).map_err(|cause| cause.in_file(self.file.path()))?;
        let total = |shape: &Shape, counts: &[u8]| {
            let mut sum = ShapeSum::new(shape)?;
            sum.add(counts, 1)?;
            let mut total = None;
            sum.for_each(shape, |row| {
                if wanted(shape.module, &row) {
                    *total.get_or_insert(0) += row.count;
                }
            })?;
            Ok(total)
        };

        let mut usual_totals: Vec<Option<Option<u64>>> = vec![None; shapes.len()];
        let mut totals = Vec::new();
        self.for_each_record(records, |_, pieces| {
            let mut record_total = None;
            for_each_piece(pieces, shapes.len(), |number, counts| {
                let shape = &shapes[number as usize];
                let usual = match &mut usual_totals[number as usize] {
                    Some(usual) => *usual,
                    unknown => *unknown.insert(total(shape, shape.usual_counts)?),
                };
                if let Some(usual) = usual {
                    let own = counts.map(|counts| total(shape, counts)).transpose()?.flatten();
                    *record_total.get_or_insert(0) += own.unwrap_or(usual);
                }
                Ok(())
            })?;
            totals.push(record_total);
            Ok(())
        })?;
        Ok(totals)
    }
}
