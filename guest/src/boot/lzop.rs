//! The blocks of LZO in a file of `lzop`, in the one form that Linux reads (`lib/decompress_unlzo.c`).

use std::io::{self, Cursor, Read};

const HAS_FILTER: u32 = 0x800;
const MOST_BLOCK_BYTES: usize = 256 << 10;

pub(super) struct Decoder<R> {
    /// `None` after the last block.
    input: Option<R>,
    block: Cursor<Vec<u8>>,
}

impl<R: Read> Decoder<R> {
    pub(super) fn new(mut input: R) -> io::Result<Self> {
        // The magic number, three versions, the method and the level.
        take::<17>(&mut input)?;
        if u32::from_be_bytes(take(&mut input)?) & HAS_FILTER != 0 {
            return Err(io::Error::other("lzop's filters are not supported"));
        }
        // The mode and the time, then the name and the header's checksum.
        let [.., name_length] = take::<13>(&mut input)?;
        input.read_exact(&mut vec![0; usize::from(name_length) + 4])?;
        Ok(Self { input: Some(input), block: Cursor::default() })
    }
}

impl<R: Read> Read for Decoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(input) = &mut self.input
            && self.block.position() == self.block.get_ref().len() as u64
        {
            match next_block(input)? {
                Some(block) => self.block = Cursor::new(block),
                None => self.input = None,
            }
        }
        self.block.read(buffer)
    }
}

fn next_block(input: &mut impl Read) -> io::Result<Option<Vec<u8>>> {
    let size = u32::from_be_bytes(take(input)?) as usize;
    if size == 0 {
        return Ok(None);
    }
    let (packed_size, _checksum) = (u32::from_be_bytes(take(input)?) as usize, take::<4>(input)?);
    if size > MOST_BLOCK_BYTES || packed_size > size {
        return Err(io::Error::other("a block is too large"));
    }
    let mut packed = vec![0; packed_size];
    input.read_exact(&mut packed)?;
    // What would not get smaller is stored.
    if packed_size == size {
        return Ok(Some(packed));
    }
    let mut block = vec![0; size];
    match lzokay::decompress::decompress(&packed, &mut block) {
        Ok(length) if length == size => Ok(Some(block)),
        _ => Err(io::Error::other("a block is damaged")),
    }
}

fn take<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}
