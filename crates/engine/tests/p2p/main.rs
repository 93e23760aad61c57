//! Sends, receives and requests, over the library of `test/fake-mpi`. They need a driver: run them under
//! `scripts/with-simulated-gpu`.
#![forbid(unsafe_code)]

/// A test with a process of its own, in which MPI has started with these knobs.
macro_rules! case {
    ($name:ident $(with $($knob:literal = $value:literal),*)?, $body:block) => {
        #[test]
        fn $name() {
            crate::application::run(&[$($(($knob, $value)),*)?], || $body);
        }
    };
}

mod application;
mod completion;
mod freed;
mod handlers;
mod held;
mod markers;
mod steps;
mod tickets;
