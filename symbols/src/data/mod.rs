//! Names the operands of instructions: `xy->max_y`, `table[17].key`.
//!
//! DWARF says where variables are, and [`machine`] which registers and places in memory are equal. Together
//! they lead from an operand back to a variable, and its type leads forward to the member. A name is an
//! expression that a debugger, stopped at the instruction, evaluates to the operand; in doubt there is none.

mod entries;
mod expression;
mod functions;
mod globals;
mod groups;
mod image;
mod locations;
mod machine;
mod naming;
mod operands;
mod roots;
mod scopes;
mod statics;
mod types;
mod watch;

use std::ops::Range;
use std::sync::Arc;

use iced_x86::{FlowControl, InstructionInfoFactory, OpAccess};
use rustc_hash::FxHashMap;

pub(crate) use self::entries::DebugInfo;
use self::entries::EntryId;
use self::functions::{FrameRule, Functions};
use self::globals::{Global, Globals};
use self::groups::Groups;
pub use self::groups::{Group, GroupId};
use self::image::Image;
use self::locations::{Frame, Locations};
use self::machine::{Flow, Moment, Patches, State, writes};
use self::naming::{Hiding, View};
use self::operands::Memory;
pub use self::operands::Operands;
use self::scopes::Scopes;
pub(crate) use self::statics::{Storage, data_symbols, statics};
use self::types::{Format, Wanted};
pub(crate) use self::types::{Kind, Member, TypeId, Types};
pub use self::watch::{Watch, Watcher};
use crate::load::checked_image;
use crate::search::Search;
use crate::{ModuleFile, SearchOptions};

/// A function's analysis is large, and is needed only until its instructions have all been seen.
const MAX_KEPT_FUNCTIONS: usize = 1024;

/// An operand, as an expression.
#[derive(Clone, Debug, PartialEq)]
pub struct Datum {
    pub expression: String,
    pub type_name: Option<String>,
    /// The function, inlined or not, whose variables the expression uses.
    pub function: Option<String>,
    format: Option<Arc<Format>>,
}

impl Datum {
    /// `bytes` are those of the access or the register, lowest first. There is no value if they are only a part
    /// of the object.
    pub fn value(&self, bytes: &[u8]) -> Option<String> {
        self.format.as_ref()?.print(bytes)
    }
}

/// One access to memory. Registers are as they were before the instruction.
#[derive(Clone, Copy, Debug, Default)]
pub struct SeenAccess {
    /// Virtual, at run time.
    pub address: u64,
    pub size: u64,
    /// The value of the explicit operand's base register.
    pub base: u64,
    pub stack_pointer: u64,
    pub frame_pointer: u64,
    /// That of `fs` or `gs`, if the operand has the prefix.
    pub segment_base: u64,
    /// The module's run-time addresses less its link-time ones.
    pub bias: u64,
    /// Not what a push, pop, call or return does to the stack.
    pub is_explicit: bool,
}

/// Which registers of a [`SeenAccess`] are read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    pub base: bool,
    pub stack_pointer: bool,
    pub frame_pointer: bool,
    pub segment_base: bool,
}

/// Names for one module's data. Addresses are link-time ones, except in a [`SeenAccess`].
pub struct DataNames {
    module: Module,
    functions: Functions,
    analysed: FxHashMap<EntryId, Option<Analysis>>,
    patches: Option<Patches>,
    groups: Groups,
}

struct Module {
    types: Types,
    image: Image,
    globals: Globals,
}

impl Module {
    fn global(&self, address: u64) -> Option<(&Global, u64)> {
        self.globals.at(&self.types, &self.image, address)
    }
}

struct Analysis {
    scopes: Scopes,
    frame_base: Locations,
    frame_rules: Vec<FrameRule>,
    flow: Flow,
}

fn frame_rule(rules: &[FrameRule], address: u64) -> Option<(u16, i64)> {
    rules.iter().find(|rule| rule.0.contains(&address)).map(|rule| (rule.1, rule.2))
}

impl Analysis {
    fn view<'a>(&'a self, module: &'a Module, state: &'a State, address: u64) -> View<'a> {
        let frame = Frame::new(state, frame_rule(&self.frame_rules, address), self.frame_base.at(address));
        let variables = self.scopes.around(address);
        View { module, extensions: &self.flow.extensions, frame, address, variables, after_store: None }
    }
}

