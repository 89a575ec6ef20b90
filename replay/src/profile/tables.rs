//! From a [`Counter`]'s rows to a table.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use coverage_db::SpaceId;
use guest::moments::MomentNumber;
use reports::coverage::{Executed, by_function, by_line};
use reports::{Cell, Table};
use tracer::{PAGE_SIZE, Ring};

use super::costs::{Cost, Costs, MODELLED};
use super::counter::Counter;
use super::{Key, Request};
use crate::follow::{Code, Data, FunctionId, ModuleIndex, SiteId};

/// The names of the columns that say what a row is, and the rows.
type Rows = (&'static [&'static str], Vec<(Costs, Vec<Cell>)>);

/// `None` if it would have no row.
pub(super) fn table(
    request: &Request,
    counter: &Counter,
    code: &Code,
    data: &Data,
    interval: u64,
) -> Option<Table> {
    let (names, mut rows) = match request.key {
        Key::Process | Key::Phase => by_table(request.key, counter, code),
        Key::Variable => by_variable(counter, code, data),
        Key::Page | Key::Mapping | Key::Time => by_memory(request.key, counter, code, interval),
        key => by_site(key, counter, code),
    };
    let (is_of_data, is_modelled) = (request.key.is_of_data(), request.model.is_some());
    let weight = |costs: &Costs| if is_of_data { costs.accesses() } else { costs[Cost::Instructions] };
    let is_relevant =
        |cost: Cost| !is_of_data || matches!(cost, Cost::D1Misses | Cost::LlMisses | Cost::DtlbMisses);
    let modelled = || MODELLED.into_iter().filter(|&(cost, ..)| is_modelled && is_relevant(cost));
    let form = usize::from(request.is_for_people);

    // People see the rows by their first column.
    let mut columns: Vec<_> =
        is_modelled.then_some(["modelled_cycles", "~cycles"][form]).into_iter().collect();
    columns.extend(modelled().map(|(_, names, _)| names[form]));
    columns.push(if is_of_data { "accesses" } else { "instructions" });
    let has_accesses = is_of_data || is_modelled;
    columns.extend(["reads", "writes"].into_iter().filter(|_| has_accesses).chain(names.iter().copied()));

    rows.retain(|(costs, _)| *costs != Costs::default());
    let mut table = Table::new(&columns);
    if request.key != Key::Time {
        rows.sort_by_key(|(costs, _)| Reverse(if is_modelled { costs.cycles() } else { weight(costs) }));
        table = Table::ranked(&columns);
    }
    let has_rows = !rows.is_empty();
    for (costs, cells) in rows {
        let figures =
            is_modelled.then(|| costs.cycles()).into_iter().chain(modelled().map(|(cost, ..)| costs[cost]));
        let accesses = [costs[Cost::Reads], costs[Cost::Writes]].into_iter().filter(|_| has_accesses);
        table.push(figures.chain([weight(&costs)]).chain(accesses).map(Cell::Count).chain(cells));
    }
    has_rows.then_some(table)
}

fn summed<Group: Ord>(rows: impl Iterator<Item = (Group, Costs)>) -> BTreeMap<Group, Costs> {
    let mut sums = BTreeMap::<Group, Costs>::new();
    rows.for_each(|(group, costs)| *sums.entry(group).or_default() += costs);
    sums
}

fn text(text: Option<impl AsRef<str>>) -> Cell {
    text.map_or(Cell::Null, Cell::text)
}

