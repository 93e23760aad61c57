//! The paced driver of `test/paced`, which moves no bytes and charges each call what it costs the host.

use libloading::os::unix::{Library, RTLD_LAZY};
use std::ffi::c_char;
use std::time::Duration;

/// The hooks of `tempi_paced.h`.
#[derive(Clone, Copy)]
pub struct Paced {
    count: unsafe extern "C" fn(*const c_char) -> u64,
    next_kernel_takes: extern "C" fn(u64),
    mark: extern "C" fn(),
}

impl Paced {
    /// `None` unless this process has loaded that driver.
    pub fn find() -> Option<Self> {
        // SAFETY: nothing is loaded, these are the hooks' signatures, and that driver can't be unloaded.
        unsafe {
            let driver = Library::open(Some("libcuda.so.1"), RTLD_LAZY | libc::RTLD_NOLOAD).ok()?;
            Some(Self {
                count: *driver.get(b"tempi_paced_count\0").ok()?,
                next_kernel_takes: *driver.get(b"tempi_paced_next_kernel_takes\0").ok()?,
                mark: *driver.get(b"tempi_paced_mark\0").ok()?,
            })
        }
    }

    /// The kernels launched and the events recorded so far.
    pub fn launches_and_events(self) -> [u64; 2] {
        // SAFETY: the names are C strings.
        [c"launches", c"events"].map(|name| unsafe { (self.count)(name.as_ptr()) })
    }

    pub fn next_kernel_takes(self, time: Duration) {
        (self.next_kernel_takes)(time.as_nanos() as u64);
    }

    /// Where a profiler cuts its counts.
    pub fn mark(self) {
        (self.mark)();
    }
}
