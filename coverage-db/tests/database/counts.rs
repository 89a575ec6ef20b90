//! What is read equals what was written.

use std::collections::BTreeMap;
use std::fs;

use coverage_db::{CodeRange, Error, Instruction, ModuleId, Record};
use fastrand::Rng;

use crate::random::{MODULES, Row, SPACES, begin, expected, finish, new_database, stored, write_tables};

#[test]
fn any_selection_of_records_adds_up_to_its_rows() {
    let (_folder, database) = new_database();
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let mut writer = begin(&database);
        let rows = write_tables(&mut rng, &mut writer, 30, 1 + seed);
        let run = finish(&database, writer);
        assert_eq!(stored(&run, &run.records).unwrap(), expected(&rows), "seed {seed}");

        let space = rng.u32(..SPACES);
        let records: Vec<_> = run.records.iter().filter(|record| record.space.0 == space).copied().collect();
        let rows: Vec<_> = rows.into_iter().filter(|row| row.key.space.0 == space).collect();
        assert_eq!(stored(&run, &records).unwrap(), expected(&rows), "seed {seed}");
        let total = |rows: &mut dyn Iterator<Item = &Row>| rows.map(|row| row.instruction.count).sum::<u64>();
        assert_eq!(records.iter().map(|record| record.instructions).sum::<u64>(), total(&mut rows.iter()));

        let is_wanted = |module: ModuleId, row: &Instruction| module.0 != 1 && row.address.is_multiple_of(3);
        let totals = run.totals_where(&records, is_wanted).unwrap();
        let wanted = &mut rows.iter().filter(|row| is_wanted(row.module, &row.instruction));
        assert_eq!(totals.into_iter().flatten().sum::<u64>(), total(wanted), "seed {seed}");
    }
}

#[test]
fn a_run_of_many_frames_adds_up_too() {
    let (_folder, database) = new_database();
    let mut writer = begin(&database);
    let rows = write_tables(&mut Rng::with_seed(1), &mut writer, 8000, 4000);
    let run = finish(&database, writer);
    assert!(fs::metadata(database.folder().join("runs/1.run")).unwrap().len() > 1 << 20);
    assert!(stored(&run, &run.records).unwrap() == expected(&rows));
}

#[test]
fn a_restored_run_has_the_saved_counts_and_files() {
    for seed in 0..20 {
        let mut rng = Rng::with_seed(seed);
        let ((_first, first), (_second, second)) = (new_database(), new_database());
        let mut original = begin(&first);
        let boot = write_tables(&mut rng, &mut original, 20, 10);
        let saved = original.save().unwrap();

        let mut restored = second.begin_run().unwrap();
        let mut damaged = saved.clone();
        damaged[rng.usize(..saved.len())] ^= 1;
        for bad in [&damaged, &saved[..saved.len() / 2], &[]] {
            assert!(matches!(restored.restore(bad), Err(Error::UnusableSave(_))));
        }
        restored.restore(&saved).unwrap();

        for (database, mut writer) in [(&first, original), (&second, restored)] {
            let command = write_tables(&mut rng, &mut writer, 20, 15);
            let run = finish(database, writer);
            assert_eq!(
                stored(&run, &run.records).unwrap(),
                expected(boot.iter().chain(&command)),
                "seed {seed}"
            );
            let copy = database.kept_path(run.modules[&ModuleId(2)].content.unwrap());
            assert_eq!(fs::read(copy).unwrap(), b"file 2");
        }
    }
}

#[test]
fn the_bitmaps_know_who_executed_a_range() {
    let (_folder, database) = new_database();
    let mut outcomes = BTreeMap::new();
    for seed in 0..4 {
        let mut rng = Rng::with_seed(seed);
        let mut writer = begin(&database);
        let rows = write_tables(&mut rng, &mut writer, 40, 30);
        let run = finish(&database, writer);
        for _ in 0..6 {
            let near = rows[rng.usize(..rows.len())].instruction;
            let start = near.address.saturating_sub(rng.u64(..20));
            let addresses = start..start + rng.u64(1..40);
            let range = CodeRange { module: ModuleId(rng.u32(..MODULES)), section: near.section, addresses };
            let touches = |record: &Record, row: &Row| {
                let Instruction { section, address, length, .. } = row.instruction;
                (row.key.space, row.key.phase, row.module) == (record.space, record.phase, record.module)
                    && (row.module, section) == (range.module, range.section)
                    && address < range.addresses.end
                    && address + u64::from(length.max(1)) > range.addresses.start
            };
            let mut narrowed = run.records.clone();
            database.narrow(&run, &mut narrowed, std::slice::from_ref(&range));
            for record in &run.records {
                assert!(rows.iter().any(|row| row.is_in(record)));
                let is_right = rows.iter().any(|row| touches(record, row));
                assert_eq!(narrowed.contains(record), is_right, "seed {seed}, {range:?}");
                *outcomes.entry(is_right).or_insert(0) += 1;
            }
        }
    }
    assert!(outcomes[&true] > 20 && outcomes[&false] > 20, "{outcomes:?}");
}
