//! The kernel functions at whose first instruction the machine stops.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use symbols::Kallsyms;
use tracer::{Machine, PhysicalAddress};

use super::Slide;
use super::kernel_text::KERNEL_MAP;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Hook {
    /// `(previous, next)`
    Switch,
    /// `(task)`: a new task is complete, and has not run.
    Fork,
    /// The old program still has its name.
    BeginExec,
    /// `(binprm)`: the old memory is gone, and the new stack holds the arguments.
    Exec,
    /// `(code)`
    Exit,
    /// The next switch is this task's last.
    Dead,
    /// What follows is the task's own work, even on the way back from an interrupt.
    Signal,
    Softirq,
    /// Where a call of [`Hook::Softirq`] returns to. These are found as the guest runs.
    SoftirqReturn,
    /// `(load_info)`: a module's file is in memory, still unchanged.
    ModuleRead,
    /// `(header, sections, module)`: its code is in place and relocated, and not yet patched.
    ModulePlaced,
    /// `(module)`
    ModuleInitFreed,
    /// `(module)`
    ModuleFreed,
}

/// Each hook with the names that its function has had. A kernel needs one of them.
const PROCESS_HOOKS: &[(Hook, &[&str])] = &[
    (Hook::Switch, &["__switch_to"]),
    (Hook::Fork, &["wake_up_new_task"]),
    (Hook::BeginExec, &["begin_new_exec", "flush_old_exec"]),
    (Hook::Exec, &["setup_new_exec"]),
    (Hook::Exit, &["do_exit"]),
    (Hook::Dead, &["do_task_dead"]),
    (Hook::Signal, &["arch_do_signal_or_restart", "get_signal"]),
    (Hook::Softirq, &["__do_softirq", "handle_softirqs"]),
];

const MODULE_HOOKS: &[(Hook, &[&str])] = &[
    (Hook::ModuleRead, &["load_module"]),
    (Hook::ModulePlaced, &["module_finalize"]),
    (Hook::ModuleInitFreed, &["module_arch_freeing_init"]),
    (Hook::ModuleFreed, &["module_arch_cleanup"]),
];

/// By physical address: at first the link-time one.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Hooks(FxHashMap<u64, Hook>);

impl Hooks {
    /// The error names what the kernel lacks.
    pub(super) fn for_processes(symbols: &Kallsyms) -> Result<Self, String> {
        Self::find(symbols, PROCESS_HOOKS)
    }

    /// Adds all the hooks for modules or none. A kernel that cannot load modules needs none.
    pub(super) fn add_modules(&mut self, symbols: &Kallsyms) -> Result<(), String> {
        match Self::find(symbols, MODULE_HOOKS) {
            Ok(hooks) => self.0.extend(hooks.0),
            Err(missing) if symbols.address_of("find_module").is_some() => return Err(missing),
            Err(_) => {}
        }
        Ok(())
    }

    fn find(symbols: &Kallsyms, wanted: &[(Hook, &[&str])]) -> Result<Self, String> {
        let mut hooks = Self::default();
        for &(hook, names) in wanted {
            let addresses = names.iter().filter_map(|name| symbols.address_of(name)?.checked_sub(KERNEL_MAP));
            let before = hooks.0.len();
            hooks.0.extend(addresses.map(|address| (address, hook)));
            if hooks.0.len() == before {
                return Err(format!("the function {}", names[0]));
            }
        }
        Ok(hooks)
    }

    pub(super) fn slide(&mut self, slide: Slide) {
        self.0 = self.0.iter().map(|(&address, &hook)| (slide.physical(address), hook)).collect();
    }

    pub(super) fn install(&self, machine: &mut Machine) {
        for &address in self.0.keys() {
            machine.stop_at(PhysicalAddress(address));
        }
    }

    pub(super) fn add(&mut self, machine: &mut Machine, address: PhysicalAddress, hook: Hook) {
        self.0.entry(address.0).or_insert_with(|| {
            machine.stop_at(address);
            hook
        });
    }

    pub(super) fn at(&self, address: PhysicalAddress) -> Option<Hook> {
        self.0.get(&address.0).copied()
    }
}
