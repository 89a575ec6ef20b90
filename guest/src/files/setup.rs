//! Building the tree that the guest starts with: the root, the writable directories and the grafts.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::content::{Base, Content};
use super::directory::Source;
use super::host::{self, FoundKind, Host, KERNEL_DIRECTORIES, MAX_FOLLOWED_LINKS};
use super::node::{Body, Kind, Metadata, Node, Owner, Time};
use super::tree::Tree;
use super::{Errno, FileView, GraftSource, NodeId, Result, ViewError, ViewOptions};

fn unreadable(path: &Path) -> impl Fn(Errno) -> ViewError {
    move |cause| ViewError::Unreadable { path: path.to_owned(), cause: cause.into() }
}

fn program_file(content: Arc<[u8]>) -> Node {
    let size = content.len() as u64;
    let metadata = Metadata::new(0o755, 1, Owner::ROOT, Time::FIXED);
    Node::new(metadata, Body::File(Box::new(Content::over(Base::Bytes(content), size))), false)
}

impl FileView {
    pub(crate) fn new(options: &ViewOptions) -> std::result::Result<Self, ViewError> {
        let mut view = Self {
            tree: Tree::new(options.capacity),
            host: Host::new(&options.writable, &options.hidden, options.log.clone())?,
            shown_as_root: if options.keep_owner { Owner::ROOT } else { options.log.caller() },
            hard_linked: FxHashMap::default(),
            has_searched_writable: false,
            removed_writable: BTreeSet::new(),
        };
        let root = Path::new("/");
        let writable = view.host.writable().to_vec();
        let node =
            view.host_node(root, writable.iter().any(|path| path == root)).map_err(unreadable(root))?;
        view.tree.add(node);
        for path in KERNEL_DIRECTORIES.map(Path::new) {
            view.put(path, Node::made_up_directory()).map_err(unreadable(path))?;
        }
        for path in writable.iter().filter(|&path| path != root) {
            view.host_node(path, true).and_then(|node| view.put(path, node)).map_err(unreadable(path))?;
        }
        let mut grafts: Vec<_> = options.grafts.iter().collect();
        grafts.sort_by_key(|graft| graft.guest_path.components().count());
        for graft in grafts {
            let node = match &graft.source {
                GraftSource::Host(path) => host::real_path(path)
                    .and_then(|real_path| view.host_node(&real_path, false))
                    .map_err(unreadable(path))?,
                GraftSource::Program(content) => {
                    let _ = view.put_program(&graft.guest_path, content);
                    continue;
                }
            };
            view.put(&graft.guest_path, node).map_err(unreadable(&graft.guest_path))?;
        }
        Ok(view)
    }

    fn host_node(&self, path: &Path, writable: bool) -> Result<Node> {
        let mut found = self.host.find(path)?.ok_or(Errno::NOENT)?;
        if found.kind != FoundKind::Directory {
            found.links = 1;
        }
        let mut node = self.node_for(path, found, false);
        node.shared = writable;
        Ok(node)
    }

    fn put(&mut self, path: &Path, node: Node) -> Result<()> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let directory = self.make_directories(parent)?;
        self.put_in(directory, name, node).map(drop)
    }

    fn put_program(&mut self, path: &Path, content: &[u8]) -> Result<()> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let directory = self.make_directories(parent)?;
        let is_listed = self.lookup(directory, name)?.is_some();
        self.put_in(directory, name, program_file(content.into()))?;
        if is_listed { Ok(()) } else { self.tree.edit_directory(directory, |entries| entries.unlist(name)) }
    }

    fn put_in(&mut self, directory: NodeId, name: &OsStr, node: Node) -> Result<NodeId> {
        if node.kind() == Kind::Directory {
            self.tree.edit(directory, |parent| parent.metadata.links = 1)?;
        }
        let id = self.tree.add(node);
        self.tree.attach(directory, name.into(), id, Source::Host)?;
        Ok(id)
    }

    /// Follows a guest path as the guest would, and makes up the directories that are missing.
    fn make_directories(&mut self, path: &Path) -> Result<NodeId> {
        let mut directory = NodeId::ROOT;
        let mut remaining = path.to_owned();
        let mut links = 0;
        loop {
            let mut components = remaining.components();
            let Some(first) = components.next() else { return Ok(directory) };
            let mut rest = PathBuf::from(components.as_path());
            match first {
                Component::RootDir => directory = NodeId::ROOT,
                Component::ParentDir => {
                    directory = self.tree.ancestors(directory).nth(1).unwrap_or(directory)
                }
                Component::CurDir | Component::Prefix(_) => {}
                Component::Normal(name) => match self.lookup(directory, name) {
                    Ok(Some(id)) => match self.link_target(id) {
                        Ok(_) if links == MAX_FOLLOWED_LINKS => return Err(Errno::LOOP),
                        Ok(target) => {
                            links += 1;
                            rest = Path::new(target).join(rest);
                        }
                        Err(_) => directory = id,
                    },
                    Ok(None) | Err(Errno::ACCESS) => {
                        directory = self.put_in(directory, name, Node::made_up_directory())?;
                    }
                    Err(error) => return Err(error),
                },
            }
            remaining = rest;
        }
    }
}
