//! The files that processes run code from.
//!
//! A file is copied when its code is first fetched, and each version of its content is a source of its
//! own. The host's files come from the view, which also numbers their versions. All others are read
//! from the guest's page cache, and compared with it again whenever a process starts to use them. If the cache has
//! only a part, a file of the host that agrees with that stands in. Failing that, its build id alone identifies it.

use std::collections::hash_map::Entry;
use std::hash::BuildHasher;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use symbols::ElfLayout;
use tracer::{PAGE_SIZE, PhysicalAddress, VirtualAddress};

use super::gaps::Gaps;
use super::label::{Place, SourceId, Sources};
use super::recorder::Recorder;
use super::spaces::SeenFiles;
use super::structures::{Backing, Inode, MAX_FILE_SIZE, Reader, Vdso};
use crate::files::NodeId;

/// As much of a file as is searched for its headers when the rest cannot be had.
const HEADER_PAGES: u64 = 16;
/// The guest waits for the copy of a larger one, so that such files do not pile up in memory.
const LARGEST_QUEUED_FILE: u64 = 32 << 20;

/// The files of the view, as a run or a recording has them.
pub(crate) trait FileContents {
    /// A number that changes whenever the file's content does.
    fn version(&self, node: NodeId) -> Option<u64>;

    fn content(&self, node: NodeId) -> Option<Vec<u8>>;

    /// A file that `is_same` as the one at that path of the guest, which is not in the view.
    fn lookalike(&self, path: &Path, is_same: &dyn Fn(&[u8]) -> bool) -> Option<Vec<u8>>;
}

#[derive(Default)]
pub(super) struct Programs {
    /// By super block and inode number.
    files: FxHashMap<(u64, u64), KnownFile>,
    vdsos: FxHashMap<Vdso, SourceId>,
    /// Pages whose label is of a file's earlier version.
    outdated: Vec<PhysicalAddress>,
}

struct KnownFile {
    source: SourceId,
    version: Version,
    layout: Option<Arc<ElfLayout>>,
    paths: FxHashSet<PathBuf>,
    labelled: FxHashSet<PhysicalAddress>,
}

enum Version {
    Numbered(u64),
    /// The hash of each page that was cached.
    Cached {
        size: u64,
        pages: Vec<Option<u64>>,
    },
}

/// What naming a place needs.
pub(super) struct Naming<'a> {
    pub(super) reader: Reader<'a>,
    pub(super) view: &'a dyn FileContents,
    pub(super) seen: &'a mut SeenFiles,
    pub(super) sources: &'a mut Sources,
    pub(super) recorder: &'a mut Recorder,
    pub(super) gaps: &'a mut Gaps,
}

impl Programs {
    /// What `task` has at `ip`. `page` is the page that gets the label, unless the fetch faulted.
    /// `None` if the kernel's structures make no sense.
    pub(super) fn place(
        &mut self,
        naming: &mut Naming,
        task: u64,
        ip: VirtualAddress,
        page: Option<PhysicalAddress>,
    ) -> Option<Place> {
        let anonymous = Place { source: SourceId::ANON, position: ip.0 };
        match naming.reader.backing(task, ip)? {
            Backing::Unmapped => page.is_none().then_some(anonymous),
            Backing::Memory => Some(anonymous),
            Backing::Vdso { image, offset } => {
                Some(Place { source: self.vdso(naming, image)?, position: offset })
            }
            Backing::File { file, offset, is_executable } => {
                let inode = naming.reader.inode(file)?;
                let is_known = self.files.contains_key(&(inode.super_block, inode.number));
                // A stray jump into a data file does not make that file a module.
                let may_be_code = is_executable || page.is_some() || is_known;
                if !inode.is_regular
                    || !may_be_code
                    || offset >= inode.size.min(1 << 48).next_multiple_of(PAGE_SIZE)
                {
                    return Some(anonymous);
                }
                let known = self.file(naming, file, &inode, offset / PAGE_SIZE)?;
                known.labelled.extend(page);
                let has_address =
                    known.layout.as_ref().is_none_or(|elf| elf.address_of_offset(offset).is_some());
                let is_named = has_address && known.source != SourceId::ANON;
                Some(if is_named { Place { source: known.source, position: offset } } else { anonymous })
            }
        }
    }

    pub(super) fn take_outdated(&mut self) -> Vec<PhysicalAddress> {
        mem::take(&mut self.outdated)
    }

