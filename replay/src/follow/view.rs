//! What a sink can see: the guest as it stands, the running thread, and the code and data known so far.

use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use coverage_db::TableKey;
use guest::linux::{Strand, TaskEvent, ThreadId};
use guest::session::Scene;
use tracer::{CodeLabel, InstructionBytes, LoggedPath, Offsets, PAGE_SIZE, Ring, VirtualAddress};

use super::{Code, Data, Happening, Reach, SiteId, Stage};
use crate::Error;

const KNOWN_LABELS: usize = 256;
const KNOWN_SITES: usize = 4096;

#[derive(Clone)]
pub(crate) struct Running {
    pub(crate) thread: ThreadId,
    pub(super) strand: Strand,
    pub(crate) table: TableKey,
    pub(crate) pid: Option<u32>,
    /// As `ringcov ps` has it.
    pub(crate) command: Rc<str>,
    pub(crate) is_selected: bool,
    pub(crate) is_followed: bool,
}

impl Running {
    pub(crate) fn is_same_thread(&self, other: &Self) -> bool {
        self.strand.is_same_thread(other.strand)
    }

    fn new(stage: &Stage, reach: Reach, scene: &Scene) -> Self {
        let (observer, table) = (&*scene.observer, scene.observer.table());
        let space = stage.recording.run.spaces.get(&table.space).unwrap_or(observer.space().1);
        Self {
            thread: observer.running_thread(scene.machine),
            strand: observer.strand(scene.machine),
            table,
            pid: space.pid,
            command: space.command.as_str().into(),
            is_selected: stage.selects(table),
            is_followed: stage.follows(table, reach),
        }
    }
}

pub(crate) struct Knowledge<'a> {
    pub(crate) code: Code<'a>,
    pub(crate) data: Data,
    pub(crate) running: Running,
    /// Whether the window has begun.
    pub(crate) is_open: bool,
    pub(super) reach: Reach,
    pub(super) rings: [bool; 2],
    pub(super) all_offsets: Offsets,
    /// It changes whenever what is mapped may have.
    pub(crate) mappings: u64,
    /// Whether the thread is in a system call that may change them.
    is_mapping: bool,
    /// Each has a page, the value of `labels_from` when it was found, and the label.
    labels: Box<[(u64, u64, CodeLabel); KNOWN_LABELS]>,
    /// Likewise by address.
    sites: Box<[Option<(u64, u64, SiteId)>; KNOWN_SITES]>,
    labels_from: u64,
}

impl<'a> Knowledge<'a> {
    pub(super) fn new(stage: &'a Stage<'a>, reach: Reach, scene: &mut Scene) -> Self {
        let mut rings = [false; 2];
        [Ring::Kernel, Ring::User].into_iter().for_each(|ring| rings[ring as usize] = stage.has_ring(ring));
        Self {
            code: Code::new(stage),
            data: Data::default(),
            running: Running::new(stage, reach, scene),
            is_open: false,
            reach,
            rings,
            all_offsets: Offsets::new(|_| true).expect("a page has offsets"),
            mappings: 1,
            is_mapping: true,
            labels: Box::new([Default::default(); _]),
            sites: Box::new([None; _]),
            labels_from: 1,
        }
    }
}

pub(crate) struct View<'v, 's, 'a> {
    pub(crate) scene: &'v mut Scene<'s>,
    pub(crate) known: &'v mut Knowledge<'a>,
}

impl<'a> Deref for View<'_, '_, 'a> {
    type Target = Knowledge<'a>;

    #[inline]
    fn deref(&self) -> &Knowledge<'a> {
        self.known
    }
}

impl DerefMut for View<'_, '_, '_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.known
    }
}

impl<'v, 's, 'a> View<'v, 's, 'a> {
    pub(super) fn new(scene: &'v mut Scene<'s>, known: &'v mut Knowledge<'a>) -> Self {
        Self { scene, known }
    }

    pub(crate) fn stage(&self) -> &'a Stage<'a> {
        self.code.stage
    }

    /// The machine's count of instructions, which is ahead of the log's.
    pub(crate) fn now(&self) -> u64 {
        self.scene.machine.instructions()
    }

