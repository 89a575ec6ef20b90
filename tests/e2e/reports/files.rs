//! The HTML report and the lcov file, in their real readers.

use std::fs;
use std::path::Path;

use guest::kernels::Cache;

use super::sample_run;
use crate::support::{Project, finish};

/// Runs a script of `reports/browser/test`, which drives Chromium, on the report in `coverage`.
fn browse(project: &Project, script: &str) {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR")).join("reports/browser/test");
    finish(project.command("node").arg(tests.join(script)).arg(project.path("coverage/index.html")))
        .success();
}

#[test]
fn the_page_works_in_chromium() {
    let project = sample_run();
    project
        .ringcov(&["report", "--html", "coverage", "--ring", "user"])
        .success()
        .says("coverage/index.html");
    browse(&project, "sample.mjs");
}

#[test]
fn a_comparison_marks_the_right_lines_of_an_odd_source() {
    let project = Project::new();
    let text = project.read(&project.copy_source("reports/sample.c")).replace('\n', "\r\n");
    let source = [b"\xef\xbb\xbf// gr\xf6\xdfe\r\n", text.split_once('\n').unwrap().1.as_bytes()].concat();
    project.write("sample.c", &source);
    project.host(&["gcc", "-g", "-o", "sample", "sample.c"]);
    project.sh(&[], "./sample").exited(3);
    project.sh(&[], "./sample 1 2 3 4 5 6 7 8 9").exited(3);
    project.write("sample.c", [&source[..], b"// An afterthought.\r\n"].concat());
    project.ringcov(&["diff", "1", "2", "--html", "coverage", "--module", "./sample"]).success();
    browse(&project, "comparison.mjs");
}

#[test]
fn a_run_leaves_reports_with_the_kernels_source() {
    let project = Project::new();
    // A cache is often a link to a larger disk.
    let cache = Cache::open(true).unwrap();
    fs::create_dir_all(cache.directory()).unwrap();
    std::os::unix::fs::symlink(cache.directory(), project.path("ringcov")).unwrap();
    let mut run = project.run_command(&["--html", "coverage", "--lcov", "lcov.info"], &["ls", "-l", "/"]);
    let listing = finish(run.env("XDG_CACHE_HOME", project.root())).success().text();
    assert!(listing.contains(" usr\n"), "{listing}");
    browse(&project, "kernel.mjs");

    let lcov = project.read("lcov.info");
    let file = lcov.split_inclusive("end_of_record\n").find(|file| file.contains("/fs/readdir.c\n")).unwrap();
    let calls = |name| file.lines().find_map(|line| line.strip_prefix("FNDA:")?.strip_suffix(name));
    assert_eq!(calls(",__do_sys_getdents"), Some("0"));
    assert_ne!(calls(",__do_sys_getdents64").unwrap(), "0");
    // All of the kernel would take genhtml half a minute.
    project.write("part.info", file);
    project.host(&["genhtml", "--quiet", "--branch-coverage", "--output-directory", "genhtml", "part.info"]);
}

#[test]
fn a_report_replaces_only_an_earlier_report() {
    let project = sample_run();
    let report = |folder| project.ringcov(&["report", "--html", folder, "--module", "./sample"]);
    project.write("site/index.html", "mine");
    report("site").exited(2).says("site/index.html is not from ringcov");
    assert_eq!(project.read("site/index.html"), "mine");
    // The command is not run for a report that cannot be written.
    assert!(project.run(&["--html", "site"], &["echo", "ran"]).exited(125).stdout.is_empty());

    report("coverage").success();
    let stale = project.write("coverage/ringcov-report/file-99.js", "");
    project.write("coverage/notes.txt", "mine");
    report("coverage").success();
    assert!(!stale.exists());
    assert_eq!(project.read("coverage/notes.txt"), "mine");
}

#[test]
fn a_damaged_copy_of_a_program_is_not_used() {
    let project = sample_run();
    let program = fs::read(project.path("sample")).unwrap();
    let copies = fs::read_dir(project.path(".ringcov/files")).unwrap().map(|entry| entry.unwrap().path());
    let copy = copies.into_iter().find(|copy| fs::read(copy).unwrap() == program).unwrap();
    fs::write(&copy, [&program[..], b"more"].concat()).unwrap();
    project.ringcov(&["report", "--module", "./sample"]).success().says("it is damaged");
}
