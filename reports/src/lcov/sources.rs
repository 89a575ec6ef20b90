//! The file that a record's `SF` names, which `genhtml` will read.

use std::borrow::Cow;
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use crate::Notice;
use crate::coverage::FileCoverage;

/// A higher line number is damage, and no reason to fill the cache.
const LONGEST_STAND_IN: u32 = 10_000_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Problem {
    Missing,
    TooShort,
    Unnameable,
    StandIn,
}

pub(super) struct Source<'a> {
    pub(super) path: Cow<'a, Path>,
    /// Later lines cannot be written.
    pub(super) last_line: u32,
    pub(super) problem: Option<Problem>,
}

impl<'a> Source<'a> {
    pub(super) fn of(file: &'a FileCoverage, cache_dir: Option<&Path>) -> Self {
        let path = Cow::from(&file.path);
        let needed = file.lines.last().map_or(0, |line| line.line);
        if path.as_os_str().as_bytes().iter().any(|byte| b"\n\r".contains(byte)) {
            return Self { path, last_line: 0, problem: Some(Problem::Unnameable) };
        }
        if file.exists
            && let Ok(text) = fs::read(&path)
        {
            let last_line = count_lines(&text);
            return Self { path, last_line, problem: (last_line < needed).then_some(Problem::TooShort) };
        }
        let cache_dir = cache_dir.filter(|_| file.is_packaged && needed <= LONGEST_STAND_IN);
        match cache_dir.and_then(|cache_dir| stand_in(&path, needed, cache_dir).ok()) {
            Some(path) => Self { path: path.into(), last_line: needed, problem: Some(Problem::StandIn) },
            None => Self { path, last_line: needed, problem: Some(Problem::Missing) },
        }
    }
}

impl Problem {
    pub(super) fn notice(self, first: &Path, others: usize) -> Notice {
        let files = match others {
            0 => first.display().to_string(),
            _ => format!("{} and {others} more", first.display()),
        };
        let remedy = "pass --source-dir or --path-map";
        Notice::Warning(match self {
            Self::StandIn => {
                return Notice::Advice(format!(
                    "No source for {files}, so the lcov file names blank stand-ins: {remedy}."
                ));
            }
            Self::Missing => format!("no source for {files}, which genhtml needs: {remedy}"),
            Self::TooShort => format!(
                "lines past the end of {files} are left out of the lcov file: was the source changed after \
                 the build?"
            ),
            Self::Unnameable => {
                format!("lcov cannot hold a path with a line break, so it lacks {}", files.escape_debug())
            }
        })
    }
}

fn count_lines(text: &[u8]) -> u32 {
    // Sums of one byte let the compiler count many at once.
    let in_chunk = |chunk: &[u8]| chunk.iter().map(|&byte| u8::from(byte == b'\n')).sum::<u8>();
    let breaks: usize = text.chunks(128).map(|chunk| usize::from(in_chunk(chunk))).sum();
    let lines = breaks + usize::from(text.last().is_some_and(|&last| last != b'\n'));
    lines.try_into().unwrap_or(u32::MAX)
}

/// A file of at least `lines` empty lines, whose path ends as `path` does.
fn stand_in(path: &Path, lines: u32, cache_dir: &Path) -> io::Result<PathBuf> {
    let mut blank = std::path::absolute(cache_dir)?.join("missing-sources");
    blank.extend(path.components().filter_map(|part| match part {
        Component::Normal(name) => Some(name),
        Component::ParentDir => Some("_".as_ref()),
        _ => None,
    }));
    if fs::metadata(&blank).is_ok_and(|known| known.is_file() && known.len() >= lines.into()) {
        return Ok(blank);
    }
    let folder = blank.with_file_name("");
    fs::create_dir_all(&folder)?;
    let mut partial = tempfile::NamedTempFile::new_in(folder)?;
    partial.write_all(&vec![b'\n'; lines as usize])?;
    partial.persist(&blank)?;
    Ok(blank)
}
