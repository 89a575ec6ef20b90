//! A fault with every name in it looked up.

use guest::moments::{Anchor, Moment};

use crate::cell::{Cell, Edit, Storage};
use crate::fault::Change;
use crate::target::Target;
use crate::{Action, At, Error, Fault, MomentNumber, Names};

#[derive(Debug, Clone)]
pub struct Plan {
    pub(crate) moment: Moment,
    pub(crate) deed: Deed,
}

#[derive(Debug, Clone)]
pub(crate) enum Deed {
    Edit(Cell, Edit),
    /// The edit is made again and again, for a number of instructions or for good.
    Hold(Cell, Edit, Option<u64>),
    Skip(u64),
    Return(u64),
}

impl Plan {
    pub fn new(fault: &Fault, names: &Names) -> Result<Self, Error> {
        let anchor = match fault.at {
            At::Number(MomentNumber::Boot(count)) => Anchor::SinceBoot(count),
            At::Number(MomentNumber::Command(count)) => Anchor::SinceCommand(count),
            At::Place { ref place, execution } => {
                let needs_call = matches!(fault.action, Action::Return(_)) && fault.after == 0;
                Anchor::Place { place: names.place(place, needs_call)?, execution }
            }
        };
        let deed = match &fault.action {
            &Action::Skip(count) => Deed::Skip(count),
            &Action::Return(value) => Deed::Return(value),
            Action::Change { target, change } => {
                let near = if let Anchor::Place { place, .. } = &anchor { Some(&place.module) } else { None };
                let mut cell = match target {
                    Target::Known(cell) => cell.clone(),
                    Target::Unsized(storage) => Cell::new(storage.clone(), 8),
                    Target::Variable { name, path } => names.variable(name, path, near)?,
                };
                let mut edit = change.edit_of(&cell)?;
                narrow(&mut cell, &mut edit, change.bits());
                match *change {
                    Change::Stuck { duration, .. } => Deed::Hold(cell, edit, duration),
                    _ => Deed::Edit(cell, edit),
                }
            }
        };
        Ok(Self { moment: Moment { anchor, after: fault.after }, deed })
    }
}

/// Cuts a large variable down to the bytes with the named bits, since the rest need not be mapped or shown.
fn narrow(cell: &mut Cell, edit: &mut Edit, named: &[u64]) {
    let (Some(first), Some(last)) = (named.iter().min(), named.iter().max()) else { return };
    if cell.bits > Cell::MAX_SHOWN_BITS
        && let Storage::InModule(_, address) | Storage::Kernel(tracer::VirtualAddress(address)) =
            &mut cell.storage
    {
        let dropped = first / 8 * 8;
        *address = address.wrapping_add(dropped / 8);
        cell.bits = (last + 1).next_multiple_of(8) - dropped;
        match edit {
            Edit::Flip(bits) => bits.iter_mut().for_each(|bit| *bit -= dropped),
            Edit::Assign(bits) => bits.iter_mut().for_each(|(bit, _)| *bit -= dropped),
        }
    }
}
