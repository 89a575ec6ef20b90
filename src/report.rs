//! `ringcov report`, and the same reports at the end of `ringcov run`.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::bail;
use coverage_db::{Database, RunNumber};
use reports::text::grouped;
use reports::{Error, Notice, Purpose, Report, Resources, Selection};

use crate::options::DatabaseOptions;
use crate::progress::Progress;
use crate::resources::{say, warn, with_resources};
use crate::selection::{SelectionOptions, SymbolOptions, TableOptions};

/// Summarise coverage by module, or write it as HTML or lcov
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    options: Options,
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
  ringcov report --html ext4 --run all --context task --include fs/ext4";

/// What `run` shares with `report`.
#[derive(clap::Args)]
#[group(id = "reports")]
#[command(next_help_heading = "Reports")]
pub(crate) struct Options {
    /// Write a report for a browser into this folder
    #[arg(long, value_name = "DIR")]
    html: Option<PathBuf>,
    /// Open that report in a browser
    #[arg(long, requires = "html")]
    open: bool,
    /// Write an lcov tracefile
    #[arg(long, value_name = "FILE")]
    lcov: Option<PathBuf>,
    #[command(flatten)]
    selection: SelectionOptions,
    #[command(flatten)]
    symbols: SymbolOptions,
}

pub(crate) fn main(Args { options, table, database }: Args) -> anyhow::Result<ExitCode> {
    options.check()?;
    let selection = options.selection.select(&database)?;
    let progress = Progress::new(false);
    if options.output_paths().is_empty() {
        let summary = with_resources(&options.symbols, &database, progress, |resources| {
            Ok(Report::new(&selection, Purpose::Summary, resources)?.summary(table.format()))
        })?;
        table.print(&summary)?;
    } else {
        options.write(&selection, &database, progress)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Writes the reports that `options` ask for, if any. They are of `run`, unless `--run` names others.
pub(crate) fn after_run(
    options: &Options,
    database: &DatabaseOptions,
    run: RunNumber,
    progress: Progress,
) -> anyhow::Result<()> {
    if options.output_paths().is_empty() {
        return Ok(());
    }
    let mut criteria = options.selection.criteria()?;
    if criteria.runs.is_empty() {
        criteria.runs.push(run.to_string());
    }
    options.write(&Selection::new(Database::open(&database.db)?, criteria)?, database, progress)
}

impl Options {
    pub(crate) fn output_paths(&self) -> Vec<&Path> {
        self.html.iter().chain(&self.lcov).map(PathBuf::as_path).collect()
    }

    /// Finds the mistakes that would otherwise show only after a long run or a download.
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        self.selection.criteria()?;
        self.html.as_deref().map_or(Ok(()), reports::html::check_folder)?;
        if let Some(path) = &self.lcov {
            let nearest = path.ancestors().skip(1).find(|above| above.exists());
            if path.is_dir() {
                bail!("--lcov {} is a folder: name a file", path.display());
            } else if let Some(file) = nearest.filter(|above| !above.is_dir()) {
                bail!("cannot write {}, as {} is not a folder", path.display(), file.display());
            }
        }
        Ok(())
    }

    fn write(
        &self,
        selection: &Selection,
        database: &DatabaseOptions,
        progress: Progress,
    ) -> anyhow::Result<()> {
        let (lines, page) = with_resources(&self.symbols, database, progress, |resources| {
            let report = Report::new(selection, Purpose::Sources, resources)?;
            if let Some(path) = &self.lcov {
                (resources.notify)(Notice::Step("Writing the lcov file"));
                write_lcov(&report, selection.name().unwrap_or_default(), path, resources)?;
            }
            let write_html = |folder| {
                (resources.notify)(Notice::Step("Writing the HTML report"));
                reports::html::write(&report, folder)
            };
            let page = self.html.as_deref().map(write_html).transpose()?;
            Ok((report.totals().lines, page))
        })?;
        if !progress.is_quiet() {
            let paths: Vec<_> =
                page.iter().chain(&self.lcov).map(|path| path.display().to_string()).collect();
            let (hit, all) = (grouped(lines.hit), grouped(lines.all));
            let result = match lines.all {
                0 => "no source lines are known".to_owned(),
                _ => format!("{hit} of {all} lines ran ({})", lines.percent()),
            };
            say(&format!("wrote {}: {result}", paths.join(" and ")));
        }
        if let Some(page) = page.filter(|_| self.open) {
            open_in_browser(&page);
        }
        Ok(())
    }
}

fn write_lcov(report: &Report, name: &str, path: &Path, resources: &Resources) -> Result<(), Error> {
    let write = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut out = BufWriter::with_capacity(1 << 20, File::create(path)?);
        let notices =
            reports::lcov::write(&report.coverage, name, resources.search.cache_dir.as_deref(), &mut out)?;
        notices.into_iter().for_each(resources.notify);
        out.flush()
    };
    write().map_err(Error::writing(path))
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
