//! Folded stacks, as flame graph tools read them: `process;main;parse;read 1200`.

use std::io::Write;

use reports::text::printable;

use super::{Needs, Writer};
use crate::Error;
use crate::follow::Code;
use crate::follow::stacks::Stacks;
use crate::trace::Output;
use crate::trace::event::{Event, What};

pub(super) struct Folded;

impl Writer for Folded {
    fn needs(&self) -> Needs {
        Needs { stacks: true, tree: true, ..Needs::default() }
    }

    fn write(&mut self, _: &Code, stacks: Option<&mut Stacks>, event: &Event, _: &mut Output) {
        if let Some(stacks) = stacks.filter(|_| !matches!(event.what, What::SystemReturn { .. })) {
            stacks.weigh(1);
        }
    }

    fn finish(
        &mut self,
        code: &Code,
        stacks: Option<&Stacks>,
        _: u64,
        out: &mut Output,
    ) -> Result<(), Error> {
        let (mut line, mut ends) = (String::new(), Vec::new());
        let tree = stacks.and_then(|stacks| stacks.tree.as_ref()).expect("it has asked for one");
        for (depth, node, _) in tree.walk(|function| code.function(function).title) {
            ends.truncate(depth);
            line.truncate(ends.last().copied().unwrap_or(0));
            line.extend((depth != 0).then_some(';'));
            line.push_str(&printable(&code.function(node.function).title).replace(';', ":"));
            ends.push(line.len());
            if node.weight != 0 {
                let _ = writeln!(out.buffer, "{line} {}", node.weight);
                out.pass_on()?;
            }
        }
        Ok(())
    }
}
