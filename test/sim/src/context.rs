//! Contexts, and each thread's stack of current ones.

use crate::abi::{Error, Handle, Ordinal, Result, require, valid};
use crate::gpu::Gpu;
use std::cell::RefCell;
use std::ffi::c_uint;
use std::mem::ManuallyDrop;

pub struct Context {
    pub device: Ordinal,
    /// Only a primary context counts its users. It keeps its handle through a reset.
    retained: Option<u32>,
    /// None between a reset and the next retain.
    life: Option<Life>,
}

/// What a reset ends.
pub struct Life {
    pub id: u64,
    pub legacy_stream: Handle,
    pub sticky_error: Option<Error>,
    /// The contexts whose memory this one's kernels may reach.
    pub peers: Vec<Handle>,
}

impl Context {
    pub fn is_active(&self) -> bool {
        self.life.is_some()
    }
}

thread_local! {
    // Never dropped, since exit handlers call the driver after the thread's destructors have run.
    static STACK: ManuallyDrop<RefCell<Vec<Handle>>> = const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

fn with_stack<T>(action: impl FnOnce(&mut Vec<Handle>) -> T) -> T {
    STACK.with(|stack| action(&mut stack.borrow_mut()))
}

pub fn top() -> Option<Handle> {
    with_stack(|stack| stack.last().copied())
}

pub fn pop() -> Result<Handle> {
    with_stack(Vec::pop).ok_or(Error::INVALID_CONTEXT)
}

impl Gpu {
    /// The state of a context that is active and has not faulted.
    pub fn usable(&self, context: Handle) -> Result<&Life> {
        let life = self.contexts.get(&context).and_then(|context| context.life.as_ref());
        let life = life.ok_or(Error::CONTEXT_IS_DESTROYED)?;
        life.sticky_error.map_or(Ok(life), Err)
    }

    fn life_mut(&mut self, context: Handle) -> Option<&mut Life> {
        self.contexts.get_mut(&context)?.life.as_mut()
    }

    /// The calling thread's context, which must be usable.
    pub fn current(&self) -> Result<Handle> {
        let context = top().ok_or(Error::INVALID_CONTEXT)?;
        self.usable(context).and(Ok(context))
    }

    pub fn current_device(&self) -> Result<Ordinal> {
        let context = self.contexts.get(&top().ok_or(Error::INVALID_CONTEXT)?);
        context
            .filter(|context| context.is_active())
            .map(|context| context.device)
            .ok_or(Error::CONTEXT_IS_DESTROYED)
    }

    pub fn context_id(&self, context: Handle) -> Result<u64> {
        Ok(self.usable(if context == Handle::default() { self.current()? } else { context })?.id)
    }

    /// Makes every later call in `context` fail, as a fault on the device does.
    pub fn fault(&mut self, context: Handle, error: Error, message: impl std::fmt::Display) {
        crate::report(message);
        self.counters.faults += 1;
        if let Some(life) = self.life_mut(context) {
            life.sticky_error = Some(error);
        }
    }

    pub fn push(&self, context: Handle) -> Result {
        self.live("context", &self.contexts, context).or(Err(Error::INVALID_VALUE))?;
        with_stack(|stack| stack.push(context));
        Ok(())
    }

    pub fn set_current(&self, context: Handle) -> Result {
        with_stack(Vec::pop);
        if context == Handle::default() { Ok(()) } else { self.push(context) }
    }

    fn add_context(&mut self, device: Ordinal, retained: Option<u32>) -> Handle {
        let handle = self.new_handle();
        self.contexts.insert(handle, Context { device, retained, life: None });
        handle
    }

    fn activate(&mut self, context: Handle) {
        let (id, legacy_stream) = (self.next_number(), self.add_legacy_stream(context));
        let life = Life { id, legacy_stream, sticky_error: None, peers: Vec::new() };
        self.contexts.entry(context).and_modify(|context| context.life = Some(life));
        self.counters.contexts += 1;
    }

    /// Ends everything that the context owns.
    fn deactivate(&mut self, context: Handle) {
        // A context that has faulted is torn down all the same.
        let _ = self.synchronize_context(context);
        self.streams.retain(|_, stream| stream.context != context);
        self.events.retain(|_, event| event.context != context);
        self.modules.retain(|_, module| module.context != context);
        self.functions.retain(|_, function| function.context != context);
        self.memory.remove_all_of(context);
        self.contexts.entry(context).and_modify(|context| context.life = None);
        for life in self.contexts.values_mut().filter_map(|other| other.life.as_mut()) {
            life.peers.retain(|&peer| peer != context);
        }
    }

    pub fn create_context(&mut self, device: Ordinal) -> Result<Handle> {
        let context = self.add_context(self.device(device)?, None);
        self.activate(context);
        self.push(context).and(Ok(context))
    }

    pub fn destroy_context(&mut self, context: Handle) -> Result {
        let found = self.live("context", &self.contexts, context).or(Err(Error::INVALID_VALUE))?;
        require(found.retained.is_none(), Error::INVALID_CONTEXT)?;
        self.deactivate(context);
        self.contexts.remove(&context);
        with_stack(|stack| stack.pop_if(|top| *top == context));
        Ok(())
    }

    fn primary(&mut self, device: Ordinal) -> Result<Handle> {
        self.device(device)?;
        let found =
            self.contexts.iter().find(|(_, context)| context.device == device && context.retained.is_some());
        Ok(found.map(|(&handle, _)| handle).unwrap_or_else(|| self.add_context(device, Some(0))))
    }

    /// Changes the number of a primary context's users, and returns it.
    fn add_users(&mut self, primary: Handle, change: i32) -> Result<u32> {
        let users = self.contexts.get_mut(&primary).and_then(|context| context.retained.as_mut());
        let users = users.ok_or(Error::INVALID_CONTEXT)?;
        *users = users.checked_add_signed(change).ok_or(Error::INVALID_CONTEXT)?;
        Ok(*users)
    }

    pub fn primary_is_active(&mut self, device: Ordinal) -> Result<bool> {
        self.primary(device).map(|context| self.contexts[&context].is_active())
    }

    pub fn retain_primary(&mut self, device: Ordinal) -> Result<Handle> {
        let context = self.primary(device)?;
        if !self.primary_is_active(device)? {
            self.activate(context);
        }
        self.add_users(context, 1).and(Ok(context))
    }

    pub fn release_primary(&mut self, device: Ordinal) -> Result {
        let context = self.primary(device)?;
        if self.add_users(context, -1)? == 0 { self.reset_primary(device) } else { Ok(()) }
    }

    pub fn reset_primary(&mut self, device: Ordinal) -> Result {
        self.primary(device).map(|context| self.deactivate(context))
    }

    fn current_peers(&mut self) -> Result<&mut Vec<Handle>> {
        Ok(&mut self.life_mut(self.current()?).ok_or(Error::CONTEXT_IS_DESTROYED)?.peers)
    }

    pub fn enable_peer_access(&mut self, peer: Handle, flags: c_uint) -> Result {
        valid(flags == 0)?;
        let peer_device = self.live("context", &self.contexts, peer)?.device;
        self.usable(peer)?;
        require(self.can_access_peer(self.current_device()?, peer_device)?, Error::PEER_ACCESS_UNSUPPORTED)?;
        let peers = self.current_peers()?;
        require(!peers.contains(&peer), Error::PEER_ACCESS_ALREADY_ENABLED)?;
        peers.push(peer);
        Ok(())
    }

    pub fn disable_peer_access(&mut self, peer: Handle) -> Result {
        let peers = self.current_peers()?;
        require(peers.contains(&peer), Error::PEER_ACCESS_NOT_ENABLED)?;
        peers.retain(|&other| other != peer);
        Ok(())
    }
}
