//! The HTML report: a small page that loads its data in pieces, as it needs them.
//!
//! Pieces are scripts, since a page from `file://` can load nothing else. Each calls
//! `ringcovLoaded(NAME, PACKED_JSON)`. The page, in `reports/browser`, builds all that it shows from DOM
//! nodes, so no text from a guest is ever parsed as markup. Its `types.d.ts` describes the pieces.

mod comparison;
mod lines;
mod listing;
mod names;
mod pieces;
mod source;

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use base64::Engine;
use flate2::{Compression, write::ZlibEncoder};
use rayon::prelude::*;
use serde::Serialize;

use self::comparison::Comparison;
use self::pieces::{LISTING_PAGE, Pieces};
pub use self::source::read_source;
use crate::{Error, Report};

/// All but `index.html` lies in this folder, which a new report replaces.
const FOLDER: &str = "ringcov-report";
/// A page with this in it may be replaced.
pub const MARK: &str = r#"<meta name="generator" content="ringcov">"#;

const PAGE: &str = include_str!("../../browser/page/index.html");
const STYLE: &str =
    concat!(include_str!("../../browser/page/frame.css"), include_str!("../../browser/page/source.css"));
const SCRIPT: &str = concat!(
    "'use strict';\n",
    include_str!("../../browser/page/basics.js"),
    include_str!("../../browser/page/tree.js"),
    include_str!("../../browser/page/table.js"),
    include_str!("../../browser/page/treemap.js"),
    include_str!("../../browser/page/highlight.js"),
    include_str!("../../browser/page/listing.js"),
    include_str!("../../browser/page/source.js"),
    include_str!("../../browser/page/overview.js"),
    include_str!("../../browser/page/details.js"),
    include_str!("../../browser/page/search.js"),
    include_str!("../../browser/page/main.js"),
);

/// Fails if a report in `folder` would replace anything but an earlier report.
pub fn check_folder(folder: &Path) -> Result<(), Error> {
    let index = folder.join("index.html");
    match fs::read(&index) {
        Ok(page) if String::from_utf8_lossy(&page).contains(MARK) => Ok(()),
        Ok(_) => Err(Error::ForeignFile(index)),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::writing(&index)(error)),
        Err(_) if folder.join(FOLDER).exists() => Err(Error::ForeignFile(folder.join(FOLDER))),
        Err(_) => Ok(()),
    }
}

/// Writes the report, and returns the path of its page.
pub fn write(report: &Report, folder: &Path) -> Result<PathBuf, Error> {
    write_with(report, None, folder)
}

/// Writes the report of the second side, marking the lines that only one side ran.
pub fn write_diff(
    [before, after]: &[Report; 2],
    names: &[String; 2],
    folder: &Path,
) -> Result<PathBuf, Error> {
    write_with(after, Some(Comparison::new(before, names)), folder)
}

fn write_with(report: &Report, comparison: Option<Comparison>, folder: &Path) -> Result<PathBuf, Error> {
    check_folder(folder)?;
    let by_line = |summary: &crate::report::ModuleReport| {
        let mut rows = listing::disassemble(&report.analysis.modules[summary.index]);
        rows.sort_by_key(|row| (row.line, row.place));
        rows
    };
    let listings: Vec<_> = report.modules.par_iter().map(by_line).collect();
    let details = lines::details(report, &listings)?;
    let pieces = Pieces::new(report, &listings)?;
    let (index, inner) = (folder.join("index.html"), folder.join(FOLDER));
    let put = |path: &Path, content: &str| fs::write(path, content).map_err(Error::writing(path));
    fs::create_dir_all(folder).map_err(Error::writing(folder))?;
    // First, so that even a report that was cut short is known as ours.
    put(&index, PAGE)?;
    match fs::remove_dir_all(&inner) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(Error::writing(&inner)(error)),
        _ => fs::create_dir(&inner).map_err(Error::writing(&inner))?,
    }
    put(&inner.join("report.css"), STYLE)?;
    put(&inner.join("report.js"), SCRIPT)?;

    report.coverage.files.par_iter().enumerate().try_for_each(|(number, file)| {
        let details = details.get(file.path.as_os_str());
        details.map_or(Ok(()), |details| write_piece(&inner, &format!("lines-{number}"), details))?;
        let before = comparison.as_ref().map(|comparison| comparison.before(file));
        write_piece(&inner, &format!("file-{number}"), &source::piece(file, details.is_some(), before))
    })?;
    report.modules.par_iter().enumerate().try_for_each(|(number, summary)| {
        pieces.without_lines[number].par_chunks(LISTING_PAGE).enumerate().try_for_each(|(page, rows)| {
            let groups: Vec<_> = listing::groups(&report.analysis.modules[summary.index], rows).collect();
            write_piece(&inner, &format!("listing-{number}-{page}"), &groups)
        })?;
        write_piece(&inner, &format!("module-{number}"), &pieces.module(number))
    })?;
    write_piece(&inner, "functions", &pieces.functions())?;
    write_piece(&inner, "processes", &pieces.processes)?;
    write_piece(&inner, "index", &pieces.index(comparison.map(|comparison| comparison.summary(report))))?;
    Ok(index)
}

fn write_piece(folder: &Path, name: &str, content: &impl Serialize) -> Result<(), Error> {
    let path = folder.join(format!("{name}.js"));
    let write = || -> io::Result<()> {
        // A kernel's sources shrink to a third; more effort would gain little.
        let mut packer = ZlibEncoder::new(Vec::new(), Compression::new(2));
        packer.write_all(&serde_json::to_vec(content)?)?;
        let packed = base64::engine::general_purpose::STANDARD.encode(packer.finish()?);
        fs::write(&path, format!("ringcovLoaded(\"{name}\", \"{packed}\");\n"))
    };
    write().map_err(Error::writing(&path))
}
