//! How a PC's interrupt lines reach the 8259s and the I/O APIC, and how the 8259s reach a CPU.

use super::{PIC_LINES, Pc, Pics, Port};
use crate::devices::Devices;
use crate::devices::apic::ApicBus;
use crate::devices::io_apic::IoApic;
use crate::devices::layout::pc::{ACPI_INTERRUPT, TIMER_INPUT, TIMER_INTERRUPT};
use crate::devices::layout::{CLOCK_INTERRUPT, SERIAL_INTERRUPT};

const KEYBOARD_INTERRUPT: u8 = 1;
const MOUSE_INTERRUPT: u8 = 12;

/// Registers of a local APIC.
const SPURIOUS: u64 = 0xf0;
const LINT0: u64 = 0x350;
const LINT1: u64 = 0x360;

const ENABLED: u32 = 0x1ff;
const NMI: u32 = 4 << 8;
const EXTERNAL: u32 = 7 << 8;
const MASKED: u32 = 1 << 16;

/// Leaves the first CPU's APIC as a BIOS does: enabled, and passing the 8259s' interrupts on.
pub(in crate::devices) fn set_virtual_wire(apics: &mut ApicBus) {
    for (register, value) in [(SPURIOUS, ENABLED), (LINT0, EXTERNAL), (LINT1, NMI)] {
        apics.all[0].write(register, value, 0).expect("none of these sends anything");
    }
}

impl Pc {
    /// Passes on what the lines have done since the last call.
    pub(in crate::devices) fn carry_lines(
        &mut self,
        (serial_rose, clock_is_high): (bool, bool),
        io_apic: &mut IoApic,
        apics: &mut ApicBus,
    ) {
        let typed = self.keyboard.take_interrupt();
        let risen = bits([
            (TIMER_INTERRUPT, std::mem::take(&mut self.has_ticked)),
            (KEYBOARD_INTERRUPT, typed == Some(Port::Keyboard)),
            (SERIAL_INTERRUPT, serial_rose),
            (MOUSE_INTERRUPT, typed == Some(Port::Mouse)),
        ]);
        let high = self.test.lines
            | bits([
                (TIMER_INTERRUPT, self.pit.output()),
                (CLOCK_INTERRUPT, clock_is_high),
                (ACPI_INTERRUPT, self.acpi.interrupts()),
            ]);
        let mut changed = risen | high ^ std::mem::replace(&mut self.high_lines, high);
        while changed != 0 {
            let line = changed.trailing_zeros() as u8;
            changed &= changed - 1;
            let edge: &[bool] = if risen >> line & 1 != 0 { &[false, true] } else { &[] };
            for &level in edge.iter().chain(&[high >> line & 1 != 0]) {
                io_apic.set_input(if line == TIMER_INTERRUPT { TIMER_INPUT } else { line }, level, apics);
                if line < PIC_LINES {
                    self.pics.set_line(line, level);
                }
            }
        }
    }

    /// When a line that something listens to rises next.
    pub(in crate::devices) fn deadline(&self, io_apic: &IoApic) -> Option<u64> {
        let matters = io_apic.is_open(TIMER_INPUT) || self.pics.awaits_edge(TIMER_INTERRUPT);
        matters.then(|| self.pit.next_rise()).flatten().into_iter().chain(self.acpi.deadline()).min()
    }
}

impl Devices {
    /// Resets what loses power in a suspension, and returns when that ends. `None` if it never does.
    pub(crate) fn suspend(&mut self, now: u64) -> Option<u64> {
        let (pc, time) = self.pc.as_mut().zip(self.clock.next_alarm(now))?;
        (pc.acpi, pc.pics) = (pc.acpi.woken_by_alarm()?, Pics::new());
        (self.apics, self.io_apic) = (ApicBus::new(self.apics.all.len() as u8), IoApic::new());
        set_virtual_wire(&mut self.apics);
        self.access(time, |_| ());
        Some(time)
    }

    /// The 8259s' output goes to each APIC's LINT0 and to the I/O APIC, and straight to a first CPU without an APIC.
    pub(in crate::devices) fn has_pic_vector_for(&self, cpu: usize) -> bool {
        let apic = &self.apics.all[cpu];
        let passes =
            || apic.read(LINT0, 0) & (MASKED | EXTERNAL) == EXTERNAL || self.io_apic.sends_pic_to(apic);
        self.pc.as_ref().is_some_and(|pc| pc.pics.interrupts())
            && if apic.is_present() { passes() } else { cpu == 0 }
    }

    pub(in crate::devices) fn acknowledge_pic(&mut self) -> Option<u8> {
        let is_due = self.has_pic_vector_for(self.apics.running);
        self.pc.as_mut().filter(|_| is_due).map(|pc| pc.pics.acknowledge())
    }
}

fn bits<const N: usize>(lines: [(u8, bool); N]) -> u32 {
    lines.into_iter().fold(0, |bits, (line, is_set)| bits | u32::from(is_set) << line)
}
