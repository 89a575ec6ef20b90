//! Where each source file stands in the report's tree.
//!
//! Real paths would bury the kernel under the cache's folders and scatter libc's relative paths over the
//! top level. So the kernel's sources become `linux`, the working directory goes by its last name, and a
//! relative path goes under its module.

use std::ffi::OsStr;
use std::path::{Component, Path};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::Report;
use crate::analysis::is_from_kernel;

const KERNEL: &str = "linux";

/// For each of the report's files, its names from the top of the tree, joined by slashes. No two are equal.
pub(super) fn tree_paths(report: &Report) -> Vec<String> {
    let mut owners = FxHashMap::<&OsStr, &str>::default();
    for summary in &report.modules {
        let module = report.analysis.modules[summary.index].code.module;
        let name =
            if is_from_kernel(module) { KERNEL } else { module.name.rsplit('/').next().unwrap_or_default() };
        for (path, _) in &summary.files {
            owners.entry(path.as_os_str()).or_insert(name);
        }
    }
    let here = std::env::current_dir().unwrap_or_default();
    let mut roots: Vec<_> =
        report.analysis.kernel_sources.iter().map(|root| (root.as_path(), KERNEL)).collect();
    roots.extend(here.file_name().and_then(OsStr::to_str).map(|name| (here.as_path(), name)));

    let mut taken = FxHashSet::default();
    let place = |path: &Path| {
        let rooted = roots.iter().find_map(|(root, name)| Some((*name, path.strip_prefix(root).ok()?)));
        let owner = owners.get(path.as_os_str()).filter(|_| path.is_relative()).map(|name| (*name, path));
        let (top, rest) = rooted.or(owner).unwrap_or(("", path));
        let names = rest.components().filter(|part| *part != Component::RootDir);
        let names = names.map(|part| part.as_os_str().to_string_lossy());
        let mut joined = names.fold(top.to_owned(), |joined, name| format!("{joined}/{name}"));
        while !taken.insert(joined.clone()) {
            joined.push('′');
        }
        joined
    };
    report.coverage.files.iter().map(|file| file.path.as_path()).map(place).collect()
}
