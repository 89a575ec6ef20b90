//! What a campaign refuses, before any experiment and with nothing lost.

use super::{attempt, campaign, subjects};

#[test]
fn mistakes_are_named_with_their_line() {
    let project = subjects();
    for (name, text, message) in [
        (
            "a.csv",
            "at,flip\nwork,rax:1\nwork,rxa:1",
            "a.csv, line 3: \"rxa\" is not a register; the nearest are rax",
        ),
        ("b.csv", "at,flip\n\nwork,eax:32", "b.csv, line 3: bit 32 is out of range"),
        (
            "c.csv",
            "at,flip\nwork,rax:1\nwrok,rax:1",
            "c.csv, line 3: no module that ran has a function wrok; the nearest are work",
        ),
    ] {
        project.write(name, text);
        attempt(&project, "rows", &format!("--faults {name} -- ./tiny")).exited(2).says(message);
    }
    for (text, message) in [
        ("targte = \"rax\"", "plan.toml: line 2: targte is no key of a plan; the nearest are target"),
        ("target = \"rxa\"", "plan.toml: line 2: invalid value 'rxa'"),
        ("target = \"registres\"", "the nearest are registers"),
        ("function = \"wrok\"", "plan.toml: line 2: --function wrok matches nothing"),
        ("count = 0", "line 2: invalid value '0'"),
        ("count = ", "plan.toml: line 2:"),
    ] {
        project.write("plan.toml", format!("command = [\"./tiny\"]\n{text}\n"));
        attempt(&project, "rows", "plan.toml").exited(2).says(message);
    }
    project.write("plan.toml", "count = 1");
    attempt(&project, "rows", "plan.toml").exited(2).says("the plan names no command");
    attempt(&project, "rows", "./tiny").exited(2).says("put -- before the command");
    attempt(&project, "rows", "--shard 4/3 -- ./tiny").exited(2).says("I from 1 to N");
    attempt(&project, "rows", "--exhaustive -- ./sort").exited(2).says("too many to try all");
    attempt(&project, "rows", "-- ./missing").exited(2).says("nothing to compare with");
    assert!(!project.path("rows").exists());
}

#[test]
fn no_file_is_lost_to_a_mistake() {
    let project = subjects();
    let source = project.read("sort.c");
    attempt(&project, "sort.c", "--count 1 -- ./tiny").exited(2).says("line 1: that is not a row");
    attempt(&project, "sort.c", "--restart --count 1 -- ./tiny").exited(2).says("line 1: that is not a row");
    assert_eq!(project.read("sort.c"), source);

    let rows = campaign(&project, "rows", "--count 3 -- ./tiny");
    attempt(&project, "rows", "--restart --function wrok -- ./tiny").exited(2);
    assert_eq!(super::rows(&project.read("rows")), rows);
    project.ringcov(&["inject", "--results", "rows", "--experiment", "4"]).exited(125).says("its last is 3");
    project
        .ringcov(&["inject", "--results", "rows", "--experiment", "1", "--", "./sort"])
        .exited(125)
        .says("another command");
}

#[test]
fn a_checkouts_configuration_runs_no_command() {
    let project = subjects();
    project.write("ringcov.toml", "classify = \"touch marker\"");
    attempt(&project, "rows", "--count 1 -- ./tiny").exited(2).says("only on the command line");
}
