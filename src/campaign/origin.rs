//! Whether a campaign begins anew or goes on, and with which fault-free run.

use std::path::{Path, PathBuf};

use anyhow::bail;
use fault_inject::campaign::{FaultFree, Ledger, Request, Results, Shard, Store, read_rows};

use super::args::Args;
use crate::resources::warn;

/// What the database has for one command line.
pub(super) struct Origin<'a> {
    pub(super) store: &'a Store,
    /// See [`Design::key`](fault_inject::campaign::Design::key).
    pub(super) key: String,
    pub(super) shard: Shard,
}

impl Origin<'_> {
    pub(super) fn results(&self, args: &Args) -> PathBuf {
        args.results.clone().unwrap_or_else(|| self.store.path(&self.key, "jsonl"))
    }

    /// The run to go on with. If there is none, the earlier results are to be dropped.
    pub(super) fn earlier_run(
        &self,
        args: &Args,
        results: &Results,
        request: &Request,
    ) -> anyhow::Result<Option<FaultFree>> {
        if args.restart {
            return Ok(None);
        }
        let ledger = self.store.ledger(&self.key);
        let has_finished = ledger.as_ref().is_some_and(|it| it.finished.contains(&self.shard.to_string()));
        let mut of_rows = None;
        if let Some(path) = results.path() {
            read_rows(path, 0, |row| {
                of_rows.get_or_insert(row.fault_free);
                Ok(())
            })?;
        }
        // A shard joins the others, and a campaign that was killed before its first row has only its empty file.
        let joins = !has_finished && (self.shard != Shard::WHOLE || results.path().is_some_and(Path::exists));
        let Some(id) = of_rows.or(ledger.filter(|_| joins).map(|it| it.fault_free)) else { return Ok(None) };
        let saved = self.store.load(&id)?;
        if let Some(option) = request.differences(&saved.request).first() {
            let path = self.results(args);
            bail!(
                "{} is of a campaign with another {option}; give --results another file, or begin anew with --restart",
                path.display()
            );
        }
        if let [first, others @ ..] = &saved.changed_files()[..] {
            // Nobody named these results, and they are complete: the user has rebuilt, and wants new ones.
            if has_finished && args.results.is_none() {
                return Ok(None);
            }
            let more =
                if others.is_empty() { "has".to_owned() } else { format!("and {} more have", others.len()) };
            warn(&format!(
                "{} {more} changed since this campaign began. The results are for the files as they were; --restart begins anew",
                first.display()
            ));
        }
        Ok(Some(saved))
    }

    /// Call it with the store's lock held.
    pub(super) fn begin(&self, fault_free: &str) -> anyhow::Result<()> {
        Ok(self.store.put_ledger(&self.key, &Ledger::new(fault_free))?)
    }

    pub(super) fn mark(&self, fault_free: &str, has_finished: bool) -> anyhow::Result<()> {
        let _lock = self.store.lock()?;
        let Some(mut ledger) = self.store.ledger(&self.key).filter(|it| it.fault_free == fault_free) else {
            return Ok(());
        };
        ledger.finished.retain(|shard| *shard != self.shard.to_string());
        ledger.finished.extend(has_finished.then(|| self.shard.to_string()));
        if has_finished && self.shard == Shard::WHOLE {
            self.store.seal_rows(&self.key, &mut ledger);
        }
        Ok(self.store.put_ledger(&self.key, &ledger)?)
    }
}
