//! The answer to each of gdb's requests.

use gdbstub::common::{Pid, Signal, Tid};
use gdbstub::target::ext::base::BaseOps;
use gdbstub::target::ext::base::multithread::{
    MultiThreadBase, MultiThreadResume, MultiThreadResumeOps, MultiThreadSchedulerLocking,
    MultiThreadSchedulerLockingOps, MultiThreadSingleStep, MultiThreadSingleStepOps,
};
use gdbstub::target::ext::base::reverse_exec::{ReverseCont, ReverseContOps, ReverseStep, ReverseStepOps};
use gdbstub::target::ext::breakpoints::{
    Breakpoints, BreakpointsOps, HwBreakpoint, HwBreakpointOps, HwWatchpoint, HwWatchpointOps, SwBreakpoint,
    SwBreakpointOps, WatchKind,
};
use gdbstub::target::ext::exec_file::{ExecFile, ExecFileOps};
use gdbstub::target::ext::libraries::{Libraries, LibrariesOps};
use gdbstub::target::ext::monitor_cmd::{ConsoleOutput, MonitorCmd, MonitorCmdOps, outputln};
use gdbstub::target::ext::target_description_xml_override::{
    TargetDescriptionXmlOverride, TargetDescriptionXmlOverrideOps,
};
use gdbstub::target::{Target, TargetError, TargetResult};
use tracer::{PAGE_SIZE, VirtualAddress, Watchpoint};

use super::Session;
use crate::Error;
use crate::debug::registers::{Architecture, Values, X86, description};
use crate::debug::{Halt, depth_of};

impl Target for Session<'_> {
    type Arch = X86;
    type Error = Error;

    fn base_ops(&mut self) -> BaseOps<'_, X86, Error> {
        BaseOps::MultiThread(self)
    }

    fn support_breakpoints(&mut self) -> Option<BreakpointsOps<'_, Self>> {
        Some(self)
    }

    fn support_target_description_xml_override(
        &mut self,
    ) -> Option<TargetDescriptionXmlOverrideOps<'_, Self>> {
        Some(self)
    }

    fn support_exec_file(&mut self) -> Option<ExecFileOps<'_, Self>> {
        Some(self)
    }

    fn support_libraries(&mut self) -> Option<LibrariesOps<'_, Self>> {
        Some(self)
    }

    fn support_monitor_cmd(&mut self) -> Option<MonitorCmdOps<'_, Self>> {
        Some(self)
    }
}

/// The past cannot be changed.
impl MultiThreadBase for Session<'_> {
    fn read_registers(&mut self, values: &mut Values, tid: Tid) -> TargetResult<(), Self> {
        let (architecture, hides_kernel) = (self.debugger.architecture, self.debugger.interests.hides_kernel);
        let (thread, scene) = (self.thread(tid), self.debugger.timeline.player.scene());
        let cpu = scene.observer.cpu_of(thread).map(|(cpu, _)| cpu);
        let mut all = scene.machine.registers_of(cpu.unwrap_or(scene.machine.cpu()));
        let is_running = cpu.is_some() && !(hides_kernel && depth_of(thread, &scene).0);
        if !is_running {
            scene
                .observer
                .read_user_registers(scene.machine, thread, &mut all)
                .ok_or(TargetError::NonFatal)?;
        }
        *values = Values::new(&all, is_running, architecture);
        // Half of each would be taken for the whole.
        let is_wide = |cpu| scene.machine.bitness_of(cpu) == 64;
        if architecture == Architecture::I386 && is_running && cpu.is_some_and(is_wide) {
            values.forget();
        }
        Ok(())
    }

    fn write_registers(&mut self, _: &Values, _: Tid) -> TargetResult<(), Self> {
        Err(TargetError::NonFatal)
    }

    fn read_addrs(&mut self, start: u64, bytes: &mut [u8], tid: Tid) -> TargetResult<usize, Self> {
        let (thread, scene, mut done) = (self.thread(tid), self.debugger.timeline.player.scene(), 0);
        while done < bytes.len() {
            let address = VirtualAddress(start) + done as u64;
            let end = bytes.len().min(done + usize::try_from(PAGE_SIZE - address.page_offset()).unwrap_or(0));
            let Some(()) = scene.read_as(thread, address, &mut bytes[done..end]) else { break };
            done = end;
        }
        if done == 0 { Err(TargetError::NonFatal) } else { Ok(done) }
    }

    fn write_addrs(&mut self, _: u64, _: &[u8], _: Tid) -> TargetResult<(), Self> {
        Err(TargetError::NonFatal)
    }

    fn list_active_threads(&mut self, visit: &mut dyn FnMut(Tid)) -> Result<(), Error> {
        self.debugger.threads().into_iter().for_each(|thread| visit(self.tid(thread)));
        Ok(())
    }

    fn support_resume(&mut self) -> Option<MultiThreadResumeOps<'_, Self>> {
        Some(self)
    }
}

/// The recording decides which threads run, and which signals they get.
impl MultiThreadResume for Session<'_> {
    fn resume(&mut self) -> Result<(), Error> {
        self.is_reverse = false;
        Ok(())
    }

    fn clear_resume_actions(&mut self) -> Result<(), Error> {
        self.step = None;
        Ok(())
    }

    fn set_resume_action_continue(&mut self, _: Tid, _: Option<Signal>) -> Result<(), Error> {
        Ok(())
    }

    fn support_single_step(&mut self) -> Option<MultiThreadSingleStepOps<'_, Self>> {
        Some(self)
    }

    fn support_reverse_step(&mut self) -> Option<ReverseStepOps<'_, Tid, Self>> {
        Some(self)
    }

    fn support_reverse_cont(&mut self) -> Option<ReverseContOps<'_, Tid, Self>> {
        Some(self)
    }

    fn support_scheduler_locking(&mut self) -> Option<MultiThreadSchedulerLockingOps<'_, Self>> {
        Some(self)
    }
}

