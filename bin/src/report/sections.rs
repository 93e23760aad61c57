//! The tables below the first screen.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use maud::{Markup, html};

use super::digest::{Digest, event, seconds_copying, seconds_in_calls};
use super::widgets::{measure, number, table};
use super::words::{self, bytes, count, many, percent, time};
use formats::report::format::{Node, RankReport, Report};

const MOST_KINDS_OF_NODE: usize = 12;

fn describe_route(name: &str) -> &str {
    match name {
        "direct" => "the receiver's kernel reads the sender's buffer",
        "oneshot" => "a kernel packs into pinned host memory",
        "staged" => "packed on the GPU, then copied to the host",
        "device" => "the MPI sends from GPU memory",
        "host" => "host memory, packed by the CPU",
        "pack" => "MPI_Pack and MPI_Unpack of GPU memory",
        _ => "",
    }
}

pub fn routes_and_layouts(report: &Report) -> Markup {
    let total = &report.total;
    let copying = seconds_copying(total);
    let amounts = total.route_bytes.named().into_iter().zip(total.route_seconds.named());
    let routes = total.routes.named().into_iter().zip(amounts).filter(|((_, buffers), _)| *buffers > 0);
    let mut routes: Vec<_> =
        routes.map(|((name, buffers), (size, spent))| (name, buffers, size.1, spent.1)).collect();
    routes.sort_by(|one, other| other.3.total_cmp(&one.3));
    let costs = |buffers: u64, size: u64, seconds: f64| {
        html! {
            (measure(time(seconds), seconds, copying))
            (number(count(buffers as f64)))
            (number(bytes(size as f64)))
            (number(time(seconds / buffers.max(1) as f64)))
        }
    };
    let route_rows = routes.iter().map(|&(name, buffers, size, seconds)| {
        html! { td.name { b { (name) } br; span.note { (describe_route(name)) } } (costs(buffers, size, seconds)) }
    });
    let layout_rows = report.layouts.iter().map(|layout| {
        let memory = if layout.on_device { "GPU" } else { "host" };
        html! {
            td.name {
                code { (words::clipped(&layout.description, 200)) } br;
                span.note { (bytes(layout.size as f64)) " in " (many(layout.blocks as f64, "block")) ", " (memory) " memory" }
            }
            (costs(layout.copies, layout.bytes, layout.seconds))
        }
    });
    html! {
        @if !routes.is_empty() {
            section #routes {
                h2 { "Time by route" }
                p.note { "tempi-rs's own copying, summed over the ranks. Each side of a message counts." }
                (table(&["Route", ">Time", ">Buffers", ">Bytes", ">Each"], route_rows))
            }
        }
        @if !report.layouts.is_empty() {
            section #layouts {
                h2 { "Costliest layouts" }
                p.note { "Buffers that are copied together share the time by their bytes." }
                (table(&["Layout", ">Time", ">Copies", ">Bytes", ">Each"], layout_rows))
            }
        }
    }
}

pub fn calls(job: &Digest) -> Markup {
    let mut calls: Vec<_> = job.report.total.calls.iter().collect();
    calls.sort_by(|one, other| other.1.seconds.total_cmp(&one.1.seconds));
    let in_calls = seconds_in_calls(&job.report.total);
    let call_rows = calls.into_iter().map(|(name, call)| {
        html! {
            td { code.whole { (words::clipped(name, 60)) } }
            (measure(time(call.seconds), call.seconds, in_calls))
            (number(count(call.made as f64)))
            (number(percent(call.handled as f64, call.made as f64)))
            (number(time(call.seconds / call.made.max(1) as f64)))
        }
    });
    let reason_rows = job.reasons().into_iter().map(|(_, meaning, calls)| {
        html! { td.name { (meaning) } (measure(count(calls), calls, job.left)) }
    });
    html! {
        section #calls {
            h2 { "Calls" }
            p.note { "Those that tempi-rs wraps, summed over the ranks. A call's time includes its waiting." }
            (table(&["Call", ">Time", ">Made", ">Handled", ">Each"], call_rows))
            @if job.left > 0.0 {
                h3 { "Why calls were left to the library" }
                (table(&["Reason", ">Calls"], reason_rows))
            }
        }
    }
}

