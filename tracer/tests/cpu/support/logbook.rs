//! What the machine's log says, in a form that does not depend on how the code was cut.

use std::convert::Infallible;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use iced_x86::{Decoder, FlowControl, Register};
use rustc_hash::FxHasher;
use tracer::{Access, Detail, Log, LoggedPath, Machine, Offsets, Ran};

/// How an instruction goes on, and its registers.
type Shape = (FlowControl, Vec<Register>);

pub(crate) struct Logbook {
    log: Log,
    detail: Detail,
    paths: Vec<(Arc<LoggedPath>, Vec<Shape>)>,
    /// For each attempt: the count of instructions, its address, and a hash of all else.
    pub(crate) entries: Vec<(u64, u64, u64)>,
}

impl Logbook {
    pub(crate) fn start(machine: &mut Machine, detail: Detail) -> Self {
        let log = machine.start_log(detail).unwrap();
        machine.switch_log(true);
        Self { log, detail, paths: Vec::new(), entries: Vec::new() }
    }

    /// Call at each stop.
    pub(super) fn read(&mut self, machine: &mut Machine) {
        if machine.new_label().is_some() {
            machine.log_code(Offsets::new(|_| true));
        }
        machine.swap_log(&mut self.log);
        let decode = |_: &mut _, path: &LoggedPath| {
            let decoded = path
                .instructions
                .iter()
                .map(|it| Decoder::new(it.bytes.bitness().into(), it.bytes.as_slice(), 0).decode());
            let describe = |it: iced_x86::Instruction| {
                let named = (0..it.op_count())
                    .map(|operand| it.op_register(operand))
                    .chain([it.memory_base(), it.segment_prefix()]);
                (it.flow_control(), named.chain([Register::RSP, Register::RBP]).collect())
            };
            Ok(decoded.map(describe).collect())
        };
        let has_physical = self.detail.physical;
        let visit = |entries: &mut Vec<_>, ran: &Ran, decoded: &mut Vec<Shape>| {
            for (index, (flow, registers)) in decoded.iter().enumerate().take(ran.len.max(1)) {
                let mut hasher = FxHasher::default();
                for Access { address, physical, size, count, is_write, rewrites, value, .. } in
                    ran.accesses(index..index + 1)
                {
                    (address, has_physical.then_some(physical), size, count, is_write, rewrites, value)
                        .hash(&mut hasher);
                }
                for &register in registers {
                    [false, true].map(|is_after| ran.register(index, register, is_after)).hash(&mut hasher);
                }
                match flow {
                    FlowControl::ConditionalBranch => ran.is_taken(index).hash(&mut hasher),
                    FlowControl::IndirectBranch | FlowControl::IndirectCall | FlowControl::Return => {
                        (ran.target(), ran.stack()).hash(&mut hasher)
                    }
                    _ => {}
                }
                entries.push((ran.first + index as u64, ran.ip(index), hasher.finish()));
            }
            Ok::<_, Infallible>(())
        };
        let Ok(()) = self.log.drain(&mut self.paths, &mut self.entries, decode, visit);
    }
}
