//! A shape is said twice: as a datatype for MPI, and as the pattern that its floor is written for.

use super::buffer::{Buffer, Memory, Output, SOURCE_GAP, UNWRITTEN, payload};
use super::datatype::{Axis, Constructor, Datatype, Run, Scalar};
use super::mpi::{Message, Mpi};
use anyhow::Result;
use std::ops::Range;

/// The fields of a 64-byte record that travel: an id, a position and a flag.
pub const PARTICLE_FIELDS: [Range<usize>; 3] = [0..4, 8..32, 40..41];
pub const PARTICLE_EXTENT: usize = 64;

#[derive(Clone, Copy)]
pub struct Repeat {
    pub count: usize,
    pub stride: isize,
}

/// A block of `row` bytes at `offset`, in nested loops. The innermost comes first.
#[derive(Clone)]
pub struct Strided {
    pub offset: usize,
    pub row: usize,
    pub repeats: Vec<Repeat>,
}

impl Strided {
    pub fn subarray(axes: &[Axis], element: usize) -> Self {
        let (mut offset, mut stride, mut repeats) = (0, element, vec![]);
        for axis in axes.iter().rev() {
            offset += axis.part.start * stride;
            repeats.push(Repeat { count: axis.part.len(), stride: stride as isize });
            stride *= axis.size;
        }
        Self { offset, row: repeats.remove(0).count * element, repeats }
    }

    pub fn bytes(&self) -> usize {
        self.repeats.iter().fold(self.row, |bytes, repeat| bytes * repeat.count)
    }

    pub fn reach(&self) -> Range<isize> {
        let travels = || self.repeats.iter().map(|repeat| (repeat.count as isize - 1) * repeat.stride);
        let (back, forth): (isize, isize) =
            (travels().map(|t| t.min(0)).sum(), travels().map(|t| t.max(0)).sum());
        self.offset as isize + back..(self.offset + self.row) as isize + forth
    }
}

/// Offsets count from the start of the buffer.
#[derive(Clone)]
pub enum Pattern {
    Strided(Strided),
    Particles {
        count: usize,
    },
    /// Irregular, so the floor has a table of the blocks.
    List,
}

pub struct Shape {
    pub name: String,
    pub datatype: Datatype,
    pub count: usize,
    pub pattern: Pattern,
}

impl Shape {
    pub fn contiguous(bytes: usize) -> Self {
        let pattern = Pattern::Strided(Strided { offset: 0, row: bytes, repeats: vec![] });
        Self {
            name: format!("contiguous-{}", size_name(bytes)),
            datatype: Scalar::Byte.into(),
            count: bytes,
            pattern,
        }
    }

    /// As many blocks as fit in `bytes`.
    pub fn vector(bytes: usize, block: usize, stride: isize) -> Self {
        let count = bytes / block;
        let offset = (count - 1) * stride.min(0).unsigned_abs();
        Self {
            name: format!("vector-{}-b{block}-s{stride}", size_name(bytes)),
            datatype: Constructor::Vector { count, length: block, stride }.of(Scalar::Byte),
            count: 1,
            pattern: Pattern::Strided(Strided {
                offset,
                row: block,
                repeats: vec![Repeat { count, stride }],
            }),
        }
    }

    pub fn subarray(name: &str, axes: Vec<Axis>, element: impl Into<Datatype>) -> Self {
        let element = element.into();
        let pattern = Pattern::Strided(Strided::subarray(&axes, element.size()));
        Self { name: name.into(), datatype: Constructor::Subarray { axes }.of(element), count: 1, pattern }
    }

    /// A C array of `sizes` with its axes reversed, which for a matrix is its transpose.
    pub fn transpose(name: &str, sizes: &[usize], element: impl Into<Datatype>) -> Self {
        let mut datatype = element.into();
        let (row, mut repeats) = (datatype.size(), vec![]);
        for (axis, &count) in sizes.iter().enumerate() {
            let stride = sizes[axis + 1..].iter().product::<usize>() as isize;
            datatype = Constructor::Vector { count, length: 1, stride }.of(datatype).resized(row);
            repeats.push(Repeat { count, stride: stride * row as isize });
        }
        Self {
            name: name.into(),
            datatype,
            count: 1,
            pattern: Pattern::Strided(Strided { offset: 0, row, repeats }),
        }
    }

    pub fn particles(name: &str, count: usize) -> Self {
        let scalars = [Scalar::Int, Scalar::Double, Scalar::Byte].map(Datatype::from);
        let fields = PARTICLE_FIELDS.into_iter().zip(scalars).map(|(bytes, scalar)| {
            (Run { offset: bytes.start as isize, count: bytes.len() / scalar.size() }, scalar)
        });
        let datatype = Datatype::structure(fields).resized(PARTICLE_EXTENT);
        Self { name: name.into(), datatype, count, pattern: Pattern::Particles { count } }
    }

    pub fn list(name: &str, datatype: Datatype) -> Self {
        Self { name: name.into(), datatype, count: 1, pattern: Pattern::List }
    }

    pub fn bytes(&self) -> usize {
        self.count * self.datatype.size()
    }

    /// The length of a buffer that holds the shape.
    pub fn span(&self) -> usize {
        (self.run().offset + self.datatype.reach(self.count).end) as usize
    }

    /// Panics unless it fits a buffer of this length, and its pattern stays within its datatype's bytes.
    pub(crate) fn check(&self, len: usize) {
        let (reach, bytes) = match &self.pattern {
            Pattern::Strided(pattern) => (pattern.reach(), pattern.bytes()),
            Pattern::Particles { count } => {
                let same = Self::particles("", *count);
                (0..same.span() as isize, same.bytes())
            }
            Pattern::List => (0..0, self.bytes()),
        };
        assert!(
            self.span() <= len
                && reach.start >= 0
                && reach.end as usize <= self.span()
                && bytes == self.bytes()
        );
    }

    pub fn blocks(&self) -> Vec<Range<usize>> {
        let mut blocks = vec![];
        self.datatype.each_block(self.run(), |block| blocks.push(block));
        blocks
    }

    pub fn count_blocks(&self) -> usize {
        self.datatype.count_blocks(self.run())
    }

    pub fn message<'a>(&self, mpi: &'a Mpi, buffer: &'a Buffer) -> Result<Message<'a>> {
        mpi.message(buffer.at(self.run().offset as usize), self.count, &self.datatype)
    }

    /// A buffer whose shape holds the payload of `seed`.
    pub fn source<'a>(&self, memory: Memory<'a>, seed: usize) -> Result<Buffer<'a>> {
        Buffer::holding(memory, &self.scattered(seed, SOURCE_GAP))
    }

    /// A buffer whose shape, and nothing else, must receive the payload of `seed`.
    pub fn destination<'a>(&self, memory: Memory<'a>, seed: usize) -> Result<Output<'a>> {
        Output::blank(memory, self.scattered(seed, UNWRITTEN))
    }

    fn scattered(&self, seed: usize, gap: u8) -> Vec<u8> {
        let mut bytes = vec![gap; self.span()];
        self.datatype.scatter(self.run(), &payload(self.bytes(), seed), &mut bytes);
        bytes
    }

    /// Where the shape is in its buffer: negative strides need room below the pointer.
    fn run(&self) -> Run {
        Run { offset: -self.datatype.reach(self.count).start.min(0), count: self.count }
    }
}

pub fn size_name(bytes: usize) -> String {
    match bytes.trailing_zeros() {
        20.. => format!("{}M", bytes >> 20),
        10.. => format!("{}K", bytes >> 10),
        _ => bytes.to_string(),
    }
}
