//! Interrupts between CPUs, and the x2APIC.

use super::{APIC, Board, IO_APIC};
use crate::devices::Signal;

const NMI: u64 = 0x400;
const INIT: u64 = 0x4500;
const STARTUP: u64 = 0x600;
const LOWEST: u64 = 0x100;
const LOGICAL: u64 = 0x800;
const TO_OTHERS: u64 = 0xc_0000;

impl Board {
    /// Four CPUs that run, each prepared by `prepare`.
    fn started(prepare: impl Fn(&mut Self, u64)) -> Self {
        let mut board = Self::with_cpus(4);
        board.send(0, TO_OTHERS | STARTUP);
        for cpu in (0..4).rev() {
            board.devices.switch_cpu(cpu, 0);
            board.devices.acknowledge_signal();
            board.store(APIC + 0xf0, 4, 0x1ff);
            prepare(&mut board, cpu as u64);
        }
        board
    }

    fn send(&mut self, destination: u64, command: u64) {
        self.store(APIC + 0x310, 4, destination << 24);
        self.store(APIC + 0x300, 4, command);
    }

    /// A bit for each CPU that had an interrupt.
    fn service_all(&mut self) -> u8 {
        (0..4).rev().fold(0, |served, cpu| {
            self.devices.switch_cpu(cpu, self.now);
            let vector = self.accept();
            if self.devices.write_apic_msr(0x0b, 0, self.now).is_none() {
                self.end_interrupt();
            }
            served << 1 | u8::from(vector.is_some())
        })
    }

    fn signal_of(&mut self, cpu: usize) -> Option<Signal> {
        self.devices.news_for(cpu, self.now).1
    }

    fn extend(&mut self) {
        assert!(self.devices.set_apic_base(self.devices.apic_base() | 0x400));
    }
}

#[test]
fn each_kind_of_destination_names_its_cpus() {
    let flat = Board::started(|board, cpu| _ = board.store(APIC + 0xd0, 4, 1 << (24 + cpu)));
    let clusters = Board::started(|board, cpu| {
        board.store(APIC + 0xe0, 4, 0x0fff_ffff);
        board.store(APIC + 0xd0, 4, ((cpu / 2) << 4 | 1 << (cpu % 2)) << 24);
    });
    for (board, destination, mode, cpus) in [
        (&flat, 2, 0, 0b0100),
        (&flat, 4, 0, 0),
        (&flat, 0xff, 0, 0b1111),
        (&flat, 0b1010, LOGICAL, 0b1010),
        (&flat, 2, 0x4_0000, 0b0001),
        (&flat, 2, 0x8_0000, 0b1111),
        (&flat, 2, TO_OTHERS, 0b1110),
        (&clusters, 0x13, LOGICAL, 0b1100),
        (&clusters, 0x02, LOGICAL, 0b0010),
        (&clusters, 0xff, LOGICAL, 0b1111),
    ] {
        let mut board = board.clone();
        board.send(destination, mode | 0x30);
        assert_eq!(board.service_all(), cpus, "{destination:x} {mode:x}");
    }
}

#[test]
fn the_lowest_priority_gets_an_interrupt_alone() {
    let mut board = Board::started(|board, cpu| {
        board.store(APIC + 0xd0, 4, 1 << (24 + cpu));
        board.devices.set_cr8([0, 2, 1, 2][cpu as usize]);
    });
    board.send(0b1110, LOGICAL | LOWEST | 0x80);
    assert_eq!(board.service_all(), 0b0100);
    // The serial port's "transmitter empty", through the I/O APIC.
    board.store(IO_APIC, 4, 0x19);
    board.store(IO_APIC + 0x10, 4, 0b0110 << 24);
    board.route(4, LOGICAL | LOWEST | 0x80);
    board.output(0x3f9, 1, 2);
    board.output(0x3f8, 1, 0);
    assert_eq!(board.service_all(), 0b0100);
}

