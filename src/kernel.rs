//! `ringcov kernel list` and `ringcov kernel fetch`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use guest::kernels::{Cache, DebugRequest};
use reports::{Cell, Table};

use crate::options::DatabaseOptions;
use crate::progress::Progress;
use crate::resources::{say, warn};
use crate::selection::TableOptions;

/// List the kernels at hand, or fetch one ahead of time
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    List(List),
    Fetch(Fetch),
}

/// List the kernels in the cache and in /boot
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ringcov kernel list\n  ringcov kernel list --format jsonl")]
struct List {
    #[command(flatten)]
    table: TableOptions,
    #[command(flatten)]
    database: DatabaseOptions,
}

/// Fetch a kernel with its debug info and sources, so that runs and reports work offline
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
struct Fetch {
    /// A package's name, or the file of a Debian kernel [default: the kernel that `run` boots]
    kernel: Option<PathBuf>,
    /// The same, as `run` spells it
    #[arg(long = "kernel", value_name = "KERNEL", conflicts_with = "kernel")]
    kernel_option: Option<PathBuf>,
    /// Move on to the newest version that apt offers
    #[arg(long, conflicts_with = "offline")]
    update: bool,
    /// Leave debug info and sources until a report needs them
    #[arg(long)]
    image_only: bool,
    /// Print no progress and no result
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    database: DatabaseOptions,
}

const EXAMPLES: &str = "\
Examples:
  ringcov kernel fetch
  ringcov kernel fetch --update
  ringcov kernel fetch linux-image-amd64 --image-only";

pub(crate) fn main(args: Args) -> anyhow::Result<ExitCode> {
    match args.action {
        Action::List(args) => list(&args)?,
        Action::Fetch(args) => fetch(&args)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn list(args: &List) -> anyhow::Result<()> {
    let kernels = Cache::open(args.database.offline)?.known_kernels(&mut Progress::new(false).steps());
    if kernels.is_empty() {
        say("there is no kernel yet; `ringcov kernel fetch` gets one, and so does the first run");
    }
    let mut table = Table::new(&["release", "default", "packages", "debug_info", "sources", "path"]);
    for kernel in kernels {
        table.push([
            Cell::text(kernel.release),
            Cell::Flag(kernel.is_default),
            Cell::Words(kernel.names),
            Cell::Flag(kernel.has_debug_info),
            Cell::Flag(kernel.has_sources),
            Cell::text(kernel.path.to_string_lossy()),
        ]);
    }
    Ok(args.table.print(&table)?)
}

fn fetch(args: &Fetch) -> anyhow::Result<()> {
    let cache = Cache::open(args.database.offline)?;
    let choice = args.kernel.as_deref().or(args.kernel_option.as_deref());
    let mut progress = Progress::new(args.quiet).steps();
    if args.update {
        cache.update(choice, &mut progress)?;
    }
    let kernel = cache.kernel(choice, None, &mut progress)?;
    let (modules, release) = (kernel.boot_modules(), kernel.image().release());
    let names: Vec<_> = modules.iter().flatten().map(|module| &*module.name).collect();
    let on_disk = DebugRequest::on_disk(kernel.path(), kernel.image());
    let request = DebugRequest { modules: &names, download: !args.image_only, ..on_disk };
    let found = cache.debug_info(&request, &mut progress);
    drop(progress);

    if let Err(error) = &modules {
        warn(&error.to_string());
    }
    let is_complete = !found.files.is_empty() && found.source_dir.is_some();
    if !is_complete && !args.image_only && !found.warnings.is_empty() {
        bail!("{}", found.warnings.join("; "));
    }
    found.warnings.iter().for_each(|warning| warn(warning));
    if !args.quiet {
        let extent = match (found.files.is_empty(), is_complete) {
            (true, _) => "without debug info",
            (false, false) => "with debug info but no sources",
            (false, true) => "with debug info and sources",
        };
        say(&format!("Linux {release} is at {}, {extent}", kernel.path().display()));
    }
    Ok(())
}
