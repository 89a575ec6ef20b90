//! Every instruction form, from random states, against the host CPU.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use iced_x86::{Code, Instruction, Mnemonic, RflagsBits};
use tracer::Ring;

use crate::oracle::{self, Arena, Case, Outcome, forms, run_on_host, single};
use crate::seeds;
use crate::support::Way;
use crate::support::layout::vector;

#[test]
fn every_form_gives_the_hosts_result() {
    use vector::*;
    let (vectors, runs_by_addressing) = compare_forms(64, [24, 160]);
    assert!(runs_by_addressing.iter().all(|&runs| runs > 3000), "{runs_by_addressing:?}");
    assert_eq!(vectors, [DE, UD, SS, GP, PF, MF, XM].into());
}

#[test]
fn every_form_of_32_bit_code_gives_the_hosts_result() {
    use vector::*;
    let (vectors, [in_tlb, _, in_windows]) = compare_forms(32, [10, 60]);
    assert!(in_tlb > 3000 && in_windows > 3000, "{in_tlb} and {in_windows}");
    assert_eq!(vectors, [DE, BR, UD, GP, PF, MF, XM].into());
}

/// Returns the exceptions that were met, and how many cases ran with each addressing.
fn compare_forms(bits: u32, [few, many]: [u64; 2]) -> (BTreeSet<u64>, [u32; 3]) {
    let mut arenas = [Way::Translated, Way::Windowed, Way::Windowed].map(|way| Arena::new(way, 0));
    let mut failures = BTreeMap::new();
    let mut runs_by_addressing = [0; 3];
    let mut vectors = BTreeSet::new();
    let forms = forms::comparable_forms(bits);
    assert!(forms.len() > 1700, "{}", forms.len());
    for form in forms {
        let mut completed = false;
        for seed in seeds(if is_only_copied(form) { few } else { many }) {
            let case = single::case(&mut Rng::with_seed(seed << 16 | form as u64), form, bits);
            let is_high = usize::from(case.arena() != oracle::ARENAS[0]);
            let arena = &mut arenas[if seed % 5 >= 3 { 1 + is_high } else { 0 }];
            arena.prepare_windows(&case);
            arena.ring = if seed % 5 == 0 && is_the_same_in_ring_0(form) { Ring::Kernel } else { Ring::User };
            let host = run_on_host(&case);
            completed |= host.faults.is_empty();
            vectors.extend(host.faults.iter().map(|fault| fault.vector));
            if let Err(problem) = check(arena, &case, host, matches!(seed % 48, 0 | 3)) {
                let instruction = case.instruction_at(case.registers.ip).unwrap();
                let bytes = &case.code[32..][..instruction.len()];
                let report = format!(
                    "{form:?}, seed {seed}: {instruction} {bytes:02x?}\n  {}\n{problem}",
                    case.registers
                );
                failures.entry(form.mnemonic()).or_insert(report);
            }
            runs_by_addressing[arena.guest.machine.addressing() as usize] += 1;
        }
        let always_faults = form.is_privileged() || form.flow_control() == iced_x86::FlowControl::Exception;
        // Nothing is mapped where an address of 16 bits reaches.
        let name = format!("{form:?}");
        let is_short = name.ends_with("_16")
            || ["Retnw", "Call_r", "Jmp_r"]
                .iter()
                .any(|it| name.starts_with(it) && (name.ends_with("16") || *it == "Retnw"));
        assert!(completed || always_faults || is_short, "no case of {form:?} completed on the host");
        arenas.iter_mut().for_each(|arena| drop(arena.guest.harvest()));
    }
    let reports: Vec<_> = failures.values().take(40).cloned().collect();
    assert!(failures.is_empty(), "{}\nfailed: {:?}", reports.join("\n"), failures.keys());
    (vectors, runs_by_addressing)
}

fn is_the_same_in_ring_0(form: Code) -> bool {
    let name = format!("{form:?}");
    let shows_selector = name.ends_with("Sreg") || form.mnemonic() == Mnemonic::Push && name.ends_with('S');
    let pops_flags = matches!(form.mnemonic(), Mnemonic::Popf | Mnemonic::Popfd | Mnemonic::Popfq);
    !(form.is_privileged() || shows_selector || pops_flags)
}

/// Vector arithmetic is most of the forms, and all of it takes the same path through the translator.
fn is_only_copied(form: Code) -> bool {
    let operands = format!("{form:?}");
    operands.contains("mm")
        && !operands.contains("imm")
        && !operands.contains("ask")
        && !operands.contains("gather")
        || operands.contains("xmmm")
}

