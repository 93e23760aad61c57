//! Adds measurements to `perf.json`, which is at all times either the old file or the new one.

use anyhow::{Context, Result, bail};
use formats::profile::format::{FORMAT_VERSION, Table};
use formats::profile::{self, Machine, Problem, Profile};
use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

pub struct Store {
    pub path: PathBuf,
    here: Machine,
}

impl Store {
    /// Fails now if saving would.
    pub fn open(here: Machine) -> Result<Self> {
        let path = profile::path();
        // A link stays one, and the file that it leads to is replaced.
        let store = Self { path: path.canonicalize().or_else(|_| std::path::absolute(&path))?, here };
        let try_writing = || -> Result<()> {
            fs::create_dir_all(store.folder())?;
            store.draft()?.write_all(b"{}")?;
            store.existing()?;
            match File::options().append(true).open(&store.path) {
                Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
                _ => Ok(()),
            }
        };
        try_writing().with_context(|| {
            format!("cannot write {} (TEMPI_CACHE_DIR chooses another folder)", store.path.display())
        })?;
        Ok(store)
    }

    /// What the file has that holds here, and why that is not all of it.
    pub fn existing(&self) -> Result<(Profile, Option<String>)> {
        Ok(match profile::load(&self.path, &self.here) {
            Ok(profile) => {
                let mut profile = profile.unwrap_or_default();
                let loss = profile.other_mpi(&self.here).map(|mpi| format!("was measured with {mpi:?}"));
                if loss.is_some() {
                    profile.forget_mpi();
                }
                (profile, loss)
            }
            Err(problem @ (Problem::Unreadable(_) | Problem::TooNew(_))) => bail!("it {problem}"),
            Err(problem) => (Profile::default(), Some(problem.to_string())),
        })
    }

    pub fn add(&self, measured: Profile) -> Result<()> {
        measured.check("").context("the profile would be refused")?;
        // Another run may be ending too. Not every file system has locks.
        let _lock = File::open(self.folder()).inspect(|folder| _ = folder.lock());
        let (mut profile, loss) = self.existing()?;
        profile.update(measured);
        let unknown = profile.machine.take().map(|machine| machine.unknown).unwrap_or_default();
        (profile.format_version, profile.machine) =
            (FORMAT_VERSION, Some(Machine { unknown, ..self.here.clone() }));

        let mut draft = self.draft()?;
        draft.write_all((serde_json::to_string_pretty(&profile)? + "\n").as_bytes())?;
        if let Ok(old) = fs::metadata(&self.path) {
            draft.as_file().set_permissions(old.permissions())?;
        }
        draft.as_file().sync_all()?;
        if let Some(loss) = loss {
            let mut names = (1..).map(|number| self.path.with_extension(format!("old{number}.json")));
            let copy = names.find(|name| !name.exists()).expect("there is always another number");
            fs::copy(&self.path, &copy)?;
            eprintln!("The old file {loss}. It is kept as {}.", copy.display());
        }
        draft.persist(&self.path)?;
        Ok(())
    }

    fn folder(&self) -> &Path {
        self.path.parent().expect("the path is absolute, and names a file")
    }

    fn draft(&self) -> Result<NamedTempFile> {
        let as_the_umask_allows = Permissions::from_mode(0o666);
        Ok(tempfile::Builder::new()
            .prefix(".perf")
            .permissions(as_the_umask_allows)
            .tempfile_in(self.folder())?)
    }
}
