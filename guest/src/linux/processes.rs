//! What a debugger shows of a guest: a process's threads, its files of code and its memory, and the kernel's modules.

use std::ops::Range;

use coverage_db::{AddressSpace, Module};
use tracer::{AllRegisters, CodeLabel, Gpr, Machine, PAGE_SIZE, Ring, VirtualAddress};

use super::structures::{Backing, Reader};
use super::{FileContents, Location, Observer, ObserverError};
use crate::files::NodeId;

/// `struct pt_regs` begins with these, and goes on with the call's number and an interrupt's frame.
const SAVED: [Gpr; 15] = {
    use Gpr::*;
    [R15, R14, R13, R12, Rbp, Rbx, R11, R10, R9, R8, Rax, Rcx, Rdx, Rsi, Rdi]
};
const FRAME_WORDS: usize = SAVED.len() + 6;
const USER_SELECTORS: [u64; 2] = [0x33, 0x2b];
/// Without KASAN and with it. A stack is aligned to its size.
const STACK_SIZES: [u64; 2] = [16 << 10, 32 << 10];
/// Kernels with FRED leave room at the top.
const STACK_PADDINGS: [u64; 2] = [0, 16];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ThreadId {
    pub(super) task: u64,
    /// As `gettid` gives it, if the kernel's structures can be read.
    pub tid: Option<u32>,
}

/// What the running thread does at a stop.
#[derive(Debug, Clone, Copy)]
pub enum TaskEvent {
    /// It has made a thread, or a process with its first thread.
    Fork(ThreadId),
    /// It has a new address space.
    Exec,
    /// With its process's status, if it is the last.
    Exit(Option<i32>),
}

impl Observer {
    /// That of the last stop.
    pub fn task_event(&self) -> Option<TaskEvent> {
        self.task_event
    }

    /// What the thread has mapped there: a path, `[heap]`, `[stack]`, `[vdso]` or `[anon]`.
    pub fn mapping_name(
        &self,
        machine: &Machine,
        thread: ThreadId,
        address: VirtualAddress,
    ) -> Option<String> {
        self.reader(machine)?.mapping_name(thread.task, address)
    }

    /// The label that the thread's code there has, or would have.
    pub(crate) fn label_at(
        &mut self,
        machine: &Machine,
        files: &dyn FileContents,
        thread: ThreadId,
        (ring, ip): (Ring, VirtualAddress),
    ) -> CodeLabel {
        if let Some(bare) = &self.bare {
            return bare
                .place(machine, ip, machine.translate(machine.cr3(), ip))
                .in_ring_3(ring == Ring::User)
                .label();
        }
        match ring {
            Ring::Kernel => self.place_in_kernel(ip, machine.translate(machine.cr3(), ip)),
            Ring::User => self.place_in_process(machine, files, thread.task, ip, None),
        }
        .label()
    }

    fn reader<'a>(&'a self, machine: &'a Machine) -> Option<Reader<'a>> {
        Some(Reader::new(machine, self.state.layout.as_ref()?, self.state.root?))
    }

    pub(super) fn thread(&self, machine: &Machine, task: u64) -> ThreadId {
        ThreadId { task, tid: self.reader(machine).and_then(|reader| reader.thread_id(task)) }
    }

    pub fn running_thread(&self, machine: &Machine) -> ThreadId {
        self.thread(machine, self.state.spaces.current_task())
    }

    pub fn is_running(&self, thread: ThreadId) -> bool {
        self.state.spaces.current_task() == thread.task
    }

    /// The CPU that has the thread, if one does, and whether that is in an interrupt.
    pub fn cpu_of(&self, thread: ThreadId) -> Option<(usize, bool)> {
        self.state.spaces.cpu_of(thread.task)
    }

    /// That of each CPU, the running one first.
    pub fn threads_on_cpus(&self, machine: &Machine) -> Vec<ThreadId> {
        self.state.spaces.tasks_on_cpus().map(|task| self.thread(machine, task)).collect()
    }

    /// Whether the running thread is in an exec that can no longer fail.
    pub fn is_in_exec(&self) -> bool {
        self.state.spaces.is_in_exec()
    }

    /// Those that have run, the running one first.
    pub fn threads_of(&self, machine: &Machine, pid: u32) -> Vec<ThreadId> {
        self.state.spaces.tasks_of(pid).into_iter().map(|task| self.thread(machine, task)).collect()
    }

