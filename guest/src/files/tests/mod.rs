//! A scratch directory, and a client that uses a view by path, as a guest's kernel does.

mod isolation;
mod oracle;
mod stability;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::*;

const NOW: Time = Time { seconds: 4_000_000_000, nanoseconds: 5 };

struct Scratch {
    _directory: TempDir,
    root: PathBuf,
}

impl Scratch {
    /// A name that ends in `/` is a directory. Each file holds its own name.
    fn with(names: &[&str]) -> Self {
        let directory = TempDir::new().unwrap();
        let scratch = Self { root: directory.path().canonicalize().unwrap(), _directory: directory };
        for name in names {
            let (directories, file) = name.rsplit_once('/').unwrap_or(("", name));
            fs::create_dir_all(scratch.path(directories)).unwrap();
            if !file.is_empty() {
                fs::write(scratch.path(name), name).unwrap();
            }
        }
        scratch
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn options(&self, writable: &[&str], hidden: &[&str]) -> ViewOptions {
        let paths = |names: &[&str]| names.iter().map(|name| self.path(name)).collect();
        ViewOptions { writable: paths(writable), hidden: paths(hidden), ..ViewOptions::default() }
    }

    fn guest(&self, writable: &[&str]) -> Guest {
        Guest::new(&self.root, &self.options(writable, &[]))
    }
}

/// Relative paths start at `directory`. No symbolic link is followed.
#[derive(Clone)]
struct Guest {
    view: FileView,
    directory: PathBuf,
}

impl Guest {
    fn new(directory: &Path, options: &ViewOptions) -> Self {
        Self { view: FileView::new(options).unwrap(), directory: directory.to_owned() }
    }

    fn find(&mut self, path: impl AsRef<Path>) -> Result<NodeId> {
        let path = self.directory.join(path);
        path.iter().skip(1).try_fold(NodeId::ROOT, |at, name| self.view.lookup(at, name)?.ok_or(Errno::NOENT))
    }

    fn slot<'a>(&mut self, path: &'a str) -> Result<(NodeId, &'a OsStr)> {
        let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
        let directory = self.find(parent)?;
        self.view.tree.directory(directory)?;
        Ok((directory, OsStr::new(name)))
    }

    fn create(&mut self, path: &str, kind: NewKind, permissions: u32) -> Result<NodeId> {
        let (directory, name) = self.slot(path)?;
        self.view.create(directory, name, NewFile { kind, permissions, owner: Owner::ROOT }, NOW)
    }

    fn make(&mut self, path: &str, kind: Kind) -> Result<NodeId> {
        self.create(path, NewKind::Empty(kind), 0o700)
    }

    fn symlink(&mut self, target: impl AsRef<OsStr>, path: &str) -> Result<NodeId> {
        self.create(path, NewKind::Link(target.as_ref()), 0o777)
    }

    /// Writes at the start of a file, which is created if need be.
    fn write(&mut self, path: &str, text: &str) -> Result<()> {
        let file = self.find(path).or_else(|_| self.make(path, Kind::File))?;
        self.view.write(file, 0, text.as_bytes(), NOW)
    }