impl DataNames {
    /// Finds the debug info, but reads of it only what later calls need.
    pub fn load(module: &ModuleFile, options: &SearchOptions) -> Self {
        let mut search = Search::new(&module.name, options);
        let ran = checked_image(module, &mut search.warnings);
        let build_id = module.build_id.as_deref().or_else(|| ran.as_ref()?.layout.build_id.as_deref());
        let debug_file = search.debug_file(ran.as_ref(), build_id);
        let supplement = debug_file.as_ref().and_then(|file| search.supplement(file));
        let files: Vec<_> = [ran, debug_file.clone(), search.without_dwarf].into_iter().flatten().collect();
        let image = Image::new(files.iter().find(|file| !file.layout.sections.is_empty()).cloned(), &files);
        let types = Types::new(DebugInfo::new(debug_file, supplement, &image.layout));
        Self {
            module: Module { types, image, globals: Globals::new(files) },
            functions: Functions::default(),
            analysed: FxHashMap::default(),
            patches: None,
            groups: Groups::default(),
        }
    }

    /// Names nothing unless `executed_bytes` start with the instruction that the file has at `address`.
    pub fn operands(&mut self, address: u64, executed_bytes: &[u8]) -> Operands {
        let reads = |access| !matches!(access, OpAccess::None | OpAccess::Write | OpAccess::CondWrite);
        let found = self.at_instruction(address, executed_bytes, |before, moment, (function, groups)| {
            let (instruction, mut factory) = (&moment.decoded.instruction, InstructionInfoFactory::new());
            let (info, uses_stack) = (factory.info(instruction), instruction.is_stack_instruction());
            let mut operands = Operands { uses_stack, ..Operands::default() };
            if !info.used_memory().is_empty() {
                operands.memory = before.memory(moment, groups).unwrap_or_default();
            }
            if instruction.flow_control() == FlowControl::Next && moment.has_next {
                let after = function.view(before.module, &moment.after, instruction.next_ip());
                operands.written = after.registers(instruction, info, writes);
            }
            operands.read = View { after_store: None, ..before }.registers(instruction, info, reads);
            operands
        });
        found.unwrap_or_default()
    }

    /// Asks the view that the instruction's accesses have.
    fn at_instruction<T>(
        &mut self,
        address: u64,
        executed_bytes: &[u8],
        ask: impl FnOnce(View, &Moment, (&Analysis, &mut Groups)) -> T,
    ) -> Option<T> {
        let id = self.analyse(address)?;
        let (module, function) = (&self.module, self.analysed.get(&id)?.as_ref()?);
        let moment =
            function.flow.at(address).filter(|it| it.decoded.ran_as(executed_bytes, &module.image))?;
        let (instruction, mut factory) = (&moment.decoded.instruction, InstructionInfoFactory::new());
        let is_store = factory.info(instruction).used_memory().iter().any(|it| writes(it.access()));
        let after_store = is_store.then_some(instruction.next_ip());
        let view = View { after_store, ..function.view(module, &moment.before, address) };
        Some(ask(view, &moment, (function, &mut self.groups)))
    }

    /// Sees to it that the function at `address` is in `analysed`.
    fn analyse(&mut self, address: u64) -> Option<EntryId> {
        let (info, image) = (&self.module.types.info, &self.module.image);
        let id = self.functions.at(info, image, address).filter(|_| image.layout.is_64_bit)?;
        if self.analysed.len() >= MAX_KEPT_FUNCTIONS && !self.analysed.contains_key(&id) {
            self.analysed.clear();
        }
        self.analysed.entry(id).or_insert_with(|| {
            let entry = info.entry(id)?;
            let mut ranges = entry.ranges();
            ranges.retain(|range| image.code.contains(range.start));
            let frame_rules: Vec<_> =
                ranges.iter().flat_map(|it| self.functions.frame_rules(info, image, it.start)).collect();
            let is_tail_call = |address| frame_rule(&frame_rules, address) == Some((gimli::X86_64::RSP.0, 8));
            let patches = self.patches.get_or_insert_with(|| Patches::read(image));
            let flow = Flow::new(ranges, image, patches, is_tail_call)?;
            let frame_base = Locations::read(&entry, gimli::DW_AT_frame_base);
            Some(Analysis { scopes: Scopes::read(&entry), frame_base, frame_rules, flow })
        });
        Some(id)
    }

