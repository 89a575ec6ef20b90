//! A set-associative cache that evicts what was least recently used. A TLB is one whose lines are pages.

use std::str::FromStr;

/// More would take long to search, or much memory.
const MAX_WAYS: u64 = 1 << 12;
const MAX_LINES: u64 = 1 << 26;
const EMPTY: u64 = u64::MAX;

#[derive(Debug, Clone, Copy)]
pub struct Geometry {
    pub(crate) lines: u64,
    pub(crate) ways: u64,
    pub(crate) line_bytes: u64,
}

fn numbers<const N: usize>(text: &str) -> Option<[u64; N]> {
    let number = |word: &str| {
        let (digits, unit) =
            word.trim().split_at(word.trim().find(char::is_alphabetic).unwrap_or(word.trim().len()));
        let shift = ["", "k", "m", "g"].iter().position(|&it| it == unit.to_ascii_lowercase())?;
        u64::from_str(digits).ok()?.checked_mul(1 << (10 * shift)).filter(|&number| number != 0)
    };
    text.split(',').map(number).collect::<Option<Vec<_>>>()?.try_into().ok()
}

impl Geometry {
    /// From `SIZE,WAYS,LINE`, as cachegrind takes it.
    pub fn of_cache(text: &str) -> Result<Self, String> {
        let [size, ways, line_bytes] = numbers(text).ok_or("give SIZE,WAYS,LINE, such as 32K,8,64")?;
        if !line_bytes.is_power_of_two()
            || !(16..=tracer::PAGE_SIZE).contains(&line_bytes)
            || size % line_bytes != 0
        {
            return Err(
                "a line is a power of two from 16 to 4096 bytes, and the size is a multiple of it".to_owned()
            );
        }
        Self { lines: size / line_bytes, ways, line_bytes }.checked()
    }

    /// From `ENTRIES,WAYS`.
    pub fn of_tlb(text: &str) -> Result<Self, String> {
        let [lines, ways] = numbers(text).ok_or("give ENTRIES,WAYS, such as 64,4")?;
        Self { lines, ways, line_bytes: tracer::PAGE_SIZE }.checked()
    }

    fn checked(self) -> Result<Self, String> {
        if self.ways > MAX_WAYS || self.lines > MAX_LINES {
            Err(format!("the model has at most {MAX_WAYS} ways and {MAX_LINES} lines"))
        } else if !self.lines.is_multiple_of(self.ways) || !(self.lines / self.ways).is_power_of_two() {
            Err(format!(
                "{} lines in {} ways must make a number of sets that is a power of two",
                self.lines, self.ways
            ))
        } else {
            Ok(self)
        }
    }
}

pub(super) struct Cache {
    /// Set after set, each from its most recently used line on.
    lines: Box<[u64]>,
    ways: usize,
    set_mask: u64,
    pub(super) line_bits: u32,
}

#[expect(clippy::cast_possible_truncation, reason = "a geometry is bounded")]
impl Cache {
    pub(super) fn new(Geometry { lines, ways, line_bytes }: Geometry) -> Self {
        Self {
            lines: vec![EMPTY; lines as usize].into(),
            ways: ways as usize,
            set_mask: lines / ways - 1,
            line_bits: line_bytes.ilog2(),
        }
    }

    /// Uses a line, and returns whether it was missing.
    #[inline(always)]
    pub(super) fn misses(&mut self, line: u64) -> bool {
        let first = (line & self.set_mask) as usize * self.ways;
        // Most uses end here, with nothing stored.
        if self.lines[first] == line {
            return false;
        }
        let mut moved = line;
        for way in &mut self.lines[first..][..self.ways] {
            moved = std::mem::replace(way, moved);
            if moved == line {
                return false;
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A line is missing if it has never been used, or as many others of its set as there are ways have since.
    #[test]
    fn a_miss_is_what_the_reuse_distance_says() {
        let mut random = fastrand::Rng::with_seed(3);
        for text in ["1K,1,64", "1K,4,32", "1536,12,64"] {
            let geometry = Geometry::of_cache(text).unwrap();
            let (mut cache, mut used, sets) =
                (Cache::new(geometry), Vec::new(), geometry.lines / geometry.ways);
            for line in (0..3000).map(|_| random.u64(..2 * geometry.lines)) {
                let since = used
                    .iter()
                    .rev()
                    .take_while(|&&other| other != line)
                    .filter(|&other| other % sets == line % sets);
                let distance = since.collect::<std::collections::BTreeSet<_>>().len() as u64;
                assert_eq!(cache.misses(line), !used.contains(&line) || distance >= geometry.ways, "{text}");
                used.push(line);
            }
        }
    }

    #[test]
    fn impossible_geometries_are_refused() {
        for text in [
            "",
            "32K",
            "32K,8",
            "32K,0,64",
            "48K,8,64",
            "32K,8,48",
            "32K,8,8",
            "100,1,64",
            "999G,1,64",
            "32Q,8,64",
        ] {
            assert!(Geometry::of_cache(text).is_err(), "{text}");
        }
        assert_eq!(Geometry::of_cache("48k, 12, 64").unwrap().lines, 768);
    }
}
