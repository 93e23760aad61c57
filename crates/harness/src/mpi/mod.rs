//! Safe calls into whichever MPI the launcher belongs to, on `MPI_COMM_WORLD`.

mod calls;
mod collective;
pub mod family;
mod p2p;
pub mod tuning;
mod types;

pub use p2p::{Exchange, Transfer};
pub use types::Message;

use super::launcher;
use anyhow::{Context, Result, ensure};
use calls::Calls;
use libloading::os::unix::Library;
use mpi::abi::{Abi, Family, Handle};
use std::ffi::{c_int, c_void};
use std::path::PathBuf;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

pub struct Mpi {
    pub rank: usize,
    pub ranks: usize,
    pub library_path: PathBuf,
    /// Whether the library says that it takes device pointers, whatever is preloaded.
    pub cuda_aware: bool,
    /// How long `MPI_Init` took on this rank.
    pub init_time: Duration,
    abi: &'static Abi,
    calls: Calls,
    library_calls: Calls,
    _library: Library,
}

/// Which definition of a call to use.
#[derive(Clone, Copy)]
pub enum Entry {
    /// The one that an application gets: a preload's, if there is one.
    Application,
    /// The MPI library's own.
    Library,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Threads {
    Single,
    Multiple,
}

impl Mpi {
    pub fn init(threads: Threads) -> Result<Self> {
        let (library, library_path) = launcher::load_mpi()?;
        let process = Library::this();
        // SAFETY: `address_of` looks symbols up by name, and `library` stays loaded.
        let (abi, calls, library_calls) = unsafe {
            let abi = mpi::detect()
                .with_context(|| format!("{} has no ABI that we know", library_path.display()))?;
            (
                abi,
                Calls::load(|name| address_of(&process, name))?,
                Calls::load(|name| address_of(&library, name))?,
            )
        };
        let (mut rank, mut ranks, mut provided) = (0, 0, 0);
        let (start, init_time);
        // SAFETY: the arguments may be null, and the results go to live integers.
        unsafe {
            start = Instant::now();
            match threads {
                Threads::Single => calls.MPI_Init(null_mut(), null_mut())?,
                Threads::Multiple => {
                    calls.MPI_Init_thread(null_mut(), null_mut(), abi.thread_multiple, &mut provided)?;
                    ensure!(provided == abi.thread_multiple, "this MPI does not provide MPI_THREAD_MULTIPLE");
                }
            }
            init_time = start.elapsed();
            calls.MPI_Comm_rank(abi.comm_world, &mut rank)?;
            calls.MPI_Comm_size(abi.comm_world, &mut ranks)?;
        }
        let (rank, ranks, cuda_aware) = (rank as usize, ranks as usize, supports_cuda(&library));
        Ok(Self {
            rank,
            ranks,
            library_path,
            cuda_aware,
            init_time,
            abi,
            calls,
            library_calls,
            _library: library,
        })
    }

    /// Such as `Open MPI v4.1.4`.
    pub fn version(&self) -> Result<String> {
        // MPI_MAX_LIBRARY_VERSION_STRING is at most this in every ABI.
        let (mut text, mut length) = ([0; 8192], 0);
        // SAFETY: the results go to live variables that have room.
        unsafe { self.library_calls.MPI_Get_library_version(text.as_mut_ptr(), &mut length) }?;
        let text = String::from_utf8_lossy(&text);
        let name = text.split(['\0', '\n', ',']).next().unwrap_or_default();
        Ok(name.split_whitespace().filter(|&word| word != "Version:").collect::<Vec<_>>().join(" "))
    }

    pub fn family(&self) -> Family {
        self.abi.family
    }

    pub fn finalize(&self) -> Result<()> {
        // SAFETY: it takes no arguments, and the library diagnoses any later call.
        unsafe { self.calls.MPI_Finalize() }
    }

    pub fn abort(&self) -> Result<()> {
        // SAFETY: the communicator is predefined.
        unsafe { self.calls.MPI_Abort(self.abi.comm_world, 1) }
    }

    fn calls(&self, entry: Entry) -> &Calls {
        match entry {
            Entry::Application => &self.calls,
            Entry::Library => &self.library_calls,
        }
    }
}

fn address_of(scope: &Library, name: &[u8]) -> Option<usize> {
    // SAFETY: every symbol has an address, and only that is read.
    unsafe { scope.get::<*mut c_void>(name) }.ok().map(|symbol| symbol.into_raw() as usize)
}

fn supports_cuda(library: &Library) -> bool {
    const CUDA: c_int = 0;
    // SAFETY: these are the extensions' signatures in MPICH and in Open MPI.
    unsafe {
        // MPICH's MPIX_Query_cuda_support calls this one by name, and would get a preload's answer.
        if let Ok(query) =
            library.get::<unsafe extern "C" fn(c_int, &mut c_int) -> c_int>(b"MPIX_GPU_query_support")
        {
            let mut supported = 0;
            return query(CUDA, &mut supported) == 0 && supported != 0;
        }
        library
            .get::<unsafe extern "C" fn() -> c_int>(b"MPIX_Query_cuda_support")
            .is_ok_and(|query| query() == 1)
    }
}

/// A C array of handles, at the ABI's own width.
struct HandleArray {
    words: Vec<usize>,
    handle_size: usize,
}

impl HandleArray {
    fn new(abi: &Abi, handles: impl ExactSizeIterator<Item = impl Handle>) -> Self {
        let handle_size = if abi.family == Family::Mpich { size_of::<c_int>() } else { size_of::<usize>() };
        let mut words = vec![0; handles.len()];
        for (place, handle) in
            bytemuck::cast_slice_mut::<_, u8>(&mut words).chunks_mut(handle_size).zip(handles)
        {
            place.copy_from_slice(&handle.bits().to_le_bytes()[..handle_size]);
        }
        Self { words, handle_size }
    }

    fn len(&self) -> usize {
        self.words.len()
    }

    fn at(&mut self, index: usize) -> *mut c_void {
        self.words.as_mut_ptr().wrapping_byte_add(index * self.handle_size).cast()
    }
}

/// Where a call reads or writes one handle. An `int` is the low half of the word.
fn slot(handle: &mut impl Handle) -> *mut c_void {
    std::ptr::from_mut(handle).cast()
}

fn int<N: TryInto<c_int> + Copy + std::fmt::Display>(number: N) -> Result<c_int> {
    number.try_into().ok().with_context(|| format!("{number} is too large for an MPI count"))
}

fn ints(numbers: impl IntoIterator<Item = usize>) -> Result<Vec<c_int>> {
    numbers.into_iter().map(int).collect()
}
