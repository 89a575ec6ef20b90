//! Phases that the guest starts itself, with the call of [`init::mark`].

use init::mark::{CALL, LONGEST_NAME, NAME_RULE, REFUSED, is_name};
use tracer::{Gpr, Machine, VirtualAddress};

use super::{Observer, ObserverError};

/// Their names stay in memory until the run ends.
const MOST_PHASES: u32 = 250_000;

impl Observer {
    /// Takes every host call, and ignores those that are no marks.
    pub(super) fn take_mark(&mut self, machine: &mut Machine) -> Result<(), ObserverError> {
        if machine.gpr(Gpr::Rax) != CALL {
            return Ok(());
        }
        let reason = match read_name(machine) {
            None => "its name was not in memory".to_owned(),
            Some(name) if !is_name(&name) => NAME_RULE.to_owned(),
            Some(_) if self.state.spaces.phase().0 >= MOST_PHASES => {
                format!("a run has at most {MOST_PHASES} phases")
            }
            Some(name) => return self.begin_phase(&String::from_utf8_lossy(&name), machine),
        };
        self.state.gaps.note(&format!("A mark was ignored, so the phase before it went on: {reason}."));
        machine.set_gpr(Gpr::Rax, REFUSED);
        Ok(())
    }
}

/// Up to its zero byte, or until it is too long.
fn read_name(machine: &Machine) -> Option<Vec<u8>> {
    let mut name = Vec::new();
    for offset in 0..=LONGEST_NAME as u64 {
        let address = VirtualAddress(machine.gpr(Gpr::Rsi).wrapping_add(offset));
        let mut byte = [0];
        machine.read_virtual(machine.cr3(), address, &mut byte)?;
        if byte == [0] {
            break;
        }
        name.extend(byte);
    }
    Some(name)
}
