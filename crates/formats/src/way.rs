//! The ways that `measure-system` and the benchmarks can force.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Way {
    /// Nothing is forced.
    Auto,
    OneShot,
    Staged,
    Device,
    /// The receiver reads the sender's own buffer.
    Direct,
    /// The receiver reads what the sender has packed.
    DirectPacked,
    /// For host memory: the CPU engine.
    Engine,
    /// For host memory: the MPI library.
    Library,
}

impl Way {
    #[inline]
    pub fn numbered(number: u8) -> Option<Self> {
        use Way::*;
        [Auto, OneShot, Staged, Device, Direct, DirectPacked, Engine, Library]
            .get(usize::from(number))
            .copied()
    }
}
