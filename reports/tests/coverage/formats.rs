//! One program gives the same counts however its debug info was written.

use crate::support::{Build, C, C_SOURCES, assert_warns, file, function_count, has_lines};

fn check(script: &str) {
    Build::new(script).check(&C_SOURCES);
}

#[test]
fn each_dwarf_version_from_gcc() {
    for options in ["-O0 -gdwarf-5", "-O2 -gdwarf-5", "-O2 -gdwarf-4", "-O0 -gdwarf-3", "-O2 -g -gdwarf64"] {
        check(&format!("gcc {options} {C}"));
    }
}

#[test]
fn each_dwarf_version_from_clang() {
    for options in ["-O0 -gdwarf-4", "-O0 -gdwarf-5", "-O2 -gdwarf-5 -ffunction-sections"] {
        check(&format!("clang {options} {C}"));
    }
}

#[test]
fn a_32_bit_program() {
    check(&format!("gcc -m32 -fno-pie -g -O2 {C}"));
}

#[test]
fn compressed_sections() {
    for (kind, sign) in [("zlib", "ZLIB"), ("zlib-gnu", "zdebug"), ("zstd", "ZSTD")] {
        check(&format!(
            "gcc -g {C}; objcopy --compress-debug-sections={kind} prog; readelf -tW prog | grep -q {sign}"
        ));
    }
}

#[test]
fn link_time_optimisation() {
    check(&format!("gcc -g -O2 -flto {C}"));
}

#[test]
fn split_dwarf() {
    for compiler in ["gcc -gdwarf-4", "gcc -gdwarf-5 -fdebug-types-section", "clang -gdwarf-5"] {
        check(&split(compiler));
    }
}

#[test]
fn split_dwarf_in_a_package() {
    for (compiler, packager) in [("gcc -gdwarf-4", "dwp"), ("clang -gdwarf-5", "llvm-dwp")] {
        check(&format!("{}; {packager} -o prog.dwp main.dwo weigh.dwo; rm *.dwo", split(compiler)));
    }
}

fn split(compiler: &str) -> String {
    format!(
        "{compiler} -O2 -gsplit-dwarf -c main.c weigh.c; gcc -g -c start.S
        gcc -nostdlib -static -o prog start.o main.o weigh.o; test -s weigh.dwo"
    )
}

#[test]
fn a_split_file_from_another_build_is_named_and_not_used() {
    let build = Build::new(&format!("{}; gcc -g -gsplit-dwarf -Dalarm=siren -c weigh.c", split("gcc -g")));
    let symbols = build.symbols();
    assert_warns(&symbols, &["weigh.dwo", "another build"]);
    assert!(has_lines(&symbols));
    let files = reports::coverage::ModuleCoverage::join(&symbols, &build.executed(), None).files;
    assert_eq!(function_count(file(&files, "weigh.c"), "alarm"), Some(3));
    assert_eq!(function_count(file(&files, "weigh.c"), "siren"), None);
}

#[test]
fn what_dwz_moved_to_a_shared_file() {
    for (option, section) in [("", ".gnu_debugaltlink"), ("--dwarf-5", ".debug_sup")] {
        let mut build = Build::new(&format!(
            "gcc -g -O2 {C}; cp prog twin; dwz {option} -m shared.debug prog twin; readelf -SW prog | grep -q {section}"
        ));
        build.check(&C_SOURCES);

        build.sh("mkdir elsewhere; mv shared.debug elsewhere");
        let symbols = build.symbols();
        assert_warns(&symbols, &["shared.debug", "missing"]);
        assert!(
            symbols.functions.iter().any(|function| function.name == "weigh") && !symbols.spans().is_empty()
        );

        build.options.debug_dirs.push(build.root.join("elsewhere"));
        assert_eq!(build.symbols().warnings, [""; 0]);
    }
}

#[test]
fn code_that_each_linker_discarded() {
    for linker in ["bfd", "gold", "lld"] {
        let program = C.replace("-static", "-pie -fpie");
        let build = Build::new(&format!("gcc -g -fuse-ld={linker} -Wl,--gc-sections {program} dropped.c"));
        build.check(&[&C_SOURCES[..], &["dropped.c"]].concat());
        assert!(build.symbols().functions.iter().all(|function| !function.name.starts_with("dropped")));
    }
}

#[test]
fn functions_that_each_linker_folded() {
    for linker in ["gold", "lld"] {
        Build::new(&format!(
            "gcc -g -O1 -ffunction-sections -fuse-ld={linker} -Wl,--icf=all -nostdlib -static -o prog start.S folded.c
            test $(nm prog | grep -E 'left|right' | cut -c-16 | uniq | wc -l) = 1"
        ))
        .check(&["folded.c"]);
    }
}

#[test]
fn templates_methods_and_lambdas() {
    // Optimising, g++ 12 marks no statement inside a template.
    for (compiler, sources) in [("g++ -O0", 3), ("g++ -O2", 2), ("clang++ -O0", 3), ("clang++ -O2", 3)] {
        Build::new(&format!(
            "{compiler} -g -fno-exceptions -nostdlib -static -o prog start.S classes.cc other.cc"
        ))
        .check(&["classes.cc", "other.cc", "include/larger.h"][..sources]);
    }
}

#[test]
fn rust() {
    for level in [0, 2] {
        Build::new(&format!("rustc -g -C opt-level={level} -C target-feature=+crt-static -o prog traits.rs"))
            .check(&["traits.rs"]);
    }
}
