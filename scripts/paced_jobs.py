"""Starts two ranks on the paced driver, for host-times and count-instructions."""

import argparse
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

ROOT = Path(__file__).resolve().parent.parent
# What each place is called, and the knobs that stand for it.
PLACES = {"on a node": [], "between nodes": ["TEMPI_NO_DIRECT=1"]}
TIME_LIMIT_SECONDS = 300


def fail(reason: str) -> NoReturn:
    sys.exit(f"{Path(sys.argv[0]).name}: {reason}")


def run(command: Sequence[str | Path]) -> str:
    """What the command prints. If it fails, so does this script."""
    words = [str(word) for word in command]
    as_root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    # NumPy's threads would only compete with the ranks.
    variables = os.environ | as_root | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=variables)
    if done.returncode:
        fail(f"this failed with status {done.returncode}: {shlex.join(words)}\n{done.stdout}{done.stderr}")
    return done.stdout


@dataclass(frozen=True)
class Cube:
    """Each rank's part of the grid."""

    side: int
    radius: int
    fields: int

    @staticmethod
    def parse(text: str) -> "Cube":
        numbers = [int(word) for word in text.split(",") if word.isdecimal()]
        if len(numbers) != 3 or text.count(",") != 2 or 0 in numbers:
            raise argparse.ArgumentTypeError("expected three positive numbers, as in 32,1,8")
        return Cube(*numbers)

    def __str__(self) -> str:
        return f"{self.side}^3, ghost width {self.radius}, {self.fields} field{'s' * (self.fields > 1)}"


class Jobs:
    @staticmethod
    def add_options(parser: argparse.ArgumentParser) -> None:
        parser.epilog = 'MPIRUN is the launch command, to which "-n RANKS PROGRAM..." is added.'
        parser.add_argument(
            "--build",
            type=Path,
            default=ROOT / "target/release",
            metavar="FOLDER",
            help="where tempi and the library are (default: target/release, from cargo build --release)",
        )
        parser.add_argument("--library", type=Path, metavar="FILE", help="another libtempi_rs.so to measure")

    def __init__(self, options: argparse.Namespace) -> None:
        self.tempi: Path = options.build.resolve() / "tempi"
        self.library: Path = (options.library or options.build / "libtempi_rs.so").resolve()
        for file in self.tempi, self.library:
            if not file.is_file():
                fail(f"there is no {file}: run cargo build --release")

    def preloaded(self, place: str) -> list[str]:
        return ["env", f"LD_PRELOAD={self.library}", *PLACES[place]]

    def halo(self, cube: Cube, mode: str, exchanges: int) -> list[str]:
        sizes = f"{cube.side} {cube.side} {cube.side} --radius {cube.radius} --quantities {cube.fields}"
        return [str(self.tempi), *f"bench-halo-exchange {exchanges} {sizes} --per-rank --mode {mode}".split()]

    @staticmethod
    def launch(first: list[str], second: list[str] | None = None) -> str:
        """Rank 1 runs `second`, if that differs."""
        ranks = ["-n", "1", *first, ":", "-n", "1", *second] if second else ["-n", "2", *first]
        limit = ["timeout", "--foreground", "--kill-after=10", str(TIME_LIMIT_SECONDS)]
        launcher = shlex.split(os.environ.get("MPIRUN", "mpirun"))
        return run([ROOT / "scripts/with-paced-gpu", *limit, *launcher, *ranks])
