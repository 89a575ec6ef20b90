//! What each stop of the machine means.
//!
//! An interrupt can come between a stop and its instruction, and the machine then stops there again.
//! So each hook does no harm when it is repeated.

use coverage_db::{AddressSpace, SpaceKind};
use tracer::{Gpr, Machine, PhysicalAddress, Ring, Stop, VirtualAddress};

use super::hooks::Hook;
use super::label::{Place, SourceId};
use super::programs::Naming;
use super::recorder::Counts;
use super::structures::Reader;
use super::{FileContents, Observer, ObserverError, Slide, State, TaskEvent};

/// Where the CPU puts the interrupted stack pointer in an interrupt's frame.
const SAVED_STACK_POINTER: u64 = 24;
const UNKNOWN_PROCESS: &str = "some processes are not fully described";

const MOST_THREADS: usize = 1 << 18;
const MOST_HELD_INSTRUCTIONS: usize = 1 << 21;

impl Observer {
    /// Takes every stop, and ignores those that are not its own.
    pub(crate) fn handle(
        &mut self,
        stop: &Stop,
        machine: &mut Machine,
        files: &dyn FileContents,
    ) -> Result<(), ObserverError> {
        self.task_event = None;
        if let (None, &Stop::NewCode { physical, .. }) = (self.state.slide, stop)
            && let Some(slide) = Slide::at_entry(&self.image, machine, physical)
        {
            self.follow_kernel(slide, machine);
        }
        let spaces = &mut self.state.spaces;
        match *stop {
            Stop::Address(address) if self.state.slide.is_some() => {
                if let Some(hook) = self.state.hooks.at(address) {
                    self.enter(hook, machine);
                }
            }
            Stop::Interrupt { .. } if self.state.layout.is_some() && !spaces.is_in_interrupt() => {
                if let Some(stack) = on_stack(machine, SAVED_STACK_POINTER) {
                    spaces.enter_interrupt(machine, stack);
                }
            }
            Stop::InterruptReturn { .. } if machine.ring() == Ring::User => spaces.resume(machine),
            Stop::InterruptReturn { .. } => spaces.resume_at(machine, machine.gpr(Gpr::Rsp)),
            Stop::NewCode { ip, physical } if self.names_code => {
                let place = self.place(machine, files, ip, Some(physical));
                machine.label_code(place.in_ring_3(self.bare.is_some()).label());
                self.drop_outdated_labels(machine, Some(physical.page()));
            }
            Stop::FetchFault { ip } if self.names_code => {
                let place = self.place(machine, files, ip, None);
                self.state.spaces.count_fetch_fault(place);
                self.drop_outdated_labels(machine, None);
            }
            Stop::Turn => spaces.turn(machine),
            Stop::HostCall => self.take_mark(machine)?,
            Stop::Cr3Written if self.state.layout.is_none() => {
                let (previous, next) = (spaces.current_task(), machine.page_table_root());
                if next != previous && !spaces.knows(next) {
                    spaces.add(next, raw_space(next));
                }
                spaces.switch(machine, &mut self.recorder, previous, next);
            }
            _ => {}
        }
        if self.state.spaces.waiting_threads() > MOST_THREADS {
            return Err(ObserverError::TooMany(MOST_THREADS));
        }
        self.recorder.check()
    }

    /// Call now and then. Code that is generated without end goes to the disk, and not into memory.
    pub(crate) fn relieve(&mut self, machine: &mut Machine) -> Result<(), ObserverError> {
        if matches!(self.recorder.counts, Counts::Stored)
            && machine.held_instructions() > MOST_HELD_INSTRUCTIONS
        {
            self.state.spaces.record_recent(machine, &mut self.recorder);
        }
        self.recorder.check_size()
    }

    fn follow_kernel(&mut self, slide: Slide, machine: &mut Machine) {
        self.state.slide = Some(slide);
        self.state.hooks.slide(slide);
        self.state.hooks.install(machine);
        self.state.layout.iter_mut().for_each(|layout| layout.slide = slide.virtual_offset);
        self.recorder.send(move |store| {
            store.set_kernel_slide(slide.virtual_offset);
            Ok(())
        });
    }

