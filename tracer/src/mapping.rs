//! Anonymous host memory that costs nothing until it is touched.

use std::fs::File;
use std::io;
use std::ops::{Deref, DerefMut, Range};
use std::os::fd::AsRawFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use crate::address::PAGE_SIZE;

const HUGE_PAGE: usize = 2 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rights {
    Read = libc::PROT_READ as isize,
    Write = (libc::PROT_READ | libc::PROT_WRITE) as isize,
}

/// A zero-filled region, unmapped on drop.
pub(crate) struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping is plain memory with one owner, like a `Box<[u8]>`.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub(crate) fn data(len: usize) -> io::Result<Self> {
        Self::new(len, Rights::Write as i32, 0)
    }

    /// Memory below 2 GiB, which generated code can address with a displacement alone.
    pub(crate) fn low(len: usize) -> io::Result<Self> {
        Self::new(len, Rights::Write as i32, libc::MAP_32BIT)
    }

    pub(crate) fn code(len: usize) -> io::Result<Self> {
        Self::new(len, Rights::Write as i32 | libc::PROT_EXEC, 0)
    }

    /// Addresses at which every access traps. Its bytes must not be borrowed.
    pub(crate) fn reserve(len: usize) -> io::Result<Self> {
        Self::new(len, libc::PROT_NONE, 0)
    }

    /// The same, at exactly that address.
    pub(crate) fn reserve_at(address: u64, len: usize) -> io::Result<Self> {
        let mapping = Self::near(address, len, libc::PROT_NONE, 0)?;
        if mapping.address() == address { Ok(mapping) } else { Err(io::ErrorKind::AddrInUse.into()) }
    }

    fn new(len: usize, protection: i32, flags: i32) -> io::Result<Self> {
        Self::near(0, len, protection, flags)
    }

    fn near(hint: u64, len: usize, protection: i32, flags: i32) -> io::Result<Self> {
        let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new anonymous mapping at an address of the kernel's choice aliases nothing.
        let start =
            unsafe { libc::mmap(ptr::without_provenance_mut(hint as usize), len, protection, flags, -1, 0) };
        match NonNull::new(start.cast()) {
            Some(pointer) if start != libc::MAP_FAILED => Ok(Self { start: pointer, len }),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Maps something else over whole pages.
    fn replace(
        &mut self,
        part: Range<usize>,
        protection: i32,
        flags: i32,
        file: Option<(&File, u64)>,
    ) -> io::Result<()> {
        assert!(part.start <= part.end && part.end <= self.len);
        let (descriptor, offset) =
            file.map_or((-1, 0), |(file, offset)| (file.as_raw_fd(), offset.cast_signed()));
        let flags = flags
            | libc::MAP_FIXED
            | libc::MAP_NORESERVE
            | if file.is_none() { libc::MAP_ANONYMOUS } else { 0 };
        // SAFETY: the pages are within this mapping, which is borrowed exclusively.
        let start = unsafe {
            libc::mmap(self.start().add(part.start).cast(), part.len(), protection, flags, descriptor, offset)
        };
        if start == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(()) }
    }

    /// Replaces whole pages with a private copy of a file's. After an error, only dropping is left to do.
    pub(crate) fn map_file(&mut self, part: Range<usize>, file: &File, offset: u64) -> io::Result<()> {
        self.replace(part, Rights::Write as i32, libc::MAP_PRIVATE, Some((file, offset)))
    }

    /// Replaces whole pages with a file's own.
    pub(crate) fn share_file(
        &mut self,
        part: Range<usize>,
        file: &File,
        offset: u64,
        rights: Rights,
        at_once: bool,
    ) -> io::Result<()> {
        let flags = libc::MAP_SHARED | if at_once { libc::MAP_POPULATE } else { 0 };
        self.replace(part, rights as i32, flags, Some((file, offset)))
    }

    /// Turns whole pages of a reservation into zeros.
    pub(crate) fn make_usable(&mut self, part: Range<usize>) -> io::Result<()> {
        self.replace(part, Rights::Write as i32, libc::MAP_PRIVATE, None)
    }

    pub(crate) fn reserve_again(&mut self, part: Range<usize>) -> io::Result<()> {
        self.replace(part, libc::PROT_NONE, libc::MAP_PRIVATE, None)
    }

    /// Asks for huge pages. The host may decline, which only costs speed.
    pub(crate) fn prefer_huge_pages(&self) {
        if self.len >= HUGE_PAGE {
            // SAFETY: the range is this mapping, and the advice changes none of its contents.
            unsafe { libc::madvise(self.start().cast(), self.len, libc::MADV_HUGEPAGE) };
        }
    }

    pub(crate) fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub(crate) fn address(&self) -> u64 {
        self.start() as u64
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the region is mapped for as long as `self` lives. Generated code writes to it only
        // while the machine is mutably borrowed.
        unsafe { std::slice::from_raw_parts(self.start(), self.len) }
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `bytes`, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.len) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the region that `new` mapped, and no borrow of it outlives `self`.
        unsafe { libc::munmap(self.start().cast(), self.len) };
    }
}

