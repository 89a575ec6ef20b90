//! `ringcov db`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use coverage_db::{Database, Error, Findings, Imported};
use fault_inject::campaign::Store;
use reports::choose_runs;

use crate::files::write_file;
use crate::options::DatabaseOptions;
use crate::resources::{say, warn};

/// Move runs between databases, remove them, or check them
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

const EXAMPLES: &str = "\
Examples:
  ringcov db export -o shard-1.ringcov
  ringcov db import shard-*.ringcov && ringcov report --run all
  ringcov db remove 3 flaky";

#[derive(clap::Subcommand)]
enum Action {
    /// Write runs to one file, with the programs, libraries and kernel that they executed
    #[command(
        after_help = "Examples:\n  ringcov db export -o shard-1.ringcov\n  ringcov db export --run 3 -o - | ssh ci ringcov db import -"
    )]
    Export {
        /// The file to write
        #[arg(long, short, value_name = "FILE")]
        output: PathBuf,
        /// A run's number or name; repeat it for several
        #[arg(long = "run", value_name = "N|NAME|all", default_value = "all")]
        runs: Vec<String>,
        /// Leave out the kernel's image
        #[arg(long)]
        no_kernel: bool,
        #[command(flatten)]
        database: DatabaseOptions,
    },
    /// Add the runs of exported files, each once
    #[command(after_help = "Examples:\n  ringcov db import shard-*.ringcov && ringcov report --run all")]
    Import {
        /// Files that `db export` wrote
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        database: DatabaseOptions,
    },
    /// Delete runs, and the copies of files that only they need
    #[command(after_help = "Examples:\n  ringcov db remove 3 flaky\n  ringcov db remove all")]
    Remove {
        /// The runs' numbers or names
        #[arg(required = true, value_name = "N|NAME|all")]
        runs: Vec<String>,
        #[command(flatten)]
        database: DatabaseOptions,
    },
    /// Verify every run, copy of a file and saved campaign, and the index
    #[command(after_help = "Examples:\n  ringcov db check")]
    Check(DatabaseOptions),
    /// Set damaged files aside, and rebuild the index from the run files
    #[command(after_help = "Examples:\n  ringcov db repair")]
    Repair(DatabaseOptions),
}

pub(crate) fn main(args: Args) -> anyhow::Result<ExitCode> {
    match args.action {
        Action::Export { output, runs, no_kernel, database } => {
            let database = Database::open(&database.db)?;
            let numbers = choose_runs(&database, &runs)?;
            let export = database.export(&numbers, !no_kernel)?;
            for name in &export.missing {
                warn(&format!("the export lacks {name}, whose file is missing or damaged"));
            }
            write_file(&output, |out| export.write(out))?;
            say(&format!("wrote {} to {}", runs_counted(numbers.len()), output.display()));
        }
        Action::Import { files, database } => {
            let database = Database::create(&database.db)?;
            for file in &files {
                database.import(crate::files::input(file), |Imported { number, is_new }| {
                    let verb = if is_new { "added" } else { "already here" };
                    say(&format!("{}: {verb} as run {number}", file.display()));
                })?;
            }
        }
        Action::Remove { runs, database } => {
            let database = Database::open(&database.db)?;
            let numbers = choose_runs(&database, &runs)?;
            database.remove(&numbers)?;
            say(&format!("removed {}", runs_counted(numbers.len())));
        }
        Action::Check(database) => check(&Database::open(&database.db)?)?,
        Action::Repair(database) => repair(&Database::open(&database.db)?)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn check(database: &Database) -> anyhow::Result<()> {
    let findings = database.check()?;
    findings.missing_copies.iter().for_each(|name| warn_of_lost_copy(name));
    let mut faults: Vec<_> = findings.unreadable_runs.iter().map(|(_, error)| error.to_string()).collect();
    faults.extend(damaged_files(database, &findings)?.into_iter().map(|(path, name)| match name {
        Some(name) => format!("{}, the copy of {name}, is damaged", path.display()),
        None => format!("{} is damaged", path.display()),
    }));
    faults.extend(findings.is_index_damaged.then(|| "the index is damaged".to_owned()));
    if !faults.is_empty() {
        faults.iter().for_each(|fault| say(fault));
        bail!(
            "the database has faults: `ringcov db repair` sets damaged files aside, and rebuilds the index"
        );
    }
    say(&format!("checked {}: no damage", runs_counted(findings.sound_runs)));
    Ok(())
}

/// Other than runs. A copy of a module comes with its name.
fn damaged_files(database: &Database, findings: &Findings) -> anyhow::Result<Vec<(PathBuf, Option<String>)>> {
    let of_campaigns = Store::in_database(database.folder()).damaged_files()?;
    Ok(findings
        .damaged_copies
        .iter()
        .cloned()
        .chain(of_campaigns.into_iter().map(|path| (path, None)))
        .collect())
}

fn repair(database: &Database) -> anyhow::Result<()> {
    let findings = database.check()?;
    for (path, name) in damaged_files(database, &findings)? {
        say(&format!("moved {} to {}", path.display(), database.set_aside(&path)?.display()));
        name.iter().for_each(|name| warn_of_lost_copy(name));
    }
    for (number, error) in findings.unreadable_runs {
        // A run of a newer version, or one that we may not read, is not ours to move.
        let Error::Damaged { path, cause } = error else { return Err(error.into()) };
        let place = database.set_aside(&path)?;
        say(&format!("moved run {number} to {}, since {cause}", place.display()));
    }
    database.rebuild_index()?;
    say(&format!("kept {}, and rebuilt the index", runs_counted(findings.sound_runs)));
    Ok(())
}

fn warn_of_lost_copy(name: &str) {
    warn(&format!("there is no sound copy of {name}: run that file again, or import a run of it"));
}

fn runs_counted(count: usize) -> String {
    format!("{count} run{}", if count == 1 { "" } else { "s" })
}
