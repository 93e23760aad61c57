//! File accesses and views (MPI 4.1, chapter 14).

use std::ffi::c_int;

use smallvec::SmallVec;

use super::abi::File;
use super::{Argument, Call, Data, Datatype, Result, pmpi};

/// One read or write.
#[derive(Clone, Copy)]
pub struct Access {
    pub file: File,
    /// In elementary types. `None` for the calls that use a file pointer.
    pub offset: Option<i64>,
    pub data: Data,
    pub reads: bool,
}

impl Access {
    /// `last` is the status or the request, where the call has one.
    pub fn invoke(&self, call: &Call, last: impl Argument) -> Result<()> {
        self.data.fitted(call, |data| {
            let words = [self.file.word()].into_iter().chain(self.offset.map(Argument::word)).chain(data);
            call.invoke_slice(&words.chain([last.word()]).collect::<SmallVec<[usize; 6]>>())
        })
    }
}

pub struct View {
    /// The bytes of the elementary type.
    pub unit: u64,
    /// The file holds data as memory does.
    pub native: bool,
}

impl File {
    pub fn view(self) -> Result<View> {
        /// More than any ABI's `MPI_MAX_DATAREP_STRING`.
        const LONGEST_NAME: usize = 256;
        let (mut start, mut name) = (0i64, [0u8; LONGEST_NAME]);
        let (mut elementary, mut pattern) = (Datatype::default(), Datatype::default());
        pmpi!(File_get_view(self, &mut start, &mut elementary, &mut pattern, &mut name))?;
        let unit = elementary.size();
        elementary.release();
        pattern.release();
        Ok(View { unit: unit?.max(1) as u64, native: name[..7].eq_ignore_ascii_case(b"native\0") })
    }

    pub fn is_atomic(self) -> Result<bool> {
        let mut atomic: c_int = 0;
        pmpi!(File_get_atomicity(self, &mut atomic)).map(|()| atomic != 0)
    }
}