fn by_site(key: Key, counter: &Counter, code: &Code) -> Rows {
    let sites =
        || code.sites().zip(counter.rows.iter().copied()).filter(|(_, costs)| *costs != Costs::default());
    let module = |index: ModuleIndex| Cell::text(&code.module(index).module.name);
    match key {
        Key::Instruction => {
            let sums = summed(
                sites().map(|(id, costs)| ((code[id].module, code.section_of(id), code[id].address), costs)),
            );
            let cells = |(index, section, address): (_, Option<&str>, _), costs: Costs| {
                vec![
                    Cell::Count(costs[Cost::Instructions]),
                    Cell::Address(address),
                    section.map_or(Cell::Absent, Cell::text),
                    module(index),
                ]
            };
            (
                &["count", "address", "section", "module"],
                sums.into_iter().map(|(place, costs)| (costs, cells(place, costs))).collect(),
            )
        }
        Key::Line => {
            let (sums, counts) = (
                summed(sites().map(|(id, costs)| (code.line(id).ok_or(code[id].module), costs))),
                line_counts(code, sites()),
            );
            let cells = |place: Result<(&Path, u32), ModuleIndex>| match place {
                Ok((file, line)) => {
                    let count = counts.get(&(file, line)).copied().unwrap_or(0);
                    vec![
                        Cell::Count(count),
                        Cell::Number(line.into()),
                        Cell::text(file.to_string_lossy()),
                        Cell::Absent,
                    ]
                }
                Err(index) => vec![Cell::Count(0), Cell::Null, Cell::Null, module(index)],
            };
            (
                &["count", "line", "file", "module"],
                sums.into_iter().map(|(place, costs)| (costs, cells(place))).collect(),
            )
        }
        Key::Function => {
            let (sums, counts) = (
                summed(sites().map(|(id, costs)| (code.source(id).function, costs))),
                function_counts(code, sites()),
            );
            let cells = |id| {
                let (function, count) = (code.function(id), counts.get(&id).copied().unwrap_or(0));
                vec![
                    Cell::Count(count),
                    text(function.has_name.then_some(function.title)),
                    function.module.map_or(Cell::Null, module),
                ]
            };
            (
                &["count", "function", "module"],
                sums.into_iter().map(|(id, costs)| (costs, cells(id))).collect(),
            )
        }
        Key::Ring => {
            let sums = summed(
                sites()
                    .map(|(id, costs)| (if code[id].ring == Ring::User { "user" } else { "kernel" }, costs)),
            );
            (&["ring"], sums.into_iter().map(|(ring, costs)| (costs, vec![Cell::text(ring)])).collect())
        }
        _ => {
            let sums = summed(sites().map(|(id, costs)| (code[id].module, costs)));
            (&["module"], sums.into_iter().map(|(index, costs)| (costs, vec![module(index)])).collect())
        }
    }
}

/// By module, as the rules of coverage take them.
fn executed(
    code: &Code,
    sites: impl Iterator<Item = (SiteId, Costs)>,
) -> BTreeMap<ModuleIndex, Vec<Executed>> {
    let mut modules = BTreeMap::<_, Vec<_>>::new();
    for ((module, address), costs) in
        summed(sites.map(|(id, costs)| ((code[id].module, code[id].symbol_address), costs)))
    {
        modules.entry(module).or_default().push(Executed {
            address,
            count: costs[Cost::Instructions],
            ..Executed::default()
        });
    }
    modules
}

fn line_counts<'c>(
    code: &'c Code,
    sites: impl Iterator<Item = (SiteId, Costs)>,
) -> BTreeMap<(&'c Path, u32), u64> {
    let mut counts = BTreeMap::new();
    for (module, executed) in executed(code, sites) {
        let symbols = code.module(module).symbols();
        for (line, count) in
            by_line(symbols, &executed).into_iter().filter_map(|row| Some((row.line?, row.count)))
        {
            *counts.entry((&*symbols.files[line.file.0 as usize].path, line.line)).or_default() += count;
        }
    }
    counts
}

fn function_counts(code: &Code, sites: impl Iterator<Item = (SiteId, Costs)>) -> BTreeMap<FunctionId, u64> {
    let mut counts = BTreeMap::new();
    for (module, executed) in executed(code, sites) {
        let rows = by_function(code.module(module).symbols(), &executed);
        counts.extend(rows.into_iter().map(|row| (code.function_of(module, row.function), row.count)));
    }
    counts
}

/// Its pid and its command.
fn process(code: &Code, space: Option<SpaceId>) -> [Cell; 2] {
    let space = space.and_then(|space| code.stage.recording.run.spaces.get(&space));
    [Cell::number(space.and_then(|space| space.pid)), text(space.map(|space| &space.command))]
}

