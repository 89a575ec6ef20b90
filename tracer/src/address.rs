//! Guest addresses. Each kind has its own type, so that they cannot be mixed up.

use std::fmt;
use std::ops::Add;

/// The size of the smallest page, which is the unit of mapping, watching and naming.
pub const PAGE_SIZE: u64 = 4096;

macro_rules! address {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);

        impl $name {
            /// The start of the page that holds this address.
            pub fn page(self) -> Self {
                Self(self.0 & !(PAGE_SIZE - 1))
            }

            pub fn page_offset(self) -> u64 {
                self.0 & (PAGE_SIZE - 1)
            }
        }

        /// Wraps, as the guest's own arithmetic does.
        impl Add<u64> for $name {
            type Output = Self;

            fn add(self, bytes: u64) -> Self {
                Self(self.0.wrapping_add(bytes))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:#x}", self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    };
}

address! {
    /// An address as the guest's instructions see it.
    VirtualAddress
}

address! {
    /// An address on the guest's bus: RAM or a device.
    PhysicalAddress
}

impl VirtualAddress {
    pub(crate) fn is_canonical(self) -> bool {
        ((self.0 << 16).cast_signed() >> 16).cast_unsigned() == self.0
    }
}
