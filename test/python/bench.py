"""Times, through mpi4py, an 8-byte host message, a halo exchange or packing, and prints CSV."""

import argparse
import importlib
import itertools
import statistics
import struct
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy
from mpi4py import MPI

world = MPI.COMM_WORLD

WAYS = [numpy.array(way) for way in itertools.product((-1, 0, 1), repeat=3) if any(way)]
# Of the fused kernel.
THREADS, CHUNK_CELLS = 256, 1024


def report(name: str, seconds: list[float], right: bool, status: str = "ok") -> None:
    slowest, right = max(world.allgather(statistics.median(seconds))), all(world.allgather(right))
    if world.rank == 0:
        print(f"{name},mpi4py,{world.size},{1e6 * slowest:.3f},{len(seconds)},{status if right else 'wrong'}")
    if not right:
        sys.exit(1)


def pingpong(name: str, samples: int) -> None:
    if world.size != 2:
        sys.exit("a ping-pong needs two ranks")
    peer, batch, seconds = 1 - world.rank, 100, []
    out, into = bytearray([world.rank + 1] * 8), bytearray(8)
    both: list[tuple[Any, bytearray]] = [(world.Send, out), (world.Recv, into)]
    turns = (both if world.rank == 0 else both[::-1]) * batch
    for _ in range(samples):
        start = MPI.Wtime()
        for call, buffer in turns:
            call(buffer, peer)
        seconds.append((MPI.Wtime() - start) / len(turns))
    report(name, seconds, into == bytes([peer + 1] * 8))


def numbered(grid: MPI.Cartcomm, side: int, radius: int, quantity: int) -> Any:
    """A rank's cells, ghosts included, each numbered by its place in the periodic grid."""
    own = numpy.arange(-radius, side + radius)
    z, y, x = numpy.ix_(*((at * side + own) % (ranks * side) for at, ranks in zip(grid.coords, grid.dims)))
    return x + 4096.0 * (y + 4096.0 * (z + 4096.0 * quantity))


def box(side: int, radius: int, toward: Any, ghosts: bool) -> tuple[list[int], list[int]]:
    """The sizes and starts of one side of a cube: its own outermost cells, or the ghosts beyond them."""
    sizes = [radius if step else side for step in toward]
    return sizes, [(side if step > 0 else radius) + ghosts * radius * step for step in toward]


def region(side: int, radius: int, toward: Any, ghosts: bool) -> MPI.Datatype:
    return MPI.DOUBLE.Create_subarray([side + 2 * radius] * 3, *box(side, radius, toward, ghosts)).Commit()


class Halo:
    """A rank's fields, on the host if `gpu` is None. Messages are numbered by direction, then by quantity."""

    def __init__(self, gpu: Any, samples: int, side: int, radius: int, quantities: int) -> None:
        self.gpu, self.samples, self.side, self.radius = gpu, samples, side, radius
        self.grid = grid = world.Create_cart(MPI.Compute_dims(world.size, 3), [True] * 3)
        self.whole = [numbered(grid, side, radius, quantity) for quantity in range(quantities)]
        inner = (slice(radius, -radius),) * 3
        self.blank = [numpy.pad(cells[inner], radius, constant_values=-1) for cells in self.whole]
        self.fields = [(gpu or numpy).array(cells) for cells in self.blank]
        self.targets = [grid.Get_cart_rank(list(grid.coords + way)) for way in WAYS]
        self.sources = [grid.Get_cart_rank(list(grid.coords - way)) for way in WAYS]

    def time(self, name: str, exchange: Callable[[], object], expected: list[Any]) -> None:
        for field, cells in zip(self.fields, self.blank):
            field[...] = cells
        seconds = []
        for _ in range(self.samples + 1):
            self.grid.Barrier()
            start = MPI.Wtime()
            exchange()
            seconds.append(MPI.Wtime() - start)
        name = f"{name}-{self.side}-r{self.radius}-q{len(self.fields)}"
        if self.gpu and self.gpu.is_paced():
            report(name, seconds[1:], True, "host-share")
        else:
            report(name, seconds[1:], all((got == due).all() for got, due in zip(self.fields, expected)))

    def with_datatypes(self, name: str, to_nobody: bool = False) -> None:
        """Calls to MPI.PROC_NULL take the binding's own time, and little else."""
        # Converted once, or each call would time our arrays' protocol.
        buffers = [MPI.buffer(field) for field in self.fields]
        calls = []
        for post, peers, ghosts in (
            (self.grid.Irecv, self.sources, True),
            (self.grid.Isend, self.targets, False),
        ):
            types = [region(self.side, self.radius, -way if ghosts else way, ghosts) for way in WAYS]
            for tag, ((datatype, peer), buffer) in enumerate(itertools.product(zip(types, peers), buffers)):
                calls.append((post, [buffer, 1, datatype], MPI.PROC_NULL if to_nobody else peer, tag))
        self.time(
            name,
            lambda: MPI.Request.Waitall([post(message, peer, tag) for post, message, peer, tag in calls]),
            self.blank if to_nobody else self.whole,
        )

    def by_hand(self, name: str, kernel: Any, fields_per_message: int) -> None:
        """One launch into pinned memory, its messages, and one launch out."""
        pack, sends = self.packed(kernel, self.targets, fields_per_message, ghosts=False)
        unpack, receives = self.packed(kernel, self.sources, fields_per_message, ghosts=True)
        send, receive = self.grid.Isend, self.grid.Irecv

        def exchange() -> None:
            requests = [receive(message, peer, tag) for message, peer, tag in receives]
            pack()
            MPI.Request.Waitall(requests + [send(message, peer, tag) for message, peer, tag in sends])
            unpack()

        self.time(name, exchange, self.whole)

    def packed(self, kernel: Any, peers: list[int], fields_per_message: int, ghosts: bool) -> tuple[Any, Any]:
        """The launch that fills or empties a pinned buffer, and the messages that carry that buffer."""
        edge = self.side + 2 * self.radius
        wire = self.gpu.pinned(len(self.fields) * (edge**3 - self.side**3))
        chunks, messages = [], []
        for way, peer in zip(WAYS, peers):
            (depth, height, width), (z, y, x) = box(self.side, self.radius, -way if ghosts else way, ghosts)
            cells = depth * height * width
            for index, field in enumerate(self.fields):
                if index % fields_per_message == 0:
                    count = fields_per_message * cells
                    messages.append(([MPI.buffer(wire[:count]), count, MPI.DOUBLE], peer, len(messages)))
                spread = struct.pack("QII", field.address + 8 * ((z * edge + y) * edge + x), edge, edge)
                dense = struct.pack("QII", wire.ctypes.data, width, height)
                for first in range(0, cells, CHUNK_CELLS):
                    share = struct.pack("4I", first, min(cells, first + CHUNK_CELLS), width, height)
                    chunks.append((dense + spread if ghosts else spread + dense) + share)
                wire = wire[cells:]
        table = self.gpu.array(numpy.frombuffer(b"".join(chunks), numpy.uint8))
        return self.gpu.launcher(kernel, len(chunks), THREADS, table), messages


