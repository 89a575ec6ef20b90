//! A flame graph as an SVG file with no script: callers below, and each frame as wide as its instructions.

use std::fmt::Write;

use reports::text::{grouped, markup, percent, shell_line};
use tracer::Ring;

use crate::follow::Code;
use crate::follow::stacks::Tree;

// In pixels.
const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
const ROW: usize = 17;
const TOP: usize = 50;
const LETTER: f64 = 6.7;
const NARROWEST: f64 = 0.2;

#[expect(clippy::cast_possible_truncation, reason = "a number of letters is rounded down")]
pub(super) fn draw(tree: &Tree, code: &Code) -> String {
    let whole: u64 = tree.nodes.iter().map(|node| node.weight).sum();
    let pixels = |instructions: u64| instructions as f64 / whole as f64 * (WIDTH - 2.0 * MARGIN);
    // By depth: where the next frame starts.
    let (mut starts, mut frames) = (vec![0], Vec::new());
    for (depth, node, total) in tree.walk(|function| code.function(function).title) {
        let start = starts[depth];
        starts.truncate(depth);
        starts.extend([start + total, start]);
        if pixels(total) >= NARROWEST && depth <= Tree::SHOWN_DEPTH {
            frames.push((depth, start, total, code.function(node.function)));
        }
        if depth == Tree::SHOWN_DEPTH && pixels(total - node.weight) >= NARROWEST {
            frames.push((depth + 1, start, total - node.weight, code.function(code.word(Tree::DEEPER))));
        }
    }

    let rows = frames.iter().map(|frame| frame.0 + 1).max().unwrap_or(0);
    let (height, command) =
        (TOP + ROW * (rows + 1), markup(&shell_line(&code.stage.recording.run.info.command)));
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" viewBox=\"0 0 {WIDTH} {height}\" font-family=\"monospace\" font-size=\"11\">\n\
         <style>g:hover rect {{ stroke: #000 }}</style>\n<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n\
         <text x=\"{MARGIN}\" y=\"20\" font-size=\"15\">{command}</text>\n\
         <text x=\"{MARGIN}\" y=\"38\">{} instructions. User code is orange, and the kernel's is blue and ends in _[k].</text>\n",
        grouped(whole)
    );
    for (depth, start, total, function) in frames {
        let (x, y, width) = (MARGIN + pixels(start), TOP + ROW * (rows - 1 - depth), pixels(total));
        let shade = function.title.bytes().fold(0, |sum, byte| (sum * 31 + usize::from(byte)) % 16);
        let module = function.module.map(|module| code.module(module));
        let (colour, suffix) = match module.map(|module| module.ring()) {
            Some(Ring::User) => (format!("hsl({} 90% 68%)", 16 + 2 * shade), ""),
            Some(Ring::Kernel) => (format!("hsl({} 65% 74%)", 190 + 2 * shade), "_[k]"),
            None => ("#ccc".to_owned(), ""),
        };
        let (name, room) = (format!("{}{suffix}", function.title), ((width - 4.0) / LETTER) as usize);
        let label: String = match name.chars().count() {
            letters if letters <= room => name.clone(),
            _ if room < 3 => String::new(),
            _ => name.chars().take(room - 1).chain(['…']).collect(),
        };
        let place = module.map(|module| format!(" in {}", module.short_name())).unwrap_or_default();
        let title = markup(&format!(
            "{}{place}: {} instructions, {}",
            function.title,
            grouped(total),
            percent(total, whole)
        ));
        let _ = write!(
            svg,
            "<g><title>{title}</title><rect x=\"{x:.2}\" y=\"{y}\" width=\"{width:.2}\" height=\"{}\" fill=\"{colour}\"/>",
            ROW - 1
        );
        if !label.is_empty() {
            let _ = write!(svg, "<text x=\"{:.2}\" y=\"{}\">{}</text>", x + 2.0, y + ROW - 5, markup(&label));
        }
        svg.push_str("</g>\n");
    }
    svg + "</svg>\n"
}
