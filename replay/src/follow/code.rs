//! From the machine's labels to modules, sites and functions, each of which gets a number.

use std::cell::{OnceCell, RefCell};
use std::ops::Index;
use std::rc::Rc;

use guest::linux::{Observer, ObserverError};
use rustc_hash::FxHashMap;
use symbols::{SourceLine, demangle};
use tracer::{CodeLabel, InstructionBytes, Offsets, Ring};

use super::modules::Module;
use super::site::{Flow, Site, Source};
use super::{ModuleIndex, Stage};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct SiteId(u32);

impl SiteId {
    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// A function of the source with all its parts, the nameless code of a module, or a word in a call stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct FunctionId(usize);

#[derive(Clone)]
pub(crate) struct Function {
    /// `None` for a word.
    pub(crate) module: Option<ModuleIndex>,
    /// Its own name, or else that of its module in brackets.
    pub(crate) title: Rc<str>,
    pub(crate) has_name: bool,
}

/// Clones of one function have its name and its line.
type Identity = (Option<ModuleIndex>, Option<Result<SourceLine, usize>>, String);

#[derive(Default)]
struct Functions {
    all: Vec<Function>,
    by_identity: FxHashMap<Identity, FunctionId>,
}

/// What a page holds from an offset on.
struct Part {
    start: u64,
    module: ModuleIndex,
    section: Option<usize>,
    address: u64,
    symbol_address: u64,
}

pub(crate) struct Code<'a> {
    pub(crate) stage: &'a Stage<'a>,
    /// They follow the stage's.
    other_modules: Vec<Module>,
    pages: FxHashMap<CodeLabel, Vec<Part>>,
    sites: Vec<Site>,
    by_place: FxHashMap<(CodeLabel, u16, Option<InstructionBytes>), SiteId>,
    functions: RefCell<Functions>,
}

impl Index<SiteId> for Code<'_> {
    type Output = Site;

    #[inline]
    fn index(&self, site: SiteId) -> &Site {
        &self.sites[site.index()]
    }
}

impl<'a> Code<'a> {
    pub(super) fn new(stage: &'a Stage<'a>) -> Self {
        let (other_modules, pages, sites, by_place, functions) = Default::default();
        Self { stage, other_modules, pages, sites, by_place, functions }
    }

    #[inline]
    pub(crate) fn module(&self, index: ModuleIndex) -> &Module {
        self.stage.modules.get(index).unwrap_or_else(|| &self.other_modules[index - self.stage.modules.len()])
    }

    pub(crate) fn module_of(&self, site: SiteId) -> &Module {
        self.module(self[site].module)
    }

    pub(crate) fn section_of(&self, site: SiteId) -> Option<&str> {
        self[site].section.map(|section| &*self.module_of(site).module.sections[section])
    }

    pub(crate) fn sites(&self) -> impl Iterator<Item = SiteId> + use<> {
        (0..).map(SiteId).take(self.sites.len())
    }

    pub(crate) fn site_count(&self) -> usize {
        self.sites.len()
    }

    pub(super) fn index_of(&mut self, module: &coverage_db::Module) -> ModuleIndex {
        let mut all = self.stage.modules.iter().chain(&self.other_modules);
        all.position(|known| known.module.is_same_code(module)).unwrap_or_else(|| {
            self.other_modules.push(Module::unknown(module.clone()));
            self.stage.modules.len() + self.other_modules.len() - 1
        })
    }

    fn learn_page(&mut self, observer: &mut Observer, label: CodeLabel) -> Result<(), ObserverError> {
        if self.pages.contains_key(&label) {
            return Ok(());
        }
        let mut parts = Vec::new();
        for (start, location) in observer.locate_label(label)? {
            let (module, address) = (self.index_of(&location.module), location.address);
            let known = self.module(module);
            let section =
                known.module.sections.iter().position(|name| Some(name) == location.section.as_ref());
            let symbol_address = known.symbol_address(location.section.as_deref(), address);
            parts.push(Part { start, module, section, address, symbol_address });
        }
        self.pages.insert(label, parts);
        Ok(())
    }

    /// The part of a page with that offset, and how far into it that is.
    fn part_at(parts: &[Part], offset: u64) -> (&Part, u64) {
        let part = parts.iter().rfind(|part| part.start <= offset).expect("the first starts with the page");
        (part, offset - part.start)
    }

