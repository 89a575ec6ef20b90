use super::Board;
use crate::devices::{DeviceEvent, VirtioError, VirtioQueue, VirtioRequest};
use crate::{PhysicalAddress, Ram};

pub(super) const QUEUE: VirtioQueue = VirtioQueue { device: 0, index: 1 };
const SIZE: u64 = 8;
const DESCRIPTORS: u64 = 0x1000;
const AVAILABLE: u64 = 0x2000;
const USED: u64 = 0x3000;
const NEXT: u16 = 1;
const WRITE: u16 = 2;
const INDIRECT: u16 = 4;

/// The address, length, flags and next index.
type Descriptor = (u64, u32, u16, u16);

pub(super) struct Driver {
    pub(super) board: Board,
    pub(super) ram: Ram,
    /// By capability type: common, notify, ISR and device.
    structures: [u64; 5],
    notify: u64,
    msix: u32,
    msix_table: u64,
    offered: u16,
}

impl Driver {
    /// Finds the device by its capabilities, and starts it with vector 0x41 for the queue.
    pub(super) fn new() -> Self {
        let (board, ram) = (Board::new(), Ram::new(1 << 20).unwrap());
        let mut driver =
            Self { board, ram, structures: [0; 5], notify: 0, msix: 0, msix_table: 0, offered: 0 };
        let board = &mut driver.board;
        let bar = u64::from(board.config(1, 0x10, 4));
        let (mut capability, mut stride) = (board.config(1, 0x34, 1), 0);
        while capability != 0 {
            if board.config(1, capability, 1) == 0x11 {
                driver.msix = capability;
                driver.msix_table = bar + u64::from(board.config(1, capability + 4, 4));
            } else {
                let kind = board.config(1, capability + 3, 1) as usize;
                driver.structures[kind] = bar + u64::from(board.config(1, capability + 8, 4));
                stride = if kind == 2 { board.config(1, capability + 16, 4) } else { stride };
            }
            capability = board.config(1, capability + 1, 1);
        }
        board.set_config(1, 4, 2, 6);
        board.set_config(1, driver.msix + 2, 2, 0x8000);
        board.store(driver.msix_table + 16, 8, 0xfee0_0000);
        board.store(driver.msix_table + 24, 8, 0x41);
        driver.start();
        driver.notify = driver.structures[2] + driver.common(0x1e, 2) * u64::from(stride);
        driver
    }

    fn start(&mut self) {
        self.offered = 0;
        self.ram.write(PhysicalAddress(AVAILABLE), &[0; 4]).unwrap();
        let features =
            [(0x14, 1, 0), (0x14, 1, 3), (0x0c, 4, 1 << 28), (0x08, 4, 1), (0x0c, 4, 1), (0x14, 1, 11)];
        let queue = [(0x16, 2, 1), (0x18, 2, SIZE), (0x1a, 2, 1), (0x20, 4, DESCRIPTORS), (0x24, 4, 0)];
        let rest = [(0x28, 8, AVAILABLE), (0x30, 8, USED), (0x1c, 2, 1), (0x14, 1, 15)];
        for (offset, size, value) in [&features[..], &queue, &rest].concat() {
            self.board.store(self.structures[1] + offset, size, value);
        }
    }

    fn common(&mut self, offset: u64, size: usize) -> u64 {
        self.board.load(self.structures[1] + offset, size)
    }

    fn describe(&mut self, table: u64, descriptors: &[Descriptor]) {
        for (index, (address, len, flags, next)) in (0..).zip(descriptors) {
            let bytes =
                [&address.to_le_bytes()[..], &len.to_le_bytes(), &flags.to_le_bytes(), &next.to_le_bytes()];
            self.ram.write(PhysicalAddress(table + 16 * index), &bytes.concat()).unwrap();
        }
    }

    pub(super) fn offer(&mut self, head: u16, descriptors: &[Descriptor]) {
        self.describe(DESCRIPTORS + 16 * u64::from(head), descriptors);
        let slot = u64::from(self.offered) % SIZE;
        self.offered = self.offered.wrapping_add(1);
        self.ram.write(PhysicalAddress(AVAILABLE + 4 + 2 * slot), &head.to_le_bytes()).unwrap();
        self.ram.write(PhysicalAddress(AVAILABLE + 2), &self.offered.to_le_bytes()).unwrap();
    }

    fn submit(&mut self, head: u16, descriptors: &[Descriptor]) -> Result<VirtioRequest, VirtioError> {
        self.offer(head, descriptors);
        assert_eq!(self.board.store(self.notify, 2, 1), Some(DeviceEvent::VirtioNotify(QUEUE)));
        self.board.devices.pop_request(QUEUE, &mut self.ram).map(Option::unwrap)
    }

    fn complete(&mut self, request: VirtioRequest, reply: &[&[u8]]) {
        self.board.devices.complete_request(request, reply, &mut self.ram);
    }

    fn exchange(&mut self) {
        let request = self.submit(0, &[(0x8000, 1, WRITE, 0)]).unwrap();
        self.complete(request, &[b"x"]);
    }

    fn bytes(&self, address: u64, len: usize) -> &[u8] {
        self.ram.slice(PhysicalAddress(address), len).unwrap()
    }
}

