//! The whole page. `html!` escapes every value, and the page's policy allows no script and no request.

use maud::{Markup, PreEscaped, html};

use super::digest::Digest;
use super::words::{clipped, many, time};
use super::{matrix, sections, verdict};
use formats::report::format::Report;

/// How every page starts, by which a later run knows that it may replace one.
pub const OPENING: &str = "<!DOCTYPE html><!-- tempi report -->";

/// The report must have a rank.
pub fn render(report: &Report) -> Markup {
    let (job, program) = (Digest::of(report), short_command(&report.program));
    let gpus = report.nodes.iter().flat_map(|node| &node.gpus).filter(|gpu| !gpu.ranks.is_empty()).count();
    html! {
        (PreEscaped(OPENING))
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "tempi-rs report: " (program) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body { main {
                header {
                    p.note { "tempi-rs report" }
                    h1 { (program) }
                    p.note {
                        (many(job.ranks, "rank")) " on " (many(report.nodes.len() as f64, "node"))
                        @if gpus > 0 { " and " (many(gpus as f64, "GPU")) }
                        " · " (time(report.seconds))
                        " · " (clipped(report.mpi.split(',').next().unwrap_or_default(), 60))
                    }
                }
                (verdict::verdict(&job))
                (verdict::next_steps(&job))
                (matrix::who_talks_to_whom(&job))
                (sections::routes_and_layouts(report))
                (sections::calls(&job))
                (sections::ranks(&job))
                (sections::nodes(report))
                (sections::settings(report))
            } }
        }
    }
}

/// Without the program's folder, which would push its name out of sight.
fn short_command(command: &str) -> String {
    let program = command.split(' ').next().unwrap_or_default();
    clipped(&command[program.rfind('/').map_or(0, |slash| slash + 1)..], 80)
}
