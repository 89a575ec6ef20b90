//! From the paths that compilers wrote down to the files on this host.
//!
//! A file that is found goes by its real path, so that it has one name however it was included. One
//! that is not keeps the written path, mapped and without `.` and `..`.

use std::fs;
use std::path::{Component, Path, PathBuf};

use rustc_hash::FxHashMap;

use crate::{FileId, SearchOptions, SourcePath};

/// Where the Rust toolchain says that its own libraries were built.
const RUST_LIBRARIES: [&str; 2] = ["/rustc", "/rust/deps"];

pub(crate) struct Sources<'a> {
    /// Longest first, and the user's before the kernel's.
    maps: [Vec<(PathBuf, &'a Path)>; 2],
    source_dirs: &'a [PathBuf],
    sysroots: &'a [PathBuf],
    /// What relative paths may start from.
    bases: Vec<&'a Path>,
    is_packaged: bool,
    real_folders: FxHashMap<PathBuf, Option<PathBuf>>,
}

impl<'a> Sources<'a> {
    pub(crate) fn new(module: &'a str, options: &'a SearchOptions, is_packaged: bool) -> Self {
        let is_from_kernel = module.starts_with('[');
        let kernel_maps = if is_from_kernel { &options.kernel_path_maps[..] } else { &[] };
        let maps = [&options.path_maps[..], kernel_maps].map(|maps| {
            let mut maps: Vec<_> = maps.iter().map(|(from, to)| (normalise(from), to.as_path())).collect();
            maps.sort_by_key(|(from, _)| std::cmp::Reverse(from.components().count()));
            maps
        });
        let mut bases = Vec::new();
        if !is_packaged {
            bases.push(Path::new("."));
            bases.extend(Path::new(module).parent().filter(|_| !is_from_kernel));
        }
        Self {
            maps,
            source_dirs: &options.source_dirs,
            sysroots: &options.sysroots,
            bases,
            is_packaged,
            real_folders: FxHashMap::default(),
        }
    }

    /// The distinct files in order, and the id among them of each written path.
    pub(crate) fn resolve(mut self, written: &[PathBuf]) -> (Vec<SourcePath>, Vec<FileId>) {
        let mut namesakes = FxHashMap::<_, Vec<PathBuf>>::default();
        for path in written.iter().filter(|_| !self.source_dirs.is_empty()) {
            let (paths, path) = (namesakes.entry(path.file_name()).or_default(), normalise(path));
            if !paths.contains(&path) {
                paths.push(path);
            }
        }
        let has_namesake =
            |path: &Path| namesakes.get(&path.file_name()).is_some_and(|paths| paths.len() > 1);
        let resolved: Vec<_> = written.iter().map(|path| self.find(path, has_namesake(path))).collect();

        let mut order: Vec<_> = (0..resolved.len()).collect();
        order.sort_by_key(|&index| &resolved[index].path);
        let mut files: Vec<SourcePath> = Vec::new();
        let mut ids = vec![FileId(0); resolved.len()];
        let same_file = |&a: &usize, &b: &usize| resolved[a].path == resolved[b].path;
        for (id, indices) in (0..).zip(order.chunk_by(same_file)) {
            files.push(resolved[indices[0]].clone());
            indices.iter().for_each(|&index| ids[index] = FileId(id));
        }
        (files, ids)
    }

    fn find(&mut self, written: &Path, has_namesake: bool) -> SourcePath {
        let normal = normalise(written);
        let is_packaged = self.is_packaged || RUST_LIBRARIES.iter().any(|root| normal.starts_with(root));
        // `..` may lead out of a mapped folder, or through a symbolic link, so both forms are tried.
        let forms = [&normal, written.strip_prefix(".").unwrap_or(written)];
        let mut places =
            self.maps.iter().map(|maps| apply(maps, forms)).find(|to| !to.is_empty()).unwrap_or_default();
        let fallback = places.first().map_or_else(|| normal.clone(), |place| normalise(place));
        let is_mapped = !places.is_empty();
        if !is_mapped && written.is_absolute() {
            places.extend(self.sysroots.iter().filter_map(|root| crate::beneath(root, &normal)));
            places.extend([written.to_owned(), normal.clone()]);
        }

        // Ever shorter ends of the path. A bare name that could mean another file is not enough.
        let names: Vec<_> =
            fallback.components().filter(|part| matches!(part, Component::Normal(_))).collect();
        let shortest = if is_packaged || has_namesake { 2.min(names.len()) } else { 1 };
        for folder in self.source_dirs.iter().filter(|_| fallback.is_relative()) {
            places.push(folder.join(&fallback));
        }
        if !is_mapped && written.is_relative() {
            places.extend(self.bases.iter().map(|base| base.join(written)));
        }
        for length in (shortest..=names.len()).rev().filter(|_| !self.source_dirs.is_empty()) {
            let end: PathBuf = names[names.len() - length..].iter().collect();
            places.extend(self.source_dirs.iter().map(|folder| folder.join(&end)));
        }

        let found = places.iter().find_map(|place| self.real_file(place));
        SourcePath { exists: found.is_some(), path: found.unwrap_or(fallback), is_packaged }
    }

    fn real_file(&mut self, path: &Path) -> Option<PathBuf> {
        let (folder, name) = (path.parent()?, path.file_name()?);
        let real_folder = self.real_folders.entry(folder.to_owned());
        let real_folder = real_folder.or_insert_with(|| fs::canonicalize(Path::new(".").join(folder)).ok());
        let path = real_folder.as_ref()?.join(name);
        let kind = fs::symlink_metadata(&path).ok()?.file_type();
        if kind.is_symlink() {
            return fs::canonicalize(path).ok().filter(|target| target.is_file());
        }
        kind.is_file().then_some(path)
    }
}

/// What each map that matches one of the forms of a path makes of it.
fn apply(maps: &[(PathBuf, &Path)], forms: [&Path; 2]) -> Vec<PathBuf> {
    let mapped = maps.iter().flat_map(|(from, to)| {
        let rests = forms.into_iter().filter_map(move |path| path.strip_prefix(from).ok());
        rests.filter(|rest| rest.is_relative()).map(move |rest| to.join(rest))
    });
    mapped.collect()
}

fn normalise(path: &Path) -> PathBuf {
    let mut parts = Vec::new();
    for part in path.components() {
        match (part, parts.last()) {
            (Component::CurDir, _) | (Component::ParentDir, Some(Component::RootDir)) => {}
            (Component::ParentDir, Some(Component::Normal(_))) => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.into_iter().collect()
}
