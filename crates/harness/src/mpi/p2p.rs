//! Point-to-point calls.

use super::{Calls, Entry, HandleArray, Message, Mpi, int};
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

/// Makes a request for each transfer with `$call`, from place `$first` on.
macro_rules! post {
    ($self:expr, $call:ident, $transfers:expr, $first:expr) => {
        for (index, Transfer { message, peer, tag }) in ($first..).zip($transfers) {
            let ((data, count, datatype), world) = (message.parts(), $self.mpi.abi.comm_world);
            let request = $self.handles.at(index);
            // SAFETY: the message is inside its buffer, which outlives the request.
            unsafe {
                $self.calls.$call(data, count, datatype, *peer as c_int, *tag as c_int, world, request)
            }?;
        }
    };
}

/// The requests of an exchange: its receives, then its sends.
pub struct Requests<'a> {
    mpi: &'a Mpi,
    calls: &'a Calls,
    exchange: Exchange<'a>,
    handles: HandleArray,
}

impl<'a> Requests<'a> {
    pub fn new(mpi: &'a Mpi, exchange: Exchange<'a>) -> Self {
        let count = exchange.receives.len() + exchange.sends.len();
        let handles = HandleArray::new(&mpi.abi, std::iter::repeat_n(mpi.abi.request_null, count));
        Self { mpi, calls: &mpi.calls, exchange, handles }
    }

    pub fn through(self, entry: Entry) -> Self {
        Self { calls: self.mpi.calls(entry), ..self }
    }

    /// `Irecv`, then `before_sends`, `Isend` and `Waitall`.
    pub fn run(&mut self, before_sends: impl FnOnce() -> Result<()>) -> Result<()> {
        let Exchange { receives, sends } = &self.exchange;
        post!(self, MPI_Irecv, receives, 0);
        before_sends()?;
        post!(self, MPI_Isend, sends, receives.len());
        self.wait()
    }

    pub fn into_persistent(mut self) -> Result<Persistent<'a>> {
        let Exchange { receives, sends } = &self.exchange;
        post!(self, MPI_Recv_init, receives, 0);
        post!(self, MPI_Send_init, sends, receives.len());
        Ok(Persistent(self))
    }

    fn wait(&mut self) -> Result<()> {
        let (mpi, handles) = (self.mpi, &mut self.handles);
        // SAFETY: the array holds that many requests.
        unsafe { self.calls.MPI_Waitall(int(handles.len())?, handles.at(0), mpi.abi.statuses_ignore) }
    }
}

pub struct Persistent<'a>(Requests<'a>);

impl Persistent<'_> {
    /// `Startall`, then `Waitall`.
    pub fn run(&mut self) -> Result<()> {
        let Requests { calls, handles, .. } = &mut self.0;
        // SAFETY: the array holds that many inactive persistent requests.
        unsafe { calls.MPI_Startall(int(handles.len())?, handles.at(0)) }?;
        self.0.wait()
    }
}

impl Drop for Persistent<'_> {
    fn drop(&mut self) {
        let Requests { calls, handles, .. } = &mut self.0;
        for index in 0..handles.len() {
            // SAFETY: we made the request, and nothing else frees it.
            let _ = unsafe { calls.MPI_Request_free(handles.at(index)) };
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
