//! Delivery of exceptions and the way back, as in chapter 6 of volume 3 of Intel's manual.

use tracer::Gpr::*;
use tracer::Ring::{Kernel, User};
use tracer::{CpuModel, Stop};

use crate::support::layout::flag::*;
use crate::support::layout::vector::*;
use crate::support::layout::*;
use crate::support::{END, Exception, Guest, HOT, INTERRUPT_GATE, Way, cause, each_way};

const TRAP_GATE: u8 = 0x8f;
const FOR_RING_3: u8 = 0x60;
const ABSENT_GATE: u8 = 0x0e;
/// The words that the CPU and the handler have pushed by the time of its report.
const FRAME_BYTES: u64 = 64;

#[test]
fn a_fault_in_ring_3_switches_stacks_and_saves_the_state() {
    each_way(|guest| {
        guest.load(User, &code!(; stc ; std ; ud2));
        guest.machine.set_rflags(2 | INTERRUPT | NESTED_TASK);
        let flags = 3 | INTERRUPT | NESTED_TASK | DIRECTION | RESUME;
        let (ip, sp) = (USER_CODE + 2, USER_STACK);
        assert_eq!(
            guest.run(),
            Err(Exception { cr2: 0, vector: UD, error: 0, ip, cs: USER_CS, flags, sp, ss: USER_SS })
        );
        assert_eq!((guest.machine.ring(), guest.get(Rsp)), (Kernel, RING_0_STACK - FRAME_BYTES));
        assert_eq!(guest.machine.rflags(), 3 | DIRECTION);
        guest.return_to(ip + 2);
        guest.run().unwrap();
        assert_eq!(
            (guest.machine.ring(), guest.get(Rsp), guest.machine.rflags()),
            (User, sp, flags & !RESUME)
        );
    });
}

#[test]
fn ring_0_keeps_its_stack_unless_the_gate_names_one() {
    each_way(|guest| {
        let exception = guest.kernel(&code!(; push rax ; int3)).unwrap_err();
        assert_eq!((exception.vector, exception.ip, exception.flags), (BP, KERNEL_CODE + 2, 2));
        assert_eq!((exception.sp, exception.ss), (KERNEL_STACK - 8, KERNEL_SS));
        assert_eq!(guest.get(Rsp), KERNEL_STACK - 16 - FRAME_BYTES);

        guest.set_gate(BP, TRAP_GATE, 1);
        guest.kernel(&code!(; sti ; int3)).unwrap_err();
        assert_eq!((guest.get(Rsp), guest.machine.rflags()), (INTERRUPT_STACK - FRAME_BYTES, 2 | INTERRUPT));
    });
}

#[test]
fn software_interrupts_need_the_gates_permission() {
    each_way(|guest| {
        let exception = guest.user(&code!(; int 0x40)).unwrap_err();
        assert_eq!((exception.vector, exception.error, exception.ip), (GP, 0x40 * 8 + 2, USER_CODE));
        assert_eq!(cause(guest.user(&code!(; int3))), Some((GP, BP * 8 + 2)));
        assert_eq!(cause(guest.user(&code!(; .bytes [0xf1]))), Some((DB, 0)));

        guest.set_gate(0x40, INTERRUPT_GATE | FOR_RING_3, 0);
        let exception = guest.user(&code!(; int 0x40)).unwrap_err();
        assert_eq!((exception.vector, exception.ip), (0x40, USER_CODE + 2));
        guest.set_gate(0x40, ABSENT_GATE | FOR_RING_3, 0);
        let exception = guest.user(&code!(; int 0x40)).unwrap_err();
        assert_eq!((exception.vector, exception.error, exception.ip), (NP, 0x40 * 8 + 2, USER_CODE));
        guest.set_gate(0x40, 0x8c, 0);
        assert_eq!(cause(guest.kernel(&code!(; int 0x40))), Some((GP, 0x40 * 8 + 2)));
        guest.harvest()
    });
}

