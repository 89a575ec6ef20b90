//! From the paths in debug info to files.

use crate::support::{Build, C};

/// The paths of the C program's sources, those that exist from the build's root.
fn paths(build: &Build) -> Vec<String> {
    let shown = |file: &symbols::SourcePath| match file.exists {
        true => file.path.strip_prefix(&build.root).unwrap().display().to_string(),
        false => format!("missing {}", file.path.display()),
    };
    build.symbols().files.iter().map(shown).collect()
}

const FOUND: [&str; 4] = ["include/tally.h", "main.c", "start.S", "weigh.c"];

#[test]
fn a_file_has_one_path_however_it_was_reached() {
    let build = Build::new(
        "mkdir -p out/deep; ln -s out/deep short; cd short
        gcc -g -nostdlib -static -o ../../prog ../../start.S ../.././main.c \"$PWD/../../weigh.c\"",
    );
    assert_eq!(paths(&build), FOUND);
}

#[test]
fn a_path_map_replaces_whole_leading_components() {
    let mut build = Build::new(&format!("gcc -g -fdebug-prefix-map=$PWD=/build/tally-1 {C}"));
    let missing = |folder: &str| FOUND.map(|name| format!("missing {folder}/{name}"));
    assert_eq!(paths(&build), missing("/build/tally-1"));
    build.options.path_maps = vec![("/build/tally".into(), build.root.clone())];
    assert_eq!(paths(&build), missing("/build/tally-1"));
    build.options.path_maps.push(("/build".into(), "/no/such".into()));
    assert_eq!(paths(&build), missing("/no/such/tally-1"));
    build.options.path_maps.push(("/build/tally-1/".into(), build.root.clone()));
    assert_eq!(paths(&build), FOUND);
}

#[test]
fn a_source_dir_is_searched_by_the_ends_of_paths() {
    let mut build = Build::new(&format!("gcc -g -fdebug-prefix-map=$PWD=/build/tally-1 {C}"));
    build.options.source_dirs = vec![build.root.join("nowhere"), build.root.clone()];
    assert_eq!(paths(&build), FOUND);
}

#[test]
fn a_bare_name_that_two_files_have_finds_neither() {
    let mut build = Build::new(
        "mkdir a b; cp -r include a; cp -r include b; cp main.c a/main.c; cp weigh.c b/main.c
        gcc -g -fdebug-prefix-map=$PWD=/build -nostdlib -static -o prog start.S a/main.c b/main.c; rm -r a b",
    );
    build.options.source_dirs.push(build.root.clone());
    let paths = paths(&build);
    assert!(
        paths.contains(&"missing /build/a/main.c".into()) && !paths.contains(&"main.c".into()),
        "{paths:?}"
    );
}

#[test]
fn relative_paths_start_beside_the_program() {
    for compiler in ["gcc -gdwarf-4", "gcc -gdwarf-5", "clang -gdwarf-5"] {
        assert_eq!(
            paths(&Build::new(&format!("{compiler} -fdebug-prefix-map=$PWD=. {C}"))),
            FOUND,
            "{compiler}"
        );
    }
}
