//! The bits of registers that hold an instruction's results.

use std::ops::Range;

use iced_x86::{Decoder, FlowControl, InstructionInfoFactory, OpAccess, Register};
use tracer::InstructionBytes;

/// Each is a target's name with bits of it. Flags are left out, and so is the stack pointer of a push or pop.
pub(super) fn written_by(bytes: &InstructionBytes) -> Vec<(String, Range<u64>)> {
    let instruction = Decoder::new(bytes.bitness().into(), bytes.as_slice(), 0).decode();
    if instruction.flow_control() != FlowControl::Next {
        return Vec::new();
    }
    let is_write = |access| {
        matches!(
            access,
            OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite
        )
    };
    let mut factory = InstructionInfoFactory::new();
    let info = factory.info(&instruction);
    // An operand has the width that was computed, and the list of used registers the width that was cleared.
    let operands = (0..instruction.op_count()).filter(|&operand| is_write(info.op_access(operand)));
    let mut registers: Vec<_> = operands.map(|operand| instruction.op_register(operand)).collect();
    for used in info.used_registers().iter().filter(|used| is_write(used.access())) {
        let whole = used.register().full_register();
        if whole.is_gpr()
            && !(whole == Register::RSP && instruction.is_stack_instruction())
            && registers.iter().all(|known| known.full_register() != whole)
        {
            registers.push(used.register());
        }
    }
    registers.sort_unstable();
    registers.dedup();
    let describe = |register: Register| {
        let first = if (Register::AH..=Register::BH).contains(&register) { 8 } else { 0 };
        let named = if register.is_gpr() { register.full_register() } else { register };
        let is_target = register.is_gpr() || register.is_xmm() || register.is_ymm();
        is_target.then(|| (format!("{named:?}").to_lowercase(), first..first + 8 * register.size() as u64))
    };
    registers.into_iter().filter_map(describe).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_the_manual() {
        let cases: [(&[u8], &str); 10] = [
            (b"\x01\xd8", "rax 0..32"),               // add eax, ebx
            (b"\x88\xdc", "rax 8..16"),               // mov ah, bl
            (b"\x48\xf7\xe3", "rax 0..64 rdx 0..64"), // mul rbx
            (b"\x41\x5c", "r12 0..64"),               // pop r12
            (b"\x48\x83\xec\x08", "rsp 0..64"),       // sub rsp, 8
            (b"\xc5\xf5\xfe\xc2", "ymm0 0..256"),     // vpaddd ymm0, ymm1, ymm2
            (b"\x66\x0f\xfe\xca", "xmm1 0..128"),     // paddd xmm1, xmm2
            (b"\x48\x89\x07", ""),                    // mov [rdi], rax
            (b"\x39\xd8", ""),                        // cmp eax, ebx
            (b"\xc3", ""),                            // ret
        ];
        for (bytes, expected) in cases {
            let found: Vec<_> = written_by(&InstructionBytes::new(bytes, 64))
                .iter()
                .map(|(name, bits)| format!("{name} {bits:?}"))
                .collect();
            assert_eq!(found.join(" "), expected);
        }
    }
}