#[test]
fn a_fault_during_delivery_is_handled_in_turn_or_doubles() {
    each_way(|guest| {
        guest.set_gate(DF, INTERRUPT_GATE, 1);
        guest.set_gate(UD, ABSENT_GATE, 0);
        assert_eq!(cause(guest.kernel(&code!(; ud2))), Some((NP, UD * 8 + 3)));
        guest.set_gate(DE, ABSENT_GATE, 0);
        assert_eq!(cause(guest.kernel(&code!(; xor ecx, ecx ; div ecx))), Some((DF, 0)));

        let overflow = code!(; mov esp, 0x10_0000 ; push rax);
        let exception = guest.kernel(&overflow).unwrap_err();
        assert_eq!((exception.vector, exception.error, exception.sp), (DF, 0, 0x10_0000));
        guest.set_gate(DF, INTERRUPT_GATE, 0);
        guest.load(Kernel, &overflow);
        assert_eq!(guest.run_to_stop(), Stop::TripleFault { ip: tracer::VirtualAddress(KERNEL_CODE + 5) });
    });
}

#[test]
fn a_handler_that_faults_for_ever_does_not_hang_the_machine() {
    for handler in [KERNEL_CODE, 0x1000] {
        each_way(|guest| {
            guest.load(Kernel, &code!(; mov eax, [0]));
            guest.set_handler(PF, handler, INTERRUPT_GATE, 1);
            assert_eq!(guest.run_to_stop(), Stop::Livelock { ip: tracer::VirtualAddress(handler) });
        });
    }
}

#[test]
fn iret_checks_its_frame() {
    each_way(|guest| {
        let mut iret = |ring, frame: [u64; 5]| {
            guest.write(USER_DATA, frame.map(u64::to_le_bytes).as_flattened());
            guest.write(USER_CODE + PAGE, &END);
            guest.set(Rbx, USER_DATA);
            guest.set_gate(GP, INTERRUPT_GATE, 1);
            let result = guest.run_in(ring, &code!(; mov rsp, rbx ; iretq));
            assert!(result.err().is_none_or(|exception| exception.sp == USER_DATA), "{result:x?}");
            (cause(result), guest.machine.rflags())
        };
        let ip = USER_CODE + PAGE;
        assert_eq!(iret(Kernel, [1 << 47, USER_CS, 2, 0, USER_SS]).0, Some((GP, 0)));
        assert_eq!(iret(Kernel, [ip, 0, 2, 0, USER_SS]).0, Some((GP, 0)));
        assert_eq!(iret(Kernel, [ip, USER_SS, 2, 0, USER_SS]).0, Some((GP, USER_SS & !3)));
        assert_eq!(iret(Kernel, [ip, 0x1003, 2, 0, USER_SS]).0, Some((GP, 0x1000)));
        assert_eq!(iret(Kernel, [ip, USER_CS, 2, 0, 3]).0, Some((GP, 0)));
        assert_eq!(iret(Kernel, [ip, USER_CS, 2, 0, KERNEL_SS]).0, Some((GP, KERNEL_SS)));
        assert_eq!(iret(Kernel, [ip, KERNEL_CS, 2, 0, 0]), (None, 2));
        assert_eq!(iret(User, [ip, KERNEL_CS, 2, 0, KERNEL_SS]).0, Some((GP, KERNEL_CS)));
        // Ring 3 can change neither IF nor IOPL, and nobody the reserved bits or VM.
        assert_eq!(iret(User, [ip, USER_CS, 0x3202 | ARITHMETIC, 0, USER_SS]), (None, 2 | ARITHMETIC));
        assert_eq!(iret(Kernel, [ip, USER_CS, 0xffc2_b228, 0, USER_SS]), (None, 0x3202));
        let nested = code!(; push NESTED_TASK as i32 ; popfq ; iretq);
        assert_eq!(cause(guest.user(&nested)), Some((GP, 0)));
    });
}

