//! Moments as they are written.

use std::path::PathBuf;
use std::str::FromStr;

use guest::moments::MomentNumber;

use crate::words::{count, number};
use crate::{Error, refuse};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum At {
    Number(MomentNumber),
    /// The execution is counted from 1.
    Place {
        place: PlaceName,
        execution: u64,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum PlaceName {
    Function { name: String, offset: Option<u64> },
    Line { file: PathBuf, line: u32 },
    Address { module: PathBuf, address: u64 },
}

const FORMS: &str = "give N, boot:N, FUNCTION, FUNCTION+0xBYTES, FILE:LINE or MODULE@0xADDRESS, with #K after \
                     a place for its K-th execution";

impl FromStr for At {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        if let Ok(count) = count(text) {
            return Ok(Self::Number(MomentNumber::Command(count)));
        } else if let Some(rest) = text.strip_prefix("boot:") {
            return Ok(Self::Number(MomentNumber::Boot(count(rest)?)));
        }
        // Rust and C++ name closures `{closure#0}` and `{lambda()#1}`, and a path may hold anything.
        let (place, execution) =
            match text.rsplit_once('#').filter(|(_, rest)| !rest.contains(['}', ':', '@'])) {
                Some((place, execution)) => (place, count(execution)?),
                None => (text, 1),
            };
        if execution == 0 {
            refuse!("executions are counted from #1");
        }
        Ok(Self::Place { place: PlaceName::parse(place)?, execution })
    }
}

impl PlaceName {
    fn parse(text: &str) -> Result<Self, Error> {
        let split = |mark| {
            let (before, after) = text.rsplit_once(mark)?;
            Some((before, after, number(after)?)).filter(|_| !before.is_empty())
        };
        if let Some((module, digits, address)) = split('@') {
            if !digits.to_ascii_lowercase().starts_with("0x") {
                refuse!("an address is hexadecimal: write {module}@0x{digits}");
            }
            Ok(Self::Address { module: module.into(), address })
        } else if let Some((file, _, line)) = split(':') {
            match line.try_into() {
                Ok(line @ 1..) => Ok(Self::Line { file: file.into(), line }),
                _ => refuse!("no file has a line {line}"),
            }
        } else if let Some((name, _, offset)) = split('+') {
            Ok(Self::Function { name: name.to_owned(), offset: Some(offset) })
        } else if text.starts_with(|first: char| first.is_alphabetic() || "_<(.$".contains(first))
            && !text.replace("::", "").contains([':', '@'])
        {
            Ok(Self::Function { name: text.to_owned(), offset: None })
        } else {
            refuse!("that is not a moment: {FORMS}")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_form() {
        let function = |name: &str, offset| PlaceName::Function { name: name.into(), offset };
        let places = [
            ("main", function("main", None), 1),
            ("sum+0X1F#1_000", function("sum", Some(31)), 1000),
            ("Point::operator+#2", function("Point::operator+", None), 2),
            ("main::{closure#0}", function("main::{closure#0}", None), 1),
            ("c#/a@b.c:12#3", PlaceName::Line { file: "c#/a@b.c".into(), line: 12 }, 3),
            ("./c++@0x401000", PlaceName::Address { module: "./c++".into(), address: 0x40_1000 }, 1),
        ];
        for (text, place, execution) in places {
            assert_eq!(text.parse::<At>().unwrap(), At::Place { place, execution });
        }
        assert_eq!("1_000".parse::<At>().unwrap(), At::Number(MomentNumber::Command(1000)));
        assert_eq!("boot:7".parse::<At>().unwrap(), At::Number(MomentNumber::Boot(7)));
    }

    #[test]
    fn refuses_the_rest() {
        for text in
            ["", "#1", "main#0", "main#", "main#x", "5#2", "-1", "boot:", "a.c:0", "a.c:", "ls@1000", "@0x1"]
        {
            assert!(text.parse::<At>().is_err(), "{text}");
        }
    }
}
