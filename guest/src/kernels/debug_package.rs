//! Debian's packages of a kernel's debug info and sources.
//!
//! Two thirds of the debug package are modules that never run. So the package is kept as it came,
//! with a table of its contents, and a module is taken out when a report first asks for it.

use std::fmt::Write;
use std::fs;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use symbols::FileBytes;

use super::apt::{self, Apt};
use super::archive::{Archive, write_file};
use super::error::At;
use super::modules::module_name;
use super::store::{self, list, name_of};
use super::{Cache, Progress, Report, Result};
use crate::boot::release_in;

const PACKAGE: &str = "package.deb";
/// A line for each module: its name, and where it starts and ends in the unpacked archive.
const CONTENTS: &str = "modules.txt";
const VMLINUX: &str = "vmlinux";

pub(super) struct DebianKernel<'a> {
    cache: &'a Cache,
    release: &'a str,
    version: &'a str,
}

impl<'a> DebianKernel<'a> {
    /// Debian's banners end like `#1 SMP PREEMPT_DYNAMIC Debian 6.1.140-1 (2025-05-22)`.
    pub(super) fn from_banner(cache: &'a Cache, banner: &'a str) -> Option<Self> {
        let (_, build) = banner.rsplit_once(" #")?;
        let version = build.split(' ').skip_while(|word| *word != "Debian").nth(1)?;
        let release = release_in(banner)?;
        (apt::is_word(version) && apt::is_word(release)).then_some(Self { cache, release, version })
    }

    /// vmlinux, then the vDSOs and those of `modules` that the package has. `None` if that needs a
    /// download that is not wanted.
    pub(super) fn debug_files(
        &self,
        modules: &[&str],
        download: bool,
        progress: Report,
    ) -> Result<Option<Vec<PathBuf>>> {
        let package = format!("linux-image-{}-dbg", self.release);
        let (area, name) = (self.cache.area("debug"), format!("{package}_{}", self.version));
        if !download && !area.path(&name).exists() {
            return Ok(None);
        }
        let entry = area.entry(&name, progress, |folder, progress| {
            self.download(&package, folder, progress)?;
            unpack_first(&package, folder, modules, progress).in_package(&package)
        })?;

        let contents = fs::read_to_string(entry.join(CONTENTS)).in_cache(&entry)?;
        let wanted: Vec<_> = (contents.lines().filter_map(parse_contents))
            .filter(|(module, _)| modules.contains(module))
            .map(|(module, range)| (entry.join(format!("{module}.ko")), range))
            .collect();
        for (file, range) in wanted.iter().filter(|(file, _)| !file.exists()) {
            let writer = area.lock(progress)?;
            let unfinished = writer.scratch().join(name_of(file));
            progress(Progress { step: "Unpacking the modules' debug info", bytes: None });
            unpack_later(&package, &entry, range, &unfinished).in_package(&package)?;
            store::publish(&unfinished, file)?;
        }
        let vdsos = list(&entry).into_iter().filter(|path| name_of(path).ends_with(".so"));
        let modules = wanted.into_iter().map(|(file, _)| file);
        Ok(Some([entry.join(VMLINUX)].into_iter().chain(vdsos).chain(modules).collect()))
    }

    /// Where the sources are once they have been fetched.
    pub(super) fn sources(&self) -> PathBuf {
        self.cache.area("sources").path(&format!("linux-{}", self.version))
    }

    pub(super) fn fetch_sources(&self, progress: Report) -> Result<()> {
        let series: Vec<_> = self.release.split(|letter: char| !letter.is_ascii_digit()).take(2).collect();
        let package = format!("linux-source-{}", series.join("."));
        let build = |folder: &Path, progress: Report| {
            self.download(&package, folder, progress)?;
            unpack_sources(&package, folder, progress).in_package(&package)
        };
        self.cache.area("sources").entry(name_of(&self.sources()), progress, build).map(drop)
    }

    fn download(&self, package: &str, folder: &Path, progress: Report) -> Result<()> {
        let apt = Apt::open(self.cache, package, progress)?;
        apt.download(&apt.find(package, Some(self.version))?, &folder.join(PACKAGE), progress)
    }
}

/// Reads the whole package once. If it allows no seeking, this is the time to take every module.
fn unpack_first(package: &str, folder: &Path, modules: &[&str], progress: Report) -> io::Result<()> {
    let archive = Archive::in_package(&folder.join(PACKAGE), package)?;
    let can_seek = archive.seek(0..0).is_some();
    let mut contents = String::new();
    archive.visit(progress, |member| {
        let name = name_of(member.path);
        let target = if let Some(module) = module_name(name) {
            let _ = writeln!(contents, "{module} {} {}", member.range.start, member.range.end);
            (modules.contains(&&*module) || !can_seek).then(|| format!("{module}.ko"))
        } else if name.starts_with(VMLINUX) {
            Some(VMLINUX.to_owned())
        } else {
            (name.starts_with("vdso") && name.ends_with(".so")).then(|| name.to_owned())
        };
        let size = member.range.end - member.range.start;
        target.map_or(Ok(()), |target| write_file(&folder.join(target), member.contents, size).map(drop))
    })?;
    fs::write(folder.join(CONTENTS), contents)
}

fn unpack_later(package: &str, entry: &Path, range: &Range<u64>, target: &Path) -> io::Result<()> {
    let archive = Archive::in_package(&entry.join(PACKAGE), package)?;
    let mut contents =
        archive.seek(range.clone()).ok_or_else(|| io::Error::other("the cache's copy is damaged"))?;
    write_file(target, &mut contents, range.end - range.start).map(drop)
}

fn parse_contents(line: &str) -> Option<(&str, Range<u64>)> {
    let mut words = line.split(' ');
    let (name, start, end) = (words.next()?, words.next()?.parse().ok()?, words.next()?.parse().ok()?);
    (start <= end).then_some((name, start..end))
}

/// The package holds a tarball, which holds one folder.
fn unpack_sources(package: &str, folder: &Path, progress: Report) -> io::Result<()> {
    let mut tarball = Vec::new();
    Archive::in_package(&folder.join(PACKAGE), package)?.visit(progress, |member| {
        if name_of(member.path).starts_with(&format!("{package}.tar")) {
            member.contents.read_to_end(&mut tarball)?;
        }
        Ok(())
    })?;
    fs::remove_file(folder.join(PACKAGE))?;
    if tarball.is_empty() {
        return Err(io::Error::other("it holds no tarball"));
    }
    Archive::new(FileBytes::new(tarball), "the kernel's sources").unpack(progress, |path| {
        let path: PathBuf = path.components().skip(1).collect();
        can_hold_code(&path).then(|| folder.join(path))
    })
}

/// Whether an x86 kernel may have instructions from this file. That leaves out half of the bytes.
fn can_hold_code(path: &Path) -> bool {
    let is_source = path
        .extension()
        .is_some_and(|suffix| ["c", "h", "S", "rs", "inc"].iter().any(|known| suffix == *known));
    let is_for_others = path.starts_with("arch") && !path.starts_with("arch/x86")
        || path.starts_with("tools") && !path.starts_with("tools/lib")
        || path.starts_with("Documentation");
    // 400 MB of register numbers.
    is_source && !is_for_others && !path.starts_with("drivers/gpu/drm/amd/include/asic_reg")
}
