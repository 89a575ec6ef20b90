//! Modules: files that a kernel is given, each with a line of text. A recording keeps them as one blob.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub(super) struct Module<'a> {
    pub(super) text: &'a [u8],
    pub(super) content: &'a [u8],
}

/// Takes one file's path, or QEMU's `FILE ARGUMENTS,FILE ARGUMENTS`.
pub(crate) fn pack_modules(list: &Path) -> Result<Vec<u8>, (PathBuf, io::Error)> {
    let (is_one_file, whole) = (list.exists(), list.as_os_str().as_bytes());
    let mut packed = Vec::new();
    for text in if is_one_file { vec![whole.to_vec()] } else { split(whole) } {
        let name = text.split(|&byte| byte == b' ' && !is_one_file).next().unwrap_or_default();
        let path = Path::new(OsStr::from_bytes(name));
        let content = symbols::FileBytes::map(path).map_err(|cause| (path.to_owned(), cause))?;
        for part in [&text[..], &content] {
            packed.extend((part.len() as u64).to_le_bytes());
            packed.extend(part);
        }
    }
    Ok(packed)
}

/// Two commas stand for one.
fn split(mut list: &[u8]) -> Vec<Vec<u8>> {
    let (mut texts, mut text) = (Vec::new(), Vec::new());
    loop {
        match list {
            [] => return texts.into_iter().chain([text]).collect(),
            [byte @ b',', b',', rest @ ..] | [byte @ (..b',' | b'-'..), rest @ ..] => {
                text.push(*byte);
                list = rest;
            }
            [b',', rest @ ..] => {
                texts.push(std::mem::take(&mut text));
                list = rest;
            }
        }
    }
}

pub(super) fn unpack(mut packed: &[u8]) -> Vec<Module<'_>> {
    let mut next = move || {
        let (length, rest) = packed.split_first_chunk()?;
        let part;
        (part, packed) = rest.split_at_checked(usize::try_from(u64::from_le_bytes(*length)).ok()?)?;
        Some(part)
    };
    std::iter::from_fn(|| Some(Module { text: next()?, content: next()? })).collect()
}
