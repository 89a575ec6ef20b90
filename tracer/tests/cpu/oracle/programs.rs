//! Random programs: a loop around branches, calls and any computation, with many memory accesses.
//!
//! A few registers, chosen anew for each program, hold pointers and an index, and only move in small
//! steps. The rest hold anything. Pointers sweep over the data and a little beyond, so an access that has
//! run hundreds of times will cross a page or fault.

use std::sync::LazyLock;

use dynasmrt::{DynamicLabel, DynasmApi};
use fastrand::Rng;
use iced_x86::{
    Code, CpuidFeature, Encoder, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

use super::values::{self, one_in, pick};
use super::*;
use crate::support::{Assembler, END};

const RCX: u8 = 1;
const RSP: u8 = 4;
const RSI: u8 = 6;
const RDI: u8 = 7;
/// The rounds that are left. Only the loop's own code comes near it.
const COUNTER: u64 = STACK.start;

pub(crate) static INTEGER_FORMS: LazyLock<Vec<Code>> = LazyLock::new(|| computations(true));
static OTHER_FORMS: LazyLock<Vec<Code>> = LazyLock::new(|| computations(false));

fn computations(for_integers: bool) -> Vec<Code> {
    use CpuidFeature::*;
    let other = [FPU, FPU287, FPU387, MMX, SSE, SSE2, SSE3, SSSE3, SSE4_1, SSE4_2, AVX, AVX2, F16C, FMA];
    let is_integer = |code: Code| !code.cpuid_features().iter().any(|feature| other.contains(feature));
    let forms = forms::comparable_forms(64).into_iter();
    forms.filter(|&code| is_computation(code) && is_integer(code) == for_integers).collect()
}

#[rustfmt::skip]
fn is_computation(code: Code) -> bool {
    use Mnemonic::*;
    code.flow_control() == FlowControl::Next && !code.is_privileged() && !code.is_stack_instruction()
        && !format!("{code:?}").ends_with("Sreg") && !code.is_string_instruction() && !code.is_save_restore_instruction()
        && !format!("{code:?}").to_lowercase().contains("mask") && !format!("{code:?}").contains("gather")
        && !matches!(
            code.mnemonic(),
            Leave | Xlatb | Wrfsbase | Wrgsbase | Fnstenv | Fnsave | Fldenv | Frstor | Fldcw | Ldmxcsr | Vldmxcsr
            | Fxsave | Fxsave64 | Fxrstor | Fxrstor64 | Clflush
        )
}

pub(crate) fn case(rng: &mut Rng, rounds: i32) -> Case {
    let origin = rng.u64(..PAGE);
    let arena = pick(rng, &ARENAS);
    let mut registers = values::registers(rng, arena + origin);
    // No x87 exception is unmasked: one would stay pending for good.
    registers.xsave[0] |= 0x3f;
    registers.xsave[2] &= 0x7f;
    registers.xsave[3] &= 0x7f;
    let has_stack = !one_in(rng, 4);
    let mut numbers: Vec<u8> = (0..16).filter(|&number| number != RSP).collect();
    rng.shuffle(&mut numbers);
    let index = numbers.pop().unwrap();
    if !has_stack {
        numbers.insert(rng.usize(..6), RSP);
    }
    let pointers = numbers.drain(..rng.usize(1..4)).collect();
    let data_arena = pick(rng, &[ARENAS[0], ARENAS[1], ARENAS[1]]);
    registers.fs = data_arena - registers.fs;
    registers.gprs[usize::from(RSP)] = data_arena + STACK.end;
    let mut code = Assembler::new(0);
    emit!(code ; ->first:);
    let mut writer = Writer {
        code,
        counter: (COUNTER - origin) as isize,
        start: registers.ip,
        arena: data_arena,
        segment_bases: [registers.fs, registers.gs],
        vector_share: pick(rng, &[0, 0, 10, 50]),
        rng,
        pointers,
        index,
        free: numbers,
        has_stack,
        functions: Vec::new(),
    };
    writer.program();
    let code = writer.code.finalize().unwrap();
    assert!(origin + code.len() as u64 <= CODE.end);
    let mut memory = values::memory(rng);
    poke(&mut memory, arena + COUNTER, &i64::from(rounds).to_le_bytes());
    Case { bits: 64, origin, code, registers, memory, skips: 1500 }
}

struct Writer<'a> {
    rng: &'a mut Rng,
    code: Assembler,
    start: u64,
    /// The distance from the start to [`COUNTER`].
    counter: isize,
    /// The arena that pointers point into.
    arena: u64,
    segment_bases: [u64; 2],
    /// The percentage of instructions that are not for general registers.
    vector_share: u8,
    pointers: Vec<u8>,
    index: u8,
    free: Vec<u8>,
    /// Otherwise rsp is a register like any other.
    has_stack: bool,
    functions: Vec<DynamicLabel>,
}

