//! The PC's devices against their data sheets.

use fastrand::Rng;

use super::{APIC, Board};
use crate::devices::{DeviceConfig, DeviceEvent, Devices, PcConfig};

impl Board {
    fn pc() -> Self {
        let config = DeviceConfig { pc: Some(PcConfig { memory: 128 << 20 }), ..DeviceConfig::default() };
        Self { devices: Devices::new(&config, 1), now: 0 }
    }

    /// With the 8259s at vectors 0x20 and 0x28, and only the timer masked.
    fn remapped(fourth_word: u32) -> Self {
        let mut board = Self::pc();
        for (port, words) in [(0x20, [0x20, 4, fourth_word, 1]), (0xa0, [0x28, 2, fourth_word, 0])] {
            board.put(port, &[0x11]);
            board.put(port + 1, &words);
        }
        board
    }

    fn put(&mut self, port: u16, bytes: &[u32]) {
        bytes.iter().for_each(|&byte| assert_eq!(self.output(port, 1, byte), None));
    }

    fn receive<const N: usize>(&mut self, port: u16) -> [u32; N] {
        std::array::from_fn(|_| self.input(port, 1))
    }

    fn pulse(&mut self, lines: &[u16]) {
        lines.iter().for_each(|line| self.put(0x2000 + line, &[1, 0]));
    }

    fn go_to_clock(&mut self, clock: u64) {
        self.now = (clock * 1_000_000_000).div_ceil(1_193_182);
    }

    /// The third counter's output and count.
    fn counter(&mut self) -> (char, u32) {
        self.put(0x43, &[0xc8]);
        let [status, low, high] = self.receive(0x42);
        assert_eq!(status >> 7, self.input(0x61, 1) >> 5 & 1);
        (if status & 0x80 != 0 { '-' } else { '_' }, high << 8 | low)
    }
}

#[test]
fn the_8259s_nest_by_priority_through_the_cascade() {
    let mut board = Board::remapped(1);
    board.pulse(&[5, 10, 3]);
    assert_eq!((board.input(0x20, 1), board.input(0xa0, 1)), (0x2c, 4));
    assert_eq!([board.accept(), board.accept()], [Some(0x2a), None]);
    board.pulse(&[1, 9]);
    assert_eq!([board.accept(), board.accept()], [Some(0x21), None]);
    board.put(0x20, &[0x0b]);
    assert_eq!(board.input(0x20, 1), 0x06);
    board.put(0x20, &[0x20]);
    assert_eq!(board.accept(), None, "the first chip is still serving the second");
    board.put(0x20, &[0x62]);
    assert_eq!(board.accept(), Some(0x29));
    board.put(0xa0, &[0x20, 0x20]);
    board.put(0x20, &[0x20]);
    assert_eq!([board.accept(), board.accept()], [Some(0x23), None]);
    // With a special mask, what is in service holds nothing back once it is masked.
    board.put(0x20, &[0x68]);
    board.put(0x21, &[0x09]);
    assert_eq!(board.accept(), Some(0x25));
}

#[test]
fn the_8259s_rotate_poll_and_follow_levels() {
    let mut board = Board::remapped(3);
    board.put(0x20, &[0xc4]);
    board.pulse(&[1, 4, 6]);
    assert_eq!([(); 4].map(|()| board.accept()), [Some(0x26), Some(0x21), Some(0x24), None]);
    board.pulse(&[3]);
    board.put(0x20, &[0x0c]);
    assert_eq!((board.input(0x20, 1), board.accept()), (0x83, None));
    board.put(0x4d0, &[0xff]);
    assert_eq!(board.input(0x4d0, 1), 0xf8);
    board.put(0x2005, &[1]);
    assert_eq!([board.accept(), board.accept()], [Some(0x25); 2]);
    board.put(0x2005, &[0]);
    assert_eq!(board.accept(), None);
}

