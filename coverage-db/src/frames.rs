//! The container of a run file: a header, then frames that are compressed and checksummed one by one.
//!
//! Frames of different kinds interleave, so the writer holds only one open frame of each kind, and a
//! reader hops over the kinds that it does not need. A frame's checksum also covers the file's header
//! and the frame's position, so that no frame can be dropped, moved or taken from another run unseen.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::error::{Error, Malformed};
use crate::model::RunIdentity;

const MAGIC: &[u8; 12] = b"ringcov run\n";
pub(crate) const VERSION: u32 = 1;
const FILE_HEADER_SIZE: usize = 32;
const FRAME_HEADER_SIZE: usize = 13;
/// Far above what is written; it bounds what a bad file can make us allocate.
const MAX_FRAME_SIZE: u32 = 1 << 30;
/// Of the frames of one kind that a reader unpacks at once, which is all but counts. A run ends at half of that.
const MOST_READ_AT_ONCE: u64 = 2 << 30;
const MOST_COUNTS: u64 = 64 << 30;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FrameKind {
    Shapes = 1,
    Counts = 2,
    Records = 3,
    Spaces = 4,
    Names = 5,
    /// The last frame of every file.
    Info = 6,
}

impl FrameKind {
    const ALL: [FrameKind; 6] =
        [Self::Shapes, Self::Counts, Self::Records, Self::Spaces, Self::Names, Self::Info];

    fn from_byte(byte: u8) -> Option<FrameKind> {
        Self::ALL.into_iter().find(|&kind| kind as u8 == byte)
    }
}

type FileHeader = [u8; FILE_HEADER_SIZE];

fn checksum(file_header: &FileHeader, position: u64, fields: &[u8], stored: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for part in [file_header, &position.to_le_bytes()[..], fields, stored] {
        hasher.update(part);
    }
    hasher.finalize()
}

fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

pub(crate) struct FrameWriter {
    file: File,
    header: FileHeader,
    position: u64,
    /// Unpacked: of counts, and of all else.
    sizes: [u64; 2],
    compressor: zstd::bulk::Compressor<'static>,
}

impl FrameWriter {
    pub(crate) fn new(mut file: File, identity: RunIdentity) -> io::Result<FrameWriter> {
        let mut header = [0; FILE_HEADER_SIZE];
        header[..12].copy_from_slice(MAGIC);
        header[12..16].copy_from_slice(&VERSION.to_le_bytes());
        header[16..].copy_from_slice(&identity.0);
        file.write_all(&header)?;
        let compressor = zstd::bulk::Compressor::new(1)?;
        Ok(FrameWriter { file, header, position: FILE_HEADER_SIZE as u64, sizes: [0; 2], compressor })
    }

    pub(crate) fn write(&mut self, kind: FrameKind, content: &[u8]) -> io::Result<()> {
        self.sizes[usize::from(kind != FrameKind::Counts)] += content.len() as u64;
        let stored = self.compressor.compress(content)?;
        let mut frame = vec![kind as u8];
        for size in [stored.len(), content.len()] {
            let size = u32::try_from(size).ok().filter(|&size| size <= MAX_FRAME_SIZE);
            frame.extend(size.ok_or_else(|| io::Error::other("a record is over 1 GiB"))?.to_le_bytes());
        }
        self.append(&frame, &stored)
    }

