//! What `--run` means.

use coverage_db::{CatalogueEntry, Database, RunNumber};

use crate::Error;
use crate::text::{printable, shell_line};

/// Ascending. Only a name needs the catalogue.
pub fn choose(database: &Database, wanted: &[String]) -> Result<Vec<RunNumber>, Error> {
    let all = database.run_numbers()?;
    let latest = *all.last().ok_or_else(|| Error::NoRuns(database.folder().to_owned()))?;
    let mut chosen = if wanted.is_empty() { vec![latest] } else { Vec::new() };
    let mut catalogue = Vec::new();
    for word in wanted {
        if word == "all" {
            chosen.extend(&all);
        } else if let Some(number) = word.parse().ok().map(RunNumber).filter(|number| all.contains(number)) {
            chosen.push(number);
        } else {
            if catalogue.is_empty() {
                catalogue = database.catalogue()?;
            }
            let has_name = |entry: &&CatalogueEntry| {
                entry.info.as_ref().is_ok_and(|info| info.name.as_ref() == Some(word))
            };
            let unknown = || {
                Error::unknown(
                    &format!("run {}", printable(word)),
                    word,
                    "runs",
                    catalogue.iter().map(describe),
                )
            };
            chosen.push(catalogue.iter().rfind(has_name).ok_or_else(unknown)?.number);
        }
    }
    chosen.sort();
    chosen.dedup();
    Ok(chosen)
}

fn describe(entry: &CatalogueEntry) -> String {
    match &entry.info {
        Ok(info) => {
            let name = info.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
            let what =
                if info.command.is_empty() { info.kernel.release.clone() } else { shell_line(&info.command) };
            format!("{}{name}: {what:.80}", entry.number)
        }
        Err(error) => format!("{}: {error}", entry.number),
    }
}
