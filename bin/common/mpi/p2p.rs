//! Point-to-point calls.

use super::{Entry, HandleArray, Message, Mpi, int};
use anyhow::Result;
use std::ffi::c_int;

/// One send or receive of an exchange.
#[derive(Clone)]
pub struct Transfer<'a> {
    pub message: Message<'a>,
    pub peer: usize,
    pub tag: usize,
}

/// Receives and sends that are in flight together.
#[derive(Clone, Default)]
pub struct Exchange<'a> {
    pub receives: Vec<Transfer<'a>>,
    pub sends: Vec<Transfer<'a>>,
}

/// Makes a request for each transfer with `$call`, from place `$first` of `$requests` on.
macro_rules! post {
    ($mpi:expr, $call:ident, $transfers:expr, $requests:expr, $first:expr) => {
        for (index, Transfer { message, peer, tag }) in ($first..).zip($transfers) {
            let ((data, count, datatype), world) = (message.parts(), $mpi.abi.comm_world);
            let request = $requests.at(index);
            // SAFETY: the message is inside its buffer, which outlives the request.
            unsafe {
                $mpi.calls.$call(data, count, datatype, *peer as c_int, *tag as c_int, world, request)
            }?;
        }
    };
}

/// The requests of an exchange: its receives, then its sends.
pub struct Requests<'a> {
    mpi: &'a Mpi,
    exchange: Exchange<'a>,
    handles: HandleArray,
}

impl<'a> Requests<'a> {
    pub fn new(mpi: &'a Mpi, exchange: Exchange<'a>) -> Self {
        let count = exchange.receives.len() + exchange.sends.len();
        let handles = HandleArray::new(&mpi.abi, std::iter::repeat_n(mpi.abi.request_null, count));
        Self { mpi, exchange, handles }
    }

    /// `Irecv`, then `before_sends`, `Isend` and `Waitall`.
    pub fn run(&mut self, before_sends: impl FnOnce() -> Result<()>) -> Result<()> {
        let Exchange { receives, sends } = &self.exchange;
        post!(self.mpi, MPI_Irecv, receives, self.handles, 0);
        before_sends()?;
        post!(self.mpi, MPI_Isend, sends, self.handles, receives.len());
        self.wait()
    }

    pub fn into_persistent(mut self) -> Result<Persistent<'a>> {
        let Exchange { receives, sends } = &self.exchange;
        post!(self.mpi, MPI_Recv_init, receives, self.handles, 0);
        post!(self.mpi, MPI_Send_init, sends, self.handles, receives.len());
        Ok(Persistent(self))
    }

    fn wait(&mut self) -> Result<()> {
        let (mpi, handles) = (self.mpi, &mut self.handles);
        // SAFETY: the array holds that many requests.
        unsafe { mpi.calls.MPI_Waitall(int(handles.len())?, handles.at(0), mpi.abi.statuses_ignore) }
    }
}

pub struct Persistent<'a>(Requests<'a>);

impl Persistent<'_> {
    /// `Startall`, then `Waitall`.
    pub fn run(&mut self) -> Result<()> {
        let Requests { mpi, handles, .. } = &mut self.0;
        // SAFETY: the array holds that many inactive persistent requests.
        unsafe { mpi.calls.MPI_Startall(int(handles.len())?, handles.at(0)) }?;
        self.0.wait()
    }
}

impl Drop for Persistent<'_> {
    fn drop(&mut self) {
        let Requests { mpi, handles, .. } = &mut self.0;
        for index in 0..handles.len() {
            // SAFETY: we made the request, and nothing else frees it.
            let _ = unsafe { mpi.calls.MPI_Request_free(handles.at(index)) };
        }
    }
}

impl Mpi {
    #[inline]
    pub fn send(&self, entry: Entry, message: &Message, peer: usize) -> Result<()> {
        let (data, count, datatype) = message.parts();
        // SAFETY: the message is inside its buffer.
        unsafe { self.calls(entry).MPI_Send(data, count, datatype, peer as c_int, 0, self.abi.comm_world) }
    }

    #[inline]
    pub fn receive(&self, entry: Entry, message: &Message, peer: usize) -> Result<()> {
        let ((data, count, datatype), world) = (message.parts(), self.abi.comm_world);
        // SAFETY: the message is inside its buffer.
        unsafe {
            self.calls(entry).MPI_Recv(data, count, datatype, peer as c_int, 0, world, self.abi.status_ignore)
        }
    }

    pub fn requests<'a>(&'a self, exchange: Exchange<'a>) -> Requests<'a> {
        Requests::new(self, exchange)
    }
}
