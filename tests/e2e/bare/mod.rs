//! Multiboot kernels, all built from `tests/programs/bare`.

mod bad_input;
mod booting;
mod coverage;
mod tools;

use serde_json::Value;

use crate::support::{Output, Project};

/// The flags for gcc, and how far above its physical addresses the kernel is linked.
type Build = (&'static str, u64);

const ELF_32: Build = ("-m32", 0xc000_0000);
const ELF_64: Build = ("-mcmodel=kernel -mno-red-zone", 0xffff_ffff_8000_0000);
/// With its addresses in its header.
const KLUDGE_32: Build = ("-m32 -DFLAGS=0x10003", ELF_32.1);
const KLUDGE_64: Build = ("-mcmodel=kernel -mno-red-zone -DFLAGS=0x10003", ELF_64.1);

/// What the kernel ends with when all is well: it writes 3 to the debug-exit port.
const DONE: i32 = 7;

/// A project with `./kernel` in it.
fn build((flags, offset): Build) -> Project {
    let project = Project::new();
    let [start, script] = ["bare/start.S", "bare/link.ld"].map(|name| project.copy_source(name));
    let flags = format!(
        "{flags} -ffreestanding -nostdlib -fno-pie -no-pie -mgeneral-regs-only -fno-stack-protector \
         -fno-asynchronous-unwind-tables -DOFFSET={offset:#x} \
         -Wl,--defsym=OFFSET={offset:#x},-z,max-page-size=4096,--build-id=none -T {script} {start}"
    );
    project.compile("bare/kernel.c", &flags.split(' ').collect::<Vec<_>>());
    project
}

/// `ringcov WORDS… --kernel kernel`, where the words are split at spaces and `~` is a space in a word.
fn boot(project: &Project, words: &str) -> Output {
    let words = format!("{words} --kernel kernel --memory 64M");
    let words: Vec<_> = words.split(' ').map(|word| word.replace('~', " ")).collect();
    project.ringcov(&words.iter().map(String::as_str).collect::<Vec<_>>())
}

fn rows(project: &Project, words: &str) -> Vec<Value> {
    project.rows(&words.split(' ').collect::<Vec<_>>())
}

fn summary(project: &Project) -> Value {
    serde_json::from_str(&project.read("summary")).unwrap()
}

/// The number of the line of `kernel.c` that has these words.
fn line_with(project: &Project, words: &str) -> u32 {
    (1..).zip(project.read("kernel.c").lines()).find(|(_, line)| line.contains(words)).unwrap().0
}

/// As `nm` gives it.
fn address_of(project: &Project, symbol: &str) -> String {
    let symbols = project.host(&["nm", "kernel"]);
    let line = symbols.lines().find(|line| line.split(' ').nth(2) == Some(symbol)).unwrap();
    format!("0x{}", line.split(' ').next().unwrap().trim_start_matches('0'))
}
