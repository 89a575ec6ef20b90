//! Damage gives an error or is repaired, and never gives other counts.

use std::fs;

use coverage_db::{Error, RunInfo, RunNumber};
use fastrand::Rng;

use crate::random::{begin, finish, new_database, stored, write_tables};

#[test]
fn every_flipped_bit_and_every_cut_is_noticed() {
    let (_folder, database) = new_database();
    let mut rng = Rng::with_seed(3);
    let mut writer = begin(&database);
    write_tables(&mut rng, &mut writer, 3, 5);
    assert!(!finish(&database, writer).records.is_empty());
    let path = database.folder().join("runs/1.run");
    let whole = fs::read(&path).unwrap();
    for position in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[position] ^= 1 << rng.u8(..8);
        for bytes in [&flipped, &whole[..position]] {
            fs::remove_file(&path).unwrap();
            fs::write(&path, bytes).unwrap();
            let result = database.run(RunNumber(1)).and_then(|run| stored(&run, &run.records));
            assert!(
                matches!(result, Err(Error::Damaged { .. } | Error::NewerFormat { .. })),
                "byte {position}"
            );
        }
    }
}

#[test]
fn a_damaged_run_or_index_hides_no_other_run() {
    let (_folder, database) = new_database();
    for name in ["a", "b"] {
        begin(&database).finish(&RunInfo { name: Some(name.into()), ..RunInfo::default() }).unwrap();
    }
    let names =
        || -> Vec<_> { database.catalogue().unwrap().into_iter().map(|it| it.info.ok()?.name).collect() };
    assert_eq!(names(), [Some("a".into()), Some("b".into())]);

    fs::write(database.folder().join("runs/1.run"), "not a run").unwrap();
    assert_eq!(names(), [None, Some("b".into())]);

    for file in ["conf", "db"] {
        fs::write(database.folder().join("index-1").join(file), "not an index").unwrap();
        assert_eq!(names(), [None, Some("b".into())]);
    }
}

#[test]
fn keeping_a_file_again_repairs_its_copy() {
    let (_folder, database) = new_database();
    let path = database.kept_path(database.keep(b"program").unwrap());
    fs::write(&path, [0; 7]).unwrap();
    database.keep(b"program").unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"program");
}
