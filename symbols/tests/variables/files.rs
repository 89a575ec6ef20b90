//! What needs no running program: kernel modules, patched code, and missing or damaged debug info.

use iced_x86::{Decoder, DecoderOptions, Instruction};
use object::{Object, ObjectSection, ObjectSymbol};
use symbols::{Access, DataNames, ElfLayout, FileBytes, ModuleFile, SearchOptions, SeenAccess, Variable};

use crate::comparison::load;

const AS_MODULE: &str = "gcc -g -O2 -c -fno-pie -mcmodel=kernel -fno-asynchronous-unwind-tables";

struct File {
    bytes: FileBytes,
    layout: ElfLayout,
    names: DataNames,
}

impl File {
    fn build(source: &str, command: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let bytes = FileBytes::new(std::fs::read(crate::build(folder.path(), source, command)).unwrap());
        Self { layout: ElfLayout::parse(&bytes).unwrap(), names: load(bytes.clone()), bytes }
    }

    /// Its address and size.
    fn symbol(&self, name: &str) -> (u64, u64) {
        let object = object::File::parse(&*self.bytes).unwrap();
        let symbol = object.symbol_by_name(name).unwrap();
        let section =
            self.layout.sections.iter().find(|it| it.index == symbol.section_index().unwrap().0).unwrap();
        (symbol.address() + if self.layout.is_relocatable { section.address } else { 0 }, symbol.size())
    }

    fn code(&self, (address, size): (u64, u64)) -> Vec<(Instruction, Vec<u8>)> {
        let bytes = &self.layout.bytes_at(&self.bytes, address).unwrap()[..size.try_into().unwrap()];
        let with_bytes =
            |it: Instruction| (it, bytes[(it.ip() - address).try_into().unwrap()..][..it.len()].to_vec());
        Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).into_iter().map(with_bytes).collect()
    }

    fn memory(&mut self, instruction: &Instruction, bytes: &[u8]) -> Option<String> {
        let operands = self.names.operands(instruction.ip(), bytes);
        let size = instruction.memory_size().size() as u64;
        let seen = SeenAccess { size, is_explicit: true, ..SeenAccess::default() };
        assert_eq!(self.names.memory(&operands, &SeenAccess { is_explicit: false, ..seen }), None);
        Some(self.names.memory(&operands, &seen)?.expression)
    }

    fn memory_in(&mut self, function: &str) -> Vec<String> {
        self.code(self.symbol(function)).iter().filter_map(|(it, bytes)| self.memory(it, bytes)).collect()
    }
}

#[test]
fn a_module_has_names_for_its_own_data() {
    let mut file = File::build("module.c", AS_MODULE);
    assert_eq!(file.memory_in("own"), ["totals.errors"]);
    assert_eq!(file.memory_in("others"), [""; 0]);
    assert_eq!(file.memory_in("per_cpu"), ["running", "running->parent"]);

    let (totals, _) = file.symbol("totals");
    assert!(file.names.data_ranges().iter().any(|range| range.contains(&totals)));
    let load = file.names.global(totals + 36, 4).unwrap();
    assert_eq!(
        (&*load.expression, load.value(&2.5f32.to_le_bytes()).as_deref()),
        ("totals.load[1][1]", Some("2.5"))
    );
    assert_eq!(load.value(&[0; 2]), None);
    assert_eq!(file.names.global(totals + 16, 1), None);
    let group = file.names.global_group(totals + 37, 1).unwrap();
    assert_eq!(file.names.group(group).expression, "totals.load[][]");
}

#[test]
fn ptwrite_has_its_variable() {
    let mut file = File::build("module.c", AS_MODULE);
    assert_eq!(file.memory_in("traced"), ["task->pid"]);
    let code = file.code(file.symbol("traced"));
    let (instruction, bytes) =
        code.iter().find(|(it, _)| it.mnemonic() == iced_x86::Mnemonic::Ptwrite).unwrap();
    assert_eq!(file.names.operands(instruction.ip(), bytes).read_registers()[0].1.expression, "cookie");
}

#[test]
fn nothing_is_assumed_across_what_the_kernel_patches() {
    let mut file = File::build("module.c", AS_MODULE);
    assert_eq!(file.memory_in("straight"), ["task->parent", "task->parent->pid"]);
    for function in ["jump_label", "fix_up", "alternative"] {
        assert_eq!(file.memory_in(function), ["task->parent"], "{function}");
    }
}

