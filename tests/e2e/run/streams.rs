//! Standard input, output and error.

use std::io::Write;
use std::thread;
use std::time::Duration;

use super::{all_counts, assert_same_counts, host_script, start_and_await_ready};
use crate::support::{Output, Project, RINGCOV, finish};

#[test]
fn every_byte_passes_through_unchanged() {
    let project = Project::new();
    let mut random = fastrand::Rng::with_seed(1);
    let bytes: Vec<u8> = (0..1_000_003).map(|_| random.u8(..)).collect();
    project.write("data", &bytes);

    let output = host_script(&project, "cat data | $RUN -- tee /dev/stderr 2> >(cmp - data >&2)").success();
    assert!(output.stdout == bytes);
    assert_eq!(output.stderr, "");
}

#[test]
fn output_and_error_stay_apart_or_keep_their_order() {
    let project = Project::new();
    let script = "echo 1; echo 2 >/dev/stderr; echo 3 >/dev/stdout; printf 4 >&2";
    let apart = project.sh(&[], script).success();
    assert_eq!((apart.text().as_str(), apart.stderr.as_str()), ("1\n3\n", "2\n4"));
    assert_eq!(
        host_script(&project, &format!("$RUN -- sh -c '{script}' 2>&1")).success().text(),
        "1\n2\n3\n4"
    );
}

#[test]
fn output_comes_at_once_and_the_guest_waits_for_input_in_real_time() {
    let project = Project::new();
    let script = "echo ready; read -t 100 word && echo got $word after $SECONDS";
    let mut child = start_and_await_ready(&mut project.run_command(&[], &["bash", "-c", script]));
    thread::sleep(Duration::from_millis(1200));
    child.stdin.take().unwrap().write_all(b"it\n").unwrap();

    let text = Output::from(child.wait_with_output().unwrap()).success().text();
    let seconds: u32 = text.strip_prefix("got it after ").unwrap().trim().parse().unwrap();
    assert!(seconds >= 1, "{text}");
}

#[test]
fn time_is_skipped_again_once_the_reader_has_given_up() {
    let project = Project::new();
    let script = "echo ready; read -t 0.1; sleep 1000; echo $SECONDS";
    let mut child = start_and_await_ready(&mut project.run_command(&[], &["bash", "-c", script]));
    let _still_open = child.stdin.take();
    assert_eq!(Output::from(child.wait_with_output().unwrap()).success().text(), "1000\n");
}

#[test]
fn input_is_left_to_the_next_reader_unless_the_guest_asks_for_it() {
    let project = Project::new();
    project.compile("run/reads_input.c", &[]);
    let script = "echo kept | { $RUN -- sh -c './reads_input never; echo a | cat; sleep 1'; cat; }";
    assert_eq!(host_script(&project, script).success().text(), "a\nkept\n");
}

#[test]
fn input_reaches_every_kind_of_reader() {
    let project = Project::new();
    project.compile("run/reads_input.c", &[]);
    for way in ["nonblocking", "spinning-poll", "epoll", "splice", "beside-a-busy-process"] {
        let script = format!("echo ready; exec ./reads_input {way}");
        let mut child = start_and_await_ready(&mut project.run_command(&[], &["sh", "-c", &script]));
        thread::sleep(Duration::from_millis(100));
        let mut input = child.stdin.take().unwrap();
        input.write_all(way.as_bytes()).unwrap();
        assert_eq!(Output::from(child.wait_with_output().unwrap()).success().text(), way);
    }
}

#[test]
fn an_input_file_is_read_from_and_left_at_the_callers_position() {
    let project = Project::new();
    project.write("lines", "1\n2\n3\n");
    let script =
        "{ read first; $RUN -- sh -c 'read line; echo guest $line; test -f /dev/stdin'; cat; } <lines";
    assert_eq!(host_script(&project, script).success().text(), "guest 2\n3\n");
    assert_eq!(host_script(&project, "{ rm lines; $RUN -- cat; } <lines").success().text(), "1\n2\n3\n");
}

#[test]
fn a_slow_reader_of_the_output_changes_no_count() {
    let project = Project::new();
    let counts = |reader: &str| {
        let script = "$RUN --clock 2040-01-01 -- seq 100000 | sh -c \"$(cat reader)\"";
        project.write("reader", reader);
        assert_eq!(host_script(&project, script).success().text(), "100000\n");
        all_counts(&project, "command")
    };
    assert_same_counts(&counts("wc -l"), &counts("sleep 2; wc -l"));
}

#[test]
fn a_reader_that_leaves_sends_sigpipe_and_a_full_disk_is_an_error() {
    let project = Project::new();
    assert_eq!(host_script(&project, "set -o pipefail; $RUN -- yes | head -n 1").exited(141).text(), "y\n");
    host_script(&project, "$RUN -- echo lost >/dev/full").exited(125).says("No space left on device");
}

/// `script` gives the host's shell a terminal, and types what it reads.
fn on_terminal(project: &Project, host_script: &str) -> std::process::Command {
    let mut command = project.command("script");
    command.args(["--quiet", "--return", "--command", host_script, "/dev/null"]);
    command.env("SHELL", "/bin/sh").env("RUN", format!("{RINGCOV} run --quiet"));
    command
}

#[test]
fn a_terminal_stays_a_terminal_and_gets_its_settings_back() {
    let project = Project::new();
    project.write(
        "guest",
        "echo ready; test -t 0 -a -t 1 -a -t 2 && stty size; read line; echo \"got $line\"; cat",
    );
    let script = "stty rows 31 cols 97; before=$(stty -g); $RUN -- sh guest; test $before = $(stty -g)";
    let mut child = start_and_await_ready(&mut on_terminal(&project, script));
    let mut keyboard = child.stdin.take().unwrap();
    keyboard.write_all(b"hellp\x7fo\n\x04").unwrap();

    let screen = Output::from(child.wait_with_output().unwrap()).success().text();
    assert!(screen.contains("31 97\r\n") && screen.ends_with("got hello\r\n"), "{screen:?}");
    assert!(!screen.contains("\r\r"), "{screen:?}");
}

#[test]
fn progress_shows_on_a_terminal_and_makes_way_for_output() {
    let project = Project::new();
    let script = format!("{RINGCOV} run --no-snapshot -- echo printed");
    let screen = finish(on_terminal(&project, &script).env("TERM", "xterm")).success().text();
    let (before, after) = screen.split_once("printed\r\n").unwrap();
    assert!(before.contains("Booting") && before.ends_with("\r\x1b[2K"), "{screen:?}");
    assert!(after.starts_with("ringcov: run 1 exited with 0"), "{screen:?}");
}

#[test]
fn a_guest_with_the_keyboard_gets_ctrl_c_and_can_still_be_stopped() {
    let project = Project::new();
    for (trap, keys, status) in [("exit 7", &b"\x03"[..], 7), ("", b"\x03\x1d\x1d\x1d", 130)] {
        project.write(
            "guest",
            format!("trap '{trap}' INT; read -t 0.01; echo ready; while :; do sleep 1; done"),
        );
        let mut child = start_and_await_ready(&mut on_terminal(&project, "exec $RUN -- bash guest"));
        let mut keyboard = child.stdin.take().unwrap();
        keyboard.write_all(keys).unwrap();
        Output::from(child.wait_with_output().unwrap()).exited(status);
    }
}
