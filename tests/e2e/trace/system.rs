//! System calls, interrupts and processes.

use super::{address, recorded, stacks, sum};
use crate::support::Project;

#[test]
fn system_calls_are_those_that_strace_sees() {
    let project = Project::new();
    project.write("in \"quotes\"", "text");
    project
        .run(&["--record"], &["strace", "-qq", "-o", "/dev/stdout", "cat", "in \"quotes\"", "missing"])
        .exited(1);
    let replayed = project.ringcov(&["replay", "--quiet"]).text().replace("text", "");
    let expected: Vec<_> =
        replayed.lines().filter_map(|line| Some(line.split_once('(')?.0)).skip(1).collect();

    let events = project.query("trace -e syscall --process cat");
    let names = events
        .iter()
        .filter(|event| event["event"] == "syscall")
        .map(|event| event["name"].as_str().unwrap());
    assert_eq!(names.collect::<Vec<_>>(), expected);
    let result =
        |path: &str| &events[events.iter().position(|event| event["path"] == path).unwrap() + 1]["result"];
    assert_eq!([result("in \"quotes\""), result("missing")], [3, -2]);
    assert!(project.script("ringcov trace -e syscall --process cat").contains("openat = -2 ENOENT"));
}

#[test]
fn processes_and_interrupts_are_those_that_were_counted() {
    let project = stacks();
    let events = project.query("trace -e process --process stacks");
    let of_kind = |kind: &str| events.iter().filter(|event| event["kind"] == kind).collect::<Vec<_>>();
    let processes = project.query("ps --process stacks");
    let [exec, fork, thread, exits] = ["exec", "fork", "thread", "exit"].map(of_kind);
    assert_eq!(
        (exec.len(), &exec[0]["arguments"], &exec[0]["pid"]),
        (1, &processes[0]["arguments"], &processes[0]["pid"])
    );
    assert_eq!((fork.len(), &fork[0]["other_pid"]), (1, &processes[1]["pid"]));
    assert_eq!((thread.len(), &thread[0]["other_tid"]), (1, &of_kind("thread-exit")[0]["tid"]));
    assert_eq!(exits.iter().map(|exit| &exit["exit_status"]).collect::<Vec<_>>(), [3, 0]);
    assert!(of_kind("switch-in").iter().any(|event| event["tid"] == thread[0]["other_tid"]));

    let interrupts = project.query("trace -e interrupt");
    let faults = interrupts.iter().filter(|event| event["name"] == "page-fault");
    assert_eq!(faults.clone().count() as u64, sum(&project.query("profile --by instruction"), "faults"));
    // The error code's fifth bit says that it was a fetch.
    assert!(faults.filter(|fault| fault["error_code"].as_u64().unwrap() & 16 != 0).all(|fault| address(
        &fault["data_address"]
    ) - address(
        &fault["ip"]
    ) < 15));
    let entries =
        project.query("profile --function asm_common_interrupt --function asm_sysvec_apic_timer_interrupt");
    assert_eq!(
        interrupts.iter().filter(|event| event["kind"] == "device").count() as u64,
        sum(&entries, "count")
    );
}

#[test]
fn a_result_is_what_the_program_gets_when_a_signal_cuts_in() {
    let project = recorded("interrupted", &[]);
    let events = project.query("trace -e syscall --process interrupted --from main --to finish");
    let results = events.iter().filter(|event| {
        let names = ["write", "rt_sigsuspend", "read", "getppid"];
        event["event"] == "syscall-return" && names.iter().any(|name| event["name"] == *name)
    });
    let lines = results.map(|event| format!("{} {}\n", event["name"].as_str().unwrap(), event["result"]));
    assert_eq!(lines.collect::<String>(), project.ringcov(&["replay", "--quiet"]).success().text());
    let text = project.script("ringcov trace -e syscall");
    assert!(
        text.contains(" read = ?\n")
            && text.contains(" execve = 0\n")
            && text.contains(" rt_sigreturn = ?\n"),
        "{text}"
    );
}
