//! File accesses and views (MPI 4.1, chapter 14).

use std::ffi::c_int;

use smallvec::SmallVec;

use crate::argument::Argument;
use crate::datatype::Data;
use crate::entry::Call;
use crate::error::Result;
use crate::handle::{Address, Datatype, File};
use crate::prototype::Prototype;
use crate::status::{Last, Statuses};
use crate::table::PMPI;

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
    pub fn invoke<L: Last>(&self, call: &Call, last: L) -> Result<()> {
        call.expect(if self.offset.is_some() { Prototype::FileAt } else { Prototype::File }(L::ENDING));
        self.data.fitted(call, |data| {
            let words = [self.file.word()].into_iter().chain(self.offset.map(Argument::word)).chain(data);
            // SAFETY: the prototype has been checked.
            unsafe { call.invoke(words.chain([last.last_word()]).collect::<SmallVec<[usize; 6]>>()) }
        })
    }
}

/// Makes `call`, which ends a split collective.
pub fn end(call: &Call, file: File, buffer: Address, status: Statuses) -> Result<()> {
    call.expect(Prototype::FileEnd);
    // SAFETY: the prototype has been checked.
    unsafe { call.invoke([file.word(), buffer.word(), status.word()]) }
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
        // SAFETY: there is room for the name.
        unsafe {
            PMPI.File_get_view(self, &mut start, &mut elementary, &mut pattern, name.as_mut_ptr().cast())
        }?;
        let unit = elementary.size();
        elementary.release();
        pattern.release();
        Ok(View { unit: unit?.max(1) as u64, native: name[..7].eq_ignore_ascii_case(b"native\0") })
    }

    pub fn is_atomic(self) -> Result<bool> {
        let mut atomic: c_int = 0;
        PMPI.File_get_atomicity(self, &mut atomic).map(|()| atomic != 0)
    }
}