    /// Whether what the thread does just now is in the window and the selection, if its code is.
    #[inline]
    pub(crate) fn is_shown(&self) -> bool {
        self.is_open && self.running.is_selected
    }

    /// Returns what ran before, if that has changed.
    pub(super) fn follow_thread(&mut self) -> Option<Running> {
        let (observer, running) = (&self.scene.observer, &self.known.running);
        let is_same_thread = observer.strand(self.scene.machine).is_same_thread(running.strand);
        if is_same_thread && observer.table() == running.table {
            return None;
        }
        if !is_same_thread {
            self.is_mapping = true;
            self.forget_mappings();
        }
        let next = Running::new(self.stage(), self.reach, self.scene);
        Some(std::mem::replace(&mut self.running, next))
    }

    pub(super) fn note_mappings(&mut self, happening: &Happening) {
        if let Some(call) = happening.system_call(self) {
            self.is_mapping = call.may_change_mappings();
        }
        match happening {
            Happening::Resumed
                if self.scene.machine.ring() == Ring::User && std::mem::take(&mut self.is_mapping) =>
            {
                self.forget_mappings()
            }
            Happening::Task(TaskEvent::Exec) => self.forget_mappings(),
            _ => {}
        }
    }

    fn forget_mappings(&mut self) {
        self.mappings += 1;
        self.forget_labels();
    }

    pub(super) fn forget_labels(&mut self) {
        self.labels_from += 1;
    }

    pub(super) fn sites_of(&mut self, path: &LoggedPath) -> Result<Vec<SiteId>, Error> {
        let places = path.instructions.iter().map(|it| (path.label, it.offset, Some(it.bytes)));
        places.map(|place| Ok(self.known.code.site(self.scene.observer, place)?)).collect()
    }

    /// The running thread's code at that address, which need not have run.
    #[inline]
    pub(crate) fn site_at(&mut self, ring: Ring, ip: u64) -> Result<SiteId, Error> {
        let slot = usize::try_from((ip ^ ip >> 12) % KNOWN_SITES as u64).expect("it is small");
        match self.sites[slot] {
            Some((known, from, site)) if (known, from) == (ip, self.labels_from) => Ok(site),
            _ => self
                .site_with(ring, ip, None)
                .inspect(|&site| self.sites[slot] = Some((ip, self.labels_from, site))),
        }
    }

    /// Where the machine stands.
    pub(crate) fn next_site(&mut self) -> Result<(SiteId, u64), Error> {
        let (ring, ip) = (self.scene.machine.ring(), self.scene.machine.ip().0);
        Ok((self.site_at(ring, ip)?, ip))
    }

    /// The instruction at `ip` that has just completed, and gone on with the next.
    pub(crate) fn last_site(&mut self, ip: u64) -> Result<SiteId, Error> {
        let (machine, mut bytes) = (&self.scene.machine, [0; 15]);
        let bytes = bytes.get_mut(..usize::try_from(machine.ip().0.wrapping_sub(ip)).unwrap_or(0));
        let read = |bytes: &mut [u8]| {
            machine
                .read_virtual(machine.cr3(), VirtualAddress(ip), bytes)
                .map(|()| InstructionBytes::new(bytes, machine.bitness()))
        };
        self.site_with(machine.ring(), ip, bytes.and_then(read))
    }

    #[inline(never)]
    fn site_with(&mut self, ring: Ring, ip: u64, bytes: Option<InstructionBytes>) -> Result<SiteId, Error> {
        let (page, offset) = (ip / PAGE_SIZE, u16::try_from(ip % PAGE_SIZE).expect("pages are small"));
        let Knowledge { code, running, labels, labels_from, .. } = &mut *self.known;
        let known = &mut labels[usize::try_from(page % KNOWN_LABELS as u64).expect("it is small")];
        if (known.0, known.1) != (page, *labels_from) {
            *known = (page, *labels_from, self.scene.label_at(running.thread, ring, VirtualAddress(ip)));
        }
        Ok(code.site(self.scene.observer, (known.2, offset, bytes))?)
    }
}
