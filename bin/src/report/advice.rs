//! What the user could do next: the job's own findings, and what its counters suggest.

use super::digest::{Digest, seconds_in_calls};
use super::words::{bytes, count, list, many, percent, share, time};
use formats::report::format::Finding;

/// Fewer than this for each rank cost nothing worth a user's time.
const OFTEN: f64 = 100.0;

/// Warnings come first. Backticks mark code.
pub fn all(job: &Digest) -> Vec<Finding> {
    let rules = [
        nothing_handled,
        staging_past_the_cap,
        spills,
        turned_off,
        launches,
        types_decoded,
        crossing_nodes,
        imbalance,
        no_profile,
    ];
    let inferred = rules.into_iter().filter_map(|rule| rule(job));
    let mut advice: Vec<_> = job.report.findings.iter().cloned().chain(inferred).collect();
    advice.sort_by_key(|finding| !finding.warning);
    advice
}

fn suggestion(kind: &str, text: String, fix: &str) -> Finding {
    Finding { kind: kind.into(), warning: false, text, fix: fix.into() }
}

fn nothing_handled(job: &Digest) -> Option<Finding> {
    let fix = match job.reasons().first().map(|reason| reason.0) {
        _ if job.buffers() > 0.0 => return None,
        Some("knob") => return None,
        Some("contiguous_host") => {
            "If the program copies from the GPU or packs by hand before it sends, pass MPI the GPU buffer and \
             a derived datatype instead. Otherwise it can run without tempi-rs."
        }
        Some("type_used_too_little") => {
            "Commit each datatype once and reuse it, or report on a longer run: a type is taken over once it \
             has moved enough."
        }
        _ => {
            "It gains on GPU buffers, and on host datatypes of many short blocks. This job can run without it."
        }
    };
    Some(suggestion("nothing_handled", "No buffer was one that tempi-rs can move faster.".into(), fix))
}

fn staging_past_the_cap(job: &Digest) -> Option<Finding> {
    let allocations = job.event("pageable_allocations");
    let limit =
        job.report.knobs.get("TEMPI_SLAB_LIMIT").map_or("its default".into(), |limit| format!("`{limit}`"));
    let text = format!("Staging ran out {}, and slower pageable memory stood in.", many(allocations, "time"));
    let fix =
        format!("Raise `TEMPI_SLAB_LIMIT` from {limit}, or keep fewer large messages under way at once.");
    (allocations > 0.0).then(|| Finding { warning: true, ..suggestion("staging_past_the_cap", text, &fix) })
}

fn spills(job: &Digest) -> Option<Finding> {
    // Both sides count a direct message, and only its sender a spill.
    let (spills, sends) = (job.event("spills"), job.report.total.routes.direct as f64 / 2.0);
    let text = format!(
        "{} of the direct sends went through host memory, as their receivers were late or could not map them.",
        percent(spills, sends)
    );
    let fix =
        "Post receives before sends, and wait for both in one `MPI_Waitall`. `tempi doctor` checks CUDA IPC.";
    (spills >= 10.0 && share(spills, sends) >= 0.05).then(|| suggestion("spills", text, fix))
}

fn turned_off(job: &Digest) -> Option<Finding> {
    let refused = job.reasons().iter().find(|reason| reason.0 == "knob").map(|reason| reason.2);
    let no_direct = job.report.knobs.contains_key("TEMPI_NO_DIRECT");
    let text = match refused {
        Some(calls) => format!("A knob left {} to the library.", many(calls, "call")),
        None if no_direct && ordinary_buffers(job) > 0.0 && job.within_nodes > 0.0 => {
            format!("The direct route was off, and {} was sent within nodes.", bytes(job.within_nodes))
        }
        None => return None,
    };
    let knobs = job.report.knobs.keys().filter(|name| name.starts_with("TEMPI_NO_"));
    let knobs = Some(list(knobs.map(|name| format!("`{name}`")), 5)).filter(|names| !names.is_empty());
    let fix = format!("Try it without {}.", knobs.as_deref().unwrap_or("any `TEMPI_NO_` variable"));
    Some(suggestion("turned_off", text, &fix))
}

