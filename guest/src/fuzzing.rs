//! File requests for the fuzzer, which must change nothing outside the one writable directory.
//!
//! An input is a byte that chooses 9p or FUSE, then requests, each after a byte with its length. The servers' headers are
//! added, and the first requests lead to a folder that holds `a`, `dir/a` and the writable `out`.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::files::{FileView, NodeId, ViewOptions};
use crate::{fuse, ninep};

const FUSE: u8 = 0;
const NINEP: u8 = 1;
const NOW: Duration = Duration::from_secs(4_000_000_000);

pub(crate) fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub(crate) fn counted(text: &[u8]) -> Vec<u8> {
    [&u16::try_from(text.len()).unwrap().to_le_bytes(), text].concat()
}

/// A request of FUSE is its opcode, its node counted from the folder's, and its arguments. One of 9p is its kind
/// and its arguments, where the fid 1 is the folder.
pub fn seeds() -> Vec<Vec<u8>> {
    let input = |protocol, requests: &[&[&[u8]]]| {
        let sized =
            requests.iter().map(|parts| parts.concat()).map(|it| [vec![u8::try_from(it.len()).unwrap()], it]);
        [protocol].into_iter().chain(sized.flatten().flatten()).collect()
    };
    let (out, new, up) = (counted(b"out"), counted(b"new"), counted(b"up"));
    let fuse: &[&[&[u8]]] = &[
        &[&[1, 0], b"out\0"],
        &[&[1, 0], b"a\0"],
        &[&[35, 1], &words(&[2, 0o100_644, 0, 0]), b"new\0"],
        &[&[16, 3], &words(&[0, 0, 0, 0, 2, 0, 0, 0, 0, 0]), b"hi"],
        &[&[16, 2], &words(&[0, 0, 0, 0, 2, 0, 0, 0, 0, 0]), b"hi"],
        &[&[15, 3], &words(&[0, 0, 0, 0, 2, 0, 0, 0, 0, 0])],
        &[&[4, 3], &words(&[9; 22])],
        &[&[6, 1], b"link\0../dir\0"],
        &[&[9, 1], &words(&[0o755, 0]), b"made\0"],
        &[&[44, 1], &words(&[0, 0, 0, 0, 4096, 0, 0, 0, 0, 0])],
        &[&[10, 1], b"new\0"],
    ];
    let ninep: &[&[&[u8]]] = &[
        &[&[110], &words(&[1, 2]), &[1, 0], &out],
        &[&[110], &words(&[2, 3]), &[0, 0]],
        &[&[14], &words(&[3]), &new, &words(&[2, 0o644, 0])],
        &[&[118], &words(&[3, 0, 0, 2]), b"hi"],
        &[&[116], &words(&[3, 0, 0, 2])],
        &[&[70], &words(&[2, 3]), &counted(b"same")],
        &[&[74], &words(&[2]), &new, &words(&[2]), &counted(b"moved")],
        &[&[72], &words(&[2]), &new, &words(&[0o755, 0])],
        &[&[76], &words(&[2]), &up, &words(&[0])],
        &[&[16], &words(&[2]), &up, &counted(b"../a"), &words(&[0])],
    ];
    vec![input(FUSE, fuse), input(NINEP, ninep)]
}

/// Whether every request succeeded. `folder` is empty.
pub fn accepts(input: &[u8], folder: &Path) -> bool {
    let Some((&protocol, mut rest)) = input.split_first() else { return false };
    let folder = folder.canonicalize().unwrap();
    let out = folder.join("out");
    for directory in [&out, &folder.join("dir")] {
        fs::create_dir(directory).unwrap();
        fs::write(directory.with_file_name("a"), "old").unwrap();
    }
    fs::write(folder.join("dir/a"), "old").unwrap();
    symlink("../dir", out.join("up")).unwrap();
    let before = outside(&folder);

    let options = ViewOptions { writable: vec![out], capacity: 1 << 20, ..ViewOptions::default() };
    let mut view = FileView::new(&options).unwrap();
    let requests = std::iter::from_fn(|| {
        let length = *rest.split_off_first()?;
        rest.split_off(..length.into())
    });
    let failures = match protocol {
        FUSE => send_fuse(&mut view, &folder, requests),
        _ => send_ninep(&mut view, &folder, requests),
    };
    assert_eq!(outside(&folder), before);
    failures == 0
}

/// Any change to a file changes its status time.
fn outside(folder: &Path) -> [(PathBuf, [i64; 2], u64); 4] {
    ["", "a", "dir", "dir/a"].map(|name| {
        let status = fs::symlink_metadata(folder.join(name)).unwrap();
        (name.into(), [status.ctime(), status.ctime_nsec()], status.len() ^ status.nlink() << 32)
    })
}

fn send_fuse<'a>(view: &mut FileView, folder: &Path, requests: impl Iterator<Item = &'a [u8]>) -> usize {
    let first =
        folder.iter().skip(1).fold(NodeId::ROOT, |node, name| view.lookup(node, name).unwrap().unwrap());
    let mut reply = Vec::new();
    let fails = |request: &&[u8]| {
        let [opcode, node, arguments @ ..] = request else { return true };
        let (length, node) =
            (40 + arguments.len() as u64, first.0.wrapping_add_signed(node.cast_signed().into()));
        let header = [length | u64::from(*opcode) << 32, 1, node, 0, 0].map(u64::to_le_bytes);
        fuse::serve(view, &[header.as_flattened(), arguments].concat(), NOW, &mut reply);
        assert!(reply.is_empty() || reply[..4] == reply.len().to_le_bytes()[..4]);
        reply.get(4..8).is_some_and(|error| error != [0; 4])
    };
    requests.filter(fails).count()
}

fn send_ninep<'a>(view: &mut FileView, folder: &Path, requests: impl Iterator<Item = &'a [u8]>) -> usize {
    let (mut server, mut reply) = (ninep::Server::default(), Vec::new());
    let mut fails = |request: &[u8]| {
        let [kind, arguments @ ..] = request else { return true };
        let length = (7 + arguments.len()).to_le_bytes();
        server.serve(view, &[&length[..4], &[*kind, 0, 0], arguments].concat(), NOW, &mut reply);
        assert!(reply[..4] == reply.len().to_le_bytes()[..4]);
        reply[4] != kind.wrapping_add(1)
    };
    assert!(!fails(&[&[100], &words(&[8192])[..], &counted(b"9P2000.L")].concat()));
    assert!(!fails(&[&[104], &words(&[1, u32::MAX, 0, 0])[..]].concat()));
    for name in folder.iter().skip(1) {
        assert!(!fails(&[&[110], &words(&[1, 1])[..], &[1, 0], &counted(name.as_bytes())].concat()));
    }
    requests.filter(|request| fails(request)).count()
}

#[test]
fn seeds_are_accepted() {
    use crate::recording::fuzzing as recordings;
    for seed in seeds() {
        assert!(accepts(&seed, tempfile::tempdir().unwrap().path()), "protocol {}", seed[0]);
    }
    for seed in recordings::seeds() {
        assert!(recordings::accepts(&seed, tempfile::tempdir().unwrap().path()));
    }
}
