//! Turns descriptions into MPI datatypes, and packs with them.

use super::count::{int, ints};
use super::world::{Entry, Mpi};
use crate::buffer::Place;
use crate::datatype::{Axis, Constructor, Datatype, Scalar};
use anyhow::{Result, ensure};
use mpi::program::APPLICATION;
use mpi::{Address, Datatype as TypeHandle, Rank};
use std::ffi::c_int;
use std::rc::Rc;

/// An MPI datatype, freed when dropped.
pub struct Owned {
    pub(super) handle: TypeHandle,
    derived: bool,
}

impl Drop for Owned {
    fn drop(&mut self) {
        if self.derived {
            let _ = APPLICATION.Type_free(&mut self.handle);
        }
    }
}

/// A buffer, count and datatype. Every byte that they name is inside the buffer.
#[derive(Clone)]
pub struct Message<'a> {
    pub(super) place: Place<'a>,
    pub(super) count: c_int,
    pub(super) datatype: Rc<Owned>,
    pub(super) description: Datatype,
    pub(super) bytes: usize,
}

impl<'a> Message<'a> {
    /// The same datatype handle, on other memory.
    pub fn moved(&self, place: Place<'a>, count: usize) -> Result<Self> {
        Self::new(place, count, self.datatype.clone(), &self.description)
    }

    fn new(place: Place<'a>, count: usize, datatype: Rc<Owned>, description: &Datatype) -> Result<Self> {
        place.check(description.reach(count));
        let bytes = count * description.size();
        Ok(Self { place, count: int(count)?, datatype, description: description.clone(), bytes })
    }

    #[inline]
    pub(super) fn parts(&self) -> (Address, c_int, TypeHandle) {
        (self.place.address(), self.count, self.datatype.handle)
    }
}

impl Mpi {
    pub fn message<'a>(&'a self, place: Place<'a>, count: usize, datatype: &Datatype) -> Result<Message<'a>> {
        let mut owned = self.construct(datatype)?;
        if owned.derived {
            APPLICATION.Type_commit(&mut owned.handle)?;
        }
        Message::new(place, count, Rc::new(owned), datatype)
    }

    pub fn bytes<'a>(&'a self, place: Place<'a>, count: usize) -> Result<Message<'a>> {
        self.message(place, count, &Scalar::Byte.into())
    }

    pub fn pack(&self, entry: Entry, from: &Message, to: Place) -> Result<()> {
        to.check(0..from.bytes as isize);
        let ((data, count, datatype), room, mut position) = (from.parts(), int(from.bytes)?, 0);
        entry.calls().Pack(data, count, datatype, to.address(), room, &mut position, self.abi.comm_world)?;
        ensure!(position == room, "MPI_Pack stopped at byte {position} of {room}");
        Ok(())
    }

    pub fn unpack(&self, entry: Entry, from: Place, to: &Message) -> Result<()> {
        from.check(0..to.bytes as isize);
        let ((data, count, datatype), room, mut position) = (to.parts(), int(to.bytes)?, 0);
        entry.calls().Unpack(
            from.address(),
            room,
            &mut position,
            data,
            count,
            datatype,
            self.abi.comm_world,
        )?;
        ensure!(position == room, "MPI_Unpack stopped at byte {position} of {room}");
        Ok(())
    }

    /// Creates, commits and frees a subarray: the first column of two rows of `columns` doubles. In between,
    /// it packs from the first place of `packing` to the second.
    pub fn short_lived_type(&self, entry: Entry, columns: usize, packing: Option<[Place; 2]>) -> Result<()> {
        let (calls, abi) = (entry.calls(), self.abi);
        let mut handle = calls.type_subarray(&[2, int(columns)?], &[2, 1], &[0, 0], abi.double)?;
        calls.Type_commit(&mut handle)?;
        if let Some([from, to]) = packing {
            from.check(0..8 * (columns as isize + 1));
            to.check(0..16);
            calls.Pack(from.address(), 1, handle, to.address(), 16, &mut 0, abi.comm_world)?;
        }
        Ok(calls.Type_free(&mut handle)?)
    }

    fn predefined(&self, scalar: Scalar) -> Owned {
        let handle = match scalar {
            Scalar::Byte => self.abi.byte,
            Scalar::Int => self.abi.int,
            Scalar::Float => self.abi.float,
            Scalar::Double => self.abi.double,
        };
        Owned { handle, derived: false }
    }

    fn construct(&self, datatype: &Datatype) -> Result<Owned> {
        let (calls, abi) = (&APPLICATION, self.abi);
        let children: Vec<_> =
            datatype.children().iter().map(|child| self.construct(child)).collect::<Result<_>>()?;
        let old = children.first().map_or(abi.datatype_null, |child| child.handle);
        let mut made = TypeHandle::default();
        let handle = match datatype.constructor() {
            Constructor::Predefined(scalar) => return Ok(self.predefined(*scalar)),
            Constructor::Contiguous { count } => {
                calls.Type_contiguous(int(*count)?, old, &mut made).map(|()| made)
            }
            Constructor::Vector { count, length, stride } => {
                calls.Type_vector(int(*count)?, int(*length)?, int(*stride)?, old, &mut made).map(|()| made)
            }
            Constructor::Indexed { blocks } => {
                let lengths = ints(blocks.iter().map(|block| block.len()))?;
                calls.type_indexed(&lengths, &ints(blocks.iter().map(|block| block.start))?, old)
            }
            Constructor::IndexedBlock { length, starts } => {
                calls.type_indexed_block(int(*length)?, &ints(starts.iter().copied())?, old)
            }
            Constructor::Struct { fields } => {
                let pairs = fields.iter().zip(&children);
                let fields =
                    pairs.map(|(field, child)| Ok((int(field.count)?, field.offset as i64, child.handle)));
                calls.type_struct(&fields.collect::<Result<Vec<_>>>()?)
            }
            Constructor::Subarray { axes } => {
                let [sizes, lengths, starts] = subarray_arguments(axes)?;
                calls.type_subarray(&sizes, &lengths, &starts, old)
            }
            Constructor::BlockCyclic { side, block, grid } => {
                let arrays = [int(*side)?, abi.distribute_cyclic, int(*block)?, int(*grid)?].map(|n| [n; 2]);
                calls.type_darray(Rank(0), arrays.each_ref().map(|array| &array[..]), old)
            }
            Constructor::Resized { extent } => {
                calls.Type_create_resized(old, 0, *extent as i64, &mut made).map(|()| made)
            }
        }?;
        Ok(Owned { handle, derived: true })
    }
}

/// The sizes, lengths and starts.
pub(super) fn subarray_arguments(axes: &[Axis]) -> Result<[Vec<c_int>; 3]> {
    let each = |part: fn(&Axis) -> usize| ints(axes.iter().map(part));
    Ok([each(|axis| axis.size)?, each(|axis| axis.part.len())?, each(|axis| axis.part.start)?])
}
