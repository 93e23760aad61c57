//! Every collective call lists a send buffer, a receive buffer, perhaps an operator and a root, the communicator,
//! and what its form adds. A [`Signature`] says which, so that one body serves them all.

use std::ffi::c_int;

use super::side::{Datatypes, Numbers, Shape, Side, Word};
use crate::abi::abi;
use crate::argument::Out;
use crate::entry::Call;
use crate::error::Result;
use crate::handle::{Address, Comm, Datatype, Op, Rank, Request};

/// As many as `MPI_Alltoallw_init` takes.
pub type Words = [usize; 11];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    Bcast,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    NeighborAllgather,
    NeighborAlltoall,
    Reduce,
    /// `Scan` too, which has the same buffers.
    Allreduce,
    Exscan,
    ReduceScatter,
    ReduceLocal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Blocking,
    Nonblocking,
    Persistent,
}

#[derive(Clone, Copy, Debug)]
pub struct Signature {
    pub pattern: Pattern,
    pub shape: Shape,
    pub form: Form,
    /// Counts and displacements are 64 bits wide.
    pub large: bool,
}

/// The arguments of a call that is under way.
#[derive(Clone)]
pub struct Arguments<'a> {
    pub signature: Signature,
    pub send: Side<'a>,
    pub receive: Side<'a>,
    pub op: Option<Op>,
    pub root: Option<Rank>,
    pub comm: Comm,
    pub(super) original: Original,
}

/// The call as it came, which no code outside can change.
#[derive(Clone, Copy)]
pub(super) struct Original {
    pub call: Call,
    pub signature: Signature,
    pub words: Words,
    /// The word that holds the request's address, in the forms that have one.
    pub request: Option<usize>,
    /// The items in each side's arrays, once they are known.
    pub blocks: Option<[usize; 2]>,
}

/// Which words describe one side.
#[derive(Clone, Copy)]
pub(super) struct Places {
    pub shape: Shape,
    pub address: usize,
    pub counts: usize,
    pub displacements: Option<usize>,
    pub datatypes: usize,
}

/// Which word holds each argument.
pub(super) struct Positions {
    pub sides: [Places; 2],
    op: Option<usize>,
    root: Option<usize>,
    comm: Option<usize>,
    request: Option<usize>,
}

impl Pattern {
    pub fn reduces(self) -> bool {
        matches!(
            self,
            Self::Reduce | Self::Allreduce | Self::Exscan | Self::ReduceScatter | Self::ReduceLocal
        )
    }
}

impl Signature {
    #[inline(always)]
    pub(super) fn positions(self) -> Positions {
        use Pattern::*;
        let side = |address: usize, counts: usize, shape: Shape| {
            let displacements = (shape != Shape::Even && self.pattern != ReduceScatter).then_some(counts + 1);
            Places { shape, address, counts, displacements, datatypes: displacements.unwrap_or(counts) + 1 }
        };
        let pair = |send_shape, receive_shape| {
            let send = side(0, 1, send_shape);
            [send, side(send.datatypes + 1, send.datatypes + 2, receive_shape)]
        };
        let sides = match self.pattern {
            Bcast => [side(0, 1, Shape::Even); 2],
            Gather | Allgather | NeighborAllgather => pair(Shape::Even, self.shape),
            Scatter => pair(self.shape, Shape::Even),
            Alltoall | NeighborAlltoall => pair(self.shape, self.shape),
            _ => [side(0, 2, self.shape), side(1, 2, self.shape)],
        };
        let mut last = sides[1].datatypes;
        let mut take = |present: bool| {
            last += usize::from(present);
            present.then_some(last)
        };
        let op = take(self.pattern.reduces());
        let root = take(matches!(self.pattern, Bcast | Gather | Scatter | Reduce));
        let comm = take(self.pattern != ReduceLocal);
        let _info = take(self.form == Form::Persistent);
        Positions { sides, op, root, comm, request: take(self.form != Form::Blocking) }
    }

