//! The three binary interfaces of MPI: their constants, the widths of their handles, and their status layouts.

use std::ffi::{CStr, c_int, c_void};
use std::sync::OnceLock;

use crate::handle::Private;
pub use crate::handle::{Comm, Datatype, Errhandler, File, Group, Handle, Info, Message, Op, Request, Win};
use crate::symbols;

static ABI: OnceLock<Abi> = OnceLock::new();

/// The library's ABI, if one is loaded and we know it. Works before `MPI_Init`.
pub fn detect() -> Option<&'static Abi> {
    ABI.get().or_else(|| {
        let abi = Abi::new(Family::detect()?, symbols::data)?;
        Some(ABI.get_or_init(|| abi))
    })
}

/// For code that runs only after [`detect`] has succeeded, which is everything below the exports.
#[inline]
pub fn abi() -> &'static Abi {
    ABI.get().expect("exports check the ABI first")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    OpenMpi,
    /// MPICH and what shares its ABI: MVAPICH, Intel MPI, Cray MPICH.
    Mpich,
    /// The ABI of MPI 5.
    Standard,
}

impl Family {
    fn detect() -> Option<Self> {
        // MPICH's own ABI has this call too, and answers -1.
        let (mut major, mut minor) = (-1, -1);
        if let Some(address) = symbols::data(c"PMPI_Abi_get_version") {
            type GetVersion = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
            // SAFETY: this is the call's signature, and it may be made at any time.
            unsafe { std::mem::transmute::<usize, GetVersion>(address)(&mut major, &mut minor) };
        }
        match major {
            1 => Some(Self::Standard),
            2.. => None,
            _ if symbols::data(c"ompi_mpi_comm_world").is_some() => Some(Self::OpenMpi),
            // MPI_DUP_FN expands to this name, which makes it part of the ABI.
            _ => symbols::data(c"MPIR_Dup_fn").map(|_| Self::Mpich),
        }
    }

    /// `MPI_UNWEIGHTED`, but for MPICH, which keeps it in a variable.
    pub(crate) fn fixed_unweighted(self) -> Option<usize> {
        match self {
            Self::OpenMpi => Some(2),
            Self::Mpich => None,
            Self::Standard => Some(10),
        }
    }
}

macro_rules! nulls {
    ($($handle:ty: $null:ident),*) => {$(
        /// The null handle.
        impl Default for $handle {
            #[inline]
            fn default() -> Self {
                abi().$null
            }
        }
    )*};
}
nulls!(Comm: comm_null, Datatype: datatype_null, Info: info_null, Request: request_null);

/// Declares [`Abi`]. Columns are Open MPI, MPICH and the standard ABI; `mpi.h` has each name in capitals
/// after `MPI_`.
macro_rules! abi {
    (
        integers { $($integer:ident: $values:expr,)* }
        pointers { $($pointer:ident: $addresses:expr,)* }
        handles { $($handle:ident: $type:ident = ($symbol:literal, $mpich:literal, $standard:literal),)* }
    ) => {
        /// The constants of the MPI library in this process.
        #[derive(Debug)]
        pub struct Abi {
            pub family: Family,
            pub status: StatusLayout,
            $(pub $integer: c_int,)*
            $(pub $pointer: usize,)*
            $(pub $handle: $type,)*
        }

        impl Abi {
            /// `None` if one of Open MPI's predefined objects is missing.
            pub(crate) fn new(family: Family, find: impl Fn(&CStr) -> Option<usize>) -> Option<Self> {
                let column = family as usize;
                Some(Self {
                    family,
                    status: STATUS_LAYOUTS[column],
                    $($integer: $values[column],)*
                    $($pointer: $addresses[column],)*
                    $($handle: $type(match family {
                        Family::OpenMpi => find($symbol)?,
                        Family::Mpich => $mpich,
                        Family::Standard => $standard,
                    }),)*
                })
            }

            #[cfg(test)]
            pub fn constants(&self) -> Vec<(&'static str, usize)> {
                vec![
                    $((stringify!($integer), self.$integer as usize),)*
                    $((stringify!($pointer), self.$pointer),)*
                    $((stringify!($handle), self.$handle.0),)*
                ]
            }
        }
    };
}