#[test]
fn the_8259s_reach_the_cpu_in_three_ways() {
    let mut board = Board::remapped(3);
    let mut arrives = |change: fn(&mut Board)| {
        change(&mut board);
        board.pulse(&[3]);
        board.accept() == Some(0x23)
    };
    assert!(arrives(|_| ()), "the BIOS has set LINT0");
    assert!(!arrives(|board| _ = board.store(APIC + 0x350, 4, 0x1_0700)));
    assert!(arrives(|board| board.route(0, 0x700)));
    assert!(!arrives(|board| board.route(0, 0x1_0700)));
    assert!(arrives(|board| assert!(board.devices.set_apic_base(0xfee0_0100))));
}

/// The figures of the 8254's data sheet, from the clock that loads the count.
#[test]
fn each_mode_of_the_pit_has_its_waveform() {
    for (control, count, outputs, counts) in [
        (0xb0, 4, "____---", [4, 3, 2, 1, 0, 0xffff, 0xfffe]),
        (0xb1, 3, "___----", [3, 2, 1, 0, 0x9999, 0x9998, 0x9997]),
        (0xb2, 3, "___----", [3, 2, 1, 0, 0xffff, 0xfffe, 0xfffd]),
        (0xb4, 3, "--_--_-", [3, 2, 1, 3, 2, 1, 3]),
        (0xb6, 4, "--__--_", [4, 2, 4, 2, 4, 2, 4]),
        (0xb6, 5, "---__--", [4, 2, 0, 4, 2, 4, 2]),
        (0xb8, 3, "---_---", [3, 2, 1, 0, 0xffff, 0xfffe, 0xfffd]),
        (0xba, 3, "---_---", [3, 2, 1, 0, 0xffff, 0xfffe, 0xfffd]),
    ] {
        let mut board = Board::pc();
        board.put(0x43, &[control]);
        board.put(0x42, &[count, 0]);
        board.put(0x61, &[1]);
        let seen = (1..=7).map(|clock| {
            board.go_to_clock(clock);
            board.counter()
        });
        assert_eq!(seen.unzip(), (outputs.to_owned(), counts.to_vec()), "{control:#x}");
    }
}

#[test]
fn a_gate_holds_a_count_and_a_new_period_waits_for_the_old() {
    let mut board = Board::pc();
    board.put(0x43, &[0xb0]);
    board.put(0x42, &[0, 1]);
    board.go_to_clock(1000);
    assert_eq!(board.counter(), ('_', 0x100));
    board.put(0x61, &[1]);
    board.go_to_clock(1016);
    assert_eq!(board.counter(), ('_', 0xf0));

    board.put(0x43, &[0xb4]);
    board.put(0x42, &[10, 0]);
    board.go_to_clock(1020);
    board.put(0x42, &[100, 0]);
    board.go_to_clock(1026);
    assert_eq!(board.counter(), ('_', 1));
    board.go_to_clock(1_001_027);
    assert_eq!(board.counter(), ('-', 100));
}

#[test]
fn the_pit_interrupts_at_its_rate_through_either_controller() {
    let mut board = Board::pc();
    assert_eq!(board.devices.next_deadline().map(|time| time / 10_000), Some(5492), "18.2 Hz");
    board.put(0x21, &[0xff]);
    assert_eq!(board.devices.next_deadline(), None);
    board.put(0x43, &[0x34]);
    board.put(0x40, &[0xa9, 0x04]);
    board.route(2, 0x30);
    for _ in 0..1000 {
        board.now = board.devices.next_deadline().unwrap() - 1;
        assert_eq!(board.service(), None);
        board.now += 1;
        assert_eq!(board.service(), Some(0x30));
    }
    assert_eq!(board.now / 10_000, 99_984, "1,193 clocks are 999.85 microseconds");
    board.put(0x21, &[0xfe]);
    assert_eq!(board.accept(), Some(8));
}

