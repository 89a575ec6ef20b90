use std::fs;
use std::os::unix::fs::symlink;

use tempfile::TempDir;

use super::wire::QID_BYTES;
use super::*;
use crate::files::ViewOptions;
use crate::fuzzing::{counted, words};

const MESSAGE_BYTES: u32 = 8192;
const ROOT: u32 = 0;
/// The fid of the scratch directory.
const HERE: u32 = 1;

struct Client {
    server: Server,
    view: FileView,
    scratch: TempDir,
}

fn text(text: &str) -> Vec<u8> {
    counted(text.as_bytes())
}

fn request(kind: u8, arguments: &[u8]) -> Vec<u8> {
    let length = u32::try_from(HEADER_BYTES + arguments.len()).unwrap();
    [&length.to_le_bytes()[..], &[kind, 77, 0], arguments].concat()
}

impl Client {
    /// Only the scratch directory's `out` is writable.
    fn new() -> Self {
        let scratch = TempDir::new().unwrap();
        let out = scratch.path().canonicalize().unwrap().join("out");
        fs::create_dir(&out).unwrap();
        let options = ViewOptions { writable: vec![out], capacity: 1 << 24, ..Default::default() };
        let mut client = Self { server: Server::default(), view: FileView::new(&options).unwrap(), scratch };
        client.mount();
        client
    }

    fn mount(&mut self) {
        self.call(kind::VERSION, &[words(&[MESSAGE_BYTES]), text("9P2000.L")]).unwrap();
        self.call(kind::ATTACH, &[words(&[ROOT, u32::MAX]), text(""), text(""), words(&[0])]).unwrap();
        let path = self.scratch.path().canonicalize().unwrap();
        let names: Vec<_> = path.iter().skip(1).map(|name| name.to_str().unwrap()).collect();
        assert_eq!(self.walk(ROOT, HERE, &names), Ok(names.len()));
    }

    fn send(&mut self, request: &[u8]) -> Result<Vec<u8>, Errno> {
        let mut reply = vec![0xaa; 3];
        self.server.serve(&mut self.view, request, Duration::from_secs(4_000_000_000), &mut reply);
        let mut fields = Arguments(&reply);
        assert_eq!(fields.u32().unwrap() as usize, reply.len());
        assert!(reply.len() <= self.server.message_bytes.unwrap_or(MESSAGE_BYTES) as usize);
        match (fields.u8().unwrap(), fields.u16().unwrap()) {
            (kind::ERROR_REPLY, _) => Err(Errno::from_raw_os_error(fields.u32().unwrap().cast_signed())),
            (kind, tag) => {
                assert_eq!((kind - 1, &tag.to_le_bytes()[..]), (request[4], &request[5..7]));
                Ok(fields.0.to_vec())
            }
        }
    }

    fn call(&mut self, kind: u8, arguments: &[Vec<u8>]) -> Result<Vec<u8>, Errno> {
        self.send(&request(kind, &arguments.concat()))
    }

    /// How many names it got past.
    fn walk(&mut self, from: u32, to: u32, names: &[&str]) -> Result<usize, Errno> {
        let count = u16::try_from(names.len()).unwrap().to_le_bytes().to_vec();
        let names = names.iter().flat_map(|name| text(name)).collect();
        self.call(kind::WALK, &[words(&[from, to]), count, names]).map(|reply| reply[2..].len() / QID_BYTES)
    }

    fn create(&mut self, fid: u32, name: &str) -> Result<Vec<u8>, Errno> {
        self.call(kind::CREATE, &[words(&[fid]), text(name), words(&[0, 0o644, 0])])
    }

    fn write(&mut self, fid: u32, bytes: &[u8]) -> Result<Vec<u8>, Errno> {
        self.call(kind::WRITE, &[words(&[fid, 0, 0, bytes.len().try_into().unwrap()]), bytes.to_vec()])
    }

    fn read(&mut self, fid: u32) -> Result<Vec<u8>, Errno> {
        self.call(kind::READ, &[words(&[fid, 0, 0, u32::MAX])]).map(|reply| reply[4..].to_vec())
    }
}

#[test]
fn a_fid_follows_a_rename_and_keeps_a_deleted_file_until_it_is_given_up() {
    let mut client = Client::new();
    let out = client.scratch.path().join("out");
    client.walk(HERE, 2, &["out"]).unwrap();
    client.walk(2, 3, &[]).unwrap();
    client.create(3, "first").unwrap();
    client.call(kind::RENAMEAT, &[words(&[2]), text("first"), words(&[2]), text("second")]).unwrap();
    client.write(3, b"ELF").unwrap();
    assert_eq!(fs::read(out.join("second")).unwrap(), b"ELF");

    client.call(kind::UNLINKAT, &[words(&[2]), text("second"), words(&[0])]).unwrap();
    assert_eq!(out.read_dir().unwrap().count(), 0);
    assert_eq!(client.read(3).unwrap(), b"ELF");
    let node = client.server.fids[&3].node;
    client.call(kind::CLUNK, &[words(&[3])]).unwrap();
    assert_eq!((client.read(3), client.view.path(node)), (Err(Errno::BADF), None));
}