#[test]
fn the_device_shows_its_tag_and_refuses_features_that_it_lacks() {
    let mut driver = Driver::new();
    let settings = driver.structures[4];
    assert_eq!(driver.board.load(settings, 8).to_le_bytes(), *b"host\0\0\0\0");
    assert_eq!((driver.board.load(settings + 36, 4), driver.common(0x14, 1)), (1, 15));
    driver.board.store(driver.structures[1] + 0x1a, 2, 3);
    assert_eq!(driver.common(0x1a, 2), 0xffff);
    for (offset, size, value) in [(0x14, 1, 0), (0x08, 4, 1), (0x0c, 4, 0b101), (0x14, 1, 11)] {
        driver.board.store(driver.structures[1] + offset, size, value);
    }
    assert_eq!(driver.common(0x14, 1), 3);
}

#[test]
fn a_request_is_gathered_and_its_reply_scattered_as_far_as_it_fits() {
    let chain =
        [(0x8000, 3, NEXT, 1), (0x8005, 2, NEXT, 2), (0x9000, 4, WRITE | NEXT, 3), (0x9005, 2, WRITE, 0)];
    for descriptors in [&chain[..], &[(0x4000, 64, INDIRECT, 0)]] {
        let mut driver = Driver::new();
        driver.describe(0x4000, &chain);
        driver.ram.write(PhysicalAddress(0x8000), b"abc..de").unwrap();
        let request = driver.submit(0, descriptors).unwrap();
        let mut sent = vec![1];
        request.read(&driver.ram, &mut sent);
        assert_eq!((&sent[..], request.reply_capacity(), driver.board.service()), (&b"abcde"[..], 6, None));
        driver.complete(request, &[b"1", b"", b"2345", b"678"]);
        assert_eq!(driver.bytes(0x9000, 8), b"1234\x0056\0");
        assert_eq!(driver.bytes(USED, 12), [0, 0, 1, 0, 0, 0, 0, 0, 6, 0, 0, 0]);
        assert_eq!(driver.board.service(), Some(0x41));
    }
}

#[test]
fn requests_complete_in_any_order_and_the_indices_wrap() {
    let mut driver = Driver::new();
    let held = driver.submit(5, &[(0x8000, 1, WRITE, 0)]).unwrap();
    (0..0x1_0001).for_each(|_| driver.exchange());
    driver.complete(held, &[]);
    assert_eq!(driver.bytes(USED + 2, 18), [2, 0, 0, 0, 0, 0, 1, 0, 0, 0, 5, 0, 0, 0, 0, 0, 0, 0]);
}

#[test]
fn an_interrupt_is_kept_while_masked_and_dropped_if_unwanted() {
    let mut driver = Driver::new();
    driver.board.store(driver.msix_table + 28, 4, 1);
    driver.exchange();
    driver.board.set_config(1, driver.msix + 2, 2, 0xc000);
    driver.board.store(driver.msix_table + 28, 4, 0);
    assert_eq!(driver.board.service(), None);
    driver.board.set_config(1, driver.msix + 2, 2, 0x8000);
    assert_eq!([driver.board.service(), driver.board.service()], [Some(0x41), None]);
    driver.ram.write(PhysicalAddress(AVAILABLE), &[1]).unwrap();
    driver.exchange();
    assert_eq!(driver.board.service(), None);
}

#[test]
fn without_msix_the_line_is_asserted_until_the_cause_is_read() {
    let mut driver = Driver::new();
    driver.board.set_config(1, driver.msix + 2, 2, 0);
    let line = driver.board.config(1, 0x3c, 1);
    driver.board.route(line.into(), 0xa050);
    driver.exchange();
    assert_eq!([driver.board.service(), driver.board.accept()], [Some(0x50); 2]);
    assert_eq!([0; 2].map(|_| driver.board.load(driver.structures[3], 1)), [1, 0]);
    driver.board.end_interrupt();
    assert_eq!(driver.board.service(), None);
}

#[test]
fn a_reply_after_a_reset_goes_nowhere() {
    let mut driver = Driver::new();
    let request = driver.submit(0, &[(0x8000, 1, WRITE, 0)]).unwrap();
    driver.start();
    driver.complete(request, &[b"x"]);
    assert_eq!((driver.board.service(), driver.bytes(0x8000, 1)), (None, &[0][..]));
}

#[test]
fn a_broken_chain_stops_the_device_until_it_is_reset() {
    let huge: Vec<_> = (1..=100).map(|next| (0, 1 << 20, NEXT, next)).collect();
    let cases: [(&[Descriptor], &str); 7] = [
        (&[(0, 1, NEXT, 0)], "a loop"),
        (&[(0, 1, NEXT, 8)], "outside its table"),
        (&[(0xf_ffff, 2, 0, 0)], "not in the guest's RAM"),
        (&[(u64::MAX, 2, WRITE, 0)], "not in the guest's RAM"),
        (&[(DESCRIPTORS, 16, INDIRECT, 0)], "refers to another"),
        (&[(0, 1, WRITE | NEXT, 1), (0, 1, 0, 0)], "follows one to write"),
        (&[(0x4000, 1600, INDIRECT, 0)], "larger than"),
    ];
    let mut driver = Driver::new();
    driver.describe(0x4000, &huge);
    for (descriptors, complaint) in cases {
        let error = driver.submit(0, descriptors).unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
        assert_eq!((driver.common(0x14, 1), driver.board.store(driver.notify, 2, 1)), (64 | 15, None));
        driver.start();
        driver.exchange();
    }
}