impl Writer<'_> {
    fn program(&mut self) {
        let main = self.code.new_dynamic_label();
        self.with(|code| emit!(code ; jmp =>main));
        for _ in 0..if self.has_stack { self.rng.u8(..4) } else { 0 } {
            let function = self.code.new_dynamic_label();
            self.with(|code| emit!(code ; =>function));
            self.block(1);
            self.with(|code| emit!(code ; ret));
            self.functions.push(function);
        }
        self.with(|code| emit!(code ; =>main));
        self.aim_pointers();
        for _ in 0..self.rng.u8(1..4) {
            self.block(2);
        }
        let counter = self.counter;
        if self.rng.bool() {
            self.with(|code| emit!(code ; dec QWORD [->first + counter] ; jnz =>main ; .bytes END));
        } else {
            // This leaves the flags for the next round.
            self.with(|code| {
                emit!(code
                    ; xchg rcx, [->first + counter] ; loop >again ; .bytes END
                    ; again: ; xchg rcx, [->first + counter] ; jmp =>main
                );
            });
        }
        self.code.push(0xcc);
    }

    fn with(&mut self, write: impl FnOnce(&mut Assembler)) {
        write(&mut self.code);
    }

    /// Derives the pointers from the counter, without touching the flags.
    fn aim_pointers(&mut self) {
        let (counter, index) = (self.counter, self.index);
        for pointer in self.pointers.clone() {
            let middle = DATA.start + PAGE;
            let place = pick(
                self.rng,
                &[middle, middle, middle - 0x800, middle + 0x800, DATA.start + 0x180, DATA.end - 0x100],
            );
            let base = (self.arena + place - 0x100).cast_signed();
            let step = pick(self.rng, &[0, 1, 2, 16]);
            self.with(
                |code| emit!(code ; mov Rq(pointer), QWORD base ; movzx Rd(index), BYTE [->first + counter]),
            );
            match step {
                0 => {}
                1 => self.with(|code| emit!(code ; lea Rq(pointer), [Rq(pointer) + Rq(index) * 1])),
                2 => self.with(|code| emit!(code ; lea Rq(pointer), [Rq(pointer) + Rq(index) * 2])),
                _ => self.with(|code| emit!(code ; lea Rq(pointer), [Rq(pointer) + 0xf0])),
            }
        }
        let (small, stack) =
            (self.rng.i32(..).rem_euclid(4) * 4, (self.arena + STACK.end - 0x100).cast_signed());
        self.with(|code| emit!(code ; mov Rd(index), small));
        if self.has_stack {
            self.with(|code| emit!(code ; mov rsp, QWORD stack));
        }
    }

    fn block(&mut self, depth: u8) {
        for _ in 0..self.rng.u8(1..10) {
            // Leave room for the end of the program.
            if self.code.offset().0 > 0x2000 {
                return;
            }
            match self.rng.u8(..24) {
                0..3 if depth > 0 => self.branch(depth - 1),
                3 | 4 if self.has_stack => self.use_stack(depth),
                5 | 6 => self.move_pointer(),
                7..10 => self.use_flags(),
                10 if one_in(self.rng, 3) => self.string_operation(),
                10 if depth > 0 && one_in(self.rng, 3) => self.with_moved_segments(depth - 1),
                11..15 => {
                    let form = pick(self.rng, &COMMON);
                    self.computation(form);
                }
                _ => {
                    let forms =
                        if self.rng.u8(..100) < self.vector_share { &OTHER_FORMS } else { &INTEGER_FORMS };
                    let form = pick(self.rng, forms);
                    self.computation(form);
                }
            }
        }
    }

    fn branch(&mut self, depth: u8) {
        let (other, end) = (self.code.new_dynamic_label(), self.code.new_dynamic_label());
        let (counter, scratch) = (self.counter, pick(self.rng, &self.free));
        let (kind, rarely) = (self.rng.u8(..12), pick(self.rng, &[1, 7, 0x7f]));
        self.with(|code| match kind {
            0 | 1 => emit!(code ; jo =>other),
            2 => emit!(code ; jl =>other),
            3 => emit!(code ; jg =>other),
            4 => emit!(code ; jb =>other),
            5 => emit!(code ; jne =>other),
            6 => emit!(code ; jp =>other),
            7 => emit!(code ; ja =>other),
            8 => emit!(code ; test BYTE [->first + counter], rarely ; jz =>other),
            9 => emit!(code ; test BYTE [->first + counter], rarely ; jnz =>other),
            10 => emit!(code ; jrcxz >zero ; jmp =>other ; zero:),
            _ => emit!(code ; lea Rq(scratch), [=>other] ; js >stay ; jmp Rq(scratch) ; stay:),
        });
        self.block(depth);
        if self.rng.bool() {
            self.with(|code| emit!(code ; jmp =>end ; =>other));
            self.block(depth);
        } else {
            self.with(|code| emit!(code ; =>other));
        }
        self.with(|code| emit!(code ; =>end));
    }

    fn use_stack(&mut self, depth: u8) {
        let (from, to) = (self.rng.u8(..16), pick(self.rng, &self.free));
        let function = self.rng.choice(self.functions.iter().copied());
        match (self.rng.u8(..7), function) {
            (0 | 1, Some(function)) => self.with(|code| emit!(code ; call =>function)),
            (2, Some(function)) => self.with(|code| emit!(code ; lea Rq(to), [=>function] ; call Rq(to))),
            (3, _) => self.with(|code| emit!(code ; pushfq ; pop Rq(to))),
            // A return that no call predicts.
            (4, _) => self.with(|code| emit!(code ; lea Rq(to), [>next] ; push Rq(to) ; ret ; next:)),
            (kind, _) => {
                self.with(|code| if kind == 5 { emit!(code ; pushfq) } else { emit!(code ; push Rq(from)) });
                if depth > 0 {
                    self.block(depth - 1);
                }
                self.with(|code| {
                    if kind == 5 {
                        emit!(code ; popfq)
                    } else {
                        emit!(code ; mov [rsp - 8], Rq(from) ; pop Rq(to))
                    }
                });
            }
        }
    }

    fn with_moved_segments(&mut self, depth: u8) {
        let scratch = pick(self.rng, &self.free);
        let shift = |code: &mut Assembler, distance: i32| {
            emit!(code
                ; rdfsbase Rq(scratch) ; lea Rq(scratch), [Rq(scratch) + distance] ; wrfsbase Rq(scratch)
                ; rdgsbase Rq(scratch) ; lea Rq(scratch), [Rq(scratch) - distance] ; wrgsbase Rq(scratch)
            );
        };
        shift(&mut self.code, 0x40);
        self.block(depth);
        shift(&mut self.code, -0x40);
    }

    fn move_pointer(&mut self) {
        let (pointer, other) = (pick(self.rng, &self.pointers), pick(self.rng, &self.pointers));
        let (distance, index) = (self.rng.i32(-4..5) * pick(self.rng, &[1, 8, 16]), self.index);
        let kind = self.rng.u8(..9);
        self.with(|code| match kind {
            0 => emit!(code ; add Rq(pointer), distance),
            1 => emit!(code ; sub Rq(pointer), distance),
            2 => emit!(code ; lea Rq(pointer), [Rq(other) + distance]),
            3 => emit!(code ; inc Rq(pointer)),
            4 => emit!(code ; xchg Rq(pointer), Rq(other)),
            5 => emit!(code ; cmovl Rq(pointer), Rq(other)),
            6 => emit!(code ; and Rq(pointer), -16),
            7 => emit!(code ; mov Rb(pointer), distance as i8),
            _ => emit!(code ; xor Rd(index), 4),
        });
    }

    /// Adds flags to a register, so that a wrong one has lasting effects.
    fn use_flags(&mut self) {
        let (to, from) = (pick(self.rng, &self.free), pick(self.rng, &self.free));
        let kind = self.rng.u8(..6);
        self.with(|code| match kind {
            0 => emit!(code ; seto Rb(to)),
            1 => emit!(code ; setle Rb(to)),
            2 => emit!(code ; adc Rq(to), Rq(from)),
            3 => emit!(code ; cmovo Rq(to), Rq(from)),
            4 => emit!(code ; jno >clear ; lea Rq(to), [Rq(to) + 0x1234_5677] ; clear:),
            _ => emit!(code ; rcl Rq(to), 1),
        });
    }

    /// One that stays clear of faults, after which CPUs differ in how far they got.
    fn string_operation(&mut self) {
        if ![0, RCX, RSI, RDI].iter().all(|number| self.free.contains(number)) {
            return;
        }
        let [source, destination] =
            [(); 2].map(|()| (self.arena + DATA.start + PAGE).cast_signed() + self.rng.i64(-99..99));
        let count = self.rng.i32(0..20);
        self.with(|code| emit!(code ; mov rsi, QWORD source ; mov rdi, QWORD destination ; mov ecx, count));
        self.code.extend(pick(self.rng, &[&[][..], &[0xf3]]));
        self.code.extend(pick(self.rng, &[&[][..], &[0x66], &[0x48]]));
        self.code.push(pick(self.rng, &[0xa4, 0xa6, 0xaa, 0xac, 0xae]) + self.rng.u8(..2));
    }

    /// Adds nothing if the form needs a register that is taken.
    fn computation(&mut self, form: Code) {
        for _ in 0..20 {
            let mut instruction = Decoder::new(64, &forms::encode(self.rng, form, 64), 0).decode();
            if instruction.op_kinds().any(|kind| kind == OpKind::Memory) && !self.aim(&mut instruction) {
                continue;
            }
            let mut encoder = Encoder::new(64);
            let ip = self.start + self.code.offset().0 as u64;
            if self.writes_only_free_registers(&instruction) && encoder.encode(&instruction, ip).is_ok() {
                return self.code.extend(encoder.take_buffer());
            }
        }
    }

    fn aim(&mut self, instruction: &mut Instruction) -> bool {
        use Mnemonic::*;
        if matches!(instruction.mnemonic(), Bt | Bts | Btr | Btc)
            && instruction.op1_kind() == OpKind::Register
        {
            let first = instruction.op1_register() as u32 - instruction.op1_register().number() as u32;
            instruction
                .set_op1_register(Register::try_from((first + u32::from(self.index)) as usize).unwrap());
        }
        let wide = |number: u8| Register::RAX + u32::from(number);
        let alignment = if instruction.memory_size().size() >= 16 { 16 } else { pick(self.rng, &[1, 8]) };
        let near = self.rng.i64(-0x60..0x60) & -alignment;
        let fixed = (DATA.start + PAGE).wrapping_add_signed(near);
        let (pointer, near) = (wide(pick(self.rng, &self.pointers)), near.cast_unsigned());
        let none = Register::None;
        let (segment, base, index, displacement) = match self.rng.u8(..12) {
            0 => (none, Register::RIP, none, (self.start & !0xffff) + fixed),
            1 if self.arena == ARENAS[0] => (none, none, none, ARENAS[0] + fixed),
            2 => (Register::FS, none, wide(self.index), self.arena + fixed - self.segment_bases[0]),
            3 => (Register::GS, pointer, none, near.wrapping_sub(self.segment_bases[1])),
            4 | 5 => (none, pointer, wide(self.index), near),
            _ => (none, pointer, none, near),
        };
        instruction.set_segment_prefix(segment);
        instruction.set_memory_base(base);
        instruction.set_memory_index(index);
        instruction.set_memory_index_scale(if index == none { 1 } else { pick(self.rng, &[1, 4, 8]) });
        instruction.set_memory_displacement64(displacement);
        instruction.set_memory_displ_size(if base == none || base == Register::RIP { 8 } else { 1 });
        instruction.memory_size().size() <= 32
    }

    fn writes_only_free_registers(&self, instruction: &Instruction) -> bool {
        InstructionInfoFactory::new().info(instruction).used_registers().iter().all(|used| {
            let register = used.register().full_register();
            matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
                || !register.is_gpr()
                || self.free.contains(&(register.number() as u8))
        })
    }
}

/// What compilers emit most, and what leaves some flags or all of them as they were.
#[rustfmt::skip]
const COMMON: [Code; 16] = [
    Code::Mov_r64_rm64, Code::Mov_rm64_r64, Code::Mov_r32_rm32, Code::Mov_rm32_r32, Code::Mov_rm8_r8,
    Code::Movzx_r32_rm8, Code::Add_r64_rm64, Code::Add_rm32_r32, Code::Cmp_rm64_r64, Code::Sub_r32_rm32,
    Code::Inc_rm32, Code::Shl_rm32_CL, Code::Rol_rm64_imm8, Code::Imul_r32_rm32, Code::Bt_rm32_imm8, Code::Sahf,
];
