use super::{APIC, Board, IO_APIC};
use crate::PhysicalAddress;

const COMMAND: u64 = APIC + 0x300;
const TIMER: u64 = APIC + 0x320;
const INITIAL: u64 = APIC + 0x380;
const CURRENT: u64 = APIC + 0x390;
const DIVIDE: u64 = APIC + 0x3e0;
const TO_SELF: u64 = 0x4_0000;

#[test]
fn a_vector_waits_for_a_higher_class_than_the_task_and_the_one_in_service() {
    let mut board = Board::new();
    board.devices.set_cr8(4);
    assert_eq!(board.load(APIC + 0x80, 4), 0x40);
    board.store(COMMAND, 4, TO_SELF | 0x4f);
    assert_eq!((board.accept(), board.load(APIC + 0x220, 4)), (None, 1 << 15));
    board.store(COMMAND, 4, TO_SELF | 0x51);
    assert_eq!((board.accept(), board.load(APIC + 0xa0, 4)), (Some(0x51), 0x50));
    board.store(COMMAND, 4, TO_SELF | 0x5e);
    assert_eq!(board.accept(), None);
    board.store(COMMAND, 4, TO_SELF | 0x60);
    assert_eq!(board.service(), Some(0x60));
    assert_eq!(board.load(APIC + 0x120, 4), 1 << 17);
    board.end_interrupt();
    assert_eq!([board.service(), board.service()], [Some(0x5e), None]);
    board.devices.set_cr8(3);
    assert_eq!(board.service(), Some(0x4f));
}

#[test]
fn an_interrupt_reaches_only_its_destination() {
    let (flat, cluster, logical) = (0xffff_ffff, 0x0fff_ffff, 0x800);
    for (format, mode, destination, arrives) in [
        (flat, 0, 0x00, true),
        (flat, 0, 0x01, false),
        (flat, 0, 0xff, true),
        (flat, logical, 0x20, true),
        (flat, logical, 0x12, false),
        (cluster, logical, 0x23, true),
        (cluster, logical, 0x31, false),
        (flat, 0xc_0000, 0x00, false),
    ] {
        let mut board = Board::new();
        board.store(APIC + 0xd0, 4, 0x21 << 24);
        board.store(APIC + 0xe0, 4, format);
        board.store(APIC + 0x310, 4, destination << 24);
        board.store(COMMAND, 4, mode | 0x30);
        assert_eq!(board.service().is_some(), arrives, "{format:x} {mode:x} {destination:x}");
    }
}

#[test]
fn the_one_shot_timer_counts_down_by_each_divisor() {
    for (code, divisor) in [(0, 2), (1, 4), (2, 8), (3, 16), (8, 32), (9, 64), (10, 128), (11, 1)] {
        let mut board = Board::new();
        board.store(DIVIDE, 4, code);
        board.store(TIMER, 4, 0xec);
        board.store(INITIAL, 4, 100);
        assert_eq!(board.devices.next_deadline(), Some(100 * divisor));
        board.now = 100 * divisor - 1;
        assert_eq!((board.load(CURRENT, 4), board.service()), (1, None));
        board.now += 1;
        assert_eq!((board.service(), board.load(CURRENT, 4)), (Some(0xec), 0));
        assert_eq!(board.devices.next_deadline(), None);
    }
}

#[test]
fn the_periodic_timer_keeps_its_phase_and_merges_missed_ticks() {
    let mut board = Board::new();
    board.store(DIVIDE, 4, 11);
    board.store(TIMER, 4, 0x2_00ec);
    board.store(INITIAL, 4, 1000);
    board.now = 5300;
    assert_eq!([board.service(), board.service()], [Some(0xec), None]);
    assert_eq!((board.load(CURRENT, 4), board.devices.next_deadline()), (700, Some(6000)));
    board.store(TIMER, 4, 0x3_00ec);
    board.now = 6001;
    board.store(TIMER, 4, 0x2_00ec);
    assert_eq!(board.service(), None, "a tick that came while masked is lost");
    board.store(INITIAL, 4, 0);
    assert_eq!(board.devices.next_deadline(), None);
}

#[test]
fn the_tsc_deadline_works_only_in_its_mode_and_fires_once() {
    let mut board = Board::new();
    board.store(TIMER, 4, 0xec);
    board.devices.set_tsc_deadline(Some(50), 0);
    assert_eq!(board.devices.tsc_deadline(0), None);
    board.store(TIMER, 4, 0x4_00ec);
    board.devices.set_tsc_deadline(Some(50), 0);
    board.store(INITIAL, 4, 5);
    assert_eq!((board.devices.tsc_deadline(49), board.devices.has_interrupt(49)), (Some(50), false));
    board.now = 50;
    assert_eq!((board.service(), board.devices.tsc_deadline(50)), (Some(0xec), None));
    board.devices.set_tsc_deadline(Some(10), 50);
    assert_eq!(board.service(), Some(0xec), "a deadline in the past is due at once");
    board.devices.set_tsc_deadline(Some(90), 50);
    board.store(TIMER, 4, 0xec);
    assert_eq!(board.devices.next_deadline(), None);
}

#[test]
fn disabling_the_apic_masks_it_or_removes_it() {
    let mut board = Board::new();
    board.store(TIMER, 4, 0xec);
    board.store(APIC + 0xf0, 4, 0xff);
    board.store(APIC + 0x370, 4, 0xfe);
    assert_eq!([board.load(TIMER, 4), board.load(APIC + 0x370, 4)], [0x1_00ec, 0x1_00fe]);
    assert_eq!(board.devices.apic_base(), 0xfee0_0900);
    assert!(board.devices.set_apic_base(0xfee0_0100));
    assert_eq!(board.load(APIC + 0x30, 4), 0xffff_ffff);
}

#[test]
fn an_illegal_vector_is_an_error_that_shows_after_a_write() {
    let mut board = Board::new();
    board.store(APIC + 0x370, 4, 0xfe);
    board.store(COMMAND, 4, TO_SELF | 3);
    assert_eq!((board.service(), board.load(APIC + 0x280, 4)), (Some(0xfe), 0));
    board.store(APIC + 0x280, 4, 0);
    assert_eq!(board.load(APIC + 0x280, 4), 0x60);
}

#[test]
fn what_the_apic_cannot_do_is_named() {
    let mut devices = Board::new().devices;
    let mut error =
        |address, data: &[u8]| devices.mmio_write(PhysicalAddress(address), data, 0).unwrap_err().to_string();
    assert_eq!(error(COMMAND, &[0, 2, 4, 0]), "an SMI from a CPU");
    assert_eq!(error(APIC + 0x80, &[0; 8]), "a write of size 8 at offset 0x80 of the local APIC");
}

#[test]
fn the_io_apic_has_24_masked_inputs() {
    let mut board = Board::new();
    for (register, value) in [(1, 0x17_0020), (0x10, 0x1_0000), (0x3e, 0x1_0000)] {
        board.store(IO_APIC, 4, register);
        assert_eq!(board.load(IO_APIC + 0x10, 4), value);
    }
}
