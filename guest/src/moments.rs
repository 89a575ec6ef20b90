//! Waits for moments: exact points between two instructions of a running guest.
//!
//! A moment lies just before an attempt that completes, so after any interrupt or repaired fault. The
//! machine runs at full speed up to a count, or with stops on a place's instructions, which are set as
//! their pages first run. Only the instructions of an `after` are stepped.

use std::fmt;

use coverage_db::{AddressSpace, Module};
use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};
use tracer::{PAGE_SIZE, PhysicalAddress, Stop, VirtualAddress};

use crate::linux::{ObserverError, Strand};
use crate::session::Scene;

#[derive(Debug, Clone)]
pub struct Moment {
    pub anchor: Anchor,
    /// Instructions from there on, in the same [`Strand`].
    pub after: u64,
}

#[derive(Debug, Clone)]
pub enum Anchor {
    /// When this many instructions have completed since power-on.
    SinceBoot(u64),
    /// Likewise since the start of the command.
    SinceCommand(u64),
    /// An execution of a place, counted from 1 and from the start of the command.
    Place { place: Place, execution: u64 },
}

impl Anchor {
    /// The machine's count of instructions at which it comes, if that is known yet.
    fn count(&self, command_start: Option<u64>) -> Option<u64> {
        match *self {
            Self::SinceBoot(count) => Some(count),
            Self::SinceCommand(count) => command_start?.checked_add(count),
            Self::Place { .. } => None,
        }
    }
}

/// A moment as a count of completed instructions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MomentNumber {
    Command(u64),
    /// From power-on.
    Boot(u64),
}

impl MomentNumber {
    /// Both counts are from power-on.
    pub fn new(now: u64, command_start: Option<u64>) -> Self {
        command_start.and_then(|start| now.checked_sub(start)).map_or(Self::Boot(now), Self::Command)
    }

    pub fn anchor(self) -> Anchor {
        match self {
            Self::Command(count) => Anchor::SinceCommand(count),
            Self::Boot(count) => Anchor::SinceBoot(count),
        }
    }
}

impl fmt::Display for MomentNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Command(count) => write!(f, "{count}"),
            Self::Boot(count) => write!(f, "boot:{count}"),
        }
    }
}

/// A number, or `boot:N` as a string.
impl Serialize for MomentNumber {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Command(count) => serializer.serialize_u64(count),
            Self::Boot(_) => serializer.collect_str(self),
        }
    }
}

/// Instructions whose executions are counted together.
#[derive(Debug, Clone)]
pub struct Place {
    pub module: Module,
    /// Each has its section, for a `.ko`, and its address.
    pub instructions: Vec<(Option<String>, u64)>,
    /// Names or pids. If there are any, only these processes count.
    pub processes: Vec<String>,
}

impl Place {
    fn counts_in(&self, space: &AddressSpace) -> bool {
        self.processes.is_empty() || self.processes.iter().any(|word| space.goes_by(word))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// Before the anchor, of whose place this many executions have passed.
    Waiting(u64),
    Following {
        strand: Strand,
        left: u64,
    },
    /// It has come, or never will.
    Over,
}

/// Its methods are those of a [`Probe`](crate::session::Probe), for a probe to pass its calls on to.
pub struct Watch {
    moments: Vec<(Moment, Stage)>,
    /// By page: where the instructions of places lie, and whose they are.
    sites: FxHashMap<PhysicalAddress, Vec<(PhysicalAddress, usize)>>,
    /// The moments that the next attempt brings nearer if it completes.
    advancing: Vec<usize>,
    /// Whether the machine stands at a site, whose instruction has yet to complete.
    is_at_site: bool,
    /// The session may end its own stops at a host call, and so ours at the same addresses.
    may_have_lost_stops: bool,
}

impl Watch {
    pub fn new(moments: impl IntoIterator<Item = Moment>) -> Self {
        Self {
            moments: moments.into_iter().map(|moment| (moment, Stage::Waiting(0))).collect(),
            sites: FxHashMap::default(),
            advancing: Vec::new(),
            is_at_site: false,
            may_have_lost_stops: false,
        }
    }

    pub fn see(&mut self, stop: &Stop, scene: &mut Scene) -> Result<(), ObserverError> {
        match *stop {
            Stop::NewCode { ip, physical } => self.find_sites(ip, physical, scene)?,
            Stop::Address(address) => self.is_at_site = !self.moments_at(address, scene).is_empty(),
            Stop::HostCall => self.may_have_lost_stops = true,
            _ => {}
        }
        for (_, stage) in &mut self.moments {
            if matches!(*stage, Stage::Following { strand, .. } if !scene.observer.is_alive(strand)) {
                *stage = Stage::Over;
            }
        }
        Ok(())
    }

