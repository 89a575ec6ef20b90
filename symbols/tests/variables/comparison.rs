//! Steps through a program, and has gdb evaluate every name that an operand gets.

use std::collections::BTreeSet;
use std::path::Path;

use iced_x86::{Decoder, DecoderOptions, InstructionInfoFactory, OpKind, Register};
use symbols::{DataNames, Datum, ElfLayout, FileBytes, ModuleFile, Operands, SearchOptions, SeenAccess};

use crate::gdb::{Gdb, Registers};

pub(crate) fn load(bytes: FileBytes) -> DataNames {
    let module = ModuleFile { name: "program".to_owned(), build_id: None, image: Some(bytes) };
    DataNames::load(&module, &SearchOptions::default())
}

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) instructions: usize,
    /// Of explicit operands.
    pub(crate) accesses: usize,
    pub(crate) named_accesses: usize,
    pub(crate) named_registers: usize,
    /// Of memory, as in `area: xy->max_y (int)`.
    pub(crate) names: BTreeSet<String>,
    pub(crate) register_names: BTreeSet<String>,
    pub(crate) wrong: Vec<String>,
}

pub(crate) struct Comparison {
    pub(crate) gdb: Gdb,
    pub(crate) tally: Tally,
    names: DataNames,
    layout: ElfLayout,
    bias: u64,
}

impl Comparison {
    pub(crate) fn start(program: &Path, input: &str) -> Self {
        use object::{Object, ObjectSymbol};
        let bytes = FileBytes::map(program).unwrap();
        let main = object::File::parse(&*bytes).unwrap().symbol_by_name("main").unwrap().address();
        let mut gdb = Gdb::start(program, input);
        let bias = gdb.registers().unwrap().get(Register::RIP) - main;
        Self {
            gdb,
            tally: Tally::default(),
            layout: ElfLayout::parse(&bytes).unwrap(),
            names: load(bytes),
            bias,
        }
    }

    /// Checks one instruction and runs it. Returns false if it is not the program's own.
    pub(crate) fn step(&mut self) -> bool {
        let Some(before) = self.gdb.registers() else { return false };
        let at = before.get(Register::RIP);
        let address = at.wrapping_sub(self.bias);
        if self.layout.section_at(address).is_none_or(|section| section.name != ".text") {
            return false;
        }
        let bytes = self.gdb.memory(at, 15);
        let operands = self.names.operands(address, &bytes);
        self.tally.instructions += 1;
        for seen in self.accesses(&bytes, &before) {
            self.check_memory(address, &operands, &seen);
        }
        self.check_registers(address, operands.read_registers(), &before);
        self.gdb.run("stepi");
        if let Some(after) = self.gdb.registers() {
            self.check_registers(address, operands.written_registers(), &after);
        }
        true
    }

    pub(crate) fn is_in_stub(&mut self) -> bool {
        let section = self
            .gdb
            .registers()
            .and_then(|it| self.layout.section_at(it.get(Register::RIP).wrapping_sub(self.bias)));
        section.is_some_and(|section| section.name.starts_with(".plt"))
    }

    fn accesses(&self, bytes: &[u8], registers: &Registers) -> Vec<SeenAccess> {
        let instruction =
            Decoder::with_ip(64, bytes, registers.get(Register::RIP), DecoderOptions::NONE).decode();
        let is_used = !InstructionInfoFactory::new().info(&instruction).used_memory().is_empty();
        let access = |operand| {
            let base = match instruction.op_kind(operand) {
                OpKind::Memory if is_used => instruction.memory_base(),
                OpKind::MemorySegRSI => Register::RSI,
                OpKind::MemoryESRDI => Register::RDI,
                _ => return None,
            };
            Some(SeenAccess {
                address: instruction
                    .virtual_address(operand, 0, |register, _, _| Some(registers.get(register)))?,
                size: instruction.memory_size().size() as u64,
                base: registers.get(base),
                stack_pointer: registers.get(Register::RSP),
                frame_pointer: registers.get(Register::RBP),
                segment_base: registers.get(instruction.segment_prefix()),
                bias: self.bias,
                is_explicit: true,
            })
        };
        (0..instruction.op_count()).filter_map(access).collect()
    }