#[test]
fn the_keyboard_controller_answers_and_resets() {
    let mut board = Board::remapped(3);
    board.put(0x64, &[0xaa]);
    assert_eq!((board.input(0x64, 1) & 3, board.accept(), board.input(0x60, 1)), (1, Some(0x21), 0x55));
    board.put(0x60, &[0xff]);
    assert_eq!((board.receive(0x60), board.input(0x64, 1) & 3), ([0xfa, 0xaa], 0));
    board.put(0x64, &[0xd1]);
    board.put(0x60, &[0xdf]);
    board.put(0x92, &[2]);
    for (port, value) in [(0x64, 0xfe), (0x92, 3), (0xcf9, 6)] {
        assert_eq!(board.output(port, 1, value), Some(DeviceEvent::Reset));
    }
}

#[test]
fn qemus_own_ports_are_there() {
    let mut board = Board::pc();
    assert_eq!(board.output(0xf4, 4, 0x10), Some(DeviceEvent::Exit(33)));
    assert_eq!(board.output(0x501, 1, 0), Some(DeviceEvent::Exit(1)));
    assert_eq!(board.output(0x604, 2, 0x2000), Some(DeviceEvent::PowerOff));
    board.put(0xe9, &[0x68, 0x69]);
    assert_eq!((board.devices.take_console(), board.input(0xe9, 1)), (b"hi".to_vec(), 0xe9));
    for (item, bytes) in [(0, [0x51, 0x45, 0x4d, 0x55, 0]), (3, [0, 0, 0, 8, 0]), (5, [1, 0, 0, 0, 0])] {
        board.output(0x510, 2, item);
        assert_eq!(board.receive(0x511), bytes);
    }
}

#[test]
fn the_acpi_timer_counts_and_announces_its_carry() {
    let mut board = Board::remapped(3);
    board.output(0x602, 2, 1);
    board.now = 1_000_000_000;
    assert_eq!((board.input(0x608, 4), board.accept()), (3_579_545, None));
    board.now = board.devices.next_deadline().unwrap();
    assert_eq!((board.accept(), board.input(0x608, 4), board.input(0x600, 2)), (Some(0x29), 1 << 23, 1));
    board.output(0x600, 2, 1);
    assert_eq!(board.input(0x600, 2), 0);
}

#[test]
fn garbage_does_no_harm_and_polling_does_not_show() {
    const PORTS: [u16; 22] = [
        0x20, 0x21, 0xa0, 0xa1, 0x40, 0x40, 0x40, 0x42, 0x42, 0x43, 0x43, 0x60, 0x61, 0x61, 0x64, 0x3d4,
        0x4d0, 0x510, 0x600, 0x602, 0x608, 0x2000,
    ];
    for seed in 0..200 {
        let mut random = Rng::with_seed(seed);
        let (mut quiet, mut polled) = (Board::pc(), Board::pc());
        for _ in 0..500 {
            let pause = random.u64(..2_000_000_000) >> random.u32(..30);
            let (deadline, waited) =
                (quiet.devices.next_deadline(), quiet.devices.clone().has_interrupt(quiet.now));
            for time in [pause / 3, pause / 2, pause].map(|part| quiet.now + part) {
                polled.now = time;
                polled.input(0x80, 1);
                assert!(
                    polled.devices.has_interrupt(time) == waited || deadline.unwrap() <= time,
                    "seed {seed}"
                );
            }
            quiet.now += pause;
            let (port, size) = (random.choice(PORTS).unwrap(), random.choice([1, 1, 1, 2, 4]).unwrap());
            let (value, deed) = (random.u32(..) >> random.choice([0, 24, 29]).unwrap(), random.u8(..8));
            let [first, second] = [&mut quiet, &mut polled].map(|board| match deed {
                0 => format!("{:?}", board.service()),
                1 => format!("{:?}", board.route(2, u64::from(value & 0x1_80ff))),
                2 | 3 => format!("{:?}", board.input(port, size)),
                _ => format!("{:?}", board.devices.port_write(port, size, value, board.now)),
            });
            assert_eq!(first, second, "seed {seed}");
        }
    }
}
