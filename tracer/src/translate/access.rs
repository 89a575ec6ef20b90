//! How a memory access is emitted. `window` has the other way; this is the software TLB's.
//!
//! ```text
//! lea   A, [address]
//! rorx  B, A, 12
//! movzx B, Bw
//! adox  A, [tags + B*8]     ; the offset in the page, on a hit
//! adox  A, [limit]          ; carries on a miss, or if the access leaves the page
//! jo    miss
//! mov   A, [addends + B*8]
//! op    [address + A]
//! ```
//!
//! A stale OF adds one to the first sum. That can only turn a hit at the very end of a page into a
//! miss, which costs time and nothing else.

use iced_x86::{Instruction, Register};

use super::address::Address;
use super::arena::Section;
use super::operand::{A, B, Condition, Mem, Operand};
use super::share::{Role, Share};
use super::sites::{Access, AccessSite};
use super::{Emitter, Tier};
use crate::address::PAGE_SIZE;
use crate::mmu::tlb_index;

const PAGE_BITS: u8 = PAGE_SIZE.ilog2() as u8;

/// Whether the caller needs the second scratch register while it uses an operand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Spare {
    Needed,
    Unneeded,
}

impl Spare {
    pub(super) fn needed_if(needed: bool) -> Self {
        if needed { Self::Needed } else { Self::Unneeded }
    }
}

impl Access {
    /// An instruction's memory operand, before it is known what is done with it.
    pub(super) fn to_operand(instruction: &Instruction) -> Self {
        let segment = instruction.memory_segment();
        Self { size: instruction.memory_size().size() as u16, reads: true, segment, ..Self::default() }
    }

    pub(super) fn to_stack(size: i32, writes: bool) -> Self {
        Self { size: size as u16, reads: !writes, writes, aligned: false, segment: Register::SS }
    }
}

