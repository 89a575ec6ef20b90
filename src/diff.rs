//! `ringcov diff`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail};
use coverage_db::Database;
use reports::diff::Diff;
use reports::text::grouped;
use reports::{LineFilter, Purpose, Report, Selection};

use crate::options::DatabaseOptions;
use crate::progress::Progress;
use crate::resources::{say, warn, with_resources};
use crate::selection::{SelectionOptions, SymbolOptions, TableOptions};

/// List the lines and functions that only one of two runs or phases executed
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("runs", |runs| runs.hide(true)))]
pub(crate) struct Args {
    /// RUN or RUN/PHASE, where RUN is a number or a name
    a: String,
    /// The same, to compare it with
    b: String,
    /// In place of the list, write B's report for a browser into this folder, with the differences marked
    #[arg(long, value_name = "DIR")]
    html: Option<PathBuf>,
    /// Also compare the lines that LCOV_EXCL comments exclude
    #[arg(long)]
    no_markers: bool,
    #[command(flatten)]
    selection: SelectionOptions,
    #[command(flatten)]
    symbols: SymbolOptions,
    #[command(flatten)]
    table: TableOptions,
    #[command(flatten)]
    database: DatabaseOptions,
}

const EXAMPLES: &str = "\
Examples:
  ringcov diff 1 2 --module ./my-test
  ringcov diff 1 2 --html added
  ringcov diff before after --context task --include fs/ext4
  ringcov diff 3/test-read 3/test-write --format jsonl";

pub(crate) fn main(args: Args) -> anyhow::Result<ExitCode> {
    args.html.as_deref().map_or(Ok(()), reports::html::check_folder)?;
    let [a, b] = [args.select(&args.a)?, args.select(&args.b)?];
    let filter = LineFilter { ignores_markers: args.no_markers, patch: None };
    let ((table, sums), page) =
        with_resources(&args.symbols, &args.database, Progress::new(false), |resources| {
            let report = |selection| Report::filtered(selection, Purpose::Sources, resources, filter);
            let diff = Diff { names: [args.a.clone(), args.b.clone()], reports: [report(&a)?, report(&b)?] };
            let write = |folder| reports::html::write_diff(&diff.reports, &diff.names, folder);
            Ok((diff.table(args.table.format()), args.html.as_deref().map(write).transpose()?))
        })?;
    match page {
        Some(page) => say(&format!("wrote {}", page.display())),
        None => args.table.print(&table)?,
    }
    for (name, (lines, functions)) in [&args.a, &args.b].into_iter().zip(sums) {
        say(&format!("only in {name}: lines {}, functions {}", grouped(lines), grouped(functions)));
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn select(&self, side: &str) -> anyhow::Result<Selection> {
        let mut criteria = self.selection.criteria()?;
        if !criteria.runs.is_empty() {
            bail!("diff takes no --run: its two arguments name the runs");
        }
        let database = Database::open(&self.database.db)?;
        // The name of a run may have a slash too.
        criteria.runs.push(side.to_owned());
        if let Some((run, phase)) = side.split_once('/')
            && reports::choose_runs(&database, &criteria.runs).is_err()
        {
            (criteria.runs, criteria.phases) = (vec![run.to_owned()], vec![phase.to_owned()]);
        }
        let selection =
            Selection::new(database, criteria).with_context(|| format!("cannot compare {side}"))?;
        selection.gaps().iter().for_each(|gap| warn(gap));
        Ok(selection)
    }
}
