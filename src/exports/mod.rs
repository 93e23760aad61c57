//! The C symbols. Each call is one row of [`export!`], which gives it both its names, the panic boundary
//! and the way onward to the library.

mod attached;
mod boundary;
mod collectives;
mod communicators;
mod datatypes;
mod ending;
mod extras;
mod faults;
mod files;
mod forwarded;
mod lifecycle;
mod messages;
mod packing;
mod polling;
mod queries;
mod requests;
mod tuning;
mod watch;
mod windows;

/// Exports calls that share a signature and a body.
///
/// ```text
/// export!([Send = Mode::Standard, Ssend = Mode::Synchronous] + c (buf: Address, count: Count, ...)
///     on comm, AnyCall => |call, mode| body; seen);
/// ```
///
/// Each name is exported after `MPI_` and, for Fortran bindings and profilers, after `PMPI_`. `+ c` adds the
/// large-count forms, in which the type `Count` is 64 bits wide. `as "MPIX_"` exports
/// the names that it had as an extension. The handle after `on` has the handler
/// for our errors, and what follows it is a [`boundary::Kind`]. After that, `unless` may name another case
/// in which a node with no GPU passes the call straight on. `first` is tried before anything else
/// while a run may be a replay, and says whether it has made the call. `seen`, if there is one, is the call's [`watch::Seen`].
///
/// A row vouches for its types, as an `extern` declaration does: they must be those of the C prototype.
macro_rules! export {
    ([$($name:ident $(= $value:expr)?),*] + c $arguments:tt on $comm:expr, $kind:ident $(unless $plain:expr)? $(, first $first:expr)? => |$call:ident $(, $with:pat_param)?| $body:expr $(; $seen:expr)?) => {
        export!(@each [$($name ($($value)?)),*] { $arguments $comm, $kind ($($plain)?) ($($first)?), $call ($($with)?) $body; ($($seen)?) } large);
    };
    ([$($name:ident $(= $value:expr)?),*] $arguments:tt on $comm:expr, $kind:ident $(unless $plain:expr)? $(, first $first:expr)? => |$call:ident $(, $with:pat_param)?| $body:expr $(; $seen:expr)?) => {
        export!(@each [$($name ($($value)?)),*] { $arguments $comm, $kind ($($plain)?) ($($first)?), $call ($($with)?) $body; ($($seen)?) } narrow);
    };
    ([$($name:ident $(= $value:expr)?),*] as "MPIX_" $arguments:tt on $comm:expr, $kind:ident $(unless $plain:expr)? $(, first $first:expr)? => |$call:ident $(, $with:pat_param)?| $body:expr $(; $seen:expr)?) => {
        export!(@each [$($name ($($value)?)),*] { $arguments $comm, $kind ($($plain)?) ($($first)?), $call ($($with)?) $body; ($($seen)?) } extension);
    };
    (@each [$($name:ident $value:tt),*] $row:tt $forms:ident) => {$(
        const _: () = {
            static NARROW: ::mpi::Entry = ::mpi::Entry::new(concat!("PMPI_", stringify!($name), "\0"));
            export!(@forms $forms $name $value $row);
        };
    )*};
    (@forms narrow $name:ident $value:tt $row:tt) => {
        export!(@form concat!("_", stringify!($name)), std::ffi::c_int, &NARROW, None, $value $row);
    };
    (@forms extension $name:ident $value:tt $row:tt) => {
        export!(@form concat!("X_", stringify!($name)), std::ffi::c_int, &NARROW, None, $value $row);
    };
    (@forms large $name:ident $value:tt $row:tt) => {
        export!(@forms narrow $name $value $row);
        static LARGE: ::mpi::Entry = ::mpi::Entry::new(concat!("PMPI_", stringify!($name), "_c\0"));
        export!(@form concat!("_", stringify!($name), "_c"), i64, &LARGE, Some(&NARROW), $value $row);
    };
    (@form $name:expr, $count:ty, $entry:expr, $narrow:expr, ($($value:expr)?)
        { ($($argument:ident: $type:ty),*) $comm:expr, $kind:ident ($($plain:expr)?) ($($first:expr)?), $call:ident ($($with:pat_param)?) $body:expr; ($($seen:expr)?) }
    ) => {
        #[allow(clippy::too_many_arguments, clippy::useless_conversion, clippy::unnecessary_cast)]
        const _: () = {
            use $crate::exports::boundary::{self, Kind};
            #[allow(unused_imports)]
            use ::mpi::{Argument, Call, Code, Entered, FromWord};

            #[allow(dead_code)]
            type Count = $count;

            #[inline(always)]
            fn onward(profiled: bool) -> Call {
                // SAFETY: the two entries are made from one name.
                unsafe { Call::new($entry, $narrow, profiled) }
            }

            #[allow(unused_variables)]
            fn handler($($argument: usize),*) -> ::mpi::Handler {
                export!(@typed $($argument: $type),*);
                $(let $argument = $argument.decode(::mpi::abi());)*
                let $call = &onward(false);
                $(let $with = $value;)?
                $comm.into()
            }

            #[inline(never)]
            #[allow(unused_variables)]
            fn handle($($argument: usize,)* profiled: bool) -> Code {
                let (call, words) = (&onward(profiled), &[$($argument),*]);
                let result = boundary::guard(Kind::$kind, #[inline(always)] || {
                    let abi = ::mpi::abi();
                    export!(@typed $($argument: $type),*);
                    $(let $argument = $argument.decode(abi);)*
                    // SAFETY: the words are the application's.
                    let $call = &unsafe { Entered::new(call, words) };
                    $(let $with = $value;)?
                    $body
                });
                result.map_or_else(|error| error.raise(call.name(), handler($($argument),*)), |()| Code::SUCCESS)
            }

            #[inline(always)]
            fn enter($($argument: usize,)* profiled: bool) -> Code {
                let call = onward(profiled);
                #[allow(unused_variables)]
                let needs_care = || {
                    export!(@typed $($argument: $type),*);
                    (false $(|| boundary::Shown::needs_care($argument))*) && {
                        $(let $argument = $argument.decode(::mpi::abi());)*
                        true $(&& !$plain)?
                    }
                };
                if !boundary::admits(&call, Kind::$kind, needs_care) {
                    // SAFETY: the words are the application's.
                    return unsafe { call.bypass([$($argument),*]) };
                }
                boundary::shelter(move || handle($($argument,)* profiled))
                    .unwrap_or_else(|| boundary::report_panic($entry, handler($($argument),*)))
            }

            #[cold]
            #[inline(never)]
            #[allow(unused_variables)]
            fn watched($($argument: usize,)* profiled: bool) -> Code {
                let (call, run) = (&onward(false), move || enter($($argument,)* profiled));
                export!(@typed $($argument: $type),*);
                let see = || {
                    $(let $argument = $argument.decode(::mpi::abi());)*
                    let $call = call;
                    $(let $with = $value;)?
                    None$(.or(Some($seen)))?.unwrap_or($crate::exports::watch::Seen::Nothing)
                };
                $crate::exports::watch::watch(call, &see, &run)
            }

            #[inline(never)]
            #[allow(unused_variables)]
            extern "C-unwind" fn replayed($($argument: usize),*) -> Code {
                let is_done = boundary::shelter(#[inline(always)] move || {
                    let abi = ::mpi::abi();
                    export!(@typed $($argument: $type),*);
                    $(let $argument = $argument.decode(abi);)*
                    $(let $with = $value;)?
                    false $(|| $first)?
                });
                match is_done {
                    Some(true) => Code::SUCCESS,
                    Some(false) => enter($($argument,)* true),
                    None => boundary::report_panic($entry, handler($($argument),*)),
                }
            }

            #[inline(always)]
            fn arrive($($argument: usize,)* profiled: bool) -> Code {
                if !stringify!($($first)?).is_empty() && ::engine::p2p::is_replaying() && onward(profiled).goes_straight_on() {
                    replayed($($argument),*)
                } else if Kind::$kind != Kind::Lifecycle && ::formats::report::is_watching() {
                    watched($($argument,)* profiled)
                } else {
                    enter($($argument,)* profiled)
                }
            }

            #[unsafe(export_name = concat!("MPI", $name))]
            extern "C-unwind" fn by_name($($argument: usize),*) -> Code {
                arrive($($argument,)* true)
            }

            #[unsafe(export_name = concat!("PMPI", $name))]
            extern "C-unwind" fn by_shifted_name($($argument: usize),*) -> Code {
                arrive($($argument,)* false)
            }
        };
    };
    (@typed $($argument:ident: $type:ty),*) => {$(
        // SAFETY: the word is the application's, and the row gives its type.
        let $argument: $type = unsafe { FromWord::from_word(&$argument) };
    )*};
}
use export;
