//! What a fault comes to.

use std::io::{Write, pipe};

use super::{command, inject, subject, summary};
use crate::support::finish;

#[test]
fn a_program_masks_fails_crashes_and_hangs() {
    let project = subject();
    let cases = [
        ("--at main --flip r11:3", "masked", 0),
        ("--at tenfold --set var:status=3", "failed", 3),
        ("--at tenfold --flip rip:62", "crashed", 128 + 11),
        ("--at main --set var:config.limit=0x7fffffff", "hung", 124),
    ];
    for (fault, outcome, status) in cases {
        inject(&project, &format!("{fault} -- ./subject"), outcome).0.exited(status);
    }
}

#[test]
fn what_could_not_be_injected_is_never_masked() {
    let project = subject();
    let line = "--at tenfold#4 --flip rax:0 --at main --flip mem:0x1000:0 --flip phys:0xfff00000000:0 \
                --at 999_000_000_000 --skip --at main --after 2 --return 0 --at main --flip r11:0 -- ./subject";
    let (output, faults) = inject(&project, line, "not-injected");
    output.success().says("the moment never came").says("not mapped").says("not at a function's entry");
    let injected: Vec<_> = faults.iter().map(|fault| fault["injected"].as_bool().unwrap()).collect();
    assert_eq!(injected, [false, false, false, false, false, true]);
}

#[test]
fn the_kernel_oopses_panics_or_leaves_what_the_machine_has() {
    let project = subject();
    inject(&project, "--at __x64_sys_getppid --set rip=8 -- ./subject parent", "kernel-oops");
    inject(&project, "--at __x64_sys_getppid --set rsp=8 -- ./subject parent", "kernel-panic");
    inject(&project, "--at __x64_sys_getppid --flip cr3:35 -- ./subject parent", "kernel-panic");
    inject(&project, "--at __x64_sys_getppid --set cr3=0xfee00000 -- ./subject parent", "engine-error");
}

#[test]
fn written_files_are_compared_and_reach_the_host_once() {
    let project = subject();
    inject(&project, "--at tenfold --return 0 -- ./subject file", "masked");
    assert!(!project.path("sum.txt").exists());
    inject(&project, "--at tenfold --return 1 --write . -- ./subject file", "wrong-output");
    assert_eq!(project.read("sum.txt"), "31");
}

#[test]
fn both_runs_get_the_input_of_a_pipe() {
    let project = subject();
    let (reader, mut writer) = pipe().unwrap();
    writer.write_all(b"A").unwrap();
    let output = finish(command(&project, "--at tenfold --return 0 -- ./subject input").stdin(reader));
    assert_eq!(output.success().text(), "95\n");
    assert_eq!(summary(&project)["outcome"], "masked");
}
