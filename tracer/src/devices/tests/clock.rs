use super::Board;

const SECOND: u64 = 1_000_000_000;
/// The century, year, month, day, hour, minute and second, then the weekday.
const DATE: [u32; 8] = [0x32, 9, 8, 7, 4, 2, 0, 6];

impl Board {
    fn cmos(&mut self, register: u32) -> u32 {
        self.output(0x70, 1, register);
        self.input(0x71, 1)
    }

    fn set_cmos(&mut self, register: u32, value: u32) {
        self.output(0x70, 2, value << 8 | register);
    }

    fn date(&mut self) -> String {
        DATE.map(|register| format!("{:02x}", self.cmos(register))).concat()
    }
}

#[test]
fn the_calendar_agrees_with_the_hosts() {
    const NEW_YEAR_2025: u64 = 1_735_689_600;
    let mut random = fastrand::Rng::with_seed(1);
    let mut board = Board::new();
    // The ends of February in 2028, 2100 and 2400, and any other times.
    let mut times = vec![NEW_YEAR_2025, 1_835_481_599, 1_835_481_600, 4_107_542_400, 13_574_563_200];
    times.extend((0..20).map(|_| random.u64(NEW_YEAR_2025..5_000_000_000)));
    times.sort_unstable();
    for time in times {
        let host = std::process::Command::new("date")
            .args(["-u", &format!("-d@{time}"), "+%Y%m%d%H%M%S %w"])
            .output();
        let host = String::from_utf8(host.unwrap().stdout).unwrap();
        let (date, weekday) = host.trim().split_once(' ').unwrap();
        board.now = (time - NEW_YEAR_2025) * SECOND + random.u64(..SECOND);
        assert_eq!(board.date(), format!("{date}0{}", weekday.parse::<u8>().unwrap() + 1));
    }
}

#[test]
fn a_time_that_is_set_is_held_and_then_ticks_half_a_second_later() {
    let mut board = Board::new();
    board.set_cmos(11, 0x82);
    board.set_cmos(10, 0x76);
    for (register, value) in DATE.into_iter().zip([0x19, 0x99, 0x12, 0x31, 0x23, 0x59, 0x59, 6]) {
        board.set_cmos(register, value);
    }
    board.now = 7 * SECOND + 123;
    board.set_cmos(11, 0x02);
    board.set_cmos(10, 0x26);
    board.now += SECOND / 2 - 1;
    assert_eq!(board.date(), "1999123123595906");
    board.now += 1;
    assert_eq!(board.date(), "2000010100000007");
}

#[test]
fn binary_twelve_hour_time_passes_noon() {
    let mut board = Board::new();
    for (register, value) in [(11, 0x04), (4, 11), (2, 59), (0, 59)] {
        board.set_cmos(register, value);
    }
    board.now = SECOND;
    assert_eq!([4, 2, 0].map(|register| board.cmos(register)), [0x80 | 12, 0, 0]);
    board.now += 3600 * SECOND;
    assert_eq!(board.cmos(4), 0x80 | 1);
}

#[test]
fn each_event_interrupts_at_its_time_until_the_flags_are_read() {
    for (enable, due, flags) in [(0x40, 976_563, 0xc0), (0x10, SECOND, 0xd0), (0x20, 7385 * SECOND, 0xf0)] {
        let mut board = Board::new();
        board.route(8, 0x38);
        for (register, value) in [(5, 0x02), (3, 0x03), (1, 0x05), (11, enable | 2)] {
            board.set_cmos(register, value);
        }
        assert_eq!(board.devices.next_deadline(), Some(due));
        board.now = due;
        assert_eq!((board.service(), board.devices.next_deadline()), (Some(0x38), None));
        assert_eq!([board.cmos(12), board.cmos(12)], [flags, 0]);
        assert!(board.devices.next_deadline().unwrap() > due);
    }
}

#[test]
fn a_level_interrupts_again_after_its_end_while_it_stays_asserted() {
    let mut board = Board::new();
    board.route(8, 0x1_8038);
    board.set_cmos(11, 0x12);
    board.now = SECOND;
    assert_eq!(board.service(), None);
    board.route(8, 0x8038);
    assert_eq!(board.load(super::IO_APIC + 0x10, 4), 0xc038);
    assert_eq!([board.service(), board.accept()], [Some(0x38); 2]);
    board.cmos(12);
    board.end_interrupt();
    assert_eq!((board.service(), board.load(super::IO_APIC + 0x10, 4)), (None, 0x8038));
}