    pub fn space_of(&self, thread: ThreadId) -> Option<&AddressSpace> {
        self.state.spaces.thread(thread.task).map(|(space, _)| space)
    }

    /// Puts into `registers` what the thread had when it last left ring 3.
    pub fn read_user_registers(
        &self,
        machine: &Machine,
        thread: ThreadId,
        registers: &mut AllRegisters,
    ) -> Option<()> {
        let (reader, (_, stack)) = self.reader(machine).zip(self.state.spaces.thread(thread.task))?;
        let frame_at = |end: u64| {
            let bytes = reader.bytes(end.wrapping_sub(8 * FRAME_WORDS as u64), 8 * FRAME_WORDS as u64)?;
            let words: Vec<_> = bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
            Some(words).filter(|words| [words[17], words[20]].map(|word| word & 0xffff) == USER_SELECTORS)
        };
        let mut ends = STACK_SIZES.into_iter().flat_map(|size| {
            STACK_PADDINGS.map(|gap| (stack | (size - 1)).wrapping_sub(gap).wrapping_add(1))
        });
        let words = ends.find_map(frame_at)?;
        SAVED
            .into_iter()
            .zip(&words)
            .for_each(|(register, &value)| registers.general[register as usize] = value);
        (registers.ip, registers.flags, registers.general[Gpr::Rsp as usize]) =
            (words[16], words[18], words[19]);
        (registers.selectors[1], registers.selectors[2]) = (0x33, 0x2b);
        Some(())
    }

    /// Each mapping of a file that the thread may execute, with its first byte.
    pub(crate) fn mapped_code(
        &mut self,
        machine: &Machine,
        files: &dyn FileContents,
        thread: ThreadId,
    ) -> Result<Vec<(Range<u64>, Location)>, ObserverError> {
        let areas =
            self.reader(machine).map(|reader| reader.executable_areas(thread.task)).unwrap_or_default();
        let mut found = Vec::new();
        for addresses in areas {
            let label = self
                .place_in_process(machine, files, thread.task, VirtualAddress(addresses.start), None)
                .label();
            found.extend(self.locate_label(label)?.into_iter().next().map(|(_, start)| (addresses, start)));
        }
        Ok(found)
    }

    /// It changes whenever a kernel module comes.
    pub fn kernel_modules_loaded(&self) -> u64 {
        self.state.kernel_modules.loadings()
    }

    /// Each with the addresses of its file's allocated sections, in their order.
    pub fn kernel_modules(&mut self) -> Result<Vec<(Module, Vec<u64>)>, ObserverError> {
        let mut found = Vec::new();
        for (code, sections) in self.state.kernel_modules.loaded() {
            let offset = VirtualAddress(code.position).page_offset();
            let part = self.locate_label(code.label())?.into_iter().rfind(|&(start, _)| start <= offset);
            found.extend(part.map(|(_, part)| (part.module, sections)));
        }
        Ok(found)
    }

    /// What the thread would read there, from within one page, even if it has yet to be paged in.
    pub(crate) fn read_as(
        &self,
        machine: &Machine,
        files: &dyn FileContents,
        thread: ThreadId,
        address: VirtualAddress,
        bytes: &mut [u8],
    ) -> Option<()> {
        let own = if address.0.cast_signed() < 0 {
            self.state.root
        } else {
            self.space_of(thread).and_then(|space| space.cr3)
        };
        if machine.read_virtual(own.unwrap_or(machine.cr3()), address, bytes).is_some() {
            return Some(());
        }
        let reader = self.reader(machine)?;
        bytes.fill(0);
        let Backing::File { file, offset, .. } = reader.backing(thread.task, address)? else {
            return reader.is_anonymous(thread.task, address).then_some(());
        };
        let inode = reader.inode(file)?;
        let (content, start) = match reader.file_page(&inode, offset / PAGE_SIZE) {
            Some(page) => (page.to_vec(), offset % PAGE_SIZE),
            None => (files.content(NodeId(inode.number)).filter(|_| inode.is_in_view())?, offset),
        };
        let rest = content.get(usize::try_from(start).ok()?..).unwrap_or_default();
        bytes.iter_mut().zip(rest).for_each(|(byte, &value)| *byte = value);
        Some(())
    }
}
