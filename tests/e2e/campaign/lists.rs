//! Faults from a list, and options from a plan.

use std::fs::File;

use serde_json::Value;

use super::{assert_same, campaign, column, command, rows, subjects};
use crate::support::{Project, finish};

#[test]
fn each_kind_of_moment_and_fault_comes_to_what_it_does_under_inject() {
    let project = Project::new();
    project.compile("inject/subject.c", &[]);
    let faults = [
        r#"{"at": "tenfold#2", "after": 3, "flip": "rdi:1"}"#,
        r#"{"at": "tenfold#2", "return": 7}"#,
        r#"{"at": "tenfold", "set": "var:status=3"}"#,
        r#"{"at": "printf", "flip": "var:config.limit:2"}"#,
        r#"{"at": "subject.c:40#2", "skip": 2}"#,
        r#"{"at": "tenfold", "stuck": "rax:0=1", "for": 20}"#,
        r#"{"at": "main", "set": "var:config.limit=0x7fffffff"}"#,
        r#"{"at": "tenfold#4", "after": 1, "flip": "rax:0"}"#,
        r#"{"at": "main", "after": 2, "return": 0}"#,
        r#"{"at": "main", "flip": "mem:0x1000:0"}"#,
        r#"{"at": "boot:1000000", "flip": "phys:0x9000000:0"}"#,
    ];
    project.write("list", faults.join("\n"));
    let rows = campaign(&project, "rows", "--faults list -- ./subject");
    assert_eq!(column(&rows, "outcome")[6..10], ["hung", "not-injected", "not-injected", "not-injected"]);
    for (fault, row) in faults.iter().zip(&rows) {
        let mut inject = project.command(crate::support::RINGCOV);
        inject.args(["inject", "--clock", "2040-01-01", "--summary", "one.json"]);
        for (name, value) in serde_json::from_str::<serde_json::Map<_, _>>(fault).unwrap() {
            inject.arg(format!("--{name}={}", value.as_str().map_or(value.to_string(), str::to_owned)));
        }
        finish(inject.args(["--", "./subject"]));
        let summary: Value = serde_json::from_str(&project.read("one.json")).unwrap();
        let made = &summary["faults"][0];
        assert_eq!(
            [&summary["outcome"], &made["address"], &made["after"]],
            [&row["outcome"], &row["address"], &row["new_value"]]
        );
        assert!(made["at"] == row["at"] || made["at"].is_null() && row["at"] == "tenfold#4", "{row}");
    }
}

#[test]
fn rows_on_standard_input_give_the_same_rows() {
    let project = subjects();
    let mut expected = campaign(&project, "rows", "--ring user --count 80 -- ./sort");
    let mut again = command(&project, "-", "--faults - -- ./sort");
    let output = finish(again.stdin(File::open(project.path("rows")).unwrap())).success().says("any failure");
    let mut found = rows(&output.text());
    found.sort_by_key(|row| row["experiment"].as_u64());
    for row in found.iter_mut().chain(&mut expected) {
        row.as_object_mut().unwrap().retain(|name, _| name != "plan" && name != "fault_free");
    }
    assert_same(&found, &expected);
}

#[test]
fn a_plan_is_its_options_and_the_command_line_replaces_them() {
    let project = subjects();
    let expected =
        campaign(&project, "flags", "--function work --target rax --count 12 --sample-seed 31 -- ./tiny");
    let plan = "\u{feff}# Mine\r\ncommand = [\"./tiny\"]\r\n\r\nfunction = \"work\"\r\ntarget = \"RAX\"\r\nmargin = \"3%\"\r\nsample_seed = 0X1F\r\n";
    project.write("plan.toml", plan);
    assert_same(&campaign(&project, "planned", "plan.toml --count 1_2"), &expected);
}
