//! The input of `llvm-profgen --unsymbolized-profile`: how often each range of one module's code ran, and each
//! branch within it was taken. Where that tool would otherwise get samples, these are all of them.

use std::collections::BTreeMap;
use std::io::Write;

use rustc_hash::FxHashMap;
use tracer::{Detail, LoggedPath, PAGE_SIZE, Ran};

use crate::Error;
use crate::follow::{Block, Flow, Happening, Reach, Sink, SiteId, Stage, View, follow};
use crate::trace::Output;

#[derive(Default)]
struct Counter {
    /// By site: how often it ran, and how often it jumped to the target in its bytes.
    counts: Vec<[u64; 2]>,
    /// By site and the distance to the target.
    indirect: FxHashMap<(SiteId, u64), u64>,
}

impl Sink for Counter {
    type Note = ();

    fn detail(&self) -> Detail {
        Detail::default()
    }

    fn reach(&self) -> Reach {
        Reach::Selection
    }

    fn annotate(&mut self, view: &mut View, _: &LoggedPath, _: &[SiteId]) {
        self.counts.resize(view.code.site_count(), [0; 2]);
    }

    fn ran(&mut self, view: &mut View, ran: &Ran, block: &mut Block<()>) -> Result<(), Error> {
        for (index, &site) in
            block.sites[..ran.len].iter().enumerate().filter(|&(index, _)| block.selected >> index & 1 != 0)
        {
            let (flow, [count, taken]) = (view.code[site].flow, &mut self.counts[site.index()]);
            *count += 1;
            *taken += u64::from(flow.is_direct() && (flow != Flow::Conditional || ran.is_taken(index)));
            if let (Flow::IndirectJump | Flow::IndirectCall | Flow::Return, Some(target)) =
                (flow, ran.target())
            {
                *self.indirect.entry((site, target.wrapping_sub(ran.ip(index)))).or_default() += 1;
            }
        }
        Ok(())
    }

    fn happen(&mut self, _: &mut View, _: &Happening) -> Result<(), Error> {
        Ok(())
    }
}

/// Returns the number of instructions.
pub(super) fn write(stage: &Stage, out: &mut Output) -> Result<u64, Error> {
    let selected: Vec<_> = stage.modules.iter().filter(|module| module.is_selected()).collect();
    let segment = match selected[..] {
        [only] => only.layout.segments.iter().find(|segment| segment.is_executable),
        _ => None,
    };
    let Some(segment) = segment else {
        let names: Vec<_> = selected.iter().map(|module| module.short_name()).collect();
        return Err(Error::Refused(format!(
            "--format autofdo is for one program or library: give --module one of {}",
            names.join(", ")
        )));
    };
    let (base, end) =
        (segment.address / PAGE_SIZE * PAGE_SIZE, segment.address.saturating_add(segment.file_size));
    let mut counter = Counter::default();
    let (code, _) = follow(stage, &mut counter)?;

    // By address: the count, and where the next instruction is if this one always goes on there.
    let (mut instructions, mut branches) =
        (BTreeMap::<u64, (u64, Option<u64>)>::new(), BTreeMap::<_, u64>::new());
    for (id, &[count, taken]) in code.sites().zip(&counter.counts).filter(|(_, counts)| counts[0] != 0) {
        let site = &code[id];
        let next = (site.flow == Flow::Next).then(|| site.address + site.length());
        instructions.entry(site.address).or_insert((0, next)).0 += count;
        *branches.entry((site.address, site.target_from(site.address))).or_default() += taken;
    }
    for (&(site, distance), count) in &counter.indirect {
        *branches.entry((code[site].address, code[site].address.wrapping_add(distance))).or_default() +=
            count;
    }
    instructions.retain(|address, _| (base..end).contains(address));
    branches.retain(|(from, to), count| {
        *count != 0 && [from, to].iter().all(|address| (base..end).contains(address))
    });

    let instructions: Vec<_> = instructions.into_iter().collect();
    let ranges: Vec<_> = instructions
        .chunk_by(|(_, (count, next)), (address, later)| (*count, *next) == (later.0, Some(*address)))
        .collect();
    let _ = writeln!(out.buffer, "{}", ranges.len());
    for range in ranges {
        let ((first, (count, _)), (last, _)) = (range[0], range[range.len() - 1]);
        let _ = writeln!(out.buffer, "{:x}-{:x}:{count}", first - base, last - base);
    }
    let _ = writeln!(out.buffer, "{}", branches.len());
    for ((from, to), count) in branches {
        let _ = writeln!(out.buffer, "{:x}->{:x}:{count}", from - base, to - base);
    }
    Ok(instructions.iter().map(|(_, (count, _))| count).sum())
}
