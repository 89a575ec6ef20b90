//! Makes faults as their moments come.

mod hold;
mod loaded;
mod resolver;

use guest::linux::{Location, ObserverError};
use guest::moments::{MomentNumber, Watch};
use guest::recording::Change;
use guest::session::{Probe, Scene};
use tracer::{Approached, Gpr, Stop, VirtualAddress};

use self::hold::Hold;
pub(crate) use self::resolver::{Resolved, Resolver};
use crate::cell::{Cell, Edit};
use crate::plan::Deed;
use crate::{Names, Plan};

pub const NEVER_CAME: &str = "the moment never came";
const NOT_MAPPED: &str = "the target was not mapped";

/// A moment that came.
#[derive(Debug, Clone)]
pub struct Injection {
    pub at: MomentNumber,
    pub location: Option<Location>,
    /// The error says why the fault could not be made.
    pub effect: Result<Effect, &'static str>,
}

/// The target's value in hexadecimal. A skip changes `rip`, and a return `rax`.
#[derive(Debug, Clone)]
pub struct Effect {
    pub before: String,
    pub after: String,
}

pub(crate) struct Injector<'a> {
    plans: &'a [Plan],
    watch: Watch,
    /// `None` if the plans have been resolved before.
    resolver: Option<Resolver<'a>>,
    holds: Vec<Hold>,
    /// Whether the holds have just had their way, so that two opposite ones cannot take turns for ever.
    has_held: bool,
    /// One for each plan.
    pub(crate) injections: Vec<Option<Injection>>,
}

impl<'a> Injector<'a> {
    /// Without `names`, the deeds must be [resolved](Resolver::resolve), and injections have no location.
    pub(crate) fn new(plans: &'a [Plan], names: Option<&'a Names>) -> Self {
        Self {
            plans,
            watch: Watch::new(plans.iter().map(|plan| plan.moment.clone())),
            resolver: names
                .map(|names| Resolver::new(names, plans.iter().filter_map(|plan| plan.deed.cell()))),
            holds: Vec::new(),
            has_held: false,
            injections: vec![None; plans.len()],
        }
    }

    /// Whether it will not touch the guest again.
    pub(crate) fn is_spent(&self) -> bool {
        self.holds.is_empty() && self.injections.iter().all(Option::is_some)
    }

    fn make(&mut self, deed: Deed, scene: &mut Scene) -> Result<Effect, &'static str> {
        let effect =
            |before: u64, after: u64| Effect { before: format!("{before:#x}"), after: format!("{after:#x}") };
        let machine = &mut *scene.machine;
        match deed {
            Deed::Edit(cell, edit) => make_edit(&cell, &edit, scene),
            Deed::Hold(cell, edit, duration) => {
                let effect = make_edit(&cell, &edit, scene)?;
                self.holds.push(Hold::new(cell, edit, duration, scene));
                Ok(effect)
            }
            Deed::Skip(count) => {
                let start = machine.ip();
                let end = (0..count).try_fold(start, |ip, _| Some(ip + machine.instruction_length(ip)?));
                let end = end.ok_or("the instructions to skip were not all mapped and valid")?;
                scene.change(Change::Ip(end.0));
                Ok(effect(start.0, end.0))
            }
            Deed::Return(value) => {
                let (stack, before, mut caller) = (machine.gpr(Gpr::Rsp), machine.gpr(Gpr::Rax), [0; 8]);
                if !machine.is_flat() {
                    return Err("--return needs 64-bit code, or 32-bit code with flat segments");
                }
                let word = machine.bitness() / 8;
                machine
                    .read_virtual(machine.cr3(), VirtualAddress(stack), &mut caller[..word as usize])
                    .ok_or("the stack was not mapped")?;
                // 32-bit code has the upper half of a wide result in edx, and its callers expect to lose that.
                let high = (word == 4).then_some(value >> 32);
                let value = value & u64::MAX >> (64 - 8 * word);
                if let Some(high) = high {
                    scene.change(Change::General(Gpr::Rdx, high));
                }
                scene.change(Change::General(Gpr::Rsp, stack.wrapping_add(word.into())));
                scene.change(Change::General(Gpr::Rax, value));
                scene.change(Change::Ip(u64::from_le_bytes(caller)));
                Ok(effect(before, value))
            }
        }
    }
}

fn make_edit(cell: &Cell, edit: &Edit, scene: &mut Scene) -> Result<Effect, &'static str> {
    let [before, after] = cell.edit(edit, scene).ok_or(NOT_MAPPED)?.map(|content| cell.show(&content));
    Ok(Effect { before, after })
}

impl Probe for Injector<'_> {
    fn see(&mut self, stop: &Stop, scene: &mut Scene) -> Result<(), ObserverError> {
        self.holds.retain(|hold| hold.goes_on(scene));
        if let Some(resolver) = &mut self.resolver {
            resolver.see(stop, scene)?;
        }
        self.watch.see(stop, scene)
    }

    fn wanted_from(&mut self, scene: &mut Scene) -> u64 {
        let for_moments = self.watch.wanted_from(scene);
        if self.holds.iter().any(|hold| hold.needs_steps(scene)) { 0 } else { for_moments }
    }

    fn before_attempt(&mut self, _: &Approached, scene: &mut Scene) -> Result<bool, ObserverError> {
        if !std::mem::take(&mut self.has_held) {
            for hold in &mut self.holds {
                self.has_held |= hold.apply(scene);
            }
            if self.has_held {
                return Ok(true);
            }
        }
        let come = self.watch.before_attempt(scene);
        if come.is_empty() {
            return Ok(false);
        }
        let ip = scene.machine.ip();
        for index in come {
            let deed = self.plans[index].deed.clone();
            let Resolved { at, location, deed, .. } = match &self.resolver {
                Some(resolver) => resolver.resolve(deed, scene)?,
                None => Resolved::here(deed, scene),
            };
            let effect = deed.and_then(|deed| self.make(deed, scene));
            self.injections[index] = Some(Injection { at, location, effect });
        }
        // So `#2` is the second call, even if the first was made to return at once.
        if scene.machine.ip() != ip {
            self.watch.completed();
        }
        Ok(true)
    }

    fn after_attempt(&mut self, has_completed: bool, _: &mut Scene) {
        if has_completed {
            self.watch.completed();
            self.holds.retain_mut(Hold::outlasts_instruction);
        }
    }
}
