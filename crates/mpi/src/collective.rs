//! The arguments of a collective call, as data (MPI 4.1, chapter 6 and section 8.6).
//!
//! All of them list a send buffer, a receive buffer, perhaps an operator and a root, the communicator, and
//! what their form adds. A [`Signature`] says which, so that one body serves them all.

use std::ffi::{c_int, c_void};

use super::abi::{Family, Handle, Op};
use super::{Address, Comm, Data, Datatype, Out, Rank, Request, Result, abi, pmpi};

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

/// How a buffer with a block for each peer is described.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// One count and type.
    Even,
    /// Counts, displacements in elements, and one type.
    V,
    /// Counts, displacements in bytes, and types.
    W,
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

/// A count or displacement for each block.
#[derive(Clone, Copy)]
pub enum Numbers {
    Same(i64),
    Narrow(*const c_int),
    Wide(*const i64),
}

impl Numbers {
    #[inline]
    pub fn get(self, block: usize) -> i64 {
        // SAFETY: callers ask only about blocks that the call has, and have checked for null.
        unsafe {
            match self {
                Self::Same(number) => number,
                Self::Narrow(array) => array.add(block).read().into(),
                Self::Wide(array) => array.add(block).read(),
            }
        }
    }

    pub fn is_null(self) -> bool {
        matches!(self, Self::Narrow(array) if array.is_null())
            || matches!(self, Self::Wide(array) if array.is_null())
    }
}

/// One buffer of a call.
#[derive(Clone, Copy)]
pub struct Side {
    pub address: Address,
    pub shape: Shape,
    pub counts: Numbers,
    pub displacements: Numbers,
    /// Its displacements are addresses even in the `int` form.
    pub always_wide: bool,
    /// A handle, or for `W` an array of them.
    datatypes: usize,
    /// The word that holds its address, and the first of those that describe it.
    pub words: (usize, usize),
}

impl Side {
    pub fn is_in_place(&self) -> bool {
        self.address.0 == abi().in_place as u64
    }

    pub fn has_null_array(&self) -> bool {
        self.counts.is_null()
            || self.displacements.is_null()
            || (self.shape == Shape::W && self.datatypes == 0)
    }

    #[inline]
    pub fn datatype(&self, block: usize) -> Datatype {
        match self.shape {
            // SAFETY: as for `Numbers`.
            Shape::W => unsafe { abi().read(self.datatypes as *const c_void, block) },
            _ => abi().normalise(Datatype(self.datatypes)),
        }
    }

    /// The buffer as `count` elements from its start.
    pub fn elements(&self, count: i64) -> Data {
        Data::new(self.address, count, self.datatype(0))
    }

    /// `extent` is that of the one type, and 1 for `W`.
    #[inline]
    pub fn block(&self, block: usize, extent: i64) -> Data {
        let count = self.counts.get(block);
        let place = if self.shape == Shape::Even {
            count.wrapping_mul(block as i64)
        } else {
            self.displacements.get(block)
        };
        Data::new(
            Address(self.address.0.wrapping_add_signed(place.wrapping_mul(extent))),
            count,
            self.datatype(block),
        )
    }
}