#[test]
fn a_walk_leaves_a_writable_directory_neither_by_dots_nor_by_a_link() {
    let mut client = Client::new();
    let scratch = client.scratch.path().to_owned();
    fs::write(scratch.join("kept"), "old").unwrap();
    symlink("..", scratch.join("out/up")).unwrap();
    symlink("../kept", scratch.join("out/link")).unwrap();
    client.walk(HERE, 2, &["out"]).unwrap();

    for name in ["..", "../kept", "up/kept", ""] {
        assert_eq!(client.walk(2, 3, &[name]), Err(Errno::INVAL), "{name}");
        assert_eq!(client.create(2, name), Err(Errno::INVAL), "{name}");
    }
    assert_eq!(client.walk(2, 3, &["up", "kept"]), Ok(1));
    assert_eq!(client.write(3, b"new"), Err(Errno::BADF));
    client.walk(2, 3, &["link"]).unwrap();
    assert!(client.write(3, b"new").is_err());
    client.walk(HERE, 4, &["kept"]).unwrap();
    client.write(4, b"new").unwrap();

    assert_eq!(client.read(4).unwrap(), b"new");
    assert_eq!(fs::read(scratch.join("kept")).unwrap(), b"old");
}

#[test]
fn a_listing_in_small_parts_has_every_name_in_order() {
    let mut client = Client::new();
    let mut expected = vec![".".to_owned(), "..".to_owned()];
    for length in 1..40 {
        expected.push("n".repeat(length));
        fs::write(client.scratch.path().join("n".repeat(length)), "").unwrap();
    }
    expected.push("out".to_owned());
    let (mut names, mut position) = (Vec::new(), 0u64);
    loop {
        let arguments = [words(&[HERE]), position.to_le_bytes().to_vec(), words(&[200])];
        let part = client.call(kind::READDIR, &arguments).unwrap();
        let mut entries = Arguments(&part[4..]);
        assert!(entries.0.len() <= 200);
        if entries.0.is_empty() {
            break;
        }
        while entries.bytes(QID_BYTES).is_ok() {
            (position, _) = (entries.u64().unwrap(), entries.u8());
            names.push(entries.text().unwrap().to_str().unwrap().to_owned());
        }
    }
    assert_eq!(names, expected);
}

#[test]
fn nothing_is_answered_in_another_dialect() {
    let mut client = Client::new();
    let reply = client.call(kind::VERSION, &[words(&[MESSAGE_BYTES]), text("9P2000.u")]).unwrap();
    assert_eq!(reply[4..], text("unknown"));
    assert_eq!(client.read(HERE), Err(Errno::PROTO));
}

/// Fault campaigns flip bits in the guest's kernel, and so in its requests.
#[test]
fn damaged_requests_get_well_formed_replies_and_change_nothing_outside() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut client = Client::new();
    fs::write(client.scratch.path().join("a"), "old").unwrap();
    let (mut accepted, mut refused) = (0, 0);
    for round in 0..100_000 {
        if round % 200 == 0 {
            client.mount();
            for (fid, name) in [(2, "out"), (3, "a"), (4, "b")] {
                let _ = client.walk(HERE, fid, &[name]);
            }
        }
        let mut arguments = words(&[random.u32(HERE..6)]);
        for _ in 0..random.u8(..16) {
            let choices = [0, 0, 0, random.u32(HERE..6), random.u32(..9000), 0o100_644, u32::MAX];
            arguments.extend(match random.u8(..8) {
                0 | 1 => text(random.choice(["a", "b", "c", "..", "a/b", "", "\0"]).unwrap()),
                2 => random.u16(..3).to_le_bytes().to_vec(),
                _ => words(&[random.choice(choices).unwrap()]),
            });
        }
        let mut bytes = request(if random.bool() { random.u8(4..64) * 2 } else { random.u8(..) }, &arguments);
        match random.u8(..10) {
            0 => bytes.truncate(random.usize(..bytes.len())),
            1 => bytes[random.usize(..4)] ^= 1 << random.u8(..8),
            _ => {}
        }
        *if client.send(&bytes).is_ok() { &mut accepted } else { &mut refused } += 1;
    }
    assert!(accepted > 2000 && refused > 2000, "{accepted} accepted, {refused} refused");
    assert_eq!(client.scratch.path().read_dir().unwrap().count(), 2);
    assert_eq!(fs::read(client.scratch.path().join("a")).unwrap(), b"old");
}
