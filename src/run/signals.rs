//! Signals stop the guest instead of the process, until its coverage is stored.

use std::fs;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;

pub(super) struct Signals {
    received: Arc<AtomicUsize>,
    released: Arc<AtomicBool>,
}

impl Signals {
    pub(super) fn catch() -> io::Result<Self> {
        let signals = Self { received: Arc::default(), released: Arc::default() };
        for signal in [SIGINT, SIGTERM].into_iter().chain((!is_under_nohup()).then_some(SIGHUP)) {
            flag::register_conditional_default(signal, Arc::clone(&signals.released))?;
            flag::register_usize(signal, Arc::clone(&signals.received), signal.unsigned_abs() as usize)?;
        }
        // A write beyond `ulimit -f`, such as the boot snapshot's, then fails like one to a full disk.
        flag::register(SIGXFSZ, Arc::new(AtomicBool::new(false)))?;
        Ok(signals)
    }

    /// The number of the last signal, or 0.
    pub(super) fn received(&self) -> &AtomicUsize {
        &self.received
    }

    /// From now on, a signal ends the process.
    pub(super) fn release(self) {
        self.released.store(true, Ordering::SeqCst);
    }
}

fn is_under_nohup() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|signals| signals >> (SIGHUP - 1) & 1 != 0)
}
