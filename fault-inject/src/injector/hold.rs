//! A stuck bit, which is put back before every instruction that could see it.

use coverage_db::SpaceId;
use guest::linux::Strand;
use guest::session::Scene;

use crate::cell::{Cell, Edit, Storage};

pub(super) struct Hold {
    cell: Cell,
    edit: Edit,
    /// That of its moment, whose instructions measure its duration.
    strand: Strand,
    reach: Reach,
    left: Option<u64>,
    /// Whether the next instruction is of that strand.
    is_counted: bool,
}

/// Who sees the bit.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    Strand,
    Space(SpaceId),
    Machine,
}

impl Hold {
    pub(super) fn new(cell: Cell, edit: Edit, left: Option<u64>, scene: &Scene) -> Self {
        let reach = match cell.storage {
            Storage::Virtual(address) if address.0.cast_signed() >= 0 => {
                Reach::Space(scene.observer.space().0)
            }
            Storage::Virtual(_) | Storage::Kernel(_) | Storage::Physical(_) => Reach::Machine,
            _ => Reach::Strand,
        };
        Self { cell, edit, strand: scene.observer.strand(scene.machine), reach, left, is_counted: true }
    }

    /// Memory that is stuck for good outlives the thread.
    pub(super) fn goes_on(&self, scene: &Scene) -> bool {
        scene.observer.is_alive(self.strand) || self.reach != Reach::Strand && self.left.is_none()
    }

    pub(super) fn needs_steps(&self, scene: &Scene) -> bool {
        self.strand.is_same_thread(scene.observer.strand(scene.machine)) || self.is_seen(scene)
    }

    fn is_seen(&self, scene: &Scene) -> bool {
        match self.reach {
            Reach::Strand => scene.observer.strand(scene.machine) == self.strand,
            Reach::Space(space) => scene.observer.space().0 == space,
            Reach::Machine => true,
        }
    }

    /// Before an attempt. Returns whether that changed the bit.
    pub(super) fn apply(&mut self, scene: &mut Scene) -> bool {
        self.is_counted = scene.observer.strand(scene.machine) == self.strand;
        self.is_seen(scene)
            && self.cell.edit(&self.edit, scene).is_some_and(|[before, after]| before != after)
    }

    pub(super) fn outlasts_instruction(&mut self) -> bool {
        self.left = self.left.map(|left| left - u64::from(self.is_counted));
        self.left != Some(0)
    }
}
