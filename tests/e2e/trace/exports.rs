//! Each format, through its real reader.

use std::collections::BTreeMap;

use super::{stacks, statics, sum};
use crate::support::Project;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The numbers that start the lines of a report, by the words after them.
fn numbered(text: &str) -> BTreeMap<String, u64> {
    let row = |line: &str| {
        let mut words = line.split_whitespace();
        let number = words.next()?.parse().ok()?;
        Some((words.collect::<Vec<_>>().join(" "), number))
    };
    text.lines().filter_map(row).collect()
}

fn instructions_of(project: &Project, function: &str) -> u64 {
    let rows = project.query(&format!("profile --process stacks --function {function}"));
    rows.iter().find(|row| row["function"] == function).unwrap()["instructions"].as_u64().unwrap()
}

#[test]
fn perf_reads_instructions_from_a_file_and_a_pipe() {
    let project = stacks();
    let selection = "--process stacks --from main";
    project.script(&format!("ringcov trace --format perf -o perf.data {selection}"));
    let lines = project.script("perf script --ns -F time,ip,sym | tr -d : | awk '{ print $1, $2 }' | tr -d . | sed 's/^0*//' | sha1sum");
    assert_eq!(
        lines,
        project.script(&format!("ringcov trace -F time,ip {selection} | sed s/0x// | sha1sum"))
    );

    // The database's copy serves once the file is gone.
    let piped = format!("rm stacks; ringcov trace --format perf {selection} | perf script -i -");
    for reader in ["perf script", &piped] {
        let symbols =
            numbered(&project.script(&format!("{reader} -F ip,sym | awk '{{ print $2 }}' | sort | uniq -c")));
        for function in ["work", "even", "copy_process"] {
            assert_eq!(symbols[function], instructions_of(&project, function), "{function} by {reader}");
        }
    }
}

#[test]
fn perf_reports_branches_and_memory() {
    let project = statics();
    project.script("ringcov trace -e branch --module ./statics --format perf -o branches");
    let text = project.script("perf report -b -i branches --stdio -F sample,symbol_from,symbol_to");
    assert_eq!(numbered(&text)["[.] _start [.] sprawl"], 40, "{text}");

    project.script("ringcov trace -e mem --module ./statics --format perf -o accesses");
    let text = project.script("perf mem report -i accesses --stdio --sort sym | sed 's/^.*%//'");
    assert_eq!(numbered(&text)["[.] by_columns"], 2 * (128 * 128 + 1), "{text}");
    let theirs =
        project.script("perf script -i accesses -F addr,phys_addr | awk '{ print $1, $2 }' | sha1sum");
    assert_eq!(
        theirs,
        project.script(
            "ringcov trace -e mem --module ./statics -F data_address,physical | sed s/0x//g | sha1sum"
        )
    );

    project.script("ringcov trace -e insn,branch,mem --every 100 --module ./statics --format perf -o all");
    let events = numbered(&project.script("perf script -i all -F event | sort | uniq -c"));
    assert_eq!(events.keys().collect::<Vec<_>>(), ["branches:", "instructions:", "mem-accesses:"]);
    assert_eq!(
        events["instructions:"],
        sum(&project.query("profile --module ./statics"), "instructions") / 100
    );
}

#[test]
fn clang_takes_a_profile_made_of_either_export() {
    let project = Project::new();
    let source = project.copy_source("trace/bounds.c");
    let compile = format!("clang -O2 -g -fno-inline -fdebug-info-for-profiling -w {source}");
    project.script(&format!("{compile} -o bounds"));
    project.run(&["--record"], &["./bounds"]).success();
    project.script(
        "ringcov trace --format autofdo --module ./bounds -o counts
         ringcov trace --every 31 --ring user --process bounds --format perf -o perf.data
         perf script --show-mmap-events -F ip,brstack >samples",
    );
    for input in ["--unsymbolized-profile=counts", "--perfscript=samples"] {
        let script = format!(
            "$(llvm-config --bindir)/llvm-profgen {input} --binary=bounds --format=text --output=profile
             {compile} -fprofile-sample-use=profile -S -emit-llvm -o - | grep function_entry_count; cat profile"
        );
        let text = project.script(&script);
        let entries =
            text.lines().find_map(|line| line.strip_prefix("visit:")).unwrap().split(':').nth(1).unwrap();
        assert!(if input.ends_with("counts") { entries == "40" } else { entries != "0" }, "{text}");
    }
}

#[test]
fn perfettos_schema_parses_nested_slices() {
    const READ: &str = "
import collections
from google.protobuf.unknown_fields import UnknownFieldSet
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent
names, tracks, begun, last = {}, {}, collections.Counter(), 0
for packet in Trace.FromString(open('trace', 'rb').read()).packet:
    event, track = packet.track_event, packet.track_descriptor
    assert not any(len(UnknownFieldSet(it)) for it in [packet, event, track, track.thread, track.process, *event.debug_annotations])
    names.update((name.iid, name.name) for name in packet.interned_data.event_names)
    tracks.setdefault(track.uuid, [])
    if event.type:
        assert packet.timestamp >= last
        last = packet.timestamp
    if event.type == TrackEvent.TYPE_SLICE_BEGIN:
        tracks[event.track_uuid].append(names[event.name_iid])
        begun[' '.join(tracks[event.track_uuid][-2:])] += 1
    elif event.type == TrackEvent.TYPE_SLICE_END:
        tracks[event.track_uuid].pop()
assert not any(tracks.values())
print(begun['in_thread work'], begun['handler work'], begun['kill'])";
    let project = stacks();
    project.write("read.py", READ);
    let script = format!(
        "ringcov trace --format perfetto -o trace --from main; PYTHONPATH='{ROOT}/target/python' python3 read.py"
    );
    assert_eq!(project.script(&script), "6 2 2\n");
}

#[test]
fn python_reads_json_lines_and_csv_alike() {
    let project = statics();
    let example = std::fs::read_to_string(format!("{ROOT}/examples/strides.py")).unwrap();
    let usage = example.lines().find(|line| line.contains("ringcov trace")).unwrap();
    let text = project.script(&usage.replace("strides.py", &format!("'{ROOT}/examples/strides.py'")));
    assert!(
        text.trim_start().starts_with(&format!("{} steps of   1024 bytes in 'by_columns:", 2 * 128 * 127)),
        "{text}"
    );

    let name = "=a,\"b\u{1b}\n<c>";
    std::fs::rename(project.path("statics"), project.path(name)).unwrap();
    project.run(&["--record"], &[&format!("./{name}")]).success();
    let trace = "ringcov trace -e insn,mem,syscall --function _start --ring user";
    let script = format!(
        "{trace} --format csv -o csv; {trace} --format jsonl -o jsonl; {trace} -o text
         ringcov profile --ring user --flamegraph svg --heatmap html; xmllint --noout svg
         python3 -c 'import csv, json
for row, line in zip(csv.DictReader(open(\"csv\")), open(\"jsonl\"), strict=True):
    event = json.loads(line)
    assert row[\"n\"] == str(event[\"n\"]) and row[\"value\"] == event.get(\"value\", \"\")
print(row[\"command\"], ascii(event[\"command\"]))'"
    );
    assert_eq!(project.script(&script), "'=a,\"b\\u{1b}\\n<c> '=a,\"b\\x1b\\n<c>'\n");
    for file in ["csv", "text", "svg", "html"] {
        assert!(
            !project.read(file).contains('\u{1b}')
                && (file.starts_with(['c', 't']) || !project.read(file).contains("<c>")),
            "{file}"
        );
    }
}
