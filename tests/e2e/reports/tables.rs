//! The rows and fields of the tables.

use serde_json::json;

use super::{CHILD, sample_run, sum};
use crate::support::{Project, RINGCOV, finish};

const KEYS: [&str; 8] = ["instruction", "block", "line", "function", "module", "process", "phase", "ring"];

#[test]
fn every_key_adds_up_to_the_same_total() {
    let project = sample_run();
    for selection in [
        &["--offline"][..],
        &["--ring", "user", "--function", "square", "--function", "main"],
        &["--module", "sample", "--include", "*.c"],
        &["--module", "sample", "--module", "libc", "--exclude", "sample.c"],
    ] {
        let total =
            |key| sum(&project.rows(&[&["profile", "--by", key], selection].concat()), "instructions");
        let totals = KEYS.map(total);
        let spaces = project.rows(&[&["ps"], selection].concat());
        let expected = sum(&spaces, "user_instructions") + sum(&spaces, "kernel_instructions");
        assert!(expected > 0 && totals == [expected; 8], "{selection:?}: {totals:?}, not {expected}");
    }
    let phases = project.rows(&["profile", "--by", "phase", "--phase", "all"]);
    assert_eq!(sum(&phases, "instructions"), sum(&project.rows(&["runs"]), "instructions"));
}

#[test]
fn instructions_and_blocks_are_at_objdumps_addresses() {
    let project = sample_run();
    let listing = project.host(&["objdump", "--disassemble=square", "--no-show-raw-insn", "sample"]);
    let addresses: Vec<_> =
        listing.lines().filter_map(|line| Some(format!("0x{}", line.split_once(":\t")?.0.trim()))).collect();
    let module = project.path("sample");
    let rows = |key| project.rows(&["profile", "--by", key, "--module", "./sample", "--function", "square"]);

    let row =
        |address| json!({"module": module, "address": address, "count": 10, "instructions": 10, "faults": 0});
    let mut instructions = rows("instruction");
    // Whether the page was mapped yet is the kernel's business.
    instructions.iter_mut().for_each(|row| row["faults"] = 0.into());
    assert_eq!(instructions, addresses.iter().map(row).collect::<Vec<_>>());

    let [block] = &rows("block")[..] else { panic!("square has no branch") };
    assert_eq!((&block["address"], &block["count"]), (&json!(addresses[0]), &json!(10)));
    assert_eq!(block["instructions"], 10 * addresses.len());

    let lines: Vec<_> =
        rows("line").iter().map(|row| json!([row["file"], row["line"], row["count"]])).collect();
    assert_eq!(lines, [7, 8, 9].map(|line| json!([project.path("sample.c"), line, 10])));

    let main =
        project.rows(&["profile", "--by", "instruction", "--module", "./sample", "--function", "main"]);
    let jumps = main.iter().filter_map(|row| Some((row["count"].as_u64()?, row.get("taken")?.as_u64()?)));
    assert_eq!(jumps.collect::<Vec<_>>(), [(8, 7), (1, 1), (2, 1), (4, 3)]);
}

#[test]
fn ps_and_runs_describe_what_ran() {
    let project = sample_run();
    let [parent, child] = &project.rows(&["ps", "--module", "./sample"])[..] else { panic!("two processes") };
    assert_eq!((&parent["command"], &parent["exit_status"]), (&json!("sample"), &json!(3)));
    assert_eq!((&child["command"], &child["exit_status"]), (&json!(CHILD), &json!(5)));
    assert_eq!(parent["arguments"], json!(["./sample", "it's", "<i>"]));
    assert_eq!(child["parent"], parent["pid"]);
    assert!(parent["cr3"].as_str().unwrap().starts_with("0x") && parent["cr3"] != child["cr3"]);

    let [run] = &project.rows(&["runs"])[..] else { panic!("one run") };
    let fields = ["run", "name", "command", "exit_status", "recorded"].map(|field| &run[field]);
    assert_eq!(json!(fields), json!([1, "first", r"./sample 'it'\''s' '<i>'", 3, false]));
    assert_eq!(project.sh(&[], "uname -r").success().text().trim(), run["kernel"]);

    assert!(!project.ringcov(&["ps", "--run", "1"]).success().text().contains('\x1b'));
    project.write(
        "ps.csv",
        project.ringcov(&["ps", "--run", "1", "--module", "sample", "--format", "csv"]).stdout,
    );
    let reader =
        "import csv\nfor row in csv.DictReader(open('ps.csv')): print(row['command'], row['exit_status'])";
    assert_eq!(project.host(&["python3", "-c", reader]), "sample 3\n'=<img src=x>\\u{1b}c 5\n");
}

#[test]
fn a_module_without_debug_info_is_reported_by_function() {
    let project = Project::new();
    let program = project.compile("reports/sample.c", &["-O0", "-g0"]);
    project.run(&[], &[&program]).exited(3);
    let output = project.ringcov(&["report", "--module", &program, "--format", "jsonl"]).success();
    let output = output.says("--debug-dir");
    assert_eq!(output.stderr.lines().count(), 1, "{}", output.stderr);
    let summary: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(summary["lines"], 0);
    assert!(summary["functions"].as_u64() > summary["functions_hit"].as_u64(), "{summary}");
    assert_eq!(super::calls_of_square(&project, &[]), 10);
}

#[test]
fn what_needs_no_kernel_lines_downloads_nothing() {
    let project = sample_run();
    let with_empty_cache = |arguments: &[&str]| {
        let mut command = project.command(RINGCOV);
        let output =
            finish(command.args(arguments).arg("--offline").env("XDG_CACHE_HOME", project.path("cache")));
        // A download would have been refused with a warning.
        assert!(!output.stderr.contains("warning"), "{arguments:?}: {}", output.stderr);
        output.success().text()
    };
    let calls = with_empty_cache(&["profile", "--function", "__x64_sys_getppid", "--format", "csv"]);
    assert_eq!(calls.lines().nth(1).unwrap().split(',').nth(1), Some("3"), "{calls}");
    assert!(with_empty_cache(&["report"]).contains("[kernel]"));
    assert!(with_empty_cache(&["profile", "--by", "block", "--ring", "kernel"]).contains("0xffffffff"));
    with_empty_cache(&["report", "--lcov", "lcov.info", "--module", "./sample"]);
}
