//! The arguments of a collective call, as data (MPI 4.1, chapter 6 and section 8.6), and the same call on other
//! buffers.

mod arguments;
mod rewritten;
mod side;

pub use arguments::{Arguments, Form, Pattern, Signature, Words};
pub use rewritten::{Arrays, Rewritten};
pub use side::{Numbers, Shape, Side};
