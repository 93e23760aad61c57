//! Launches that a stream has planned, kept so that a repeated exchange plans and uploads nothing.
#![forbid(unsafe_code)]

use std::collections::VecDeque;

use super::Lease;
use super::driver::CUfunction;
use layout::{Bytes, Layout, Leaf, Transfer, View};

const MOST: usize = 16;

/// A launch, ready to go.
pub struct Launch {
    pub function: CUfunction,
    pub blocks: u32,
    pub parameter: Vec<u64>,
    /// Holds the batch, if that is too long for the parameter.
    pub _table: Option<Lease>,
}

struct Side(Layout, u64, Bytes);

impl Side {
    fn new(view: View) -> Self {
        Self(view.layout.clone(), view.address, view.skip)
    }

    #[inline]
    fn is(&self, view: View) -> bool {
        self.1 == view.address && self.2 == view.skip && self.0 == *view.layout
    }
}

/// A transfer that owns its layouts.
type Kept = (Side, Side, Bytes);

/// The latest first.
#[derive(Default)]
pub struct Launches(VecDeque<(Vec<Kept>, Launch)>);

impl Launches {
    /// Planning one transfer is as quick as finding it, and a list's table is the table cache's to keep.
    pub fn would_keep(transfers: &[Transfer]) -> bool {
        let strided = |view: View| matches!(view.layout.leaf(), Leaf::Block(_));
        transfers.len() > 1 && transfers.iter().all(|transfer| strided(transfer.from) && strided(transfer.to))
    }

    pub fn find(&mut self, transfers: &[Transfer]) -> Option<&mut Launch> {
        let same = |((from, to, bytes), transfer): (&Kept, &Transfer)| {
            *bytes == transfer.bytes && from.is(transfer.from) && to.is(transfer.to)
        };
        let index = self
            .0
            .iter()
            .position(|(known, _)| known.len() == transfers.len() && known.iter().zip(transfers).all(same))?;
        self.0.make_contiguous()[..=index].rotate_right(1);
        Some(&mut self.0[0].1)
    }

    /// Returns the launch that has to make room, which may still be running.
    pub fn keep(&mut self, transfers: &[Transfer], launch: Launch) -> Option<Launch> {
        let sides = transfers
            .iter()
            .map(|transfer| (Side::new(transfer.from), Side::new(transfer.to), transfer.bytes));
        self.0.push_front((sides.collect(), launch));
        (self.0.len() > MOST).then(|| self.0.pop_back()).flatten().map(|(_, oldest)| oldest)
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
