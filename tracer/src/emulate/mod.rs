//! The machine as the guest sees it, and the instructions that Rust runs on it.
//!
//! Nothing here knows of translations or TLBs. Every access walks the page tables, and whoever caches
//! something finds out from [`Ram`]'s log of watched writes and from [`Core::controls_changed`].

mod branch;
mod control;
mod debug;
pub(crate) mod early_read;
mod gate;
mod handler;
mod interrupt;
mod io;
pub(crate) mod memory;
mod msr;
mod obsolete;
mod operand;
mod segment;
mod stack;
mod start;
mod string;
mod system_call;
mod tables;
mod task;
mod transfer;
mod vector;

use iced_x86::{Code, Formatter, Instruction, IntelFormatter, Mnemonic, OpKind};

use self::early_read::EarlyRead;
use crate::address::{PAGE_SIZE, VirtualAddress};
use crate::cpu::allow_list::copy_rule;
use crate::cpu::exception::Exception;
use crate::cpu::gates::Gates;
use crate::cpu::registers::{Registers, flag};
use crate::cpu::system::System;
use crate::cpu::{CpuModel, Gpr, Ring};
use crate::devices::Devices;
use crate::log::noted::Notes;
use crate::mapping::Region;
use crate::ram::Ram;
use crate::stop::{CpuEvent, Interrupted, Stop, Unsupported};
use crate::translate::class::{MAX_INSTRUCTION, check_gates, exists_in, is_conditional, is_host_call};

/// An instruction count that is never reached.
pub(crate) const NEVER: u64 = u64::MAX - 1;

/// Why an attempt at an instruction did not complete.
#[derive(Debug)]
pub(crate) enum Trap {
    Exception(Exception),
    Unsupported(Box<Unsupported>),
    /// A `rep` instruction has more to do.
    Unfinished,
}

impl From<Exception> for Trap {
    fn from(exception: Exception) -> Self {
        Self::Exception(exception)
    }
}

pub(crate) type Attempt<T = ()> = Result<T, Trap>;

/// Raises #GP(0) unless the condition holds.
fn require(condition: bool) -> Attempt {
    if condition { Ok(()) } else { Err(Exception::Protection(0).into()) }
}

fn is_far(code: Code) -> bool {
    code.is_jmp_far() || code.is_jmp_far_indirect() || code.is_call_far() || code.is_call_far_indirect()
}

pub(crate) struct Core {
    pub(crate) registers: Region<Registers>,
    pub(crate) system: System,
    pub(crate) ram: Ram,
    pub(crate) devices: Devices,
    pub(crate) model: CpuModel,
    pub(crate) random: fastrand::Rng,
    /// Completed since power-on.
    pub(crate) instructions: u64,
    pub(crate) idle_time: u64,
    pub(crate) halted: bool,
    /// The last instruction was a `pause`, which may end the CPU's turn.
    pub(crate) has_paused: bool,
    /// Whether the last thing that happened was an instruction after which interrupts are taken.
    pub(crate) at_interrupt_point: bool,
    /// The count at which `sti` or a load of SS holds interrupts back.
    pub(crate) shadow_at: u64,
    /// The count at which RF is set. Any instruction clears it, so generated code need not.
    pub(crate) resume_at: u64,
    /// With the count at which it holds.
    pub(crate) early_read: Option<(u64, EarlyRead)>,
    pub(crate) pending_exception: Option<Exception>,
    /// What the client has to hear of before the next instruction.
    pub(crate) pending_stop: Option<Stop>,
    pub(crate) stops_on_cr3_writes: bool,
    pub(crate) stops_on_events: bool,
    pub(crate) interrupted: Interrupted,
    pub(crate) cause_of_shutdown: String,
    /// Set while accesses are logged.
    pub(crate) notes: Option<Box<Notes>>,
    pub(crate) notes_values: bool,
    /// Set by anything that may change paging or the [`Gates`].
    pub(crate) controls_changed: bool,
    /// The address and size of each access, while a client wants them.
    pub(crate) accesses: Option<Vec<(VirtualAddress, u64)>>,
    pub(crate) watchpoints: Vec<crate::Watchpoint>,
    /// The first byte of one that has been accessed, whether that was a write, and the count then.
    pub(crate) watch_hit: Option<(VirtualAddress, bool, u64)>,
    /// The outcome of the instruction that is being attempted.
    outcome: Outcome,
}

#[derive(Default)]
struct Outcome {
    next_ip: u64,
    is_interrupt_point: bool,
    has_jumped: bool,
    /// The bits for DR6, if there is to be a debug trap.
    debug_status: u64,
}

