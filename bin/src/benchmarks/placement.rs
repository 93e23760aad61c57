//! Times the rank placement planner alone, on shuffled stencils, and compares its cuts with the best boxes.

use anyhow::{Context, Result, ensure};
use clap::Args;
use placement::stencil::{Reach, Stencil};
use placement::{Graph, Kahip, Method, Partitioner};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

const MOST_RANKS: usize = 1 << 20;

/// Grids and ranks per node. The first has 100,000 ranks.
const GRIDS: [(&[usize], usize); 8] = [
    (&[50, 50, 40], 8),
    (&[32, 32, 32], 64),
    (&[24, 24, 24], 4),
    (&[12, 12, 12], 6),
    (&[8, 8, 8], 8),
    (&[256, 256], 16),
    (&[60, 60], 4),
    (&[48, 48], 128),
];

/// Plan the placement of shuffled stencils, with no MPI, and print CSV
#[derive(Args)]
pub struct Arguments {
    /// Ranks along each of up to three axes [default: a set of grids]
    #[arg(value_name = "LENGTH", num_args = 1..=3)]
    grid: Vec<NonZeroUsize>,
    /// Ranks on each node of that grid; the last node has the rest
    #[arg(long, value_name = "COUNT", default_value = "8", requires = "grid")]
    ranks_per_node: NonZeroUsize,
    /// Run only the cases whose names contain this
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    case: String,
    /// Partition with this libkahip.so in place of METIS
    #[arg(long, value_name = "LIBRARY")]
    kahip: Option<PathBuf>,
    /// Drop one rank's edges, so that the graph is not a grid and only the partitioner can cut it
    #[arg(long)]
    irregular: bool,
}

#[derive(serde::Serialize)]
struct Row {
    case: String,
    ranks: usize,
    ranks_per_node: usize,
    seconds: String,
    /// Of this process so far, with the benchmark's own copies of the graph.
    peak_mib: u64,
    crossing_before: i64,
    crossing: i64,
    best_boxes: Option<i64>,
    ratio: Option<String>,
}

pub fn main(arguments: Arguments) -> ExitCode {
    let Err(error) = run(&arguments) else { return ExitCode::SUCCESS };
    crate::console::complain(&error);
    ExitCode::FAILURE
}

fn run(arguments: &Arguments) -> Result<()> {
    let kahip = arguments.kahip.as_deref().map(Kahip::load).transpose().context("cannot load KaHIP")?;
    let method = Method::Partition(kahip.as_ref().map_or(Partitioner::Metis, Partitioner::Kahip));
    let own: Vec<_> = arguments.grid.iter().map(|length| length.get()).collect();
    let ranks = own.iter().fold(1, |ranks: usize, length| ranks.saturating_mul(*length));
    ensure!(ranks <= MOST_RANKS, "the grid has more than {MOST_RANKS} ranks");
    let grids = if own.is_empty() { &GRIDS[..] } else { &[(&own[..], arguments.ranks_per_node.get())] };

    let (mut csv, mut rows) = (csv::Writer::from_writer(std::io::stdout()), 0);
    for &(lengths, per_node) in grids {
        for (reach, points) in [(Reach::Corners, "corners"), (Reach::Halo, "halo"), (Reach::Faces, "faces")] {
            for (periodic, ends) in [(true, "periodic"), (false, "open")] {
                let grid: Vec<_> = lengths.iter().map(usize::to_string).collect();
                let case = format!("{}-{points}-{ends}", grid.join("x"));
                if case.contains(&arguments.case) {
                    let stencil = Stencil::new(lengths, periodic, reach);
                    csv.serialize(measure(case, &stencil, per_node, &method, arguments.irregular)?)?;
                    csv.flush()?;
                    rows += 1;
                }
            }
        }
    }
    ensure!(rows > 0, "no case matches --case");
    Ok(())
}

fn measure(
    case: String,
    stencil: &Stencil,
    per_node: usize,
    method: &Method,
    irregular: bool,
) -> Result<Row> {
    let (ranks, mut edges) = (stencil.cells(), stencil.shuffled_edges());
    edges.retain(|edge| !irregular || (edge.0 != 0 && edge.1 != 0));
    let nodes: Vec<_> = (0..ranks).map(|rank| (rank / per_node) as i32).collect();

    let start = Instant::now();
    let plan = placement::plan(&Graph::new(ranks, edges.iter().copied()), &nodes, method);
    let seconds = format!("{:.3}", start.elapsed().as_secs_f64());
    let peak_mib = peak_mib()?;

    let mut processes = plan.processes.clone();
    processes.sort_unstable();
    ensure!(processes.into_iter().eq(0..ranks as u32), "{case}: the plan is not a permutation");
    let node = |vertex: i32| nodes[plan.processes[vertex as usize] as usize];
    let crossing =
        edges.iter().filter(|edge| node(edge.0) != node(edge.1)).map(|edge| i64::from(edge.2)).sum();
    let best_boxes = if per_node <= ranks { stencil.best_boxes(per_node) } else { None };
    let ratio =
        best_boxes.filter(|best| *best > 0).map(|best| format!("{:.3}", crossing as f64 / best as f64));
    let crossing_before = plan.crossing_before;
    Ok(Row {
        case,
        ranks,
        ranks_per_node: per_node,
        seconds,
        peak_mib,
        crossing_before,
        crossing,
        best_boxes,
        ratio,
    })
}

fn peak_mib() -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no peak memory")?;
    Ok(line.trim_end_matches("kB").trim().parse::<u64>()? >> 10)
}