#[test]
fn only_a_pc_has_syscall_in_compatibility_mode() {
    for pc in [None, Some(tracer::devices::PcConfig { memory: MEMORY })] {
        let mut config = tracer::MachineConfig::new(MEMORY, tracer::CpuModel::V2);
        config.devices.pc = pc;
        let mut guest = Guest::from_config(Way::Translated, config, 0);
        guest.write_msr(msr::STAR, 0x23 << 48 | KERNEL_CS << 32).unwrap();
        guest.write_msr(msr::CSTAR, KERNEL_CODE + PAGE).unwrap();
        guest.write(KERNEL_CODE + PAGE, &code!(; mov rsp, QWORD KERNEL_STACK as i64 ; ud2));
        guest.map(PAGE, USER_FRAMES | pte::ALL);
        guest.write(PAGE, &code!(; syscall));
        guest.enter_as(32, User, PAGE);
        let exception = guest.run().unwrap_err();
        let place = if pc.is_some() { (KERNEL_CS, KERNEL_CODE + PAGE + 10) } else { (USER_CS_32, PAGE) };
        assert_eq!((exception.vector, (exception.cs, exception.ip)), (UD, place));
    }
}

#[test]
fn syscall_and_sysret_switch_rings() {
    each_way(|guest| {
        guest.write_msr(msr::STAR, 0x23 << 48 | KERNEL_CS << 32).unwrap();
        guest.write_msr(msr::LSTAR, KERNEL_CODE + PAGE).unwrap();
        guest.write_msr(msr::FMASK, INTERRUPT | DIRECTION | 0x801).unwrap();
        guest.write_msr(msr::KERNEL_GS_BASE, KERNEL_DATA).unwrap();
        let entry = code!(
            ; pushfq ; pop rbx ; swapgs ; gs inc QWORD [0] ; swapgs ; mov esi, cs ; mov edi, ss ; .bytes [0x48, 0x0f, 0x07]
        );
        guest.write(KERNEL_CODE + PAGE, &entry);
        let program = code!(
            ; mov ebp, HOT ; again: ; push DWORD 0xcd5 ; popfq ; syscall ; pushfq ; pop rdx ; dec ebp ; jnz <again
            ; mov r8d, cs ; mov r9d, ss
        );
        guest.load(User, &program);
        guest.machine.set_rflags(2 | INTERRUPT);
        guest.run().unwrap();
        assert_eq!(guest.word(KERNEL_DATA), HOT as u64);
        assert_eq!(
            [Rbx, Rdx, R11, Rcx].map(|register| guest.get(register)),
            [0xd6, 0xed7, 0xed7, USER_CODE + 13]
        );
        assert_eq!(
            [Rsi, Rdi, R8, R9].map(|register| guest.get(register)),
            [KERNEL_CS, KERNEL_SS, USER_CS, USER_SS]
        );

        let sysret = code!(; .bytes [0x48, 0x0f, 0x07]);
        assert_eq!(cause(guest.user(&sysret)), Some((GP, 0)));
        guest.set(Rcx, 1 << 47);
        let exception = guest.kernel(&sysret).unwrap_err();
        assert_eq!((exception.vector, exception.cs), (GP, KERNEL_CS));
        guest.write_msr(msr::EFER, EFER & !1).unwrap();
        assert_eq!(cause(guest.user(&code!(; syscall))), Some((UD, 0)));
        guest.harvest()
    });
}

