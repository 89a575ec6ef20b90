//! Profiles by instruction and by block, which need no debug info.

use coverage_db::ModuleKind;
use symbols::ElfLayout;

use crate::analysis::{Code, ModuleFiles};
use crate::executed::selected_code;
use crate::table::Cell;
use crate::{Error, Notice, Resources, Selection, Table};

pub(super) fn instructions(selection: &Selection, resources: &Resources) -> Result<Table, Error> {
    let mut table = Table::ranked(&[
        "instructions",
        "count",
        "taken",
        "faults",
        "patched",
        "address",
        "section",
        "module",
    ]);
    for (_, code) in selected_code(selection, resources)? {
        let module = Cell::text(&code.module.name);
        for rows in code.by_address() {
            let count = rows.iter().map(|row| row.count).sum();
            let taken = rows.iter().filter_map(|row| row.taken).reduce(|a, b| a + b);
            table.push([
                Cell::Count(count),
                Cell::Count(count),
                taken.map_or(Cell::Absent, Cell::Count),
                Cell::Count(rows.iter().map(|row| row.faults).sum()),
                if rows.iter().any(|row| code.is_patched(row)) { Cell::Flag(true) } else { Cell::Absent },
                Cell::Address(rows[0].address),
                code.section_name(rows[0].section).map_or(Cell::Absent, Cell::text),
                module.clone(),
            ]);
        }
    }
    Ok(table)
}

pub(super) fn blocks(selection: &Selection, resources: &Resources) -> Result<Table, Error> {
    let mut table = Table::ranked(&["instructions", "count", "size", "address", "section", "module"]);
    let files = ModuleFiles::find(selection, resources, false);
    for (index, code) in selected_code(selection, resources)? {
        let image = files.modules[index].0.image.as_deref().unwrap_or_default();
        let layout = ElfLayout::parse(image).ok();
        if layout.is_none()
            && !matches!(code.module.kind, ModuleKind::Anon | ModuleKind::KernelAnon)
            && code.rows.iter().any(|row| row.bytes.is_none())
        {
            let name = &code.module.name;
            (resources.notify)(Notice::Warning(format!(
                "the code of {name} is not at hand, so its blocks end only at conditional jumps and changes of count"
            )));
        }
        let layout = layout.unwrap_or_default();
        let code = Code::new(code.module, code.rows, &layout);
        let module = Cell::text(&code.module.name);
        for block in crate::blocks::blocks(&code, |address| layout.bytes_at(image, address)) {
            table.push([
                Cell::Count(block.instructions),
                Cell::Count(block.count),
                Cell::Count(block.size),
                Cell::Address(block.address),
                code.section_name(block.section).map_or(Cell::Absent, Cell::text),
                module.clone(),
            ]);
        }
    }
    Ok(table)
}
