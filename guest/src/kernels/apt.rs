//! Downloading packages with the host's apt, without root and without installing.
//!
//! apt brings the host's mirrors, proxies and keys, and checks signatures. It keeps its lists in our
//! cache, and is told that nothing is installed, so the host's own state neither matters nor changes.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use super::error::At;
use super::store::{self, Writer};
use super::{Cache, KernelError, Progress, Report, Result};

/// The hooks would refresh the host's own software catalogues, and only package lists are needed.
const SETTINGS: &str = r#"
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Update::Post-Invoke-Stats;
#clear Acquire::IndexTargets::deb::DEP-11;
#clear Acquire::IndexTargets::deb::DEP-11-icons;
#clear Acquire::IndexTargets::deb::DEP-11-icons-small;
#clear Acquire::IndexTargets::deb::Contents-deb;
#clear Acquire::IndexTargets::deb::Contents-udeb;
#clear Acquire::IndexTargets::deb::CNF;
Acquire::Languages "none";
Dir::State::status "/dev/null";
Dir::Cache::pkgcache "pkgcache.bin";
Dir::Cache::srcpkgcache "";
"#;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Package {
    pub(super) name: String,
    pub(super) version: String,
    /// The first choice of each dependency.
    pub(super) depends: Vec<String>,
    size: u64,
}

/// apt with fresh lists, which no other process changes meanwhile.
pub(super) struct Apt {
    options: Vec<OsString>,
    /// Why some list could not be fetched. That matters only if a package is then missing.
    update_failure: Option<String>,
    writer: Writer,
}

impl Apt {
    /// `wanted` is for error messages.
    pub(super) fn open(cache: &Cache, wanted: &str, progress: Report) -> Result<Self> {
        if cache.offline {
            return Err(KernelError::Offline { what: wanted.to_owned() });
        }
        let area = cache.area("apt");
        let writer = area.lock(progress)?;
        for folder in ["lists/partial", "cache/archives/partial"].map(|name| area.path(name)) {
            fs::create_dir_all(&folder).in_cache(&folder)?;
        }
        let settings = writer.scratch().join("apt.conf");
        fs::write(&settings, SETTINGS).in_cache(&settings)?;
        let option = |prefix: &str, path: PathBuf| OsString::from_iter([prefix.as_ref(), path.as_os_str()]);
        let options = vec![
            option("--config-file=", settings),
            option("--option=Dir::State::lists=", area.path("lists")),
            option("--option=Dir::Cache=", area.path("cache")),
        ];
        let mut apt = Self { options, update_failure: None, writer };
        apt.update_failure = match cache.apt_update.get() {
            Some(failure) => failure.clone(),
            None => {
                progress(Progress { step: "Reading apt's package lists", bytes: None });
                let output =
                    apt.command("apt-get").arg("update").output().map_err(|error| not_run(wanted, &error))?;
                let failure = first_complaint(&String::from_utf8_lossy(&output.stderr));
                cache.apt_update.get_or_init(|| failure).clone()
            }
        };
        Ok(apt)
    }

    pub(super) fn update_failure(&self) -> Option<&str> {
        self.update_failure.as_deref()
    }

    /// The given version, or else the one that apt would install.
    pub(super) fn find(&self, name: &str, version: Option<&str>) -> Result<Package> {
        let mut show = self.command("apt-cache");
        show.args(["show", if version.is_some() { "--all-versions" } else { "--no-all-versions" }, name]);
        let output = show.output().map_err(|error| not_run(name, &error))?;
        // apt takes a name that it does not know for a pattern.
        let found = String::from_utf8_lossy(&output.stdout)
            .split("\n\n")
            .filter_map(Package::parse)
            .find(|package| package.name == name && version.is_none_or(|version| package.version == version));
        let package = name.to_owned();
        found.ok_or_else(|| match (&self.update_failure, version) {
            (Some(reason), _) => KernelError::NoList { package, reason: reason.clone() },
            (None, Some(version)) => KernelError::NoVersion { package, version: version.to_owned() },
            (None, None) => KernelError::NoPackage { package },
        })
    }

    /// Leaves the package's file at `destination`.
    pub(super) fn download(&self, package: &Package, destination: &Path, progress: Report) -> Result<()> {
        let folder = self.writer.scratch().join(&package.name);
        let log = self.writer.scratch().join("log");
        fs::create_dir_all(&folder).in_cache(&folder)?;
        let mut child = (self.command("apt-get").arg("download"))
            .arg(format!("{}={}", package.name, package.version))
            .current_dir(&folder)
            .stdout(Stdio::null())
            .stderr(File::create(&log).in_cache(&log)?)
            .spawn()
            .map_err(|error| not_run(&package.name, &error))?;
        let step = format!("Downloading {}", package.name);
        let status = loop {
            let done = store::list(&folder).iter().filter_map(|file| Some(file.metadata().ok()?.len())).sum();
            progress(Progress { step: &step, bytes: Some((done, package.size)) });
            match child.try_wait().map_err(|error| not_run(&package.name, &error))? {
                Some(status) => break status,
                None => std::thread::sleep(Duration::from_millis(50)),
            }
        };
        match store::list(&folder).first() {
            Some(file) if status.success() => fs::rename(file, destination).in_cache(destination),
            _ => Err(KernelError::Download {
                package: package.name.clone(),
                reason: first_complaint(&fs::read_to_string(&log).unwrap_or_default())
                    .unwrap_or_else(|| format!("apt-get ended with {status}")),
            }),
        }
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.args(&self.options).env("LC_ALL", "C").stdin(Stdio::null());
        command
    }
}

impl Package {
    fn parse(record: &str) -> Option<Self> {
        let field = |name: &str| record.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        let depends = field("Depends").unwrap_or_default().split(',');
        Some(Self {
            name: field("Package").filter(|name| is_word(name))?.to_owned(),
            version: field("Version").filter(|version| is_word(version))?.to_owned(),
            depends: depends
                .filter_map(|choices| choices.split_whitespace().next())
                .map(str::to_owned)
                .collect(),
            size: field("Size")?.parse().ok()?,
        })
    }
}

/// Whether this can be a package's name or version, and so is harmless as an argument or a file name.
pub(super) fn is_word(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "+-.:~".contains(letter))
}

fn not_run(package: &str, error: &io::Error) -> KernelError {
    let package = package.to_owned();
    match error.kind() {
        io::ErrorKind::NotFound => KernelError::NoApt { package },
        _ => KernelError::Download { package, reason: format!("apt did not run ({error})") },
    }
}

/// A list that cannot be fetched is only a warning to apt.
fn first_complaint(messages: &str) -> Option<String> {
    let line =
        messages.lines().find(|line| line.starts_with("E: ") || line.starts_with("W: Failed to fetch"))?;
    let words: Vec<_> = line[3..].split_whitespace().collect();
    Some(words.join(" ").trim_end_matches('.').replace(char::is_control, ""))
}
