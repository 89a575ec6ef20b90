//! What gdb reads on the host: links to the run's copies and to their debug info, and scripts.
//!
//! They lie in a folder of their own, under names that hold nothing which a guest chose but letters and digits.

use std::fmt::Write;
use std::ops::Range;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use coverage_db::{Database, Module, ModuleKind};
use guest::kernels::Kernel;
use guest::linux::Location;
use reports::ExecutedModule;
use reports::text::markup;
use symbols::{ElfLayout, FileBytes};
use tempfile::TempDir;

use super::registers::Architecture;

const SCRIPT: &str = "start.gdb";
const AFTER_MONITOR: &str = "after-monitor.gdb";

pub struct SymbolFiles {
    folder: TempDir,
    /// Each with its link, the link-time address of its first segment, and its class.
    modules: Vec<(Module, PathBuf, u64, Architecture)>,
    kernel_slide: u64,
}

impl SymbolFiles {
    /// gdb keeps its indexes of debug info in `cache`.
    pub fn new(
        database: &Database,
        executed: &[ExecutedModule],
        (kernel, kernel_slide): (&Kernel, u64),
        cache: &Path,
    ) -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("ringcov-debug-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir()?;
        let mut files = Self { folder, modules: Vec::new(), kernel_slide };
        for (number, ExecutedModule { module, file, search, .. }) in executed.iter().enumerate() {
            let debug = symbols::separate_debug_file(file, search);
            let code = match module.kind {
                ModuleKind::Kernel if !module.is_bare_kernel() => {
                    Some(debug.clone().unwrap_or(kernel.path().to_owned()))
                }
                // gdb relocates only the debug info that is in the file itself.
                ModuleKind::KernelModule if debug.is_some() => debug.clone(),
                ModuleKind::File if module.content.is_none() => symbols::find_program(file, search).0,
                _ => module.content.map(|hash| database.kept_path(hash)),
            };
            let layout = code.as_ref().and_then(|path| ElfLayout::parse(&FileBytes::map(path).ok()?).ok());
            let Some((code, layout)) = code.zip(layout) else { continue };
            if let Some(id) = module.build_id.as_ref().filter(|_| module.kind == ModuleKind::KernelModule) {
                forbid_index(cache, id);
            }
            let own = files.folder.path().join(number.to_string());
            let path = own.join(plain_name(&module.name));
            link(&code, &path)?;
            if let Some(debug) = debug.filter(|debug| *debug != code) {
                link(&debug, &own.join(".debug").join(debug.file_name().unwrap_or_default()))?;
                if let Some((first, rest)) = module.build_id.as_ref().and_then(|id| id.split_at_checked(2)) {
                    let _ = link(
                        &debug,
                        &files.folder.path().join(format!(
                            ".build-id/{}/{}.debug",
                            plain_name(first),
                            plain_name(rest)
                        )),
                    );
                }
            }
            files.modules.push((
                module.clone(),
                path,
                layout.segments.first().map_or(0, |segment| segment.address),
                if layout.is_64_bit { Architecture::Wide } else { Architecture::I386 },
            ));
        }
        fs::write(files.program(Architecture::I386), super::entry_frames::empty_32_bit_program())?;
        fs::write(
            files.program(Architecture::Wide),
            super::entry_frames::build(&kernel.image().elf_bytes(), kernel_slide),
        )?;
        files.write_script(executed, cache)?;
        files.after_monitor(false).map(|()| files)
    }

    pub(super) fn program(&self, architecture: Architecture) -> PathBuf {
        self.folder.path().join(if architecture == Architecture::Wide { "guest" } else { "guest32" })
    }

    pub(super) fn architecture_of_kernel(&self) -> Architecture {
        let kernel = self.modules.iter().find(|known| known.0.kind == ModuleKind::Kernel);
        kernel.map_or(Architecture::Wide, |known| known.3)
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("socket")
    }

    /// It sets gdb up, and is to be read before connecting.
    pub fn script(&self) -> PathBuf {
        self.folder.path().join(SCRIPT)
    }

