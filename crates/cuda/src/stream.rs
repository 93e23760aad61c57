//! Our streams, and markers: events that follow the legacy default stream's work so far.

use std::sync::Arc;

use parking_lot::Mutex;

use super::context::Context;
use super::driver::*;
use super::error::Result;
use super::loaded::cuda;

/// What work on a stream of ours follows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// What the legacy default stream has by then, which costs nothing. Its later work waits in turn, so this
    /// is for work that ends before the application's call does.
    AfterDefaultStream,
    /// Nothing. It has the highest priority, so it runs beside the application's kernels.
    AtOnce,
}

pub struct Stream {
    pub context: Arc<Context>,
    pub handle: CUstream,
}

impl Stream {
    /// The context must be current, here and in the other methods.
    pub fn new(context: &Arc<Context>, order: Order) -> Result<Self> {
        let (mut handle, mut least, mut greatest) = (CUstream::default(), 0, 0);
        // SAFETY: these only write their results.
        unsafe {
            match order {
                Order::AfterDefaultStream => cuda().cuStreamCreate(&mut handle, CU_STREAM_DEFAULT)?,
                Order::AtOnce => {
                    cuda().cuCtxGetStreamPriorityRange(&mut least, &mut greatest)?;
                    cuda().cuStreamCreateWithPriority(&mut handle, CU_STREAM_NON_BLOCKING, greatest)?;
                }
            }
        }
        Ok(Self { context: context.clone(), handle })
    }

    pub fn is_idle(&self) -> Result<bool> {
        // SAFETY: the stream is ours.
        is_ready("cuStreamQuery", unsafe { (cuda().cuStreamQuery)(self.handle) })
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is ours.
        Ok(unsafe { cuda().cuStreamSynchronize(self.handle) }?)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the stream is ours, and the driver lets its work end first.
        self.context.release(|| unsafe { cuda().cuStreamDestroy_v2(self.handle) });
    }
}

fn is_ready(call: &'static str, status: Status) -> Result<bool> {
    Ok(status != CUDA_ERROR_NOT_READY && cuda().check(call, status).map(|()| true)?)
}

/// The stream on which one context's markers are recorded, and the events that are free.
pub struct MarkerStream {
    stream: Stream,
    spare: Mutex<Vec<CUevent>>,
}

pub struct Marker {
    home: Arc<MarkerStream>,
    event: CUevent,
}

impl MarkerStream {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        Ok(Self { stream: Stream::new(context, Order::AfterDefaultStream)?, spare: Mutex::default() })
    }

    /// The context must be current.
    pub fn record(self: &Arc<Self>) -> Result<Marker> {
        let (spare, mut event) = (self.spare.lock().pop(), CUevent::default());
        match spare {
            Some(spare) => event = spare,
            // SAFETY: only writes `event`.
            None => unsafe { cuda().cuEventCreate(&mut event, CU_EVENT_DISABLE_TIMING) }?,
        }
        let marker = Marker { home: self.clone(), event };
        // SAFETY: the event and the stream are ours.
        unsafe { cuda().cuEventRecord(event, self.stream.handle) }?;
        Ok(marker)
    }
}

impl Drop for MarkerStream {
    fn drop(&mut self) {
        // SAFETY: the events are ours, and no marker is left.
        let destroy = |event: &CUevent| unsafe { cuda().cuEventDestroy_v2(*event) };
        self.stream.context.release(|| self.spare.get_mut().iter().try_for_each(destroy));
    }
}

impl Marker {
    pub fn is_reached(&self) -> Result<bool> {
        let _entered = self.home.stream.context.enter()?;
        // SAFETY: the event is ours, and its context is alive.
        is_ready("cuEventQuery", unsafe { (cuda().cuEventQuery)(self.event) })
    }

    pub fn wait(&self) -> Result<()> {
        let _entered = self.home.stream.context.enter()?;
        // SAFETY: as in `is_reached`.
        Ok(unsafe { cuda().cuEventSynchronize(self.event) }?)
    }
}

impl Drop for Marker {
    fn drop(&mut self) {
        self.home.spare.lock().push(self.event);
    }
}
