//! Functions as a symbol table gives them. They stand in where there is no debug info, and supply
//! what DWARF leaves out: aliases, assembly routines, and which functions are split-off parts.

use object::{Object, ObjectSymbol, SymbolKind};
use rustc_hash::FxHashMap;

use crate::elf_file::ElfFile;
use crate::ranges::Owners;
use crate::{ElfLayout, Function, Kallsyms, KernelSymbol, Section};

#[derive(Debug)]
pub(crate) struct Symbol {
    pub(crate) name: String,
    pub(crate) address: u64,
    /// 0 if unknown.
    size: u64,
    /// For a local symbol, a number for the source file that it is from.
    file: Option<u32>,
}

#[derive(Debug, Default)]
pub(crate) struct SymbolTable {
    /// Those in code, by address; the best name of each address comes first.
    pub(crate) symbols: Vec<Symbol>,
    /// By entry.
    pub(crate) functions: Vec<Function>,
    /// It has more than the exported names.
    pub(crate) is_whole: bool,
    owners: Owners,
}

impl SymbolTable {
    /// The whole table of the first of `files` that has one, or else the exported symbols.
    /// `code` is the layout of the file that ran.
    pub(crate) fn read(files: &[&ElfFile], code: &ElfLayout) -> Self {
        let objects: Vec<_> = files.iter().filter_map(|&file| Some((file, file.object().ok()?))).collect();
        for is_whole in [true, false] {
            for (file, object) in &objects {
                let table = if is_whole { object.symbols() } else { object.dynamic_symbols() };
                let mut symbols = symbols_in_code(table, file, code);
                // Where most names are missing, the next one says nothing of where a function ends.
                symbols.retain(|symbol| is_whole || symbol.size > 0);
                if !symbols.is_empty() {
                    let layout = if code.sections.is_empty() { &file.layout } else { code };
                    return Self { is_whole, ..Self::new(symbols, layout) };
                }
            }
        }
        Self::default()
    }

    /// The table that a stripped kernel keeps for itself.
    pub(crate) fn of_kernel(image: &ElfFile) -> Self {
        let kallsyms = Kallsyms::read(&image.bytes);
        let code: Vec<_> = image
            .layout
            .sections
            .iter()
            .filter(|section| section.is_executable)
            .map(Section::addresses)
            .collect();
        // A marker such as `_etext` may lie where the next section starts.
        let is_code = |address| {
            code.iter().any(|range| range.contains(&address)) && code.iter().all(|range| range.end != address)
        };
        let symbols = kallsyms.iter().flat_map(Kallsyms::iter).filter(|symbol| is_code(symbol.address));
        let convert = |symbol: KernelSymbol| Symbol {
            name: symbol.name.to_owned(),
            address: symbol.address,
            size: 0,
            file: symbol.kind.is_ascii_lowercase().then_some(0),
        };
        Self::new(symbols.map(convert).collect(), &image.layout)
    }

    fn new(mut symbols: Vec<Symbol>, layout: &ElfLayout) -> Self {
        // Aliases are mostly made to export a local function, or to give it a reserved name.
        let rank = |symbol: &Symbol| {
            let underscores = symbol.name.bytes().take_while(|&byte| byte == b'_').count();
            (symbol.size == 0, underscores, symbol.file.is_none())
        };
        symbols.sort_by(|a, b| a.address.cmp(&b.address).then_with(|| rank(a).cmp(&rank(b))));

        let mut bodies = Vec::new();
        let mut sized_until = 0;
        let mut firsts = symbols.chunk_by(|a, b| a.address == b.address).map(|names| &names[0]).peekable();
        while let Some(symbol) = firsts.next() {
            if symbol.size > 0 {
                let end = symbol.address.saturating_add(symbol.size);
                sized_until = sized_until.max(end);
                bodies.push((symbol, symbol.address..end));
            } else if symbol.address >= sized_until
                && let Some(section) = layout.section_at(symbol.address)
            {
                let next = firsts.peek().map_or(u64::MAX, |next| next.address);
                bodies.push((symbol, symbol.address..next.min(section.addresses().end)));
            }
        }

        let (cold, hot): (Vec<_>, Vec<_>) =
            bodies.into_iter().partition(|(symbol, _)| hot_name(&symbol.name).is_some());
        let as_function = |symbol: &Symbol, range| Function {
            name: symbol.name.clone(),
            declared_at: None,
            entry: symbol.address,
            ranges: vec![range],
            is_continuation: false,
        };
        let mut functions: Vec<_> =
            hot.into_iter().map(|(symbol, range)| as_function(symbol, range)).collect();
        let mut namesakes: FxHashMap<_, Vec<&Symbol>> =
            cold.iter().filter_map(|(symbol, _)| Some((hot_name(&symbol.name)?, Vec::new()))).collect();
        for symbol in &symbols {
            namesakes.entry(&symbol.name).and_modify(|found| found.push(symbol));
        }
        let mut strays = Vec::new();
        for (symbol, range) in cold {
            let owner = hot_name(&symbol.name).and_then(|name| hot_part(symbol, &namesakes[name]));
            match owner.and_then(|entry| functions.binary_search_by_key(&entry, |hot| hot.entry).ok()) {
                Some(index) => functions[index].ranges.push(range),
                None => strays.push(as_function(symbol, range)),
            }
        }
        functions.append(&mut strays);
        functions.sort_by_key(|function| function.entry);
        Self { owners: owners_of(&functions), is_whole: !symbols.is_empty(), symbols, functions }
    }

