//! `MPI_Pack` and `MPI_Unpack`.

use crate::row::{Row, case};

pub fn rows() -> Vec<Row> {
    vec![case("pack", "appends_at_the_position").ranks(1).everywhere()]
}
