//! The streams on which copies run, which are used again with their memory.

use std::sync::Arc;

use layout::List;
use layout::plan::Batch;

use super::launch::Launch;
use super::slab::Lease;
use super::stream::{Order, Stream};
use super::tables::Resident;

/// A stream that serves one fence at a time, with what that fence's work uses.
pub struct Lane {
    pub stream: Stream,
    pub order: Order,
    pub batch: Batch,
    pub launches: Vec<Arc<Launch>>,
    pub scratch: Vec<Lease>,
    /// A copy engine has moved some of the data.
    pub copies: bool,
    /// Tables that other streams may use only once this one has drained.
    pub fresh: Vec<(Arc<List>, Arc<Resident>)>,
    pub uploaded: Vec<Vec<u64>>,
}
