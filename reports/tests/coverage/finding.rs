//! Where debug info is looked for, and what is refused.

use std::fs;

use reports::coverage::{ModuleCoverage, by_function, by_line};
use symbols::{Extent, FileBytes, ModuleFile, Symbols};

use crate::support::{Build, C, assert_warns, has_lines};

/// `prog` without debug info, which is in `kept`, and that of another build in `foreign`.
pub(crate) fn stripped(link_options: &str) -> Build {
    Build::new(&format!(
        "gcc -g -O1 {C} {link_options}; objcopy --only-keep-debug prog foreign
        gcc -g {C} {link_options}; objcopy --only-keep-debug prog kept; strip prog"
    ))
}

pub(crate) fn build_id(build: &Build) -> String {
    build.sh("readelf -n prog | sed -n 's/.*Build ID: //p'").trim().to_owned()
}

#[test]
fn a_linked_file_is_found_where_gdb_finds_it() {
    for link_options in ["", "-Wl,--build-id=none"] {
        let mut build = stripped(link_options);
        build.sh("cp kept linked; objcopy --add-gnu-debuglink=linked prog; rm linked");
        assert!(!has_lines(&build.symbols()));
        build.options.debug_dirs.push(build.root.join("tree"));
        for place in [".", ".debug", "tree", "tree$PWD"] {
            build.sh(&format!("mkdir -p {place}; cp kept {place}/linked"));
            assert!(has_lines(&build.symbols()), "{place} {link_options}");
            build.sh(&format!("rm {place}/linked"));
        }
    }
}

#[test]
fn a_linked_file_from_another_build_is_named_and_not_used() {
    for link_options in ["", "-Wl,--build-id=none"] {
        let build = stripped(link_options);
        build.sh("cp kept linked; objcopy --add-gnu-debuglink=linked prog; cp foreign linked");
        let symbols = build.symbols();
        assert_warns(&symbols, &["/linked is not used"]);
        assert!(!has_lines(&symbols) && symbols.functions.is_empty() && symbols.advice.is_some());
    }
}

#[test]
fn a_debug_dir_may_have_any_layout() {
    let mut build = stripped("");
    let id = build_id(&build);
    let by_id = format!(".build-id/{}/{}.debug", &id[..2], &id[2..]);
    for (number, name) in [&by_id, "prog.debug", "prog", "deep/down/anything"].into_iter().enumerate() {
        build.sh(&format!("install -D kept tree{number}/{name}; cp foreign tree{number}/unrelated"));
        build.options.debug_dirs = vec![build.root.join(format!("tree{number}"))];
        let symbols = build.symbols();
        assert!(has_lines(&symbols) && symbols.warnings.is_empty() && symbols.advice.is_none(), "{name}");
    }
}

#[test]
fn a_truncated_debug_file_is_named() {
    let build = stripped("");
    build.sh("head -c 3000 kept >prog.debug");
    let symbols = build.symbols();
    assert_warns(&symbols, &["prog.debug", "truncated"]);
    assert!(!has_lines(&symbols));
}

#[test]
fn the_units_before_a_truncation_are_still_read() {
    let build = Build::new(&format!(
        "gcc -g {C}; objcopy --dump-section .debug_info=info prog; truncate -s -20 info
        objcopy --update-section .debug_info=info prog"
    ));
    let symbols = build.symbols();
    assert_warns(&symbols, &["/prog is truncated"]);
    assert!(symbols.files.iter().any(|file| file.path.ends_with("main.c")) && !has_lines(&symbols));
    assert!(symbols.functions.iter().any(|function| function.name == "alarm"));
}

#[test]
fn only_the_file_that_ran_is_used() {
    let build = Build::new(&format!("gcc -g {C}"));
    let ran = build.module("prog");
    let load = |image| Symbols::load(&ModuleFile { image, ..ran.clone() }, &build.options, Extent::Whole);
    let on_disk = load(None);
    assert!(has_lines(&on_disk) && on_disk.code_at(on_disk.functions[0].entry).is_some());

    build.sh(&format!("gcc -g -O2 {C}"));
    assert!(has_lines(&load(ran.image.clone())));
    for symbols in [load(None), load(build.module("prog").image)] {
        assert_warns(&symbols, &["/prog is not used"]);
        assert!(symbols.functions.is_empty());
    }
}

#[test]
fn damage_anywhere_ends_in_a_report() {
    let build = Build::new(&format!("gcc -g -O2 -Wl,-n {C}"));
    let (module, executed) = (build.module("prog"), build.executed());
    let intact = fs::read(build.root.join("prog")).unwrap();
    let total: u64 = executed.iter().map(|row| row.count).sum();
    let mut random = fastrand::Rng::with_seed(3);
    let mut warned = 0;
    for _ in 0..2000 {
        let mut bytes = intact.clone();
        for _ in 0..random.usize(1..6) {
            bytes[random.usize(..intact.len())] = random.u8(..);
        }
        let damaged =
            ModuleFile { image: Some(FileBytes::new(bytes)), build_id: None, name: module.name.clone() };
        let symbols = Symbols::load(&damaged, &build.options, Extent::Whole);
        warned += usize::from(!symbols.warnings.is_empty());
        let files = ModuleCoverage::join(&symbols, &executed, Some(&symbols.ranges_of("weigh"))).files;
        assert!(files.iter().all(|file| file.lines.is_sorted_by(|a, b| 0 < a.line && a.line < b.line)));
        assert_eq!(by_function(&symbols, &executed).iter().map(|row| row.instructions).sum::<u64>(), total);
        assert_eq!(by_line(&symbols, &executed).iter().map(|row| row.instructions).sum::<u64>(), total);
    }
    assert!(warned > 100, "{warned}");
}
