//! Going to any point of a recording: back to a bookmark, and forwards from there.
//!
//! Bookmarks are left behind as it plays, and more closely just before a point that it goes to, so that
//! stepping backwards from there is quick. Beyond the budget, the one that leaves the smallest gap goes.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use guest::linux::ObserverError;
use guest::moments::{Anchor, Moment, Watch};
use guest::session::{Bookmark, NoProbe, Player, Probe, Scene};
use tracer::{Approached, Budget, Position, Stop};

use crate::Error;

/// Instructions between two chances for a bookmark or for an interruption.
const SLICE: u64 = 10_000_000;
const SPACING: u64 = 40_000_000;
/// How far before a destination bookmarks are wanted.
const APPROACH: [u64; 2] = [4_000_000, 100_000];
const MOST_BOOKMARKS: usize = 1000;
/// Playing goes on for this many times as long as a bookmark took, before the next.
const PLAY_PER_BOOKMARK: u32 = 8;

pub struct Timeline<'a> {
    pub(crate) player: Player<'a>,
    /// By their count of instructions. Only the first is known to lie at the first position of its count.
    bookmarks: BTreeMap<u64, Bookmark>,
    /// In bytes.
    budget: usize,
    next_bookmark: Instant,
}

/// Asked between slices. True stops the play.
pub(crate) type Interruption<'a> = &'a mut dyn FnMut() -> bool;

impl<'a> Timeline<'a> {
    /// It begins when `start` instructions have run. Its bookmarks take up to `budget` bytes.
    pub fn new(mut player: Player<'a>, start: u64, budget: usize) -> Result<Self, Error> {
        player.run(&mut NoProbe, Budget::exactly_to(start))?;
        let first =
            player.bookmark().ok_or_else(|| Error::Nowhere("the recording ends before that".to_owned()))?;
        Ok(Self {
            bookmarks: [(player.instructions(), first)].into(),
            player,
            budget,
            next_bookmark: Instant::now(),
        })
    }

    pub(crate) fn start(&self) -> Position {
        Position::at(*self.bookmarks.keys().next().expect("the first one stays"))
    }

    pub(crate) fn position(&mut self) -> Position {
        self.player.scene().machine.position()
    }

    /// How many bookmarks there are, and their bytes.
    pub(crate) fn holdings(&mut self) -> (usize, usize) {
        let own: usize = self.bookmarks.values().map(Bookmark::own_bytes).sum();
        (self.bookmarks.len(), own + self.player.scene().machine.ram().bookmarked_bytes())
    }

    /// The count of the last bookmark before that count, or of the first.
    pub(crate) fn bookmark_before(&self, instructions: u64) -> u64 {
        self.bookmarks
            .range(..instructions)
            .next_back()
            .map_or(self.start().instructions, |(&count, _)| count)
    }

    pub(crate) fn return_to(&mut self, bookmark: u64) {
        self.player.return_to(&self.bookmarks[&bookmark]);
    }

    /// Plays until the probe says so, `until` is reached or the recording ends. False if it was interrupted.
    pub(crate) fn play(
        &mut self,
        probe: &mut dyn Probe,
        until: Option<Position>,
        stops: Interruption,
    ) -> Result<bool, Error> {
        let mut bounded = Bounded { probe, until, has_arrived: false };
        loop {
            let budget = Budget::at_least_to(self.player.instructions() + SLICE);
            self.player.run(&mut bounded, budget)?;
            if bounded.has_arrived || bounded.halts_at_stop() || self.player.has_ended() {
                return Ok(true);
            }
            if Instant::now() >= self.next_bookmark {
                self.add_bookmark(SPACING);
            }
            if stops() {
                return Ok(false);
            }
        }
    }

    /// It stops at the end of the recording, if that comes first.
    pub(crate) fn go_to(&mut self, position: Position) -> Result<(), Error> {
        let (now, bookmark) = (self.position(), self.bookmark_before(position.instructions));
        if now >= position || now.instructions < bookmark {
            self.return_to(bookmark);
        }
        for distance in APPROACH {
            if position.instructions.saturating_sub(self.player.instructions()) > 2 * distance {
                self.play(&mut NoProbe, Some(Position::at(position.instructions - distance)), &mut || false)?;
                self.add_bookmark(distance);
            }
        }
        self.play(&mut NoProbe, Some(position), &mut || false).map(drop)
    }

