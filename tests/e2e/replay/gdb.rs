//! The real gdb on recordings.

use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use super::{assert_in_order, crash, debug};
use crate::support::{Project, RINGCOV};

fn moments(text: &str) -> Vec<u64> {
    text.lines().filter_map(|line| line.strip_prefix("moment ")?.split(':').next()?.parse().ok()).collect()
}

#[test]
fn a_watchpoint_leads_back_from_a_crash_to_the_store() {
    let project = crash(&[]);
    let commands = [
        "continue",
        "watch account.balance",
        "reverse-continue",
        "backtrace",
        "print index",
        "continue",
        "print index",
        "delete",
        "reverse-continue",
    ];
    let text = debug(&project, "--ring user", &commands);
    let store = [
        "SIGSEGV",
        "// the crash",
        "Old value = (long *) 0x7878787878787878",
        "// the store",
        "in fill",
        "corrupt.c:15",
        "in main",
        "corrupt.c:31",
    ];
    assert_in_order(
        &text,
        &[
            &store[..],
            &[
                "$1 = 15",
                "New value = (long *) 0x7878787878787878",
                "$2 = 15",
                "No more reverse-execution history",
                "_start",
            ],
        ]
        .concat(),
    );
}

#[test]
fn and_to_where_the_kernel_wrote_it() {
    let project = crash(&["text"]);
    let commands = [
        "continue",
        "watch account.balance",
        "reverse-continue",
        "backtrace",
        "delete",
        "break fuse_file_read_iter",
        "reverse-continue",
        "info source",
    ];
    let text = debug(&project, "", &commands);
    let frames = [
        "New value = (long *) 0x",
        "<balance>",
        "copy_user",
        "vfs_read",
        "fs/read_write.c:",
        "in load",
        "corrupt.c:20",
        "in main",
    ];
    assert_in_order(
        &text,
        &[&frames[..], &["fuse_file_read_iter (", "fs/fuse/file.c", "Located in"]].concat(),
    );
}

#[test]
fn steps_go_through_a_system_call_and_back_the_same_way() {
    let project = Project::new();
    project.compile("campaign/tiny.S", &["-nostdlib", "-static"]);
    project.compile("inject/subject.c", &[]);
    project.run(&["--record"], &["./subject", "parent"]).success();
    let walk = |step| {
        format!("set $n = 0\nwhile $n++ < 400\nprintf \"at %lx %lx %lx\\n\", $pc, $sp, $rax\n{step}\nend\n")
    };
    project.write("walk", walk("stepi") + "reverse-stepi\n" + &walk("reverse-stepi"));
    let text = debug(&project, "--ring user --at syscall --module libc", &["source walk"]);
    let places: Vec<_> = text.lines().filter(|line| line.starts_with("at ")).collect();
    let (forwards, backwards) = places.split_at(400);
    assert!(forwards.iter().eq(backwards.iter().rev()), "{text}");
    let mut in_kernel: Vec<_> = forwards.iter().map(|place| place.starts_with("at ffff")).collect();
    in_kernel.dedup();
    assert_eq!(in_kernel, [false, true, false]);

    // Each of its pages faults when it is first used, which no step shows.
    project.run(&["--record"], &["./tiny"]).success();
    let text = debug(
        &project,
        "--ring user",
        &["stepi 15", "print (char)sum", "reverse-stepi 11", "print (char)sum", "continue", "print $rax"],
    );
    assert_in_order(&text, &["$1 = 15", "$2 = 5", "No more reverse-execution history", "$3 = 60"]);
}

