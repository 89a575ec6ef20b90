use super::Board;
use crate::devices::DeviceEvent;

#[test]
fn where_nothing_is_reads_as_ones() {
    let mut board = Board::new();
    // The 8259, the PIT, the 8042, the POST port and COM2.
    for port in [0x21, 0x40, 0x64, 0x80, 0x2f8] {
        assert_eq!((board.output(port, 1, 0), board.input(port, 1)), (None, 0xff));
    }
    assert_eq!(board.input(0xffff, 4), u32::MAX);
    assert_eq!((board.store(0xfed0_0000, 8, 0), board.load(0xfed0_0000, 8)), (None, u64::MAX));
}

#[test]
fn the_machine_turns_off_and_resets() {
    let mut board = Board::new();
    assert_eq!(board.output(0x600, 1, 5 << 2), None);
    assert_eq!(board.output(0x600, 1, 5 << 2 | 0x20), Some(DeviceEvent::PowerOff));
    assert_eq!([2, 6].map(|value| board.output(0xcf9, 1, value)), [None, Some(DeviceEvent::Reset)]);
    assert_eq!(board.output(0xcf8, 4, 0x8000_0600), None, "the address register lies over the reset port");
}

#[test]
fn the_console_collects_output_and_asks_to_be_drained() {
    let mut board = Board::new();
    assert_eq!(board.input(0x3fd, 1), 0x60);
    let written = (1..).find(|_| board.output(0x3f8, 1, 0x78) == Some(DeviceEvent::ConsoleFull)).unwrap();
    assert_eq!(board.devices.take_console(), vec![b'x'; written]);
    assert_eq!(board.output(0x3f8, 1, 0x78), None);
}

#[test]
fn console_input_interrupts_once_and_none_is_lost_beyond_the_fifo() {
    let mut board = Board::new();
    board.route(4, 0x24);
    let sent: Vec<u8> = (0..200).collect();
    board.devices.queue_console_input(&sent);
    assert_eq!(board.service(), None);
    board.output(0x3f9, 1, 1);
    assert_eq!(board.service(), Some(0x24));
    assert_eq!((board.input(0x3fd, 1), board.service()), (0x61, None));
    assert_eq!(board.input(0x3fa, 1), 0xc4);
    let received =
        std::iter::from_fn(|| (board.input(0x3fd, 1) & 1 != 0).then(|| board.input(0x3f8, 1) as u8));
    assert_eq!(received.collect::<Vec<_>>(), sent);
}

#[test]
fn configuration_space_is_in_memory_too() {
    let mut board = Board::new();
    let [device, empty] = [1, 2].map(|slot| 0xfe00_0000 + (slot << 15));
    assert_eq!(
        [board.load(device + 2, 2), board.load(device + 0x100, 4), board.load(empty, 4)],
        [0x105a, 0, 0xffff_ffff]
    );
    board.store(device + 0x3c, 1, 9);
    board.store(device + 0x13c, 1, 7);
    assert_eq!(board.config(1, 0x3c, 2), 0x109);
}

#[test]
fn the_pci_bus_has_a_bridge_and_a_device_whose_bar_can_be_sized_and_moved() {
    let mut board = Board::new();
    assert_eq!(board.config(0, 0x0a, 2), 0x0600);
    assert_eq!(
        [board.config(1, 0, 2), board.config(1, 2, 2), board.config(2, 0, 4)],
        [0x1af4, 0x105a, u32::MAX]
    );
    board.output(0xcf8, 4, 0x8000_0900);
    assert_eq!(board.input(0xcfc, 4), u32::MAX, "the device has one function");

    board.set_config(1, 0x10, 4, u32::MAX);
    assert_eq!(board.config(1, 0x10, 4), 0xffff_8000);
    board.set_config(1, 0x10, 4, 0xd000_0000);
    assert_eq!(board.load(0xd000_0012, 2), 2);
    board.set_config(1, 4, 2, 0);
    assert_eq!(board.load(0xd000_0012, 2), 0xffff);
}
