//! Finds the library's symbols, past our own.

use std::ffi::{CStr, CString, c_int, c_void};
use std::sync::OnceLock;

/// The library, once it has been loaded or found.
static HANDLE: OnceLock<usize> = OnceLock::new();

/// Whose definition of a function to take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The next after ours.
    Next,
    /// The first in the process.
    Application,
    /// The library's own.
    Library,
}

impl Scope {
    pub fn find(self, name: &CStr) -> Option<usize> {
        match self {
            Self::Next => next(name),
            Self::Application => data(name),
            Self::Library => in_library(name),
        }
    }
}

/// Loads the library for good.
pub fn load(path: &CStr) -> std::io::Result<()> {
    // SAFETY: an MPI library's constructors have no preconditions.
    let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_GLOBAL) };
    if handle.is_null() {
        // SAFETY: after a failure, dlerror returns this thread's message.
        return Err(std::io::Error::other(unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy()));
    }
    match *HANDLE.get_or_init(|| handle as usize) == handle as usize {
        true => Ok(()),
        false => Err(std::io::Error::other("another MPI library is loaded already")),
    }
}

fn lookup(scope: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: `scope` is a pseudo-handle or comes from dlopen and is never closed.
    Some(unsafe { libc::dlsym(scope, name.as_ptr()) } as usize).filter(|address| *address != 0)
}

/// The next definition of a function after ours.
fn next(name: &CStr) -> Option<usize> {
    lookup(libc::RTLD_NEXT, name).or_else(|| in_library(name))
}

/// A variable, which the executable may have copied into itself.
pub fn data(name: &CStr) -> Option<usize> {
    lookup(libc::RTLD_DEFAULT, name).or_else(|| in_library(name))
}

pub fn library_is_loaded() -> bool {
    next(c"PMPI_Init").is_some()
}

pub fn in_same_object(a: usize, b: usize) -> bool {
    let base = |address: usize| {
        // SAFETY: `Dl_info` is plain data, and dladdr only writes it.
        unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            libc::dladdr(address as *const c_void, &mut info);
            info.dli_fbase
        }
    };
    base(a) == base(b)
}

/// Searches a `libmpi` that is outside the global scope, as mpi4py loads it.
fn in_library(name: &CStr) -> Option<usize> {
    let theirs = |address: &usize| !in_same_object(*address, in_library as *const () as usize);
    let is_mpi = |path: &CString| {
        path.to_bytes().rsplit(|byte| *byte == b'/').next().is_some_and(|file| file.starts_with(b"libmpi"))
    };
    let handle = HANDLE.get().or_else(|| {
        let found = loaded_objects().into_iter().filter(is_mpi).find_map(|path| {
            // SAFETY: with RTLD_NOLOAD nothing is loaded, so no constructor runs.
            let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
            (!handle.is_null() && lookup(handle, c"PMPI_Init").filter(theirs).is_some()).then_some(handle)
        })?;
        Some(HANDLE.get_or_init(|| found as usize))
    })?;
    lookup(*handle as *mut c_void, name).filter(theirs)
}

/// Whether the path of a loaded object contains this.
pub fn is_loaded(part: &[u8]) -> bool {
    loaded_objects().iter().any(|path| path.to_bytes().windows(part.len()).any(|window| window == part))
}

fn loaded_objects() -> Vec<CString> {
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid `info`, and `paths` is the vector below.
        unsafe { (*paths.cast::<Vec<CString>>()).push(CStr::from_ptr((*info).dlpi_name).to_owned()) };
        0
    }
    let mut paths = Vec::new();
    // SAFETY: `visit` matches the callback's contract.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut paths).cast()) };
    paths
}
