//! Recordings that cannot be replayed.

use std::fs;

use coverage_db::{Database, RunNumber};
use guest::kernels::Cache;
use guest::recording::Recording;
use guest::session::{Ending, NoProbe, Player, PlayerOptions};
use tracer::Budget;

use crate::support::Project;

#[test]
fn a_run_without_one_says_how_to_make_one() {
    let project = Project::new();
    project.run(&[], &["true"]).success();
    project
        .ringcov(&["replay"])
        .exited(125)
        .says("run 1 was not recorded; make a run with `ringcov run --record");
    project.ringcov(&["debug"]).exited(2).says("--record");
}

#[test]
fn a_damaged_one_is_refused_and_its_coverage_stays() {
    let project = Project::new();
    project.write("data", "a line\n".repeat(1000));
    project.run(&["--record"], &["cat", "data"]).success();
    assert_eq!(project.rows(&["runs"])[0]["recorded"], true);
    let files: Vec<_> =
        fs::read_dir(project.path(".ringcov/files")).unwrap().map(|entry| entry.unwrap().path()).collect();
    for start in ["ringcov recording 1\n", "a line\n"] {
        let path = files.iter().find(|path| fs::read(path).unwrap().starts_with(start.as_bytes())).unwrap();
        let sound = fs::read(path).unwrap();
        let flipped = [&sound[..sound.len() - 1], &[!sound[sound.len() - 1]]].concat();
        for (bytes, cause) in [
            (Some(&sound[..sound.len() / 2]), "cut short"),
            (Some(&flipped[..]), "changed"),
            (None, "is missing"),
        ] {
            bytes.map_or_else(|| fs::remove_file(path), |bytes| fs::write(path, bytes)).unwrap();
            assert_eq!(project.ringcov(&["replay"]).exited(125).says("is damaged").says(cause).text(), "");
            assert!(!project.rows(&["profile", "--by", "module"]).is_empty());
            project.ringcov(&["db", "check"]).says("a part of the recording of run 1");
        }
        fs::write(path, sound).unwrap();
    }
    project.ringcov(&["replay"]).success();
}

/// A changed vector register stands for what another maker's CPU would compute.
#[test]
fn a_replay_that_differs_stops_and_says_where() {
    let project = Project::new();
    project.run(&["--record"], &[&project.compile("replay/spin.c", &[])]).success();
    let (cache, no_signal) = (Cache::open(true).unwrap(), 0.into());
    let recording =
        Recording::open(&Database::open(&project.path(".ringcov")).unwrap(), RunNumber(1)).unwrap();
    let kernel = recording.kernel(&cache, &mut |_| {}).unwrap();
    let mut player = Player::new(&recording, &kernel, &PlayerOptions::default(), &no_signal).unwrap();
    let limit = recording.command_start().unwrap() + 30_000_000;
    player.run(&mut NoProbe, Budget::exactly_to(limit)).unwrap();
    player.scene().machine.vector_mut(15)[0] ^= 1;

    let Err(Ending::Failed(error)) = player.run_to_end(&mut NoProbe) else { panic!("it went on") };
    let message = error.to_string();
    let moments: Vec<u64> = message.split([' ', ',']).filter_map(|word| word.parse().ok()).collect();
    // The timer ticks 250 times a second.
    assert!(
        (25_000_000..=30_000_000).contains(&moments[0]) && (30_000_000..35_000_000).contains(&moments[1]),
        "{message}"
    );
    assert!(message.contains("rcpps"));
}
