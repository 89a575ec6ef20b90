//! What a client sees: limits, stops at addresses, labels, and tables of counts.

use fastrand::Rng;
use tracer::Gpr::*;
use tracer::Ring::User;
use tracer::{Budget, CodeLabel, PhysicalAddress, Stop, VirtualAddress};

use crate::oracle::{Arena, programs};
use crate::seeds;
use crate::support::layout::*;
use crate::support::{END, Guest, HOT, Way, each_way, rows};

/// Offset, count, taken and faults of each instruction in the first page of [`USER_CODE`].
fn user_counts(rows: &[(u64, tracer::InstructionCount)]) -> Vec<(u16, u64, Option<u64>, u64)> {
    let in_page = rows.iter().filter(|(address, _)| address & !(PAGE - 1) == USER_FRAMES);
    in_page.map(|(_, row)| (row.offset, row.count, row.taken, row.faults)).collect()
}

#[test]
fn counts_are_those_of_the_program() {
    each_way(|guest| {
        let program = code!(
            ; mov ebp, 1000                         // 0
            ; again: ; test ebp, 3                  // 5
            ; jz BYTE >skip                         // 11
            ; mov ecx, 5 ; rep stosb                // 13, 18
            ; skip: ; dec ebp ; jnz BYTE <again     // 20, 22
            ; mov eax, [rbp]                        // 24
        );
        guest.set(Rdi, USER_DATA);
        guest.user(&program).unwrap_err();
        guest.run().unwrap_err();
        guest.map(0, FRAMES | pte::ALL);
        guest.run().unwrap();
        let rows = guest.harvest();
        let expected = [
            (0, 1, None, 0),
            (5, 1000, None, 0),
            (11, 1000, Some(250), 0),
            (13, 750, None, 0),
            (18, 750, None, 0),
            (20, 1000, None, 0),
            (22, 1000, Some(999), 0),
            (24, 1, None, 2),
            (27, 1, None, 0),
        ];
        assert_eq!(user_counts(&rows), expected);
        assert_eq!(rows.iter().map(|(_, row)| row.count).sum::<u64>(), guest.machine.instructions());
        assert_eq!(guest.harvest(), []);
    });
}

#[test]
fn rewritten_code_has_a_row_for_each_version() {
    each_way(|guest| {
        for program in [code!(; inc eax), code!(; dec eax), code!(; inc eax)] {
            guest.user(&program).unwrap();
        }
        let rows = guest.harvest().into_iter().filter(|&(address, _)| address == USER_FRAMES);
        let versions: Vec<_> = rows.map(|(_, row)| (row.bytes.as_slice().to_vec(), row.count)).collect();
        assert_eq!(versions, [(vec![0xff, 0xc0], 2), (vec![0xff, 0xc8], 1)]);
    });
}

#[test]
fn limits_and_changes_of_table_are_exact_anywhere() {
    let mut arenas = [Way::Stepped, Way::Translated].map(|way| Arena::new(way, 0));
    for seed in seeds(30) {
        let case = programs::case(&mut Rng::with_seed(seed), i32::MAX);
        let [stepped, translated] = arenas.each_mut().map(|arena| {
            let mut rng = Rng::with_seed(seed);
            arena.load_code(&case);
            arena.load_state(&case);
            let guest = &mut arena.guest;
            let home = guest.machine.table();
            let tables = [(); 3].map(|()| guest.machine.new_table());
            let mut seen = Vec::new();
            for _ in 0..12 {
                guest.machine.select_table(tables[rng.usize(..3)]);
                let distance = if rng.bool() { rng.u64(..20) } else { rng.u64(..20_000) };
                let limit = guest.machine.instructions() + distance;
                while guest.run_until(limit) != Stop::Limit {
                    let next = case.instruction_at(guest.word(guest.get(Rsp) + 24)).unwrap().next_ip();
                    guest.return_to(next);
                }
                assert_eq!(guest.machine.instructions(), limit);
                let counts =
                    if rng.bool() { rows(&guest.machine.harvest(tables[rng.usize(..3)])) } else { vec![] };
                seen.push((guest.machine.ip(), guest.machine.rflags(), guest.gprs(), counts));
            }
            guest.machine.select_table(home);
            (seen, tables.map(|table| rows(&guest.machine.finish_table(table))))
        });
        assert!(translated == stepped, "seed {seed}");
    }
}

#[test]
fn a_stop_at_an_address_comes_before_each_attempt() {
    each_way(|guest| {
        let program = code!(
            ; mov ecx, HOT                          // 0
            ; again: ; call >function               // 5
            ; inc ebx ; dec ecx ; jnz BYTE <again   // 10, 12, 14
            ; .bytes END                            // 16
            ; function: ; nop ; ret                 // 26, 27
        );
        guest.user(&program).unwrap();
        for offset in [5, 10, 12, 14, 26, 27] {
            let address = PhysicalAddress(USER_FRAMES + offset);
            guest.jump(USER_CODE);
            guest.set(Rbx, 0);
            guest.machine.stop_at(address);
            for round in 0..HOT as u64 - 1 {
                assert_eq!(guest.run_to_stop(), Stop::Address(address));
                let done = round + u64::from(matches!(offset, 12 | 14));
                assert_eq!((guest.machine.ip().0, guest.get(Rbx)), (USER_CODE + offset, done));
            }
            guest.machine.remove_stop(address);
            guest.run().unwrap();
        }
        let counts = guest.harvest();

        guest.load(User, &code!(; nop ; mov eax, [0]));
        guest.machine.stop_at(PhysicalAddress(USER_FRAMES + 1));
        for _ in 0..3 {
            assert_eq!(guest.run_to_stop(), Stop::Address(PhysicalAddress(USER_FRAMES + 1)));
            guest.run().unwrap_err();
        }
        counts
    });
}

#[test]
fn a_fault_on_fetch_and_a_write_to_cr3_are_announced() {
    each_way(|guest| {
        guest.load(User, &code!(; mov eax, 0x5000 ; jmp rax));
        assert_eq!(guest.next_stop(u64::MAX), Stop::FetchFault { ip: VirtualAddress(0x5000) });
        assert_eq!(guest.run().unwrap_err().cr2, 0x5000);
        guest.machine.stop_on_cr3_writes(true);
        guest.load(tracer::Ring::Kernel, &code!(; mov rax, cr3 ; mov cr3, rax));
        assert_eq!((guest.run_to_stop(), guest.machine.ip().0), (Stop::Cr3Written, KERNEL_CODE + 6));
        guest.harvest()
    });
}

#[test]
fn a_page_is_labelled_anew_after_its_code_is_written() {
    let mut guest = Guest::new(Way::Translated);
    let budget = Budget::UNBOUNDED;
    let new_code = Stop::NewCode { ip: VirtualAddress(USER_CODE), physical: PhysicalAddress(USER_FRAMES) };
    for label in [1 << 40, 2 << 40] {
        guest.load(User, &code!(; nop));
        assert_eq!(guest.machine.run(budget), new_code);
        guest.machine.label_code(CodeLabel(label));
        assert_eq!(guest.machine.run(budget), Stop::HostCall);
        guest.jump(USER_CODE);
        assert_eq!(guest.machine.run(budget), Stop::HostCall);
    }
    let labelled = guest.harvest().into_iter().filter(|(address, _)| *address >= 1 << 40);
    let counts: Vec<_> = labelled.map(|(address, row)| (address, row.count)).collect();
    assert_eq!(counts, [(1 << 40, 2), (1 << 40 | 1, 2), (2 << 40, 2), (2 << 40 | 1, 2)]);
}
