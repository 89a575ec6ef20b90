//! Nothing that was reported as saved is lost: to a kill, a full disk, other processes or a flipped byte.

use std::fs;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Instant;

use crate::support::{Output, Project, RINGCOV, finish};

const CAMPAIGN: &str = "campaign --clock 2040-01-01 --count 40 --module ./tiny --results rows -- ./tiny";

/// How often each command is killed. `KILLS=200` searches further.
fn kills() -> u32 {
    std::env::var("KILLS").map_or(10, |count| count.parse().unwrap())
}

fn ringcov(project: &Project, words: &str) -> Output {
    project.ringcov(&words.split(' ').collect::<Vec<_>>())
}

/// Kills `words` at random points of the time that it takes, and shows `check` what it had said each time.
fn kill_often(project: &Project, words: &str, mut check: impl FnMut(&str)) {
    let start = || {
        let mut command = Command::new(RINGCOV);
        command
            .args(words.split(' '))
            .current_dir(project.root())
            .stdin(Stdio::null())
            .env("DEBUGINFOD_URLS", "");
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let began = Instant::now();
    let said = Output::from(start().wait_with_output().unwrap()).success().stderr;
    let (whole, mut random) = (began.elapsed(), fastrand::Rng::with_seed(1));
    check(&said);
    for _ in 0..kills() {
        let mut child = start();
        thread::sleep(whole.mul_f64(random.f64() * 1.1));
        child.kill().unwrap();
        check(&Output::from(child.wait_with_output().unwrap()).stderr);
    }
}

/// Every run that is listed has all its instructions and copies. Returns how many there are.
#[track_caller]
fn whole_runs(project: &Project, database: &str) -> usize {
    if !project.path(database).join("runs").exists() {
        return 0;
    }
    let said = ringcov(project, &format!("db check --db {database}")).success().stderr;
    assert_eq!(said.lines().count(), 1, "{said}");
    let runs = project.query(&format!("runs --db {database}"));
    for run in &runs {
        let rings =
            project.query(&format!("profile --by ring --phase all --db {database} --run {}", run["run"]));
        assert_eq!(
            rings.iter().map(|row| row["instructions"].as_u64().unwrap()).sum::<u64>(),
            run["instructions"]
        );
    }
    runs.len()
}

fn with_export() -> Project {
    let project = Project::new();
    for word in ["true", "ls", "date"] {
        project.run(&["--db", "source"], &[word]).success();
    }
    ringcov(&project, "db export --db source -o export").success();
    project
}

#[test]
fn a_killed_run_is_whole_or_absent() {
    let project = Project::new();
    project.run(&["--db", "warm"], &["true"]).success();
    kill_often(&project, "run --record -- ls /", |said| {
        let runs = whole_runs(&project, ".ringcov");
        assert!(runs >= said.matches("exited with").count() && runs <= 1, "{runs} runs after {said}");
        if runs == 1 {
            ringcov(&project, "replay").success();
            ringcov(&project, "db remove all").success();
        }
    });
}

#[test]
fn a_killed_import_adds_whole_runs_and_can_be_repeated() {
    let project = with_export();
    kill_often(&project, "db import export", |said| {
        assert!(whole_runs(&project, ".ringcov") >= said.matches("added as run").count());
        ringcov(&project, "db import export").success();
        assert_eq!(whole_runs(&project, ".ringcov"), 3);
        fs::remove_dir_all(project.path(".ringcov")).unwrap();
    });
}

#[test]
fn a_killed_campaign_goes_on_to_the_same_rows() {
    let project = Project::new();
    project.compile("campaign/tiny.S", &["-nostdlib", "-static"]);
    ringcov(&project, CAMPAIGN).success();
    let rows = project.read("rows");
    fs::remove_file(project.path("rows")).unwrap();
    kill_often(&project, CAMPAIGN, |_| {
        assert_eq!(whole_runs(&project, ".ringcov"), 0);
        ringcov(&project, CAMPAIGN).success();
        assert_eq!(project.read("rows"), rows);
        fs::remove_file(project.path("rows")).unwrap();
        fs::remove_dir_all(project.path(".ringcov")).unwrap();
    });
}

#[test]
fn a_full_disk_is_named_and_costs_no_earlier_run() {
    let project = with_export();
    project.compile("campaign/tiny.S", &["-nostdlib", "-static"]);
    fs::create_dir(project.path("disk")).unwrap();
    // A chroot has no user namespaces, but root needs none there.
    let has_user_namespaces = finish(project.command("unshare").args(["-Urm", "true"])).status == Some(0);
    let namespaces = if has_user_namespaces { "-Urm" } else { "-m" };
    let commands = [
        "run --db disk/db --record -- ls /",
        "db import --db disk/db export",
        &CAMPAIGN.replace("--results rows", "--db disk/db"),
    ];
    for (command, free) in commands.iter().flat_map(|command| [0, 8, 300, 3000].map(|free| (command, free))) {
        let script = format!(
            "mount -t tmpfs -o size=32m none disk && {RINGCOV} run --quiet --db disk/db -- true || exit 99
             fallocate -l $(($(df -k --output=avail disk | tail -1) - {free}))K disk/filler
             {RINGCOV} {command}; status=$?
             {RINGCOV} runs --db disk/db --format csv; rm -rf copy; cp -a disk/db copy; umount disk; exit $status"
        );
        let output = finish(project.command("unshare").args([
            namespaces,
            "--propagation=unchanged",
            "sh",
            "-c",
            &script,
        ]));
        let (said, listed) = (&output.stderr, output.text());
        if output.status != Some(0) || free == 0 {
            assert!(
                matches!(output.status, Some(2 | 125)) && said.contains("No space left"),
                "{command}, {free}: {said}"
            );
        }
        assert!(listed.contains("\n1,"), "{listed}");
        let reported = said.matches(" instructions in ").count() + said.matches("added as").count();
        assert_eq!(whole_runs(&project, "copy"), 1 + reported, "{command}, {free}: {said}");
    }
}

#[test]
fn eight_runs_and_reports_share_a_database() {
    let project = Project::new();
    project.run(&[], &["true"]).success();
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| project.run(&["--record"], &["ls", "/"]).success());
        }
        for words in
            ["report --run all --ring user", "profile --by process --run all --function do_exit", "runs"]
        {
            scope.spawn(|| ringcov(&project, words).success());
        }
    });
    assert_eq!(whole_runs(&project, ".ringcov"), 9);
}

