//! Hot code under a storm of changes to everything that the machine caches: page tables, code, CR3,
//! tables of counts and stops. Stepping, which caches none of them, says what must happen.

use std::hash::BuildHasher;

use dynasmrt::DynasmApi;
use fastrand::Rng;
use rustc_hash::FxBuildHasher;
use tracer::Gpr::*;
use tracer::{PhysicalAddress, Ring, Stop, TableId};

use crate::oracle::values::{one_in, pick};
use crate::seeds;
use crate::support::layout::pte::*;
use crate::support::layout::*;
use crate::support::{Assembler, Guest, WAYS, rows};

/// Each has four pages of code. Calls reach a few more on either side.
/// The first needs scattered addressing, and the second allows flat.
const USER_REGIONS: [u64; 2] = [0x40_0001_0000, 0x6040_0001_0000];
const KERNEL_REGION: u64 = 0xffff_9000_0001_0000;
const DATA_OFFSET: u64 = 0x2_0000;
/// Low RAM, with the page tables, for both rings to write to.
const WINDOW: u64 = USER_CODE + (2 << 20);
const CODE_FRAMES: u64 = FRAMES;
const DATA_FRAMES: u64 = FRAMES + 4 * PAGE;
const FUNCTIONS: u64 = 4;
/// Each function starts with `add rax, imm32`.
const IMMEDIATE: u64 = 2;
/// Statements end at the same offsets in all pages, so that one page can replace another under running code.
const STATEMENT: usize = 11;

/// The last one ends in the next page.
fn function_offset(number: u64) -> u64 {
    if number == FUNCTIONS { PAGE - 4 } else { 0x100 * (number + 1) }
}

/// Functions load from rdx, store to rbx, and flip the bits in r9 at r8. They call only later ones.
fn code_page(rng: &mut Rng) -> Vec<u8> {
    let mut code = Assembler::new(0);
    emit!(code ; .bytes [rng.u8(..), 0] ; ret);
    for number in 0..FUNCTIONS {
        code.align(0x100, 0xcc);
        emit!(code ; .bytes [0x48, 0x05] ; .bytes rng.u32(..).to_le_bytes());
        for _ in 0..5 {
            let callee =
                function_offset(rng.u64(number + 1..=FUNCTIONS)) as i32 + pick(rng, &[0, 0, 4096, -4096]);
            let (distance, near) = (callee - (code.offset().0 + STATEMENT) as i32, rng.i32(0..8) * 8);
            let mut statement = Assembler::new(0);
            match rng.u8(..9) {
                0 | 1 => emit!(statement ; add rax, [rdx + near] ; rol rax, 1),
                2 => emit!(statement ; xor rax, [rbx + near]),
                3 | 4 => emit!(statement ; mov [rbx + near], rax),
                5 => emit!(statement ; xor [r8], r9),
                6 => emit!(statement ; .bytes [0xe8] ; .bytes distance.to_le_bytes()),
                7 => emit!(statement ; lea rsi, [rip + distance + 2] ; call rsi),
                _ => emit!(statement ; test eax, eax ; .bytes [0x0f, 0x88] ; .bytes distance.to_le_bytes()),
            }
            let statement = statement.finalize().unwrap();
            code.extend(std::iter::repeat_n(0x90, STATEMENT - statement.len()).chain(statement));
        }
        emit!(code ; ret);
    }
    let mut page = code.finalize().unwrap();
    page.resize(PAGE as usize - 4, 0xcc);
    page.extend([0x48, 0x05, rng.u8(..), rng.u8(..)]);
    page
}

struct Storm<'a> {
    guest: &'a mut Guest,
    rng: Rng,
    roots: [u64; 3],
    tables: Vec<TableId>,
    history: Vec<String>,
}

impl<'a> Storm<'a> {
    fn new(guest: &'a mut Guest, mut rng: Rng) -> Self {
        guest.map_at_level(WINDOW, 2, ALL | LARGE);
        for frame in 0..4 {
            guest.write(KERNEL + CODE_FRAMES + frame * PAGE, &code_page(&mut rng));
        }
        for start in [KERNEL_CODE, USER_CODE] {
            guest.write(start, &code!(; again: ; call rbp ; dec ecx ; jnz <again));
            guest.write(start + 0x100, &code!(; xor [r8], r9));
            guest.write(
                start + 0x200,
                &code!(; mov rdi, r8 ; mov rax, [r8] ; xor rax, r9 ; mov ecx, 1 ; rep stosq),
            );
        }
        guest.write(KERNEL_CODE + 0x300, &code!(; mov cr3, rax));
        // Two of the roots share their upper half, as a kernel's do.
        let roots = [guest.root, guest.new_root(), guest.new_root()];
        guest.map(KERNEL_REGION, CODE_FRAMES | ALL);
        let shared = guest.entry(KERNEL_REGION, 4);
        guest.write_word(KERNEL + roots[1] + shared % PAGE, guest.word(shared));
        // More than have room in the machine's fast places.
        let tables = (0..40).map(|_| guest.machine.new_table()).collect();
        Self { guest, rng, roots, tables, history: Vec::new() }
    }

