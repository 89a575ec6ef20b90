//! The functions and lines of one module, in flat tables that hold no string per row.

use std::ops::Range;
use std::path::PathBuf;

use crate::{ElfLayout, Extent, FileBytes, ModuleFile, SearchOptions};

/// An index into [`Symbols::files`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceLine {
    pub file: FileId,
    /// Never 0.
    pub line: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SourcePath {
    /// Normalised and mapped; absolute if the file was found.
    pub path: PathBuf,
    pub exists: bool,
}

/// A function that has code of its own, from the debug info or else from a symbol table.
#[derive(Clone, Debug)]
pub struct Function {
    /// Mangled: see [`demangle`](crate::demangle).
    pub name: String,
    pub declared_at: Option<SourceLine>,
    pub entry: u64,
    /// With its `.cold` parts.
    pub ranges: Vec<Range<u64>>,
}

/// Instructions in a row that the line table gives to one line.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub address: u64,
    pub length: u32,
    pub line: SourceLine,
}

pub struct Symbols {
    pub name: String,
    pub files: Vec<SourcePath>,
    /// By entry address. Folded functions and aliases share one.
    pub functions: Vec<Function>,
    /// Debug info that was refused or could be read only in part; each names its file.
    pub warnings: Vec<String>,
    /// For a file without debug info, one line on how to get it.
    pub advice: Option<String>,
    pub layout: ElfLayout,
    image: Option<FileBytes>,
}

impl Symbols {
    /// Finds and reads what there is: debug info, else a symbol table, else nothing.
    pub fn load(_module: &ModuleFile, _options: &SearchOptions, _extent: Extent) -> Self {
        unimplemented!()
    }

    /// The index in `functions` of the one function that an instruction belongs to. Inlined code
    /// belongs to the function that it lies in.
    pub fn function_at(&self, _address: u64) -> Option<usize> {
        unimplemented!()
    }

    /// The one line that an instruction belongs to: that which `addr2line` gives.
    pub fn line_at(&self, _address: u64) -> Option<SourceLine> {
        unimplemented!()
    }

    /// All code that has a line, by address, without overlaps.
    pub fn spans(&self) -> &[Span] {
        unimplemented!()
    }

    /// The file's bytes from `address` to the end of its segment or section.
    pub fn code_at(&self, address: u64) -> Option<&[u8]> {
        self.layout.bytes_at(self.image.as_ref()?, address)
    }

    /// The code of the functions that go by `name`, with their inlined copies; sorted and disjoint.
    /// Accepts any alias, the mangled name, and the demangled one with or without its scope,
    /// template arguments and parameters.
    pub fn ranges_of(&self, _name: &str) -> Vec<Range<u64>> {
        unimplemented!()
    }
}
