//! Garbage from the guest must not panic, and how often the CPU looks must not show.

use fastrand::Rng;

use super::virtio::{Driver, QUEUE};
use super::{APIC, IO_APIC};
use crate::PhysicalAddress;

/// Does one random thing, and returns all that the guest can tell from it.
fn step(driver: &mut Driver, random: &mut Rng) -> String {
    let (now, devices) = (driver.board.now, &mut driver.board.devices);
    let port =
        random.choice([0x70, 0x70, 0x70, 0x3f8, 0x3fc, 0x600, 0xcf8, 0xcfc]).unwrap() + random.u16(..8) / 2;
    let size = random.choice([1, 1, 2, 4]).unwrap();
    let address = PhysicalAddress(match random.u8(..8) {
        0 => APIC + 16 * random.u64(..0x40),
        1 | 2 => APIC + random.choice([0xb0, 0x320, 0x380, 0x390, 0x3e0]).unwrap(),
        3 | 4 => IO_APIC + random.choice([0, 0x10, 0x10, 0x40]).unwrap(),
        5 => 0xfe00_8000 + random.u64(..0x110),
        _ => 0xc000_8000 + 0x1000 * random.u64(..6) + random.u64(..0x40),
    });
    let value = random.u64(..) >> random.choice([0, 32, 45, 56, 58, 60]).unwrap();
    let mut data = value.to_le_bytes().repeat(4);
    data.truncate(random.choice([1, 2, 4, 4, 4, 4, 8, 32]).unwrap());
    match random.u8(..12) {
        0 => format!("{:?}", devices.port_read(port, size, now)),
        1..4 => format!("{:?}", devices.port_write(port, size, value as u32, now)),
        4 => format!("{:?} {data:?}", devices.mmio_read(address, &mut data, now)),
        5..9 => format!("{:?}", devices.mmio_write(address, &data, now)),
        9 => format!("{:?}", devices.acknowledge_interrupt(now)),
        10 => {
            devices.set_tsc_deadline(Some(now + value % 100_000), now);
            format!("{:?}", devices.tsc_deadline(now))
        }
        _ => {
            driver.offer(0, &[(value, random.u32(..64), random.u16(..8), random.u16(..9))]);
            let request = driver.board.devices.pop_request(QUEUE, &mut driver.ram);
            if let Ok(Some(request)) = request.clone() {
                driver.board.devices.complete_request(request, &[&data], &mut driver.ram);
            }
            format!("{request:?}")
        }
    }
}

#[test]
fn polling_changes_nothing_that_the_guest_sees() {
    for seed in 0..200 {
        let mut random = Rng::with_seed(seed);
        let (mut quiet, mut polled) = (Driver::new(), Driver::new());
        for _ in 0..500 {
            let pause = random.u64(..2_000_000_000) >> random.u32(..30);
            let deadline = quiet.board.devices.next_deadline();
            let waited = quiet.board.devices.clone().has_interrupt(quiet.board.now);
            for time in [pause / 3, pause / 2, pause].map(|part| quiet.board.now + part) {
                let interrupts = polled.board.devices.has_interrupt(time);
                assert!(
                    interrupts == waited || deadline.unwrap() <= time,
                    "seed {seed}: an interrupt came early"
                );
            }
            quiet.board.now += pause;
            polled.board.now += pause;
            assert_eq!(step(&mut quiet, &mut random.clone()), step(&mut polled, &mut random), "seed {seed}");
        }
    }
}
