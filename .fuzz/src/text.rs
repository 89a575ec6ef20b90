//! What people write: moments and faults, plans and files of options, and patches.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use clap::{Args, Command};
use fault_inject::campaign::{Aim, FaultList, Shard};
use fault_inject::{Action, At};

use crate::config::{self, ConfigOptions};
use crate::plan;

fn seeds(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().to_vec()).collect()
}

pub(crate) fn fault_seeds() -> Vec<Vec<u8>> {
    seeds(&[
        "at 1_200k",
        "at sum#3",
        "at src/main.c:12#2",
        "who src/main.c:12",
        "flip rax:7,8",
        "flip ymm3:255",
        "flip var:table[3].next:0",
        "set mem:0x1000=0xff",
        "stuck rax:7=1",
        "skip 2",
        "return -12",
        "target code",
        "shard 2/5",
        "faults at,flip,weight\n100,rax:7,2\n\"sum#3\",\"rbx:1,2\",0.5\n",
        "faults {\"at\": \"sum#3\", \"after\": 2, \"stuck\": \"rax:7=1\", \"for\": 100}\n",
    ])
}

/// An input is the name of an option, a space and its value.
pub(crate) fn accepts_faults(input: &[u8], _: &Path) -> bool {
    let text = String::from_utf8_lossy(input);
    let Some((option, value)) = text.split_once(' ') else { return false };
    match option {
        "at" => value.parse::<At>().is_ok(),
        "who" => value.parse::<reports::who::Place>().is_ok(),
        "target" => value.parse::<Aim>().is_ok(),
        "shard" => value.parse::<Shard>().is_ok(),
        "faults" => FaultList::parse("list", &input[option.len() + 1..]).is_ok(),
        _ => Action::named(option, value, None).is_some_and(|action| action.is_ok()),
    }
}

/// An option of each kind that a campaign has.
#[derive(Args)]
struct Campaign {
    plan: Option<PathBuf>,
    #[arg(long, value_parser = fault_inject::count)]
    count: Option<u64>,
    #[arg(long)]
    margin: Option<f64>,
    #[arg(long)]
    exhaustive: bool,
    #[arg(long)]
    target: Vec<Aim>,
    #[arg(long)]
    shard: Option<Shard>,
    #[arg(long)]
    faults: Option<PathBuf>,
    #[arg(long)]
    slurm: Option<u32>,
    #[command(flatten)]
    config: ConfigOptions,
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub(crate) fn plan_seeds() -> Vec<Vec<u8>> {
    seeds(&[
        "command = [\"./my-test\", \"5\"]\ncount = \"10k\"\ntarget = [\"code\", \"memory\"]\nshard = \"1/2\"\n",
        "\u{feff}# Everything\r\ncommand = 'true'\r\nexhaustive = true\r\nmargin = 0.5\r\nslurm = 0X10\r\n",
        "count = 5\n[campaign]\nmargin = 1e-2\n",
    ])
}

/// As a plan or as `ringcov.toml`.
pub(crate) fn accepts_plan(input: &[u8], folder: &Path) -> bool {
    let path = folder.join("plan.toml");
    fs::write(&path, input).unwrap();
    let cli = Command::new("ringcov").subcommand(Campaign::augment_args(Command::new("campaign")));
    let words = |start: &[&str]| start.iter().map(OsString::from).chain([path.clone().into()]).collect();
    let as_plan = plan::add_plan(&cli, &mut words(&["ringcov", "campaign"]));
    config::extend(&cli, &mut words(&["ringcov", "campaign", "--config"])).is_ok() || as_plan.is_ok()
}

pub(crate) fn patch_seeds() -> Vec<Vec<u8>> {
    seeds(&[
        "diff --git a/a.c b/b.c\nrename from a.c\nrename to b.c\n--- a/a.c\n+++ b/b.c\n@@ -1,2 +1,3 @@\n a\n-b\n+c\n+d\n",
        "--- /dev/null\n+++ \"b/\\303\\244.c\"\t2025-01-01\n@@ -0,0 +1 @@\n+a\n\\ No newline at end of file\n",
    ])
}

pub(crate) fn accepts_patch(input: &[u8], folder: &Path) -> bool {
    let path = folder.join("patch");
    fs::write(&path, input).unwrap();
    reports::Patch::read(&path).is_ok()
}
