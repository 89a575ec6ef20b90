//! Control registers, MSRs, the clock, and the instructions that would show the host.

use tracer::Gpr::*;
use tracer::Ring::User;

use crate::support::layout::vector::*;
use crate::support::layout::*;
use crate::support::{HOT, cause, each_way};

#[test]
fn invalid_values_are_refused() {
    each_way(|guest| {
        let refused = Some((GP, 0));
        for (register, value) in [
            (0, CR0 | 1 << 32),
            (0, CR0 & !1),
            (0, CR0 & !(1 << 31)),
            (0, CR0 | 1 << 29),
            (3, PAGE_TABLES | 1 << 63),
            (3, PAGE_TABLES | 1 << 45),
            (4, CR4 & !0x20),
            (4, CR4 | 1 << 12),
            (4, CR4 | 1 << 21),
        ] {
            assert_eq!(cause(guest.write_cr(register, value)), refused, "cr{register} {value:x}");
        }
        assert_eq!(cause(guest.write_cr(1, 0)), Some((UD, 0)));
        assert_eq!(cause(guest.kernel(&code!(; mov eax, 16 ; mov cr8, rax))), refused);
        for (number, value) in
            [(msr::EFER, EFER & !0x100), (msr::EFER, EFER | 2), (msr::LSTAR, 1 << 50), (0x1234, 0)]
        {
            assert_eq!(cause(guest.write_msr(number, value)), refused, "{number:x} {value:x}");
        }
        assert_eq!(cause(guest.read_msr(0x1234)), refused);
        // Machine checks exist, with no banks.
        assert_eq!([guest.read_msr(0x179), guest.read_msr(0x17a)], [Ok(0); 2]);
        assert_eq!([0, 1].map(|status| cause(guest.write_msr(0x17a, status))), [None, refused]);
        for components in [0, 5, 15] {
            let program = code!(; xor ecx, ecx ; xor edx, edx ; mov eax, components ; xsetbv);
            assert_eq!(cause(guest.kernel(&program)), refused);
        }
        guest.kernel(&code!(; mov rbx, cr0 ; mov rsi, cr3 ; mov rdi, cr4 ; xor ecx, ecx ; xgetbv)).unwrap();
        assert_eq!(
            [Rbx, Rsi, Rdi, Rax].map(|register| guest.get(register)),
            [CR0, PAGE_TABLES, CR4 | CR4_OSXSAVE, 7]
        );
    });
}

#[test]
fn the_time_stamp_counts_instructions() {
    each_way(|guest| {
        guest.write_msr(msr::TSC_AUX, 42).unwrap();
        let program = code!(
            ; mov ebp, HOT ; xor esi, esi
            ; again: ; rdtsc ; mov ebx, eax ; push rax ; pop rax ; rdtscp ; sub eax, ebx ; add esi, eax
            ; dec ebp ; jnz <again
        );
        guest.user(&program).unwrap();
        assert_eq!((guest.get(Rsi), guest.get(Rcx)), (4 * HOT as u64, 42));
        const TIME_STAMP_DISABLE: u64 = 4;
        guest.write_cr(4, CR4 | TIME_STAMP_DISABLE).unwrap();
        guest.enter(User, USER_CODE);
        assert_eq!(cause(guest.run()), Some((GP, 0)));
        guest.gprs()
    });
}

#[test]
fn random_numbers_and_cpuid_are_the_machines_own() {
    each_way(|guest| {
        guest.user(&code!(; rdrand r9 ; rdseed r15 ; pushfq ; pop rsi ; xor eax, eax ; cpuid)).unwrap();
        assert_eq!(guest.get(Rsi) & flag::ARITHMETIC, 1);
        assert_ne!(guest.get(R9), guest.get(R15));
        assert_eq!(guest.get(Rbx), u32::from_le_bytes(*b"Genu").into());
        guest.gprs()
    });
}

#[test]
fn ring_3_reaches_ports_by_iopl_or_the_bitmap() {
    const SCRATCH: i32 = 0x3ff;
    each_way(|guest| {
        let program = code!(; mov edx, SCRATCH ; mov al, 0x5a ; out dx, al ; xor eax, eax ; in al, dx);
        assert_eq!(cause(guest.user(&program)), Some((GP, 0)));
        guest.load(User, &program);
        guest.machine.set_rflags(0x3002);
        assert_eq!((guest.run(), guest.get(Rax)), (Ok(()), 0x5a));

        // A longer TSS, made available again, whose bitmap allows everything.
        guest.write(GDT + TSS_SELECTOR, &0x1ff_u16.to_le_bytes());
        guest.write(GDT + TSS_SELECTOR + 5, &[0x89]);
        guest.kernel(&code!(; mov eax, TSS_SELECTOR as i32 ; ltr ax)).unwrap();
        assert_eq!(guest.user(&program), Ok(()));
        guest.write(TSS + 0x68 + SCRATCH as u64 / 8, &[0x80]);
        assert_eq!(cause(guest.user(&program)), Some((GP, 0)));
    });
}

#[test]
fn misaligned_data_faults_when_ring_3_asks_for_it() {
    const ALIGNMENT_MASK: u64 = 1 << 18;
    const AC: u64 = 17;
    each_way(|guest| {
        guest.set(Rbx, USER_DATA);
        let program =
            code!(; push flag::ALIGNMENT_CHECK as i32 ; popfq ; mov eax, [rbx + 4] ; mov rax, [rbx + 4]);
        assert_eq!(guest.user(&program), Ok(()));
        guest.write_cr(0, CR0 | ALIGNMENT_MASK).unwrap();
        assert_eq!(guest.kernel(&program), Ok(()));
        let exception = guest.user(&program).unwrap_err();
        assert_eq!((exception.vector, exception.error, exception.ip), (AC, 0, USER_CODE + 9));
    });
}
