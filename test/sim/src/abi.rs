//! The types of the driver's interface, as `cuda.h` lays them out.

use std::ffi::{CStr, c_char, c_int, c_uint};

/// A `CUresult` other than success. Tests may inject any number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error(pub c_int);
pub type Result<T = ()> = std::result::Result<T, Error>;

macro_rules! errors {
    ($($name:ident = $code:literal, $text:literal;)*) => {
        #[allow(dead_code, reason = "some are only injected")]
        impl Error {
            $(pub const $name: Self = Self($code);)*

            /// The name and the description, each ending in a NUL.
            pub fn texts(self) -> Option<[&'static str; 2]> {
                match self.0 {
                    0 => Some(["CUDA_SUCCESS\0", "no error\0"]),
                    $($code => Some([concat!("CUDA_ERROR_", stringify!($name), "\0"), concat!($text, "\0")]),)*
                    _ => None,
                }
            }
        }
    };
}
errors! {
    INVALID_VALUE = 1, "invalid argument";
    OUT_OF_MEMORY = 2, "out of memory";
    NOT_INITIALIZED = 3, "initialization error";
    DEINITIALIZED = 4, "driver shutting down";
    STUB_LIBRARY = 34, "the driver is a stub library";
    NO_DEVICE = 100, "no device is detected";
    INVALID_DEVICE = 101, "invalid device ordinal";
    INVALID_IMAGE = 200, "device kernel image is invalid";
    INVALID_CONTEXT = 201, "invalid device context";
    MAP_FAILED = 205, "mapping of buffer object failed";
    ECC_UNCORRECTABLE = 214, "uncorrectable ECC error encountered";
    PEER_ACCESS_UNSUPPORTED = 217, "peer access is not supported between these two devices";
    INVALID_PTX = 218, "a PTX JIT compilation failed";
    UNSUPPORTED_PTX_VERSION = 222, "the PTX was compiled with an unsupported toolchain";
    OPERATING_SYSTEM = 304, "OS call failed or operation not supported on this OS";
    INVALID_HANDLE = 400, "invalid resource handle";
    NOT_FOUND = 500, "named symbol not found";
    NOT_READY = 600, "device not ready";
    ILLEGAL_ADDRESS = 700, "an illegal memory access was encountered";
    LAUNCH_OUT_OF_RESOURCES = 701, "too many resources requested for launch";
    PEER_ACCESS_ALREADY_ENABLED = 704, "peer access is already enabled";
    PEER_ACCESS_NOT_ENABLED = 705, "peer access has not been enabled";
    CONTEXT_IS_DESTROYED = 709, "context is destroyed";
    HOST_MEMORY_ALREADY_REGISTERED = 712, "part or all of the memory range is already mapped";
    HOST_MEMORY_NOT_REGISTERED = 713, "pointer does not correspond to a registered memory region";
    MISALIGNED_ADDRESS = 716, "misaligned address";
    LAUNCH_FAILED = 719, "unspecified launch failure";
    NOT_PERMITTED = 800, "operation not permitted";
    NOT_SUPPORTED = 801, "operation not supported";
    UNKNOWN = 999, "unknown error";
}

pub fn require(condition: bool, otherwise: Error) -> Result {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// Refuses an argument.
pub fn valid(condition: bool) -> Result {
    require(condition, Error::INVALID_VALUE)
}

/// A host or device address: they share one space.
pub type Address = u64;
/// A device, numbered among those that the process can see.
pub type Ordinal = c_int;

/// A context, stream, event, module or function. No number is used twice, so a dead one is recognised.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Handle(pub u64);

/// A pointer through which the caller takes a result. Only C makes these, and vouches for them.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    pub fn set(&self, value: T) -> Result {
        self.set_nth(0, value)
    }

    pub fn set_nth(&self, index: usize, value: T) -> Result {
        valid(!self.0.is_null())?;
        // SAFETY: cuda.h has the caller provide room for the result.
        unsafe { self.0.add(index).write_unaligned(value) };
        Ok(())
    }

    /// For results whose type depends on another argument.
    pub fn cast<U>(&self) -> Out<U> {
        Out(self.0.cast())
    }
}

/// A pointer through which the caller passes values. Only C makes these, and vouches for them.
#[repr(transparent)]
pub struct In<T>(*const T);

impl<T> In<T> {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub fn slice(&self, count: usize) -> Result<&[T]> {
        if count == 0 {
            return Ok(&[]);
        }
        valid(!self.is_null())?;
        // SAFETY: cuda.h has the caller provide that many values.
        Ok(unsafe { std::slice::from_raw_parts(self.0, count) })
    }

    pub fn get(&self) -> Result<&T> {
        Ok(&self.slice(1)?[0])
    }
}

impl In<c_char> {
    pub fn text(&self) -> Result<&str> {
        // SAFETY: the caller passes a C string.
        unsafe { CStr::from_ptr(self.get().map(|_| self.0)?) }.to_str().or(Err(Error::INVALID_VALUE))
    }
}

/// `CUmemLocation`, with which `CUmemAllocationProp` and `CUmemAccessDesc` below name a device.
#[repr(C)]
pub struct Location {
    pub kind: c_uint,
    pub device: Ordinal,
}

/// The start of `CUmemAllocationProp`.
#[repr(C)]
pub struct AllocationProperties {
    pub kind: c_uint,
    pub handle_types: c_uint,
    pub location: Location,
}

#[repr(C)]
pub struct AccessDescription {
    pub location: Location,
    pub flags: c_uint,
}
