//! The version and checksum around a stored setting or ledger.

use serde::Serialize;
use serde::de::DeserializeOwned;

const MAGIC: &str = "ringcov campaign ";
const VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub(super) enum Unreadable {
    #[error("is damaged; begin anew with --restart")]
    Damaged,
    #[error("has version {0} of its format; use a newer ringcov")]
    Newer(u32),
}

/// A line with the version, the BLAKE3 hash of the rest, and the rest in postcard's encoding.
pub(super) fn encode(saved: &impl Serialize) -> Vec<u8> {
    let body = postcard::to_stdvec(saved).expect("it is plain data");
    [format!("{MAGIC}{VERSION}\n").as_bytes(), blake3::hash(&body).as_bytes(), &body].concat()
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Unreadable> {
    let mut parts = bytes.strip_prefix(MAGIC.as_bytes()).unwrap_or_default().splitn(2, |&byte| byte == b'\n');
    let version = parts.next().and_then(|it| str::from_utf8(it).ok()?.parse().ok());
    match (version, parts.next().and_then(<[u8]>::split_first_chunk)) {
        (Some(version), _) if version > VERSION => Err(Unreadable::Newer(version)),
        (Some(VERSION), Some((hash, body))) if blake3::hash(body) == *hash => {
            postcard::from_bytes(body).or(Err(Unreadable::Damaged))
        }
        _ => Err(Unreadable::Damaged),
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::campaign::FaultFree;

    fn version_1() -> Vec<u8> {
        hex::decode(include_str!("setting-1.hex").replace('\n', "")).unwrap()
    }

    #[test]
    fn version_1_opens_whole() {
        let saved: FaultFree = decode(&version_1()).unwrap();
        assert_eq!((&*saved.id, saved.kernel().0), ("0123456789abcdef", Path::new("/boot/vmlinuz")));
        assert_eq!((&*saved.request.append, saved.request.instructions), ("pti=on", Some(9000)));
        assert_eq!((saved.inputs.clock(), saved.changed_files()), (2_208_988_800, vec!["/w/sum".into()]));
        assert_eq!((saved.request.cpus, saved.request.disks.len()), (4, 1));
        assert_eq!(encode(&saved), version_1());
    }

    #[test]
    fn damage_and_later_versions_are_refused() {
        for position in 0..version_1().len() {
            let mut bytes = version_1();
            bytes[position] ^= 8;
            let expected = if position == MAGIC.len() { "has version 9" } else { "is damaged" };
            assert!(decode::<FaultFree>(&bytes).unwrap_err().to_string().contains(expected));
        }
    }
}
