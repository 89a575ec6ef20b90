//! Sample sizes and exact confidence intervals.

/// Each tail of a 95% interval.
const TAIL: f64 = 0.025;
const NORMAL_QUANTILE: f64 = 1.959_963_984_540_054;

/// How many draws give any share to within `margin`, a fraction, at 95%.
#[expect(clippy::cast_possible_truncation, reason = "it is a whole number, and saturates")]
pub fn draws_for_margin(margin: f64) -> u64 {
    (NORMAL_QUANTILE / (2.0 * margin)).powi(2).ceil() as u64
}

/// Clopper and Pearson's 95% interval for the share behind `hits` among `draws`.
pub(super) fn interval(hits: u64, draws: u64) -> [f64; 2] {
    [lower_bound(hits, draws), 1.0 - lower_bound(draws - hits, draws)]
}

fn lower_bound(hits: u64, draws: u64) -> f64 {
    let (mut low, mut high) = (0.0, hits as f64 / draws as f64);
    for _ in 0..if hits == 0 { 0 } else { 60 } {
        let middle = (low + high) / 2.0;
        *(if chance_of_at_least(hits, draws, middle) < TAIL { &mut low } else { &mut high }) = middle;
    }
    low
}

/// The binomial terms are summed outwards from the largest, and relative to it, so that none overflows.
#[expect(clippy::cast_possible_truncation, reason = "the mode is rounded down")]
fn chance_of_at_least(hits: u64, draws: u64, share: f64) -> f64 {
    let mode = (((draws + 1) as f64 * share) as u64).min(draws);
    // The term for `count + 1` over that for `count`.
    let ratio = |count: u64| (draws - count) as f64 / (count + 1) as f64 * share / (1.0 - share);
    let upwards = std::iter::successors(Some((mode, 1.0)), |&(count, term)| {
        (count < draws).then(|| (count + 1, term * ratio(count)))
    });
    let downwards = std::iter::successors(Some((mode, 1.0)), |&(count, term)| {
        (count > 0).then(|| (count - 1, term / ratio(count - 1)))
    });
    let matters = |&(_, term): &(u64, f64)| term > 1e-20;
    let terms = upwards.take_while(matters).chain(downwards.skip(1).take_while(matters));
    let (tail, all) = terms.fold((0.0, 0.0), |(tail, all), (count, term)| {
        (tail + if count >= hits { term } else { 0.0 }, all + term)
    });
    tail / all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn margins_take_the_usual_numbers() {
        assert_eq!([0.03, 0.01].map(draws_for_margin), [1068, 9604]);
    }

    #[test]
    fn intervals_are_those_of_scipy() {
        // From `scipy.stats.binomtest(hits, draws).proportion_ci()`.
        for (hits, draws, expected) in [
            (0, 10, [0.00000000000, 0.30849710782]),
            (1, 1, [0.02500000000, 1.00000000000]),
            (3, 20, [0.03207093719, 0.37892682655]),
            (81, 263, [0.25273674559, 0.36762192260]),
            (534, 1_068, [0.46958009957, 0.53041990043]),
            (7, 100_000, [0.00002814408, 0.00014422140]),
            (600_000, 1_000_000, [0.59903902917, 0.60096039157]),
        ] {
            let found = interval(hits, draws);
            assert!(
                (0..2).all(|end| (found[end] - expected[end]).abs() < 1e-9),
                "{hits} of {draws}: {found:?}"
            );
        }
    }
}
