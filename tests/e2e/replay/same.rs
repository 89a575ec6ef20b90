//! A replay is the run again, whatever has become of the host.

use std::fs;
use std::io::Write;
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use crate::support::{Output, Project, RINGCOV, finish};

/// Replays run 1 as another run, and compares the count of every instruction.
#[track_caller]
fn replay_with_same_counts(project: &Project, options: &[&str]) -> Output {
    let mut command = project.command(RINGCOV);
    let output = finish(
        command
            .args(["replay", "--quiet", "--run", "1", "--name", "again"])
            .args(options)
            .env("XDG_CACHE_HOME", project.path("cache")),
    );
    let counts = |run| {
        let line = ["profile", "--by", "instruction", "--format", "csv", "--phase", "all", "--run", run];
        project.ringcov(&line).success().stdout
    };
    assert!(project.rows(&["runs"]).iter().any(|run| run["name"] == "again"), "{}", output.stderr);
    assert!(counts("1") == counts("again"), "the counts differ");
    output
}

/// A project with nothing in it but the runs of this one.
fn elsewhere(project: Project) -> Project {
    let other = Project::new();
    project.ringcov(&["db", "export", "-o", other.path("runs").to_str().unwrap()]).success();
    other.ringcov(&["db", "import", "runs"]).success();
    other
}

#[test]
fn a_build_that_writes_to_the_host_after_export_with_an_empty_cache() {
    let project = Project::new();
    project.copy_source("replay/racers.c");
    project.write("out/log", "old\n");
    let script = "cat out/log; gcc -O2 -o out/racers racers.c && out/racers | tee out/log; rm racers.c; date +%s%N >&2; exit 7";
    let recorded = project.sh(&["--record", "--write", "out"], script).exited(7);
    assert_eq!(recorded.text().lines().count(), 4);
    let again = replay_with_same_counts(&elsewhere(project), &[]).exited(7);
    assert_eq!((again.stdout, again.stderr), (recorded.stdout, recorded.stderr));
}

#[test]
fn with_a_kernel_that_is_gone() {
    let project = Project::new();
    let kernel = crate::support::default_kernel();
    let package = kernel.parent().unwrap().parent().unwrap();
    project.host(&["cp", "-r", package.to_str().unwrap(), "own"]);
    let own = format!("own/boot/{}", kernel.file_name().unwrap().display());
    let recorded = project.run(&["--record", "--kernel", &own], &["cat", "/proc/uptime"]).success();
    fs::remove_dir_all(project.path("own")).unwrap();
    assert_eq!(replay_with_same_counts(&project, &[]).success().stdout, recorded.stdout);
}

#[test]
fn threads_whatever_the_engine_does() {
    let project = Project::new();
    let program = project.compile("replay/racers.c", &["-O1"]);
    let recorded = project.run(&["--record", "--host-mmu", "always"], &[&program]).success();
    project.write("racers", "changed");
    for options in [["--host-mmu", "never"], ["--flush-seed", "3"]] {
        assert_eq!(replay_with_same_counts(&project, &options).success().stdout, recorded.stdout);
    }
}

#[test]
fn a_shell_at_a_terminal() {
    let project = Project::new();
    let start = format!("PS1='> ' exec {RINGCOV} run --quiet --record -- bash --norc");
    let mut command = project.command("script");
    command
        .args(["--quiet", "--return", "--command", &start, "/dev/null"])
        .envs([("SHELL", "/bin/sh"), ("TERM", "dumb")]);
    let mut terminal = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut keyboard = terminal.stdin.take().unwrap();
    // Keys come while the guest idles, and while it is busy.
    for keys in [
        "echo $EPOCHREALTIME\n",
        "i=0; while ((++i < 300000)); do :; done; echo $RANDOM\n",
        "ec",
        "ho typed",
        " ahead\n",
        "exit 3\n",
    ] {
        sleep(Duration::from_millis(300));
        keyboard.write_all(keys.as_bytes()).unwrap();
    }
    let shown = Output::from(terminal.wait_with_output().unwrap()).exited(3).text();
    let again = replay_with_same_counts(&elsewhere(project), &[]).exited(3).text();
    // What was typed before the guest took the terminal over has had the host's echo too.
    assert!(
        again.contains("\ntyped ahead\r\n") && shown.ends_with(again.trim_start_matches("> ")),
        "{shown:?}\n{again:?}"
    );
}

#[test]
fn a_run_that_was_cut_short_and_one_with_faults() {
    let project = Project::new();
    let recorded =
        project.sh(&["--record", "--timeout", "3s"], "echo started; while :; do :; done").exited(124);
    assert_eq!(replay_with_same_counts(&project, &[]).exited(124).stdout, recorded.stdout);

    let project = Project::new();
    project.compile("inject/subject.c", &[]);
    let faults = "--at boot:9000000 --flip phys:0x9000000:1 --at tenfold#2 --return 7 --at tenfold#3 --stuck rdi:2=1 --for 5 --flip xmm3:9 \
                  --at printf --set var:status=4";
    let line: Vec<_> = ["inject", "--record"]
        .into_iter()
        .chain(faults.split_whitespace())
        .chain(["--", "./subject"])
        .collect();
    let recorded = project.ringcov(&line).exited(4);
    assert!(recorded.text().starts_with("67 "), "{}", recorded.text());
    assert_eq!(replay_with_same_counts(&project, &[]).exited(4).stdout, recorded.stdout);
}

#[test]
fn files_are_shared_between_recordings_and_go_with_the_last() {
    let project = Project::new();
    project.write("data", (0..3_000_000).map(|_| fastrand::u8(..)).collect::<Vec<_>>());
    let size =
        || project.host(&["du", "-sb", ".ringcov/files"]).split('\t').next().unwrap().parse::<u64>().unwrap();
    let record = || project.run(&["--record"], &["cksum", "data"]).success().stdout;
    let (printed, first) = (record(), size());
    record();
    assert!(size() - first < 100_000);
    project.ringcov(&["db", "remove", "1"]).success();
    assert_eq!(project.ringcov(&["replay"]).success().stdout, printed);
    project.ringcov(&["db", "remove", "2"]).success();
    assert!(size() < 100_000);
}
