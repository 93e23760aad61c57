//! What a whole message costs on each route: by the profile, or by built-in figures where that has none.
//!
//! The built-in figures are estimates for an H100 on PCIe 5.

use super::series::{Seconds, Series, by_block};
use super::shape::{LONGEST_KEPT, Shape};
use formats::profile::Profile;
use formats::profile::format::{Curve, Grid, MessageRivals, Octaves, Time, grid_bytes};
use layout::Bytes;

const US: Seconds = 1e-6;

/// A cost that grows with the bytes moved.
#[derive(Clone, Copy)]
struct Link {
    latency: Seconds,
    gigabytes_a_second: f64,
}

impl Link {
    const fn new(microseconds: f64, gigabytes_a_second: f64) -> Self {
        Self { latency: microseconds * US, gigabytes_a_second }
    }

    fn time(self, bytes: Bytes) -> Seconds {
        self.latency + bytes as f64 * 1e-9 / self.gigabytes_a_second
    }

    fn unless(self, measured: &Curve, shape: Shape) -> Seconds {
        measured.at_or(shape, |bytes| self.time(bytes))
    }
}

const LAUNCH_CALL: Seconds = 3.2 * US;
/// Kernels, from the end of the launch call to the end of the wait.
const KERNEL_ON_DEVICE: Link = Link::new(5.8, 1000.0);
const KERNEL_TO_HOST: Link = Link::new(5.8, 48.0);
/// With words under 4 bytes, a warp doesn't fill a PCIe packet.
const NARROW_KERNEL_TO_HOST: Link = Link::new(5.8, 15.0);
const COPY_ENGINE: Link = Link::new(6.0, 54.0);
/// What is saved by queueing a copy behind a kernel, and waiting once.
const SHARED_WAIT: Seconds = 1.0 * US;
const DEFAULT_STREAM_FENCE: Seconds = 1.6 * US;

/// A message in the library, by where its memory is and whether the peer is on the node.
const HOST_ON_NODE: Link = Link::new(1.0, 8.0);
const DEVICE_ON_NODE: Link = Link::new(15.0, 200.0);
const HOST_OFF_NODE: Link = Link::new(2.0, 25.0);
const DEVICE_OFF_NODE: Link = Link::new(4.0, 22.5);
/// It moves whole lines.
const BETWEEN_GPUS: Link = Link::new(0.0, 100.0);
const LINE: Bytes = 128;

/// Messages on the direct route share launches, which the time of a lone one doesn't show.
const DIRECT_HEAD_START: f64 = 1.05;

/// What a sender does for a peer on its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offer {
    InPlace,
    PackedFirst,
    /// An ordinary route is quicker.
    Nothing,
}

#[derive(Default)]
pub struct Costs {
    pub profile: Profile,
    /// The job has several nodes.
    pub spans_nodes: bool,
}

impl Costs {
    fn kernel(&self, measured: &Grid, link: Link, shape: Shape) -> Seconds {
        let launch = if self.profile.kernel_launch > 0.0 { self.profile.kernel_launch } else { LAUNCH_CALL };
        measured.at_or(shape, |bytes| launch + link.time(bytes))
    }

    /// Packing and unpacking, on the device.
    fn on_device(&self, shape: Shape) -> [Seconds; 2] {
        [&self.profile.pack_device, &self.profile.unpack_device]
            .map(|measured| self.kernel(measured, KERNEL_ON_DEVICE, shape))
    }

    /// To the host and back.
    fn copies(&self, shape: Shape) -> [Seconds; 2] {
        [&self.profile.device_to_host, &self.profile.host_to_device]
            .map(|measured| COPY_ENGINE.unless(measured, shape))
    }

    /// Both sides' work.
    fn one_shot(&self, shape: Shape) -> Seconds {
        let link = if (1..4).contains(&shape.block) { NARROW_KERNEL_TO_HOST } else { KERNEL_TO_HOST };
        self.kernel(&self.profile.pack_one_shot, link, shape)
            + self.kernel(&self.profile.unpack_one_shot, link, shape)
    }

    fn staged(&self, shape: Shape) -> Seconds {
        if shape.is_contiguous() {
            return self.copies(shape).iter().sum();
        }
        let side = |measured: &Grid, side: usize| {
            measured.at_or(shape, |bytes| {
                let shape = Shape { bytes, ..shape };
                self.on_device(shape)[side] + self.copies(shape)[side] - SHARED_WAIT
            })
        };
        side(&self.profile.pack_staged, 0) + side(&self.profile.unpack_staged, 1)
    }

    pub fn one_shot_beats_staged(&self, shape: Shape) -> bool {
        // Contiguous memory shares a launch with other messages, or goes to a copy engine if there are none.
        let shared = if shape.is_contiguous() { self.one_shot(Shape { bytes: 0, ..shape }) } else { 0.0 };
        self.one_shot(shape) - shared <= self.staged(shape)
    }

    fn host_message(&self, shape: Shape, on_node: bool) -> Seconds {
        match on_node {
            true => HOST_ON_NODE.unless(&self.profile.host_on_node, shape),
            false => HOST_OFF_NODE.unless(&self.profile.host_off_node, shape),
        }
    }

    fn through_host(&self, shape: Shape, on_node: bool) -> Seconds {
        let one_shot = if shape.is_contiguous() { Seconds::INFINITY } else { self.one_shot(shape) };
        one_shot.min(self.staged(shape)) + self.host_message(shape, on_node)
    }

