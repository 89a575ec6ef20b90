//! Finds a program or library of which a run has only the build id, as of most on a guest's disk.

use std::path::{Component, Path, PathBuf};

use super::debuginfod::Artifact;
use super::{Identity, Search, hexadecimal, scan};
use crate::{ModuleFile, SearchOptions};

/// Where a path of the guest is under `root`. The guest chose it, so it must not lead out.
pub fn beneath(root: &Path, path: &Path) -> Option<PathBuf> {
    let rest = path.strip_prefix("/").ok()?;
    rest.components().all(|part| matches!(part, Component::Normal(_))).then(|| root.join(rest))
}

/// A file with the module's build id and its code, and warnings about those that should have been it.
pub fn find_program(module: &ModuleFile, options: &SearchOptions) -> (Option<PathBuf>, Vec<String>) {
    let mut search = Search::new(&module.name, options);
    (module.build_id.as_deref().and_then(|build_id| search.program(build_id)), search.warnings)
}

impl Search<'_> {
    fn program(&mut self, build_id: &[u8]) -> Option<PathBuf> {
        let (options, own) = (self.options, Path::new(self.module));
        let identity = Identity { build_id: Some(build_id), checksum: None };
        for path in options.sysroots.iter().filter_map(|root| beneath(root, own)) {
            let Some(file) = self.open(path) else { continue };
            match self.check(&file, identity) {
                Ok(()) if file.holds_code() => return Some(file.path),
                Ok(()) => {}
                Err(problem) => self.warn_of(&file.path, &problem),
            }
        }
        // These are only guesses, so another file there is no news.
        let kept = self.download_path(&hexadecimal(build_id), Artifact::Executable);
        let scanned =
            options.debug_dirs.iter().flat_map(|folder| scan::files_with_build_id(folder, build_id));
        let mut quiet = Search::new(self.module, options);
        let is_it = |path: &PathBuf| {
            quiet
                .open(path.clone())
                .is_some_and(|file| file.holds_code() && quiet.check(&file, identity).is_ok())
        };
        let found = beneath(Path::new("/"), own).into_iter().chain(scanned).chain(kept).find(is_it);
        found.or_else(|| Some(self.ask_servers(&hexadecimal(build_id), Artifact::Executable, identity)?.path))
    }
}
