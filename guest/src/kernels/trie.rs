//! kmod's index format: a trie over ASCII with shared prefixes, in big-endian words.
//!
//! A node is an optional prefix, an optional dense range of children, and optional values. The top
//! bits of the offset that refers to it say which of the three it has.

use std::collections::BTreeSet;

const MAGIC: u32 = 0xb007_f457;
const VERSION: u32 = 0x0002_0001;
const HAS_PREFIX: u32 = 1 << 31;
const HAS_VALUES: u32 = 1 << 30;
const HAS_CHILDREN: u32 = 1 << 29;
/// Bounds the depth of the trie. No real key comes near it.
const KEY_LIMIT: usize = 1024;

/// A key, the value's rank among those of that key, and the value.
type Entry = (String, u32, String);

#[derive(Default)]
pub(super) struct Trie {
    entries: BTreeSet<Entry>,
}

impl Trie {
    /// A key that the format cannot hold is left out.
    pub(super) fn insert(&mut self, key: &str, value: &str, rank: u32) {
        if key.is_ascii() && key.len() < KEY_LIMIT {
            self.entries.insert((key.to_owned(), rank, value.to_owned()));
        }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = [MAGIC, VERSION, 0].map(u32::to_be_bytes).concat();
        let root = write_node(&Vec::from_iter(&self.entries), 0, &mut bytes);
        bytes[8..12].copy_from_slice(&root.to_be_bytes());
        bytes
    }
}

/// The sorted `entries` agree in their keys' first `depth` bytes. Returns the reference to the node.
fn write_node(entries: &[&Entry], depth: usize, bytes: &mut Vec<u8>) -> u32 {
    let rest =
        |entry: Option<&&'_ Entry>| entry.map_or(Vec::new(), |(key, ..)| key.as_bytes()[depth..].to_vec());
    let (first, last) = (rest(entries.first()), rest(entries.last()));
    let prefix = &first[..first.iter().zip(&last).take_while(|(a, b)| a == b).count()];
    let depth = depth + prefix.len();
    let (values, longer) = entries.split_at(entries.partition_point(|(key, ..)| key.len() == depth));
    let letter = |entry: &Entry| entry.0.as_bytes()[depth];
    let children: Vec<_> = (longer.chunk_by(|a, b| letter(a) == letter(b)))
        .map(|group| (letter(group[0]), write_node(group, depth + 1, bytes)))
        .collect();

    let word = |number: usize| u32::try_from(number).expect("an index has a few megabytes");
    let mut reference = word(bytes.len());
    if !prefix.is_empty() {
        reference |= HAS_PREFIX;
        bytes.extend(prefix.iter().chain(&[0]));
    }
    if let (Some(&(low, _)), Some(&(high, _))) = (children.first(), children.last()) {
        reference |= HAS_CHILDREN;
        bytes.extend([low, high]);
        for wanted in low..=high {
            let child = children.iter().find(|(letter, _)| *letter == wanted);
            bytes.extend(child.map_or(0, |&(_, child)| child).to_be_bytes());
        }
    }
    if !values.is_empty() {
        reference |= HAS_VALUES;
        bytes.extend(word(values.len()).to_be_bytes());
        for (_, rank, value) in values {
            bytes.extend(rank.to_be_bytes().into_iter().chain(value.bytes()).chain([0]));
        }
    }
    reference
}