impl Emitter<'_> {
    /// The host operand for a guest access. The unit may be left here, before the instruction.
    pub(super) fn access(&mut self, role: Role, address: Address, access: Access, spare: Spare) -> Mem {
        if let Some(operand) = self.log_access(role, address, access) {
            return operand;
        }
        if self.request.addressing.is_windowed()
            && !self.may_borrow_register(&self.request.path[self.index].instruction)
        {
            return self.window_access(address, spare);
        }
        self.load_addend(role, address, access);
        self.add_address(address, spare)
    }

    /// Leaves what must be added to the address in the first scratch register.
    pub(super) fn load_addend(&mut self, role: Role, address: Address, access: Access) {
        match self.shares.get(self.index, role) {
            None => self.probe(address, access, role),
            Some(Share::Follower { number }) => self.asm.load(A, Mem::low(self.places.shared_addend(number))),
            Some(Share::Leader { number, offset, size, writes }) => {
                let start = Address { displacement: address.displacement + offset, ..address };
                self.shared_probe(start, Access { size, writes, ..Access::default() }, role);
                self.asm.store(Mem::low(self.places.shared_addend(number)), A);
            }
        }
    }

    fn access_site(&mut self, access: Access, role: Role, is_shared: bool) -> u64 {
        self.borrow_overflow();
        let within_share = self.shares.is_within(self.index, role);
        self.sites.accesses.push(AccessSite { place: self.place(), access, is_shared, within_share });
        self.sites.accesses.len() as u64 - 1
    }

    fn probe(&mut self, address: Address, access: Access, role: Role) {
        let site = self.access_site(access, role, false);
        let thunk = match self.request.tier {
            Tier::Step => self.thunks.miss,
            _ => self.thunks.probe(self.request.ring, access.writes, access.size.into()),
        };
        let ask = |emitter: &mut Self| {
            emitter.load_address(A, address);
            emitter.asm.load_constant(B, site);
            emitter.asm.call(thunk);
        };
        if self.request.tier != Tier::Hot {
            return ask(self);
        }
        self.inline_probe(address, access);
        self.asm.jump_if(Condition::OVERFLOW, self.asm.end_of(Section::Stubs));
        self.load_probed_addend(address);
        let back = self.asm.here();
        let position = self.asm.divert(Section::Stubs);
        ask(self);
        self.asm.jump(back);
        self.asm.resume(position);
    }

    /// One that fails, for whatever reason, goes on in a unit that probes each access by itself.
    fn shared_probe(&mut self, address: Address, access: Access, role: Role) {
        let site = self.access_site(access, role, true);
        let plain = self.plain_exit();
        self.inline_probe(address, access);
        self.asm.jump_if(Condition::OVERFLOW, self.asm.end_of(Section::Stubs));
        let hit = self.asm.here();
        self.load_probed_addend(address);
        let back = self.asm.here();
        let position = self.asm.divert(Section::Stubs);
        // Spare the handler what is sure to fail: the offset, in the top bits, plus the size.
        self.load_address(A, address);
        self.asm.rotate_right(A, A, PAGE_BITS);
        self.asm.load_constant(B, u64::from(access.size - 1) << (64 - PAGE_BITS));
        self.asm.adox(B, A);
        self.asm.jump_if(Condition::OVERFLOW, plain);
        // And what failed only by a stale carry, as the top of a stack often does.
        self.inline_probe(address, access);
        self.asm.jump_if(Condition::NO_OVERFLOW, hit);
        self.load_address(A, address);
        self.asm.load_constant(B, site);
        self.asm.call(self.thunks.miss);
        self.asm.jump_if(Condition::NO_OVERFLOW, back);
        self.asm.jump(plain);
        self.asm.resume(position);
    }

    /// The address's entry in one of the TLB's arrays, once it has been probed.
    fn tlb_entry(&self, array: i32, address: Address) -> Mem {
        let in_table = self.places.view(self.request.ring).in_table;
        match address.as_constant() {
            Some(constant) => Mem { in_table, ..Mem::low(array + 8 * tlb_index(constant) as i32) },
            None => Mem { in_table, ..Mem::low(array).indexed(B, 8) },
        }
    }

    /// Sets OF on a miss.
    fn inline_probe(&mut self, address: Address, access: Access) {
        let view = self.places.view(self.request.ring);
        self.load_address(A, address);
        if address.as_constant().is_none() {
            self.asm.rotate_right(B, A, PAGE_BITS);
            self.asm.load_unsigned(B, B, 2);
        }
        self.asm
            .adox(A, self.tlb_entry(if access.writes { view.write_tags } else { view.read_tags }, address));
        self.asm.adox(A, Mem::low(self.places.probe_limit(access.size.into())));
    }

    fn load_probed_addend(&mut self, address: Address) {
        self.asm.load(A, self.tlb_entry(self.places.view(self.request.ring).addends, address));
        // A stub comes back with other contents.
        self.asm.forget(A);
        self.asm.forget(B);
    }

    /// Combines the addend with the address. Where it can, it keeps the addend for the next access,
    /// and puts nothing between its load and its use.
    pub(super) fn add_address(&mut self, address: Address, spare: Spare) -> Mem {
        if address.is_short {
            self.load_address(B, address);
            return self.add_address(Address::at(B, 0), spare);
        }
        let unscaled = |part: Option<Operand>| part.map(|part| (part, 1));
        let mut parts = [unscaled(address.segment.map(Operand::Mem)), unscaled(address.base), address.index];
        let operand = Mem::at(A, address.displacement);
        let in_memory = parts.iter().flatten().filter(|(part, _)| matches!(part, Operand::Mem(_))).count();
        let count = parts.iter().flatten().count();
        if spare == Spare::Unneeded && count == 2 && in_memory <= 1 && address.segment.is_none() {
            self.load_address(B, Address { displacement: 0, ..address });
            return operand.indexed(B, 1);
        }
        // A part in a register can stay in the operand, so it goes last.
        parts.sort_by_key(|part| part.map(|(part, _)| matches!(part, Operand::Reg(_))));
        for (number, (part, scale)) in parts.into_iter().flatten().enumerate() {
            let register = match part {
                Operand::Reg(register) => register,
                Operand::Mem(memory) => {
                    self.asm.load(B, memory);
                    B
                }
            };
            if number + 1 == count && (register != B || spare == Spare::Unneeded) {
                return operand.indexed(register, scale);
            }
            self.asm.lea(A, Mem::at(A, 0).indexed(register, scale));
        }
        operand
    }
}
