//! Marks, and `who`.

use std::collections::BTreeMap;

use crate::support::{Project, RINGCOV, finish};

const INCLUDE: &str = concat!("-I", env!("CARGO_MANIFEST_DIR"), "/include");

/// The rows of `ringcov who ARGUMENTS…` as `PHASE=COUNT` words.
fn who(project: &Project, arguments: &[&str]) -> String {
    let rows = project.rows(&[&["who", "--offline"], arguments].concat());
    let words: Vec<_> =
        rows.iter().map(|row| format!("{}={}", row["phase"].as_str().unwrap(), row["count"])).collect();
    words.join(" ")
}

fn phases(project: &Project) -> BTreeMap<String, u64> {
    let rows = project.rows(&["profile", "--by", "phase", "--phase", "all"]);
    rows.iter()
        .map(|row| (row["phase"].as_str().unwrap().into(), row["instructions"].as_u64().unwrap()))
        .collect()
}

#[test]
fn who_knows_which_test_of_a_program_ran_a_line_or_function() {
    let project = Project::new();
    let suite = project.compile("phases/suite.c", &[INCLUDE]);
    project.run(&[], &[&suite]).success();
    let who = |place| who(&project, &[place, "--module", &suite]);

    assert_eq!(who("suite.c:12"), "three=6 seven=7");
    assert_eq!(who("./suite.c:14"), "seven=1");
    assert_eq!(who("suite.c:7"), "three=6 seven=8");
    assert_eq!(who("suite.c:17"), "");
    assert_eq!(who("work"), "three=2 seven=1");
    assert_eq!(who("add"), "three=6 seven=8");
    assert_eq!(who("main"), "command=1 three=0 seven=0 none=0");
    let row = &project.rows(&["who", "suite.c:14", "--ring", "user"])[0];
    assert_eq!((&row["run"], &row["command"]), (&1.into(), &"suite".into()));
    assert_eq!(row["pid"], project.rows(&["ps", "--process", "suite"])[0]["pid"]);

    let refused = |place| project.ringcov(&["who", place, "--module", &suite]).exited(2);
    refused("suite.c:9").says("has no code; the nearest that has is");
    refused("suit.c:12").says("suit.c matches nothing").says("/suite.c");
    refused("wrok").says("wrok matches nothing").says("work");
}

#[test]
fn who_agrees_with_the_report_on_optimised_code_over_several_runs() {
    let project = Project::new();
    let suite = project.compile("phases/suite.c", &[INCLUDE, "-O2"]);
    project.run(&[], &[&suite]).success();
    project.run(&[], &[&suite]).success();
    for phase in ["three", "seven"] {
        let selection = ["--phase", phase, "--module", &suite];
        let report = &project.lcov(&selection)[&project.path("suite.c")];
        let lines = report.lines.iter().map(|(line, count)| (format!("suite.c:{line}"), *count));
        assert!(report.lines[&7] >= 6);
        for (place, count) in lines.chain(report.functions.clone()) {
            let rows = project.rows(&[&["who", &place, "--run", "all"], &selection[..]].concat());
            // lcov has 1 for a function that ran but was entered earlier.
            let counts: Vec<_> = rows.iter().map(|row| row["count"].as_u64().unwrap().max(1)).collect();
            assert_eq!(counts, if count == 0 { vec![] } else { vec![count; 2] }, "{place} in {phase}");
        }
    }
}

#[test]
fn marks_split_the_whole_machines_counts_and_lose_none() {
    let project = Project::new();
    let script = format!(
        "set -e; for n in 1 2 3; do ringcov mark sync-$n; for _ in $(seq $n); do sync; done; done
         env -i sh -c 'ringcov mark bare'; {RINGCOV} mark full; ringcov mark -- --dashes; sleep 1 & ringcov mark command; wait"
    );
    project.sh(&["--summary", "summary.json"], &script).success();
    let summary: serde_json::Value = serde_json::from_str(&project.read("summary.json")).unwrap();

    let phases = phases(&project);
    let names: Vec<_> = phases.keys().collect();
    assert_eq!(names, ["--dashes", "bare", "boot", "command", "full", "sync-1", "sync-2", "sync-3"]);
    assert_eq!(phases.values().sum::<u64>(), summary["instructions"]);
    let syncs = who(&project, &["__x64_sys_sync", "--process", "sync"]);
    assert_eq!(syncs, "sync-1=1 sync-2=1 sync-2=1 sync-3=1 sync-3=1 sync-3=1");
}

#[test]
fn the_guests_ringcov_is_on_any_path_and_in_no_listing() {
    let project = Project::new();
    project.write("bin/other", "");
    let path = format!("/missing:{}:/usr/bin:/bin", project.path("bin").display());
    let mut command =
        project.run_command(&[], &["sh", "-c", "ringcov mark found && ls -A bin && ringcov ps"]);
    let output = finish(command.env("PATH", path)).exited(2).says("the only command is `ringcov mark");
    assert_eq!(output.text(), "other\n");
    assert!(phases(&project).contains_key("found"));
}

#[test]
fn marks_do_nothing_outside_a_guest() {
    let project = Project::new();
    let suite = project.compile("phases/suite.c", &[INCLUDE]);
    project.host(&[&suite]);
    project
        .host(&["clang++", "-xc++", "-O2", "-Wall", "-Wextra", "-Werror", INCLUDE, "suite.c", "-o", &suite]);
    project.host(&[&suite]);
    assert_eq!(project.host(&[RINGCOV, "mark", "name"]), "");
    assert!(!project.path(".ringcov").exists());
    project.ringcov(&["mark", "all"]).exited(2).says("neither `all` nor `boot`");
}

#[test]
fn bad_names_are_refused_and_odd_ones_stay_text() {
    const ODD: &str = "=1+1,\"</script>'\n\x1b[2J";
    let project = Project::new();
    let suite = project.compile("phases/suite.c", &[INCLUDE]);
    let longest = "x".repeat(1024);
    let script =
        "for name in '' all boot \"$2\"x; do ringcov mark \"$name\" && exit 1; ./suite \"$name\"; done
                  ringcov mark \"$2\"; ringcov mark \"$(printf '\\377')\"; ringcov mark \"$1\"; sync";
    let output = project.run(&[], &["sh", "-c", script, "sh", ODD, &longest]);
    output.success().says("ringcov: a phase's name has").says("warning: A mark was ignored");
    assert_eq!(phases(&project).keys().collect::<Vec<_>>(), [ODD, "boot", "command", &longest, "\u{fffd}"]);

    let arguments = ["who", "--offline", "__x64_sys_sync", "--process", "sync"];
    assert_eq!(who(&project, &arguments[2..]), format!("{ODD}=1"));
    let shown = |format| project.ringcov(&[&arguments[..], &["--format", format]].concat()).success().text();
    assert!(shown("table").contains("=1+1,\"</script>'\\n\\u{1b}[2J "), "{}", shown("table"));
    assert!(shown("csv").contains(",\"'=1+1,\"\"</script>'\\n\\u{1b}[2J\""), "{}", shown("csv"));
    let listed = project.ringcov(&["ps", "--phase", "missing"]).exited(2).says("</script>'\\n");
    assert!(!listed.stderr.contains('\x1b'));
    project
        .ringcov(&["report", "--html", "page", "--module", &suite, "--phase", ODD, "--phase", "command"])
        .success();
    assert!(!project.read("page/index.html").contains("\"</script>'"));
}
