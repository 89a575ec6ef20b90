//! Code goes to the file that it came from, however that file came and went.

use super::{address_in, build_rounds, count_at, instructions, number};
use crate::support::Project;

#[test]
fn libraries_at_one_address_stay_apart() {
    for project in Project::in_each_tier() {
        let loader = project.compile("counting/loader.c", &[]);
        let work = build_rounds(&project, "three.so", 3, &["-shared", "-fPIC"]);
        build_rounds(&project, "five.so", 5, &["-shared", "-fPIC"]);
        project.run(&[], &[&loader, "./three.so", "./five.so", "./three.so"]).success();
        assert_eq!(count_at(&instructions(&project, &["--module", "three.so"]), work), 6);
        assert_eq!(count_at(&instructions(&project, &["--module", "five.so"]), work), 5);
    }
}

#[test]
fn programs_that_only_the_guest_had_are_kept() {
    for project in Project::in_each_tier() {
        project.compile("counting/from_memory.c", &[]);
        let work = build_rounds(&project, "two", 2, &["-static"]);
        for (name, rounds) in [("three", 3), ("five", 5), ("seven", 7), ("eleven", 11)] {
            build_rounds(&project, name, rounds, &["-static", "-g"]);
        }
        let script = "set -e
        gcc -g -static -nostdlib -DROUNDS=13 -o built rounds.c; ./built; mv built renamed; ./renamed; rm renamed
        cp two /dev/shm/copy; /dev/shm/copy; cp three /dev/shm/copy; /dev/shm/copy; rm /dev/shm/copy
        cp five replaced; ./replaced; dd if=seven of=replaced conv=notrunc status=none; ./replaced
        ./from_memory eleven";
        project.sh(&[], script).success();

        let calls = |module: &str| {
            let rows = project.rows(&["profile", "--by", "instruction", "--module", module]);
            assert!(rows.iter().all(|row| row["patched"].is_null()), "{module} differs from its copy");
            let at_work = rows.iter().filter(|row| row["address"] == format!("{work:#x}"));
            let mut counts: Vec<_> = at_work.map(|row| number(row, "count")).collect();
            counts.sort_unstable();
            counts
        };
        assert_eq!(calls("./built"), [26]);
        assert_eq!(calls("./renamed"), [26]);
        assert_eq!(calls("/dev/shm/copy"), [2, 3]);
        assert_eq!(calls("./replaced"), [5, 7]);
        assert_eq!(calls("/memfd:copy"), [11]);
        assert_eq!(project.lcov(&["--module", "./built"])[&project.path("rounds.c")].functions["work"], 26);
    }
}

#[test]
fn code_without_a_file_on_disk_has_its_own_modules() {
    for project in Project::in_each_tier() {
        let program = project.compile("counting/generated.c", &[]);
        project.run(&[], &[&program]).success();

        let anonymous = instructions(&project, &["--module", "[anon]"]);
        let counts: Vec<_> =
            anonymous.iter().map(|(&address, row)| (address, number(row, "count"))).collect();
        assert_eq!(
            counts,
            [(0x7000_0000, 50), (0x7000_0002, 20), (0x7000_0005, 30), (0x7100_0000, 7), (0x7100_0002, 7)]
        );

        let functions = project.rows(&["profile", "--by", "function", "--module", "[vdso]"]);
        let called = functions
            .iter()
            .find(|row| row["function"].as_str().is_some_and(|name| name.ends_with("clock_getres")));
        assert_eq!(called.map(|row| number(row, "count")), Some(123), "{functions:?}");

        let filter = instructions(&project, &["--module", "[kernel-anon]"]);
        assert!(!filter.is_empty() && filter.values().all(|row| row["count"] == 77), "{filter:?}");
    }
}

#[test]
fn attempts_that_fault_count_as_faults_alone() {
    for project in Project::in_each_tier() {
        let program = project.compile("counting/faults.c", &[]);
        project.run(&[], &[&program]).exited(139);
        let (symbols, rows) =
            (project.host(&["nm", &program]), instructions(&project, &["--module", &program]));
        for (symbol, expected) in [
            ("store", Some((5, 0))),
            ("stores", Some((5, 5))),
            ("stored", Some((5, 0))),
            ("far_away", Some((3, 3))),
            ("doomed", Some((1, 0))),
            ("fatal", Some((0, 1))),
            ("never", None),
        ] {
            let row = rows.get(&address_in(&symbols, symbol));
            assert_eq!(row.map(|row| (number(row, "count"), number(row, "faults"))), expected, "{symbol}");
        }
    }
}
