//! Numbers and names as people write them.

use crate::{Error, refuse};

const SUGGESTIONS: usize = 5;

/// Decimal, `0x` or `0b`, in either case and with any `_`.
pub(crate) fn wide_number(text: &str) -> Option<u128> {
    let text = text.trim().replace('_', "").to_ascii_lowercase();
    let prefixed =
        [("0x", 16), ("0b", 2)].into_iter().find_map(|(it, radix)| Some((text.strip_prefix(it)?, radix)));
    let (digits, radix) = prefixed.unwrap_or((&text, 10));
    u128::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))
}

pub(crate) fn number(text: &str) -> Option<u64> {
    wide_number(text)?.try_into().ok()
}

/// A decimal number times the factor of the unit after it, rounded down.
pub fn with_unit(text: &str, factor: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let number = number.trim_end().replace('_', "");
    let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let scale = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    (digits.checked_mul(factor(unit)?.into())? / scale).try_into().ok()
}

/// A number of instructions or executions.
pub fn count(text: &str) -> Result<u64, Error> {
    let factor = |unit: &str| match unit {
        "k" | "K" => Some(1_000),
        "M" => Some(1_000_000),
        "G" => Some(1_000_000_000),
        "T" => Some(1_000_000_000_000),
        _ => 10u64.checked_pow(unit.strip_prefix('e')?.parse().ok()?),
    };
    match number(text).or_else(|| with_unit(text, factor)) {
        Some(count) => Ok(count),
        None => refuse!("{text:?} is not a count: give a number such as 20, 0x1f, 5M or 5e6"),
    }
}

/// The end of a sentence that says `wanted` is unknown.
pub fn nearest<Name: AsRef<str>>(wanted: &str, known: impl IntoIterator<Item = Name>) -> String {
    let wanted = wanted.to_lowercase();
    let rank = |name: Name| {
        let lower = name.as_ref().to_lowercase();
        let bare = lower.split('(').next().and_then(|it| it.rsplit("::").next()).unwrap_or(&lower);
        let distance = strsim::osa_distance(&wanted, bare);
        let distance = if bare.contains(&wanted) { distance.min(2) } else { distance };
        (distance, bare.len().abs_diff(wanted.len()), name.as_ref().to_owned())
    };
    let mut ranked: Vec<_> = known.into_iter().map(rank).collect();
    ranked.sort_unstable();
    ranked.dedup();
    let names: Vec<_> = ranked.into_iter().take(SUGGESTIONS).map(|(.., name)| name).collect();
    if names.is_empty() { String::new() } else { format!("; the nearest are {}", names.join(", ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_numbers_in_every_spelling() {
        assert_eq!(["31", "0X1F", "0x1f", "0b1_1111", " 3_1 "].map(number), [Some(31); 5]);
        assert_eq!(["", "0x", "-1", "+1", "1.5", "0x1_0000_0000_0000_0000"].map(number), [None; 6]);
        assert_eq!(
            ["1_000", "2.5M", "3e9", "1.5"].map(|text| count(text).ok()),
            [Some(1000), Some(2_500_000), Some(3_000_000_000), None]
        );
    }

    #[test]
    fn suggests_the_likeliest_name_first() {
        let text = nearest("chekcsum", ["main", "check", "sums::checksum(int)", "_start"]);
        assert!(text.starts_with("; the nearest are sums::checksum(int), check"), "{text}");
    }
}
