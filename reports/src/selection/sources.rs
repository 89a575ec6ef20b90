//! What `--include` and `--exclude` mean.
//!
//! A pattern matches a file, or a folder above it, and `*` crosses slashes as it does for lcov. A
//! relative one starts at the working directory, or else at the kernel's sources. Only if it matches nothing
//! there may it start anywhere, so that `kernel/*` does not also mean `arch/x86/kernel`.

use std::path::{Path, PathBuf};

use globset::{Glob, GlobSet};

use super::modules::normalised;
use crate::Error;

#[derive(Clone, Debug, Default)]
pub struct SourcePatterns {
    pub includes: Vec<String>,
    pub excludes: Vec<String>,
}

pub(crate) struct SourceFilter {
    includes: Vec<GlobSet>,
    excludes: Vec<GlobSet>,
}

impl SourcePatterns {
    pub fn new(includes: Vec<String>, excludes: Vec<String>) -> Result<SourcePatterns, Error> {
        for (option, patterns) in [("--include", &includes), ("--exclude", &excludes)] {
            patterns.iter().try_for_each(|pattern| compile(option, pattern, [pattern.clone()]).map(drop))?;
        }
        Ok(SourcePatterns { includes, excludes })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.includes.is_empty() && self.excludes.is_empty()
    }

    /// Each pattern must match one of `files`. `roots` are where relative patterns start.
    pub(crate) fn resolve(&self, files: &[&Path], roots: &[PathBuf]) -> Result<SourceFilter, Error> {
        let resolve = |option: &'static str, pattern: &String| {
            let under = |root: &PathBuf| {
                let root = globset::escape(&root.to_string_lossy());
                normalised(&Path::new(&root).join(pattern)).to_string_lossy().into_owned()
            };
            let anchored = roots.iter().map(|root| compile(option, pattern, [under(root), pattern.clone()]));
            let is_anchored = pattern.starts_with(['/', '.']);
            let anywhere = compile(
                option,
                pattern,
                [if is_anchored { pattern.clone() } else { format!("**/{pattern}") }],
            );
            let sets = anchored.chain([anywhere]).collect::<Result<Vec<_>, _>>()?;
            let matching = sets.into_iter().find(|set| files.iter().any(|file| set.is_match(file)));
            let known = files.iter().map(|file| file.display().to_string());
            matching.ok_or_else(|| Error::no_match(&option[2..], pattern, "source files", known))
        };
        Ok(SourceFilter {
            includes: self.includes.iter().map(|it| resolve("--include", it)).collect::<Result<_, _>>()?,
            excludes: self.excludes.iter().map(|it| resolve("--exclude", it)).collect::<Result<_, _>>()?,
        })
    }
}

impl SourceFilter {
    /// `None` is code without a source file.
    pub(crate) fn accepts(&self, file: Option<&Path>) -> bool {
        let matches = |sets: &[GlobSet]| file.is_some_and(|file| sets.iter().any(|set| set.is_match(file)));
        (self.includes.is_empty() || matches(&self.includes)) && !matches(&self.excludes)
    }
}

/// The `forms` of a pattern, and all that lies under them.
fn compile(
    option: &'static str,
    pattern: &str,
    forms: impl IntoIterator<Item = String>,
) -> Result<GlobSet, Error> {
    let globs = forms.into_iter().flat_map(|form| [format!("{}/**", form.trim_end_matches('/')), form]);
    let set = globs.map(|glob| Glob::new(&glob)).collect::<Result<Vec<_>, _>>().and_then(GlobSet::new);
    set.map_err(|error| Error::BadPattern {
        option,
        pattern: pattern.to_owned(),
        cause: error.kind().to_string(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILES: [&str; 5] = [
        "/w[1]/src/a.c",
        "/linux/src/e.S",
        "/linux/kernel/b.c",
        "/linux/arch/kernel/c.c",
        "/usr/include/d.h",
    ];

    /// The stems of the files that are accepted.
    fn accepted(includes: &[&str], excludes: &[&str]) -> Result<String, Error> {
        let owned = |patterns: &[&str]| patterns.iter().map(|&pattern| pattern.to_owned()).collect();
        let files = FILES.map(Path::new);
        let patterns = SourcePatterns::new(owned(includes), owned(excludes))?;
        let filter = patterns.resolve(&files, &["/w[1]".into(), "/linux".into()])?;
        let files = files.iter().filter(|file| filter.accepts(Some(file)));
        Ok(files.map(|file| file.file_stem().unwrap().to_str().unwrap()).collect())
    }

    #[test]
    fn patterns_start_at_a_root_before_they_start_anywhere() {
        for (pattern, expected) in [
            ("kernel/*", "b"),
            ("kernel", "b"),
            ("*/kernel/*", "bc"),
            ("*.c", "abc"),
            ("c.c", "c"),
            ("include/", "d"),
            ("./src", "a"),
            ("../usr/*", "d"),
            ("/linux", "ebc"),
            ("src", "a"),
        ] {
            assert_eq!(accepted(&[pattern], &[]).unwrap(), expected, "{pattern}");
        }
        assert_eq!(accepted(&["*.c", "*.h"], &["arch", "src"]).unwrap(), "bd");
    }

    #[test]
    fn a_useless_pattern_is_an_error() {
        let message = accepted(&[], &["*.rs"]).unwrap_err().to_string();
        assert!(
            message.starts_with("--exclude *.rs matches nothing") && message.contains(FILES[3]),
            "{message}"
        );
        assert!(matches!(accepted(&["[a"], &[]), Err(Error::BadPattern { .. })));
    }
}
