//! Finds the files that hold a module's debug info.
//!
//! A name only says where to look. A file is used once its build id, or for want of one its checksum,
//! proves that it belongs to the code that ran; one that has the name but fails gets a warning.

mod debuginfod;
mod program;
mod scan;

use std::ffi::OsStr;
use std::fmt::Write;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gimli::Reader as _;
use object::{Object, ObjectSection};

use self::debuginfod::Artifact;
pub use self::program::{beneath, find_program};
use crate::elf_file::{ElfFile, Reader};
use crate::{FileBytes, SearchOptions};

const SYSTEM_DEBUG_DIR: &str = "/usr/lib/debug";

/// What proves that a file is the one sought.
#[derive(Clone, Copy, Default)]
struct Identity<'a> {
    build_id: Option<&'a [u8]>,
    /// Of the whole file, from `.gnu_debuglink`.
    checksum: Option<u32>,
}

pub(crate) struct Search<'a> {
    module: &'a str,
    options: &'a SearchOptions,
    pub(crate) warnings: Vec<String>,
    /// A file that matched but holds no DWARF. It may still have a symbol table.
    pub(crate) without_dwarf: Option<ElfFile>,
    tried: Vec<PathBuf>,
}

impl<'a> Search<'a> {
    pub(crate) fn new(module: &'a str, options: &'a SearchOptions) -> Self {
        Self { module, options, warnings: Vec::new(), without_dwarf: None, tried: Vec::new() }
    }

    /// The file with the module's DWARF, which may be `image` itself.
    pub(crate) fn debug_file(&mut self, image: Option<&ElfFile>, build_id: Option<&[u8]>) -> Option<ElfFile> {
        if let Some(image) = image.filter(|image| image.has_dwarf()) {
            return Some(image.clone());
        }
        let link = image.and_then(|image| image.object().ok()?.gnu_debuglink().ok()?);
        let identity = Identity { build_id, checksum: link.map(|(_, checksum)| checksum) };
        if build_id.is_none() && link.is_none() {
            return None;
        }

        let module = Path::new(self.module);
        let mut paths = build_id.map_or(Vec::new(), |build_id| self.build_id_paths(build_id));
        if let Some(name) = link.and_then(|(name, _)| Path::new(OsStr::from_bytes(name)).file_name()) {
            paths.extend(self.paths_named(name));
        }
        if build_id.is_some() {
            let name = self.file_name();
            paths.extend(self.paths_named(format!("{name}.debug").as_ref()));
            paths.extend(self.options.debug_dirs.iter().map(|folder| folder.join(name)));
            let is_named = |path: &&PathBuf| is_kernel_file_of(path, name);
            paths.extend(self.options.kernel_debug_files.iter().filter(is_named).cloned());
            // The guest may have had it stripped, and the sysroot not.
            paths.extend(self.in_sysroots(module));
            let is_the_hosts = image.is_none() && self.options.sysroots.is_empty() && module.is_absolute();
            paths.extend(is_the_hosts.then(|| module.to_owned()));
        }
        self.first_match(paths, identity).or_else(|| self.by_build_id_alone(build_id?))
    }

    /// The file into which `dwz` moved what `file` shares with others, if there is one.
    pub(crate) fn supplement(&mut self, file: &ElfFile) -> Option<ElfFile> {
        let gnu_link = file.object().ok()?.gnu_debugaltlink().ok()?;
        let (name, id) = gnu_link.or_else(|| standard_supplement_link(file))?;
        let named = Path::new(OsStr::from_bytes(name));
        let real_path = fs::canonicalize(&file.path).unwrap_or_else(|_| file.path.clone());
        let mut paths = vec![real_path.with_file_name("").join(named)];
        paths.extend(self.in_sysroots(named));
        let below_system = named.strip_prefix(SYSTEM_DEBUG_DIR).ok();
        for folder in &self.options.debug_dirs {
            let names = below_system.into_iter().chain(named.file_name().map(Path::new));
            paths.extend(names.map(|name| folder.join(name)));
        }
        paths.extend(self.build_id_paths(id));

        let matches = |path: PathBuf| {
            let found = self.open(path)?;
            let own_id =
                found.layout.build_id.as_deref().or_else(|| Some(standard_supplement_link(&found)?.1));
            (own_id == Some(id) && found.object().is_ok()).then_some(found)
        };
        let found = paths.into_iter().find_map(matches).or_else(|| self.by_build_id_alone(id));
        if found.is_none() {
            self.warnings.push(format!(
                "{}, which holds part of the debug info in {}, is missing, damaged or from another build, \
                 so some inlined functions have no name: pass --debug-dir",
                named.display(),
                file.path.display()
            ));
        }
        found
    }

