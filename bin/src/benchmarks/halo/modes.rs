//! The modes: what each is called, the memory that it needs, and what it is timed beside.

use super::by_hand::{Messages, Wire};
use super::part::Halo;
use anyhow::Result;
use clap::ValueEnum;
use cuda::owned::Gpu;
use harness::buffer::{Buffer, Memory, Output};
use harness::ipc::Shared;
use harness::mpi::{Completion, Entry};
use harness::timer::{Contender, Operation};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Mode {
    /// MPI_Irecv, MPI_Isend and MPI_Waitall of a subarray for each neighbour and quantity
    Isend,
    /// The same messages by MPI_Startall
    Persistent,
    /// The same messages by one MPI_Neighbor_alltoallw
    Neighbor,
    /// isend, completed by MPI_Waitany
    Waitany,
    /// isend, completed by MPI_Waitsome
    Waitsome,
    /// isend, completed by MPI_Testall
    Testall,
    /// isend, on two sets of fields in turn
    Swapped,
    /// isend with the two neighbours along x, then y, then z
    Phases,
    /// isend, with a datatype made and freed for every call
    Remade,
    /// isend, with a short host message after each neighbour's
    Mixed,
    /// isend, in another order and with other tags every time
    Shuffled,
    /// isend, with a kernel on the default stream before MPI_Waitall
    Overlap,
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
    /// As many messages as isend, with nothing in them
    Empty,
}

/// What a mode holds while it is timed.
pub enum Means<'a> {
    Nothing,
    /// Fields of its own, and after them whatever else it writes.
    Outputs(Vec<Output<'a>>),
    Scratch(&'a Gpu, Buffer<'a>),
    Wire(Wire<'a>),
    Mappings(&'a Gpu, Vec<Shared<'a>>),
}

impl Mode {
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }

    pub fn uses_datatypes(self) -> bool {
        let through_pinned = matches!(self, Self::ByHand | Self::ByHandSplit);
        !(through_pinned || self.uses_device_wire() || matches!(self, Self::ByHandIpc | Self::Empty))
    }

    pub fn needs_device(self) -> bool {
        self.uses_device_wire() || matches!(self, Self::ByHandIpc | Self::Overlap)
    }

    /// In one call of its operation. There is one for each set of fields, so that all get checked.
    pub fn exchanges(self) -> u32 {
        if self == Self::Swapped { 2 } else { 1 }
    }

    fn uses_device_wire(self) -> bool {
        matches!(self, Self::ByHandDevice | Self::ByHandDeviceSplit)
    }

    /// `None` if the mode needs CUDA IPC, and that is refused.
    pub fn means(self, halo: Halo) -> Result<Option<Means>> {
        let wire = |memory, bytes| -> Result<Means> {
            Ok(Means::Wire(Wire {
                outgoing: Buffer::blank(memory, bytes)?,
                incoming: Buffer::blank(memory, bytes)?,
            }))
        };
        let fields = |sets| halo.grid.fields(halo.session.memory(), sets * halo.fields.len());
        Ok(Some(match (self, halo.session.device()) {
            (Self::Swapped, _) => Means::Outputs(fields(2)?),
            (Self::Mixed, _) => Means::Outputs(fields(1)?.into_iter().chain(halo.host_buffers()?).collect()),
            (Self::Overlap, Some(gpu)) => {
                Means::Scratch(gpu, Buffer::blank(Memory::Device(gpu), halo.fields[0].buffer.len())?)
            }
            _ if self.uses_datatypes() => Means::Nothing,
            (Self::Empty, _) => wire(Memory::Host, 0)?,
            (Self::ByHandIpc, Some(gpu)) => {
                return Ok(halo.share(gpu)?.map(|shared| Means::Mappings(gpu, shared)));
            }
            (_, Some(gpu)) if !self.uses_device_wire() => wire(Memory::Pinned(gpu), halo.bytes())?,
            _ => wire(halo.session.memory(), halo.bytes())?,
        }))
    }

    /// `entry` is for the modes that use no datatypes.
    pub fn prepare<'a>(self, halo: Halo<'a>, means: &'a Means<'a>, entry: Entry) -> Result<Contender<'a>> {
        let operation: Operation = match (self, means) {
            (Self::Empty, Means::Wire(wire)) => halo.empty(wire, entry)?,
            (Self::ByHand | Self::ByHandDevice, Means::Wire(wire)) => {
                halo.by_hand(wire, Messages::PerNeighbour, entry)?
            }
            (_, Means::Wire(wire)) => halo.by_hand(wire, Messages::PerNeighbourAndQuantity, entry)?,
            (_, Means::Mappings(gpu, shared)) => halo.through_ipc(gpu, shared)?,
            (_, Means::Scratch(gpu, scratch)) => halo.overlapped(gpu, scratch)?,
            (Self::Swapped, Means::Outputs(fields)) => halo.swapped(fields)?,
            (_, Means::Outputs(outputs)) => halo.mixed(outputs)?,
            (Self::Neighbor, _) => halo.neighbor()?,
            (Self::Persistent, _) => halo.persistent()?,
            (Self::Phases, _) => halo.in_phases()?,
            (Self::Remade, _) => halo.remade()?,
            (Self::Shuffled, _) => halo.shuffled()?,
            (Self::Waitany, _) => halo.isend(Completion::Waitany)?,
            (Self::Waitsome, _) => halo.isend(Completion::Waitsome)?,
            (Self::Testall, _) => halo.isend(Completion::Testall)?,
            _ => halo.isend(Completion::Waitall)?,
        };
        let outputs = match means {
            Means::Outputs(outputs) => outputs,
            _ if self == Self::Empty => &[][..],
            _ => halo.fields,
        };
        Ok(Contender { name: self.name(), outputs, operation })
    }

    /// What the mode does besides exchanging the halo, on its own and with no preload in the way.
    pub fn extra_work<'a>(self, halo: Halo<'a>, means: &'a Means<'a>) -> Result<Option<Contender<'a>>> {
        let (name, operation) = match (self, means) {
            (Self::Remade, _) => ("types-alone", halo.types_alone()?),
            (Self::Mixed, Means::Outputs(outputs)) => {
                ("host-messages-alone", halo.host_messages_alone(outputs)?)
            }
            (_, Means::Scratch(gpu, scratch)) => ("kernel-alone", halo.kernel_alone(gpu, scratch)?),
            _ => return Ok(None),
        };
        Ok(Some(Contender { name: name.into(), outputs: &[], operation }))
    }
}
