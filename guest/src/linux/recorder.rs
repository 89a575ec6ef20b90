//! The thread that stores a run while the guest goes on.
//!
//! Decoding a table, hashing a binary and writing to disk all happen there, in the order in which they
//! were asked for. The queue is short, so the guest waits if it gets far ahead, and memory stays bounded.

use std::panic;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use coverage_db::TableKey;
use tracer::Harvest;

use super::ObserverError;
use super::store::Store;

const QUEUE_LENGTH: usize = 64;

type Job = Box<dyn FnOnce(&mut Store) -> Result<(), coverage_db::Error> + Send>;

/// Where harvested tables go.
pub(super) enum Counts {
    Stored,
    /// Until a client takes them.
    Held(Vec<(TableKey, Harvest)>),
    Dropped,
}

pub(super) struct Recorder {
    pub(super) counts: Counts,
    /// `None` once the thread has ended or been told to.
    queue: Option<SyncSender<Job>>,
    thread: Option<JoinHandle<Result<Store, coverage_db::Error>>>,
    /// Why the thread has ended early.
    cause: String,
    /// The limit on a run's size that the store has come to.
    reached: Arc<OnceLock<&'static str>>,
}

impl Recorder {
    pub(super) fn start(mut store: Store) -> Result<Self, ObserverError> {
        let (queue, jobs) = mpsc::sync_channel::<Job>(QUEUE_LENGTH);
        let reached = Arc::new(OnceLock::new());
        let limit = Arc::clone(&reached);
        let work = move || {
            for job in jobs {
                job(&mut store)?;
                if let Some(what) = store.limit_reached() {
                    limit.get_or_init(|| what);
                }
            }
            Ok(store)
        };
        let thread = thread::Builder::new().name("recorder".to_owned()).spawn(work);
        Ok(Self {
            counts: Counts::Stored,
            queue: Some(queue),
            thread: Some(thread.map_err(ObserverError::Thread)?),
            cause: String::new(),
            reached,
        })
    }

    /// A job's failure shows in a later [`check`](Self::check).
    pub(super) fn send(
        &mut self,
        job: impl FnOnce(&mut Store) -> Result<(), coverage_db::Error> + Send + 'static,
    ) {
        if self.queue.as_ref().is_some_and(|queue| queue.send(Box::new(job)).is_err()) {
            self.queue = None;
        }
    }

    /// Waits for a job's result.
    pub(super) fn ask<T: Send + 'static>(
        &mut self,
        job: impl FnOnce(&mut Store) -> Result<T, coverage_db::Error> + Send + 'static,
    ) -> Result<T, ObserverError> {
        let (reply, answer) = mpsc::channel();
        self.send(move |store| job(store).map(|result| drop(reply.send(result))));
        answer.recv().map_err(|_| self.failure())
    }

    /// For the jobs so far. A failure shows in [`check`](Self::check).
    pub(super) fn wait(&mut self) {
        let _ = self.ask(|_| Ok(()));
    }

    pub(super) fn check(&mut self) -> Result<(), ObserverError> {
        if self.queue.is_some() { Ok(()) } else { Err(self.failure()) }
    }

    pub(super) fn check_size(&self) -> Result<(), ObserverError> {
        self.reached.get().map_or(Ok(()), |what| Err(ObserverError::TooLarge(what)))
    }

    /// Waits for all jobs.
    pub(super) fn stop(&mut self) -> Result<Store, ObserverError> {
        self.queue = None;
        let thread = self.thread.take().ok_or_else(|| ObserverError::Abandoned(self.cause.clone()))?;
        let result = thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
        Ok(result.inspect_err(|error| self.cause = error.to_string())?)
    }

    fn failure(&mut self) -> ObserverError {
        self.stop().err().unwrap_or_else(|| ObserverError::Abandoned(self.cause.clone()))
    }
}

/// Waits, so that an unfinished run's draft is gone before the process is.
impl Drop for Recorder {
    fn drop(&mut self) {
        self.queue = None;
        if let Some(thread) = self.thread.take() {
            drop(thread.join());
        }
    }
}
