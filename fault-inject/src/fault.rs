//! Faults as they are written.

use crate::cell::{Cell, Edit};
use crate::moment::{At, PlaceName};
use crate::target::Target;
use crate::words::{count, wide_number};
use crate::{Error, refuse};

#[derive(Debug, Clone, PartialEq)]
pub struct Fault {
    pub(crate) at: At,
    pub(crate) after: u64,
    pub(crate) action: Action,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    Change { target: Target, change: Change },
    Skip(u64),
    Return(u64),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Change {
    Flip(Vec<u64>),
    Set(String),
    /// For a number of instructions, or for good.
    Stuck {
        bit: u64,
        value: bool,
        duration: Option<u64>,
    },
}

impl Fault {
    pub fn new(at: At, after: u64, action: Action) -> Result<Self, Error> {
        let is_inside = matches!(at, At::Place { place: PlaceName::Function { offset: Some(1..), .. }, .. });
        if matches!(action, Action::Return(_)) && is_inside {
            refuse!("--return works only at a function's entry: leave out the offset");
        }
        Ok(Self { at, after, action })
    }
}

impl Action {
    /// From an option of `inject` and its value. `None` if that option is no fault. `duration` is that of `--for`.
    pub fn named(option: &str, value: &str, duration: Option<u64>) -> Option<Result<Self, Error>> {
        Some(match option {
            "flip" => Self::flip(value),
            "set" => Self::set(value),
            "stuck" => Self::stuck(value, duration),
            "skip" => Self::skip(value),
            "return" => Self::return_value(value),
            _ => return None,
        })
    }

    /// From `TARGET:BIT[,BIT…]`.
    pub(crate) fn flip(text: &str) -> Result<Self, Error> {
        let (target, bits) = with_bits(text, "rax:7")?;
        let bits: Vec<_> = bits.split(',').map(|bit| target.bit(bit)).collect::<Result<_, _>>()?;
        if let Some(twice) = (1..bits.len()).find(|&index| bits[..index].contains(&bits[index])) {
            refuse!("bit {} is named twice", bits[twice]);
        }
        Self::change(target, Change::Flip(bits))
    }

    /// From `TARGET=VALUE`.
    fn set(text: &str) -> Result<Self, Error> {
        let Some((target, value)) = text.split_once('=') else {
            refuse!("give TARGET=VALUE, such as rax=-12")
        };
        let value = value.trim();
        if integer(value).is_none() && value.parse::<f64>().is_err() {
            refuse!("{value:?} is not a number: give one such as 5, -12 or 0x1f");
        }
        Self::change(target.parse()?, Change::Set(value.to_owned()))
    }

    /// From `TARGET:BIT=0|1`.
    fn stuck(text: &str, duration: Option<u64>) -> Result<Self, Error> {
        let (bit, value) = match text.split_once('=').map(|(bit, value)| (bit, value.trim())) {
            Some((bit, value @ ("0" | "1"))) => (bit, value == "1"),
            _ => refuse!("give TARGET:BIT=0 or TARGET:BIT=1, such as rbx:3=1"),
        };
        if duration == Some(0) {
            refuse!("a bit is stuck for at least one instruction");
        }
        let (target, bit) = with_bits(bit, "rbx:3=1")?;
        let bit = target.bit(bit)?;
        Self::change(target, Change::Stuck { bit, value, duration })
    }

    fn skip(text: &str) -> Result<Self, Error> {
        match count(text)? {
            0 => refuse!("skip at least one instruction"),
            count => Ok(Self::Skip(count)),
        }
    }

    fn return_value(text: &str) -> Result<Self, Error> {
        let bits = integer_bits(text.trim(), 64)?;
        Ok(Self::Return(bits.into_iter().rev().fold(0, |value, bit| value << 1 | u64::from(bit))))
    }

    /// A variable's size is known only later.
    fn change(target: Target, change: Change) -> Result<Self, Error> {
        let target = match target {
            Target::Unsized(storage) => {
                let is_word = change.bits().iter().any(|&bit| bit >= 8);
                Target::Known(Cell::new(storage, if is_word { 64 } else { 8 }))
            }
            other => other,
        };
        if let Target::Known(cell) = &target {
            change.edit_of(cell)?;
        }
        Ok(Self::Change { target, change })
    }
}

impl Change {
    /// Those that it names.
    pub(crate) fn bits(&self) -> &[u64] {
        match self {
            Self::Flip(bits) => bits,
            Self::Stuck { bit, .. } => std::slice::from_ref(bit),
            Self::Set(_) => &[],
        }
    }

