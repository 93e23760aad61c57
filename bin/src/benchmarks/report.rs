//! The CSV that every benchmark prints on rank 0.

use anyhow::Result;
use harness::mpi::Mpi;
use harness::timer::{Contender, Timer, Timing};
use std::io::{Stdout, stdout};
use std::time::Duration;

const COLUMNS: [&str; 12] = [
    "case",
    "operation",
    "memory",
    "ranks",
    "bytes",
    "blocks",
    "us",
    "samples",
    "floor",
    "floor_us",
    "ratio",
    "status",
];
/// For one call of the subject.
const PACED_COLUMNS: [&str; 2] = ["launches", "events"];

pub struct Case<'a> {
    pub name: &'a str,
    pub operation: &'a str,
    pub bytes: usize,
    pub blocks: usize,
    /// What the time of a call is divided by, such as 2 for a round trip.
    pub divisor: u32,
}

pub struct Report<'a> {
    mpi: &'a Mpi,
    timer: Timer<'a>,
    on_device: bool,
    paced: bool,
    csv: Option<csv::Writer<Stdout>>,
    pub rows: usize,
    pub all_correct: bool,
    /// One more column, and its value in every row.
    pub extra: Option<(&'static str, String)>,
}

impl<'a> Report<'a> {
    pub fn new(mpi: &'a Mpi, timer: Timer<'a>, on_device: bool, paced: bool) -> Self {
        let csv = (mpi.rank == 0).then(|| csv::Writer::from_writer(stdout()));
        Self { mpi, timer, on_device, paced, csv, rows: 0, all_correct: true, extra: None }
    }

    /// Races the subject, unless it is skipped, against the floors, and prints a row for each floor.
    pub fn time<'b>(
        &mut self,
        case: &Case,
        subject: Option<Contender<'b>>,
        floors: Vec<Contender<'b>>,
    ) -> Result<()> {
        self.race(case, subject, floors).map(drop)
    }

    /// As [`Self::time`], with one more row for whichever floor was `best`.
    pub fn time_against_best<'b>(
        &mut self,
        case: &Case,
        subject: Contender<'b>,
        floors: Vec<Contender<'b>>,
    ) -> Result<()> {
        let timings = self.race(case, Some(subject), floors)?;
        let best = timings[1..].iter().min_by(|a, b| a.seconds.total_cmp(&b.seconds));
        self.print(case, timings.first(), "best", best)
    }

    fn race<'b>(
        &mut self,
        case: &Case,
        subject: Option<Contender<'b>>,
        floors: Vec<Contender<'b>>,
    ) -> Result<Vec<Timing>> {
        let first_floor = subject.iter().len();
        let mut contenders: Vec<_> = subject.into_iter().chain(floors).collect();
        let label = format!("{} {}", case.name, case.operation);
        let timings = self.timer.race(&label, &mut contenders)?;
        let subject = timings[..first_floor].first();
        if contenders.len() == first_floor {
            self.print(case, subject, "", None)?;
        }
        let mut floors = contenders.iter().zip(&timings).skip(first_floor);
        floors.try_for_each(|(floor, timing)| self.print(case, subject, &floor.name, Some(timing)))?;
        Ok(timings)
    }

    /// A row for something that happens only once.
    pub fn once(&mut self, case: &Case, time: Duration) -> Result<()> {
        let seconds = self.mpi.max_over_ranks(time.as_secs_f64())?;
        self.print(case, Some(&Timing { seconds, samples: 1, correct: true, driver_calls: None }), "", None)
    }

    fn print(
        &mut self,
        case: &Case,
        subject: Option<&Timing>,
        floor_name: &str,
        floor: Option<&Timing>,
    ) -> Result<()> {
        let status = match (subject, floor) {
            (Some(Timing { correct: false, .. }), _) => "wrong",
            (_, Some(Timing { correct: false, .. })) => "wrong-floor",
            (None, _) => "skipped",
            _ if self.paced => "host-share",
            _ => "ok",
        };
        self.all_correct &= !status.starts_with("wrong");
        self.rows += 1;
        let Some(csv) = &mut self.csv else { return Ok(()) };
        if self.rows == 1 {
            if self.paced {
                eprintln!(
                    "The paced driver moves no bytes: each time is the host's share, and a GPU takes longer."
                );
            }
            let names = COLUMNS.into_iter().chain(self.extra.as_ref().map(|extra| extra.0));
            csv.write_record(names.chain(PACED_COLUMNS.into_iter().filter(|_| self.paced)))?;
        }
        let microseconds =
            |timing: Option<&Timing>| timing.map(|timing| timing.seconds * 1e6 / f64::from(case.divisor));
        let (us, floor_us) = (microseconds(subject), microseconds(floor));
        let decimal = |number: Option<f64>| number.map(|number| format!("{number:.3}")).unwrap_or_default();
        let cells = [
            case.name,
            case.operation,
            if self.on_device { "device" } else { "host" },
            &self.mpi.ranks.to_string(),
            &case.bytes.to_string(),
            &case.blocks.to_string(),
            &decimal(us),
            &subject.map_or(0, |timing| timing.samples).to_string(),
            floor_name,
            &decimal(floor_us),
            &decimal(us.zip(floor_us).map(|(us, floor_us)| us / floor_us)),
            status,
        ];
        let calls = subject.and_then(|timing| timing.driver_calls);
        let counts = [0, 1].map(|kind| decimal(calls.map(|calls| calls[kind] / f64::from(case.divisor))));
        let cells = cells.into_iter().chain(self.extra.as_ref().map(|extra| extra.1.as_str()));
        csv.write_record(cells.chain(counts.iter().map(String::as_str).filter(|_| self.paced)))?;
        Ok(csv.flush()?)
    }
}
