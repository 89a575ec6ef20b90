//! The names of operands, against gdb's view of the same programs running natively.

mod comparison;
mod files;
mod gdb;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use comparison::{Comparison, Tally};

fn build(folder: &Path, source: &str, command: &str) -> PathBuf {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/programs/variables").join(source);
    let (program, mut words) = (folder.join("program"), command.split(' '));
    let mut compiler = Command::new(words.next().unwrap());
    let status = compiler.args(words).arg(source).arg("-o").arg(&program).status();
    assert!(status.expect("these tests need gcc and clang").success());
    program
}

/// Checks every instruction that runs, and that at least `percent` of the accesses have a name.
fn compare(source: &str, command: &str, percent: usize) -> Tally {
    let folder = tempfile::tempdir().unwrap();
    let mut comparison = Comparison::start(&build(folder.path(), source, command), "/dev/null");
    while comparison.step() {
        // Comes back from a library.
        if comparison.is_in_stub() {
            comparison.gdb.run("tbreak **(void **) $sp");
            comparison.gdb.run("continue");
        }
    }
    let tally = comparison.tally;
    let Tally { instructions, accesses, named_accesses, named_registers, .. } = tally;
    println!("{source}, {command}: {named_accesses} of {accesses} accesses and {named_registers} registers");
    assert!(tally.wrong.is_empty(), "{}", tally.wrong[..tally.wrong.len().min(8)].join("\n"));
    assert!(instructions >= 200 && named_registers >= 20);
    assert!(100 * named_accesses >= percent * accesses);
    tally
}

fn assert_has(names: &BTreeSet<String>, expected: &[&str]) {
    for name in expected {
        assert!(names.contains(*name), "{name} is not among {names:#?}");
    }
}

fn shapes(command: &str, percent: usize) -> Tally {
    let tally = compare("shapes.c", command, percent);
    let in_memory = [
        ": counter (int)",
        ": per_thread (long)",
        "area: xy->max_y (int)",
        "blend: *out (quad)",
        "chain: into->measure (int (*)(const struct box *))",
        "differences: values[3] (const int)",
        "hash: calls (unsigned int)",
        "in_frame: squares[5] (int)",
        "walk: from->head->next->box->max_y (int)",
        "widen: box->min_x (int)",
    ];
    assert_has(&tally.names, &in_memory);
    assert_has(
        &tally.register_names,
        &["blend: left (quad)", "weigh: sum (double)", "hash: state (unsigned int)"],
    );
    tally
}

fn traps(command: &str, percent: usize) {
    let names = compare("traps.c", command, percent).names;
    let expected = [
        "open_ended: packet->words[2] (short)",
        "overlays: t->right (short)",
        "overlays: t->as (union {...})",
    ];
    assert_has(&names, &expected);
    // These have the right address, but are not what the program means.
    for wrong in ["container: link[", "container: link->", "t->as.whole", "t->as.real", "*f "] {
        assert!(!names.iter().any(|name| name.contains(wrong)), "{wrong} is among {names:#?}");
    }
}

#[test]
fn gcc_unoptimised() {
    let names = shapes("gcc -g -O0", 95).names;
    assert_has(
        &names,
        &[": table[7].colour (enum colour)", ": history[4] (int)", "weigh: entries[i].weight (double)"],
    );
    traps("gcc -g -O0", 85);
}

#[test]
fn gcc_optimised() {
    shapes("gcc -g -O2", 55);
    traps("gcc -g -O2", 70);
}

#[test]
fn clang_unoptimised() {
    shapes("clang -g -O0", 85);
    traps("clang -g -O0", 75);
}

#[test]
fn clang_optimised() {
    shapes("clang -g -O2", 70);
    traps("clang -g -O2", 55);
}

#[test]
fn other_forms_of_code_and_debug_info() {
    traps("gcc -gdwarf-4 -O2 -fno-pie -no-pie -fno-asynchronous-unwind-tables -gz", 70);
    traps("clang -g -O1 -fuse-ld=lld -fno-omit-frame-pointer", 55);
    compare("shapes.c", "gcc -g -O3 -flto", 50);
}

#[test]
fn classes_and_references() {
    for command in ["g++ -g -O0", "clang++ -std=c++17 -g -O2"] {
        let names = compare("classes.cc", command, 50).names;
        let expected =
            [": stock::sold[2] (int)", "sell: item.id (int)", "sell: *item.price (int)", "sell: count (int)"];
        assert_has(&names, &expected);
    }
}
