"""One rank of a job of compare.py, which describes it in FOLDER/job.json.

Lists mpi4py's tests, or runs some, logging each to FOLDER/RANK.log. The first failure ends the process,
since the other ranks may be waiting for this one.
"""

import faulthandler
import importlib
import json
import os
import sys
import unittest
from collections.abc import Iterator
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent


def load_arrays(job: dict[str, Any]) -> Any:
    """Imports the suite's module of array types, with the CuPy that the job asks for."""
    sys.path[:0] = [job["tests"], str(HERE.parent)]
    absent: dict[str, Any] = {"numba": None} if job["cupy"] else {"numba": None, "cupy": None}
    sys.modules.update(absent)
    if job["cupy"] == "stand-in":
        sys.path.insert(0, str(HERE / "stand_in"))
    # The suite leaves out the calls in which some CUDA-aware MPIs crash. We want those too.
    vars(importlib.import_module("mpiunittest"))["is_mpi_gpu"] = lambda *_: False
    arrays = importlib.import_module("arrayimpl")
    if job["cupy"] and arrays.cupy is None:
        sys.exit("CuPy can't be imported")
    if job["typecodes"]:
        for backend in arrays.ArrayBackends:
            backend.TypeMap = {
                code: kind for code, kind in backend.TypeMap.items() if code in job["typecodes"]
            }
    return arrays


def prove_preload(world: Any) -> None:
    """Brings the library's CUDA paths to life. Without the library, this crashes most MPIs."""
    gpu = importlib.import_module("gpu")
    into = gpu.array([0, 0])
    world.Sendrecv(gpu.array([1, 2]), world.rank, 0, into, world.rank, 0)
    assert list(into) == [1, 2]


def flatten(suite: Any) -> Iterator[unittest.TestCase]:
    for item in suite:
        yield from flatten(item) if isinstance(item, unittest.TestSuite) else [item]


def tests_of(module: str) -> dict[str, unittest.TestCase]:
    """A module that can't be imported counts as one test, which tries again and so fails."""
    try:
        suite = unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(module))
    except Exception:
        return {f"{module}.import": unittest.FunctionTestCase(lambda: importlib.import_module(module))}
    return {test.id(): test for test in flatten(suite)}


def choose_backends(backends: list[Any], test: str, device_only: bool) -> list[Any]:
    device = [backend for backend in backends if "cupy" in str(backend.backend)]
    # One-sided calls refuse device memory unless the MPI itself takes it.
    if test.startswith("test_rma"):
        return [backend for backend in backends if backend not in device]
    return device if device and device_only else backends


def outcome_of(test: unittest.TestCase) -> str:
    result = unittest.TestResult()
    result.failfast = True
    unittest.TestSuite([test]).run(result)
    for failed, trace in result.errors + result.failures:
        print(failed, trace, sep="\n", file=sys.stderr, flush=True)
    return "failed" if not result.wasSuccessful() else "skipped" if result.skipped else "passed"


def main(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_text())
    faulthandler.enable()
    faulthandler.dump_traceback_later(job["timeout"], exit=True)
    arrays = load_arrays(job)
    world, backends = arrays.MPI.COMM_WORLD, list(arrays.ArrayBackends)
    if job["preloaded"]:
        prove_preload(world)
    tests = {name: test for module in job["modules"] for name, test in tests_of(module).items()}
    (folder / f"{world.rank}.list").write_text("\n".join(tests))
    with open(folder / f"{world.rank}.log", "w", buffering=1) as log:
        # A missing log means that the job did not start, so no test may crash before all are there.
        world.Barrier()
        for name in job["names"]:
            faulthandler.dump_traceback_later(job["timeout"], exit=True)
            arrays.ArrayBackends[:] = choose_backends(backends, name, job["device_only"])
            # A test of CuPy may not exist in a run without it.
            outcome = outcome_of(tests[name]) if name in tests else "absent"
            print(name, outcome, file=log)
            if outcome == "failed":
                os._exit(1)
            # Keeps one test's wildcard receives from the next test's messages.
            world.Barrier()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
