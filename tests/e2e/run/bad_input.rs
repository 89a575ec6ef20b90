//! Each mistake gets one message, with its remedy.

use super::host_script;
use crate::support::{Output, Project, RINGCOV, finish};

#[track_caller]
fn assert_one_message(output: Output, status: i32, words: &[&str]) {
    let output = words.iter().fold(output.exited(status), |output, words| output.says(words));
    assert_eq!((output.stderr.lines().count(), output.text()), (1, String::new()), "{}", output.stderr);
}

#[test]
fn a_file_that_is_no_kernel() {
    let project = Project::new();
    project.write("notes", "not a kernel");
    project.host(&["cp", "/bin/sh", "program"]);
    for file in ["notes", "program"] {
        assert_one_message(project.run(&["--kernel", file], &["true"]), 125, &[file, "bzImage"]);
    }
}

#[test]
fn a_missing_command() {
    let project = Project::new();
    assert_one_message(
        project.run(&[], &["no-such-command"]),
        127,
        &["no-such-command", "not found", "PATH"],
    );
    project.ringcov(&["run"]).exited(125).says("<COMMAND>");
}

#[test]
fn too_little_memory() {
    let project = Project::new();
    for size in ["4K", "16M", "64M"] {
        assert_one_message(project.run(&["--memory", size], &["true"]), 125, &["--memory"]);
    }
}

#[test]
fn too_little_address_space_on_the_host() {
    let output = host_script(&Project::new(), "ulimit -v 2000000; $RUN --memory 4G -- true");
    assert_one_message(output, 125, &["cannot reserve memory", "ulimit -v"]);
}

#[test]
fn no_kernel_and_no_download() {
    let project = Project::new();
    let output =
        finish(project.run_command(&["--offline"], &["true"]).env("XDG_CACHE_HOME", project.path("cache")));
    assert_one_message(output, 125, &["--offline", "--kernel"]);
}

#[test]
fn a_host_cpu_that_is_too_old() {
    let project = Project::new();
    let output =
        finish(project.command("qemu-x86_64").args(["-cpu", "Nehalem", RINGCOV, "run", "--", "true"]));
    assert_one_message(output, 125, &["CPU lacks", "AVX2"]);
}

#[test]
fn files_that_cannot_be_written_are_found_out_before_the_run() {
    let project = Project::new();
    project.write("no-folder", "");
    for option in ["--summary", "--console", "--lcov", "--write", "--db"] {
        let output = project.run(&[option, "no-folder/file"], &["echo", "ran"]);
        assert_one_message(output, 125, &["no-folder"]);
    }
}

#[test]
fn values_that_make_no_sense() {
    let project = Project::new();
    for [option, value, remedy] in [
        ["--memory", "lots", "512M"],
        ["--timeout", "soon", "30s"],
        ["--clock", "1900-01-01", "1970-01-02"],
        ["--cpu", "pentium", "x86-64-v2"],
        ["--name", "12", "another name"],
    ] {
        project.run(&[option, value], &["true"]).exited(125).says(option).says(remedy);
    }
}

#[test]
fn a_directory_that_the_guest_does_not_have() {
    let output = host_script(&Project::new(), "db=$PWD/db; cd /proc/self/; $RUN --db $db -- true");
    assert_one_message(output, 125, &["cannot enter", "another directory"]);
}