    /// Whether its displacements are addresses even in the `int` form.
    pub(super) fn has_wide_displacements(self) -> bool {
        self.pattern == Pattern::NeighborAlltoall && self.shape == Shape::W
    }

    /// # Safety
    /// `call` must have this signature, and `words` must start with its arguments, which outlast `'a`.
    #[inline(always)]
    pub unsafe fn parse<'a>(self, call: &Call, words: Words) -> Arguments<'a> {
        let (abi, at) = (abi(), self.positions());
        let array = |word: usize, wide: bool| if wide { Word::Wide(word) } else { Word::Narrow(word) };
        let side = |index: usize| {
            let Places { shape, address, counts, displacements, datatypes } = at.sides[index];
            let counts = match (shape, words[counts]) {
                (Shape::Even, count) => {
                    Word::Same(if self.large { count as i64 } else { (count as c_int).into() })
                }
                (_, counts) => array(counts, self.large),
            };
            let displacements = displacements.map_or(Word::Same(0), |place| {
                array(words[place], self.large || self.has_wide_displacements())
            });
            Side {
                // SAFETY: passed on to the caller.
                address: unsafe { Address::new(words[address] as u64) },
                shape,
                counts: Numbers::new(counts),
                displacements: Numbers::new(displacements),
                datatypes: match shape {
                    Shape::W => Datatypes::Array { address: words[datatypes], length: 0 },
                    _ => Datatypes::Same(abi.normalise(Datatype(words[datatypes]))),
                },
                index,
            }
        };
        Arguments {
            signature: self,
            send: side(0),
            receive: side(1),
            op: at.op.map(|place| abi.normalise(Op(words[place]))),
            root: at.root.map(|place| Rank(words[place] as c_int)),
            comm: at.comm.map_or(abi.comm_world, |place| abi.normalise(Comm(words[place]))),
            original: Original { call: *call, signature: self, words, request: at.request, blocks: None },
        }
    }
}

impl<'a> Arguments<'a> {
    /// Hands the call on unchanged.
    #[inline]
    pub fn forward(&self) -> Result<()> {
        // SAFETY: the words are the call's own.
        unsafe { self.original.call.invoke(self.original.words) }
    }

    /// Null in the blocking form.
    #[inline]
    pub fn request(&self) -> Out<'a, Request> {
        let word = self.original.request.map_or(0, |place| self.original.words[place]);
        // SAFETY: the pointer is the application's.
        unsafe { Out::at(word) }
    }

    /// The same, with arrays that can be read. It takes a few calls to learn their lengths, if there are any.
    #[inline]
    pub fn measured(&self) -> Result<Self> {
        let Original { call, signature, words, .. } = self.original;
        if signature.shape == Shape::Even {
            return Ok(self.clone());
        }
        // The public fields may have been changed.
        // SAFETY: as when `self` was parsed.
        let mut fresh = unsafe { signature.parse(&call, words) };
        if !fresh.comm.is_null() {
            let blocks = fresh.count_blocks()?;
            // SAFETY: these are the lengths that the standard requires.
            unsafe {
                fresh.send.set_blocks(blocks[0]);
                fresh.receive.set_blocks(blocks[1]);
            }
            fresh.original.blocks = Some(blocks);
        }
        Ok(fresh)
    }

    /// The items in each side's arrays: none where the call ignores them.
    fn count_blocks(&self) -> Result<[usize; 2]> {
        let comm = self.comm;
        let [sent, received] = match self.signature.pattern {
            Pattern::ReduceScatter => return Ok([comm.size()?; 2]),
            Pattern::NeighborAllgather | Pattern::NeighborAlltoall => {
                comm.degrees()?.map_or([0; 2], |[inward, outward]| [outward, inward])
            }
            Pattern::Gather | Pattern::Scatter => {
                let own = if comm.is_inter()? { Rank(abi().root) } else { comm.rank()? };
                [if self.root == Some(own) { comm.peers()? } else { 0 }; 2]
            }
            _ => [comm.peers()?; 2],
        };
        Ok([if self.send.is_in_place() { 0 } else { sent }, received])
    }
}
