//! All that a run took from the host: its setting, its standard input and its files.
//!
//! Given to another run in place of the host's, they make it the same run.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::driver::Driver;
use super::request::Setting;
use super::streams::{Streams, Transcript};
use crate::files::{HostLog, HostRecord};

/// Its serde form is stored. Whoever changes that adds a version to the formats that hold it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Inputs {
    setting: Setting,
    input_file: Option<(OsString, u64)>,
    input: Arc<Vec<Vec<u8>>>,
    files: Arc<HostRecord>,
    /// Where the copies of the files are.
    #[serde(skip)]
    folder: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum InputsError {
    #[error("cannot keep a copy of {path:?} in {folder:?}: {cause}")]
    Keep { path: PathBuf, folder: PathBuf, cause: io::Error },
    #[error("the copy of {path:?} in {folder:?} is missing or damaged")]
    Lost { path: PathBuf, folder: PathBuf },
}

impl Inputs {
    /// The driver must have a transcript.
    pub(super) fn of(driver: &Driver) -> Self {
        let transcript = driver.streams.transcript.as_ref().expect("the run is probed");
        Self {
            setting: driver.setting.clone(),
            input_file: transcript.input_file.clone(),
            input: transcript.input.clone(),
            files: Arc::new(driver.files.view.host_record().expect("a probed run notes its files")),
            folder: driver.options.inputs.as_ref().map(|given| given.folder.clone()).unwrap_or_default(),
        }
    }

    pub(super) fn supply(&self, mut transcript: Transcript) -> (Setting, HostLog, Streams) {
        transcript.input_file.clone_from(&self.input_file);
        (transcript.input, transcript.is_closed) = (self.input.clone(), true);
        let log = HostLog::Replaying(self.files.clone(), self.folder.as_path().into());
        (self.setting.clone(), log, Streams::transcribed(transcript))
    }

    /// See [`Options::clock`](super::Options::clock).
    pub fn clock(&self) -> u64 {
        self.setting.clock
    }

    /// Copies the files that were read into `folder`, which runs read them from afterwards.
    pub fn keep_files(&mut self, folder: &Path) -> Result<(), InputsError> {
        self.folder = folder.to_owned();
        let kept = Arc::make_mut(&mut self.files).keep(folder);
        kept.map_err(|(path, cause)| InputsError::Keep { path, folder: folder.to_owned(), cause })
    }

    /// Tells inputs that were read back where [`keep_files`](Self::keep_files) put the copies.
    pub fn find_files(&mut self, folder: &Path) -> Result<(), InputsError> {
        self.folder = folder.to_owned();
        self.files
            .lost_copy(folder)
            .map_or(Ok(()), |path| Err(InputsError::Lost { path, folder: folder.to_owned() }))
    }

    /// The files that were read, and are no longer the same on the host.
    pub fn changed_files(&self) -> Vec<PathBuf> {
        self.files.changed_files()
    }

    /// A hash of all but the attributes of files, which change for many reasons and seldom matter.
    pub fn digest(&self) -> [u8; 32] {
        let mut hasher = blake3::Hasher::new();
        postcard::to_io(&(&self.setting, &self.input_file, &self.input), &mut hasher)
            .expect("a hasher takes all");
        self.files.hash_content(&mut hasher);
        hasher.finalize().into()
    }
}
