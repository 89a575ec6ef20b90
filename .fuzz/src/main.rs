//! Feeds any bytes to the parser that the variable `PARSER` names.
//!
//! `scripts/fuzz` builds it for libFuzzer. Built without that, it takes the files that it is given.
#![cfg_attr(fuzzing, no_main)]

#[path = "../../src/config.rs"]
mod config;
mod kernel;
#[path = "../../src/campaign/plan.rs"]
#[expect(dead_code, reason = "`locate` parses nothing")]
mod plan;
mod run_file;
mod text;

use std::path::Path;
use std::sync::LazyLock;

struct Parser {
    name: &'static str,
    /// Good inputs, for the fuzzer to start from.
    seeds: fn() -> Vec<Vec<u8>>,
    /// Whether the input was taken. It gets an empty folder.
    accepts: fn(&[u8], &Path) -> bool,
}

const PARSERS: &[Parser] = &[
    Parser { name: "run-files", seeds: run_file::seeds, accepts: run_file::accepts },
    Parser { name: "btf", seeds: kernel::btf_seeds, accepts: kernel::accepts_btf },
    Parser { name: "kallsyms", seeds: kernel::kallsyms_seeds, accepts: kernel::accepts_kallsyms },
    Parser { name: "moments", seeds: text::fault_seeds, accepts: text::accepts_faults },
    Parser { name: "plans", seeds: text::plan_seeds, accepts: text::accepts_plan },
    Parser { name: "patches", seeds: text::patch_seeds, accepts: text::accepts_patch },
    // These need what is private to their crate, which also tests them.
    #[cfg(fuzzing)]
    Parser {
        name: "recordings",
        seeds: guest::recording::fuzzing::seeds,
        accepts: guest::recording::fuzzing::accepts,
    },
    #[cfg(fuzzing)]
    Parser { name: "file-requests", seeds: guest::fuzzing::seeds, accepts: guest::fuzzing::accepts },
];

static CHOSEN: LazyLock<&Parser> = LazyLock::new(|| {
    let name = std::env::var("PARSER").unwrap_or_default();
    let names: Vec<_> = PARSERS.iter().map(|parser| parser.name).collect();
    let found = PARSERS.iter().find(|parser| parser.name == name);
    found.unwrap_or_else(|| panic!("set PARSER to one of {names:?}"))
});

impl Parser {
    fn feed(&self, input: &[u8]) -> bool {
        (self.accepts)(input, tempfile::tempdir().unwrap().path())
    }
}

/// Into the folder that the variable `CORPUS` names.
fn write_seeds() {
    let Some(folder) = std::env::var_os("CORPUS") else { return };
    for (index, seed) in (CHOSEN.seeds)().iter().enumerate() {
        std::fs::write(Path::new(&folder).join(format!("seed-{index}")), seed).unwrap();
    }
}

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| {
    CHOSEN.feed(input);
});

#[cfg(not(fuzzing))]
fn main() {
    write_seeds();
    for path in std::env::args().skip(1) {
        let is_accepted = CHOSEN.feed(&std::fs::read(&path).unwrap());
        println!("{path}: {}", if is_accepted { "accepted" } else { "refused" });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seeds_are_accepted_and_their_damage_is_refused_without_a_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        for parser in PARSERS {
            let seeds = (parser.seeds)();
            for (index, seed) in seeds.iter().enumerate() {
                assert!(parser.feed(seed), "{} {index}", parser.name);
            }
            let mut refused = 0;
            for seed in seeds.iter().cycle().take(100) {
                let mut input = seed.clone();
                (0..random.u8(1..5)).for_each(|_| input[random.usize(..seed.len())] = random.u8(..));
                refused += usize::from(!parser.feed(&input));
            }
            assert!(refused > 0, "{}", parser.name);
        }
    }
}
