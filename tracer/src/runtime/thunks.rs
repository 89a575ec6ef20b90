//! The routines that all units share.
//!
//! Unless it says otherwise, each keeps every guest register and every flag but OF.

use std::mem::offset_of;

use dynasmrt::x64::X64Relocation;
use dynasmrt::{DynasmApi, DynasmLabelApi, VecAssembler, dynasm};

use super::layout::{COUNTERS_PER_CHUNK, Context, JUMP_ENTRIES, Places, ViewPlaces};
use super::{EXIT_ABANDONED, EXIT_HOT, EXIT_RETURNED, Verdict};
use crate::cpu::Ring;
use crate::cpu::registers::Registers;
use crate::translate::arena::{Arena, CodeOffset};
use crate::translate::operand::{Reg, host_register};

/// Probes are for 1, 2, 4, 8, 16 or 32 bytes.
const PROBE_SIZES: usize = 6;

#[derive(Clone, Copy)]
pub(crate) struct Thunks {
    pub(super) enter: CodeOffset,
    /// Jump here with the exit's number in r10.
    pub(crate) leave: CodeOffset,
    /// The same, with the number already in the context.
    pub(crate) leave_numbered: CodeOffset,
    /// Call with an address in r9 and its site in r10. Returns the addend in r9, or OF set.
    pub(crate) miss: CodeOffset,
    /// Like `miss`, but they try the TLB first, with no stale carry. By ring, by whether it is a write, and by size.
    probes: [[[CodeOffset; PROBE_SIZES]; 2]; 2],
    /// By ring, by whether it is `movs`, and by size.
    repeats: [[[CodeOffset; 4]; 2]; 2],
    /// Call with a cold unit's number in r10.
    pub(crate) warm: CodeOffset,
    /// Call with a cold counter's number in r10. Keeps r9.
    pub(crate) count: CodeOffset,
    /// Jump here with the target in r9 and the exit's number in the context. By ring.
    pub(crate) unpredicted_return: [CodeOffset; 2],
    pub(super) bottom_return: CodeOffset,
    /// Call before an instruction that needs that state in the host's registers.
    pub(crate) need_vectors: CodeOffset,
    pub(crate) need_x87: CodeOffset,
    /// Returns RFLAGS in r10, once OF has been saved. Keeps r9.
    pub(crate) read_flags: CodeOffset,
}

impl Thunks {
    pub(super) fn generate(places: Places, arena: &mut Arena) -> Self {
        let mut writer = Writer { ops: VecAssembler::new(0), places };
        let rings = [Ring::Kernel, Ring::User].map(|ring| places.view(ring));
        writer.vector_moves();
        let (leave, leave_numbered) = writer.leave();
        let thunks = Self {
            leave,
            leave_numbered,
            enter: writer.enter(),
            miss: writer.miss(),
            probes: rings.map(|view| {
                [view.read_tags, view.write_tags]
                    .map(|tags| std::array::from_fn(|size| writer.probe(view, tags, 1 << size)))
            }),
            repeats: rings.map(|view| {
                [false, true].map(|moves| [0, 1, 2, 3].map(|bits| writer.repeat(view, moves, bits)))
            }),
            warm: writer.warm(),
            count: writer.count(),
            unpredicted_return: rings.map(|view| writer.unpredicted_return(view)),
            bottom_return: writer.bottom_return(),
            need_vectors: writer.need_vectors(),
            need_x87: writer.need_x87(),
            read_flags: writer.read_flags(),
        };
        arena.install_thunks(&writer.ops.finalize().expect("every label is defined"));
        thunks
    }

    pub(crate) fn repeat(&self, ring: Ring, moves: bool, size: usize) -> CodeOffset {
        self.repeats[ring as usize][usize::from(moves)][size.ilog2() as usize]
    }

    pub(crate) fn probe(&self, ring: Ring, writes: bool, size: usize) -> CodeOffset {
        self.probes[ring as usize][usize::from(writes)][size.next_power_of_two().ilog2() as usize]
    }
}

pub(super) struct Writer {
    pub(super) ops: VecAssembler<X64Relocation>,
    pub(super) places: Places,
}

impl Writer {
    pub(super) fn begin(&mut self) -> CodeOffset {
        self.ops.align(16, 0xcc);
        self.here()
    }

    fn here(&self) -> CodeOffset {
        CodeOffset(self.ops.offset().0 as u32)
    }

