//! What is to be played, and which part of it is selected.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;

use coverage_db::{Ring, SpaceId, TableKey};
use guest::kernels::Kernel;
use guest::moments::{Anchor, MomentNumber};
use guest::recording::Recording;
use guest::session::{Player, PlayerOptions, is_own_init};
use reports::{ExecutedModule, Notice, Resources, SelectedCode, Selection};

use super::modules::Module;
use crate::Error;
use crate::timeline::Awaiter;

static NO_SIGNAL: AtomicUsize = AtomicUsize::new(0);

/// From one moment up to another. Where one is missing, the selection decides.
#[derive(Default)]
pub struct Window {
    pub from: Option<Anchor>,
    pub to: Option<Anchor>,
}

/// Which code a [`Sink`](super::Sink) needs to hear of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    /// None: only what [happens](super::Happening).
    Nothing,
    Selection,
    /// All that the selected processes run in the selected rings and contexts.
    Rings,
    /// All that the selected processes run.
    Processes,
    Everything,
}

impl Reach {
    /// Whether it needs what comes before the window too.
    pub(super) fn has_memory(self) -> bool {
        self > Self::Selection
    }
}

/// A recording, with what is known of its code and of the selection.
pub struct Stage<'a> {
    pub(crate) recording: &'a Recording,
    kernel: &'a Kernel,
    options: PlayerOptions<'a>,
    /// One that is not 0 ends a replay.
    pub signal: &'a AtomicUsize,
    /// All that ran, selected or not.
    pub(crate) modules: Vec<Module>,
    tables: BTreeSet<TableKey>,
    spaces: BTreeSet<SpaceId>,
    rings: BTreeSet<Ring>,
    /// In the machine's count of instructions.
    pub(crate) window: Range<u64>,
    pub(crate) is_narrowed: bool,
    /// Hears how far the replay is, and how far it will go.
    pub progress: Box<dyn Fn(u64, u64) + 'a>,
}

impl<'a> Stage<'a> {
    /// `whole` has all the code that can run in the window.
    pub fn new(
        (recording, kernel): (&'a Recording, &'a Kernel),
        options: PlayerOptions<'a>,
        [selection, whole]: [&Selection; 2],
        resources: &Resources,
    ) -> Result<Self, Error> {
        let mut code = selection.code(resources)?;
        code.retain(|code| !code.rows.is_empty());
        let has_kernel = code.iter().any(|code| Module::is_in_kernel(&code.module));
        let tables: BTreeSet<_> = code.iter().flat_map(|code| code.tables.iter().copied()).collect();
        let rings = code.iter().flat_map(|code| code.rings.iter().copied()).collect();
        let know = |executed: ExecutedModule| {
            let is_same = |code: &SelectedCode| code.module.is_same_code(&executed.module);
            let selected = code.iter().position(is_same).map(|index| code.swap_remove(index));
            Module::new(executed, selected, selection.picks_code())
        };
        let modules = whole.executed_modules(resources, has_kernel)?.into_iter().map(know).collect();
        let has_boot = tables.iter().any(|table| recording.run.phases[&table.phase] == "boot");
        let start = recording.command_start().filter(|_| !has_boot).unwrap_or(0);
        let (spaces, window) = (tables.iter().map(|table| table.space).collect(), start..recording.end());
        let (signal, progress) = (&NO_SIGNAL, Box::new(|_, _| {}));
        Ok(Self {
            recording,
            kernel,
            options,
            signal,
            modules,
            tables,
            spaces,
            rings,
            window,
            is_narrowed: false,
            progress,
        })
    }

    /// A place takes a replay up to it.
    pub fn narrow(&mut self, window: Window) -> Result<(), Error> {
        self.is_narrowed = window.from.is_some() || window.to.is_some();
        let from = window.from.map(|anchor| self.count_at(anchor, "--from")).transpose()?;
        let to = window.to.map(|anchor| self.count_at(anchor, "--to")).transpose()?;
        self.window = from.unwrap_or(self.window.start)..to.unwrap_or(u64::MAX).min(self.window.end);
        if self.window.is_empty() {
            let [start, end] = [self.window.start, self.window.end].map(|count| self.moment(count));
            let last = self.moment(self.recording.end());
            return Err(Error::Nowhere(format!(
                "nothing lies from {start} to {end}; the recording ends at {last}"
            )));
        }
        Ok(())
    }

    fn count_at(&self, anchor: Anchor, option: &str) -> Result<u64, Error> {
        let start = self.recording.command_start().unwrap_or(self.recording.end());
        match anchor {
            Anchor::SinceBoot(count) => return Ok(count),
            Anchor::SinceCommand(count) => return Ok(start.saturating_add(count)),
            Anchor::Place { .. } => {}
        }
        let (mut player, mut awaiter) = (self.player(start)?, Awaiter::new(anchor));
        player.run_to_end(&mut awaiter)?;
        let never = || {
            Error::Nowhere(format!("the moment of {option} never comes; `ringcov profile` has the counts"))
        };
        awaiter.has_come.then(|| player.instructions()).ok_or_else(never)
    }

    /// It has not gone beyond `start`.
    pub(super) fn player(&self, start: u64) -> Result<Player<'a>, Error> {
        let snapshots =
            self.options.snapshots.filter(|_| self.recording.command_start().is_some_and(|it| it <= start));
        let options = PlayerOptions { engine: self.options.engine, snapshots, ..PlayerOptions::default() };
        Ok(Player::new(self.recording, self.kernel, &options, self.signal)?)
    }

    /// The start of the command, or of the boot if the window is in that.
    pub(super) fn beginning(&self) -> u64 {
        self.recording.command_start().filter(|&start| start <= self.window.start).unwrap_or(0)
    }

    pub(crate) fn moment(&self, count: u64) -> MomentNumber {
        MomentNumber::new(count, self.recording.command_start())
    }

    pub(super) fn show_progress(&self, now: u64) {
        (self.progress)(now.saturating_sub(self.beginning()), self.window.end - self.beginning());
    }

    pub(super) fn selects(&self, table: TableKey) -> bool {
        self.tables.contains(&table)
    }

    pub(super) fn follows(&self, table: TableKey, reach: Reach) -> bool {
        let has_context = || self.tables.iter().any(|it| it.context == table.context);
        match reach {
            Reach::Nothing => false,
            Reach::Selection => self.selects(table),
            Reach::Rings => self.selects(table) || self.spaces.contains(&table.space) && has_context(),
            Reach::Processes => self.spaces.contains(&table.space),
            Reach::Everything => true,
        }
    }

    /// On the debug info of the selected modules, as far as it has been read.
    pub fn notices(&self) -> Vec<Notice> {
        let selected =
            self.modules.iter().filter(|module| module.is_selected() && !is_own_init(&module.file));
        let notices = selected.filter_map(Module::symbols_so_far).flat_map(|symbols| {
            symbols
                .warnings
                .iter()
                .cloned()
                .map(Notice::Warning)
                .chain(symbols.advice.clone().map(Notice::Advice))
        });
        notices.collect()
    }

    pub(super) fn has_ring(&self, ring: tracer::Ring) -> bool {
        self.rings.contains(&if ring == tracer::Ring::User { Ring::User } else { Ring::Kernel })
    }
}