    pub(super) fn selected_offsets(
        &mut self,
        observer: &mut Observer,
        label: CodeLabel,
    ) -> Result<Option<Offsets>, ObserverError> {
        self.learn_page(observer, label)?;
        let parts = &self.pages[&label];
        let selects = |offset: usize| {
            let (part, distance) = Self::part_at(parts, offset as u64);
            self.module(part.module).selects(part.symbol_address.wrapping_add(distance))
        };
        Ok(parts
            .iter()
            .any(|part| self.module(part.module).is_selected())
            .then(|| Offsets::new(selects))
            .flatten())
    }

    pub(super) fn site(
        &mut self,
        observer: &mut Observer,
        (label, offset, bytes): (CodeLabel, u16, Option<InstructionBytes>),
    ) -> Result<SiteId, ObserverError> {
        if let Some(&known) = self.by_place.get(&(label, offset, bytes)) {
            return Ok(known);
        }
        self.learn_page(observer, label)?;
        let (&Part { module, section, address, symbol_address, .. }, distance) =
            Self::part_at(&self.pages[&label], offset.into());
        let (address, symbol_address) =
            (address.wrapping_add(distance), symbol_address.wrapping_add(distance));
        let ring = if label.0 & CodeLabel::IN_RING_3 == 0 { self.module(module).ring() } else { Ring::User };
        let is_selected = self.module(module).selects(symbol_address) && self.stage.has_ring(ring);
        let instruction = Site::decode(bytes, address);
        let (flow, source) = (Flow::of(&instruction), OnceCell::new());
        let word = bytes.map_or_else(|| self.module(module).usual_bitness(), |bytes| bytes.bitness()) / 8;
        let id = SiteId(self.sites.len().try_into().expect("memory runs out before the numbers do"));
        self.sites.push(Site {
            module,
            section,
            address,
            symbol_address,
            ring,
            is_selected,
            bytes,
            instruction,
            flow,
            popped: instruction.stack_pointer_increment().unsigned_abs(),
            word,
            source,
        });
        self.by_place.insert((label, offset, bytes), id);
        Ok(id)
    }

    /// The first call for a module reads its symbols.
    #[inline]
    pub(crate) fn source(&self, site: SiteId) -> Source {
        *self[site].source.get_or_init(|| self.find_source(&self[site]))
    }

    fn find_source(&self, site: &Site) -> Source {
        let symbols = self.module(site.module).symbols();
        let own = symbols.function_at(site.symbol_address);
        let is_entry = own.is_some_and(|index| symbols.functions[index].entry == site.symbol_address);
        Source {
            function: self.function_of(site.module, own),
            is_entry,
            line: symbols.line_at(site.symbol_address),
        }
    }

    /// Takes an index into the functions of the module's symbols.
    pub(crate) fn function_of(&self, module: ModuleIndex, index: Option<usize>) -> FunctionId {
        let known = self.module(module);
        let own = index.map(|index| (index, &known.symbols().functions[index]));
        let name = own.map(|(_, function)| function.name.clone()).unwrap_or_default();
        let title = || match own {
            Some((_, function)) => demangle(&function.name).into_owned(),
            None => format!("[{}]", known.short_name().trim_matches(['[', ']'])),
        };
        self.intern(
            (Some(module), own.map(|(index, function)| function.declared_at.ok_or(index)), name),
            title,
        )
    }

    fn intern(&self, identity: Identity, title: impl FnOnce() -> String) -> FunctionId {
        let Functions { all, by_identity } = &mut *self.functions.borrow_mut();
        *by_identity.entry(identity).or_insert_with_key(|&(module, place, _)| {
            all.push(Function { module, title: title().into(), has_name: place.is_some() });
            FunctionId(all.len() - 1)
        })
    }

    pub(crate) fn word(&self, word: &str) -> FunctionId {
        self.intern((None, None, word.to_owned()), || word.to_owned())
    }

    pub(crate) fn function(&self, function: FunctionId) -> Function {
        self.functions.borrow().all[function.0].clone()
    }

    pub(crate) fn function_name(&self, site: SiteId) -> Option<Rc<str>> {
        Some(self.function(self.source(site).function)).filter(|it| it.has_name).map(|it| it.title)
    }

    /// The source file and the line.
    pub(crate) fn line(&self, site: SiteId) -> Option<(&std::path::Path, u32)> {
        let line = self.source(site).line?;
        Some((&self.module_of(site).symbols().files[line.file.0 as usize].path, line.line))
    }

    /// Whether it is in a procedure linkage table, which only passes a call on.
    pub(crate) fn is_in_stub(&self, site: SiteId) -> bool {
        let section = self.module_of(site).layout.section_at(self[site].symbol_address);
        section.is_some_and(|section| section.name.starts_with(".plt") || section.name == ".iplt")
    }
}
