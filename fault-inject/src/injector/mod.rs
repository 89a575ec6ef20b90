//! Makes faults as their moments come.

mod hold;
mod loaded;

use guest::linux::{Location, ObserverError};
use guest::moments::Watch;
use guest::session::{Probe, Scene};
use tracer::{Gpr, Stop, VirtualAddress};

use self::hold::Hold;
use self::loaded::LoadedModules;
use crate::cell::{Cell, Edit};
use crate::plan::Deed;
use crate::{MomentNumber, Names, Plan};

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
    /// There are some wherever there are plans.
    names: Option<&'a Names>,
    watch: Watch,
    loaded: LoadedModules<'a>,
    holds: Vec<Hold>,
    /// Whether the holds have just had their way, so that two opposite ones cannot take turns for ever.
    has_held: bool,
    /// One for each plan.
    pub(crate) injections: Vec<Option<Injection>>,
}

impl<'a> Injector<'a> {
    pub(crate) fn new(plans: &'a [Plan], names: Option<&'a Names>) -> Self {
        Self {
            plans,
            names,
            watch: Watch::new(plans.iter().map(|plan| plan.moment.clone())),
            loaded: LoadedModules::new(plans),
            holds: Vec::new(),
            has_held: false,
            injections: vec![None; plans.len()],
        }
    }

    fn make(
        &mut self,
        deed: &Deed,
        at: Option<&Location>,
        scene: &mut Scene,
    ) -> Result<Effect, &'static str> {
        let effect =
            |before: u64, after: u64| Effect { before: format!("{before:#x}"), after: format!("{after:#x}") };
        let machine = &mut *scene.machine;
        match *deed {
            Deed::Edit(ref cell, ref edit) => make_edit(&self.loaded.place(cell, at, scene)?, edit, scene),
            Deed::Hold(ref cell, ref edit, duration) => {
                let cell = self.loaded.place(cell, at, scene)?;
                let effect = make_edit(&cell, edit, scene)?;
                self.holds.push(Hold::new(cell, edit.clone(), duration, scene));
                Ok(effect)
            }
            Deed::Skip(count) => {
                let start = machine.ip();
                let end = (0..count).try_fold(start, |ip, _| Some(ip + machine.instruction_length(ip)?));
                machine.set_ip(end.ok_or("the instructions to skip were not all mapped and valid")?);
                Ok(effect(start.0, machine.ip().0))
            }
            Deed::Return(_) if self.names.zip(at).is_some_and(|(names, at)| names.is_past_entry(at)) => {
                Err("it is not at a function's entry")
            }
            Deed::Return(value) => {
                let (stack, before, mut caller) = (machine.gpr(Gpr::Rsp), machine.gpr(Gpr::Rax), [0; 8]);
                machine
                    .read_virtual(machine.cr3(), VirtualAddress(stack), &mut caller)
                    .ok_or("the stack was not mapped")?;
                machine.set_ip(VirtualAddress(u64::from_le_bytes(caller)));
                machine.set_gpr(Gpr::Rsp, stack.wrapping_add(8));
                machine.set_gpr(Gpr::Rax, value);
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
        if let Stop::NewCode { ip, physical } = *stop {
            self.loaded.note_page(ip, physical, scene)?;
        }
        self.watch.see(stop, scene)
    }

    fn wanted_from(&mut self, scene: &mut Scene) -> u64 {
        let for_moments = self.watch.wanted_from(scene);
        if self.holds.iter().any(|hold| hold.needs_steps(scene)) { 0 } else { for_moments }
    }

    fn before_attempt(&mut self, scene: &mut Scene) -> Result<bool, ObserverError> {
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
        let (now, ip) = (scene.machine.instructions(), scene.machine.ip());
        let at =
            scene.command_start.map_or(MomentNumber::Boot(now), |start| MomentNumber::Command(now - start));
        for index in come {
            let location = scene.location()?;
            let effect = self.make(&self.plans[index].deed, location.as_ref(), scene);
            self.injections[index] = Some(Injection { at, location, effect });
        }
        // So `#2` is the second call, even if the first was made to return at once.
        if scene.machine.ip() != ip {
            self.watch.completed();
        }
        Ok(true)
    }

    fn completed(&mut self) {
        self.watch.completed();
        self.holds.retain_mut(Hold::outlasts_instruction);
    }
}
