//! `ringcov.toml`: a project's usual options.
//!
//! Its keys are the long options. Those that the command line lacks are added to it before it is parsed,
//! so every option works in the file, with the same checks, without being declared twice.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, Command};
use reports::text::printable;
use serde::de::DeserializeOwned;
use toml::{Table, Value};

/// Of a file of options.
pub(crate) const MOST_MEBIBYTES: u64 = 16;
const DEFAULT_FILE: &str = "ringcov.toml";
/// A file that came with a checkout must not let the guest write to the host or widen what an image opens, run a command there or drop results.
const COMMAND_LINE_ONLY: [&str; 10] =
    ["write", "backing-dir", "classify", "slurm", "sbatch", "restart", "gdb", "config", "no-config", "help"];

#[derive(clap::Args)]
#[group(id = "configuration")]
pub(crate) struct ConfigOptions {
    /// Take the usual options from this file [default: ringcov.toml, if there is one]
    #[arg(long, value_name = "FILE", help_heading = "Configuration")]
    config: Option<PathBuf>,
    /// Read no ringcov.toml
    #[arg(long, conflicts_with = "config", help_heading = "Configuration")]
    no_config: bool,
}

/// Adds the file's options to `words`, and returns a line that says which, if any.
pub(crate) fn extend(cli: &Command, words: &mut Vec<OsString>) -> anyhow::Result<Option<String>> {
    let Ok(matches) = cli.clone().ignore_errors(true).try_get_matches_from(&*words) else { return Ok(None) };
    let (mut command, mut given, mut names) = (cli, &matches, Vec::new());
    while let Some((name, inner)) = given.subcommand() {
        let Some(subcommand) = command.find_subcommand(name) else { return Ok(None) };
        (command, given) = (subcommand, inner);
        names.push(name);
    }
    let is_given = |arg: &Arg| given.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine);
    if option(command, "no-config").is_none_or(is_given) {
        return Ok(None);
    }
    let named = given.get_one::<PathBuf>("config");
    let path = named.map_or(Path::new(DEFAULT_FILE), PathBuf::as_path);
    let bytes = match symbols::read_at_most(path, MOST_MEBIBYTES) {
        Err(error) if error.kind() == ErrorKind::NotFound && named.is_none() => return Ok(None),
        result => result.with_context(|| format!("cannot read {}", path.display()))?,
    };

    let read = || {
        let file: Table = parse(&text_of(&bytes)?)?;
        check(&file, cli, "")?;
        // What a command's own table says replaces what stands above it.
        let tables = names.iter().scan(&file, |table, name| {
            *table = table.get(*name)?.as_table()?;
            Some(*table)
        });
        let mut added = Vec::<(&Arg, Vec<String>)>::new();
        for (key, value) in [&file].into_iter().chain(tables).flatten().filter(|(_, it)| !it.is_table()) {
            if let Some(arg) = option(command, key).filter(|arg| !is_given(arg)) {
                added.retain(|(earlier, _)| earlier.get_id() != arg.get_id());
                added.push((arg, words_for(arg, value)?));
            }
        }
        anyhow::Ok(added.into_iter().flat_map(|(_, words)| words).collect::<Vec<_>>())
    };
    let added = read().map_err(|error| anyhow!("{}: {}", path.display(), printable(&error.to_string())))?;
    let position = names.len() + 1;
    words.splice(position..position, added.iter().map(OsString::from));
    Ok((!added.is_empty()).then(|| format!("{} added {}", path.display(), added.join(" "))))
}

pub(crate) fn text_of(bytes: &[u8]) -> anyhow::Result<String> {
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.context("it is not UTF-8: save it in that encoding")?.trim_start_matches('\u{feff}');
    // TOML has only `0x`.
    let mend = |line: &str| match line
        .split_once('=')
        .map(|(key, value)| (key, value.trim_start().strip_prefix("0X")))
    {
        Some((key, Some(digits))) => format!("{key}= 0x{digits}"),
        _ => line.to_owned(),
    };
    Ok(text.split_inclusive('\n').map(mend).collect())
}

pub(crate) fn parse<T: DeserializeOwned>(text: &str) -> anyhow::Result<T> {
    toml::from_str(text).map_err(|error| {
        anyhow!("line {}: {}", line_at(text, error.span().map_or(0, |span| span.start)), error.message())
    })
}

pub(crate) fn line_at(text: &str, offset: usize) -> usize {
    text.as_bytes()[..offset.min(text.len())].split(|&byte| byte == b'\n').count()
}

/// Refuses what no command under `command` would use, so that a mistyped key is never ignored.
fn check(table: &Table, command: &Command, section: &str) -> anyhow::Result<()> {
    for (key, value) in table {
        if let Value::Table(inner) = value {
            let section = format!("{section}{key}");
            let subcommand = command.find_subcommand(key).filter(|it| has_option(it, "config"));
            let subcommand =
                subcommand.with_context(|| format!("[{section}] is no command that reads it"))?;
            check(inner, subcommand, &format!("{section}."))?;
        } else if COMMAND_LINE_ONLY.contains(&&*key.replace('_', "-")) {
            bail!("--{key} can be given only on the command line");
        } else if !has_option(command, key) {
            bail!("{section}{key} is no option: keys are the long options that --help lists");
        }
    }
    Ok(())
}

fn has_option(command: &Command, key: &str) -> bool {
    option(command, key).is_some() || command.get_subcommands().any(|inner| has_option(inner, key))
}

pub(crate) fn option<'a>(command: &'a Command, key: &str) -> Option<&'a Arg> {
    let name = key.replace('_', "-");
    command.get_arguments().find(|arg| arg.get_long() == Some(&name))
}

pub(crate) fn words_for(arg: &Arg, value: &Value) -> anyhow::Result<Vec<String>> {
    let name = arg.get_long().unwrap_or_default();
    let word = |value: &Value| match value {
        Value::String(text) => Ok(format!("--{name}={text}")),
        Value::Integer(number) => Ok(format!("--{name}={number}")),
        Value::Float(number) => Ok(format!("--{name}={number}")),
        Value::Datetime(time) => Ok(format!("--{name}={time}")),
        _ => Err(anyhow!("{name} takes a string or a number")),
    };
    match (arg.get_action(), value) {
        (ArgAction::SetTrue, &Value::Boolean(is_set)) => {
            Ok(Vec::from_iter(is_set.then(|| format!("--{name}"))))
        }
        (ArgAction::SetTrue, _) => bail!("{name} takes true or false"),
        (ArgAction::Append, Value::Array(values)) => values.iter().map(word).collect(),
        _ => Ok(vec![word(value)?]),
    }
}
