//! Finds and decodes the kallsyms tables in a kernel's read-only data.
//!
//! Nothing points to them, and their order and encoding change between releases. What stays is a
//! table of 256 tokens in which each digit stands for itself, with its index behind it; and before
//! it the number of symbols, their names as strings of tokens, and a marker for every 256th name.
//! The addresses lie before or after all that. Each known place and encoding is tried, and the one
//! is taken that gives ascending addresses and puts the start of the text where the ELF file does.

use super::{Entry, Kallsyms};

const DIGIT_TOKENS: &[u8] = b"0\x001\x002\x003\x004\x005\x006\x007\x008\x009\x00";
const NAMES_PER_MARKER: usize = 256;
/// The kernel's `KSYM_NAME_LEN`, with the type letter.
const MAX_NAME: usize = 513;
const MAX_GROUP_BYTES: usize = NAMES_PER_MARKER * (MAX_NAME + 2);
/// Bounds the time that data which only looks like the tables can cost.
const MAX_CANDIDATES: usize = 8;
/// The tables are aligned to one of these.
const ALIGNMENTS: [usize; 2] = [8, 4];

/// `data` lies at `data_address`, which is aligned, in a kernel whose text starts at `text`.
pub(super) fn decode(data: &[u8], data_address: u64, text: u64) -> Option<Kallsyms> {
    memchr::memmem::find_iter(data, DIGIT_TOKENS).take(MAX_CANDIDATES).find_map(|digits| {
        let tokens = Tokens::around(data, digits)?;
        let (count_at, mut symbols) = (marker_tables(&data[..tokens.start]).take(MAX_CANDIDATES))
            .find_map(|(at, markers)| names_before(&data[..at], &markers, &tokens))?;
        let anchor = symbols.iter().position(|symbol| matches!(symbol.name, "_text" | "_stext"))?;
        let count = symbols.entries.len();
        let addresses = address_tables(count, count_at, tokens.end).find_map(|(at, encoding)| {
            let address = |index| encoding.address(data, data_address, at, index);
            (address(anchor)? == text).then_some(())?;
            let addresses: Vec<u64> = (0..count).map(address).collect::<Option<_>>()?;
            (addresses.is_sorted() && addresses.last() > Some(&text)).then_some(addresses)
        })?;
        for (entry, address) in symbols.entries.iter_mut().zip(addresses) {
            entry.address = address;
        }
        Some(symbols)
    })
}

fn bytes_at<const N: usize>(data: &[u8], at: usize) -> Option<[u8; N]> {
    data.get(at..)?.first_chunk().copied()
}

fn word_at(data: &[u8], at: usize) -> Option<usize> {
    bytes_at(data, at).map(|bytes| u32::from_le_bytes(bytes) as usize)
}

struct Tokens<'a> {
    texts: Vec<&'a str>,
    start: usize,
    /// Where their index ends.
    end: usize,
}

impl<'a> Tokens<'a> {
    fn around(data: &'a [u8], digits: usize) -> Option<Self> {
        let first_digit = usize::from(b'0');
        let table_end = digits + memchr::memchr_iter(0, &data[digits..]).nth(255 - first_digit)? + 1;
        ALIGNMENTS.into_iter().find_map(|alignment| {
            let index = table_end.next_multiple_of(alignment);
            let offset = |token| bytes_at(data, index + 2 * token).map(u16::from_le_bytes).map(usize::from);
            let start = digits.checked_sub(offset(first_digit)?)?;
            let mut expected = 0;
            let texts =
                data[start..table_end - 1].split(|&byte| byte == 0).enumerate().map(|(token, text)| {
                    (offset(token)? == expected && text.is_ascii()).then_some(())?;
                    expected += text.len() + 1;
                    str::from_utf8(text).ok()
                });
            let texts: Vec<_> = texts.collect::<Option<_>>()?;
            (texts.len() == 256).then_some(Self { texts, start, end: index + 2 * 256 })
        })
    }
}

