//! The piece for one source file: its text, and the counts of its lines, functions and branches.

use std::borrow::Cow;
use std::fs;
use std::path::Path;

use serde::Serialize;

use crate::coverage::FileCoverage;

/// Debug info can name any file. A browser could not show a larger one anyway.
const MAX_SIZE: u64 = 16 << 20;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SourcePiece<'a> {
    path: Cow<'a, str>,
    text: Option<String>,
    /// Why there is no text.
    problem: Option<String>,
    is_changed: bool,
    has_details: bool,
    before: Option<&'a [u32]>,
    lines: Vec<(u32, u64)>,
    patched: Vec<u32>,
    functions: Vec<(u32, Cow<'a, str>, u64, u8)>,
    branches: Vec<(u32, u64, u64)>,
}

pub(super) fn piece<'a>(
    file: &'a FileCoverage,
    has_details: bool,
    before: Option<&'a [u32]>,
) -> SourcePiece<'a> {
    let text = if file.exists { read_source(&file.path) } else { Err("it was not found".to_owned()) };
    let functions = file.functions.iter();
    SourcePiece {
        path: file.path.to_string_lossy(),
        problem: text.as_ref().err().cloned(),
        text: text.ok(),
        is_changed: file.is_changed,
        has_details,
        before,
        lines: file.lines.iter().map(|line| (line.line, line.count)).collect(),
        patched: file.lines.iter().filter(|line| line.is_patched).map(|line| line.line).collect(),
        functions: functions
            .map(|it| (it.line, symbols::demangle(&it.name), it.count, it.is_hit.into()))
            .collect(),
        branches: file.branches.iter().map(|branch| (branch.line, branch.taken, branch.not_taken)).collect(),
    }
}

/// The error says why it cannot be shown.
pub fn read_source(path: &Path) -> Result<String, String> {
    let metadata = fs::metadata(path).map_err(|error| error.to_string())?;
    // The files of /proc claim to be empty, and some never end.
    if !metadata.is_file() || metadata.len() == 0 {
        return Err("it is empty, or not a regular file".to_owned());
    }
    if metadata.len() > MAX_SIZE {
        return Err(format!("it is over {} MiB", MAX_SIZE >> 20));
    }
    let bytes = fs::read(path).map_err(|error| error.to_string())?;
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    // What is not UTF-8 is most often Latin-1.
    Ok(str::from_utf8(bytes).map_or_else(|_| bytes.iter().copied().map(char::from).collect(), str::to_owned))
}