pub fn ranks(job: &Digest) -> Markup {
    let sent = |rank: &RankReport| {
        rank.sent.iter().map(|traffic| traffic.bytes as f64).sum::<f64>() + rank.unlisted_bytes as f64
    };
    let (has_median, [time, bytes, count]) = (job.ranks > 2.0, [time, bytes, count]);
    let rows = [
        ("Time in MPI calls", job.spread(|rank| seconds_in_calls(&rank.counters)), time),
        ("Time copying", job.spread(|rank| seconds_copying(&rank.counters)), time),
        ("Bytes sent", job.spread(sent), bytes),
        ("Peers listed", job.spread(|rank| rank.sent.len() as f64), count),
        ("Kernel launches", job.spread(|rank| event(&rank.counters, "kernel_launches")), count),
    ];
    let rows = rows.into_iter().filter(|(_, [.., most], _)| most.0 > 0.0).map(|(name, [least, median, most], show)| {
        let with_rank = |(value, rank): (f64, usize)| {
            html! { td.number { (show(value)) @if least.0 < most.0 { br; span.note { "rank " (rank) } } } }
        };
        html! { td { (name) } (with_rank(least)) @if has_median { (number(show(median.0))) } (with_rank(most)) }
    });
    let headings: &[_] =
        if has_median { &["", ">Lowest", ">Median", ">Highest"] } else { &["", ">Lowest", ">Highest"] };
    html! { @if job.ranks > 1.0 { section #ranks { h2 { "Ranks" } (table(headings, rows)) } } }
}

/// Nodes that are set up alike are shown once, so the odd ones stand out.
pub fn nodes(report: &Report) -> Markup {
    let mut kinds = BTreeMap::<_, Vec<&Node>>::new();
    for node in &report.nodes {
        let mut gpus: Vec<_> = node.gpus.iter().map(|gpu| (&gpu.name, gpu.ranks.len(), gpu.mps)).collect();
        gpus.sort();
        kinds.entry((node.ranks.len(), gpus)).or_default().push(node);
    }
    let mut kinds: Vec<_> = kinds.into_values().collect();
    kinds.sort_by_key(|alike| Reverse(alike.len()));
    let others: usize = kinds.iter().skip(MOST_KINDS_OF_NODE).map(Vec::len).sum();
    html! {
        section #nodes {
            h2 { "Nodes and GPUs" }
            @for alike in kinds.iter().take(MOST_KINDS_OF_NODE) { (kind_of_node(alike)) }
            @if others > 0 { p.note { "The JSON has " (many(others as f64, "node")) " of other kinds." } }
        }
    }
}

fn kind_of_node(alike: &[&Node]) -> Markup {
    let first = alike[0];
    let gpu_rows = first.gpus.iter().map(|gpu| {
        html! {
            td.name { (gpu.name) br; span.note title=(gpu.uuid) { (gpu.pci_address) } }
            td { @if gpu.ranks.is_empty() { span.note { "unused" } } @else { (words::ranks(&gpu.ranks)) } }
            td { @if gpu.mps { "on" } @else if gpu.ranks.len() > 1 { b.caution { "off, and shared" } } @else { "off" } }
        }
    });
    html! {
        h3 {
            (many(alike.len() as f64, "node")) " with " (many(first.ranks.len() as f64, "rank"))
            @if !first.gpus.is_empty() { " and " (many(first.gpus.len() as f64, "GPU")) }
        }
        p {
            @if alike.len() > 1 { (words::list(alike.iter().map(|node| node.host.clone()), 6)) ". For example, " }
            (first.host) " has " @if first.ranks.len() == 1 { "rank " } @else { "ranks " } (words::ranks(&first.ranks)) "."
        }
        (table(&["GPU", "Ranks", "MPS"], gpu_rows))
    }
}

pub fn settings(report: &Report) -> Markup {
    let facts = [
        ("Program", &*words::clipped(&report.program, 2000)),
        ("MPI", &report.mpi),
        ("CUDA-aware", if report.cuda_aware { "yes" } else { "no" }),
        ("tempi-rs", &report.tempi_version),
        ("Profile", report.profile.as_deref().unwrap_or("none: built-in figures")),
    ]
    .map(|(name, value)| html! { td.whole { (name) } td { (value) } });
    let knobs = report
        .knobs
        .iter()
        .map(|(name, value)| html! { td.name { code { (name) } } td { code { (value) } } });
    let counters = report.total.events.iter().filter(|(_, amount)| **amount > 0).map(|(name, &amount)| {
        let show = if name.ends_with("_bytes") { bytes } else { count };
        html! { td { code { (name) } } (number(show(amount as f64))) }
    });
    html! {
        section #settings {
            h2 { "Settings and counters" }
            .beside {
                div { (table(&["Setting", "Value"], facts.into_iter().chain(knobs))) }
                div { (table(&["Counter", ">All ranks"], counters)) }
            }
        }
    }
}