    fn enter(&mut self, hook: Hook, machine: &mut Machine) {
        let State { layout: Some(layout), root, hooks, spaces, kernel_modules, sources, gaps, .. } =
            &mut self.state
        else {
            return;
        };
        if hook == Hook::Fork {
            root.get_or_insert(machine.cr3());
        }
        let reader = Reader::new(machine, layout, root.unwrap_or(machine.cr3()));
        let [first, second, third] = [Gpr::Rdi, Gpr::Rsi, Gpr::Rdx].map(|register| machine.gpr(register));
        let (task, recorder) = (spaces.current_task(), &mut self.recorder);
        match hook {
            Hook::Switch if second == task => {}
            Hook::Switch | Hook::Fork => {
                let other = if hook == Hook::Fork { first } else { second };
                let is_new = !spaces.knows(other);
                if is_new {
                    spaces.fork(other, gaps.unless_read(reader.task(other), UNKNOWN_PROCESS));
                }
                if hook == Hook::Switch {
                    spaces.switch(machine, recorder, first, second);
                } else if is_new {
                    self.task_event = Some(TaskEvent::Fork(self.thread(machine, other)));
                }
            }
            Hook::BeginExec => {
                spaces.rename(reader.command(task));
                spaces.begin_exec();
            }
            Hook::Exec => {
                let details = reader.task(task);
                let arguments = details.as_ref().and_then(|details| reader.arguments(first, details.cr3?));
                let arguments = gaps.unless_read(arguments, UNKNOWN_PROCESS).unwrap_or_default();
                self.task_event = spaces.is_in_exec().then_some(TaskEvent::Exec);
                spaces.exec(machine, recorder, details, arguments);
            }
            Hook::Exit => {
                let code = u32::try_from(first & 0xffff).expect("it was masked");
                spaces.rename(reader.command(task));
                if spaces
                    .exit(gaps.unless_read(reader.wait_status(task, code), UNKNOWN_PROCESS).unwrap_or(code))
                {
                    self.task_event = Some(TaskEvent::Exit(spaces.current_space().1.exit_status));
                }
                spaces.resume(machine);
                kernel_modules.abandon(task);
            }
            Hook::Dead => spaces.die(),
            Hook::Signal => spaces.resume(machine),
            Hook::Softirq if spaces.is_in_interrupt() => {}
            Hook::Softirq => {
                let caller = on_stack(machine, 0).map(VirtualAddress);
                if let Some(caller) = caller.and_then(|caller| machine.translate(machine.cr3(), caller)) {
                    hooks.add(machine, caller, Hook::SoftirqReturn);
                    spaces.enter_interrupt(machine, machine.gpr(Gpr::Rsp).wrapping_add(8));
                }
            }
            Hook::SoftirqReturn => spaces.resume_at(machine, machine.gpr(Gpr::Rsp)),
            Hook::ModuleRead | Hook::ModulePlaced if !self.names_code => {}
            Hook::ModuleRead => kernel_modules.receive(task, reader.module_file(first)),
            Hook::ModulePlaced => {
                let placed = kernel_modules.place(reader, sources, recorder, task, (second, third));
                gaps.unless_read(placed, "a kernel module is shown as [kernel-anon]");
            }
            Hook::ModuleInitFreed => kernel_modules.free_init(first),
            Hook::ModuleFreed => kernel_modules.free(first),
        }
    }

    /// Names the code at `ip`. There is no `physical` address if its fetch faulted.
    pub(super) fn place(
        &mut self,
        machine: &Machine,
        view: &dyn FileContents,
        ip: VirtualAddress,
        physical: Option<PhysicalAddress>,
    ) -> Place {
        if let Some(bare) = &self.bare {
            return bare.place(machine, ip, physical).in_ring_3(machine.ring() == Ring::User);
        }
        match machine.ring() {
            Ring::Kernel => self.place_in_kernel(ip, physical),
            Ring::User => {
                self.place_in_process(machine, view, self.state.spaces.current_task(), ip, physical)
            }
        }
    }

    pub(super) fn place_in_kernel(&self, ip: VirtualAddress, physical: Option<PhysicalAddress>) -> Place {
        let Some(slide) = self.state.slide else {
            return Place { source: SourceId::DECOMPRESSOR, position: ip.0 };
        };
        match self.kernel_text.address_of(slide, ip, physical) {
            Some(position) => Place { source: SourceId::KERNEL, position },
            None => Place {
                source: self.state.kernel_modules.source_at(ip).unwrap_or(SourceId::KERNEL_ANON),
                position: ip.0,
            },
        }
    }

    pub(super) fn place_in_process(
        &mut self,
        machine: &Machine,
        view: &dyn FileContents,
        task: u64,
        ip: VirtualAddress,
        physical: Option<PhysicalAddress>,
    ) -> Place {
        let State { layout, root, spaces, sources, gaps, .. } = &mut self.state;
        let anonymous = Place { source: SourceId::ANON, position: ip.0 };
        let (Some(layout), Some(root)) = (layout, root) else { return anonymous };
        let (reader, recorder) = (Reader::new(machine, layout, *root), &mut self.recorder);
        let mut naming = Naming { reader, view, seen: spaces.seen_files(), sources, recorder, gaps };
        let place = self.programs.place(&mut naming, task, ip, physical.map(PhysicalAddress::page));
        gaps.unless_read(place, "some code that may have a file is shown as [anon]").unwrap_or(anonymous)
    }

    /// A file that was changed in place keeps its other pages, which now belong to another module.
    fn drop_outdated_labels(&mut self, machine: &mut Machine, just_labelled: Option<PhysicalAddress>) {
        for page in self.programs.take_outdated().into_iter().filter(|&page| Some(page) != just_labelled) {
            // The machine takes this for a write, and asks for the label again.
            let _ = machine.ram_mut().slice_mut(page, 4096);
        }
    }
}

fn on_stack(machine: &Machine, offset: u64) -> Option<u64> {
    let mut bytes = [0; 8];
    machine.read_virtual(machine.cr3(), VirtualAddress(machine.gpr(Gpr::Rsp)) + offset, &mut bytes)?;
    Some(u64::from_le_bytes(bytes))
}

pub(super) fn raw_space(cr3: u64) -> AddressSpace {
    AddressSpace {
        kind: SpaceKind::Raw,
        command: "unknown".to_owned(),
        cr3: Some(cr3),
        ..AddressSpace::default()
    }
}
