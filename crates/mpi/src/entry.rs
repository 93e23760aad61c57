//! Calling one of the library's functions, through a profiler if one follows us.
//!
//! Every argument of an MPI call is one machine word, and a C callee ignores words beyond those that it
//! declares. So one way of passing a call on serves them all, on any ABI.

use std::cell::Cell;
use std::ffi::CStr;
use std::ops::Deref;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::error::{Code, Error, Result};
use crate::prototype::Prototype;
use crate::symbols::{self, Scope};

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
    /// It has been resolved, and has no profiler.
    is_bare: AtomicBool,
    prototype: Prototype,
    scope: Scope,
}

impl Entry {
    /// `name` is `PMPI_X`, with a NUL.
    pub const fn new(name: &'static str) -> Self {
        Self::in_scope(name, Scope::Next)
    }

    pub(crate) const fn in_scope(name: &'static str, scope: Scope) -> Self {
        let [b'P', b'M', b'P', b'I', b'_', short @ .., 0] = name.as_bytes() else {
            panic!("not a call's name")
        };
        let (library, profiler) = (AtomicUsize::new(UNRESOLVED), AtomicUsize::new(ABSENT));
        Self {
            name,
            library,
            profiler,
            is_bare: AtomicBool::new(false),
            prototype: Prototype::of(short),
            scope,
        }
    }

    /// A call of our own, which no profiler sees.
    #[inline]
    pub const fn call(&'static self) -> Call {
        Call { entry: self, narrow: None, profiled: false }
    }

    /// Whether the library has the function.
    #[inline]
    pub fn exists(&self) -> bool {
        self.library() != ABSENT
    }

    #[inline(always)]
    pub(crate) fn address(&self) -> Result<usize> {
        #[cold]
        fn find(entry: &Entry) -> Result<usize> {
            Some(entry.library()).filter(|address| *address != ABSENT).ok_or_else(Error::unsupported)
        }
        match self.library.load(Acquire) {
            UNRESOLVED | ABSENT => find(self),
            address => Ok(address),
        }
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
        let find = |name: &str| self.scope.find(CStr::from_bytes_with_nul(name.as_bytes()).ok()?);
        // Extensions, and calls that a library had before the standard did, start with `MPIX_`.
        let extension = self.name.replacen("PMPI_", "PMPIX_", 1);
        let name = if find(self.name).is_some() { self.name } else { &extension };
        let profiled = find(&name[1..]);
        // A program makes its calls by the names that applications use.
        let bare = if self.scope == Scope::Next { find(name) } else { profiled };
        let library = bare.unwrap_or(ABSENT);
        if let Some(profiler) =
            profiled.filter(|at| bare.is_some_and(|bare| !symbols::in_same_object(*at, bare)))
        {
            self.profiler.store(profiler, Relaxed);
        }
        if bare.is_some() || symbols::library_is_loaded() {
            self.library.store(library, Release);
            self.is_bare.store(self.profiler.load(Relaxed) == ABSENT, Relaxed);
        }
        library
    }
}

/// The way onward for one call.
#[derive(Clone, Copy)]
pub struct Call {
    entry: &'static Entry,
    /// For a large-count call, its `int` form, which stands in where the library lacks it.
    narrow: Option<&'static Entry>,
    /// The call came by its `MPI_` name, so a profiler after us is owed it.
    profiled: bool,
}

impl Call {
    /// # Safety
    /// `narrow` must be the `int` form of `entry`.
    #[inline(always)]
    pub const unsafe fn new(entry: &'static Entry, narrow: Option<&'static Entry>, profiled: bool) -> Self {
        Self { entry, narrow, profiled }
    }

    /// The same call as one of our own, which no profiler sees.
    #[inline]
    pub fn own(&self) -> Self {
        Self { profiled: false, ..*self }
    }

    /// Another function in its place, which a profiler is owed if this one is.
    pub(crate) fn instead(&self, entry: &'static Entry) -> Self {
        Self { entry, narrow: None, profiled: self.profiled }
    }

    #[inline(always)]
    pub(crate) fn is(&self, prototype: Prototype) -> bool {
        self.entry.prototype == prototype
    }

    /// Panics unless the call takes these arguments.
    #[inline(always)]
    pub(crate) fn expect(&self, prototype: Prototype) {
        #[cold]
        fn refuse(name: &str, prototype: Prototype) -> ! {
            panic!("{name} was given the arguments of {prototype:?}")
        }
        if !self.is(prototype) {
            refuse(self.name(), prototype);
        }
    }

    /// Whether this is a profiler handing back, as `PMPI_X`, what we handed it. It says so only once.
    #[inline]
    pub fn returns_from_profiler(&self) -> bool {
        let returns = !self.profiled
            && self.entry.profiler.load(Relaxed) != ABSENT
            && std::ptr::eq(IN_PROFILER.get(), self.entry);
        if returns {
            IN_PROFILER.set(std::ptr::null());
        }
        returns
    }