fn launches(job: &Digest) -> Option<Finding> {
    let total = &job.report.total;
    let made = |call| total.calls.get(call).map_or(0.0, |call| call.made as f64);
    let (launches, messages) = (job.event("kernel_launches"), job.gpu.buffers - total.routes.pack as f64);
    let launches = launches - total.routes.pack as f64;
    // A launch for each lone send makes this a half, even where the receives share theirs.
    if messages < OFTEN * job.ranks || launches < 0.4 * messages {
        return None;
    }
    let fix = if made("MPI_Send") + made("MPI_Sendrecv") + made("MPI_Wait") > made("MPI_Isend") / 2.0 {
        "Where a rank has several messages at once, post them all with `MPI_Irecv` and `MPI_Isend` and finish \
         them with one `MPI_Waitall`, so that they share a launch."
    } else if job.event("held_sends") == 0.0
        && ordinary_buffers(job) > messages / 2.0
        && made("MPI_Isend") > 0.0
    {
        "Sends share a launch once their exchange repeats, unless `TEMPI_NO_DEFER` is set or the communicator has an \
         error handler of your own. With `MPI_Startall` or a neighbour collective they always do."
    } else {
        return None;
    };
    let text = format!(
        "Few messages shared a kernel launch: {} for {} sent or received.",
        count(launches),
        count(messages)
    );
    Some(suggestion("launches", text, fix))
}

fn types_decoded(job: &Digest) -> Option<Finding> {
    let decoded = job.event("types_decoded");
    let text = format!(
        "Datatypes are made anew for each exchange: {} were decoded for {}.",
        count(decoded),
        many(job.buffers(), "buffer")
    );
    let fix = "Create and commit each one once, outside the loop.";
    (decoded >= OFTEN * job.ranks && decoded >= 0.25 * job.buffers())
        .then(|| suggestion("types_decoded", text, fix))
}

fn crossing_nodes(job: &Digest) -> Option<Finding> {
    let between_ranks = job.within_nodes + job.between_nodes;
    let [_, (peers, _), _] = job.spread(|rank| rank.sent.len() as f64);
    // No placement helps where a node has one rank, or everyone talks to everyone.
    let could_help =
        job.ranks >= 2.0 * job.report.nodes.len() as f64 && peers < 0.75 * job.ranks && job.unlisted == 0.0;
    let text =
        format!("{} of the bytes between ranks crossed nodes.", percent(job.between_nodes, between_ranks));
    let fix = "Put ranks that talk on one node: by the launcher's mapping, or by `TEMPI_PLACEMENT_METIS=1` if \
               the program makes a graph or Cartesian communicator with `reorder` set.";
    (could_help && job.between_nodes > 0.5 * between_ranks).then(|| suggestion("crossing_nodes", text, fix))
}

fn imbalance(job: &Digest) -> Option<Finding> {
    let [(least, rank), (median, _), _] = job.spread(|rank| seconds_in_calls(&rank.counters));
    let text = format!(
        "Ranks may be waiting for rank {rank}: it spent {} in MPI calls, and the median rank {}.",
        time(least),
        time(median)
    );
    let fix = "If it has more work or a slower node, even that out. Faster messages don't shorten a wait.";
    let matters = median - least > (0.2 * job.report.seconds).max(1.0);
    (matters && least < median / 2.0).then(|| suggestion("imbalance", text, fix))
}

fn no_profile(job: &Digest) -> Option<Finding> {
    let text = "Routes were chosen from built-in figures, since this machine has no profile.";
    let fix = "Run `mpirun -n 2 measure-system` once on these nodes.";
    (job.report.profile.is_none() && ordinary_buffers(job) >= OFTEN)
        .then(|| suggestion("no_profile", text.into(), fix))
}

fn ordinary_buffers(job: &Digest) -> f64 {
    let routes = &job.report.total.routes;
    routes.oneshot as f64 + routes.staged as f64 + routes.device as f64
}