    pub fn memory(&mut self, operands: &Operands, seen: &SeenAccess) -> Option<Datum> {
        let types = &self.module.types;
        match &operands.memory {
            _ if !seen.is_explicit => None,
            Memory::Nameless => None,
            Memory::Fixed { size, datum, .. } => (*size == seen.size).then(|| Datum::clone(datum)),
            Memory::Within(objects) => objects.iter().find_map(|(kept, offset)| {
                kept.root.name(types, offset.of(seen), None, Wanted::Bytes(seen.size))?.datum(types)
            }),
            Memory::Static { is_in_segment, is_biased, hiding } => self.static_datum(
                self.link_address(seen, *is_in_segment, *is_biased)?,
                seen.size,
                Some(hiding),
            ),
        }
    }

    /// The group of what [`Self::memory`] gives, found without writing that.
    pub fn memory_group(&mut self, operands: &Operands, seen: &SeenAccess) -> Option<GroupId> {
        let wanted = Wanted::Bytes(seen.size);
        match &operands.memory {
            _ if !seen.is_explicit => None,
            Memory::Nameless => None,
            Memory::Fixed { size, group, .. } => (*size == seen.size).then_some(*group),
            Memory::Within(objects) => objects
                .iter()
                .find_map(|(kept, offset)| self.groups.at(&self.module.types, kept, offset.of(seen), wanted)),
            Memory::Static { is_in_segment, is_biased, .. } => {
                self.static_group(self.link_address(seen, *is_in_segment, *is_biased)?, wanted)
            }
        }
    }

    /// `id` must be from these names.
    pub fn group(&self, id: GroupId) -> &Group {
        self.groups.get(id)
    }

    /// The part of a static variable that an access means. The address of one of the kernel's per-CPU variables
    /// is what the code adds to `gs`.
    pub fn global(&mut self, address: u64, size: u64) -> Option<Datum> {
        self.static_datum(address, size, None)
    }

    /// The group of that part. If there is none, that of the smallest that holds the access, as far as it lies in
    /// the variable where it starts.
    pub fn global_group(&mut self, address: u64, size: u64) -> Option<GroupId> {
        self.static_group(address, Wanted::Bytes(size)).or_else(|| {
            let (global, whole) = self.module.global(address)?;
            self.static_group(address, Wanted::Holder(size.min(whole - (address - global.address))))
        })
    }

    /// Where the module has static data, in order.
    pub fn data_ranges(&self) -> &[Range<u64>] {
        &self.module.image.data
    }

    fn link_address(&self, seen: &SeenAccess, is_in_segment: bool, is_biased: bool) -> Option<u64> {
        let address = seen.address.wrapping_sub(if is_biased { seen.bias } else { 0 });
        if !is_in_segment {
            return self.module.image.holds_data(address).then_some(address);
        }
        let address = address.wrapping_sub(seen.segment_base);
        self.module.image.is_in_segment(address).then_some(address)
    }

    fn static_datum(&self, address: u64, size: u64, hiding: Option<&Hiding>) -> Option<Datum> {
        let ((global, whole), types) = (self.module.global(address)?, &self.module.types);
        let offset = address - global.address;
        let Some(root) = global.root() else {
            let datum =
                || Datum { expression: global.name.clone(), type_name: None, function: None, format: None };
            return (offset == 0 && size <= whole).then(datum);
        };
        let root = hiding.map_or(Some(root), |hiding| hiding.root(global))?;
        root.name(types, offset.cast_signed(), None, Wanted::Bytes(size))?.datum(types)
    }

    fn static_group(&mut self, address: u64, wanted: Wanted) -> Option<GroupId> {
        let ((global, whole), types) = (self.module.global(address)?, &self.module.types);
        let offset = address - global.address;
        if let Some(kept) = global.kept.get_or_init(|| Some(self.groups.keep(types, global.root()?))) {
            return self.groups.at(types, kept, offset.cast_signed(), wanted);
        }
        let group =
            || self.groups.add(Group { expression: global.name.clone(), type_name: None, function: None });
        global
            .group
            .get_or_init(group)
            .filter(|_| matches!(wanted, Wanted::Holder(_)) || offset == 0 && wanted.size() <= whole)
    }
}
