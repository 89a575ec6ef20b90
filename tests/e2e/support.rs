//! A scratch project in which a test compiles guest programs, runs ringcov and reads its reports.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

pub(crate) const RINGCOV: &str = env!("CARGO_BIN_EXE_ringcov");
/// The options of a project [on 9p](Project::on_9p).
pub(crate) const ON_9P: [&str; 4] = ["--kernel", "linux-image-amd64", "--kernel-modules", "modules"];

/// A temporary folder, which is the working directory of every command and holds the database.
pub(crate) struct Project {
    _folder: TempDir,
    root: PathBuf,
    /// What every `run` gets before its own options.
    run_options: Vec<&'static str>,
}

impl Project {
    pub(crate) fn new() -> Self {
        let folder = TempDir::with_prefix("ringcov-test-").unwrap();
        let root = folder.path().canonicalize().unwrap();
        Self { _folder: folder, root, run_options: Vec::new() }
    }

    /// A new project for each way in which user code can access memory, with that way forced.
    pub(crate) fn in_each_tier() -> impl Iterator<Item = Self> {
        ["never", "always"].into_iter().map(|tier| {
            eprintln!("with --host-mmu {tier}");
            Self { run_options: vec!["--host-mmu", tier], ..Self::new() }
        })
    }

    /// One whose guests have the host's files by 9p, since their kernel has been left no virtio-fs.
    pub(crate) fn on_9p() -> Self {
        let project = Self { run_options: ON_9P.into(), ..Self::new() };
        let cache = guest::kernels::Cache::open(false).unwrap();
        let kernel = cache.kernel(Some(ON_9P[1].as_ref()), None, &mut |_| {}).unwrap();
        let (_, all) = kernel.module_tree().into_iter().find(|(name, _)| name == "kernel").unwrap();
        let wanted = ["drivers/virtio", "fs/9p", "fs/fscache", "fs/netfs", "net/9p"];
        fs::create_dir(project.path(ON_9P[3])).unwrap();
        for module in wanted.iter().flat_map(|folder| all.join(folder).read_dir().unwrap()).flatten() {
            std::os::unix::fs::symlink(module.path(), project.path(ON_9P[3]).join(module.file_name()))
                .unwrap();
        }
        project
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.join(name)
    }

    /// Writes a file, making the folders above it.
    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// Copies `tests/programs/NAME` to the top of the project, and returns its file name.
    pub(crate) fn copy_source(&self, name: &str) -> String {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(name);
        let file_name = source.file_name().unwrap().to_str().unwrap().to_owned();
        self.write(&file_name, fs::read(&source).unwrap_or_else(|error| panic!("{name}: {error}")));
        file_name
    }

    /// Compiles `tests/programs/NAME` with `gcc -g` and `flags`, and returns `./STEM`.
    pub(crate) fn compile(&self, name: &str, flags: &[&str]) -> String {
        let source = self.copy_source(name);
        let program = format!("./{}", Path::new(&source).file_stem().unwrap().display());
        let compiler = if source.ends_with(".cc") { "g++" } else { "gcc" };
        finish(self.command(compiler).args(["-g", "-o", &program, &source]).args(flags)).success();
        program
    }

