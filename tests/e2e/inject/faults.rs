//! Each form of moment, target and fault.

use super::{address_of, inject, subject};

#[test]
fn every_form_of_a_moment_can_name_the_same_one() {
    let project = subject();
    let address = address_of(&project, "subject", "tenfold");
    let line =
        1 + project.read("subject.c").lines().position(|line| line.starts_with("int tenfold")).unwrap();
    let moments =
        ["tenfold#2", "tenfold+0#2", &format!("subject.c:{line}#2"), &format!("./subject@{address:#x}#2")];
    let options: String =
        moments.iter().zip(2..).map(|(at, bit)| format!("--at {at} --flip edi:{bit} ")).collect();
    let (output, faults) = inject(&project, &format!("{options} -- ./subject"), "wrong-output");
    assert_eq!(output.text(), "630 3 9 5 0.5 0\n");
    assert!(faults.iter().all(|fault| fault["at"] == faults[0]["at"]));
    let first = &faults[0];
    assert_eq!([&first["before"], &first["after"], &first["function"]], ["0x1", "0x5", "tenfold"]);
    assert_eq!(first["module"], project.path("subject").to_str().unwrap());
    assert_eq!(first["file"], project.path("subject.c").to_str().unwrap());
    assert_eq!((first["address"].as_str(), &first["line"]), (Some(&*format!("{address:#x}")), &line.into()));
}

#[test]
fn a_moment_comes_after_a_repaired_fault() {
    let project = subject();
    // The second page is not mapped until the first attempt at the store has faulted.
    let line = "--at store_word#2 --set mem:0x10001000=9 --at store_word#2 --flip rsi:2 --at store_word --after 1 --set mem:0x10000000/8=-5";
    let (output, faults) = inject(&project, &format!("{line} -- ./subject store"), "wrong-output");
    assert_eq!(output.text(), "-5 6\n");
    assert_eq!(
        [&faults[0]["after"], &faults[2]["before"], &faults[2]["after"]],
        ["0x9", "0x1", "0xfffffffffffffffb"]
    );
}

#[test]
fn variables_are_found_with_their_members_and_elements() {
    let project = subject();
    let line = "--at main --flip var:config.limit:0 --set var:config.high=31 --set var:config.table[1][2]=-7 \
                --set var:config.ratio=2.25 --at printf --flip var:tenfold::calls:4 -- ./subject";
    let (output, faults) = inject(&project, line, "wrong-output");
    assert_eq!(output.text(), "10 2 31 -7 2.25 0\n");
    assert_eq!([&faults[1]["before"], &faults[4]["before"], &faults[4]["after"]], ["0x9", "0x2", "0x12"]);
}

#[test]
fn instructions_are_skipped_and_bits_stick() {
    let project = subject();
    let cases = [
        ("--at add_fifteen+4 --skip 2", "9\n"),
        ("--at add_fifteen --flip rip:2 --at add_fifteen+12 --skip", "6\n"),
        // Bit 1 is set by the second addition, cleared before the third, and free from then on.
        ("--at add_fifteen --stuck rdi:1=0 --for 3", "13\n"),
        ("--at add_fifteen --stuck rdi:1=0 --for 2 --at add_fifteen+8 --flip rdi:4", "31\n"),
    ];
    for (faults, printed) in cases {
        assert_eq!(
            inject(&project, &format!("{faults} -- ./subject add"), "wrong-output").0.text(),
            printed,
            "{faults}"
        );
    }
    let (output, _) = inject(
        &project,
        "--at tenfold --stuck var:config.limit:0=0 --at tenfold#2 --set var:config.limit=5 -- ./subject",
        "wrong-output",
    );
    assert_eq!(output.text(), "60 4 9 5 0.5 0\n");
}

#[test]
fn a_function_returns_at_once_and_the_run_is_stored() {
    let project = subject();
    let line = "--at tenfold#1 --return 100 --at tenfold#2 --return -1 -- ./subject";
    assert_eq!(inject(&project, line, "wrong-output").0.text(), "119 3 9 5 0.5 0\n");
    assert_eq!(project.rows(&["runs"]).len(), 1);
    assert_eq!(project.lcov(&["--module", "./subject"])[&project.path("subject.c")].functions["tenfold"], 1);

    let line = "--at __x64_sys_getppid --return 77 --process subject -- ./subject parent";
    let (output, faults) = inject(&project, line, "wrong-output");
    assert_eq!((&*output.text(), faults[0]["module"].as_str()), ("77\n", Some("[kernel]")));
}
