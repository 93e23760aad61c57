//! Modules, functions and launches. A module's PTX only says which of the compiled kernels it has.

mod grid;

use crate::abi::{Error, Handle, In, Result, require, valid};
use crate::gpu::Gpu;
use crate::queue::Work;
use grid::Kernel;

pub const MAX_THREADS: u32 = 1024;
pub const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
pub const MAX_SHARED_BYTES: u32 = 48 << 10;
const MAX_PARAMETER_BYTES: usize = 4096;

pub struct Module {
    pub context: Handle,
    entries: Vec<(String, Handle)>,
}

pub struct Function {
    pub context: Handle,
    module: Handle,
    kernel: &'static Kernel,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
}

impl Shape {
    fn fits_the_hardware(&self) -> bool {
        let within = |sizes: [u32; 3], limits: [u32; 3]| (0..3).all(|i| (1..=limits[i]).contains(&sizes[i]));
        within(self.grid, MAX_GRID)
            && within(self.block, MAX_BLOCK)
            && self.block.iter().product::<u32>() <= MAX_THREADS
            && self.shared_bytes <= MAX_SHARED_BYTES
    }
}

#[repr(align(256))]
struct ParameterSpace([u8; MAX_PARAMETER_BYTES]);

pub struct Launch {
    kernel: &'static Kernel,
    shape: Shape,
    parameters: Box<ParameterSpace>,
}

fn entry_names(ptx: &str) -> impl Iterator<Item = &str> {
    let is_separator = |character: char| character == '(' || character.is_whitespace();
    ptx.split(".entry").skip(1).filter_map(move |rest| rest.trim_start().split(is_separator).next())
}

impl Gpu {
    pub fn load_module(&mut self, ptx: &str) -> Result<Handle> {
        let context = self.current()?;
        require(ptx.contains(".version"), Error::INVALID_IMAGE)?;
        let module = self.new_handle();
        let entries: Vec<_> = entry_names(ptx).map(|name| (name.to_owned(), self.new_handle())).collect();
        for (name, handle) in &entries {
            self.functions
                .extend(Kernel::named(name).map(|kernel| (*handle, Function { context, module, kernel })));
        }
        self.modules.insert(module, Module { context, entries });
        Ok(module)
    }

    pub fn unload_module(&mut self, module: Handle) -> Result {
        self.synchronize_context(self.live("module", &self.modules, module)?.context)?;
        self.modules.remove(&module);
        self.functions.retain(|_, function| function.module != module);
        Ok(())
    }

    pub fn function(&self, module: Handle, name: &str) -> Result<Handle> {
        let module = self.live("module", &self.modules, module)?;
        self.usable(module.context)?;
        let &(_, handle) = module.entries.iter().find(|(entry, _)| entry == name).ok_or(Error::NOT_FOUND)?;
        if !self.functions.contains_key(&handle) {
            crate::crash(format_args!(
                "{name} was not compiled for the host: `cargo check -p tempi-sim` says why"
            ));
        }
        Ok(handle)
    }

    pub fn launch(
        &mut self,
        function: Handle,
        shape: Shape,
        stream: Handle,
        arguments: In<In<u8>>,
    ) -> Result {
        let &Function { context, kernel, .. } = self.live("function", &self.functions, function)?;
        let stream = self.own_stream(stream)?;
        require(context == self.current()?, Error::INVALID_HANDLE)?;
        valid(shape.fits_the_hardware())?;
        let mut parameters = Box::new(ParameterSpace([0; MAX_PARAMETER_BYTES]));
        for (place, argument) in kernel.parameters().zip(arguments.slice(kernel.parameters().count())?) {
            let room = parameters.0.get_mut(place).ok_or(Error::INVALID_VALUE)?;
            room.copy_from_slice(argument.slice(room.len())?);
        }
        self.counters.launches += 1;
        self.enqueue(stream, Work::Launch(Launch { kernel, shape, parameters }));
        Ok(())
    }

    pub fn run_kernel(&mut self, context: Handle, launch: &Launch) {
        if let Err(fault) = grid::run(self, context, launch) {
            self.fault(context, fault.error, fault.message);
        }
    }
}
