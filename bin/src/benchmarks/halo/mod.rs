//! Times the halo exchange of a 3-D stencil code.

mod exchange;
mod grid;
mod placement;

use crate::benchmarks::probe::BlockCost;
use crate::benchmarks::report::{Case, Report};
use crate::benchmarks::session::{Options, Session, usage};
use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use clap::{Args, ValueEnum};
use cuda::owned::Gpu;
use exchange::{Halo, Messages, Wire};
use grid::{CELL, Grid};
use harness::buffer::{Buffer, Memory, Output};
use harness::floor::{FloorChoice, Transport};
use harness::ipc::Shared;
use harness::mpi::Entry;
use harness::shape::Strided;
use harness::timer::{Contender, Operation};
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
    #[command(flatten)]
    floor: FloorChoice,
    #[command(flatten)]
    options: Options,
}

fn one_to(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Mode {
    /// MPI_Irecv, MPI_Isend and MPI_Waitall of a subarray for each neighbour and quantity
    Isend,
    /// The same messages by MPI_Startall
    Persistent,
    /// The same messages by one MPI_Neighbor_alltoallw
    Neighbor,
    /// One fused pack into pinned memory, one message a neighbour, and one fused unpack
    ByHand,
    /// by-hand, with as many messages as isend
    ByHandSplit,
    /// by-hand through device buffers, for a CUDA-aware MPI
    ByHandDevice,
    /// by-hand-device, with as many messages as isend
    ByHandDeviceSplit,
    /// One kernel that reads the neighbours' fields through CUDA IPC, between two barriers
    ByHandIpc,
}

impl Mode {
    fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }

    fn uses_datatypes(self) -> bool {
        matches!(self, Self::Isend | Self::Persistent | Self::Neighbor)
    }

    fn uses_device_wire(self) -> bool {
        matches!(self, Self::ByHandDevice | Self::ByHandDeviceSplit)
    }

    fn prepare<'a>(self, halo: Halo<'a>, means: &'a Means<'a>, entry: Entry) -> Result<Contender<'a>> {
        let mpi = &halo.session.mpi;
        let operation: Operation = match (self, means) {
            (_, Means::Mappings(gpu, shared)) => halo.through_ipc(gpu, shared)?,
            (Self::ByHand | Self::ByHandDevice, Means::Wire(wire)) => {
                halo.by_hand(wire, Messages::PerNeighbour, entry)?
            }
            (_, Means::Wire(wire)) => halo.by_hand(wire, Messages::PerNeighbourAndQuantity, entry)?,
            (Self::Neighbor, Means::Datatypes) => Box::new(mpi.neighbor_alltoallw(halo.with_datatypes()?)?),
            (Self::Persistent, Means::Datatypes) => {
                let mut requests = mpi.requests(halo.with_datatypes()?).into_persistent()?;
                Box::new(move || requests.run())
            }
            (_, Means::Datatypes) => {
                let mut requests = mpi.requests(halo.with_datatypes()?);
                Box::new(move || requests.run(|| Ok(())))
            }
        };
        Ok(Contender { name: self.name(), outputs: halo.fields, operation })
    }

    /// `None` if the mode needs CUDA IPC, and that is refused.
    fn means(self, halo: Halo, bytes: usize) -> Result<Option<Means>> {
        let memory = match halo.session.device() {
            _ if self.uses_datatypes() => return Ok(Some(Means::Datatypes)),
            Some(gpu) if self == Self::ByHandIpc => {
                return Ok(halo.share(gpu)?.map(|shared| Means::Mappings(gpu, shared)));
            }
            Some(gpu) if !self.uses_device_wire() => Memory::Pinned(gpu),
            _ => halo.session.memory(),
        };
        let (outgoing, incoming) = (Buffer::blank(memory, bytes)?, Buffer::blank(memory, bytes)?);
        Ok(Some(Means::Wire(Wire { outgoing, incoming })))
    }
}

/// What a mode holds while it is timed.
enum Means<'a> {
    Datatypes,
    Wire(Wire<'a>),
    Mappings(&'a Gpu, Vec<Shared<'a>>),
}

/// The mode that is the floor of those that use datatypes in device memory.
fn floor(halo: Halo, transport: Transport, bytes: usize) -> Result<Option<(Mode, Means)>> {
    let modes: &[Mode] = match transport {
        _ if halo.session.device().is_none() => &[],
        Transport::Direct => &[Mode::ByHandIpc, Mode::ByHand],
        Transport::Oneshot => &[Mode::ByHand],
    };
    let possible = |mode: &Mode| Some(mode.means(halo, bytes).transpose()?.map(|means| (*mode, means)));
    modes.iter().find_map(possible).transpose()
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
    let wants_device = arguments.mode.iter().any(|&mode| mode.uses_device_wire() || mode == Mode::ByHandIpc);
    usage(
        session.device().is_some() || !wants_device,
        "the by-hand-device and by-hand-ipc modes need device memory",
    )?;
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

    // Packing by hand must work on an MPI that can't take the probe's device memory.
    let hopeless =
        modes.iter().any(|mode| mode.uses_datatypes()) && BlockCost::of_sending(session)?.is_hopeless(blocks);
    let fields = (0..quantities).map(|quantity| grid.field(quantity));
    let fields: Vec<_> = fields
        .map(|(before, after)| Output::updated(session.memory(), before, after))
        .collect::<Result<_>>()?;
    let halo = Halo { session, directions: &directions, fields: &fields };
    for mode in modes {
        let skipped = hopeless && mode.uses_datatypes();
        let means = if skipped { None } else { mode.means(halo, own_bytes)? };
        let floor = if mode.uses_datatypes() { floor(halo, arguments.floor.floor, own_bytes)? } else { None };
        let subject =
            means.as_ref().map(|means| mode.prepare(halo, means, Entry::Application)).transpose()?;
        let floors = floor.iter().map(|(mode, means)| mode.prepare(halo, means, Entry::Library));
        let case = Case { name: &name, operation: &mode.name(), bytes, blocks, divisor: 1 };
        report.time(&case, subject, floors.collect::<Result<_>>()?)?;
    }
    Ok(())
}
