//! The files and folders that a report can be written to.

use std::path::{Path, PathBuf};

use anyhow::bail;
use reports::formats::{callgrind, cobertura, drcov, json};
use reports::{Error, Notice, Purpose, Report, Resources};

use crate::files::write_file;

#[derive(clap::Args)]
#[command(next_help_heading = "Reports")]
pub(super) struct Outputs {
    /// Write a report for a browser into this folder
    #[arg(long, value_name = "DIR")]
    html: Option<PathBuf>,
    /// Open that report in a browser
    #[arg(long, requires = "html")]
    pub(super) open: bool,
    /// Write an lcov tracefile
    #[arg(long, value_name = "FILE")]
    lcov: Option<PathBuf>,
    /// Write Cobertura XML, as GitLab and Jenkins read it
    #[arg(long, value_name = "FILE")]
    cobertura: Option<PathBuf>,
    /// Write all lines, functions, branches and totals as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write a profile for KCachegrind or callgrind_annotate, with calls if the run is recorded
    #[arg(long, value_name = "FILE")]
    pub(super) callgrind: Option<PathBuf>,
    /// Write a drcov log for each module into this folder, for a disassembler
    #[arg(long, value_name = "DIR")]
    drcov: Option<PathBuf>,
}

impl Outputs {
    pub(super) fn paths(&self) -> Vec<&Path> {
        let files = self.files().map(|(_, path)| path);
        self.html.as_deref().into_iter().chain(files).chain(self.drcov.as_deref()).collect()
    }

    fn files(&self) -> impl Iterator<Item = (&'static str, &Path)> {
        let Self { lcov, cobertura, json, callgrind, .. } = self;
        let all = [("lcov", lcov), ("cobertura", cobertura), ("json", json), ("callgrind", callgrind)];
        all.into_iter().filter_map(|(option, path)| Some((option, path.as_deref()?)))
    }

    /// drcov alone has no use for sources.
    pub(super) fn purpose(&self) -> Purpose {
        if self.html.is_some() || self.files().next().is_some() { Purpose::Sources } else { Purpose::Summary }
    }

    pub(super) fn check(&self) -> anyhow::Result<()> {
        self.html.as_deref().map_or(Ok(()), reports::html::check_folder)?;
        for (option, path) in self.files() {
            if path.is_dir() {
                bail!("--{option} {} is a folder: name a file", path.display());
            } else if let Some((other, _)) = self.files().find(|&(other, it)| other != option && it == path) {
                bail!("--{option} and --{other} both name {}: give each its own file", path.display());
            }
        }
        let places =
            self.files().map(|(_, path)| (path, 1)).chain(self.drcov.as_deref().map(|path| (path, 0)));
        for (path, own_names) in places {
            let nearest = path.ancestors().skip(own_names).find(|above| above.exists());
            if let Some(file) = nearest.filter(|above| !above.is_dir()) {
                bail!("cannot write {}, as {} is not a folder", path.display(), file.display());
            }
        }
        Ok(())
    }

    /// `name` is the runs'. Returns the path of the HTML page.
    pub(super) fn write(
        &self,
        report: &Report,
        name: &str,
        calls: &[callgrind::Call],
        resources: &Resources,
    ) -> Result<Option<PathBuf>, Error> {
        (resources.notify)(Notice::Step("Writing reports"));
        if let Some(path) = &self.lcov {
            let cache = resources.search.cache_dir.as_deref();
            let notices = write_file(path, |out| reports::lcov::write(&report.coverage, name, cache, out))?;
            notices.into_iter().for_each(resources.notify);
        }
        if let Some(path) = &self.cobertura {
            write_file(path, |out| cobertura::write(report, out))?;
            if path.metadata().is_ok_and(|file| file.len() > 10 << 20) {
                let advice =
                    "GitLab reads at most 10 MiB of Cobertura: narrow it with --module or --include.";
                (resources.notify)(Notice::Advice(advice.to_owned()));
            }
        }
        if let Some(path) = &self.json {
            write_file(path, |out| json::write(report, out))?;
        }
        if let Some(path) = &self.callgrind {
            write_file(path, |out| callgrind::write(report, calls, out))?;
        }
        if let Some(folder) = &self.drcov {
            drcov::write(report, folder)?;
        }
        self.html.as_ref().map(|folder| reports::html::write(report, folder)).transpose()
    }
}