    fn read(&mut self, path: &str) -> Result<String> {
        let file = self.find(path)?;
        let mut bytes = vec![0; 1000];
        let length = self.view.read(file, 0, &mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes[..length]).into_owned())
    }

    fn change(&mut self, path: &str, changes: Changes) -> Result<()> {
        let node = self.find(path)?;
        self.view.set_attributes(node, &changes, NOW)
    }

    fn chmod(&mut self, path: &str, permissions: u32) -> Result<()> {
        self.change(path, Changes { permissions: Some(permissions), ..Changes::default() })
    }

    fn link(&mut self, existing: &str, path: &str) -> Result<()> {
        let (node, (directory, name)) = (self.find(existing)?, self.slot(path)?);
        self.view.link(node, directory, name, NOW)
    }

    fn unlink(&mut self, path: &str) -> Result<()> {
        let (directory, name) = self.slot(path)?;
        self.view.unlink(directory, name, NOW)
    }

    fn rmdir(&mut self, path: &str) -> Result<()> {
        let (directory, name) = self.slot(path)?;
        self.view.remove_directory(directory, name, NOW)
    }

    fn rename_with(&mut self, from: &str, to: &str, mode: RenameMode) -> Result<()> {
        let (from, to) = (self.slot(from)?, self.slot(to)?);
        self.view.rename(from, to, mode, NOW)
    }

    fn rename(&mut self, from: &str, to: &str) -> Result<()> {
        self.rename_with(from, to, RenameMode::Replace)
    }

    fn attributes(&mut self, path: impl AsRef<Path>) -> Attributes {
        let node = self.find(path).unwrap();
        self.view.attributes(node).unwrap()
    }

    fn list(&mut self, path: impl AsRef<Path>) -> Vec<String> {
        let directory = self.find(path).unwrap();
        let (mut names, mut position) = (Vec::new(), 2);
        while let Some(entry) = self.view.next_entry(directory, position).unwrap() {
            names.push(entry.name.display().to_string());
            position = entry.position;
        }
        names
    }

    fn describe(&mut self, top: &str) -> Description {
        describe(|name| {
            let path = Path::new(top).join(name);
            let (node, attributes) = (self.find(&path).unwrap(), self.attributes(&path));
            let (children, bytes) = match attributes.kind {
                Kind::Directory => (self.list(&path), Vec::new()),
                Kind::File => (Vec::new(), self.view.content(node).unwrap()),
                Kind::Link => (Vec::new(), self.view.link_target(node).unwrap().as_bytes().to_vec()),
                _ => Default::default(),
            };
            let node::Metadata { permissions, links, .. } = attributes.metadata;
            (node.0, Described::new(attributes.kind, permissions, links.into(), &bytes), children)
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Described {
    kind: Kind,
    permissions: u32,
    /// Not of directories, since file systems differ.
    links: Option<u64>,
    length_and_hash: (usize, u64),
    /// The first path that leads to the same inode.
    same_as: PathBuf,
}

impl Described {
    fn new(kind: Kind, permissions: u32, links: u64, bytes: &[u8]) -> Self {
        let hash = std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, bytes);
        let links = (kind != Kind::Directory).then_some(links);
        Self { kind, permissions, links, length_and_hash: (bytes.len(), hash), same_as: PathBuf::new() }
    }
}

type Description = BTreeMap<PathBuf, Described>;

/// `examine` gives a relative path's inode, description and children.
fn describe(mut examine: impl FnMut(&Path) -> (u64, Described, Vec<String>)) -> Description {
    let (mut all, mut first_paths) = (Description::new(), BTreeMap::new());
    let mut pending = BTreeSet::from([PathBuf::new()]);
    while let Some(path) = pending.pop_first() {
        let (inode, mut described, children) = examine(&path);
        described.same_as = first_paths.entry(inode).or_insert(path.clone()).clone();
        pending.extend(children.iter().map(|child| path.join(child)));
        all.insert(path, described);
    }
    all
}

fn describe_host(top: &Path) -> Description {
    describe(|name| {
        let path = top.join(name);
        let metadata = path.symlink_metadata().unwrap();
        let (kind, children, bytes) = if metadata.is_dir() {
            let names =
                path.read_dir().unwrap().map(|entry| entry.unwrap().file_name().display().to_string());
            (Kind::Directory, names.collect(), Vec::new())
        } else if metadata.is_file() {
            (Kind::File, Vec::new(), fs::read(&path).unwrap())
        } else if metadata.is_symlink() {
            (Kind::Link, Vec::new(), path.read_link().unwrap().as_os_str().as_bytes().to_vec())
        } else {
            (Kind::Fifo, Vec::new(), Vec::new())
        };
        (metadata.ino(), Described::new(kind, metadata.mode() & 0o7777, metadata.nlink(), &bytes), children)
    })
}
