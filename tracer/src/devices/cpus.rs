//! What the running CPU does with its own APIC, and what the machine asks about the others.

use super::apic::Effect;
use super::{Devices, Signal, Written};
use crate::cpu::topology::Topology;

impl Devices {
    /// IA32_APIC_BASE.
    pub(crate) fn apic_base(&self) -> u64 {
        self.apics.local().base()
    }

    /// False if the value is one for which the CPU raises #GP.
    pub(crate) fn set_apic_base(&mut self, value: u64) -> bool {
        let accepted = self.apics.local_mut().set_base(value);
        self.settle();
        accepted
    }

    /// `index` counts from the x2APIC's first MSR. `None` if the CPU raises #GP.
    pub(crate) fn read_apic_msr(&mut self, index: u8, now: u64) -> Option<u64> {
        self.access(now, |devices| devices.apics.local().read_msr(index, now))
    }

    pub(crate) fn write_apic_msr(&mut self, index: u8, value: u64, now: u64) -> Option<Written> {
        self.access(now, |devices| {
            let written = devices.apics.local_mut().write_msr(index, value, now)?;
            Some(written.map(|effect| devices.pass_on(effect)).map(|()| None))
        })
    }

    pub(super) fn pass_on(&mut self, effect: Option<Effect>) {
        match effect {
            Some(Effect::Ended(vector)) => self.io_apic.end_of_interrupt(vector, &mut self.apics),
            Some(Effect::Sent(message)) => _ = self.apics.receive(message),
            None => {}
        }
    }

    /// The TSC deadline as guest time, while it is armed. The CPU converts from and to TSC values.
    pub(crate) fn tsc_deadline(&mut self, now: u64) -> Option<u64> {
        self.access(now, |devices| devices.apics.local().tsc_deadline())
    }

    pub(crate) fn set_tsc_deadline(&mut self, deadline: Option<u64>, now: u64) {
        self.access(now, |devices| devices.apics.local_mut().set_tsc_deadline(deadline, now));
    }

    pub(crate) fn cr8(&self) -> u8 {
        self.apics.local().task_priority() >> 4
    }

    pub(crate) fn set_cr8(&mut self, priority: u8) {
        self.apics.local_mut().set_task_priority(priority << 4);
        self.settle();
    }

    /// As of the last [`has_interrupt`](Self::has_interrupt) or access. Called very often.
    #[inline]
    pub(crate) fn signal(&self) -> Option<Signal> {
        self.signal
    }

    pub(crate) fn acknowledge_signal(&mut self) {
        self.apics.local_mut().signals.acknowledge();
        self.settle();
    }

    /// Every `iret` does, even one that faults.
    pub(crate) fn unblock_nmi(&mut self) {
        if self.apics.local_mut().signals.unblock_nmi() {
            self.settle();
        }
    }

    pub(crate) fn topology(&self) -> Topology {
        let (cpu, cpus) = (self.apics.running as u32, self.apics.all.len() as u32);
        Topology { cpu, cpus, has_apic: self.apics.local().is_present() }
    }

    #[inline]
    pub(crate) fn running_cpu(&self) -> usize {
        self.apics.running
    }

    pub(crate) fn switch_cpu(&mut self, cpu: usize, now: u64) {
        self.apics.running = cpu;
        self.access(now, |_| ());
    }

    /// Whether any one CPU would get a vector, and its signal. Call [`has_interrupt`](Self::has_interrupt) first.
    pub(crate) fn news_for(&mut self, cpu: usize, now: u64) -> (bool, Option<Signal>) {
        self.apics.all[cpu].advance(now);
        (self.has_vector_for(cpu), self.apics.all[cpu].signals.next())
    }
}
