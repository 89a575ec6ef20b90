//! Signals stop the guest instead of the process, until its coverage is stored.

use std::fs;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;

pub(crate) struct Signals {
    received: Arc<AtomicUsize>,
    released: Arc<AtomicBool>,
}

impl Signals {
    pub(crate) fn catch() -> io::Result<Self> {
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
    pub(crate) fn received(&self) -> &AtomicUsize {
        &self.received
    }

    /// Acts as if [`SIGALRM`] came after that time.
    pub(crate) fn alarm_after(&self, time: Duration) -> io::Result<()> {
        let received = Arc::clone(&self.received);
        let ring = move || {
            thread::sleep(time);
            received.store(SIGALRM.unsigned_abs() as usize, Ordering::Relaxed);
        };
        thread::Builder::new().spawn(ring).map(drop)
    }

    /// From now on, a signal ends the process.
    pub(crate) fn release(&self) {
        self.released.store(true, Ordering::SeqCst);
    }
}

fn is_under_nohup() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|signals| signals >> (SIGHUP - 1) & 1 != 0)
}