/// One typed part of a mapping, owned like a `Box`. Generated code needs the parts at fixed distances
/// from each other, while in Rust each belongs to a different module.
pub(crate) struct Region<T> {
    pointer: NonNull<T>,
    _mapping: Arc<Mapping>,
}

// SAFETY: a region is the only Rust handle on its bytes.
unsafe impl<T: Send> Send for Region<T> {}

impl<T> Region<T> {
    /// # Safety
    ///
    /// All zeros must be a valid `T`, and no other region may overlap this one.
    pub(crate) unsafe fn at(mapping: &Arc<Mapping>, offset: usize) -> Self {
        assert!(offset + size_of::<T>() <= mapping.len && offset.is_multiple_of(align_of::<T>()));
        // SAFETY: the offset is within the mapping.
        Self { pointer: unsafe { mapping.start.add(offset) }.cast(), _mapping: Arc::clone(mapping) }
    }
}

impl<T> Deref for Region<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the mapping is alive, and generated code never runs while a borrow is.
        unsafe { self.pointer.as_ref() }
    }
}

impl<T> DerefMut for Region<T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as for `deref`, and `self` is borrowed exclusively.
        unsafe { self.pointer.as_mut() }
    }
}

/// Reserved pages that can be made readable one by one. They only ever hold zeros.
pub(crate) struct Guard {
    mapping: Arc<Mapping>,
    /// Where page 0 would be, and which pages there are.
    offset: usize,
    pages: Range<usize>,
}

impl Guard {
    /// # Safety
    ///
    /// Nothing else may use those pages of the mapping.
    pub(crate) unsafe fn at(mapping: &Arc<Mapping>, offset: usize, pages: Range<usize>) -> Self {
        assert!(offset + pages.end * PAGE_SIZE as usize <= mapping.len);
        Self { mapping: Arc::clone(mapping), offset, pages }
    }

    fn protect(&mut self, pages: Range<usize>, protection: i32) -> io::Result<()> {
        assert!(self.pages.start <= pages.start && pages.end <= self.pages.end);
        let start = self.mapping.start().wrapping_add(self.offset + pages.start * PAGE_SIZE as usize);
        // SAFETY: the pages are this guard's alone, and Rust never reads them.
        let result = unsafe { libc::mprotect(start.cast(), pages.len() * PAGE_SIZE as usize, protection) };
        if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    pub(crate) fn open(&mut self, page: usize) -> io::Result<()> {
        self.protect(page..page + 1, libc::PROT_READ)
    }

    pub(crate) fn close(&mut self) {
        self.protect(self.pages.clone(), libc::PROT_NONE).expect("joining mappings needs no memory");
    }
}
