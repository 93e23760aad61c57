//! Starting and ending: our traffic is apart from the application's, and we assume no more of the job than it has.

use anyhow::{Result, ensure};

use crate::job::{Job, Preload};
use crate::mpi::Mpi;
use crate::output::Output;
use crate::row::{Row, Verdict, case, custom};
use crate::{compile, host};

fn run(mpi: &Mpi, job: Job, case: &str) -> Result<Output> {
    job.run(mpi, &[compile::program(mpi, "lifecycle", false)?, case.to_owned()])
}

/// Rank `bare` listens for this long, while the other waits for it in `MPI_Init`.
fn without_the_preload_on(mpi: &Mpi, bare: usize, seconds: u32) -> Result<Output> {
    let variables = vec![(Some(bare), "LD_PRELOAD=".to_owned()), (None, format!("TEST_SECONDS={seconds}"))];
    let output = run(mpi, Job { variables, ..Job::default() }, "listen_to_waiting_ranks")?;
    ensure!(output.stdout.contains("nothing arrived"), "{output}");
    Ok(output)
}

fn rank_without_the_preload_gets_nothing(mpi: &Mpi) -> Result<Verdict> {
    (0..2).try_for_each(|bare| without_the_preload_on(mpi, bare, 1).map(drop))?;
    Ok(Verdict::Passed)
}

fn waiting_rank_says_why(mpi: &Mpi) -> Result<Verdict> {
    without_the_preload_on(mpi, 0, 40)?.warned_once(&["MPI_Init has waited", "every rank must load"])?;
    Ok(Verdict::Passed)
}

fn survivors_finalise(mpi: &Mpi) -> Result<Verdict> {
    // Open MPI's own barrier in MPI_Finalize often waits for ever for the dead rank.
    let options = "--with-ft ulfm --mca btl self,sm --mca async_mpi_finalize 1";
    let options: Vec<_> = options.split(' ').map(String::from).collect();
    let mpi = Mpi { mpirun: [&mpi.mpirun[..], &options].concat(), mpicc: mpi.mpicc.clone(), ..*mpi };
    let output = run(&mpi, Job { ranks: 3, ..Job::default() }, "survivors_finalise")?;
    ensure!(output.stdout.matches("has finalised").count() == 2, "{output}");
    Ok(Verdict::Passed)
}

/// A library that was built with CUDA gets device memory only once `switch` is on.
fn cuda_switch(name: &str, mock: Option<&'static str>, settings: &[&str], switch: &str) -> Row {
    let mocks = ["test/mpi/preload/built_with_cuda.c"].into_iter().chain(mock).map(Preload::Source);
    let job = Job {
        preloads: [Preload::Tempi].into_iter().chain(mocks).collect(),
        variables: settings.iter().map(|setting| (None, setting.to_string())).collect(),
        ..Job::default()
    };
    let switch = switch.to_owned();
    custom(name, move |mpi| {
        let takes_device_memory = |job: Job, case: &str| -> Result<bool> {
            let program = [compile::program(mpi, "lifecycle", false)?, case.to_owned()];
            let (output, report) = job.run_reported(mpi, &program)?;
            output.require(Output::is_silent)?;
            Ok(report?["cuda_aware"] == true)
        };
        ensure!(!takes_device_memory(job.clone(), "device_broadcast")?, "CUDA was taken to be on");
        let variables = [job.variables.clone(), vec![(None, switch)]].concat();
        ensure!(takes_device_memory(Job { variables, ..job }, "nothing")?, "CUDA was taken to be off");
        Ok(Verdict::Passed)
    })
}

pub fn rows() -> Vec<Row> {
    let alone = |name| case("lifecycle", name).alone().everywhere();
    let threads = || alone("each_thread_is_a_rank").ranks(1).threaded().only_on(&["mpich5"]);
    // Open MPI's own needs MPI_COMM_SELF.
    let reduces = || alone("session_reduces_locally").ranks(1).only_on(&["mpich", "mpich5"]);
    let mut rows = vec![
        alone("finalize_after_a_failed_gather").needs_direct(),
        case("lifecycle", "nothing")
            .variant("is_no_collective_on_the_world")
            .needs_direct()
            .env("TEMPI_REPORT=/dev/null")
            .preloads(&[Preload::Tempi, Preload::Source("test/mpi/preload/forbid_world_collectives.c")]),
        custom("rank_without_the_preload_gets_nothing", rank_without_the_preload_gets_nothing).everywhere(),
        custom("survivors_finalise", survivors_finalise).everywhere().only_on(&["openmpi5"]),
        alone("session_sends_to_self").ranks(1),
        reduces(),
        reduces().variant("reported").env("TEMPI_REPORT=/dev/null"),
        alone("session_packs_externally").ranks(1),
        threads(),
        case("lifecycle", "wide_profile").alone().ranks(1),
        threads().variant("host").env("TEST_HOST=1"),
    ];
    if host::flag("TEST_ALL") {
        rows.push(custom("waiting_rank_says_why", waiting_rank_says_why).only_on(&["mpich"]));
    }
    if host::simulated() {
        let (mvapich, pscom) = (["TEST_LIBRARY_VERSION=MVAPICH2"], Some("test/mpi/preload/pscom.c"));
        rows.extend([
            cuda_switch(
                "opal_cuda_support",
                None,
                &["OMPI_MCA_opal_cuda_support=0"],
                "OMPI_MCA_opal_cuda_support=1",
            )
            .only_on(&["openmpi"]),
            cuda_switch("mv2_use_cuda", None, &mvapich, "MV2_USE_CUDA=1").only_on(&["mpich"]),
            cuda_switch("psp_cuda", pscom, &["PSP_CUDA=0"], "PSP_CUDA=1").only_on(&["mpich"]),
        ]);
    }
    rows
}
