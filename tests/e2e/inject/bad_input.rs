//! Faults that cannot be meant are refused, with what would do.

use super::{command, inject, subject};
use crate::support::{Project, finish};

#[test]
fn mistakes_in_the_words_are_refused_before_anything_runs() {
    let project = Project::new();
    let cases = [
        ("--at main --flip rxa:1", "nearest are rax"),
        ("--at main --flip rax:64", "bits 0 to 63"),
        ("--at main --flip rflags:zz", "zf (6)"),
        ("--at main --set eax=0x100000000", "does not fit into 32 bits"),
        ("--at main#0 --skip", "from #1"),
        ("--at main+4 --return 0", "entry"),
        ("--at main", "has no fault"),
        ("--at main --skip --for 3", "goes with --stuck"),
        ("--skip --at main --skip --at exit", "before any --at"),
    ];
    for (fault, words) in cases {
        finish(&mut command(&project, &format!("{fault} -- true"))).exited(125).says(words);
    }
    assert!(!project.path(".ringcov").exists());
}

#[test]
fn unknown_names_are_refused_with_the_nearest() {
    let project = subject();
    let cases = [
        ("--at tenflod --skip", "nearest are tenfold"),
        ("--at tenfold+2 --skip", "inside an instruction"),
        ("--at main --flip var:config.limt:0", "nearest are limit"),
        ("--at main --flip var:config.high:5", "bits 0 to 4"),
    ];
    for (fault, words) in cases {
        let output = finish(&mut command(&project, &format!("{fault} -- ./subject"))).exited(125).says(words);
        assert_eq!(output.text(), "");
    }
    finish(&mut command(&project, "--at main --skip -- ./missing")).exited(127).says("not found");
}

#[test]
fn a_name_in_two_modules_needs_a_choice() {
    let project = subject();
    project.host(&["gcc", "-O1", "-fno-inline", "-o", "other", "subject.c"]);
    project.write("both", "./subject; ./other");
    let refusal = finish(&mut command(&project, "--at tenfold --return 5 -- sh both")).exited(125);
    refusal.says("several modules").says("/subject").says("/other");
    let (output, _) = inject(&project, "--at tenfold --return 5 --process other -- sh both", "wrong-output");
    assert_eq!(output.text(), "30 3 9 5 0.5 0\n35 3 9 5 0.5 0\n");
}
