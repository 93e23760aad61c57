//! An MPS daemon of our own. Ranks that share a GPU without one pay for a context switch on every message.

use crate::console;
use std::env;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

const CONTROL: &str = "nvidia-cuda-mps-control";
const PIPE_DIRECTORY: &str = "CUDA_MPS_PIPE_DIRECTORY";
/// Waits for the end of its input, which comes however we end, Ctrl-C included.
const STOPPER: &str = r#"trap '' HUP TERM; read -r _
echo quit | timeout 30 "$0" || echo "tempi: could not stop MPS" >&2
rm -rf "$1""#;

pub struct Mps {
    folder: PathBuf,
    stopper: Child,
}

impl Mps {
    /// `None` if the user or the system runs one, or if it can't be started.
    pub fn start_if_needed() -> Option<Self> {
        let users = env::var_os(PIPE_DIRECTORY).is_some_and(|folder| !folder.is_empty());
        if users || Path::new("/tmp/nvidia-mps/control").exists() {
            return None;
        }
        let warn = |error: &anyhow::Error| {
            console::complain(format_args!(
                "ranks share a GPU without MPS, so times include context switches: {error:#}"
            ));
        };
        Self::start().inspect_err(warn).ok()
    }

    /// Makes a job the daemon's client.
    pub fn serve(&self, job: &mut Command) {
        job.envs(variables(&self.folder));
    }

    fn start() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let status = Command::new(CONTROL).arg("-d").envs(variables(folder.path())).status();
        let status = status.with_context(|| format!("cannot run {CONTROL}"))?;
        ensure!(status.success(), "{CONTROL} failed ({status})");
        let mut stopper = Command::new("sh");
        stopper.args(["-c", STOPPER, CONTROL]).arg(folder.path()).envs(variables(folder.path()));
        let stopper = stopper.stdin(Stdio::piped()).stdout(Stdio::null()).process_group(0).spawn()?;
        Ok(Self { folder: folder.keep(), stopper })
    }
}

impl Drop for Mps {
    fn drop(&mut self) {
        // Waiting closes its input first. It reports its own failure.
        let _ = self.stopper.wait();
    }
}

fn variables(folder: &Path) -> [(&str, &Path); 2] {
    [(PIPE_DIRECTORY, folder), ("CUDA_MPS_LOG_DIRECTORY", folder)]
}
