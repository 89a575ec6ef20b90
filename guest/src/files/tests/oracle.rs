//! Random operations on a view and on a real directory must have the same results.

use std::fs::{File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};

use fastrand::Rng;
use rustix::fs::{CWD, FallocateFlags, FileType, Mode, RenameFlags};

use super::*;

const SEEDS: u64 = 40;
const STEPS: usize = 300;

fn starting_tree() -> Scratch {
    let scratch = Scratch::with(&["a/a/a", "a/b", "a/c/", "b/a/b", "b/b", "c"]);
    let long: Vec<u8> = (0..20_000u32).map(|index| (index % 251) as u8 + 1).collect();
    fs::write(scratch.path("a/b"), &long).unwrap();
    fs::write(scratch.path("b/b"), &long[7..]).unwrap();
    fs::hard_link(scratch.path("a/b"), scratch.path("a/a/c")).unwrap();
    fs::hard_link(scratch.path("b/b"), scratch.path("b/a/c")).unwrap();
    symlink("/dev/null", scratch.path("b/c")).unwrap();
    scratch
}

fn errno(result: io::Result<()>) -> Result<()> {
    result.map_err(|error| Errno::from_io_error(&error).unwrap())
}

struct Trial {
    random: Rng,
    guest: Guest,
    real: Scratch,
    /// Files that both sides have open, whatever becomes of their names.
    open: Vec<(NodeId, File)>,
    /// Where `EXDEV` and `EBUSY` are right, though the real directory would do as asked.
    has_edge: bool,
    succeeded: usize,
}

impl Trial {
    fn random_path(&mut self) -> String {
        let depth = self.random.choice([1, 2, 2, 2, 3, 3]).unwrap();
        let names: Vec<_> =
            (0..depth).map(|_| self.random.choice(["a", "a", "b", "b", "c", "d"]).unwrap()).collect();
        names.join("/")
    }

    fn compare(&mut self, what: &str, ours: Result<()>, real: impl FnOnce() -> Result<()>) {
        if !(self.has_edge && matches!(ours, Err(Errno::XDEV | Errno::BUSY))) {
            assert_eq!(ours, real(), "{what}");
            self.succeeded += usize::from(ours.is_ok());
        }
    }

    fn change_names(&mut self) {
        let (path, other) = (self.random_path(), self.random_path());
        let (real, real_other) = (self.real.path(&path), self.real.path(&other));
        let permissions = 0o700 | self.random.u32(..0o100);
        let chmod = || errno(fs::set_permissions(&real, Permissions::from_mode(permissions)));
        let mknod = |kind| rustix::fs::mknodat(CWD, &real, kind, Mode::RWXU, 0).and_then(|()| chmod());
        let guest = &mut self.guest;
        let mut create = |kind| guest.create(&path, NewKind::Empty(kind), permissions).map(drop);
        let choice = self.random.u8(..14);
        let (ours, on_real): (_, &dyn Fn() -> Result<()>) = match choice {
            0 | 1 => (create(Kind::File), &|| mknod(FileType::RegularFile)),
            2 | 3 => (create(Kind::Directory), &|| errno(fs::create_dir(&real)).and_then(|()| chmod())),
            4 => (create(Kind::Fifo), &|| mknod(FileType::Fifo)),
            // As it is no directory, a path through it fails whether or not it is followed.
            5 => (guest.symlink("/dev/null", &path).map(drop), &|| errno(symlink("/dev/null", &real))),
            6 => (guest.link(&other, &path), &|| errno(fs::hard_link(&real_other, &real))),
            7 => (guest.unlink(&path), &|| errno(fs::remove_file(&real))),
            8 => (guest.rmdir(&path), &|| errno(fs::remove_dir(&real))),
            9 if !real.is_symlink() => (guest.chmod(&path, permissions), &chmod),
            10 => (guest.rename_with(&path, &other, RenameMode::NoReplace), &|| {
                rustix::fs::renameat_with(CWD, &real, CWD, &real_other, RenameFlags::NOREPLACE)
            }),
            11 => (guest.rename_with(&path, &other, RenameMode::Exchange), &|| {
                rustix::fs::renameat_with(CWD, &real, CWD, &real_other, RenameFlags::EXCHANGE)
            }),
            _ => (guest.rename(&path, &other), &|| errno(fs::rename(&real, &real_other))),
        };
        self.compare(&format!("operation {choice} on {path} and {other}"), ours, on_real);
    }

    fn open_or_close(&mut self) {
        let path = self.random_path();
        if self.real.path(&path).is_file() {
            let node = self.guest.find(&path).unwrap();
            self.guest.view.retain(node).unwrap();
            self.open
                .push((node, File::options().read(true).write(true).open(self.real.path(&path)).unwrap()));
        }
        if self.open.len() > 5 {
            let (node, _) = self.open.swap_remove(self.random.usize(..5));
            self.guest.view.release(node, 1).unwrap();
        }
    }

