//! Loads a report, or says why the file is not one.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use bytesize::ByteSize;
use serde::Deserialize;
use serde_json::error::Category;

use formats::report::format::{FORMAT_VERSION, Report};

/// A job of 100,000 ranks writes about an eighth of this.
const LARGEST: ByteSize = ByteSize::gib(2);
/// A record takes hundreds of bytes of memory even if the file has only `{}`. A job writes twice this for each.
const LEAST_RECORD_BYTES: usize = 16;
const FEW_RECORDS: usize = 1 << 18;
const NOT_A_REPORT: &str = "it is not a report, which is the JSON that a job writes under TEMPI_REPORT=FILE";

/// What every version of the format has.
#[derive(Deserialize)]
struct Versioned {
    format_version: Option<u64>,
}

pub fn report(path: &Path) -> Result<Report> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    let too_large = format!("it is larger than the limit of {LARGEST}");
    ensure!(file.metadata()?.len() <= LARGEST.0, too_large);
    ensure!(file.take(LARGEST.0 + 1).read_to_end(&mut bytes)? as u64 <= LARGEST.0, too_large);

    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!text.trim().is_empty(), "it is empty: a job writes its report in MPI_Finalize");
    ensure!(text.trim_start().starts_with('{'), "{NOT_A_REPORT}: it does not start with {{");
    let Versioned { format_version } = serde_json::from_str(&text).map_err(explain)?;
    let version = format_version
        .filter(|&version| version > 0)
        .ok_or(anyhow!("{NOT_A_REPORT}: it has no format_version"))?;
    ensure!(
        version <= FORMAT_VERSION.into(),
        "its format is version {version}, and this tempi reads up to {FORMAT_VERSION}: use a newer tempi-rs"
    );
    ensure!(
        text.matches('{').count() <= FEW_RECORDS.max(text.len() / LEAST_RECORD_BYTES),
        "{NOT_A_REPORT}: most of its records are empty"
    );
    let report: Report = serde_json::from_str(&text).map_err(explain)?;
    ensure!(!report.ranks.is_empty(), "{NOT_A_REPORT}: it has no ranks");
    Ok(report)
}

fn explain(error: serde_json::Error) -> anyhow::Error {
    match error.classify() {
        Category::Eof => anyhow!("it is cut short, as when a disk fills or a copy is interrupted: {error}"),
        Category::Data => anyhow!("it has a value that a report can't hold: {error}"),
        Category::Syntax | Category::Io => anyhow!("it is not valid JSON: {error}"),
    }
}
