//! Times the halo exchange of a 3-D stencil code.

mod by_hand;
mod datatypes;
mod grid;
mod modes;
mod part;
mod placement;

use crate::benchmarks::probe::BlockCost;
use crate::benchmarks::report::{Case, Report};
use crate::benchmarks::session::{Options, Session, usage};
use anyhow::Result;
use clap::Args;
use clap::builder::RangedU64ValueParser;
use grid::{CELL, Grid};
use harness::floor::{FloorChoice, Transport};
use harness::mpi::Entry;
use harness::paced::Paced;
use harness::shape::Strided;
use harness::timer::Contender;
use modes::{Means, Mode};
use part::Halo;
use placement::Placement;
use std::num::NonZeroUsize;
use std::process::ExitCode;

/// Time the exchange of a 3-D grid's halo with 26 periodic neighbours, and print CSV
#[derive(Args)]
#[command(mut_arg("budget", |budget| budget.default_value("2")), mut_arg("samples", |samples| samples.hide(true)))]
pub struct Arguments {
    /// How many exchanges to time, if the budget allows
    #[arg(value_name = "NITERS")]
    iterations: NonZeroUsize,
    /// Cells along the contiguous axis of the whole grid
    #[arg(value_parser = one_to(1 << 16))]
    x: usize,
    /// Cells along its middle axis
    #[arg(value_parser = one_to(1 << 16))]
    y: usize,
    /// Cells along its outer axis
    #[arg(value_parser = one_to(1 << 16))]
    z: usize,
    /// X Y Z is the size of each rank's part
    #[arg(long)]
    per_rank: bool,
    /// Layers of ghost cells
    #[arg(long, default_value_t = 3, value_parser = one_to(1 << 16))]
    radius: usize,
    /// Fields of 8 bytes a cell, each in its own allocation
    // Every message has its own tag, and MPI promises tags up to 32767.
    #[arg(long, default_value_t = 8, value_parser = one_to(1024))]
    quantities: usize,
    /// Ways to exchange, separated by commas
    #[arg(long, default_value = "isend", value_delimiter = ',')]
    mode: Vec<Mode>,
    /// Give the parts of the grid to ranks by this method, and add the column cross_node_bytes
    #[arg(long, value_name = "METHOD")]
    placement: Option<Placement>,
    /// Only make NITERS exchanges in each mode, for a profiler: no floors, times or checks
    #[arg(long)]
    untimed: bool,
    #[command(flatten)]
    floor: FloorChoice,
    #[command(flatten)]
    options: Options,
}

fn one_to(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

pub fn main(mut arguments: Arguments) -> ExitCode {
    arguments.options.samples = arguments.iterations;
    if let Some(Err(error)) = arguments.placement.map(Placement::set_knob) {
        crate::console::complain(error);
        return ExitCode::FAILURE;
    }
    Session::main(&arguments.options, |session, report| run(session, report, &arguments))
}

fn run(session: &Session, report: &mut Report, arguments: &Arguments) -> Result<()> {
    let &Arguments { x, y, z, per_rank, radius, quantities, .. } = arguments;
    let mpi = &session.mpi;
    if let Some(mode) = arguments.mode.iter().find(|mode| mode.needs_device()) {
        usage(session.device().is_some(), format!("the mode {} needs device memory", mode.name()))?;
    }
    let part = |number| Grid::new([z, y, x], per_rank, radius, number, mpi.ranks);
    let mut grid = part(mpi.rank)?;
    let mut directions = grid.directions();
    if let Some(placement) = arguments.placement {
        let number = placement.choose_part(mpi, &directions)?;
        grid = part(number)?;
        directions = placement::between_ranks(mpi, number, grid.directions())?;
        let crossing = quantities as u64 * placement::bytes_across_nodes(mpi, &directions)?;
        report.extra = Some(("cross_node_bytes", crossing.to_string()));
    }

    let regions = || directions.iter().map(|direction| Strided::subarray(&direction.interior, CELL));
    let own_bytes = quantities * regions().map(|region| region.bytes()).sum::<usize>();
    let own_blocks = quantities * regions().map(|region| region.bytes() / region.row).sum::<usize>();
    let (bytes, blocks) = (mpi.max_count(own_bytes)?, mpi.max_count(own_blocks)?);
    let name = format!("halo-{x}x{y}x{z}{}-r{radius}-q{quantities}", if per_rank { "-each" } else { "" });
    let selected = |mode: &&Mode| session.selects(&format!("{name} {}", mode.name()), bytes);
    let modes: Vec<_> = arguments.mode.iter().filter(selected).collect();
    if modes.is_empty() {
        return Ok(());
    }

    let fields = grid.fields(session.memory(), quantities)?;
    let halo = Halo { session, grid: &grid, directions: &directions, fields: &fields };
    if arguments.untimed {
        return modes.into_iter().try_for_each(|&mode| repeat(halo, mode, arguments.iterations.get()));
    }
    // Packing by hand must work on an MPI that can't take the probe's device memory.
    let hopeless =
        modes.iter().any(|mode| mode.uses_datatypes()) && BlockCost::of_sending(session)?.is_hopeless(blocks);
    for &mode in modes {
        let means = if hopeless && mode.uses_datatypes() { None } else { mode.means(halo)? };
        let floor_means =
            if mode.uses_datatypes() { floors(halo, arguments.floor.floor)? } else { Vec::new() };
        let subject =
            means.as_ref().map(|means| mode.prepare(halo, means, Entry::Application)).transpose()?;
        let mut floors = Vec::new();
        for (floor, means) in &floor_means {
            floors.push(repeated(floor.prepare(halo, means, Entry::Library)?, mode.exchanges()));
        }
        floors.extend(means.as_ref().map(|means| mode.extra_work(halo, means)).transpose()?.flatten());
        let case = Case { name: &name, operation: &mode.name(), bytes, blocks, divisor: mode.exchanges() };
        report.time(&case, subject, floors)?;
    }
    Ok(())
}

/// What the modes that use datatypes are timed beside.
fn floors(halo: Halo, transport: Transport) -> Result<Vec<(Mode, Means)>> {
    let (modes, most): (&[Mode], _) = match transport {
        _ if halo.session.is_paced() => (&[Mode::ByHand, Mode::ByHandSplit, Mode::Empty], 3),
        _ if halo.session.device().is_none() => (&[], 0),
        Transport::Direct => (&[Mode::ByHandIpc, Mode::ByHand], 1),
        Transport::Oneshot => (&[Mode::ByHand], 1),
    };
    let possible = |mode: &Mode| Some(mode.means(halo).transpose()?.map(|means| (*mode, means)));
    modes.iter().filter_map(possible).take(most).collect()
}

fn repeated(Contender { name, outputs, mut operation }: Contender, times: u32) -> Contender {
    Contender::new(&name, outputs, move || (0..times).try_for_each(|_| operation()))
}

/// On the paced driver, each exchange is followed by a mark.
fn repeat(halo: Halo, mode: Mode, exchanges: usize) -> Result<()> {
    let Some(means) = mode.means(halo)? else { return usage(false, "CUDA IPC is refused") };
    let (mut operation, paced) = (mode.prepare(halo, &means, Entry::Application)?.operation, Paced::find());
    for _ in 0..exchanges.div_ceil(mode.exchanges() as usize) {
        operation()?;
        paced.inspect(|paced| paced.mark());
    }
    Ok(())
}