    pub(crate) fn edit_of(&self, cell: &Cell) -> Result<Edit, Error> {
        let advice = if cell.is_plain_memory() {
            "; mem:ADDRESS/BYTES and phys:ADDRESS/BYTES give a size"
        } else {
            ""
        };
        if let Some(bit) = self.bits().iter().find(|&&bit| bit >= cell.bits) {
            refuse!("bit {bit} is out of range: the target has bits 0 to {}{advice}", cell.bits - 1);
        }
        Ok(match self {
            Self::Flip(bits) => Edit::Flip(bits.clone()),
            &Self::Stuck { bit, value, .. } => Edit::Assign(vec![(bit, value)]),
            Self::Set(_) if cell.bits > Cell::MAX_SHOWN_BITS => {
                refuse!(
                    "the target has {} bytes, too many to set: name a member or an element",
                    cell.bits / 8
                )
            }
            Self::Set(text) => {
                let is_pattern = text.to_ascii_lowercase().starts_with("0x");
                let bits = if cell.is_float && !is_pattern {
                    float_bits(text, cell.bits)
                } else {
                    integer_bits(text, cell.bits)
                };
                Edit::Assign((0..).zip(bits.or_else(|error| refuse!("{error}{advice}"))?).collect())
            }
        })
    }
}

/// Splits `TARGET:BITS`.
fn with_bits<'a>(text: &'a str, example: &str) -> Result<(Target, &'a str), Error> {
    let is_kind =
        |text: &str| ["mem", "phys", "var"].iter().any(|kind| text.trim().eq_ignore_ascii_case(kind));
    match text.rsplit_once(':').filter(|(target, _)| !is_kind(target) && !target.ends_with(':')) {
        Some((target, bits)) => Ok((target.parse()?, bits)),
        None => refuse!("name a bit after the target, as in {example}"),
    }
}

/// Whether it is negative, and its magnitude.
fn integer(text: &str) -> Option<(bool, u128)> {
    let magnitude = wide_number(text.strip_prefix('-').unwrap_or(text))?;
    Some((text.starts_with('-') && magnitude != 0, magnitude))
}

/// In two's complement, from the lowest on. It may fit as a signed number or as an unsigned one.
fn integer_bits(text: &str, width: u64) -> Result<Vec<bool>, Error> {
    let Some((is_negative, magnitude)) = integer(text) else {
        refuse!("{text:?} is not an integer: give one such as 5, -12 or 0x1f");
    };
    let plain = magnitude - u128::from(is_negative);
    if u64::from(u128::BITS - plain.leading_zeros()) + u64::from(is_negative) > width {
        refuse!("{text} does not fit into {width} bits");
    }
    Ok((0..width).map(|bit| (bit < 128 && plain >> bit & 1 != 0) != is_negative).collect())
}

fn float_bits(text: &str, width: u64) -> Result<Vec<bool>, Error> {
    let plain = text.replace('_', "");
    let pattern = match width {
        32 => plain.parse().ok().map(|it: f32| it.to_bits().into()),
        64 => plain.parse().ok().map(f64::to_bits),
        _ => None,
    };
    match pattern {
        Some(pattern) => Ok((0..width).map(|bit| pattern >> bit & 1 != 0).collect()),
        None => {
            refuse!("cannot turn {text} into a floating-point number of {width} bits: give its bits as 0x…")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_do_not_matter() {
        assert_eq!(Action::flip("RAX:0X1F,1_0").unwrap(), Action::flip("rax:31,10").unwrap());
        assert_eq!(Action::flip("RFLAGS:ZF").unwrap(), Action::flip("rflags:6").unwrap());
        assert_eq!(Action::flip("MEM:0X10:9").unwrap(), Action::flip("mem:16/8:9").unwrap());
    }

    #[test]
    fn values_are_twos_complement_and_must_fit() {
        for value in [0, 1, -1, -12, i64::MIN, i64::MAX] {
            assert_eq!(
                Action::return_value(&value.to_string()).unwrap(),
                Action::Return(value.cast_unsigned())
            );
        }
        for text in ["mem:1=255", "mem:1=-128", "eax=0xffffffff", "ymm0=-1", "var:a::b[1][2].c=0.5"] {
            assert!(Action::set(text).is_ok(), "{text}");
        }
        for text in
            ["mem:1=256", "mem:1=-129", "eax=0x100000000", "rax=1.5", "rax=", "rax", "var:=1", "var:a[=1"]
        {
            assert!(Action::set(text).is_err(), "{text}");
        }
    }

    #[test]
    fn bits_must_exist() {
        for text in [
            "rax", "rax:", "rax:64", "eax:32", "xmm0:128", "xmm16:0", "rflags:1", "mem:0x10", "mem:0:64",
            "rax:1,1",
        ] {
            assert!(Action::flip(text).is_err(), "{text}");
        }
    }
}
