//! `--initrd`, and what is the same for every guest without a command.

use super::{boot, calls_of, summary, with_init};
use crate::support::{Project, RINGCOV, finish};

fn with_initrd() -> Project {
    let project = with_init();
    project.host(&["sh", "-c", "echo init | cpio --quiet -o -H newc >initrd"]);
    project
}

#[test]
fn the_console_is_standard_output_and_input_and_replays() {
    let project = with_initrd();
    let script = format!(r"printf 'one\ntwo\n\n' | {RINGCOV} run --record --initrd initrd --append '-- ask'");
    let run = finish(project.command("sh").args(["-c", &script])).success().says("run 1 powered off");
    assert!(run.text().contains("Linux version"));
    assert!(run.text().contains("sum 135\r\none\r\ngot one\r\ntwo\r\ngot two\r\n"), "{}", run.text());
    assert_eq!(calls_of(&project, "triple", &[]), 10);

    std::fs::remove_file(project.path("initrd")).unwrap();
    assert_eq!(project.ringcov(&["replay"]).success().text(), run.text());
    // Moment 0 is the first instruction of init.
    let first =
        &project.rows(&["trace", "-e", "insn", "--to", "20000", "--ring", "user", "-F", "function"])[0];
    assert_eq!(first["function"], "_start");
}

#[test]
fn each_ending_has_its_status_and_keeps_the_coverage() {
    let project = with_initrd();
    for (options, status, ended_by, message) in [
        ("--append --+reboot", 0, "reset", "rebooted"),
        ("--append --+halt", 0, "halt", "halted"),
        ("--append --+exit", 123, "panic", "Attempted to kill init"),
        ("--append reboot=triple+--+reboot", 123, "triple-fault", "triple fault at 0x"),
        ("--append --+wait --guest-timeout 2s", 124, "guest-timeout", "--guest-timeout"),
    ] {
        boot(&project, &format!("run --initrd initrd {options}")).exited(status).says(message);
        assert_eq!(summary(&project)["ended_by"], ended_by);
        assert_eq!(calls_of(&project, "triple", &[]), 10);
    }
}

#[test]
fn a_boot_that_finds_no_init_is_selected_by_default() {
    let project = Project::new();
    project.write("initrd", "no archive");
    boot(&project, "run --initrd initrd").exited(123).says("Unable to mount root");
    assert_eq!(
        project.rows(&["profile", "--by", "phase"])[0]["instructions"],
        summary(&project)["instructions"]
    );
    boot(&project, "run --initrd missing").exited(125).says("cannot read the initrd \"missing\"");
    boot(&project, "run --initrd initrd -- true").exited(125).says("takes no command");
}

#[test]
fn faults_are_judged_by_the_console() {
    let project = with_initrd();
    let faulty = boot(&project, "inject --initrd initrd --at triple#2 --set rdi=2").success();
    assert!(faulty.text().contains("sum 138"));
    assert_eq!(summary(&project)["outcome"], "wrong-output");

    // `triple(0)` takes fewer instructions this way, which moves the kernel's timestamps.
    project.write(
        "faults.jsonl",
        r#"{"at": "triple#1", "return": 0}
           {"at": "triple#2", "flip": "rdi:4"}
           {"at": "triple#3", "flip": "rip:40"}"#,
    );
    boot(&project, "campaign --initrd initrd --faults faults.jsonl --results rows.jsonl --jobs 1").success();
    let rows = project.read("rows.jsonl");
    let outcome = |row| serde_json::from_str::<serde_json::Value>(row).unwrap()["outcome"].clone();
    assert_eq!(rows.lines().map(outcome).collect::<Vec<_>>(), ["masked", "wrong-output", "kernel-panic"]);
}
