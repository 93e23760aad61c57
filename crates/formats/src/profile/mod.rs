//! `perf.json`: what `measure-system` found, where it is kept, and whether it holds for this machine.

pub mod format;
pub mod machine;
mod problem;

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs};

pub use format::Profile;
pub use machine::Machine;
pub use problem::Problem;

/// About forty times what `measure-system` writes.
const LARGEST_FILE: u64 = 8 << 20;

/// The cache folder, which need not exist.
pub fn folder() -> PathBuf {
    folder_from(|name| env::var_os(name))
}

pub fn path() -> PathBuf {
    folder().join("perf.json")
}

fn folder_from(variable: impl Fn(&str) -> Option<OsString>) -> PathBuf {
    let set = |name| variable(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let folder = set("TEMPI_CACHE_DIR")
        .or_else(|| set("XDG_CACHE_DIR"))
        .or_else(|| Some(set("XDG_CACHE_HOME")?.join("tempi")))
        .or_else(|| Some(set("HOME")?.join(".tempi")))
        .unwrap_or_else(|| "/var/tmp".into());
    expand_tilde(folder, set("HOME"))
}

/// No shell expands the tilde in `srun --export=ALL,NAME=~/folder`, or in a module file.
pub fn expand_tilde(path: PathBuf, home: Option<PathBuf>) -> PathBuf {
    match (path.strip_prefix("~"), home) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path,
    }
}

/// The file's bytes. `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>, Problem> {
    let facts = match fs::metadata(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        facts => facts?,
    };
    // Opening a pipe would hang.
    if !facts.is_file() {
        return Err(io::Error::other("it is not a regular file").into());
    }
    if facts.len() > LARGEST_FILE {
        return Err(io::Error::other(format!("it is over {} MiB", LARGEST_FILE >> 20)).into());
    }
    Ok(Some(fs::read(path)?))
}

/// The verdict that `MPI_Init` reaches: the profile, `None` if there is no file, or why it is not used.
pub fn load(path: &Path, here: &Machine) -> Result<Option<Profile>, Problem> {
    let profile = read(path)?.map(|bytes| Profile::parse(&bytes)).transpose()?;
    profile.map(|profile| profile.check_machine(here).map(|()| profile)).transpose()
}

static IN_USE: OnceLock<PathBuf> = OnceLock::new();

/// The file that this rank's figures came from, as rank 0 names it.
pub fn in_use() -> Option<&'static Path> {
    IN_USE.get().map(PathBuf::as_path)
}

pub fn set_in_use(path: PathBuf) {
    let _ = IN_USE.set(path);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_regular_file_of_modest_size_is_read() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("perf.json");
        assert!(read(&file).unwrap().is_none());
        assert!(read(folder.path()).unwrap_err().to_string().contains("not a regular file"));
        fs::File::create(&file).unwrap().set_len(LARGEST_FILE + 1).unwrap();
        assert!(read(&file).unwrap_err().to_string().contains("over 8 MiB"));
        assert!(read(&file.join("perf.json")).unwrap().is_none());
    }

    #[test]
    fn the_folder_falls_back_in_order() {
        let mut variables = [
            ("TEMPI_CACHE_DIR", "~/mine"),
            ("XDG_CACHE_DIR", "/dir"),
            ("XDG_CACHE_HOME", "/cache"),
            ("HOME", "/home/me"),
        ];
        for (index, expected) in
            ["/home/me/mine", "/dir", "/cache/tempi", "/home/me/.tempi", "/var/tmp"].into_iter().enumerate()
        {
            let found =
                folder_from(|name| variables.iter().find(|set| set.0 == name).map(|set| set.1.into()));
            assert_eq!(found, Path::new(expected));
            variables.iter_mut().take(index + 1).for_each(|set| set.1 = "");
        }
    }
}