    pub(crate) fn limit_reached(&self) -> Option<&'static str> {
        let of_counts = (self.sizes[0] > MOST_COUNTS).then_some("64 GiB of counts");
        of_counts
            .or((self.sizes[1] > MOST_READ_AT_ONCE / 2).then_some("1 GiB of distinct code and processes"))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.position == FILE_HEADER_SIZE as u64
    }

    /// All frames so far, for [`copy`](Self::copy).
    pub(crate) fn written(&self) -> io::Result<Vec<u8>> {
        let size = usize::try_from(self.position).map_err(io::Error::other)? - FILE_HEADER_SIZE;
        let mut frames = vec![0; size];
        self.file.read_exact_at(&mut frames, FILE_HEADER_SIZE as u64)?;
        Ok(frames)
    }

    /// Appends the frames of another file as they are, apart from their checksums.
    pub(crate) fn copy(&mut self, mut frames: &[u8]) -> io::Result<()> {
        while let Some(header) = frames.split_off(..FRAME_HEADER_SIZE) {
            let stored = frames.split_off(..u32_at(header, 1) as usize).ok_or(io::ErrorKind::InvalidData)?;
            self.append(&header[..9], stored)?;
        }
        Ok(())
    }

    fn append(&mut self, fields: &[u8], stored: &[u8]) -> io::Result<()> {
        let checksum = checksum(&self.header, self.position, fields, stored);
        self.file.write_all(&[fields, &checksum.to_le_bytes()].concat())?;
        self.file.write_all(stored)?;
        self.position += (FRAME_HEADER_SIZE + stored.len()) as u64;
        Ok(())
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Frame {
    position: u64,
    header: [u8; FRAME_HEADER_SIZE],
}

/// Keeps no file open, since a report may read more runs than a process can have open.
#[derive(Debug)]
pub(crate) struct FrameReader {
    path: PathBuf,
    header: FileHeader,
    frames: Vec<Frame>,
}

impl FrameReader {
    pub(crate) fn open(path: &Path) -> Result<FrameReader, Error> {
        let file = File::open(path).map_err(Error::io("open", path))?;
        let size = file.metadata().map_err(Error::io("read", path))?.len();
        let mut reader = FrameReader { path: path.to_owned(), header: [0; _], frames: Vec::new() };

        let mut header = [0; FILE_HEADER_SIZE];
        reader.read_at(&file, &mut header, 0)?;
        reader.header = header;
        match u32_at(&header, 12) {
            _ if !header.starts_with(MAGIC) => return Err(reader.damaged("it is not a run file")),
            found if found > VERSION => {
                return Err(Error::NewerFormat { path: reader.path, found, supported: VERSION });
            }
            _ => {}
        }

        let mut position = FILE_HEADER_SIZE as u64;
        while position < size {
            let mut header = [0; FRAME_HEADER_SIZE];
            reader.read_at(&file, &mut header, position)?;
            if FrameKind::from_byte(header[0]).is_none() {
                return Err(reader.damaged("a frame is of no known kind"));
            }
            reader.frames.push(Frame { position, header });
            position += FRAME_HEADER_SIZE as u64 + u64::from(u32_at(&header, 1));
        }
        if position > size || reader.frames.last().map(|last| last.header[0]) != Some(FrameKind::Info as u8) {
            return Err(reader.damaged("it is cut short"));
        }
        let read_at_once = reader.frames.iter().filter(|frame| frame.header[0] != FrameKind::Counts as u8);
        if read_at_once.map(|frame| u64::from(u32_at(&frame.header, 5))).sum::<u64>() > MOST_READ_AT_ONCE {
            return Err(reader.damaged("it claims to unpack to more than a run can"));
        }
        Ok(reader)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn identity(&self) -> RunIdentity {
        RunIdentity(std::array::from_fn(|index| self.header[16 + index]))
    }

    pub(crate) fn frames(&self, kind: FrameKind) -> impl Iterator<Item = &Frame> {
        self.frames.iter().filter(move |frame| frame.header[0] == kind as u8)
    }

    pub(crate) fn read(&self, frame: &Frame) -> Result<Vec<u8>, Error> {
        let mut stored = vec![0; u32_at(&frame.header, 1) as usize];
        let file = File::open(&self.path).map_err(Error::io("open", &self.path))?;
        self.read_at(&file, &mut stored, frame.position + FRAME_HEADER_SIZE as u64)?;
        if checksum(&self.header, frame.position, &frame.header[..9], &stored) != u32_at(&frame.header, 9) {
            return Err(self.damaged("a checksum does not match"));
        }
        let size = u32_at(&frame.header, 5).min(MAX_FRAME_SIZE) as usize;
        zstd::bulk::decompress(&stored, size).map_err(|_| self.damaged("a frame does not decompress"))
    }

    /// The content of all frames of a kind, end to end.
    pub(crate) fn read_all(&self, kind: FrameKind) -> Result<Vec<u8>, Error> {
        let mut content = Vec::new();
        for frame in self.frames(kind) {
            content.append(&mut self.read(frame)?);
        }
        Ok(content)
    }

    /// Reads every frame.
    pub(crate) fn verify(&self) -> Result<(), Error> {
        self.frames.iter().try_for_each(|frame| self.read(frame).map(drop))
    }

    pub(crate) fn damaged(&self, cause: &'static str) -> Error {
        Malformed(cause).in_file(&self.path)
    }

    fn read_at(&self, file: &File, buffer: &mut [u8], position: u64) -> Result<(), Error> {
        file.read_exact_at(buffer, position).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => self.damaged("it is cut short"),
            _ => Error::io("read", &self.path)(error),
        })
    }
}
