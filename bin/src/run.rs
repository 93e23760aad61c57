//! `tempi run`: becomes the program, with the library preloaded and this rank's GPU first.

use crate::binding::Binding;
use crate::console;
use anyhow::Result;
use harness::launcher;
use harness::preload;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Command};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    binding: Binding,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    program: Vec<OsString>,
}

pub fn run(options: Options) -> Result<()> {
    let program = Path::new(&options.program[0]);
    if launcher::is_launcher(program) {
        console::complain(format_args!(
            "{0} comes first, or ranks get no GPU of their own: {0} ... tempi run PROGRAM",
            program.display()
        ));
    }
    let variables = (preload::variables()?, options.binding.variables()?);
    let exec = |file: &Path| {
        let (preload, binding) = variables.clone();
        Command::new(file).args(&options.program[1..]).envs(preload).envs(binding).exec()
    };
    let mut error = exec(program);
    // Open MPI's launcher and Slurm's look there too, so `mpirun app` goes on working with `tempi run` put in.
    let here = Path::new(".").join(program);
    if error.kind() == ErrorKind::NotFound && here.is_file() {
        error = exec(&here);
    }
    console::complain(format_args!("on {}, cannot run {}: {error}", console::host(), program.display()));
    // As a shell does.
    process::exit(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}
