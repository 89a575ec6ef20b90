//! Sizes, times and dates as people write them.

use std::ops::Range;
use std::time::Duration;

pub(crate) use fault_inject::count;
use fault_inject::with_unit;
use guest::session::MAX_CPUS;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

/// Linux refuses a time before its own boot or after 2232.
const CLOCK_RANGE: Range<u64> = 86_400..8_267_875_200;

pub(super) fn size(text: &str) -> Result<u64, &'static str> {
    let factor = |unit: &str| match unit.to_ascii_lowercase().trim_end_matches("ib").trim_end_matches('b') {
        "k" => Some(1 << 10),
        "m" => Some(1 << 20),
        "g" => Some(1 << 30),
        "t" => Some(1 << 40),
        _ => None,
    };
    with_unit(text, factor).filter(|&size| size != 0).ok_or("give a size with its unit, such as 512M or 2G")
}

pub(crate) fn host_size(text: &str) -> Result<usize, &'static str> {
    size(text)?.try_into().map_err(|_| "that is more than this host can address")
}

pub(super) fn cpus(text: &str) -> Result<u8, String> {
    let count = text.parse().ok().filter(|count| (1..=MAX_CPUS).contains(count));
    count.ok_or_else(|| format!("give a number from 1 to {MAX_CPUS}"))
}

pub(super) fn duration(text: &str) -> Result<Duration, &'static str> {
    const SECOND: u64 = 1_000_000_000;
    let factor = |unit: &str| match unit {
        "ns" => Some(1),
        "us" | "µs" => Some(1_000),
        "ms" => Some(1_000_000),
        "" | "s" => Some(SECOND),
        "m" | "min" => Some(60 * SECOND),
        "h" => Some(60 * 60 * SECOND),
        "d" => Some(24 * 60 * 60 * SECOND),
        _ => None,
    };
    let nanoseconds = with_unit(text, factor).filter(|&time| time != 0);
    nanoseconds.map(Duration::from_nanos).ok_or("give a time above zero, such as 500ms, 30s, 10m or 1.5h")
}

/// Seconds since 1970. A time without an offset is UTC.
pub(super) fn clock(text: &str) -> Result<u64, &'static str> {
    let time = text.parse::<Timestamp>().or_else(|_| Offset::UTC.to_timestamp(text.parse::<DateTime>()?));
    let time = time.map_err(|_| "give a date, such as 2040-01-01 or 2040-01-01T12:00:00Z")?;
    let seconds = time.as_second().try_into().ok().filter(|seconds| CLOCK_RANGE.contains(seconds));
    seconds.ok_or("Linux can only be set to a date from 1970-01-02 to 2231-12-31")
}

pub(crate) fn run_name(text: &str) -> Result<String, &'static str> {
    if text == "all" || text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err("--run could not tell that from a number or from `all`; choose another name");
    }
    Ok(text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_units_and_fractions() {
        assert_eq!(
            ["1G", "1.5g", "512MiB", "64 KB"].map(size),
            [1 << 30, 3 << 29, 512 << 20, 64 << 10].map(Ok)
        );
        assert_eq!(
            ["2", ".25s", "1.5m", "20ms"].map(duration),
            [2000, 250, 90_000, 20].map(Duration::from_millis).map(Ok)
        );
    }

    #[test]
    fn refuses_what_is_unclear_or_too_large() {
        for text in ["", "1024", "0G", "-1G", "G", "1.2.3G", "1X", "99999999999T"] {
            assert!(size(text).is_err(), "{text}");
        }
        for text in ["", "0", "-1", "1y", "1e400", "9999999d"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn reads_dates_as_utc() {
        // From `date -u +%s -d DATE`.
        assert_eq!(clock("2040-01-01"), Ok(2_208_988_800));
        assert_eq!(clock("2040-01-01 12:30"), Ok(2_209_033_800));
        assert_eq!(clock("2040-01-01T14:30:00+02:00"), Ok(2_209_033_800));
        assert_eq!(clock("2231-12-31T23:59:59Z"), Ok(CLOCK_RANGE.end - 1));
        assert!(["1969-12-31", "2232-01-01", "2040-02-30", "soon"].iter().all(|text| clock(text).is_err()));
    }
}
