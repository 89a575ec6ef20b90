//! The HTML report: a small page that loads its data in pieces, as it needs them.
//!
//! Pieces are scripts, since a page from `file://` can load nothing else. Each calls
//! `ringcovLoaded(NAME, JSON_TEXT)`. The page, in `reports/browser`, builds all that it shows from DOM
//! nodes, so no text from a guest is ever parsed as markup. Its `types.d.ts` describes the pieces.

mod names;
mod pieces;
mod source;

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde::Serialize;

use self::pieces::Pieces;
use crate::{Error, Report};

/// All but `index.html` lies in this folder, which a new report replaces.
const FOLDER: &str = "ringcov-report";
const MARK: &str = r#"<meta name="generator" content="ringcov">"#;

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
    check_folder(folder)?;
    let pieces = Pieces::new(report)?;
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

    let files = report.coverage.files.par_iter().enumerate();
    files.try_for_each(|(number, file)| {
        write_piece(&inner, &format!("file-{number}"), &source::piece(file))
    })?;
    let modules = report.modules.par_iter().enumerate();
    modules.try_for_each(|(number, module)| {
        write_piece(&inner, &format!("module-{number}"), &pieces.module(module))
    })?;
    write_piece(&inner, "functions", &pieces.functions())?;
    write_piece(&inner, "processes", &pieces.processes)?;
    write_piece(&inner, "index", &pieces.index())?;
    Ok(index)
}

fn write_piece(folder: &Path, name: &str, content: &impl Serialize) -> Result<(), Error> {
    let path = folder.join(format!("{name}.js"));
    let write = || -> io::Result<()> {
        let json = serde_json::to_string(content)?;
        // Browsers parse JSON text several times as fast as a script's literals.
        let mut script = format!("ringcovLoaded(\"{name}\", ").into_bytes();
        serde_json::to_writer(&mut script, &json)?;
        script.extend(b");\n");
        fs::write(&path, script)
    };
    write().map_err(Error::writing(&path))
}
