//! Reads Linux out of guest memory, and turns the machine's counter tables into a stored run.
//!
//! Nothing inside the guest takes part. Stops on a few kernel functions ([`hooks`]) tell which task
//! runs, and so which table counts ([`spaces`]). A page of code is named when it first runs, by what the
//! process has mapped there ([`programs`]) or by its place in the kernel or a module. Harvested tables
//! go to a thread ([`recorder`]) that makes rows of them. `docs/counting.md` gives the rules.

mod bare;
mod events;
mod gaps;
mod hooks;
mod kernel_modules;
mod kernel_text;
mod label;
mod location;
mod marks;
mod processes;
mod programs;
mod recent_pages;
mod recorder;
mod rows;
mod slide;
mod spaces;
mod store;
mod structures;
mod unstored;

use std::io;

use coverage_db::{AddressSpace, PhaseId, RunInfo, RunNumber, RunWriter, SpaceKind};
use serde::{Deserialize, Serialize};
use symbols::{ElfError, ElfLayout, FileBytes, Kallsyms, KernelTypes};
use tracer::{Machine, VirtualAddress};

use crate::boot::KernelImage;
use crate::kernels::Kernel;
use bare::BareCode;
use gaps::Gaps;
use hooks::Hooks;
use kernel_modules::KernelModules;
pub(crate) use kernel_text::KERNEL_MAP;
use kernel_text::KernelText;
use label::Sources;
pub use location::{Location, Strand};
pub use processes::{TaskEvent, ThreadId};
pub(crate) use programs::FileContents;
use programs::Programs;
use recorder::Recorder;
pub use slide::Slide;
use spaces::Spaces;
use store::{SavedStore, Store};
use structures::{Layout, Reader};
pub(crate) use unstored::Tasks;

