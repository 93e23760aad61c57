//! What the library knows about a datatype, and counts that don't fit an `int`.

use std::ffi::c_int;
use std::ops::Range;

use super::abi::Family;
use super::collective::Array;
use super::{Address, Call, Code, Comm, Datatype, Error, Request, Result, Status, abi, pmpi};

/// A buffer as MPI describes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Data {
    pub address: Address,
    pub count: i64,
    pub datatype: Datatype,
}

impl Data {
    #[inline]
    pub fn new(address: Address, count: impl Into<i64>, datatype: Datatype) -> Self {
        Self { address, count: count.into(), datatype }
    }

    pub fn bytes(address: u64, bytes: u64) -> Self {
        Self::new(Address(address), bytes as i64, abi().byte)
    }

    /// In bytes, and 0 for a count or datatype that the library will refuse.
    pub fn size(self) -> Result<i64> {
        Ok(if self.count > 0 && !self.datatype.is_null() {
            self.datatype.size()?.saturating_mul(self.count)
        } else {
            0
        })
    }

    /// Gives `body` this buffer's three words, in a form that `call` can take.
    #[inline(always)]
    pub fn fitted<T>(self, call: &Call, body: impl FnOnce([usize; 3]) -> Result<T>) -> Result<T> {
        let fits = c_int::try_from(self.count).is_ok() || call.takes_large_counts();
        let whole = if fits || self.count < 0 || self.datatype.is_null() {
            None
        } else {
            Some(self.datatype.contiguous(self.count as u64)?)
        };
        let (count, datatype) = (
            if fits { self.count } else { self.count.signum() },
            whole.as_ref().map_or(self.datatype, |whole| whole.0),
        );
        body([self.address.0 as usize, count as usize, datatype.0])
    }
}

/// A datatype of ours, freed on drop. Operations in flight keep their own references to it.
#[derive(Debug)]
pub struct OwnedType(pub Datatype);

impl Drop for OwnedType {
    fn drop(&mut self) {
        let _ = super::is_running().then(|| pmpi!(Type_free(&mut self.0)));
    }
}

/// The arguments of the call that made a datatype (MPI 4.1, section 5.1.13).
#[derive(Default)]
pub struct Contents {
    pub combiner: c_int,
    pub integers: Vec<c_int>,
    pub addresses: Vec<i64>,
    /// Not empty for a type made by a large-count call, whose counts and displacements are all here.
    pub large: Vec<i64>,
    pub datatypes: Vec<Datatype>,
}

impl Drop for Contents {
    fn drop(&mut self) {
        self.datatypes.iter().for_each(|datatype| datatype.release());
    }
}

/// Whether types with this combiner have no parts, and can't be freed.
pub fn is_basic(combiner: c_int) -> bool {
    let abi = abi();
    [abi.combiner_named, abi.combiner_f90_real, abi.combiner_f90_complex, abi.combiner_f90_integer]
        .contains(&combiner)
}

impl Datatype {
    /// Null, or plainly no datatype: asking the library about it would raise an error on the wrong handler.
    #[inline]
    pub fn is_null(self) -> bool {
        let abi = abi();
        // MPICH keeps a handle's validity in its top two bits, and its kind in the next four.
        let malformed = abi.family == Family::Mpich && (self.0 >> 30 == 0 || (self.0 >> 26) & 0xf != 3);
        self == abi.datatype_null || self.0 == 0 || malformed
    }

    pub fn size(self) -> Result<i64> {
        let mut size = 0i64;
        pmpi!(Type_size_x(self, &mut size)).map(|()| size)
    }

    pub fn extent(self) -> Result<i64> {
        let (mut lower, mut extent) = (0i64, 0i64);
        pmpi!(Type_get_extent_x(self, &mut lower, &mut extent)).map(|()| extent)
    }

    pub fn true_span(self) -> Result<Range<i64>> {
        let (mut lower, mut extent) = (0i64, 0i64);
        pmpi!(Type_get_true_extent_x(self, &mut lower, &mut extent)).map(|()| lower..lower + extent)
    }

