//! Many writers and readers in one folder.

use std::fs;

use coverage_db::{Database, Error, RunInfo, RunNumber};

use crate::random::{begin, new_database};

#[test]
fn runs_that_finish_together_get_different_numbers() {
    let (_folder, database) = new_database();
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let database = &database;
            scope.spawn(move || {
                for turn in 0..10 {
                    let info = RunInfo { instructions: thread * 10 + turn, ..RunInfo::default() };
                    let number = begin(database).finish(&info).unwrap();
                    assert_eq!(database.run(number).unwrap().info, info);
                }
                assert!(database.catalogue().unwrap().iter().all(|entry| entry.info.is_ok()));
            });
        }
    });
    assert_eq!(database.run_numbers().unwrap(), (1..=40).map(RunNumber).collect::<Vec<_>>());
}

#[test]
fn an_unfinished_run_leaves_nothing() {
    let (_folder, database) = new_database();
    drop(begin(&database));
    assert_eq!(database.run_numbers().unwrap(), []);
    assert_eq!(fs::read_dir(database.folder().join("drafts")).unwrap().count(), 0);
}

#[test]
fn a_folder_without_a_database_is_refused() {
    let (folder, _) = new_database();
    assert!(matches!(Database::open(folder.path()), Err(Error::NoDatabase(_))));
}
