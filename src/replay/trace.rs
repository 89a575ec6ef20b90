//! `ringcov trace`.

use std::io::{self, IsTerminal};
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::process::ExitCode;

use ::replay::trace::{self, Destination, Estimate, EventKind, Field, Format, Request, SizeCheck};
use anyhow::bail;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::HumanBytes;
use reports::text::grouped;

use super::Source;
use super::stage::{AccessOptions, WindowOptions};
use crate::progress::Progress;
use crate::resources::{say, with_resources};
use crate::run::values;
use crate::selection::SymbolOptions;

/// The size of a trace that is larger is said first.
const LARGE: u64 = 1 << 30;

const EXAMPLES: &str = "\
Examples:
  ringcov run --record -- ./my-test; ringcov trace --from main --ring user | less
  ringcov trace -e syscall,process
  ringcov trace -e mem --variable config.limit
  ringcov trace -e branch --module ./my-test --format jsonl -F n,address,target,taken
  ringcov trace --every 10007 --ring user --format perf -o perf.data
  ringcov trace -e call,syscall --to 50_000_000 --format perfetto -o calls.pftrace";

/// List the instructions, branches, calls, memory accesses or system calls of a recorded run
#[derive(clap::Args)]
#[group(id = "trace")]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Which events [default: insn; for Perfetto call,syscall,process]
    #[arg(long, short, value_name = "EVENT,…", value_delimiter = ',', value_parser = one_of(EventKind::ALL, EventKind::name))]
    events: Vec<EventKind>,
    /// Only every Nth insn, branch and mem event; an instruction then comes with the last 32 branches
    #[arg(long, value_name = "N", value_parser = positive)]
    every: Option<NonZeroU64>,
    /// The fields of text, jsonl and csv, such as n,function,line [default: nearly all]
    #[arg(long, short = 'F', value_name = "FIELD,…", value_delimiter = ',')]
    fields: Option<Vec<Field>>,
    /// What to write
    #[arg(long, default_value = "text", value_parser = one_of(Format::ALL, Format::name))]
    format: Format,
    /// Write to this file, and not to standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Start even if the trace is expected to be larger than the free space
    #[arg(long)]
    force: bool,
    /// Print no progress, advice or summary
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    window: WindowOptions,
    #[command(flatten)]
    accesses: AccessOptions,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    symbols: SymbolOptions,
}

fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    all: [T; N],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    let find = move |text: String| all.into_iter().find(|&it| name(it) == text).expect("it is one of them");
    PossibleValuesParser::new(all.map(name)).map(find)
}

pub(crate) fn positive(text: &str) -> Result<NonZeroU64, &'static str> {
    values::count(text)
        .ok()
        .and_then(|count| count.try_into().ok())
        .ok_or("give a number above 0, such as 1000 or 1M")
}

pub(crate) fn main(args: Args) -> anyhow::Result<ExitCode> {
    let mut events = if args.events.is_empty() { args.format.usual_events() } else { args.events.clone() };
    events.sort_by_key(|&kind| kind as u8);
    events.dedup();
    let (every, filter) = (args.every.map(NonZeroU64::get), args.accesses.filter());
    let (fields, format) = (args.fields.clone(), args.format);
    let mut request = Request { events, every, filter, fields, format, size_check: None };
    request.check()?;
    let path = args.output.clone().filter(|path| path.as_os_str() != "-");
    match &path {
        None if args.format.is_binary() && io::stdout().is_terminal() => {
            bail!("--format {} is not text: give -o FILE", args.format)
        }
        Some(path) if path.is_dir() => bail!("-o {} is a folder: name a file", path.display()),
        _ => {}
    }
    let destination = path.clone().map_or(Destination::StandardOutput, Destination::File);
    // Nothing tells what a filter leaves.
    let may_refuse = !args.force && request.filter.is_empty();
    request.size_check = destination.room().map(|room| size_check(room, may_refuse));

    let progress = Progress::new(args.quiet);
    let opened = args.source.open(progress)?;
    // A bar would be drawn among the lines, also through a pager.
    let is_file = destination.room().is_some();
    let bar = Progress::new(args.quiet || !is_file);
    let written = with_resources(&args.symbols, &args.source.database, progress, |resources| {
        opened.on_stage(&args.window, resources, (bar, is_file), |stage| {
            Ok(trace::write(stage, &request, destination.clone())?)
        })
    })?;
    if let Some(path) = path.filter(|_| !args.quiet) {
        say(&format!(
            "wrote {}: {} events, {}",
            path.display(),
            grouped(written.events),
            HumanBytes(written.bytes)
        ));
    }
    Ok(ExitCode::SUCCESS)
}

fn size_check(room: u64, may_refuse: bool) -> Box<SizeCheck> {
    Box::new(move |&Estimate { events, bytes, is_upper_bound }| {
        let about = if is_upper_bound { "up to about" } else { "about" };
        let expected = format!(
            "expect {about} {} events in {}, where {} are free",
            grouped(events),
            HumanBytes(bytes),
            HumanBytes(room)
        );
        if bytes > room && may_refuse {
            return Err(format!(
                "{expected}: select less, give --from and --to, --every or -F, or start anyway with --force"
            ));
        } else if bytes > LARGE.min(room / 2) {
            say(&expected);
        }
        Ok(())
    })
}
