//! The C symbols. Each call is one row of [`export!`], which gives it both its names, the panic boundary
//! and the way onward to the library.

mod attached;
mod boundary;
mod collectives;
mod communicators;
mod ending;
mod extras;
mod files;
mod lifecycle;
mod messages;
mod packing;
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
/// in which a node with no GPU passes the call straight on. `seen`, if there is one, is the call's [`watch::Seen`].
macro_rules! export {
    ([$($name:ident $(= $value:expr)?),*] + c $arguments:tt on $comm:expr, $kind:ident $(unless $plain:expr)? => |$call:ident $(, $with:pat_param)?| $body:expr $(; $seen:expr)?) => {
        export!(@each [$($name ($($value)?)),*] { $arguments $comm, $kind ($($plain)?), $call ($($with)?) $body; ($($seen)?) } large);
    };
    ([$($name:ident $(= $value:expr)?),*] $arguments:tt on $comm:expr, $kind:ident $(unless $plain:expr)? => |$call:ident $(, $with:pat_param)?| $body:expr $(; $seen:expr)?) => {
        export!(@each [$($name ($($value)?)),*] { $arguments $comm, $kind ($($plain)?), $call ($($with)?) $body; ($($seen)?) } narrow);
    };
    ([$($name:ident $(= $value:expr)?),*] as "MPIX_" $arguments:tt on $comm:expr, $kind:ident $(unless $plain:expr)? => |$call:ident $(, $with:pat_param)?| $body:expr $(; $seen:expr)?) => {
        export!(@each [$($name ($($value)?)),*] { $arguments $comm, $kind ($($plain)?), $call ($($with)?) $body; ($($seen)?) } extension);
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
        { ($($argument:ident: $type:ty),*) $comm:expr, $kind:ident ($($plain:expr)?), $call:ident ($($with:pat_param)?) $body:expr; ($($seen:expr)?) }
    ) => {
        #[allow(clippy::too_many_arguments, clippy::useless_conversion, clippy::unnecessary_cast)]
        const _: () = {
            use $crate::exports::boundary::{self, Kind};
            #[allow(unused_imports)]
            use ::mpi::{Argument, Call, Code};

            #[allow(dead_code)]
            type Count = $count;

            #[allow(unused_variables)]
            fn handler($($argument: $type),*) -> ::mpi::Handler {
                $(let $argument = $argument.decode(::mpi::abi());)*
                $(let $with = $value;)?
                $comm.into()
            }

            #[inline(never)]
            #[allow(unused_variables)]
            fn handle($($argument: $type,)* profiled: bool) -> Code {
                let (call, words) = (&Call { entry: $entry, narrow: $narrow, profiled }, &[$($argument.word()),*]);
                let result = boundary::guard(Kind::$kind, #[inline(always)] || {
                    let abi = ::mpi::abi();
                    $(let $argument = $argument.decode(abi);)*
                    let $call = &boundary::Entered { call, words };
                    $(let $with = $value;)?
                    $body
                });
                result.map_or_else(|error| error.raise(call.name(), handler($($argument),*)), |()| Code::SUCCESS)
            }

            #[inline(always)]
            fn enter($($argument: $type,)* profiled: bool) -> Code {
                let call = Call { entry: $entry, narrow: $narrow, profiled };
                #[allow(unused_variables)]
                let needs_care = || (false $(|| boundary::Shown::needs_care($argument))*) && {
                    $(let $argument = $argument.decode(::mpi::abi());)*
                    true $(&& !$plain)?
                };
                if !boundary::admits(&call, Kind::$kind, needs_care) {
                    return boundary::bypass(call, [$($argument.word()),*]);
                }
                boundary::shelter(move || handle($($argument,)* profiled))
                    .unwrap_or_else(|| boundary::report_panic($entry, handler($($argument),*)))
            }

            #[cold]
            #[inline(never)]
            #[allow(unused_variables)]
            fn watched($($argument: $type,)* profiled: bool) -> Code {
                let see = || {
                    $(let $argument = $argument.decode(::mpi::abi());)*
                    $(let $with = $value;)?
                    None$(.or(Some($seen)))?.unwrap_or($crate::exports::watch::Seen::Nothing)
                };
                $crate::exports::watch::watch(&Call::own($entry), &see, &|| enter($($argument,)* profiled))
            }

            #[inline(always)]
            fn arrive($($argument: $type,)* profiled: bool) -> Code {
                match Kind::$kind != Kind::Lifecycle && ::formats::report::is_watching() {
                    true => watched($($argument,)* profiled),
                    false => enter($($argument,)* profiled),
                }
            }

            #[unsafe(export_name = concat!("MPI", $name))]
            extern "C-unwind" fn by_name($($argument: $type),*) -> Code {
                arrive($($argument,)* true)
            }

            #[unsafe(export_name = concat!("PMPI", $name))]
            extern "C-unwind" fn by_shifted_name($($argument: $type),*) -> Code {
                arrive($($argument,)* false)
            }
        };
    };
}
use export;
