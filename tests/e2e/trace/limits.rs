//! Mistakes, empty selections, and traces without end.

use super::{RINGCOV, recorded, statics};
use crate::support::Project;

#[track_caller]
fn assert_refused(project: &Project, line: &str, words: &str) {
    let output = project.ringcov(&line.split_whitespace().collect::<Vec<_>>()).exited(2).says(words);
    assert!(output.stdout.is_empty(), "{line}");
}

#[test]
fn a_mistake_or_an_empty_selection_is_an_error_and_leaves_the_file_alone() {
    let project = statics();
    project.write("out", "precious");
    for (options, words) in [
        ("-e ptwrite", "has no ptwrite event"),
        ("-e mem --variable nothing --format csv", "with such an address or variable"),
        ("-e mem --address 0x10 --format perf", "has no mem event"),
        ("--module ./statics --to 1000 --format folded", "has no insn event from 0 to 1000"),
        ("--module ./statics --to 1000 --format autofdo", "has no insn event"),
        ("--module nothing", "modules that ran"),
        ("--from 1000 --to 1000", "nothing lies from 1000 to 1000"),
        ("--from 999999999999", "the recording ends at"),
        ("--from sprawl#41", "never comes"),
        ("-e loads", "possible values: insn, branch"),
        ("-F n,colour", "the fields are event, n, time"),
        ("-F taken", "has the field `taken`"),
        ("--every 0", "above 0"),
        ("-e syscall --every 2", "--every thins out"),
        ("--variable data", "add -e mem"),
        ("-e mem --address 0x20-0x10", "give 0x404040"),
        ("-e syscall --format perf", "it takes insn, branch, mem"),
        ("--format perf -F n", "leave out -F"),
        ("--format autofdo", "give --module one of"),
    ] {
        assert_refused(&project, &format!("trace -o out {options}"), words);
        assert_eq!(project.read("out"), "precious", "{options}");
    }
    for (line, words) in [
        ("trace -o /dev/full", "cannot write /dev/full: No space left"),
        ("trace -o .", "is a folder"),
        ("profile --model --d1 48K,8,64", "power of two"),
        ("profile --d1 32K,8,64", "--model"),
        ("profile --model --by block", "--by instruction"),
        ("profile --by page --address 0x10", "makes no such access"),
        ("profile --variable data", "--by variable"),
        ("profile --flamegraph out --module ./statics --to 1000", "runs no instruction"),
    ] {
        assert_refused(&project, line, words);
    }

    project.run(&["--record"], &["seq", "-f", "%g", "5000"]).success();
    assert_refused(&project, "profile --by time --interval 1", "longer --interval");

    project.run(&[], &["./statics"]).success();
    assert_refused(&project, "trace", "--record");
    assert_refused(&project, "profile --model", "--record");
    project.ringcov(&["report", "--callgrind", "out", "--ring", "user"]).success().says("has no calls");
}

#[test]
fn a_long_trace_ends_with_its_reader_and_takes_no_more_memory() {
    let project = recorded("statics", &["-O1", "-static", "-nostdlib", "-mavx2", "-DROUNDS=20000"]);
    // All of it would take hours.
    assert_eq!(project.script("ringcov trace -e insn,mem --module ./statics | head -3").lines().count(), 3);

    let peak = |instructions: u64| {
        let trace = format!("trace -e insn,branch,mem --format perf --to {instructions}");
        let (output, peak) = project.measured(&trace.split(' ').collect::<Vec<_>>());
        output.success();
        peak
    };
    // The longer one writes gigabytes more. How full the queues get depends on the load.
    let peaks = [4_000_000, 40_000_000].map(peak);
    assert!(peaks[1] <= peaks[0] + 32, "{peaks:?}");

    // A signal ends it, and the file is whole.
    let script = format!(
        "'{RINGCOV}' trace --force --every 1000 --ring user --format perf -o perf.data 2>said & until [ -s perf.data ]; do sleep 0.05; done"
    );
    let text =
        project.script(&format!("{script}; kill $!; ! wait $!; perf script -F ip,sym | tail -1; cat said"));
    assert!(
        text.contains("was interrupted") && text.lines().next().unwrap().split_whitespace().count() == 2,
        "{text}"
    );
}

#[test]
fn a_trace_that_would_fill_the_disk_says_so_first() {
    let project = recorded("statics", &["-O1", "-static", "-nostdlib", "-mavx2", "-DROUNDS=20000"]);
    // With any less room than it takes it is refused, and with any more the limit ends it.
    let script = "ulimit -f 1000; ! ringcov trace -e insn,mem --module ./statics --format jsonl -o out 2>&1";
    let said = project.script(script);
    let words = said.split_once("expect about ").unwrap_or_else(|| panic!("{said}")).1;
    let events: u64 = words.split(' ').next().unwrap().replace(',', "").parse().unwrap();
    let each_round = 5000
        * super::statics()
            .script("ringcov trace -e insn,mem --module ./statics -F n | wc -l")
            .trim()
            .parse::<u64>()
            .unwrap();
    assert!(events.abs_diff(2 * each_round) < each_round / 25 && words.contains("TiB"), "{said}");
}

#[test]
fn the_expected_size_has_the_stacks() {
    let name = "long".repeat(600);
    let project = recorded("deep", &["-O0", &format!("-Ddown={name}")]);
    let bytes = |options: &str| {
        let said =
            project.script(&format!("ulimit -f 1000; ! ringcov trace --module ./deep {options} -o out 2>&1"));
        let size = said.split_once(" events in ").and_then(|(_, rest)| rest.split_once(" GiB"));
        size.unwrap_or_else(|| panic!("{said}")).0.parse::<f64>().unwrap() * f64::from(1 << 30)
    };
    // Folded, there is a line for each depth up to 1,000. An instruction has 900 of those frames on average.
    let events = super::sum(&project.query("profile --module ./deep"), "instructions") as f64;
    for (options, frames) in [("--format folded", 500_000.0), ("-F stack", 900.0 * events)] {
        let ratio = bytes(options) / (frames * name.len() as f64);
        assert!((0.98..1.02).contains(&ratio), "{options}: {ratio}");
    }
}
