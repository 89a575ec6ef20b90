//! Guests and files without end meet a limit, in bounded memory.

use crate::support::Project;

/// Runs a script in a guest of 128 MiB, which must come to its limit in less than `most` MiB of the host's.
#[track_caller]
fn flood(instructions: &str, script: &str, most: u64) -> Project {
    let project = Project::new();
    let words = ["run", "--memory", "128M", "--max-instructions", instructions, "--", "sh", "-c", script];
    let (output, peak) = project.measured(&words);
    output.exited(124);
    assert!(peak < most, "{peak} MiB");
    project
}

#[test]
fn endless_output_passes_through() {
    flood("200M", "cat /dev/zero", 400);
    flood("200M", "yes >/dev/console", 400);
}

#[test]
fn a_fork_bomb_stays_in_the_guest_and_is_counted() {
    let bomb = "echo -1000 >/proc/1/oom_score_adj; bomb() { bomb | bomb & }; bomb 2>/dev/null & sleep 1000";
    let project = flood("400M", bomb, 900);
    assert!(project.rows(&["ps"]).len() > 200);
}

#[test]
fn an_input_without_end_is_refused() {
    let project = Project::new();
    for words in ["run --config /dev/zero -- true", "campaign /dev/zero"] {
        let (output, peak) = project.measured(&words.split(' ').collect::<Vec<_>>());
        assert!(output.says("16 MiB").status != Some(0) && peak < 100, "{words}: {peak} MiB");
    }
}
