//! Cobertura, JSON, callgrind and drcov, against their readers and against objdump.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::{Value, json};

use super::{choice_runs, json_report};
use crate::support::Project;

const OUTPUTS: [&str; 6] = ["--cobertura", "c.xml", "--callgrind", "callgrind.out", "--drcov", "drcov"];

fn xpath(project: &Project, query: &str) -> String {
    project.host(&["xmllint", "--xpath", query, "c.xml"]).trim_end().to_owned()
}

fn address(text: &str) -> u64 {
    u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).unwrap()
}

/// The count before `label` in callgrind_annotate's tables.
fn annotated(project: &Project, label: &str) -> u64 {
    let text = project.host(&["callgrind_annotate", "--auto=no", "--threshold=100", "callgrind.out"]);
    let line = text.lines().find(|line| line.contains(label)).unwrap_or_else(|| panic!("{text}"));
    line.split_whitespace().next().unwrap().replace(',', "").parse().unwrap()
}

/// The path of a log's only module, and the bytes that its blocks cover.
fn drcov_bytes(project: &Project, name: &str) -> (String, BTreeSet<u64>) {
    let log = fs::read(project.path("drcov").join(name)).unwrap();
    let parts: Vec<_> = log.splitn(7, |&byte| byte == b'\n').collect();
    let header: Vec<_> = parts[..6].iter().map(|line| str::from_utf8(line).unwrap()).collect();
    assert_eq!(
        header[..3],
        ["DRCOV VERSION: 2", "DRCOV FLAVOR: drcov-64", "Module Table: version 2, count 1"]
    );
    assert_eq!(header[5], format!("BB Table: {} bbs", parts[6].len() / 8));
    let [_, base, end, _, _, _, path] = header[4].split(", ").collect::<Vec<_>>()[..] else {
        panic!("{header:?}")
    };
    let (base, end) = (address(base), address(end));
    let block = |entry: &[u8]| {
        let fields = u64::from_le_bytes(entry.try_into().unwrap());
        let start = base + (fields & 0xffff_ffff);
        start..start + (fields >> 32)
    };
    let bytes: BTreeSet<_> = parts[6].chunks(8).flat_map(block).collect();
    assert!((base | end).is_multiple_of(4096) && bytes.last() < Some(&end));
    (path.to_owned(), bytes)
}

#[test]
fn every_format_has_the_same_totals() {
    let project = Project::new();
    let program = project.compile("sharing/choice.c", &["-O0", "-no-pie"]);
    project.run(&[], &[&program, "pears"]).success();
    let selection = ["--module", &program];
    let report = json_report(&project, &[&selection[..], &OUTPUTS, &["--lcov", "lcov.info"]].concat());
    let tally = |hit, all| json!({ "hit": hit, "all": all });
    let totals = &report["totals"];
    assert_eq!(
        [&totals["lines"], &totals["functions"], &totals["branches"]],
        [&tally(8, 16), &tally(2, 4), &tally(2, 4)]
    );
    let summary = project.host(&["lcov", "--rc", "lcov_branch_coverage=1", "--summary", "lcov.info"]);
    assert!(["8 of 16 lines", "2 of 4 functions", "2 of 4 branches"].iter().all(|it| summary.contains(it)));

    let lines = "//class[@filename='choice.c']/lines/line";
    assert_eq!(xpath(&project, &format!("concat(count({lines}[@hits>0]), '/', count({lines}))")), "8/16");
    assert_eq!(
        xpath(&project, "concat(/*/@lines-covered, ' ', /*/@branches-valid, ' ', /*/@line-rate)"),
        "8 4 0.5"
    );
    assert_eq!(xpath(&project, &format!("string({lines}[@number=15]/@condition-coverage)")), "50% (1/2)");
    assert_eq!(xpath(&project, "string(//source)"), project.root().to_str().unwrap());

    // objdump's instructions, each with its function and length.
    let mut listed = BTreeMap::new();
    let listing = project.host(&["objdump", "-d", "--insn-width=15", &program]);
    let mut function = "";
    for line in listing.lines() {
        if let Some(label) = line.strip_suffix(">:") {
            function = label.split_once('<').unwrap().1;
        } else if let [place, bytes, _] = line.split('\t').collect::<Vec<_>>()[..] {
            let length = bytes.split_whitespace().count() as u64;
            listed.insert(address(place.trim_end_matches(':')), (function, length));
        }
    }
    let rows = project.rows(&[&["profile", "--by", "instruction"], &selection[..]].concat());
    let count = |row: &Value| (address(row["address"].as_str().unwrap()), row["count"].as_u64().unwrap());
    let ran: BTreeMap<_, _> = rows.iter().map(count).filter(|&(_, count)| count > 0).collect();
    let is_ours = |at: &&u64| ["apples", "pears", "neither", "main"].contains(&listed[at].0);
    let expected =
        json!({ "hit": ran.keys().filter(is_ours).count(), "all": listed.keys().filter(is_ours).count() });
    assert_eq!(totals["instructions"], expected);

    assert_eq!(annotated(&project, "PROGRAM TOTALS"), ran.values().sum::<u64>());
    let in_main = ran.iter().filter(|(at, _)| listed[at].0 == "main").map(|(_, count)| count);
    assert_eq!(annotated(&project, "choice.c:main"), in_main.sum::<u64>());
    let (_, bytes) = drcov_bytes(&project, "drcov.choice.1.ringcov.log");
    assert_eq!(bytes, ran.keys().flat_map(|&at| at..at + listed[&at].1).collect());

    project.ringcov(&["report", "--drcov", "drcov", "--module", "kernel", "--offline"]).success();
    assert_eq!(fs::read_dir(project.path("drcov")).unwrap().count(), 1);
    let (path, bytes) = drcov_bytes(&project, "drcov.vmlinux.1.ringcov.log");
    assert!(path == "vmlinux" && bytes.first() >= Some(&0xffff_ffff_8100_0000));
}

