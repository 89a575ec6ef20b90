//! Taking files out of a compressed tar archive, such as the one inside a Debian package.
//!
//! Only regular files with plain relative paths come out, so nothing is written outside the target.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use symbols::FileBytes;

use super::xz::Blocks;
use super::{Progress, Report};
use crate::boot::compression;

pub(super) struct Archive {
    file: FileBytes,
    part: Range<usize>,
    blocks: Option<Blocks>,
    step: String,
}

/// A file in an archive.
pub(super) struct Member<'a> {
    pub(super) path: &'a Path,
    /// Where its bytes lie in the unpacked archive.
    pub(super) range: Range<u64>,
    pub(super) contents: &'a mut dyn Read,
    modified: u64,
}

impl Archive {
    /// `title` names it in progress reports.
    pub(super) fn new(file: FileBytes, title: &str) -> Self {
        Self::within(0..file.len(), file, title)
    }

    /// The data of a `.deb`, which is an `ar` archive.
    pub(super) fn in_package(path: &Path, title: &str) -> io::Result<Self> {
        let file = FileBytes::map(path)?;
        let members = object::read::archive::ArchiveFile::parse(&*file).map_err(io::Error::other)?.members();
        let data = members.map_while(Result::ok).find(|member| member.name().starts_with(b"data.tar"));
        let part = data.and_then(|member| {
            let start = usize::try_from(member.file_range().0).ok()?;
            Some(start..start + member.data(&*file).ok()?.len())
        });
        Ok(Self::within(part.ok_or_else(|| io::Error::other("it is cut short"))?, file, title))
    }

    fn within(part: Range<usize>, file: FileBytes, title: &str) -> Self {
        Self { blocks: Blocks::index(&file, part.clone()), file, part, step: format!("Unpacking {title}") }
    }

    /// A part of the unpacked archive, if it can be reached without unpacking all before it.
    pub(super) fn seek(&self, range: Range<u64>) -> Option<impl Read + use<>> {
        Some(self.blocks.as_ref()?.read(range))
    }

    pub(super) fn visit(
        &self,
        progress: Report,
        mut visit: impl FnMut(Member) -> io::Result<()>,
    ) -> io::Result<()> {
        let total = self.blocks.as_ref().map(Blocks::unpacked_size);
        let stream = match total.and_then(|total| self.seek(0..total)) {
            Some(reader) => Box::new(reader),
            None => compression::decoder(&self.file[self.part.clone()])?,
        };
        let mut archive = tar::Archive::new(Watched { stream, done: 0, total, step: &self.step, progress });
        for entry in archive.entries()? {
            let mut entry = entry?;
            let path: PathBuf =
                entry.path()?.components().filter(|part| *part != Component::CurDir).collect();
            let is_plain = path.components().all(|part| matches!(part, Component::Normal(_)));
            if is_plain && entry.header().entry_type().is_file() {
                let start = entry.raw_file_position();
                let (range, modified) = (start..start.saturating_add(entry.size()), entry.header().mtime()?);
                visit(Member { path: &path, range, contents: &mut entry, modified })?;
            }
        }
        Ok(())
    }

    /// Writes each file to where `place` says, if it says.
    pub(super) fn unpack(
        &self,
        progress: Report,
        place: impl Fn(&Path) -> Option<PathBuf>,
    ) -> io::Result<()> {
        self.visit(progress, |member| {
            let Some(target) = place(member.path) else { return Ok(()) };
            let file = write_file(&target, member.contents, member.range.end - member.range.start)?;
            // The guest sees these dates, and must see the same ones on every host.
            file.set_modified(
                SystemTime::UNIX_EPOCH + Duration::from_secs(member.modified.min(u32::MAX.into())),
            )
        })
    }
}

/// Writes exactly `size` bytes, making the folders above the file.
pub(super) fn write_file(path: &Path, contents: &mut dyn Read, size: u64) -> io::Result<File> {
    let file = File::create(path).or_else(|_| {
        path.parent().map(fs::create_dir_all).transpose()?;
        File::create(path)
    })?;
    let buffer_size = usize::try_from(size).unwrap_or(usize::MAX).min(1 << 20);
    let mut writer = BufWriter::with_capacity(buffer_size, file);
    if io::copy(contents, &mut writer)? != size {
        return Err(io::Error::other("it is cut short"));
    }
    Ok(writer.into_inner()?)
}

/// Reports progress with each megabyte that is read.
struct Watched<'a> {
    stream: Box<dyn Read + 'a>,
    done: u64,
    total: Option<u64>,
    step: &'a str,
    progress: Report<'a>,
}

impl Read for Watched<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        let before = self.done;
        self.done += count as u64;
        if before == 0 || before >> 20 != self.done >> 20 {
            (self.progress)(Progress { step: self.step, bytes: self.total.map(|total| (self.done, total)) });
        }
        Ok(count)
    }
}
