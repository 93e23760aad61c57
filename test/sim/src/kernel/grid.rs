//! Runs the threads of a launch, one at a time. glue/glue.h declares the C++ side.
//!
//! A block's threads run one after another on one fiber. Only a thread that reaches a barrier keeps the
//! fiber for itself, and the rest go on with a new one. A fault abandons the fibers.

use super::Launch;
use crate::abi::{Address, Error, Handle};
use crate::gpu::Gpu;
use crate::memory::OpenWindows;
use corosensei::stack::{DefaultStack, Stack};
use corosensei::{Coroutine, CoroutineResult, Yielder};
use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char};
use std::ops::Range;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

const STACK_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
#[repr(C)]
struct Thread {
    thread: [u32; 3],
    block: [u32; 3],
    block_size: [u32; 3],
    grid_size: [u32; 3],
}

#[repr(C)]
pub struct Kernel {
    name: *const c_char,
    parameter_count: usize,
    sizes: *const usize,
    alignments: *const usize,
    run_thread: unsafe extern "C" fn(*const Thread, *const *const u8),
    next: Option<&'static Kernel>,
}
// SAFETY: a kernel's description never changes once the library is loaded.
unsafe impl Sync for Kernel {}

#[repr(C)]
struct Span {
    start: Address,
    bytes: u64,
}

impl From<Range<Address>> for Span {
    fn from(range: Range<Address>) -> Self {
        Self { start: range.start, bytes: range.end - range.start }
    }
}

#[repr(C)]
struct Runtime {
    check: extern "C" fn(Address, u64, bool) -> Span,
    misaligned: extern "C" fn(Address, u64),
    barrier: extern "C" fn(),
}

// The last two change unguarded statics, so only the holder of the driver's lock calls them.
unsafe extern "C" {
    safe fn simgpu_first_kernel() -> Option<&'static Kernel>;
    safe fn simgpu_begin_launch(runtime: &Runtime);
    safe fn simgpu_use_stack(stack: Span);
}

impl Kernel {
    pub fn named(name: &str) -> Option<&'static Self> {
        std::iter::successors(simgpu_first_kernel(), |kernel| kernel.next)
            .find(|kernel| kernel.name() == name)
    }

    fn name(&self) -> &str {
        // SAFETY: the glue gives a string literal.
        unsafe { CStr::from_ptr(self.name) }.to_str().unwrap_or_default()
    }

    /// Where each parameter lies in the parameter space.
    pub fn parameters(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.parameter_count).scan(0usize, |end, index| {
            // SAFETY: both arrays have an element for each parameter.
            let (size, alignment) = unsafe { (*self.sizes.add(index), *self.alignments.add(index)) };
            *end = end.next_multiple_of(alignment) + size;
            Some(*end - size..*end)
        })
    }
}

pub struct Fault {
    pub error: Error,
    pub message: String,
}

/// A fiber pauses at a barrier, or for good at a fault.
type Pause = Option<Box<Fault>>;

struct Fiber {
    coroutine: Coroutine<(), Pause, ()>,
    stack: Range<Address>,
}

impl Fiber {
    fn abandon(mut self) -> DefaultStack {
        // SAFETY: a paused fiber borrows nothing mutably, and at worst leaks the text of its fault.
        unsafe { self.coroutine.force_reset() };
        self.coroutine.into_stack()
    }
}

/// The launch that is running, as its fibers and the glue's callbacks see it.
struct Running<'a> {
    gpu: &'a Gpu,
    context: Handle,
    launch: &'a Launch,
    arguments: Vec<*const u8>,
    windows: RefCell<OpenWindows>,
    block: Cell<[u32; 3]>,
    next_thread: Cell<Option<[u32; 3]>>,
    yielder: Cell<*const Yielder<(), Pause>>,
}

/// Set while `run` holds the driver's lock.
static RUNNING: AtomicPtr<Running<'static>> = AtomicPtr::new(null_mut());

fn running<'a>() -> &'a Running<'a> {
    // SAFETY: only fibers call this, and they run within `run`, on its thread.
    unsafe { &*RUNNING.load(Relaxed).cast() }
}

/// The index after `index`, with x moving fastest.
fn successor([x, y, z]: [u32; 3], size: [u32; 3]) -> Option<[u32; 3]> {
    if x + 1 < size[0] {
        Some([x + 1, y, z])
    } else if y + 1 < size[1] {
        Some([0, y + 1, z])
    } else {
        (z + 1 < size[2]).then_some([0, 0, z + 1])
    }
}

