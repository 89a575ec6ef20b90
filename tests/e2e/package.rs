//! The Debian package.

use crate::support::{Project, RINGCOV};

#[test]
fn the_package_holds_a_program_that_runs_and_its_manual() {
    let project = Project::new();
    project.host(&[concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/deb"), RINGCOV, "out"]);
    let package = concat!("out/ringcov_", env!("CARGO_PKG_VERSION"), "_amd64.deb");
    assert!(project.host(&["dpkg-deb", "--field", package, "Depends"]).contains("libc6 (>= "));
    project.host(&["dpkg-deb", "--extract", package, "root"]);
    assert_eq!(project.host(&["root/usr/bin/ringcov", "run", "--", "echo", "packed"]), "packed\n");
    for file in
        ["man/man1/ringcov-run.1.gz", "bash-completion/completions/ringcov", "doc/ringcov/docs/limits.md"]
    {
        assert!(project.path("root/usr/share").join(file).is_file(), "{file}");
    }
}
