//! Keeping the [log](crate::log): what a client sets, and the records that generated code cannot write.

use iced_x86::{Instruction, InstructionInfoFactory, Register};

use super::Machine;
use super::config::SetupError;
use crate::counts::{CodeLabel, Executed};
use crate::emulate::{Attempt, Trap};
use crate::log::path::register_bytes;
use crate::log::{Detail, Log, LoggedPath, Offsets, Ran, header};
use crate::mmu::ViewId;
use crate::ram::Frame;
use crate::translate::sites::Place;

/// Mapping the kernel's code afresh takes as long as about this many instructions. Until they have run with
/// the log off, its logged code stays, and its records are dropped.
const KERNEL_PATIENCE: u64 = 4_000_000;

pub(super) struct Logger {
    pub(super) log: Log,
    is_on: bool,
    /// The count of instructions when it was last on.
    off_since: u64,
    info: InstructionInfoFactory,
}

impl Machine {
    /// Each page of code is a [`Stop::NewCode`](crate::Stop::NewCode) again. Returns a second log, to
    /// [swap](Self::swap_log) at each stop: the machine does nothing but pause while its own is full.
    pub fn start_log(&mut self, detail: Detail) -> Result<Log, SetupError> {
        let failed = |source| SetupError::Memory { what: "a trace", source };
        let [log, spare] = [(); 2].map(|()| Log::new(self.core.ram.host_view()).map_err(failed));
        self.flush_code().map_err(|_| failed(std::io::ErrorKind::OutOfMemory.into()))?;
        self.cache.logged.detail = detail;
        (self.core.notes, self.core.notes_values) = (detail.accesses.then(Box::default), detail.values);
        let info = InstructionInfoFactory::new();
        self.logger = Some(Box::new(Logger { log: log?, is_on: false, off_since: 0, info }));
        spare
    }

    /// Answers the [`Stop::NewCode`](crate::Stop::NewCode) that `run` just returned. Without an answer, nothing
    /// of the page is logged.
    pub fn log_code(&mut self, offsets: Option<Offsets>) {
        if let Some(frame) = self.new_code {
            self.cache.set_logged_offsets(frame, offsets);
        }
    }

    /// The label that the page of the [`Stop::NewCode`](crate::Stop::NewCode) has by now.
    pub fn new_label(&self) -> Option<CodeLabel> {
        self.cache.label(self.new_code?)
    }

    /// While it is off, code runs as fast as ever.
    pub fn switch_log(&mut self, on: bool) {
        if let Some(logger) = &mut self.logger
            && std::mem::replace(&mut logger.is_on, on)
        {
            logger.off_since = self.core.instructions;
        }
    }

    /// `other` must have been drained.
    pub fn swap_log(&mut self, other: &mut Log) {
        if let Some(logger) = self.logger.as_mut().filter(|logger| !logger.log.is_empty()) {
            std::mem::swap(&mut logger.log, other);
        }
    }

    /// Call before generated code is looked up. Returns whether it may be logged.
    #[inline]
    pub(super) fn prepare_log(&mut self, view: ViewId) -> bool {
        let Some(logger) = &self.logger else { return false };
        let is_patient =
            view == ViewId::KERNEL && self.core.instructions < logger.off_since + KERNEL_PATIENCE;
        let is_logged = self.cache.logged.has_view(view);
        // A link that is pending may be in the middle of an attempt.
        if logger.is_on != is_logged && (logger.is_on || !is_patient && self.pending_link.is_none()) {
            self.cache.toggle_logging(view);
        }
        self.runtime.context.log_cursor = logger.log.cursor();
        self.cache.logged.has_view(view)
    }

    /// Call when generated code that may be logged has left.
    pub(super) fn close_log(&mut self, end: u64) {
        if let Some(logger) = self.logger.as_mut().filter(|logger| logger.is_on) {
            logger.log.add_paths(&mut self.cache.logged.new_paths);
            logger.log.close(self.runtime.context.log_cursor, end, self.core.idle_time, None);
        }
    }

    /// Ends the record of a unit that has left before an instruction. Call before those before it are counted.
    pub(super) fn log_prefix(&mut self, place: Place) {
        let Some(logger) = self.logger.as_mut().filter(|it| it.is_on && place.completed != 0) else { return };
        if let Some(path) = self.cache.logged_path_of(place.unit) {
            let cursor = end_record(&mut logger.log, path, place.completed.into(), false);
            logger.log.close(cursor, self.core.instructions, self.core.idle_time, None);
        }
    }

