//! `ringcov profile`.

use std::io::{self, Write};
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use ::replay::Stage;
use ::replay::profile::{self as replayed, CallGraph, Geometry, Model};
use anyhow::bail;
use reports::profile::{Key, profile};
use reports::{Format, Table};

use crate::files::write_file;
use crate::progress::Progress;
use crate::replay::Source;
use crate::replay::stage::{AccessOptions, WindowOptions};
use crate::replay::trace::positive;
use crate::resources::{say, with_resources};
use crate::selection::{SymbolOptions, TableOptions};

/// Show where the executed instructions went; for a recorded run also its calls, memory and modelled time
#[derive(clap::Args)]
#[group(id = "profile")]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// What each row is; the last four count the accesses of a recorded run [default: function]
    #[arg(long, value_name = "KEY")]
    by: Option<KeyName>,
    /// How many rows the `table` format shows
    #[arg(long, value_name = "N", default_value_t = 30)]
    top: usize,
    /// Count each function with all that it calls
    #[arg(long, conflicts_with = "model", help_heading = RECORDED)]
    inclusive: bool,
    /// Write a flame graph of the instructions, as SVG
    #[arg(long, value_name = "FILE", help_heading = RECORDED)]
    flamegraph: Option<PathBuf>,
    /// Write a heat map of address against time, as HTML
    #[arg(long, value_name = "FILE", help_heading = RECORDED)]
    heatmap: Option<PathBuf>,
    /// The instructions in a row of `--by time`
    #[arg(long, value_name = "N", value_parser = positive, help_heading = RECORDED)]
    interval: Option<NonZeroU64>,
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    window: WindowOptions,
    #[command(flatten)]
    accesses: AccessOptions,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    symbols: SymbolOptions,
    #[command(flatten)]
    table: TableOptions,
}

const RECORDED: &str = "For a run made with --record";

const EXAMPLES: &str = "\
Examples:
  ringcov profile --by function --ring kernel
  ringcov profile --by line --module ./my-test
  ringcov profile --by instruction --function main --format csv
  ringcov profile --inclusive --flamegraph flames.svg
  ringcov profile --model --by line --module ./my-test --d1 48K,12,64
  ringcov profile --by mapping --heatmap memory.html";

#[derive(clap::Args)]
#[command(next_help_heading = "Model of a CPU, for a run made with --record")]
struct ModelOptions {
    /// Add modelled misses of caches, TLBs and branch prediction, and cycles
    #[arg(long)]
    model: bool,
    /// The first-level instruction cache
    #[arg(long, value_name = CACHE, default_value = "32K,8,64", value_parser = Geometry::of_cache, requires = "model")]
    i1: Geometry,
    /// The first-level data cache
    #[arg(long, value_name = CACHE, default_value = "32K,8,64", value_parser = Geometry::of_cache, requires = "model")]
    d1: Geometry,
    /// The last-level cache
    #[arg(long, value_name = CACHE, default_value = "8M,16,64", value_parser = Geometry::of_cache, requires = "model")]
    ll: Geometry,
    /// The instruction TLB
    #[arg(long, value_name = TLB, default_value = "256,8", value_parser = Geometry::of_tlb, requires = "model")]
    itlb: Geometry,
    /// The data TLB
    #[arg(long, value_name = TLB, default_value = "1536,12", value_parser = Geometry::of_tlb, requires = "model")]
    dtlb: Geometry,
    /// Also run the processes, rings and contexts outside the selection through the model
    #[arg(long, requires = "model")]
    whole_system: bool,
}

const CACHE: &str = "SIZE,WAYS,LINE";
const TLB: &str = "ENTRIES,WAYS";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum KeyName {
    Instruction,
    Block,
    Line,
    Function,
    Module,
    Process,
    Phase,
    Ring,
    Variable,
    Page,
    Mapping,
    Time,
}

