//! `pip install`, from a git URL and from a wheel.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::common::{behind, exchanges, is_complete, needing, not_preloaded, text};
use crate::areas::{examples, linking};
use crate::host;
use crate::language::{self, Language};
use crate::mpi::Mpi;
use crate::row::{Row, Verdict};

const OLDEST_GLIBC: [u32; 2] = [2, 28];

/// Commits a copy of the working tree in `folder`, and returns its URL.
fn repository(folder: &Path) -> Result<String> {
    let script = r#"set -euo pipefail
        git ls-files -z --cached --others --exclude-standard | tar -c --null --ignore-failed-read -T - | tar -x -C "$0"
        cd "$0" && git init -q && git add -A
        git -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false commit -qm copy
        git rev-parse HEAD"#;
    fs::create_dir(folder)?;
    let commit =
        host::stdout_of(Command::new("bash").args(["-c", script]).arg(folder).current_dir(host::path("")))?;
    Ok(format!("git+file://{}@{}", text(folder), commit.trim()))
}

/// A virtual environment with nothing in it, and the pip of the tests' own to fill it.
fn pip_for(environment: &Path) -> Result<Command> {
    let python = language::interpreter();
    host::stdout_of(Command::new(&python).args(["-m", "venv", "--without-pip"]).arg(environment))?;
    let mut pip = Command::new("nice");
    pip.args([&python, "-m", "pip", "--python"]).arg(environment.join("bin/python"));
    pip.env("PIP_CACHE_DIR", environment.with_file_name("cache")).env_remove("CARGO_TARGET_DIR");
    Ok(pip)
}

fn only_wheel(folder: &Path) -> Result<PathBuf> {
    let found = host::stdout_of(Command::new("find").arg(folder).args(["-name", "tempi_rs-*.whl"]))?;
    let wheel = found.lines().next().context("no wheel was built")?;
    ensure!(wheel.contains("-py3-none-manylinux_2_28_"), "{wheel:?} has the wrong tags");
    Ok(wheel.into())
}

fn needs_no_later_glibc(file: &Path) -> Result<()> {
    let symbols = host::stdout_of(Command::new("nm").args(["--dynamic", "--undefined-only"]).arg(file))?;
    let versions: Vec<_> = symbols.lines().filter_map(|line| line.split_once("@GLIBC_")).collect();
    ensure!(!versions.is_empty(), "{file:?} names no version of glibc");
    for (symbol, version) in versions {
        let numbers = version.split('.').map(str::parse).collect::<Result<Vec<u32>, _>>()?;
        ensure!(numbers[..] <= OLDEST_GLIBC[..], "{file:?} needs glibc {version} for{symbol}");
    }
    Ok(())
}

/// With that glibc's own loader, and conda-forge's MPICH, which runs on it too.
fn runs_on_the_oldest_glibc(prefix: &Path) -> Result<Verdict> {
    let loader = host::files("target/outside/glibc/*/sysroot/lib64/ld-2.28.so").pop();
    let mpich = Mpi::discover()?.0.into_iter().find(|mpi| mpi.name == "mpich5");
    let (Some(loader), Some(mpich)) = (loader, mpich) else {
        return Ok(Verdict::Skipped(
            "passed, but for the run on glibc 2.28: see scripts/setup --test".into(),
        ));
    };
    let variables = [
        "LD_BIND_NOW=1".to_owned(),
        format!("LD_PRELOAD={}", text(prefix.join("lib/libtempi_rs.so"))),
        format!("TEMPI_MPI_LIBRARY={}", host::path("target/conda/mpich/lib/libmpi.so.12")),
    ];
    let folders =
        format!("{}:{}", loader.trim_end_matches("/ld-2.28.so"), host::path("target/conda/mpich/lib"));
    let (tempi, halo) = (text(prefix.join("bin/tempi")), "bench-halo-exchange");
    let program = [&loader, "--library-path", &folders, &tempi, halo, "--memory=host", "2", "16", "16", "16"]
        .map(String::from);
    let (output, report) =
        not_preloaded().run_reported(&mpich, &[&["env".to_owned()], &variables[..], &program].concat())?;
    output.require(|_| {
        ensure!(examples::count_of(&report?, "MPI_Isend", "made") > 0);
        Ok(())
    })?;
    Ok(Verdict::Passed)
}

/// Whatever pip put in `environment` is all that a Python program needs.
fn serves_python(mpi: &Mpi, environment: &Path) -> Result<Verdict> {
    is_complete(environment)?;
    let program = examples::python(mpi, &language::interpreter(), host::simulated())?;
    let program = behind(&[&text(environment.join("bin/tempi")), "run"], program);
    examples::exchanges(mpi, not_preloaded(), program, host::simulated())
}

