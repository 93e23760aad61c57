//! What `perf.json` does to a job: the routes that it chooses, and what is said of a bad one.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::job::{Job, Preload};
use crate::mpi::Mpi;
use crate::output::Output;
use crate::row::{NO_DIRECT, Row, Verdict, custom};
use crate::{compile, host};

const STRIDED: &str = "knobs strided_exchange";
const REPEATED: &str = "report three_exchanges";
const CONTIGUOUS: &str = "knobs contiguous_exchange";
const ON_HOST: &str = "knobs blocking_host_exchange";
const CUDA_IN_USE: &str = "TEST_CUDA_IN_USE=1";
const CUDA_AWARE: &str = "TEMPI_CUDA_AWARE=1";
const TWO_NODES: &str = "TEMPI_RANKS_PER_NODE=1";
const FAST: f64 = 1e-6;
const SLOW: f64 = 1e-2;

fn curve(seconds: f64) -> Value {
    vec![json!({"time": seconds, "iid": true}); 24].into()
}

fn grid(seconds: f64) -> Value {
    vec![vec![json!({"time": seconds, "iid": false}); 9]; 9].into()
}

/// As the C++ TEMPI writes it after a run on one node, with all figures alike but for `changes`.
pub fn cpp_profile(changes: Value) -> Value {
    let mut profile = json!({
        "cudaKernelLaunch": 3e-6, "d2h": curve(1e-5), "h2d": curve(1e-5),
        "intraNodeCpuCpuPingpong": curve(1e-5), "intraNodeGpuGpuPingpong": curve(1e-4),
        "interNodeCpuCpuPingpong": [], "interNodeGpuGpuPingpong": [],
        "packDevice": grid(1e-5), "unpackDevice": grid(1e-5), "packHost": grid(1e-5), "unpackHost": grid(1e-5),
    });
    changes.as_object().into_iter().flatten().for_each(|(key, value)| profile[key] = value.clone());
    profile
}

/// Strided messages that leave the direct route are staged by this, and one-shot by the built-in figures.
fn staging() -> Value {
    cpp_profile(json!({"packHost": grid(SLOW)}))
}

fn staging_from(machine: Value) -> Value {
    cpp_profile(json!({"packHost": grid(SLOW), "formatVersion": 1, "machine": machine}))
}

/// A job whose ranks have the simulator's shim if they are told that the MPI is CUDA-aware.
pub fn job_with(variables: &[&str], preloads: &[Preload]) -> Job {
    let shim = (host::simulated() && variables.contains(&CUDA_AWARE))
        .then_some(Preload::Source("test/sim/cuda_aware_shim.c"));
    let variables = variables.iter().map(|&variable| (None, variable.to_owned())).collect();
    Job { variables, preloads: preloads.iter().cloned().chain(shim).collect(), ..Job::default() }
}

/// Runs `PROGRAM CASE` with this text as its profile. Only rank 0 is told where that is.
pub fn run(mpi: &Mpi, text: &[u8], case: &str, mut job: Job) -> Result<(Output, Result<Value>)> {
    let (folder, (program, case)) = (tempfile::tempdir()?, case.split_once(' ').expect("two words"));
    fs::write(folder.path().join("perf.json"), text)?;
    job.variables.push((Some(0), format!("TEMPI_CACHE_DIR={}", folder.path().display())));
    job.run_reported(mpi, &[compile::program(mpi, program, false)?, case.to_owned()])
}

/// Every rank took `route` and no other. It is `library` if they took none of ours.
fn took(report: &Value, route: &str) -> Result<()> {
    let ranks = report["ranks"].as_array().into_iter().flatten().map(|rank| &rank["counters"]);
    for routes in ranks.chain([&report["total"]]).map(|counters| &counters["routes"]) {
        for name in ["oneshot", "staged", "device", "direct", "host"] {
            // A first message may be sent before its receiver is ready for the direct route.
            let optional = (route, name) == ("direct", "oneshot");
            ensure!(optional || (routes[name] != 0) == (name == route), "expected only {route} in {routes}");
        }
    }
    Ok(())
}

fn chooses_by_text(
    name: &str,
    route: &'static str,
    text: Vec<u8>,
    case: &'static str,
    variables: &[&str],
) -> Row {
    let needs_shim = variables.contains(&CUDA_AWARE);
    let job = job_with(variables, &[Preload::Tempi]);
    custom(name, move |mpi| {
        if needs_shim && !host::simulated() {
            return Ok(Verdict::Skipped("it needs the simulator's CUDA-aware MPI".into()));
        }
        let (output, report) = run(mpi, &text, case, job)?;
        output.require(|output| {
            let report = report?;
            ensure!(
                report["profile"].as_str().is_some_and(|path| path.ends_with("/perf.json")),
                "no profile"
            );
            output.is_silent().and(took(&report, route))
        })?;
        Ok(Verdict::Passed)
    })
}

fn chooses(route: &'static str, why: &str, profile: Value, case: &'static str, variables: &[&str]) -> Row {
    chooses_by_text(&format!("{route}::{why}"), route, format!("{profile:#}").into(), case, variables)
}

