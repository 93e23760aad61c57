//! Starts MPI jobs for the subcommands that need one.

use std::env;
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};

#[derive(clap::Args)]
#[group(skip)]
pub struct LauncherChoice {
    /// The launch command, to which "-n RANKS PROGRAM..." is added [default: $MPIRUN, or mpirun]
    #[arg(long, value_name = "COMMAND")]
    launcher: Option<String>,
}

pub struct Launcher {
    pub words: Vec<String>,
}

impl LauncherChoice {
    pub fn find(&self) -> Result<Launcher> {
        let line = self.launcher.clone().or_else(|| env::var("MPIRUN").ok()).unwrap_or_default();
        let mut words =
            shell_words::split(&line).with_context(|| format!("the launcher {line:?} is not a command"))?;
        let chosen = !words.is_empty();
        words.extend((!chosen).then(|| "mpirun".into()));
        let version = within(10).arg(&words[0]).arg("--version").output().context("cannot run timeout")?;
        ensure!(
            !matches!(version.status.code(), Some(126 | 127)),
            "cannot run {}: install an MPI, or name its launcher with --launcher or MPIRUN",
            words[0]
        );
        if !chosen && String::from_utf8_lossy(&version.stdout).contains("Open MPI") {
            words.push("--oversubscribe".into());
        }
        Ok(Launcher { words })
    }
}

impl Launcher {
    /// The caller adds the program and its arguments. The job is ended after `seconds`.
    pub fn command(&self, ranks: usize, seconds: u32) -> Command {
        let mut command = within(seconds);
        command.args(&self.words).args(["-n", &ranks.to_string()]);
        command.envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")]);
        command
    }
}

pub fn timed_out(status: ExitStatus) -> bool {
    status.code() == Some(124)
}

/// In the foreground, so that Ctrl-C reaches the launcher.
fn within(seconds: u32) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--foreground", "--kill-after=10", &seconds.to_string()]).stdin(Stdio::null());
    command
}
