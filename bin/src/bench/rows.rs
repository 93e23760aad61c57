//! The CSV rows that the benchmarks print.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::Result;
use csv::{ByteRecord, ReaderBuilder, Writer};
use indicatif::ProgressBar;
use serde::{Deserialize, Serialize};

use super::plan::{Job, Side};

/// `docs/benchmarks.md` describes the columns.
#[derive(Deserialize, Serialize)]
pub struct Row {
    pub case: String,
    pub operation: String,
    pub memory: String,
    pub ranks: usize,
    bytes: u64,
    blocks: u64,
    us: Option<f64>,
    samples: u64,
    pub floor: String,
    floor_us: Option<f64>,
    ratio: Option<f64>,
    pub status: String,
}

impl Row {
    pub fn is_wrong(&self) -> bool {
        self.status.starts_with("wrong")
    }

    /// Wrong bytes have no time.
    pub fn time(&self) -> Option<f64> {
        self.us.filter(|&us| us > 0.0 && !self.is_wrong())
    }

    pub fn floor_time(&self) -> Option<f64> {
        self.floor_us.filter(|&us| us > 0.0 && !self.is_wrong())
    }

    /// A case has a row for each of its floors.
    pub fn is_same_case(&self, other: &Self) -> bool {
        (&self.case, &self.operation, self.ranks) == (&other.case, &other.operation, other.ranks)
    }
}

#[derive(Default)]
pub struct Results {
    tables: BTreeMap<(&'static str, Side), Vec<Row>>,
    pub failures: Vec<String>,
}

impl Results {
    pub fn rows(&self, table: &'static str, side: Side) -> &[Row] {
        self.tables.get(&(table, side)).map_or(&[], Vec::as_slice)
    }

    /// The first row of every case that was run.
    pub fn cases(&self) -> impl Iterator<Item = &Row> {
        self.tables.values().flat_map(|rows| rows.chunk_by(Row::is_same_case)).map(|rows| &rows[0])
    }

    /// Adds a job's rows as it prints them, and returns them. What else an MPI prints goes to stderr.
    pub fn read(&mut self, job: &Job, output: impl Read, progress: &ProgressBar) -> Result<&[Row]> {
        let rows = self.tables.entry((job.table, job.side)).or_default();
        let (first, mut header) = (rows.len(), ByteRecord::new());
        let mut reader =
            ReaderBuilder::new().has_headers(false).flexible(true).quoting(false).from_reader(output);
        for record in reader.byte_records() {
            let record = record?;
            if &record[0] == b"case" {
                header = record;
            } else if let Ok(row) = record.deserialize::<Row>(Some(&header)) {
                progress.set_message(format!("{} {}", row.case, row.operation));
                rows.push(row);
            } else {
                let line = record.iter().collect::<Vec<_>>().join(&b',');
                progress.suspend(|| eprintln!("{}", String::from_utf8_lossy(&line)));
            }
        }
        Ok(&rows[first..])
    }

    pub fn csv(&self, table: &'static str, side: Side) -> Result<Option<String>> {
        let mut writer = Writer::from_writer(Vec::new());
        self.rows(table, side).iter().try_for_each(|row| writer.serialize(row))?;
        Ok(Some(String::from_utf8(writer.into_inner()?)?).filter(|text| !text.is_empty()))
    }
}