    /// Makes the next instruction address the view.
    pub(super) fn in_view(&mut self, view: ViewPlaces) {
        const GS_PREFIX: u8 = 0x65;
        if view.in_table {
            self.ops.push(GS_PREFIX);
        }
    }

    fn resident_registers(&self) -> Vec<(u8, i32)> {
        let resident = |number| host_register(number).map(|Reg(host)| (host, self.places.gpr(number)));
        (0..16).filter_map(resident).collect()
    }

    /// Takes the address to come back to in rax, and the miss handler's argument in rdi.
    fn enter(&mut self) -> CodeOffset {
        let (start, places) = (self.begin(), self.places);
        dynasm!(self.ops; .arch x64
            ; mov [places.context(offset_of!(Context, resume))], rax
            ; mov [places.context(offset_of!(Context, miss_argument))], rdi
            ; mov [places.context(offset_of!(Context, host_stack))], rsp
            ; cmp BYTE [places.context(offset_of!(Context, wants_vectors))], 0
            ; je >parked
            ; call ->load_vectors
            ; parked:
            ; mov rsp, [places.context(offset_of!(Context, shadow_stack))]
            ; mov r15, [places.context(offset_of!(Context, budget))]
            ; movzx eax, BYTE [places.register(offset_of!(Registers, low_flags))]
            ; shl eax, 8
            ; sahf
        );
        for (host, place) in self.resident_registers() {
            dynasm!(self.ops; .arch x64; mov Rq(host), [place]);
        }
        dynasm!(self.ops; .arch x64; jmp QWORD [places.context(offset_of!(Context, entry))]);
        start
    }

    fn leave(&mut self) -> (CodeOffset, CodeOffset) {
        let (start, places) = (self.begin(), self.places);
        let x87_parked = places.context(offset_of!(Context, x87_parked));
        dynasm!(self.ops; .arch x64; ->leave:; mov [places.context(offset_of!(Context, exit))], r10d);
        let numbered = self.here();
        dynasm!(self.ops; .arch x64; ->leave_numbered:);
        for (host, place) in self.resident_registers() {
            dynasm!(self.ops; .arch x64; mov [place], Rq(host));
        }
        dynasm!(self.ops; .arch x64
            ; lahf
            ; seto BYTE [places.context(offset_of!(Context, host_overflow))]
            ; shr eax, 8
            ; mov [places.register(offset_of!(Registers, low_flags))], al
            ; mov [places.context(offset_of!(Context, payload))], r9
            ; mov [places.context(offset_of!(Context, budget))], r15
            ; mov [places.context(offset_of!(Context, shadow_stack))], rsp
            ; mov rsp, [places.context(offset_of!(Context, host_stack))]
            ; cmp QWORD [places.context(offset_of!(Context, vectors_parked))], 0
            ; jne >done
            ; cmp QWORD [x87_parked], 0
            ; jne >vectors
            ; fxsave64 [places.register(offset_of!(Registers, fpu.legacy))]
            ; fninit
            ; mov QWORD [x87_parked], -1
            ; vectors:
            ; call ->park_vectors
            ; done:
            ; jmp QWORD [places.context(offset_of!(Context, resume))]
        );
        (start, numbered)
    }

    fn miss(&mut self) -> CodeOffset {
        let (start, places) = (self.begin(), self.places);
        dynasm!(self.ops; .arch x64
            ; ->miss:
            ; push rax
            ; lahf
            ; push rax; push rcx; push rdx; push rsi; push rdi; push r8; push r11; push rbx; push rbp
            ; mov rbp, rsp
            ; and rsp, -16
            ; mov rbx, [places.context(offset_of!(Context, vectors_parked))]
            ; test rbx, rbx
            ; jnz >parked
            ; call ->park_vectors
            ; parked:
            ; mov rdi, [places.context(offset_of!(Context, miss_argument))]
            ; mov rsi, r9
            ; mov edx, r10d
            ; call QWORD [places.context(offset_of!(Context, miss_handler))]
            ; mov r9, rax
            ; mov r10, rdx
            ; test rbx, rbx
            ; jnz >parked
            ; call ->load_vectors
            ; parked:
            ; mov rsp, rbp
            ; pop rbp; pop rbx; pop r11; pop r8; pop rdi; pop rsi; pop rdx; pop rcx; pop rax
            ; cmp r10d, Verdict::Abandon as i32
            ; je >abandon
            ; add r10d, i32::MAX
            ; sahf
            ; pop rax
            ; ret
            ; abandon:
            ; sahf
            ; pop rax
            ; lea rsp, [rsp + 8]
            ; mov r10d, EXIT_ABANDONED.cast_signed()
            ; jmp ->leave
        );
        start
    }

