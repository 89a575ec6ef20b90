//! The lcov tracefile, in the part of the format that both lcov 1.16 and lcov 2 accept.
//!
//! lcov 2 refuses a file whose records contradict each other or the source. Optimised code can make
//! them do so, and such records are left out.

mod functions;
mod sources;

use std::cmp::Reverse;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rayon::prelude::*;

use self::sources::{Problem, Source};
use crate::Notice;
use crate::coverage::{BranchCoverage, Coverage, FileCoverage, LineCoverage};

const FILES_PER_WRITE: usize = 256;

/// Writes `coverage` under the test name `name`, and returns what the user should be told.
///
/// `genhtml` stops at a source file that it cannot read, so those of packages, which users seldom
/// have, get blank stand-ins under `cache_dir`.
pub fn write(
    coverage: &Coverage,
    name: &str,
    cache_dir: Option<&Path>,
    mut out: impl Write,
) -> io::Result<Vec<Notice>> {
    let name: String =
        name.chars().map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '_' }).collect();
    let mut problems = Vec::new();
    for files in coverage.files.chunks(FILES_PER_WRITE) {
        let record = |file| {
            let source = Source::of(file, cache_dir);
            let mut text = Vec::new();
            write_record(file, &source, &name, &mut text).map(|()| (text, source.problem))
        };
        let records: Vec<_> = files.par_iter().map(record).collect::<io::Result<_>>()?;
        for (file, (text, problem)) in files.iter().zip(records) {
            out.write_all(&text)?;
            problems.extend(problem.map(|problem| (problem, file)));
        }
    }
    out.flush()?;
    // Each notice names the file of which most ran.
    let hit_lines = |file: &FileCoverage| file.lines.iter().filter(|line| line.count > 0).count();
    problems.sort_by_cached_key(|&(problem, file)| (problem, Reverse(hit_lines(file))));
    let notice = |same: &[(Problem, &FileCoverage)]| same[0].0.notice(&same[0].1.path, same.len() - 1);
    Ok(problems.chunk_by(|a, b| a.0 == b.0).map(notice).collect())
}

fn write_record(file: &FileCoverage, source: &Source, name: &str, out: &mut Vec<u8>) -> io::Result<()> {
    let lines = &file.lines[..file.lines.partition_point(|line| line.line <= source.last_line)];
    if lines.is_empty() {
        return Ok(());
    }
    write!(out, "TN:{name}\nSF:")?;
    out.extend_from_slice(source.path.as_os_str().as_bytes());
    out.push(b'\n');

    let functions = functions::records(file, lines);
    for function in &functions {
        writeln!(out, "FN:{},{}", function.line, function.name)?;
    }
    for function in &functions {
        writeln!(out, "FNDA:{},{}", function.count, function.name)?;
    }
    let hit = functions.iter().filter(|function| function.count > 0).count();
    writeln!(out, "FNF:{}\nFNH:{hit}", functions.len())?;

    write_branches(&file.branches, lines, out)?;

    for line in lines {
        writeln!(out, "DA:{},{}", line.line, line.count)?;
    }
    let hit = lines.iter().filter(|line| line.count > 0).count();
    writeln!(out, "LF:{}\nLH:{hit}\nend_of_record", lines.len())
}

/// Each jump is a block, in which branch 0 is the jump taken and branch 1 the fall through.
fn write_branches(branches: &[BranchCoverage], lines: &[LineCoverage], out: &mut Vec<u8>) -> io::Result<()> {
    let ran = |jump: &BranchCoverage| jump.taken > 0 || jump.not_taken > 0;
    let (mut found, mut hit) = (0, 0);
    for jumps in branches.chunk_by(|a, b| a.line == b.line) {
        let line = jumps[0].line;
        let Ok(index) = lines.binary_search_by_key(&line, |known| known.line) else { continue };
        if jumps.iter().any(ran) != (lines[index].count > 0) {
            continue;
        }
        for (block, jump) in jumps.iter().enumerate() {
            if ran(jump) {
                writeln!(
                    out,
                    "BRDA:{line},{block},0,{}\nBRDA:{line},{block},1,{}",
                    jump.taken, jump.not_taken
                )?;
            } else {
                writeln!(out, "BRDA:{line},{block},0,-\nBRDA:{line},{block},1,-")?;
            }
            found += 2;
            hit += usize::from(jump.taken > 0) + usize::from(jump.not_taken > 0);
        }
    }
    writeln!(out, "BRF:{found}\nBRH:{hit}")
}
