//! Options that several commands share.

use std::path::PathBuf;

#[derive(clap::Args)]
#[command(next_help_heading = "Database")]
pub(crate) struct DatabaseOptions {
    /// The folder that holds the runs
    #[arg(long, value_name = "DIR", default_value = ".ringcov")]
    pub(crate) db: PathBuf,
    /// Download nothing
    #[arg(long)]
    pub(crate) offline: bool,
    #[command(flatten)]
    _config: crate::config::ConfigOptions,
}