impl KeyName {
    /// For the database, and for a replay.
    fn keys(self) -> (Option<Key>, Option<replayed::Key>) {
        use replayed::Key::*;
        match self {
            Self::Instruction => (Some(Key::Instruction), Some(Instruction)),
            Self::Block => (Some(Key::Block), None),
            Self::Line => (Some(Key::Line), Some(Line)),
            Self::Function => (Some(Key::Function), Some(Function)),
            Self::Module => (Some(Key::Module), Some(Module)),
            Self::Process => (Some(Key::Process), Some(Process)),
            Self::Phase => (Some(Key::Phase), Some(Phase)),
            Self::Ring => (Some(Key::Ring), Some(Ring)),
            Self::Variable => (None, Some(Variable)),
            Self::Page => (None, Some(Page)),
            Self::Mapping => (None, Some(Mapping)),
            Self::Time => (None, Some(Time)),
        }
    }
}

pub(crate) fn main(args: Args) -> anyhow::Result<ExitCode> {
    let by = args.by.unwrap_or(KeyName::Function);
    let ((stored, replayed), has_pictures) = (by.keys(), args.flamegraph.is_some() || args.heatmap.is_some());
    if args.inclusive && by != KeyName::Function {
        bail!("--inclusive counts functions: leave out --by");
    } else if args.interval.is_some() && by != KeyName::Time {
        bail!("--interval is for --by time");
    } else if !args.accesses.filter().is_empty()
        && stored.is_some()
        && (args.heatmap.is_none() || args.by.is_some())
    {
        bail!("--address and --variable are for --heatmap, and for --by variable, page, mapping or time");
    }
    let (database, progress) = (&args.source.database, Progress::new(false));
    let needs_replay = has_pictures || args.inclusive || args.model.model || args.window.is_given();
    let table = match (stored.filter(|_| !needs_replay), replayed) {
        (Some(key), _) => {
            let selection = args.source.selection.select(database)?;
            Some(with_resources(&args.symbols, database, progress, |resources| {
                Ok(profile(&selection, key, resources)?)
            })?)
        }
        (None, None) => bail!("blocks are counted only from the database: use --by instruction"),
        (None, Some(key)) => {
            let opened = args.source.open(progress)?;
            let key = Some(key)
                .filter(|_| !has_pictures || args.by.is_some() || args.inclusive || args.model.model);
            with_resources(&args.symbols, database, progress, |resources| {
                opened.on_stage(&args.window, resources, (progress, false), |stage| args.replay(stage, key))
            })?
        }
    };
    for path in [&args.flamegraph, &args.heatmap].into_iter().flatten() {
        say(&format!("wrote {}", path.display()));
    }
    table.map_or(Ok(()), |table| args.table.print(&table.with_top(args.top)))?;
    if let Some(model) = args.model.model().filter(|_| args.table.format() == Format::Table) {
        writeln!(io::stdout(), "~ marks cycles and misses that are modelled, not measured: {model}")?;
    }
    Ok(ExitCode::SUCCESS)
}

impl ModelOptions {
    fn model(&self) -> Option<Model> {
        let &Self { model, i1, d1, ll, itlb, dtlb, whole_system } = self;
        model.then_some(Model { i1, d1, ll, itlb, dtlb, has_whole_system: whole_system })
    }
}

impl Args {
    /// Writes the pictures, and returns the table if there is a key.
    fn replay(&self, stage: &Stage, key: Option<replayed::Key>) -> anyhow::Result<Option<Table>> {
        let save = |path: &Path, text: String| write_file(path, |out| out.write_all(text.as_bytes()));
        let (graph, filter) = (
            (self.inclusive || self.flamegraph.is_some()).then(|| CallGraph::new(stage)).transpose()?,
            self.accesses.filter(),
        );
        if let (Some(path), Some(graph)) = (&self.flamegraph, &graph) {
            save(path, graph.flame_graph())?;
        }
        if let Some(path) = &self.heatmap {
            save(path, replayed::heat_map(stage, &filter)?)?;
        }
        if self.inclusive {
            return Ok(graph.map(|graph| graph.table()));
        }
        let (model, interval, is_for_people) =
            (self.model.model(), self.interval.map(NonZeroU64::get), self.table.format() == Format::Table);
        Ok(key
            .map(|key| {
                replayed::table(stage, &replayed::Request { key, model, filter, interval, is_for_people })
            })
            .transpose()?)
    }
}