#[test]
fn only_the_instruction_of_the_file_has_names() {
    let mut file = File::build("module.c", AS_MODULE);
    let (locked, bytes) =
        file.code(file.symbol("locked")).into_iter().find(|(it, _)| it.has_lock_prefix()).unwrap();
    assert_eq!(bytes, [0xf0, 0xff, 0x07]);
    assert_eq!(file.memory(&locked, &[0x3e, 0xff, 0x07]).as_deref(), Some("task->pid"));
    assert_eq!(file.memory(&locked, &[0xf0, 0xff, 0x06]), None);
    assert_eq!(file.memory(&locked, &[]), None);

    let code = file.code(file.symbol("own"));
    let (relocated, mut bytes) = code.into_iter().find(|(it, _)| it.is_ip_rel_memory_operand()).unwrap();
    bytes[3..7].copy_from_slice(&0x2345u32.to_le_bytes());
    assert_eq!(file.memory(&relocated, &bytes).as_deref(), Some("totals.errors"));
}

#[test]
fn without_dwarf_the_symbol_table_names_whole_variables() {
    let mut file = File::build("shapes.c", "gcc -O1");
    let counter = file.names.global(file.symbol("counter").0, 4).unwrap();
    assert_eq!((&*counter.expression, &counter.type_name, counter.value(&[0; 4])), ("counter", &None, None));
    let inside = file.symbol("table").0 + 24;
    assert_eq!(file.names.global(inside, 8), None);
    let group = file.names.global_group(inside, 1).unwrap();
    assert_eq!(file.names.group(group).expression, "table");
}

#[test]
fn a_path_leads_to_a_variable() {
    let file = File::build("module.c", AS_MODULE);
    let module = ModuleFile { name: "module".to_owned(), build_id: None, image: Some(file.bytes.clone()) };
    let find = |path: &[Access]| Variable::find(&module, &SearchOptions::default(), "totals", path).ok();
    let (member, (totals, _)) = (|name: &str| Access::Member(name.to_owned()), file.symbol("totals"));
    assert_eq!(
        find(&[member("level")]),
        Some(Variable { address: totals + 16, first_bit: 3, bits: 4, is_float: false })
    );
    let element = find(&[member("load"), Access::Element(1), Access::Element(2)]);
    assert_eq!(element, Some(Variable { address: totals + 40, first_bit: 0, bits: 32, is_float: true }));
    assert_eq!(find(&[member("load"), Access::Element(2)]), None);
}

#[test]
fn damage_causes_no_panic() {
    fn assert_send(_: &impl Send) {}
    let mut random = fastrand::Rng::with_seed(1);
    for (source, command) in
        [("traps.c", "gcc -g -O2"), ("shapes.c", "clang -g -O2"), ("module.c", AS_MODULE)]
    {
        let file = File::build(source, command);
        assert_send(&file.names);
        let object = object::File::parse(&*file.bytes).unwrap();
        let ranges: Vec<_> =
            object.sections().filter_map(|it| it.file_range()).filter(|&(_, size)| size > 0).collect();
        let text = file.layout.section_named(".text").unwrap();
        let code = file.code((text.address, text.size));
        for _ in 0..200 {
            let mut bytes = file.bytes.to_vec();
            let debug_info = object.section_by_name(".debug_info").unwrap().file_range().unwrap();
            for (start, size) in [debug_info, ranges[random.usize(..ranges.len())]] {
                for _ in 0..random.usize(..12) {
                    bytes[usize::try_from(start + random.u64(..size)).unwrap()] = random.u8(..);
                }
            }
            let mut names = load(FileBytes::new(bytes));
            let watcher =
                symbols::Watcher::new(&names, &["totals.load", "xy->max_y", "p[]"].map(str::to_owned));
            for (instruction, bytes) in &code {
                let operands = names.operands(instruction.ip(), bytes);
                let (address, size) = (instruction.memory_displacement64(), 1 << random.u32(..5));
                let seen = SeenAccess {
                    address,
                    size,
                    base: random.u64(..64),
                    is_explicit: true,
                    ..SeenAccess::default()
                };
                let data = [names.memory(&operands, &seen), names.global(address, size)];
                data.iter().flatten().for_each(|datum| drop(datum.value(&[0x80; 64])));
                names.memory_group(&operands, &seen);
                names.global_group(address, size);
                watcher.has_static(&names, address, size);
                watcher.watch(&mut names, instruction.ip(), bytes).has(&names, &seen);
            }
        }
    }
}
