//! A machine with just enough of an operating system to run code in either ring and report exceptions.

/// Appends instructions to an [`Assembler`].
macro_rules! emit {
    ($code:ident $($body:tt)*) => {{
        #[allow(unused_imports, clippy::allow_attributes, reason = "only some bodies have labels")]
        use dynasmrt::{DynasmApi, DynasmLabelApi};
        dynasmrt::dynasm!($code ; .arch x64 $($body)*);
    }};
}

/// The bytes of some instructions, followed by [`END`].
macro_rules! code {
    ($($body:tt)*) => {{
        let mut code = $crate::support::Assembler::new(0);
        emit!(code $($body)* ; .bytes $crate::support::END);
        code.finalize().unwrap()
    }};
}

mod boot;
pub(crate) mod layout;
mod logbook;
mod page_tables;

use std::thread::sleep;
use std::time::Duration;

pub(crate) use boot::INTERRUPT_GATE;
use layout::*;
pub(crate) use logbook::Logbook;
use tracer::{
    Budget, CodeLabel, CpuModel, Gpr, HostMmu, InstructionCount, Machine, MachineConfig, PhysicalAddress,
    Ring, Stop, VirtualAddress,
};

pub(crate) type Assembler = dynasmrt::VecAssembler<dynasmrt::x64::X64Relocation>;

pub(crate) const HOST_CALL: [u8; 8] = [0x0f, 0x1f, 0x84, 0x00, 0x52, 0x43, 0x4f, 0x56];
/// A host call, at which the machine stops, and a `ud2`, at which the host CPU does.
pub(crate) const END: [u8; 10] = [0x0f, 0x1f, 0x84, 0x00, 0x52, 0x43, 0x4f, 0x56, 0x0f, 0x0b];
/// Runs after which code has been translated as well as it ever will be.
pub(crate) const HOT: i32 = 600;
/// More instructions than any test needs between two events.
const PATIENCE: u64 = 50_000_000;

#[rustfmt::skip]
pub(crate) const GPRS: [Gpr; 16] = {
    use Gpr::*;
    [Rax, Rcx, Rdx, Rbx, Rsp, Rbp, Rsi, Rdi, R8, R9, R10, R11, R12, R13, R14, R15]
};

/// How the machine is driven. The guest must not be able to tell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Way {
    Stepped,
    /// With the software TLB.
    Translated,
    /// With ring 3 in the host's MMU.
    Windowed,
    /// With caches flushed at random moments.
    Flushed,
    /// With a code cache that keeps running out, and a pause every few hundred instructions.
    Cramped,
}

pub(crate) const WAYS: [Way; 5] = [Way::Stepped, Way::Translated, Way::Windowed, Way::Flushed, Way::Cramped];

/// Runs a test on a new guest in each way. What it returns must be the same each time.
pub(crate) fn each_way<T: PartialEq + std::fmt::Debug>(test: impl Fn(&mut Guest) -> T) {
    let results = WAYS.map(|way| {
        println!("{way:?}");
        let mut guest = Guest::new(way);
        (test(&mut guest), guest.machine.instructions())
    });
    for (way, result) in WAYS.iter().zip(&results) {
        assert_eq!(result, &results[0], "{way:?} differs from stepping");
    }
}

/// What a handler finds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Exception {
    pub(crate) cr2: u64,
    pub(crate) vector: u64,
    pub(crate) error: u64,
    pub(crate) ip: u64,
    pub(crate) cs: u64,
    pub(crate) flags: u64,
    pub(crate) sp: u64,
    pub(crate) ss: u64,
}

pub(crate) struct Guest {
    pub(crate) machine: Machine,
    pub(crate) way: Way,
    /// The page tables that [`Guest::map`] edits.
    pub(crate) root: u64,
    pub(crate) next_table: u64,
    pub(crate) logbook: Option<Logbook>,
}

impl Guest {
    pub(crate) fn new(way: Way) -> Self {
        Self::with(way, CpuModel::V3, 1)
    }

    pub(crate) fn with(way: Way, model: CpuModel, flush_seed: u64) -> Self {
        Self::from_config(way, MachineConfig::new(MEMORY, model), flush_seed)
    }