abi! {
    integers {
        any_source: [-1, -2, -1],
        any_tag: [-1, -1, -2],
        proc_null: [-2, -1, -3],
        root: [-4, -3, -4],
        undefined: [-32766, -32766, -32766],
        thread_single: [0, 0, 0],
        thread_multiple: [3, 3, 4096],
        order_c: [0, 56, 12],
        order_fortran: [1, 57, 15],
        distribute_block: [0, 121, 17],
        distribute_cyclic: [1, 122, 18],
        distribute_none: [2, 123, 16],
        distribute_dflt_darg: [-1, -49767, 19],
        comm_type_shared: [0, 1, 221],
        cart: [1, 2, 211],
        graph: [2, 1, 212],
        dist_graph: [3, 3, 213],
        err_buffer: [1, 1, 1],
        err_count: [2, 2, 2],
        err_type: [3, 3, 3],
        err_arg: [13, 12, 13],
        err_request: [7, 19, 7],
        err_truncate: [15, 14, 15],
        err_other: [16, 15, 16],
        err_intern: [17, 16, 17],
        err_in_status: [18, 17, 19],
        err_pending: [19, 18, 18],
        err_no_mem: [39, 34, 39],
        err_unsupported_operation: [52, 44, 55],
        combiner_named: [0, 1, 101],
        combiner_dup: [1, 2, 102],
        combiner_contiguous: [2, 3, 103],
        combiner_vector: [3, 4, 104],
        combiner_hvector: [5, 6, 105],
        combiner_indexed: [6, 7, 106],
        combiner_hindexed: [8, 9, 107],
        combiner_indexed_block: [9, 10, 108],
        combiner_hindexed_block: [18, 19, 109],
        combiner_struct: [11, 12, 110],
        combiner_subarray: [12, 13, 111],
        combiner_darray: [13, 14, 112],
        combiner_resized: [17, 18, 116],
        combiner_f90_real: [14, 15, 113],
        combiner_f90_complex: [15, 16, 114],
        combiner_f90_integer: [16, 17, 115],
        max_error_string: [256, 512, 512],
    }
    pointers {
        status_ignore: [0, 1, 0],
        statuses_ignore: [0, 1, 0],
        in_place: [1, usize::MAX, 1],
    }
    handles {
        comm_world: Comm = (c"ompi_mpi_comm_world", 0x4400_0000, 0x101),
        comm_self: Comm = (c"ompi_mpi_comm_self", 0x4400_0001, 0x102),
        comm_null: Comm = (c"ompi_mpi_comm_null", 0x0400_0000, 0x100),
        request_null: Request = (c"ompi_request_null", 0x2c00_0000, 0x180),
        datatype_null: Datatype = (c"ompi_mpi_datatype_null", 0x0c00_0000, 0x200),
        info_null: Info = (c"ompi_mpi_info_null", 0x1c00_0000, 0x130),
        message_no_proc: Message = (c"ompi_message_no_proc", 0x6c00_0000, 0x129),
        errors_are_fatal: Errhandler = (c"ompi_mpi_errors_are_fatal", 0x5400_0000, 0x141),
        errors_return: Errhandler = (c"ompi_mpi_errors_return", 0x5400_0001, 0x143),
        byte: Datatype = (c"ompi_mpi_byte", 0x4c00_010d, 0x247),
        int: Datatype = (c"ompi_mpi_int", 0x4c00_0405, 0x209),
        float: Datatype = (c"ompi_mpi_float", 0x4c00_040a, 0x210),
        double: Datatype = (c"ompi_mpi_double", 0x4c00_080b, 0x214),
        no_op: Op = (c"ompi_mpi_op_no_op", 0x5800_000e, 0x3d),
        land: Op = (c"ompi_mpi_op_land", 0x5800_0005, 0x30),
        band: Op = (c"ompi_mpi_op_band", 0x5800_0006, 0x28),
        sum: Op = (c"ompi_mpi_op_sum", 0x5800_0003, 0x21),
        max: Op = (c"ompi_mpi_op_max", 0x5800_0001, 0x23),
    }
}

/// The size of `MPI_Status` and the places of its public fields, all counted in `int`s.
#[derive(Clone, Copy, Debug)]
pub struct StatusLayout {
    pub size: usize,
    pub source: usize,
    pub tag: usize,
    pub error: usize,
}

const STATUS_LAYOUTS: [StatusLayout; 3] = [
    StatusLayout { size: 6, source: 0, tag: 1, error: 2 },
    StatusLayout { size: 5, source: 2, tag: 3, error: 4 },
    StatusLayout { size: 8, source: 0, tag: 1, error: 2 },
];

impl Abi {
    pub(crate) fn unweighted(&self) -> usize {
        // SAFETY: MPICH's `mpi.h` declares it as a pointer.
        let variable = || symbols::data(c"MPI_UNWEIGHTED").map(|at| unsafe { *(at as *const usize) });
        self.family.fixed_unweighted().or_else(variable).unwrap_or(0)
    }

    /// Whether such a handle is an `int`, and not a pointer.
    #[inline]
    pub(crate) fn is_narrow<H: Handle>(&self) -> bool {
        self.family == Family::Mpich && !H::IS_ALWAYS_WIDE
    }

    /// Clears the undefined upper half of a handle that was passed as an `int`.
    #[inline]
    pub fn normalise<H: Handle>(&self, handle: H) -> H {
        if self.is_narrow::<H>() { H::from_bits(handle.bits() as u32 as usize, Private(())) } else { handle }
    }

    /// # Safety
    /// `array` must be a C array of more than `index` handles.
    #[inline]
    pub(crate) unsafe fn read<H: Handle>(&self, array: *const c_void, index: usize) -> H {
        // SAFETY: passed on to the caller.
        let bits = unsafe {
            match self.is_narrow::<H>() {
                true => array.cast::<u32>().add(index).read() as usize,
                false => array.cast::<usize>().add(index).read(),
            }
        };
        H::from_bits(bits, Private(()))
    }

    /// # Safety
    /// `array` must be a writable C array of more than `index` handles.
    #[inline]
    pub(crate) unsafe fn write<H: Handle>(&self, array: *mut c_void, index: usize, handle: H) {
        // SAFETY: passed on to the caller.
        unsafe {
            match self.is_narrow::<H>() {
                true => array.cast::<u32>().add(index).write(handle.bits() as u32),
                false => array.cast::<usize>().add(index).write(handle.bits()),
            }
        }
    }
}