impl Core {
    pub(crate) fn new(
        mut registers: Region<Registers>,
        ram: Ram,
        devices: Devices,
        model: CpuModel,
        seed: u64,
    ) -> Self {
        registers.fpu = crate::cpu::fpu::Fpu::new();
        registers.set_flags(0);
        Self {
            registers,
            system: System::new(),
            ram,
            devices,
            model,
            random: fastrand::Rng::with_seed(seed),
            instructions: 0,
            idle_time: 0,
            halted: false,
            has_paused: false,
            at_interrupt_point: false,
            shadow_at: NEVER,
            resume_at: NEVER,
            early_read: None,
            pending_exception: None,
            pending_stop: None,
            stops_on_cr3_writes: false,
            stops_on_events: false,
            interrupted: Interrupted { ip: VirtualAddress(0), stack: 0, ring: Ring::Kernel },
            cause_of_shutdown: String::new(),
            notes: None,
            notes_values: false,
            controls_changed: true,
            accesses: None,
            watchpoints: Vec::new(),
            watch_hit: None,
            outcome: Outcome::default(),
        }
    }

    pub(crate) fn time(&self) -> u64 {
        self.instructions.wrapping_add(self.idle_time)
    }

    pub(crate) fn tsc(&self) -> u64 {
        self.time().wrapping_add(self.system.tsc_offset)
    }

    pub(crate) fn rflags(&self) -> u64 {
        let mode = if self.system.execution.is_virtual_8086() { flag::VIRTUAL_8086 } else { 0 };
        self.registers.flags() | mode | if self.resume_at == self.instructions { flag::RESUME } else { 0 }
    }

    pub(crate) fn set_rflags(&mut self, value: u64) {
        self.registers.set_flags(value);
        self.resume_at = if value & flag::RESUME != 0 { self.instructions } else { NEVER };
    }

    pub(crate) fn in_interrupt_shadow(&self) -> bool {
        self.shadow_at == self.instructions
    }

    pub(crate) fn ip(&self) -> VirtualAddress {
        VirtualAddress(self.registers.ip)
    }

    pub(crate) fn unsupported(&self, what: &'static str) -> Trap {
        Trap::Unsupported(Box::new(Unsupported::Feature { ip: self.ip(), what }))
    }

    /// Starts an attempt at the instruction at the instruction pointer.
    pub(crate) fn begin(&mut self, len: usize) {
        self.outcome = Outcome {
            next_ip: self.system.execution.wrap((self.ip() + len as u64).0),
            has_jumped: false,
            is_interrupt_point: self.ip().page_offset() + len as u64 >= PAGE_SIZE
                || self.in_interrupt_shadow(),
            debug_status: if self.registers.system_flags & flag::TRAP != 0 { debug::SINGLE_STEP } else { 0 },
        };
    }

    /// Has the attempt go on at `target` when it completes.
    pub(crate) fn branch(&mut self, target: u64, is_interrupt_point: bool) {
        self.outcome.next_ip = target;
        self.outcome.is_interrupt_point = is_interrupt_point || self.in_interrupt_shadow();
    }

    pub(crate) fn complete(&mut self) {
        self.instructions += 1;
        self.registers.ip = self.outcome.next_ip;
        self.at_interrupt_point = self.outcome.is_interrupt_point;
        self.raise_debug_trap();
    }

    /// Attempts an instruction that generated code cannot run. Returns whether it made a near jump.
    pub(crate) fn emulate(&mut self, instruction: &Instruction) -> Attempt<bool> {
        self.begin(instruction.len());
        let result = self.execute(instruction);
        match result {
            Ok(()) => self.complete(),
            Err(Trap::Unfinished) => self.raise_debug_trap(),
            Err(_) => {}
        }
        result.map(|()| self.outcome.has_jumped)
    }

