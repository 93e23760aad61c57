//! Borrowing one of the application's contexts, which it may reset or destroy at any time.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::sync::OnceLock;

use parking_lot::Mutex;

use super::attributes::buffer_id;
use super::driver::{CUcontext, DevicePointer};
use super::error::{Error, Result};
use super::loaded::cuda;

/// Our reference to a device's primary context.
pub struct Retained(c_int);

impl Drop for Retained {
    fn drop(&mut self) {
        // SAFETY: balances the retain that made `self`.
        let _ = unsafe { cuda().cuDevicePrimaryCtxRelease_v2(self.0) };
    }
}

pub fn current() -> Result<CUcontext> {
    let mut context = CUcontext::default();
    // SAFETY: only writes `context`.
    unsafe { cuda().cuCtxGetCurrent(&mut context) }?;
    Ok(context)
}

/// The owner's context. For memory that has none: the caller's, if that is on the right device, so that
/// we follow its default stream, and otherwise the device's primary one.
pub fn choose(owner: CUcontext, ordinal: c_int) -> Result<(CUcontext, Option<Retained>)> {
    if owner != CUcontext::default() {
        return Ok((owner, None));
    }
    let (mut context, mut device, mut current_device) = (current()?, 0, 0);
    // SAFETY: these only write their results.
    unsafe {
        cuda().cuDeviceGet(&mut device, ordinal)?;
        if context != CUcontext::default()
            && cuda().cuCtxGetDevice(&mut current_device).is_ok()
            && current_device == device
        {
            return Ok((context, None));
        }
        cuda().cuDevicePrimaryCtxRetain(&mut context, device)?;
    }
    Ok((context, Some(Retained(device))))
}

/// Keeps a context current on this thread, and puts back the application's on drop.
pub struct Entered {
    pushed: bool,
}

impl Entered {
    fn new(handle: CUcontext) -> Result<Self> {
        let pushed = current()? != handle;
        if pushed {
            // SAFETY: callers have just seen live memory of this context.
            unsafe { cuda().cuCtxPushCurrent_v2(handle) }?;
        }
        Ok(Self { pushed })
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: balances the push.
        let pop = || unsafe { cuda().cuCtxPopCurrent_v2(&mut CUcontext::default()) };
        if self.pushed {
            let _ = pop().or_else(|_| pop());
        }
    }
}

/// The devices whose memory the application has shown us. It outlives their contexts.
static USED: Mutex<BTreeSet<c_int>> = Mutex::new(BTreeSet::new());

pub fn was_used(device: c_int) -> bool {
    USED.lock().contains(&device)
}

/// One life of a context. A reset keeps the handle but destroys our streams, modules and memory, so a
/// small allocation serves as a witness: while it is there, so are they.
pub struct Context {
    pub handle: CUcontext,
    witness: DevicePointer,
    witness_id: u64,
    retained: OnceLock<Retained>,
}

/// Tells apart the contexts that we have something in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct GpuId(usize);

impl Context {
    #[inline]
    pub fn id(&self) -> GpuId {
        GpuId(std::ptr::from_ref(self).addr())
    }

    pub fn new(handle: CUcontext) -> Result<Self> {
        let (_entered, mut device, mut witness) = (Entered::new(handle)?, 0, 0);
        // SAFETY: these only write their results.
        unsafe {
            cuda().cuCtxGetDevice(&mut device)?;
            cuda().cuMemAlloc_v2(&mut witness, 1)?;
        }
        USED.lock().insert(device);
        let witness_id = buffer_id(cuda(), witness).inspect_err(|_| {
            // SAFETY: allocated just above.
            let _ = unsafe { cuda().cuMemFree_v2(witness) };
        })?;
        Ok(Self { handle, witness, witness_id, retained: OnceLock::new() })
    }

    /// Holds on to a reference for as long as we have anything in the context. One is enough.
    pub fn keep(&self, retained: Option<Retained>) {
        if let Some(retained) = retained {
            let _ = self.retained.set(retained);
        }
    }

    pub fn is_alive(&self) -> Result<bool> {
        Ok(buffer_id(cuda(), self.witness)? == self.witness_id)
    }

    pub fn enter(&self) -> Result<Entered> {
        if self.is_alive()? { Entered::new(self.handle) } else { Err(Error::ContextLost) }
    }

    /// Runs `release`, unless what it would release died with the context.
    pub fn release<E>(&self, release: impl FnOnce() -> std::result::Result<(), E>) {
        if let Ok(_entered) = self.enter() {
            let _ = release();
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the witness is ours, and this is its last use.
        self.release(|| unsafe { cuda().cuMemFree_v2(self.witness) });
    }
}
