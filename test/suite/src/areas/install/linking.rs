//! Programs that link an installation, with a linker that drops what it thinks is not needed.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::common::{exchanges, installed_and_moved, is_complete, needing, text};
use crate::areas::examples;
use crate::job::Job;
use crate::mpi::Mpi;
use crate::row::{Row, Verdict};
use crate::{host, language};

fn by_pkg_config(mpi: &Mpi, folder: &Path, source: &str) -> Result<Verdict> {
    let mut query = Command::new("pkg-config");
    query.env("PKG_CONFIG_PATH", installed_and_moved(folder)?.join("lib/pkgconfig"));
    let wanted = concat!("tempi = ", env!("CARGO_PKG_VERSION"));
    let options = shell_words::split(&host::stdout_of(query.args(["--cflags", "--libs", wanted]))?)?;
    exchanges(mpi, examples::build(mpi, source, folder, true, &options)?)
}

fn by_the_cpp_tempis_name(mpi: &Mpi, folder: &Path) -> Result<Verdict> {
    let lib = text(installed_and_moved(folder)?.join("lib"));
    let options = [format!("-L{lib}"), format!("-Wl,-rpath,{lib}"), "-ltempi".to_owned()];
    let program = examples::build(mpi, "halo.c", folder, true, &options)?;
    exchanges(mpi, program.clone())?;

    // The preloaded copy must take the place of the linked one, or every call would pass through both.
    if let Ok(words) = &program {
        let loaded = host::stdout_of(Command::new("ldd").args(words).env("LD_PRELOAD", host::library()))?;
        ensure!(loaded.lines().filter(|line| line.contains("libtempi")).count() == 1, "{loaded}");
    }
    examples::exchanges(mpi, Job::default(), program, true)
}

/// Builds examples/CMakeLists.txt in `build`, and runs its C and Fortran programs.
fn with_cmake(mpi: &Mpi, build: &Path, definition: &str) -> Result<Verdict> {
    let Some(fortran) = language::fortran_compiler(mpi)? else {
        return Ok(Verdict::Skipped("this MPI has no Fortran compiler".into()));
    };
    let cmake = |arguments: &[&str]| {
        let mut command = mpi.command("cmake");
        command
            .args(arguments)
            .env("CARGO_TARGET_DIR", host::path("target"))
            .env("LDFLAGS", "-Wl,--as-needed");
        host::stdout_of(examples::linking_the_driver(&mut command))
    };
    let compilers = [("C", &mpi.mpicc[0]), ("Fortran", &fortran[0])];
    let [c, fortran] = compilers.map(|(language, compiler)| format!("-DMPI_{language}_COMPILER={compiler}"));
    cmake(&["-S", &host::path("examples"), "-B", &text(build), "-DON_GPU=ON", &c, &fortran, definition])?;
    cmake(&["--build", &text(build)])?;
    exchanges(mpi, Ok(vec![text(build.join("halo-c"))]))?;
    exchanges(mpi, Ok(vec![text(build.join("halo-fortran"))]))
}

fn by_cmake_package(mpi: &Mpi, folder: &Path) -> Result<Verdict> {
    let search = format!("-DCMAKE_PREFIX_PATH={}", text(installed_and_moved(folder)?));
    let version = env!("CARGO_PKG_VERSION");
    for (index, (request, found)) in
        [(format!("{version} EXACT"), true), ("999".into(), false), (format!("0...<{version}"), false)]
            .iter()
            .enumerate()
    {
        let project = folder.join(index.to_string());
        fs::create_dir(&project)?;
        let lines = format!(
            "cmake_minimum_required(VERSION 3.19)\nproject(p NONE)\nfind_package(tempi {request} REQUIRED)"
        );
        fs::write(project.join("CMakeLists.txt"), lines)?;
        let output = Command::new("cmake").args([".", &search]).current_dir(project).output()?;
        ensure!(output.status.success() == *found, "version {request}: {output:?}");
    }
    with_cmake(mpi, &folder.join("build"), &search)
}

fn by_add_subdirectory(mpi: &Mpi, folder: &Path) -> Result<Verdict> {
    let (build, prefix) = (folder.join("my build"), folder.join("prefix"));
    let verdict = with_cmake(mpi, &build, &format!("-DTEMPI_CHECKOUT={}", host::path("")))?;
    if matches!(verdict, Verdict::Passed) {
        host::stdout_of(Command::new("cmake").args(["--install", &text(build), "--prefix", &text(&prefix)]))?;
        is_complete(&prefix)?;
    }
    Ok(verdict)
}

pub fn rows() -> Vec<Row> {
    let pkg_config = |source| {
        needing("by_pkg_config", &["pkg-config"], move |mpi, folder| by_pkg_config(mpi, folder, source))
    };
    vec![
        pkg_config("halo.c").variant("c"),
        pkg_config("halo.F90").variant("fortran"),
        needing("by_the_cpp_tempis_name", &[], by_the_cpp_tempis_name),
        needing("by_cmake_package", &["cmake", "make"], by_cmake_package),
        needing("by_add_subdirectory", &["cmake", "make"], by_add_subdirectory),
    ]
}