fn check(arena: &mut Arena, case: &Case, mut host: Outcome, also_hot: bool) -> Result<(), String> {
    let same = |got: &Outcome, expected: &Outcome, what: &str| match got == expected {
        true => Ok(()),
        false => Err(format!("  {what}:\n{}", got.differences(expected))),
    };
    arena.load_code(case);
    let way = std::mem::replace(&mut arena.guest.way, Way::Stepped);
    let stepped = arena.run(case);
    arena.guest.way = way;
    let instruction = case.instruction_at(case.registers.ip).unwrap();
    undo_pieces(case, &instruction, &mut host, &stepped);
    settle_operand_order(case, &instruction, &mut host, &stepped);
    let [ours, hosts] = [stepped.clone(), host].map(|outcome| defined(case, &instruction, outcome));
    // Whether these fault on bytes that their mask leaves out is up to the CPU.
    let is_open =
        matches!(instruction.mnemonic(), Mnemonic::Maskmovq | Mnemonic::Maskmovdqu | Mnemonic::Vmaskmovdqu)
            && hosts.faults.iter().any(|fault| fault.vector != vector::MF);
    if !is_open {
        same(&ours, &hosts, "a step, against the host")?;
    }

    arena.remap();
    same(&arena.run(case), &stepped, "with an empty TLB, against a step")?;
    if instruction.is_string_instruction() {
        arena.fill_tlb(case);
    }
    same(&arena.run(case), &stepped, "with a filled TLB, against a step")?;
    if also_hot {
        arena.warm_up(case);
        same(&arena.run(case), &stepped, "hot, against a step")?;
        arena.remap();
        same(&arena.run(case), &stepped, "hot with an empty TLB, against a step")?;
    }
    Ok(())
}

/// The part of an outcome that the architecture defines.
fn defined(case: &Case, instruction: &Instruction, outcome: Outcome) -> Outcome {
    use Mnemonic::*;
    let mut outcome = outcome.portable();
    let operand = single::operand_address(case).unwrap_or(0);
    let mut forget =
        |offset: usize| oracle::poke(&mut outcome.memory, operand.wrapping_add(offset as u64), &[0]);
    match instruction.mnemonic() {
        Fxsave | Fxsave64 | Xsave | Xsave64 => oracle::forget_cpu_identity(forget),
        Fnstenv | Fnsave => {
            let field = instruction.memory_size().size() % 80 / 7;
            (3 * field..7 * field).for_each(&mut forget);
        }
        Aaa | Aas | Aam | Aad | Daa | Das => {
            let undefined = [
                (RflagsBits::OF, 0x800),
                (RflagsBits::SF, 0x80),
                (RflagsBits::ZF, 0x40),
                (RflagsBits::AF, 0x10),
                (RflagsBits::PF, 4),
                (RflagsBits::CF, 1),
            ];
            for (_, flag) in
                undefined.into_iter().filter(|(bit, _)| instruction.rflags_undefined() & bit != 0)
            {
                outcome.registers.flags &= !flag;
                outcome.faults.iter_mut().for_each(|fault| fault.flags &= !flag);
            }
        }
        // CPUs differ in whether they push before they find that the target is not canonical.
        Call if !outcome.faults.is_empty() => {
            oracle::poke(&mut outcome.memory, outcome.registers.gprs[4].wrapping_sub(8), &[0; 8]);
        }
        _ => {}
    }
    outcome
}

/// Some instructions work piece by piece, in any order, and a page fault may leave some pieces done. Ours
/// must have done none, but for a gather, which goes on where it stopped.
fn undo_pieces(case: &Case, instruction: &Instruction, host: &mut Outcome, ours: &Outcome) {
    let is_piecewise = instruction.is_save_restore_instruction()
        || instruction.is_vsib()
        || matches!(
            instruction.mnemonic(),
            Mnemonic::Fnstenv
                | Mnemonic::Fldenv
                | Mnemonic::Fnsave
                | Mnemonic::Frstor
                | Mnemonic::Popa
                | Mnemonic::Popad
                | Mnemonic::Pusha
                | Mnemonic::Pushad
        )
        || format!("{:?}", instruction.mnemonic()).contains("maskmov");
    if let ([hosts], [our]) = (&mut host.faults[..], &ours.faults[..])
        && is_piecewise
        && hosts.access.is_some()
        && our.access.is_some()
    {
        hosts.access = our.access;
        host.memory.clone_from(&case.memory);
        if matches!(instruction.mnemonic(), Mnemonic::Popa | Mnemonic::Popad) {
            (hosts.gprs, host.registers.gprs) = (case.registers.gprs, case.registers.gprs);
        }
        host.registers.xsave =
            if instruction.is_vsib() { ours.registers.xsave } else { case.registers.xsave };
    }
}

/// If neither operand of a string comparison can be read, it is up to the CPU which of the two faults.
fn settle_operand_order(case: &Case, instruction: &Instruction, host: &mut Outcome, ours: &Outcome) {
    use Mnemonic::*;
    if let ([hosts], [our]) = (&mut host.faults[..], &ours.faults[..])
        && instruction.is_string_instruction()
        && matches!(instruction.mnemonic(), Cmpsb | Cmpsw | Cmpsd | Cmpsq)
    {
        let registers = oracle::Registers { gprs: hosts.gprs, ..case.registers.clone() };
        let is_unreadable = |operand| {
            let value = |register, _, _| Some(single::value(&registers, register));
            let first = instruction.virtual_address(operand, 0, value).unwrap();
            let last = first.wrapping_add(instruction.memory_size().size() as u64 - 1);
            [first, last].into_iter().any(|address| oracle::memory_index(address).is_none())
        };
        if is_unreadable(0) && is_unreadable(1) {
            (hosts.vector, hosts.access) = (our.vector, our.access);
        }
    }
}