    fn through_device(&self, shape: Shape, in_place: bool, on_node: bool) -> Seconds {
        let sides = if in_place { [DEFAULT_STREAM_FENCE; 2] } else { self.on_device(shape) };
        sides.iter().sum::<Seconds>()
            + match on_node {
                true => DEVICE_ON_NODE.unless(&self.profile.device_on_node, shape),
                false => DEVICE_OFF_NODE.unless(&self.profile.device_off_node, shape),
            }
    }

    /// Both sides count both sides' work, so that they choose alike.
    pub fn device_beats_host(&self, shape: Shape, in_place: bool, on_node: bool) -> bool {
        self.through_device(shape, in_place, on_node) < self.through_host(shape, on_node)
    }

    /// Only a measurement of the direct route can turn a message away from it.
    pub fn offer(&self, shape: Shape, same_gpu: bool, cuda_aware: bool) -> Offer {
        let measured = if same_gpu { &self.profile.direct_same_gpu } else { &self.profile.direct_other_gpu };
        let (reading, packing) = (
            |bytes| self.reading(Shape { bytes, ..shape }, same_gpu),
            |bytes| {
                self.on_device(Shape { bytes, ..shape })[0]
                    + self.reading(Shape { bytes, block: 0 }, same_gpu)
            },
        );
        let (offer, direct) =
            match (measured.in_place.at(shape, reading), measured.packed_first.at(shape, packing)) {
                _ if shape.is_contiguous() => (Offer::InPlace, measured.contiguous.at(shape, reading)),
                (Some(in_place), Some(packed)) if packed < in_place => (Offer::PackedFirst, Some(packed)),
                (Some(in_place), Some(_)) => (Offer::InPlace, Some(in_place)),
                _ if !same_gpu && packing(shape.bytes) < reading(shape.bytes) => (Offer::PackedFirst, None),
                _ => (Offer::InPlace, None),
            };
        // What one small message took beyond its parts, ranks that take turns on a GPU pay on any route.
        let small = Shape { bytes: grid_bytes(0), ..shape };
        let (parts, whole) = match shape.is_contiguous() {
            true => (self.staged(small), measured.contiguous_staged.at(small, |_| 0.0)),
            false => (self.one_shot(small), measured.one_shot.at(small, |_| 0.0)),
        };
        let turns = whole.map_or(0.0, |whole| (whole - parts - self.host_message(small, true)).max(0.0));
        let device = if cuda_aware { self.through_device(shape, false, true) } else { Seconds::INFINITY };
        let ordinary = turns + device.min(self.through_host(shape, true));
        if direct.is_some_and(|direct| direct > ordinary * DIRECT_HEAD_START) {
            Offer::Nothing
        } else {
            offer
        }
    }

    /// The receiver's kernel on the direct route.
    fn reading(&self, shape: Shape, same_gpu: bool) -> Seconds {
        let lines =
            shape.bytes.checked_div(shape.block).map(|blocks| blocks * shape.block.next_multiple_of(LINE));
        let link = if same_gpu { 0.0 } else { BETWEEN_GPUS.time(lines.unwrap_or(shape.bytes)) };
        self.on_device(Shape { block: 0, ..shape })[1] + link
    }

    /// `None` where the profile doesn't reach. Caches bend these times, so they are taken only one size further.
    pub fn engine_packs(&self, shape: Shape) -> Option<bool> {
        let time = |grid: &Grid| {
            let (last, end) = (in_reach(grid.last()?, shape.block)?, grid_bytes(grid.len() - 1));
            grid.at(shape, |bytes| last * bytes as f64 / end as f64).filter(|_| shape.bytes <= 4 * end)
        };
        Some(time(&self.profile.cpu_packing.engine)? < time(&self.profile.cpu_packing.library)?)
    }

    /// This is asked before the peer is looked at, so on several nodes both kinds of peer count.
    pub fn engine_sends(&self, shape: Shape) -> Option<bool> {
        let off_node = lead(&self.profile.cpu_off_node, shape).filter(|_| self.spans_nodes);
        let leads = [lead(&self.profile.cpu_on_node, shape), off_node];
        leads.into_iter().flatten().reduce(|a, b| a + b).map(|lead| lead > 0.0)
    }
}

/// The time that the CPU engine saves on a message of about this size.
fn lead(MessageRivals { engine, library, .. }: &MessageRivals, shape: Shape) -> Option<Seconds> {
    let octave = |bytes: Bytes| (bytes / 64).max(1).ilog2() as usize;
    let first_unkept = octave(LONGEST_KEPT);
    let row = match shape.bytes {
        ..=LONGEST_KEPT => octave(shape.bytes).min(first_unkept - 1),
        // From here on both grow in proportion, but staging has to stay bounded.
        bytes if bytes <= 4 * LONGEST_KEPT => first_unkept,
        _ => return None,
    };
    let time = |table: &Octaves| in_reach(table.0.get(row)?, shape.block);
    Some(time(library)? - time(engine)?)
}

fn in_reach(row: &[Time], block: Bytes) -> Option<Seconds> {
    ((block.ilog2() as usize) < row.len()).then(|| by_block(row, block))
}

#[cfg(test)]
mod tests;