def pack(samples: int, side: int, radius: int) -> None:
    cells = numpy.arange((side + 2.0 * radius) ** 3).reshape([side + 2 * radius] * 3)
    face, expected = (
        region(side, radius, (0, 0, -1), False),
        cells[radius:-radius, radius:-radius, radius : 2 * radius],
    )
    packed, seconds = numpy.zeros_like(expected), []
    source, target, batch = MPI.buffer(cells)[: face.extent], MPI.buffer(packed), max(1, 10000 // side**2)
    for _ in range(samples):
        start = MPI.Wtime()
        for _ in range(batch):
            face.Pack(source, target, 0, world)
        seconds.append((MPI.Wtime() - start) / batch)
    report(f"pack-host-{side}-r{radius}", seconds, (packed == expected).all())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    cases = ["pingpong", "pingpong-cuda", "halo", "halo-host", "halo-floors", "pack-host"]
    parser.add_argument("case", choices=cases)
    for name, default in {"samples": 200, "side": 64, "radius": 3, "quantities": 8}.items():
        parser.add_argument(name, type=int, nargs="?", default=default)
    parser.add_argument("ptx", type=Path, nargs="?", help="fused.ptx, for halo-floors")
    given = parser.parse_args()
    if min(given.samples, given.radius, given.quantities) < 1 or given.radius > given.side:
        parser.error("numbers must be positive, and the radius no larger than the side")
    if given.case == "halo-floors" and not (given.ptx and given.ptx.is_file()):
        parser.error("halo-floors needs the path of fused.ptx")
    gpu: Any = None
    if given.case in ("pingpong-cuda", "halo", "halo-floors"):
        # Not at the top, since the others also run where there is no driver.
        gpu = importlib.import_module("gpu")
        gpu.start(world.rank)
    if world.rank == 0:
        print("case,binding,ranks,us,samples,status")
    if given.case == "halo-floors":
        halo = Halo(gpu, given.samples, given.side, given.radius, given.quantities)
        kernel = gpu.kernel(given.ptx.read_bytes(), "halo_fused")
        halo.by_hand("by-hand", kernel, fields_per_message=given.quantities)
        halo.by_hand("by-hand-split", kernel, fields_per_message=1)
        halo.with_datatypes("calls", to_nobody=True)
    elif given.case.startswith("halo"):
        Halo(gpu, given.samples, given.side, given.radius, given.quantities).with_datatypes(given.case)
    elif given.case == "pack-host":
        pack(given.samples, given.side, given.radius)
    else:
        pingpong(given.case, given.samples)


if __name__ == "__main__":
    main()
