//! Cuts executed instructions into blocks: rows of them up to a branch, a branch target or a change of count.
//!
//! The database holds single instructions, so that nothing stored shows how they were translated. Blocks
//! are therefore found here, by decoding what ran.

use coverage_db::Instruction;
use iced_x86::{Decoder, DecoderOptions, FlowControl};
use rustc_hash::FxHashSet;

use crate::analysis::Code;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Block {
    pub(crate) section: u16,
    pub(crate) address: u64,
    /// In bytes.
    pub(crate) size: u64,
    pub(crate) count: u64,
    pub(crate) instructions: u64,
}

/// `file_bytes` gives the module's code from an address of its symbols on.
pub(crate) fn blocks<'a>(code: &Code, file_bytes: impl Fn(u64) -> Option<&'a [u8]>) -> Vec<Block> {
    let mut targets = FxHashSet::default();
    let mut is_branch = |row: &Instruction| {
        let own = row.bytes.as_ref().map(|bytes| bytes.as_slice());
        let Some(bytes) = own.or_else(|| file_bytes(code.symbol_address(row.section, row.address))) else {
            return row.taken.is_some();
        };
        let decoded = Decoder::with_ip(row.bitness.into(), bytes, row.address, DecoderOptions::NONE).decode();
        if decoded.near_branch_target() != 0 {
            targets.insert((row.section, decoded.near_branch_target()));
        }
        row.taken.is_some() || decoded.flow_control() != FlowControl::Next
    };
    // Where code was rewritten, the versions at one address count as one instruction.
    let mut singles = Vec::new();
    for rows in code.by_address() {
        let completed = || rows.iter().filter(|row| row.count > 0);
        let Some(&Instruction { section, address, length, .. }) = completed().max_by_key(|row| row.length)
        else {
            continue;
        };
        let count = completed().map(|row| row.count).sum();
        let ends = completed().filter(|row| is_branch(row) || row.length != length).count() > 0;
        singles.push((Block { section, address, size: length.into(), count, instructions: count }, ends));
    }
    singles.dedup_by(|(next, next_ends), (block, ends)| {
        let continues = !*ends
            && (next.section, next.address, next.count)
                == (block.section, block.address.wrapping_add(block.size), block.count)
            && !targets.contains(&(next.section, next.address));
        if continues {
            block.size += next.size;
            block.instructions += next.instructions;
            *ends = *next_ends;
        }
        continues
    });
    singles.into_iter().map(|(block, _)| block).collect()
}

#[cfg(test)]
mod tests {
    use coverage_db::{Module, ModuleKind};

    use super::*;

    #[test]
    fn a_block_ends_at_a_branch_a_target_a_gap_or_another_count() {
        // nop; nop; jz 6; nop; nop; (6:) nop; call *%rax; nop; nop; (not run) nop; nop
        let file = [0x90, 0x90, 0x74, 0x02, 0x90, 0x90, 0x90, 0xff, 0xd0, 0x90, 0x90, 0x90, 0x90];
        let ran = [
            (0, 1, 5),
            (1, 1, 5),
            (2, 2, 5),
            (4, 1, 5),
            (5, 1, 5),
            (6, 1, 5),
            (7, 2, 5),
            (9, 1, 5),
            (10, 1, 4),
            (12, 1, 4),
        ];
        let row = |(address, length, count)| Instruction {
            section: 0,
            address,
            length,
            bitness: 64,
            count,
            taken: None,
            faults: 0,
            bytes: None,
        };
        let (kind, name) = (ModuleKind::File, String::new());
        let module = Module { kind, name, paths: vec![], build_id: None, content: None, sections: vec![] };
        let code = Code::new(&module, ran.map(row).to_vec(), &Default::default());
        let found = blocks(&code, |address| file.get(usize::try_from(address).unwrap()..));
        let found: Vec<_> = found.iter().map(|it| (it.address, it.size, it.count, it.instructions)).collect();
        assert_eq!(
            found,
            [(0, 4, 5, 15), (4, 2, 5, 10), (6, 3, 5, 10), (9, 1, 5, 5), (10, 1, 4, 4), (12, 1, 4, 4)]
        );
    }
}
