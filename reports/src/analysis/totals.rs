//! How many selected instructions each record has, for tables by process, phase, ring and module.

use coverage_db::{CodeRange, Instruction, ModuleId, Record};

use super::{Analysis, Depth, Resources};
use crate::Error;
use crate::selection::{SelectedRun, Selection};

/// Each run's records that executed something selected, with `instructions` counting only that.
/// Unless functions or source files are selected, this reads neither counts nor symbols.
pub(crate) fn record_totals<'a>(
    selection: &'a Selection,
    resources: &Resources,
) -> Result<Vec<(&'a SelectedRun, Vec<Record>)>, Error> {
    if !selection.picks_code() {
        return Ok(selection.runs.iter().map(|selected| (selected, selected.records.clone())).collect());
    }
    let analysis = Analysis::new(selection, resources, Depth::Lines, false)?;
    analysis.explain(resources, |module| module.is_selected());
    selection.runs.iter().map(|selected| Ok((selected, analysis.totals_of(selection, selected)?))).collect()
}

impl Analysis<'_> {
    pub(crate) fn totals_of(
        &self,
        selection: &Selection,
        selected: &SelectedRun,
    ) -> Result<Vec<Record>, Error> {
        let analysed = |module: ModuleId| &self.modules[selected.modules[&module].index];
        let mut records = selected.records.clone();
        if !selection.picks_code() {
            return Ok(records);
        }
        records.retain(|record| !analysed(record.module).code.rows.is_empty());
        // Making a run's bitmaps costs more than one reading of it, so a sweep over many does without.
        if selection.runs.len() == 1 && !selection.criteria.functions.is_empty() && !records.is_empty() {
            selection.database.narrow(&selected.run, &mut records, &self.selected_ranges(selected));
        }
        let is_selected = |module: ModuleId, row: &Instruction| {
            let Some(place) = selected.modules.get(&module) else { return false };
            let module = &self.modules[place.index];
            module.selects(module.code.symbol_address(place.section(row.section), row.address))
        };
        let totals = selected.run.totals_where(&records, is_selected)?;
        let with_total = |(mut record, total): (Record, Option<u64>)| {
            record.instructions = total?;
            Some(record)
        };
        Ok(records.into_iter().zip(totals).filter_map(with_total).collect())
    }

    /// The selected instructions that any record executed, in the terms of one run.
    fn selected_ranges(&self, selected: &SelectedRun) -> Vec<CodeRange> {
        let mut ranges = Vec::new();
        for (&module, place) in &selected.modules {
            let sections = selected.run.modules[&module].sections.len().max(1);
            for row in &self.modules[place.index].code.rows {
                let own =
                    (0..=u16::MAX).take(sections).filter(|&section| place.section(section) == row.section);
                let addresses = row.address..row.address.saturating_add(1);
                ranges.extend(own.map(|section| CodeRange { module, section, addresses: addresses.clone() }));
            }
        }
        ranges
    }
}
