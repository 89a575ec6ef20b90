//! A run from the boot snapshot is a run from power-on.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use super::{all_counts, assert_same_counts};
use crate::support::{Project, RINGCOV, default_kernel, finish};

/// The console, the output and all counts of a run with a cache of the project's own.
fn observe(project: &Project, options: &[&str]) -> String {
    let kernel = default_kernel();
    let fixed = ["--kernel", kernel.to_str().unwrap(), "--clock", "2040-01-01", "--console", "-"];
    let script = "head -c 8 /dev/urandom | od; cat /proc/uptime";
    let mut command = project.run_command(&[&fixed, options].concat(), &["sh", "-c", script]);
    finish(command.env("XDG_CACHE_HOME", project.path("cache"))).success().text()
        + &all_counts(project, "all")
}

/// Each snapshot with its inode, which tells whether it was made again.
fn snapshots(project: &Project) -> Vec<(PathBuf, u64)> {
    let entries = fs::read_dir(project.path("cache/ringcov/snapshots")).into_iter().flatten();
    entries.map(Result::unwrap).map(|entry| (entry.path(), entry.metadata().unwrap().ino())).collect()
}

#[test]
fn a_snapshot_changes_nothing_and_is_made_again_when_damaged() {
    let project = Project::new();
    fs::create_dir_all(project.path("cache/ringcov")).unwrap();
    let cold = observe(&project, &["--no-snapshot"]);
    assert_eq!(snapshots(&project), []);

    assert_same_counts(&cold, &observe(&project, &[]));
    let made = snapshots(&project);
    assert_eq!(made.len(), 1);
    assert_same_counts(&cold, &observe(&project, &[]));
    assert_eq!(snapshots(&project), made);

    fs::copy(RINGCOV, project.path("copy")).unwrap();
    let mut copy = project.command("./copy");
    copy.args(["run", "--kernel"]).arg(default_kernel()).args(["--", "true"]);
    finish(copy.env("XDG_CACHE_HOME", project.path("cache"))).success();
    assert_eq!(snapshots(&project), made, "a copy of ringcov has booted again");
    fs::remove_file(project.path("copy")).unwrap();

    let file = File::options().write(true).open(&made[0].0).unwrap();
    file.write_all_at(b"damage", file.metadata().unwrap().len() / 2).unwrap();
    assert_same_counts(&cold, &observe(&project, &[]));
    assert_ne!(snapshots(&project), made);
}

#[test]
fn a_kernel_that_has_changed_is_booted_again() {
    let project = Project::new();
    let original = default_kernel();
    let modules = original.parent().unwrap().join("../lib/modules");
    let modules = fs::read_dir(modules).unwrap().next().unwrap().unwrap().path();
    let options = ["--kernel", "vmlinuz", "--kernel-modules", modules.to_str().unwrap()];
    for expected in [1, 2] {
        fs::copy(&original, project.path("vmlinuz")).unwrap();
        finish(project.run_command(&options, &["true"]).env("XDG_CACHE_HOME", project.path("cache")))
            .success();
        assert_eq!(snapshots(&project).len(), expected);
    }
}
