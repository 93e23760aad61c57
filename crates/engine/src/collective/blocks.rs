//! The general form of the calls that only move data: each buffer's blocks are packed end to end.
//!
//! Libraries choose algorithms and segments by count, so a staged buffer keeps its counts, with a
//! contiguous type of the same size.

use super::stage::{Item, Share, Stage};
use crate::datatype;
use crate::route::{Buffer, Constraints, Staging, Survey, policy};
use crate::topology::{self, Communicator};
use formats::config::Alltoallv;
use mpi::collective::{Arguments, Form, Pattern, Shape, Side};
use mpi::{Comm, Data, Datatype, Rank, Result, abi};

/// Blocks of `W` buffers start on this boundary, so that kernels can use their widest words.
const ALIGNMENT: u64 = 16;

/// One buffer of the call, and what happens to each of its blocks.
struct Job<'a> {
    side: &'a Side<'a>,
    blocks: usize,
    comm: Comm,
    constraints: Constraints,
    /// Whether a block is packed before the call, and whether it is unpacked after it.
    moves: &'a dyn Fn(usize) -> (bool, bool),
}

pub fn stage(stage: &mut Stage, arguments: &Arguments, comm: &Communicator, share: Share) -> Result<()> {
    let (Arguments { send, receive, signature, .. }, own) = (arguments, comm.rank.0 as usize);
    let pattern = signature.pattern;
    let neighbours =
        matches!(pattern, Pattern::NeighborAllgather | Pattern::NeighborAlltoall).then(|| comm.neighbours());
    let is_real = |peer: &Rank| peer.0 != abi().proc_null;
    let sent = |block: usize| match neighbours.flatten() {
        Some(with) if pattern == Pattern::NeighborAlltoall => (is_real(&with.destinations[block]), false),
        Some(with) => (with.destinations.iter().any(is_real), false),
        None => (!(receive.is_in_place() && block == own), false),
    };
    let received = |block: usize| match (send.is_in_place(), pattern) {
        (true, Pattern::Alltoall) => (true, true),
        (true, _) => (pattern == Pattern::Allgather && block == own, block != own),
        (false, _) => (false, neighbours.flatten().is_none_or(|with| is_real(&with.sources[block]))),
    };
    let constraints = constraints(arguments, comm);
    let jobs = [
        Job { side: send, blocks: share.sent, comm: comm.handle, constraints, moves: &sent },
        Job { side: receive, blocks: share.received, comm: comm.handle, constraints, moves: &received },
    ];
    let mut staged = [false; 2];
    for (job, staged) in jobs.iter().zip(&mut staged) {
        *staged = job.blocks > 0 && job.stage(stage)?;
    }
    for (job, _) in jobs.iter().zip(staged).filter(|(job, staged)| job.blocks > 0 && !staged) {
        // Open MPI's Fortran bindings free their arrays on seeing a request of ours, so those are copied.
        if stage.call.narrows() || (stage.is_used() && signature.form == Form::Nonblocking) {
            job.restate(stage)?;
        }
    }
    Ok(())
}

fn constraints(arguments: &Arguments, comm: &Communicator) -> Constraints {
    let alltoall = arguments.signature.pattern == Pattern::Alltoall;
    let through_host = alltoall
        && arguments.signature.shape == Shape::V
        && topology::world().is_some_and(|world| world.alltoallv == Alltoallv::Staged);
    // Libraries swap the blocks of an in-place all-to-all with the CPU.
    let device_allowed = policy::cuda_aware() && !through_host && !(alltoall && arguments.send.is_in_place());
    Constraints { device_allowed, in_place_allowed: true, on_node: device_allowed && comm.is_on_one_node() }
}