    fn write_script(&self, executed: &[ExecutedModule], cache: &Path) -> io::Result<()> {
        let folder = self.folder.path().display();
        let mut lines = vec![
            "set sysroot /".to_owned(),
            "set remotetimeout unlimited".to_owned(),
            "set breakpoint pending on".to_owned(),
            "set auto-load gdb-scripts off".to_owned(),
            format!("set debug-file-directory {folder}:/usr/lib/debug"),
            format!("set index-cache directory {}", cache.display()),
            "set index-cache enabled on".to_owned(),
        ];
        let quoted = |path: &Path| {
            format!("\"{}\"", path.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\""))
        };
        for search in executed.iter().map(|module| &module.search) {
            let maps = search.path_maps.iter().chain(&search.kernel_path_maps);
            let maps = maps.map(|(from, to)| format!("set substitute-path {} {}", quoted(from), quoted(to)));
            for line in
                maps.chain(search.source_dirs.iter().map(|path| format!("directory {}", quoted(path))))
            {
                if !lines.contains(&line) {
                    lines.push(line);
                }
            }
        }
        lines.extend([
            "define hookpost-monitor".to_owned(),
            format!("source {folder}/{AFTER_MONITOR}"),
            "end".to_owned(),
        ]);
        lines.retain(|line| !line.contains(char::is_control));
        fs::write(self.script(), lines.join("\n") + "\n")
    }

    /// gdb does not know that a `monitor` command can move the guest. A step that goes nowhere tells it.
    pub(super) fn after_monitor(&self, has_moved: bool) -> io::Result<()> {
        let script = "maintenance flush register-cache\nmaintenance flush dcache\nsharedlibrary\nmonitor stay\nstepi\n";
        fs::write(self.folder.path().join(AFTER_MONITOR), if has_moved { script } else { "" })
    }

    /// The program comes first and the kernel last, which is the order in which gdb looks for a name.
    pub(super) fn list(
        &self,
        architecture: Architecture,
        mapped: &[(Range<u64>, Location)],
        kernel_modules: &[(Module, Vec<u64>)],
    ) -> String {
        let readable = || self.modules.iter().filter(|known| known.3 == architecture);
        let find = |module: &Module| readable().find(|known| known.0.is_same_code(module));
        let mut entries = Vec::new();
        for (range, start) in mapped {
            let base = |first: u64| range.start.wrapping_sub(start.address).wrapping_add(first);
            entries
                .extend(find(&start.module).map(|(_, path, first, _)| (path, "segment", vec![base(*first)])));
        }
        entries.dedup();
        entries.extend(
            kernel_modules
                .iter()
                .filter_map(|(module, sections)| Some((&find(module)?.1, "section", sections.clone()))),
        );
        let kernel = readable().find(|known| known.0.kind == ModuleKind::Kernel);
        entries.extend(
            kernel.map(|(_, path, first, _)| (path, "segment", vec![first.wrapping_add(self.kernel_slide)])),
        );

        let mut text = "<library-list>".to_owned();
        for (path, part, addresses) in entries {
            let path = placed(path, addresses.first().copied().unwrap_or(0));
            let name = markup(&path.to_string_lossy());
            let _ = write!(text, "<library name=\"{name}\">");
            addresses.iter().for_each(|address| _ = write!(text, "<{part} address=\"{address:#x}\"/>"));
            text += "</library>";
        }
        text + "</library-list>"
    }
}

/// The index of a `.ko` has its load addresses, and misleads gdb when those change. A folder in its place keeps it out.
fn forbid_index(cache: &Path, build_id: &str) {
    let index = cache.join(format!("{}.gdb-index", plain_name(build_id)));
    let _ = fs::remove_file(&index);
    let _ = fs::create_dir_all(&index);
}

/// Another name for the same link. gdb takes a library of the same name to be at the same address.
fn placed(path: &Path, address: u64) -> PathBuf {
    let (folder, name) = (path.parent().unwrap_or(path), path.file_name().unwrap_or_default());
    let alias = folder.with_extension(format!("{address:x}"));
    if alias.exists() || symlink(folder, &alias).is_ok() { alias.join(name) } else { path.to_owned() }
}

fn plain_name(path: &str) -> String {
    let name = path.rsplit('/').next().unwrap_or(path).trim_matches(['[', ']', '.']);
    let plain = name
        .chars()
        .take(100)
        .map(|it| if it.is_ascii_alphanumeric() || "+-.".contains(it) { it } else { '_' });
    Some(plain.collect::<String>()).filter(|name| !name.is_empty()).unwrap_or_else(|| "_".to_owned())
}

fn link(target: &Path, path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    symlink(std::path::absolute(target)?, path)
}
