//! What a guest runs once its kernel is up, and so where the phase `boot` ends and moments count from.

use serde::{Deserialize, Serialize};
use tracer::{Ring, Stop};

use super::error::SessionError;
use super::options::Options;
use super::power_on::Guest;
use crate::kernels::Kernel;

/// It is stored in recordings: add to its end.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Startup {
    /// Our init runs a command, and relays its streams.
    #[default]
    Command,
    /// The kernel starts an init of the guest's own. The boot ends with the first return to user mode.
    OwnInit,
    /// The kernel is all there is, so nothing counts as its boot.
    Bare,
    /// Our init mounts a disk, and hands over. The boot ends with the first instruction of the init there.
    Handover,
}

impl Startup {
    pub(super) fn of(options: &Options, kernel: &Kernel) -> Result<Self, SessionError> {
        let machine = &options.machine;
        match (kernel.image().is_bare(), options.command.is_empty()) {
            (true, true) => Ok(Self::Bare),
            (true, false) => Err(SessionError::BareWithCommand),
            (false, true) if machine.initrd.is_none() && !machine.disks.is_empty() => Ok(Self::Handover),
            (false, true) => Ok(Self::OwnInit),
            (false, false) => Ok(Self::Command),
        }
    }

    /// Whether a host call may be our init's. If not, it is the `nop` that it looks like, or a mark.
    pub(super) fn hears_init(self, command_start: Option<u64>) -> bool {
        self.has_our_init() || self == Self::Handover && command_start.is_none()
    }

    /// Whether our init is the first process, and stays that.
    pub(crate) fn has_our_init(self) -> bool {
        self == Self::Command
    }

    /// Whether the serial console is the user's standard streams, and the run lasts until the machine stops.
    pub(super) fn is_whole_system(self) -> bool {
        self != Self::Command
    }

    /// Whether the boot ends at this stop, unless it has before. Our init says so with a call.
    pub(super) fn ends_boot_at(self, stop: &Stop, guest: &Guest, init_cr3: Option<u64>) -> bool {
        let is_own_init = match self {
            Self::Handover => init_cr3.is_some_and(|ours| ours != guest.page_table()),
            _ => self == Self::OwnInit,
        };
        is_own_init && matches!(stop, Stop::InterruptReturn { .. }) && guest.machine.ring() == Ring::User
    }
}
