//! A campaign's plan: its command and long options, in TOML.
//!
//! As with `ringcov.toml`, what the command line lacks is added to it before it is parsed.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgMatches, Command};
use fault_inject::nearest;
use reports::text::printable;
use toml::{Spanned, Value};

use crate::config::{MOST_MEBIBYTES, line_at, option, parse, text_of, words_for};

/// An option on the command line replaces those of its group in the plan.
const RIVALS: [&[&str]; 3] =
    [&["count", "margin", "exhaustive", "faults"], &["target", "faults"], &["shard", "slurm"]];

/// Each key with its line and value, in the file's order.
fn read(path: &Path) -> anyhow::Result<Vec<(usize, String, Value)>> {
    let bytes = symbols::read_at_most(path, MOST_MEBIBYTES)
        .context("cannot read this plan (a command goes after --)")?;
    if bytes.starts_with(b"\x7fELF") {
        bail!("that is a program, and no plan: put -- before the command");
    }
    let text = text_of(&bytes).context("that is no plan (a command goes after --)")?;
    let table: BTreeMap<Spanned<String>, Value> = parse(&text)?;
    let describe = |(key, value): (Spanned<String>, _)| {
        (line_at(&text, key.span().start), key.into_inner().to_lowercase(), value)
    };
    let mut entries: Vec<_> = table.into_iter().map(describe).collect();
    entries.sort_by_key(|entry| entry.0);
    Ok(entries)
}

/// Does nothing unless `words` are those of a campaign with a plan.
pub(crate) fn add_plan(cli: &Command, words: &mut Vec<OsString>) -> anyhow::Result<()> {
    let Some(campaign) =
        cli.find_subcommand("campaign").filter(|_| words.get(1).is_some_and(|it| it == "campaign"))
    else {
        return Ok(());
    };
    let Ok(given) = campaign.clone().ignore_errors(true).try_get_matches_from(&words[1..]) else {
        return Ok(());
    };
    let Some(path) = given.get_one::<PathBuf>("plan") else { return Ok(()) };
    let mut add = || {
        for (line, key, value) in read(path)? {
            add_entry(campaign, &given, &key, &value, words).with_context(|| format!("line {line}"))?;
        }
        anyhow::Ok(())
    };
    add().map_err(|error| anyhow!("{}: {}", path.display(), printable(&format!("{error:#}"))))
}

fn add_entry(
    campaign: &Command,
    given: &ArgMatches,
    key: &str,
    value: &Value,
    words: &mut Vec<OsString>,
) -> anyhow::Result<()> {
    let is_given = |id: &str| given.value_source(id) == Some(ValueSource::CommandLine);
    if key == "command" {
        let command = command_words(value)
            .context("command takes its words as a list, such as [\"./my-test\", \"5\"]")?;
        if !is_given("command") {
            words.pop_if(|word| word == "--");
            words.extend(["--"].into_iter().chain(command).map(OsString::from));
        }
        return Ok(());
    }
    let Some(arg) = option(campaign, key) else {
        let shown =
            campaign.get_arguments().filter(|arg| !arg.is_hide_set()).filter_map(|arg| arg.get_long());
        let advice = if value.is_table() { ". A plan has no sections" } else { "" };
        bail!("{key} is no key of a plan{}{advice}", nearest(key, shown.chain(["command"])));
    };
    let added = words_for(arg, value)?;
    let alone = ["campaign"].into_iter().chain(added.iter().map(String::as_str)).chain(["--", "true"]);
    if let Err(error) = campaign.clone().try_get_matches_from(alone)
        && matches!(error.kind(), ErrorKind::ValueValidation | ErrorKind::InvalidValue)
    {
        let message = error.to_string();
        let lines: Vec<_> = message
            .trim_start_matches("error: ")
            .lines()
            .take_while(|it| !it.is_empty())
            .map(str::trim)
            .collect();
        bail!("{}", lines.join(" "));
    }
    let id = arg.get_id().as_str();
    let has_rival = RIVALS.iter().any(|group| group.contains(&id) && group.iter().any(|id| is_given(id)));
    if !is_given(id) && !has_rival {
        words.splice(2..2, added.into_iter().map(OsString::from));
    }
    Ok(())
}

/// A string will do if no shell is needed to split it.
fn command_words(value: &Value) -> Option<Vec<&str>> {
    match value {
        Value::Array(words) => words.iter().map(Value::as_str).collect(),
        Value::String(line) if !line.contains(|it| "'\"\\$`|&;<>()*?~".contains(it)) => {
            Some(line.split_whitespace().collect())
        }
        _ => None,
    }
}

/// Puts the plan's line before an error that starts with one of its options and values.
pub(super) fn locate(error: anyhow::Error, plan: Option<&Path>) -> anyhow::Error {
    let message = error.to_string();
    let is_meant = |key: &str, value: &Value| {
        let mut values = value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice)
            .iter()
            .filter_map(Value::as_str);
        values.any(|value| message.starts_with(&format!("--{key} {value}")))
    };
    let entry = plan.and_then(|path| {
        Some((path, read(path).ok()?.into_iter().find(|(_, key, value)| is_meant(key, value))?))
    });
    entry.map_or(error, |(path, (line, ..))| anyhow!("{}: line {line}: {message}", path.display()))
}