    fn execute(&mut self, instruction: &Instruction) -> Attempt {
        use Mnemonic::*;
        let code = instruction.code();
        if !self.model.has(instruction) || !exists_in(code, self.system.execution) {
            return self.undefined(instruction);
        }
        if let Some(rule) = copy_rule(code) {
            check_gates(code, rule.unit, Gates::of(&self.system))?;
        }
        if instruction.is_string_instruction() {
            return self.string(instruction);
        }
        match code.mnemonic() {
            In | Out => return self.port_instruction(instruction),
            Cli | Sti => return self.set_interrupt_flag(code == Code::Sti),
            Xsetbv | Xgetbv => return self.extended_control(instruction),
            Sysret | Sysretq | Syscall => return self.system_call(instruction),
            _ => require(self.level() == 0 || !instruction.is_privileged())?,
        }
        match code.mnemonic() {
            Nop if is_host_call(instruction) => self.notify(Stop::HostCall),
            Hlt => (self.halted, self.outcome.is_interrupt_point) = (true, true),
            Cpuid => {
                let (leaf, subleaf) = (self.registers[Gpr::Rax] as u32, self.registers[Gpr::Rcx] as u32);
                let answer = self.model.cpuid(leaf, subleaf, self.system.cr4, self.system.xcr0);
                let answer = self.devices.topology().describe(leaf, subleaf, answer);
                for (register, value) in [Gpr::Rax, Gpr::Rbx, Gpr::Rcx, Gpr::Rdx].into_iter().zip(answer) {
                    self.registers[register] = value.into();
                }
            }
            Rdrand | Rdseed => {
                let value = self.random.u64(..);
                self.set_register(instruction.op0_register(), value);
                self.registers.update_flags(flag::ARITHMETIC, flag::CARRY);
            }
            Rdtsc | Rdtscp => self.read_tsc(instruction)?,
            // There are no performance counters.
            Rdpmc => require(false)?,
            Cld | Std => self.registers.direction = code == Code::Std,
            Sysenter | Sysexit | Sysexitq => self.system_entry(instruction)?,
            Rdmsr | Wrmsr => self.model_specific_register(instruction)?,
            Mov => self.move_special(instruction)?,
            Clts | Lmsw | Smsw | Invpcid | Rdfsbase | Rdgsbase | Wrfsbase | Wrgsbase => {
                self.control(instruction)?
            }
            Lgdt | Lidt | Lldt | Ltr | Sgdt | Sidt | Sldt | Str => self.table_register(instruction)?,
            Lar | Lsl | Verr | Verw => self.inspect_descriptor(instruction)?,
            Lds | Les | Lfs | Lgs | Lss => self.load_far_pointer(instruction)?,
            Int | Int1 | Int3 => self.software_interrupt(instruction)?,
            Iret | Iretd | Iretq => {
                self.devices.unblock_nmi();
                self.interrupt_return(instruction)?
            }
            // It gets here only where there are other CPUs to wait for.
            Pause => (self.has_paused, self.outcome.is_interrupt_point) = (true, true),
            Jmp | Call if is_far(code) => self.far_branch(instruction)?,
            Jmp | Call => self.near_branch(instruction)?,
            Ret => self.near_return(instruction)?,
            _ if is_conditional(code) => self.conditional_branch(instruction)?,
            Retf => self.far_return(instruction)?,
            Push | Pop | Pusha | Pushad | Popa | Popad | Enter | Leave => {
                self.stack_instruction(instruction)?
            }
            Pushf | Pushfd | Pushfq | Popf | Popfd | Popfq => self.stack_instruction(instruction)?,
            Aaa | Aas | Aam | Aad | Daa | Das => self.decimal_adjustment(instruction)?,
            Salc => self.spread_carry(),
            Into => self.trap_on_overflow(instruction)?,
            Bound => self.check_bounds(instruction)?,
            Arpl => self.adjust_level(instruction)?,
            Ptwrite => {
                let is_in_memory = instruction.op0_kind() == OpKind::Memory;
                let address = is_in_memory.then(|| self.memory_operand(instruction).address);
                let value = self.operand(instruction, 0)?;
                self.report(CpuEvent::Ptwrite { ip: self.ip(), value, address });
            }
            Xlatb | Clflush => self.byte_access(instruction)?,
            _ => self.vector_instruction(instruction)?,
        }
        Ok(())
    }

    fn undefined(&mut self, instruction: &Instruction) -> Attempt {
        match instruction.code() {
            // It completes by trapping.
            Code::Ud2 => {
                self.outcome = Outcome { next_ip: self.registers.ip, ..Outcome::default() };
                self.pending_exception = Some(Exception::InvalidOpcode);
                Ok(())
            }
            Code::INVALID if instruction.len() == MAX_INSTRUCTION => require(false),
            _ => Err(Exception::InvalidOpcode.into()),
        }
    }

    fn not_implemented(&self, instruction: &Instruction) -> Trap {
        let mut text = String::new();
        IntelFormatter::new().format(instruction, &mut text);
        Trap::Unsupported(Box::new(Unsupported::Instruction { ip: self.ip(), text }))
    }

    /// Stops after this instruction. The client may cause an interrupt, so that is taken at once.
    fn notify(&mut self, stop: Stop) {
        self.pending_stop = Some(stop);
        self.outcome.is_interrupt_point = true;
    }

    /// Unlike [`notify`](Self::notify), it changes nothing for the guest.
    fn report(&mut self, event: CpuEvent) {
        if self.stops_on_events {
            self.pending_stop.get_or_insert(Stop::Event(event));
        }
    }

    fn io_privilege_allows(&self) -> bool {
        u64::from(self.level()) << flag::IO_PRIVILEGE.trailing_zeros()
            <= self.registers.system_flags & flag::IO_PRIVILEGE
    }

    fn set_interrupt_flag(&mut self, enabled: bool) -> Attempt {
        require(self.io_privilege_allows())?;
        if enabled && !self.registers.interrupts {
            self.shadow_at = self.instructions + 1;
        }
        self.registers.interrupts = enabled;
        Ok(())
    }
}