    fn data_page(&mut self, region: u64) -> u64 {
        region + DATA_OFFSET + self.rng.u64(..2) * PAGE
    }

    /// An address in [`WINDOW`], and the bits to flip there.
    fn edit(&mut self, region: u64) -> (u64, u64) {
        if one_in(&mut self.rng, 8) {
            let function =
                CODE_FRAMES + self.rng.u64(..4) * PAGE + function_offset(self.rng.u64(..FUNCTIONS));
            return (WINDOW + function + IMMEDIATE, 1 << self.rng.u8(..31));
        }
        let is_data = !one_in(&mut self.rng, 3);
        let address = if is_data { self.data_page(region) } else { region + self.rng.u64(..4) * PAGE };
        let level = pick(&mut self.rng, &[1, 1, 1, 1, 2, 3, 4]);
        let root = if one_in(&mut self.rng, 4) { pick(&mut self.rng, &self.roots) } else { self.guest.root };
        let running = std::mem::replace(&mut self.guest.root, root);
        let leaf = self.guest.entry(address, 1);
        if self.guest.word(leaf) == 0 {
            self.repair(address);
        }
        let slot = self.guest.entry(address, level) - KERNEL;
        self.guest.root = running;
        // The last turns data into another view of code.
        let bits = [PRESENT, WRITABLE, USER, NO_EXECUTE, ACCESSED, DIRTY, PAGE, 2 * PAGE, PAGE, 4 * PAGE];
        let choices = if level > 1 { 5 } else { 9 + usize::from(is_data) };
        (WINDOW + slot, pick(&mut self.rng, &bits[..choices]))
    }

    /// Allows everything at that address, as a kernel's handler of page faults might.
    fn repair(&mut self, address: u64) {
        for level in 1..=4 {
            let slot = self.guest.entry(address, level);
            let frames = if address & DATA_OFFSET != 0 { DATA_FRAMES } else { CODE_FRAMES };
            let entry = match self.guest.word(slot) {
                0 => frames + self.rng.u64(..4) * PAGE,
                entry => entry,
            };
            if self.guest.word(slot) != entry & !NO_EXECUTE | ALL {
                self.guest.write_word(slot, entry & !NO_EXECUTE | ALL);
            }
        }
    }

    fn run(&mut self, ring: Ring, offset: u64) {
        self.guest.enter(ring, if ring == Ring::Kernel { KERNEL_CODE } else { USER_CODE } + offset);
        loop {
            let stop = self.guest.run_to_stop();
            let (machine, sum) = (&self.guest.machine, self.guest.get(Rax));
            self.history.push(format!(
                "{stop:?} at {} after {}: {sum:x}",
                machine.ip(),
                machine.instructions()
            ));
            match (stop, self.guest.reported_exception()) {
                (Stop::Address(_), _) => {}
                (Stop::HostCall, None) => return,
                (Stop::HostCall, Some(exception)) if exception.vector == vector::PF => {
                    self.history.push(format!("{exception:x?}"));
                    self.repair(exception.cr2);
                }
                other => panic!("{other:x?}"),
            }
        }
    }

    fn change_something(&mut self, ring: Ring, region: u64) {
        match self.rng.u8(..12) {
            kind @ 0..3 => {
                let (address, bits) = self.edit(region);
                self.guest.set(R8, address);
                self.guest.set(R9, bits);
                match kind {
                    0 => self.guest.write_word(address, self.guest.word(address) ^ bits),
                    _ => self.run(ring, 0x100 * u64::from(kind)),
                }
            }
            3 | 4 => {
                let number = self.rng.usize(..3);
                self.guest.set(Rax, self.roots[number]);
                self.run(Ring::Kernel, 0x300);
                self.guest.root = self.roots[number];
                if !one_in(&mut self.rng, 4) {
                    self.guest.machine.select_table(self.tables[number]);
                }
            }
            5 => self.guest.machine.select_table(pick(&mut self.rng, &self.tables)),
            6 if one_in(&mut self.rng, 8) => {
                let function =
                    CODE_FRAMES + self.rng.u64(..4) * PAGE + function_offset(self.rng.u64(..=FUNCTIONS));
                self.guest.machine.stop_at(PhysicalAddress(function));
                self.call_function(ring, region);
                self.guest.machine.remove_stop(PhysicalAddress(function));
            }
            _ => {}
        }
    }