    pub fn wanted_from(&mut self, scene: &mut Scene) -> u64 {
        if std::mem::take(&mut self.may_have_lost_stops) {
            self.sites.values().flatten().for_each(|&(address, _)| scene.machine.stop_at(address));
        }
        if self.is_at_site {
            return 0;
        }
        let now = scene.observer.strand(scene.machine);
        let wanted = self.moments.iter().filter_map(|(moment, stage)| match (&moment.anchor, stage) {
            (anchor, Stage::Waiting(_)) => anchor.count(scene.command_start),
            (_, Stage::Following { strand, .. }) if strand.is_same_thread(now) => Some(0),
            _ => None,
        });
        wanted.min().unwrap_or(u64::MAX)
    }

    /// The moments that have come, by their index and in order.
    pub fn before_attempt(&mut self, scene: &mut Scene) -> Vec<usize> {
        let (now, strand) = (scene.machine.instructions(), scene.observer.strand(scene.machine));
        let here = scene.physical_ip().map(|ip| self.moments_at(ip, scene)).unwrap_or_default();
        let mut preview = None;
        let mut completes = || *preview.get_or_insert_with(|| scene.machine.would_complete());
        let (mut come, mut has_left_place) = (Vec::new(), false);
        self.advancing.clear();
        for (index, (moment, stage)) in self.moments.iter_mut().enumerate() {
            if let Stage::Waiting(passed) = *stage {
                let is_anchor = match moment.anchor {
                    Anchor::Place { execution, .. } => here.contains(&index) && passed + 1 == execution,
                    _ => moment.anchor.count(scene.command_start).is_some_and(|count| count <= now),
                };
                if is_anchor && completes() {
                    *stage = Stage::Following { strand, left: moment.after };
                    has_left_place = true;
                } else if here.contains(&index) {
                    self.advancing.push(index);
                }
            }
            match *stage {
                Stage::Following { strand: own, .. } if own != strand => {}
                Stage::Following { left: 1.., .. } => self.advancing.push(index),
                Stage::Following { .. } if completes() => {
                    *stage = Stage::Over;
                    come.push(index);
                }
                _ => {}
            }
        }
        if has_left_place {
            self.drop_needless_stops(scene);
        }
        // The machine does not stop again for the rest of a `rep`, nor once the probe has changed the guest.
        self.is_at_site = !here.is_empty();
        come
    }

    /// The next instruction has completed, or has been passed over.
    pub fn completed(&mut self) {
        self.is_at_site = false;
        for index in self.advancing.drain(..) {
            match &mut self.moments[index].1 {
                Stage::Waiting(passed) => *passed += 1,
                Stage::Following { left, .. } => *left -= 1,
                Stage::Over => {}
            }
        }
    }

    fn moments_at(&self, address: PhysicalAddress, scene: &Scene) -> Vec<usize> {
        let sites = self.sites.get(&address.page()).filter(|_| scene.command_start.is_some());
        let counts = move |index: &usize| match &self.moments[*index].0.anchor {
            Anchor::Place { place, .. } => place.counts_in(scene.observer.space().1),
            _ => false,
        };
        sites
            .into_iter()
            .flatten()
            .filter(move |site| site.0 == address)
            .map(|site| site.1)
            .filter(counts)
            .collect()
    }

    fn awaited_places(&self) -> impl Iterator<Item = (usize, &Place)> {
        self.moments.iter().enumerate().filter_map(|(index, (moment, stage))| match (&moment.anchor, stage) {
            (Anchor::Place { place, .. }, Stage::Waiting(_)) => Some((index, place)),
            _ => None,
        })
    }

    /// The page may have held other code before.
    fn find_sites(
        &mut self,
        ip: VirtualAddress,
        physical: PhysicalAddress,
        scene: &mut Scene,
    ) -> Result<(), ObserverError> {
        if self.awaited_places().next().is_none() {
            return Ok(());
        }
        let page = physical.page();
        self.sites.remove(&page).into_iter().flatten().for_each(|(address, _)| scene.remove_stop(address));
        let parts = scene.locate_page(ip, physical)?;
        let mut found = Vec::new();
        for (number, (start, part)) in parts.iter().enumerate() {
            let length = parts.get(number + 1).map_or(PAGE_SIZE, |next| next.0) - start;
            for (index, place) in self.awaited_places().filter(|it| it.1.module.is_same_code(&part.module)) {
                let in_section = place.instructions.iter().filter(|(section, _)| *section == part.section);
                let offsets = in_section.map(|(_, address)| address.wrapping_sub(part.address));
                found.extend(offsets.filter(|&it| it < length).map(|it| (page + (start + it), index)));
            }
        }
        found.iter().for_each(|&(address, _)| scene.machine.stop_at(address));
        if !found.is_empty() {
            self.sites.insert(page, found);
        }
        Ok(())
    }

    fn drop_needless_stops(&mut self, scene: &mut Scene) {
        for sites in self.sites.values_mut() {
            let is_needless = |site: &mut (_, usize)| !matches!(self.moments[site.1].1, Stage::Waiting(_));
            for (address, _) in sites.extract_if(.., is_needless).collect::<Vec<_>>() {
                if sites.iter().all(|site| site.0 != address) {
                    scene.remove_stop(address);
                }
            }
        }
    }
}
