//! NMI, INIT and start-up, which pass an APIC's priorities and go straight to its CPU.

use serde::{Deserialize, Serialize};

/// What a CPU has to do whatever its interrupt flag says.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Signal {
    Nmi,
    /// It does nothing until it is started.
    Init,
    /// It starts afresh, in real mode at this page.
    Startup(u8),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::devices) struct Signals {
    /// Either INIT or the start-up signal that has followed it.
    restart: Option<Signal>,
    nmis: u8,
    /// From an NMI to the next `iret`.
    blocks_nmi: bool,
}

impl Signals {
    pub(super) fn after_init() -> Self {
        Self { restart: Some(Signal::Init), ..Self::default() }
    }

    /// A CPU that is not waiting for it ignores it.
    pub(super) fn start(&mut self, page: u8) {
        if self.restart == Some(Signal::Init) {
            self.restart = Some(Signal::Startup(page));
        }
    }

    /// A CPU remembers one NMI while it handles another. A real one would be handling the first by now.
    pub(super) fn raise_nmi(&mut self) {
        if self.restart != Some(Signal::Init) {
            self.nmis = (self.nmis + 1).min(if self.blocks_nmi { 1 } else { 2 });
        }
    }

    pub(in crate::devices) fn next(&self) -> Option<Signal> {
        self.restart.or((self.nmis > 0 && !self.blocks_nmi).then_some(Signal::Nmi))
    }

    pub(in crate::devices) fn acknowledge(&mut self) {
        match self.next() {
            Some(Signal::Nmi) => (self.nmis, self.blocks_nmi) = (self.nmis - 1, true),
            Some(Signal::Startup(_)) => self.restart = None,
            Some(Signal::Init) | None => {}
        }
    }

    /// Returns whether it was blocked.
    pub(in crate::devices) fn unblock_nmi(&mut self) -> bool {
        std::mem::take(&mut self.blocks_nmi)
    }
}
