//! DynamoRIO's drcov logs, version 2, which Lighthouse and its kin show in a disassembler.
//!
//! Readers find a module by its file name, which several builds share. So each module has its own log.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;

use coverage_db::ModuleKind;
use symbols::ElfLayout;

use crate::analysis::Analysed;
use crate::blocks::blocks;
use crate::text::printable;
use crate::{Error, Report};

/// A new report replaces the files that end so, and no others.
const SUFFIX: &str = ".ringcov.log";
const PAGE_SIZE: u64 = 4096;

pub fn write(report: &Report, folder: &Path) -> Result<(), Error> {
    let clear = || -> io::Result<()> {
        fs::create_dir_all(folder)?;
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_name().to_str().is_some_and(|it| it.starts_with("drcov.") && it.ends_with(SUFFIX)) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    };
    clear().map_err(Error::writing(folder))?;
    let mut namesakes = BTreeMap::<String, u32>::new();
    for module in report.modules.iter().filter(|module| module.instructions > 0) {
        let module = &report.analysis.modules[module.index];
        let name = match module.code.module.kind {
            ModuleKind::File => module.code.module.name.as_str(),
            ModuleKind::Kernel => "vmlinux",
            _ => module.code.module.name.trim_matches(['[', ']']),
        };
        let plain = |it: char| if it.is_ascii_alphanumeric() || "._-+".contains(it) { it } else { '_' };
        let stem: String = name.rsplit('/').next().unwrap_or(name).chars().take(100).map(plain).collect();
        let number = namesakes.entry(stem.clone()).or_default();
        *number += 1;
        let path = folder.join(format!("drcov.{stem}.{number}{SUFFIX}"));
        log(module, name).and_then(|log| fs::write(&path, log)).map_err(Error::writing(&path))?;
    }
    Ok(())
}

/// A row of the module table. Its blocks are within 4 GiB of its start.
#[derive(Default)]
struct Region {
    end: u64,
    blocks: Vec<(u32, u16)>,
}

fn log(module: &Analysed, name: &str) -> io::Result<Vec<u8>> {
    let image = image_range(&module.symbols.layout);
    let mut regions = BTreeMap::<_, Region>::new();
    for block in blocks(&module.code, |address| module.symbols.code_at(address)) {
        for skipped in (0..block.size).step_by(u16::MAX.into()) {
            let size = u16::try_from(block.size - skipped).unwrap_or(u16::MAX);
            let address = module.code.symbol_address(block.section, block.address).wrapping_add(skipped);
            let offset = address.wrapping_sub(image.start) & u64::from(u32::MAX);
            let start = address.wrapping_sub(offset);
            let region = regions.entry((start, block.section)).or_default();
            let image_end = if start == image.start { image.end } else { 0 };
            region.end = region.end.max(image_end).max(address.saturating_add(size.into()));
            region.blocks.push((u32::try_from(offset).expect("it was masked"), size));
        }
    }

    let mut out = Vec::new();
    writeln!(out, "DRCOV VERSION: 2\nDRCOV FLAVOR: drcov-64")?;
    writeln!(out, "Module Table: version 2, count {}", regions.len())?;
    writeln!(out, "Columns: id, base, end, entry, checksum, timestamp, path")?;
    for (id, (&(start, section), region)) in regions.iter().enumerate() {
        let path = match module.code.section_name(section).filter(|&section| section != ".text") {
            Some(section) => format!("{name}:{section}"),
            None => name.to_owned(),
        };
        // Readers split a row at each comma that a space follows.
        let path = printable(&path).replace(", ", ",_");
        let end = region.end.checked_next_multiple_of(PAGE_SIZE).unwrap_or(u64::MAX);
        writeln!(out, "{id:3}, {start:#018x}, {end:#018x}, {0:#018x}, {0:#010x}, {0:#010x}, {path}", 0)?;
    }
    writeln!(out, "BB Table: {} bbs", regions.values().map(|region| region.blocks.len()).sum::<usize>())?;
    for (id, region) in regions.values().enumerate() {
        let id = u16::try_from(id).map_err(|_| io::Error::other("the code lies in too many places"))?;
        for (offset, size) in &region.blocks {
            out.extend(offset.to_le_bytes().into_iter().chain(size.to_le_bytes()).chain(id.to_le_bytes()));
        }
    }
    Ok(out)
}

/// What a disassembler takes for the image. A kernel's per-CPU segment, at address 0, is no part of it.
fn image_range(layout: &ElfLayout) -> Range<u64> {
    let Some(code) = layout.segments.iter().find(|segment| segment.is_executable) else { return 0..0 };
    let near = || layout.segments.iter().filter(|segment| segment.address.abs_diff(code.address) < 1 << 31);
    let start = near().map(|segment| segment.address).min().unwrap_or(0);
    let end = near().map(|segment| segment.address.saturating_add(segment.file_size)).max().unwrap_or(0);
    start - start % PAGE_SIZE..end
}
