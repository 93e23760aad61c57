//! Turns descriptions into MPI datatypes, and packs with them.

use super::{Entry, HandleArray, Mpi, int, ints, slot};
use crate::buffer::Place;
use crate::datatype::{Constructor, Datatype, Scalar};
use anyhow::{Result, ensure};
use mpi::abi::Datatype as TypeHandle;
use std::ffi::c_int;
use std::rc::Rc;

/// An MPI datatype, freed when dropped.
pub struct Owned<'a> {
    mpi: &'a Mpi,
    pub handle: TypeHandle,
    derived: bool,
}

impl Drop for Owned<'_> {
    fn drop(&mut self) {
        if self.derived {
            // SAFETY: we made the type, and nothing else frees it.
            let _ = unsafe { self.mpi.calls.MPI_Type_free(slot(&mut self.handle)) };
        }
    }
}

/// A buffer, count and datatype. Every byte that they name is inside the buffer.
#[derive(Clone)]
pub struct Message<'a> {
    pub(super) place: Place<'a>,
    pub(super) count: c_int,
    pub(super) datatype: Rc<Owned<'a>>,
    pub(super) description: Datatype,
    pub(super) bytes: usize,
}

impl<'a> Message<'a> {
    /// The same datatype handle, on other memory.
    pub fn moved(&self, place: Place<'a>, count: usize) -> Result<Self> {
        Self::new(place, count, self.datatype.clone(), &self.description)
    }

    fn new(place: Place<'a>, count: usize, datatype: Rc<Owned<'a>>, description: &Datatype) -> Result<Self> {
        place.check(description.reach(count));
        let bytes = count * description.size();
        Ok(Self { place, count: int(count)?, datatype, description: description.clone(), bytes })
    }

    pub(super) fn parts(&self) -> (*mut u8, c_int, TypeHandle) {
        (self.place.pointer(), self.count, self.datatype.handle)
    }
}

impl Mpi {
    pub fn message<'a>(&'a self, place: Place<'a>, count: usize, datatype: &Datatype) -> Result<Message<'a>> {
        let mut owned = self.construct(datatype)?;
        if owned.derived {
            // SAFETY: the type is live.
            unsafe { self.calls.MPI_Type_commit(slot(&mut owned.handle)) }?;
        }
        Message::new(place, count, Rc::new(owned), datatype)
    }

    pub fn bytes<'a>(&'a self, place: Place<'a>, count: usize) -> Result<Message<'a>> {
        self.message(place, count, &Scalar::Byte.into())
    }

    pub fn pack(&self, entry: Entry, from: &Message, to: Place) -> Result<()> {
        to.check(0..from.bytes as isize);
        let ((data, count, datatype), room, mut position) = (from.parts(), int(from.bytes)?, 0);
        // SAFETY: both sides are inside their buffers.
        unsafe {
            self.calls(entry).MPI_Pack(
                data,
                count,
                datatype,
                to.pointer(),
                room,
                &mut position,
                self.abi.comm_world,
            )
        }?;
        ensure!(position == room, "MPI_Pack stopped at byte {position} of {room}");
        Ok(())
    }

    pub fn unpack(&self, entry: Entry, from: Place, to: &Message) -> Result<()> {
        from.check(0..to.bytes as isize);
        let ((data, count, datatype), room, mut position) = (to.parts(), int(to.bytes)?, 0);
        // SAFETY: both sides are inside their buffers.
        unsafe {
            self.calls(entry).MPI_Unpack(
                from.pointer(),
                room,
                &mut position,
                data,
                count,
                datatype,
                self.abi.comm_world,
            )
        }?;
        ensure!(position == room, "MPI_Unpack stopped at byte {position} of {room}");
        Ok(())
    }

