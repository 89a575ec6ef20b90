//! Real kernels are checked end to end, against their own `/proc/kallsyms`.

use super::samples::{DATA, LAYOUTS, TEXT, build, symbols};
use super::tables::decode;

#[test]
fn every_layout_is_detected() {
    for layout in LAYOUTS {
        let found = decode(&build(layout), DATA, TEXT).unwrap_or_else(|| panic!("{layout:?}"));
        let listed = found.iter().map(|s| (format!("{}{}", char::from(s.kind), s.name), s.address));
        assert_eq!(listed.collect::<Vec<_>>(), symbols(layout), "{layout:?}");
        assert_eq!(found.address_of("function_7"), Some(TEXT + 7 * 48));
    }
}

#[test]
fn tables_of_another_text_are_refused() {
    for layout in LAYOUTS {
        assert!(decode(&build(layout), DATA, TEXT + 0x20_0000).is_none(), "{layout:?}");
    }
}

#[test]
fn damage_gives_nothing_or_ascending_addresses() {
    let mut random = fastrand::Rng::with_seed(1);
    for layout in LAYOUTS {
        let whole = build(layout);
        for _ in 0..300 {
            let mut data = whole.clone();
            for _ in 0..random.usize(1..4) {
                data[random.usize(..whole.len())] = random.u8(..);
            }
            if random.bool() {
                data.truncate(random.usize(..whole.len()));
            }
            let symbols = decode(&data, DATA, TEXT).unwrap_or_default();
            assert!(symbols.iter().is_sorted_by_key(|symbol| symbol.address));
        }
    }
}
