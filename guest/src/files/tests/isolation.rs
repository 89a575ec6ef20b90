//! What a guest can see of the host and do to it.

use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

use super::*;

fn mode(path: PathBuf) -> u32 {
    path.metadata().unwrap().mode() & 0o7777
}

#[test]
fn no_name_leads_out_of_its_directory() {
    let host = Scratch::with(&["out/file", "secret"]);
    let before = describe_host(&host.root);
    let mut guest = host.guest(&["out"]);
    let (out, file) = (guest.find("out").unwrap(), guest.find("out/file").unwrap());
    let new = NewFile { kind: NewKind::Empty(Kind::File), permissions: 0o644, owner: Owner::ROOT };
    let absolute = host.path("secret");
    for name in ["", ".", "..", "../secret", "../new", "a\0b", absolute.to_str().unwrap()].map(OsStr::new) {
        let view = &mut guest.view;
        assert_eq!(view.lookup(out, name), Err(Errno::INVAL));
        assert_eq!(view.create(out, name, new, NOW), Err(Errno::INVAL));
        assert_eq!(view.link(file, out, name, NOW), Err(Errno::INVAL));
        assert_eq!(view.unlink(out, name, NOW), Err(Errno::INVAL));
        assert_eq!(view.remove_directory(out, name, NOW), Err(Errno::INVAL));
        for (from, to) in [(name, OsStr::new("file")), (OsStr::new("file"), name)] {
            assert_eq!(view.rename((out, from), (out, to), RenameMode::Replace, NOW), Err(Errno::INVAL));
        }
    }
    assert_eq!(describe_host(&host.root), before);
}

#[test]
fn symbolic_links_are_never_followed() {
    let host = Scratch::with(&["out/swapped/", "elsewhere/secret"]);
    let before =
        (describe_host(&host.path("elsewhere")), host.path("elsewhere/secret").metadata().unwrap().mtime());
    let mut guest = host.guest(&["out"]);
    guest.symlink("../elsewhere", "out/directory").unwrap();
    guest.symlink("../elsewhere/secret", "out/file").unwrap();
    assert_eq!(guest.write("out/directory/new", "x"), Err(Errno::NOTDIR));
    assert_eq!(guest.write("out/file", "x"), Err(Errno::INVAL));
    assert_eq!(guest.chmod("out/file", 0o777), Err(Errno::OPNOTSUPP));
    guest
        .change("out/file", Changes { modified: Some(NewTime::At(Time::FIXED)), ..Changes::default() })
        .unwrap();

    guest.list("out/swapped");
    fs::remove_dir(host.path("out/swapped")).unwrap();
    symlink("../elsewhere", host.path("out/swapped")).unwrap();
    assert_eq!(guest.write("out/swapped/new", "x"), Err(Errno::NOTDIR));
    assert_eq!(guest.chmod("out/swapped", 0o777), Err(Errno::OPNOTSUPP));

    let after =
        (describe_host(&host.path("elsewhere")), host.path("elsewhere/secret").metadata().unwrap().mtime());
    assert_eq!(after, before);
}

#[test]
fn a_hard_link_to_the_outside_is_cut_before_a_change() {
    let host = Scratch::with(&["out/deep/", "first", "second", "third"]);
    for (existing, name) in
        [("first", "out/1"), ("first", "out/deep/1"), ("second", "out/2"), ("third", "out/3")]
    {
        fs::hard_link(host.path(existing), host.path(name)).unwrap();
    }
    let mode_before = mode(host.path("second"));
    let mut guest = host.guest(&["out"]);
    assert_eq!(guest.link("first", "out/new"), Err(Errno::XDEV));
    guest.write("out/1", "FI").unwrap();
    guest.chmod("out/2", 0o707).unwrap();
    let unlinked = guest.find("out/3").unwrap();
    guest.view.retain(unlinked).unwrap();
    guest.unlink("out/3").unwrap();
    guest.view.write(unlinked, 0, b"TH", NOW).unwrap();

    assert_eq!(guest.view.content(unlinked).unwrap(), b"THird");
    assert_eq!(
        ["first", "third", "out/1", "out/deep/1"].map(|name| host.read(name)),
        ["first", "third", "FIrst", "FIrst"]
    );
    assert_eq!((mode(host.path("second")), mode(host.path("out/2"))), (mode_before, 0o707));
    assert_eq!(guest.read("first").unwrap(), "first");
}

#[test]
fn hidden_paths_are_neither_seen_nor_changed_nor_redirected() {
    let host = Scratch::with(&["db/run", "reports/old", "file"]);
    symlink("reports", host.path("latest")).unwrap();
    let before = describe_host(&host.root);
    let mut guest = Guest::new(&host.root, &host.options(&[""], &["db", "latest/lcov", "missing/html"]));
    assert_eq!(guest.list(""), ["file", "latest", "reports"]);

    guest.make("db", Kind::Directory).unwrap();
    guest.write("db/run", "forged").unwrap();
    guest.symlink("../file", "reports/lcov").unwrap();
    assert_eq!(guest.rename("reports", "moved"), Err(Errno::BUSY));
    assert_eq!(guest.rename("file", "latest"), Err(Errno::BUSY));
    assert_eq!(guest.symlink("reports", "missing"), Err(Errno::BUSY));
    assert_eq!(describe_host(&host.root), before);
    assert_eq!(guest.view.discarded_writes(), ["db", "db/run", "reports/lcov"].map(|name| host.path(name)));
    guest.make("missing", Kind::Directory).unwrap();
    assert!(host.path("missing").is_dir());
}

