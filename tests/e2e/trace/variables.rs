//! Names and values of operands.

use std::fs::File;

use serde_json::Value;

use super::{RINGCOV, address, hexadecimal, recorded, sum};
use crate::support::{Project, finish};

const ORACLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/symbols/tests/variables/oracle.py");

/// What gdb says at each moment of the operand's expression: its address, size, type and value.
fn ask_gdb(project: &Project, options: &[&str], operands: &[(u64, &Value)]) -> Vec<Vec<String>> {
    let question = |(n, operand): &(u64, &Value)| {
        let (scope, name) = (operand["scope"].as_str().unwrap_or(""), operand["variable"].as_str().unwrap());
        format!("run\tmonitor goto {n}\nrun\tmaintenance flush register-cache\nevaluate\t{scope}\t{name}\n")
    };
    let questions =
        File::open(project.write("questions", operands.iter().map(question).collect::<String>())).unwrap();
    let mut command = project.command(RINGCOV);
    let text = finish(
        command.arg("debug").args(options).args(["--", "-nx", "-batch", "-x", ORACLE]).stdin(questions),
    )
    .success()
    .text();
    let answers = text.lines().filter_map(|line| line.strip_prefix('@')).skip(2).step_by(3);
    answers.map(|answer| answer.split('\t').map(str::to_owned).collect()).collect()
}

#[track_caller]
fn assert_agrees(n: u64, operand: &Value, answer: &[String]) {
    let [_, _, type_name, value] = answer else { panic!("{n} {operand} {answer:?}") };
    let ours = operand["typed_value"].as_str().unwrap();
    let is_same_number = ours
        .parse::<f64>()
        .ok()
        .zip(value.parse::<f64>().ok())
        .is_some_and(|(a, b)| (a - b).abs() <= 1e-6 * a.abs());
    assert!(
        operand["type"] == **type_name && (ours == value || is_same_number && value.contains('.')),
        "{n} {operand} {answer:?}"
    );
}

#[test]
fn names_and_values_are_gdbs() {
    for level in ["-O0", "-O2"] {
        let project = recorded("bounds", &[level]);
        let mut events = project.query("trace --module ./bounds -F n,operands");
        fn read(event: &Value) -> impl Iterator<Item = (u64, &Value)> {
            let operands = event["operands"].as_array().unwrap().iter();
            operands
                .filter(|it| it["access"] == "read" && it["typed_value"].is_string())
                .map(|it| (event["n"].as_u64().unwrap(), it))
        }
        events.retain(|event| read(event).next().is_some());
        fastrand::Rng::with_seed(8).shuffle(&mut events);
        events[..200].sort_by_key(|event| event["n"].as_u64());
        let operands: Vec<_> = events[..200].iter().flat_map(read).collect();

        let answers = ask_gdb(&project, &["--ring", "user"], &operands);
        assert_eq!(answers.len(), operands.len());
        operands.iter().zip(&answers).for_each(|(&(n, operand), answer)| assert_agrees(n, operand, answer));
        assert!(operands.iter().any(|(_, operand)| operand["operand"] == "xmm0"), "{level}");
    }
}

#[test]
fn the_kernels_variables_are_gdbs_too() {
    let project = recorded("bounds", &["-O2"]);
    let events = project
        .query("trace -e mem --process bounds --ring kernel --context task --every 2003 --to announce");
    // gdb knows nothing of per-CPU variables.
    let is_fair = |it: &&Value| {
        it["access"] == "read"
            && it["typed_value"].is_string()
            && it["type"].is_string()
            && !it["instruction"].as_str().unwrap().contains("gs:")
    };
    let operands: Vec<_> =
        events.iter().filter(is_fair).map(|event| (event["n"].as_u64().unwrap(), event)).take(60).collect();
    assert!(operands.len() >= 30, "{}", operands.len());

    let answers = ask_gdb(&project, &[], &operands);
    // Nor of what is reached through one.
    let known: Vec<_> = operands
        .iter()
        .zip(&answers)
        .filter(|(_, answer)| !answer[0].contains("Cannot access memory"))
        .collect();
    assert!(known.len() * 10 >= operands.len() * 8, "{answers:?}");
    for (&(n, event), answer) in known {
        assert_agrees(n, event, answer);
        assert!(
            answer[0].is_empty() || answer[0] == address(&event["data_address"]).to_string(),
            "{event} {answer:?}"
        );
    }
}

#[test]
fn ptwrite_is_traced_with_its_variable() {
    for level in ["-O0", "-O2"] {
        let project = recorded("bounds", &[level]);
        let text =
            project.script("ringcov trace -e ptwrite -F function,size,value,variable,type,typed_value");
        assert_eq!(text, "announce 4 0x7 xy->max_y int 7\nannounce 8 0x28 total long 40\n", "{level}");
        assert!(
            project
                .script("ringcov trace -e mem --variable 'xy->max_y' --module ./bounds")
                .contains(": 0x7  xy->max_y (int) = 7\n")
        );
    }
}

fn wide() -> Project {
    recorded("wide", &["-O2", "-mstringop-strategy=rep_8byte"])
}

#[test]
fn a_variable_has_the_accesses_that_cover_a_byte_of_it() {
    let project = wide();
    let trace = "trace -e mem --module ./wide -F n,function,access,data_address,size";
    let all = project.query(trace);
    let printed = project.ringcov(&["replay", "--quiet"]).success().text();
    assert_eq!(printed.lines().count(), 14);
    for line in printed.lines() {
        let [name, scope, start, size] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let (start, size) = (hexadecimal(start), size.parse::<u64>().unwrap());
        let covers = |event: &&Value| {
            let own = address(&event["data_address"]);
            let has_byte = own < start + size && start < own + event["size"].as_u64().unwrap();
            has_byte && (scope == "-" || event["function"] == scope)
        };
        let expected: Vec<_> = all.iter().filter(covers).cloned().collect();
        assert_eq!(project.query(&format!("{trace} --variable {name}")), expected, "{name}");
        if name.ends_with(']') {
            let rows = project.query(&format!("profile --by page --module ./wide --variable {name}"));
            assert_eq!(sum(&rows, "accesses"), expected.len() as u64, "{name}");
        }
    }
    let untouched = "config.fourth config.none table[12] table[16] p row".replace(' ', " --variable ");
    let line = format!("{trace} --function by_pointer --function by_vector --variable {untouched}");
    project.ringcov(&line.split(' ').collect::<Vec<_>>()).exited(2).says("has no mem event");
}

#[test]
fn a_wide_access_counts_for_what_holds_it() {
    let project = wide();
    for (function, expected) in [
        ("from_the_start", "config"),
        ("in_the_middle", "config"),
        ("by_vector", "table[]"),
        ("by_string", "big[]"),
    ] {
        let rows = project.query(&format!("profile --by variable --module ./wide --function {function}"));
        let written = rows.iter().filter(|row| row["writes"] != 0).map(|row| &row["variable"]);
        assert_eq!(written.collect::<Vec<_>>(), [expected], "{function}");
    }
}
