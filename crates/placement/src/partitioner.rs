//! Calls METIS or KaHIP to cut a graph in two, and leaves the process as it was.

use std::ffi::{c_char, c_uint};

use parking_lot::Mutex;

use super::graph::{Arrays, Graph, Parts};
use super::kahip::Kahip;

/// Both add weights up in 32 bits, and double the sums.
const MOST_WEIGHT: i64 = 1 << 29;

#[derive(Clone, Copy)]
pub enum Partitioner<'a> {
    Metis,
    Kahip(&'a Kahip),
}

impl Partitioner<'_> {
    /// Parts 0 and 1, with about `size` vertices in part 0. `None` if there are no edges, or it failed.
    pub(super) fn bisect(self, graph: &Graph, size: usize) -> Option<Parts> {
        if graph.neighbours.is_empty() {
            return None;
        }
        let divisor = graph.weights.iter().sum::<i64>() / MOST_WEIGHT + 1;
        let arrays = Arrays {
            starts: graph.starts.iter().map(|&start| start as i32).collect(),
            neighbours: graph.neighbours.iter().map(|&vertex| vertex as i32).collect(),
            weights: graph.weights.iter().map(|weight| (weight / divisor).max(1) as i32).collect(),
        };
        let sides = keeping_process_state(|| match self {
            Self::Metis => with_metis(&arrays, size),
            Self::Kahip(kahip) => Some(kahip.bisect(arrays, size)),
        })?;
        Some(sides.into_iter().map(|side| u32::from(side != 0)).collect())
    }
}

fn with_metis(arrays: &Arrays, size: usize) -> Option<Vec<i32>> {
    let mut sides = vec![0; arrays.starts.len() - 1];
    let share = size as f32 / sides.len() as f32;
    let shares = [share, 1.0 - share];
    let graph = metis::Graph::new(1, 2, &arrays.starts, &arrays.neighbours).ok()?;
    let graph = graph.set_adjwgt(&arrays.weights).set_tpwgts(&shares).set_option(metis::option::Seed(1));
    graph.part_recursive(&mut sides).ok().map(|_| sides)
}

unsafe extern "C" {
    fn initstate(seed: c_uint, state: *mut c_char, bytes: usize) -> *mut c_char;
    fn setstate(state: *mut c_char) -> *mut c_char;
}

/// Both libraries reseed `rand()`, so they get a state of their own. METIS also handles two signals for a
/// while, and gives the old handlers back without their flags and masks.
fn keeping_process_state<T>(call: impl FnOnce() -> T) -> T {
    static STATE: Mutex<[u32; 32]> = Mutex::new([0; 32]);

    struct Restore {
        state: *mut c_char,
        actions: [(i32, libc::sigaction); 2],
    }

    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the C library gave us each of these below.
            unsafe {
                setstate(self.state);
                for (signal, action) in &self.actions {
                    libc::sigaction(*signal, action, std::ptr::null_mut());
                }
            }
        }
    }

    let mut state = STATE.lock();
    // SAFETY: `sigaction` is plain data, and the state is static, and locked until it has been swapped back.
    let _restore = unsafe {
        let actions = [libc::SIGABRT, libc::SIGTERM].map(|signal| {
            let mut action = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            (signal, action)
        });
        Restore { actions, state: initstate(1, state.as_mut_ptr().cast(), size_of_val(&*state)) }
    };
    call()
}
