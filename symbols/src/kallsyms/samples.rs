//! Tables in each layout that kernels have had, for tests and for the fuzzer.

pub(super) const TEXT: u64 = 0xffff_ffff_8100_0000;
pub(super) const DATA: u64 = 0xffff_ffff_8200_0000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Layout {
    AddressesFirst,
    OffsetsFirst,
    OffsetsLast,
    UnsignedOffsetsLast,
    SelfRelative,
}

pub(super) const LAYOUTS: [Layout; 5] = [
    Layout::AddressesFirst,
    Layout::OffsetsFirst,
    Layout::OffsetsLast,
    Layout::UnsignedOffsetsLast,
    Layout::SelfRelative,
];

/// Each with its type letter in front.
pub(super) fn symbols(layout: Layout) -> Vec<(String, u64)> {
    let mut symbols = vec![("T_text".to_owned(), TEXT), (format!("t{}", "long".repeat(70)), TEXT + 1)];
    symbols.extend((1..1000).map(|n| (format!("tfunction_{n}"), TEXT + 48 * n)));
    if matches!(layout, Layout::OffsetsFirst | Layout::OffsetsLast) {
        symbols.splice(0..0, [("Aper_cpu".to_owned(), 0), ("Acurrent_task".to_owned(), 0x1fb80)]);
    }
    symbols
}

pub(super) fn build(layout: Layout) -> Vec<u8> {
    let symbols = symbols(layout);
    let alignment = if layout == Layout::SelfRelative { 4 } else { 8 };
    let put = |data: &mut Vec<u8>, table: &[u8]| {
        data.extend(table);
        data.resize(data.len().next_multiple_of(alignment), 0);
    };
    let word = |value: usize| u32::try_from(value).unwrap().to_le_bytes();
    let put_addresses = |data: &mut Vec<u8>| {
        let mut table = Vec::new();
        for &(_, address) in &symbols {
            let (value, size) = match layout {
                Layout::AddressesFirst => (address, 8),
                Layout::UnsignedOffsetsLast => (address - TEXT, 4),
                Layout::SelfRelative => (address.wrapping_sub(DATA + (data.len() + table.len()) as u64), 4),
                _ if address < TEXT => (address, 4),
                _ => (!(address - TEXT), 4),
            };
            table.extend(&value.to_le_bytes()[..size]);
        }
        put(data, &table);
        if !matches!(layout, Layout::AddressesFirst | Layout::SelfRelative) {
            put(data, &TEXT.to_le_bytes());
        }
    };

    let mut data = Vec::new();
    put(&mut data, b"other data: 0\x001\x002\x003\x004\x005\x006\x007\x008\x009\x00");
    let addresses_first = matches!(layout, Layout::AddressesFirst | Layout::OffsetsFirst);
    if addresses_first {
        put_addresses(&mut data);
    }
    put(&mut data, &word(symbols.len()));
    let (mut names, mut markers) = (Vec::new(), Vec::new());
    for (index, (name, _)) in symbols.iter().enumerate() {
        if index % 256 == 0 {
            markers.extend(word(names.len()));
        }
        let name = name.replace("function_", "\x01");
        match word(name.len()) {
            [length @ ..0x80, 0, ..] => names.push(length),
            [low, ..] => names.extend([low | 0x80, word(name.len() >> 7)[0]]),
        }
        names.extend(name.bytes());
    }
    put(&mut data, &names);
    put(&mut data, &markers);
    if layout == Layout::OffsetsFirst {
        put(&mut data, &(0..symbols.len()).flat_map(word).collect::<Vec<_>>());
    }
    let (mut tokens, mut index) = (Vec::new(), Vec::new());
    for token in 0..=u8::MAX {
        index.extend(&word(tokens.len())[..2]);
        if token.is_ascii_graphic() {
            tokens.push(token)
        } else {
            tokens.extend(b"function_")
        }
        tokens.push(0);
    }
    put(&mut data, &tokens);
    put(&mut data, &index);
    if !addresses_first {
        put_addresses(&mut data);
    }
    put(&mut data, &[0x55; 10_000]);
    data
}
