//! A campaign's report: one page, with no script. All text from a guest or a user goes through [`Text`].

use std::collections::BTreeMap;
use std::fmt::{self, Display, Write};
use std::fs;
use std::path::{Path, PathBuf};

use reports::html::{MARK, check_folder, read_source};
use reports::text::{grouped, markup};

use super::tally::{Share, TIME_BINS, Tally, Weights};
use crate::{Error, Outcome};

const STYLE: &str = include_str!("report.css");
const MOST_BARS: usize = 32;
const MOST_FILES: usize = 50;
/// A longer file is cut down to the lines around those that were hit.
const WHOLE_FILE_LINES: usize = 400;
const CONTEXT_LINES: u32 = 3;

struct Text<'a>(&'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&markup(&self.0.replace('\t', "    ")))
    }
}

/// `facts` are sentences about the campaign. Returns the path of the page.
pub fn write(tally: &Tally, title: &str, facts: &[String], folder: &Path) -> Result<PathBuf, Error> {
    check_folder(folder)?;
    let (mut page, path) = (Page { tally, html: String::new() }, folder.join("index.html"));
    page.whole(title, facts).expect("a string takes all");
    fs::create_dir_all(folder)
        .and_then(|()| fs::write(&path, page.html))
        .map_err(Error::file("write", &path))?;
    Ok(path)
}

struct Page<'a> {
    tally: &'a Tally,
    html: String,
}

/// Those with the most failures come first.
fn ranked<Key>(groups: &BTreeMap<Key, Weights>) -> Vec<(&Key, &Weights)> {
    let mut ranked: Vec<_> = groups.iter().collect();
    ranked.sort_by(|(_, a), (_, b)| {
        b.failures().total_cmp(&a.failures()).then(b.total().total_cmp(&a.total()))
    });
    ranked
}

fn largest<'a>(all: impl IntoIterator<Item = &'a Weights>) -> f64 {
    all.into_iter().map(Weights::total).fold(0.0, f64::max)
}

/// Failures come first, so that they line up along the axis.
fn parts(weights: &Weights) -> impl Iterator<Item = (Outcome, f64)> {
    let mut parts: Vec<_> =
        Outcome::ALL.into_iter().zip(weights.0).filter(|&(_, weight)| weight > 0.0).collect();
    parts.sort_by_key(|(outcome, _)| !outcome.is_failure());
    parts.into_iter()
}

fn in_words(weights: &Weights) -> String {
    parts(weights)
        .map(|(outcome, weight)| format!("{} {}", amount(weight), outcome.name()))
        .collect::<Vec<_>>()
        .join(", ")
}

fn amount(weight: f64) -> f64 {
    (weight * 100.0).round() / 100.0
}

/// `extent` is `width` or `height`, and is full at the weight `full`.
fn stack(weights: &Weights, extent: &str, full: f64, label: &str) -> String {
    let size = 100.0 * weights.total() / full;
    let segment = |(outcome, weight): (Outcome, f64)| {
        format!("<i class=\"{}\" style=\"flex:{weight}\"></i>", outcome.name())
    };
    let (segments, words) =
        (parts(weights).map(segment).collect::<String>(), format!("{}{}", Text(label), in_words(weights)));
    format!(
        "<div class=\"stack\" style=\"{extent}:{size:.1}%\" role=\"img\" aria-label=\"{words}\" title=\"{words}\">{segments}</div>"
    )
}

