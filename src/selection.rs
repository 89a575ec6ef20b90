//! The options that every command which reads coverage has: what to select, where symbols are, and the
//! table's format.

use std::io;
use std::path::PathBuf;

use coverage_db::{Context, Database, Ring};
use reports::{Criteria, Selection, SourcePatterns, Table};
use symbols::SearchOptions;

use crate::options::DatabaseOptions;

#[derive(clap::Args)]
#[command(next_help_heading = "Selection (repeat an option to take the union)")]
pub(crate) struct SelectionOptions {
    /// A run's number or name, or `all` [default: the latest]
    #[arg(long = "run", value_name = "N|NAME|all")]
    runs: Vec<String>,
    /// A phase's name, or `all` [default: all but `boot`]
    #[arg(long = "phase", value_name = "NAME|all")]
    phases: Vec<String>,
    /// User or kernel code
    #[arg(long = "ring", value_name = "RING")]
    rings: Vec<RingName>,
    /// `interrupt` is hardware interrupts and softirqs; the rest is `task`
    #[arg(long = "context", value_name = "CONTEXT")]
    contexts: Vec<ContextName>,
    /// A process, with the kernel code that it ran
    #[arg(long = "process", value_name = "NAME|PID")]
    processes: Vec<String>,
    /// The address spaces with this root of their page tables
    #[arg(long = "cr3", value_name = "0x…", value_parser = hexadecimal)]
    cr3s: Vec<u64>,
    /// A file of code by its path in the guest, or by a name such as `libc`, `kernel` or `fuse.ko`
    #[arg(long = "module", value_name = "PATH|NAME")]
    modules: Vec<PathBuf>,
    /// A function, with its inlined copies
    #[arg(long = "function", value_name = "NAME")]
    functions: Vec<String>,
    /// Only the source files or folders that match, such as 'fs/ext4' or '*.c'
    #[arg(long = "include", value_name = "GLOB")]
    includes: Vec<String>,
    /// Leave out the source files or folders that match
    #[arg(long = "exclude", value_name = "GLOB")]
    excludes: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum RingName {
    User,
    Kernel,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ContextName {
    Task,
    Interrupt,
}

impl SelectionOptions {
    pub(crate) fn criteria(&self) -> anyhow::Result<Criteria> {
        let ring = |name: &RingName| match name {
            RingName::User => Ring::User,
            RingName::Kernel => Ring::Kernel,
        };
        let context = |name: &ContextName| match name {
            ContextName::Task => Context::Task,
            ContextName::Interrupt => Context::Interrupt,
        };
        Ok(Criteria {
            runs: self.runs.clone(),
            phases: self.phases.clone(),
            rings: self.rings.iter().map(ring).collect(),
            contexts: self.contexts.iter().map(context).collect(),
            processes: self.processes.clone(),
            cr3s: self.cr3s.clone(),
            modules: self.modules.clone(),
            functions: self.functions.clone(),
            sources: SourcePatterns::new(self.includes.clone(), self.excludes.clone())?,
        })
    }

    /// Opens the database, and warns of what the selected runs could not measure.
    pub(crate) fn select(&self, database: &DatabaseOptions) -> anyhow::Result<Selection> {
        let selection = Selection::new(Database::open(&database.db)?, self.criteria()?)?;
        selection.gaps().iter().for_each(|gap| crate::resources::warn(gap));
        Ok(selection)
    }
}

fn hexadecimal(text: &str) -> Result<u64, &'static str> {
    u64::from_str_radix(text.strip_prefix("0x").unwrap_or(text), 16)
        .map_err(|_| "expected a hexadecimal number, as `ringcov ps` shows it")
}

#[derive(clap::Args)]
#[command(next_help_heading = "Symbols")]
pub(crate) struct SymbolOptions {
    /// A folder to search for debug info, before /usr/lib/debug and DEBUGINFOD_URLS
    #[arg(long = "debug-dir", value_name = "DIR", value_parser = folder)]
    debug_dirs: Vec<PathBuf>,
    /// A folder with the files of the guest's disk, in which programs, debug info and sources are found
    #[arg(long = "sysroot", value_name = "DIR", value_parser = folder)]
    pub(crate) sysroots: Vec<PathBuf>,
    /// A folder to search for source files that are not where the debug info says
    #[arg(long = "source-dir", value_name = "DIR", value_parser = folder)]
    source_dirs: Vec<PathBuf>,
    /// Replace the leading folders FROM of source paths by TO
    #[arg(long = "path-map", value_name = "FROM=TO", value_parser = path_map)]
    path_maps: Vec<(PathBuf, PathBuf)>,
}

impl SymbolOptions {
    pub(crate) fn search(&self) -> SearchOptions {
        SearchOptions {
            debug_dirs: self.debug_dirs.clone(),
            sysroots: self.sysroots.clone(),
            source_dirs: self.source_dirs.clone(),
            path_maps: self.path_maps.clone(),
            debuginfod_urls: std::env::var("DEBUGINFOD_URLS").unwrap_or_default(),
            ..SearchOptions::default()
        }
    }
}

fn folder(text: &str) -> io::Result<PathBuf> {
    let path = std::path::absolute(text)?;
    if path.metadata()?.is_dir() { Ok(path) } else { Err(io::ErrorKind::NotADirectory.into()) }
}

fn path_map(text: &str) -> Result<(PathBuf, PathBuf), &'static str> {
    let (from, to) = text.split_once('=').ok_or("expected FROM=TO, such as /build/src=.")?;
    Ok((from.into(), to.into()))
}

#[derive(clap::Args)]
#[command(next_help_heading = "Tables")]
pub(crate) struct TableOptions {
    /// `table` is for people; the others are complete
    #[arg(long, default_value = "table")]
    format: FormatName,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FormatName {
    #[value(alias = "text")]
    Table,
    Csv,
    Jsonl,
}

impl TableOptions {
    pub(crate) fn format(&self) -> reports::Format {
        match self.format {
            FormatName::Table => reports::Format::Table,
            FormatName::Csv => reports::Format::Csv,
            FormatName::Jsonl => reports::Format::JsonLines,
        }
    }

    pub(crate) fn print(&self, table: &Table) -> Result<(), reports::Error> {
        table
            .write(self.format(), io::stdout().lock())
            .map_err(reports::Error::writing("standard output".as_ref()))
    }
}
