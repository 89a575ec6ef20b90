//! Address spaces, their threads, and the choice of the table that counts.
//!
//! A table belongs to an address space and a context, and is chosen by the running task, never by CR3.
//! The context is part of each thread's state, because a thread can be switched out on its way back
//! from an interrupt. When an address space loses its last thread it goes to the recorder, and nothing
//! of it stays here. Each CPU has a thread, and the table changes with the turn.

use std::mem;

use coverage_db::{AddressSpace, Context, PhaseId, SpaceId, SpaceKind, TableKey};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use tracer::{Gpr, Harvest, Machine, TableId, VirtualAddress};

use super::label::{Place, SourceId};
use super::recorder::{Counts, Recorder};
use super::rows::FetchFaults;
use super::structures::Task;

const MOST_INHERITED_BYTES: usize = 64 << 10;
const CONTEXTS: [Context; 2] = [Context::Task, Context::Interrupt];

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Spaces {
    live: FxHashMap<SpaceId, Space>,
    created: u32,
    /// How many address spaces have had each CR3.
    generations: FxHashMap<u64, u32>,
    phase: PhaseId,
    /// That of the CPU whose turn it is.
    current: Thread,
    cpu: usize,
    /// By CPU, for all the others.
    parked: Vec<Option<Thread>>,
    /// By the address of their `task_struct`.
    waiting: FxHashMap<u64, Thread>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Space {
    description: AddressSpace,
    threads: u32,
    /// Those that have not begun to exit.
    running: u32,
    /// By context. A table is made when it is first needed.
    #[serde(skip)]
    tables: [Option<TableId>; 2],
    #[serde(skip)]
    faults: [FetchFaults; 2],
    #[serde(skip)]
    files: SeenFiles,
    /// Whether it may have counts that the recorder has not had.
    #[serde(skip)]
    has_run: bool,
}

/// The open files that an address space has run code from, with what they turned out to be.
pub(super) type SeenFiles = FxHashMap<u64, SourceId>;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Thread {
    /// For an idle task, its CPU's number, until it is first switched out.
    task: u64,
    space: SpaceId,
    /// In an interrupt or softirq: the stack pointer with which the task's own work goes on.
    resumes_at: Option<u64>,
    stage: Stage,
    /// An address in its kernel stack, once it has run.
    stack: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Stage {
    Running,
    Executing,
    Exiting,
    Dead,
}

impl Thread {
    fn new(task: u64, space: SpaceId) -> Self {
        Self { task, space, resumes_at: None, stage: Stage::Running, stack: None }
    }

    /// An index into [`CONTEXTS`].
    fn context(&self) -> usize {
        usize::from(self.resumes_at.is_some())
    }
}

impl Spaces {
    /// `first` describes what runs at power-on, in the table that is selected.
    pub(super) fn new(machine: &Machine, task: u64, first: AddressSpace) -> Self {
        // A task that is no placeholder is a CR3, which all CPUs may have.
        let idle = |cpu: u8| Thread::new(if task == 0 { cpu.into() } else { task }, SpaceId(0));
        let mut spaces = Self {
            live: FxHashMap::default(),
            created: 0,
            generations: FxHashMap::default(),
            phase: PhaseId(0),
            current: idle(0),
            cpu: 0,
            parked: (0..machine.cpus()).map(|cpu| (cpu != 0).then(|| idle(cpu))).collect(),
            waiting: FxHashMap::default(),
        };
        spaces.create(first);
        spaces.space().threads = machine.cpus().into();
        spaces.adopt_table(machine);
        spaces
    }

    /// Makes the selected table the current thread's. No other table may be in use.
    pub(super) fn adopt_table(&mut self, machine: &Machine) {
        let context = self.current.context();
        self.space().tables[context] = Some(machine.table());
        self.space().has_run = true;
    }

    /// Call when another CPU's turn has begun.
    pub(super) fn turn(&mut self, machine: &mut Machine) {
        let next = self.parked[machine.cpu()].take().expect("it was another CPU's turn");
        self.parked[mem::replace(&mut self.cpu, machine.cpu())] = Some(mem::replace(&mut self.current, next));
        self.select(machine);
    }

    /// The thread of each CPU, the running one first.
    fn on_cpus(&self) -> impl Iterator<Item = (usize, &Thread)> {
        let parked = self.parked.iter().enumerate().filter_map(|(cpu, thread)| Some((cpu, thread.as_ref()?)));
        [(self.cpu, &self.current)].into_iter().chain(parked)
    }

    /// The CPU that has the task, and whether that is in an interrupt.
    pub(super) fn cpu_of(&self, task: u64) -> Option<(usize, bool)> {
        self.on_cpus().find(|(_, it)| it.task == task).map(|(cpu, it)| (cpu, it.resumes_at.is_some()))
    }

    pub(super) fn tasks_on_cpus(&self) -> impl Iterator<Item = u64> {
        self.on_cpus().map(|(_, thread)| thread.task)
    }

    fn parked(&self, task: u64) -> Option<&Thread> {
        self.parked.iter().flatten().find(|thread| thread.task == task)
    }

    pub(super) fn current_task(&self) -> u64 {
        self.current.task
    }

    pub(super) fn current_space(&self) -> (SpaceId, &AddressSpace) {
        (self.current.space, &self.live[&self.current.space].description)
    }

    pub(super) fn current_table(&self) -> TableKey {
        TableKey { space: self.current.space, phase: self.phase, context: CONTEXTS[self.current.context()] }
    }

    /// Becomes `earlier`, with empty tables.
    pub(super) fn rewind(&mut self, earlier: &Self, machine: &mut Machine) {
        let later = mem::replace(self, earlier.clone());
        self.live.values_mut().for_each(|space| space.tables = [None; 2]);
        self.select(machine);
        for table in later.live.values().flat_map(|space| space.tables).flatten() {
            machine.finish_table(table);
        }
    }

    pub(super) fn is_in_exec(&self) -> bool {
        self.current.stage == Stage::Executing
    }

    /// Its address space, and an address in its kernel stack.
    pub(super) fn thread(&self, task: u64) -> Option<(&AddressSpace, u64)> {
        let thread = Some(&self.current)
            .filter(|it| it.task == task)
            .or(self.waiting.get(&task))
            .or(self.parked(task))?;
        Some((&self.live[&thread.space].description, thread.stack.unwrap_or(0)))
    }

    /// Those that have run, the current one first.
    pub(super) fn tasks_of(&self, pid: u32) -> Vec<u64> {
        let others = self.waiting.values().chain(self.parked.iter().flatten());
        let mut waiting: Vec<_> = others.filter(|thread| thread.stack.is_some()).collect();
        waiting.sort_by_key(|thread| thread.task);
        let threads = [&self.current].into_iter().chain(waiting);
        threads
            .filter(|thread| self.live[&thread.space].description.pid == Some(pid))
            .map(|it| it.task)
            .collect()
    }

    /// Apart from the current one.
    pub(super) fn knows(&self, task: u64) -> bool {
        self.waiting.contains_key(&task) || self.parked(task).is_some()
    }

    pub(super) fn seen_files(&mut self) -> &mut SeenFiles {
        &mut self.space().files
    }

    fn space(&mut self) -> &mut Space {
        self.live.get_mut(&self.current.space).expect("a space lives as long as its threads")
    }

    fn create(&mut self, mut description: AddressSpace) -> SpaceId {
        if let Some(cr3) = description.cr3 {
            let generation = self.generations.entry(cr3).or_default();
            description.generation = mem::replace(generation, *generation + 1);
        }
        let id = SpaceId(self.created);
        self.created += 1;
        let (tables, faults, files) = Default::default();
        self.live
            .insert(id, Space { description, threads: 1, running: 1, tables, faults, files, has_run: false });
        id
    }

    fn select(&mut self, machine: &mut Machine) {
        let context = self.current.context();
        let table = *self.space().tables[context].get_or_insert_with(|| machine.new_table());
        machine.select_table(table);
        self.space().has_run = true;
    }

    /// A task with an address space of its own.
    pub(super) fn add(&mut self, task: u64, description: AddressSpace) {
        let space = self.create(description);
        self.waiting.insert(task, Thread::new(task, space));
    }

    /// The current thread has made `task`, unless `details` could not be read.
    pub(super) fn fork(&mut self, task: u64, details: Option<Task>) {
        let Some(details) = details else {
            let command = "unknown".to_owned();
            return self.add(task, AddressSpace { kind: SpaceKind::Raw, command, ..AddressSpace::default() });
        };
        let space = self.space();
        if !details.is_leader {
            space.threads += 1;
            space.running += 1;
            self.waiting.insert(task, Thread::new(task, self.current.space));
        } else {
            let arguments = details.cr3.map(|_| inherited(&space.description.arguments)).unwrap_or_default();
            self.add(task, describe(details, arguments));
        }
    }

    /// `next` must be [known](Self::knows).
    pub(super) fn switch(
        &mut self,
        machine: &mut Machine,
        recorder: &mut Recorder,
        previous: u64,
        next: u64,
    ) {
        let Some(next) = self.waiting.remove(&next).or_else(|| self.share(next)) else { return };
        // The stacks have been switched by now.
        let next = Thread { stack: Some(machine.gpr(Gpr::Rsp)), ..next };
        let previous = Thread { task: previous, ..mem::replace(&mut self.current, next) };
        self.select(machine);
        if previous.stage == Stage::Dead {
            self.remove_thread(machine, recorder, previous.space);
        } else {
            self.waiting.insert(previous.task, previous);
        }
    }

    /// A CR3 can be on several CPUs at once, and so can a task of a broken kernel.
    fn share(&mut self, task: u64) -> Option<Thread> {
        let thread = *self.parked(task)?;
        let space = self.live.get_mut(&thread.space)?;
        space.threads = space.threads.saturating_add(1);
        Some(thread)
    }

    pub(super) fn waiting_threads(&self) -> usize {
        self.waiting.len()
    }

    pub(super) fn rename(&mut self, command: Option<String>) {
        if let Some(command) = command {
            self.space().description.command = command;
        }
    }

    pub(super) fn begin_exec(&mut self) {
        if self.current.stage == Stage::Running {
            self.current.stage = Stage::Executing;
        }
    }

    pub(super) fn exec(
        &mut self,
        machine: &mut Machine,
        recorder: &mut Recorder,
        details: Option<Task>,
        arguments: Vec<String>,
    ) {
        if self.current.stage != Stage::Executing {
            return;
        }
        let old = self.space();
        old.running = old.running.saturating_sub(1);
        // The parent stays the process that forked it, even if that has exited since.
        let AddressSpace { pid, parent, .. } = old.description;
        let description = details.map(|details| describe(details, arguments)).unwrap_or_default();
        let space = self.create(AddressSpace { pid, parent, ..description });
        let old = self.current.space;
        self.current = Thread { stack: self.current.stack, ..Thread::new(self.current.task, space) };
        self.select(machine);
        self.remove_thread(machine, recorder, old);
    }

    /// `status` is as `wait` gives it, and counts if this is the last thread. Returns whether the exit is news.
    pub(super) fn exit(&mut self, status: u32) -> bool {
        let is_news = matches!(self.current.stage, Stage::Running | Stage::Executing);
        if is_news {
            self.current.stage = Stage::Exiting;
            let space = self.space();
            space.running = space.running.saturating_sub(1);
            if space.running == 0 {
                let [signal, code, ..] = status.to_le_bytes();
                let status = if signal & 0x7f == 0 { code } else { 128 | signal };
                space.description.exit_status = Some(status.into());
            }
        }
        is_news
    }

    pub(super) fn die(&mut self) {
        self.current.stage = Stage::Dead;
    }

    pub(super) fn is_in_interrupt(&self) -> bool {
        self.current.resumes_at.is_some()
    }

    pub(super) fn enter_interrupt(&mut self, machine: &mut Machine, resumes_at: u64) {
        self.current.resumes_at = Some(resumes_at);
        self.select(machine);
    }

    /// Leaves the interrupt context if `stack` is where the task's own work goes on.
    pub(super) fn resume_at(&mut self, machine: &mut Machine, stack: u64) {
        if self.current.resumes_at == Some(stack) {
            self.resume(machine);
        }
    }

    pub(super) fn resume(&mut self, machine: &mut Machine) {
        if self.current.resumes_at.take().is_some() {
            self.select(machine);
        }
    }

    pub(super) fn count_fetch_fault(&mut self, place: Place) {
        let context = self.current.context();
        let offset = u16::try_from(VirtualAddress(place.position).page_offset()).expect("pages are small");
        *self.space().faults[context].entry((place.label(), offset)).or_default() += 1;
    }

    fn remove_thread(&mut self, machine: &mut Machine, recorder: &mut Recorder, id: SpaceId) {
        let space = self.live.get_mut(&id).expect("a space lives as long as its threads");
        space.threads -= 1;
        if space.threads == 0 {
            space.record(recorder, id, self.phase, |table| machine.finish_table(table));
            self.live.remove(&id);
        }
    }

    /// Reads the names again, which kernel threads and some programs change as they run.
    pub(super) fn refresh_names(&mut self, command_of: impl Fn(u64) -> Option<String>) {
        let threads = self.waiting.values().chain(self.parked.iter().flatten()).chain([&self.current]);
        for thread in threads.filter(|thread| thread.stage == Stage::Running) {
            if let (Some(space), Some(command)) = (self.live.get_mut(&thread.space), command_of(thread.task))
            {
                // The idle tasks of all CPUs count together, under the first one's name.
                if space.description.kind != SpaceKind::Idle || command.ends_with("/0") {
                    space.description.command = command;
                }
            }
        }
    }

    /// Hands all counts and descriptions so far to the recorder.
    pub(super) fn record_all(&mut self, machine: &mut Machine, recorder: &mut Recorder) {
        self.record_where(machine, recorder, |_| true);
    }

    pub(super) fn phase(&self) -> PhaseId {
        self.phase
    }

    /// Costs nothing for the address spaces that slept through the phase which ends.
    pub(super) fn next_phase(&mut self, machine: &mut Machine, recorder: &mut Recorder) -> PhaseId {
        self.record_recent(machine, recorder);
        self.phase.0 += 1;
        self.phase
    }

    pub(super) fn record_recent(&mut self, machine: &mut Machine, recorder: &mut Recorder) {
        self.record_where(machine, recorder, |space| space.has_run);
    }

    fn record_where(&mut self, machine: &mut Machine, recorder: &mut Recorder, is_due: fn(&Space) -> bool) {
        let mut spaces: Vec<_> = self.live.iter_mut().filter(|(_, space)| is_due(space)).collect();
        spaces.sort_by_key(|&(&id, _)| id);
        for (&id, space) in spaces {
            space.record(recorder, id, self.phase, |table| machine.harvest(table));
            space.has_run = id == self.current.space;
        }
    }
}

impl Space {
    fn record(
        &mut self,
        recorder: &mut Recorder,
        space: SpaceId,
        phase: PhaseId,
        mut take: impl FnMut(TableId) -> Harvest,
    ) {
        let counts = self.tables.map(|table| table.map(&mut take));
        let keys = CONTEXTS.map(|context| TableKey { space, phase, context });
        let tables = keys.into_iter().zip(counts).zip(mem::take(&mut self.faults));
        let tables = tables.filter_map(|((key, counts), faults)| Some((key, counts?, faults)));
        match &mut recorder.counts {
            Counts::Stored => {}
            Counts::Held(held) => return held.extend(tables.map(|(key, counts, _)| (key, counts))),
            Counts::Dropped => return,
        }
        let description = self.description.clone();
        recorder.send(move |store| {
            for (key, counts, faults) in tables {
                store.put_table(key, &counts, faults)?;
            }
            store.put_space(space, &description)
        });
    }
}

/// A child's copy of its parent's arguments, cut short if they are many.
fn inherited(arguments: &[String]) -> Vec<String> {
    let mut bytes = 0;
    let fits = |argument: &&String| {
        bytes += size_of::<String>() + argument.len();
        bytes <= MOST_INHERITED_BYTES
    };
    let mut kept: Vec<_> = arguments.iter().take_while(fits).cloned().collect();
    kept.extend((kept.len() < arguments.len()).then(|| "…".to_owned()));
    kept
}

fn describe(task: Task, arguments: Vec<String>) -> AddressSpace {
    let kind = match task {
        Task { cr3: Some(_), .. } => SpaceKind::Process,
        Task { pid: 0, .. } => SpaceKind::Idle,
        _ => SpaceKind::KernelThread,
    };
    let Task { pid, parent, command, cr3, .. } = task;
    AddressSpace {
        kind,
        pid: Some(pid),
        parent: Some(parent),
        command,
        arguments,
        cr3,
        ..AddressSpace::default()
    }
}