    fn check_memory(&mut self, address: u64, operands: &Operands, seen: &SeenAccess) {
        let needs = operands.needs();
        let seen = &SeenAccess {
            base: if needs.base { seen.base } else { 0 },
            stack_pointer: if needs.stack_pointer { seen.stack_pointer } else { 0 },
            frame_pointer: if needs.frame_pointer { seen.frame_pointer } else { 0 },
            segment_base: if needs.segment_base { seen.segment_base } else { 0 },
            ..*seen
        };
        self.tally.accesses += 1;
        let (datum, group) = (self.names.memory(operands, seen), self.names.memory_group(operands, seen));
        assert!(operands.fixed_group().is_none_or(|fixed| Some(fixed) == group));
        let group = group.map(|group| self.names.group(group).expression.clone());
        assert_eq!(group, datum.as_ref().map(|datum| without_indices(&datum.expression)), "at {address:#x}");
        let Some(datum) = datum else { return };
        assert!(operands.may_name_memory());
        self.tally.named_accesses += 1;
        self.tally.names.insert(describe(&datum));
        let bytes = self.gdb.memory(seen.address, seen.size);
        self.check(address, &datum, &bytes, Some(seen));
    }

    fn check_registers(&mut self, address: u64, named: &[(Register, Datum)], registers: &Registers) {
        for (register, datum) in named {
            self.tally.named_registers += 1;
            self.tally.register_names.insert(describe(datum));
            let bytes = self.gdb.register_bytes(registers, *register);
            self.check(address, datum, &bytes, None);
        }
    }

    fn check(&mut self, address: u64, datum: &Datum, bytes: &[u8], seen: Option<&SeenAccess>) {
        let answer = self.gdb.ask(&["evaluate", datum.function.as_deref().unwrap_or(""), &datum.expression]);
        let value = datum.value(bytes);
        let agrees = answer.as_deref().is_ok_and(|answer| {
            let [place, size, type_name, theirs] = answer else { return false };
            let size: u64 = size.parse().unwrap();
            seen.map_or(size <= bytes.len() as u64, |seen| {
                *place == seen.address.to_string() && seen.size <= size
            }) && datum.type_name.as_deref().is_none_or(|ours| bare_type(ours) == bare_type(type_name))
                && value.as_ref().is_none_or(|ours| is_same_value(ours, theirs))
        });
        if !agrees {
            let ours = describe(datum);
            self.tally
                .wrong
                .push(format!("{address:#x}: {ours} = {value:?}, {seen:?}, but gdb has {answer:?}"));
        }
    }
}

fn describe(datum: &Datum) -> String {
    let (function, type_name) = (datum.function.as_deref(), datum.type_name.as_deref());
    format!("{}: {} ({})", function.unwrap_or(""), datum.expression, type_name.unwrap_or(""))
}

fn without_indices(expression: &str) -> String {
    let mut depth = 0;
    let is_outside = |letter: &char| {
        depth -= i32::from(*letter == ']');
        let is_outside = depth == 0;
        depth += i32::from(*letter == '[');
        is_outside
    };
    expression.trim_start_matches("::").split('@').next().unwrap().chars().filter(is_outside).collect()
}

/// gdb hands a structure's qualifiers down to its members.
fn bare_type(name: &str) -> String {
    ["const", "volatile", " "].iter().fold(name.to_owned(), |name, word| name.replace(word, ""))
}

/// gdb prints more digits of a float than tell it from its neighbours.
fn is_same_value(ours: &str, theirs: &str) -> bool {
    let [ours, theirs] = [ours, theirs].map(|text| text.split(['{', '}', ',', ' ']).collect::<Vec<_>>());
    let is_same = |(ours, theirs): (&&str, &&str)| {
        let is_float = theirs.contains(['.', 'e']);
        ours == theirs
            || *ours == "nan" && theirs.contains("nan")
            || is_float && ours.parse::<f64>().is_ok() && ours.parse::<f64>() == theirs.parse()
            || is_float
                && ours.len() <= 15
                && ours.parse::<f32>().is_ok()
                && ours.parse::<f32>() == theirs.parse()
    };
    ours.len() == theirs.len() && ours.iter().zip(&theirs).all(is_same)
}