    /// Creates, commits and frees a subarray: the first column of two rows of `columns` doubles. In between,
    /// it packs from the first place of `packing` to the second.
    pub fn short_lived_type(&self, entry: Entry, columns: usize, packing: Option<[Place; 2]>) -> Result<()> {
        let (calls, abi, mut handle) = (self.calls(entry), &self.abi, TypeHandle::default());
        let arrays = [[2, int(columns)?], [2, 1], [0, 0]];
        let [sizes, lengths, starts] = arrays.each_ref().map(|array| array.as_ptr());
        // SAFETY: each array has two items, and the type is inside the buffers.
        unsafe {
            calls.MPI_Type_create_subarray(
                2,
                sizes,
                lengths,
                starts,
                abi.order_c,
                abi.double,
                slot(&mut handle),
            )?;
            calls.MPI_Type_commit(slot(&mut handle))?;
            if let Some([from, to]) = packing {
                from.check(0..8 * (columns as isize + 1));
                to.check(0..16);
                calls.MPI_Pack(from.pointer(), 1, handle, to.pointer(), 16, &mut 0, abi.comm_world)?;
            }
            calls.MPI_Type_free(slot(&mut handle))
        }
    }

    fn predefined(&self, scalar: Scalar) -> Owned<'_> {
        let handle = match scalar {
            Scalar::Byte => self.abi.byte,
            Scalar::Int => self.abi.int,
            Scalar::Float => self.abi.float,
            Scalar::Double => self.abi.double,
        };
        Owned { mpi: self, handle, derived: false }
    }

    fn construct(&self, datatype: &Datatype) -> Result<Owned<'_>> {
        let (calls, abi) = (&self.calls, &self.abi);
        let children: Vec<_> =
            datatype.children().iter().map(|child| self.construct(child)).collect::<Result<_>>()?;
        let old = children.first().map_or(abi.datatype_null, |child| child.handle);
        let mut handle = TypeHandle::default();
        let new = slot(&mut handle);
        // SAFETY: each array has as many items as the count beside it, and outlives its call.
        unsafe {
            match datatype.constructor() {
                Constructor::Predefined(scalar) => return Ok(self.predefined(*scalar)),
                Constructor::Contiguous { count } => calls.MPI_Type_contiguous(int(*count)?, old, new),
                Constructor::Vector { count, length, stride } => {
                    calls.MPI_Type_vector(int(*count)?, int(*length)?, int(*stride)?, old, new)
                }
                Constructor::Indexed { blocks } => {
                    let lengths = ints(blocks.iter().map(|block| block.len()))?;
                    let starts = ints(blocks.iter().map(|block| block.start))?;
                    calls.MPI_Type_indexed(int(blocks.len())?, lengths.as_ptr(), starts.as_ptr(), old, new)
                }
                Constructor::IndexedBlock { length, starts } => {
                    let starts = ints(starts.iter().copied())?;
                    calls.MPI_Type_create_indexed_block(
                        int(starts.len())?,
                        int(*length)?,
                        starts.as_ptr(),
                        old,
                        new,
                    )
                }
                Constructor::Struct { fields } => {
                    let lengths = ints(fields.iter().map(|field| field.count))?;
                    let offsets: Vec<_> = fields.iter().map(|field| field.offset).collect();
                    let mut types = HandleArray::new(abi, children.iter().map(|child| child.handle));
                    calls.MPI_Type_create_struct(
                        int(fields.len())?,
                        lengths.as_ptr(),
                        offsets.as_ptr(),
                        types.at(0),
                        new,
                    )
                }
                Constructor::Subarray { axes } => {
                    let sizes = ints(axes.iter().map(|axis| axis.size))?;
                    let lengths = ints(axes.iter().map(|axis| axis.part.len()))?;
                    let starts = ints(axes.iter().map(|axis| axis.part.start))?;
                    let [sizes, lengths, starts] = [&sizes, &lengths, &starts].map(|array| array.as_ptr());
                    calls.MPI_Type_create_subarray(
                        int(axes.len())?,
                        sizes,
                        lengths,
                        starts,
                        abi.order_c,
                        old,
                        new,
                    )
                }
                Constructor::BlockCyclic { side, block, grid } => {
                    let arrays =
                        [int(*side)?, abi.distribute_cyclic, int(*block)?, int(*grid)?].map(|n| [n; 2]);
                    let [sizes, how, blocks, grids] = arrays.each_ref().map(|array| array.as_ptr());
                    calls.MPI_Type_create_darray(
                        int(grid * grid)?,
                        0,
                        2,
                        sizes,
                        how,
                        blocks,
                        grids,
                        abi.order_c,
                        old,
                        new,
                    )
                }
                Constructor::Resized { extent } => {
                    calls.MPI_Type_create_resized(old, 0, *extent as isize, new)
                }
            }
        }?;
        Ok(Owned { mpi: self, handle, derived: true })
    }
}