#[derive(Debug, thiserror::Error)]
pub enum ObserverError {
    #[error(transparent)]
    Database(#[from] coverage_db::Error),
    #[error("the kernel is {0}")]
    Kernel(#[from] ElfError),
    #[error("cannot start the thread that stores the run: {0}; raise the limit on processes (ulimit -u)")]
    Thread(io::Error),
    #[error("the snapshot's record of the boot is damaged: {0}")]
    Saved(#[from] postcard::Error),
    #[error("the run was not stored, because writing it failed: {0}")]
    Abandoned(String),
    #[error("the guest has over {0} threads or values of CR3 at once, which is more than ringcov follows")]
    TooMany(usize),
    #[error("the run has reached {0}, which is the most that one may hold; split the work into several runs")]
    TooLarge(&'static str),
}

pub struct Observer {
    state: State,
    image: KernelImage,
    kernel_text: KernelText,
    /// For a kernel that is not Linux.
    bare: Option<BareCode>,
    programs: Programs,
    recorder: Recorder,
    symbols: Option<Kallsyms>,
    types: Option<KernelTypes>,
    /// If not, it follows only the tasks.
    names_code: bool,
    task_event: Option<TaskEvent>,
}

/// What a snapshot holds.
#[derive(Serialize, Deserialize)]
struct State {
    /// `None` for a kernel whose structures are unknown. Address spaces are then told apart by CR3.
    layout: Option<Layout>,
    /// The kernel's own page tables, which are those of the first fork.
    root: Option<u64>,
    /// `None` until the kernel has been entered.
    slide: Option<Slide>,
    hooks: Hooks,
    spaces: Spaces,
    kernel_modules: KernelModules,
    sources: Sources,
    gaps: Gaps,
}

impl Observer {
    /// Call it after the kernel is loaded and before it runs. The phase is `boot`.
    pub fn new(kernel: &Kernel, machine: &mut Machine, writer: RunWriter) -> Result<Self, ObserverError> {
        let (mut store, kernel_text) = open_store(kernel, writer)?;
        store.put_phase(PhaseId(0), "boot");
        if let Some(code) = BareCode::of(kernel.image()) {
            store.keep_bare_kernel(kernel, code.clone())?;
            let state = State { slide: Some(Slide::default()), ..State::of_bare_kernel(machine) };
            return Ok(Self { bare: Some(code), ..Self::start(state, store, kernel, kernel_text, machine)? });
        }
        let image = kernel.image().elf_bytes();
        let vmlinux = || FileBytes::map(&kernel.vmlinux()?).ok();
        let symbols = match Kallsyms::read(&image) {
            // Without CONFIG_KALLSYMS_ALL an image names no variable.
            Some(own) if own.address_of("init_task").is_some() => Some(own),
            own => vmlinux().and_then(|vmlinux| Kallsyms::read(&vmlinux)).or(own),
        };
        let types = KernelTypes::read(image).or_else(|| KernelTypes::read(vmlinux()?));
        let slide = kernel.image().bzimage().is_none().then(Slide::default);
        let state = State { slide, ..State::new(machine, symbols.as_ref(), types.as_ref()) };
        Ok(Self { symbols, types, ..Self::start(state, store, kernel, kernel_text, machine)? })
    }

    /// Goes on from [`save`](Self::save), on a new machine in the same state and with a fresh writer.
    pub fn restore(
        saved: &[u8],
        kernel: &Kernel,
        machine: &mut Machine,
        writer: RunWriter,
    ) -> Result<Self, ObserverError> {
        let (mut state, saved): (State, SavedStore) = postcard::from_bytes(saved)?;
        let (mut store, kernel_text) = open_store(kernel, writer)?;
        store.restore(saved)?;
        state.spaces.adopt_table(machine);
        Self::start(state, store, kernel, kernel_text, machine)
    }

    fn start(
        state: State,
        store: Store,
        kernel: &Kernel,
        kernel_text: KernelText,
        machine: &mut Machine,
    ) -> Result<Self, ObserverError> {
        if state.slide.is_some() {
            state.hooks.install(machine);
        }
        machine.stop_on_cr3_writes(state.layout.is_none());
        let recorder = Recorder::start(store)?;
        let programs = Programs::default();
        Ok(Self {
            state,
            image: kernel.image().clone(),
            kernel_text,
            bare: None,
            programs,
            recorder,
            symbols: None,
            types: None,
            names_code: true,
            task_event: None,
        })
    }

    /// `None` while the kernel's decompressor runs.
    pub fn slide(&self) -> Option<Slide> {
        self.state.slide
    }

    /// The link-time address of a kernel symbol. `None` after a restore.
    pub(crate) fn symbol(&self, name: &str) -> Option<VirtualAddress> {
        self.symbols.as_ref()?.address_of(name).map(VirtualAddress)
    }

    /// `None` after a restore.
    pub(crate) fn symbols(&self) -> Option<&Kallsyms> {
        self.symbols.as_ref()
    }

    /// Where a field, such as `f_path.dentry`, lies in a kernel structure. `None` after a restore.
    pub(crate) fn field_offset(&self, structure: &str, field: &str) -> Option<u64> {
        self.types.as_ref()?.offset_of(structure, field)
    }

    /// What could not be measured exactly so far, a sentence each.
    pub fn gaps(&self) -> &[String] {
        self.state.gaps.sentences()
    }

    pub(crate) fn begin_phase(&mut self, name: &str, machine: &mut Machine) -> Result<(), ObserverError> {
        let (phase, name) = (self.state.spaces.next_phase(machine, &mut self.recorder), name.to_owned());
        self.recorder.send(move |store| {
            store.put_phase(phase, &name);
            Ok(())
        });
        self.recorder.check()
    }

    /// The run so far and what is known of the guest, for this build of ringcov alone. The run goes on.
    pub fn save(&mut self, machine: &mut Machine) -> Result<Vec<u8>, ObserverError> {
        self.record_all(machine);
        let store = self.recorder.ask(Store::save)?;
        Ok(postcard::to_stdvec(&(&self.state, store))?)
    }

    /// Stores the run, adding the [gaps](Self::gaps) to `info`.
    pub fn finish(mut self, machine: &mut Machine, mut info: RunInfo) -> Result<RunNumber, ObserverError> {
        self.record_all(machine);
        info.gaps.extend_from_slice(self.gaps());
        info.kernel_slide = self.state.slide.unwrap_or_default().virtual_offset;
        Ok(self.recorder.stop()?.finish(&info)?)
    }

    fn record_all(&mut self, machine: &mut Machine) {
        let State { layout, root, spaces, .. } = &mut self.state;
        if let (Some(layout), Some(root)) = (layout, root) {
            let reader = Reader::new(machine, layout, *root);
            spaces.refresh_names(|task| reader.command(task));
        }
        spaces.record_all(machine, &mut self.recorder);
    }
}

fn open_store(kernel: &Kernel, writer: RunWriter) -> Result<(Store, KernelText), ObserverError> {
    let image = kernel.image().elf_bytes();
    let layout = match ElfLayout::parse(&image) {
        Err(_) if kernel.image().is_bare() => ElfLayout::default(),
        layout => layout?,
    };
    let kernel_text = KernelText::new(&layout);
    Ok((Store::new(writer, image, layout), kernel_text))
}

impl State {
    fn of_bare_kernel(machine: &Machine) -> Self {
        Self { gaps: Gaps::default(), ..Self::new(machine, None, None) }
    }

    fn new(machine: &Machine, symbols: Option<&Kallsyms>, types: Option<&KernelTypes>) -> Self {
        let mut gaps = Gaps::default();
        let (layout, hooks, spaces) = match understand(symbols, types, &mut gaps) {
            Ok((layout, hooks)) => {
                let (kind, command) = (SpaceKind::Idle, "swapper".to_owned());
                let idle = AddressSpace { kind, pid: Some(0), command, ..AddressSpace::default() };
                (Some(layout), hooks, Spaces::new(machine, 0, idle))
            }
            Err(missing) => {
                gaps.note(&format!(
                    "The kernel lacks {missing}, so processes are told apart by CR3 alone, interrupts count \
                     as task context, and programs and kernel modules are shown as [anon] and [kernel-anon]."
                ));
                let root = machine.page_table_root();
                (None, Hooks::default(), Spaces::new(machine, root, events::raw_space(root)))
            }
        };
        let (kernel_modules, sources) = Default::default();
        Self { layout, root: None, slide: None, hooks, spaces, kernel_modules, sources, gaps }
    }
}

/// The error names what the kernel lacks.
fn understand(
    symbols: Option<&Kallsyms>,
    types: Option<&KernelTypes>,
    gaps: &mut Gaps,
) -> Result<(Layout, Hooks), String> {
    let symbols = symbols.ok_or("a symbol table (CONFIG_KALLSYMS)")?;
    let layout = Layout::read(
        types.ok_or("type information (CONFIG_DEBUG_INFO_BTF, or a vmlinux with DWARF)")?,
        symbols,
    )?;
    let mut hooks = Hooks::for_processes(symbols)?;
    if let Err(missing) = hooks.add_modules(symbols) {
        gaps.note(&format!("The kernel lacks {missing}, so its modules are shown as [kernel-anon]."));
    }
    Ok((layout, hooks))
}
