//! `tempi report`: renders a job's JSON report as one HTML page that needs no other file.

mod advice;
mod digest;
mod matrix;
mod page;
mod read;
mod sections;
mod verdict;
mod widgets;
mod words;

use crate::console;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

#[derive(clap::Args)]
pub struct Options {
    /// The JSON file that a job wrote under TEMPI_REPORT=FILE, or - for standard input
    file: PathBuf,
    /// Where the page goes, or - for standard output [default: FILE with .html in place of .json]
    #[arg(short, long, value_name = "PAGE")]
    output: Option<PathBuf>,
}

pub fn run(Options { file, output }: Options) -> Result<()> {
    let input = if file == Path::new("-") { Path::new("/dev/stdin") } else { &file };
    let report = read::report(input).with_context(|| format!("cannot read {}", file.display()))?;
    let page = page::render(&report).into_string();
    let output = output.map_or_else(|| default_output(input), Ok)?;
    if output == Path::new("-") {
        return console::print(&page);
    }
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    ensure!(
        identity(&output) != identity(input),
        "{} is the report itself: name another file with --output",
        output.display()
    );
    fs::write(&output, page).with_context(|| format!("cannot write {}", output.display()))?;
    console::complain(format_args!("wrote {}", output.display()));
    Ok(())
}

/// The user didn't name this file, so it may only replace an earlier page.
fn default_output(input: &Path) -> Result<PathBuf> {
    if input == Path::new("/dev/stdin") || input.starts_with("/dev/fd") {
        return Ok("-".into());
    }
    let is_json = input.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
    let mut output = if is_json { input.with_extension("") } else { input.to_owned() };
    output.as_mut_os_string().push(".html");
    let mut start = Vec::new();
    if let Ok(existing) = File::open(&output) {
        let _ = existing.take(page::OPENING.len() as u64).read_to_end(&mut start);
    }
    ensure!(
        page::OPENING.as_bytes().starts_with(&start),
        "{} exists and is not a page of ours: name the page's file with --output",
        output.display()
    );
    Ok(output)
}
