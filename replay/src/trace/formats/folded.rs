//! Folded stacks, as flame graph tools read them: `process;main;parse;read 1200`.

use std::io::Write;

use reports::text::printable;

use super::{Needs, Writer};
use crate::Error;
use crate::follow::Code;
use crate::follow::stacks::{Stacks, Tree};
use crate::trace::event::{Event, What};
use crate::trace::{Estimate, Output, Request};

pub(super) struct Folded<'r>(pub(super) &'r Request);

impl Writer for Folded<'_> {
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
        let tree = stacks.and_then(|stacks| stacks.tree.as_ref()).expect("it has asked for one");
        if let Some(check) = &self.0.size_check {
            let mut size = Estimate { events: 0, bytes: 0, is_upper_bound: false };
            for_each_line(tree, code, |stack, weight| {
                size.events += weight;
                size.bytes += stack.len() as u64 + u64::from(weight.ilog10()) + 3;
                Ok(())
            })?;
            check(&size).map_err(Error::Refused)?;
        }
        for_each_line(tree, code, |stack, weight| {
            let _ = writeln!(out.buffer, "{stack} {weight}");
            out.pass_on()
        })
    }
}

fn for_each_line(
    tree: &Tree,
    code: &Code,
    mut visit: impl FnMut(&str, u64) -> Result<(), Error>,
) -> Result<(), Error> {
    let (mut line, mut ends) = (String::new(), Vec::new());
    let nodes = tree.walk(|function| code.function(function).title);
    for (depth, node, total) in nodes.filter(|&(depth, ..)| depth <= Tree::SHOWN_DEPTH) {
        ends.truncate(depth);
        line.truncate(ends.last().copied().unwrap_or(0));
        line.extend((depth != 0).then_some(';'));
        line.push_str(&printable(&code.function(node.function).title).replace(';', ":"));
        ends.push(line.len());
        if node.weight != 0 {
            visit(&line, node.weight)?;
        }
        if depth == Tree::SHOWN_DEPTH && total != node.weight {
            visit(&format!("{line};{}", Tree::DEEPER), total - node.weight)?;
        }
    }
    Ok(())
}
