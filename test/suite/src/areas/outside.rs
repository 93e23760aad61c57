//! mpi4py's own test suite, which test/python/outside/compare.py runs with and without the library.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::language::{self, Language};
use crate::mpi::Mpi;
use crate::row::{Row, Verdict, custom};
use crate::{compile, host};

/// Downloads the source package of the mpi4py that is installed, once.
fn source_package() -> Result<String> {
    let python = |arguments: &[&str]| host::stdout_of(Command::new(language::interpreter()).args(arguments));
    let version = python(&["-c", "import mpi4py; print(end=mpi4py.__version__)"])?;
    let file = format!("mpi4py-{version}.tar.gz");
    let target = host::path(&format!("target/outside/{file}"));
    // Any dependency that is older than the download will do.
    compile::if_stale(&target, &[host::path("test/python/outside/rank.py")], |output| {
        let (folder, wanted) = (format!("{output}.folder"), format!("mpi4py=={version}"));
        python(&["-m", "pip", "download", "--no-deps", "--no-binary=mpi4py", "--dest", &folder, &wanted])?;
        std::fs::rename(format!("{folder}/{file}"), output)?;
        Ok(std::fs::remove_dir(folder)?)
    })?;
    Ok(target)
}

fn compare(mpi: &Mpi, selection: &[&str]) -> Result<Verdict> {
    if !host::flag("TEST_ALL") {
        return Ok(Verdict::Skipped("takes minutes: use --all".into()));
    }
    let script = match Language::Python.command(mpi, "outside/compare", false)? {
        Ok(script) => script,
        Err(reason) => return Ok(Verdict::Skipped(reason)),
    };
    let yielding = compile::preload(mpi, "test/mpi/preload/yield_when_idle.c")?;
    let mut command = mpi.command(&script[0]);
    command.args(&script[1..]).arg(source_package()?).args(selection);
    command.args(["--library", &host::library(), "--also-preload", &yielding]);
    command.args(["--mpirun", &shell_words::join(&mpi.mpirun), "--jobs", "1"]);
    let output = command.output()?;
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success(), "{report}");
    if host::flag("TEST_VERBOSE") {
        eprintln!("{report}");
    }
    Ok(Verdict::Passed)
}

/// Element types of each size and kind. Every test loops over them, and device arrays are slow to imitate.
const ON_THE_DEVICE: [&str; 3] = ["--stand-in", "--device-only", "--typecodes=?bhifdD"];

/// The modules that move data.
const GROUPS: [(&str, &[&str]); 3] = [
    ("messages", &["test_p2p*", "test_request", "test_grequest", "test_datatype", "test_pack", "test_msg*"]),
    ("collectives", &["test_cco*", "test_op"]),
    ("files", &["test_io", "test_file"]),
];

pub fn rows() -> Vec<Row> {
    let mut rows = Vec::new();
    for (group, modules) in GROUPS {
        rows.push(custom(group, move |mpi| compare(mpi, modules)).variant("host"));
        rows.push(
            custom(group, move |mpi| compare(mpi, &[modules, &ON_THE_DEVICE].concat())).variant("device"),
        );
    }
    let others = GROUPS.iter().flat_map(|(_, modules)| *modules).flat_map(|&module| ["--except", module]);
    let others: Vec<_> = others.collect();
    rows.push(custom("the_rest", move |mpi| compare(mpi, &others)));
    rows
}
