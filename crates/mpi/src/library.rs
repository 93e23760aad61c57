//! Starting the library, whether it is running, and what it says of itself.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::argument::Argument;
use crate::entry::Entered;
use crate::error::{Code, Error, Result};
use crate::handle::Comm;
use crate::prototype::Prototype;
use crate::table::{PMPI, Table};
use crate::{quirks, symbols};

static FINALISING: AtomicBool = AtomicBool::new(false);
static THREADED: AtomicBool = AtomicBool::new(true);

/// Whether our own handles may still be freed. Once the library finalises, it disposes of them itself.
pub fn is_running() -> bool {
    !FINALISING.load(Relaxed)
}

pub fn set_running(running: bool) {
    FINALISING.store(!running, Relaxed);
}

/// Whether MPI calls may overlap. It chooses between ways of working, and never stands in for a lock.
#[inline]
pub fn is_threaded() -> bool {
    THREADED.load(Relaxed)
}

/// Called while MPI starts.
pub fn set_threaded(threaded: bool) {
    THREADED.store(threaded, Relaxed);
}

/// Passes on the application's `MPI_Init` or `MPI_Init_thread`, asking for this thread level.
pub fn init_at_level(call: &Entered, level: c_int) -> Result<()> {
    if call.is(Prototype::Init) {
        let (words, mut provided) = (call.words(), 0 as c_int);
        let words = [words[0], words[1], level.word(), (&mut provided).word()];
        // SAFETY: the first two arguments are the same in both calls.
        return unsafe { call.instead(&PMPI.Init_thread).invoke(words) };
    }
    call.expect(Prototype::InitThread);
    // SAFETY: the third argument is the level.
    unsafe { call.forward_with(&[(2, level.word())]) }
}

/// Whether the world has been initialised, and not yet finalised.
pub fn world_is_running() -> Result<bool> {
    let (mut started, mut ended) = (0, 0);
    PMPI.Initialized(&mut started)?;
    PMPI.Finalized(&mut ended).map(|()| started != 0 && ended == 0)
}

pub fn thread_level() -> Result<c_int> {
    let mut level = 0;
    PMPI.Query_thread(&mut level).map(|()| level)
}

pub fn was_spawned() -> Result<bool> {
    let mut parent = Comm::default();
    PMPI.Comm_get_parent(&mut parent).map(|()| !parent.is_null())
}

pub fn has_cxx_runtime() -> bool {
    symbols::data(c"__cxa_throw").is_some()
}

/// MPICH's `MPIX_GPU_SUPPORT_CUDA`.
pub const GPU_SUPPORT_CUDA: c_int = 0;

pub fn is_cuda_aware() -> bool {
    PMPI.is_cuda_aware()
}

pub fn gpu_query_support(kind: c_int) -> std::result::Result<bool, Code> {
    PMPI.supports_gpu(kind)
}

pub fn library_version() -> Result<String> {
    PMPI.library_version()
}

impl Table {
    /// Whether the library takes CUDA device pointers. Ask once it has started.
    pub fn is_cuda_aware(&self) -> bool {
        self.claims_cuda() && !quirks::has_cuda_switched_off(&self.library_version().unwrap_or_default())
    }

    fn claims_cuda(&self) -> bool {
        // MPICH's MPIX_Query_cuda_support calls the other by name, and would get our answer.
        match self.scope.find(c"MPIX_Query_cuda_support").filter(|_| !self.GPU_query_support.exists()) {
            // SAFETY: Open MPI declares it so. It has no `PMPIX_` name, and so no row.
            Some(address) => unsafe {
                std::mem::transmute::<usize, extern "C" fn() -> c_int>(address)() != 0
            },
            None => self.supports_gpu(GPU_SUPPORT_CUDA) == Ok(true),
        }
    }

    /// The library's answer to `MPIX_GPU_query_support`. One that lacks the call supports nothing.
    fn supports_gpu(&self, kind: c_int) -> std::result::Result<bool, Code> {
        let mut supported = 0;
        match self.GPU_query_support(kind, &mut supported) {
            Err(Error::Raised(code)) => Err(code),
            _ => Ok(supported != 0),
        }
    }

    /// The first line of the library's description of itself.
    pub fn library_version(&self) -> Result<String> {
        let (mut text, mut length) = (vec![0u8; 8192], 0);
        // SAFETY: that is the largest `MPI_MAX_LIBRARY_VERSION_STRING` of the three ABIs.
        unsafe { self.Get_library_version(text.as_mut_ptr().cast(), &mut length) }?;
        let line = text.split(|byte| matches!(byte, 0 | b'\n')).next().unwrap_or_default();
        Ok(String::from_utf8_lossy(line).split_whitespace().collect::<Vec<_>>().join(" "))
    }
}