    fn vdso(&mut self, naming: &mut Naming, image: Vdso) -> Option<SourceId> {
        Some(match self.vdsos.entry(image) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(unknown) => {
                let source = naming.sources.fresh()?;
                naming.recorder.send(move |store| store.add_vdso(source, image));
                *unknown.insert(source)
            }
        })
    }

    fn file(&mut self, naming: &mut Naming, file: u64, inode: &Inode, page: u64) -> Option<&mut KnownFile> {
        let key = (inode.super_block, inode.number);
        let seen = naming.seen.get(&file).copied();
        let is_current =
            |known: &KnownFile| known.is_current(naming, inode, (seen == Some(known.source)).then_some(page));
        if !self.files.get(&key).is_some_and(is_current) {
            let known = KnownFile::read(naming, inode, &naming.reader.path(file)?)?;
            self.outdated.extend(self.files.insert(key, known).into_iter().flat_map(|old| old.labelled));
        }
        let known = self.files.get_mut(&key)?;
        // A file can have several names, and get new ones.
        if seen != Some(known.source) {
            let (source, path) = (known.source, naming.reader.path(file)?);
            naming.seen.insert(file, source);
            if known.paths.insert(path.clone()) {
                naming.recorder.send(move |store| {
                    store.add_path(source, path);
                    Ok(())
                });
            }
        }
        Some(known)
    }
}

impl KnownFile {
    fn read(naming: &mut Naming, inode: &Inode, path: &Path) -> Option<Self> {
        let reader = naming.reader;
        let fits = inode.size <= MAX_FILE_SIZE;
        let page_count = if fits { inode.size.div_ceil(PAGE_SIZE) } else { HEADER_PAGES };
        let number = view_version(naming.view, inode);
        let version = number.map_or_else(
            || {
                let pages = (0..page_count).map(|index| page_hash(reader, inode, index)).collect();
                Version::Cached { size: inode.size, pages }
            },
            Version::Numbered,
        );
        let mut known = Self {
            source: SourceId::ANON,
            version,
            layout: None,
            paths: FxHashSet::default(),
            labelled: FxHashSet::default(),
        };
        // That is how generated code lives in a memfd.
        if inode.is_unlinked && reader.file_page(inode, 0).is_some_and(|start| !start.starts_with(b"\x7fELF"))
        {
            return Some(known);
        }

        let pages = |count| (0..count).map_while(|index| reader.file_page(inode, index));
        let from_view = number.filter(|_| fits).and_then(|_| naming.view.content(NodeId(inode.number)));
        let content = from_view.or_else(|| {
            let cached: Vec<_> = pages(page_count).collect();
            (fits && cached.len() as u64 == page_count).then(|| cached.concat())
        });
        let is_same = |file: &[u8]| {
            let agrees = |(index, page)| reader.file_page(inode, index).is_none_or(|cached| cached == page);
            file.len() as u64 == inode.size
                && pages(1).count() == 1
                && (0..).zip(file.chunks(4096)).all(agrees)
        };
        let content = content.or_else(|| fits.then(|| naming.view.lookalike(path, &is_same))?);
        known.layout = match &content {
            Some(content) => ElfLayout::parse(content).ok().map(Arc::new),
            None => {
                let start = pages(page_count.min(HEADER_PAGES)).collect::<Vec<_>>().concat();
                let layout = ElfLayout::parse(&start).ok();
                if layout.as_ref().is_none_or(|layout| layout.build_id.is_none()) {
                    naming.gaps.note(&format!(
                        "{path:?} has no symbols, since it has no build id and the guest did not have all of it in \
                         memory. Run with --sysroot."
                    ));
                }
                let Some(layout) = layout else { return Some(known) };
                Some(Arc::new(layout))
            }
        };
        known.source = naming.sources.fresh()?;
        let (source, path, layout) = (known.source, path.to_owned(), known.layout.clone());
        naming.recorder.send(move |store| store.add_file(source, &path, content, layout));
        if inode.size > LARGEST_QUEUED_FILE {
            naming.recorder.wait();
        }
        Some(known)
    }

    /// Given a page, compares only that and the first, which holds the build id.
    fn is_current(&self, naming: &Naming, inode: &Inode, page: Option<u64>) -> bool {
        match &self.version {
            Version::Numbered(number) => view_version(naming.view, inode) == Some(*number),
            Version::Cached { size, pages } => {
                let is_same = |index: u64| {
                    let then = usize::try_from(index).ok().and_then(|index| *pages.get(index)?);
                    then.is_none_or(|then| {
                        page_hash(naming.reader, inode, index).is_none_or(|now| now == then)
                    })
                };
                *size == inode.size
                    && match page {
                        Some(page) => is_same(0) && is_same(page),
                        None => (0..pages.len() as u64).all(is_same),
                    }
            }
        }
    }
}

fn view_version(view: &dyn FileContents, inode: &Inode) -> Option<u64> {
    inode.is_in_view().then(|| view.version(NodeId(inode.number)))?
}

fn page_hash(reader: Reader, inode: &Inode, index: u64) -> Option<u64> {
    reader.file_page(inode, index).map(|page| FxBuildHasher.hash_one(page))
}