#[test]
fn only_the_first_start_up_signal_after_init_counts() {
    let mut board = Board::started(|board, _| board.devices.set_cr8(5));
    board.send(1, STARTUP | 7);
    assert_eq!(board.signal_of(1), None);
    board.send(1, INIT);
    board.send(1, 0x8500);
    assert_eq!([board.signal_of(1), board.signal_of(2)], [Some(Signal::Init), None]);
    board.send(1, STARTUP | 8);
    board.send(1, STARTUP | 9);
    assert_eq!(board.signal_of(1), Some(Signal::Startup(8)));
    board.devices.switch_cpu(1, 0);
    let registers = [0x20, 0x80, 0xf0].map(|offset| board.load(APIC + offset, 4));
    assert_eq!((registers, board.devices.apic_base()), ([1 << 24, 0, 0xff], 0xfee0_0800));
}

#[test]
fn one_nmi_waits_while_another_is_handled() {
    let mut board = Board::new();
    board.store(APIC + 0xf0, 4, 0xff);
    board.send(0, NMI);
    assert_eq!(board.devices.signal(), Some(Signal::Nmi), "a disabled APIC still takes it");
    board.devices.acknowledge_signal();
    board.send(0, NMI);
    board.send(0, NMI);
    for expected in [Some(Signal::Nmi), None] {
        assert_eq!(board.devices.signal(), None);
        board.devices.unblock_nmi();
        assert_eq!(board.devices.signal(), expected);
        board.devices.acknowledge_signal();
    }
}

#[test]
fn the_x2apic_is_entered_and_left_only_as_the_manual_says() {
    let (disabled, invalid, plain, extended) = (0xfee0_0100, 0xfee0_0500, 0xfee0_0900, 0xfee0_0d00);
    let mut board = Board::new();
    assert_eq!(board.devices.read_apic_msr(0x03, 0), None);
    for (base, is_allowed) in [
        (invalid, false),
        (extended, true),
        (plain, false),
        (disabled, true),
        (extended, false),
        (plain, true),
    ] {
        assert_eq!(board.devices.set_apic_base(base), is_allowed, "{base:x}");
    }
    board.extend();
    assert_eq!(
        (board.load(APIC + 0x30, 4), board.devices.read_apic_msr(0x03, 0)),
        (0xffff_ffff, Some(0x5_0014))
    );
}

#[test]
fn the_x2apic_has_long_destinations_and_refuses_what_is_reserved() {
    let mut board = Board::started(|board, _| board.extend());
    for (destination, mode, cpus) in
        [(3, 0, 0b1000), (0xff, 0, 0), (0xffff_ffff, 0, 0b1111), (6, LOGICAL, 0b0110), (0x1_0006, LOGICAL, 0)]
    {
        let command = destination << 32 | mode | 0x30;
        assert_eq!(board.devices.write_apic_msr(0x30, command, 0), Some(Ok(None)));
        assert_eq!((board.devices.read_apic_msr(0x30, 0), board.service_all()), (Some(command), cpus));
    }
    board.devices.switch_cpu(2, 0);
    assert_eq!([0x02, 0x0d].map(|index| board.devices.read_apic_msr(index, 0)), [Some(2), Some(4)]);
    for index in [0x00, 0x0b, 0x0e, 0x31, 0x3f, 0x40] {
        assert_eq!(board.devices.read_apic_msr(index, 0), None, "{index:x}");
    }
    for (index, value) in
        [(0x02, 2), (0x08, 0x100), (0x0b, 1), (0x0d, 0), (0x28, 1), (0x38, 1 << 32), (0x39, 0)]
    {
        assert_eq!(board.devices.write_apic_msr(index, value, 0), None, "{index:x}");
    }
    assert_eq!(board.devices.write_apic_msr(0x3f, 0x30, 0), Some(Ok(None)));
    assert_eq!(board.service_all(), 0b0100);
}
