//! Samples one operation until a series of its times passes as IID, or its budget ends.

use super::iid::is_iid;
use anyhow::Result;
use formats::profile::format::Time;
use harness::mpi::Mpi;
use std::time::Instant;

const LONGEST_SERIES: usize = 100;
/// A shorter one is not tested: the longest lag is 32.
const SHORTEST_SERIES: usize = 40;
/// Taken whatever they cost.
const FEWEST_SAMPLES: usize = 3;
/// Quick operations are timed in batches, so that about this many series fit in a budget.
const SERIES_IN_BUDGET: f64 = 8.0;

#[derive(Clone, Copy)]
pub struct Sampler<'a> {
    /// The ranks that make each call together, if there are two. Rank 0's clock is the one that counts.
    pub pair: Option<&'a Mpi>,
    /// Seconds.
    pub budget: f64,
}

pub struct Sampled {
    /// The median of the series that passed, or else of all samples.
    pub time: Time,
    /// The seconds that a budget of nothing would have saved.
    pub optional: f64,
}

impl Sampler<'_> {
    /// Rank 0's value.
    pub fn agree(&self, value: usize) -> Result<usize> {
        self.pair.map_or(Ok(value), |mpi| Ok(mpi.gather_all(value)?[0]))
    }

    /// `operation` makes so many calls, and returns the seconds that they took.
    pub fn sample(
        &self,
        warm_ups: usize,
        mut operation: impl FnMut(usize) -> Result<f64>,
    ) -> Result<Sampled> {
        operation(warm_ups)?;
        let (estimate, start) = (operation(1)?.max(1e-8), Instant::now());
        let batch =
            self.agree((self.budget / SERIES_IN_BUDGET / LONGEST_SERIES as f64 / estimate) as usize)?.max(1);
        let (mut all, mut passed, mut each) = (Vec::new(), None, estimate * batch as f64);
        loop {
            let affordable = ((self.budget - start.elapsed().as_secs_f64()) / each) as usize;
            let length = self.agree(match affordable.min(LONGEST_SERIES) {
                length if all.is_empty() => length.max(FEWEST_SAMPLES),
                length if passed.is_none() && length >= SHORTEST_SERIES => length,
                _ => 0,
            })?;
            if length == 0 {
                break;
            }
            let series: Vec<_> = (0..length).map(|_| operation(batch)).collect::<Result<_>>()?;
            each = series.iter().sum::<f64>() / length as f64;
            all.extend_from_slice(&series);
            // A series that drifted is not mended by more of it, so each try starts afresh.
            let judges = self.pair.is_none_or(|mpi| mpi.rank == 0) && length >= SHORTEST_SERIES;
            passed = (judges && is_iid(&series)).then_some(series);
        }
        let (iid, mut samples) = (passed.is_some(), passed.unwrap_or(all));
        samples.sort_by(f64::total_cmp);
        let time = samples[samples.len() / 2] / batch as f64;
        let optional = (start.elapsed().as_secs_f64() - FEWEST_SAMPLES as f64 * time).max(0.0);
        Ok(Sampled { time: Time { time, iid, unknown: Default::default() }, optional })
    }
}

/// For [`Sampler::sample`]: the time of calls to `operation`, each of which does the work `divisor` times.
pub fn clocked(divisor: u32, mut operation: impl FnMut() -> Result<()>) -> impl FnMut(usize) -> Result<f64> {
    move |calls| {
        let start = Instant::now();
        (0..calls).try_for_each(|_| operation())?;
        Ok(start.elapsed().as_secs_f64() / f64::from(divisor))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns how many times it was asked, and what it made of them.
    fn sample(budget: f64, time: impl Fn(usize) -> f64) -> (usize, Time) {
        let (mut asked, mut random) = (0, fastrand::Rng::with_seed(3));
        let sampled = Sampler { pair: None, budget }.sample(1, |calls| {
            asked += 1;
            Ok((time(asked) + random.f64()) * 1e-9 * calls as f64)
        });
        (asked, sampled.unwrap().time)
    }

    #[test]
    fn it_samples_until_a_series_passes_and_keeps_only_that_one() {
        let (asked, time) = sample(1000.0, |asked| 50.0 + 250usize.saturating_sub(asked) as f64);
        assert_eq!((asked, time.iid), (2 + 4 * LONGEST_SERIES, true));
        assert!((50e-9..51e-9).contains(&time.time));
    }

    #[test]
    fn it_says_when_the_budget_ended_first() {
        assert!(!sample(0.02, |asked| 50.0 + asked as f64).1.iid);
        let (asked, time) = sample(0.0, |_| 50.0);
        assert_eq!((asked, time.iid), (2 + FEWEST_SAMPLES, false));
    }
}
