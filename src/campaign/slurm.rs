//! `--slurm`: the shards as the tasks of a job array.
//!
//! Each task runs this very command line, and writes a file of its own in a folder of the database, which
//! the nodes must share. Its rows say whether a shard is done, so no accounting server is needed.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use fault_inject::campaign::{Campaign, Progress, Shard, Tally};

use super::args::Args;
use crate::resources::say;

const EXPERIMENTS_PER_TASK: u64 = 500;
/// It gives up after this many arrays in a row have brought no row.
const MOST_FRUITLESS_TRIES: u32 = 3;
const TICK: Duration = Duration::from_millis(200);
/// A cluster's controller should not be asked more often than it needs to be.
const LONGEST_POLL_INTERVAL: Duration = Duration::from_secs(30);

/// What the tasks are given, and what they leave.
pub(super) struct TaskFolder(pub(super) PathBuf);

impl TaskFolder {
    fn read(&self, name: &str) -> anyhow::Result<Vec<u8>> {
        let path = self.0.join(name);
        fs::read(&path)
            .with_context(|| format!("cannot read {}; the nodes must share the database", path.display()))
    }

    pub(super) fn list(&self) -> anyhow::Result<Vec<u8>> {
        self.read("faults")
    }

    pub(super) fn fault_free(&self) -> anyhow::Result<String> {
        Ok(String::from_utf8(self.read("fault-free")?)?)
    }

    /// The rows that there were before the array.
    pub(super) fn earlier_rows(&self) -> PathBuf {
        self.0.join("earlier.jsonl")
    }

    pub(super) fn results(&self, task: u64) -> PathBuf {
        self.0.join(format!("{task}.jsonl"))
    }
}

pub(super) struct Array<'a> {
    pub(super) args: &'a Args,
    /// The command line.
    pub(super) words: &'a [OsString],
    pub(super) folder: TaskFolder,
    pub(super) list: Option<&'a [u8]>,
    pub(super) results: Option<&'a Path>,
    pub(super) signal: &'a AtomicUsize,
}

impl Array<'_> {
    pub(super) fn run(
        &self,
        campaign: &Campaign,
        progress: &mut Progress,
        show: impl Fn(&Tally),
    ) -> anyhow::Result<()> {
        let tasks = self
            .args
            .cluster
            .slurm_tasks
            .unwrap_or(campaign.experiments.div_ceil(EXPERIMENTS_PER_TASK).clamp(2, 200));
        self.prepare(campaign, tasks)
            .with_context(|| format!("cannot write in {}", self.folder.0.display()))?;
        let mut merged: Vec<_> = (1..=tasks).map(|task| (self.folder.results(task), 0)).collect();
        let mut merge = |progress: &mut Progress| {
            for (path, end) in &mut merged {
                *end = progress.merge(path, *end)?;
            }
            show(&progress.tally);
            anyhow::Ok(())
        };
        merge(progress)?;
        let (mut is_first, mut fruitless) = (true, 0);
        while progress.missing() != 0 {
            let lost: BTreeSet<_> =
                progress.missing_after(0).map(|it| Shard::of_experiment(it, tasks)).collect();
            let (listed, missing) = (ranges(&lost), progress.missing());
            if fruitless == MOST_FRUITLESS_TRIES {
                let log = self.folder.0.join(format!("{}.log", lost.first().unwrap_or(&1)));
                let text = fs::read_to_string(&log).unwrap_or_default();
                let last = reports::text::printable(text.lines().last().unwrap_or("nothing"));
                bail!("tasks {listed} failed {fruitless} times; {} ends with: {last}", log.display());
            }
            let job = Job::submit(self, &listed)?;
            if !self.args.quiet {
                say(&format!(
                    "submitted tasks {listed}{} as Slurm job {}",
                    if is_first { "" } else { " again" },
                    job.id
                ));
            }
            job.wait(self.signal, || merge(progress))?;
            (is_first, fruitless) = (false, if progress.missing() < missing { 0 } else { fruitless + 1 });
        }
        let _ = fs::remove_dir_all(&self.folder.0);
        Ok(())
    }

    fn prepare(&self, campaign: &Campaign, tasks: u64) -> anyhow::Result<()> {
        let folder = &self.folder.0;
        fs::create_dir_all(folder)?;
        fs::write(folder.join("fault-free"), &campaign.fault_free)?;
        fs::write(folder.join("faults"), self.list.unwrap_or_default())?;
        self.results.map_or(Ok(0), |results| fs::copy(results, self.folder.earlier_rows()))?;
        let quote = |word: &OsStr| {
            let parts: Vec<_> = word.as_bytes().split(|&byte| byte == b'\'').collect();
            [b" '", &parts.join(&br"'\''"[..])[..], b"'"].concat()
        };
        let program = std::env::current_exe()?;
        let mut script = b"#!/bin/sh\nexec".to_vec();
        script.extend(
            [program.as_os_str(), "campaign".as_ref(), "--task-folder".as_ref(), folder.as_ref()]
                .map(quote)
                .concat(),
        );
        script.extend(format!(" --task \"$SLURM_ARRAY_TASK_ID/{tasks}\"").bytes());
        script.extend(self.words[2..].iter().flat_map(|word| quote(word)));
        Ok(fs::write(folder.join("task.sh"), [script, b"\n".into()].concat())?)
    }
}

