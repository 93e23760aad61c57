//! What a floor is asked to do.

use crate::buffer::Buffer;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Pack,
    Unpack,
}

#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub scattered: &'a Buffer<'a>,
    pub packed: &'a Buffer<'a>,
    pub direction: Direction,
}
