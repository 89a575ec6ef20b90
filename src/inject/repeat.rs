//! Repeating one experiment of a campaign.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use clap::{Args as _, Command, FromArgMatches};
use fault_inject::campaign::{FaultFree, Request, Store, read_rows};
use guest::kernels::Cache;

use super::faults::FaultOptions;
use crate::run::{self, GuestOptions, values};

#[derive(clap::Args)]
#[command(next_help_heading = "Repeating an experiment, with the command, options and files of its campaign")]
pub(super) struct RepeatOptions {
    /// The results of a campaign
    #[arg(long, value_name = "FILE", requires = "experiment")]
    results: Option<PathBuf>,
    /// The number of one of its rows
    #[arg(long, value_name = "N", requires = "results", conflicts_with = "write", value_parser = values::count)]
    experiment: Option<u64>,
}

impl RepeatOptions {
    /// If an experiment is named, puts its fault into `faults` and returns its fault-free run.
    pub(super) fn look_up(
        &self,
        args: &run::Args,
        faults: &mut FaultOptions,
    ) -> anyhow::Result<Option<FaultFree>> {
        let Some((path, experiment)) = self.results.as_deref().zip(self.experiment) else { return Ok(None) };
        path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
        let (mut found, mut last) = (None, 0);
        read_rows(path, 0, |row| {
            last = last.max(row.experiment);
            found = found.take().or(Some(row).filter(|row| row.experiment == experiment));
            Ok(())
        })?;
        let row = found.with_context(|| {
            format!("{} has no experiment {experiment}; its last is {last}", path.display())
        })?;
        faults.0 = row.fault.options();

        let beside = Store::in_database(&path.parent().unwrap_or(Path::new("")).join(&args.database.db));
        let store = Some(beside).filter(|it| it.has(&row.fault_free));
        let saved = store.unwrap_or_else(|| Store::in_database(&args.database.db)).load(&row.fault_free)?;

        let cache = Cache::open(args.database.offline)?;
        let nothing = GuestOptions::augment_args(Command::new("")).get_matches_from([""]);
        let nothing = GuestOptions::from_arg_matches(&nothing)?;
        let typed = Request::of(&args.session_options(&cache));
        let given =
            typed.differences(&Request::of(&nothing.session_options(&[], &cache, std::iter::empty())));
        if let Some(option) = typed.differences(&saved.request).into_iter().find(|it| given.contains(it)) {
            bail!("the campaign had another {option}; leave that out to repeat its experiment");
        }
        Ok(Some(saved))
    }
}
