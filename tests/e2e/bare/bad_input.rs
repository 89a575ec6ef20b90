//! Files that cannot boot, and options that do not fit.

use std::fs;

use super::*;

const MAGIC: [u8; 4] = 0x1bad_b002_u32.to_le_bytes();

fn header_in(file: &[u8]) -> usize {
    file.windows(4).position(|bytes| bytes == MAGIC).unwrap()
}

#[test]
fn each_mistake_is_named() {
    let project = build(KLUDGE_32);
    project.ringcov(&["run", "--kernel", "kernel", "--", "true"]).exited(125).says("runs no command");
    boot(&project, "run --initrd kernel,missing~word").exited(125).says("\"missing\": No such file");
    fs::File::create(project.path("large")).unwrap().set_len(64 << 20).unwrap();
    boot(&project, "run --initrd large").exited(125).says("at least --memory 66M");

    let good = fs::read(project.path("kernel")).unwrap();
    let header = header_in(&good);
    let with_words = |first: usize, words: &[u32]| {
        let mut file = good.clone();
        let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        file[header + 4 * first..][..bytes.len()].copy_from_slice(&bytes);
        file
    };
    let cases = [
        (with_words(2, &[0]), "checksum is wrong"),
        (with_words(1, &[8, 0xe452_4ff6]), "the flags 0x8"),
        (with_words(0, &[0xe852_50d6, 0, 16, 0x17ad_af1a]), "only a Multiboot2 header"),
        (with_words(4, &[0x20_0000]), "out of order"),
        (with_words(7, &[0x50]), "entry point, 0x50, lies outside"),
        (with_words(3, &[0x9_f000, 0x9_f000, 0xa_0000, 0, 0x9_f000]), "link it for 1 MiB"),
        ([&[0; 8192][..], &good].concat(), "must be in the first 8192"),
        (good[..header + 100].to_vec(), "cut short"),
    ];
    for (file, words) in cases {
        project.write("kernel", file);
        boot(&project, "run").exited(125).says(words);
    }
}

#[test]
fn no_damage_to_the_headers_crashes_ringcov() {
    let mut random = fastrand::Rng::with_seed(1);
    for project in [ELF_32, ELF_64, KLUDGE_32].map(build) {
        let good = fs::read(project.path("kernel")).unwrap();
        for _ in 0..25 {
            let mut file = good.clone();
            for _ in 0..3 {
                let places = [random.usize(4..180), header_in(&good) + random.usize(12..32)];
                file[places[random.usize(..2)]] = [0, 0xff, random.u8(..)][random.usize(..3)];
            }
            project.write("kernel", file);
            let output = boot(&project, "run --append s --max-instructions 100000");
            assert!(
                matches!(output.status, Some(0 | DONE | 123..=125)),
                "{:?} {}",
                output.status,
                output.stderr
            );
            assert!(!output.stderr.contains("panicked at"), "{}", output.stderr);
        }
    }
}
