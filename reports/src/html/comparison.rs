//! What the report of one run or phase adds to show how it differs from another.

use std::ffi::OsStr;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use crate::Report;
use crate::coverage::FileCoverage;

pub(super) struct Comparison<'a> {
    names: &'a [String; 2],
    /// By path, the lines that ran on the first side.
    before: FxHashMap<&'a OsStr, Vec<u32>>,
}

fn hit_lines(file: &FileCoverage) -> Vec<u32> {
    file.lines.iter().filter(|line| line.count > 0).map(|line| line.line).collect()
}

impl<'a> Comparison<'a> {
    pub(super) fn new(before: &'a Report, names: &'a [String; 2]) -> Self {
        let files = before.coverage.files.iter();
        Self { names, before: files.map(|file| (file.path.as_os_str(), hit_lines(file))).collect() }
    }

    pub(super) fn before(&self, file: &FileCoverage) -> &[u32] {
        self.before.get(file.path.as_os_str()).map_or(&[], Vec::as_slice)
    }

    /// For each file that differs: its number, or its path if `after` lacks it, and each side's own lines.
    pub(super) fn summary(&self, after: &Report) -> Value {
        let only =
            |own: &[u32], other: &[u32]| own.iter().filter(|it| other.binary_search(it).is_err()).count();
        let mut unmatched = self.before.clone();
        let mut files = Vec::new();
        for (number, file) in after.coverage.files.iter().enumerate() {
            let (before, after) =
                (unmatched.remove(file.path.as_os_str()).unwrap_or_default(), hit_lines(file));
            files.push((json!(number), only(&before, &after), only(&after, &before)));
        }
        let mut unmatched: Vec<_> = unmatched.into_iter().collect();
        unmatched.sort();
        files.extend(
            unmatched.into_iter().map(|(path, lines)| (json!(path.to_string_lossy()), lines.len(), 0)),
        );
        files.retain(|(_, before, after)| before + after > 0);
        json!({"names": self.names, "files": files})
    }
}