#[test]
fn the_hosts_kernel_and_special_files_are_not_served() {
    let host = Scratch::with(&["file"]);
    let _socket = UnixListener::bind(host.path("socket")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, host.path("fifo"), rustix::fs::Mode::RWXU).unwrap();
    let graft = Graft { guest_path: host.path("grafted"), source: GraftSource::Host("/proc/self".into()) };
    let mut guest = Guest::new(&host.root, &ViewOptions { grafts: vec![graft], ..ViewOptions::default() });
    assert_eq!(guest.list(""), ["file", "grafted"]);
    for directory in ["/proc", "/sys", "/dev", "grafted"] {
        assert_eq!(guest.list(directory), [""; 0]);
    }
}

#[test]
fn a_directory_that_cannot_be_writable_is_refused() {
    let host = Scratch::with(&["db/inner/", "file"]);
    let error = |name| FileView::new(&host.options(&[name], &["db"])).err().unwrap();
    for name in ["missing", "file"] {
        assert!(matches!(error(name), ViewError::NoWritableDirectory { .. }), "{name}");
    }
    for name in ["db", "db/inner", "/proc/self", "/dev"] {
        assert!(matches!(error(name), ViewError::WritableIsHidden { .. }), "{name}");
    }
}

#[test]
fn the_host_gets_final_permissions_at_the_end_and_never_set_user_id() {
    let host = Scratch::with(&[]);
    let mut guest = host.guest(&[""]);
    guest.create("shut", NewKind::Empty(Kind::Directory), 0o500).unwrap();
    guest.create("shut/object", NewKind::Empty(Kind::File), 0o444).unwrap();
    guest.write("shut/object", "written").unwrap();
    guest.create("program", NewKind::Empty(Kind::File), 0o6755).unwrap();
    guest.make("device", Kind::CharacterDevice(0x103)).unwrap();
    guest.change("program", Changes { user: Some(1234), ..Changes::default() }).unwrap();
    guest.view.finish().unwrap();

    assert_eq!(["shut", "shut/object", "program"].map(|name| mode(host.path(name))), [0o500, 0o444, 0o755]);
    assert_eq!(host.read("shut/object"), "written");
    assert_eq!(host.path("program").metadata().unwrap().uid(), host::caller().user);
    assert!(!host.path("device").exists());
    let shown = guest.attributes("program").metadata;
    assert_eq!((shown.permissions, shown.owner.user), (0o6755, 1234));
    guest.chmod("shut", 0o700).unwrap();
}

#[test]
fn a_writable_directory_stays_writable_when_removed_and_made_again() {
    let host = Scratch::with(&["build/out/old"]);
    let mut guest = host.guest(&["build/out"]);
    assert_eq!(guest.rename("build/out", "elsewhere"), Err(Errno::BUSY));
    guest.unlink("build/out/old").unwrap();
    guest.rmdir("build/out").unwrap();
    guest.rmdir("build").unwrap();
    guest.make("build", Kind::Directory).unwrap();
    guest.make("build/out", Kind::Directory).unwrap();
    guest.write("build/out/new", "new").unwrap();
    assert_eq!(host.read("build/out/new"), "new");
    assert!(!host.path("build/out/old").exists());
}

#[test]
fn times_reach_the_host_unless_they_came_from_the_guests_clock() {
    let host = Scratch::with(&["out/dated", "out/copied"]);
    let mut guest = host.guest(&["out"]);
    guest.write("made", "made").unwrap();
    guest.rename("made", "out/moved").unwrap();
    for (name, time) in [("out/dated", Time::FIXED), ("out/copied", NOW)] {
        guest.change(name, Changes { modified: Some(NewTime::At(time)), ..Changes::default() }).unwrap();
        assert_eq!(guest.attributes(name).metadata.modified, time);
        assert_eq!(guest.read(name).unwrap(), name);
    }
    let modified = |name| host.path(name).metadata().unwrap().mtime();
    assert_eq!(modified("out/dated"), Time::FIXED.seconds);
    for name in ["out/copied", "out/moved"] {
        assert!((modified(name) - modified("")).abs() < 600);
    }
}

#[test]
fn the_callers_files_appear_as_roots_unless_the_owner_is_kept() {
    let host = Scratch::with(&["file"]);
    let mut owner = host::caller();
    if owner.user == 0 {
        owner = Owner { user: 1234, group: 5678 };
        std::os::unix::fs::chown(host.path("file"), Some(owner.user), Some(owner.group)).unwrap();
    }
    let mut kept = Guest::new(&host.root, &ViewOptions { keep_owner: true, ..ViewOptions::default() });
    assert_eq!(kept.attributes("file").metadata.owner, owner);
    let mut mapped = host.guest(&[]);
    mapped.view.shown_as_root = owner;
    assert_eq!(mapped.attributes("file").metadata.owner, Owner::ROOT);
}

#[test]
fn the_layer_is_full_at_its_capacity_and_gets_its_room_back() {
    let host = Scratch::with(&[]);
    let mut guest = Guest::new(&host.root, &ViewOptions { capacity: 1 << 20, ..ViewOptions::default() });
    for _ in 0..3 {
        let file = guest.make("file", Kind::File).unwrap();
        guest.view.retain(file).unwrap();
        guest.view.write(file, 1 << 50, &[1; 900_000], NOW).unwrap();
        guest.unlink("file").unwrap();
        assert_eq!(guest.write("other", &"x".repeat(200_000)), Err(Errno::NOSPC));
        assert_eq!(guest.view.path(file), Some(host.path("file")));
        guest.view.release(file, 1).unwrap();
        assert_eq!(guest.view.path(file), None);
    }
    let made = (0..2000).take_while(|index| guest.make(&index.to_string(), Kind::Directory).is_ok()).count();
    assert!((500..1100).contains(&made), "{made}");
}
