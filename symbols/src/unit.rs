//! One compilation unit, reduced to what line coverage is made of: copies of functions, and the
//! statements in them.

use std::ops::Range;

use crate::SourceLine;

/// A function as it was written, however many copies of it there are.
#[derive(Clone, Debug)]
pub struct SourceFunction {
    /// Mangled. Empty if the debug info that holds it is missing.
    pub name: String,
    pub declared_at: Option<SourceLine>,
}

/// One function with its `.cold` parts, or one inlined call. It also stands for code that lies in
/// no function.
#[derive(Clone, Debug)]
pub struct FunctionCopy {
    /// An index into [`Unit::functions`].
    pub function: usize,
    /// For an inlined call, the copy that it lies in, which comes before it in [`Unit::copies`].
    pub caller: Option<usize>,
    /// The last of its callers, or itself if it has none.
    pub outermost: usize,
    pub called_at: Option<SourceLine>,
    pub entry: u64,
    /// The rest of a function that gcc split in two (`NAME.part.0`). Entering it is no new call.
    pub is_continuation: bool,
    /// How many rows of the line table at `entry` come before the copy begins.
    pub(crate) entry_view: u32,
    /// Indices into [`Unit::ranges`].
    pub(crate) ranges: Range<usize>,
}

/// An `is_stmt` row of the line table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Statement {
    pub address: u64,
    pub line: SourceLine,
    /// An index into [`Unit::copies`].
    pub copy: usize,
}

#[derive(Debug, Default)]
pub struct Unit {
    pub functions: Vec<SourceFunction>,
    pub copies: Vec<FunctionCopy>,
    /// By address.
    pub statements: Vec<Statement>,
    /// An empty one marks a place where a copy has a statement but no instruction.
    pub(crate) ranges: Vec<Range<u64>>,
}

impl Unit {
    /// The code of a copy, with that of the calls inlined into it.
    pub fn code_of(&self, copy: &FunctionCopy) -> impl Iterator<Item = Range<u64>> + Clone {
        self.ranges[copy.ranges.clone()].iter().filter(|range| !range.is_empty()).cloned()
    }

    /// The statements that `keeps_statement` accepts, all that lies in the copies that `keeps_copy` accepts
    /// by their index, and the callers of both. `None` if nothing is left.
    pub fn excerpt(
        &self,
        keeps_copy: impl Fn(usize, &FunctionCopy) -> bool,
        keeps_statement: impl Fn(&Statement) -> bool,
    ) -> Option<Unit> {
        let mut is_whole: Vec<bool> = Vec::with_capacity(self.copies.len());
        for (index, copy) in self.copies.iter().enumerate() {
            is_whole.push(keeps_copy(index, copy) || copy.caller.is_some_and(|caller| is_whole[caller]));
        }
        let kept =
            self.statements.iter().filter(|statement| is_whole[statement.copy] || keeps_statement(statement));
        let mut excerpt = Unit { statements: kept.copied().collect(), ..Unit::default() };
        let mut is_needed = is_whole;
        excerpt.statements.iter().for_each(|statement| is_needed[statement.copy] = true);
        for (index, copy) in self.copies.iter().enumerate().rev() {
            if let Some(caller) = copy.caller {
                is_needed[caller] |= is_needed[index];
            }
        }
        let mut new_index = vec![0; self.copies.len()];
        for (index, copy) in self.copies.iter().enumerate().filter(|&(index, _)| is_needed[index]) {
            let SourceFunction { name, declared_at } = self.functions[copy.function].clone();
            let (function, caller) =
                (excerpt.add_function(name, declared_at), copy.caller.map(|it| new_index[it]));
            new_index[index] =
                excerpt.add_copy(function, caller, copy.entry, &self.ranges[copy.ranges.clone()]);
            let new = &mut excerpt.copies[new_index[index]];
            (new.called_at, new.is_continuation) = (copy.called_at, copy.is_continuation);
        }
        excerpt.statements.iter_mut().for_each(|statement| statement.copy = new_index[statement.copy]);
        Some(excerpt).filter(|excerpt| !excerpt.copies.is_empty())
    }

    pub(crate) fn add_function(&mut self, name: String, declared_at: Option<SourceLine>) -> usize {
        self.functions.push(SourceFunction { name, declared_at });
        self.functions.len() - 1
    }

    pub(crate) fn add_copy(
        &mut self,
        function: usize,
        caller: Option<usize>,
        entry: u64,
        ranges: &[Range<u64>],
    ) -> usize {
        let index = self.copies.len();
        self.copies.push(FunctionCopy {
            function,
            caller,
            outermost: caller.map_or(index, |caller| self.copies[caller].outermost),
            called_at: None,
            entry,
            is_continuation: false,
            entry_view: 0,
            ranges: self.ranges.len()..self.ranges.len() + ranges.len(),
        });
        self.ranges.extend_from_slice(ranges);
        index
    }

    pub(crate) fn lines_mut(&mut self) -> impl Iterator<Item = &mut SourceLine> {
        let declarations = self.functions.iter_mut().filter_map(|function| function.declared_at.as_mut());
        let calls = self.copies.iter_mut().filter_map(|copy| copy.called_at.as_mut());
        declarations.chain(calls).chain(self.statements.iter_mut().map(|statement| &mut statement.line))
    }
}
