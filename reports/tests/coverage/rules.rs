//! Profiles, the choice of functions, patched code, and modules added up.

use reports::coverage::{Coverage, Executed, ModuleCoverage, by_function, by_line};
use symbols::{Extent, Symbols};

use crate::support::{Build, C, entry_of, file, function_count, line_count};

fn profile(symbols: &Symbols, executed: &[Executed]) -> Vec<(String, u64, u64)> {
    let row = |row: reports::coverage::FunctionProfile| {
        (
            row.function.map_or(String::new(), |index| symbols.functions[index].name.clone()),
            row.count,
            row.instructions,
        )
    };
    let mut rows: Vec<_> = by_function(symbols, executed).into_iter().map(row).collect();
    rows.sort();
    rows
}

#[test]
fn profiles_add_up_and_need_only_the_units_that_ran() {
    for compiler in ["gcc", "clang"] {
        let build =
            Build::new(&format!("echo 'void unused(void) {{}}' >unused.c; {compiler} -g -O2 {C} unused.c"));
        let (whole, executed) = (build.symbols(), build.executed());
        let total: u64 = executed.iter().map(|row| row.count).sum();
        let addresses: Vec<_> = executed.iter().map(|row| row.address).collect();
        let load = |extent| Symbols::load(&build.module("prog"), &build.options, extent);

        let functions = profile(&load(Extent::FunctionsAround(&addresses)), &executed);
        assert_eq!(functions, profile(&whole, &executed));
        assert_eq!(functions.iter().map(|row| row.2).sum::<u64>(), total);
        let counts: Vec<_> = functions.iter().map(|(name, count, _)| (&**name, *count)).collect();
        assert_eq!(counts, [("_start", 1), ("alarm", 3), ("count_apples", 1), ("main", 1), ("weigh", 10)]);

        let around = load(Extent::LinesAround(&addresses));
        assert_eq!(around.units.len() + 1, whole.units.len());
        let lines = by_line(&around, &executed);
        assert_eq!(lines.iter().map(|row| row.instructions).sum::<u64>(), total);
        let files = ModuleCoverage::join(&whole, &executed, None).files;
        for (row, at) in lines.iter().filter_map(|row| Some((row, row.line?))) {
            let source =
                files.iter().find(|file| file.path == around.files[at.file.0 as usize].path).unwrap();
            assert_eq!(row.count, line_count(source, at.line).unwrap_or(0));
        }
    }
}

#[test]
fn a_symbol_table_gives_the_same_functions_with_their_cold_parts() {
    let build = Build::new(&format!("gcc -g -O2 {C}; nm prog | grep -q weigh.cold"));
    let executed = build.executed();
    let expected = profile(&build.symbols(), &executed);
    build.sh("objcopy --strip-debug --strip-symbol=balance prog");
    let symbols = build.symbols();
    assert_eq!(profile(&symbols, &executed), expected);
    assert!(symbols.lists_all_functions && symbols.advice.unwrap().contains("build it with -g"));

    build.sh("strip prog");
    assert!(!build.symbols().lists_all_functions);
    assert_eq!(
        profile(&build.symbols(), &executed),
        [(String::new(), 0, expected.iter().map(|row| row.2).sum())]
    );
}

