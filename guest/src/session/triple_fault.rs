//! Where and why a CPU shut down.

use std::fmt;

use symbols::{Extent, ModuleFile, SearchOptions, Symbols, demangle};
use tracer::{Machine, VirtualAddress};

use crate::kernels::Kernel;
use crate::linux::Observer;

#[derive(Debug)]
pub struct TripleFault {
    ip: VirtualAddress,
    /// What is known of its function and source line, as words that follow the address.
    place: String,
    cause: String,
}

impl TripleFault {
    pub(super) fn of(machine: &Machine) -> Self {
        Self { ip: machine.ip(), place: String::new(), cause: machine.cause_of_shutdown().to_owned() }
    }

    /// It reads the debug info of a bare kernel, which would be a waste in each of a campaign's experiments.
    pub(super) fn name_place(&mut self, kernel: &Kernel, machine: &Machine, observer: &Observer) {
        let Some(address) = observer.address_in_bare_kernel(machine) else { return };
        let name = kernel.path().to_string_lossy().into_owned();
        let file = ModuleFile { name, build_id: None, image: Some(kernel.image().elf_bytes()) };
        let symbols = Symbols::load(&file, &SearchOptions::default(), Extent::LinesAround(&[address]));
        let function = symbols
            .function_at(address)
            .map(|index| format!(" in {}", demangle(&symbols.functions[index].name)));
        let line = symbols
            .line_at(address)
            .map(|at| format!(" ({}:{})", symbols.files[at.file.0 as usize].path.display(), at.line));
        self.place =
            function.into_iter().chain(line).collect::<String>().replace(char::is_control, "\u{fffd}");
    }
}

impl fmt::Display for TripleFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { ip, place, cause } = self;
        write!(f, "the guest's CPU shut down after a triple fault at {ip}{place}: {cause}")
    }
}
