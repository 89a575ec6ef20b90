//! Switching tasks by hardware, which long mode does not have.

use iced_x86::Register;

use super::gate::blame_tss;
use super::memory::Reference;
use super::operand::mask;
use super::segment::{error_code, requested_level};
use super::{Attempt, Core, NEVER};
use crate::cpu::exception::Exception;
use crate::cpu::registers::{Segment, flag};
use crate::cpu::segments::{Descriptor, kind};
use crate::cpu::system::{SystemTable, cr0};
use crate::mmu::walk::Intent;

// Offsets in a 32-bit TSS.
const CR3: usize = 0x1c;
const DEBUG_TRAP: usize = 0x64;
const TSS_BYTES: usize = 0x68;

const DR6_TASK_SWITCH: u64 = 1 << 15;
const DR7_LOCAL_ENABLES: u64 = 0x155;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Switch {
    Jump,
    /// Also for an interrupt.
    Call,
    Return,
}

/// Where a TSS has the instruction pointer, the flags, eight registers, the selectors and the LDT, a word each.
struct Layout {
    start: usize,
    size: usize,
    selectors: usize,
    len: usize,
}

impl Layout {
    const FIRST_SELECTOR: usize = 10;

    fn of(tss: SystemTable) -> Self {
        match tss.is_short {
            true => Self { start: 0xe, size: 2, selectors: 4, len: 0x2c },
            false => Self { start: 0x20, size: 4, selectors: 6, len: TSS_BYTES },
        }
    }

    fn word(&self, image: &[u8], number: usize) -> u64 {
        word_at(image, self.start + number * self.size, self.size)
    }
}

fn word_at(image: &[u8], offset: usize, size: usize) -> u64 {
    image[offset..][..size].iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

impl Core {
    /// A far jump or call to a TSS or a task gate.
    pub(super) fn branch_to_task(&mut self, selector: u16, descriptor: Descriptor, how: Switch) -> Attempt {
        self.check_gate(selector, descriptor)?;
        let task = if descriptor.kind() == kind::TASK_GATE { descriptor.selector() } else { selector };
        self.leave_for_task(task, how, self.registers.flags())
    }

    pub(super) fn return_to_task(&mut self) -> Attempt {
        let link = self.read_tss(0, 2)? as u16;
        self.leave_for_task(link, Switch::Return, self.registers.flags() & !flag::NESTED_TASK)
            .map_err(blame_tss)
    }

    fn leave_for_task(&mut self, selector: u16, how: Switch, flags: u64) -> Attempt {
        let address = self.switch_task(selector, how, self.code_offset(self.outcome.next_ip), flags)?;
        self.branch(address, true);
        if self.resume_at == self.instructions {
            self.resume_at += 1;
        }
        Ok(())
    }

    /// The old task will go on at `ip` with `flags`. Returns the new one's linear address.
    pub(super) fn switch_task(&mut self, selector: u16, how: Switch, ip: u64, flags: u64) -> Attempt<u64> {
        let busy = if how == Switch::Return { kind::BUSY } else { 0 };
        let (new, descriptor) = self.system_segment(selector, &[kind::TSS | busy, kind::SHORT_TSS | busy])?;
        let (layout, old) = (Layout::of(new), self.system.tss);
        if (new.limit as usize) < layout.len - 1 {
            return Err(Exception::InvalidTss(error_code(selector)).into());
        }
        // Every page fault comes before any change.
        self.locate(Reference::system(old.base), Layout::of(old).len, Intent::Write)?;
        self.locate(Reference::system(new.base), layout.len, Intent::Read)?;
        self.save_task(ip, flags)?;
        if how == Switch::Call {
            self.write_integer(Reference::system(new.base), 2, old.selector.into())?;
        } else if self.descriptor_place(old.selector, 8).is_some() {
            let descriptor = self.descriptor(old.selector)?;
            self.set_type_bit(old.selector, descriptor, kind::BUSY, false)?;
        }
        self.set_type_bit(selector, descriptor, kind::BUSY, true)?;
        let mut image = [0; TSS_BYTES];
        self.read(Reference::system(new.base), &mut image[..layout.len])?;
        self.system.tss = new;
        self.load_task(&image, how).map_err(blame_tss)?;
        self.check_code_limit(1).map(|()| self.registers.ip)
    }

    fn save_task(&mut self, ip: u64, flags: u64) -> Attempt {
        let (layout, place) = (Layout::of(self.system.tss), Reference::system(self.system.tss.base));
        let selectors = self.registers.selectors.map(u64::from);
        let words = [&[ip, flags], &self.registers.gpr[..8], &selectors[..layout.selectors]].concat();
        for (number, word) in words.into_iter().enumerate() {
            let size = if number < Layout::FIRST_SELECTOR { layout.size } else { 2 };
            self.write_integer(place.offset((layout.start + number * layout.size) as u64), size, word)?;
        }
        Ok(())
    }

    /// An exception from here on is the new task's.
    fn load_task(&mut self, image: &[u8], how: Switch) -> Attempt {
        let layout = Layout::of(self.system.tss);
        let word = |number| layout.word(image, number);
        self.system.cr0 |= cr0::TASK_SWITCHED;
        self.system.dr7 &= !DR7_LOCAL_ENABLES;
        (self.controls_changed, self.shadow_at) = (true, NEVER);
        self.set_rflags(word(1) | if how == Switch::Call { flag::NESTED_TASK } else { 0 });
        for (number, register) in self.registers.gpr[..8].iter_mut().enumerate() {
            *register = *register & mask(4) & !mask(layout.size) | word(2 + number);
        }
        let selectors: [u16; 6] = std::array::from_fn(|n| {
            if n < layout.selectors { word(Layout::FIRST_SELECTOR + n) as u16 } else { 0 }
        });
        for (segment, selector) in Segment::ALL.into_iter().zip(selectors) {
            self.set_segment(segment, selector, Descriptor::NULL);
        }
        let code = selectors[Segment::Cs as usize];
        (self.system.execution.level, self.system.execution.is_real) = (requested_level(code), false);
        self.update_execution();
        self.registers.ip = word(0);
        if !self.system.tss.is_short && self.system.cr0 & cr0::PAGING != 0 {
            self.set_control_register(3, word_at(image, CR3, 4))?;
        }
        self.outcome.debug_status = if image[DEBUG_TRAP] & 1 != 0 { DR6_TASK_SWITCH } else { 0 };

        self.load_ldt(word(Layout::FIRST_SELECTOR + layout.selectors) as u16)?;
        if word(1) & flag::VIRTUAL_8086 != 0 {
            self.enter_virtual_8086(selectors);
        } else {
            let descriptor = self.code_segment(code, self.level())?;
            self.mark_accessed(code, descriptor)?;
            self.set_segment(Segment::Cs, code, descriptor);
            self.update_execution();
        }
        self.registers.ip = self.in_segment(Register::CS, word(0)).address.0;
        let others = [Segment::Ss, Segment::Ds, Segment::Es, Segment::Fs, Segment::Gs];
        others.into_iter().try_for_each(|segment| self.load_segment(segment, selectors[segment as usize]))
    }
}