    /// All names of an address.
    pub(crate) fn names_at(&self, address: u64) -> &[Symbol] {
        let rest = &self.symbols[self.symbols.partition_point(|symbol| symbol.address < address)..];
        &rest[..rest.iter().take_while(|symbol| symbol.address == address).count()]
    }

    pub(crate) fn function_at(&self, address: u64) -> Option<&Function> {
        self.owners.at(address).map(|index| &self.functions[index])
    }
}

pub(crate) fn owners_of(functions: &[Function]) -> Owners {
    let numbered = functions.iter().enumerate();
    numbered
        .flat_map(|(index, function)| function.ranges.iter().map(move |range| (range.clone(), index)))
        .collect()
}

fn symbols_in_code(table: object::SymbolIterator, file: &ElfFile, code: &ElfLayout) -> Vec<Symbol> {
    let moved = file.layout.is_relocatable.then(|| file.section_addresses(code));
    let sections = file.layout.sections.iter().filter(|section| section.is_executable);
    let sections: FxHashMap<_, _> = sections.map(|section| (section.index, section)).collect();
    let mut source_file = 0;
    let mut symbols = Vec::new();
    for symbol in table {
        match symbol.kind() {
            SymbolKind::File => source_file += 1,
            SymbolKind::Section | SymbolKind::Data | SymbolKind::Tls => {}
            _ => {
                if let Some(section) = symbol.section_index().and_then(|index| sections.get(&index.0))
                    && let Ok(name @ [_, ..]) = symbol.name_bytes()
                {
                    // A marker such as `_etext` may lie where the next section starts.
                    let own_start = if moved.is_some() { 0 } else { section.address };
                    if symbol.address().wrapping_sub(own_start) >= section.size {
                        continue;
                    }
                    let base = moved.as_ref().map_or(0, |to| to[section.index]);
                    // What follows an `@` is a version.
                    let name = name.split(|&byte| byte == b'@').next().unwrap_or(name);
                    symbols.push(Symbol {
                        name: String::from_utf8_lossy(name).into_owned(),
                        address: base.wrapping_add(symbol.address()),
                        size: symbol.size(),
                        file: symbol.is_local().then_some(source_file),
                    });
                }
            }
        }
    }
    symbols
}

/// `NAME`, for `NAME.cold` or `NAME.cold.N`.
fn hot_name(name: &str) -> Option<&str> {
    let name = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    name.strip_suffix(".cold").or_else(|| name.strip_suffix(".cold."))
}

/// The entry of the function that `cold` is part of, if only one of those with its name can be meant.
fn hot_part(cold: &Symbol, namesakes: &[&Symbol]) -> Option<u64> {
    let only = |wanted: &dyn Fn(&Symbol) -> bool| {
        let mut found = namesakes.iter().filter(|symbol| wanted(symbol));
        found.next().filter(|_| found.next().is_none()).map(|symbol| symbol.address)
    };
    // Without file symbols, all local ones seem to be from file 0.
    only(&|_| true).or_else(|| {
        cold.file.filter(|&file| file > 0)?;
        only(&|symbol| symbol.file == cold.file).or_else(|| only(&|symbol| symbol.file.is_none()))
    })
}