/// What looks like a table of markers, nearest to the end of `data` first.
fn marker_tables(data: &[u8]) -> impl Iterator<Item = (usize, Vec<usize>)> {
    (0..data.len() / 4).rev().map(|word| word * 4).filter(|&at| word_at(data, at) == Some(0)).filter_map(
        |at| {
            let mut markers = vec![0];
            while let Some(next) = word_at(data, at + 4 * markers.len())
                && (2 * NAMES_PER_MARKER..=MAX_GROUP_BYTES).contains(&next.wrapping_sub(*markers.last()?))
            {
                markers.push(next);
            }
            (markers.len() > 2).then_some((at, markers))
        },
    )
}

/// The names that end `data`, and where their number is.
fn names_before(data: &[u8], markers: &[usize], tokens: &Tokens) -> Option<(usize, Kallsyms)> {
    let latest = data.len().checked_sub(*markers.last()?)?;
    let fits = |count: &usize| count.div_ceil(NAMES_PER_MARKER) == markers.len();
    let places = (latest.saturating_sub(MAX_GROUP_BYTES) / 4..latest / 4).rev().map(|word| word * 4);
    let counts = places.filter_map(|at| Some((at, word_at(data, at).filter(fits)?)));
    counts.take(MAX_CANDIDATES).find_map(|(at, count)| {
        let expand_from = |gap| expand(data.get(at + gap..)?, count, markers, tokens);
        Some((at, ALIGNMENTS.into_iter().find_map(expand_from)?))
    })
}

fn expand(stream: &[u8], count: usize, markers: &[usize], tokens: &Tokens) -> Option<Kallsyms> {
    let mut symbols = Kallsyms::default();
    let mut at = 0;
    for index in 0..count {
        if index % NAMES_PER_MARKER == 0 && markers[index / NAMES_PER_MARKER] != at {
            return None;
        }
        let mut length = usize::from(*stream.get(at)?);
        at += 1;
        if length >= 0x80 {
            length = length & 0x7f | usize::from(*stream.get(at)?) << 7;
            at += 1;
        }
        let start = symbols.names.len();
        for &token in stream.get(at..at + length)? {
            symbols.names.push_str(tokens.texts[usize::from(token)]);
            (symbols.names.len() - start <= MAX_NAME).then_some(())?;
        }
        at += length;
        let kind = *symbols.names.as_bytes().get(start)?;
        symbols.entries.push(Entry { address: 0, name: start + 1..symbols.names.len(), kind });
    }
    (stream.len() - at < ALIGNMENTS[0]).then_some(symbols)
}

#[derive(Clone, Copy)]
enum Encoding {
    /// 64 bits each.
    Absolute,
    /// Distances from a base address, which lies at `base`.
    FromBase { base: usize },
    /// Likewise, but negated. Positive ones are the addresses of per-CPU variables.
    NegatedFromBase { base: usize },
    /// Distances from the entry itself.
    FromEntry,
}

/// Every place and encoding that the addresses may have.
fn address_tables(count: usize, before: usize, after: usize) -> impl Iterator<Item = (usize, Encoding)> {
    let mut tables = Vec::new();
    for alignment in ALIGNMENTS {
        let size = (4 * count).next_multiple_of(alignment);
        let after = after.next_multiple_of(alignment);
        for at in [Some(after), before.checked_sub(size + 8)].into_iter().flatten() {
            let base = at + size;
            tables.extend([(at, Encoding::NegatedFromBase { base }), (at, Encoding::FromBase { base })]);
        }
        tables.extend([(after, Encoding::FromEntry), (after, Encoding::Absolute)]);
    }
    tables.extend(before.checked_sub(8 * count).map(|at| (at, Encoding::Absolute)));
    tables.into_iter()
}

impl Encoding {
    fn address(self, data: &[u8], data_address: u64, table: usize, index: usize) -> Option<u64> {
        let address_at = |at| bytes_at(data, at).map(u64::from_le_bytes);
        let at = table + 4 * index;
        let distance = i32::from_le_bytes(bytes_at(data, at)?);
        Some(match self {
            Self::Absolute => address_at(table + 8 * index)?,
            Self::FromBase { base } => address_at(base)?.wrapping_add(distance.cast_unsigned().into()),
            Self::NegatedFromBase { .. } if distance >= 0 => distance.cast_unsigned().into(),
            Self::NegatedFromBase { base } => address_at(base)?.wrapping_add_signed(-1 - i64::from(distance)),
            Self::FromEntry => data_address.wrapping_add(at as u64).wrapping_add_signed(distance.into()),
        })
    }
}
