//! A run file of format version 1, which every later ringcov must read.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use coverage_db::{
    AddressSpace, ContentHash, Context, Error, ExecutedBytes, Instruction, Kernel, Module, ModuleId,
    ModuleKind, PhaseId, Ring, RunInfo, RunNumber, SpaceId, SpaceKind,
};

use crate::random::{new_database, stored};

fn sample() -> Vec<u8> {
    hex::decode(include_str!("version-1.hex").replace(char::is_whitespace, "")).unwrap()
}

fn info() -> RunInfo {
    RunInfo {
        name: Some("sample".into()),
        command: vec!["./prog".into(), "größe".into()],
        kernel: Kernel {
            release: "6.1.0".into(),
            image: "/boot/vmlinuz".into(),
            banner: "Linux version 6.1.0".into(),
        },
        kernel_slide: 0,
        exit_status: 3,
        ended_by: "exit".into(),
        instructions: 2203,
        recording: None,
        gaps: vec!["a gap".into()],
    }
}

fn space() -> AddressSpace {
    AddressSpace {
        kind: SpaceKind::Process,
        pid: Some(40),
        parent: Some(1),
        command: "prog".into(),
        arguments: vec!["./prog".into()],
        cr3: Some(0x1234000),
        generation: 2,
        exit_status: Some(3),
    }
}

fn module() -> Module {
    Module {
        kind: ModuleKind::File,
        name: "/prog".into(),
        paths: vec!["/prog".into(), OsStr::from_bytes(b"/\xff").into()],
        build_id: Some("abcd".into()),
        content: Some(ContentHash::of(b"prog")),
        sections: vec![],
    }
}

/// The sample has three tables of these, with a `loops` of 100, 100 and 900.
fn rows(tables: u64, loops: u64) -> [Instruction; 4] {
    let plain = Instruction {
        section: 0,
        address: 0x1000,
        length: 3,
        bitness: 64,
        count: loops,
        taken: None,
        faults: 0,
        bytes: None,
    };
    [
        plain,
        Instruction { address: 0x1003, length: 2, taken: Some(loops - tables), ..plain },
        Instruction {
            address: 0x1040,
            length: 1,
            count: tables,
            bytes: Some(ExecutedBytes::new(&[0xcc])),
            ..plain
        },
        Instruction { address: 0x1041, length: 0, count: 0, faults: tables, ..plain },
    ]
}

#[test]
fn the_sample_is_read() {
    let (_folder, database) = new_database();
    fs::write(database.folder().join("runs/7.run"), sample()).unwrap();
    let run = database.run(RunNumber(7)).unwrap();
    assert_eq!(run.info, info());
    assert_eq!((&run.spaces[&SpaceId(5)], &run.modules[&ModuleId(2)]), (&space(), &module()));
    assert_eq!(run.phases[&PhaseId(1)], "command");
    let records: Vec<_> = run.records.iter().map(|it| (it.context, it.ring, it.instructions)).collect();
    assert_eq!(
        records,
        [
            (Context::Task, Ring::User, 201),
            (Context::Task, Ring::Kernel, 201),
            (Context::Interrupt, Ring::Kernel, 1801)
        ]
    );
    assert_eq!(stored(&run, &run.records).unwrap()[&ModuleId(2)], rows(3, 1100));
}

#[test]
fn a_newer_version_is_refused_by_its_number() {
    let (_folder, database) = new_database();
    let mut newer = sample();
    newer[12] = 200;
    fs::write(database.folder().join("runs/1.run"), newer).unwrap();
    assert!(matches!(database.run(RunNumber(1)), Err(Error::NewerFormat { found: 200, .. })));
}
