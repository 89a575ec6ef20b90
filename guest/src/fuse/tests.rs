use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::wire::*;
use super::*;
use crate::files::ViewOptions;

/// No well-formed reply is longer.
const MAX_MESSAGE_BYTES: usize = MAX_TRANSFER_BYTES as usize + 4096;

struct Client {
    view: FileView,
    scratch: TempDir,
    /// The node of `scratch`.
    directory: u64,
}

fn request(opcode: u32, node: u64, arguments: &[u8]) -> Vec<u8> {
    let length = (size_of::<RequestHeader>() + arguments.len()).try_into().unwrap();
    let header = RequestHeader { length, opcode, unique: 77, node, ..RequestHeader::default() };
    [header.as_bytes(), arguments].concat()
}

fn transfer(offset: u64, size: u32) -> Vec<u8> {
    TransferRequest { offset, size, ..TransferRequest::default() }.as_bytes().to_vec()
}

impl Client {
    fn new(writable: bool) -> Self {
        let scratch = TempDir::new().unwrap();
        let path = scratch.path().canonicalize().unwrap();
        let writable = if writable { vec![path.clone()] } else { Vec::new() };
        let view = FileView::new(&ViewOptions { writable, capacity: 1 << 24, ..Default::default() }).unwrap();
        let mut client = Self { view, scratch, directory: 1 };
        for name in path.iter().skip(1) {
            client.directory = client.lookup(name.to_str().unwrap()).node;
        }
        client
    }

    /// The reply's body or error, if there is a reply.
    fn send(&mut self, request: &[u8]) -> Option<Result<Vec<u8>, Errno>> {
        let mut reply = vec![0xaa; 3];
        serve(&mut self.view, request, Duration::from_secs(4_000_000_000), &mut reply);
        let (header, body) = ReplyHeader::read_from_prefix(&reply).ok()?;
        assert_eq!(header.length as usize, reply.len());
        assert!(reply.len() <= MAX_MESSAGE_BYTES && (header.error == 0 || body.is_empty()));
        Some(if header.error == 0 { Ok(body.to_vec()) } else { Err(Errno::from_raw_os_error(-header.error)) })
    }

    fn call(&mut self, opcode: u32, node: u64, arguments: &[u8]) -> Result<Vec<u8>, Errno> {
        self.send(&request(opcode, node, arguments)).unwrap()
    }

    fn lookup(&mut self, name: &str) -> EntryReply {
        let reply = self.call(opcode::LOOKUP, self.directory, format!("{name}\0").as_bytes());
        EntryReply::read_from_bytes(&reply.unwrap()).unwrap()
    }
}

