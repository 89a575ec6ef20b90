//! A fault with every name in it looked up.

use coverage_db::Module;
use guest::moments::{Anchor, Moment};

use crate::cell::{Cell, Edit, Storage};
use crate::fault::Change;
use crate::{Action, Error, Fault, Names};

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
        let anchor =
            names.anchor(&fault.at, matches!(fault.action, Action::Return(_)) && fault.after == 0)?;
        let near = if let Anchor::Place { place, .. } = &anchor { Some(&place.module) } else { None };
        let deed = Deed::new(&fault.action, names, near)?;
        Ok(Self { moment: Moment { anchor, after: fault.after }, deed })
    }
}

impl Deed {
    /// Variables are looked for `near` first.
    pub(crate) fn new(action: &Action, names: &Names, near: Option<&Module>) -> Result<Self, Error> {
        let (target, change) = match action {
            &Action::Skip(count) => return Ok(Self::Skip(count)),
            &Action::Return(value) => return Ok(Self::Return(value)),
            Action::Change { target, change } => (target, change),
        };
        let mut cell = names.cell(target, near)?;
        let mut edit = change.edit_of(&cell)?;
        narrow(&mut cell, &mut edit, change.bits());
        Ok(match *change {
            Change::Stuck { duration, .. } => Self::Hold(cell, edit, duration),
            _ => Self::Edit(cell, edit),
        })
    }

    pub(crate) fn cell(&self) -> Option<&Cell> {
        match self {
            Self::Edit(cell, _) | Self::Hold(cell, ..) => Some(cell),
            Self::Skip(_) | Self::Return(_) => None,
        }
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
