//! The general form of reductions. The library keeps the caller's datatype and operator, and works on host
//! mirrors, so the result is its own and user operators can read their arguments.

use super::stage::{Reflection, Share, Stage};
use crate::route::{Mirror, policy};
use crate::topology::Communicator;
use mpi::collective::{Arguments, Form, Pattern, Rewritten, Shape};
use mpi::{Rank, Result};

pub fn stage(stage: &mut Stage, arguments: &Arguments, comm: &Communicator, share: Share) -> Result<()> {
    let (Arguments { send, receive, signature, op, .. }, counts) = (arguments, arguments.send.counts);
    let (pattern, scatters) = (signature.pattern, signature.pattern == Pattern::ReduceScatter);
    let blocks = 0..if scatters { comm.size } else { 1 };
    if blocks.clone().any(|block| counts.get(block) < 0) && !stage.call.narrows() {
        return Ok(());
    }
    let total = blocks.clone().map(|block| counts.get(block)).fold(0, i64::saturating_add);
    let own = counts.get(if scatters { comm.rank.0 as usize } else { 0 });
    let in_place = send.is_in_place();
    let stored = if pattern == Pattern::Exscan && comm.rank == Rank(0) { 0 } else { own };

    // CUDA-aware libraries crash in the others, or run the operator on device memory.
    let supported = policy::cuda_aware()
        && policy::takes_contiguous()
        && signature.form == Form::Blocking
        && matches!(pattern, Pattern::Reduce | Pattern::Allreduce | Pattern::Exscan)
        && !comm.inter
        && op.is_some_and(|op| op.is_predefined());
    let sides = [
        (send, share.sent, total, true, 0),
        (
            receive,
            share.received,
            if in_place { total } else { own },
            in_place || pattern == Pattern::ReduceLocal,
            stored,
        ),
    ];
    for (side, _, count, load, stored) in sides.into_iter().filter(|side| side.1 > 0) {
        let Some(buffer) = stage.survey.on_device(side.elements(count), comm.handle)? else { continue };
        if supported && buffer.suits_library() {
            stage.buffers.in_place.push(buffer);
            continue;
        }
        let (store, mirror) = (buffer.size() / count as u64 * stored as u64, Mirror::new(buffer)?);
        stage.call.set_address(side, mirror.address());
        stage.buffers.mirrors.push(Reflection { mirror, load, store });
    }
    match signature.shape {
        Shape::Even if stage.call.fits(own) => Ok(()),
        Shape::Even => Err(Rewritten::too_large()),
        _ if stage.call.narrows() || stage.is_used() => {
            stage.call.set_counts(send, blocks.map(|block| counts.get(block)))
        }
        _ => Ok(()),
    }
}
