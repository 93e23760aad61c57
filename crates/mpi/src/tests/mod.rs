mod constants;
mod misuse;
mod prototypes;

/// One for each MPI to check.
fn compilers() -> Vec<String> {
    let list = std::env::var("TEST_MPICCS").unwrap_or("mpicc.openmpi:mpicc.mpich".into());
    list.split(':').map(str::to_owned).collect()
}
