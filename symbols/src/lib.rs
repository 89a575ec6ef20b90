//! From addresses to source: ELF, DWARF, BTF and kallsyms.
//!
//! [`Symbols::load`] finds a module's debug info and reads its functions, line statements and inlined
//! calls. It knows nothing of counts. [`DataNames`] names the operands of instructions.

mod bytes;
mod data;
mod dwarf;
mod elf;
mod elf_file;
mod index;
mod kallsyms;
mod kernel_types;
mod load;
mod names;
mod options;
mod ranges;
mod search;
mod sources;
mod table;
mod unit;
mod variables;

pub use bytes::{FileBytes, read_at_most};
pub use data::{DataNames, Datum, Group, GroupId, Needs, Operands, SeenAccess, Watch, Watcher};
pub use elf::{ElfError, ElfLayout, Section, Segment, unpacked_section};
pub use index::{FileId, Function, SourceLine, SourcePath, Span, Symbols};
pub use kallsyms::{Kallsyms, KernelSymbol};
pub use kernel_types::KernelTypes;
pub use load::separate_debug_file;
pub use names::{NamePattern, demangle};
pub use options::{Extent, ModuleFile, SearchOptions};
pub use search::{beneath, find_program};
pub use unit::{FunctionCopy, SourceFunction, Statement, Unit};
pub use variables::{Access, Variable, VariableError};
