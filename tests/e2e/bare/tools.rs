//! Faults, replays, traces and gdb on a bare kernel.

use std::fs;

use super::*;

#[test]
fn faults_have_their_outcomes() {
    for project in [ELF_32, ELF_64].map(build) {
        // The multiples of 4 below 1,000 add up to 124,500, and the others to 375,000.
        let sum = |factor: u32| format!("sum {:08x}\n", 375_000 + factor * 124_500);
        let cases = [
            ("--at sum --set var:factor=5", "wrong-output", sum(5)),
            ("--at leave --set var:factor=5", "masked", sum(3)),
            ("--at weigh#5 --return 0", "wrong-output", format!("sum {:08x}\n", 375_000 + 3 * 124_496)),
            ("--at weigh#2 --flip rip:27", "kernel-panic", String::new()),
        ];
        for (fault, outcome, text) in cases {
            assert_eq!(boot(&project, &format!("inject --append s --summary summary {fault}")).text(), text);
            assert_eq!(summary(&project)["outcome"], outcome, "{fault}");
        }
    }
}

#[test]
fn each_row_of_a_campaign_repeats_alone() {
    let project = build(ELF_64);
    boot(&project, "campaign --append s --function weigh --target results --count 40 --results rows")
        .success();
    let rows: Vec<Value> =
        project.read("rows").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(rows.len() == 40 && rows.iter().all(|row| row["function"] == "weigh"));
    for outcome in ["masked", "wrong-output", "kernel-panic"] {
        let row = rows.iter().find(|row| row["outcome"] == outcome).unwrap();
        let fault = format!("--at {} --flip {}", row["at"], row["flip"].as_str().unwrap());
        boot(&project, &format!("inject --append s --summary summary {fault}"));
        assert_eq!(summary(&project)["outcome"], outcome);
    }
}

#[test]
fn a_recording_needs_neither_the_kernel_nor_its_modules() {
    let project = build(ELF_32);
    project.write("module", "text");
    let runs = ["i", "t", "c", "w", "h"]
        .map(|word| boot(&project, &format!("run --record --initrd module --append {word}")));
    ["kernel", "module"].into_iter().for_each(|name| fs::remove_file(project.path(name)).unwrap());
    for (number, run) in (1..).zip(runs) {
        let replay = project.ringcov(&["replay", "--run", &number.to_string()]);
        assert_eq!((replay.status, replay.text()), (run.status, run.text()), "{}", replay.stderr);
    }
    let interrupts = rows(&project, "trace --run 2 -e interrupt");
    assert_eq!(interrupts.iter().filter(|event| event["vector"] == 32).count(), 10, "{interrupts:?}");
}

#[test]
fn a_trace_has_every_instruction_and_names_variables() {
    for project in [ELF_32, ELF_64].map(build) {
        boot(&project, "run --record --append s --summary summary").exited(DONE);
        let events = rows(&project, "trace -e insn -F address,ip,instruction");
        assert_eq!(events.len(), summary(&project)["instructions"]);
        assert_eq!(events[2]["address"], address_of(&project, "map_memory"));
        let digits = |field: &str| events[2][field].as_str().unwrap().to_owned();
        assert!(digits("ip").len() == 8 && digits("address").ends_with(&digits("ip")[2..]), "{}", events[2]);
        let reads = rows(&project, "trace -e mem --variable factor");
        assert_eq!(reads.len(), 250);
    }
}

#[test]
fn gdb_goes_back_from_a_triple_fault() {
    for project in [ELF_32, ELF_64].map(build) {
        boot(&project, "run --record --append c").exited(123);
        let commands = ["continue", "break set_handler", "reverse-continue", "backtrace", "print factor"];
        let options = commands.into_iter().flat_map(|command| ["-ex", command]);
        let words: Vec<_> = ["debug", "--", "-nx", "-batch"].into_iter().chain(options).collect();
        let text = project.ringcov(&words).success().text();
        for part in
            ["// unmapped", "set_handler (vector=0", "in crash ()", "in main (magic=732803074", "$1 = 3"]
        {
            assert!(text.contains(part), "{part:?} is not in:\n{text}");
        }
    }
}
