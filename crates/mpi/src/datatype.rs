//! What the library knows about a datatype, and counts that don't fit an `int`.

use std::ffi::c_int;
use std::ops::Range;

use address::Region;

use crate::abi::abi;
use crate::argument::length;
use crate::entry::Call;
use crate::error::{Code, Error, Result};
use crate::handle::{Address, Comm, Datatype, Rank, Request, address_of};
use crate::handles::Handles;
use crate::library::is_running;
use crate::quirks;
use crate::status::Statuses;
use crate::table::{PMPI, Table};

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

    /// Panics unless there are so many.
    #[inline]
    pub fn bytes(first: Region, bytes: u64) -> Self {
        Self::new(first.holding(bytes), bytes as i64, abi().byte)
    }

    #[inline]
    pub fn empty() -> Self {
        Self::new(Address::NULL, 0, abi().byte)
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
    pub(crate) fn fitted<T>(self, call: &Call, body: impl FnOnce([usize; 3]) -> Result<T>) -> Result<T> {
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
        body([self.address.addr() as usize, count as usize, datatype.0])
    }
}

/// A datatype of ours, freed on drop. Operations in flight keep their own references to it.
#[derive(Debug)]
pub struct OwnedType(Datatype);

impl OwnedType {
    pub fn handle(&self) -> Datatype {
        self.0
    }
}

impl Drop for OwnedType {
    fn drop(&mut self) {
        let _ = is_running().then(|| PMPI.Type_free(&mut self.0));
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
        self == abi().datatype_null || quirks::is_malformed(self)
    }

    pub fn size(self) -> Result<i64> {
        let mut size = 0i64;
        PMPI.Type_size_x(self, &mut size).map(|()| size)
    }

    pub fn extent(self) -> Result<i64> {
        let (mut lower, mut extent) = (0i64, 0i64);
        PMPI.Type_get_extent_x(self, &mut lower, &mut extent).map(|()| extent)
    }

    pub fn true_span(self) -> Result<Range<i64>> {
        let (mut lower, mut extent) = (0i64, 0i64);
        PMPI.Type_get_true_extent_x(self, &mut lower, &mut extent).map(|()| lower..lower + extent)
    }

    /// The combiner, and how many integers, addresses, large counts and datatypes go with it.
    fn envelope(self) -> Result<(c_int, [usize; 4])> {
        let mut combiner = 0;
        if PMPI.Type_get_envelope_c.exists() {
            let [mut integers, mut addresses, mut large, mut types] = [0; 4];
            PMPI.Type_get_envelope_c(
                self,
                &mut integers,
                &mut addresses,
                &mut large,
                &mut types,
                &mut combiner,
            )?;
            return Ok((combiner, [integers, addresses, large, types].map(|count| count as usize)));
        }
        let [mut integers, mut addresses, mut types] = [0; 3];
        PMPI.Type_get_envelope(self, &mut integers, &mut addresses, &mut types, &mut combiner)?;
        Ok((combiner, [integers, addresses, 0, types].map(|count| count as usize)))
    }

    /// How many arguments its constructor took.
    pub fn arguments(self) -> Result<usize> {
        self.envelope().map(|(_, lengths)| lengths.iter().sum())
    }

    /// How many datatypes its constructor took.
    pub fn parts(self) -> Result<usize> {
        self.envelope().map(|(_, [.., datatypes])| datatypes)
    }

    pub fn is_basic(self) -> Result<bool> {
        self.envelope().map(|(combiner, _)| is_basic(combiner))
    }

    /// Frees a type that the library has handed out, unless it is a predefined one.
    pub(crate) fn release(self) {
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
        let mut types = Handles::from_iter(std::iter::repeat_n(Self::default(), t));
        (contents.integers, contents.addresses, contents.large) = (vec![0; i], vec![0; a], vec![0; l]);
        let Contents { integers, addresses, large, .. } = &mut contents;
        let (integers, addresses, large) =
            (integers.as_mut_ptr(), addresses.as_mut_ptr(), large.as_mut_ptr());
        // SAFETY: each array has as many items as the call is told.
        unsafe {
            if l > 0 {
                let [i, a, l, t] = [i, a, l, t].map(|count| count as i64);
                PMPI.Type_get_contents_c(self, i, a, l, t, integers, addresses, large, types.as_mut_ptr())
            } else {
                PMPI.Type_get_contents(
                    self,
                    length(i),
                    length(a),
                    length(t),
                    integers,
                    addresses,
                    types.as_mut_ptr(),
                )
            }
        }?;
        contents.datatypes = types.iter().collect();
        Ok(contents)
    }

    /// Has the library raise its own error on `comm` if the type is not committed, which can't be asked.
    ///
    /// A call that has no communicator names the world. If there is none, the type is taken on trust.
    pub fn check_committed(self, comm: Comm) -> Result<()> {
        let (abi, unread) = (abi(), 0u8);
        if comm == abi.comm_world && !crate::world::has_world() {
            return Ok(());
        }
        let mut request: Request = abi.request_null;
        PMPI.Isend(address_of(&unread), 1, self, Rank(abi.proc_null), 0, comm, &mut request)?;
        if request == abi.request_null {
            return Err(Error::Raised(Code::SUCCESS));
        }
        PMPI.Wait(&mut request, Statuses::ignored())
    }

    /// A committed type of one of these, `offset` bytes from the buffer's address.
    pub fn displaced(self, offset: i64) -> Result<OwnedType> {
        let mut made = Self::default();
        // SAFETY: there is one offset.
        unsafe { PMPI.Type_create_hindexed_block(1, 1, &offset, self, &mut made) }?;
        let mut made = OwnedType(made);
        PMPI.Type_commit(&mut made.0).map(|()| made)
    }

    /// A committed type of `count` of these, however many that is.
    pub fn contiguous(self, count: u64) -> Result<OwnedType> {
        const CHUNK: u64 = 1 << 30;
        let repeat = |count: u64, of: Datatype| {
            let mut made = Datatype::default();
            PMPI.Type_contiguous(count as c_int, of, &mut made).map(|()| OwnedType(made))
        };
        let mut whole = if count < CHUNK {
            repeat(count, self)?
        } else {
            let (chunk, rest, extent) = (repeat(CHUNK, self)?, count % CHUNK, self.extent()?);
            let chunks = ((count / CHUNK) as c_int, 0, chunk.0);
            OwnedType(PMPI.type_struct(&[chunks, (rest as c_int, (count - rest) as i64 * extent, self)])?)
        };
        PMPI.Type_commit(&mut whole.0)?;
        Ok(whole)
    }
}

impl Table {
    /// `MPI_Type_create_struct`, from each field's count, offset and type.
    pub fn type_struct(&self, fields: &[(c_int, i64, Datatype)]) -> Result<Datatype> {
        let (counts, offsets): (Vec<_>, Vec<_>) = fields.iter().map(|field| (field.0, field.1)).unzip();
        let types: Handles<_> = fields.iter().map(|field| field.2).collect();
        let (count, mut made) = (length(fields.len()), Datatype::default());
        // SAFETY: each array has `count` items.
        unsafe {
            self.Type_create_struct(count, counts.as_ptr(), offsets.as_ptr(), types.as_ptr(), &mut made)
        }?;
        Ok(made)
    }
}