    /// What the module's file is called, without its folder.
    fn file_name(&self) -> &'a str {
        match self.module {
            "[kernel]" => "vmlinux",
            name if name.starts_with('[') => name.trim_matches(['[', ']']),
            path => path.rsplit('/').next().unwrap_or(path),
        }
    }

    fn in_sysroots(&self, path: &Path) -> Vec<PathBuf> {
        self.options.sysroots.iter().filter_map(|root| beneath(root, path)).collect()
    }

    fn debug_dirs(&self) -> impl Iterator<Item = PathBuf> {
        let system = Path::new(SYSTEM_DEBUG_DIR);
        self.options.debug_dirs.iter().cloned().chain(self.in_sysroots(system)).chain([system.to_owned()])
    }

    fn build_id_paths(&self, build_id: &[u8]) -> Vec<PathBuf> {
        let (first, rest) = build_id.split_at(build_id.len().min(1));
        let name = format!(".build-id/{}/{}.debug", hexadecimal(first), hexadecimal(rest));
        self.debug_dirs().map(|folder| folder.join(&name)).collect()
    }

    /// The places in which gdb looks for a linked file, and the top of each `--debug-dir`.
    fn paths_named(&self, name: &OsStr) -> Vec<PathBuf> {
        let mut paths: Vec<_> = self.options.debug_dirs.iter().map(|folder| folder.join(name)).collect();
        if let Some(home) = Path::new(self.module).parent()
            && let Ok(below_root) = home.strip_prefix("/")
        {
            for home in self.in_sysroots(home).into_iter().chain([home.to_owned()]) {
                paths.extend([home.join(name), home.join(".debug").join(name)]);
            }
            paths.extend(self.debug_dirs().map(|folder| folder.join(below_root).join(name)));
        }
        paths
    }

    fn first_match(
        &mut self,
        paths: impl IntoIterator<Item = PathBuf>,
        identity: Identity,
    ) -> Option<ElfFile> {
        for path in paths {
            if self.tried.contains(&path) {
                continue;
            }
            self.tried.push(path.clone());
            let Some(file) = self.open(path) else { continue };
            match self.check(&file, identity) {
                Err(problem) => self.warn_of(&file.path, &problem),
                Ok(()) if file.has_dwarf() => return Some(file),
                Ok(()) => {
                    if file.object().is_ok_and(|object| object.symbol_table().is_some()) {
                        self.without_dwarf.get_or_insert(file);
                    }
                }
            }
        }
        None
    }

    /// Looks among files whose names say nothing, and last of all asks the servers.
    fn by_build_id_alone(&mut self, build_id: &[u8]) -> Option<ElfFile> {
        let identity = Identity { build_id: Some(build_id), checksum: None };
        let has_it = |path: &&PathBuf| {
            let layout = FileBytes::map(path).ok().and_then(|bytes| crate::ElfLayout::parse(&bytes).ok());
            layout.is_some_and(|layout| layout.build_id.as_deref() == Some(build_id))
        };
        let options = self.options;
        let kernel_files = if self.module.starts_with('[') { &options.kernel_debug_files[..] } else { &[] };
        let scanned =
            options.debug_dirs.iter().flat_map(|folder| scan::files_with_build_id(folder, build_id));
        self.first_match(kernel_files.iter().filter(has_it).cloned().chain(scanned), identity)
            .or_else(|| self.download(&hexadecimal(build_id), identity))
    }

    fn download(&mut self, build_id: &str, identity: Identity) -> Option<ElfFile> {
        let earlier = self.first_match(self.download_path(build_id, Artifact::DebugInfo), identity);
        earlier.or_else(|| self.ask_servers(build_id, Artifact::DebugInfo, identity))
    }

    fn download_path(&self, build_id: &str, artifact: Artifact) -> Option<PathBuf> {
        let end = if artifact == Artifact::DebugInfo { ".debug" } else { "" };
        Some(self.options.cache_dir.as_ref()?.join(format!("debuginfod/{build_id}{end}")))
    }

    fn ask_servers(&mut self, build_id: &str, artifact: Artifact, identity: Identity) -> Option<ElfFile> {
        let kept = self.download_path(build_id, artifact).filter(|_| !self.options.offline)?;
        // Newer clients also take settings here, such as `ima:enforcing`.
        for server in self.options.debuginfod_urls.split_whitespace().filter(|word| word.contains("://")) {
            match self.download_from(server, build_id, artifact, identity, &kept) {
                Ok(None) => {}
                Ok(found) => return found,
                Err(warning) => self.warnings.push(warning),
            }
        }
        None
    }

    /// Only a whole file that matches gets the name `kept`.
    fn download_from(
        &self,
        server: &str,
        build_id: &str,
        artifact: Artifact,
        identity: Identity,
        kept: &Path,
    ) -> Result<Option<ElfFile>, String> {
        let folder = kept.with_file_name("");
        let cannot_keep = |error| format!("cannot keep debug info in {}: {error}", folder.display());
        fs::create_dir_all(&folder).map_err(cannot_keep)?;
        let partial = tempfile::NamedTempFile::new_in(&folder).map_err(cannot_keep)?;
        if !debuginfod::download(server, build_id, artifact, partial.path())? {
            return Ok(None);
        }
        let bytes = FileBytes::map(partial.path()).map_err(cannot_keep)?;
        let refuse =
            |problem| format!("{} is not used: {problem}", debuginfod::url(server, build_id, artifact));
        let file = ElfFile::new(kept.to_owned(), bytes).map_err(|error| refuse(error.to_string()))?;
        self.check(&file, identity).map_err(refuse)?;
        match artifact {
            Artifact::DebugInfo if !file.has_dwarf() => return Err(refuse("it holds no DWARF".to_owned())),
            Artifact::Executable if !file.holds_code() => return Err(refuse("it holds no code".to_owned())),
            _ => {}
        }
        partial.persist(kept).map_err(|failure| cannot_keep(failure.error))?;
        Ok(Some(file))
    }

    fn check(&self, file: &ElfFile, identity: Identity) -> Result<(), String> {
        file.object().map_err(|error| error.to_string())?;
        let module = self.module;
        match (identity.build_id, &file.layout.build_id) {
            (Some(ours), Some(theirs)) if ours == theirs => Ok(()),
            (Some(ours), Some(theirs)) => Err(format!(
                "it has build id {}, but the {module} that ran has {}",
                hexadecimal(theirs),
                hexadecimal(ours)
            )),
            _ if identity.checksum.is_some_and(|sum| sum == crc32fast::hash(&file.bytes)) => Ok(()),
            _ => Err(format!("it is not from the build of {module} that ran")),
        }
    }

    fn open(&mut self, path: PathBuf) -> Option<ElfFile> {
        let problem = match FileBytes::map(&path).map(|bytes| ElfFile::new(path.clone(), bytes)) {
            Ok(Ok(file)) => return Some(file),
            Ok(Err(error)) => error.to_string(),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => error.to_string(),
            Err(_) => return None,
        };
        self.warn_of(&path, &problem);
        None
    }

    fn warn_of(&mut self, path: &Path, problem: &str) {
        self.warnings.push(format!("{} is not used: {problem}", path.display()));
    }
}

