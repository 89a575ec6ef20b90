//! What a unit that is logged adds: stores to its record, at fixed distances from the log's cursor.
//!
//! None of it changes a flag. For physical addresses and values, each access probes the software TLB by itself,
//! since that gives the host's address.

use std::mem::offset_of;

use iced_x86::Register;

use super::Emitter;
use super::address::Address;
use super::class::{Class, Decoded};
use super::operand::{A, B, BUDGET, Mem, STACK, Width};
use super::share::Role;
use super::sites::Access;
use crate::counts::catalog::Prefix;
use crate::log::path::AccessSlot;
use crate::log::{Detail, LoggedPath, Ran, header};
use crate::runtime::layout::Context;

pub(super) struct Logging {
    pub(super) path: LoggedPath,
    detail: Detail,
    /// The current instruction's writes, whose values are there only when it is done.
    written: Vec<AccessSlot>,
    written_registers: Vec<Register>,
}

impl Logging {
    pub(super) fn new(path: LoggedPath, detail: Detail) -> Self {
        Self { path, detail, written: Vec::new(), written_registers: Vec::new() }
    }
}

impl Emitter<'_> {
    pub(super) fn logs_accesses(&self) -> bool {
        self.logging.as_ref().is_some_and(|logging| logging.detail.accesses)
    }

    fn cursor(&self) -> Mem {
        Mem::low(self.places.context(offset_of!(Context, log_cursor)))
    }

    /// Uses the second scratch register.
    fn log_word(&mut self, word: u16) -> Mem {
        self.asm.load(B, self.cursor());
        Mem::at(B, 8 * i32::from(word))
    }

    fn log_first_scratch(&mut self, word: u16) {
        let place = self.log_word(word);
        self.asm.store(place, A);
    }

    pub(super) fn log_page(&mut self) {
        if self.logging.is_some() {
            self.load_code_address(0);
            self.asm.load(A, B);
            self.log_first_scratch(Ran::PAGE_WORD);
        }
    }

    pub(super) fn log_before(&mut self, decoded: &Decoded) {
        let Some(logging) =
            self.logging.as_mut().filter(|_| !matches!(decoded.class, Class::Emulated | Class::Stepped))
        else {
            return;
        };
        let [before, after] = logging.detail.registers(&decoded.instruction, self.info);
        logging.written_registers = after;
        if let Class::Copy(rule) = decoded.class {
            self.need_unit(rule.unit);
        }
        self.log_registers(before, false);
    }

    /// Call once the instruction has had its effects, and before it is counted. Returns whether that has used
    /// the scratch registers.
    pub(super) fn log_after(&mut self) -> bool {
        let Some(logging) = &mut self.logging else { return false };
        let (written, registers) =
            (std::mem::take(&mut logging.written), std::mem::take(&mut logging.written_registers));
        let is_any = !written.is_empty() || !registers.is_empty();
        for slot in written {
            self.load_host_address(slot);
            self.log_value(slot);
        }
        self.log_registers(registers, true);
        is_any
    }

    pub(super) fn end_logged_instruction(&mut self, decoded: &Decoded) {
        if let Some(logging) = &mut self.logging {
            logging.path.end_instruction(decoded.offset(), decoded.bytes, decoded.taken);
        }
    }

    fn log_registers(&mut self, registers: Vec<Register>, is_after: bool) {
        for register in registers {
            let word = self.logged_path().add_register(register, is_after).word;
            if register.is_vector_register() {
                let place = self.log_word(word);
                self.asm.store_vector(place, register.number() as u8);
                continue;
            }
            match self.segment_base(register) {
                Some(base) => self.asm.load(A, base),
                None if register == Register::RSP => {
                    self.load_address(A, self.on_stack(STACK, self.stack_lag))
                }
                None => self.asm.load(A, self.guest(register)),
            }
            self.log_first_scratch(word);
        }
    }

    fn logged_path(&mut self) -> &mut LoggedPath {
        &mut self.logging.as_mut().expect("the unit is logged").path
    }

    /// Returns the host's operand if it has had to find that. It leaves the second scratch register free.
    pub(super) fn log_access(&mut self, role: Role, address: Address, access: Access) -> Option<Mem> {
        let logging = self.logging.as_mut().filter(|logging| logging.detail.accesses)?;
        let word = logging.path.reserve(8);
        let host_address = logging.detail.physical.then(|| logging.path.reserve(8));
        self.load_address(A, address);
        self.log_first_scratch(word);
        if let Some(host_address) = host_address {
            self.load_addend(role, address, access);
            let guest_address = self.log_word(word);
            self.asm.load(B, guest_address);
            self.asm.lea(A, Mem::sum(A, B));
            self.log_first_scratch(host_address);
        }

        for is_write in [false, true].into_iter().filter(|&it| if it { access.writes } else { access.reads })
        {
            let logging = self.logging.as_mut().expect("the unit is logged");
            let value = host_address
                .filter(|_| logging.detail.values)
                .map(|_| logging.path.reserve(access.size.into()));
            let (instruction, size, rewrites) =
                (self.index as u8, access.size as u8, is_write && access.reads);
            let slot =
                AccessSlot { instruction, size, is_write, rewrites, address: word, host_address, value };
            logging.path.accesses.push(slot);
            match value {
                Some(_) if is_write => logging.written.push(slot),
                _ => self.log_value(slot),
            }
        }
        host_address.map(|_| Mem::at(A, 0))
    }

    fn load_host_address(&mut self, slot: AccessSlot) {
        let place = self.log_word(slot.host_address.expect("a slot with a value has one"));
        self.asm.load(A, place);
    }

    /// The first scratch register has the host's address, before and after.
    fn log_value(&mut self, slot: AccessSlot) {
        for (word, start) in slot.value.into_iter().flat_map(|first| (first..).zip((0..slot.size).step_by(8)))
        {
            self.asm.load_unsigned(A, Mem::at(A, start.into()), (slot.size - start).min(8).into());
            self.log_first_scratch(word);
            self.load_host_address(slot);
        }
    }

    /// Ends the record, before the budget changes. It keeps the first scratch register, which has the target
    /// of an indirect branch.
    pub(super) fn log_exit(&mut self, prefix: Prefix) {
        if self.logging.is_none() {
            return;
        }
        // An exit for a shared probe comes before the current instruction.
        let (class, is_after) = (self.request.path[self.index].class, usize::from(prefix.len) > self.index);
        if is_after && !class.continues() {
            let word = self.logged_path().reserve(8);
            self.logged_path().stack = Some(word);
            let place = self.log_word(word);
            self.asm.store(place, STACK);
        }
        if is_after && !class.continues() && class != Class::Call {
            let word = self.logged_path().reserve(8);
            self.logged_path().target = Some(word);
            self.log_first_scratch(word);
        }
        let path = self.logged_path();
        let (number, words) =
            (path.number, if is_after { path.words } else { path.words_of(prefix.len.into()) });
        let (header, first) = (header(number, prefix.len.into(), prefix.turns_off, words), self.log_word(0));
        self.asm.store_constant(Width::Default, first, header as i32);
        self.asm.store_constant(Width::Default, Mem::at(B, 4), (header >> 32) as i32);
        self.asm.store_word(Mem::at(B, 4).into(), BUDGET);
        self.asm.lea(B, Mem::at(B, 8 * i32::from(words)));
        self.asm.store(self.cursor(), B);
    }
}
