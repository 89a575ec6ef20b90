//! The bytes of a file, mapped or in memory, behind one type that is cheap to clone.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

#[derive(Clone)]
pub struct FileBytes(Arc<dyn AsRef<[u8]> + Send + Sync>);

impl FileBytes {
    /// Maps a file, so that only the pages that are read cost time and memory.
    ///
    /// The file must not be written in place or truncated while the bytes are in use: the first would
    /// change them, the second ends the process with SIGBUS. Replacing or deleting it is harmless.
    #[expect(unsafe_code, reason = "reading 600 MB of debug info to use a few pages is too slow")]
    pub fn map(path: &Path) -> io::Result<Self> {
        // Opening a FIFO would block.
        if !path.metadata()?.is_file() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
        }
        // SAFETY: the mapping is read-only, and the caller picks files that are replaced rather than
        // rewritten: cache entries, installed packages and linker output.
        let mapping = unsafe { memmap2::Mmap::map(&File::open(path)?) }?;
        Ok(Self::new(mapping))
    }

    pub fn new(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self(Arc::new(bytes))
    }
}

impl Deref for FileBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        (*self.0).as_ref()
    }
}

impl AsRef<[u8]> for FileBytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

/// All of a file or a pipe, unless it has more than `mebibytes`, as /dev/zero has.
pub fn read_at_most(path: &Path, mebibytes: u64) -> io::Result<Vec<u8>> {
    let (file, limit, mut bytes) = (File::open(path)?, mebibytes << 20, Vec::new());
    let is_small =
        file.metadata()?.len() <= limit && file.take(limit + 1).read_to_end(&mut bytes)? as u64 <= limit;
    let too_large =
        || io::Error::new(io::ErrorKind::FileTooLarge, format!("it is over the limit of {mebibytes} MiB"));
    is_small.then_some(bytes).ok_or_else(too_large)
}