#[test]
fn invalid_encodings_fault() {
    let invalid: [&[u8]; 9] = [
        &[0xf0, 0x01, 0xc0],                   // lock with a register
        &[0xf0, 0x8b, 0x03],                   // lock mov
        &[0x8d, 0xc0],                         // lea of a register
        &[0x8e, 0xc8],                         // mov cs
        &[0x66, 0xc5, 0xf8, 0x77],             // a prefix before VEX
        &[0x66, 0x0f, 0x38, 0xf6, 0xc1],       // adcx
        &[0x66, 0x0f, 0x38, 0xdc, 0xc1],       // aesenc
        &[0x62, 0xf1, 0x7c, 0x48, 0x58, 0xc0], // vaddps zmm
        &[0x0f, 0x01, 0xc1],                   // vmcall
    ];
    each_way(|guest| {
        for bytes in invalid {
            let exception = guest.kernel(&code!(; nop ; .bytes bytes)).unwrap_err();
            assert_eq!((exception.vector, exception.ip), (UD, KERNEL_CODE + 1), "{bytes:02x?}");
        }
        assert_eq!(guest.user(&code!(; .bytes [0x66; 14] ; nop)), Ok(()));
        assert_eq!(cause(guest.user(&code!(; .bytes [0x66; 15] ; nop))), Some((GP, 0)));
    });
}

#[test]
fn v2_lacks_what_v3_adds() {
    let mut guest = Guest::with(Way::Translated, CpuModel::V2, 0);
    for program in
        [code!(; vzeroupper), code!(; andn eax, eax, eax), code!(; xgetbv), code!(; movbe eax, [rsp])]
    {
        assert_eq!(cause(guest.user(&program)), Some((UD, 0)));
    }
    guest.user(&code!(; mov ecx, 16 ; lzcnt eax, ecx)).unwrap();
    assert_eq!(guest.get(Rax), 4);
    assert_eq!(cause(guest.write_cr(4, CR4 | CR4_OSXSAVE)), Some((GP, 0)));
}

#[test]
fn control_registers_disable_hot_floating_point_code() {
    const EM: u64 = 4;
    const TS: u64 = 8;
    const MP: u64 = 2;
    let cr4 = CR4 | CR4_OSXSAVE;
    let units = [
        code!(; fnop),
        code!(; fwait),
        code!(; emms),
        code!(; xorps xmm0, xmm0),
        code!(; vzeroall),
        code!(; fxsave [rbx]),
    ];
    let settings = [
        (CR0 | TS, cr4, [Some(NM); 6]),
        (CR0 & !MP | TS, cr4, [Some(NM), None, Some(NM), Some(NM), Some(NM), Some(NM)]),
        (CR0 | EM, cr4, [Some(NM), None, Some(UD), Some(UD), None, Some(NM)]),
        (CR0, cr4 & !0x200, [None, None, None, Some(UD), None, None]),
        (CR0, CR4, [None, None, None, None, Some(UD), None]),
    ];
    each_way(|guest| {
        guest.set(Rbx, USER_DATA);
        for (number, unit) in units.iter().enumerate() {
            let body = &unit[..unit.len() - END.len()];
            guest.write(USER_CODE, &code!(; mov ecx, HOT ; again: ; .bytes body ; dec ecx ; jnz <again));
            for (cr0, cr4, expected) in [(CR0, cr4, [None; 6])].into_iter().chain(settings) {
                guest.write_cr(0, cr0).unwrap();
                guest.write_cr(4, cr4).unwrap();
                guest.enter(User, USER_CODE);
                let vector = guest.run().err().map(|exception| exception.vector);
                assert_eq!(vector, expected[number], "{body:02x?} {cr0:x} {cr4:x}");
            }
        }
    });
}

#[test]
fn the_x87_remembers_the_guests_last_instruction() {
    each_way(|guest| {
        guest.set(Rbx, USER_DATA);
        let program = code!(
            ; mov ecx, HOT ; again: ; fld1 ; fstp st0 ; fnstcw [rbx] ; dec ecx ; jnz <again
            ; fxsave64 [rbx] ; fnstenv [rbx + 512] ; fninit ; fxsave64 [rbx + 1024]
        );
        guest.user(&program).unwrap();
        assert_eq!(guest.words(USER_DATA + 8), [USER_CODE + 7, 0]);
        assert_eq!(guest.word(USER_DATA + 512 + 12), 7);
        assert_eq!(guest.words(USER_DATA + 1024 + 8), [0, 0]);
    });
}
