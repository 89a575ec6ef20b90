//! The thunks for `rep movs` and `rep stos`.
//!
//! Most such instructions are short. If one runs forward and its operands hit the TLB whole, the host
//! runs it as it is. Otherwise the thunk changes nothing and returns with OF set.

use std::mem::offset_of;

use dynasmrt::{DynasmApi, DynasmLabelApi, dynasm};

use super::layout::ViewPlaces;
use super::thunks::Writer;
use crate::address::PAGE_SIZE;
use crate::cpu::Gpr;
use crate::cpu::registers::Registers;
use crate::translate::arena::CodeOffset;

const PAGE: i32 = PAGE_SIZE as i32;

impl Writer {
    /// Loads `addend` for the r9 bytes at `pointer`, or jumps to `slow`. Uses rax.
    fn probe_range(&mut self, view: ViewPlaces, tags: i32, pointer: Gpr, addend: Gpr) {
        let (pointer, addend) = (pointer as u8, addend as u8);
        dynasm!(self.ops; .arch x64
            ; rorx Rq(addend), Rq(pointer), 12
            ; movzx Rd(addend), Rw(addend)
            ; mov rax, Rq(pointer)
        );
        self.in_view(view);
        dynasm!(self.ops; .arch x64
            ; add rax, [Rq(addend) * 8 + tags]
            ; cmp rax, PAGE
            ; jae >slow
            ; add rax, r9
            ; cmp rax, PAGE
            ; ja >slow
        );
        self.in_view(view);
        dynasm!(self.ops; .arch x64; mov Rq(addend), [Rq(addend) * 8 + view.addends]);
    }

    pub(super) fn repeat(&mut self, view: ViewPlaces, moves: bool, size_bits: u8) -> CodeOffset {
        let start = self.begin();
        dynasm!(self.ops; .arch x64
            ; push rax
            ; lahf
            ; push rax
            ; push rdx
            ; cmp BYTE [self.places.register(offset_of!(Registers, direction))], 0
            ; jne >slow
            ; cmp rcx, PAGE
            ; ja >slow
            ; mov r9d, ecx
            ; shl r9d, size_bits.cast_signed()
        );
        self.probe_range(view, view.write_tags, Gpr::Rdi, Gpr::R10);
        if moves {
            self.probe_range(view, view.read_tags, Gpr::Rsi, Gpr::Rdx);
            dynasm!(self.ops; .arch x64; add rsi, rdx);
        }
        dynasm!(self.ops; .arch x64; add rdi, r10; mov rax, [rsp + 16]);
        let size_prefix: &[u8] = [&[][..], &[0x66], &[], &[]][usize::from(size_bits)];
        let wide_prefix: &[u8] = if size_bits == 3 { &[0x48] } else { &[] };
        let opcode = if moves { 0xa4 } else { 0xaa } | u8::from(size_bits != 0);
        self.ops.extend([size_prefix, &[0xf3], wide_prefix, &[opcode]].concat());
        if moves {
            dynasm!(self.ops; .arch x64; sub rsi, rdx);
        }
        dynasm!(self.ops; .arch x64
            ; sub rdi, r10
            ; xor eax, eax
            ; done:
            ; pop rdx
            ; pop rax
            ; sahf
            ; pop rax
            ; ret
            ; slow:
            ; mov eax, i32::MAX
            ; inc eax
            ; jmp <done
        );
        start
    }
}
