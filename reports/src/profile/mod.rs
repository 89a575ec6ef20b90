//! Executed instructions by one key. Each instruction goes to exactly one row, whatever the key.

mod by_address;
mod by_record;
mod by_symbol;

pub(crate) use self::by_symbol::{executed_functions, function_identity};
use crate::{Error, Resources, Selection, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Instruction,
    Block,
    Line,
    Function,
    Module,
    Process,
    Phase,
    Ring,
}

pub fn profile(selection: &Selection, key: Key, resources: &Resources) -> Result<Table, Error> {
    match key {
        Key::Instruction => by_address::instructions(selection, resources),
        Key::Block => by_address::blocks(selection, resources),
        Key::Line => by_symbol::lines(selection, resources),
        Key::Function => by_symbol::functions(selection, resources),
        Key::Module => by_record::modules(selection, resources),
        Key::Process => by_record::processes(selection, resources),
        Key::Phase => by_record::phases(selection, resources),
        Key::Ring => by_record::rings(selection, resources),
    }
}
