//! Descriptions of MPI datatypes, and their typemaps worked out from the standard's definitions.
//!
//! This is the reference that bytes are checked against, so it shares nothing with the library.

use std::ops::Range;
use std::rc::Rc;

#[derive(Clone, Copy)]
pub enum Scalar {
    Byte,
    Int,
    Float,
    Double,
}

/// One dimension of a subarray.
#[derive(Clone)]
pub struct Axis {
    pub size: usize,
    pub part: Range<usize>,
}

/// Consecutive elements at a byte offset.
#[derive(Clone, Copy)]
pub struct Run {
    pub offset: isize,
    pub count: usize,
}

pub enum Constructor {
    Predefined(Scalar),
    Contiguous {
        count: usize,
    },
    Vector {
        count: usize,
        length: usize,
        stride: isize,
    },
    Indexed {
        blocks: Vec<Range<usize>>,
    },
    IndexedBlock {
        length: usize,
        starts: Vec<usize>,
    },
    Struct {
        fields: Vec<Run>,
    },
    /// In C order.
    Subarray {
        axes: Vec<Axis>,
    },
    /// Rank 0's darray of a square matrix, dealt in square blocks to a square grid of ranks.
    BlockCyclic {
        side: usize,
        block: usize,
        grid: usize,
    },
    Resized {
        extent: usize,
    },
}

#[derive(Clone)]
pub struct Datatype(Rc<Node>);

struct Node {
    constructor: Constructor,
    /// One for each field of a struct, and otherwise the element.
    children: Vec<Datatype>,
    size: usize,
    extent: usize,
    /// From the first byte of data to past the last.
    reach: Range<isize>,
}

impl From<Scalar> for Datatype {
    fn from(scalar: Scalar) -> Self {
        let size = match scalar {
            Scalar::Byte => 1,
            Scalar::Int | Scalar::Float => 4,
            Scalar::Double => 8,
        };
        let constructor = Constructor::Predefined(scalar);
        Self(Rc::new(Node { constructor, children: vec![], size, extent: size, reach: 0..size as isize }))
    }
}

impl Constructor {
    pub fn of(self, element: impl Into<Datatype>) -> Datatype {
        Datatype::derive(self, vec![element.into()])
    }
}

impl Datatype {
    pub fn complex() -> Self {
        Constructor::Contiguous { count: 2 }.of(Scalar::Double)
    }

    pub fn structure(fields: impl IntoIterator<Item = (Run, Datatype)>) -> Self {
        let (fields, children) = fields.into_iter().unzip();
        Self::derive(Constructor::Struct { fields }, children)
    }

    pub fn resized(self, extent: usize) -> Self {
        Constructor::Resized { extent }.of(self)
    }

    fn derive(constructor: Constructor, children: Vec<Self>) -> Self {
        let mut node = Node { constructor, children, size: 0, extent: 0, reach: 0..0 };
        let (mut size, mut low, mut high) = (0, isize::MAX, isize::MIN);
        node.each_run(&mut |run, child| {
            let reach = child.reach(run.count);
            size += run.count * child.size();
            (low, high) = (low.min(run.offset + reach.start), high.max(run.offset + reach.end));
        });
        let element = node.children[0].extent();
        node.extent = match &node.constructor {
            Constructor::Subarray { axes } => axes.iter().map(|axis| axis.size).product::<usize>() * element,
            Constructor::BlockCyclic { side, .. } => side * side * element,
            Constructor::Resized { extent } => *extent,
            // Right unless there is padding or a resized child. Resize such a type before repeating it.
            _ => high.abs_diff(low),
        };
        Self(Rc::new(Node { size, reach: low..high, ..node }))
    }

    pub fn constructor(&self) -> &Constructor {
        &self.0.constructor
    }

    pub fn children(&self) -> &[Self] {
        &self.0.children
    }

    pub fn size(&self) -> usize {
        self.0.size
    }

    pub fn extent(&self) -> usize {
        self.0.extent
    }

    /// The offsets that `count` elements span.
    pub fn reach(&self, count: usize) -> Range<isize> {
        match count.checked_sub(1) {
            Some(last) => self.0.reach.start..self.0.reach.end + (last * self.extent()) as isize,
            None => 0..0,
        }
    }

    /// Visits the contiguous blocks of `run`, in typemap order.
    pub fn each_block(&self, run: Run, mut visit: impl FnMut(Range<usize>)) {
        let mut block = 0..0;
        self.walk(run, &mut |piece| {
            if piece.start == block.end {
                block.end = piece.end;
            } else if let ended = std::mem::replace(&mut block, piece)
                && !ended.is_empty()
            {
                visit(ended);
            }
        });
        if !block.is_empty() {
            visit(block);
        }
    }

    pub fn count_blocks(&self, run: Run) -> usize {
        let mut blocks = 0;
        self.each_block(run, |_| blocks += 1);
        blocks
    }

    /// What `MPI_Unpack` must do.
    pub fn scatter(&self, run: Run, mut packed: &[u8], memory: &mut [u8]) {
        self.each_block(run, |block| {
            let (bytes, rest) = packed.split_at(block.len());
            memory[block].copy_from_slice(bytes);
            packed = rest;
        });
    }

    fn walk(&self, run: Run, visit: &mut dyn FnMut(Range<usize>)) {
        if let Constructor::Predefined(_) = self.constructor() {
            return visit(run.offset as usize..run.offset as usize + run.count * self.size());
        }
        for index in 0..run.count {
            let base = run.offset + (index * self.extent()) as isize;
            self.0.each_run(&mut |inner, child| {
                child.walk(Run { offset: base + inner.offset, ..inner }, visit)
            });
        }
    }
}

impl Node {
    fn each_run(&self, visit: &mut dyn FnMut(Run, &Datatype)) {
        let Some(element) = self.children.first() else { return };
        let mut elements =
            |start: isize, count| visit(Run { offset: start * element.extent() as isize, count }, element);
        match &self.constructor {
            Constructor::Predefined(_) => {}
            Constructor::Contiguous { count } => elements(0, *count),
            Constructor::Resized { .. } => elements(0, 1),
            Constructor::Vector { count, length, stride } => {
                (0..*count as isize).for_each(|index| elements(index * stride, *length));
            }
            Constructor::Indexed { blocks } => {
                blocks.iter().for_each(|block| elements(block.start as isize, block.len()));
            }
            Constructor::IndexedBlock { length, starts } => {
                starts.iter().for_each(|&start| elements(start as isize, *length));
            }
            Constructor::Subarray { axes } => each_row(axes, 0, &mut elements),
            &Constructor::BlockCyclic { side, block, grid } => {
                for row in (0..side).filter(|row| (row / block).is_multiple_of(grid)) {
                    for column in (0..side).step_by(block * grid) {
                        elements((row * side + column) as isize, block.min(side - column));
                    }
                }
            }
            Constructor::Struct { fields } => {
                fields.iter().zip(&self.children).for_each(|(field, child)| visit(*field, child));
            }
        }
    }
}

fn each_row(axes: &[Axis], outer_index: usize, visit: &mut impl FnMut(isize, usize)) {
    match axes {
        [] => {}
        [last] => visit((outer_index * last.size + last.part.start) as isize, last.part.len()),
        [first, rest @ ..] => {
            first.part.clone().for_each(|index| each_row(rest, outer_index * first.size + index, visit));
        }
    }
}