impl MultiThreadSchedulerLocking for Session<'_> {
    fn set_resume_action_scheduler_lock(&mut self) -> Result<(), Error> {
        Ok(())
    }
}

impl MultiThreadSingleStep for Session<'_> {
    fn set_resume_action_step(&mut self, tid: Tid, _: Option<Signal>) -> Result<(), Error> {
        self.step = Some(tid);
        Ok(())
    }
}

impl ReverseStep<Tid> for Session<'_> {
    fn reverse_step(&mut self, tid: Tid) -> Result<(), Error> {
        (self.is_reverse, self.step) = (true, Some(tid));
        Ok(())
    }
}

impl ReverseCont<Tid> for Session<'_> {
    fn reverse_cont(&mut self) -> Result<(), Error> {
        (self.is_reverse, self.step) = (true, None);
        Ok(())
    }
}

impl Breakpoints for Session<'_> {
    fn support_sw_breakpoint(&mut self) -> Option<SwBreakpointOps<'_, Self>> {
        Some(self)
    }

    fn support_hw_breakpoint(&mut self) -> Option<HwBreakpointOps<'_, Self>> {
        Some(self)
    }

    fn support_hw_watchpoint(&mut self) -> Option<HwWatchpointOps<'_, Self>> {
        Some(self)
    }
}

impl SwBreakpoint for Session<'_> {
    fn add_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        self.debugger.interests.breakpoints.push(VirtualAddress(address));
        Ok(true)
    }

    fn remove_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        Ok(remove(&mut self.debugger.interests.breakpoints, &VirtualAddress(address)))
    }
}

impl HwBreakpoint for Session<'_> {
    fn add_hw_breakpoint(&mut self, address: u64, kind: usize) -> TargetResult<bool, Self> {
        self.add_sw_breakpoint(address, kind)
    }

    fn remove_hw_breakpoint(&mut self, address: u64, kind: usize) -> TargetResult<bool, Self> {
        self.remove_sw_breakpoint(address, kind)
    }
}

impl HwWatchpoint for Session<'_> {
    fn add_hw_watchpoint(&mut self, address: u64, length: u64, kind: WatchKind) -> TargetResult<bool, Self> {
        self.debugger.interests.watchpoints.push(watchpoint(address, length, kind));
        Ok(true)
    }

    fn remove_hw_watchpoint(
        &mut self,
        address: u64,
        length: u64,
        kind: WatchKind,
    ) -> TargetResult<bool, Self> {
        Ok(remove(&mut self.debugger.interests.watchpoints, &watchpoint(address, length, kind)))
    }
}

impl ExecFile for Session<'_> {
    fn get_exec_file(
        &self,
        _: Option<Pid>,
        offset: u64,
        length: usize,
        buffer: &mut [u8],
    ) -> TargetResult<usize, Self> {
        let program = self.debugger.files.program(self.debugger.architecture);
        Ok(copy_part(program.as_os_str().as_encoded_bytes(), offset, length, buffer))
    }
}

impl TargetDescriptionXmlOverride for Session<'_> {
    fn target_description_xml(
        &self,
        _: &[u8],
        offset: u64,
        length: usize,
        buffer: &mut [u8],
    ) -> TargetResult<usize, Self> {
        Ok(copy_part(description(self.debugger.architecture).as_bytes(), offset, length, buffer))
    }
}

impl Libraries for Session<'_> {
    fn get_libraries(&self, offset: u64, length: usize, buffer: &mut [u8]) -> TargetResult<usize, Self> {
        Ok(copy_part(self.debugger.known.libraries.as_bytes(), offset, length, buffer))
    }
}

fn copy_part(whole: &[u8], offset: u64, length: usize, buffer: &mut [u8]) -> usize {
    let rest = usize::try_from(offset).ok().and_then(|offset| whole.get(offset..)).unwrap_or_default();
    buffer.iter_mut().zip(rest).take(length).map(|(place, &byte)| *place = byte).count()
}

impl MonitorCmd for Session<'_> {
    fn handle_monitor_cmd(&mut self, line: &[u8], mut out: ConsoleOutput<'_>) -> Result<(), Error> {
        // See `SymbolFiles::after_monitor`.
        self.pending = (line == b"stay").then_some(Halt::Step);
        if self.pending.is_none() {
            let (text, has_moved) = self.debugger.monitor(&String::from_utf8_lossy(line))?;
            self.debugger.files.after_monitor(has_moved)?;
            outputln!(out, "{text}");
        }
        Ok(())
    }
}

fn watchpoint(address: u64, length: u64, kind: WatchKind) -> Watchpoint {
    Watchpoint {
        addresses: address..address.saturating_add(length),
        on_read: kind != WatchKind::Write,
        on_write: kind != WatchKind::Read,
    }
}

fn remove<T: PartialEq>(all: &mut Vec<T>, one: &T) -> bool {
    all.iter().position(|known| known == one).map(|index| all.remove(index)).is_some()
}
