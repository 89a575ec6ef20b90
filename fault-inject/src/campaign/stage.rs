//! Where a campaign's rehearsals come from, and the threads that they run on.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::{panic, thread};

use guest::session::{Ending, Options, Rehearsal, Transcript};

use crate::experiment::unseen;
use crate::{Baseline, Error, Setting};

const STACK_BYTES: usize = 8 << 20;

pub(super) struct Stage<'a> {
    pub(super) baseline: &'a Baseline<'a>,
    options: Options,
    /// For moments within the boot.
    without_snapshot: Options,
}

impl<'a> Stage<'a> {
    pub(super) fn new(baseline: &'a Baseline<'a>) -> Self {
        let options =
            Options { inputs: Some(baseline.inputs.clone().into()), ..unseen(&baseline.faulty_options()) };
        Self { baseline, without_snapshot: Options { snapshots: None, ..options.clone() }, options }
    }

    /// The fault-free run, before the moment `first`.
    pub(super) fn rehearsal(&self, first: u64) -> Result<Rehearsal<'_>, Error> {
        let Setting { kernel, signal, .. } = self.baseline.setting;
        let options = if first < self.command_start() { &self.without_snapshot } else { &self.options };
        let keeps_output = self.baseline.behaviour.transcript.output().is_some();
        Ok(Rehearsal::new(
            kernel,
            options,
            &self.baseline.database,
            signal,
            Transcript::new(true, keeps_output),
        )?)
    }

    /// Like all moments here, in instructions since power-on.
    pub(super) fn command_start(&self) -> u64 {
        self.baseline.command_start()
    }

    pub(super) fn end(&self) -> u64 {
        self.baseline.run.instructions
    }

    /// Whether a rehearsal without faults has come to its end. It is an error if that is not the baseline's.
    pub(super) fn has_ended(&self, rehearsal: &Rehearsal, ending: Option<Ending>) -> Result<bool, Error> {
        match ending {
            None => Ok(false),
            Some(Ending::Interrupted(signal)) => Err(Error::Interrupted(signal)),
            Some(Ending::Failed(error)) => Err(error.into()),
            Some(_) if rehearsal.instructions() == self.end() => Ok(true),
            Some(_) => Err(diverged()),
        }
    }

    /// For a rehearsal without faults that must not end yet.
    pub(super) fn goes_on(&self, rehearsal: &Rehearsal, ending: Option<Ending>) -> Result<(), Error> {
        if self.has_ended(rehearsal, ending)? { Err(diverged()) } else { Ok(()) }
    }
}

pub(super) fn diverged() -> Error {
    Error::Campaign(
        "the run without faults did not repeat itself; that is a bug in ringcov, so please report it"
            .to_owned(),
    )
}

/// Items that threads take in their order.
pub(super) struct Queue<'a, T> {
    items: &'a [T],
    next: AtomicUsize,
}

impl<'a, T: Sync> Queue<'a, T> {
    pub(super) fn take(&self) -> Option<&'a T> {
        self.items.get(self.next.fetch_add(1, Ordering::Relaxed))
    }

    /// Has up to `jobs` threads `work` on the items. An error leaves none for the others.
    pub(super) fn share<R: Send>(
        items: &'a [T],
        jobs: usize,
        work: impl Fn(&Self) -> Result<R, Error> + Sync,
    ) -> Result<Vec<R>, Error> {
        let queue = Self { items, next: AtomicUsize::new(0) };
        let close = |_: &Error| queue.next.store(items.len(), Ordering::Relaxed);
        thread::scope(|scope| {
            let start = |_| {
                let builder = thread::Builder::new().name("campaign".to_owned()).stack_size(STACK_BYTES);
                let thread = builder.spawn_scoped(scope, || work(&queue).inspect_err(close));
                thread
                    .map_err(|cause| Error::Campaign(format!("cannot start a thread: {cause}; lower --jobs")))
            };
            let threads: Vec<_> =
                (0..jobs.min(items.len())).map(start).collect::<Result<_, _>>().inspect_err(close)?;
            threads
                .into_iter()
                .map(|it| it.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
                .collect()
        })
    }
}