    fn call_function(&mut self, ring: Ring, region: u64) {
        let idle = (USER_DATA, 1);
        let (address, bits) = if one_in(&mut self.rng, 6) { self.edit(region) } else { idle };
        let function = region + self.rng.u64(..2) * PAGE + function_offset(self.rng.u64(..2));
        let (stores, loads) =
            (self.data_page(region) + 0x800, self.data_page(region) + pick(&mut self.rng, &[0x800, 0xfe4]));
        let rounds = if (address, bits) == idle { self.rng.u64(1..150) } else { self.rng.u64(1..6) };
        for (register, value) in
            [(R8, address), (R9, bits), (Rbp, function), (Rbx, stores), (Rdx, loads), (Rcx, rounds)]
        {
            self.guest.set(register, value);
        }
        self.run(ring, 0);
    }

    /// Goes another way for a while, and then back. Only counts remain of that.
    fn make_detour(&mut self, ring: Ring, region: u64, way: &mut Rng) {
        let checkpoint = self.guest.machine.checkpoint().unwrap();
        let (digest, events) = (self.guest.machine.ram().digest(), self.history.len());
        let outside = (std::mem::replace(&mut self.rng, way.fork()), self.guest.root, self.guest.next_table);
        for _ in 0..way.u8(..4) {
            self.change_something(ring, region);
            self.call_function(ring, region);
        }
        self.guest.machine.rewind(&checkpoint);
        (self.rng, self.guest.root, self.guest.next_table) = outside;
        self.history.truncate(events);
        assert_eq!(self.guest.machine.ram().digest(), digest);
    }

    /// Detours are drawn from `detours`, and leave the counts out of the history.
    fn blow(mut self, mut detours: Option<Rng>) -> Vec<String> {
        let mut ring = pick(&mut self.rng, &[Ring::Kernel, Ring::User]);
        let user_region = pick(&mut self.rng, &USER_REGIONS);
        for _ in 0..150 {
            if one_in(&mut self.rng, 12) {
                ring = pick(&mut self.rng, &[Ring::Kernel, Ring::User]);
            }
            // Ring 3 in the upper half ends its use of the host's MMU, so that is rare.
            let is_home = !one_in(&mut self.rng, if ring == Ring::Kernel { 10 } else { 80 });
            let region = if (ring == Ring::Kernel) == is_home { KERNEL_REGION } else { user_region };
            if let Some(way) = &mut detours {
                self.make_detour(ring, region, way);
            }
            self.change_something(ring, region);
            self.call_function(ring, region);
            let page_tables =
                self.guest.machine.ram().slice(PhysicalAddress(PAGE_TABLES), 32 * PAGE as usize);
            self.history.push(format!("page tables {:x}", FxBuildHasher.hash_one(page_tables.unwrap())));
        }
        for table in self.tables.into_iter().filter(|_| detours.is_none()) {
            self.history.push(format!("{:x?}", rows(&self.guest.machine.harvest(table))));
        }
        self.history
    }
}

#[test]
fn no_change_shows_a_cache() {
    for seed in seeds(20) {
        let histories = WAYS.map(|way| {
            let mut guest = Guest::with(way, tracer::CpuModel::V3, seed);
            Storm::new(&mut guest, Rng::with_seed(seed)).blow(None)
        });
        for (way, history) in WAYS.iter().zip(&histories) {
            for (number, (got, expected)) in history.iter().zip(&histories[0]).enumerate() {
                assert_eq!(got, expected, "seed {seed}, {way:?}, event {number}");
            }
        }
    }
}

#[test]
fn no_detour_shows_after_a_rewind() {
    for seed in seeds(8) {
        let run = |way, detours| {
            let mut guest = Guest::with(way, tracer::CpuModel::V3, seed);
            let history = Storm::new(&mut guest, Rng::with_seed(seed)).blow(detours);
            let ram = guest.machine.ram();
            (
                history,
                FxBuildHasher.hash_one(ram.slice(PhysicalAddress(0), MEMORY as usize).unwrap()),
                ram.digest(),
            )
        };
        let (expected, ram, _) = run(WAYS[0], None);
        let digests = WAYS.map(|way| {
            let (history, own_ram, digest) = run(way, Some(Rng::with_seed(seed << 8 | way as u64)));
            for (number, (got, expected)) in history.iter().zip(&expected).enumerate() {
                assert_eq!(got, expected, "seed {seed}, {way:?}, event {number}");
            }
            assert_eq!(own_ram, ram, "seed {seed}, {way:?}");
            digest
        });
        assert!(digests[0] != 0 && digests == [digests[0]; 5], "{digests:x?}");
    }
}
