//! An image file, with its chain of backing files.

use std::fs::{self, File, TryLockError};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::layer::BLOCK;
use super::qcow2::{self, Qcow2};
use super::{DiskError, Result, at_most};

/// Far more than any real chain. It ends one that is a loop.
const MOST_BACKING_FILES: usize = 64;

const CONVERT: &str = "convert it with `qemu-img convert -O qcow2`";
const UNPACK: &str = "unpack it first";
/// What would otherwise pass for a raw image: the offset of a signature, the signature, what it is of, and the remedy.
const OTHER_FORMATS: [(usize, &[u8], &str, &str); 9] = [
    (0, b"KDMV", "a VMDK image", CONVERT),
    (0, b"# Disk DescriptorFile", "a VMDK image", CONVERT),
    (0, b"vhdxfile", "a VHDX image", CONVERT),
    (0, b"conectix", "a VHD image", CONVERT),
    (0, b"QED\0", "a QED image", CONVERT),
    (64, b"\x7f\x10\xda\xbe", "a VDI image", CONVERT),
    (0, b"\xfd7zXZ\0", "compressed with xz", UNPACK),
    (0, b"\x1f\x8b\x08\x08", "compressed with gzip", UNPACK),
    (0, b"\x28\xb5\x2f\xfd", "compressed with zstd", UNPACK),
];

/// Gives the disk's bytes from an offset on.
pub(super) type Source<'a> = &'a dyn Fn(u64, &mut [u8]) -> Result;

pub(super) struct Image {
    file: ImageFile,
    /// A raw image has none.
    qcow2: Option<Qcow2>,
    backing: Option<Box<Image>>,
}

impl Image {
    pub(super) fn open(path: &Path, is_written: bool, backing_dirs: &[PathBuf]) -> Result<Self> {
        let image = Self::of(ImageFile::open(path, is_written)?, None, backing_dirs, 0)?;
        image.qcow2.iter().filter(|_| is_written).try_for_each(|it| it.check_writable(&image.file))?;
        Ok(image)
    }

    /// `format` is what the image above says that it has.
    fn of(file: ImageFile, format: Option<&[u8]>, backing_dirs: &[PathBuf], depth: usize) -> Result<Self> {
        let mut start = [0; 128];
        file.read_padded(0, &mut start)?;
        if format == Some(b"raw") || format.is_none() && !start.starts_with(qcow2::MAGIC) {
            let other = OTHER_FORMATS.iter().find(|(at, signature, ..)| start[*at..].starts_with(signature));
            return match other.filter(|_| format.is_none()) {
                Some(&(_, _, what, remedy)) => Err(DiskError::NotAnImage { path: file.path, what, remedy }),
                None => Ok(Self { file, qcow2: None, backing: None }),
            };
        }
        let qcow2 = Qcow2::open(&file)?;
        let backing = match qcow2.backing() {
            None => None,
            Some(_) if depth == MOST_BACKING_FILES => {
                return Err(file.damaged("its backing files form a loop"));
            }
            Some((name, format)) => {
                let found = ImageFile::open(&find_backing(&file.path, name, backing_dirs)?, false)?;
                Some(Box::new(Self::of(found, format, backing_dirs, depth + 1)?))
            }
        };
        Ok(Self { file, qcow2: Some(qcow2), backing })
    }

    pub(super) fn path(&self) -> &Path {
        &self.file.path
    }

    pub(super) fn size(&self) -> u64 {
        self.qcow2.as_ref().map_or(self.file.length, Qcow2::size)
    }

    /// Beyond the end there are zeros.
    pub(super) fn read(&self, offset: u64, bytes: &mut [u8]) -> Result {
        let (bytes, beyond) = bytes.split_at_mut(at_most(self.size().saturating_sub(offset), bytes.len()));
        beyond.fill(0);
        match &self.qcow2 {
            Some(qcow2) => qcow2.read(&self.file, self.backing.as_deref(), offset, bytes),
            None => self.file.read(offset, bytes),
        }
    }

    /// A guest that saw two versions of an image would run as on no real disk.
    pub(super) fn check_unchanged(&self) -> Result {
        if ImageFile::stamp_of(&self.file.file) != self.file.stamp {
            return Err(DiskError::Changed(self.file.path.clone()));
        }
        self.backing.as_deref().map_or(Ok(()), Self::check_unchanged)
    }

