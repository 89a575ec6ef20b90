//! Tells when the guest wants its standard input, so that the host's is read no sooner.
//!
//! Nothing in the guest reports it. The machine stops where the kernel reads or polls a pipe or a
//! terminal, which catches readers that never block, and the input's wait queue shows those that do.

use init::protocol::Route;
use serde::{Deserialize, Serialize};
use tracer::{Gpr, Machine, PhysicalAddress, VirtualAddress};

use crate::linux::KERNEL_MAP;
use crate::linux::Observer;

/// `EPOLLIN | EPOLLRDNORM`.
const READABLE: u64 = 0x41;

/// The physical address of the first of these functions that the kernel has, once it has been entered.
pub(super) fn locate(observer: &Observer, names: &[&str]) -> Option<u64> {
    let linked = names.iter().find_map(|name| observer.symbol(name))?.0.checked_sub(KERNEL_MAP)?;
    Some(observer.slide()?.physical(linked))
}

/// Where one kernel has what is looked at here.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct InputLayout {
    pipe: Functions,
    terminal: Functions,
    file_of_request: u64,
    pipe_of_file: u64,
    pipe_head: u64,
    pipe_tail: u64,
    pipe_readers: u64,
    terminal_readers: u64,
    terminal_name: u64,
    polled_events: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Functions {
    read: u64,
    poll: u64,
}

impl InputLayout {
    pub(super) fn has_function_at(&self, address: PhysicalAddress) -> bool {
        [self.pipe.read, self.pipe.poll, self.terminal.read, self.terminal.poll].contains(&address.0)
    }

    pub(super) fn of(observer: &Observer) -> Option<Self> {
        let function = |names| locate(observer, names);
        let field = |structure, name| observer.field_offset(structure, name);
        let list = field("wait_queue_head", "head")?;
        Some(Self {
            pipe: Functions {
                read: function(&["anon_pipe_read", "pipe_read"])?,
                poll: function(&["pipe_poll"])?,
            },
            terminal: Functions { read: function(&["n_tty_read"])?, poll: function(&["n_tty_poll"])? },
            file_of_request: field("kiocb", "ki_filp")?,
            pipe_of_file: field("file", "private_data")?,
            pipe_head: field("pipe_inode_info", "head")?,
            pipe_tail: field("pipe_inode_info", "tail")?,
            pipe_readers: field("pipe_inode_info", "rd_wait")? + list,
            terminal_readers: field("tty_struct", "read_wait")? + list,
            terminal_name: field("tty_struct", "name")?,
            polled_events: field("poll_table_struct", "_key")?,
        })
    }
}

#[derive(Clone)]
pub(super) struct Demand {
    layout: InputLayout,
    route: Route,
    /// Whether the input is the serial console, whose `tty_struct` comes and goes as programs open it.
    is_serial: bool,
    /// Known once init has polled the input.
    target: Option<Target>,
}

#[derive(Clone, Copy)]
struct Target {
    /// The `pipe_inode_info` or the `tty_struct`.
    object: VirtualAddress,
    /// Init's page tables in kernel mode, which map that whatever is running.
    cr3: u64,
}

impl Demand {
    pub(super) fn watch(layout: InputLayout, route: Route, machine: &mut Machine) -> Self {
        let demand = Self { layout, route, is_serial: false, target: None };
        demand.set_stops(machine);
        demand
    }

    pub(super) fn watch_serial_console(layout: InputLayout, machine: &mut Machine) -> Self {
        Self { is_serial: true, ..Self::watch(layout, Route::Terminal, machine) }
    }

    fn is_serial_console(&self, Target { object, cr3 }: Target, machine: &Machine) -> bool {
        read(machine, cr3, object + self.layout.terminal_name) == Some(*b"ttyS0\0")
    }

    pub(super) fn set_stops(&self, machine: &mut Machine) {
        let Functions { read, poll } = self.functions();
        machine.stop_at(PhysicalAddress(read));
        machine.stop_at(PhysicalAddress(poll));
    }

    pub(super) fn end(self, machine: &mut Machine) {
        let Functions { read, poll } = self.functions();
        machine.remove_stop(PhysicalAddress(read));
        machine.remove_stop(PhysicalAddress(poll));
    }

    fn functions(&self) -> Functions {
        if self.route == Route::Terminal { self.layout.terminal } else { self.layout.pipe }
    }

    /// At a stop: whether the guest is asking for input that it has not got.
    pub(super) fn is_asking(
        &mut self,
        address: PhysicalAddress,
        machine: &Machine,
        observer: &Observer,
    ) -> bool {
        let Some((object, to_read)) = self.access(address.0, machine) else { return false };
        if self.is_serial {
            let target = Target { object, cr3: observer.kernel_root().unwrap_or(machine.cr3()) };
            if !self.is_serial_console(target, machine) {
                return false;
            }
            self.target = Some(target);
        }
        let target = *self.target.get_or_insert(Target { object, cr3: machine.cr3() });
        to_read && object == target.object && !self.has_bytes(target, machine)
    }

    /// Whether a task sleeps until there is input, or has asked epoll to tell it.
    pub(super) fn is_waiting(&self, machine: &Machine) -> bool {
        self.target.is_some_and(|target| {
            let InputLayout { pipe_readers, terminal_readers, .. } = self.layout;
            let list =
                target.object + if self.route == Route::Terminal { terminal_readers } else { pipe_readers };
            pointer(machine, target.cr3, list).is_some_and(|first| first != list)
                && !self.has_bytes(target, machine)
                && (!self.is_serial || self.is_serial_console(target, machine))
        })
    }

    /// What the function at `address` was called for, and whether the caller wants to read from that.
    fn access(&self, address: u64, machine: &Machine) -> Option<(VirtualAddress, bool)> {
        let Self { layout, route, .. } = self;
        let Functions { read, poll } = self.functions();
        let follow = |address| pointer(machine, machine.cr3(), address);
        let [first, second, third] =
            [Gpr::Rdi, Gpr::Rsi, Gpr::Rdx].map(|gpr| VirtualAddress(machine.gpr(gpr)));
        // Without a table, the caller asks for every event.
        let polls_to_read = |table: VirtualAddress| {
            table.0 == 0
                || follow(table + layout.polled_events).is_some_and(|events| events.0 & READABLE != 0)
        };
        match route {
            Route::Terminal if address == read => Some((first, true)),
            Route::Terminal if address == poll => Some((first, polls_to_read(third))),
            Route::Pipe if address == read => {
                Some((follow(follow(first + layout.file_of_request)? + layout.pipe_of_file)?, true))
            }
            Route::Pipe if address == poll => {
                Some((follow(first + layout.pipe_of_file)?, polls_to_read(second)))
            }
            _ => None,
        }
    }

    fn has_bytes(&self, target: Target, machine: &Machine) -> bool {
        let index = |offset| read::<4>(machine, target.cr3, target.object + offset);
        self.route == Route::Pipe && index(self.layout.pipe_head) != index(self.layout.pipe_tail)
    }
}

fn read<const N: usize>(machine: &Machine, cr3: u64, address: VirtualAddress) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    machine.read_virtual(cr3, address, &mut bytes).map(|()| bytes)
}

fn pointer(machine: &Machine, cr3: u64, address: VirtualAddress) -> Option<VirtualAddress> {
    read(machine, cr3, address).map(|bytes| VirtualAddress(u64::from_le_bytes(bytes)))
}
