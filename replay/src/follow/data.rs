//! The variables that accesses and registers are, by the debug info of the code or of the module with the data.

use std::ops::Range;
use std::rc::Rc;

use coverage_db::ModuleKind;
use iced_x86::{Mnemonic, OpKind, Register};
use symbols::{DataNames, Datum, Group, GroupId, Operands, SeenAccess};
use tracer::{Access, Ran};

use super::{Code, ModuleIndex, Site, SiteId, View};

/// A variable or a member of one, whatever the indices on the way to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct VariableId {
    pub(crate) module: ModuleIndex,
    group: GroupId,
}

/// Where a module is loaded, with what that adds to its own addresses.
type Loaded = Vec<(Range<u64>, ModuleIndex, u64)>;

#[derive(Default)]
pub(crate) struct Data {
    /// By module, and by site.
    names: Vec<Option<DataNames>>,
    operands: Vec<Option<Rc<Operands>>>,
    /// For the user's half and the kernel's, each with the state of the mappings that it is good for.
    loaded: [(Option<u64>, Loaded); 2],
}

impl Data {
    #[inline]
    pub(super) fn names(&mut self, code: &Code, module: ModuleIndex) -> &mut DataNames {
        slot(&mut self.names, module)
            .get_or_insert_with(|| DataNames::load(&code.module(module).file, &code.module(module).search))
    }

    #[inline]
    pub(crate) fn operands(&mut self, code: &Code, site: SiteId) -> &Rc<Operands> {
        if slot(&mut self.operands, site.index()).is_none() {
            let Site { module, symbol_address, bytes, .. } = &code[site];
            let bytes = bytes.as_ref().map_or(&[][..], |bytes| bytes.as_slice());
            self.operands[site.index()] =
                Some(Rc::new(self.names(code, *module).operands(*symbol_address, bytes)));
        }
        self.operands[site.index()].as_ref().expect("they have just been found")
    }

    pub(crate) fn group(&self, variable: VariableId) -> &Group {
        self.names[variable.module].as_ref().expect("they gave the id").group(variable.group)
    }

    /// Asks the module of the code, if its debug info has anything to say of the instruction's memory.
    #[inline]
    fn ask<T>(
        &mut self,
        code: &Code,
        site: SiteId,
        ask: impl FnOnce(&mut DataNames, &Operands) -> Option<T>,
    ) -> Option<T> {
        self.operands(code, site).may_name_memory().then_some(())?;
        ask(self.names[code[site].module].as_mut()?, self.operands[site.index()].as_ref()?)
    }
}

#[inline]
pub(super) fn slot<T>(list: &mut Vec<Option<T>>, index: usize) -> &mut Option<T> {
    if list.len() <= index {
        list.resize_with(index + 1, || None);
    }
    &mut list[index]
}

/// `None` unless it is the access of an operand in the instruction's bytes. `register` has them as they were before it.
#[inline]
pub(crate) fn seen(
    site: &Site,
    ip: u64,
    access: &Access,
    register: impl Fn(Register) -> Option<u64>,
) -> Option<SeenAccess> {
    let instruction = &site.instruction;
    let is_of_stack = match instruction.mnemonic() {
        Mnemonic::Push | Mnemonic::Call => access.is_write,
        mnemonic => mnemonic == Mnemonic::Pop && !access.is_write,
    };
    let has_operand =
        instruction.op_kinds().any(|kind| kind == OpKind::Memory) || instruction.is_string_instruction();
    (has_operand && !is_of_stack && !access.is_automatic).then_some(())?;
    let own = |own: Register, is_used: bool| if is_used { register(own.full_register()) } else { Some(0) };
    let (base, segment) = (instruction.memory_base(), instruction.segment_prefix());
    Some(SeenAccess {
        address: access.address,
        size: access.size.into(),
        base: own(base, base.is_gpr())?,
        stack_pointer: register(Register::RSP)?,
        frame_pointer: register(Register::RBP)?,
        segment_base: own(segment, matches!(segment, Register::FS | Register::GS))?,
        bias: ip.wrapping_sub(site.symbol_address),
        is_explicit: true,
    })
}

#[inline]
pub(super) fn seen_in(ran: &Ran, site: &Site, access: &Access) -> Option<SeenAccess> {
    let index = access.instruction.into();
    let register =
        |register| Some(u64::from_le_bytes(ran.register(index, register, false)?.try_into().ok()?));
    seen(site, ran.ip(index), access, register)
}

