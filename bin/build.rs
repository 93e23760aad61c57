//! Puts the links of `links.txt` beside the binary, since cargo gives a binary only one name.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=links.txt");
    // It is PROFILE/build/PACKAGE/out.
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let build = out.ancestors().find(|folder| folder.ends_with("build"));
    let Some(profile) = build.and_then(Path::parent) else { return Ok(()) };
    for name in include_str!("links.txt").lines() {
        let _ = fs::remove_file(profile.join(name));
        symlink("tempi", profile.join(name))?;
    }
    Ok(())
}
