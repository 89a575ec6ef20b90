//! Run files. An input is their frames, each as a kind, a u16 size and the content, which are then packed and
//! checksummed: a fuzzer would never get past that.

use std::fs;
use std::path::Path;

use coverage_db::{Database, Error, RunNumber};

const FILE_HEADER_SIZE: usize = 32;

fn sample() -> Vec<u8> {
    let digits = include_str!("../../coverage-db/tests/database/version-1.hex");
    hex::decode(digits.replace(char::is_whitespace, "")).unwrap()
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let (file, mut input) = (sample(), Vec::new());
    let mut frames = &file[FILE_HEADER_SIZE..];
    while let Some(header) = frames.split_off(..13) {
        let size = u32::from_le_bytes(header[1..5].try_into().unwrap());
        let content = zstd::decode_all(frames.split_off(..size as usize).unwrap()).unwrap();
        input.push(header[0]);
        input.extend(u16::try_from(content.len()).unwrap().to_le_bytes());
        input.extend(content);
    }
    vec![input]
}

fn pack(mut input: &[u8]) -> Vec<u8> {
    let mut file = sample()[..FILE_HEADER_SIZE].to_vec();
    while let Some(&[kind, low, high]) = input.split_off(..3) {
        let content = input.split_off(..input.len().min(u16::from_le_bytes([low, high]).into())).unwrap();
        let stored = zstd::bulk::compress(content, 1).unwrap();
        let sizes = [stored.len(), content.len()].map(|size| u32::try_from(size).unwrap().to_le_bytes());
        let fields = [&[kind], sizes.as_flattened()].concat();
        let position = (file.len() as u64).to_le_bytes();
        let checksum = crc32fast::hash(&[&file[..FILE_HEADER_SIZE], &position, &fields, &stored].concat());
        file.extend([&fields[..], &checksum.to_le_bytes(), &stored].concat());
    }
    file
}

pub(crate) fn accepts(input: &[u8], folder: &Path) -> bool {
    let database = Database::create(folder).unwrap();
    fs::write(folder.join("runs/1.run"), pack(input)).unwrap();
    let read = || {
        let run = database.run(RunNumber(1))?;
        std::hint::black_box(run.records.iter().map(|record| record.instructions).sum::<u64>());
        let totals = run.totals_where(&run.records, |_, _| true);
        let rows = run.for_each_row(&run.records, |_, _| true, |_, _| ());
        for counts in run.counts(&run.records)?.values() {
            std::hint::black_box(counts.total());
        }
        totals.and(rows)
    };
    read().map_err(|error: Error| error.to_string()).is_ok()
}
