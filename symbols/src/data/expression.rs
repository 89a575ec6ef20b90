//! Reads the names of variables and their parts, as traces write them.

use std::ops::Range;

#[derive(Clone, PartialEq)]
pub(crate) enum Hop {
    /// A variable or a member.
    Name(String),
    /// What a pointer points to, which is no part of the pointer.
    Target,
    /// `[3]`, `[3]@4`, or `[]` for all.
    Elements(Range<i64>),
    /// `[i]`.
    Indexed(String),
}

impl Hop {
    fn of_index(text: &str) -> Self {
        match text.parse::<i64>() {
            Ok(index) => Self::Elements(index..index.saturating_add(1)),
            Err(_) if text.is_empty() => Self::Elements(ALL),
            Err(_) => Self::Indexed(text.to_owned()),
        }
    }

    fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Elements(a), Self::Elements(b)) => a.start < b.end && b.start < a.end,
            (Self::Elements(any), Self::Indexed(_)) | (Self::Indexed(_), Self::Elements(any)) => *any == ALL,
            (Self::Elements(some), Self::Target) | (Self::Target, Self::Elements(some)) => some.contains(&0),
            _ => self == other,
        }
    }
}

pub(super) const ALL: Range<i64> = i64::MIN..i64::MAX;

/// The way from a variable to an object. Text that is no expression leads nowhere.
pub(super) struct Expression(Vec<Hop>);

impl Expression {
    pub(super) fn new(text: &str) -> Self {
        // With the stars that have yet to take effect, for each open parenthesis.
        let (mut hops, mut stars, mut rest) = (Vec::new(), vec![0], text.trim());
        while let Some(first) = rest.chars().next() {
            let word = first.len_utf8();
            let word = rest[word..].find(['.', '-', '[', ')', '@']).map_or(rest.len(), |end| word + end);
            let mut length = 1;
            match first {
                '*' => stars.last_mut().into_iter().for_each(|count| *count += 1),
                '(' => stars.push(0),
                ')' => hops.extend((0..stars.pop().unwrap_or(0)).map(|_| Hop::Target)),
                '.' => {}
                '-' if rest.starts_with("->") => {
                    hops.push(Hop::Target);
                    length = 2;
                }
                '[' if let Some(end) = closing_bracket(rest) => {
                    hops.push(Hop::of_index(&rest[1..end]));
                    length = end + 1;
                }
                '@' if let Ok(count) = rest[1..word].parse::<i64>() => {
                    if let Some(Hop::Elements(run)) = hops.last_mut().filter(|it| **it != Hop::Elements(ALL))
                    {
                        run.end = run.start.saturating_add(count);
                    }
                    length = word;
                }
                _ => {
                    hops.push(Hop::Name(rest[..word].trim_start_matches("::").to_owned()));
                    length = word;
                }
            }
            rest = &rest[length..];
        }
        hops.extend((0..stars.iter().sum()).map(|_| Hop::Target));
        Self(hops)
    }

    /// The rest of the way, if it leads through what `start` names.
    pub(super) fn after(&self, start: &Self) -> Option<&[Hop]> {
        let (own, rest) = self.0.split_at_checked(start.0.len())?;
        (!own.is_empty() && own.iter().zip(&start.0).all(|(a, b)| a.overlaps(b))).then_some(rest)
    }
}

/// For the one that `text` starts with.
fn closing_bracket(text: &str) -> Option<usize> {
    let mut depth = 0;
    text.bytes().position(|letter| {
        depth += i32::from(letter == b'[') - i32::from(letter == b']');
        depth == 0
    })
}

#[cfg(test)]
mod tests {
    use super::{Expression, Hop};

    fn hops_after(whole: &str, start: &str) -> Option<usize> {
        Expression::new(whole).after(&Expression::new(start)).map(<[Hop]>::len)
    }

    #[test]
    fn an_expression_leads_through_its_start_however_that_is_written() {
        for (whole, start, left) in [
            ("t[3].key", "t", Some(2)),
            ("t[].key", "t[s.at[2]].key", Some(0)),
            ("t[10]", "t[8]@4", Some(0)),
            ("p->a", "*p", Some(1)),
            ("p->a", "p[0].a", Some(0)),
            ("p->a->b", "*p->a", Some(1)),
            ("(*p)->a", "**p", Some(1)),
            ("count", "::count", Some(0)),
            ("table", "t", None),
            ("t[3].key", "t[2]", None),
            ("t[12]", "t[8]@4", None),
            ("t[1]", "t[i]", None),
            ("p", "*p", None),
            ("t", "", None),
            ("t[1", "t[1]", None),
        ] {
            assert_eq!(hops_after(whole, start), left, "{whole} {start}");
        }
    }

    #[test]
    fn any_text_is_read_to_its_end() {
        let (mut random, letters) =
            (fastrand::Rng::with_seed(1), "aé19*()[].->@: ".chars().collect::<Vec<_>>());
        for _ in 0..20_000 {
            let text: String =
                (0..random.usize(..12)).map(|_| letters[random.usize(..letters.len())]).collect();
            assert!(Expression::new(&text).0.len() <= text.len(), "{text}");
        }
    }
}