impl View<'_, '_, '_> {
    /// As the instruction has it, or else as a global.
    pub(crate) fn datum(&mut self, ran: &Ran, site: SiteId, access: &Access) -> Option<Datum> {
        self.datum_seen(site, seen_in(ran, &self.code[site], access), access)
    }

    pub(crate) fn datum_seen(
        &mut self,
        site: SiteId,
        seen: Option<SeenAccess>,
        access: &Access,
    ) -> Option<Datum> {
        let known = &mut *self.known;
        let own = seen.and_then(|seen| {
            known.data.ask(&known.code, site, |names, operands| names.memory(operands, &seen))
        });
        own.or_else(|| self.global(access))
    }

    fn global(&mut self, access: &Access) -> Option<Datum> {
        let (module, address) = self.in_module(access.address)?;
        self.known.data.names(&self.known.code, module).global(address, access.size.into())
    }

    #[inline]
    pub(crate) fn operand_variable(
        &mut self,
        ran: &Ran,
        site: SiteId,
        access: &Access,
    ) -> Option<VariableId> {
        let (code, data) = (&self.known.code, &mut self.known.data);
        let find = |names: &mut DataNames, operands: &Operands| {
            names.memory_group(operands, &seen_in(ran, &code[site], access)?)
        };
        data.ask(code, site, find).map(|group| VariableId { module: code[site].module, group })
    }

    #[inline]
    pub(crate) fn global_variable(&mut self, access: &Access) -> Option<VariableId> {
        let (module, address) = self.in_module(access.address)?;
        let names = self.known.data.names(&self.known.code, module);
        names.global_group(address, access.size.into()).map(|group| VariableId { module, group })
    }

    /// The module whose code or static data is there, and the address that its symbols have for that.
    #[inline]
    pub(crate) fn in_module(&mut self, address: u64) -> Option<(ModuleIndex, u64)> {
        let half = usize::from(address.cast_signed() < 0);
        let state = Some(if half == 0 { self.mappings } else { self.scene.observer.kernel_modules_loaded() });
        if self.data.loaded[half].0 != state {
            let is_user = half == 0 && !self.scene.observer.is_bare();
            let mut loaded = if is_user { self.loaded_files() } else { self.loaded_kernel() };
            loaded.sort_by_key(|(range, ..)| range.start);
            self.data.loaded[half] = (state, loaded);
        }
        let loaded = &self.data.loaded[half].1;
        let (range, module, bias) =
            loaded[..loaded.partition_point(|(range, ..)| range.start <= address)].last()?;
        range.contains(&address).then(|| (*module, address.wrapping_sub(*bias)))
    }

    /// A file is where its code is.
    #[cold]
    fn loaded_files(&mut self) -> Loaded {
        let mut loaded = Loaded::new();
        for (addresses, start) in self.scene.mapped_code(self.known.running.thread).unwrap_or_default() {
            let (module, bias) =
                (self.code.index_of(&start.module), addresses.start.wrapping_sub(start.address));
            let layout = &self.code.module(module).layout;
            let first = layout.segments.iter().map(|segment| segment.address).min();
            let end = layout.sections.iter().map(|section| section.addresses().end).max();
            loaded.extend(
                first
                    .zip(end)
                    .map(|(first, end)| (first.wrapping_add(bias)..end.wrapping_add(bias), module, bias)),
            );
        }
        loaded
    }

    #[cold]
    fn loaded_kernel(&mut self) -> Loaded {
        let mut modules: Vec<_> = self.scene.observer.kernel_modules().unwrap_or_default();
        let kernel = self.stage().modules.iter().find(|known| known.module.kind == ModuleKind::Kernel);
        let slide = self.stage().recording.run.info.kernel_slide;
        modules.extend(kernel.map(|kernel| {
            let starts = kernel.layout.sections.iter().map(|it| it.address.wrapping_add(slide));
            (kernel.module.clone(), starts.collect())
        }));
        let mut loaded = Loaded::new();
        for (module, starts) in modules {
            let module = self.code.index_of(&module);
            for (section, start) in self.code.module(module).layout.sections.iter().zip(starts) {
                // What is for initialisation is freed, and what is per CPU is copied elsewhere.
                let stays = start.cast_signed() < 0 && !section.name.starts_with(".init");
                if section.size != 0 && (stays || self.scene.observer.is_bare()) {
                    loaded.push((
                        start..start.saturating_add(section.size),
                        module,
                        start.wrapping_sub(section.address),
                    ));
                }
            }
        }
        loaded
    }
}
