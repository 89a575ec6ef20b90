//! What happens at the machine's stops, between the instructions.

use guest::linux::TaskEvent;
use tracer::{CpuEvent, Gpr, Interrupted, Ring, Stop};

use super::system_call::Gate;
use super::{Reach, Running, SystemCall, View};
use crate::Error;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    Device,
    /// With its error code.
    Exception(Option<u16>),
    /// The `int` at this address, which has completed.
    Instruction(u64),
}

pub(crate) enum Happening {
    /// A `syscall` or `sysenter` has completed.
    SystemCall(SystemCall),
    /// An interrupt is about to be told, and the thread's context is still that of the code which it has stopped.
    StoppedAt(Interrupted),
    /// The CPU is at a handler's first instruction. The thread's context may have changed with that.
    Interrupt {
        vector: u8,
        cause: Cause,
        interrupted: Interrupted,
        was_shown: bool,
    },
    /// A `sysret` or an `iret` has completed.
    Resumed,
    Ptwrite {
        ip: u64,
        value: u64,
        address: Option<u64>,
    },
    /// An injected fault is about to set the instruction pointer. One that returns has set the stack pointer.
    Diverted,
    Task(TaskEvent),
    /// Another thread runs, or the same counts in another table.
    Moved {
        previous: Running,
        has_ended: bool,
    },
}

impl View<'_, '_, '_> {
    /// Call once the log has been read.
    pub(super) fn attend_to(
        &mut self,
        stop: Option<&Stop>,
        mut tell: impl FnMut(&mut Self, &Happening) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (was_shown, interrupted) = (self.is_shown(), self.scene.machine.interrupted());
        if let Some(Stop::Interrupt { .. } | Stop::Event(CpuEvent::Exception { .. })) = stop {
            tell(self, &Happening::StoppedAt(interrupted))?;
        }
        if let Some(previous) = self.follow_thread() {
            let has_ended = !self.scene.observer.is_alive(previous.strand);
            tell(self, &Happening::Moved { previous, has_ended })?;
        }
        let is_on = self.running.is_followed && (self.is_open || self.reach.has_memory());
        self.scene.machine.switch_log(is_on);

        let interrupt = |vector, cause| Happening::Interrupt { vector, cause, interrupted, was_shown };
        let happening = match stop {
            None => return Ok(()),
            Some(Stop::NewCode { .. }) => return self.choose_code(),
            Some(&Stop::Interrupt { vector }) => interrupt(vector, Cause::Device),
            Some(Stop::InterruptReturn { .. } | Stop::Event(CpuEvent::SystemReturn)) => Happening::Resumed,
            Some(&Stop::Event(event)) => match event {
                CpuEvent::SystemCall { ip } => Happening::SystemCall(self.system_call(
                    Gate::Syscall,
                    ip.0,
                    self.scene.machine.gpr(Gpr::Rsp),
                )),
                CpuEvent::SystemEntry { ip, stack } => {
                    Happening::SystemCall(self.system_call(Gate::Sysenter, ip.0, stack))
                }
                CpuEvent::SoftwareInterrupt { ip, vector } => interrupt(vector, Cause::Instruction(ip.0)),
                CpuEvent::Exception { vector, error_code } => interrupt(vector, Cause::Exception(error_code)),
                CpuEvent::Ptwrite { ip, value, address } => {
                    Happening::Ptwrite { ip: ip.0, value, address: address.map(|it| it.0) }
                }
                CpuEvent::SystemReturn => Happening::Resumed,
                CpuEvent::TurnEnds => return Ok(()),
            },
            Some(_) => match self.scene.observer.task_event() {
                Some(event) => Happening::Task(event),
                None => return Ok(()),
            },
        };
        self.note_mappings(&happening);
        tell(self, &happening)
    }

    fn choose_code(&mut self) -> Result<(), Error> {
        let (ring, label) = (self.scene.machine.ring(), self.scene.machine.new_label().unwrap_or_default());
        let offsets = match self.reach {
            Reach::Nothing => None,
            Reach::Selection => self.known.code.selected_offsets(self.scene.observer, label)?,
            // A bare kernel may run one page in both rings.
            Reach::Rings if !self.has_ring(ring) && !self.scene.observer.is_bare() => None,
            _ => Some(self.all_offsets.clone()),
        };
        self.scene.machine.log_code(offsets);
        self.forget_labels();
        Ok(())
    }

    /// Whether any selected code runs in it.
    pub(crate) fn has_ring(&self, ring: Ring) -> bool {
        self.rings[ring as usize]
    }
}
