//! Playing a recording with the machine's log on, for a [`Sink`] that hears of all that runs.
//!
//! The log is read at every stop. Each change of thread, ring or mapping comes with a stop, so the guest still
//! stands as it did for the records, and whatever they do not say can be looked up in it.

mod code;
mod data;
mod filter;
mod happening;
mod modules;
mod scope;
mod site;
pub(crate) mod stacks;
mod system_call;
mod view;

use std::sync::Arc;

use guest::linux::ObserverError;
use guest::recording::Change;
use guest::session::{NoProbe, Probe, Scene};
use tracer::{Approached, Budget, Detail, Log, LoggedPath, Ran, Stop};

pub(crate) use self::code::{Code, FunctionId, SiteId};
pub(crate) use self::data::{Data, VariableId, seen};
pub use self::filter::AccessFilter;
pub(crate) use self::filter::Sieve;
pub(crate) use self::happening::{Cause, Happening};
pub(crate) use self::modules::{Module, ModuleIndex};
pub(crate) use self::scope::Reach;
pub use self::scope::{Stage, Window};
pub(crate) use self::site::{Flow, Site};
pub(crate) use self::system_call::SystemCall;
use self::view::Knowledge;
pub(crate) use self::view::{Running, View};
use crate::Error;

/// A path's instructions.
pub(crate) struct Block<Note> {
    pub(crate) sites: Vec<SiteId>,
    /// A bit for each that is selected, wherever the running thread is.
    pub(crate) selected: u128,
    pub(crate) note: Note,
}

/// A bit for each of the first instructions of a block.
#[inline]
pub(crate) fn first_bits(count: usize) -> u128 {
    (1 << count) - 1
}

pub(crate) trait Sink {
    /// What it keeps for each block.
    type Note;

    fn detail(&self) -> Detail;

    fn reach(&self) -> Reach;

    fn annotate(&mut self, view: &mut View, path: &LoggedPath, sites: &[SiteId]) -> Self::Note;

    fn ran(&mut self, view: &mut View, ran: &Ran, block: &mut Block<Self::Note>) -> Result<(), Error>;

    fn happen(&mut self, view: &mut View, happening: &Happening) -> Result<(), Error>;

    /// Called every few milliseconds.
    fn tick(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// The window has ended, or a signal has ended it early.
    fn end(&mut self, _: &mut View) -> Result<(), Error> {
        Ok(())
    }
}

/// Instructions between two [ticks](Sink::tick).
const TICK: u64 = 1_000_000;

/// Plays the stage's window, and returns the code that the sink has heard of.
pub(crate) fn follow<'a, S: Sink>(stage: &'a Stage, sink: &mut S) -> Result<(Code<'a>, Data), Error> {
    let (window, reach) = (stage.window.clone(), sink.reach());
    // Call stacks and the contents of caches are known only from the start.
    let start = if reach.has_memory() { stage.beginning() } else { window.start };
    let mut player = stage.player(start)?;
    player.run(&mut NoProbe, Budget::exactly_to(start))?;

    let mut scene = player.scene();
    let log = scene.machine.start_log(sink.detail()).map_err(guest::session::SessionError::from)?;
    scene.machine.stop_on_events(true);
    let known = Knowledge::new(stage, reach, &mut scene);
    let mut follower = Follower { sink, log, blocks: Vec::new(), known, next_tick: 0, failure: None };
    let mut play = || {
        for (end, is_open) in [(window.start, false), (window.end, true)] {
            follower.known.is_open = is_open;
            if end > player.instructions() {
                let played = player.run(&mut follower, Budget::exactly_to(end));
                follower.failure.take().map_or(Ok(()), Err)?;
                follower.catch_up(None, &mut player.scene())?;
                played?;
            }
        }
        Ok(())
    };
    let played = play();
    if matches!(played, Ok(()) | Err(Error::Interrupted(_))) {
        follower.sink.end(&mut View::new(&mut player.scene(), &mut follower.known))?;
    }
    played.map(|()| (follower.known.code, follower.known.data))
}

struct Follower<'a, 's, S: Sink> {
    sink: &'s mut S,
    log: Log,
    blocks: Vec<(Arc<LoggedPath>, Block<S::Note>)>,
    known: Knowledge<'a>,
    next_tick: u64,
    failure: Option<Error>,
}

impl<'a, S: Sink> Follower<'a, '_, S> {
    fn catch_up(&mut self, stop: Option<&Stop>, scene: &mut Scene) -> Result<(), Error> {
        scene.machine.swap_log(&mut self.log);
        let mut view = View::new(scene, &mut self.known);
        if !self.log.is_empty() {
            let annotate = |(sink, view): &mut (&mut S, &mut View), path: &LoggedPath| {
                let sites = view.sites_of(path)?;
                let selected = sites
                    .iter()
                    .rev()
                    .fold(0, |bits, &site| bits << 1 | u128::from(view.code[site].is_selected));
                Ok(Block { note: sink.annotate(view, path, &sites), sites, selected })
            };
            let client = &mut (&mut *self.sink, &mut view);
            self.log.drain(&mut self.blocks, client, annotate, |(sink, view), ran, block| {
                sink.ran(view, ran, block)
            })?;
        }
        view.attend_to(stop, |view, happening| self.sink.happen(view, happening))?;
        if view.now() >= self.next_tick {
            self.next_tick = view.now() + TICK;
            view.stage().show_progress(view.now());
            self.sink.tick()?;
        }
        Ok(())
    }

    fn catch_up_or_fail(&mut self, stop: Option<&Stop>, scene: &mut Scene) {
        if self.failure.is_none() {
            self.failure = self.catch_up(stop, scene).err();
        }
    }
}

impl<S: Sink> Probe for Follower<'_, '_, S> {
    fn see(&mut self, stop: &Stop, scene: &mut Scene) -> Result<(), ObserverError> {
        self.catch_up_or_fail(Some(stop), scene);
        Ok(())
    }

    /// A phase may have begun since the last stop.
    fn wanted_from(&mut self, scene: &mut Scene) -> u64 {
        self.catch_up_or_fail(None, scene);
        u64::MAX
    }

    fn before_attempt(&mut self, _: &Approached, _: &mut Scene) -> Result<bool, ObserverError> {
        Ok(false)
    }

    fn after_attempt(&mut self, _: bool, _: &mut Scene) {}

    fn before_change(&mut self, change: &Change, scene: &mut Scene) {
        self.catch_up_or_fail(None, scene);
        if matches!(change, Change::Ip(_)) && self.failure.is_none() {
            self.failure =
                self.sink.happen(&mut View::new(scene, &mut self.known), &Happening::Diverted).err();
        }
    }

    fn halts_at_stop(&self) -> bool {
        self.failure.is_some()
    }
}
