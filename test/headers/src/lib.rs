//! Compiles and runs the C programs with which tests check our declarations against the real headers.
#![forbid(unsafe_code)]

use std::path::Path;
use std::process::Command;

pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The program's output. `compiler` may carry options.
pub fn run_c(compiler: &str, source: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let (file, program) = (folder.path().join("check.c"), folder.path().join("check"));
    std::fs::write(&file, source).unwrap();
    let mut words = compiler.split_whitespace();
    succeed(Command::new(words.next().unwrap()).args(words).arg(&file).arg("-o").arg(&program));
    succeed(&mut Command::new(program))
}

pub fn succeed(command: &mut Command) -> String {
    let output = command.current_dir(Path::new(ROOT)).output().unwrap();
    assert!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