/// Four nodes say one line between them, and use the built-in figures.
fn refused(name: &str, text: String, cause: &'static str) -> Row {
    custom(&format!("refused::{name}"), move |mpi| {
        let job = Job { ranks: 4, ..job_with(&[TWO_NODES], &[Preload::Tempi]) };
        let (output, report) = run(mpi, text.as_bytes(), STRIDED, job)?;
        output.require(|output| {
            let report = report?;
            ensure!(report["profile"].is_null(), "the report names a profile");
            output.warned_once(&["/perf.json", cause, "built-in figures"]).and(took(&report, "oneshot"))
        })?;
        Ok(Verdict::Passed)
    })
}

fn passes_silently(name: &str, case: &'static str) -> Row {
    custom(name, move |mpi| {
        let text = staging_from(json!({})).to_string();
        run(mpi, text.as_bytes(), case, Job::default())?.0.require(Output::is_silent)?;
        Ok(Verdict::Passed)
    })
}

/// The first node uses a profile that the second, which has no driver, refuses.
fn each_node_judges_for_itself(mpi: &Mpi) -> Result<Verdict> {
    if !host::simulated() {
        return Ok(Verdict::Skipped("a real driver can't be hidden".into()));
    }
    let mut job = job_with(&[TWO_NODES], &[Preload::Tempi]);
    job.variables.push((Some(1), "LD_LIBRARY_PATH=".into()));
    let text = staging_from(json!({"gpu": "simulated"})).to_string();
    let (output, report) = run(mpi, text.as_bytes(), ON_HOST, job)?;
    output.require(|output| {
        ensure!(report?["profile"].is_string(), "rank 0 did not use it");
        output.warned_once(&["[tempi 1]", "its GPU was \"simulated\"", "is \"none\""])
    })?;
    Ok(Verdict::Passed)
}

fn edited_by_hand() -> Vec<u8> {
    let keys = staging()
        .as_object()
        .into_iter()
        .flatten()
        .rev()
        .map(|(key, value)| format!("\t{key:?} :{value}"))
        .collect::<Vec<_>>();
    format!("\u{feff}\r\n{{ \"note\": [\"by Zoë\"],\r\n{}\r\n}}\r\n\r\n", keys.join(" ,\r\n")).into()
}

pub fn rows() -> Vec<Row> {
    let aware = [NO_DIRECT, CUDA_AWARE];
    let quick_between_nodes = || {
        cpp_profile(json!({"interNodeGpuGpuPingpong": curve(FAST), "interNodeCpuCpuPingpong": curve(SLOW)}))
    };
    let quick_on_node = || cpp_profile(json!({"intraNodeGpuGpuPingpong": curve(FAST)}));
    let direct = |seconds| {
        let record = json!({"inPlace": grid(seconds), "packedFirst": grid(SLOW), "oneShot": grid(3e-5)});
        json!({"directSameGpu": record, "directOtherGpu": record})
    };
    let cpu =
        |engine, library| json!({"cpuIntraNodePingpong": {"engine": grid(engine), "library": grid(library)}});
    let of_another_mpi = cpp_profile(json!({
        "machine": {"mpi": "Other MPI 9"}, "intraNodeGpuGpuPingpong": curve(FAST),
        "packHost": grid(SLOW), "d2h": curve(FAST), "h2d": curve(FAST),
    }));
    let whole = staging().to_string();
    vec![
        chooses("oneshot", "by_a_cpp_profile", cpp_profile(json!({})), STRIDED, &aware),
        chooses("staged", "by_a_cpp_profile", staging(), STRIDED, &aware).everywhere(),
        chooses("device", "by_a_cpp_profile", quick_on_node(), STRIDED, &aware),
        chooses("device", "between_nodes", quick_between_nodes(), STRIDED, &[TWO_NODES, CUDA_AWARE]),
        chooses("device", "contiguous", quick_on_node(), CONTIGUOUS, &aware),
        chooses("oneshot", "contiguous", cpp_profile(json!({})), CONTIGUOUS, &aware),
        chooses("oneshot", "by_the_knob", staging(), STRIDED, &["TEMPI_DATATYPE_ONESHOT="]),
        chooses("staged", "by_the_gpu_figures_of_another_mpi", of_another_mpi, STRIDED, &aware),
        chooses("oneshot", "where_direct_is_slow", direct(SLOW), REPEATED, &[]),
        chooses("direct", "where_it_is_quick", direct(FAST), REPEATED, &[]),
        chooses("host", "where_the_engine_is_quick", cpu(FAST, SLOW), ON_HOST, &[CUDA_IN_USE, NO_DIRECT]),
        chooses("library", "where_the_engine_is_slow", cpu(SLOW, FAST), ON_HOST, &[CUDA_IN_USE, NO_DIRECT]),
        chooses_by_text("edited_by_hand", "staged", edited_by_hand(), STRIDED, &[NO_DIRECT]),
        refused("cut_short", whole[..whole.len() / 2].into(), "is damaged: EOF"),
        refused("impossible", cpp_profile(json!({"h2d": curve(-1.0)})).to_string(), "h2d[0] is -1.0 seconds"),
        refused(
            "another_gpu",
            staging_from(json!({"gpu": "Tesla K20"})).to_string(),
            "its GPU was \"Tesla K20\"",
        ),
        custom("each_node_judges_for_itself", each_node_judges_for_itself),
        passes_silently(
            "loading_never_initialises_the_driver",
            "guest host_program_never_initialises_the_driver",
        ),
        passes_silently("a_program_with_only_sessions_works", "sessions without_mpi_init"),
    ]
}
