//! Random runs, each beside the list of its rows.

use std::collections::BTreeMap;

use coverage_db::{
    AddressSpace, Context, Database, ExecutedBytes, Instruction, Module, ModuleId, ModuleKind, PhaseId,
    Record, Ring, Run, RunInfo, RunWriter, SpaceId, TableKey,
};
use fastrand::Rng;
use tempfile::TempDir;

pub(crate) const SPACES: u32 = 6;
pub(crate) const MODULES: u32 = 3;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    pub(crate) key: TableKey,
    pub(crate) module: ModuleId,
    pub(crate) ring: Ring,
    pub(crate) instruction: Instruction,
}

impl Row {
    pub(crate) fn is_in(&self, record: &Record) -> bool {
        let TableKey { space, phase, context } = self.key;
        (space, phase, context, self.module, self.ring)
            == (record.space, record.phase, record.context, record.module, record.ring)
    }
}

pub(crate) fn new_database() -> (TempDir, Database) {
    let folder = TempDir::new().unwrap();
    let database = Database::create(&folder.path().join("db")).unwrap();
    (folder, database)
}

pub(crate) fn begin(database: &Database) -> RunWriter {
    let mut writer = database.begin_run().unwrap();
    for id in 0..SPACES {
        // Two have no CR3, and the others share two.
        let cr3 = (id > 1).then_some(0x1000 << (id % 2));
        writer.put_space(SpaceId(id), &AddressSpace { pid: Some(id), cr3, ..Default::default() }).unwrap();
    }
    for id in 0..MODULES {
        let content = Some(writer.keep(format!("file {id}").as_bytes()).unwrap());
        let (name, sections) = (format!("[{id}.ko]"), vec![".text".into(), ".init.text".into()]);
        let kind = ModuleKind::KernelModule;
        writer.put_module(
            ModuleId(id),
            Module { kind, name, paths: vec![], build_id: None, content, sections },
        );
    }
    writer.put_phase(PhaseId(0), "boot");
    writer.put_phase(PhaseId(1), "command");
    writer
}

/// Writes `tables` tables, whose paths through the code often repeat, and their counts sometimes.
pub(crate) fn write_tables(rng: &mut Rng, writer: &mut RunWriter, tables: usize, paths: u64) -> Vec<Row> {
    let mut rows = Vec::new();
    for _ in 0..tables {
        let context = if rng.bool() { Context::Task } else { Context::Interrupt };
        let key = TableKey { space: SpaceId(rng.u32(..SPACES)), phase: PhaseId(rng.u32(..2)), context };
        let fill = |table: &mut coverage_db::TableWriter| {
            for _ in 0..rng.usize(..6) {
                let (module, ring) =
                    (ModuleId(rng.u32(..MODULES)), if rng.bool() { Ring::User } else { Ring::Kernel });
                let counts_seed = if rng.bool() { 0 } else { rng.u64(..) };
                let mut path = random_path(rng.u64(..paths), counts_seed);
                if rng.u8(..8) == 0 {
                    rng.shuffle(&mut path);
                }
                table.add(module, ring, path.iter().copied());
                rows.extend(path.into_iter().map(|instruction| Row { key, module, ring, instruction }));
            }
        };
        writer.write_table(key, fill).unwrap();
    }
    rows
}

fn random_path(shape_seed: u64, counts_seed: u64) -> Vec<Instruction> {
    let (mut shape, mut counts) = (Rng::with_seed(shape_seed), Rng::with_seed(counts_seed));
    let starts = [0, 0xff80, 0x40_1000, 0xffff_ffff_8100_0000, u64::MAX - 0x10_0000];
    let mut address = starts[shape.usize(..starts.len())] + shape.u64(..64);
    let (mut section, mut count) = (shape.u16(..2), 1);
    let next = |_| {
        match shape.u8(..40) {
            0 => address += shape.u64(..0x2_0000) % (0x1000 << shape.u8(..6)) / 4,
            1 => section ^= 1,
            _ => {}
        }
        if counts.u8(..5) == 0 {
            count = counts.u64(..1 << 40) >> counts.u8(..42);
        }
        let length = shape.u8(..=15);
        let bytes = (shape.u8(..10) == 0).then(|| ExecutedBytes::new(&[shape.u8(..2); 15][..length.into()]));
        let taken = (shape.u8(..5) == 0).then(|| counts.u64(..=count));
        let faults = if counts.u8(..20) == 0 { counts.u64(1..300) } else { 0 };
        let bitness = [16, 32, 32, 64, 64, 64, 64, 64][shape.usize(..8)];
        let instruction = Instruction { section, address, length, bitness, count, taken, faults, bytes };
        address += u64::from(length);
        instruction
    };
    (0..Rng::with_seed(!shape_seed).usize(..80)).map(next).collect()
}

pub(crate) fn finish(database: &Database, writer: RunWriter) -> Run {
    database.run(writer.finish(&RunInfo::default()).unwrap()).unwrap()
}

pub(crate) type Sums = BTreeMap<ModuleId, Vec<Instruction>>;

/// What the database should give for `rows`, worked out plainly.
pub(crate) fn expected<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Sums {
    let mut sums = BTreeMap::new();
    for &Row { module, instruction: row, .. } in rows {
        let key = (module, row.section, row.address, row.bytes, row.length, row.bitness);
        let sum = sums.entry(key).or_insert(Instruction { count: 0, taken: None, faults: 0, ..row });
        sum.count += row.count;
        sum.faults += row.faults;
        sum.taken = row.taken.map(|taken| taken + sum.taken.unwrap_or(0)).or(sum.taken);
    }
    let mut modules = Sums::new();
    sums.into_iter().for_each(|((module, ..), sum)| modules.entry(module).or_default().push(sum));
    modules
}

pub(crate) fn stored(run: &Run, records: &[Record]) -> Result<Sums, coverage_db::Error> {
    Ok(run.counts(records)?.into_iter().map(|(module, counts)| (module, counts.into_rows())).collect())
}
