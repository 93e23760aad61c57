//! Who talks to whom. Its size on the page doesn't grow with the job.

use std::cmp::Reverse;
use std::fmt::Write;

use maud::{Markup, html};

use super::digest::{Digest, crosses_nodes, pairs};
use super::widgets::{number, split, table};
use super::words::{bytes, count};

/// Up to this many ranks, the cells have their numbers in them.
const WRITTEN_OUT: usize = 8;
/// Past this many, a cell is a group of ranks.
const MOST_CELLS: usize = 128;
const MOST_TICKS: usize = 6;
const SHADES: usize = 6;
const HEAVIEST: usize = 8;

/// Bytes by sender and then by receiver.
struct Matrix {
    side: usize,
    ranks_in_cell: usize,
    cells: Vec<f64>,
    least: f64,
    most: f64,
}

pub fn who_talks_to_whom(job: &Digest) -> Markup {
    let matrix = Matrix::of(job);
    let distances = [
        ("first", "within a node", job.within_nodes),
        ("second", "between nodes", job.between_nodes),
        ("third", "to the rank itself", job.to_self),
        ("rest", "to lesser peers, which the report doesn't list", job.unlisted),
    ];
    html! {
        section #traffic {
            h2 { "Who talks to whom" }
            p.note { "Bytes sent, in any memory, by messages and by all-to-all and neighbour collectives." }
            @if matrix.most == 0.0 {
                p { "No bytes were sent in those ways." }
            } @else {
                (split(&distances, bytes))
                @if job.report.ranks.len() <= WRITTEN_OUT {
                    (matrix.as_table())
                } @else {
                    .beside { (matrix.as_picture(job.report.ranks.len())) div { h3 { "Heaviest pairs" } (heaviest(job)) } }
                }
            }
            @if job.strays > 0 {
                p.caution { "Entries that name ranks outside the job are left out: " (count(job.strays as f64)) "." }
            }
        }
    }
}

fn heaviest(job: &Digest) -> Markup {
    let mut heaviest: Vec<_> = pairs(job.report).collect();
    heaviest.sort_by_key(|(_, traffic)| Reverse(traffic.bytes));
    let rows = heaviest.into_iter().take(HEAVIEST).map(|(from, traffic)| {
        html! {
            td.whole { (from) " → " (traffic.to) }
            td.whole { @if crosses_nodes(job.report, from, traffic) { "between" } @else { "within" } }
            (number(count(traffic.messages as f64)))
            (number(bytes(traffic.bytes as f64)))
        }
    });
    table(&["Ranks", "Nodes", ">Messages", ">Bytes"], rows)
}

impl Matrix {
    fn of(job: &Digest) -> Self {
        let ranks = job.report.ranks.len();
        let ranks_in_cell = ranks.div_ceil(MOST_CELLS);
        let side = ranks.div_ceil(ranks_in_cell);
        let mut cells = vec![0.0; side * side];
        for (from, traffic) in pairs(job.report) {
            cells[from / ranks_in_cell * side + traffic.to as usize / ranks_in_cell] += traffic.bytes as f64;
        }
        let used = || cells.iter().copied().filter(|&bytes| bytes > 0.0);
        let (least, most) = (used().fold(f64::MAX, f64::min), used().fold(0.0, f64::max));
        Self { side, ranks_in_cell, cells, least, most }
    }

    /// From 1 to `SHADES` on a logarithmic scale, or 0 for no bytes.
    fn shade(&self, bytes: f64) -> usize {
        if bytes == 0.0 {
            return 0;
        }
        let steps_down = (self.most / bytes).ln() / (self.most / self.palest()).ln() * SHADES as f64;
        SHADES - (steps_down as usize).min(SHADES - 1)
    }

    /// Nearly equal cells must not look far apart.
    fn palest(&self) -> f64 {
        self.least.min(self.most / 16.0)
    }

    fn as_table(&self) -> Markup {
        html! {
            .scroll { table.matrix {
                thead { tr { th {} @for to in 0..self.side { th { "to " (to) } } } }
                tbody { @for (from, row) in self.cells.chunks(self.side).enumerate() { tr {
                    th { "from " (from) }
                    @for &cell in row {
                        td class={ "shade" (self.shade(cell)) } { @if cell > 0.0 { (bytes(cell)) } @else { "–" } }
                    }
                } } }
            } }
        }
    }

    /// A few round ranks, each at its own place along a side.
    fn ticks(&self, ranks: usize) -> Markup {
        let mut steps = (0..).flat_map(|power| [1, 2, 5].map(|digit| digit * 10usize.pow(power)));
        let step = steps.find(|step| step * MOST_TICKS >= ranks).unwrap_or(ranks);
        let place = |rank: usize| 100.0 * (rank as f64 + 0.5) / (self.side * self.ranks_in_cell) as f64;
        html! { @for rank in (0..ranks).step_by(step) {
            span style=(format!("--at:{:.1}%", place(rank))) { (rank) }
        } }
    }

    /// One path for each shade, with a stroke for each run of equal cells in a row.
    fn as_picture(&self, ranks: usize) -> Markup {
        let mut paths = vec![String::new(); SHADES + 1];
        for (y, row) in self.cells.chunks(self.side).enumerate() {
            let mut x = 0;
            for run in row.chunk_by(|&one, &next| self.shade(one) == self.shade(next)) {
                let _ = write!(paths[self.shade(run[0])], "M{x} {y}.5h{}", run.len());
                x += run.len();
            }
        }
        let ticks = self.ticks(ranks);
        html! {
            figure.heat {
                h3 { "From each row's rank to each column's" }
                .across { (ticks) }
                .down { (ticks) }
                svg viewBox=(format!("0 0 {0} {0}", self.side)) role="img" aria-label="Bytes by sender and receiver" {
                    @for (shade, path) in paths.iter().enumerate().skip(1) { path class={ "shade" (shade) } d=(path) {} }
                }
                figcaption.note {
                    span.whole { (bytes(self.palest())) " " @for shade in 1..=SHADES { i class={ "shade" (shade) } {} } " " (bytes(self.most)) }
                    @if self.ranks_in_cell > 1 { br; "A cell is " (self.ranks_in_cell) " × " (self.ranks_in_cell) " ranks." }
                }
            }
        }
    }
}
