//! Saving and loading the FPU, and the vector instructions that access only some of an operand.

use iced_x86::{Code, EncodingKind, Instruction, Mnemonic, OpKind, Register};

use super::memory::Reference;
use super::operand::mask;
use super::string::pointer_size;
use super::{Attempt, Core, require};
use crate::cpu::Gpr;
use crate::cpu::allow_list::ExecutionUnit;
use crate::cpu::exception::Exception;
use crate::cpu::fpu::Fpu;
use crate::cpu::gates::Gates;
use crate::mmu::walk::Intent;

const LARGEST_AREA: usize = 832;
const FXSAVE_BYTES: usize = 512;
/// Where an area has the halves of YMM8 to YMM15, which only 64-bit code can reach.
const UPPER_REGISTERS: [std::ops::Range<usize>; 2] = [288..416, 704..832];

fn is_selected(mask: &[u8], element: usize, size: usize) -> bool {
    mask[(element + 1) * size - 1] & 0x80 != 0
}

impl Core {
    pub(super) fn vector_instruction(&mut self, instruction: &Instruction) -> Attempt {
        use Mnemonic::*;
        let gates = Gates::of(&self.system);
        let vectors =
            if instruction.encoding() == EncodingKind::VEX { ExecutionUnit::Avx } else { ExecutionUnit::Sse };
        match instruction.mnemonic() {
            Fxsave | Fxsave64 | Fxrstor | Fxrstor64 => {
                gates.check(ExecutionUnit::X87)?;
                self.whole_state(instruction, None)
            }
            Xsave | Xsave64 | Xrstor | Xrstor64 if !gates.has_xsave() => Err(Exception::InvalidOpcode.into()),
            Xsave | Xsave64 | Xrstor | Xrstor64 => {
                gates.check_task_switched()?;
                self.whole_state(instruction, Some(self.pair() & self.system.xcr0))
            }
            Fninit | Fnstenv | Fnsave | Fldenv | Frstor => {
                gates.check(ExecutionUnit::X87)?;
                self.x87_state(instruction)
            }
            // Generated code has these in 64-bit mode, where they reach all registers.
            Vzeroupper | Vzeroall => {
                let kept = if instruction.mnemonic() == Vzeroupper { 16 } else { 0 };
                self.registers.fpu.ymm[..8].iter_mut().for_each(|register| register[kept..].fill(0));
                Ok(())
            }
            Stmxcsr | Vstmxcsr => {
                gates.check(vectors)?;
                self.set_first_operand(instruction, self.registers.fpu.mxcsr.into())
            }
            Ldmxcsr | Vldmxcsr => {
                gates.check(vectors)?;
                let value = self.operand(instruction, 0)?;
                require(self.registers.fpu.set_mxcsr(value as u32).is_ok())
            }
            Maskmovq => {
                gates.check(ExecutionUnit::Mmx)?;
                self.check_pending_x87()?;
                let registers = self.registers.fpu.clone().enter_mmx();
                let [data, mask] = [1, 2].map(|operand| registers[instruction.op_register(operand).number()]);
                self.masked_store(self.at_rdi(instruction), &data, &mask, 1)?;
                self.registers.fpu.enter_mmx();
                Ok(())
            }
            Maskmovdqu | Vmaskmovdqu => {
                gates.check(vectors)?;
                let [data, mask] = [1, 2].map(|operand| self.vector(instruction, operand));
                self.masked_store(self.at_rdi(instruction), &data[..16], &mask, 1)
            }
            Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq => {
                gates.check(vectors)?;
                self.masked_move(instruction)
            }
            _ if instruction.is_vsib() => {
                gates.check(vectors)?;
                self.gather(instruction)
            }
            _ => Err(self.not_implemented(instruction)),
        }
    }

    /// `fxsave` and `fxrstor`, or with `components` `xsave` and `xrstor`.
    fn whole_state(&mut self, instruction: &Instruction, components: Option<u64>) -> Attempt {
        use Mnemonic::*;
        let saves = matches!(instruction.mnemonic(), Fxsave | Fxsave64 | Xsave | Xsave64);
        let wide = matches!(instruction.mnemonic(), Fxsave64 | Fxrstor64 | Xsave64 | Xrstor64);
        let (len, alignment) =
            components.map_or((FXSAVE_BYTES, 16), |components| (Fpu::xsave_size(components), 64));
        let place = self.memory_operand(instruction);
        require(place.address.0.is_multiple_of(alignment))?;
        let span = self.locate(place, len, if saves { Intent::Write } else { Intent::Read })?;
        let area = &mut [0; LARGEST_AREA][..len];
        if saves { self.load_unnoted(span, area) } else { self.load(span, area) }?;
        let hidden = (!self.system.execution.is_64()).then(|| (area.to_vec(), self.registers.fpu.ymm));
        let fpu = &mut self.registers.fpu;
        match (saves, components) {
            (true, None) => fpu.fxsave(area, wide),
            (true, Some(components)) => fpu.xsave(area, components, wide),
            (false, None) => require(fpu.fxrstor(area, wide).is_ok())?,
            (false, Some(components)) => {
                require(fpu.xrstor(area, components, self.system.xcr0, wide).is_ok())?
            }
        }
        if let Some((old_area, old_registers)) = hidden {
            fpu.ymm[8..].copy_from_slice(&old_registers[8..]);
            for part in UPPER_REGISTERS.into_iter().filter(|part| part.end <= len) {
                area[part.clone()].copy_from_slice(&old_area[part]);
            }
        }
        if saves { self.store(span, area) } else { Ok(()) }
    }

