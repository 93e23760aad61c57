//! What can go wrong.

use super::driver::{CUDA_ERROR_OUT_OF_MEMORY, Failure};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Driver(#[from] Failure),
    #[error("the CUDA context of a buffer was reset or destroyed while the buffer was in use")]
    ContextLost,
    #[error("{0} thread blocks are more than one kernel launch can run")]
    TooLarge(u64),
}

impl From<Error> for std::io::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Driver(Failure { status: CUDA_ERROR_OUT_OF_MEMORY, .. }) => {
                Self::new(std::io::ErrorKind::OutOfMemory, error)
            }
            _ => Self::other(error),
        }
    }
}

pub type Result<T> = std::result::Result<T, Error>;
