//! lcov's exclusion comments. A section starts with the line of its `START`, and ends before its `STOP`.

use std::ops::Range;

use memchr::memmem;

const PREFIX: &[u8] = b"LCOV_EXCL";

#[derive(Default)]
pub(super) struct Exclusions {
    lines: Sections,
    branches: Sections,
}

#[derive(Default)]
struct Sections {
    closed: Vec<Range<u32>>,
    open: Option<u32>,
}

impl Exclusions {
    /// `None` if the text has no marker.
    pub(super) fn find(text: &[u8]) -> Option<Exclusions> {
        let mut found = None::<Exclusions>;
        let (mut line, mut counted) = (1_u32, 0);
        for position in memmem::find_iter(text, PREFIX) {
            line += u32::try_from(memchr::memchr_iter(b'\n', &text[counted..position]).count()).ok()?;
            counted = position;
            let rest = &text[position + PREFIX.len()..];
            let length = rest.iter().take_while(|&&it| it.is_ascii_alphanumeric() || it == b'_').count();
            let found = found.get_or_insert_default();
            let (sections, word) = match rest[..length].strip_prefix(b"_BR") {
                Some(word) => (&mut found.branches, word),
                None => (&mut found.lines, &rest[..length]),
            };
            match word {
                b"_LINE" => sections.closed.push(line..line + 1),
                b"_START" => sections.open = sections.open.or(Some(line)),
                b"_STOP" => sections.closed.extend(sections.open.take().map(|start| start..line)),
                _ => {}
            }
        }
        found
    }

    pub(super) fn has_line(&self, line: u32) -> bool {
        self.lines.contains(line)
    }

    pub(super) fn has_branches_of(&self, line: u32) -> bool {
        self.branches.contains(line)
    }

    /// Where a section starts that never ends, with the stem of its markers.
    pub(super) fn unclosed(&self) -> impl Iterator<Item = (u32, &'static str)> {
        let open = [(self.lines.open, "LCOV_EXCL"), (self.branches.open, "LCOV_EXCL_BR")];
        open.into_iter().filter_map(|(line, marker)| Some((line?, marker)))
    }
}

impl Sections {
    fn contains(&self, line: u32) -> bool {
        self.open.is_some_and(|start| line >= start) || self.closed.iter().any(|it| it.contains(&line))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markers_mean_what_they_do_to_lcov() {
        let text =
            b"\xef\xbb\xbfa // LCOV_EXCL_LINE\r\ncaf\xe9\r\n/*LCOV_EXCL_START*/\r\nb # LCOV_EXCL_LINE\n\
                     c // LCOV_EXCL_STOP\nLCOV_EXCL_LINES\nd // LCOV_EXCL_BR_LINE\ne\nLCOV_EXCL_BR_START\nf";
        let found = Exclusions::find(text).unwrap();
        assert_eq!((1..=10).filter(|&line| found.has_line(line)).collect::<Vec<_>>(), [1, 3, 4]);
        assert_eq!((1..=10).filter(|&line| found.has_branches_of(line)).collect::<Vec<_>>(), [7, 9, 10]);
        assert_eq!(found.unclosed().collect::<Vec<_>>(), [(9, "LCOV_EXCL_BR")]);
    }
}