    pub(crate) fn from_config(way: Way, mut config: MachineConfig, flush_seed: u64) -> Self {
        config.flush_seed = (way == Way::Flushed).then_some(flush_seed);
        config.host_mmu = match way {
            Way::Stepped | Way::Translated => HostMmu::Never,
            Way::Windowed => HostMmu::Always,
            Way::Flushed | Way::Cramped => HostMmu::Auto,
        };
        config.code_cache = if way == Way::Cramped { 0 } else { 32 << 20 };
        // Only some thirty machines fit below 2 GiB at once, and a large host runs more tests than that.
        let retry = || Machine::new(&config).inspect_err(|_| sleep(Duration::from_millis(100))).ok();
        let machine = (0..600).find_map(|_| retry()).unwrap_or_else(|| Machine::new(&config).unwrap());
        let mut guest =
            Self { machine, way, root: PAGE_TABLES, next_table: PAGE_TABLES + PAGE, logbook: None };
        guest.boot(config.model);
        guest
    }

    /// The next stop that does not depend on the way of running.
    pub(crate) fn next_stop(&mut self, limit: u64) -> Stop {
        loop {
            let now = self.machine.instructions();
            let budget = Budget {
                limit: if self.way == Way::Stepped { limit.min(now + 1) } else { limit },
                pause_after: if self.way == Way::Cramped { now + 300 } else { u64::MAX },
            };
            let stop = self.machine.run(budget);
            self.logbook.iter_mut().for_each(|logbook| logbook.read(&mut self.machine));
            match stop {
                Stop::NewCode { physical, .. } => self.machine.label_code(CodeLabel(physical.page().0)),
                Stop::Limit if self.machine.instructions() < limit => {}
                Stop::Paused => {}
                stop => return stop,
            }
        }
    }

    /// The next stop that is more than a notice. Idle time is skipped.
    pub(crate) fn run_until(&mut self, limit: u64) -> Stop {
        loop {
            match self.next_stop(limit) {
                Stop::FetchFault { .. } | Stop::Interrupt { .. } | Stop::InterruptReturn { .. } => {}
                Stop::Idle { until: Some(time) } => self.machine.idle_until(time),
                stop => return stop,
            }
        }
    }

    pub(crate) fn run_to_stop(&mut self) -> Stop {
        self.run_until(self.machine.instructions() + PATIENCE)
    }

    /// Runs to a host call or into a handler. Running on from a handler returns from it.
    #[track_caller]
    pub(crate) fn run(&mut self) -> Result<(), Exception> {
        assert_eq!(self.run_to_stop(), Stop::HostCall, "at {}", self.machine.ip());
        self.reported_exception().map_or(Ok(()), Err)
    }

    pub(crate) fn reported_exception(&self) -> Option<Exception> {
        (self.machine.ip().0 == HANDLER + HANDLER_REPORTED).then(|| {
            let [cr2, vector, error, ip, cs, flags, sp, ss] = self.words(self.get(Gpr::Rsp));
            Exception { cr2, vector, error, ip, cs, flags, sp, ss }
        })
    }

    /// Changes where the handler that has just reported returns to.
    pub(crate) fn return_to(&mut self, ip: u64) {
        self.write_word(self.get(Gpr::Rsp) + 24, ip);
    }

    /// Goes to `ip` on the ring's own stack, with interrupts off. Other registers stay.
    pub(crate) fn enter(&mut self, ring: Ring, ip: u64) {
        self.enter_as(64, ring, ip);
    }

    /// The same, for 32-bit or 64-bit code.
    pub(crate) fn enter_as(&mut self, bits: u32, ring: Ring, ip: u64) {
        if self.machine.ring() == Ring::User || self.machine.bitness() != 64 {
            self.machine.set_rflags(2);
            self.set(Gpr::Rsp, USER_STACK);
            self.jump(USER_UD2);
            self.run().unwrap_err();
        }
        let frame = match ring {
            Ring::Kernel => {
                [ip, if bits == 64 { KERNEL_CS } else { KERNEL_CS_32 }, 2, KERNEL_STACK, KERNEL_SS]
            }
            Ring::User => [ip, if bits == 64 { USER_CS } else { USER_CS_32 }, 2, USER_STACK, USER_SS],
        };
        self.write(ENTRY_FRAME, frame.map(u64::to_le_bytes).as_flattened());
        self.set(Gpr::Rsp, ENTRY_FRAME);
        self.machine.set_rflags(2);
        self.jump(IRET);
        assert!(matches!(self.next_stop(u64::MAX), Stop::InterruptReturn { .. }));
    }

