use std::collections::BTreeSet;
use std::os::unix::fs::symlink;

use guest::kernels::Cache;

use crate::support::Project;

/// kmod is the oracle twice: its `depmod` writes the expected files, and its `modprobe` reads ours.
#[test]
fn modprobe_finds_what_it_would_after_depmod() {
    let project = Project::new();
    let kernel = Cache::open(false).unwrap().kernel(None, None, &mut |_| ()).unwrap();
    let release = kernel.image().release();
    let folder = |root: &str| format!("{root}/lib/modules/{release}");
    for root in ["ours", "theirs"] {
        project.host(&["mkdir", "-p", &folder(root)]);
        for (name, path) in kernel.module_tree() {
            symlink(path, project.path(folder(root)).join(name)).unwrap();
        }
    }
    project.host(&["/sbin/depmod", "--basedir=theirs", release]);
    assert!(!project.path(folder("theirs")).join("modules.dep").is_symlink());

    let sorted_words = |line: &str| line.split(' ').map(str::to_owned).collect::<BTreeSet<_>>();
    for file in ["modules.dep", "modules.alias", "modules.symbols", "modules.softdep"] {
        let [ours, theirs] = ["ours", "theirs"].map(|root| {
            let text = project.read(&format!("{}/{file}", folder(root)));
            text.lines().filter(|line| !line.starts_with('#')).map(sorted_words).collect::<BTreeSet<_>>()
        });
        assert!(!ours.is_empty());
        assert_eq!(ours.symmetric_difference(&theirs).next(), None, "{file}");
    }
    let by_pattern = "pci:v00001AF4d0000105Asv00001AF4sd0000105Abc01sc80i00";
    for name in ["nfsd", "dm-crypt", "fs-btrfs", "symbol:fuse_conn_init", "ext4", "fs-ext4", by_pattern] {
        let [ours, theirs] = ["ours", "theirs"].map(|root| {
            let mut modprobe = project.command("/sbin/modprobe");
            modprobe.args(["--show-depends", "--config=/dev/null", "-d", root, "-S", release, name]);
            let output = crate::support::finish(&mut modprobe);
            (
                output.status,
                output.text().replace(root, "").lines().map(str::to_owned).collect::<BTreeSet<_>>(),
            )
        });
        assert_eq!(ours, theirs, "{name}");
        assert!(ours.0 == Some(0) || name == "{name}");
    }
}
