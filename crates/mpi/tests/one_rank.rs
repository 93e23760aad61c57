//! The checks that need a running library. It is MPICH, whose handles are narrow and which needs no launcher.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use tempi_mpi::attribute::Attribute;
use tempi_mpi::collective::{Form, Pattern, Rewritten, Shape, Signature};
use tempi_mpi::program::{self, LIBRARY, Peers, Varied};
use tempi_mpi::request::{Manner, Quorum, Requests};
use tempi_mpi::{Address, Argument, Comm, Data, PMPI, Request, Status, abi};

fn panics<T>(misuse: impl FnOnce() -> T) -> bool {
    catch_unwind(AssertUnwindSafe(misuse)).is_err()
}

fn statuses_end() {
    assert!(panics(|| Status::default().lend(|one| one.get(1))));
    Status::default().lend(|one| {
        let wait = |requests: &mut [Request]| {
            let call = Quorum::All.call(Manner::Wait);
            Requests::lend(requests, |array| Quorum::All.complete(&call, Manner::Wait, array, one))
        };
        let mut requests = [Request::default(); 2];
        assert!(!panics(|| wait(&mut requests[..1])));
        assert!(panics(|| wait(&mut requests)));
        assert_eq!(requests, [Request::default(); 2], "lent handles come back after a panic too");
    });
}

fn arrays_have_an_item_for_each_rank() {
    let (from, mut to) = ([7, 8], [0; 2]);
    // SAFETY: both arrays outlast the calls.
    let [from, landing] =
        [from.as_ptr().word(), to.as_mut_ptr().word()].map(|at| unsafe { Address::new(at as u64) });
    let (world, int, counts, starts) = (abi().comm_world, abi().int, [1], [0]);
    let varied =
        |counts: &[i32]| Varied { address: landing, counts: counts.into(), starts: vec![0], datatype: int };
    let gather =
        |counts| LIBRARY.allgatherv(Data::new(from, 1, int), &varied(counts), &Peers::of(world).unwrap());
    assert!(panics(|| gather(&[])));
    gather(&counts).unwrap();
    assert_eq!(to, [7, 0]);

    let [counts, starts] = [&counts, &starts].map(Argument::word);
    let words =
        [from.word(), 1, int.word(), landing.word(), counts, starts, int.word(), 0, world.word(), 0, 0];
    let signature =
        Signature { pattern: Pattern::Gather, shape: Shape::V, form: Form::Blocking, large: false };
    // SAFETY: those are the arguments of this call.
    let arguments = unsafe { signature.parse(&PMPI.Gatherv.call(), words) };
    assert!(panics(|| arguments.receive.counts.get(0)));
    let arguments = arguments.measured().unwrap();
    assert_eq!(arguments.receive.counts.get(0), 1);
    assert!(panics(|| arguments.receive.counts.get(1)));
    let mut rewritten = Rewritten::new(&arguments);
    assert!(panics(|| rewritten.set_counts(&arguments.receive, [].into_iter())));
    assert!(panics(|| rewritten.set_count(&arguments.receive, 1)));
    rewritten.set_displacements(&arguments.receive, [1].into_iter()).unwrap();
    rewritten.run().unwrap();
    assert_eq!(to, [7, 7]);
}

fn a_dropped_attribute_is_not_found() {
    static NAMES: Attribute<Comm, &str> = Attribute::new();
    let [first, second] = [(); 2].map(|()| abi().comm_world.split_whole().unwrap());
    let name = NAMES.set(first, Arc::new("first")).unwrap();
    NAMES.drop_after(first, || Ok(())).unwrap();
    assert_eq!(Arc::strong_count(&name), 1);
    NAMES.set(second, Arc::new("second")).unwrap();
    assert_eq!([first, second].map(|comm| NAMES.get(comm).unwrap()), [None, Some(Arc::new("second"))]);
}

/// One test, because MPI starts once and stays on its thread.
#[test]
fn misuse_is_caught() {
    std::thread::spawn(|| {
        std::thread::sleep(Duration::from_secs(60));
        std::process::abort();
    });
    program::load("libmpich.so.12".as_ref()).unwrap();
    tempi_mpi::detect().unwrap();
    program::APPLICATION.init().unwrap();
    statuses_end();
    arrays_have_an_item_for_each_rank();
    a_dropped_attribute_is_not_found();
    program::APPLICATION.Finalize().unwrap();
}
