//! Values as sums of unknowns: `rdi + 8 * (int) eax + 16`.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

/// Enough for an element of a matrix.
const TERMS: usize = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Unknown {
    /// Where position-independent code was loaded.
    #[default]
    Bias,
    FsBase,
    GsBase,
    /// What a register held when an instruction was last reached: the instruction's number, and the register's slot.
    Before(u32, u8),
    /// What an instruction last gave.
    After(u32, u8),
    /// See [`Extensions`].
    Extended(u32),
}

/// Wraps at 64 bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Sum {
    /// Sorted, each with its factor. Those that are not used come last, and have the factor 0.
    terms: [(Unknown, i32); TERMS],
    pub(crate) constant: i64,
}

impl From<Unknown> for Sum {
    fn from(unknown: Unknown) -> Self {
        let mut sum = Self::default();
        sum.terms[0] = (unknown, 1);
        sum
    }
}

impl Sum {
    pub(crate) fn number(constant: i64) -> Self {
        Self { constant, ..Self::default() }
    }

    pub(crate) fn as_number(self) -> Option<i64> {
        (self.terms[0].1 == 0).then_some(self.constant)
    }

    pub(crate) fn terms(self) -> impl Iterator<Item = (Unknown, i32)> {
        self.terms.into_iter().take_while(|&(_, factor)| factor != 0)
    }

    pub(crate) fn offset(self, by: i64) -> Self {
        Self { constant: self.constant.wrapping_add(by), ..self }
    }

    pub(crate) fn plus(self, other: Self) -> Option<Self> {
        if let Some(number) = other.as_number() {
            return Some(self.offset(number));
        }
        let mut terms: Vec<_> = self.terms().collect();
        for (unknown, factor) in other.terms() {
            match terms.binary_search_by_key(&unknown, |term| term.0) {
                Ok(index) => terms[index].1 = terms[index].1.checked_add(factor)?,
                Err(index) => terms.insert(index, (unknown, factor)),
            }
        }
        terms.retain(|&(_, factor)| factor != 0);
        let mut sum = Self::number(self.constant.wrapping_add(other.constant));
        sum.terms.get_mut(..terms.len())?.copy_from_slice(&terms);
        Some(sum)
    }

    pub(crate) fn minus(self, other: Self) -> Option<Self> {
        self.plus(other.times(-1)?)
    }

    pub(crate) fn times(mut self, by: i64) -> Option<Self> {
        if by == 0 {
            return Some(Self::default());
        }
        for (_, factor) in &mut self.terms {
            *factor = factor.checked_mul(by.try_into().ok()?)?;
        }
        Some(Self { constant: self.constant.wrapping_mul(by), ..self })
    }

    pub(crate) fn shifted(self, count: i64) -> Option<Self> {
        self.times((0..31).contains(&count).then(|| 1 << count)?)
    }

    /// How far it lies after `other`, if that is always the same.
    pub(crate) fn distance(self, other: Self) -> Option<i64> {
        (self.terms == other.terms).then(|| self.constant.wrapping_sub(other.constant))
    }

    /// Whether it is `other` and something more.
    pub(crate) fn builds_on(self, other: Self) -> bool {
        other.as_number().is_none() && other.terms().all(|term| self.terms.contains(&term))
    }
}

/// The low bytes of a sum, made 64 bits wide again.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Extension {
    pub(crate) of: Sum,
    pub(crate) bytes: u64,
    pub(crate) is_signed: bool,
}

/// Gives equal extensions one number.
#[derive(Default)]
pub(crate) struct Extensions(RefCell<(Vec<Extension>, FxHashMap<Extension, u32>)>);

impl Extensions {
    pub(crate) fn get(&self, unknown: Unknown) -> Option<Extension> {
        let Unknown::Extended(number) = unknown else { return None };
        self.0.borrow().0.get(number as usize).copied()
    }

    pub(super) fn extend(&self, value: Sum, bytes: u64, is_signed: bool) -> Option<Sum> {
        let of = self.low(value, bytes);
        if bytes >= 8 {
            return Some(of);
        }
        if let Some(number) = of.as_number() {
            return Some(Sum::number(if is_signed { number } else { number & ((1 << (8 * bytes)) - 1) }));
        }
        let (all, numbers) = &mut *self.0.borrow_mut();
        let next = all.len().try_into().ok()?;
        let number = numbers.entry(Extension { of, bytes, is_signed }).or_insert_with_key(|&extension| {
            all.push(extension);
            next
        });
        Some(Unknown::Extended(*number).into())
    }

    /// A simpler sum with the same low `bytes`, so that those of two values can be compared.
    pub(crate) fn low(&self, mut value: Sum, bytes: u64) -> Sum {
        if !(1..8).contains(&bytes) {
            return value;
        }
        // An extension holds only narrower ones, so there is a round for each width at most.
        for _ in 0..3 {
            let simpler = value.terms().try_fold(Sum::number(value.constant), |sum, (unknown, factor)| {
                let wide_enough = self.get(unknown).filter(|extension| extension.bytes >= bytes);
                sum.plus(wide_enough.map_or(unknown.into(), |extension| extension.of).times(factor.into())?)
            });
            match simpler {
                Some(simpler) if simpler != value => value = simpler,
                _ => break,
            }
        }
        let unused = 64 - 8 * bytes;
        Sum { constant: value.constant << unused >> unused, ..value }
    }
}
