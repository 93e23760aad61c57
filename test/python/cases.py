"""Runs the mpi4py cases named on the command line. Rank 0 reports each to test/suite/src/batch.rs."""

import os
import sys
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy
from mpi4py import MPI
from mpi4py.util.dtlib import from_numpy_dtype
from numpy.testing import assert_array_equal

# In a control run, the arrays are NumPy's.
CONTROL_RUN = "TEST_CONTROL" in os.environ
if CONTROL_RUN:
    on_device = numpy.array
else:
    from gpu import array as on_device

world = MPI.COMM_WORLD
rank = world.rank
peer = (rank + 1) % world.size

SHAPE = (6, 7, 8)
BOX = numpy.s_[1:4, 2:3, 3:8]


def pattern(seed):
    return 1000.0 * seed + numpy.arange(numpy.prod(SHAPE)).reshape(SHAPE)


def blank():
    return numpy.full(SHAPE, -1.0)


def box_of(seed):
    """A blank array, after it has received the box of pattern(seed)."""
    values = blank()
    values[BOX] = pattern(seed)[BOX]
    return values


def subarray(part):
    sizes, starts = [cut.stop - cut.start for cut in part], [cut.start for cut in part]
    return MPI.DOUBLE.Create_subarray(SHAPE, sizes, starts).Commit()


class Only:
    """Shows mpi4py some of an array's protocols, and hides the others."""

    def __init__(self, array, *names):
        self.array = array
        for name in names:
            setattr(self, name, getattr(array, name))


def without_dlpack(array):
    return array if CONTROL_RUN else Only(array, "__cuda_array_interface__")


def exchange_through(expose):
    out, whole, part, box = on_device(pattern(rank)), on_device(blank()), on_device(blank()), subarray(BOX)
    status = MPI.Status()
    world.Sendrecv(expose(out), peer, 1, expose(whole), peer, 1, status)
    assert (status.source, status.tag, status.Get_count(MPI.DOUBLE)) == (peer, 1, out.size)
    world.Sendrecv([expose(out), 1, box], peer, 2, [expose(part), 1, box], peer, 2, status)
    assert (status.Get_count(box), status.Get_elements(box)) == (1, blank()[BOX].size)
    assert_array_equal(whole, pattern(peer))
    assert_array_equal(part, box_of(peer))
    box.Free()


def cuda_array_interface():
    exchange_through(without_dlpack)


def dlpack():
    exchange_through(lambda array: Only(array, "__dlpack__", "__dlpack_device__"))


def records_with_padding():
    record = numpy.dtype([("flag", "i1"), ("place", "f8", 3), ("kind", "i2")], align=True)
    datatype = from_numpy_dtype(record).Commit()
    sent = (numpy.arange(50 * record.itemsize) % 100).astype("u1")
    expected = numpy.full_like(sent, 255)
    received = on_device(expected)
    world.Sendrecv([on_device(sent + rank), 50, datatype], peer, 0, [received, 50, datatype], peer, 0)
    for field, offset in record.fields.values():
        columns = numpy.s_[:, offset : offset + field.itemsize]
        expected.reshape(50, -1)[columns] = sent.reshape(50, -1)[columns] + peer
    assert_array_equal(received, expected)
    datatype.Free()


def every_completion_call():
    box = subarray(BOX)
    families = ["Waitall", "Testall", "Waitany", "Testany", "Waitsome", "Testsome"]
    for seed, family in enumerate(families):
        out, device, host = on_device(pattern(seed + rank)), on_device(blank()), blank()
        requests = [world.Irecv([into, 1, box], peer, tag) for tag, into in enumerate([device, host])]
        requests += [MPI.Request(), world.Isend([out, 1, box], peer, 1), world.Issend([out, 1, box], peer, 0)]
        while any(requests):
            getattr(MPI.Request, family)(requests)
        assert_array_equal(device, box_of(seed + peer))
        assert_array_equal(host, box_of(seed + peer))
    box.Free()


def persistent_requests():
    out, into, box = on_device(blank()), on_device(blank()), subarray(BOX)
    requests = [world.Recv_init([into, 1, box], peer), world.Send_init([out, 1, box], peer)]
    box.Free()
    for seed in range(3):
        out[...] = pattern(2 * seed + rank)
        MPI.Prequest.Startall(requests)
        MPI.Request.Waitall(requests)
        assert_array_equal(into, box_of(2 * seed + peer))
    for request in requests:
        request.Free()


