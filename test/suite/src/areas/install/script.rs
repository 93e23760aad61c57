//! `scripts/install` itself, and the environment module.

use std::fs::{self, File};
use std::io::read_to_string;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::common::{behind, exchanges, installed_and_moved, installer, is_complete, needing, text};
use crate::areas::examples;
use crate::host;
use crate::mpi::Mpi;
use crate::row::{Row, Verdict};

fn builds_installs_and_runs(mpi: &Mpi, folder: &Path) -> Result<Verdict> {
    host::stdout_of(installer(folder).arg("my prefix"))?;
    let prefix = folder.join("my prefix");
    is_complete(&prefix)?;
    let program = examples::build(mpi, "halo.c", folder, true, &[])?;
    exchanges(mpi, behind(&[&text(prefix.join("bin/tempi")), "run"], program))
}

fn stages_in_destdir_for_all_to_read(_: &Mpi, folder: &Path) -> Result<Verdict> {
    let (stage, prefix) = (folder.join("stage"), folder.join("final"));
    let mut command = Command::new("sh");
    command.args(["-c", r#"umask 077; exec "$@""#, "sh", &host::path("scripts/install")]);
    host::stdout_of(command.arg(format!("--prefix={}", text(&prefix))).env("DESTDIR", &stage))?;
    is_complete(&stage.join(prefix.strip_prefix("/")?))?;
    ensure!(!prefix.exists(), "it wrote outside DESTDIR");
    let private = host::stdout_of(Command::new("find").arg(&stage).args(["-not", "-perm", "-o+r"]))?;
    ensure!(private.is_empty(), "others can't read {private}");
    let naming = Command::new("grep").arg("-rlF").args([folder, &stage]).output()?.stdout;
    ensure!(naming.is_empty(), "{} names the prefix", String::from_utf8_lossy(&naming));
    Ok(Verdict::Passed)
}

fn reinstalling_loses_nothing(_: &Mpi, folder: &Path) -> Result<Verdict> {
    let prefix = installed_and_moved(folder)?;
    let (library, alias) = (prefix.join("lib/libtempi_rs.so"), prefix.join("lib/libtempi.so"));
    fs::write(&library, "a release that a job has open")?;
    let in_use = File::open(&library)?;
    fs::remove_file(&alias)?;
    fs::write(&alias, "the C++ TEMPI")?;
    let header = || fs::metadata(prefix.join("include/tempi.h")).map(|file| file.ino());
    let header_before = header()?;

    host::stdout_of(installer(folder).arg(&prefix))?;
    ensure!(read_to_string(in_use)? == "a release that a job has open", "it was overwritten in place");
    ensure!(fs::read_to_string(prefix.join("lib/libtempi.so.old"))? == "the C++ TEMPI");
    ensure!(fs::read(&alias)? == fs::read(host::path("target/release/libtempi_rs.so"))?);
    ensure!(header()? == header_before, "an unchanged header was replaced, so its users would be rebuilt");
    Ok(Verdict::Passed)
}

fn refuses_and_writes_nothing(_: &Mpi, folder: &Path) -> Result<Verdict> {
    let in_a_file = host::path("Cargo.toml/prefix");
    for (arguments, status, words) in [
        (&[][..], 2, "usage"),
        (&[""], 2, "usage"),
        (&["one", "two"], 2, "usage"),
        (&["--perfix", "one"], 2, "--perfix"),
        (&["one", "--built"], 2, "needs a folder"),
        (&["one:two"], 1, "colon"),
        (&[&in_a_file], 1, "not a folder"),
        (&["--built", "nowhere", "one"], 1, "nowhere has no libtempi_rs.so"),
    ] {
        let output = installer(folder).args(arguments).output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.code() == Some(status) && said.contains(words), "{arguments:?}: {output:?}");
        ensure!(fs::read_dir(folder)?.next().is_none(), "{arguments:?} left files");
    }
    Ok(Verdict::Passed)
}

/// From a site's own tree, which links to the module file.
fn module_sets_up_a_shell(mpi: &Mpi, folder: &Path) -> Result<Verdict> {
    let (prefix, site) = (installed_and_moved(folder)?, folder.join("site"));
    fs::create_dir_all(site.join("tempi"))?;
    let file = prefix.join("share/modulefiles/tempi").join(env!("CARGO_PKG_VERSION"));
    symlink(file, site.join("tempi/1"))?;
    let load = r#"eval "$(MODULEPATH=$0 modulecmd sh load tempi)" && exec "$@""#;
    let loaded = ["sh", "-c", load, &text(&site)];
    let in_shell = |words: &[&str]| host::stdout_of(mpi.command(loaded[0]).args(&loaded[1..]).args(words));

    in_shell(&["pkg-config", "--exists", "tempi"])?;
    let source = text(folder.join("extras.c"));
    fs::write(&source, "#include <tempi.h>\nint main(void) { return tempi_node_rank(); }\n")?;
    in_shell(&["cc", &source, "-ltempi", "-o", &text(folder.join("extras"))])?;
    let program = examples::build(mpi, "halo.c", folder, true, &[])?;
    exchanges(mpi, behind(&loaded, behind(&["tempi", "run"], program)))
}

pub fn rows() -> Vec<Row> {
    vec![
        needing("builds_installs_and_runs", &[], builds_installs_and_runs),
        needing("stages_in_destdir_for_all_to_read", &[], stages_in_destdir_for_all_to_read),
        needing("reinstalling_loses_nothing", &[], reinstalling_loses_nothing),
        needing("refuses_and_writes_nothing", &[], refuses_and_writes_nothing),
        needing("module_sets_up_a_shell", &["modulecmd", "pkg-config"], module_sets_up_a_shell),
    ]
}