/// Whether `path` is called as the kernel's or a kernel module's debug file would be.
fn is_kernel_file_of(path: &Path, name: &str) -> bool {
    let found = path.file_name().unwrap_or_default().to_string_lossy().replace('-', "_");
    found == name || name == "vmlinux" && found.starts_with(name)
}

/// The file name and checksum in DWARF 5's `.debug_sup`.
fn standard_supplement_link(file: &ElfFile) -> Option<(&[u8], &[u8])> {
    let data = file.object().ok()?.section_by_name(".debug_sup")?.data().ok()?;
    let mut fields = Reader::new(data.get(3..)?, gimli::LittleEndian);
    let name = fields.read_null_terminated_slice().ok()?.slice();
    let length = usize::try_from(fields.read_uleb128().ok()?).ok()?;
    Some((name, fields.slice().get(..length)?))
}

pub(crate) fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

/// Whether a debug file comes from a distribution, whose sources the user is unlikely to have.
pub(crate) fn is_packaged(file: &Path, options: &SearchOptions) -> bool {
    let system = ["/usr", "/lib", "/lib64", "/bin", "/sbin"].map(Path::new);
    let in_guest =
        options.sysroots.iter().find_map(|root| Some(Path::new("/").join(file.strip_prefix(root).ok()?)));
    let file = in_guest.as_deref().filter(|it| it.starts_with(SYSTEM_DEBUG_DIR)).unwrap_or(file);
    let is_own_build = ["/usr/src", "/usr/local/src"].iter().any(|folder| file.starts_with(folder));
    let folders = system.into_iter().chain(options.cache_dir.as_deref());
    options.kernel_debug_files.iter().any(|known| known == file)
        || !is_own_build && folders.into_iter().any(|folder| file.starts_with(folder))
}
