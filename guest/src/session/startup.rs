//! What a guest runs once its kernel is up, and so where the phase `boot` ends and moments count from.

use serde::{Deserialize, Serialize};
use tracer::{Machine, Ring, Stop};

use super::options::Options;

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
}

impl Startup {
    pub(super) fn of(options: &Options) -> Self {
        if options.command.is_empty() { Self::OwnInit } else { Self::Command }
    }

    /// Whether our init is the first process. If not, a host call is the `nop` that it looks like, or a mark.
    pub(crate) fn has_our_init(self) -> bool {
        self == Self::Command
    }

    /// Whether the serial console is the user's standard streams, and the run lasts until the machine stops.
    pub(super) fn is_whole_system(self) -> bool {
        self != Self::Command
    }

    /// Whether the boot ends at this stop, unless it has before. Our init says so with a call.
    pub(super) fn ends_boot_at(self, stop: &Stop, machine: &Machine) -> bool {
        self == Self::OwnInit && matches!(stop, Stop::InterruptReturn { .. }) && machine.ring() == Ring::User
    }
}