    fn check_pending_x87(&self) -> Result<(), Exception> {
        if self.registers.fpu.has_pending_exception() { Err(Exception::X87) } else { Ok(()) }
    }

    fn x87_state(&mut self, instruction: &Instruction) -> Attempt {
        if instruction.code() == Code::Fninit {
            self.registers.fpu.initialize_x87();
            return Ok(());
        }
        let (place, area) =
            (self.memory_operand(instruction), &mut [0; LARGEST_AREA][..instruction.memory_size().size()]);
        if matches!(instruction.mnemonic(), Mnemonic::Fnstenv | Mnemonic::Fnsave) {
            let span = self.locate(place, area.len(), Intent::Write)?;
            self.registers.fpu.store_environment(area);
            return self.store(span, area);
        }
        self.check_pending_x87()?;
        self.read(place, area)?;
        self.registers.fpu.load_environment(area);
        Ok(())
    }

    fn vector(&self, instruction: &Instruction, operand: u32) -> [u8; 32] {
        self.registers.fpu.ymm[instruction.op_register(operand).number()]
    }

    fn at_rdi(&self, instruction: &Instruction) -> Reference {
        let size = pointer_size(instruction.op0_kind()).unwrap_or(8);
        self.in_segment(instruction.memory_segment(), self.registers[Gpr::Rdi] & mask(size))
    }

    /// Writes all the selected elements or none.
    fn masked_store(&mut self, place: Reference, data: &[u8], mask: &[u8], size: usize) -> Attempt {
        let selected = data.chunks(size).enumerate().filter(|&(element, _)| is_selected(mask, element, size));
        let locate = |(element, bytes)| {
            Ok((self.locate(place.offset((element * size) as u64), size, Intent::Write)?, bytes))
        };
        let writes: Vec<_> = selected.map(locate).collect::<Attempt<_>>()?;
        writes.into_iter().try_for_each(|(span, bytes)| self.store(span, bytes))
    }

    fn masked_move(&mut self, instruction: &Instruction) -> Attempt {
        let (len, size) = (instruction.memory_size().size(), instruction.memory_size().element_size());
        let (place, mask) = (self.memory_operand(instruction), self.vector(instruction, 1));
        if instruction.op0_kind() == OpKind::Memory {
            return self.masked_store(place, &self.vector(instruction, 2)[..len], &mask, size);
        }
        let mut result = [0; 32];
        for (element, bytes) in result[..len].chunks_mut(size).enumerate() {
            if is_selected(&mask, element, size) {
                self.read(place.offset((element * size) as u64), bytes)?;
            }
        }
        self.registers.fpu.ymm[instruction.op0_register().number()] = result;
        Ok(())
    }

    /// A fault leaves the elements so far loaded, and their masks clear.
    fn gather(&mut self, instruction: &Instruction) -> Attempt {
        let (size, index_size) =
            (instruction.memory_size().size(), if instruction.is_vsib64() { 8 } else { 4 });
        let [to, mask, index]: [Register; 3] =
            [instruction.op0_register(), instruction.op2_register(), instruction.memory_index()];
        let count = (to.size() / size).min(index.size() / index_size);
        let indices = self.registers.fpu.ymm[index.number()];
        for (element, index) in indices.chunks(index_size).take(count).enumerate() {
            let bytes = element * size..(element + 1) * size;
            if is_selected(&self.registers.fpu.ymm[mask.number()], element, size) {
                let mut extended = [if is_selected(index, 0, index_size) { 0xff } else { 0 }; 8];
                extended[..index_size].copy_from_slice(index);
                let value =
                    self.read_integer(self.indexed_operand(instruction, u64::from_le_bytes(extended)), size)?;
                self.registers.fpu.ymm[to.number()][bytes.clone()]
                    .copy_from_slice(&value.to_le_bytes()[..size]);
            }
            self.registers.fpu.ymm[mask.number()][bytes].fill(0);
            self.settle_notes();
        }
        self.registers.fpu.ymm[to.number()][count * size..].fill(0);
        self.registers.fpu.ymm[mask.number()] = [0; 32];
        Ok(())
    }
}
