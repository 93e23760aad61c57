//! Work that `tempi` gives to a copy of itself: what would leave the driver initialised, or may crash or hang.

use crate::gpu_list::VISIBLE;
use anyhow::{Context, Result, anyhow, bail};
use cuda::inventory::Card;
use rustix::process::{Signal, getpid, kill_process};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

/// Starts each reply, since preloaded libraries and MPIs print too.
const MARK: &str = "tempi-reply ";
/// A node with many GPUs may take a minute to wake its driver.
const SECONDS_ALLOWED: u64 = 180;

/// Ends this process when its time is up, whatever its other threads are stuck in.
pub fn limit_time() {
    thread::spawn(|| {
        thread::sleep(Duration::from_secs(SECONDS_ALLOWED));
        let _ = kill_process(getpid(), Signal::ALARM);
    });
}

pub fn reply(value: &impl Serialize) {
    println!("\n{MARK}{}", serde_json::to_string(value).expect("replies are plain data"));
}

/// Runs a task, which `prepare` may give variables. Returns its replies so far, and how it ended.
pub fn send<T: DeserializeOwned>(words: &[&str], prepare: impl FnOnce(&mut Command)) -> (Vec<T>, Result<()>) {
    let mut replies = Vec::new();
    let outcome = (|| {
        let mut command = Command::new(env::current_exe()?);
        prepare(command.arg("child").args(words).stdin(Stdio::null()));
        let output = command.output().context("cannot start a copy of tempi")?;
        for line in String::from_utf8_lossy(&output.stdout).lines().filter_map(|line| line.strip_prefix(MARK))
        {
            replies.push(serde_json::from_str(line)?);
        }
        let said = String::from_utf8_lossy(&output.stderr);
        let said = said.trim().trim_start_matches("tempi: ");
        match output.status.signal() {
            _ if output.status.success() => Ok(()),
            Some(signal) if signal == Signal::ALARM.as_raw() => {
                bail!("it gave no answer in {SECONDS_ALLOWED} s")
            }
            None if !said.is_empty() => bail!("{said}"),
            _ => Err(anyhow!(format!("it ended with {}\n{said}", output.status).trim_end().to_owned())),
        }
    })();
    (replies, outcome)
}

/// The GPUs that a program would see, if `visible` replaced its `CUDA_VISIBLE_DEVICES`.
pub fn gpus(visible: Option<&str>) -> Result<Vec<Card>> {
    let variable = visible.map(|list| (VISIBLE, list));
    let (mut replies, outcome) = send(&["gpus"], |command| _ = command.envs(variable));
    outcome.and(replies.pop().context("there was no answer"))
}