impl Job<'_> {
    /// Returns whether the buffer was replaced by staging.
    fn stage(&self, stage: &mut Stage) -> Result<bool> {
        let mut found = self.find(&mut stage.survey)?;
        let Some(first) = found.iter().map(|(_, buffer)| buffer).min_by_key(|buffer| buffer.gpu().is_none())
        else {
            return Ok(false);
        };
        if self.constraints.device_allowed
            && found.iter().all(|(_, buffer)| buffer.suits_library())
            && policy::takes_contiguous()
        {
            stage.buffers.in_place.push(found.swap_remove(0).1);
            return Ok(false);
        }
        let (first, side) = (first.clone(), self.side);
        let one_gpu = found.iter().all(|(_, buffer)| buffer.is_all_on(first.gpu()));
        let constraints = Constraints {
            device_allowed: self.constraints.device_allowed && one_gpu,
            in_place_allowed: false,
            ..self.constraints
        };
        let (items, bytes) = match side.shape {
            Shape::Even => self.lay_out_even(stage, found.swap_remove(0).1)?,
            Shape::V | Shape::W => self.lay_out_varied(stage, found)?,
        };
        let staging = Staging::new(first.gpu(), first.route(constraints, bytes), bytes)?;
        stage.call.set_address(side, staging.region().holding(bytes));
        stage.buffers.staged.push((staging, items));
        Ok(true)
    }

    /// The blocks that have bytes, or none if the library can have them all. `Even` blocks are one buffer.
    fn find(&self, survey: &mut Survey) -> Result<Vec<(usize, Buffer)>> {
        let side = self.side;
        if side.shape == Shape::Even {
            let whole = side.elements(side.counts.get(0).saturating_mul(self.blocks as i64));
            return Ok(survey.for_message(whole, self.comm)?.map_or(Vec::new(), |buffer| vec![(0, buffer)]));
        }
        let Some(blocks) = data_blocks(side, self.blocks)? else { return Ok(Vec::new()) };
        let mut on_device = blocks.clone().map(|data| survey.for_message(data, self.comm));
        if on_device.find_map(Result::transpose).transpose()?.is_none() {
            return Ok(Vec::new());
        }
        let found =
            |(block, data)| Some(survey.anywhere(data, self.comm).transpose()?.map(|buffer| (block, buffer)));
        blocks.enumerate().filter_map(found).collect()
    }

    fn item(&self, block: usize, buffer: Buffer, skip: u64, bytes: u64, offset: u64) -> Item {
        let (load, store) = (self.moves)(block);
        Item { buffer, skip, bytes, offset, load, store }
    }

    fn lay_out_even(&self, stage: &mut Stage, buffer: Buffer) -> Result<(Vec<Item>, u64)> {
        let (each, mut items) = (buffer.size() / self.blocks as u64, Vec::<Item>::new());
        for block in 0..self.blocks {
            match items.last_mut() {
                Some(last) if (last.load, last.store) == (self.moves)(block) => last.bytes += each,
                _ => items.push(self.item(
                    block,
                    buffer.clone(),
                    block as u64 * each,
                    each,
                    block as u64 * each,
                )),
            }
        }
        let packed = self.packed_type(stage)?;
        self.set_even(stage, packed)?;
        Ok((items, buffer.size()))
    }

    fn lay_out_varied(&self, stage: &mut Stage, found: Vec<(usize, Buffer)>) -> Result<(Vec<Item>, u64)> {
        let (side, typed) = (self.side, self.side.shape == Shape::W);
        let (mut places, mut items, mut end) = (vec![(0, 0); self.blocks], Vec::new(), 0u64);
        for (block, buffer) in found {
            let (offset, bytes) = (if typed { end.next_multiple_of(ALIGNMENT) } else { end }, buffer.size());
            (places[block], end) = ((offset as i64, bytes as i64), offset + bytes);
            items.push(self.item(block, buffer, 0, bytes, offset));
        }
        if typed {
            self.set_typed(stage, places.into_iter().map(|(offset, bytes)| (offset, bytes, abi().byte)))?;
        } else {
            let (size, packed) = (side.datatype(0).size()?, self.packed_type(stage)?);
            stage.call.set_counts(side, (0..self.blocks).map(|block| side.counts.get(block)))?;
            stage.call.set_displacements(side, places.iter().map(|(offset, _)| offset / size))?;
            stage.call.set_datatype(side, packed);
        }
        Ok((items, end))
    }

    /// A type whose elements lie end to end, with the size of the buffer's.
    fn packed_type(&self, stage: &mut Stage) -> Result<Datatype> {
        let own = self.side.datatype(0);
        let (dense, size) =
            datatype::with(own, self.comm, |element| (element.is_dense(), element.layout.size()))?;
        Ok(if dense { own } else { stage.keep(abi().byte.contiguous(size)?) })
    }

    fn set_even(&self, stage: &mut Stage, datatype: Datatype) -> Result<()> {
        let count = self.side.counts.get(0);
        if !stage.call.fits(count) {
            let valid = count > 0 && !datatype.is_null();
            let whole = if valid { stage.keep(datatype.contiguous(count as u64)?) } else { datatype };
            stage.call.set_count(self.side, count.signum() as i32);
            stage.call.set_datatype(self.side, whole);
        } else if datatype != self.side.datatype(0) {
            stage.call.set_datatype(self.side, datatype);
        }
        Ok(())
    }

    /// Sets a `W` buffer's arrays from each block's offset, count and type. What is too large for an `int`
    /// goes into a type.
    fn set_typed(&self, stage: &mut Stage, blocks: impl Iterator<Item = (i64, i64, Datatype)>) -> Result<()> {
        let mut fitted = Vec::with_capacity(self.blocks);
        for (offset, count, datatype) in blocks {
            let fits = stage.call.fits(count) && stage.call.fits_displacement(offset);
            fitted.push(match fits || count <= 0 {
                true => (if count > 0 { offset } else { 0 }, count, datatype),
                false => (0, 1, stage.keep(datatype.contiguous(count as u64)?.handle().displaced(offset)?)),
            });
        }
        stage.call.set_counts(self.side, fitted.iter().map(|block| block.1))?;
        stage.call.set_displacements(self.side, fitted.iter().map(|block| block.0))?;
        stage.call.set_datatypes(self.side, fitted.iter().map(|block| block.2));
        Ok(())
    }

    /// Describes the application's own buffer again, in arrays of ours and the library's width.
    fn restate(&self, stage: &mut Stage) -> Result<()> {
        let (side, blocks) = (self.side, 0..self.blocks);
        match side.shape {
            Shape::Even => self.set_even(stage, side.datatype(0)),
            Shape::V => {
                stage.call.set_counts(side, blocks.clone().map(|block| side.counts.get(block)))?;
                stage.call.set_displacements(side, blocks.map(|block| side.displacements.get(block)))
            }
            Shape::W => self.set_typed(
                stage,
                blocks.map(|block| {
                    (side.displacements.get(block), side.counts.get(block), side.datatype(block))
                }),
            ),
        }
    }
}

/// A buffer's blocks, or `None` if the library will refuse them.
pub fn data_blocks(side: &Side, blocks: usize) -> Result<Option<impl Iterator<Item = Data> + Clone>> {
    let mut described = (0..blocks).map(|block| (side.counts.get(block), side.datatype(block)));
    // A type needn't be valid where it is not used.
    if described.clone().any(|(count, datatype)| count < 0 || (count > 0 && datatype.is_null())) {
        return Ok(None);
    }
    let extent = match described.find(|(count, _)| *count > 0) {
        Some((_, datatype)) if side.shape != Shape::W => datatype.extent()?,
        _ => 1,
    };
    Ok(Some((0..blocks).map(move |block| side.block(block, extent))))
}
