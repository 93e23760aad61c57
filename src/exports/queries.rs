//! Tells programs that they may pass device memory, so that they take their GPU-aware path.

use std::ffi::c_int;

use formats::config;
use mpi::{Code, Out};

/// Holds before `MPI_Init` too, when some programs ask.
fn takes_device_memory() -> bool {
    let ours = || !config::get().disable && mpi::detect().is_some() && cuda::has_driver();
    std::panic::catch_unwind(|| ours() || mpi::is_cuda_aware()).unwrap_or(false)
}

fn gpu_query_support(kind: c_int, supported: Out<c_int>) -> Code {
    if kind != mpi::GPU_SUPPORT_CUDA {
        return mpi::gpu_query_support(kind).map_or_else(
            |code| code,
            |answer| {
                supported.set(answer.into());
                Code::SUCCESS
            },
        );
    }
    supported.set(takes_device_memory().into());
    Code::SUCCESS
}

macro_rules! both_names {
    ($($prefix:literal),*) => {$(
        const _: () = {
            #[unsafe(export_name = concat!($prefix, "Query_cuda_support"))]
            extern "C" fn query_cuda_support() -> c_int {
                takes_device_memory().into()
            }

            #[unsafe(export_name = concat!($prefix, "GPU_query_support"))]
            extern "C" fn query_support(kind: c_int, supported: Out<c_int>) -> Code {
                gpu_query_support(kind, supported)
            }
        };
    )*};
}
both_names!("MPIX_", "PMPIX_");
