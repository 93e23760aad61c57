//! Calling one of the library's functions, through a profiler if one follows us.
//!
//! Every argument of an MPI call is one machine word, and a C callee ignores words beyond those that it
//! declares. So no call needs a type of its own, on any ABI.

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::abi::{Comm, Datatype, Errhandler, File, Group, Handle, Info, Message, Op, Request, Win};
use super::{Abi, Address, Code, Error, Rank, Result, symbols};

const UNRESOLVED: usize = 0;
const ABSENT: usize = 1;
/// As many as `MPI_Rget_accumulate` takes.
const MOST_ARGUMENTS: usize = 13;

thread_local! {
    /// The call that this thread has handed to a profiler, which will hand it back under its `PMPI_` name.
    static IN_PROFILER: Cell<*const Entry> = const { Cell::new(std::ptr::null()) };
}

/// One function of the library, resolved at first use.
pub struct Entry {
    /// `PMPI_X`, with a NUL.
    name: &'static str,
    library: AtomicUsize,
    profiler: AtomicUsize,
}

impl Entry {
    pub const fn new(name: &'static str) -> Self {
        Self { name, library: AtomicUsize::new(UNRESOLVED), profiler: AtomicUsize::new(ABSENT) }
    }

    #[inline]
    fn library(&self) -> usize {
        match self.library.load(Acquire) {
            UNRESOLVED => self.resolve(),
            address => address,
        }
    }

    #[cold]
    fn resolve(&self) -> usize {
        let find = |name: &str| CStr::from_bytes_with_nul(name.as_bytes()).ok().and_then(symbols::next);
        // Extensions, and calls that a library had before the standard did, start with `MPIX_`.
        let extension = self.name.replacen("PMPI_", "PMPIX_", 1);
        let name = if find(self.name).is_some() { self.name } else { &extension };
        let (bare, profiled) = (find(name), find(&name[1..]));
        let library = bare.unwrap_or(ABSENT);
        if let Some(profiler) =
            profiled.filter(|at| bare.is_some_and(|bare| !symbols::in_same_object(*at, bare)))
        {
            self.profiler.store(profiler, Relaxed);
        }
        if bare.is_some() || symbols::library_is_loaded() {
            self.library.store(library, Release);
        }
        library
    }

    /// Whether a call of `PMPI_X` is the profiler handing back what we handed it.
    #[inline]
    pub fn returns_from_profiler(&self) -> bool {
        let returns = self.profiler.load(Relaxed) != ABSENT && std::ptr::eq(IN_PROFILER.get(), self);
        if returns {
            IN_PROFILER.set(std::ptr::null());
        }
        returns
    }
}

/// The way onward for one call.
#[derive(Clone, Copy)]
pub struct Call {
    pub entry: &'static Entry,
    /// For a large-count call, its `int` form, which stands in where the library lacks it.
    pub narrow: Option<&'static Entry>,
    /// The call came by its `MPI_` name, so a profiler after us is owed it.
    pub profiled: bool,
}

impl Call {
    pub const fn own(entry: &'static Entry) -> Self {
        Self { entry, narrow: None, profiled: false }
    }

    /// `MPI_X`.
    #[inline]
    pub fn name(&self) -> &'static str {
        &self.entry.name[1..self.entry.name.len() - 1]
    }

    #[inline]
    pub fn exists(&self) -> bool {
        self.entry.library() != ABSENT
    }

    /// Whether the library has the `int` form of this large-count call.
    #[inline]
    pub fn has_narrow_form(&self) -> bool {
        self.narrow.is_some_and(|narrow| narrow.library() != ABSENT)
    }

    /// Whether a profiler after us is owed the call.
    #[inline]
    pub fn has_profiler(&self) -> bool {
        self.profiled && self.exists() && self.entry.profiler.load(Relaxed) != ABSENT
    }

    /// Whether counts will reach the library as `MPI_Count`.
    #[inline]
    pub fn takes_large_counts(&self) -> bool {
        self.narrow.is_some() && self.exists()
    }

    #[inline(always)]
    pub fn invoke<const N: usize>(&self, arguments: [usize; N]) -> Result<()> {
        self.invoke_slice(&arguments)
    }

    #[inline(always)]
    pub fn invoke_slice(&self, arguments: &[usize]) -> Result<()> {
        self.invoke_directly(arguments).map_or_else(|| self.invoke_by_detour(arguments), Code::check)
    }

    /// `None` if the function has yet to be found, is absent, or is owed to a profiler.
    #[inline(always)]
    pub fn invoke_directly(&self, arguments: &[usize]) -> Option<Code> {
        let entry = self.narrow.filter(|_| self.entry.library.load(Acquire) == ABSENT).unwrap_or(self.entry);
        let library = entry.library.load(Acquire);
        let direct = library > ABSENT && !(self.profiled && entry.profiler.load(Relaxed) != ABSENT);
        if direct { Some(call(library, arguments)) } else { None }
    }

    #[inline(never)]
    fn invoke_by_detour(&self, arguments: &[usize]) -> Result<()> {
        let entry = self.narrow.filter(|_| !self.exists()).unwrap_or(self.entry);
        let library = entry.library();
        if library == ABSENT {
            return Err(Error::unsupported());
        }
        let profiler = entry.profiler.load(Relaxed);
        if profiler == ABSENT || !self.profiled {
            return call(library, arguments).check();
        }
        let outer = IN_PROFILER.replace(entry);
        let code = call(profiler, arguments);
        IN_PROFILER.set(outer);
        code.check()
    }
}

