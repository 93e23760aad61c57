//! Sends, receives and probes (MPI 4.1, chapters 3 and 4).

use std::ffi::c_int;

use super::boundary::world;
use super::export;
use super::watch::Seen;
use engine::p2p::Role::{Receive, Send};
use engine::p2p::probe::{self, Probe};
use engine::p2p::sendrecv::Sendrecv;
use engine::p2p::{self, Operation, blocking, partitioned, persistent};
use engine::route::Direction;
use engine::route::declined::is_remembered;
use engine::route::left::Purpose;
use mpi::message::Envelope;
use mpi::message::Mode::{Buffered, Ready, Standard, Synchronous};
use mpi::{Address, Comm, Data, Datatype, Info, Message, Out, Rank, Request, Statuses};

export!([Send = Standard, Bsend = Buffered, Ssend = Synchronous, Rsend = Ready] + c (
    buf: Address, count: Count, datatype: Datatype, peer: Rank, tag: c_int, comm: Comm
) on comm, Waits unless is_remembered(Data::new(buf, count, datatype), true) => |call, mode| {
    blocking::send(call, &Operation::new(Send(mode), Data::new(buf, count, datatype), Envelope { peer, tag, comm }))
}; Seen::message(true, Data::new(buf, count, datatype), Envelope { peer, tag, comm }, None));

export!([Recv] + c (
    buf: Address, count: Count, datatype: Datatype, peer: Rank, tag: c_int, comm: Comm, status: Statuses
) on comm, Waits unless is_remembered(Data::new(buf, count, datatype), true) => |call| {
    blocking::receive(call, &Operation::new(Receive, Data::new(buf, count, datatype), Envelope { peer, tag, comm }), status)
}; Seen::message(false, Data::new(buf, count, datatype), Envelope { peer, tag, comm }, None));

export!([Isend = Send(Standard), Ibsend = Send(Buffered), Issend = Send(Synchronous), Irsend = Send(Ready), Irecv = Receive] + c (
    buf: Address, count: Count, datatype: Datatype, peer: Rank, tag: c_int, comm: Comm, request: Out<Request>
) on comm, Local unless is_remembered(Data::new(buf, count, datatype), false),
first replay(&Operation::new(role, Data::new(buf, count, datatype), Envelope { peer, tag, comm }), request) => |call, role| {
    call.resolve();
    p2p::nonblocking(call, &Operation::new(role, Data::new(buf, count, datatype), Envelope { peer, tag, comm }), request)
}; Seen::message(role != Receive, Data::new(buf, count, datatype), Envelope { peer, tag, comm }, None));

#[inline(always)]
fn replay(operation: &Operation, request: Out<Request>) -> bool {
    let Some(handle) = (if request.is_null() { None } else { p2p::replay::nonblocking(operation) }) else {
        return false;
    };
    request.store(handle);
    true
}

export!([
    Send_init = Send(Standard), Bsend_init = Send(Buffered), Ssend_init = Send(Synchronous),
    Rsend_init = Send(Ready), Recv_init = Receive
] + c (
    buf: Address, count: Count, datatype: Datatype, peer: Rank, tag: c_int, comm: Comm, request: Out<Request>
) on comm, Local => |call, role| {
    persistent::init(call, &Operation::new(role, Data::new(buf, count, datatype), Envelope { peer, tag, comm }), request)
}; Seen::message(role != Receive, Data::new(buf, count, datatype), Envelope { peer, tag, comm }, Some(request)));

