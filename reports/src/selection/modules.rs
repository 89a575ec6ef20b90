//! What `--module` means: a guest path, whether or not the file still exists, or a short name.

use std::path::{Component, Path, PathBuf};

use coverage_db::{Module, ModuleKind};

pub(super) struct ModuleName {
    /// Only for a word without a slash.
    word: Option<String>,
    /// The absolute path as it is written, and with the host's symbolic links followed.
    paths: Vec<PathBuf>,
}

impl ModuleName {
    pub(super) fn new(given: &Path) -> ModuleName {
        let absolute = std::path::absolute(given).unwrap_or_else(|_| given.to_owned());
        // The file, and folders above it, may have existed only in the guest.
        let resolved = absolute.ancestors().find_map(|above| {
            Some(normalised(&above.canonicalize().ok()?.join(absolute.strip_prefix(above).ok()?)))
        });
        let word = given.to_str().filter(|word| !word.contains('/')).map(str::to_owned);
        ModuleName { word, paths: resolved.into_iter().chain([normalised(&absolute)]).collect() }
    }

    pub(super) fn matches(&self, module: &Module) -> bool {
        let paths = || module.paths.iter().map(PathBuf::as_path).chain([Path::new(&module.name)]);
        if paths().any(|path| self.paths.iter().any(|wanted| wanted == path)) {
            return true;
        }
        let Some(word) = &self.word else { return false };
        match module.kind {
            ModuleKind::File => paths().filter_map(|path| path.file_name()?.to_str()).any(|name| {
                // `libc` and `libc.so` both mean libc.so.6.
                let is_version =
                    |rest: &str| rest.starts_with(".so") || (word.contains(".so") && rest.starts_with('.'));
                name.strip_prefix(word).is_some_and(|rest| rest.is_empty() || is_version(rest))
            }),
            ModuleKind::KernelModule => {
                let bare =
                    |name: &str| name.trim_matches(['[', ']']).trim_end_matches(".ko").replace('-', "_");
                bare(&module.name) == bare(word)
            }
            ModuleKind::Kernel if word == "vmlinux" => true,
            _ => module.name.trim_matches(['[', ']']) == word.trim_matches(['[', ']']),
        }
    }
}

/// Without `.` and `..`.
pub(crate) fn normalised(path: &Path) -> PathBuf {
    let mut result = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(result.pop()),
            other => result.push(other),
        }
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_goes_by_its_path_and_its_short_names() {
        let cases = [
            (
                ModuleKind::File,
                "/gone/lib/libc.so.6",
                "libc libc.so libc.so.6 /gone/x/../lib/libc.so.6",
                "lib ./libc.so.6",
            ),
            (ModuleKind::File, "/gone/prog.old", "prog.old", "prog /gone /gone/prog"),
            (ModuleKind::Kernel, "[kernel]", "[kernel] kernel vmlinux", "kernel-anon ./kernel"),
            (
                ModuleKind::KernelModule,
                "[virtio_pci.ko]",
                "virtio-pci virtio_pci.ko [virtio_pci.ko]",
                "virtio",
            ),
        ];
        for (kind, name, right, wrong) in cases {
            let module = Module {
                kind,
                name: name.into(),
                paths: vec![],
                build_id: None,
                content: None,
                sections: vec![],
            };
            let matches = |word: &str| ModuleName::new(Path::new(word)).matches(&module);
            assert!(right.split(' ').all(matches), "{name}");
            assert!(!wrong.split(' ').any(matches), "{name}");
        }
    }
}