#[test]
fn a_function_that_gcc_split_is_entered_once_a_call() {
    let build = Build::new(
        "cat >split.c <<END
        volatile int seen, calls = 8;
        void note(int n) {
            if (__builtin_expect(n % 4, 1)) return;
            $(for i in $(seq 30); do echo \"seen += n * $i;\"; done)
        }
        void (*volatile call)(int) = note;
        void twice(int n) { note(n); note(n + seen); }
        int main(void) { for (int i = 0; i < calls; i++) call(i); }
END
        gcc -g -O2 -nostdlib -static -o prog start.S split.c; nm prog | grep -q note.part",
    );
    assert_eq!(function_count(file(&build.coverage().files, "split.c"), "note"), Some(8));
    let rows = profile(&build.symbols(), &build.executed());
    assert_eq!(rows.iter().filter(|row| row.0 == "note").map(|row| row.1).collect::<Vec<_>>(), [8]);
}

#[test]
fn a_function_is_chosen_by_any_name_with_its_inlined_copies() {
    let build = Build::new(&format!("gcc -g -O2 {C}"));
    let (symbols, executed) = (build.symbols(), build.executed());
    let chosen = |name| ModuleCoverage::join(&symbols, &executed, Some(&symbols.ranges_of(name))).files;
    assert_eq!(symbols.ranges_of("weigh").len(), 2);
    assert_eq!(symbols.ranges_of("balance"), symbols.ranges_of("weigh"));
    assert_eq!(symbols.ranges_of("weig"), []);

    let files = chosen("balance");
    assert_eq!(files.len(), 2);
    assert_eq!(function_count(file(&files, "weigh.c"), "weigh"), Some(10));
    assert_eq!(function_count(file(&files, "weigh.c"), "alarm"), None);
    assert_eq!(line_count(file(&files, "tally.h"), 4), Some(23));

    let files = chosen("add");
    assert_eq!(files.len(), 1);
    assert_eq!(line_count(file(&files, "tally.h"), 4), Some(26));
}

#[test]
fn a_patch_counts_for_the_statements_that_it_covers() {
    let build = Build::new(
        "printf '.globl _start\\n_start: nop\\nnop\\nnop\\njz _start\\nret\\n' >nops.s
        gcc -g -nostdlib -static -o prog nops.s",
    );
    let symbols = build.symbols();
    let row = |offset, count, patch: Option<u8>| Executed {
        address: entry_of(&symbols, "_start") + offset,
        count,
        taken: None,
        length: patch.unwrap_or(1),
        bitness: None,
        is_patched: patch.is_some(),
    };
    // The file's code ran once. Then two nops became one, and the jump became a nop.
    let mut executed = vec![row(0, 1, None), row(0, 4, Some(2)), row(1, 1, None), row(2, 5, None)];
    executed.extend([Executed { taken: Some(1), ..row(3, 1, None) }, row(3, 4, Some(2))]);
    let files = ModuleCoverage::join(&symbols, &executed, None).files;
    let lines: Vec<_> = files[0].lines.iter().map(|line| (line.line, line.count, line.is_patched)).collect();
    assert_eq!(lines, [(2, 5, true), (3, 5, true), (4, 5, false), (5, 5, true), (6, 0, false)]);
    assert_eq!(function_count(&files[0], "_start"), Some(5));
    assert_eq!((files[0].branches[0].taken, files[0].branches[0].not_taken), (1, 0));
}

#[test]
fn modules_add_up_by_source_file() {
    let build = Build::new(&format!("gcc -g {C}"));
    let first = ModuleCoverage::join(&build.symbols(), &build.executed(), None);
    build.sh(&format!("clang -g {C}"));
    let second = ModuleCoverage::join(&build.symbols(), &build.executed(), None);
    let files = Coverage::merge([first, second]).files;
    assert_eq!(files.len(), 4);
    assert_eq!(line_count(file(&files, "tally.h"), 4), Some(52));
    assert_eq!(function_count(file(&files, "weigh.c"), "alarm"), Some(6));
    assert_eq!(file(&files, "weigh.c").branches.len(), 2);
}

#[test]
fn the_variants_of_a_private_destructor_are_counted_apart() {
    let build = Build::new(
        "echo 'namespace { struct Shape { virtual ~Shape() {} static void operator delete(void *) {} } *shape; }
            void *operator new(unsigned long, void *place) { return place; }
            int main() { long place; shape = new (&place) Shape; delete shape; }' >private.cc
        g++ -g -fno-rtti -fno-exceptions -nostdlib -static -o prog start.S private.cc",
    );
    let coverage = build.coverage();
    let functions = file(&coverage.files, "private.cc").functions.iter();
    let destructors = functions.filter(|function| symbols::demangle(&function.name).contains('~'));
    assert_eq!(destructors.map(|function| function.count).collect::<Vec<_>>(), [1, 1]);
}

#[test]
fn a_label_reaches_to_the_next_one_but_not_into_another_section() {
    let build = Build::new(
        "printf '.globl _start\\n_start: nop\\nnext: nop\\nend:\\n.section .more, \"ax\"\\nnop\\n' >labels.s
        gcc -nostdlib -static -o prog labels.s",
    );
    let symbols = build.symbols();
    let start = entry_of(&symbols, "_start");
    assert_eq!(symbols.layout.section_named(".more").unwrap().address, start + 2);
    let names = [0, 1, 2]
        .map(|offset| symbols.function_at(start + offset).map(|index| &*symbols.functions[index].name));
    assert_eq!(names, [Some("_start"), Some("next"), None]);
}
