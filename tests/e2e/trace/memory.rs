//! Accesses, their summaries, and the model of a CPU.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use serde_json::Value;

use super::{address, hexadecimal, statics, sum};
use crate::support::Project;

fn data_of(project: &Project) -> Range<u64> {
    let symbols = project.host(&["nm", "--print-size", "statics"]);
    let words: Vec<_> = symbols.lines().find(|line| line.ends_with(" data")).unwrap().split(' ').collect();
    hexadecimal(words[0])..hexadecimal(words[0]) + hexadecimal(words[1])
}

/// Each with its instruction's address, whether it writes, its address and its size.
fn accesses(events: &[Value]) -> Vec<(u64, bool, u64, u64)> {
    let of = |it: &Value| {
        (
            address(&it["address"]),
            it["access"] == "write",
            address(&it["data_address"]),
            it["size"].as_u64().unwrap(),
        )
    };
    events.iter().map(of).collect()
}

#[test]
fn accesses_to_static_data_are_those_that_lackey_sees() {
    let project = statics();
    let data = data_of(&project);
    project.host(&["valgrind", "--tool=lackey", "--trace-mem=yes", "--log-file=lackey", "./statics"]);
    let (mut expected, mut instruction) = (Vec::new(), 0);
    for line in project.read("lackey").lines().filter(|line| !line.starts_with('=')) {
        let (place, size) = line[3..].split_once(',').unwrap();
        let (place, size) = (hexadecimal(place), size.parse().unwrap());
        let writes: &[bool] = match line[..2].trim() {
            "L" => &[false],
            "S" => &[true],
            "M" => &[false, true],
            _ => &[],
        };
        instruction = if writes.is_empty() { place } else { instruction };
        expected.extend(
            writes
                .iter()
                .filter(|_| data.contains(&place))
                .map(|&is_write| (instruction, is_write, place, size)),
        );
    }
    assert!(expected.len() > 100_000);

    let trace = |filter: &str| {
        accesses(
            &project.query(&format!("trace -e mem --ring user -F address,access,data_address,size {filter}")),
        )
    };
    let ours = trace(&format!("--address {:#x}-{:#x}", data.start, data.end));
    assert_eq!(ours.iter().zip(&expected).find(|(a, b)| a != b), None);
    assert_eq!(ours.len(), expected.len());
    assert!(trace("--variable data") == expected);
    assert!(trace("--variable data --every 7").iter().eq(expected.iter().skip(6).step_by(7)));
    assert_eq!(trace("--variable data.matrix[3][5]").len(), 6);
}

#[test]
fn a_read_has_the_value_that_was_last_written_to_its_physical_address() {
    let project = statics();
    let (data, mut memory, mut checked) = (data_of(&project), HashMap::new(), 0);
    // The kernel clears these pages through another address.
    for event in project.query("trace -e mem --process statics -F access,data_address,physical,size,value") {
        let (start, size) =
            (address(&event["data_address"]), usize::try_from(event["size"].as_u64().unwrap()).unwrap());
        let digits = format!("{:0>1$}", &event["value"].as_str().unwrap()[2..], 2 * size);
        let bytes = (0..size).rev().map(|index| u8::from_str_radix(&digits[2 * index..][..2], 16).unwrap());
        for (physical, byte) in
            (address(&event["physical"])..).zip(bytes).take(usize::try_from(4096 - start % 4096).unwrap())
        {
            if event["access"] == "write" {
                memory.insert(physical, byte);
            } else if data.contains(&start) {
                // Pages that have never been written are the kernel's one page of zeros.
                assert_eq!(memory.get(&physical).copied().unwrap_or(0), byte, "{event}");
                checked += u64::from(byte != 0);
            }
        }
    }
    assert!(checked > 20_000, "{checked}");
}

#[test]
fn first_level_misses_are_cachegrinds() {
    let project = statics();
    for (i1, d1) in [
        ("32768,8,64", "32768,8,64"),
        ("4096,2,64", "65536,2,64"),
        ("2048,1,32", "8192,4,32"),
        ("4096,4,128", "49152,12,64"),
    ] {
        let geometry = [format!("--I1={i1}"), format!("--D1={d1}")];
        project.host(&[
            "valgrind",
            "--tool=cachegrind",
            "--cache-sim=yes",
            "--cachegrind-out-file=out",
            &geometry[0],
            &geometry[1],
            "./statics",
        ]);
        let text = project.read("out");
        let words =
            |key: &str| text.lines().find_map(|line| line.strip_prefix(key)).unwrap().split_whitespace();
        let theirs: HashMap<_, u64> =
            words("events:").zip(words("summary:").map(|word| word.parse().unwrap())).collect();
        let rows = project.query(&format!("profile --model --module ./statics --i1 {i1} --d1 {d1}"));
        for (field, expected) in
            [("modelled_i1_misses", theirs["I1mr"]), ("modelled_d1_misses", theirs["D1mr"] + theirs["D1mw"])]
        {
            assert!(
                sum(&rows, field).abs_diff(expected) * 50 <= expected,
                "{field} with {geometry:?}: {} for {expected}",
                sum(&rows, field)
            );
        }
    }
}