    /// `MPI_X`.
    #[inline]
    pub fn name(&self) -> &'static str {
        &self.entry.name[1..self.entry.name.len() - 1]
    }

    #[inline]
    pub fn exists(&self) -> bool {
        self.entry.exists()
    }

    /// Whether it is a large-count call.
    #[inline]
    pub fn is_large(&self) -> bool {
        self.narrow.is_some()
    }

    /// Whether the library has the `int` form of this large-count call.
    #[inline]
    pub fn has_narrow_form(&self) -> bool {
        self.narrow.is_some_and(Entry::exists)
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

    /// # Safety
    /// The words must be arguments that the call takes.
    #[inline(always)]
    pub(crate) unsafe fn invoke(&self, words: impl AsRef<[usize]>) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe {
            match self.direct() {
                Some(library) => call(library, words.as_ref()).check(),
                None => self.invoke_by_detour({ words }.as_ref()),
            }
        }
    }

    /// Looks for the function, which we may otherwise never call by this name.
    #[inline]
    pub fn resolve(&self) {
        let _ = self.exists() || self.has_narrow_form();
    }

    /// Whether the function has been resolved, and has no profiler.
    #[inline(always)]
    pub fn goes_straight_on(&self) -> bool {
        let narrow = self.narrow.filter(|_| self.entry.library.load(Relaxed) == ABSENT);
        narrow.unwrap_or(self.entry).is_bare.load(Relaxed)
    }

    /// `None` if the function has yet to be found, is absent, or is owed to a profiler.
    #[inline(always)]
    pub(crate) fn direct(&self) -> Option<usize> {
        let entry = self.narrow.filter(|_| self.entry.library.load(Acquire) == ABSENT).unwrap_or(self.entry);
        let library = entry.library.load(Acquire);
        (library > ABSENT && !(self.profiled && entry.profiler.load(Relaxed) != ABSENT)).then_some(library)
    }

    #[inline(never)]
    unsafe fn invoke_by_detour(&self, words: &[usize]) -> Result<()> {
        let entry = self.narrow.filter(|_| !self.exists()).unwrap_or(self.entry);
        let (library, profiler) = (entry.address()?, entry.profiler.load(Relaxed));
        if profiler == ABSENT || !self.profiled {
            // SAFETY: as for `invoke`.
            return unsafe { call(library, words) }.check();
        }
        let outer = IN_PROFILER.replace(entry);
        // SAFETY: as for `invoke`.
        let code = unsafe { call(profiler, words) };
        IN_PROFILER.set(outer);
        code.check()
    }

    /// Hands on a call that we have no part in. It needs no ABI.
    ///
    /// # Safety
    /// The words must be the application's arguments to this call.
    #[inline(always)]
    pub unsafe fn bypass<const N: usize>(self, words: [usize; N]) -> Code {
        /// With no library or no ABI there are no error classes, but any code other than 0 is a failure.
        const FAILURE: Code = Code(-1);
        #[inline(never)]
        unsafe fn by_detour(call: Call, words: &[usize]) -> Code {
            // SAFETY: passed on to the caller.
            match unsafe { call.invoke_by_detour(words) } {
                Ok(()) => Code::SUCCESS,
                Err(Error::Raised(code)) => code,
                Err(_) => FAILURE,
            }
        }
        // SAFETY: passed on to the caller.
        unsafe {
            match self.direct() {
                Some(library) => call(library, &words),
                None => by_detour(self, &{ words }),
            }
        }
    }
}

#[inline(always)]
pub(crate) unsafe fn call(function: usize, arguments: &[usize]) -> Code {
    type W = usize;
    type Short = unsafe extern "C-unwind" fn(W, W, W, W, W, W, W) -> Code;
    type Long = unsafe extern "C-unwind" fn(W, W, W, W, W, W, W, W, W, W, W, W, W) -> Code;
    let words: [W; MOST_ARGUMENTS] = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    let [a, b, c, d, e, f, g, h, i, j, k, l, m] = words;
    // SAFETY: the caller answers for the arguments. For the rest, see the note on this module.
    unsafe {
        match arguments.len() {
            ..=7 => std::mem::transmute::<usize, Short>(function)(a, b, c, d, e, f, g),
            _ => std::mem::transmute::<usize, Long>(function)(a, b, c, d, e, f, g, h, i, j, k, l, m),
        }
    }
}

/// A call of the application's that we have taken up, with its arguments as they came.
pub struct Entered<'a> {
    call: &'a Call,
    words: &'a [usize],
}

impl Deref for Entered<'_> {
    type Target = Call;

    fn deref(&self) -> &Call {
        self.call
    }
}

impl<'a> Entered<'a> {
    /// # Safety
    /// The words must be the application's arguments to this call, which outlasts `'a`. There may be no more
    /// of them than it takes, if its prototype is one that a wrapper knows.
    #[inline(always)]
    pub unsafe fn new<const N: usize>(call: &'a Call, words: &'a [usize; N]) -> Self {
        const { assert!(N <= MOST_ARGUMENTS) };
        Self { call, words }
    }

    pub(crate) fn words(&self) -> &[usize] {
        self.words
    }

    /// Hands the call on unchanged.
    #[inline]
    pub fn forward(&self) -> Result<()> {
        // SAFETY: the words are the call's own.
        unsafe { self.call.invoke(self.words) }
    }

    /// Hands the call on with another word in each of these places.
    ///
    /// # Safety
    /// They must be arguments that the call takes.
    pub unsafe fn forward_with(&self, changes: &[(usize, usize)]) -> Result<()> {
        let mut words = smallvec::SmallVec::<[usize; MOST_ARGUMENTS]>::from_slice(self.words);
        changes.iter().for_each(|&(place, word)| words[place] = word);
        // SAFETY: passed on to the caller.
        unsafe { self.call.invoke(words) }
    }
}
