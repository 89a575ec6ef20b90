//! Text and numbers for people. What comes from a guest must never steer a terminal.

use std::borrow::Cow;

use iced_x86::{Formatter, IntelFormatter};

/// `text` with control characters, and those that reorder what follows, written as escapes.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |letter: char| {
        letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut escaped = String::new();
    for letter in text.chars() {
        if is_unsafe(letter) { escaped.extend(letter.escape_default()) } else { escaped.push(letter) }
    }
    escaped.into()
}

/// For CSV: a spreadsheet would run text that starts like a formula.
pub fn without_formula(text: Cow<'_, str>) -> Cow<'_, str> {
    if text.starts_with(['=', '+', '-', '@']) { format!("'{text}").into() } else { text }
}

/// For HTML and XML, in content and in quoted attributes.
pub fn markup(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    entities
        .into_iter()
        .fold(printable(text).into_owned(), |text, (letter, entity)| text.replace(letter, entity))
}

/// Intel's syntax, with numbers as `objdump` has them.
pub fn disassembler() -> IntelFormatter {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    options.set_first_operand_char_index(7);
    formatter
}

/// A command line that a shell would split into `words`.
pub fn shell_line(words: &[String]) -> String {
    let quote = |word: &String| {
        let is_plain = |letter: char| letter.is_alphanumeric() || "_-+=/.,:@%".contains(letter);
        if !word.is_empty() && word.chars().all(is_plain) {
            word.clone()
        } else {
            format!("'{}'", word.replace('\'', r"'\''"))
        }
    };
    words.iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// As in `3-5 9`, of ascending lines.
pub(crate) fn line_ranges(lines: impl IntoIterator<Item = u32>) -> String {
    let lines: Vec<_> = lines.into_iter().collect();
    let range = |lines: &[u32]| match lines {
        [first, .., last] => format!("{first}-{last}"),
        _ => lines[0].to_string(),
    };
    lines.chunk_by(|a, b| b - a == 1).map(range).collect::<Vec<_>>().join(" ")
}

/// As in 1,234,567.
pub fn grouped(number: u64) -> String {
    let mut digits = number.to_string();
    for position in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(position, ',');
    }
    digits
}

/// With one decimal; 0% and 100% only where that is exact.
pub fn percent(part: u64, whole: u64) -> String {
    let tenths = match (u128::from(part), u128::from(whole)) {
        (0, _) => 0,
        (part, whole) if part >= whole => 1000,
        (part, whole) => match (part * 1000 + whole / 2) / whole {
            0 => return "<0.1%".to_owned(),
            tenths => tenths.min(999),
        },
    };
    format!("{}.{}%", tenths / 10, tenths % 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_grouped_by_thousands() {
        let shown = [0, 999, 1000, 123_456, 1_234_567].map(grouped);
        assert_eq!(shown, ["0", "999", "1,000", "123,456", "1,234,567"]);
    }

    #[test]
    fn nearly_all_is_not_shown_as_all() {
        let shown = [(0, 5), (1, 100_000), (1, 3), (99_999, 100_000), (5, 5)].map(|(a, b)| percent(a, b));
        assert_eq!(shown, ["0.0%", "<0.1%", "33.3%", "99.9%", "100.0%"]);
    }

    #[test]
    fn a_shell_splits_a_line_into_its_words() {
        let words = ["printf", "%s|", "it's", "", "$HOME `x`", "a\nb", "*"].map(str::to_owned);
        let output = std::process::Command::new("sh").arg("-c").arg(shell_line(&words)).output().unwrap();
        assert_eq!(output.stdout, b"it's||$HOME `x`|a\nb|*|");
    }
}
