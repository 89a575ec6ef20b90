//! Showing guest RAM at a second host address.
//!
//! RAM starts out private, which is quick to restore and gets huge pages. Only shared memory can be
//! mapped twice, so a chunk moves into a memory file when one of its frames is first wanted.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::FromRawFd;
use std::os::unix::fs::FileExt;

use super::{Frame, Ram};
use crate::address::PAGE_SIZE;
use crate::mapping::{Mapping, Rights};

const CHUNK: usize = 2 << 20;
const PAGE: usize = PAGE_SIZE as usize;

pub(super) struct SharedChunks {
    file: File,
    is_shared: Vec<bool>,
}

impl SharedChunks {
    fn new(size: u64) -> io::Result<Self> {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: both calls get valid pointers, and the new descriptor has no other owner.
        let file = unsafe {
            // Going past this limit would be a signal, not an error.
            if libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) != 0 || limit.rlim_cur < size {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            match libc::memfd_create(c"guest RAM".as_ptr(), libc::MFD_CLOEXEC) {
                -1 => return Err(io::Error::last_os_error()),
                descriptor => File::from_raw_fd(descriptor),
            }
        };
        file.set_len(size)?;
        Ok(Self { file, is_shared: vec![false; (size as usize).div_ceil(CHUNK)] })
    }

    fn share(&mut self, ram: &mut Mapping, chunk: usize) -> io::Result<()> {
        if self.is_shared[chunk] {
            return Ok(());
        }
        let bytes = chunk * CHUNK..ram.bytes().len().min((chunk + 1) * CHUNK);
        let has_data: Vec<_> =
            ram.bytes()[bytes.clone()].chunks(PAGE).map(|page| page != [0; PAGE]).collect();
        let mut start = bytes.start;
        for run in has_data.chunk_by(|one, next| one == next) {
            let end = start + run.len() * PAGE;
            if run[0] {
                self.file.write_all_at(&ram.bytes()[start..end], start as u64)?;
            }
            start = end;
        }
        ram.share_file(bytes.clone(), &self.file, bytes.start as u64, Rights::Write, false)?;
        self.is_shared[chunk] = true;
        Ok(())
    }
}

impl Ram {
    /// Maps the frames from `first` on at `place` in `target`.
    pub(crate) fn alias(
        &mut self,
        first: Frame,
        target: &mut Mapping,
        place: Range<usize>,
        rights: Rights,
    ) -> io::Result<()> {
        let shared = match &mut self.shared {
            Some(shared) => shared,
            none => none.insert(SharedChunks::new(self.size)?),
        };
        let start = first.0 as usize * PAGE;
        for chunk in start / CHUNK..(start + place.len()).div_ceil(CHUNK) {
            shared.share(&mut self.mapping, chunk)?;
        }
        target.share_file(place, &shared.file, start as u64, rights, true)
    }
}
