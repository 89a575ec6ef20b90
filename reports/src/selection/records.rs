//! Picks records by phase, ring, context, process, CR3 and module.
//!
//! Each value is checked alone against the selected phases, so that a mistyped one is named even where
//! another value of the same option matches.

use std::collections::BTreeMap;

use coverage_db::{AddressSpace, Record, Run};

use super::modules::ModuleName;
use super::{Criteria, context_name, ring_name};
use crate::Error;

const BOOT: &str = "boot";

/// For each run, its records that meet the criteria.
pub(super) fn choose(runs: &[Run], criteria: &Criteria) -> Result<Vec<Vec<Record>>, Error> {
    let all = || runs.iter().map(|run| (run, run.records.iter().map(|&record| (record, true)).collect()));
    let mut chooser = Chooser { runs: all().collect() };
    let phases: Vec<_> = criteria.phases.iter().map(|name| (name.clone(), name.as_str())).collect();
    chooser.apply(
        ("phase", "phases"),
        &phases,
        |record| record.phase,
        |run, phase, name| *name == "all" || run.phases[&phase] == *name,
        |run, phase| run.phases[&phase].clone(),
    )?;
    for (run, records) in &mut chooser.runs {
        // A whole system that never got to its init has nothing else to show.
        let shows_boot = !phases.is_empty() || run.info.command.is_empty() && run.phases.len() == 1;
        records.retain(|(record, is_chosen)| *is_chosen && (shows_boot || run.phases[&record.phase] != BOOT));
    }
    if chooser.is_empty() {
        return Err(Error::NoMatch("nothing ran after the boot: pass --phase boot to see that".to_owned()));
    }

    let rings: Vec<_> = criteria.rings.iter().map(|&ring| (ring_name(ring).to_owned(), ring)).collect();
    chooser.apply(
        ("ring", "rings that ran"),
        &rings,
        |record| record.ring,
        |_, ring, wanted| ring == *wanted,
        |_, ring| ring_name(ring).to_owned(),
    )?;
    let contexts: Vec<_> = criteria.contexts.iter().map(|&it| (context_name(it).to_owned(), it)).collect();
    chooser.apply(
        ("context", "contexts that ran"),
        &contexts,
        |record| record.context,
        |_, context, wanted| context == *wanted,
        |_, context| context_name(context).to_owned(),
    )?;
    let processes: Vec<_> = criteria.processes.iter().map(|word| (word.clone(), word.as_str())).collect();
    chooser.apply(
        ("process", "processes that ran"),
        &processes,
        |record| record.space,
        |run, space, word| run.spaces[&space].goes_by(word),
        |run, space| describe(&run.spaces[&space]),
    )?;
    let cr3s: Vec<_> = criteria.cr3s.iter().map(|&cr3| (format!("{cr3:#x}"), cr3)).collect();
    chooser.apply(
        ("cr3", "address spaces that ran"),
        &cr3s,
        |record| record.space,
        |run, space, cr3| run.spaces[&space].cr3 == Some(*cr3),
        |run, space| match &run.spaces[&space] {
            space @ AddressSpace { cr3: Some(cr3), .. } => format!("{cr3:#x}: {}", describe(space)),
            _ => "kernel threads, which have no CR3".to_owned(),
        },
    )?;
    let modules: Vec<_> =
        criteria.modules.iter().map(|path| (path.display().to_string(), ModuleName::new(path))).collect();
    chooser.apply(
        ("module", "modules that ran"),
        &modules,
        |record| record.module,
        |run, module, name| name.matches(&run.modules[&module]),
        |run, module| run.modules[&module].name.clone(),
    )?;

    if chooser.is_empty() {
        let advice = "each option matches something, but nothing matches them all: leave one out";
        return Err(Error::NoMatch(format!(
            "{advice}, or see `ringcov ps` and `ringcov profile --by module`"
        )));
    }
    let chosen =
        |records: Vec<(Record, bool)>| records.into_iter().filter(|it| it.1).map(|it| it.0).collect();
    Ok(chooser.runs.into_iter().map(|(_, records)| chosen(records)).collect())
}

/// The candidates, each with whether all options so far accept it.
struct Chooser<'a> {
    runs: Vec<(&'a Run, Vec<(Record, bool)>)>,
}

impl Chooser<'_> {
    /// Applies one option, whose `values` each come with their text, to the field `key` of the records.
    fn apply<Key: Ord + Copy, Value>(
        &mut self,
        (option, plural): (&str, &str),
        values: &[(String, Value)],
        key: impl Fn(&Record) -> Key,
        matches: impl Fn(&Run, Key, &Value) -> bool,
        describe: impl Fn(&Run, Key) -> String,
    ) -> Result<(), Error> {
        if values.is_empty() {
            return Ok(());
        }
        let mut has_matched = vec![false; values.len()];
        let mut candidates = Vec::new();
        for (run, records) in &mut self.runs {
            let mut verdicts = BTreeMap::new();
            for (record, is_chosen) in records {
                *is_chosen &= *verdicts.entry(key(record)).or_insert_with_key(|&key| {
                    let matching = (0..values.len()).filter(|&index| matches(run, key, &values[index].1));
                    matching.fold(false, |_, index| {
                        has_matched[index] = true;
                        true
                    })
                });
            }
            candidates.push((*run, verdicts));
        }
        let Some(unmatched) = has_matched.iter().position(|has_matched| !has_matched) else { return Ok(()) };
        let known = candidates.iter().flat_map(|(run, keys)| keys.keys().map(|&key| describe(run, key)));
        Err(Error::no_match(option, &values[unmatched].0, plural, known))
    }

    fn is_empty(&self) -> bool {
        !self.runs.iter().flat_map(|(_, records)| records).any(|(_, is_chosen)| *is_chosen)
    }
}

fn describe(space: &AddressSpace) -> String {
    space.pid.map_or_else(|| space.command.clone(), |pid| format!("{} (pid {pid})", space.command))
}