def buffered_send_through_device_memory():
    attached, into = without_dlpack(on_device(numpy.zeros(1000))), on_device(blank())
    MPI.Attach_buffer(attached)
    world.Bsend(on_device(pattern(rank)), peer)
    world.Recv(into, peer)
    # mpi4py returns the same object only if it is given back the same address.
    assert MPI.Detach_buffer() is attached
    assert_array_equal(into, pattern(peer))


def pack_and_unpack():
    packed, into, box = on_device(numpy.zeros(200, "u1")), on_device(blank()), subarray(BOX)
    # mpi4py takes the count from the buffer's length, which is one extent of the box's type.
    end = box.Pack(on_device(pattern(rank)), packed, 8, world)
    assert numpy.array(packed)[8:end].tobytes() == pattern(rank)[BOX].tobytes()
    assert box.Unpack(packed, 8, into, world) == end
    assert_array_equal(into, box_of(rank))
    box.Free()


def objects_between_device_messages():
    """Objects are received by matched probes, here on the tag that the device messages use."""
    out, objects = on_device(pattern(rank)), [None, {"rank": rank}, bytes(300_000)]
    sends = [send for item in objects for send in (world.isend(item, peer), world.Isend(out, peer))]
    for item in [None, {"rank": peer}, bytes(300_000)]:
        into = on_device(blank())
        assert world.recv(source=peer) == item
        world.Mprobe(peer).Recv(into)
        assert_array_equal(into, pattern(peer))
    MPI.Request.Waitall(sends)
    assert world.allgather(rank) == list(range(world.size))


def truncation_raises():
    out, into = on_device(pattern(rank)), on_device(blank())
    send = world.Isend([out, 20, MPI.DOUBLE], peer)
    try:
        world.Recv([into, 10, MPI.DOUBLE], peer)
    except MPI.Exception as error:
        assert error.Get_error_class() == MPI.ERR_TRUNCATE
    else:
        raise AssertionError("the receive succeeded")
    send.Wait()
    world.Sendrecv(out, peer, 0, into, peer, 0)
    assert_array_equal(into, pattern(peer))


def threads():
    """The threads that call MPI have no current context, and complete each other's requests."""
    assert MPI.Query_thread() == MPI.THREAD_MULTIPLE
    tags = range(40)
    outs, ins = [on_device(pattern(2 * tag + rank)) for tag in tags], [on_device(blank()) for _ in tags]

    def post(tag):
        box = subarray(BOX)
        return box, [world.Irecv([ins[tag], 1, box], peer, tag), world.Isend([outs[tag], 1, box], peer, tag)]

    def complete(posted):
        box, requests = posted.result()
        box.Free()
        MPI.Request.Waitall(requests)

    with ThreadPoolExecutor(3) as posters, ThreadPoolExecutor(3) as completers:
        list(completers.map(complete, [posters.submit(post, tag) for tag in tags]))
    for tag in tags:
        assert_array_equal(ins[tag], box_of(2 * tag + peer))


def alltoallw_of_subarrays():
    """As mpi4py-fft transposes."""
    halves = [numpy.s_[0:6, 0:7, 4 * other : 4 * other + 4] for other in range(2)]
    types, into = [subarray(half) for half in halves], on_device(blank())
    world.Alltoallw([on_device(pattern(rank)), [1, 1], [0, 0], types], [into, [1, 1], [0, 0], types])
    assert_array_equal(into, numpy.concatenate([pattern(other)[halves[rank]] for other in range(2)], axis=2))
    for datatype in types:
        datatype.Free()


def operator_written_in_python():
    """As in Heat, it reads its arguments on the CPU."""

    def add(source, target, _):
        numpy.frombuffer(target)[:] += numpy.frombuffer(source)

    addition, sums = MPI.Op.Create(add, commute=True), on_device(pattern(rank))
    world.Allreduce(MPI.IN_PLACE, sums, addition)
    assert_array_equal(sums, sum(pattern(other) for other in range(world.size)))
    addition.Free()


def file_round_trip():
    into = on_device(blank())
    with tempfile.TemporaryDirectory() as folder:
        file = MPI.File.Open(MPI.COMM_SELF, f"{folder}/array", MPI.MODE_CREATE | MPI.MODE_RDWR)
        file.Write_at(0, on_device(pattern(rank)))
        file.Read_at_all(0, into)
        file.Close()
        assert_array_equal(numpy.fromfile(f"{folder}/array"), pattern(rank).ravel())
    assert_array_equal(into, pattern(rank))


if __name__ == "__main__":
    for name in sys.argv[1:]:
        try:
            globals()[name]()
        except Exception:
            traceback.print_exc()
            # A normal exit would wait for the other ranks in MPI_Finalize.
            os._exit(1)
        world.Barrier()
        if rank == 0:
            print(f"passed {name}", flush=True)
