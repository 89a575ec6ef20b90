//! From the name of a variable to its bits.

use std::sync::Mutex;

use coverage_db::{Module, ModuleKind};
use symbols::{Access, Variable, VariableError};
use tracer::VirtualAddress;

use super::{Known, Names};
use crate::cell::{Cell, Storage};
use crate::target::Target;
use crate::words::nearest;
use crate::{Error, refuse};

impl Names {
    pub(crate) fn cell(&self, target: &Target, near: Option<&Module>) -> Result<Cell, Error> {
        match target {
            Target::Known(cell) => Ok(cell.clone()),
            Target::Unsized(storage) => Ok(Cell::new(storage.clone(), 8)),
            Target::Variable { name, path } => {
                self.variables.recall(format!("{target:?} {near:?}"), || self.variable(name, path, near))
            }
        }
    }

    /// The module of the moment is asked first, as a compiler would have it.
    fn variable(&self, name: &str, path: &[Access], near: Option<&Module>) -> Result<Cell, Error> {
        let all_names = Mutex::new(Vec::new());
        let find =
            |known: &Known| match Variable::find(&known.executed.file, &known.executed.search, name, path) {
                Err(VariableError::Unknown(names)) => {
                    all_names.lock().expect("nothing panics while it holds the lock").extend(names);
                    None
                }
                found => Some(found),
            };
        let own =
            self.modules.iter().find(|known| near.is_some_and(|near| near.is_same_code(known.module())));
        let found = match own.filter(|own| own.is_selected).and_then(|own| Some((own, find(own)?))) {
            Some(found) => Some(found),
            None => self.only_in_debug_info(name, find)?,
        };
        let Some((known, found)) = found else {
            let near = nearest(name, all_names.into_inner().expect("nothing panicked"));
            refuse!("no module that ran has a global or static variable {name}{near}{}", self.advice());
        };
        let module = known.module();
        let Variable { address, first_bit, bits, is_float } =
            found.or_else(|error| explain(error, name, module))?;
        let storage = match module.kind {
            ModuleKind::KernelModule => refuse!("{name} is in {}, a kernel module: use mem:", module.name),
            ModuleKind::Kernel if address.cast_signed() >= 0 && !module.is_bare_kernel() => {
                refuse!("{name} is per CPU: use mem:")
            }
            ModuleKind::Kernel => Storage::Kernel(VirtualAddress(address)),
            _ => Storage::InModule(Box::new(module.clone()), address),
        };
        Ok(Cell { storage, first_bit, bits, is_float, is_variable: true })
    }
}

fn explain(error: VariableError, name: &str, module: &Module) -> Result<Variable, Error> {
    let module = &module.name;
    match error {
        VariableError::NoMember { name: member, members } if members.is_empty() => {
            refuse!("what comes before .{member} has no members; pointers are not followed")
        }
        VariableError::NoMember { name: member, members } => {
            refuse!("there is no member {member}{}", nearest(&member, members))
        }
        VariableError::NoElement { index, length } => {
            refuse!("there is no element {index} in an array of {length}")
        }
        VariableError::NoArray => {
            refuse!("what comes before the [ is not an array; pointers are not followed")
        }
        VariableError::NoType | VariableError::Unknown(_) => {
            refuse!("the type of {name} is not known: build {module} with -g, or pass --debug-dir")
        }
        VariableError::Several(all) => {
            refuse!(
                "{module} has several variables {name}: {}; give FUNCTION::{name}, or use mem:",
                all.join(", ")
            )
        }
    }
}