    /// Stays where it is if the moment never comes.
    pub(crate) fn go_to_moment(&mut self, anchor: Anchor, command_start: Option<u64>) -> Result<(), Error> {
        let origin = self.position();
        let count = match anchor {
            Anchor::SinceBoot(count) => Some(count),
            Anchor::SinceCommand(count) => Some(command_start.unwrap_or(u64::MAX).saturating_add(count)),
            Anchor::Place { .. } => None,
        };
        if count.is_some_and(|count| count < self.start().instructions) {
            return Err(Error::Nowhere(
                "that is within the boot; start `ringcov debug` with --at boot:N".to_owned(),
            ));
        }
        // A watch sets and removes stops of its own, as each page of code is first seen.
        self.player.scene().machine.set_breakpoints(&[]);
        self.go_to(count.map_or(self.start(), Position::at))?;
        if count.is_none() && self.player.scene().machine.forget_code().is_err() {
            return Err(Error::Nowhere("the host has run out of memory".to_owned()));
        }
        let mut awaiter = Awaiter::new(anchor);
        self.play(&mut awaiter, None, &mut || false)?;
        if awaiter.has_come || count == Some(self.player.instructions()) {
            return Ok(());
        }
        let end = self.player.instructions() - command_start.unwrap_or(0);
        self.go_to(origin)?;
        Err(Error::Nowhere(format!("that moment never comes: the recording ends at {end}")))
    }

    /// Unless there is one within `distance` before.
    fn add_bookmark(&mut self, distance: u64) {
        let (now, began) = (self.player.instructions(), Instant::now());
        if self.bookmarks.range(now.saturating_sub(distance)..=now).next().is_some()
            || self.player.has_ended()
        {
            return;
        }
        self.bookmarks.extend(self.player.bookmark().map(|bookmark| (now, bookmark)));
        while let (count, bytes) = self.holdings()
            && (count > MOST_BOOKMARKS || bytes > self.budget)
            && let Some(spare) = self.least_useful(now)
        {
            self.bookmarks.remove(&spare);
        }
        self.next_bookmark =
            Instant::now() + Duration::min(began.elapsed() * PLAY_PER_BOOKMARK, Duration::from_secs(1));
    }

    /// Never the first, nor that of `now`. Those just before `now` are the last to go.
    fn least_useful(&self, now: u64) -> Option<u64> {
        let counts: Vec<_> = self.bookmarks.keys().copied().chain([u64::MAX]).collect();
        let candidates = counts.array_windows().filter(|&&[_, own, _]| own != now);
        let is_near = |own: u64| (now.saturating_sub(2 * APPROACH[0])..now).contains(&own);
        candidates.min_by_key(|&&[before, own, after]| (is_near(own), after - before)).map(|&[_, own, _]| own)
    }
}

/// A probe that also halts at a position.
struct Bounded<'a> {
    probe: &'a mut dyn Probe,
    until: Option<Position>,
    has_arrived: bool,
}

impl Probe for Bounded<'_> {
    fn see(&mut self, stop: &Stop, scene: &mut Scene) -> Result<(), ObserverError> {
        self.probe.see(stop, scene)
    }

    fn wanted_from(&mut self, scene: &mut Scene) -> u64 {
        self.probe.wanted_from(scene).min(self.until.map_or(u64::MAX, |until| until.instructions))
    }

    fn before_attempt(&mut self, next: &Approached, scene: &mut Scene) -> Result<bool, ObserverError> {
        self.probe.before_attempt(next, scene)
    }

    fn after_attempt(&mut self, has_completed: bool, scene: &mut Scene) {
        self.probe.after_attempt(has_completed, scene);
    }

    fn has_arrived(&mut self, scene: &mut Scene) -> bool {
        self.has_arrived = self.until.is_some_and(|until| scene.machine.position() >= until)
            || self.probe.has_arrived(scene);
        self.has_arrived
    }

    fn halts_at_stop(&self) -> bool {
        self.probe.halts_at_stop()
    }
}

/// A probe that halts at a moment.
pub(crate) struct Awaiter {
    watch: Watch,
    pub(crate) has_come: bool,
}

impl Awaiter {
    pub(crate) fn new(anchor: Anchor) -> Self {
        Self { watch: Watch::new([Moment { anchor, after: 0 }]), has_come: false }
    }
}

impl Probe for Awaiter {
    fn see(&mut self, stop: &Stop, scene: &mut Scene) -> Result<(), ObserverError> {
        self.watch.see(stop, scene)
    }

    fn wanted_from(&mut self, scene: &mut Scene) -> u64 {
        if self.has_come { 0 } else { self.watch.wanted_from(scene) }
    }

    fn before_attempt(&mut self, _: &Approached, scene: &mut Scene) -> Result<bool, ObserverError> {
        self.has_come = !self.watch.before_attempt(scene).is_empty();
        Ok(self.has_come)
    }

    fn after_attempt(&mut self, has_completed: bool, _: &mut Scene) {
        if has_completed {
            self.watch.completed();
        }
    }

    fn has_arrived(&mut self, _: &mut Scene) -> bool {
        self.has_come
    }
}
