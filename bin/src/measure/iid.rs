//! Whether samples are independent and identically distributed, by the permutation tests of NIST SP 800-90B,
//! section 5.1.
//!
//! The standard is written for symbols, and times are not that. So each sample is replaced by its rank, which
//! also keeps one outlier from deciding a test, and the tests that look for equal symbols see 16 levels of rank.

use std::io::Read;

use bzip2::Compression;
use bzip2::read::BzEncoder;

const SHUFFLES: usize = 10_000;
/// A statistic fails if at most this many shuffles reach it, from either side.
const TAIL: usize = 5;
const LAGS: [usize; 5] = [1, 2, 8, 16, 32];
const LEVELS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statistic {
    Excursion,
    DirectionalRuns,
    LongestDirectionalRun,
    IncreasesOrDecreases,
    MedianRuns,
    LongestMedianRun,
    MeanCollision,
    LongestCollision,
    Periodicity(usize),
    Covariance(usize),
    Compression,
}

/// The costly one comes last.
fn statistics() -> impl Iterator<Item = Statistic> {
    use Statistic::*;
    let runs = [DirectionalRuns, LongestDirectionalRun, IncreasesOrDecreases, MedianRuns, LongestMedianRun];
    let lagged = LAGS.map(Periodicity).into_iter().chain(LAGS.map(Covariance));
    [Excursion]
        .into_iter()
        .chain(runs)
        .chain([MeanCollision, LongestCollision])
        .chain(lagged)
        .chain([Compression])
}

#[derive(Clone, Copy)]
struct Symbol {
    /// How many samples are smaller.
    rank: usize,
    level: u8,
    below_median: bool,
}

pub fn is_iid(samples: &[f64]) -> bool {
    let symbols = symbols(samples);
    statistics().all(|statistic| statistic.is_typical(&symbols))
}

fn symbols(samples: &[f64]) -> Vec<Symbol> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let symbol = |sample: &f64| {
        let rank = sorted.partition_point(|other| other < sample);
        Symbol {
            rank,
            level: (rank * LEVELS / sorted.len()) as u8,
            below_median: *sample < sorted[sorted.len() / 2],
        }
    };
    samples.iter().map(symbol).collect()
}

impl Statistic {
    /// Stops as soon as no further shuffle could change the answer.
    fn is_typical(self, symbols: &[Symbol]) -> bool {
        let (original, mut shuffled, mut random) =
            (self.of(symbols), symbols.to_vec(), fastrand::Rng::with_seed(1));
        let (mut at_least, mut at_most) = (0, 0);
        (0..SHUFFLES).any(|_| {
            random.shuffle(&mut shuffled);
            let value = self.of(&shuffled);
            at_least += usize::from(value >= original);
            at_most += usize::from(value <= original);
            at_least > TAIL && at_most > TAIL
        })
    }

    fn of(self, symbols: &[Symbol]) -> f64 {
        let rises = || symbols.windows(2).map(|pair| pair[0].rank <= pair[1].rank);
        let sides = || symbols.iter().map(|symbol| symbol.below_median);
        let lagged = |lag| symbols.iter().zip(symbols.iter().skip(lag));
        (match self {
            Self::Excursion => return excursion(symbols),
            Self::DirectionalRuns => runs(rises()).count,
            Self::LongestDirectionalRun => runs(rises()).longest,
            Self::IncreasesOrDecreases => {
                rises().filter(|up| *up).count().max(rises().filter(|up| !up).count())
            }
            Self::MedianRuns => runs(sides()).count,
            Self::LongestMedianRun => runs(sides()).longest,
            Self::MeanCollision => {
                let (count, sum) =
                    collisions(symbols).fold((0, 0), |(count, sum), gap| (count + 1, sum + gap));
                return sum as f64 / f64::from(count.max(1));
            }
            Self::LongestCollision => collisions(symbols).max().unwrap_or(0),
            Self::Periodicity(lag) => lagged(lag).filter(|(a, b)| a.level == b.level).count(),
            Self::Covariance(lag) => lagged(lag).map(|(a, b)| a.rank * b.rank).sum(),
            Self::Compression => compressed_length(symbols),
        }) as f64
    }
}

