//! Gives each test a process, since MPI and the engine start only once.

use std::process::Command;
use std::time::Duration;
use std::{env, thread};

const IN_CHILD: &str = "FAKE_MPI_CHILD";
const TIMEOUT: Duration = Duration::from_secs(60);

/// Runs the calling test again in a new process, and there `body`, with the fake loaded and only these knobs set.
pub fn in_own_process(knobs: &[(&str, &str)], body: impl FnOnce()) {
    if env::var_os(IN_CHILD).is_some() {
        thread::spawn(|| {
            thread::sleep(TIMEOUT);
            eprintln!("the test hangs");
            std::process::exit(1);
        });
        crate::load();
        return body();
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args([thread::current().name().unwrap(), "--exact", "--include-ignored", "--nocapture"]);
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"TEMPI_")) {
        child.env_remove(name);
    }
    let output = child.env(IN_CHILD, "1").envs(knobs.iter().copied()).output().unwrap();
    let [results, errors] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success() && results.contains(" 1 passed"), "{}\n{errors}", output.status);
}
