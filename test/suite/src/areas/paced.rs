//! The paced driver's own rules.

use std::process::Command;

use anyhow::Result;

use crate::job::Job;
use crate::row::{Row, Verdict, custom};
use crate::{compile, host};

const FREE: &str = "PACEDGPU_FREE=1";

/// A job whose ranks load the paced driver, whichever one the suite runs on.
pub fn job(variables: &[&str]) -> Result<Job> {
    let mut command = Command::new(host::path("scripts/with-paced-gpu"));
    let folders = host::stdout_of(command.args(["printenv", "LD_LIBRARY_PATH"]))?;
    let search_path = format!("LD_LIBRARY_PATH={}", folders.trim_end());
    let variables = variables.iter().copied().chain([search_path.as_str()]);
    Ok(Job { variables: variables.map(|variable| (None, variable.into())).collect(), ..Job::default() })
}

/// A function of `test/paced/tests/rules.c`.
fn rule(name: &'static str, variables: &'static [&'static str]) -> Row {
    custom(name, move |mpi| {
        let job = Job { ranks: 1, launcher: false, preloads: Vec::new(), ..job(variables)? };
        let inputs = ["test/paced/tests/rules.c", "target/paced-gpu/libcuda.so.1"].map(host::path);
        let program = mpi.build_path("paced-rules");
        compile::if_stale(&program, &inputs, |output| {
            let flags = ["-O1", "-Wall", "-Wextra", "-Werror", "-pthread", "-o", output];
            host::stdout_of(Command::new("cc").args(flags).args(&inputs)).map(drop)
        })?;
        job.run(mpi, &[program, name.into()])?.require(|output| output.is_silent())?;
        Ok(Verdict::Passed)
    })
    .only_on(&["openmpi", "site"])
}

pub fn rows() -> Vec<Row> {
    vec![
        rule("launches_cost_more_with_more_parameters", &[]),
        rule("other_calls_are_charged", &[]),
        rule("only_blocking_streams_follow_the_default_stream", &[]),
        rule("the_default_stream_waits_for_blocking_streams", &[]),
        rule("a_freed_address_returns_with_a_new_id", &[]),
        rule("threads_lose_no_call", &[]),
        rule("free_calls_never_wait", &[FREE]),
    ]
}
