//! Each way of installing, into a folder outside the checkout, and a halo exchange there.

mod common;
mod linking;
mod script;
mod wheel;

use crate::row::Row;

pub fn rows() -> Vec<Row> {
    [wheel::rows(), script::rows(), linking::rows()].into_iter().flatten().collect()
}
