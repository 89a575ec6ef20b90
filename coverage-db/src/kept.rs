//! Files that are kept by their content: executed code, and the parts of recordings.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::database::FILES;
use crate::{ContentHash, Database, Error, Run, RunInfo};

/// Links from the identity of a large file of the host to its hash, so that it is not read for each run.
const HASHES: &str = "hashes";

impl Database {
    /// Keeps a copy, once however many runs need it.
    pub fn keep(&self, content: &[u8]) -> Result<ContentHash, Error> {
        let hash = ContentHash::of(content);
        let path = self.kept_path(hash);
        if !has_content(&path, content) {
            let mut draft = self.new_draft()?;
            (draft.write_all(content).and_then(|()| draft.persist(&path).map_err(|failure| failure.error)))
                .map_err(Error::io("write", &path))?;
        }
        Ok(hash)
    }

    pub fn keep_draft(&self, draft: NamedTempFile) -> Result<ContentHash, Error> {
        let hash = ContentHash::of_file(draft.path()).map_err(Error::io("read", draft.path()))?;
        let path = self.kept_path(hash);
        draft.persist(&path).map(|_| hash).map_err(|failure| Error::io("write", &path)(failure.error))
    }

    /// Likewise for a file of the host. One that was kept before, and has not changed since, is not read.
    pub fn keep_file(&self, path: &Path) -> Result<ContentHash, Error> {
        let size = |path: &Path| fs::metadata(path).map(|file| file.len()).ok();
        let link = self.hash_link(path).map_err(Error::io("read", path))?;
        if let Some(hash) = linked_hash(&link).filter(|&hash| size(&self.kept_path(hash)) == size(path)) {
            return Ok(hash);
        }
        let draft = self.new_draft()?;
        File::open(path)
            .and_then(|mut file| io::copy(&mut file, &mut draft.as_file()))
            .map_err(Error::io("copy", path))?;
        let hash = self.keep_draft(draft)?;
        let _ = fs::create_dir_all(self.folder().join(HASHES)).and_then(|()| symlink(hash.to_string(), link));
        Ok(hash)
    }

    /// Whether a file of the host has that content.
    pub fn has_kept(&self, path: &Path, hash: ContentHash) -> bool {
        self.hash_link(path)
            .is_ok_and(|link| linked_hash(&link).or_else(|| ContentHash::of_file(path).ok()) == Some(hash))
    }

    fn hash_link(&self, path: &Path) -> io::Result<PathBuf> {
        let file = fs::metadata(path)?;
        let identity =
            (path, file.ino(), file.len(), file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec());
        Ok(self.folder().join(HASHES).join(ContentHash::of(format!("{identity:?}").as_bytes()).to_string()))
    }

    /// Where a copy is. Whoever reads it checks the hash.
    pub fn kept_path(&self, hash: ContentHash) -> PathBuf {
        self.folder().join(FILES).join(hash.to_string())
    }

    /// The error ends a sentence about the copy.
    pub fn verify_kept(&self, hash: ContentHash) -> Result<(), String> {
        match ContentHash::of_file(&self.kept_path(hash)) {
            Ok(found) if found == hash => Ok(()),
            Ok(_) => Err("is cut short or changed".to_owned()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err("is missing".to_owned()),
            Err(error) => Err(format!("cannot be read ({error})")),
        }
    }

    /// Keeps the list of a recording's parts, and returns what goes into [`RunInfo::recording`].
    pub fn keep_recording(
        &self,
        tape: ContentHash,
        others: BTreeSet<ContentHash>,
    ) -> Result<ContentHash, Error> {
        self.keep(&[tape].into_iter().chain(others).flat_map(|hash| hash.0).collect::<Vec<_>>())
    }

    /// The tape comes first. There are none if the list of them is lost.
    pub fn recording_parts(&self, info: &RunInfo) -> Vec<ContentHash> {
        let list = info
            .recording
            .and_then(|hash| fs::read(self.kept_path(hash)).ok().filter(|it| ContentHash::of(it) == hash));
        list.unwrap_or_default().as_chunks().0.iter().map(|&hash| ContentHash(hash)).collect()
    }

    /// The copies that a run needs, each with what to call it.
    pub(crate) fn copies_of(&self, run: &Run) -> Vec<(ContentHash, String)> {
        let parts = run.info.recording.into_iter().chain(self.recording_parts(&run.info));
        let parts = parts.map(|hash| (hash, format!("a part of the recording of run {}", run.number)));
        parts.chain(run.modules.values().filter_map(|it| Some((it.content?, it.name.clone())))).collect()
    }
}

fn linked_hash(link: &Path) -> Option<ContentHash> {
    fs::read_link(link).ok()?.into_os_string().into_string().ok()?.try_into().ok()
}

fn has_content(path: &Path, content: &[u8]) -> bool {
    let Ok(mut file) = File::open(path) else { return false };
    let mut buffer = vec![0; content.len().clamp(1, 128 << 10)];
    file.metadata().is_ok_and(|metadata| metadata.len() == content.len() as u64)
        && content.chunks(buffer.len()).all(|expected| {
            let found = &mut buffer[..expected.len()];
            file.read_exact(found).is_ok() && found == expected
        })
}