    /// Writes the blocks at these offsets, which are in order.
    pub(super) fn store(&self, blocks: &[u64], source: Source) -> Result {
        self.check_unchanged()?;
        if let Some(qcow2) = &self.qcow2 {
            qcow2.store(&self.file, blocks, source)?;
        } else {
            let mut block = [0; BLOCK];
            for &offset in blocks {
                source(offset, &mut block)?;
                // The next run would then open whichever file beside it the guest has named.
                if offset == 0 && block.starts_with(qcow2::MAGIC) {
                    return Err(DiskError::Disguised(self.file.path.clone()));
                }
                self.file.write(offset, &block[..at_most(self.size() - offset, BLOCK)])?;
            }
        }
        self.file.sync()
    }
}

/// An image may come from anyone, and must not bring a guest the host's other files.
fn find_backing(image: &Path, name: &Path, backing_dirs: &[PathBuf]) -> Result<PathBuf> {
    let real = |path: &Path| path.canonicalize().ok();
    let folder_of = |path: PathBuf| real(path.parent()?);
    // The image may be a link.
    let beside: Vec<_> =
        [std::path::absolute(image).ok(), real(image)].into_iter().flatten().filter_map(folder_of).collect();
    let named: Vec<_> = backing_dirs.iter().filter_map(|folder| real(folder)).collect();
    let is_allowed = |path: &PathBuf| {
        path.is_file()
            && (beside.iter().any(|folder| path.parent() == Some(folder))
                || named.iter().any(|folder| path.starts_with(folder)))
    };
    let moved = named.iter().filter_map(|folder| Some(folder.join(name.file_name()?)));
    let candidates = beside.iter().map(|folder| folder.join(name)).chain(moved);
    let found = candidates.filter_map(|path| real(&path)).find(is_allowed);
    found.ok_or_else(|| DiskError::Backing { path: image.to_owned(), name: name.to_owned() })
}

pub(super) struct ImageFile {
    pub(super) path: PathBuf,
    /// When it was opened.
    pub(super) length: u64,
    file: File,
    stamp: Option<(u64, SystemTime)>,
}

impl ImageFile {
    fn open(path: &Path, is_written: bool) -> Result<Self> {
        let failed = |cause| DiskError::Io { action: "open", path: path.to_owned(), cause };
        let refuse = |what| DiskError::NotAnImage {
            path: path.to_owned(),
            what,
            remedy: "make one with `mkfs.ext4 -d`",
        };
        // Before it is opened, which for a FIFO would wait.
        let kind = fs::metadata(path).map_err(failed)?.file_type();
        if !kind.is_file() && !kind.is_block_device() {
            return Err(refuse(if kind.is_dir() { "a folder" } else { "a special file" }));
        }
        let mut file = File::options().read(true).write(is_written).open(path).map_err(failed)?;
        if let Err(TryLockError::WouldBlock) =
            if is_written { file.try_lock() } else { file.try_lock_shared() }
        {
            return Err(DiskError::InUse(path.to_owned()));
        }
        match file.seek(SeekFrom::End(0)).map_err(failed)? {
            0 => Err(refuse("empty")),
            length => Ok(Self { path: path.to_owned(), length, stamp: Self::stamp_of(&file), file }),
        }
    }

    fn stamp_of(file: &File) -> Option<(u64, SystemTime)> {
        file.metadata().ok().and_then(|it| Some((it.len(), it.modified().ok()?)))
    }

    pub(super) fn damaged(&self, problem: impl Into<String>) -> DiskError {
        DiskError::Damaged { path: self.path.clone(), problem: problem.into() }
    }

    pub(super) fn read(&self, offset: u64, bytes: &mut [u8]) -> Result {
        self.file.read_exact_at(bytes, offset).map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => {
                let end = offset + bytes.len() as u64;
                self.damaged(format!("it refers to byte {end}, and is cut short at {}", self.length))
            }
            _ => self.failed("read", cause),
        })
    }

    /// With zeros beyond the end of the file.
    pub(super) fn read_padded(&self, offset: u64, bytes: &mut [u8]) -> Result {
        let (bytes, beyond) = bytes.split_at_mut(at_most(self.length.saturating_sub(offset), bytes.len()));
        beyond.fill(0);
        self.read(offset, bytes)
    }

    pub(super) fn read_u64(&self, offset: u64) -> Result<u64> {
        let mut bytes = [0; 8];
        self.read(offset, &mut bytes).map(|()| u64::from_be_bytes(bytes))
    }

    pub(super) fn write(&self, offset: u64, bytes: &[u8]) -> Result {
        self.file.write_all_at(bytes, offset).map_err(|cause| self.failed("write", cause))
    }

    pub(super) fn sync(&self) -> Result {
        self.file.sync_data().map_err(|cause| self.failed("write", cause))
    }

    fn failed(&self, action: &'static str, cause: io::Error) -> DiskError {
        DiskError::Io { action, path: self.path.clone(), cause }
    }
}
