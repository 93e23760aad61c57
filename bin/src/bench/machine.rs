//! The machine that the benchmarks run on.

/// Where rank 0 runs, which may not be where we do.
pub struct Machine {
    pub mpi: String,
    pub cuda_aware: bool,
    pub cpu: String,
    pub cores: usize,
    /// None if the buffers are in host memory.
    pub gpus: usize,
    pub gpu: String,
    pub simulated: bool,
}

impl Machine {
    /// Whether the MPI alone can take the buffers without a crash.
    pub fn works_alone(&self) -> bool {
        self.gpus == 0 || self.cuda_aware
    }

    pub fn memory(&self) -> String {
        if self.gpus == 0 {
            format!("host memory, {}", self.cpu)
        } else {
            format!("GPU memory, {}", self.gpu)
        }
    }
}
