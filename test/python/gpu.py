"""Arrays in device memory, over libcuda.so.1: the real driver or the simulator."""

import ctypes
from collections.abc import Callable, Iterator
from typing import Any

import numpy

_driver = ctypes.CDLL("libcuda.so.1")
_context = ctypes.c_void_p()
_device = 0

_DLPACK_CUDA = 2
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _call(name: str, *arguments: Any) -> None:
    words = (ctypes.c_size_t(word) if isinstance(word, int) else word for word in arguments)
    if status := getattr(_driver, name)(*words):
        raise RuntimeError(f"{name} failed with status {status}")


def start(rank: int = 0) -> None:
    """Makes a device's primary context current on this thread. Ranks take the devices in turn."""
    global _device
    if not _context:
        devices = ctypes.c_int()
        _call("cuInit", 0)
        _call("cuDeviceGetCount", ctypes.byref(devices))
        _device = rank % devices.value
        _call("cuDevicePrimaryCtxRetain", ctypes.byref(_context), _device)
    _call("cuCtxSetCurrent", _context)


def synchronize() -> None:
    start()
    _call("cuStreamSynchronize", 0)


def is_paced() -> bool:
    """Whether the driver is the paced one, which moves no bytes."""
    return hasattr(_driver, "tempi_paced_count")


def pinned(doubles: int) -> Any:
    """A NumPy array that kernels reach at the same address. It is never freed."""
    start()
    address, device_map = ctypes.c_size_t(), 2
    _call("cuMemHostAlloc", ctypes.byref(address), 8 * doubles, device_map)
    return numpy.ctypeslib.as_array((ctypes.c_double * doubles).from_address(address.value))


def kernel(ptx: bytes, name: str) -> Any:
    start()
    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    _call("cuModuleLoadData", ctypes.byref(module), ptx)
    _call("cuModuleGetFunction", ctypes.byref(function), module, name.encode())
    return function


def launcher(function: Any, blocks: int, threads: int, table: "Array") -> Callable[[], None]:
    """Launches a kernel whose one parameter is the address of `table`, and waits for it."""
    parameters = ctypes.pointer(ctypes.pointer(ctypes.c_size_t(table.address)))
    launch, wait = _driver.cuLaunchKernel, _driver.cuStreamSynchronize

    def run() -> None:
        if launch(function, blocks, 1, 1, threads, 1, 1, 0, None, parameters, None) or wait(None):
            raise RuntimeError(f"the kernel failed on the table at {table.address:#x}")

    return run


class _Allocation:
    def __init__(self, size: int) -> None:
        start()
        address = ctypes.c_size_t()
        self.size = max(size, 1)
        _call("cuMemAlloc_v2", ctypes.byref(address), self.size)
        self.address = address.value
        self.__array_interface__ = {"shape": (self.size,), "typestr": "|u1", "data": (self.address, False)}

    # The default keeps the driver within reach while the interpreter shuts down.
    def __del__(self, driver: ctypes.CDLL = _driver) -> None:
        driver.cuMemFree_v2(ctypes.c_size_t(self.address))

    def read(self) -> Any:
        start()
        image = numpy.empty(self.size, numpy.uint8)
        _call("cuMemcpyDtoH_v2", image.ctypes.data, self.address, self.size)
        return image

    def write(self, image: Any) -> None:
        start()
        _call("cuMemcpyHtoD_v2", self.address, image.ctypes.data, self.size)


class Array:
    """A view of device memory. Reading or writing elements copies the whole allocation."""

    def __init__(self, memory: _Allocation, outline: Any) -> None:
        self._memory = memory
        # A NumPy array at the device address, for its shape arithmetic. Its elements are never touched.
        self._outline = outline
        self.dtype, self.shape = outline.dtype, outline.shape
        self.size, self.itemsize = outline.size, outline.itemsize
        self.address = outline.ctypes.data

    def _within(self, image: Any) -> Any:
        offset = self._outline.ctypes.data - self._memory.address if self.size else 0
        return numpy.ndarray(self.shape, self.dtype, image, offset, self._outline.strides)

    def get(self) -> Any:
        return self._within(self._memory.read())

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return numpy.asarray(self.get(), dtype)

    def __len__(self) -> int:
        return len(self._outline)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.get())

    def __eq__(self, other: object) -> Any:
        return self.get() == numpy.asarray(other)

    def __getitem__(self, index: Any) -> Any:
        outline = self._outline[(*numpy.index_exp[index], ...)]
        return Array(self._memory, outline) if outline.ndim else self.get()[index]

    def __setitem__(self, index: Any, values: Any) -> None:
        image = self._memory.read()
        self._within(image)[index] = numpy.asarray(values)
        self._memory.write(image)

    def fill(self, value: Any) -> None:
        self[...] = value

    def ravel(self) -> "Array":
        assert self._outline.flags.c_contiguous
        return Array(self._memory, self._outline.ravel())

    @property
    def T(self) -> "Array":
        return Array(self._memory, self._outline.T)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {**self._outline.__array_interface__, "version": 2}

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, _device

    def __dlpack__(self, stream: Any = None, max_version: Any = None, **_: Any) -> Any:
        """NumPy's capsule, with the device changed. That field follows any header and the data pointer."""
        capsule = self._outline.__dlpack__(max_version=max_version)
        name, offset = (b"dltensor_versioned", 40) if max_version else (b"dltensor", 8)
        device = (ctypes.c_int32 * 2).from_address(_capsule_pointer(capsule, name) + offset)
        device[:] = list(self.__dlpack_device__())
        return capsule


def array(values: Any, dtype: Any = None) -> Array:
    """A copy of `values` on the device, in the same order."""
    host = numpy.array(values, dtype)
    memory = _Allocation(host.nbytes)
    if host.size:
        memory.write(host)
    return Array(memory, numpy.ndarray(host.shape, host.dtype, numpy.asarray(memory), 0, host.strides))
