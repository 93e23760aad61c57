//! Which calls take the same arguments, so that a wrapper can't give one call those of another.

/// What follows the other arguments of a call that moves data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Nothing,
    Status,
    Request,
}

/// A call and its large-count form have the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prototype {
    /// No wrapper takes it.
    Other,
    Init,
    InitThread,
    Message(Ending),
    Matched(Ending),
    Exchange(Ending),
    Replace(Ending),
    Probe {
        flag: bool,
        message: bool,
    },
    Partitioned,
    /// Its last two arguments are a buffer and its size.
    Attach,
    Wait,
    Test,
    GetStatus,
    WaitAny,
    TestAny,
    TestSome,
    WaitAll,
    TestAll,
    Cancel,
    Free,
    Pack {
        external: bool,
    },
    Unpack {
        external: bool,
    },
    File(Ending),
    FileAt(Ending),
    FileEnd,
    /// `MPI_Cart_create` and `MPI_Graph_create`, in which every rank describes the whole topology.
    WholeTopology,
    /// Its last two arguments are `reorder` and the new communicator.
    DistributedTopology,
}

impl Prototype {
    /// `name` is what follows `MPI_`.
    pub const fn of(name: &[u8]) -> Self {
        use Ending::{Nothing, Request, Status};
        let ([name @ .., b'_', b'c'] | name) = name;
        match name {
            b"Init" => Self::Init,
            b"Init_thread" => Self::InitThread,
            b"Send" | b"Bsend" | b"Ssend" | b"Rsend" => Self::Message(Nothing),
            b"Recv" => Self::Message(Status),
            b"Isend" | b"Ibsend" | b"Issend" | b"Irsend" | b"Irecv" => Self::Message(Request),
            b"Send_init" | b"Bsend_init" | b"Ssend_init" | b"Rsend_init" | b"Recv_init" => {
                Self::Message(Request)
            }
            b"Mrecv" => Self::Matched(Status),
            b"Imrecv" => Self::Matched(Request),
            b"Sendrecv" => Self::Exchange(Status),
            b"Isendrecv" => Self::Exchange(Request),
            b"Sendrecv_replace" => Self::Replace(Status),
            b"Isendrecv_replace" => Self::Replace(Request),
            b"Probe" => Self::Probe { flag: false, message: false },
            b"Iprobe" => Self::Probe { flag: true, message: false },
            b"Mprobe" => Self::Probe { flag: false, message: true },
            b"Improbe" => Self::Probe { flag: true, message: true },
            b"Psend_init" | b"Precv_init" => Self::Partitioned,
            b"Buffer_attach" | b"Comm_attach_buffer" | b"Session_attach_buffer" => Self::Attach,
            b"Wait" => Self::Wait,
            b"Test" => Self::Test,
            b"Request_get_status" => Self::GetStatus,
            b"Waitany" => Self::WaitAny,
            b"Testany" | b"Request_get_status_any" => Self::TestAny,
            b"Waitsome" | b"Testsome" | b"Request_get_status_some" => Self::TestSome,
            b"Waitall" => Self::WaitAll,
            b"Testall" | b"Request_get_status_all" => Self::TestAll,
            b"Cancel" => Self::Cancel,
            b"Request_free" => Self::Free,
            b"Pack" => Self::Pack { external: false },
            b"Pack_external" => Self::Pack { external: true },
            b"Unpack" => Self::Unpack { external: false },
            b"Unpack_external" => Self::Unpack { external: true },
            b"Cart_create" | b"Graph_create" => Self::WholeTopology,
            b"Dist_graph_create" | b"Dist_graph_create_adjacent" => Self::DistributedTopology,
            [b'F', b'i', b'l', b'e', b'_', access @ ..] => Self::of_file(access),
            _ => Self::Other,
        }
    }

    const fn of_file(name: &[u8]) -> Self {
        use Ending::{Nothing, Request, Status};
        let (ending, name) = if let [b'i', name @ ..] = name { (Request, name) } else { (Status, name) };
        let ([b'r', b'e', b'a', b'd', rest @ ..] | [b'w', b'r', b'i', b't', b'e', rest @ ..]) = name else {
            return Self::Other;
        };
        match rest {
            b"" | b"_all" | b"_shared" | b"_ordered" => Self::File(ending),
            b"_at" | b"_at_all" => Self::FileAt(ending),
            b"_all_begin" | b"_ordered_begin" => Self::File(Nothing),
            b"_at_all_begin" => Self::FileAt(Nothing),
            b"_all_end" | b"_ordered_end" | b"_at_all_end" => Self::FileEnd,
            _ => Self::Other,
        }
    }
}
