//! The tracefile, against `lcov` and `genhtml`, and the rules that lcov 2 adds.

use std::fs;

use reports::Notice;
use reports::coverage::{BranchCoverage, Coverage, FileCoverage, FunctionCoverage, LineCoverage};

use crate::support::{Build, C};

/// Writes `lcov.info`, and returns its text and the warnings.
fn write(build: &Build, coverage: &Coverage) -> (String, Vec<String>) {
    let mut text = Vec::new();
    let warnings =
        reports::lcov::write(coverage, "my test-1", Some(&build.root.join("cache")), &mut text).unwrap();
    fs::write(build.root.join("lcov.info"), &text).unwrap();
    let words = |notice| match notice {
        Notice::Warning(words) => words,
        Notice::Advice(words) => format!("advice: {words}"),
        Notice::Step(step) => panic!("{step}"),
    };
    (String::from_utf8(text).unwrap(), warnings.into_iter().map(words).collect())
}

fn lines(counts: &[(u32, u64)]) -> Vec<LineCoverage> {
    counts.iter().map(|&(line, count)| LineCoverage { line, count, is_patched: false }).collect()
}

#[test]
fn genhtml_shows_the_totals_of_the_coverage() {
    let build = Build::new(&format!("gcc -g {C}"));
    let coverage = build.coverage();
    assert_eq!(write(&build, &coverage).1, [""; 0]);
    let said = build.sh("genhtml --branch-coverage -o html lcov.info 2>&1");
    let all = || coverage.files.iter().flat_map(|file| &file.lines);
    let lines = format!("({} of {} lines)", all().filter(|line| line.count > 0).count(), all().count());
    for expected in [&lines, "(6 of 7 functions)", "(5 of 6 branches)"] {
        assert!(said.contains(expected), "{expected} is not in:\n{said}");
    }
}

#[test]
fn what_lcov_2_would_refuse_is_left_out() {
    let build = Build::new("seq 20 >twenty.cc");
    let function =
        |line, name: &str, count, is_hit| FunctionCoverage { line, name: name.into(), count, is_hit };
    let branch = |line, taken, not_taken| BranchCoverage { line, taken, not_taken };
    let file = FileCoverage {
        path: build.root.join("twenty.cc"),
        exists: true,
        is_packaged: false,
        is_changed: false,
        instructions: Vec::new(),
        lines: lines(&[(2, 3), (4, 0), (6, 1), (9, 0), (13, 2), (21, 1)]),
        functions: vec![
            function(1, "entered_earlier", 0, true),
            function(3, "missed_before_a_hit_line", 0, false),
            function(7, "missed_without_lines", 0, false),
            function(8, "pair<a, b>", 0, false),
            function(11, "hit_without_lines", 1, true),
            function(12, "pair<a, b>", 2, true),
            function(21, "past_the_end", 1, true),
        ],
        branches: vec![
            branch(2, 0, 0),
            branch(2, 3, 0),
            branch(4, 1, 1),
            branch(6, 0, 0),
            branch(9, 0, 0),
            branch(21, 1, 0),
        ],
    };
    let (text, warnings) = write(&build, &Coverage { files: vec![file] });
    let expected = format!(
        "TN:my_test_1|SF:{}/twenty.cc|FN:2,entered_earlier|FN:9,pair<a; b>|FN:13,pair<a; b>.12|\
         FNDA:1,entered_earlier|FNDA:0,pair<a; b>|FNDA:2,pair<a; b>.12|FNF:3|FNH:2|\
         BRDA:2,0,0,-|BRDA:2,0,1,-|BRDA:2,1,0,3|BRDA:2,1,1,0|BRDA:9,0,0,-|BRDA:9,0,1,-|BRF:6|BRH:1|\
         DA:2,3|DA:4,0|DA:6,1|DA:9,0|DA:13,2|LF:5|LH:3|end_of_record|",
        build.root.display()
    );
    assert_eq!(text.replace('\n', "|"), expected);
    assert!(warnings.len() == 1 && warnings[0].contains("past the end of"), "{warnings:?}");
    assert!(build.sh("lcov --summary lcov.info 2>&1").contains("(2 of 3 functions)"));
}

#[test]
fn a_packages_missing_source_gets_a_stand_in() {
    let build = Build::new("");
    let missing = |path: &str, is_packaged| FileCoverage {
        path: path.into(),
        is_packaged,
        lines: lines(&[(70, 1)]),
        ..FileCoverage::default()
    };
    let (text, warnings) = write(&build, &Coverage { files: vec![missing("../../malloc/malloc.c", true)] });
    assert!(text.contains("/cache/missing-sources/_/_/malloc/malloc.c\n"), "{text}");
    assert!(
        warnings[0].starts_with("advice: No source for ../../malloc/malloc.c,")
            && warnings[0].contains("--source-dir"),
        "{warnings:?}"
    );
    assert!(build.sh("genhtml -o html lcov.info 2>&1").contains("(1 of 1 line)"));

    let (text, warnings) = write(
        &build,
        &Coverage { files: vec![missing("/build/own.c", false), missing("/a\nDA:1,1", false)] },
    );
    assert!(text.contains("SF:/build/own.c\n") && !text.contains("DA:1,1"), "{text}");
    assert!(warnings[0].contains("/build/own.c") && warnings[1].contains("line break"), "{warnings:?}");
}
