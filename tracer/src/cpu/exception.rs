//! The exceptions that the CPU raises.

use std::fmt;

/// Error codes are the fields of the variants that push one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exception {
    Divide,
    /// With the bits to set in DR6.
    Debug(u64),
    Bounds,
    InvalidOpcode,
    NoFpu,
    DoubleFault,
    InvalidTss(u16),
    NotPresent(u16),
    Stack(u16),
    Protection(u16),
    Page {
        address: u64,
        code: u16,
    },
    X87,
    Alignment,
    Simd,
}

impl Exception {
    pub(crate) fn vector(self) -> u8 {
        match self {
            Self::Divide => 0,
            Self::Debug(_) => 1,
            Self::Bounds => 5,
            Self::InvalidOpcode => 6,
            Self::NoFpu => 7,
            Self::DoubleFault => 8,
            Self::InvalidTss(_) => 10,
            Self::NotPresent(_) => 11,
            Self::Stack(_) => 12,
            Self::Protection(_) => 13,
            Self::Page { .. } => 14,
            Self::X87 => 16,
            Self::Alignment => 17,
            Self::Simd => 19,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Divide => "#DE",
            Self::Debug(_) => "#DB",
            Self::Bounds => "#BR",
            Self::InvalidOpcode => "#UD",
            Self::NoFpu => "#NM",
            Self::DoubleFault => "#DF",
            Self::InvalidTss(_) => "#TS",
            Self::NotPresent(_) => "#NP",
            Self::Stack(_) => "#SS",
            Self::Protection(_) => "#GP",
            Self::Page { .. } => "#PF",
            Self::X87 => "#MF",
            Self::Alignment => "#AC",
            Self::Simd => "#XM",
        }
    }

    pub(crate) fn error_code(self) -> Option<u16> {
        match self {
            Self::DoubleFault | Self::Alignment => Some(0),
            Self::InvalidTss(code) | Self::NotPresent(code) | Self::Stack(code) => Some(code),
            Self::Protection(code) | Self::Page { code, .. } => Some(code),
            _ => None,
        }
    }

    /// What the CPU delivers when delivering `self` raised `second`. `None` is a triple fault.
    pub(crate) fn followed_by(self, second: Self) -> Option<Self> {
        let contributes = |exception: Self| matches!(exception.vector(), 0 | 10..=13);
        match self {
            Self::DoubleFault => None,
            Self::Page { .. } => Some(Self::DoubleFault),
            _ if contributes(self) && contributes(second) => Some(Self::DoubleFault),
            _ => Some(second),
        }
    }
}

/// Its name, and what its error code says.
impl fmt::Display for Exception {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name();
        match (*self, self.error_code()) {
            (Self::Page { address, code }, _) => {
                let access = match (code & 1 << 4 != 0, code & 1 << 1 != 0) {
                    (true, _) => "a fetch from",
                    (_, true) => "a write to",
                    _ => "a read of",
                };
                let page = match (code & 1 << 3 != 0, code & 1 != 0) {
                    (true, _) => "mapped with a reserved bit",
                    (_, true) => "protected",
                    _ => "not mapped",
                };
                write!(f, "{name} ({access} {address:#x}, which is {page})")
            }
            (_, Some(code)) if code & 1 << 1 != 0 => write!(f, "{name} (entry {} of the IDT)", code >> 3),
            (_, Some(code @ 4..)) => write!(f, "{name} (selector {:#x})", code & !3),
            (Self::Divide, _) => write!(f, "{name} (a division by zero, or its overflow)"),
            (Self::InvalidOpcode, _) => write!(f, "{name} (an invalid or disabled instruction)"),
            _ => f.write_str(name),
        }
    }
}
