//! Times rival ways of doing one thing in alternating bursts, and checks the bytes of each.

use super::buffer::Output;
use super::mpi::Mpi;
use super::paced::Paced;
use anyhow::Result;
use std::time::Instant;

/// Seconds. A first call that is slower than this and the budget is not just warming up.
const LONGEST_WARM_UP: f64 = 0.5;
/// Seconds. Faster calls are timed in batches, so that reading the clock doesn't show.
const SHORTEST_SAMPLE: f64 = 10e-6;
/// How many turns each contender's samples are spread over.
const TURNS: usize = 10;

pub type Operation<'a> = Box<dyn FnMut() -> Result<()> + 'a>;

pub struct Contender<'a> {
    pub name: String,
    pub outputs: &'a [Output<'a>],
    pub operation: Operation<'a>,
}

impl<'a> Contender<'a> {
    pub fn new(name: &str, outputs: &'a [Output<'a>], operation: impl FnMut() -> Result<()> + 'a) -> Self {
        Self { name: name.into(), outputs, operation: Box::new(operation) }
    }
}

#[derive(Clone, Copy)]
pub struct Timing {
    /// The median for one call, on the slowest rank.
    pub seconds: f64,
    pub samples: usize,
    pub correct: bool,
    /// On the paced driver: this rank's launches and events for one call, over its last turn.
    pub driver_calls: Option<[f64; 2]>,
}

#[derive(Clone, Copy)]
pub struct Timer<'a> {
    /// The ranks that make each call together, or `None` for this rank alone.
    pub group: Option<&'a Mpi>,
    /// Seconds for each contender.
    pub budget: f64,
    pub max_samples: usize,
}

/// One contender's progress. All but the samples' values is the same on every rank.
#[derive(Default)]
struct Tally {
    samples: Vec<f64>,
    spent: f64,
    estimate: f64,
    /// Known early if the first call is also the last.
    correct: Option<bool>,
    driver_calls: Option<[f64; 2]>,
}

impl Timer<'_> {
    /// A rough comparison on this rank alone, for choosing among variants.
    pub fn quick() -> Self {
        Self { group: None, budget: 3e-3, max_samples: 40 }
    }

    pub fn race(&self, case: &str, contenders: &mut [Contender]) -> Result<Vec<Timing>> {
        let mut tallies: Vec<_> =
            contenders.iter_mut().map(|contender| self.first_call(case, contender)).collect::<Result<_>>()?;
        while tallies.iter().any(|tally| self.wants_more(tally)) {
            for (contender, tally) in contenders.iter_mut().zip(&mut tallies) {
                if self.wants_more(tally) {
                    self.take_turn(&mut contender.operation, tally)?;
                }
            }
        }
        contenders
            .iter_mut()
            .zip(tallies)
            .map(|(contender, tally)| self.conclude(case, contender, tally))
            .collect()
    }

    fn first_call(&self, case: &str, contender: &mut Contender) -> Result<Tally> {
        let estimate = self.fresh_call(contender)?;
        if estimate <= self.budget.max(LONGEST_WARM_UP) {
            return Ok(Tally { estimate, ..Tally::default() });
        }
        Ok(Tally {
            samples: vec![estimate],
            spent: estimate,
            estimate,
            correct: Some(self.check(case, contender)?),
            driver_calls: None,
        })
    }

    fn wants_more(&self, tally: &Tally) -> bool {
        tally.samples.is_empty() || (tally.samples.len() < self.max_samples && tally.spent < self.budget)
    }

    fn take_turn(&self, operation: &mut Operation, tally: &mut Tally) -> Result<()> {
        let batch = ((SHORTEST_SAMPLE / tally.estimate) as usize).clamp(1, 1000);
        let affordable = (self.budget / TURNS as f64 / (tally.estimate * batch as f64)) as usize;
        let wanted = self.max_samples.div_ceil(TURNS).min(self.max_samples - tally.samples.len());
        let samples = affordable.clamp(1, wanted);
        tally.samples.reserve(samples);
        let counted = || Paced::find().map(Paced::launches_and_events);
        let before = counted();
        let seconds = self.together(|| {
            for _ in 0..samples {
                let start = Instant::now();
                (0..batch).try_for_each(|_| operation())?;
                tally.samples.push(start.elapsed().as_secs_f64() / batch as f64);
            }
            Ok(())
        })?;
        tally.driver_calls = before.zip(counted()).map(|(before, after)| {
            std::array::from_fn(|kind| (after[kind] - before[kind]) as f64 / (samples * batch) as f64)
        });
        tally.spent += seconds;
        tally.estimate = seconds / (samples * batch) as f64;
        Ok(())
    }

    /// Checks one more call, which takes whatever path repetition has led to.
    fn conclude(&self, case: &str, contender: &mut Contender, mut tally: Tally) -> Result<Timing> {
        let correct = match tally.correct {
            Some(correct) => correct,
            None if contender.outputs.is_empty() => true,
            None => self.fresh_call(contender).and_then(|_| self.check(case, contender))?,
        };
        tally.samples.sort_by(f64::total_cmp);
        let samples = tally.samples.len();
        let median = tally.samples[(samples - 1) / 2].midpoint(tally.samples[samples / 2]);
        Ok(Timing { seconds: self.worst(median)?, samples, correct, driver_calls: tally.driver_calls })
    }

    fn fresh_call(&self, contender: &mut Contender) -> Result<f64> {
        contender.outputs.iter().try_for_each(Output::reset)?;
        self.together(&mut contender.operation)
    }

    fn check(&self, case: &str, contender: &Contender) -> Result<bool> {
        let mistake =
            contender.outputs.iter().find_map(|output| output.find_mistake().transpose()).transpose()?;
        if let Some(mistake) = &mistake {
            let rank = self.group.map_or(0, |mpi| mpi.rank);
            eprintln!("wrong bytes in {case} ({}) on rank {rank}: {mistake}", contender.name);
        }
        Ok(self.worst(mistake.is_some().into())? == 0.0)
    }

    /// Starts `work` on all ranks at once, and returns the seconds that the slowest took.
    fn together(&self, work: impl FnOnce() -> Result<()>) -> Result<f64> {
        self.group.map(Mpi::barrier).transpose()?;
        let start = Instant::now();
        work()?;
        self.worst(start.elapsed().as_secs_f64())
    }

    fn worst(&self, value: f64) -> Result<f64> {
        self.group.map_or(Ok(value), |mpi| mpi.max_over_ranks(value))
    }
}