    /// Takes back the end of the record of a unit whose last instruction has not completed after all.
    pub(super) fn reopen_record(&mut self, place: Place) {
        if let (Some(logger), Some(path)) = (&mut self.logger, self.cache.logged_path_of(place.unit))
            && logger.is_on
        {
            logger.log.reopen(path.words);
        }
    }

    /// Makes an attempt at the instruction at the instruction pointer, which returns whether it jumped.
    #[inline(never)]
    pub(super) fn attempt_with_log(
        &mut self,
        (label, executed): (CodeLabel, Executed),
        instruction: &Instruction,
        attempt: impl FnOnce(&mut Self) -> Attempt<bool>,
    ) -> Attempt<bool> {
        let is_on = self.logger.as_ref().is_some_and(|logger| logger.is_on);
        let frame = is_on.then(|| self.core.ram.frame_at(self.translate(self.cr3(), self.ip())?)).flatten();
        let Some(frame) = frame.filter(|&frame| self.cache.is_logged(frame, executed.offset)) else {
            self.core.notes.iter_mut().for_each(|notes| notes.clear());
            return self.without_notes(attempt);
        };
        let number = self.path_of_step(frame, label, executed, instruction);
        let (page, first) = (self.ip().page().0, self.core.instructions);
        self.log_registers(number, false);
        let result = attempt(self);
        self.log_registers(number, true);

        let (logger, path) = (self.logger.as_mut().expect("it is on"), self.cache.logged.path(number));
        if let (Some(notes), Err(Trap::Exception(_) | Trap::Unsupported(_))) = (&mut self.core.notes, &result)
        {
            notes.drop_unsettled();
        }
        if result.is_ok() || self.core.notes.as_ref().is_some_and(|notes| !notes.is_empty()) {
            let (stack, target) = (self.core.registers[crate::Gpr::Rsp], self.core.registers.ip);
            for (word, value) in [(Some(Ran::PAGE_WORD), page), (path.stack, stack), (path.target, target)] {
                logger.log.free()[usize::from(word.expect("a step has them"))] = value.to_le_bytes();
            }
            let cursor = end_record(&mut logger.log, path, result.is_ok().into(), matches!(result, Ok(true)));
            logger.log.add_paths(&mut self.cache.logged.new_paths);
            logger.log.close(cursor, first, self.core.idle_time, self.core.notes.as_deref_mut());
        }
        result
    }

    pub(super) fn without_notes<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let notes = self.core.notes.take();
        let result = work(self);
        self.core.notes = notes;
        result
    }

    fn path_of_step(
        &mut self,
        frame: Frame,
        label: CodeLabel,
        executed: Executed,
        instruction: &Instruction,
    ) -> u32 {
        let (logged, ring) = (&mut self.cache.logged, self.core.system.ring);
        let bits = self.core.system.execution.bits;
        let key = (frame, executed.offset, label, executed.bytes, ring, bits);
        if let Some(&number) = logged.steps.get(&key) {
            return number;
        }
        let mut path = LoggedPath::new(logged.next_number(), label, ring);
        let info = &mut self.logger.as_mut().expect("it is on").info;
        for (registers, is_after) in logged.detail.registers(instruction, info).into_iter().zip([false, true])
        {
            registers.into_iter().for_each(|register| _ = path.add_register(register, is_after));
        }
        (path.stack, path.target) = (Some(path.reserve(8)), Some(path.reserve(8)));
        path.end_instruction(executed.offset, executed.bytes, false);
        logged.steps.insert(key, path.number);
        logged.add(path)
    }

    fn log_registers(&mut self, path: u32, is_after: bool) {
        let (words, registers) = (self.logger.as_mut().expect("it is on").log.free(), &self.core.registers);
        for slot in self.cache.logged.path(path).registers.iter().filter(|slot| slot.is_after == is_after) {
            let place = &mut words[slot.word.into()..].as_flattened_mut()[..register_bytes(slot.register)];
            match slot.register {
                Register::FS => place.copy_from_slice(&registers.fs_base.to_le_bytes()),
                Register::GS => place.copy_from_slice(&registers.gs_base.to_le_bytes()),
                general if general.is_gpr() => {
                    place.copy_from_slice(&registers.gpr[general.number()].to_le_bytes())
                }
                vector => place.copy_from_slice(&registers.fpu.ymm[vector.number()]),
            }
        }
    }
}

/// Writes the header of a record that counts from its segment's end. Returns the cursor after it.
fn end_record(log: &mut Log, path: &LoggedPath, len: usize, turns_off: bool) -> u64 {
    // An attempt that has finished only some elements keeps its registers too.
    let words = path.words_of(len.max(1));
    log.free()[0] = (0xffff << 32 | header(path.number, len, turns_off, words)).to_le_bytes();
    log.cursor() + 8 * u64::from(words)
}