impl Page<'_> {
    fn whole(&mut self, title: &str, facts: &[String]) -> fmt::Result {
        let (tally, title) = (self.tally, Text(title));
        write!(
            self.html,
            "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">{MARK}\
             <meta name=\"viewport\" content=\"width=device-width\"><title>Faults in {title}</title>\
             <style>{STYLE}</style><main><h1>Faults in <code>{title}</code></h1>"
        )?;
        facts.iter().try_for_each(|fact| writeln!(self.html, "<p>{}</p>", Text(fact)))?;
        self.shares("Outcomes", "Outcome", tally.outcomes().into_iter().chain([tally.failures()]))?;
        self.shares("Your verdicts", "Verdict", tally.verdicts())?;

        let bin_start =
            |bin: u64| tally.moments.start + (tally.moments.end - tally.moments.start) * bin / TIME_BINS;
        let times = (0..TIME_BINS).map(|bin| (grouped(bin_start(bin)), tally.times.get(&bin)));
        self.columns("By time", "from instruction", times.collect())?;
        let bits = tally.bits.keys().max().map_or(0, |last| last + 1);
        self.columns(
            "By bit",
            "bit",
            (0..bits).map(|bit| (bit.to_string(), tally.bits.get(&bit))).collect(),
        )?;
        let targets = ranked(&tally.targets).into_iter();
        self.bars("By register or target", targets.map(|(name, it)| (Text(name).to_string(), it)).collect())?;
        let function = |((module, name), weights): (&(String, String), _)| {
            let name = if name.is_empty() { "(no symbol)" } else { name };
            (format!("{} <small>{}</small>", Text(name), Text(last_part(module))), weights)
        };
        self.bars("By function", ranked(&tally.functions).into_iter().map(function).collect())?;
        self.sources()?;
        writeln!(self.html, "</main></html>")
    }

    fn shares(
        &mut self,
        heading: &str,
        column: &str,
        shares: impl IntoIterator<Item = Share>,
    ) -> fmt::Result {
        let mut rows = String::new();
        for share in shares {
            let class =
                Outcome::ALL.map(Outcome::name).into_iter().find(|&name| name == share.name).unwrap_or("sum");
            let figures: String = share.figures().iter().map(|figure| format!("<td>{figure}")).collect();
            writeln!(
                rows,
                "<tr><th scope=\"row\"><i class=\"key {class}\"></i>{}<td>{}{figures}<td class=\"bar\">\
                 <div class=\"stack\" style=\"width:{:.1}%\"><i class=\"{class}\" style=\"flex:1\"></i></div>",
                Text(&share.name),
                grouped(share.experiments),
                100.0 * share.share
            )?;
        }
        let head = "<td>Experiments<td>Share<td>95% interval<td>In the whole space<td>95% interval<td>";
        self.section(
            heading,
            !rows.is_empty(),
            format_args!("<table><thead><tr><th>{column}{head}<tbody>{rows}</table>"),
        )
    }

    fn section(&mut self, heading: &str, has_content: bool, content: impl Display) -> fmt::Result {
        if has_content {
            writeln!(self.html, "<section><h2>{heading}</h2>{content}</section>")
        } else {
            Ok(())
        }
    }

    /// The names are markup.
    fn bars(&mut self, heading: &str, all: Vec<(String, &Weights)>) -> fmt::Result {
        let shown = &all[..all.len().min(MOST_BARS)];
        let (full, mut rows) = (largest(shown.iter().map(|(_, weights)| *weights)), String::new());
        for (name, weights) in shown {
            let (total, failures, bar) =
                (amount(weights.total()), amount(weights.failures()), stack(weights, "width", full, ""));
            let rate = 100.0 * weights.failures() / weights.total();
            writeln!(
                rows,
                "<tr><th scope=\"row\">{name}<td>{total}<td>{failures}<td>{rate:.1}%<td class=\"bar\">{bar}"
            )?;
        }
        let more = Some(all.len() - shown.len()).filter(|&more| more != 0);
        let more = more
            .map(|more| format!("<p>{more} more have no more failures than these.</p>"))
            .unwrap_or_default();
        let head = "<thead><tr><th><td>Faults<td>Failures<td>Rate<td>";
        self.section(
            heading,
            !all.is_empty(),
            format_args!("<table class=\"names\">{head}<tbody>{rows}</table>{more}"),
        )
    }

    fn columns(&mut self, heading: &str, unit: &str, all: Vec<(String, Option<&Weights>)>) -> fmt::Result {
        let (full, mut chart) = (largest(all.iter().filter_map(|(_, weights)| *weights)), String::new());
        let spacing = all.len().div_ceil(8).max(1);
        for (index, (name, weights)) in all.iter().enumerate() {
            let bar =
                weights.map(|it| stack(it, "height", full, &format!("{unit} {name}: "))).unwrap_or_default();
            write!(chart, "<div>{bar}<span>{}</span></div>", if index % spacing == 0 { name } else { "" })?;
        }
        self.section(heading, full > 0.0, format_args!("<div class=\"columns\">{chart}</div>"))
    }

    fn sources(&mut self) -> fmt::Result {
        let lines = &self.tally.lines;
        let mut files = BTreeMap::<&str, Weights>::new();
        for ((file, _), weights) in lines {
            files
                .entry(file)
                .or_default()
                .0
                .iter_mut()
                .zip(weights.0)
                .for_each(|(sum, weight)| *sum += weight);
        }
        let shown: Vec<&str> = ranked(&files).into_iter().take(MOST_FILES).map(|(&file, _)| file).collect();
        let link = |((file, line), weights): (&(String, u32), _)| {
            let name = format!("{}:{line}", Text(last_part(file)));
            let number = shown.iter().position(|shown| shown == file);
            (
                number.map_or(name.clone(), |number| format!("<a href=\"#f{number}-{line}\">{name}</a>")),
                weights,
            )
        };
        self.bars("By line", ranked(lines).into_iter().map(link).collect())?;
        for (number, &file) in shown.iter().enumerate() {
            let hit = lines.range((file.to_owned(), 0)..=(file.to_owned(), u32::MAX));
            self.source(number, file, &hit.map(|((_, line), weights)| (*line, weights)).collect())?;
        }
        Ok(())
    }

    fn source(&mut self, number: usize, file: &str, hit: &BTreeMap<u32, &Weights>) -> fmt::Result {
        let source = read_source(Path::new(file));
        let text: Vec<_> = source.as_deref().unwrap_or_default().lines().collect();
        let (full, mut rows, mut last_shown) = (largest(hit.values().copied()), String::new(), 0);
        let beyond = hit.keys().copied().filter(|&line| line as usize > text.len()).map(|line| (line, ""));
        for (line, code) in (1u32..).zip(text.iter().copied()).chain(beyond) {
            let is_near = hit
                .range(line.saturating_sub(CONTEXT_LINES)..=line.saturating_add(CONTEXT_LINES))
                .next()
                .is_some();
            if !is_near && text.len() > WHOLE_FILE_LINES {
                continue;
            }
            if std::mem::replace(&mut last_shown, line) + 1 != line {
                rows += "<tr><td>⋯<td><td><td>";
            }
            let weights = hit.get(&line);
            let class =
                if weights.is_some_and(|it| it.failures() > 0.0) { " class=\"vulnerable\"" } else { "" };
            let figure = weights
                .map(|it| format!("{} of {}", amount(it.failures()), amount(it.total())))
                .unwrap_or_default();
            let bar = weights.map(|it| stack(it, "width", full, "")).unwrap_or_default();
            writeln!(
                rows,
                "<tr id=\"f{number}-{line}\"{class}><td>{line}<td>{figure}<td>{bar}<td>{}",
                Text(code)
            )?;
        }
        let problem = source
            .as_ref()
            .err()
            .map(|why| format!("<p>Its text cannot be shown: {}.</p>", Text(why)))
            .unwrap_or_default();
        let head = "<thead><tr><td>Line<td>Failures<td><td>";
        let content = format!("{problem}<table class=\"source\">{head}<tbody>{rows}</table>");
        self.section(&format!("<code>{}</code>", Text(file)), true, content)
    }
}

fn last_part(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
