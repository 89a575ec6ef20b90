//! What is left of segments in 64-bit mode.

use tracer::Gpr::*;

use crate::support::layout::vector::*;
use crate::support::layout::*;
use crate::support::{cause, each_way};

const ZF: u64 = 0x40;
const SPARE: u64 = 0x50;
// The assembler gets these wrong.
const MOV_ES_AX: [u8; 2] = [0x8e, 0xc0];
const MOV_SS_AX: [u8; 2] = [0x8e, 0xd0];
const MOV_DS_AX: [u8; 2] = [0x8e, 0xd8];
const MOV_FS_AX: [u8; 2] = [0x8e, 0xe0];

#[test]
fn loading_a_segment_checks_its_descriptor() {
    each_way(|guest| {
        guest.write_word(GDT + SPARE, 0x00cf_7300_0000_ffff);
        let mut load = |selector: u64, program: &[u8]| {
            guest.set(Rax, selector);
            cause(guest.user(program))
        };
        let (data, stack) = (code!(; .bytes MOV_DS_AX), code!(; .bytes MOV_SS_AX));
        assert_eq!([0, 3, USER_SS, USER_CS].map(|selector| load(selector, &data)), [None; 4]);
        for selector in [KERNEL_SS, TSS_SELECTOR, 0x80, 0x0c] {
            assert_eq!(load(selector | 3, &data), Some((GP, selector)));
        }
        assert_eq!(load(SPARE | 3, &data), Some((NP, SPARE)));
        assert_eq!(load(USER_SS, &stack), None);
        assert_eq!(load(3, &stack), Some((GP, 0)));
        assert_eq!(load(USER_CS, &stack), Some((GP, USER_CS & !3)));
        assert_eq!(load(USER_SS & !3, &stack), Some((GP, USER_SS & !3)));
        assert_eq!(load(SPARE | 3, &stack), Some((SS, SPARE)));
    });
}

#[test]
fn fs_and_gs_take_their_base_from_a_descriptor() {
    each_way(|guest| {
        guest.write_word(GDT + SPARE, 0x12cf_f234_5678_ffff);
        let program = code!(
            ; mov eax, SPARE as i32 | 3 ; .bytes MOV_FS_AX ; rdfsbase rbx ; push fs ; pop gs ; rdgsbase rcx ; mov edx, gs
            ; xor eax, eax ; .bytes MOV_FS_AX ; rdfsbase rsi
        );
        guest.user(&program).unwrap();
        assert_eq!(
            [Rbx, Rcx, Rdx, Rsi].map(|register| guest.get(register)),
            [0x1234_5678, 0x1234_5678, SPARE | 3, 0]
        );
        assert_eq!(guest.word(GDT + SPARE) >> 40 & 1, 1, "the descriptor is marked as accessed");

        guest.write_msr(msr::FS_BASE, USER_DATA).unwrap();
        guest.write_word(USER_DATA + 8, 99);
        guest.user(&code!(; fs mov rbx, [8])).unwrap();
        assert_eq!(guest.get(Rbx), 99);
        assert_eq!(guest.read_msr(msr::GS_BASE), Ok(0x1234_5678));
        assert_eq!(cause(guest.write_msr(msr::GS_BASE, 1 << 47)), Some((GP, 0)));
    });
}

#[test]
fn a_return_to_ring_3_drops_the_kernels_data_segments() {
    each_way(|guest| {
        guest
            .kernel(&code!(; mov eax, KERNEL_SS as i32 ; .bytes MOV_DS_AX ; mov eax, USER_SS as i32 ; .bytes MOV_ES_AX))
            .unwrap();
        guest.user(&code!(; mov eax, ds ; mov ebx, es)).unwrap();
        assert_eq!((guest.get(Rax), guest.get(Rbx)), (0, USER_SS));
    });
}

#[test]
fn descriptors_can_be_inspected() {
    each_way(|guest| {
        guest.write_word(GDT + SPARE, 0x0041_f500_0000_2345);
        let mut inspect = |selector: u64, program: &[u8]| {
            guest.set(Rbx, selector);
            guest.set(Rax, 7);
            guest.user(program).unwrap();
            (guest.machine.rflags() & ZF != 0, guest.get(Rax))
        };
        let (limit, rights) = (code!(; lsl eax, ebx), code!(; lar eax, ebx));
        assert_eq!(inspect(SPARE | 3, &limit), (true, 0x1_2345));
        assert_eq!(inspect(USER_SS, &limit), (true, 0xffff_ffff));
        assert_eq!(inspect(USER_CS, &rights).1 & 0xf0_ff00, 0xa0_fb00);
        for selector in [0, KERNEL_SS, 0x83] {
            assert_eq!([&limit, &rights].map(|program| inspect(selector, program)), [(false, 7); 2]);
        }
        let (readable, writable) = (code!(; verr bx), code!(; verw bx));
        assert_eq!(
            [USER_CS, USER_SS, KERNEL_SS].map(|selector| inspect(selector, &readable).0),
            [true, true, false]
        );
        assert_eq!(
            [USER_CS, USER_SS, SPARE].map(|selector| inspect(selector, &writable).0),
            [false, true, false]
        );

        guest.set(Rbx, USER_DATA);
        guest.user(&code!(; sgdt [rbx + 6] ; sidt [rbx + 22] ; str eax ; sldt ecx ; smsw edx)).unwrap();
        assert_eq!(guest.words(USER_DATA), [0x7f << 48, GDT, 0xfff << 48, IDT]);
        assert_eq!([Rax, Rcx, Rdx].map(|register| guest.get(register)), [TSS_SELECTOR, 0, CR0]);
        assert_eq!(guest.word(GDT + TSS_SELECTOR) >> 40 & 0xff, 0x8b, "the TSS is busy");
    });
}

#[test]
fn far_calls_and_returns_stay_in_their_ring() {
    const CALL_FAR_RBX: [u8; 3] = [0x48, 0xff, 0x1b];
    const RETURN_FAR: [u8; 2] = [0x48, 0xcb];
    each_way(|guest| {
        guest.write(
            USER_CODE + PAGE,
            &code!(; mov rsi, [rsp] ; movzx edi, WORD [rsp + 8] ; .bytes RETURN_FAR),
        );
        guest.write_word(USER_DATA, USER_CODE + PAGE);
        guest.write_word(USER_DATA + 8, USER_CS);
        guest.set(Rbx, USER_DATA);
        guest.user(&code!(; .bytes CALL_FAR_RBX)).unwrap();
        assert_eq!([Rsi, Rdi, Rsp].map(|register| guest.get(register)), [USER_CODE + 3, USER_CS, USER_STACK]);

        guest.write_word(USER_DATA + 8, KERNEL_CS);
        assert_eq!(cause(guest.user(&code!(; .bytes CALL_FAR_RBX))), Some((GP, KERNEL_CS)));
        let inward = code!(; push KERNEL_CS as i32 ; push rbx ; .bytes RETURN_FAR);
        assert_eq!(cause(guest.user(&inward)), Some((GP, KERNEL_CS)));
    });
}
