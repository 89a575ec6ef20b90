//! What the symbols say of each instruction, against the tools of LLVM, binutils and gcc.

use std::collections::BTreeSet;
use std::fs;

use reports::coverage::ModuleCoverage;
use symbols::{Extent, Symbols};

use crate::support::{Build, C, file, line_count};

/// The address and mnemonic of each instruction in a disassembly.
fn instructions(disassembly: &str) -> Vec<(u64, String)> {
    let instruction = |line: &str| {
        let (address, text) = line.trim().split_once(":\t")?;
        Some((u64::from_str_radix(address, 16).ok()?, text.split(' ').next()?.to_owned()))
    };
    disassembly.lines().filter_map(instruction).collect()
}

fn place(symbols: &Symbols, address: u64) -> Option<(String, u32)> {
    let at = symbols.line_at(address)?;
    Some((symbols.files[at.file.0 as usize].path.file_name()?.display().to_string(), at.line))
}

/// From `PATH:LINE`, perhaps with more after it.
fn parse_place(text: &str) -> Option<(String, u32)> {
    let mut fields = text.rsplit('/').next()?.split([':', ' ']);
    Some((fields.next()?.to_owned(), fields.next()?.parse().ok().filter(|&line| line > 0)?))
}

#[test]
fn each_instruction_has_llvm_symbolizers_line_and_function() {
    for compiler in ["gcc -O2", "clang -O2"] {
        let build = Build::new(&format!("{compiler} -g {C}"));
        let symbols = build.symbols();
        let all = instructions(&build.sh("objdump -d --no-show-raw-insn prog"));
        let addresses: Vec<_> = all.iter().map(|(address, _)| format!("{address:#x}")).collect();
        let answers = build.sh(&format!("llvm-symbolizer --obj=prog {}", addresses.join(" ")));
        assert!(all.len() > 50);
        assert_eq!(answers.trim_end().split("\n\n").count(), all.len());
        for (&(address, _), answer) in all.iter().zip(answers.trim_end().split("\n\n")) {
            let frames: Vec<_> = answer.lines().collect();
            assert_eq!(place(&symbols, address), parse_place(frames[1]), "{compiler} {address:#x}");
            let function = symbols.function_at(address).map_or("??", |index| &symbols.functions[index].name);
            let expected = frames[frames.len() - 2].trim_end_matches(".cold").replace("balance", "weigh");
            assert_eq!(function, expected, "{compiler} {address:#x}");
        }
    }
}

#[test]
fn the_lines_with_code_are_those_of_statements_and_inlined_calls() {
    let build = Build::new("gcc -g -O2 -shared -fpic -nostdlib -o prog weigh.c");
    let table = build.sh("llvm-dwarfdump --debug-line prog");
    let rows = table
        .lines()
        .filter(|row| row.contains(" is_stmt") && row.starts_with("0x") && !row.contains("end_sequence"));
    let fields = rows.map(|row| row.split_whitespace().collect::<Vec<_>>());
    let mut expected: BTreeSet<u32> =
        fields.filter(|row| row[3] == "1").map(|row| row[1].parse().unwrap()).collect();
    let calls = build.sh("llvm-dwarfdump --debug-info prog | grep DW_AT_call_line | tr -dc '0-9\\n'");
    expected.extend(calls.lines().map(|line| line.parse::<u32>().unwrap()));

    let files = ModuleCoverage::join(&build.symbols(), &[], None).files;
    let lines = &file(&files, "weigh.c").lines;
    assert_eq!(lines.iter().map(|line| line.line).collect::<BTreeSet<_>>(), expected);
    assert!(lines.len() > 5 && lines.iter().all(|line| line.count == 0));
}

#[test]
fn the_branches_are_objdumps_conditional_jumps() {
    let build = Build::new(&format!("gcc -g {C}"));
    let all = instructions(&build.sh("objdump -d --no-show-raw-insn prog"));
    let jumps = all.iter().filter(|(_, name)| name.starts_with('j') && name != "jmp").count();
    let coverage = build.coverage();
    assert_eq!(coverage.files.iter().map(|file| file.branches.len()).sum::<usize>(), jumps);
    // The jump skips the body of `if (n % 4 == 0)`.
    let branch = file(&coverage.files, "weigh.c").branches[0];
    assert_eq!((branch.line, branch.taken, branch.not_taken), (9, 7, 3));
}

