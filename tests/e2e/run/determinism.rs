//! Neither the host's load nor the state of any cache changes a count.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use super::{all_counts, assert_same_counts};
use crate::support::Project;

/// Processes that race, timers, randomness and files.
const WORK: &str = "\
    for n in 1 2 3; do head -c 100000 /dev/urandom | gzip | cksum & done
    sleep 0.01; date +%N >stamp; cat stamp; wait";

/// The command's output and all counts, the boot's among them.
fn observe(project: &Project, options: &[&str]) -> String {
    let output = project.sh(&[options, &["--clock", "2040-01-01"]].concat(), WORK).success();
    output.text() + &all_counts(project, "all")
}

#[test]
fn an_idle_and_a_busy_host_give_the_same_counts() {
    let project = Project::new();
    let idle = observe(&project, &[]);
    let done = AtomicBool::new(false);
    let busy = thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        let busy = scope.spawn(|| observe(&project, &[])).join();
        done.store(true, Ordering::Relaxed);
        busy.unwrap()
    });
    assert_same_counts(&idle, &busy);
}

#[test]
fn flushes_and_a_tiny_code_cache_change_no_count() {
    let project = Project::new();
    let usual = observe(&project, &[]);
    assert_same_counts(&usual, &observe(&project, &["--flush-seed", "1", "--no-snapshot"]));
    assert_same_counts(&usual, &observe(&project, &["--flush-seed", "2"]));
    assert_same_counts(&usual, &observe(&project, &["--code-cache", "1M"]));
}

#[test]
fn the_hosts_mmu_changes_no_count() {
    let project = Project::new();
    let without = observe(&project, &["--host-mmu", "never"]);
    assert_same_counts(&without, &observe(&project, &["--host-mmu", "always"]));
    assert_same_counts(&without, &observe(&project, &["--host-mmu", "always", "--flush-seed", "3"]));
}
