//! The folder of snapshots, which any number of runs share.
//!
//! A file appears by a rename and never changes, so it stays good for whoever has it mapped.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::file::Key;

const CAPACITY: u64 = 2 << 30;

fn path(folder: &Path, key: Key) -> PathBuf {
    folder.join(&blake3::Hash::from(key).to_hex()[..32])
}

pub(super) fn open(folder: &Path, key: Key) -> Option<File> {
    let file = File::open(path(folder, key)).ok()?;
    // This marks it as used, if the folder is ours.
    let _ = file.set_modified(SystemTime::now());
    Some(file)
}

/// Nothing is synced: after a crash, the checksum tells.
pub(super) fn add(folder: &Path, key: Key, write: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let draft = tempfile::NamedTempFile::new_in(folder)?;
    write(draft.as_file())?;
    draft.persist(path(folder, key))?;
    trim(folder, CAPACITY)
}

/// Deletes the least recently used files, but never the latest.
fn trim(folder: &Path, capacity: u64) -> io::Result<()> {
    let describe = |entry: fs::DirEntry| {
        let metadata = entry.metadata().ok()?;
        Some((Reverse(metadata.modified().ok()?), metadata.len(), entry.path()))
    };
    let mut files: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(describe).collect();
    files.sort();
    let mut total = 0;
    for (index, (_, length, path)) in files.into_iter().enumerate() {
        total += length;
        if total > capacity && index != 0 {
            // Another run may have been quicker.
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_least_recently_used_go_first() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        for number in 1..=3 {
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(number.into());
            add(folder, [number; 32], |file| file.set_len(100).and_then(|()| file.set_modified(time)))
                .unwrap();
        }
        open(folder, [1; 32]).unwrap();
        let kept = || [1, 2, 3].map(|number| path(folder, [number; 32]).exists());

        trim(folder, 250).unwrap();
        assert_eq!(kept(), [true, false, true]);
        trim(folder, 50).unwrap();
        assert_eq!(kept(), [true, false, false]);
    }
}
