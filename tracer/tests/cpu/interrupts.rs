//! When interrupts are taken.

use tracer::Gpr::*;
use tracer::Ring::{Kernel, User};
use tracer::{Stop, VirtualAddress};

use crate::support::layout::*;
use crate::support::{END, Guest, each_way};

const VECTOR: u8 = 0x61;
const TO_SELF: i32 = 1 << 18 | VECTOR as i32;
const COMMAND: i32 = (APIC + apic::COMMAND) as i32;

fn end_interrupt(guest: &mut Guest) {
    guest.kernel(&code!(; mov DWORD [(APIC + apic::EOI) as i32], 0)).unwrap();
}

/// Arms the TSC deadline timer, and returns the deadline.
fn arm(guest: &mut Guest, delay: u64) -> u64 {
    const DEADLINE_MODE: i32 = 2 << 17;
    guest
        .kernel(&code!(; mov DWORD [(APIC + apic::TIMER) as i32], DEADLINE_MODE | i32::from(VECTOR)))
        .unwrap();
    let deadline = guest.machine.time() + delay;
    guest.write_msr(msr::TSC_DEADLINE, deadline).unwrap();
    deadline
}

#[test]
fn a_pending_interrupt_is_taken_as_soon_as_it_is_unmasked() {
    // Each counts in ebx the instructions that run once interrupts are enabled.
    let programs = [
        (code!(; mov DWORD [COMMAND], TO_SELF ; sti ; inc ebx ; inc ebx), 1),
        (code!(; mov DWORD [COMMAND], TO_SELF ; sti ; cli ; nop ; sti ; sti ; inc ebx), 0),
        (code!(; mov DWORD [COMMAND], TO_SELF ; sti ; hlt ; inc ebx), 0),
        (code!(; mov DWORD [COMMAND], TO_SELF ; push DWORD 0x202 ; popfq ; inc ebx), 0),
        (code!(; sti ; nop ; mov DWORD [COMMAND], TO_SELF ; inc ebx), 0),
        (
            code!(; mov eax, 15 ; mov cr8, rax ; sti ; mov DWORD [COMMAND], TO_SELF ; inc ebx ; mov cr8, rcx ; inc ebx),
            1,
        ),
    ];
    each_way(|guest| {
        for (number, (program, expected)) in programs.iter().enumerate() {
            guest.write(KERNEL_CODE + PAGE, program);
            for _ in 0..crate::support::HOT {
                guest.set(Rbx, 0);
                guest.set(Rcx, 0);
                guest.enter(Kernel, KERNEL_CODE + PAGE);
                let exception = guest.run().unwrap_err();
                assert_eq!(
                    (exception.vector, guest.get(Rbx)),
                    (VECTOR.into(), *expected),
                    "program {number}"
                );
                end_interrupt(guest);
            }
        }
        guest.harvest()
    });
}

#[test]
fn a_halted_cpu_waits_for_the_timer() {
    each_way(|guest| {
        let deadline = arm(guest, 1_000_000);
        guest.load(Kernel, &code!(; sti ; hlt));
        assert_eq!(guest.next_stop(u64::MAX), Stop::Idle { until: Some(deadline) });
        assert_eq!(guest.next_stop(u64::MAX), Stop::Idle { until: Some(deadline) });
        guest.machine.idle_until(deadline);
        assert_eq!(guest.next_stop(u64::MAX), Stop::Interrupt { vector: VECTOR });
        let frame = guest.get(Rsp);
        assert_eq!((guest.machine.time(), guest.word(frame)), (deadline, KERNEL_CODE + 2));
        guest.run().unwrap_err();
        assert_eq!(guest.next_stop(u64::MAX), Stop::InterruptReturn { frame: VirtualAddress(frame) });

        guest.load(Kernel, &code!(; hlt));
        assert_eq!(guest.next_stop(u64::MAX), Stop::Idle { until: None });
    });
}

#[test]
fn every_kind_of_endless_loop_is_interrupted_at_the_same_point() {
    let loops = [
        code!(; again: ; jmp <again),
        code!(; again: ; inc ebx ; jmp >on ; on: ; inc ebx ; jnz <again),
        code!(; lea rax, [>again] ; again: ; inc ebx ; jmp rax),
        code!(; again: ; lea rax, [<again] ; inc ebx ; push rax ; ret),
        code!(; again: ; pop rax ; inc ebx ; call <again),
        code!(; mov ecx, -1 ; again: ; inc ebx ; loop <again),
        code!(; again: ; inc ebx ; jmp >far ; .align 4096 ; far: ; pause ; jmp <again),
        code!(; again: ; xor eax, eax ; cpuid ; lea rdi, [rsp - 64] ; mov ecx, 9 ; rep stosb ; jmp <again),
    ];
    each_way(|guest| {
        let mut seen = Vec::new();
        for program in &loops {
            for delay in [50, 9_000, 9_001, 9_002] {
                let deadline = arm(guest, delay);
                guest.set(Rbx, 0);
                guest.load(User, program);
                guest.set(Rsp, USER_STACK - 8);
                guest.machine.set_rflags(2 | flag::INTERRUPT);
                assert_eq!(guest.next_stop(u64::MAX), Stop::Interrupt { vector: VECTOR });
                assert!((deadline..deadline + 8).contains(&guest.machine.time()), "{program:02x?}");
                seen.push((guest.machine.time(), guest.run(), guest.gprs()));
                end_interrupt(guest);
            }
        }
        (seen, guest.harvest())
    });
}

#[test]
fn a_loop_that_only_briefly_allows_interrupts_gets_them() {
    let windows = [
        code!(; sti ; nop ; cli),
        code!(; push DWORD 0x202 ; popfq ; cli),
        code!(; sti ; jmp >on ; on: ; cli),
    ];
    each_way(|guest| {
        let mut seen = Vec::new();
        for window in &windows {
            for delay in 9_000..9_008 {
                let deadline = arm(guest, delay);
                let window = &window[..window.len() - END.len()];
                guest.load(Kernel, &code!(; again: ; inc ebx ; .bytes window ; jmp <again));
                seen.push(guest.run().unwrap_err());
                assert!(guest.machine.time() < deadline + 30);
                end_interrupt(guest);
            }
        }
        (seen, guest.gprs(), guest.harvest())
    });
}
