"""As much of CuPy as mpi4py's tests use, so that they can put device memory through the simulator."""

from types import SimpleNamespace
from typing import Any

import gpu
import numpy

__version__ = "13.4.0"

cuda = SimpleNamespace(get_current_stream=lambda: gpu, runtime=SimpleNamespace(is_hip=False))


def array(values: Any, dtype: Any) -> gpu.Array:
    if dtype in ("g", "G"):
        raise ValueError("a GPU has no long double")
    return gpu.array(asarray(values, dtype))


def asarray(values: Any, dtype: Any) -> Any:
    """Only ever assigned to an array, so it can stay on the host."""
    return numpy.asarray(values).astype(dtype)


def zeros(shape: Any, dtype: Any = float) -> gpu.Array:
    return array(numpy.zeros(shape), dtype)


def ones(shape: Any, dtype: Any = float) -> gpu.Array:
    return array(numpy.ones(shape), dtype)