pub struct Arguments {
    pub signature: Signature,
    pub words: Words,
    pub send: Side,
    pub receive: Side,
    pub op: Option<Op>,
    pub root: Option<Rank>,
    pub comm: Comm,
    /// The word that holds the request's address, in the forms that have one.
    pub request_word: usize,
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
    /// # Safety
    /// `words` must start with the arguments of a call with this signature.
    #[inline(always)]
    pub unsafe fn parse(self, words: Words) -> Arguments {
        use Pattern::*;
        let array = |word: usize, wide: bool| match wide {
            true => Numbers::Wide(words[word] as *const i64),
            false => Numbers::Narrow(words[word] as *const c_int),
        };
        let count = |word: usize| {
            Numbers::Same(if self.large { words[word] as i64 } else { (words[word] as c_int).into() })
        };
        let side = |address: usize, first: usize, shape: Shape| {
            let always_wide = self.pattern == NeighborAlltoall && shape == Shape::W;
            let (counts, displacements, last) = match shape {
                Shape::Even => (count(first), Numbers::Same(0), first + 1),
                _ if self.pattern == ReduceScatter => (array(first, self.large), Numbers::Same(0), first + 1),
                _ => (array(first, self.large), array(first + 1, self.large || always_wide), first + 2),
            };
            let (datatypes, words_at) = (words[last], (address, first));
            (
                Side {
                    address: Address(words[address] as u64),
                    shape,
                    counts,
                    displacements,
                    always_wide,
                    datatypes,
                    words: words_at,
                },
                last + 1,
            )
        };
        let pair = |send_shape, receive_shape| {
            let (send, next) = side(0, 1, send_shape);
            (send, side(next, next + 1, receive_shape))
        };
        let (send, (receive, mut next)) = match self.pattern {
            Bcast => (side(0, 1, Shape::Even).0, side(0, 1, Shape::Even)),
            Gather | Allgather | NeighborAllgather => pair(Shape::Even, self.shape),
            Scatter => pair(self.shape, Shape::Even),
            Alltoall | NeighborAlltoall => pair(self.shape, self.shape),
            _ => (side(0, 2, self.shape).0, side(1, 2, self.shape)),
        };
        let mut take = |present: bool| {
            next += usize::from(present);
            present.then_some(words[next - 1])
        };
        let op = take(self.pattern.reduces()).map(|word| abi().normalise(Op(word)));
        let root =
            take(matches!(self.pattern, Bcast | Gather | Scatter | Reduce)).map(|word| Rank(word as c_int));
        let comm =
            take(self.pattern != ReduceLocal).map_or(abi().comm_world, |word| abi().normalise(Comm(word)));
        let request_word = next + usize::from(self.form == Form::Persistent);
        Arguments { signature: self, words, send, receive, op, root, comm, request_word }
    }
}

impl Arguments {
    /// Null in the blocking form.
    pub fn request(&self) -> Out<Request> {
        let word = if self.signature.form == Form::Blocking { 0 } else { self.words[self.request_word] };
        // SAFETY: `Out` is a transparent pointer, and this one is the application's.
        unsafe { std::mem::transmute::<usize, Out<Request>>(word) }
    }
}

/// An array argument of our own making.
pub struct Array(Vec<u64>);

impl Array {
    /// `None` if a number doesn't fit.
    pub fn numbers(numbers: impl Iterator<Item = i64>, wide: bool) -> Option<Self> {
        if wide {
            return Some(Self(numbers.map(|number| number as u64).collect()));
        }
        let mut narrow = numbers.map(|number| c_int::try_from(number).ok()).collect::<Option<Vec<_>>>()?;
        narrow.resize(narrow.len().next_multiple_of(2), 0);
        Some(Self(bytemuck::pod_collect_to_vec(&narrow)))
    }

    pub fn handles(handles: impl Iterator<Item = impl Handle>) -> Self {
        let wide = abi().handle_size() == size_of::<u64>();
        let words =
            handles.map(|handle| if wide { handle.word() as i64 } else { (handle.word() as c_int).into() });
        Self::numbers(words, wide).expect("handles fit their own width")
    }

    pub fn word(&self) -> usize {
        self.0.as_ptr().expose_provenance()
    }
}

impl Op {
    pub fn is_predefined(self) -> bool {
        match abi().family {
            // Its Fortran handles are fixed, up to MPI_NO_OP's. The call returns the handle, not a code.
            Family::OpenMpi => {
                matches!(pmpi!(Op_c2f(self)) as Result<()>, Err(super::Error::Raised(super::Code(1..=14))))
            }
            Family::Mpich => self.0 >> 30 == 1,
            Family::Standard => self.0 < 0x400,
        }
    }
}