/// As in `1-3,7`.
fn ranges(numbers: &BTreeSet<u64>) -> String {
    let numbers: Vec<_> = numbers.iter().collect();
    let range = |run: &[&u64]| {
        if let [first, .., last] = run { format!("{first}-{last}") } else { run[0].to_string() }
    };
    numbers.chunk_by(|a, b| *b - *a == 1).map(range).collect::<Vec<_>>().join(",")
}

/// It is cancelled if it is dropped before its end.
struct Job {
    id: String,
    has_ended: bool,
}

fn slurm(command: &mut Command) -> anyhow::Result<Output> {
    let name = command.get_program().display().to_string();
    command.stdin(Stdio::null()).output().with_context(|| {
        format!("cannot run {name}; use --slurm where Slurm's commands work, or use --shard")
    })
}

impl Job {
    fn submit(array: &Array, tasks: &str) -> anyhow::Result<Self> {
        let cluster = &array.args.cluster;
        let mut log = array.folder.0.to_string_lossy().replace('%', "%%");
        log.push_str("/%a.log");
        let mut command = Command::new("sbatch");
        command.args(["--parsable", "--job-name=ringcov", "--open-mode=append", "--output", &log]);
        command.args(cluster.jobs.map(|jobs| format!("--cpus-per-task={jobs}"))).args(&cluster.sbatch);
        let done = slurm(command.arg(format!("--array={tasks}")).arg(array.folder.0.join("task.sh")))?;
        let printed = String::from_utf8_lossy(&done.stdout);
        let id = printed
            .lines()
            .last()
            .and_then(|line| line.split(';').next())
            .filter(|id| id.parse::<u64>().is_ok());
        let id = id.with_context(|| {
            format!("sbatch refused the array: {}", String::from_utf8_lossy(&done.stderr).trim())
        })?;
        Ok(Self { id: id.to_owned(), has_ended: false })
    }

    /// Calls `merge` now and then, and once more after the end.
    fn wait(
        mut self,
        signal: &AtomicUsize,
        mut merge: impl FnMut() -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (start, mut last_poll) = (Instant::now(), Instant::now());
        while !self.has_ended {
            thread::sleep(TICK);
            if let Ok(signal @ 1..) = u8::try_from(signal.load(Ordering::Relaxed)) {
                merge()?;
                bail!(fault_inject::Error::Interrupted(signal));
            }
            if last_poll.elapsed() > (start.elapsed() / 20).clamp(5 * TICK, LONGEST_POLL_INTERVAL) {
                let queue =
                    slurm(Command::new("squeue").args(["--noheader", "--format=%i", "--jobs", &self.id]))?;
                // A job that has been forgotten is an error. Any other error may pass, as when the controller restarts.
                self.has_ended = queue.status.success() && queue.stdout.is_empty()
                    || String::from_utf8_lossy(&queue.stderr).contains("Invalid job id");
                last_poll = Instant::now();
                merge()?;
            }
        }
        Ok(())
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if !self.has_ended {
            let _ = slurm(Command::new("scancel").arg(&self.id));
        }
    }
}
