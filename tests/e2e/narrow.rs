//! 32-bit programs under a 64-bit kernel.

use serde_json::{Value, json};

use crate::replay::{assert_in_order, debug};
use crate::support::Project;

fn recorded(flags: &[&str]) -> Project {
    let project = Project::new();
    let program = project.compile("narrow/calls.c", &[&["-m32", "-w"], flags].concat());
    assert_eq!(project.run(&["--record"], &[&program]).success().text(), "36\n");
    project
}

#[test]
fn segments_behave_as_on_the_host() {
    for project in Project::in_each_tier() {
        let program = project.compile("narrow/segments.c", &["-m32", "-O1", "-pthread"]);
        // The cloud kernel has no 16-bit segments.
        let run = project.run(&["--record", "--kernel", "linux-image-amd64"], &[&program]);
        assert_eq!(run.success().text(), project.host(&[&program]));

        // Code without a file is decoded in the mode that it ran in.
        let blocks = project.query("profile --by block --module [anon]");
        let mut loops: Vec<_> =
            blocks.iter().filter(|it| it["count"] == 300).map(|it| it["size"].as_u64()).collect();
        loops.sort();
        assert_eq!(loops, [Some(4), Some(10)]);
        let text = project.ringcov(&["trace", "-e", "insn", "--module", "[anon]"]).success().text();
        assert_in_order(&text, &["cx, 0x12c", "ax, cx", "rax, 0x21"]);
    }
}

#[test]
fn lines_are_hit_as_gcov_says() {
    let project = Project::new();
    let program = project.compile("counting/control_flow.c", &["-m32"]);
    project.run(&[], &[&program]).success();
    let ours = project.lcov(&["--module", &program]).remove(&project.path("control_flow.c")).unwrap();
    project.host(&["sh", "-c", "gcc -m32 --coverage -o control_flow control_flow.c && ./control_flow"]);
    let gcov = project.host(&["gcov", "--json-format", "--stdout", "control_flow.c"]);
    let gcov: Value = serde_json::from_str(&gcov).unwrap();
    let lines = gcov["files"][0]["lines"].as_array().unwrap();
    assert!(lines.len() > 20);
    for line in lines {
        let count = ours.lines[&line["line_number"].as_u64().unwrap().try_into().unwrap()];
        assert_eq!(count > 0, line["count"] != 0, "{line}");
    }
    for function in gcov["files"][0]["functions"].as_array().unwrap() {
        assert_eq!(function["execution_count"], ours.functions[function["name"].as_str().unwrap()]);
    }
}

#[test]
fn system_calls_are_those_that_strace_sees() {
    let project = recorded(&["-O1", "-static"]);
    let events = project.query("trace -e syscall --process calls");
    let from_pipe = |names: Vec<String>| names.into_iter().skip_while(|it| !it.starts_with("pipe")).take(12);
    let entries = events.iter().filter(|it| it["arguments"].is_array());
    let ours = from_pipe(entries.map(|it| it["name"].as_str().unwrap().to_owned()).collect());
    project.host(&["strace", "-o", "strace.log", "-e", "signal=none", "./calls"]);
    let log = project.read("strace.log");
    let expected = from_pipe(log.lines().map(|it| it.split('(').next().unwrap().to_owned()).collect());
    assert_eq!(ours.collect::<Vec<_>>(), expected.collect::<Vec<_>>());

    let of = |name: &str, field: &str| -> Vec<Value> {
        let own = events.iter().filter(|it| it["name"] == name);
        own.map(|it| it[field].clone()).filter(|it| !it.is_null()).collect()
    };
    assert_eq!(of("write", "result"), [-32, -32, 3]);
    assert_eq!(of("close", "result"), [0, -9]);
    assert_eq!(of("pwrite64", "arguments"), [json!(["0x4d", "0x0", "0x3", "0x4", "0x5", "0x6"])]);
    assert_eq!(of("openat", "path"), ["/nowhere"]);
}

#[test]
fn stacks_run_through_the_vdso_and_signals() {
    let project = recorded(&["-O2"]);
    let folded = project.ringcov(&["trace", "--format", "folded", "--process", "calls"]).success().text();
    let stacks: Vec<_> = folded.lines().map(|line| line.rsplit_once(' ').unwrap().0).collect();
    let ending_in = |end: &str| -> Vec<_> { stacks.iter().filter(|it| it.ends_with(end)).collect() };
    for (function, parts) in [
        (";pipe_write", &["main;", "__kernel_vsyscall;entry_SYSENTER_compat;"][..]),
        (";on_signal", &["main;", "__kernel_vsyscall;[signal];on_signal"]),
        (";on_signal_with_info", &["main;", "__kernel_vsyscall;[signal];on_signal_with_info"]),
        (";add", &[";main;add"]),
        (";by_interrupt", &[";main;by_interrupt"]),
    ] {
        assert!(!ending_in(function).is_empty(), "no {function} in:\n{folded}");
        ending_in(function).iter().for_each(|stack| assert_in_order(stack, parts));
    }
    let writes = project.query("trace -e mem --module ./calls --variable state.table");
    let named: Vec<_> = writes.iter().map(|it| (&it["variable"], &it["value"])).collect();
    assert_eq!(named, [(&json!("state.table[2]"), &json!("0xd"))]);
}

#[test]
fn gdb_goes_both_ways() {
    let project = recorded(&["-O0"]);
    let commands = [
        "break add",
        "continue",
        "continue",
        "backtrace",
        "finish",
        "print state.sum",
        "delete",
        "watch state.table[2]",
        "reverse-continue",
        "delete",
        "break by_interrupt",
        "continue",
        "next",
        "print $eax",
        "reverse-next",
        "print number",
    ];
    let seen =
        ["add (a=2, b=10)", "in main", "$1 = 12", "$2 = 11", "on_signal (number=13)", "$3 = -9", "$4 = 6"];
    assert_in_order(&debug(&project, "", &commands), &seen);
}

#[test]
fn faults_know_the_narrow_stack_and_registers() {
    let project = Project::new();
    let program = project.compile("narrow/calls.c", &["-m32", "-w", "-O1"]);
    let inject = |fault: &[&str]| {
        project.ringcov(&[&["inject", "--quiet", "--at", "add#2"], fault, &["--", &program]].concat()).text()
    };
    assert_eq!(inject(&["--return", "-100"]), "-76\n");
    assert_eq!(inject(&["--set", "var:state.sum=1000"]), "1025\n");

    let campaign = ["campaign", "--function", "add", "--count", "12", "--results", "rows", "--", &program];
    project.ringcov(&campaign).success();
    let rows = project.read("rows");
    assert_eq!(rows.lines().filter(|row| row.contains("\"flip\":\"e")).count(), 12, "{rows}");
}
