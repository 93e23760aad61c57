//! The library leaves the process as it found it, and does nothing in one that does not use MPI.

use anyhow::{Result, ensure};

use crate::job::Job;
use crate::mpi::Mpi;
use crate::output::Output;
use crate::route::Route;
use crate::row::{Row, Verdict, case, custom};
use crate::{compile, host};

fn inert_in_a_shell(mpi: &Mpi) -> Result<Verdict> {
    let variables = ["TEMPI_OUTPUT_LEVEL=SPEW", "TEMPI_SLAB_LIMIT=bad"].map(|knob| (None, knob.to_owned()));
    let job = Job { launcher: false, variables: variables.to_vec(), ..Job::default() };
    let script = "grep -c libcuda /proc/$$/maps; ls /proc/$$/task | wc -l";
    job.run(mpi, &["sh", "-c", script].map(String::from))?.require(|output| {
        ensure!(
            output.stdout == "0\n1\n" && output.stderr.is_empty(),
            "expected no driver, thread or message"
        );
        Ok(())
    })?;
    Ok(Verdict::Passed)
}

/// `LD_PRELOAD=... mpirun ...`, as most people will write it.
fn inert_in_mpirun(mpi: &Mpi) -> Result<Verdict> {
    let preloaded = ["env".to_owned(), format!("LD_PRELOAD={}", host::library())];
    let mpi = Mpi { mpirun: [&preloaded, &mpi.mpirun[..]].concat(), mpicc: mpi.mpicc.clone(), ..*mpi };
    let program = [compile::program(&mpi, "knobs", false)?, "strided_exchange".to_owned()];
    Job::default().run(&mpi, &program)?.require(Output::is_silent)?;
    Ok(Verdict::Passed)
}

pub fn rows() -> Vec<Row> {
    let guest = |name| case("guest", name).alone();
    let mut rows = vec![
        guest("host_program_never_initialises_the_driver"),
        guest("host_program_gets_no_context"),
        guest("current_context_is_kept"),
        guest("rand_and_signal_handlers_are_kept"),
        custom("inert_in_a_shell", inert_in_a_shell),
        custom("inert_in_mpirun", inert_in_mpirun).everywhere(),
    ];
    rows.extend(Route::ALL.map(|route| route.force(guest("device_is_never_synchronised"))));
    if host::simulated() {
        rows.push(guest("host_program").variant("without_the_simulator").env("LD_LIBRARY_PATH="));
    }
    rows
}
