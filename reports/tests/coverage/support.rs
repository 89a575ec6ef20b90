//! A scratch copy of `tests/programs/symbols`, in which a test builds `prog` and reads its coverage.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use reports::coverage::{Coverage, Executed, FileCoverage, ModuleCoverage};
use symbols::{ElfLayout, Extent, FileBytes, ModuleFile, SearchOptions, Symbols};
use tempfile::TempDir;

/// What builds the C program, after a compiler and its options.
pub(crate) const C: &str = "-nostdlib -static -Wl,--build-id -o prog start.S main.c weigh.c";
pub(crate) const C_SOURCES: [&str; 4] = ["start.S", "main.c", "weigh.c", "include/tally.h"];

pub(crate) struct Build {
    _folder: TempDir,
    pub(crate) root: PathBuf,
    pub(crate) options: SearchOptions,
    script: String,
}

impl Build {
    pub(crate) fn new(script: &str) -> Self {
        let folder = TempDir::with_prefix("ringcov-test-").unwrap();
        let root = folder.path().canonicalize().unwrap();
        let build = Self { _folder: folder, root, options: SearchOptions::default(), script: script.into() };
        build.sh(&format!("cp -r '{}/../tests/programs/symbols/.' .\n{script}", env!("CARGO_MANIFEST_DIR")));
        build
    }

    /// Runs a script, which must succeed, and returns what it printed.
    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        let mut command = Command::new("sh");
        let output = command
            .args(["-ec", script])
            .env("DEBUGINFOD_URLS", "")
            .current_dir(&self.root)
            .output()
            .unwrap();
        assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// As a run would keep it: a copy, which outlives changes to the file.
    pub(crate) fn module(&self, name: &str) -> ModuleFile {
        let path = self.root.join(name);
        let bytes = fs::read(&path).unwrap();
        let build_id = ElfLayout::parse(&bytes).unwrap().build_id;
        ModuleFile { name: path.display().to_string(), build_id, image: Some(FileBytes::new(bytes)) }
    }

    pub(crate) fn symbols(&self) -> Symbols {
        Symbols::load(&self.module("prog"), &self.options, Extent::Whole)
    }

    /// What callgrind counts in `prog`.
    pub(crate) fn executed(&self) -> Vec<Executed> {
        // valgrind gives up on some kinds of debug info, so it gets none.
        let profile = self.sh("objcopy --strip-all -R .gnu_debuglink -R .gnu_debugaltlink prog bare
            valgrind --quiet --tool=callgrind --dump-instr=yes --dump-line=no --collect-jumps=yes --skip-plt=no \\
                --compress-pos=no --compress-strings=no --callgrind-out-file=profile ./bare
            cat profile");
        let mut rows = BTreeMap::<u64, Executed>::new();
        let (mut is_ours, mut previous) = (false, "");
        for line in profile.lines() {
            if let Some(object) = line.strip_prefix("ob=") {
                // It has no name for a static program without data that it can place.
                is_ours = object.ends_with("/bare") || object == "???";
            } else if let Some(fields) =
                line.strip_prefix("0x").filter(|_| is_ours && !previous.starts_with("calls="))
            {
                let mut fields = fields.split(' ');
                let address = u64::from_str_radix(fields.next().unwrap(), 16).unwrap();
                let row = rows.entry(address).or_insert(Executed { address, ..Executed::default() });
                row.count += fields.next().and_then(|count| count.parse().ok()).unwrap_or(0);
                if let Some((taken, _)) = previous.strip_prefix("jcnd=").and_then(|jump| jump.split_once('/'))
                {
                    *row.taken.get_or_insert(0) += taken.parse::<u64>().unwrap();
                }
            }
            previous = line;
        }
        rows.into_values().collect()
    }

    pub(crate) fn coverage(&self) -> Coverage {
        let symbols = self.symbols();
        assert_eq!(symbols.warnings, [""; 0], "{}", self.script);
        Coverage::merge([ModuleCoverage::join(&symbols, &self.executed(), None)])
    }

    /// Compares the coverage of `prog` with the comments in `sources`.
    #[track_caller]
    pub(crate) fn check(&self, sources: &[&str]) {
        let coverage = self.coverage();
        let mut wrong = Vec::new();
        let mut checked = 0;
        for source in sources {
            let path = self.root.join(source);
            let file = coverage.files.iter().find(|file| file.path == path).cloned().unwrap_or_default();
            for (line, text) in (1..).zip(fs::read_to_string(path).unwrap().lines()) {
                for mark in text.split("// ").skip(1).map(str::trim) {
                    let (words, expected) =
                        mark.rsplit_once(' ').map_or((mark, None), |(words, n)| (words, n.parse().ok()));
                    let found = match words.strip_prefix("enters ") {
                        Some(name) => function_count(&file, name),
                        None => line_count(&file, line),
                    };
                    checked += 1;
                    if found != expected {
                        wrong.push(format!("{source}:{line}: {mark}, but found {found:?}"));
                    }
                }
            }
        }
        assert!(checked > 0 && wrong.is_empty(), "{}\n{}", self.script, wrong.join("\n"));
    }
}

pub(crate) fn line_count(file: &FileCoverage, line: u32) -> Option<u64> {
    file.lines.iter().find(|known| known.line == line).map(|known| known.count)
}

pub(crate) fn function_count(file: &FileCoverage, name: &str) -> Option<u64> {
    let function = file.functions.iter().find(|function| symbols::demangle(&function.name) == name);
    function.map(|function| function.count)
}

pub(crate) fn file<'a>(files: &'a [FileCoverage], name: &str) -> &'a FileCoverage {
    files.iter().find(|file| file.path.ends_with(name)).unwrap_or_else(|| panic!("no {name}"))
}

pub(crate) fn entry_of(symbols: &Symbols, name: &str) -> u64 {
    let function = symbols.functions.iter().find(|function| function.name == name);
    function.unwrap_or_else(|| panic!("no {name}")).entry
}

/// Whether the lines of the C program were found.
pub(crate) fn has_lines(symbols: &Symbols) -> bool {
    symbols.files.iter().any(|file| file.path.ends_with(Path::new("weigh.c")))
}

#[track_caller]
pub(crate) fn assert_warns(symbols: &Symbols, words: &[&str]) {
    let says_all = |warning: &String| words.iter().all(|word| warning.contains(word));
    assert!(symbols.warnings.iter().any(says_all), "{words:?} are not in {:?}", symbols.warnings);
}