#[test]
fn a_flipped_byte_in_any_file_is_found_and_repair_rebuilds_the_index() {
    let project = with_export();
    project.compile("campaign/tiny.S", &["-nostdlib", "-static"]);
    let query = "profile --by process --run all --function do_exit --format csv";
    for words in
        ["db import export", "run --record -- ./tiny", "runs", &CAMPAIGN.replace(" --results rows", "")]
    {
        ringcov(&project, words).success();
    }
    let answer = ringcov(&project, query).success().text();
    let files = project.host(&["find", ".ringcov", "-type", "f", "-size", "+0", "!", "-name", ".gitignore"]);
    for part in ["runs/", "files/", "index-1/db", ".setting", ".ledger", ".jsonl", "campaigns/files/"] {
        assert!(files.contains(part), "{part} is not in {files}");
    }
    let mut random = fastrand::Rng::with_seed(1);
    for name in files.lines() {
        let mut bytes = fs::read(project.path(name)).unwrap();
        let at = random.usize(..bytes.len());
        let mut flip = || {
            bytes[at] ^= 0x40;
            project.write(name, &bytes);
        };
        flip();
        let check = ringcov(&project, "db check");
        assert_eq!(check.status, Some(2), "byte {at} of {name}: {}", check.stderr);
        flip();
    }
    project.write(".ringcov/index-1/db", "damaged");
    ringcov(&project, "db check").exited(2).says("the index is damaged");
    ringcov(&project, "db repair").success().says("kept 4 runs, and rebuilt the index");
    assert!(project.path(".ringcov/index-1/db").exists());
    assert_eq!((whole_runs(&project, ".ringcov"), ringcov(&project, query).success().text()), (4, answer));

    ringcov(&project, "db remove all").success();
    let left =
        project.host(&["find", ".ringcov", "-type", "f", "-size", "+1", "!", "-path", "*/campaigns/*"]);
    assert_eq!(left, "");
}