#[test]
fn names_stay_text_and_encodings_keep_their_lines() {
    const NAME: &str = "=1+1, \"<b>&'\x1b[2J\ntotals: 9";
    const SYMBOL: &str = "=1,\"</script>&'";
    let project = Project::new();
    let source = b"\xef\xbb\xbf// caf\xe9\r\n\r\nint renamed_shortly(void) { return 0; }\r\n\
                   int g(void) { return 1; } // LCOV_EXCL_LINE\r\n\
                   int main(void) { return renamed_shortly(); }\r\n";
    let (file, program) = (format!("./{NAME}.c"), format!("./{NAME}"));
    project.write(&file, source);
    project.host(&["clang", "-gdwarf-4", "-w", "-o", &program, &file]);
    let mut bytes = fs::read(project.path(&program)).unwrap();
    while let Some(at) = bytes.windows(SYMBOL.len()).position(|name| name == b"renamed_shortly") {
        bytes[at..][..SYMBOL.len()].copy_from_slice(SYMBOL.as_bytes());
    }
    project.write(&program, bytes);
    project.run(&[], &[&program]).success();

    let report = json_report(&project, &[&["--module", &program], &OUTPUTS[..]].concat());
    let source = &report["files"][0];
    assert_eq!(source["file"], project.path(format!("{NAME}.c")).to_str().unwrap());
    assert_eq!(super::lines_in(&source["lines"]), [3, 5]);
    assert_eq!(source["functions"][0]["function"], SYMBOL);
    assert_eq!(xpath(&project, "string(//method/@name)"), SYMBOL);
    assert_eq!(xpath(&project, "string(//class/@filename)"), r#"=1+1, "<b>&'\u{1b}[2J\ntotals: 9.c"#);
    assert_eq!(annotated(&project, "PROGRAM TOTALS"), report["modules"][0]["instructions"]);
    assert!(!project.read("callgrind.out").contains('\x1b'));
    let (path, _) = drcov_bytes(&project, "drcov._1+1____b_____2J_totals__9.1.ringcov.log");
    assert!(path.ends_with(r#"/=1+1,_"<b>&'\u{1b}[2J\ntotals: 9"#), "{path}");
}

#[test]
fn a_source_that_changed_after_the_build_is_flagged() {
    let project = choice_runs(&["apples"]);
    assert_eq!(json_report(&project, &["--module", "choice"])["files"][0]["changed"], false);
    project.write("choice.c", format!("\n{}", project.read("choice.c")));
    assert_eq!(json_report(&project, &["--module", "choice"])["files"][0]["changed"], true);
    project.ringcov(&["report", "--module", "choice"]).success().says("choice.c changed after the build");
}
