//! Code that is logged does what it does otherwise, and its log is that of stepping.

use fastrand::Rng;
use tracer::{Detail, Ring};

use crate::oracle::{Arena, Case, forms, programs, single};
use crate::seeds;
use crate::support::{HOT, Logbook, WAYS, Way};

const EVERYTHING: Detail =
    Detail { accesses: true, physical: true, values: true, address_registers: true, operand_registers: true };

fn logged(way: Way, detail: Detail) -> Arena {
    let mut arena = Arena::new(way, 13);
    arena.guest.logbook = Some(Logbook::start(&mut arena.guest.machine, detail));
    arena
}

/// With counts from the first.
fn take_entries(arena: &mut Arena) -> Vec<(u64, u64, u64)> {
    let entries = std::mem::take(&mut arena.guest.logbook.as_mut().unwrap().entries);
    entries.iter().map(|&(count, ip, hash)| (count - entries[0].0, ip, hash)).collect()
}

#[track_caller]
fn assert_same_log(case: &Case, got: &[(u64, u64, u64)], stepped: &[(u64, u64, u64)], what: &str) {
    if let Some((got, stepped)) = got.iter().zip(stepped).find(|(a, b)| a != b) {
        panic!(
            "{what}: {got:x?}, not {stepped:x?}, at {:?}",
            case.instruction_at(stepped.1).map(|it| it.to_string())
        );
    }
    assert_eq!(got.len(), stepped.len(), "{what}");
}

#[test]
fn programs_with_interrupts() {
    for detail in [EVERYTHING, Detail { accesses: true, ..Detail::default() }, Detail::default()] {
        let (mut plain, mut arenas) = (Arena::new(Way::Translated, 13), WAYS.map(|way| logged(way, detail)));
        for seed in seeds(12) {
            let mut rng = Rng::with_seed(seed + 1000);
            let (case, period) = (programs::case(&mut rng, HOT), rng.i32(100..20_000));
            let run = |arena: &mut Arena| {
                arena.ring = if seed % 3 == 0 { Ring::Kernel } else { Ring::User };
                arena.guest.retry_host_mmu();
                arena.guest.start_timer(period);
                arena.load_code(&case);
                let before = arena.guest.machine.instructions();
                (arena.run(&case), arena.guest.machine.instructions() - before)
            };
            let (expected, mut stepped) = (run(&mut plain), None);
            for arena in &mut arenas {
                let (outcome, what) = (run(arena), format!("seed {seed}, {:?}, {detail:?}", arena.guest.way));
                assert!(outcome == expected, "{what}:\n{}", outcome.0.differences(&expected.0));
                let entries = take_entries(arena);
                assert!(entries.len() as u64 >= expected.1, "{what}");
                assert_same_log(&case, &entries, stepped.get_or_insert_with(|| entries.clone()), &what);
            }
        }
    }
}

#[test]
fn every_form() {
    let mut arenas = [Way::Translated, Way::Windowed].map(|way| logged(way, EVERYTHING));
    let forms = [64, 32].map(|bits| forms::comparable_forms(bits).into_iter().map(move |form| (form, bits)));
    for (number, (form, bits)) in (0..).zip(forms.into_iter().flatten()) {
        for seed in seeds(if bits == 64 { 6 } else { 2 }) {
            let (case, arena) = (
                single::case(&mut Rng::with_seed(seed << 16 | form as u64), form, bits),
                &mut arenas[seed as usize % 2],
            );
            arena.prepare_windows(&case);
            arena.load_code(&case);
            let run = |arena: &mut Arena| {
                arena.guest.enter(Ring::User, case.registers.ip);
                arena.load_state(&case);
                take_entries(arena);
                // The code around it uses the registers that it has left.
                let outcome = arena.run(&case);
                let own =
                    take_entries(arena).into_iter().filter(|entry| case.instruction_at(entry.1).is_some());
                (outcome, own.collect::<Vec<_>>())
            };
            let way = std::mem::replace(&mut arena.guest.way, Way::Stepped);
            let (expected, stepped) = run(arena);
            arena.guest.way = way;
            if seed == 0 && number % 4 == 0 {
                arena.warm_up(&case);
            }
            let ((outcome, entries), what) = (run(arena), format!("{form:?}, seed {seed}"));
            assert!(outcome == expected, "{what}:\n{}", outcome.differences(&expected));
            assert_same_log(&case, &entries, &stepped, &what);
        }
    }
}