#[test]
fn moments_are_those_of_inject_and_can_be_gone_to() {
    let project = Project::new();
    project.compile("inject/subject.c", &[]);
    let line = "inject --record --summary fault.json --at tenfold#3 --flip var:config.limit:1 -- ./subject";
    project.ringcov(&line.split(' ').collect::<Vec<_>>()).success();
    let at =
        serde_json::from_str::<serde_json::Value>(&project.read("fault.json")).unwrap()["faults"][0]["at"]
            .as_u64()
            .unwrap();
    let (goto, never) = (format!("monitor goto {at}"), "monitor goto tenfold#9");
    let commands = [
        "monitor faults",
        "monitor goto tenfold#3",
        "print $rdi",
        "monitor goto main",
        &goto,
        "print $rdi",
        never,
        "monitor goto tenfodl",
        "monitor when",
    ];
    let more = [
        "continue",
        "print config.limit",
        "watch config.limit",
        "reverse-continue",
        "monitor when",
        "set var status = 1",
        "print status",
    ];
    let text = debug(&project, "--ring user", &[&commands[..], &more].concat());
    assert_in_order(
        &text,
        &[
            "$1 = 2",
            "$2 = 2",
            "never comes",
            "the nearest are tenfold",
            "$3 = 1",
            "New value = 3",
            "Cannot access memory",
            "$4 = 0",
        ],
    );
    let moments = moments(&text);
    assert!(moments[2] < at && [0, 1, 3, 4, 5].map(|index| moments[index]) == [at; 5], "{text}");
}

#[test]
fn it_follows_threads_and_an_exec_and_no_other_process() {
    let project = Project::new();
    project.compile("replay/racers.c", &["-O0"]);
    let printed = project.sh(&["--record"], "./racers >/dev/null & wait; exec ./racers").success().text();
    let commands = [
        "break finish",
        "continue",
        "print shared",
        "info threads",
        "thread apply all backtrace",
        "continue",
        "continue",
        "continue",
        "delete",
    ];
    let back = ["break execve", "reverse-continue", "print (char *)$rdi", "info sharedlibrary"];
    let text = debug(&project, "--ring user", &[&commands[..], &back].concat());
    let first_sum = format!("$1 = {}", printed.split_whitespace().nth(2).unwrap());
    assert_in_order(
        &text,
        &[
            "finish (number=",
            &first_sum,
            "in race (",
            "in main ()",
            "finish (number=",
            "finish (number=",
            "No more reverse-execution history",
            "\"./racers\"",
            "dash",
        ],
    );
    assert_eq!(text.matches("hit Breakpoint 1").count(), 3, "{text}");
}

#[test]
fn checkpoints_keep_to_their_budget() {
    let project = Project::new();
    project.sh(&["--record"], "for i in 1 2 3 4 5 6; do seq 400000 | sort -n | cksum; done").success();
    let visit = [
        "monitor goto 300000000",
        "info registers",
        "monitor goto end",
        "monitor checkpoints",
        "monitor goto 300000000",
        "info registers",
    ];
    let text = debug(&project, "--ring user --checkpoint-memory 150M", &visit);
    let registers: Vec<_> = text.lines().filter(|line| line.starts_with('r')).collect();
    assert!(
        registers.len() >= 34 && registers[..registers.len() / 2] == registers[registers.len() / 2..],
        "{text}"
    );
    let taken = text.split(" checkpoints take ").nth(1).unwrap().split(' ').next().unwrap();
    assert!(taken.parse::<u32>().unwrap() <= 150, "{text}");
}

#[test]
fn a_gdb_of_ones_own_connects_by_a_socket_or_a_pipe() {
    let project = crash(&[]);
    let mut server = project
        .command(RINGCOV)
        .args(["debug", "--ring", "user", "--listen", "socket"])
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    while !project.path("socket").exists() && server.try_wait().unwrap().is_none() {
        sleep(Duration::from_millis(20));
    }
    for target in ["socket".to_owned(), format!("| {RINGCOV} debug --ring user --listen -")] {
        let connect = format!("target remote {target}");
        let text = project.host(&[
            "gdb",
            "-nx",
            "-batch",
            "-ex",
            "set remotetimeout 600",
            "-ex",
            &connect,
            "-ex",
            "break fill",
            "-ex",
            "continue",
        ]);
        assert_in_order(&text, &["Breakpoint 1, fill (", "corrupt.c:14"]);
    }
    assert!(server.wait().unwrap().success() && !project.path("socket").exists());
}
