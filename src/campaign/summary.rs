//! What a campaign says while it runs, and when it is done.

use std::io::{self, Write};
use std::path::Path;

use fault_inject::Outcome;
use fault_inject::campaign::{Campaign, Design, Faults, Shard, Share, Tally, html};
use indicatif::ProgressBar;
use reports::text::{grouped, shell_line};
use reports::{Cell, Format, Table};
use serde_json::{Value, json};

use super::args::Args;
use crate::resources::{say, warn};

pub(super) fn show(bar: &ProgressBar, tally: &Tally) {
    bar.set_position(tally.experiments());
    if !bar.is_hidden() {
        let seen = Outcome::ALL.into_iter().filter(|&outcome| tally.count(outcome) != 0);
        bar.set_message(
            seen.map(|it| format!("{} {}", tally.count(it), it.name())).collect::<Vec<_>>().join(", "),
        );
    }
}

pub(super) struct Summary<'a> {
    pub(super) campaign: &'a Campaign<'a>,
    pub(super) design: &'a Design,
    pub(super) shard: Shard,
    pub(super) tally: Tally,
    /// `None` for a stream.
    pub(super) results: Option<&'a Path>,
}

impl Summary<'_> {
    pub(super) fn write(&self, args: &Args) -> anyhow::Result<()> {
        if let Some(path) = &args.summary {
            crate::files::write_file(path, |out| writeln!(out, "{}", self.json()))?;
        }
        let command: Vec<_> = args.command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let page = args
            .html
            .as_deref()
            .map(|folder| html::write(&self.tally, &shell_line(&command), &[self.extent()], folder));
        let page = page.transpose()?;
        let errors = self.tally.count(Outcome::EngineError);
        if errors != 0 {
            warn(&format!(
                "{errors} experiments ended as engine-error, and count as no failure; each row has the reason"
            ));
        }
        if !args.quiet {
            say(&self.extent());
            self.results.inspect(|path| say(&format!("the rows are in {}", path.display())));
            page.inspect(|path| say(&format!("the report is {}", path.display())));
        }
        let format = args.table.format();
        if !args.quiet || format != Format::Table {
            let table = if format == Format::Table { self.for_people() } else { self.for_programs() };
            // The rows may have standard output.
            if self.results.is_some() {
                table.write(format, io::stdout())
            } else {
                table.write(format, io::stderr())
            }?;
        }
        Ok(())
    }

    fn extent(&self) -> String {
        let (instructions, size) = self.campaign.space().unwrap_or_default();
        let size = u64::try_from(size).map_or_else(|_| size.to_string(), grouped);
        let space = |aim| format!("{size} faults (target {aim}, at {} instructions)", grouped(instructions));
        let source = match &self.design.faults {
            Faults::Drawn { aim, .. } => format!("drawn from {}", space(aim)),
            Faults::All(aim) => format!("of all {}", space(aim)),
            Faults::Listed(_) => "from a list".to_owned(),
        };
        let part =
            if self.shard == Shard::WHOLE { String::new() } else { format!(", as shard {}", self.shard) };
        format!("{} experiments {source}{part}", grouped(self.tally.experiments()))
    }

    fn shares(&self) -> impl Iterator<Item = Share> {
        let verdicts =
            self.tally.verdicts().into_iter().map(|it| Share { name: format!("verdict {}", it.name), ..it });
        self.tally.outcomes().into_iter().chain([self.tally.failures()]).chain(verdicts)
    }

    fn for_people(&self) -> Table {
        let mut table = Table::new(&[
            "outcome",
            "experiments",
            "share",
            "95%_interval",
            "in_whole_space",
            "its_interval",
        ]);
        for share in self.shares() {
            let [part, interval, number, range] =
                share.figures().map(|it| if it == "-" { Cell::Absent } else { Cell::Figure(it) });
            table.push([
                Cell::text(&share.name),
                Cell::Count(share.experiments),
                part,
                interval,
                number,
                range,
            ]);
        }
        table
    }

    fn for_programs(&self) -> Table {
        let mut table = Table::new(&[
            "outcome",
            "experiments",
            "share",
            "low",
            "high",
            "faults",
            "faults_low",
            "faults_high",
        ]);
        for share in self.shares() {
            let [low, high] = split(share.interval).map(|it| it.map_or(Cell::Null, Cell::Real));
            let [faults, fewest, most] = split(share.absolute()).map(|it| it.map_or(Cell::Null, Cell::Real));
            table.push([
                Cell::text(&share.name),
                Cell::Count(share.experiments),
                Cell::Real(share.share),
                low,
                high,
                faults,
                fewest,
                most,
            ]);
        }
        table
    }

    fn json(&self) -> Value {
        let fields = |share: &Share| {
            let ([low, high], [faults, fewest, most]) = (split(share.interval), split(share.absolute()));
            json!({
                "experiments": share.experiments, "share": share.share, "low": low, "high": high,
                "faults": faults, "faults_low": fewest, "faults_high": most,
            })
        };
        let by_name =
            |shares: &[Share]| shares.iter().map(|it| (it.name.clone(), fields(it))).collect::<Value>();
        let (instructions, size) = self.campaign.space().unzip();
        json!({
            "experiments": self.tally.experiments(),
            "selected_instructions": instructions,
            "fault_space": size.map(|size| u64::try_from(size).map_or(json!(size as f64), Value::from)),
            "outcomes": by_name(&self.tally.outcomes()),
            "failures": fields(&self.tally.failures()),
            "verdicts": by_name(&self.tally.verdicts()),
            "results": self.results.map(Path::to_string_lossy),
            "fault_free": self.campaign.fault_free,
        })
    }
}

fn split<const N: usize>(numbers: Option<[f64; N]>) -> [Option<f64>; N] {
    numbers.map_or([None; N], |numbers| numbers.map(Some))
}