    fn use_open_file(&mut self) {
        let Some((node, file)) = self.random.choice(&self.open) else { return };
        let mut near_a_page_edge = || match self.random.u8(..3) {
            0 => self.random.u16(..25_000),
            _ => (self.random.u16(..6) * 4096 + self.random.u16(..3)).saturating_sub(1),
        };
        let (offset, length) = (u64::from(near_a_page_edge()), near_a_page_edge().max(1));
        let (view, node) = (&mut self.guest.view, *node);
        let before = (view.content_version(node), view.content(node).unwrap());
        match self.random.u8(..6) {
            0 => {
                let changes = Changes { size: Some(offset), ..Changes::default() };
                view.set_attributes(node, &changes, NOW).unwrap();
                file.set_len(offset).unwrap();
            }
            1 => {
                let zero = self.random.bool();
                view.allocate(node, offset, length.into(), Allocation { zero, keep_size: zero }, NOW)
                    .unwrap();
                let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                let mode = if zero { punch } else { FallocateFlags::empty() };
                rustix::fs::fallocate(file, mode, offset, length.into()).unwrap();
            }
            2 | 3 => {
                let mut data = vec![0; length.into()];
                self.random.fill(&mut data);
                view.write(node, offset, &data, NOW).unwrap();
                file.write_all_at(&data, offset).unwrap();
            }
            _ => {}
        }
        let (mut ours, mut real) = (vec![0xaa; 30_000], vec![0xaa; 30_000]);
        let offset = self.random.u64(..=offset);
        assert_eq!(view.read(node, offset, &mut ours), Ok(file.read_at(&mut real, offset).unwrap()));
        assert!(ours == real, "the content differs");
        assert!(view.content_version(node) != before.0 || view.content(node).unwrap() == before.1);
        let (attributes, metadata) = (view.attributes(node).unwrap(), file.metadata().unwrap());
        assert_eq!((attributes.size, attributes.metadata.links.into()), (metadata.len(), metadata.nlink()));
    }

    fn run(seed: u64, guest: Guest, has_edge: bool) -> Self {
        println!("seed {seed}");
        let random = Rng::with_seed(seed);
        let mut trial =
            Self { random, guest, real: starting_tree(), open: Vec::new(), has_edge, succeeded: 0 };
        trial.go_on();
        trial
    }

    fn go_on(&mut self) {
        for _ in 0..STEPS {
            match self.random.u8(..100) {
                // Seldom, or few operations would meet a directory that has not been listed.
                0 => assert_eq!(self.guest.describe(""), describe_host(&self.real.root)),
                1..20 => self.open_or_close(),
                20..40 => self.use_open_file(),
                _ => self.change_names(),
            }
        }
        assert_eq!(self.guest.describe(""), describe_host(&self.real.root));
        assert!(self.succeeded > 0, "only {} operations succeeded", self.succeeded);
        assert_eq!(self.guest.view.changed_on_host(), [] as [PathBuf; 0]);
    }
}

fn without_fifos(mut description: Description) -> Description {
    description.retain(|_, described| described.kind != Kind::Fifo);
    description
}

#[test]
fn the_layer_behaves_as_a_real_directory_and_leaves_the_host_alone() {
    let host = starting_tree();
    let before = describe_host(&host.root);
    for seed in 0..SEEDS {
        let mut trial = Trial::run(seed, host.guest(&[]), false);
        assert_eq!(describe_host(&host.root), before);

        let (discarded, after) = (trial.guest.view.discarded_writes(), trial.guest.describe(""));
        let essence =
            |found: Option<&Described>| found.map(|it| (it.kind, it.permissions, it.length_and_hash));
        for path in before.keys().chain(after.keys()) {
            let is_reported = discarded.iter().any(|reported| host.path(path).starts_with(reported));
            assert!(is_reported || essence(before.get(path)) == essence(after.get(path)), "{path:?}");
        }
    }
}

#[test]
fn a_writable_directory_ends_as_a_real_one_does() {
    for seed in SEEDS..2 * SEEDS {
        let host = starting_tree();
        let mut trial = Trial::run(seed, host.guest(&[""]), false);
        trial.guest.view.finish().unwrap();
        assert_eq!(describe_host(&host.root), without_fifos(describe_host(&trial.real.root)));
    }
}

#[test]
fn operations_across_the_edge_of_a_writable_directory_change_only_its_inside() {
    for seed in 2 * SEEDS..3 * SEEDS {
        let host = starting_tree();
        let outside = || {
            let mut description = describe_host(&host.root);
            description.retain(|path, _| !path.starts_with("a"));
            description
        };
        let before = outside();
        let mut trial = Trial::run(seed, host.guest(&["a"]), true);
        trial.guest.view.finish().unwrap();
        assert_eq!(outside(), before);
        if trial.guest.view.removed_writable.is_empty() {
            let [mut ours, mut real] =
                [&host, &trial.real].map(|side| without_fifos(describe_host(&side.path("a"))));
            // Removed and made again, it keeps its permissions.
            assert_eq!(ours.pop_first().unwrap().0, real.pop_first().unwrap().0);
            assert_eq!(ours, real);
        }
    }
}

#[test]
fn a_clone_keeps_its_state_while_the_original_goes_on() {
    let host = starting_tree();
    for seed in 3 * SEEDS..3 * SEEDS + 10 {
        let mut trial = Trial::run(seed, host.guest(&[]), false);
        let (mut clone, expected) = (trial.guest.clone(), describe_host(&trial.real.root));
        trial.go_on();
        assert_ne!(trial.guest.describe(""), expected);
        assert_eq!(clone.describe(""), expected);
    }
}