#[test]
fn unoptimised_lines_count_as_in_gcov() {
    let build = Build::new(&format!("gcc -g {C}; gcc --coverage -o counted main.c weigh.c; ./counted"));
    let coverage = build.coverage();
    let mut compared = 0;
    for source in ["main", "weigh"] {
        let listing = build.sh(&format!("gcov --stdout counted-{source}.gcda"));
        let own = listing.split("0:Source:").find(|part| part.starts_with(&format!("{source}.c"))).unwrap();
        for row in own.lines().map(|row| row.split(':').map(str::trim).collect::<Vec<_>>()) {
            if let (Ok(count), Some(Ok(line))) =
                (row[0].replace("#####", "0").parse::<u64>(), row.get(1).map(|n| n.parse()))
            {
                let ours = line_count(file(&coverage.files, &format!("{source}.c")), line);
                assert!(ours.is_none_or(|ours| ours == count), "{source}.c:{line}: {ours:?}, not {count}");
                compared += usize::from(ours.is_some());
            }
        }
    }
    assert!(compared >= 14, "{compared}");
}

#[test]
fn each_section_of_a_relocatable_file_has_addr2lines_lines() {
    let mut build = Build::new(
        "gcc -g -O2 -ffunction-sections -c main.c weigh.c; mkdir debug
        ld -r --build-id -o debug/tally.ko main.o weigh.o
        objcopy --strip-debug -R .text debug/tally.ko tally.ko",
    );
    build.options.kernel_debug_files.push(build.root.join("debug/tally.ko"));
    for name in ["debug/tally.ko", "tally.ko"] {
        let module = symbols::ModuleFile { name: "[tally.ko]".into(), ..build.module(name) };
        let symbols = Symbols::load(&module, &build.options, Extent::Whole);
        for (section, function) in
            [(".text.weigh", "weigh"), (".text.unlikely.weigh", "weigh"), (".text.startup.main", "main")]
        {
            let all =
                instructions(&build.sh(&format!("objdump -d --no-show-raw-insn -j {section} tally.ko")));
            let offsets: Vec<_> = all.iter().map(|(offset, _)| format!("{offset:#x}")).collect();
            let answers =
                build.sh(&format!("addr2line -e debug/tally.ko -j {section} {}", offsets.join(" ")));
            assert!(all.len() > 2 && answers.lines().count() == all.len());
            let start = symbols.layout.section_named(section).unwrap().address;
            for ((offset, _), answer) in all.iter().zip(answers.lines()) {
                let line = |place: Option<(String, u32)>| place.map(|(_, line)| line);
                assert_eq!(
                    line(place(&symbols, start + offset)),
                    line(parse_place(answer)),
                    "{section}+{offset:#x}"
                );
                assert_eq!(symbols.functions[symbols.function_at(start + offset).unwrap()].name, function);
            }
        }
    }
}

#[test]
fn the_c_library_is_read_from_its_debug_package() {
    let build = Build::new("cp $(gcc -print-file-name=libc.so.6) prog");
    let symbols = build.symbols();
    assert_eq!((&symbols.warnings[..], &symbols.advice), (&[][..], &None), "libc6-dbg must be installed");
    let mut random = fastrand::Rng::with_seed(2);
    let spans: Vec<_> = (0..300).map(|_| random.choice(symbols.spans()).unwrap()).collect();
    let addresses: Vec<_> = spans.iter().map(|span| format!("{:#x}", span.address)).collect();
    fs::write(build.root.join("addresses"), addresses.join("\n") + "\n").unwrap();
    let answers = build.sh("llvm-symbolizer --obj=prog --no-inlines --functions=none <addresses");
    let expected: Vec<_> = answers.split_whitespace().map(parse_place).collect();
    assert_eq!(spans.iter().map(|span| place(&symbols, span.address)).collect::<Vec<_>>(), expected);
    assert!(symbols.files.iter().all(|file| file.is_packaged));
    assert!(symbols.files.iter().any(|file| file.path.as_os_str() == "malloc/malloc.c"));
    assert_eq!(symbols.ranges_of("malloc"), symbols.ranges_of("__libc_malloc"));
}
