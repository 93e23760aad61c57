//! Says why a call's buffers were left to the library.

use super::policy;
use crate::datatype;
use formats::config;
use formats::report::format::Reason;
use mpi::{Data, Result};

/// What a call does with its buffers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Message,
    Pack,
    OneSided,
    /// A reduction, a conversion or file I/O, in which the CPU engine has no part.
    Other,
}

/// The most telling of the buffers' reasons.
pub fn reason(buffers: &[Data], purpose: Purpose) -> Result<Reason> {
    buffers.iter().try_fold(Reason::NoData, |most, data| Ok(most.max(reason_for(*data, purpose)?)))
}

fn reason_for(data @ Data { count, datatype, .. }: Data, purpose: Purpose) -> Result<Reason> {
    if data.size()? == 0 {
        return Ok(Reason::NoData);
    }
    let (size, span, decoded) = (datatype.size()?, datatype.true_span()?, datatype::if_decoded(datatype));
    // Without gaps it may still be a transpose, which only decoding shows.
    let contiguous = span.end - span.start == size
        && (count == 1 || datatype.extent()? == size)
        && decoded.as_ref().is_none_or(|element| element.layout.is_contiguous());
    Ok(match purpose {
        Purpose::OneSided => Reason::OneSided,
        Purpose::Pack if config::get().no_pack => Reason::Knob,
        _ if policy::leaves(datatype)? => Reason::Knob,
        _ if contiguous => Reason::ContiguousHost,
        Purpose::Other => Reason::HostReductionOrFile,
        _ if !policy::uses_cpu() => Reason::Knob,
        _ if decoded.is_some() => Reason::LibraryIsAsFast,
        _ => Reason::TypeUsedTooLittle,
    })
}
