//! The tables of `summary.txt`, which are also Markdown.

use comfy_table::{CellAlignment, Table, presets};

use super::compare::{Comparison, Line, geometric_mean};
use super::launch;
use super::machine::Machine;
use super::plan::{Benchmark, Plan, Side};
use super::rows::{Results, Row};

/// What is printed too: a line for each comparison, the overheads, and what went wrong.
pub fn short(machine: &Machine, plan: &Plan, results: &Results, comparisons: &[Comparison]) -> String {
    let aware = if machine.cuda_aware { "CUDA-aware" } else { "not CUDA-aware" };
    let mut text = format!("tempi-rs {} on {} ({aware}); ", env!("CARGO_PKG_VERSION"), machine.mpi);
    text += &format!("{}\n", machine.memory());
    text.extend(launch::knobs().map(|(name, value)| format!("{}={}\n", name.display(), value.display())));
    text += &table(
        "Geometric means. A speed-up above 1 is a gain, and a time near its floor leaves little to gain.",
        ["Benchmark", "Against", "Cases", "Speed-up", "Lowest", "Time / floor", "Highest"],
        comparisons.iter().filter_map(overview),
    );
    text += &table("Overheads", ["Case", "Memory", "Without", "Added"], overheads(results));
    text + &omissions(plan, results)
}

pub fn every_case(comparisons: &[Comparison]) -> String {
    let header = ["Case", "Without", "With", "Speed-up", "Floor", "Floor's time", "Time / floor", "Status"];
    let cells = |line: &Line| {
        [
            line.label.clone(),
            number(line.without),
            number(line.with),
            number(line.speed_up()),
            line.floor_name.clone(),
            number(line.floor),
            number(line.over_floor()),
            line.status.clone(),
        ]
    };
    let tables = comparisons.iter().map(|Comparison { title, baseline, lines, .. }| {
        table(&format!("{title}, against {baseline}, in µs"), header, lines.iter().map(cells))
    });
    tables.collect()
}

pub fn of_check(plan: &Plan, results: &Results) -> String {
    let count = |status: &str| results.cases().filter(|row| row.status.starts_with(status)).count();
    let (right, wrong, skipped) = (count("ok"), count("wrong"), count("skipped"));
    format!("Cases: {right} right, {wrong} wrong, {skipped} skipped. No times were kept.\n")
        + &omissions(plan, results)
}

fn omissions(plan: &Plan, results: &Results) -> String {
    let left_out = plan.left_out.iter().map(|what| format!("left out: {what}\n"));
    let lines: String =
        left_out.chain(results.failures.iter().map(|job| format!("FAILED: {job}\n"))).collect();
    if lines.is_empty() { lines } else { format!("\n{lines}") }
}

fn overview(comparison: &Comparison) -> Option<[String; 7]> {
    let (gains, floors) = (comparison.ranked(Line::speed_up), comparison.ranked(Line::over_floor));
    let mean = |ratios: &[_]| number((!ratios.is_empty()).then(|| geometric_mean(ratios)));
    let cases = if gains.is_empty() { floors.len() } else { gains.len() };
    (cases > 0).then(|| {
        [
            comparison.title.clone(),
            if gains.is_empty() { "its floor only".into() } else { comparison.baseline.clone() },
            format!("{cases} of {}", comparison.lines.len()),
            mean(&gains),
            number(gains.last().map(|gain| gain.1)),
            mean(&floors),
            number(floors.first().map(|ratio| ratio.1)),
        ]
    })
}

fn overheads(results: &Results) -> impl Iterator<Item = [String; 4]> {
    let init_alone = results.rows("overhead", Side::Alone).first().and_then(Row::time);
    let tables = Benchmark::Overhead.tables().iter().zip(["host", "host, CUDA in use", "device"]);
    tables.flat_map(move |(table, memory)| {
        results.rows(table, Side::Tempi).iter().filter_map(move |row| {
            let (without, scale, unit) =
                if row.case == "init" { (init_alone?, 1e-3, "ms") } else { (row.floor_time()?, 1e3, "ns") };
            let [without, added] = [without, row.time()? - without].map(|us| us * scale);
            Some([
                row.case.clone(),
                memory.into(),
                format!("{without:.1} {unit}"),
                format!("{added:+.1} {unit}"),
            ])
        })
    })
}

fn number(value: Option<f64>) -> String {
    value.map_or("-".into(), |value| format!("{value:.*}", if value < 100.0 { 2 } else { 0 }))
}

/// Nothing, if it has no rows.
fn table<const N: usize>(title: &str, header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::ASCII_MARKDOWN).set_header(header).add_rows(rows);
    let is_text = |name| ["Benchmark", "Against", "Case", "Memory", "Floor", "Status"].contains(&name);
    for (column, _) in table.column_iter_mut().zip(header).filter(|&(_, name)| !is_text(name)) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    if table.is_empty() { String::new() } else { format!("\n{title}\n\n{table}\n") }
}
