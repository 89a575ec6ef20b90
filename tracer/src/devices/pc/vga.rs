//! The registers that a kernel touches to write on a VGA's text screen, whose characters lie in RAM.

use serde::{Deserialize, Serialize};

const INDEX: u16 = 0x3d4;
const DATA: u16 = 0x3d5;
const STATUS: u16 = 0x3da;
const MISCELLANEOUS: u16 = 0x3cc;

/// Nanoseconds, at 70 frames a second.
const LINE: u64 = 31_778;
const LINES: u64 = 449;
const VISIBLE_LINES: u64 = 400;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Vga {
    selected: u8,
    /// The CRT controller's, such as the cursor's place.
    registers: [u8; 32],
}

impl Vga {
    pub(super) fn read(&self, port: u16, now: u64) -> Option<u8> {
        const COLOUR_TEXT: u8 = 0x67;
        Some(match port {
            INDEX => self.selected,
            DATA => self.registers[usize::from(self.selected)],
            MISCELLANEOUS => COLOUR_TEXT,
            // Bit 3 is the vertical retrace, and bit 0 either retrace.
            STATUS if now / LINE % LINES >= VISIBLE_LINES => 0b1001,
            STATUS => (now % LINE >= LINE * 4 / 5).into(),
            _ => return None,
        })
    }

    pub(super) fn write(&mut self, port: u16, value: u8) {
        match port {
            INDEX => self.selected = value % 32,
            DATA => self.registers[usize::from(self.selected)] = value,
            _ => {}
        }
    }
}
