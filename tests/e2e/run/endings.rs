//! Each way in which a run ends has its status, and keeps its coverage.

use super::{host_script, start_and_await_ready, stored_instructions, summary};
use crate::support::{Output, Project};

const SPIN: &str = "while :; do :; done";

fn sh(project: &Project, options: &[&str], script: &str) -> Output {
    project.sh(&[options, &["--summary", "summary.json"]].concat(), script)
}

/// The summary tells the ending, and the database has every instruction up to it.
#[track_caller]
fn assert_stored(project: &Project, ended_by: &str, status: i32) {
    let summary = summary(project);
    assert_eq!((&summary["ended_by"], &summary["exit_status"]), (&ended_by.into(), &status.into()));
    assert_eq!(summary["instructions"], stored_instructions(project, &["--phase", "all"]));
    let runs = project.rows(&["runs"]);
    let stored = runs.last().unwrap();
    assert_eq!((&stored["run"], &stored["exit_status"]), (&summary["run"], &summary["exit_status"]));
}

#[test]
fn the_status_is_the_commands() {
    let project = Project::new();
    assert_eq!(sh(&project, &[], "sleep 1000 & exit 3").exited(3).stderr, "");
    assert_stored(&project, "exit", 3);
    sh(&project, &[], "kill -SEGV $$").exited(139);
    assert_stored(&project, "signal", 139);
}

#[test]
fn commands_are_found_and_refused_as_by_a_shell() {
    let project = Project::new();
    project.write("plain", "echo ran $1");
    project.write("foreign", b"\x7fELF\0\0\0");
    project.write("orphan", "#!/no/such/interpreter");
    project.run(&[], &["./plain"]).exited(126).says("Permission denied");
    project.host(&["chmod", "+x", "plain", "foreign", "orphan"]);
    assert_eq!(project.run(&[], &["./plain", "it"]).success().text(), "ran it\n");
    project.run(&[], &["./foreign"]).exited(126).says("Exec format error");
    project.run(&[], &["./orphan"]).exited(127).says("interpreter");
    project.run(&[], &["plain"]).exited(127).says("put ./ before");
}

#[test]
fn only_init_can_call_the_host() {
    let project = Project::new();
    project.run(&[], &[&project.compile("run/false_host_call.c", &[])]).exited(42);
}

#[test]
fn the_instruction_limit_is_exact() {
    let project = Project::new();
    sh(&project, &["--max-instructions", "12345678"], SPIN).exited(124).says("--max-instructions");
    assert_stored(&project, "max-instructions", 124);
    assert_eq!(stored_instructions(&project, &[]), 12_345_678);
}

#[test]
fn the_guests_time_limit_counts_idle_and_busy_time() {
    let project = Project::new();
    let output = sh(&project, &["--guest-timeout", "1m"], "sleep 59; echo early; sleep 2; echo late");
    assert_eq!(output.exited(124).says("--guest-timeout").text(), "early\n");
    assert_stored(&project, "guest-timeout", 124);

    sh(&project, &["--guest-timeout", "20ms"], SPIN).exited(124);
    assert_eq!(stored_instructions(&project, &[]), 20_000_000);
}

#[test]
fn the_hosts_time_limit_ends_a_guest_that_computes_or_waits_for_the_host() {
    let project = Project::new();
    // This makes the boot snapshot, if no other test has.
    project.run(&[], &["true"]).success();
    project.host(&["mkfifo", "stuck"]);
    for rest in [
        "-- sh -c 'while :; do :; done'",
        "-- cat <>stuck",
        "-- yes 1<>stuck",
        "--console - -- sh -c 'while :; do echo \"<1>flood\" >/dev/kmsg; done' 1<>stuck",
    ] {
        let script = format!("$RUN --timeout 700ms --summary summary.json {rest}");
        host_script(&project, &script).exited(124).says("--timeout");
        assert_stored(&project, "timeout", 124);
    }
}

#[test]
fn a_signal_stops_the_guest_and_the_reports_are_still_written() {
    let project = Project::new();
    let program = project.compile("run/reads_input.c", &[]);
    for (signal, status) in [("-INT", 130), ("-TERM", 143)] {
        let options = ["--summary", "summary.json", "--lcov", "lcov.info", "--module", &program];
        let script = "./reads_input never; echo ready; while :; do :; done";
        let mut child = start_and_await_ready(&mut project.run_command(&options, &["sh", "-c", script]));
        let _still_open = child.stdin.take();
        // This is `timeout`, which passes the signal on.
        project.host(&["sh", "-c", &format!("kill {signal} {}", child.id())]);

        Output::from(child.wait_with_output().unwrap()).exited(status);
        assert_stored(&project, "interrupt", status);
        assert!(project.read("lcov.info").contains("FNDA:1,main"));
    }
}

#[test]
fn a_panic_prints_the_end_of_the_console() {
    let project = Project::new();
    for reboot_after in [-1, 0] {
        let script =
            format!("echo {reboot_after} >/proc/sys/kernel/panic; echo last; echo c >/proc/sysrq-trigger");
        let output = sh(&project, &[], &script).exited(123);
        assert_eq!(output.says("Kernel panic - not syncing: sysrq triggered crash").text(), "last\n");
        assert_stored(&project, "panic", 123);
    }
}

#[test]
fn a_guest_that_shuts_down_has_not_finished_its_command() {
    let project = Project::new();
    for (key, words) in [('o', "powered off"), ('b', "rebooted")] {
        sh(&project, &[], &format!("echo {key} >/proc/sysrq-trigger; sleep 10")).exited(125).says(words);
        assert_stored(&project, "shutdown", 125);
    }
}
