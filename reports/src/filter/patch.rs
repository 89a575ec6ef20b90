//! Reads a unified diff, as `git diff`, `git format-patch` and `diff -u` write it.
//!
//! A hunk is followed by its counts, so a line of content that looks like a header stays content.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::Error;

#[derive(Debug)]
pub struct Patch {
    pub(super) path: PathBuf,
    /// Those that gain lines.
    pub(super) files: Vec<PatchedFile>,
}

#[derive(Debug, PartialEq)]
pub(super) struct PatchedFile {
    /// As the patch spells it, with any `b/`.
    pub(super) name: PathBuf,
    /// Each with its number in the new file.
    pub(super) added: Vec<(u32, Vec<u8>)>,
}

impl Patch {
    pub fn read(path: &Path) -> Result<Patch, Error> {
        let bad = |cause| Error::BadPatch { path: path.to_owned(), cause };
        let text = symbols::read_at_most(path, 1024).map_err(|error| bad(error.to_string()))?;
        Ok(Patch { path: path.to_owned(), files: parse(&text).map_err(bad)? })
    }
}

/// Without a byte order mark or line ends.
pub(super) fn lines_of(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    fn bare(line: &[u8]) -> &[u8] {
        let end = line.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |last| last + 1);
        &line[..end]
    }
    without_bom(text).split_inclusive(|&byte| byte == b'\n').map(bare)
}

fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text)
}

fn parse(text: &[u8]) -> Result<Vec<PatchedFile>, String> {
    let mut files = Vec::<PatchedFile>::new();
    let mut is_diff = text.trim_ascii().is_empty();
    let mut lines = (1_u64..).zip(lines_of(text));
    while let Some((start, line)) = lines.next() {
        is_diff |= line.starts_with(b"diff --git ");
        if let Some(name) = line.strip_prefix(b"+++ ") {
            files.push(PatchedFile { name: file_name(name), added: Vec::new() });
        } else if line.starts_with(b"@@@ ") {
            return Err(format!("line {start} is from a merge's combined diff: compare with one parent"));
        } else if line.starts_with(b"@@ -") {
            let damaged = || format!("the hunk at line {start} is damaged or cut short: make the diff again");
            let (mut old, mut number, mut new) = hunk_header(line).ok_or_else(damaged)?;
            let file = files.last_mut().ok_or_else(damaged)?;
            is_diff = true;
            while old > 0 || new > 0 {
                let (_, line) = lines.next().ok_or_else(damaged)?;
                let (in_old, in_new) = match line.first() {
                    // Editors and mailers strip the space of an empty line.
                    Some(b' ') | None => (1, 1),
                    Some(b'-') => (1, 0),
                    Some(b'+') => {
                        file.added.push((number, without_bom(&line[1..]).to_vec()));
                        (0, 1)
                    }
                    Some(b'\\') => (0, 0),
                    Some(_) => return Err(damaged()),
                };
                (old, new) = old.checked_sub(in_old).zip(new.checked_sub(in_new)).ok_or_else(damaged)?;
                number = number.saturating_add(in_new);
            }
        }
    }
    if !is_diff {
        return Err("it is not a unified diff: make one with `git diff --no-color` or `diff -u`".to_owned());
    }
    files.retain(|file| !file.added.is_empty());
    Ok(files)
}

/// Of `@@ -A,B +C,D @@`: B, C and D.
fn hunk_header(line: &[u8]) -> Option<(u32, u32, u32)> {
    let mut words = line.split(|&byte| byte == b' ').skip(1);
    let mut range = |sign| {
        let range = str::from_utf8(words.next()?).ok()?.strip_prefix(sign)?;
        let (start, length) = range.split_once(',').unwrap_or((range, "1"));
        start.parse::<u32>().ok().zip(length.parse::<u32>().ok())
    };
    let ((_, old), (start, new)) = (range('-')?, range('+')?);
    Some((old, start, new))
}

/// A name ends at a tab, or is quoted as in C.
fn file_name(field: &[u8]) -> PathBuf {
    let Some(mut rest) = field.strip_prefix(b"\"") else {
        let name = field.split(|&byte| byte == b'\t').next().unwrap_or(field);
        return OsString::from_vec(name.trim_ascii_end().to_vec()).into();
    };
    let mut name = Vec::new();
    loop {
        let (byte, length) = match *rest {
            [] | [b'"', ..] => return OsString::from_vec(name).into(),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a & 7) << 6 | (b & 7) << 3 | c & 7, 4)
            }
            [b'\\', letter, ..] => {
                ((7..).zip(b"abtnvfr").find(|&(_, &it)| it == letter).map_or(letter, |(code, _)| code), 2)
            }
            [byte, ..] => (byte, 1),
        };
        name.push(byte);
        rest = &rest[length..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAIL: &str = "Subject: two files\n---\n a.c | 3\n\ndiff --git a/a.c b/a.c\n--- a/a.c\n+++ b/a.c\n\
                        @@ -3,3 +3,4 @@ int f()\n x\n--- old\n+++ new\n+@@ -1 +1 @@\n\n\
                        --- /dev/null\n+++ \"b/caf\\303\\251\\t\\\".c\"\n@@ -0,0 +1 @@\n+y\n\
                        \\ No newline at end of file\n--- a/gone.c\n+++ /dev/null\n@@ -1 +0,0 @@\n-z\n-- \n2.39\n";

    #[test]
    fn added_lines_get_their_new_numbers() {
        let expected = [
            PatchedFile {
                name: "b/a.c".into(),
                added: vec![(4, "++ new".into()), (5, "@@ -1 +1 @@".into())],
            },
            PatchedFile { name: "b/café\t\".c".into(), added: vec![(1, "y".into())] },
        ];
        assert_eq!(parse(MAIL.as_bytes()).unwrap(), expected);
        assert_eq!(parse(format!("\u{feff}{}", MAIL.replace('\n', "\r\n")).as_bytes()).unwrap(), expected);
        assert_eq!(parse(b"").unwrap(), []);
    }

    #[test]
    fn anything_else_is_refused() {
        let cut = &MAIL[..MAIL.find("+@@").unwrap()];
        for (text, cause) in [(cut, "line 8"), ("1c1\n< a\n---\n> b\n", "not a unified"), ("@@@ -1", "merge")]
        {
            assert!(parse(text.as_bytes()).unwrap_err().contains(cause), "{text}");
        }
    }
}