#[test]
fn layouts_and_numbers_are_those_of_the_kernels_header() {
    use std::mem::offset_of;
    let facts = [
        ("sizeof(struct fuse_in_header)", size_of::<RequestHeader>()),
        ("offsetof(struct fuse_in_header, gid)", offset_of!(RequestHeader, group)),
        ("sizeof(struct fuse_out_header)", size_of::<ReplyHeader>()),
        ("sizeof(struct fuse_init_out)", size_of::<InitReply>()),
        ("offsetof(struct fuse_init_out, max_pages)", offset_of!(InitReply, max_pages)),
        ("sizeof(struct fuse_entry_out)", size_of::<EntryReply>()),
        ("sizeof(struct fuse_attr_out)", size_of::<AttributesReply>()),
        ("offsetof(struct fuse_attr, mode)", offset_of!(Attributes, mode)),
        ("offsetof(struct fuse_attr, rdev)", offset_of!(Attributes, device)),
        ("sizeof(struct fuse_setattr_in)", size_of::<SetAttributesRequest>()),
        ("offsetof(struct fuse_setattr_in, mode)", offset_of!(SetAttributesRequest, mode)),
        ("offsetof(struct fuse_setattr_in, uid)", offset_of!(SetAttributesRequest, user)),
        ("sizeof(struct fuse_open_out)", size_of::<OpenReply>()),
        ("sizeof(struct fuse_read_in)", size_of::<TransferRequest>()),
        ("sizeof(struct fuse_write_in)", size_of::<TransferRequest>()),
        ("sizeof(struct fuse_fallocate_in)", size_of::<AllocateRequest>()),
        ("offsetof(struct fuse_copy_file_range_in, len)", offset_of!(CopyRequest, length)),
        ("FUSE_NAME_OFFSET", size_of::<DirectoryEntry>()),
        ("sizeof(struct fuse_statfs_out)", size_of::<StatfsReply>()),
        ("offsetof(struct fuse_kstatfs, namelen)", offset_of!(StatfsReply, max_name_length)),
        ("FUSE_CACHE_SYMLINKS", feature::CACHE_SYMLINKS as usize),
        ("FUSE_EXPLICIT_INVAL_DATA", feature::EXPLICIT_INVAL_DATA as usize),
        ("FUSE_MAX_PAGES", feature::MAX_PAGES as usize),
        ("FUSE_READDIRPLUS_AUTO", feature::READDIRPLUS_AUTO as usize),
        ("FOPEN_KEEP_CACHE", OPEN_KEEP_CACHE as usize),
        ("FATTR_MTIME_NOW", set::MODIFIED_NOW as usize),
    ];
    let mut source = String::from("#include <stddef.h>\n#include <linux/fuse.h>\n");
    source.extend(facts.map(|(fact, ours)| format!("_Static_assert({fact} == {ours}, \"{fact}\");\n")));
    let scratch = TempDir::new().unwrap();
    fs::write(scratch.path().join("facts.c"), source).unwrap();
    let output =
        Command::new("cc").args(["-fsyntax-only", "facts.c"]).current_dir(&scratch).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn init_takes_only_what_the_guest_offers() {
    let mut client = Client::new(false);
    let mut init = |minor, features| {
        let request = InitRequest { major: 7, minor, max_readahead: 1 << 17, features };
        client
            .call(opcode::INIT, 0, request.as_bytes())
            .map(|bytes| InitReply::read_from_bytes(&bytes).unwrap())
    };
    let reply = init(41, feature::MAX_PAGES | 1 << 31).unwrap();
    assert_eq!((reply.major, reply.minor, reply.features), (7, 37, feature::MAX_PAGES));
    assert_eq!(init(31, 0).unwrap().minor, 31);
    assert_eq!(init(22, 0).err(), Some(Errno::PROTO));
}

#[test]
fn an_absent_name_is_cached_and_opening_takes_no_request() {
    const OPEN: u32 = 14;
    let mut client = Client::new(false);
    let absent = client.lookup("absent");
    assert!(absent.node == 0 && absent.entry_valid_seconds > 1 << 30);
    assert_eq!(client.call(OPEN, 1, &[0; 8]), Err(Errno::NOSYS));
}

#[test]
fn a_deleted_file_lasts_until_every_entry_is_forgotten() {
    let mut client = Client::new(true);
    let directory = client.directory;
    let created =
        client.call(opcode::CREATE, directory, &[[0, 0o100_755u32, 0, 0].as_bytes(), b"a.out\0"].concat());
    let node = EntryReply::read_from_prefix(&created.unwrap()).unwrap().0.node;
    client.call(opcode::WRITE, node, &[&transfer(2, 3), b"ELF".as_slice()].concat()).unwrap();
    client.lookup("a.out");
    client.call(opcode::READDIRPLUS, directory, &transfer(0, 4096)).unwrap();
    client.call(opcode::UNLINK, directory, b"a.out\0").unwrap();
    assert!(!client.scratch.path().join("a.out").exists());

    assert_eq!(client.send(&request(opcode::BATCH_FORGET, 0, [1, node, 2].as_bytes())), None);
    assert_eq!(client.call(opcode::READ, node, &transfer(1, 4096)).unwrap(), b"\0ELF");
    assert_eq!(client.view.path(NodeId(node)).unwrap().file_name(), Some(Path::new("a.out").as_os_str()));
    assert_eq!(client.send(&request(opcode::FORGET, node, 1u64.as_bytes())), None);
    assert_eq!(client.call(opcode::READ, node, &transfer(0, 4096)), Err(Errno::STALE));
}

#[test]
fn a_listing_in_small_parts_has_every_name_in_order() {
    let mut client = Client::new(false);
    let mut expected = vec![".".to_owned(), "..".to_owned()];
    for length in 1..40 {
        expected.push("n".repeat(length));
        fs::write(client.scratch.path().join("n".repeat(length)), "").unwrap();
    }
    for (opcode, skipped) in [(opcode::READDIR, 0), (opcode::READDIRPLUS, size_of::<EntryReply>())] {
        let (mut names, mut position) = (Vec::new(), 0);
        loop {
            let part = client.call(opcode, client.directory, &transfer(position, 400)).unwrap();
            assert!(part.len() <= 400);
            if part.is_empty() {
                break;
            }
            let mut rest = part.as_slice();
            while !rest.is_empty() {
                let (entry, after) = DirectoryEntry::read_from_prefix(&rest[skipped..]).unwrap();
                names.push(String::from_utf8(after[..entry.name_length as usize].to_vec()).unwrap());
                (position, rest) = (entry.position, &after[entry.name_length.next_multiple_of(8) as usize..]);
            }
        }
        assert_eq!(names, expected);
    }
}

/// Fault campaigns flip bits in the guest's kernel, and so in its requests.
#[test]
fn damaged_requests_get_well_formed_replies() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut client = Client::new(false);
    let (mut accepted, mut refused) = (0, 0);
    for _ in 0..100_000 {
        let mut arguments = Vec::new();
        for _ in 0..random.choice([0, 1, 2, 2, 4, 5, 7, 11]).unwrap() {
            let node = client.directory + random.u64(..30);
            let choices =
                [0, 0, 1, node, random.u64(..9000), 0o100_644, u64::MAX, u64::MAX / 2, random.u64(..)];
            arguments.extend(random.choice(choices).unwrap().as_bytes());
        }
        for _ in 0..random.u8(..3) {
            arguments
                .extend(random.choice(["a\0", "b\0", "c\0", "..\0", "a/b\0", "\0", "open"]).unwrap().bytes());
        }
        let node =
            client.directory + random.choice([0, 0, 1, 3, 10, 30]).map_or(0, |most| random.u64(..=most));
        let mut bytes = request(random.u32(..54), node, &arguments);
        match random.u8(..10) {
            0 => bytes.truncate(random.usize(..bytes.len())),
            1 => bytes[random.usize(..4)] ^= 1 << random.u8(..8),
            _ => {}
        }
        match client.send(&bytes) {
            Some(Ok(_)) => accepted += 1,
            Some(Err(_)) => refused += 1,
            None => {}
        }
    }
    assert!(accepted > 5000 && refused > 5000, "{accepted} accepted, {refused} refused");
    assert_eq!(client.scratch.path().read_dir().unwrap().count(), 0);
}
