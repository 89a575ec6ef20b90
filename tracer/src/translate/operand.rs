//! The host's registers and operands, and which registers the translator keeps for itself.

/// A host register, by its number in encodings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Reg(pub(crate) u8);

pub(super) const RAX: Reg = Reg(0);
pub(super) const RDX: Reg = Reg(2);
pub(super) const SHADOW: Reg = Reg(4);
pub(super) const RBP: Reg = Reg(5);
pub(super) const RSI: Reg = Reg(6);
pub(super) const RDI: Reg = Reg(7);
/// The scratch registers. Addresses go in the first, and values in the second.
pub(super) const A: Reg = Reg(9);
pub(super) const B: Reg = Reg(10);
pub(super) const STACK: Reg = Reg(11);
pub(super) const BUDGET: Reg = Reg(15);

/// Where the guest's register of that number lives, unless it is in memory.
pub(crate) fn host_register(number: usize) -> Option<Reg> {
    match Reg(number as u8) {
        SHADOW => Some(STACK),
        A | B | STACK | BUDGET => None,
        same => Some(same),
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Mem {
    /// Relative to the selected table, by the GS prefix.
    pub(super) in_table: bool,
    pub(super) base: Option<Reg>,
    /// With its scale.
    pub(super) index: Option<(Reg, u8)>,
    pub(super) displacement: i32,
}

impl Mem {
    pub(super) fn low(displacement: i32) -> Self {
        Self { in_table: false, base: None, index: None, displacement }
    }

    pub(super) fn table(displacement: i32) -> Self {
        Self { in_table: true, ..Self::low(displacement) }
    }

    pub(super) fn at(base: Reg, displacement: i32) -> Self {
        Self { base: Some(base), ..Self::low(displacement) }
    }

    pub(super) fn sum(base: Reg, index: Reg) -> Self {
        Self::at(base, 0).indexed(index, 1)
    }

    pub(super) fn indexed(self, index: Reg, scale: u8) -> Self {
        Self { index: Some((index, scale)), ..self }
    }

    pub(super) fn uses(self, register: Reg) -> bool {
        self.base == Some(register) || self.index.is_some_and(|(index, _)| index == register)
    }

    pub(super) fn is_fixed(self) -> bool {
        self.base.is_none() && self.index.is_none()
    }
}

/// A register or memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Operand {
    Reg(Reg),
    Mem(Mem),
}

impl From<Reg> for Operand {
    fn from(register: Reg) -> Self {
        Self::Reg(register)
    }
}

impl From<Mem> for Operand {
    fn from(memory: Mem) -> Self {
        Self::Mem(memory)
    }
}

/// The low four bits of a conditional jump's opcode.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Condition(pub(super) u8);

impl Condition {
    pub(super) const OVERFLOW: Self = Self(0);
    pub(super) const NO_OVERFLOW: Self = Self(1);

    pub(super) fn negated(self) -> Self {
        Self(self.0 ^ 1)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Width {
    /// 32 bits, or whatever the opcode implies.
    Default,
    Wide,
}

impl Width {
    /// For 4 or 8 bytes.
    pub(super) fn of(size: i32) -> Self {
        if size == 8 { Self::Wide } else { Self::Default }
    }
}
