//! Two 8259A interrupt controllers, the second on input 2 of the first, with the PIIX's registers that
//! choose between edge and level for each input.
//!
//! An edge stays requested after its line has dropped, since the devices here only pulse theirs.

use serde::{Deserialize, Serialize};

const CASCADE: u8 = 2;
/// What answers an acknowledgement when nothing is requested.
const SPURIOUS: u8 = 7;
/// The timer, keyboard, cascade, clock and FPU are always edges.
const MAY_BE_LEVEL: [u8; 2] = [0xf8, 0xde];

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Chip {
    lines: u8,
    edges: u8,
    level_triggered: u8,
    in_service: u8,
    mask: u8,
    first_vector: u8,
    /// The input with the highest priority.
    first_input: u8,
    /// A bit for each of the initialization words 2 to 4 that is still to come.
    awaited_words: u8,
    ends_by_itself: bool,
    rotates_by_itself: bool,
    is_fully_nested: bool,
    has_special_mask: bool,
    shows_in_service: bool,
    is_polled: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Pics([Chip; 2]);

impl Pics {
    /// As a BIOS leaves them, with the timer, keyboard, mouse, clock and disks unmasked.
    pub(super) fn new() -> Self {
        let chip = |(first_vector, mask)| Chip { first_vector, mask, ..Chip::default() };
        Self([(0x08, 0xb8), (0x70, 0x8e)].map(chip))
    }

    pub(super) fn set_line(&mut self, line: u8, high: bool) {
        if line != CASCADE {
            let (chip, bit) = (&mut self.0[usize::from(line / 8)], 1 << (line % 8));
            chip.edges |= if high { bit & !chip.lines } else { 0 };
            chip.lines = if high { chip.lines | bit } else { chip.lines & !bit };
        }
    }

    /// Whether another edge there could change the output.
    pub(super) fn awaits_edge(&self, line: u8) -> bool {
        let chip = &self.0[usize::from(line / 8)];
        (chip.mask | chip.edges) >> (line % 8) & 1 == 0
    }

    pub(super) fn interrupts(&self) -> bool {
        self.winner(0).is_some()
    }

    pub(super) fn acknowledge(&mut self) -> u8 {
        let (chip, input) = match self.take(0) {
            Some(CASCADE) => (1, self.take(1)),
            input => (0, input),
        };
        self.0[chip].first_vector | input.unwrap_or(SPURIOUS)
    }

    pub(super) fn read(&mut self, chip: usize, is_data: bool) -> u8 {
        if std::mem::take(&mut self.0[chip].is_polled) {
            self.take(chip).map_or(0, |input| 0x80 | input)
        } else if is_data {
            self.0[chip].mask
        } else if self.0[chip].shows_in_service {
            self.0[chip].in_service
        } else {
            self.requests(chip)
        }
    }

    pub(super) fn write(&mut self, chip: usize, is_data: bool, value: u8) {
        let chip = &mut self.0[chip];
        match value {
            _ if is_data => chip.write_data(value),
            _ if value & 0x10 != 0 => chip.initialize(value),
            _ if value & 0x08 != 0 => chip.choose_modes(value),
            _ => chip.end_or_rotate(value),
        }
    }

    pub(super) fn level_triggered(&self, chip: usize) -> u8 {
        self.0[chip].level_triggered
    }

    pub(super) fn set_level_triggered(&mut self, chip: usize, inputs: u8) {
        self.0[chip].level_triggered = inputs & MAY_BE_LEVEL[chip];
    }

    fn requests(&self, index: usize) -> u8 {
        let chip = &self.0[index];
        let cascaded = u8::from(index == 0 && self.winner(1).is_some()) << CASCADE;
        chip.edges & !chip.level_triggered | chip.lines & chip.level_triggered | cascaded
    }

    /// The request that outranks all that is in service.
    fn winner(&self, index: usize) -> Option<u8> {
        let chip = &self.0[index];
        let input = chip.highest(self.requests(index) & !chip.mask)?;
        let may_nest = index == 0 && input == CASCADE && chip.is_fully_nested;
        let blocking = chip.serving() & !(u8::from(may_nest) << CASCADE);
        (blocking >> input & 1 == 0 && chip.highest(blocking | 1 << input) == Some(input)).then_some(input)
    }

    fn take(&mut self, index: usize) -> Option<u8> {
        let input = self.winner(index)?;
        let chip = &mut self.0[index];
        chip.edges &= !(1 << input);
        if !chip.ends_by_itself {
            chip.in_service |= 1 << input;
        } else if chip.rotates_by_itself {
            chip.make_lowest(input);
        }
        Some(input)
    }
}

impl Chip {
    fn highest(&self, inputs: u8) -> Option<u8> {
        let rank = inputs.rotate_right(self.first_input.into()).trailing_zeros() as u8;
        (inputs != 0).then_some((rank + self.first_input) % 8)
    }

    fn make_lowest(&mut self, input: u8) {
        self.first_input = (input + 1) % 8;
    }

    /// What is in service and counts for priorities.
    fn serving(&self) -> u8 {
        if self.has_special_mask { self.in_service & !self.mask } else { self.in_service }
    }

    fn initialize(&mut self, word: u8) {
        let (is_single, has_fourth) = (word & 2 != 0, word & 1 != 0);
        let awaited_words = 1 << 2 | u8::from(!is_single) << 3 | u8::from(has_fourth) << 4;
        *self = Self {
            lines: self.lines,
            level_triggered: self.level_triggered,
            awaited_words,
            ..Self::default()
        };
    }

    fn write_data(&mut self, value: u8) {
        match self.awaited_words.trailing_zeros() {
            2 => self.first_vector = value & 0xf8,
            // It says how the chips are wired, which is fixed.
            3 => {}
            4 => (self.ends_by_itself, self.is_fully_nested) = (value & 2 != 0, value & 0x10 != 0),
            _ => self.mask = value,
        }
        self.awaited_words &= self.awaited_words.wrapping_sub(1);
    }

    /// OCW3.
    fn choose_modes(&mut self, word: u8) {
        self.is_polled = word & 4 != 0;
        if word & 2 != 0 {
            self.shows_in_service = word & 1 != 0;
        }
        if word & 0x40 != 0 {
            self.has_special_mask = word & 0x20 != 0;
        }
    }

    /// OCW2.
    fn end_or_rotate(&mut self, word: u8) {
        let [rotates, is_specific, ends] = [0x80, 0x40, 0x20].map(|bit| word & bit != 0);
        if !is_specific && !ends {
            self.rotates_by_itself = rotates;
        } else if let Some(input) = if is_specific { Some(word & 7) } else { self.highest(self.serving()) } {
            self.in_service &= !(u8::from(ends) << input);
            if rotates {
                self.make_lowest(input);
            }
        }
    }
}
