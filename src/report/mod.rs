//! `ringcov report`, and the same reports at the end of `ringcov run`.

mod gates;
mod outputs;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::sync::OnceLock;

use coverage_db::{Database, RunNumber};
use reports::text::grouped;
use reports::{LineFilter, Patch, Purpose, Report, Selection};

use self::gates::Gates;
pub(crate) use self::gates::ThresholdNotMet;
use self::outputs::Outputs;
use crate::options::DatabaseOptions;
use crate::progress::Progress;
use crate::replay::stage::calls;
use crate::resources::{say, warn, with_resources};
use crate::selection::{SelectionOptions, SymbolOptions, TableOptions};

/// Summarise coverage by module, hold it to a threshold, or write it for a browser or another tool
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    options: Options,
    /// Print no progress, advice or result on standard error
    #[arg(long, short, help_heading = None)]
    quiet: bool,
    #[command(flatten)]
    table: TableOptions,
    #[command(flatten)]
    database: DatabaseOptions,
}

const EXAMPLES: &str = "\
Examples:
  ringcov report
  ringcov report --html coverage --open
  ringcov report --lcov lcov.info --module ./my-test
  ringcov report --html ext4 --run all --context task --include fs/ext4
  ringcov report --cobertura coverage.xml --include src --fail-under-lines 80
  git diff main | ringcov report --patch - --fail-under-lines 100";

/// What `run` shares with `report`.
#[derive(clap::Args)]
#[group(id = "reports")]
#[command(next_help_heading = "Reports")]
pub(crate) struct Options {
    /// Only the lines that this unified diff adds or changes
    #[arg(long, value_name = "FILE")]
    patch: Option<PathBuf>,
    /// The file may be a pipe, so it is read once.
    #[arg(skip)]
    parsed_patch: OnceLock<Patch>,
    /// Keep the lines that LCOV_EXCL comments exclude
    #[arg(long)]
    no_markers: bool,
    #[command(flatten)]
    outputs: Outputs,
    #[command(flatten)]
    gates: Gates,
    #[command(flatten)]
    pub(crate) selection: SelectionOptions,
    #[command(flatten)]
    pub(crate) symbols: SymbolOptions,
}

pub(crate) fn main(Args { options, quiet, table, database }: Args) -> anyhow::Result<ExitCode> {
    options.check()?;
    let selection = options.selection.select(&database)?;
    let table = options.output_paths().is_empty().then_some(&table);
    options.write(&selection, &database, table, Progress::new(quiet))?;
    Ok(ExitCode::SUCCESS)
}

/// Writes the reports that `options` ask for, if any. They are of `run`, unless `--run` names others.
pub(crate) fn after_run(
    options: &Options,
    database: &DatabaseOptions,
    run: RunNumber,
    progress: Progress,
) -> anyhow::Result<()> {
    if options.output_paths().is_empty() && !options.gates.any() && options.patch.is_none() {
        return Ok(());
    }
    let mut criteria = options.selection.criteria()?;
    if criteria.runs.is_empty() {
        criteria.runs.push(run.to_string());
    }
    options.write(&Selection::new(Database::open(&database.db)?, criteria)?, database, None, progress)
}

impl Options {
    pub(crate) fn output_paths(&self) -> Vec<&Path> {
        self.outputs.paths()
    }

    /// Finds the mistakes that would otherwise show only after a long run or a download.
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        self.selection.criteria()?;
        self.filter()?;
        self.outputs.check()
    }

    fn filter(&self) -> anyhow::Result<LineFilter<'_>> {
        if let (Some(path), None) = (&self.patch, self.parsed_patch.get()) {
            let _ = self.parsed_patch.set(Patch::read(crate::files::input(path))?);
        }
        Ok(LineFilter { ignores_markers: self.no_markers, patch: self.parsed_patch.get() })
    }

    /// Writes the reports and, with `table`, prints the summary. Only then are the thresholds applied.
    fn write(
        &self,
        selection: &Selection,
        database: &DatabaseOptions,
        table: Option<&TableOptions>,
        progress: Progress,
    ) -> anyhow::Result<()> {
        let is_patch = self.patch.is_some();
        // A verdict must not depend on what happens to be in the cache.
        let purpose = if is_patch || self.gates.any() { Purpose::Sources } else { self.outputs.purpose() };
        let (totals, instructions, summary, page) =
            with_resources(&self.symbols, database, progress, |resources| {
                let report = Report::filtered(selection, purpose, resources, self.filter()?)?;
                let calls =
                    self.outputs.callgrind.as_ref().map(|_| calls(selection, database.offline, resources));
                let (name, calls) =
                    (selection.name().unwrap_or_default(), calls.transpose()?.unwrap_or_default());
                let page = self.outputs.write(&report, name, &calls, resources)?;
                let summarise = if is_patch { Report::missed_lines } else { Report::summary };
                let summary = table.map(|table| summarise(&report, table.format()));
                Ok((report.totals(), report.instruction_totals(), summary, page))
            })?;
        let printed = table.zip(summary).map_or(Ok(()), |(table, summary)| table.print(&summary));

        if !progress.is_quiet() && (table.is_none() || is_patch || self.gates.any()) {
            let (hit, all) = (grouped(totals.lines.hit), grouped(totals.lines.all));
            let result = match (totals.lines.all, is_patch) {
                (0, false) => "no source lines are known".to_owned(),
                (0, true) => "the patch changes no line that has code".to_owned(),
                (_, false) => format!("{hit} of {all} lines ran ({})", totals.lines.percent()),
                (_, true) => format!("{hit} of {all} changed lines ran ({})", totals.lines.percent()),
            };
            let mut paths = self.output_paths();
            if let Some(page) = &page {
                paths[0] = page;
            }
            let paths: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
            say(&if paths.is_empty() { result } else { format!("wrote {}: {result}", paths.join(", ")) });
        }
        if let Some(page) = page.filter(|_| self.outputs.open) {
            open_in_browser(&page);
        }
        // First, since a reader that has left is no failure.
        self.gates.judge(totals, instructions, is_patch)?;
        Ok(printed?)
    }
}

/// The browser is left running, since it may not exit before its window is closed.
fn open_in_browser(page: &Path) {
    let opener = std::env::var_os("BROWSER").filter(|name| !name.is_empty()).unwrap_or("xdg-open".into());
    let started = std::path::absolute(page).and_then(|page| {
        Command::new(&opener)
            .arg(page)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
    });
    if let Err(error) = started {
        warn(&format!("cannot start {} ({error}): open {} yourself", opener.display(), page.display()));
    }
}
