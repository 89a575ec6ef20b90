//! What a report needs to show a kernel's source. It is looked for around the image first; what is
//! missing is downloaded if the banner says which Debian package the kernel came from.

use std::path::{Path, PathBuf};

use object::Object;
use symbols::FileBytes;

use super::debug_package::DebianKernel;
use super::modules::module_name;
use super::store::{list, name_of};
use super::surroundings::{self, ModulePlace};
use super::{Cache, Report, UNPACKED_IMAGE, source_paths};
use crate::boot::{KernelImage, release_in};

/// What a run stored about its kernel, and what a report wants of it.
pub struct DebugRequest<'a> {
    /// [`Kernel::path`](super::Kernel::path). The file may be gone.
    pub path: &'a Path,
    /// [`KernelImage::banner`].
    pub banner: &'a str,
    pub build_id: &'a [u8],
    /// The names of the kernel modules in the report.
    pub modules: &'a [&'a str],
    /// Whether the report reads source files.
    pub sources: bool,
    /// If not, only what is on disk is found, and what is missing gets no warning.
    pub download: bool,
}

impl<'a> DebugRequest<'a> {
    /// Asks for all that can be had of a kernel without a download.
    pub fn on_disk(path: &'a Path, image: &'a KernelImage) -> Self {
        let (banner, build_id) = (image.banner(), image.build_id());
        Self { path, banner, build_id, modules: &[], sources: true, download: false }
    }
}

#[derive(Debug, Default)]
pub struct DebugInfo {
    /// The ELF file that ran, which has kallsyms if nothing else.
    pub image: Option<PathBuf>,
    /// ELF files with DWARF: vmlinux, the modules asked for and the vDSOs. Match them by build id.
    pub files: Vec<PathBuf>,
    /// The root of the kernel's sources.
    pub source_dir: Option<PathBuf>,
    /// Leading components of source paths in the DWARF, each with the directory that it stands for.
    pub path_maps: Vec<(PathBuf, PathBuf)>,
    pub warnings: Vec<String>,
}

impl Cache {
    /// Finds or fetches what a report needs. What cannot be had is explained in `warnings`.
    pub fn debug_info(&self, request: &DebugRequest, progress: Report) -> DebugInfo {
        let mut info = DebugInfo { image: self.image_that_ran(request, progress), ..DebugInfo::default() };
        let release = release_in(request.banner).unwrap_or_default();
        let debian = DebianKernel::from_banner(self, request.banner);

        let mut rejected = Vec::new();
        info.files = files_nearby(request, release, &mut rejected);
        if let Some(debian) = debian.as_ref().filter(|_| info.files.is_empty()) {
            match debian.debug_files(request.modules, request.download, progress) {
                Ok(Some(files)) => match check_vmlinux(&files[0], request) {
                    Ok(()) => info.files = files,
                    Err(complaint) => rejected.extend(complaint),
                },
                Ok(None) => {}
                Err(error) => info.warnings.push(format!("no debug info for the kernel: {error}")),
            }
        }
        let Some(vmlinux) = info.files.first().cloned() else {
            info.warnings.extend(rejected);
            if info.image.is_none() {
                let path = request.path.display();
                info.warnings
                    .push(format!("the kernel that ran is no longer at {path}; put it back, or run again"));
            }
            return info;
        };

        let build_tree = surroundings::build_tree(&vmlinux);
        let mut sources = build_tree.and_then(surroundings::sources_of);
        if let Some(debian) = debian.filter(|_| sources.is_none()) {
            if request.sources && request.download {
                let failure = debian.fetch_sources(progress).err();
                info.warnings.extend(failure.map(|error| format!("no sources for the kernel: {error}")));
            }
            // Also before they are fetched, so that every report names a file the same way.
            sources = Some(debian.sources());
        }
        if let Some(sources) = sources {
            info.path_maps = source_paths::maps(&vmlinux, &sources, build_tree.unwrap_or(&sources));
            info.source_dir = Some(sources).filter(|sources| sources.is_dir());
        }
        info
    }

    /// After a kernel has been rebuilt or deleted, the cache may still have it unpacked.
    fn image_that_ran(&self, request: &DebugRequest, progress: Report) -> Option<PathBuf> {
        let current = self.unpacked(request.path, progress).ok();
        let earlier = self.area("images").entries().into_iter().filter_map(|entry| {
            let file = entry.join(UNPACKED_IMAGE);
            Some((KernelImage::read(&file).ok()?, file))
        });
        let ran =
            |image: &KernelImage| image.build_id() == request.build_id && image.banner() == request.banner;
        current.into_iter().chain(earlier).find(|(image, _)| ran(image)).map(|(_, file)| file)
    }
}

impl super::Kernel {
    /// The ELF file with this kernel's DWARF, if one lies around the image.
    pub(crate) fn vmlinux(&self) -> Option<PathBuf> {
        let request = DebugRequest::on_disk(self.path(), self.image());
        files_nearby(&request, self.image().release(), &mut Vec::new()).into_iter().next()
    }
}

/// vmlinux first. Nothing without it.
fn files_nearby(request: &DebugRequest, release: &str, rejected: &mut Vec<String>) -> Vec<PathBuf> {
    let mut candidates: Vec<PathBuf> = Vec::new();
    for path in surroundings::vmlinux_candidates(request.path, release) {
        candidates.extend(path.canonicalize().ok().filter(|path| !candidates.contains(path)));
    }
    let is_usable = |path: &PathBuf| check_vmlinux(path, request).map_err(|why| rejected.extend(why)).is_ok();
    let Some(vmlinux) = candidates.into_iter().find(is_usable) else { return Vec::new() };

    let mut files = vec![vmlinux.clone()];
    let place = surroundings::debug_modules(&vmlinux, release);
    if let Some(place) = place.as_ref().filter(|_| !request.modules.is_empty()) {
        let is_wanted =
            |path: &String| module_name(path).is_some_and(|name| request.modules.contains(&&*name));
        files.extend(place.modules().into_iter().filter(is_wanted).map(|path| place.host_path(&path)));
    }
    match (surroundings::build_tree(&vmlinux), place) {
        (Some(tree), _) => {
            files.extend(
                list(&tree.join("arch/x86/entry/vdso"))
                    .into_iter()
                    .filter(|path| name_of(path).ends_with(".so.dbg")),
            );
        }
        (None, Some(ModulePlace::Installed(folder))) => {
            files.extend(list(&folder.join("vdso")).into_iter().filter(|path| path.is_file()));
        }
        (None, _) => {}
    }
    files
}

/// A file that only lacks debug info is no reason to complain.
fn check_vmlinux(path: &Path, request: &DebugRequest) -> Result<(), Option<String>> {
    let complain = |what: &str| Some(format!("{} {what}, so it is not used for the kernel", path.display()));
    let bytes = FileBytes::map(path).map_err(|error| complain(&format!("cannot be read ({error})")))?;
    if crate::boot::is_bzimage(path) {
        return Err(None);
    }
    let file = object::File::parse(&*bytes).map_err(|error| complain(&format!("is damaged ({error})")))?;
    if file.section_by_name(".debug_info").is_none() {
        return Err(None);
    }
    let is_same_build = match request.build_id {
        [] => KernelImage::read(path).is_ok_and(|image| image.banner() == request.banner),
        wanted => file.build_id() == Ok(Some(wanted)),
    };
    if !is_same_build {
        return Err(complain("is from another build"));
    }
    Ok(())
}
