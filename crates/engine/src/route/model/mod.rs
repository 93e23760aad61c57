//! The cost model: which route a message takes, and whether the CPU engine beats the library.

mod costs;
mod engine;
mod series;
mod shape;
mod share;

use std::sync::OnceLock;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use costs::Costs;
pub use costs::Offer;
pub use formats::way::Way;
pub use shape::Shape;
use shape::{Answers, LONGEST_BLOCK};

use super::policy;
use crate::topology;
use formats::config::Preference;
use formats::report::Via;
use layout::{Layout, Leaf};
use mpi::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// A kernel reads or writes pinned host memory.
    OneShot,
    /// A kernel works on the device, and a copy engine crosses to or from the host.
    Staged,
    /// The library gets device memory.
    Device,
}

impl From<Route> for Via {
    fn from(route: Route) -> Self {
        match route {
            Route::OneShot => Self::OneShot,
            Route::Staged => Self::Staged,
            Route::Device => Self::Device,
        }
    }
}

static MEASURED: OnceLock<Costs> = OnceLock::new();
static FORCED: AtomicU8 = AtomicU8::new(Way::Auto as u8);

/// Collective over the world. A program that has only sessions keeps the built-in figures.
pub fn load() -> Result<()> {
    if let Some(costs) = topology::world().map(share::costs).transpose()?.flatten() {
        let _ = MEASURED.set(costs);
    }
    Ok(())
}

/// Overrides the model and the knobs from now on.
pub fn force(way: Way) {
    FORCED.store(way as u8, Relaxed);
}

#[inline]
pub fn forced() -> Way {
    Way::numbered(FORCED.load(Relaxed)).unwrap_or(Way::Auto)
}

/// The ordinary route that is forced, or else the `knob`.
#[inline]
pub fn preference(knob: Preference) -> Preference {
    match forced() {
        Way::OneShot => Preference::OneShot,
        Way::Staged => Preference::Staged,
        Way::Device => Preference::Device,
        _ => knob,
    }
}

/// A question's answers by the built-in figures, and by the profile. A session may ask before that is loaded.
struct Question([Answers; 2]);

impl Question {
    const fn new() -> Self {
        Self([const { Answers::new() }; 2])
    }

    #[inline]
    fn ask(&self, shape: Shape, answer: impl FnOnce(&Costs, Shape) -> u8) -> u8 {
        let measured = MEASURED.get();
        let work_out = |shape| answer(measured.unwrap_or(&Costs::default()), shape);
        self.0[usize::from(measured.is_some())].get(shape, work_out)
    }
}

impl Shape {
    /// The cheaper way to the host.
    #[inline]
    pub fn to_host(self) -> Route {
        static QUESTION: Question = Question::new();
        match QUESTION.ask(self, |costs, shape| costs.one_shot_beats_staged(shape).into()) {
            0 => Route::Staged,
            _ => Route::OneShot,
        }
    }

    /// Whether the device route is the cheapest, given a library that can take the buffer `in_place` or not.
    #[inline]
    pub fn suits_device(self, in_place: bool, on_node: bool) -> bool {
        static QUESTIONS: [[Question; 2]; 2] = [const { [const { Question::new() }; 2] }; 2];
        let question = &QUESTIONS[usize::from(in_place)][usize::from(on_node)];
        question.ask(self, |costs, shape| costs.device_beats_host(shape, in_place, on_node).into()) != 0
    }

    /// How it goes to another rank of the node.
    #[inline]
    pub fn offer(self, same_gpu: bool) -> Offer {
        static QUESTIONS: [Question; 2] = [const { Question::new() }; 2];
        let answer = |costs: &Costs, shape| costs.offer(shape, same_gpu, policy::cuda_aware()) as u8;
        match forced() {
            Way::Direct => Offer::InPlace,
            Way::DirectPacked => Offer::PackedFirst,
            Way::OneShot | Way::Staged | Way::Device => Offer::Nothing,
            _ => [Offer::InPlace, Offer::PackedFirst, Offer::Nothing]
                [usize::from(QUESTIONS[usize::from(same_gpu)].ask(self, answer))],
        }
    }
}

/// Whether the CPU engine packs this sooner than the library.
#[inline]
pub fn engine_packs(layout: &Layout) -> bool {
    static QUESTION: Question = Question::new();
    engine_wins(layout, &QUESTION, Costs::engine_packs, engine::engine_packs)
}

/// Whether a message is quicker packed by the CPU engine.
#[inline(always)]
pub fn engine_sends(layout: &Layout, blocking: bool) -> bool {
    (blocking || engine::repays_a_request(layout) || forced() == Way::Engine) && engine_sends_blocking(layout)
}

#[inline]
fn engine_sends_blocking(layout: &Layout) -> bool {
    static QUESTION: Question = Question::new();
    engine_wins(layout, &QUESTION, Costs::engine_sends, engine::engine_sends)
}

#[inline(always)]
fn engine_wins(
    layout: &Layout,
    question: &Question,
    measured: impl FnOnce(&Costs, Shape) -> Option<bool>,
    built_in: impl FnOnce(&Layout) -> bool,
) -> bool {
    const UNKNOWN: u8 = 2;
    match forced() {
        Way::Engine => return !layout.is_contiguous(),
        Way::Library => return false,
        _ if MEASURED.get().is_none() => return built_in(layout),
        _ => {}
    }
    let shape = Shape::on_host(layout);
    if !(1..=LONGEST_BLOCK).contains(&shape.block) {
        return built_in(layout);
    }
    match question.ask(shape, |costs, shape| measured(costs, shape).map_or(UNKNOWN, u8::from)) {
        1 => true,
        // The profile is of evenly spaced blocks, which is where libraries are at their best.
        0 if matches!(layout.leaf(), Leaf::Block(_)) => false,
        _ => built_in(layout),
    }
}