    /// The combiner, and how many integers, addresses, large counts and datatypes go with it.
    fn envelope(self) -> Result<(c_int, [usize; 4])> {
        let (mut combiner, mut lengths) = (0, [0usize; 4]);
        let [integers, addresses, large, types] = &mut lengths;
        if pmpi!(Type_get_envelope_c).exists() {
            pmpi!(Type_get_envelope_c(self, integers, addresses, large, types, &mut combiner))?;
        } else {
            pmpi!(Type_get_envelope(self, integers, addresses, types, &mut combiner))?;
        }
        Ok((combiner, lengths))
    }

    /// How many arguments its constructor took.
    pub fn arguments(self) -> Result<usize> {
        self.envelope().map(|(_, lengths)| lengths.iter().sum())
    }

    pub fn is_basic(self) -> Result<bool> {
        self.envelope().map(|(combiner, _)| is_basic(combiner))
    }

    /// Frees a type that the library has handed out, unless it is a predefined one.
    pub fn release(self) {
        if self.is_basic().is_ok_and(|basic| !basic) {
            drop(OwnedType(self));
        }
    }

    pub fn contents(self) -> Result<Contents> {
        let (combiner, [i, a, l, t]) = self.envelope()?;
        let mut contents = Contents::default();
        contents.combiner = combiner;
        if is_basic(combiner) {
            return Ok(contents);
        }
        let mut types = vec![0usize; t];
        (contents.integers, contents.addresses, contents.large) = (vec![0; i], vec![0; a], vec![0; l]);
        let Contents { integers, addresses, large, .. } = &mut contents;
        let (integers, addresses, large) = (&mut integers[..], &mut addresses[..], &mut large[..]);
        if l > 0 {
            pmpi!(Type_get_contents_c(self, i, a, l, t, integers, addresses, large, &mut types[..]))?;
        } else {
            pmpi!(Type_get_contents(self, i, a, t, integers, addresses, &mut types[..]))?;
        }
        // SAFETY: the library has written `t` handles.
        contents.datatypes =
            (0..t).map(|index| unsafe { abi().read(types.as_ptr().cast(), index) }).collect();
        Ok(contents)
    }

    /// Has the library raise its own error on `comm` if the type is not committed, which can't be asked.
    pub fn check_committed(self, comm: Comm) -> Result<()> {
        let (abi, unread) = (abi(), 0u8);
        let mut request: Request = abi.request_null;
        pmpi!(Isend(&unread, 1, self, abi.proc_null, 0, comm, &mut request))?;
        if request == abi.request_null {
            return Err(Error::Raised(Code::SUCCESS));
        }
        pmpi!(Wait(&mut request, &mut Status::default()))
    }

    /// A committed type of one of these, `offset` bytes from the buffer's address.
    pub fn displaced(self, offset: i64) -> Result<OwnedType> {
        let mut made = Self::default();
        pmpi!(Type_create_hindexed_block(1, 1, &offset, self, &mut made))?;
        let mut made = OwnedType(made);
        pmpi!(Type_commit(&mut made.0)).map(|()| made)
    }

    /// A committed type of `count` of these, however many that is.
    pub fn contiguous(self, count: u64) -> Result<OwnedType> {
        const CHUNK: u64 = 1 << 30;
        let repeat = |count: u64, of: Datatype| {
            let mut made = Datatype::default();
            pmpi!(Type_contiguous(count as i64, of, &mut made)).map(|()| OwnedType(made))
        };
        let mut whole = if count < CHUNK {
            repeat(count, self)?
        } else {
            let (chunk, rest, extent) = (repeat(CHUNK, self)?, count % CHUNK, self.extent()?);
            let (lengths, offsets) =
                ([count / CHUNK, rest].map(|n| n as c_int), [0, (count - rest) as i64 * extent]);
            let (types, mut made) = (Array::handles([chunk.0, self].into_iter()), Datatype::default());
            pmpi!(Type_create_struct(2, &lengths, &offsets, types.word(), &mut made))?;
            OwnedType(made)
        };
        pmpi!(Type_commit(&mut whole.0))?;
        Ok(whole)
    }
}