    /// Puts code at [`KERNEL_CODE`] or [`USER_CODE`], and goes there.
    pub(crate) fn load(&mut self, ring: Ring, code: &[u8]) -> u64 {
        let start = if ring == Ring::Kernel { KERNEL_CODE } else { USER_CODE };
        self.write(start, code);
        self.enter(ring, start);
        start
    }

    #[track_caller]
    pub(crate) fn run_in(&mut self, ring: Ring, code: &[u8]) -> Result<(), Exception> {
        self.load(ring, code);
        self.run()
    }

    #[track_caller]
    pub(crate) fn kernel(&mut self, code: &[u8]) -> Result<(), Exception> {
        self.run_in(Ring::Kernel, code)
    }

    #[track_caller]
    pub(crate) fn user(&mut self, code: &[u8]) -> Result<(), Exception> {
        self.run_in(Ring::User, code)
    }

    pub(crate) fn jump(&mut self, ip: u64) {
        self.machine.set_ip(VirtualAddress(ip));
    }

    pub(crate) fn get(&self, register: Gpr) -> u64 {
        self.machine.gpr(register)
    }

    pub(crate) fn set(&mut self, register: Gpr, value: u64) {
        self.machine.set_gpr(register, value);
    }

    pub(crate) fn gprs(&self) -> [u64; 16] {
        GPRS.map(|register| self.get(register))
    }

    #[track_caller]
    pub(crate) fn write(&mut self, address: u64, bytes: &[u8]) {
        self.machine.write_virtual(self.root, VirtualAddress(address), bytes).unwrap();
    }

    #[track_caller]
    pub(crate) fn read(&self, address: u64, bytes: &mut [u8]) {
        self.machine.read_virtual(self.root, VirtualAddress(address), bytes).unwrap();
    }

    #[track_caller]
    pub(crate) fn write_word(&mut self, address: u64, value: u64) {
        self.write(address, &value.to_le_bytes());
    }

    #[track_caller]
    pub(crate) fn words<const N: usize>(&self, address: u64) -> [u64; N] {
        let mut words = [[0; 8]; N];
        self.read(address, words.as_flattened_mut());
        words.map(u64::from_le_bytes)
    }

    #[track_caller]
    pub(crate) fn word(&self, address: u64) -> u64 {
        self.words::<1>(address)[0]
    }

    pub(crate) fn physical(&self, address: u64) -> PhysicalAddress {
        self.machine.translate(self.root, VirtualAddress(address)).unwrap()
    }

    /// An address space that has once not fitted the host's MMU stays out of it. A new table starts afresh.
    pub(crate) fn retry_host_mmu(&mut self) {
        let (old, new) = (self.machine.table(), self.machine.new_table());
        self.machine.select_table(new);
        self.machine.finish_table(old);
    }

    /// The selected table's counts, by physical address.
    pub(crate) fn harvest(&mut self) -> Vec<(u64, InstructionCount)> {
        rows(&self.machine.harvest(self.machine.table()))
    }
}

pub(crate) fn rows(harvest: &tracer::Harvest) -> Vec<(u64, InstructionCount)> {
    let mut rows = Vec::new();
    harvest.for_each_page(|page| {
        let (label, counts) = (page.label(), &*page.rows());
        rows.extend(counts.iter().map(|count| (label.0 + u64::from(count.offset), *count)));
    });
    rows
}

/// The vector and error code, which is all that many tests care about.
pub(crate) fn cause<T>(result: Result<T, Exception>) -> Option<(u64, u64)> {
    result.err().map(|exception| (exception.vector, exception.error))
}