    /// Any host program, in the project, with no input. It is killed if it hangs.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("timeout");
        command.args(["--foreground", "--signal=KILL", "600"]).arg(program);
        command.current_dir(&self.root).stdin(Stdio::null()).env("DEBUGINFOD_URLS", "");
        command
    }

    /// Runs a host program, which must succeed, and returns what it printed.
    pub(crate) fn host(&self, words: &[&str]) -> String {
        finish(self.command(words[0]).args(&words[1..])).success().text()
    }

    /// `ringcov ARGUMENTS…`
    pub(crate) fn ringcov(&self, arguments: &[&str]) -> Output {
        finish(self.command(RINGCOV).args(arguments))
    }

    /// `ringcov ARGUMENTS…` with its standard output dropped, and its peak of resident memory in MiB.
    pub(crate) fn measured(&self, arguments: &[&str]) -> (Output, u64) {
        let measure = "import resource, subprocess, sys
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10)
sys.exit(status)";
        let output = finish(self.command("python3").args(["-c", measure, RINGCOV]).args(arguments));
        let peak = output.text().trim().parse().unwrap();
        (output, peak)
    }

    /// `ringcov run --quiet OPTIONS… -- WORDS…`, for a test that sets its streams or environment.
    pub(crate) fn run_command(&self, options: &[&str], words: &[&str]) -> Command {
        let mut command = self.command(RINGCOV);
        command.args(["run", "--quiet"]).args(&self.run_options).args(options).arg("--").args(words);
        command
    }

    /// `ringcov run --quiet OPTIONS… -- WORDS…`
    pub(crate) fn run(&self, options: &[&str], words: &[&str]) -> Output {
        finish(&mut self.run_command(options, words))
    }

    /// Runs a shell script in a guest.
    pub(crate) fn sh(&self, options: &[&str], script: &str) -> Output {
        self.run(options, &["sh", "-c", script])
    }

    /// The rows of `ringcov ARGUMENTS… --format jsonl`, which must succeed.
    pub(crate) fn rows(&self, arguments: &[&str]) -> Vec<Value> {
        let text = self.ringcov(&[arguments, &["--format", "jsonl"]].concat()).success().text();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The result of `ringcov report --lcov lcov.info SELECTION…` by source path, which must succeed.
    pub(crate) fn lcov(&self, selection: &[&str]) -> BTreeMap<PathBuf, SourceCounts> {
        self.ringcov(&[&["report", "--lcov", "lcov.info"], selection].concat()).success();
        let mut files = BTreeMap::<_, SourceCounts>::new();
        let mut path = PathBuf::new();
        for (tag, value) in self.read("lcov.info").lines().filter_map(|line| line.split_once(':')) {
            match (tag, value.split_once(',')) {
                ("SF", _) => path = self.path(value),
                ("DA", Some((line, count))) => {
                    let lines = &mut files.entry(path.clone()).or_default().lines;
                    lines.insert(line.parse().unwrap(), count.parse().unwrap());
                }
                ("FNDA", Some((count, name))) => {
                    let functions = &mut files.entry(path.clone()).or_default().functions;
                    functions.insert(name.to_owned(), count.parse().unwrap());
                }
                _ => {}
            }
        }
        files
    }
}

/// The image of the kernel that `run` boots by default, which is fetched if need be.
pub(crate) fn default_kernel() -> PathBuf {
    let project = Project::new();
    project.ringcov(&["kernel", "fetch", "--image-only"]).success();
    let kernels = project.rows(&["kernel", "list"]);
    kernels.iter().find(|kernel| kernel["default"] == true).unwrap()["path"].as_str().unwrap().into()
}

/// One source file's part of an lcov report.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct SourceCounts {
    pub(crate) lines: BTreeMap<u32, u64>,
    pub(crate) functions: BTreeMap<String, u64>,
}

/// Runs a command to its end.
pub(crate) fn finish(command: &mut Command) -> Output {
    command.output().unwrap().into()
}

pub(crate) struct Output {
    /// `None` after a signal, as when it hung.
    pub(crate) status: Option<i32>,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: String,
}

impl From<std::process::Output> for Output {
    fn from(output: std::process::Output) -> Self {
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        Self { status: output.status.code(), stdout: output.stdout, stderr }
    }
}

impl Output {
    #[track_caller]
    pub(crate) fn exited(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "stdout:\n{}\nstderr:\n{}", self.text(), self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn success(self) -> Self {
        self.exited(0)
    }

    /// Asserts that standard error holds `words`.
    #[track_caller]
    pub(crate) fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "{words:?} is not in:\n{}", self.stderr);
        self
    }

    /// Standard output as text.
    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }
}
