//! What a person at a terminal uses: an interactive guest, completions and man pages.

use std::io::{Read, Write};
use std::process::{Child, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use crate::support::{Project, RINGCOV};

const PROMPT: &str = "ready> ";

/// `script` provides the terminal, and types what it reads.
struct Screen(Child);

impl Screen {
    /// Types `keys`, and returns what is shown up to the last of `awaited`, which must come in that order.
    #[track_caller]
    fn enter(&mut self, keys: &str, awaited: &[&str]) -> String {
        self.0.stdin.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
        let mut shown = String::new();
        for text in awaited {
            let start = shown.len();
            while !shown[start..].ends_with(text) {
                let mut byte = [0];
                let read = self.0.stdout.as_mut().unwrap().read_exact(&mut byte);
                assert!(read.is_ok(), "{text:?} never came after {keys:?}: {shown:?}");
                shown.push(byte[0].into());
            }
        }
        shown
    }

    fn guest_seconds(&mut self) -> f64 {
        let shown = self.enter("echo $EPOCHREALTIME\n", &[PROMPT]);
        shown.split_whitespace().find_map(|word| word.parse().ok()).unwrap()
    }
}

#[test]
fn a_shell_has_job_control_the_terminals_size_and_real_time() {
    let project = Project::new();
    let start =
        format!("stty rows 24 cols 80; tty; PS1='{PROMPT}' exec {RINGCOV} run --quiet -- bash --norc");
    let mut command = project.command("script");
    command.args(["--quiet", "--return", "--command", &start, "/dev/null"]);
    command.envs([("SHELL", "/bin/sh"), ("TERM", "dumb"), ("LC_ALL", "C")]).env_remove("PROMPT_COMMAND");
    let mut screen = Screen(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    let device = screen.enter("", &["\n"]);
    assert_eq!(screen.enter("", &[PROMPT]), PROMPT);

    screen.enter("sh -c 'echo $((6 * 7)); exec tr a-z A-Z'\n", &["42\r\n"]);
    screen.enter("\x1a", &["Stopped", PROMPT]);
    screen.enter("fg\n", &["exec tr"]);
    screen.enter("again\n", &["AGAIN"]);
    screen.enter("\x03", &[PROMPT]);
    assert!(screen.enter("echo $? $(stty size)\n", &[PROMPT]).contains("130 24 80"));

    let wait = "(trap 'stty size; exit' WINCH; echo $((6 * 7)); while :; do read -t 0.1; done)\n";
    screen.enter(wait, &["42\r\n"]);
    project.host(&["stty", "--file", device.trim(), "cols", "123"]);
    screen.enter("", &["24 123", PROMPT]);

    let (began, before) = (Instant::now(), screen.guest_seconds());
    thread::sleep(Duration::from_secs(1));
    let passed = screen.guest_seconds() - before;
    // The upper bound is for a clock that skips; a busy host can only make the guest's clock lag.
    assert!(passed > 0.1 && passed < began.elapsed().as_secs_f64() + 5.0, "{passed}");

    screen.enter("exit 3\n", &["exit"]);
    let _keyboard = screen.0.stdin.take();
    assert_eq!(screen.0.wait().unwrap().code(), Some(3));
}

#[test]
fn bash_completes_commands_options_and_values() {
    let project = Project::new();
    project.write("completions", project.ringcov(&["completions", "bash"]).success().stdout);
    let script = "source completions; COMP_WORDS=(ringcov \"$@\"); COMP_CWORD=$#
                  _ringcov ringcov \"${COMP_WORDS[-1]}\" \"${COMP_WORDS[-2]}\"; echo \"${COMPREPLY[*]}\"";
    let complete = |words: &[&str]| project.host(&[&["bash", "-c", script, "bash"], words].concat());
    assert_eq!(complete(&["wh"]), "who\n");
    assert_eq!(complete(&["run", "--guest-t"]), "--guest-timeout\n");
    assert_eq!(complete(&["profile", "--by", "ph"]), "phase\n");
}

#[test]
fn groff_reads_the_man_pages_without_a_warning() {
    let project = Project::new();
    project.ringcov(&["man", "pages"]).success();
    assert_eq!(project.ringcov(&["man"]).success().text(), project.read("pages/ringcov.1"));
    let show = |page: &str| {
        let text = project.host(&["sh", "-c", "groff -man -ww -Tascii -P-cbou pages/$0.1 2>&1", page]);
        assert!(!text.contains("warning:"), "{text}");
        text
    };
    assert!(show("ringcov").contains("ringcov-who(1)"));
    assert!(show("ringcov-kernel-fetch").contains("--image-only"));
    let run = show("ringcov-run");
    assert!(
        run.contains("EXIT STATUS") && run.contains(" ringcov run --html coverage -- ./my-test\n"),
        "{run}"
    );
}
