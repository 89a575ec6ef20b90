//! The start of a run as a block of bytes, from which other runs can go on.

use crate::error::Malformed;
use crate::frames::VERSION;
use crate::varint::{self, Cursor};

pub(crate) struct Saved<'a> {
    /// How many shapes the frames define.
    pub(crate) shapes: u32,
    pub(crate) counts_frames: u32,
    /// The phases and modules, as JSON.
    pub(crate) names: &'a [u8],
    pub(crate) frames: &'a [u8],
    /// The files that the modules name.
    pub(crate) copies: Vec<&'a [u8]>,
}

impl<'a> Saved<'a> {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for number in [VERSION, self.shapes, self.counts_frames] {
            varint::put(&mut out, number.into());
        }
        for part in [self.names, self.frames].iter().chain(&self.copies) {
            varint::put_bytes(&mut out, part);
        }
        out.extend(crc32fast::hash(&out).to_le_bytes());
        out
    }

    pub(crate) fn decode(bytes: &'a [u8]) -> Result<Saved<'a>, Malformed> {
        let (content, _) = (bytes.split_last_chunk())
            .filter(|(content, checksum)| crc32fast::hash(content).to_le_bytes() == **checksum)
            .ok_or(Malformed("a checksum does not match"))?;
        let mut fields = Cursor(content);
        if fields.number()? != u64::from(VERSION) {
            return Err(Malformed("they are from another version"));
        }
        let mut saved = Saved {
            shapes: fields.narrow()?,
            counts_frames: fields.narrow()?,
            names: fields.bytes()?,
            frames: fields.bytes()?,
            copies: Vec::new(),
        };
        while !fields.is_empty() {
            saved.copies.push(fields.bytes()?);
        }
        Ok(saved)
    }
}