/// The wheel is built by other tools than the library that the other tests load.
fn is_sound(mpi: &Mpi, environment: &Path) -> Result<Verdict> {
    let (library, tempi) = (environment.join("lib/libtempi_rs.so"), text(environment.join("bin/tempi")));
    ensure!(linking::exports_of(&text(&library))? == linking::exported_symbols()?, "its exports differ");
    needs_no_later_glibc(&library)?;
    needs_no_later_glibc(Path::new(&tempi))?;
    if let Ok(throwing) = behind(&[&tempi, "run"], Language::Cpp.command(mpi, "exceptions", false)?) {
        let case = [throwing, vec!["handler_that_throws".to_owned()]].concat();
        not_preloaded().run(mpi, &case)?.require(|_| Ok(()))?;
    }
    exchanges(mpi, behind(&[&tempi, "run"], examples::build(mpi, "halo.F90", environment, true, &[])?))?;
    runs_on_the_oldest_glibc(environment)
}

/// One unoptimised build serves both, since pip keeps the wheel that it builds from a commit in its cache.
fn from_a_git_url_and_its_wheel(mpi: &Mpi, folder: &Path) -> Result<Verdict> {
    let url = repository(&folder.join("repository"))?;
    let [first, second] = ["first", "second"].map(|name| folder.join(name));
    let unoptimised = [("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0"), ("CARGO_PROFILE_RELEASE_LTO", "off")];
    host::stdout_of(pip_for(&first)?.args(["install", &url]).envs(unoptimised))?;
    serves_python(mpi, &first)?;

    host::stdout_of(pip_for(&first)?.args(["uninstall", "--yes", "tempi-rs"]))?;
    let left = host::stdout_of(Command::new("find").arg(&first).args(["-type", "f", "-path", "*tempi*"]))?;
    ensure!(left.is_empty(), "uninstalling left {left}");

    host::stdout_of(
        pip_for(&second)?.args(["install", "--no-index"]).arg(only_wheel(&folder.join("cache"))?),
    )?;
    serves_python(mpi, &second)?;
    is_sound(mpi, &second)
}

/// Stands in for the site that rustup comes from, and answers every request alike.
fn serve(status: &'static str, body: String) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let body = if request.first().is_some_and(|line| line.starts_with("GET")) { &body } else { "" };
            let _ = write!(stream, "HTTP/1.0 {status}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        }
    });
    Ok(url)
}

/// The shipped optimisation, on a machine whose Rust is too old.
fn from_a_folder_fetching_rust(mpi: &Mpi, folder: &Path) -> Result<Verdict> {
    if !host::flag("TEST_ALL") {
        return Ok(Verdict::Skipped("takes minutes: use --all".into()));
    }
    let [source, old, environment, wheels] =
        ["source", "old", "environment", "wheels"].map(|name| folder.join(name));
    repository(&source)?;
    fs::create_dir(&old)?;
    fs::write(old.join("rustc"), "#!/bin/sh\necho rustc 1.63.0\n")?;
    fs::set_permissions(old.join("rustc"), fs::Permissions::from_mode(0o755))?;
    let build = |rustup_site: String| -> Result<_> {
        let mut pip = pip_for(&environment)?;
        pip.arg("wheel").arg(&source).arg("--wheel-dir").arg(&wheels);
        pip.env("PATH", format!("{}:{}", text(&old), std::env::var("PATH")?));
        pip.env("XDG_CACHE_HOME", folder.join("home")).env("RUSTUP_UPDATE_ROOT", rustup_site);
        Ok(host::stdout_of(&mut pip))
    };

    let refusal = build(serve("404 Not Found", String::new())?)?.err().context("it built with no Rust")?;
    ensure!(refusal.to_string().contains("needs a recent Rust"), refusal);

    let tools =
        text(Path::new(host::stdout_of(Command::new("rustc").arg("--print=sysroot"))?.trim()).join("bin"));
    let rustup = format!(
        "#!/bin/sh\nmkdir -p $CARGO_HOME/bin && ln -s '{tools}/cargo' '{tools}/rustc' $CARGO_HOME/bin\n"
    );
    build(serve("200 OK", rustup)?)??;
    host::stdout_of(pip_for(&environment)?.args(["install", "--no-index"]).arg(only_wheel(&wheels)?))?;
    serves_python(mpi, &environment)?;
    is_sound(mpi, &environment)
}

pub fn rows() -> Vec<Row> {
    vec![
        needing("from_a_git_url_and_its_wheel", &["git"], from_a_git_url_and_its_wheel).variant("pip"),
        needing("from_a_folder_fetching_rust", &["git"], from_a_folder_fetching_rust).variant("pip"),
    ]
}
