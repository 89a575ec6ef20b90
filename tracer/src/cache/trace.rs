//! Choosing the instructions of a unit.

use super::{CodeCache, PageId};
use crate::ram::{Frame, Ram};
use crate::runtime::layout::{HEAT_OF_JUMP, HEAT_OF_RUN};
use crate::translate::MAX_UNIT;
use crate::translate::class::{Class, Decoded, MAX_INSTRUCTION, Mode};
use crate::translate::sites::UnitId;

/// Short enough that a hot unit can hold more than one.
const MAX_BLOCK: usize = MAX_UNIT / 2;
/// A small loop is repeated up to this length, which spreads its counter and shared probes.
const UNROLLED: usize = 48;

/// The instruction at `offset`. `None` if it goes on in a frame that is not given.
pub(crate) fn decode(
    ram: &Ram,
    frame: Frame,
    next_frame: Option<Frame>,
    offset: u16,
    mode: Mode,
) -> Option<Decoded> {
    let code = &ram.frame(frame)[offset.into()..];
    match next_frame {
        Some(next) if code.len() < MAX_INSTRUCTION => {
            Decoded::new(&[code, &ram.frame(next)[..MAX_INSTRUCTION - code.len()]].concat(), offset, mode)
        }
        _ => Decoded::new(code, offset, mode),
    }
}

impl CodeCache {
    /// Adds the instructions from `start` up to a branch, a stop or the end of the page.
    pub(super) fn append_block(
        &self,
        path: &mut Vec<Decoded>,
        ram: &Ram,
        page: PageId,
        start: u16,
        mode: Mode,
    ) {
        let page = &self.pages[page.0 as usize];
        let stops = self.stops.get(&page.frame).map_or(&[][..], Vec::as_slice);
        let mut offset = start;
        for _ in 0..MAX_BLOCK {
            let Some(decoded) = decode(ram, page.frame, page.next_frame, offset, mode) else { return };
            path.push(decoded);
            offset = decoded.successor(false) as u16;
            if decoded.class.ends_block()
                || usize::from(offset) >= ram.frame(page.frame).len()
                || stops.contains(&offset)
            {
                return;
            }
        }
    }

    /// Whether the jump that ends a cold unit has mostly been taken.
    fn mostly_jumps(&self, block: UnitId) -> bool {
        let heat = self.heat[block.0 as usize];
        // The runs of a unit that has become hot have wrapped around.
        let runs = match heat / HEAT_OF_RUN {
            0 => u64::MAX / HEAT_OF_RUN,
            runs => runs,
        };
        2 * (heat % HEAT_OF_RUN / HEAT_OF_JUMP) > runs
    }

    /// The likeliest way on from a cold unit, through blocks that have run.
    pub(super) fn hot_path(&self, ram: &Ram, head: UnitId, mode: Mode) -> Vec<Decoded> {
        let (mut path, mut block, head) = (Vec::with_capacity(MAX_UNIT), head, self.unit(head));
        let page = &self.pages[head.page.0 as usize];
        loop {
            self.append_block(&mut path, ram, head.page, self.unit(block).offset, mode);
            let last = path.last_mut().expect("a unit has an instruction");
            match last.class {
                Class::Conditional => last.taken = self.mostly_jumps(block),
                Class::Jump => {}
                class if class.ends_block() => return path,
                _ => {}
            }
            let (from, to) = (last.offset(), u16::try_from(last.successor(last.taken)));
            let Some(&next_id) = to.ok().and_then(|to| page.units.get(&(to, false))) else { return path };
            let next = self.unit(next_id);
            if next.is_stop || page.next_frame.is_some() {
                return path;
            }
            if next.offset == head.offset && !head.plain {
                return path.repeat((UNROLLED / path.len()).max(1));
            }
            let joins_loop = next.offset <= from && next.hot.is_some();
            let repeats = path.iter().any(|decoded| decoded.offset() == next.offset);
            if joins_loop || repeats || path.len() + usize::from(next.len) > MAX_UNIT {
                return path;
            }
            block = next_id;
        }
    }
}
