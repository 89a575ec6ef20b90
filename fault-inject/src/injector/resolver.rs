//! The part of making a fault that needs names: where the guest is, and where a variable is just now.

use guest::linux::{Location, ObserverError};
use guest::moments::MomentNumber;
use guest::session::Scene;
use tracer::Stop;

use super::loaded::LoadedModules;
use crate::Names;
use crate::cell::Cell;
use crate::plan::Deed;

pub(crate) struct Resolver<'a> {
    names: &'a Names,
    loaded: LoadedModules<'a>,
}

/// A fault whose moment has come.
pub(crate) struct Resolved {
    /// Instructions since power-on.
    pub(crate) now: u64,
    pub(crate) at: MomentNumber,
    pub(crate) location: Option<Location>,
    /// The error says why it cannot be done.
    pub(crate) deed: Result<Deed, &'static str>,
}

impl Resolved {
    pub(super) fn here(deed: Deed, scene: &Scene) -> Self {
        let now = scene.machine.instructions();
        Self { now, at: MomentNumber::new(now, scene.command_start), location: None, deed: Ok(deed) }
    }
}

impl<'a> Resolver<'a> {
    pub(crate) fn new(names: &'a Names, targets: impl IntoIterator<Item = &'a Cell>) -> Self {
        Self { names, loaded: LoadedModules::new(targets) }
    }

    pub(crate) fn see(&mut self, stop: &Stop, scene: &mut Scene) -> Result<(), ObserverError> {
        match *stop {
            Stop::NewCode { ip, physical } => self.loaded.note_page(ip, physical, scene),
            _ => Ok(()),
        }
    }

    pub(crate) fn resolve(&self, deed: Deed, scene: &mut Scene) -> Result<Resolved, ObserverError> {
        let location = scene.location()?;
        let place = |cell| self.loaded.place(cell, location.as_ref(), scene);
        let resolved = match &deed {
            Deed::Edit(cell, edit) => place(cell).map(|cell| Deed::Edit(cell, edit.clone())),
            Deed::Hold(cell, edit, duration) => {
                place(cell).map(|cell| Deed::Hold(cell, edit.clone(), *duration))
            }
            Deed::Return(_) if location.as_ref().is_some_and(|at| self.names.is_past_entry(at)) => {
                Err("it is not at a function's entry")
            }
            other => Ok(other.clone()),
        };
        Ok(Resolved { location, deed: resolved, ..Resolved::here(deed, scene) })
    }
}