/// The calls that end in a status block, and those that end in a request don't.
macro_rules! exchanges {
    ($name:ident, $replacing:ident, $last:ty, $method:ident) => {
        export!([$name] + c (
            sendbuf: Address, sendcount: Count, sendtype: Datatype, dest: Rank, sendtag: c_int,
            buf: Address, count: Count, datatype: Datatype, source: Rank, tag: c_int, comm: Comm, last: $last
        ) on comm, Waits => |call| {
            let (to, from) = (Envelope { peer: dest, tag: sendtag, comm }, Envelope { peer: source, tag, comm });
            let (outgoing, incoming) = (Data::new(sendbuf, sendcount, sendtype), Data::new(buf, count, datatype));
            Sendrecv { outgoing, to, incoming: Some(incoming), from }.$method(call, last)
        }; Seen::Messages {
            send: Some((Data::new(sendbuf, sendcount, sendtype), Envelope { peer: dest, tag: sendtag, comm })),
            receive: Some((Data::new(buf, count, datatype), Envelope { peer: source, tag, comm })),
            persistent: None,
        });

        export!([$replacing] + c (
            buf: Address, count: Count, datatype: Datatype, dest: Rank, sendtag: c_int, source: Rank, tag: c_int,
            comm: Comm, last: $last
        ) on comm, Waits => |call| {
            let (to, from) = (Envelope { peer: dest, tag: sendtag, comm }, Envelope { peer: source, tag, comm });
            Sendrecv { outgoing: Data::new(buf, count, datatype), to, incoming: None, from }.$method(call, last)
        }; Seen::Messages {
            send: Some((Data::new(buf, count, datatype), Envelope { peer: dest, tag: sendtag, comm })),
            receive: Some((Data::new(buf, count, datatype), Envelope { peer: source, tag, comm })),
            persistent: None,
        });
    };
}
exchanges!(Sendrecv, Sendrecv_replace, Statuses, run);
exchanges!(Isendrecv, Isendrecv_replace, Out<Request>, start);

export!([Probe] (peer: Rank, tag: c_int, comm: Comm, status: Statuses) on comm, Waits => |call| {
    Probe { envelope: Envelope { peer, tag, comm }, flag: None, message: None }.run(call, status)
});

export!([Iprobe] (peer: Rank, tag: c_int, comm: Comm, flag: Out<c_int>, status: Statuses) on comm, Tests => |call| {
    Probe { envelope: Envelope { peer, tag, comm }, flag: Some(flag), message: None }.run(call, status)
});

export!([Mprobe] (peer: Rank, tag: c_int, comm: Comm, message: Out<Message>, status: Statuses) on comm, Waits => |call| {
    Probe { envelope: Envelope { peer, tag, comm }, flag: None, message: Some(message) }.run(call, status)
});

export!([Improbe] (
    peer: Rank, tag: c_int, comm: Comm, flag: Out<c_int>, message: Out<Message>, status: Statuses
) on comm, Tests => |call| {
    Probe { envelope: Envelope { peer, tag, comm }, flag: Some(flag), message: Some(message) }.run(call, status)
});

export!([Mrecv] + c (
    buf: Address, count: Count, datatype: Datatype, matched: Out<Message>, status: Statuses
) on probe::comm_of(matched), Waits => |call| {
    probe::receive(call, Data::new(buf, count, datatype), matched, status)
}; Seen::Buffer(Data::new(buf, count, datatype), Purpose::Message));

export!([Imrecv] + c (
    buf: Address, count: Count, datatype: Datatype, matched: Out<Message>, request: Out<Request>
) on probe::comm_of(matched), Ordinary => |call| {
    probe::start(call, Data::new(buf, count, datatype), matched, request)
}; Seen::Buffer(Data::new(buf, count, datatype), Purpose::Message));

export!([Psend_init = Direction::Pack, Precv_init = Direction::Unpack] (
    buf: Address, partitions: c_int, count: i64, datatype: Datatype, peer: Rank, tag: c_int, comm: Comm,
    info: Info, request: Out<Request>
) on comm, Ordinary => |call, direction| {
    let (data, envelope) = (Data::new(buf, count, datatype), Envelope { peer, tag, comm });
    partitioned::init(call, direction, (partitions, data), (envelope, info), request)
}; {
    let whole = Data::new(buf, count.saturating_mul(partitions.into()), datatype);
    Seen::message(direction == Direction::Pack, whole, Envelope { peer, tag, comm }, Some(request))
});

export!([Pready] (partition: c_int, request: Request) on world(), Ordinary => |call| {
    partitioned::pack(call, request, std::iter::once(partition)).and_then(|()| call.forward())
});

export!([Pready_range] (low: c_int, high: c_int, request: Request) on world(), Ordinary => |call| {
    partitioned::pack(call, request, low..=high).and_then(|()| call.forward())
});

export!([Pready_list] (length: c_int, list: Out<c_int>, request: Request) on world(), Ordinary => |call| {
    // SAFETY: the list has that many partitions.
    let ready = unsafe { list.list(length) }.iter();
    partitioned::pack(call, request, ready).and_then(|()| call.forward())
});

export!([Parrived] (request: Request, partition: c_int, flag: Out<c_int>) on world(), Tests => |call| {
    call.forward()?;
    if flag.get() != Some(0) {
        flag.set(partitioned::unpack(call, request, partition)?.into());
        p2p::deliver_freed();
    }
    Ok(())
});
