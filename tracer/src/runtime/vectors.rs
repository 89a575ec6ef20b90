//! The thunks that move the guest's vector and x87 state in and out of the host's registers.
//!
//! Ring 3 always has its vectors loaded. Ring 0 rarely uses them, and hardly any code uses the x87, so
//! those are loaded by the first unit that asks. Rust never runs with the guest's MXCSR.

use std::mem::offset_of;

use dynasmrt::{DynasmApi, DynasmLabelApi, dynasm};

use super::layout::Context;
use super::thunks::Writer;
use crate::cpu::registers::Registers;
use crate::translate::arena::CodeOffset;

impl Writer {
    /// Two subroutines. They change the flags.
    pub(super) fn vector_moves(&mut self) {
        let ymm = self.places.register(offset_of!(Registers, fpu.ymm));
        let mxcsr = self.places.register(offset_of!(Registers, fpu.mxcsr));
        let host_mxcsr = self.places.context(offset_of!(Context, host_mxcsr));
        let parked = self.places.context(offset_of!(Context, vectors_parked));
        let place = |number: u8| ymm + 32 * i32::from(number);

        dynasm!(self.ops; .arch x64; ->park_vectors:);
        (0..16).for_each(|number| dynasm!(self.ops; .arch x64; vmovdqa [place(number)], Ry(number)));
        dynasm!(self.ops; .arch x64
            ; vzeroupper
            ; stmxcsr [mxcsr]
            ; ldmxcsr [host_mxcsr]
            ; mov QWORD [parked], -1
            ; ret
            ; ->load_vectors:
            ; vmovdqa xmm0, [place(0) + 16]
        );
        (1..16).for_each(|number| dynasm!(self.ops; .arch x64; vpor xmm0, xmm0, [place(number) + 16]));
        dynasm!(self.ops; .arch x64; vptest xmm0, xmm0);
        (0..16).for_each(|number| dynasm!(self.ops; .arch x64; vmovdqa Ry(number), [place(number)]));
        // Intel's CPUs run SSE code slowly unless they know that the upper halves are zero.
        dynasm!(self.ops; .arch x64
            ; jnz >in_use
            ; vzeroupper
            ; in_use:
            ; ldmxcsr [mxcsr]
            ; mov QWORD [parked], 0
            ; ret
        );
    }

    /// Returns unless that state is parked. Otherwise it goes on, with the flags in ah and rax pushed.
    fn unless_loaded(&mut self, parked: usize) {
        dynasm!(self.ops; .arch x64
            ; mov r10, [self.places.context(parked)]
            ; adox r10, r10
            ; jo >load
            ; ret
            ; load:
            ; push rax
            ; lahf
        );
    }

    pub(super) fn need_vectors(&mut self) -> CodeOffset {
        let start = self.begin();
        self.unless_loaded(offset_of!(Context, vectors_parked));
        dynasm!(self.ops; .arch x64; call ->load_vectors; sahf; pop rax; ret);
        start
    }

    /// `fxrstor` also overwrites the vectors, so they are loaded after it.
    pub(super) fn need_x87(&mut self) -> CodeOffset {
        let (start, places) = (self.begin(), self.places);
        self.unless_loaded(offset_of!(Context, x87_parked));
        dynasm!(self.ops; .arch x64
            ; cmp QWORD [places.context(offset_of!(Context, vectors_parked))], 0
            ; jne >parked
            ; call ->park_vectors
            ; parked:
            ; fxrstor64 [places.register(offset_of!(Registers, fpu.legacy))]
            ; mov QWORD [places.context(offset_of!(Context, x87_parked))], 0
            ; call ->load_vectors
            ; sahf
            ; pop rax
            ; ret
        );
        start
    }
}