#[test]
fn the_model_adds_up_alike_by_every_key_and_leaves_exact_figures_alone() {
    let project = statics();
    let totals = |key| {
        let rows = project.query(&format!("profile --model --by {key}"));
        ["reads", "writes", "modelled_d1_misses", "modelled_dtlb_misses"].map(|field| sum(&rows, field))
    };
    let by_function = totals("function");
    for key in
        ["instruction", "line", "module", "process", "phase", "ring", "variable", "page", "mapping", "time"]
    {
        assert_eq!(totals(key), by_function, "{key}");
    }
    assert_eq!(
        project.script("ringcov trace -e mem -F size | wc -l").trim().parse(),
        Ok(by_function[0] + by_function[1])
    );

    for (key, fields) in
        [("function", ["function", "module"]), ("line", ["file", "line"]), ("process", ["pid", "command"])]
    {
        let exact = |options| {
            let rows = project
                .query(&format!("profile --by {key} {options}"))
                .into_iter()
                .filter(|row| row["instructions"] != 0);
            rows.map(|row| {
                format!("{} {} {} {}", row[fields[0]], row[fields[1]], row["instructions"], row["count"])
            })
            .collect::<BTreeSet<_>>()
        };
        let [stored, modelled] = ["", "--model"].map(exact);
        assert_eq!(stored.symmetric_difference(&modelled).next(), None, "{key}");
    }

    let rows = project.query("profile --model --module ./statics");
    let of = |function: &str, field: &str| {
        rows.iter().find(|row| row["function"] == function).unwrap()[field].as_u64().unwrap()
    };
    assert_eq!(rows[0]["function"], "by_columns");
    // One jump in `scatter` is a coin toss, in each of its 4,000 rounds. The loops are predictable.
    assert!(
        (1600..2400).contains(&of("scatter", "modelled_branch_misses"))
            && of("by_rows", "modelled_branch_misses") < 400
    );
    // The matrix has 32 pages, and a column takes them all.
    let small_tlb = project.query("profile --model --function by_columns --dtlb 16,4");
    assert!(
        of("by_columns", "modelled_dtlb_misses") < 40
            && sum(&small_tlb, "modelled_dtlb_misses").abs_diff(2 * 128 * 32) < 40
    );
    assert!(project.script("ringcov profile --model --ring user").contains("modelled, not measured"));
}

#[test]
fn summaries_are_those_of_the_trace() {
    let project = statics();
    let events = project.query("trace -e mem --module ./statics -F n,address,access,data_address,size");
    let bytes = |events: &[Value]| {
        accesses(events).iter().flat_map(|&(_, _, start, size)| start..start + size).collect::<BTreeSet<_>>()
    };
    let pages =
        |events: &[Value]| bytes(events).iter().map(|byte| byte / 4096).collect::<BTreeSet<_>>().len() as u64;

    let mappings = project.query("profile --by mapping --module ./statics");
    let names: Vec<_> = mappings.iter().map(|row| row["mapping"].as_str().unwrap()).collect();
    assert_eq!(names, [project.path("statics").to_str().unwrap(), "[stack]"]);
    assert_eq!(
        [sum(&mappings, "accesses"), sum(&mappings, "bytes")],
        [events.len() as u64, bytes(&events).len() as u64]
    );
    assert_eq!(project.query("profile --by page --module ./statics").len() as u64, pages(&events));

    let intervals = project.query("profile --by time --interval 100k --module ./statics");
    assert!(intervals.len() > 3 && intervals.last().unwrap()["pages_so_far"] == pages(&events));
    for row in &intervals {
        let own: Vec<_> = events
            .iter()
            .filter(|it| (row["from"].as_u64()..row["to"].as_u64()).contains(&it["n"].as_u64()))
            .cloned()
            .collect();
        assert_eq!((&row["accesses"], &row["pages"]), (&own.len().into(), &pages(&own).into()), "{row}");
    }

    let hottest = &project.query("profile --by variable --module ./statics")[0];
    assert_eq!(
        (&hottest["variable"], &hottest["reads"], &hottest["writes"]),
        (&"data.matrix[][]".into(), &65536.into(), &32768.into())
    );

    project.script("ringcov profile --heatmap memory.html --module ./statics");
    let html = project.read("memory.html");
    let cells = html
        .split("<title>")
        .skip(2)
        .map(|cell| cell.split(' ').next().unwrap().replace(',', "").parse::<usize>().unwrap());
    assert_eq!(cells.sum::<usize>(), events.len());
}
