//! Cobertura's XML, as `coverage-04.dtd` defines it: a package for each folder, a class for each file.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::io::{self, Write};
use std::path::Path;
use std::time::SystemTime;

use crate::coverage::FileCoverage;
use crate::text::printable;
use crate::{Report, Tally, Totals};

pub fn write(report: &Report, mut out: impl Write) -> io::Result<()> {
    let Totals { lines, branches, .. } = report.totals();
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    writeln!(
        out,
        r#"<coverage {} lines-covered="{}" lines-valid="{}" branches-covered="{}" branches-valid="{}" version="ringcov {}" timestamp="{now}">"#,
        Rates(report.totals()),
        lines.hit,
        lines.all,
        branches.hit,
        branches.all,
        env!("CARGO_PKG_VERSION"),
    )?;

    let mut roots = report.analysis.source_roots();
    // The kernel's sources may lie in a cache within the repository.
    roots.sort_by_key(|root| std::cmp::Reverse(root.components().count()));
    writeln!(out, "<sources>")?;
    for root in &roots {
        writeln!(out, "<source>{}</source>", escaped(&root.to_string_lossy()))?;
    }
    writeln!(out, "</sources>\n<packages>")?;

    let mut folders = BTreeMap::<_, Vec<_>>::new();
    for file in &report.coverage.files {
        let name = roots.iter().find_map(|root| file.path.strip_prefix(root).ok()).unwrap_or(&file.path);
        let folder = name.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        folders.entry(folder).or_default().push((name, file));
    }
    for (folder, files) in folders {
        let rates = Rates(files.iter().map(|(_, file)| Totals::of(file)).sum());
        writeln!(out, "<package name=\"{}\" {rates}><classes>", escaped(&folder.to_string_lossy()))?;
        files.into_iter().try_for_each(|(name, file)| write_class(name, file, &mut out))?;
        writeln!(out, "</classes></package>")?;
    }
    writeln!(out, "</packages>\n</coverage>")
}

fn write_class(name: &Path, file: &FileCoverage, out: &mut impl Write) -> io::Result<()> {
    let (name, rates) = (escaped(&name.to_string_lossy()), Rates(Totals::of(file)));
    writeln!(out, "<class name=\"{name}\" filename=\"{name}\" {rates}>\n<methods>")?;
    for function in &file.functions {
        let (line, hit) = (function.line, u64::from(function.is_hit));
        writeln!(
            out,
            r#"<method name="{}" signature=":{line}" line-rate="{hit}" branch-rate="{hit}" complexity="0"><lines><line number="{line}" hits="{}"/></lines></method>"#,
            escaped(&symbols::demangle(&function.name)),
            function.count.max(hit),
        )?;
    }
    writeln!(out, "</methods>\n<lines>")?;
    let mut rest = &file.branches[..];
    for line in &file.lines {
        write!(out, r#"<line number="{}" hits="{}""#, line.line, line.count)?;
        let jumps;
        (jumps, rest) = rest.split_at(rest.partition_point(|jump| jump.line <= line.line));
        if !jumps.is_empty() {
            let hit: usize =
                jumps.iter().map(|it| usize::from(it.taken > 0) + usize::from(it.not_taken > 0)).sum();
            let all = 2 * jumps.len();
            write!(out, r#" branch="true" condition-coverage="{}% ({hit}/{all})""#, 100 * hit / all)?;
        }
        writeln!(out, "/>")?;
    }
    writeln!(out, "</lines>\n</class>")
}

struct Rates(Totals);

impl Display for Rates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rate = |tally: Tally| if tally.all == 0 { 1.0 } else { tally.hit as f64 / tally.all as f64 };
        let (lines, branches) = (rate(self.0.lines), rate(self.0.branches));
        write!(f, r#"line-rate="{lines}" branch-rate="{branches}" complexity="0""#)
    }
}

/// XML cannot hold most control characters in any form.
fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for letter in printable(text).chars() {
        match letter {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '"' => escaped.push_str("&quot;"),
            '\u{fffe}' | '\u{ffff}' => escaped.extend(letter.escape_default()),
            _ => escaped.push(letter),
        }
    }
    escaped
}