fn by_table(key: Key, counter: &Counter, code: &Code) -> Rows {
    let tables = counter
        .tables
        .iter()
        .map(|(table, &index)| (table, counter.rows.get(index).copied().unwrap_or_default()));
    if key == Key::Phase {
        let sums =
            summed(tables.map(|(table, costs)| (code.stage.recording.run.phases.get(&table.phase), costs)));
        return (&["phase"], sums.into_iter().map(|(name, costs)| (costs, vec![text(name)])).collect());
    }
    let sums = summed(tables.map(|(table, costs)| (table.space, costs)));
    let cells = |space| {
        [Cell::Number(code.stage.recording.run.number.0.into())]
            .into_iter()
            .chain(process(code, Some(space)))
            .collect()
    };
    (&["run", "pid", "command"], sums.into_iter().map(|(space, costs)| (costs, cells(space))).collect())
}

fn by_variable(counter: &Counter, code: &Code, data: &Data) -> Rows {
    let variables = counter.variables.iter().map(|(variable, &index)| {
        let describe =
            |id| (&data.group(id).expression, &data.group(id).type_name, &data.group(id).function, id.module);
        (variable.map(describe), counter.rows[index])
    });
    let cells = |variable| match variable {
        Some((name, type_name, function, module)) => {
            vec![
                Cell::text(name),
                text(Option::as_ref(type_name)),
                text(Option::as_ref(function)),
                Cell::text(&code.module(module).module.name),
            ]
        }
        None => vec![Cell::Null; 4],
    };
    (
        &["variable", "type", "function", "module"],
        summed(variables).into_iter().map(|(variable, costs)| (costs, cells(variable))).collect(),
    )
}

fn by_memory(key: Key, counter: &Counter, code: &Code, interval: u64) -> Rows {
    let costs = || counter.rows.iter().copied().chain(std::iter::repeat(Costs::default()));
    let pages = counter.pages.all.iter().zip(costs());
    match key {
        Key::Page => {
            let cells = |page: &super::pages::Page| {
                [Cell::Count(page.bytes()), Cell::Address(page.address), text(page.mapping.as_ref())]
                    .into_iter()
                    .chain(process(code, page.owner))
                    .collect()
            };
            (
                &["bytes", "page", "mapping", "pid", "command"],
                pages.map(|(page, costs)| (costs, cells(page))).collect(),
            )
        }
        Key::Mapping => {
            let mut mappings = BTreeMap::<_, (Costs, u64, u64)>::new();
            for (page, costs) in pages {
                let (sum, count, bytes) = mappings.entry((page.owner, &page.mapping)).or_default();
                *sum += costs;
                (*count, *bytes) = (*count + 1, *bytes + page.bytes());
            }
            let row = |((owner, name), (costs, pages, bytes)): ((_, &Option<_>), _)| {
                (
                    costs,
                    [Cell::Count(pages), Cell::Count(bytes), text(name.as_ref())]
                        .into_iter()
                        .chain(process(code, owner))
                        .collect(),
                )
            };
            (&["pages", "bytes", "mapping", "pid", "command"], mappings.into_iter().map(row).collect())
        }
        _ => {
            let (window, mut so_far) = (&code.stage.window, 0);
            let moment = |count: u64| match code.stage.moment(count.min(window.end)) {
                MomentNumber::Command(count) => Cell::Count(count),
                in_boot => Cell::Figure(in_boot.to_string()),
            };
            let starts = std::iter::successors(Some(window.start), |start| start.checked_add(interval));
            let rows =
                counter.pages.intervals.iter().zip(starts).zip(costs()).map(|((own, start), costs)| {
                    so_far += own.new_pages;
                    let pages = [own.pages, own.pages * PAGE_SIZE, so_far].map(Cell::Count);
                    (
                        costs,
                        pages
                            .into_iter()
                            .chain([moment(start), moment(start.saturating_add(interval))])
                            .collect(),
                    )
                });
            (&["pages", "working_set", "pages_so_far", "from", "to"], rows.collect())
        }
    }
}
