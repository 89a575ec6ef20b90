//! Counts that follow from the kernel's source.

use super::*;

fn calls(project: &Project, function: &str, selection: &str) -> Value {
    let rows = rows(project, &format!("profile --by function {selection}"));
    rows.iter().find(|row| row["function"] == function).map_or(Value::Null, |row| row["count"].clone())
}

#[test]
fn lines_come_from_its_dwarf_at_physical_and_at_linked_addresses() {
    for project in [ELF_32, ELF_64, KLUDGE_32, KLUDGE_64].map(build) {
        let output = boot(&project, "run --append s --summary summary").exited(DONE);
        assert_eq!(
            (&*output.text(), output.stderr.lines().count()),
            ("sum 000b6bd4\n", 1),
            "{}",
            output.stderr
        );
        let files = project.lcov(&["--module", "./kernel"]);
        let counts = &files[&project.path("kernel.c")];
        let lines =
            ["// a quarter", "// never", "    return number;"].map(|words| line_with(&project, words));
        assert_eq!(lines.map(|line| counts.lines[&line]), [250, 0, 750]);
        // Each line of it runs once: in two sections of one page, without paging and with it, in 32 bits or 64.
        let start = &files[&project.path("start.S")].lines;
        assert!(start.len() > 12 && start.values().all(|&count| count == 1), "{start:?}");

        let instructions = rows(&project, "profile --by instruction");
        for symbol in ["_start", "map_memory", "main"] {
            let address = address_of(&project, symbol);
            assert!(instructions.iter().any(|row| row["address"] == address), "{symbol}");
        }
        let modules = rows(&project, "profile --by module");
        assert_eq!((modules.len(), &modules[0]["instructions"]), (1, &summary(&project)["instructions"]));

        boot(&project, "run --append s --flush-seed 1").exited(DONE);
        assert_eq!(rows(&project, "profile --by instruction"), instructions);
    }
}

#[test]
fn each_cr3_has_its_own_counts() {
    for project in [ELF_32, ELF_64].map(build) {
        let root = boot(&project, "run --append r").exited(DONE).text().trim().replace("root ", "0x");
        assert_eq!(calls(&project, "weigh", &format!("--cr3 {root}")), 2);
        assert_eq!(calls(&project, "weigh", "--ring kernel"), 3);
        assert_eq!(rows(&project, "ps").len(), 3);
    }
}

#[test]
fn code_that_runs_in_both_rings_is_counted_by_ring() {
    for project in [ELF_32, ELF_64].map(build) {
        boot(&project, "run --append u --record").exited(1);
        let selections = ["--ring user", "--ring kernel", "--module kernel"];
        assert_eq!(selections.map(|selection| calls(&project, "weigh", selection)), [1000, 1, 1001]);
        for (ring, expected) in [("user", 1000), ("kernel", 1)] {
            let events =
                rows(&project, &format!("trace -e insn --function weigh -F address,ring --ring {ring}"));
            assert!(events.iter().all(|event| event["ring"] == ring));
            let entry = address_of(&project, "weigh");
            assert_eq!(events.iter().filter(|event| event["address"] == entry).count(), expected);
        }
    }
}

#[test]
fn stripped_debug_info_is_found_by_its_link() {
    let project = build(ELF_64);
    project.host(&["objcopy", "--only-keep-debug", "kernel", "kernel.sym"]);
    project.host(&["objcopy", "--strip-all", "--add-gnu-debuglink=kernel.sym", "kernel"]);
    boot(&project, "run --append s").exited(DONE);
    assert_eq!(project.lcov(&[])[&project.path("kernel.c")].functions["weigh"], 1000);
}
