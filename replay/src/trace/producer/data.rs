//! The events of accesses, and the operands of instructions.

use std::ops::Range;

use tracer::{Access, Ran};

use super::Producer;
use crate::Error;
use crate::follow::{SiteId, View};
use crate::trace::event::{EventKind, Operand, What};
use crate::trace::formats::Writer;

impl<W: Writer> Producer<'_, W> {
    #[inline(always)]
    pub(super) fn accesses(
        &mut self,
        view: &mut View,
        ran: &Ran,
        sites: &[SiteId],
        range: Range<usize>,
    ) -> Result<(), Error> {
        for access in ran.usual_accesses(range) {
            self.element(view, ran, sites[usize::from(access.instruction)], &access)?;
        }
        if ran.other_accesses().len() == 0 { Ok(()) } else { self.other_accesses(view, ran, sites[0]) }
    }

    #[inline(never)]
    fn other_accesses(&mut self, view: &mut View, ran: &Ran, site: SiteId) -> Result<(), Error> {
        let mut accesses = ran.other_accesses();
        while let Some(access) = accesses.next() {
            // The elements of a move are read and written in turn.
            let written = (access.count != 1 && !access.is_write).then(|| accesses.next()).flatten();
            for index in 0..access.count {
                for access in [Some(&access), written.as_ref()].into_iter().flatten() {
                    self.element(view, ran, site, &access.element(index))?;
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn element(&mut self, view: &mut View, ran: &Ran, site: SiteId, access: &Access) -> Result<(), Error> {
        if self.sieve.as_mut().is_some_and(|sieve| !sieve.passes(view, ran, site, access))
            || !self.is_due(EventKind::Memory)
        {
            return Ok(());
        }
        let index = access.instruction.into();
        if !self.needs.variables {
            return self.emit_at(view, ran, site, index, What::Memory { access, datum: None });
        }
        let datum = view.datum(ran, site, access);
        self.emit_at(view, ran, site, index, What::Memory { access, datum: datum.as_ref() })
    }
}

/// Those that are read, then those that are written.
pub(super) fn operands(view: &mut View, ran: &Ran, site: SiteId, index: usize) -> Vec<Operand> {
    let known = view.known.data.operands(&view.known.code, site).clone();
    let mut operands = Vec::new();
    for (registers, is_write) in [(known.read_registers(), false), (known.written_registers(), true)] {
        operands.extend(registers.iter().map(|(register, datum)| Operand {
            register: Some(*register),
            is_write,
            value: ran.register(index, *register, is_write).and_then(|bytes| datum.value(bytes)),
            datum: datum.clone(),
        }));
    }
    if view.code[site].instruction.op_kinds().any(|kind| kind == iced_x86::OpKind::Memory) {
        for access in ran.accesses(index..index + 1).filter(|access| !access.is_automatic) {
            let (datum, is_write) = (view.datum(ran, site, &access), access.is_write);
            operands.extend(datum.map(|datum| Operand {
                register: None,
                is_write,
                value: datum.value(access.value),
                datum,
            }));
        }
    }
    operands.sort_by_key(|operand| operand.is_write);
    operands
}
