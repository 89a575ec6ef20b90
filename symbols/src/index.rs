//! The functions and lines of one module, in flat tables that hold no string per row.

use std::ops::Range;
use std::path::PathBuf;

use rayon::prelude::*;

use crate::names::NamePattern;
use crate::ranges::{Owners, RangeSet};
use crate::table::Symbol;
use crate::{ElfLayout, FileBytes, Unit};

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
    /// Whether the path comes from a distribution or a toolchain rather than from the user's own build.
    pub is_packaged: bool,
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
    /// See [`FunctionCopy::is_continuation`](crate::FunctionCopy::is_continuation).
    pub is_continuation: bool,
}

/// Instructions in a row that the line table gives to one line.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub address: u64,
    pub length: u32,
    pub line: SourceLine,
}

impl Span {
    pub fn end(&self) -> u64 {
        self.address + u64::from(self.length)
    }
}

pub struct Symbols {
    pub name: String,
    /// By path.
    pub files: Vec<SourcePath>,
    /// By entry address. Folded functions share one.
    pub functions: Vec<Function>,
    /// False for a stripped file, of which only the exported functions are known.
    pub lists_all_functions: bool,
    pub units: Vec<Unit>,
    /// Debug info that was refused or could be read only in part; each names its file.
    pub warnings: Vec<String>,
    /// For a file without debug info, one line on how to get it.
    pub advice: Option<String>,
    pub layout: ElfLayout,
    pub(crate) image: Option<FileBytes>,
    pub(crate) spans: Vec<Span>,
    pub(crate) owners: Owners,
    pub(crate) aliases: Vec<Symbol>,
}

impl Symbols {
    /// The index in `functions` of the one function that an instruction belongs to. Inlined code
    /// belongs to the function that it lies in.
    pub fn function_at(&self, address: u64) -> Option<usize> {
        self.owners.at(address)
    }

    /// The one line that an instruction belongs to: that which `addr2line` gives.
    pub fn line_at(&self, address: u64) -> Option<SourceLine> {
        let span = self.spans.get(self.spans.partition_point(|span| span.end() <= address))?;
        (span.address <= address).then_some(span.line)
    }

    /// All code that has a line, by address, without overlaps.
    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    /// The file's bytes from `address` to the end of its segment or section.
    pub fn code_at(&self, address: u64) -> Option<&[u8]> {
        self.layout.bytes_at(self.image.as_ref()?, address)
    }

    /// The entries of the functions that go by `name`, as for [`ranges_of`](Self::ranges_of); sorted.
    pub fn entries_of(&self, name: &str) -> Vec<u64> {
        let pattern = NamePattern::new(name);
        let is_call = |name: &str| !name.contains(".cold") && !name.contains(".part.");
        let is_meant = |own: &str| own == name || pattern.matches(own) && is_call(own);
        let aliases = self.aliases.iter().filter(|symbol| is_meant(&symbol.name));
        let named = self.functions.iter().filter(|it| !it.is_continuation && is_meant(&it.name));
        let mut entries: Vec<_> = named.map(|it| it.entry).chain(aliases.map(|it| it.address)).collect();
        entries.sort_unstable();
        entries.dedup();
        entries
    }

    /// The entries of the inlined calls of the functions that go by `name`.
    pub fn inlined_entries_of(&self, name: &str) -> Vec<u64> {
        let pattern = NamePattern::new(name);
        let of_unit = |unit: &Unit| {
            let calls = unit.copies.iter().filter(|copy| copy.caller.is_some() && !copy.is_continuation);
            let named = calls.filter(|copy| pattern.matches(&unit.functions[copy.function].name));
            named.map(|copy| copy.entry).collect::<Vec<_>>()
        };
        self.units.par_iter().flat_map_iter(of_unit).collect()
    }

    /// The functions with code of their own that go by `name`, as [`ranges_of`](Self::ranges_of) takes it.
    /// One may come twice.
    pub fn functions_named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Function> {
        let pattern = NamePattern::new(name);
        let aliases = self.aliases.iter().filter(move |symbol| pattern.matches(&symbol.name));
        let aliased = aliases.filter_map(|symbol| {
            let function = &self.functions[self.function_at(symbol.address)?];
            // A label inside a function is no name for all of it.
            function.ranges.iter().any(|range| range.start == symbol.address).then_some(function)
        });
        self.functions.iter().filter(move |function| pattern.matches(&function.name)).chain(aliased)
    }

    /// The code of the functions that go by `name`, with their inlined copies; sorted and disjoint.
    /// Accepts any alias, the mangled name, and the demangled one with or without its scope,
    /// template arguments and parameters.
    pub fn ranges_of(&self, name: &str) -> Vec<Range<u64>> {
        let pattern = NamePattern::new(name);
        let own_code = self.functions_named(name).flat_map(|function| function.ranges.iter().cloned());

        let inlined = self.units.par_iter().flat_map_iter(|unit| {
            let matches: Vec<_> =
                unit.functions.iter().map(|function| pattern.matches(&function.name)).collect();
            unit.copies.iter().filter(move |copy| matches[copy.function]).flat_map(|copy| unit.code_of(copy))
        });
        own_code.chain(inlined.collect::<Vec<_>>()).collect::<RangeSet>().into_vec()
    }
}
