//! `ringcov.toml`.

use super::choice_runs;
use crate::support::Project;

#[test]
fn the_file_supplies_what_the_command_line_lacks() {
    let project = choice_runs(&["pears"]);
    let text = "\u{feff}module = ['choice']\r\nfail-under-lines = 10\r\n\r\n[report]\r\nfail_under_lines = 60.5\r\n\
                [run]\r\nname = 'usual'\r\nlcov = 'run.info'\r\n[db.export]\r\noutput = 'all.ringcov'\r\nno-kernel = true\r\n";
    project.write("ringcov.toml", text);
    project.ringcov(&["report"]).exited(1).says("8 of 16 lines ran (50%), which is under 60.5%");
    project.ringcov(&["report", "--fail-under-lines", "50"]).success();
    assert!(project.rows(&["profile", "--by", "module", "--no-config"]).len() > 1);
    assert_eq!(project.rows(&["profile", "--by", "module"]).len(), 1);

    // What follows the command is the command's.
    project.run(&[], &["./choice", "apples", "--no-config", "--name", "other"]).success();
    assert!(project.read("run.info").contains("LH:7"));
    assert_eq!(project.rows(&["runs"])[1]["name"], "usual");
    project.ringcov(&["db", "export"]).success().says("2 runs to all.ringcov");
}

#[test]
fn a_mistake_in_the_file_is_named() {
    let project = Project::new();
    for (text, complaint) in [
        ("modules = 'a'", "modules is no option"),
        ("[report]\nmemory = '1G'", "report.memory is no option"),
        ("[reports]", "[reports] is no command"),
        ("offline = 'yes'", "offline takes true or false"),
        ("lcov = ['a', 'b']", "lcov takes a string or a number"),
        ("\nlcov = a.info", "other.toml: line 2"),
        ("write = '.'", "only on the command line"),
        ("ring = 'outer'", "other.toml added --ring=outer"),
    ] {
        project.write("other.toml", text);
        project.ringcov(&["report", "--config", "other.toml"]).exited(2).says(complaint);
    }
    project.ringcov(&["report", "--config", "gone.toml"]).exited(2).says("cannot read gone.toml");
}
