//! From addresses to source: ELF, DWARF, BTF and kallsyms.
//!
//! [`Symbols::load`] finds a module's debug info and reads its functions, line statements and inlined
//! calls. It knows nothing of counts.

mod btf;
mod bytes;
mod elf;
mod index;
mod kallsyms;
mod names;
mod options;

pub use btf::Btf;
pub use bytes::FileBytes;
pub use elf::{ElfError, ElfLayout, Section, Segment};
pub use index::{FileId, Function, SourceLine, SourcePath, Span, Symbols};
pub use kallsyms::{Kallsyms, KernelSymbol};
pub use names::demangle;
pub use options::{Extent, ModuleFile, SearchOptions};
