//! The same answers in every run, for trees of any size.

use std::os::unix::fs::symlink;

use super::*;

#[test]
fn what_ringcov_itself_writes_changes_nothing_that_the_guest_sees() {
    let host = Scratch::with(&["project/z", "project/src/main.c", "project/a"]);
    let observe = || {
        let mut guest = Guest::new(&host.root, &host.options(&[], &["project/db", "project/lcov.info"]));
        let names = guest.list("project");
        let paths = ["/", "project", "project/a", "project/src", "project/z"];
        (names, paths.map(|path| (guest.find(path), guest.attributes(path))), guest.read("project/a"))
    };
    let first = observe();
    fs::create_dir(host.path("project/db")).unwrap();
    fs::write(host.path("project/lcov.info"), "").unwrap();
    assert_eq!(first.0, ["a", "src", "z"]);
    assert_eq!(observe(), first);
}

#[test]
fn a_file_that_changes_on_the_host_is_an_error_and_never_a_mixture() {
    let host = Scratch::with(&["rewritten", "removed", "out/log"]);
    let mut guest = host.guest(&["out"]);
    assert_eq!(guest.read("rewritten").unwrap(), "rewritten");
    let first_seen = ["rewritten", "removed", "out/log"].map(|name| guest.attributes(name));
    fs::write(host.path("rewritten"), "other, and longer").unwrap();
    fs::write(host.path("out/log"), "the host's own lines").unwrap();
    fs::remove_file(host.path("removed")).unwrap();

    assert_eq!(["rewritten", "removed", "out/log"].map(|name| guest.attributes(name)), first_seen);
    assert_eq!([guest.read("rewritten"), guest.read("removed")], [Err(Errno::IO), Err(Errno::IO)]);
    assert_eq!(guest.write("out/log", "lost"), Err(Errno::IO));
    assert_eq!(guest.view.changed_on_host(), ["out/log", "removed", "rewritten"].map(|name| host.path(name)));
}

#[test]
fn a_listing_gives_each_entry_once_while_others_come_and_go() {
    let names: Vec<String> = (0..50).map(|index| format!("{index:02}")).collect();
    let host = Scratch::with(&names.iter().map(String::as_str).collect::<Vec<_>>());
    let mut guest = host.guest(&[]);
    let directory = guest.find("").unwrap();
    let (mut seen, mut position) = (Vec::new(), 2);
    while let Some(entry) = guest.view.next_entry(directory, position).unwrap() {
        let name = entry.name.display().to_string();
        if !name.starts_with('+') {
            guest.rename(&name, &format!("+{name}")).unwrap();
            seen.push(name);
        }
        position = entry.position;
    }
    assert_eq!(seen, names);
}

#[test]
fn a_program_is_known_by_the_name_last_used() {
    let host = Scratch::with(&["first"]);
    fs::hard_link(host.path("first"), host.path("second")).unwrap();
    let mut guest = host.guest(&[]);
    guest.list("");
    let node = guest.find("second").unwrap();
    assert_eq!(guest.view.path(node), Some(host.path("second")));
}

#[test]
fn grafts_follow_links_make_directories_and_nest() {
    let host = Scratch::with(&["usr/lib/old", "usr/lib/kept", "cache/modules/a.ko", "cache/grafted"]);
    symlink("usr/../usr/lib", host.path("lib")).unwrap();
    let file = || GraftSource::Host(host.path("cache/grafted"));
    let mut options = host.options(&[], &["cache"]);
    options.grafts = vec![
        Graft { guest_path: host.path("lib/modules/6.1/index"), source: file() },
        Graft {
            guest_path: host.path("lib/modules/6.1"),
            source: GraftSource::Host(host.path("cache/modules")),
        },
        Graft { guest_path: host.path("lib/old"), source: file() },
    ];
    let mut guest = Guest::new(&host.root, &options);
    assert_eq!(guest.list(""), ["lib", "usr"]);
    assert_eq!(guest.list("usr/lib"), ["kept", "modules", "old"]);
    assert_eq!(guest.list("usr/lib/modules/6.1"), ["a.ko", "index"]);
    assert_eq!(guest.read("usr/lib/modules/6.1/a.ko").unwrap(), "cache/modules/a.ko");
    assert_eq!(guest.read("usr/lib/old").unwrap(), "cache/grafted");
    assert_eq!(guest.view.discarded_writes(), [] as [PathBuf; 0]);
}

#[test]
fn thousands_of_files_in_use_take_few_descriptors() {
    let host = Scratch::with(&[]);
    let mut guest = host.guest(&[""]);
    let mut unlinked = Vec::new();
    for index in 0..1500 {
        let name = index.to_string();
        guest.write(&name, &name).unwrap();
        let node = guest.find(&name).unwrap();
        guest.view.retain(node).unwrap();
        guest.unlink(&name).unwrap();
        unlinked.push((node, name));
    }
    for (node, name) in unlinked {
        assert_eq!(guest.view.content(node).unwrap(), name.as_bytes());
    }
    let targets =
        fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| entry.ok()?.path().read_link().ok());
    assert!(targets.filter(|target| target.starts_with(&host.root)).count() < 200);
}

#[test]
fn a_path_may_be_longer_than_the_host_takes_at_once() {
    let host = Scratch::with(&[]);
    let mut writer = host.guest(&[""]);
    let mut path = "d".repeat(255);
    for _ in 0..20 {
        writer.make(&path, Kind::Directory).unwrap();
        path = format!("{path}/{}", "d".repeat(255));
    }
    writer.write(&path, "deep").unwrap();
    assert_eq!(host.guest(&[]).read(&path).unwrap(), "deep");
    assert_eq!(writer.make(&"d".repeat(256), Kind::File), Err(Errno::NAMETOOLONG));
}

#[test]
fn a_huge_sparse_file_moves_into_a_writable_directory_by_its_data_alone() {
    let host = Scratch::with(&["out/"]);
    let mut guest = host.guest(&["out"]);
    let file = guest.make("sparse", Kind::File).unwrap();
    guest.view.write(file, 1 << 40, b"end", NOW).unwrap();
    assert_eq!(guest.view.content(file).unwrap_err().kind(), io::ErrorKind::FileTooLarge);
    guest.rename("sparse", "out/sparse").unwrap();
    let mut end = [1; 10];
    assert_eq!(guest.view.read(file, (1 << 40) - 1, &mut end), Ok(4));
    assert_eq!(&end[..4], b"\0end");
    assert!(host.path("out/sparse").metadata().unwrap().blocks() < 10_000);
}