impl Running<'_> {
    fn run_remaining_threads(&self, yielder: &Yielder<(), Pause>) {
        self.yielder.set(yielder);
        let shape = self.launch.shape;
        let mut at = Thread {
            thread: [0; 3],
            block: self.block.get(),
            block_size: shape.block,
            grid_size: shape.grid,
        };
        while let Some(thread) = self.next_thread.get() {
            self.next_thread.set(successor(thread, shape.block));
            at.thread = thread;
            // SAFETY: the arguments have the kernel's sizes and alignments, and its accesses are checked.
            unsafe { (self.launch.kernel.run_thread)(&at, self.arguments.as_ptr()) };
        }
    }

    fn pause(&self, reason: Pause) {
        let yielder = self.yielder.get();
        // SAFETY: each fiber stores its own yielder whenever it starts or resumes.
        unsafe { &*yielder }.suspend(reason);
        self.yielder.set(yielder);
    }

    fn fault(&self, error: Error, what: String) -> ! {
        let message = format!("kernel {}, block {:?}: {what}", self.launch.kernel.name(), self.block.get());
        self.pause(Some(Box::new(Fault { error, message })));
        unreachable!("a fiber that faulted is not resumed")
    }

    fn run_block(&self, block: [u32; 3], idle: &mut Vec<DefaultStack>) -> Result<(), Fault> {
        self.block.set(block);
        self.next_thread.set(Some([0; 3]));
        let mut at_barrier = std::collections::VecDeque::new();
        loop {
            let next =
                if self.next_thread.get().is_some() { Some(new_fiber(idle)) } else { at_barrier.pop_front() };
            let Some(mut fiber) = next else { return Ok(()) };
            simgpu_use_stack(fiber.stack.clone().into());
            match fiber.coroutine.resume(()) {
                CoroutineResult::Yield(Some(fault)) => {
                    idle.extend(at_barrier.into_iter().chain([fiber]).map(Fiber::abandon));
                    return Err(*fault);
                }
                CoroutineResult::Yield(None) => at_barrier.push_back(fiber),
                CoroutineResult::Return(()) => idle.push(fiber.coroutine.into_stack()),
            }
        }
    }
}

fn new_fiber(idle: &mut Vec<DefaultStack>) -> Fiber {
    let stack =
        idle.pop().unwrap_or_else(|| DefaultStack::new(STACK_BYTES).expect("room for a fiber's stack"));
    let range = stack.limit().get() as Address..stack.base().get() as Address;
    let coroutine = Coroutine::with_stack(stack, |yielder, ()| running().run_remaining_threads(yielder));
    Fiber { coroutine, stack: range }
}

extern "C" fn check(address: Address, bytes: u64, store: bool) -> Span {
    let running = running();
    let access = address..address.wrapping_add(bytes);
    let parameters = running.launch.parameters.0.as_ptr() as Address;
    let parameter_bytes = running.launch.kernel.parameters().last().map_or(0, |last| last.end as u64);
    if !store && parameters <= address && (address + 1..=parameters + parameter_bytes).contains(&access.end) {
        return Span { start: parameters, bytes: parameter_bytes };
    }
    let admitted =
        running.gpu.admit_kernel(running.context, access, store, &mut running.windows.borrow_mut());
    admitted.map(Span::from).unwrap_or_else(|problem| {
        let verb = if store { "store" } else { "load" };
        running
            .fault(Error::ILLEGAL_ADDRESS, format!("a {verb} of {bytes} bytes at {address:#x} is {problem}"))
    })
}

extern "C" fn misaligned(address: Address, alignment: u64) {
    running().fault(Error::MISALIGNED_ADDRESS, format!("{address:#x} is not aligned to {alignment} bytes"));
}

extern "C" fn barrier() {
    running().pause(None);
}

pub fn run(gpu: &Gpu, context: Handle, launch: &Launch) -> Result<(), Fault> {
    struct IdleStacks(Vec<DefaultStack>);
    // SAFETY: an idle stack is plain memory.
    unsafe impl Send for IdleStacks {}
    static IDLE: parking_lot::Mutex<IdleStacks> = parking_lot::Mutex::new(IdleStacks(Vec::new()));

    let running = Running {
        gpu,
        context,
        launch,
        arguments: launch.kernel.parameters().map(|place| launch.parameters.0[place].as_ptr()).collect(),
        windows: RefCell::default(),
        block: Cell::default(),
        next_thread: Cell::default(),
        yielder: Cell::new(null()),
    };
    RUNNING.store((&raw const running).cast_mut().cast(), Relaxed);
    simgpu_begin_launch(&Runtime { check, misaligned, barrier });
    let idle = &mut IDLE.lock().0;
    std::iter::successors(Some([0; 3]), |&block| successor(block, launch.shape.grid))
        .try_for_each(|block| running.run_block(block, idle))
}