    fn probe(&mut self, view: ViewPlaces, tags: i32, size: usize) -> CodeOffset {
        let start = self.begin();
        dynasm!(self.ops; .arch x64; push r9; push r10; mov r10d, 0; adox r10, r10; rorx r10, r9, 12; movzx r10d, r10w);
        self.in_view(view);
        dynasm!(self.ops; .arch x64
            ; adox r9, [r10 * 8 + tags]
            ; adox r9, [self.places.probe_limit(size)]
            ; jo >missed
        );
        self.in_view(view);
        dynasm!(self.ops; .arch x64
            ; mov r9, [r10 * 8 + view.addends]
            ; pop r10; pop r10
            ; ret
            ; missed:
            ; pop r10; pop r9
            ; jmp ->miss
        );
        start
    }

    fn warm(&mut self) -> CodeOffset {
        let (start, places) = (self.begin(), self.places);
        let heat = places.heat(0);
        dynasm!(self.ops; .arch x64
            ; mov r9, [r10 * 8 + heat]
            ; adox r9, [places.context(offset_of!(Context, heat_step))]
            ; mov [r10 * 8 + heat], r9
            ; jo >hot
            ; ret
            ; hot:
            ; lea rsp, [rsp + 8]
            ; mov r9, r10
            ; mov r10d, EXIT_HOT.cast_signed()
            ; jmp ->leave
        );
        start
    }

    fn count(&mut self) -> CodeOffset {
        let start = self.begin();

        dynasm!(self.ops; .arch x64
            ; push r9
            ; gs mov r9, [r10 * 8 + Places::COUNTERS]
            ; lea r9, [r9 + 1]
            ; gs mov [r10 * 8 + Places::COUNTERS], r9
            ; rorx r10, r10, COUNTERS_PER_CHUNK.ilog2() as i8
            ; movzx r10d, r10w
            ; gs mov BYTE [r10 + Places::TOUCHED], 1
            ; pop r9
            ; ret
        );
        start
    }

    fn unpredicted_return(&mut self, view: ViewPlaces) -> CodeOffset {
        let (start, places) = (self.begin(), self.places);
        dynasm!(self.ops; .arch x64
            ; mov [places.context(offset_of!(Context, target))], r9
            ; mov r10, r15
            ; adox r10, r10
            ; jo ->leave_numbered
            ; mov rsp, [places.context(offset_of!(Context, shadow_top))]
            ; rorx r10, r9, 12
            ; lea r10d, [r9 + r10]
            ; lea r10d, [r10 + r10]
            ; movzx r10d, r10w
        );
        const { assert!(2 * JUMP_ENTRIES == 1 << 16) };
        self.in_view(view);
        dynasm!(self.ops; .arch x64
            ; adox r9, [r10 * 8 + view.jump_tags]
            ; adox r9, [places.one()]
            ; jno ->leave_numbered
        );
        self.in_view(view);
        dynasm!(self.ops; .arch x64; jmp QWORD [r10 * 8 + view.jump_targets]);
        start
    }

    fn bottom_return(&mut self) -> CodeOffset {
        let (start, places) = (self.begin(), self.places);
        dynasm!(self.ops; .arch x64
            ; mov rsp, [places.context(offset_of!(Context, shadow_top))]
            ; mov [places.context(offset_of!(Context, target))], r9
            ; mov r10d, EXIT_RETURNED.cast_signed()
            ; jmp ->leave
        );
        start
    }

    fn read_flags(&mut self) -> CodeOffset {
        let (start, places) = (self.begin(), self.places);
        dynasm!(self.ops; .arch x64
            ; push rax
            ; movzx r10d, BYTE [places.register(offset_of!(Registers, interrupts))]
            ; movzx eax, BYTE [places.register(offset_of!(Registers, direction))]
            ; lea r10d, [r10 + rax * 2]
            ; movzx eax, BYTE [places.register(offset_of!(Registers, overflow))]
            ; lea r10d, [r10 + rax * 4]
            ; rorx r10, r10, 64 - 9
            ; mov eax, 0
            ; lahf
            ; rorx eax, eax, 8
            ; lea r10d, [r10 + rax]
            ; mov rax, [places.register(offset_of!(Registers, system_flags))]
            ; lea r10d, [r10 + rax]
            ; pop rax
            ; ret
        );
        start
    }
}
