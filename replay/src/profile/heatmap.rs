//! A page of HTML with a map for each mapping: addresses downwards, time to the right, and more accesses darker.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;

use reports::text::{grouped, markup, shell_line};
use tracer::PAGE_SIZE;

use super::pages::{Page, Pages};
use crate::follow::Stage;

pub(super) const COLUMNS: u64 = 200;
/// A mapping with more pages than rows has several in each.
const ROWS: usize = 64;
const MAPS: usize = 24;
// In pixels.
const WIDTH: f64 = 1000.0;
const LABELS: f64 = 140.0;
const LABEL_HEIGHT: usize = 14;

const STYLE: &str = "body { font: 15px system-ui, sans-serif; margin: 1.5em auto; max-width: 1160px; padding: 0 1em; \
    color: #1a1a1a; background: #fff } h2 { font-size: 1em; margin: 1.6em 0 .3em } h2 small { font-weight: normal } \
    svg { font: 11px monospace; width: 100% } rect:hover { stroke: #c00 }";

fn accesses(page: &Page) -> u64 {
    page.times.iter().map(|(_, count)| count).sum()
}

/// Each tenfold is as much darker as any other.
fn colour(count: u64, most: u64) -> String {
    format!("hsl(215 70% {:.0}%)", 88.0 - 72.0 * (count as f64).ln() / (most.max(2) as f64).ln())
}

pub(super) fn page(stage: &Stage, pages: &Pages, interval: u64) -> String {
    let mut mappings = BTreeMap::<_, Vec<&Page>>::new();
    pages
        .all
        .iter()
        .for_each(|page| mappings.entry((page.owner, page.mapping.clone())).or_default().push(page));
    let mut mappings: Vec<_> = mappings.into_iter().collect();
    mappings.sort_by_cached_key(|(_, pages)| Reverse(pages.iter().map(|page| accesses(page)).sum::<u64>()));

    let (window, command) = (&stage.window, markup(&shell_line(&stage.recording.run.info.command)));
    let starts: Vec<_> = (0..=(window.end - window.start).div_ceil(interval))
        .map(|it| stage.moment(window.end.min(window.start + it * interval)).to_string())
        .collect();
    let left_out = mappings.len().saturating_sub(MAPS);
    let left_out = if left_out == 0 {
        String::new()
    } else {
        format!(" {left_out} mappings with fewer accesses are left out.")
    };
    let mut html = format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n<title>Memory of {command}</title>\n<style>{STYLE}</style>\n\
         <h1>Memory of <code>{command}</code></h1>\n<p>{} accesses to {} pages. Addresses go down, and only pages that were accessed take room. \
         Time goes right, {} instructions a column. Darker is more, on a logarithmic scale for each map; point at a cell for its count.{left_out}</p>\n",
        grouped(pages.all.iter().map(accesses).sum()),
        grouped(pages.all.len() as u64),
        grouped(interval),
    );
    for ((owner, name), mut pages) in mappings.into_iter().take(MAPS) {
        pages.sort_by_key(|page| page.address);
        let space = owner.and_then(|space| stage.recording.run.spaces.get(&space));
        let owner = space
            .map(|space| format!(" of {} ({})", space.command, space.pid.unwrap_or(0)))
            .unwrap_or_default();
        let _ = writeln!(
            html,
            "<h2>{} <small>{} accesses to {} pages</small></h2>",
            markup(&format!("{}{owner}", name.as_deref().unwrap_or("Unknown memory"))),
            grouped(pages.iter().map(|page| accesses(page)).sum()),
            grouped(pages.len() as u64),
        );
        draw(&mut html, &pages, &starts);
    }
    html + "</html>\n"
}

/// `starts` has the moments at which the columns begin, and the end of the last.
fn draw(html: &mut String, pages: &[&Page], starts: &[String]) {
    let rows: Vec<_> = pages.chunks(pages.len().div_ceil(ROWS)).collect();
    let mut cells = BTreeMap::<(usize, usize), u64>::new();
    for (row, pages) in rows.iter().enumerate() {
        pages
            .iter()
            .flat_map(|page| &page.times)
            .for_each(|&(column, count)| *cells.entry((row, column)).or_default() += count);
    }
    let (height, width) = ((256 / rows.len()).min(LABEL_HEIGHT), WIDTH / (starts.len() - 1) as f64);
    let (bottom, most) = (height * rows.len(), cells.values().copied().max().unwrap_or(1));
    let _ = writeln!(
        html,
        "<svg viewBox=\"0 0 {} {}\" role=\"img\" shape-rendering=\"crispEdges\"><rect x=\"{LABELS}\" width=\"{WIDTH}\" height=\"{bottom}\" fill=\"#f6f6f6\"/>",
        LABELS + WIDTH,
        bottom + 2 * LABEL_HEIGHT
    );
    for (row, pages) in rows.iter().enumerate().step_by(LABEL_HEIGHT.div_ceil(height)) {
        let _ = write!(
            html,
            "<text x=\"{}\" y=\"{}\" text-anchor=\"end\">{:#x}</text>",
            LABELS - 6.0,
            height * row + 10,
            pages[0].address
        );
    }
    for (x, anchor, moment) in
        [(LABELS, "start", &starts[0]), (LABELS + WIDTH, "end", &starts[starts.len() - 1])]
    {
        let _ = write!(
            html,
            "<text x=\"{x}\" y=\"{}\" text-anchor=\"{anchor}\">{moment}</text>",
            bottom + LABEL_HEIGHT
        );
    }
    for ((row, column), count) in cells.into_iter().filter(|&(_, count)| count != 0) {
        let (first, last) = (rows[row][0].address, rows[row][rows[row].len() - 1].address + (PAGE_SIZE - 1));
        let _ = writeln!(
            html,
            "<rect x=\"{:.1}\" y=\"{}\" width=\"{width:.1}\" height=\"{height}\" fill=\"{}\"><title>{} at {first:#x}-{last:#x} from {}</title></rect>",
            LABELS + width * column as f64,
            height * row,
            colour(count, most),
            grouped(count),
            starts[column],
        );
    }
    html.push_str("</svg>\n");
}
