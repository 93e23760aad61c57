#!/usr/bin/env python3
"""Runs mpi4py's own tests with the library preloaded, and fails if it makes any of them do worse.

Whatever does not pass is run again without the library and without CuPy, for comparison.
Needs mpi4py, NumPy and a CUDA driver, real or simulated.
"""

import argparse
import fnmatch
import json
import os
import re
import shlex
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent

# The first two spawn processes or open ports, which many installations of MPI can't do. The third fails
# or hangs at random on MPICH 4.0 alone.
UNRELIABLE = ["test_spawn", "test_dynproc", "test_util_sync"]
# One-sided calls refuse device memory unless the MPI itself takes it.
ONE_SIDED_ON_DEVICE = "test_msgspec.TestMessageRMA.testMessageCuPy"
# A test's outcome is the worst on any rank. Any change for the worse is a regression.
BADNESS = {"passed": 0, "skipped": 1, "absent": 1, "failed": 2}
# Stands for a job's exit status, once all its tests have ended.
EXIT = "the end of the job"


@dataclass
class Job:
    listed: list[str]
    outcomes: dict[str, str]
    succeeded: bool
    output: str


class Suite:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.deadline: float = time.monotonic() + options.budget
        with tarfile.open(options.source) as archive:
            for member in archive:
                if re.fullmatch(r"[^/]+/test/\w+\.py", member.name) and (file := archive.extractfile(member)):
                    (scratch / Path(member.name).name).write_bytes(file.read())

    def launch(self, modules: list[str], names: list[str], preloaded: bool) -> Job:
        options, folder = self.options, Path(tempfile.mkdtemp(dir=self.scratch))
        job = {
            "tests": str(self.scratch),
            "modules": modules,
            "names": names,
            "preloaded": preloaded,
            "cupy": options.cupy if preloaded else None,
            "device_only": options.device_only,
            "typecodes": options.typecodes,
            "timeout": options.timeout,
        }
        (folder / "job.json").write_text(json.dumps(job))
        preloads = [str(options.library.resolve())] * preloaded + options.also_preload
        seconds = max(1, round(self.deadline - time.monotonic()))
        rank = [
            "timeout",
            "--foreground",
            "--signal=KILL",
            str(seconds),
            "env",
            f"LD_PRELOAD={':'.join(preloads)}",
        ]
        command = ["timeout", "--kill-after=5", str(seconds + 5), *shlex.split(options.mpirun)]
        command += ["-n", str(options.ranks), *rank, sys.executable, "-B", str(HERE / "rank.py"), str(folder)]
        with open(folder / "output", "w") as output:
            status = subprocess.call(
                command, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        logs = [dict(map(str.split, log.read_text().splitlines())) for log in folder.glob("*.log")]
        ended = [name for name in names if sum(name in log for log in logs) == options.ranks]
        outcomes = {name: max((log[name] for log in logs), key=BADNESS.__getitem__) for name in ended}
        text = (folder / "output").read_text(errors="replace")
        if len(logs) < options.ranks and not self.out_of_time():
            sys.exit(f"the job did not start: {shlex.join(command)}\n{text}")
        listed = (folder / "0.list").read_text().split() if len(logs) == options.ranks else []
        return Job(listed, outcomes, status == 0, text)

    def out_of_time(self) -> bool:
        return time.monotonic() > self.deadline - 1

    def names(self) -> list[str]:
        everything = sorted(path.stem for path in self.scratch.glob("test_*.py"))
        modules: list[str] = []
        for pattern in self.options.modules:
            modules += fnmatch.filter(everything, pattern) or sys.exit(f"no module matches {pattern}")
        unwanted = self.options.unwanted + UNRELIABLE
        modules = [name for name in modules if not any(fnmatch.fnmatch(name, out) for out in unwanted)]
        names = self.launch(modules, [], preloaded=True).listed
        return [name for name in names if re.search(self.options.match, name) and name != ONE_SIDED_ON_DEVICE]

    def run(self, names: list[str], preloaded: bool) -> dict[str, tuple[str, str]]:
        """Each test's outcome and its job's output. After a failure, a new job takes up the rest."""
        results: dict[str, tuple[str, str]] = {}
        while names and not self.out_of_time():
            job = self.launch(sorted({name.split(".")[0] for name in names}), names, preloaded)
            results.update({name: (outcome, job.output) for name, outcome in job.outcomes.items()})
            names = names[len(job.outcomes) :]
            if not (job.succeeded or "failed" in job.outcomes.values() or self.out_of_time()):
                results[names.pop(0) if names else EXIT] = ("failed", job.output)
        return results

    def judge(self, names: list[str]) -> Counter[str]:
        ours = self.run(names, preloaded=True)
        doubtful = [name for name, (outcome, _) in ours.items() if outcome != "passed"]
        theirs = self.run(names if EXIT in ours else doubtful, preloaded=False)
        tally = Counter({"out of time": len(set(names) - set(ours))})
        for name, (outcome, output) in ours.items():
            alone = theirs.get(name, ("passed", ""))[0]
            if outcome == "skipped" and name not in theirs:
                tally["out of time"] += 1
            elif BADNESS[outcome] > BADNESS[alone]:
                tally["WORSE"] += 1
                before = alone if name in theirs or not self.out_of_time() else "not run"
                print(
                    f"WORSE: {name} {outcome}, but {before} without the library\n{output[-2500:]}", flush=True
                )
            else:
                tally[outcome if outcome == "passed" else f"{outcome} either way"] += 1
                if outcome == "failed":
                    print(f"fails either way: {name}", flush=True)
        return tally


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("source", type=Path, help="mpi4py's source package, of the version that is installed")
    add("modules", nargs="*", default=["*"], help="such as test_pack or 'test_p2p*'; all by default")
    add("--except", dest="unwanted", action="append", default=[], metavar="MODULE")
    add("--library", type=Path, default=HERE.parents[2] / "target/release/libtempi_rs.so")
    add("--also-preload", action="append", default=[], metavar="FILE", help="in both runs")
    add("--cupy", action="store_const", const="real", help="also test CuPy's arrays")
    add("--stand-in", dest="cupy", action="store_const", const="stand-in", help="or our imitation of them")
    add("--device-only", action="store_true", help="leave out host arrays where a test takes any kind")
    add("--typecodes", help="only these NumPy element types, such as bidD")
    add("--match", default="", metavar="REGEX", help="only the tests whose names match")
    add("--mpirun", default="mpirun", help="the launcher, with any options")
    add("--ranks", type=int, default=2)
    add("--jobs", type=int, default=max(1, len(os.sched_getaffinity(0)) // 2), help="to run at once")
    add("--timeout", type=int, default=300, help="seconds for one test")
    add("--budget", type=int, default=3600, help="seconds for them all; running out is a failure")
    options = parser.parse_intermixed_args()
    for file in options.source, options.library:
        if not file.is_file():
            parser.error(f"there is no file {file}")
    return options


def main() -> None:
    options = parse_arguments()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        suite = Suite(options, Path(scratch))
        names = suite.names()
        shares = [names[first :: options.jobs] for first in range(options.jobs)]
        tally = sum(pool.map(suite.judge, shares), Counter[str]())
    print(f"{len(names)} tests:", ", ".join(f"{count} {what}" for what, count in sorted(tally.items())))
    sys.exit(bool(tally["WORSE"] or tally["out of time"] or not tally["passed"]))


if __name__ == "__main__":
    main()
