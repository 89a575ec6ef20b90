//! Thresholds, exclusion comments, patches and `diff`.

use serde_json::json;

use super::{choice_runs, json_report, lines_in};
use crate::support::{Project, finish};

#[test]
fn a_threshold_sets_the_exit_status() {
    let project = choice_runs(&["pears"]);
    let report = |options: &[&str]| project.ringcov(&[&["report", "--module", "choice"], options].concat());
    for kind in ["lines", "functions", "branches"] {
        let option = format!("--fail-under-{kind}");
        report(&[&option, "50"]).success();
        report(&[&option, "50.01"]).exited(1).says(&format!("{kind} ran (50%), which is under 50.01%"));
    }
    report(&["--fail-under-instructions", "99", "--lcov", "kept.info"]).exited(1);
    assert!(project.read("kept.info").contains("LH:8"));
    report(&["--fail-under-lines", "101"]).exited(2).says("from 0 to 100");
    project
        .ringcov(&["report", "--module", "/init", "--fail-under-lines", "1"])
        .exited(2)
        .says("needs source lines");

    let options = ["--module", "choice", "--fail-under-lines", "90"];
    project.run(&options, &["./choice", "apples"]).exited(1).says("7 of 16 lines");
    project.run(&options, &["./choice", "figs"]).exited(7).says("under 90%");
}

#[test]
fn comments_exclude_lines_functions_and_branches() {
    let project = Project::new();
    let name = project.copy_source("sharing/choice.c");
    let marker = |line| match line {
        10 => " // LCOV_EXCL_START",
        13 => " // LCOV_EXCL_STOP",
        15 => " // LCOV_EXCL_BR_LINE",
        19 => " /* LCOV_EXCL_LINE */",
        _ => "",
    };
    let source = project.read(&name);
    project.write(
        &name,
        (1..).zip(source.lines()).map(|(line, text)| [text, marker(line), "\n"].concat()).collect::<String>(),
    );
    project.host(&["gcc", "-g", "-o", "choice", &name]);
    project.run(&[], &["./choice", "pears"]).success();

    let file = &json_report(&project, &["--module", "choice"])["files"][0];
    assert_eq!(lines_in(&file["lines"]), [2, 3, 4, 6, 7, 8, 14, 15, 16, 17, 18, 20]);
    assert_eq!((lines_in(&file["functions"]), lines_in(&file["branches"])), (vec![2, 6, 14], vec![17]));
    assert_eq!(json_report(&project, &["--module", "choice", "--no-markers"])["totals"]["lines"]["all"], 16);
}

#[test]
fn a_patch_narrows_the_report_to_its_lines() {
    let project = choice_runs(&["pears"]);
    let source = project.read("choice.c");
    project.write("old/choice.c", source.replace("return pears();\n    return neither();", "abort();"));
    project.write("new/choice.c", &source);
    project.write("new/notes.txt", "words\n");
    let diff = finish(project.command("diff").args(["-ruN", "old", "new"])).exited(1).text();
    project.host(&["rm", "-r", "old", "new"]);
    project.write("change.diff", &diff);

    let command = ["report", "--module", "choice", "--patch", "change.diff"];
    let expected = json!({
        "file": project.path("choice.c"), "lines_hit": 1, "lines": 2, "branches_hit": 0, "branches": 0, "missed": "19",
    });
    assert_eq!(project.rows(&command), [expected]);
    let gated = [&command[..], &["--fail-under-lines", "100"]].concat();
    project.ringcov(&gated).exited(1).says("1 of 2 changed lines").says("notes.txt");

    project.write("change.diff", diff.replace("return pears", "return plums"));
    project.ringcov(&command).exited(2).says("choice.c:18 is not the line that it adds");
    project.write("change.diff", "");
    project.ringcov(&gated).success().says("changes no line that has code");
    assert!(project.run(&["--patch", "choice.c"], &["echo", "ran"]).exited(125).stdout.is_empty());
}

#[test]
fn diff_shows_what_only_one_run_executed() {
    let project = choice_runs(&["apples", "pears"]);
    let rows = project.rows(&["diff", "apples", "2/command", "--module", "choice"]);
    let of = |side: &str, kind: &str| {
        lines_in(&rows.iter().filter(|row| row["only_in"] == side && row["kind"] == kind).cloned().collect())
    };
    assert_eq!((of("apples", "line"), of("apples", "function")), (vec![2, 3, 4, 16], vec![2]));
    assert_eq!((of("2/command", "line"), of("2/command", "function")), (vec![6, 7, 8, 17, 18], vec![6]));
    assert!(
        project.ringcov(&["diff", "1", "2", "--module", "choice"]).success().text().contains("6-8 17-18")
    );
    assert!(project.rows(&["diff", "1", "apples", "--module", "choice"]).is_empty());
    project.ringcov(&["diff", "1", "2/lunch"]).exited(2).says("lunch matches nothing");
}
