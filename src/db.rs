//! `ringcov db`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use coverage_db::{Database, Error, Imported};
use reports::choose_runs;

use crate::options::DatabaseOptions;
use crate::report::write_file;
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
    #[command(after_help = EXAMPLES)]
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
    #[command(after_help = EXAMPLES)]
    Import {
        /// Files that `db export` wrote
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        database: DatabaseOptions,
    },
    /// Delete runs, and the copies of files that only they need
    #[command(after_help = EXAMPLES)]
    Remove {
        /// The runs' numbers or names
        #[arg(required = true, value_name = "N|NAME|all")]
        runs: Vec<String>,
        #[command(flatten)]
        database: DatabaseOptions,
    },
    /// Verify every run and every copy of a file
    #[command(after_help = "Examples:\n  ringcov db check")]
    Check(DatabaseOptions),
    /// Set damaged files aside, and start the index afresh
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
                database.import(file, |Imported { number, is_new }| {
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
    findings.unreadable_runs.iter().for_each(|(_, error)| say(&error.to_string()));
    for (path, name) in &findings.damaged_copies {
        say(&format!("{}, the copy of {name}, is damaged", path.display()));
    }
    if !findings.unreadable_runs.is_empty() || !findings.damaged_copies.is_empty() {
        bail!("the database has faults: `ringcov db repair` sets damaged files aside");
    }
    say(&format!("checked {}: no damage", runs_counted(findings.sound_runs)));
    Ok(())
}

fn repair(database: &Database) -> anyhow::Result<()> {
    let findings = database.check()?;
    database.delete_index()?;
    for (path, name) in &findings.damaged_copies {
        database.set_aside(path)?;
        warn_of_lost_copy(name);
    }
    for (number, error) in findings.unreadable_runs {
        // A run of a newer version, or one that we may not read, is not ours to move.
        let Error::Damaged { path, cause } = error else { return Err(error.into()) };
        let place = database.set_aside(&path)?;
        say(&format!("moved run {number} to {}, since {cause}", place.display()));
    }
    say(&format!("kept {}", runs_counted(findings.sound_runs)));
    Ok(())
}

fn warn_of_lost_copy(name: &str) {
    warn(&format!("there is no sound copy of {name}: run that file again, or import a run of it"));
}

fn runs_counted(count: usize) -> String {
    format!("{count} run{}", if count == 1 { "" } else { "s" })
}
