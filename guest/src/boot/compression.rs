//! The compression methods of kernels, modules and packages, told apart by their first bytes.

use std::io::{self, BufRead, Read};

use liblzma::bufread::XzDecoder;
use liblzma::stream::Stream;

/// The most memory that a stream's header can make a decoder take.
const DECODER_MEMORY: u64 = 256 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Method {
    Gzip,
    Xz,
    Lzma,
    Zstd,
    /// The legacy format, which is the one that Linux uses.
    Lz4,
    Bzip2,
    Lzop,
}

const LZ4_MAGIC: &[u8] = b"\x02\x21\x4c\x18";
const MAGICS: [(&[u8], Method); 7] = [
    (b"\x1f\x8b", Method::Gzip),
    (b"\xfd7zXZ\0", Method::Xz),
    (b"\x5d\0\0", Method::Lzma),
    (b"\x28\xb5\x2f\xfd", Method::Zstd),
    (LZ4_MAGIC, Method::Lz4),
    (b"BZh", Method::Bzip2),
    (b"\x89LZO", Method::Lzop),
];

pub(crate) fn method(start: &[u8]) -> Option<Method> {
    MAGICS.iter().find(|(magic, _)| start.starts_with(magic)).map(|&(_, method)| method)
}

/// The data in `input`, which need not be compressed. What follows the stream is not read.
pub(crate) fn decoder<'a>(mut input: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
    Ok(match method(input.fill_buf()?) {
        None => Box::new(input),
        Some(Method::Gzip) => Box::new(flate2::bufread::GzDecoder::new(input)),
        Some(Method::Xz | Method::Lzma) => {
            Box::new(XzDecoder::new_stream(input, Stream::new_auto_decoder(DECODER_MEMORY, 0)?))
        }
        Some(Method::Zstd) => Box::new(zstd::Decoder::with_buffer(input)?.single_frame()),
        Some(Method::Lz4) => Box::new(lz4_flex::frame::FrameDecoder::new(input)),
        Some(Method::Bzip2) => Box::new(bzip2::bufread::BzDecoder::new(input)),
        Some(Method::Lzop) => Box::new(super::lzop::Decoder::new(input)?),
    })
}

/// An error if there are more than `limit` bytes.
pub(crate) fn decompress(input: &[u8], limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    decoder(input)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit {
        return Err(io::Error::other(format!("it unpacks to more than {limit} bytes")));
    }
    Ok(bytes)
}