#[inline(always)]
fn call(function: usize, arguments: &[usize]) -> Code {
    type W = usize;
    type Short = unsafe extern "C-unwind" fn(W, W, W, W, W, W, W) -> Code;
    type Long = unsafe extern "C-unwind" fn(W, W, W, W, W, W, W, W, W, W, W, W, W) -> Code;
    let words: [W; MOST_ARGUMENTS] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    let [a, b, c, d, e, f, g, h, i, j, k, l, m] = words;
    // SAFETY: see the notes on this module and on `mpi`.
    unsafe {
        match arguments.len() {
            ..=7 => std::mem::transmute::<usize, Short>(function)(a, b, c, d, e, f, g),
            _ => std::mem::transmute::<usize, Long>(function)(a, b, c, d, e, f, g, h, i, j, k, l, m),
        }
    }
}

/// Calls `PMPI_X` for ourselves: `pmpi!(X(arguments))`. `pmpi!(X)` is the [`Call`] alone.
#[macro_export]
macro_rules! pmpi {
    ($name:ident) => {{
        static ENTRY: $crate::Entry = $crate::Entry::new(concat!("PMPI_", stringify!($name), "\0"));
        $crate::Call::own(&ENTRY)
    }};
    ($name:ident($($argument:expr),*)) => {
        $crate::pmpi!($name).invoke([$($crate::Argument::word($argument)),*])
    };
}

/// What can be passed to or from MPI in one word.
pub trait Argument: Sized {
    fn word(self) -> usize;

    /// Makes a value that came from C comparable.
    #[inline]
    fn decode(self, _: &Abi) -> Self {
        self
    }
}

macro_rules! arguments {
    (handles: $($handle:ty),*; $($type:ty: |$value:ident| $word:expr;)*) => {
        $(impl Argument for $type {
            #[inline]
            fn word(self) -> usize {
                let $value = self;
                $word as usize
            }
        })*
        $(impl Argument for $handle {
            #[inline]
            fn word(self) -> usize {
                self.0
            }
            #[inline]
            fn decode(self, abi: &Abi) -> Self {
                abi.normalise(self)
            }
        })*
    };
}
arguments! {
    handles: Comm, Datatype, Errhandler, Group, Info, Message, Op, Request, Win;
    c_int: |value| value;
    i64: |value| value;
    usize: |value| value;
    Address: |value| value.0;
    Rank: |value| value.0;
    File: |value| value.0;
}

/// A handle written through one of these is right on every ABI if it was narrow before: the machine is
/// little-endian.
impl<T: ?Sized> Argument for &mut T {
    #[inline]
    fn word(self) -> usize {
        std::ptr::from_mut(self).expose_provenance()
    }
}

impl<T: ?Sized> Argument for &T {
    #[inline]
    fn word(self) -> usize {
        std::ptr::from_ref(self).expose_provenance()
    }
}

/// A pointer from the application to one value, which may be null by mistake. The library gets a null one
/// as it is, and reports it.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Clone for Out<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Out<T> {}

impl<T> Argument for Out<T> {
    #[inline]
    fn word(self) -> usize {
        self.0 as usize
    }
}

impl<T> Out<T> {
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }
}

impl<T: Copy + Into<i64>> Out<T> {
    /// Writes element `index` of an array, or with 0 the one value.
    pub fn set_at(self, index: usize, value: T) {
        if !self.is_null() {
            // SAFETY: only the exports make an `Out`, from a pointer that MPI's rules make valid.
            unsafe { self.0.add(index).write(value) }
        }
    }

    pub fn set(self, value: T) {
        self.set_at(0, value);
    }

    #[inline]
    pub fn get_at(self, index: usize) -> Option<T> {
        // SAFETY: as in `set_at`.
        (!self.is_null()).then(|| unsafe { self.0.add(index).read() })
    }

    #[inline]
    pub fn get(self) -> Option<T> {
        self.get_at(0)
    }
}

macro_rules! handle_pointers {
    ($($handle:ty),*) => {$(
        impl Out<$handle> {
            pub fn load(self) -> Option<$handle> {
                // SAFETY: only the exports make an `Out`, from a pointer that MPI's rules make valid.
                (!self.is_null()).then(|| unsafe { super::abi().read(self.0.cast(), 0) })
            }
        }
    )*};
}
handle_pointers!(Comm, Datatype, Message, Request);

impl<H: Handle> Out<H> {
    pub fn store(self, handle: H) {
        if !self.is_null() {
            // SAFETY: as in `load`.
            unsafe { super::abi().write(self.0.cast(), 0, handle) }
        }
    }
}
