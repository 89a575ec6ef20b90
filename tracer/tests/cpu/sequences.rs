//! Random programs that run until they are hot: against the host CPU, and in every way against stepping.

use fastrand::Rng;
use iced_x86::Decoder;
use tracer::Ring;

use crate::oracle::{ARENAS, Arena, Case, Outcome, programs, run_on_host};
use crate::seeds;
use crate::support::layout::*;
use crate::support::{HOT, WAYS, Way};

fn ring_for(seed: u64) -> Ring {
    if seed.is_multiple_of(3) { Ring::Kernel } else { Ring::User }
}

#[track_caller]
fn assert_same(case: &Case, got: &Outcome, expected: &Outcome, what: &str) {
    if got != expected {
        for instruction in Decoder::with_ip(64, &case.code, case.registers.ip, 0) {
            println!("{:x}  {instruction}", instruction.ip());
        }
        panic!("{what}:\n{}", got.differences(expected));
    }
}

#[test]
fn programs_give_the_hosts_result() {
    let mut arenas =
        [Way::Translated, Way::Windowed, Way::Flushed, Way::Cramped].map(|way| Arena::new(way, 7));
    let mut runs_by_addressing = [0; 3];
    for seed in seeds(1000) {
        let mut case = programs::case(&mut Rng::with_seed(seed), 2 * HOT);
        let ways = match seed % 12 {
            0 | 1 => &mut arenas[..],
            _ if ring_for(seed) == Ring::User => &mut arenas[..2],
            _ => &mut arenas[..1],
        };
        for arena in &mut *ways {
            arena.ring = ring_for(seed);
            arena.load_code(&case);
        }
        // The second run finds the code translated, but for another address.
        for run in 0..2 {
            let host = run_on_host(&case).portable();
            for arena in &mut *ways {
                let what = format!("seed {seed}, run {run}, {:?}", arena.guest.way);
                arena.prepare_windows(&case);
                assert_same(&case, &arena.run(&case).portable(), &host, &what);
                runs_by_addressing[arena.guest.machine.addressing() as usize] += 1;
                arena.guest.harvest();
            }
            case.registers.ip ^= ARENAS[0] ^ ARENAS[1];
        }
    }
    assert!(runs_by_addressing.iter().all(|&runs| runs > 50), "{runs_by_addressing:?}");
}

#[test]
fn interrupts_and_counts_are_those_of_stepping() {
    let mut arenas = WAYS.map(|way| Arena::new(way, 11));
    for seed in seeds(60) {
        let mut rng = Rng::with_seed(!seed);
        let case = programs::case(&mut rng, HOT);
        let period = rng.i32(100..20_000);
        let host = run_on_host(&case).portable();
        let results = arenas.each_mut().map(|arena| {
            arena.ring = ring_for(seed);
            arena.guest.retry_host_mmu();
            arena.guest.start_timer(period);
            arena.load_code(&case);
            let outcome = arena.run(&case);
            let clock = (arena.guest.machine.instructions(), arena.guest.words::<2>(TICKS));
            (outcome, clock, arena.guest.harvest())
        });
        let (stepped, stepped_clock, stepped_counts) = &results[0];
        assert_same(&case, &stepped.clone().portable(), &host, &format!("seed {seed}, stepped"));
        for (way, (outcome, clock, counts)) in WAYS.iter().zip(&results) {
            assert_same(&case, outcome, stepped, &format!("seed {seed}, {way:?}"));
            assert_eq!(clock, stepped_clock, "seed {seed}, {way:?}");
            for (row, stepped_row) in counts.iter().zip(stepped_counts) {
                assert_eq!(row, stepped_row, "seed {seed}, {way:?}");
            }
            assert_eq!(counts.len(), stepped_counts.len(), "seed {seed}, {way:?}");
        }
    }
    assert!(arenas[0].guest.word(TICKS) > 100);
}