/// How far the running sum strays from the mean's.
fn excursion(symbols: &[Symbol]) -> f64 {
    let mean = symbols.iter().map(|symbol| symbol.rank).sum::<usize>() as f64 / symbols.len() as f64;
    let sums = symbols.iter().scan(0, |sum, symbol| {
        *sum += symbol.rank;
        Some(*sum as f64)
    });
    sums.zip(1..).map(|(sum, count)| (sum - f64::from(count) * mean).abs()).fold(0.0, f64::max)
}

#[derive(Default)]
struct Runs {
    count: usize,
    longest: usize,
}

fn runs(values: impl Iterator<Item = bool>) -> Runs {
    let (mut runs, mut last, mut length) = (Runs::default(), None, 0);
    for value in values {
        let starts = last.replace(value) != Some(value);
        length = if starts { 1 } else { length + 1 };
        runs = Runs { count: runs.count + usize::from(starts), longest: runs.longest.max(length) };
    }
    runs
}

/// The lengths of the stretches that each end at their first repeated level.
fn collisions(symbols: &[Symbol]) -> impl Iterator<Item = usize> {
    let mut seen = 0u16;
    symbols.iter().filter_map(move |symbol| {
        let bit = 1 << symbol.level;
        let length = (seen & bit != 0).then(|| seen.count_ones() as usize + 1);
        seen = if length.is_some() { 0 } else { seen | bit };
        length
    })
}

fn compressed_length(symbols: &[Symbol]) -> usize {
    let text = symbols.iter().map(|symbol| symbol.level.to_string()).collect::<Vec<_>>().join(" ");
    BzEncoder::new(text.as_bytes(), Compression::fast())
        .read_to_end(&mut Vec::new())
        .expect("it is all in memory")
}

#[cfg(test)]
mod tests {
    use super::Statistic::*;
    use super::*;

    /// Skewed as times are, with a spread of about 1.
    fn noise_plus(seed: u64, signal: impl Fn(usize) -> f64) -> Vec<f64> {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..100).map(|index| 10.0 - random.f64().ln() + signal(index)).collect()
    }

    fn accepted(seeds: u64, signal: impl Fn(usize) -> f64) -> usize {
        (100..100 + seeds).filter(|seed| is_iid(&noise_plus(*seed, &signal))).count()
    }

    #[test]
    fn independent_noise_is_accepted() {
        // Each of 19 tests wrongly fails about once in a thousand.
        assert!(accepted(50, |_| 0.0) >= 47);
        assert!(is_iid(&[3e-6; 100]));
        assert!(is_iid(&noise_plus(7, |_| 0.0).iter().map(|time| time.round()).collect::<Vec<_>>()));
    }

    #[test]
    fn a_trend_a_step_and_a_period_are_rejected() {
        assert_eq!(accepted(5, |index| index as f64 * 0.03), 0);
        assert_eq!(accepted(5, |index| if index < 60 { 0.0 } else { 1.5 }), 0);
        for period in [2, 5, 16] {
            assert_eq!(accepted(5, |index| if index % period < period / 2 { 3.0 } else { 0.0 }), 0);
        }
    }

    #[test]
    fn each_statistic_can_fail_by_itself() {
        let rising = symbols(&(0..256).map(f64::from).collect::<Vec<_>>());
        let repeating = symbols(&(0..256).map(|index| f64::from(index % 16)).collect::<Vec<_>>());
        for statistic in statistics() {
            assert!(!statistic.is_typical(&rising) || !statistic.is_typical(&repeating), "{statistic:?}");
        }
        assert_eq!(statistics().count(), 19);
    }

    #[test]
    fn the_statistics_are_as_the_standard_defines_them() {
        // Their ranks are 2, 0, 4, 2, 5, 6, 0.
        let symbols = symbols(&[2.0, 1.0, 3.0, 2.0, 4.0, 9.0, 1.0]);
        let expected = [
            (Excursion, 38.0 / 7.0 - 2.0),
            (DirectionalRuns, 5.0),
            (LongestDirectionalRun, 2.0),
            (IncreasesOrDecreases, 3.0),
            (MedianRuns, 4.0),
            (LongestMedianRun, 4.0),
            (MeanCollision, 4.0),
            (LongestCollision, 4.0),
            (Periodicity(3), 1.0),
            (Covariance(2), 40.0),
        ];
        for (statistic, value) in expected {
            assert!((statistic.of(&symbols) - value).abs() < 1e-9, "{statistic:?}");
        }
    }
}
