//! The job's report, its summary, and NVTX ranges.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::job::Job;
use crate::route::Route;
use crate::row::{NO_DIRECT, Row, Verdict, case, cases, custom};
use crate::{compile, host};

/// Runs a case of report.c in a folder of its own, where rank 0 alone is asked for a report.
fn reported(
    (name, case): (&str, &'static str),
    (ranks, variables): (usize, &[&str]),
    check: impl FnOnce(&Value) -> Result<()> + Send + 'static,
) -> Row {
    let everywhere = variables.iter().map(|&variable| (None, variable.to_owned()));
    let variables = everywhere.chain([(Some(0), "TEMPI_REPORT=job's report.json".to_owned())]).collect();
    custom(name, move |mpi| {
        let folder = tempfile::tempdir()?;
        let program =
            ["env", "-C", &folder.path().to_string_lossy(), &compile::program(mpi, "report", false)?, case];
        let output = Job { ranks, variables, ..Job::default() }.run(mpi, &program.map(String::from))?;
        output.require(|output| {
            output.is_silent()?;
            let text = std::fs::read_to_string(folder.path().join("job's report.json"))?;
            check(&serde_json::from_str(&text)?).context(text)
        })?;
        Ok(Verdict::Passed)
    })
}

/// Each JSON pointer has its value.
fn has(expected: Value) -> impl FnOnce(&Value) -> Result<()> {
    move |report| {
        for (pointer, value) in expected.as_object().into_iter().flatten() {
            ensure!(report.pointer(pointer) == Some(value), "expected {pointer} = {value}");
        }
        Ok(())
    }
}

fn one_shot(report: &Value) -> Result<()> {
    ensure!(report["total"]["route_seconds"]["oneshot"].as_f64() > Some(0.0));
    ensure!(report["total"]["pinned_slab_bytes"].as_u64() > Some(0));
    ensure!(report["total"]["type_cache_hits"].as_u64() > Some(0));
    ensure!(report["program"].as_str().is_some_and(|line| line.ends_with("/report three_exchanges")));
    has(json!({
        "/format_version": 2,
        "/knobs/TEMPI_DATATYPE_ONESHOT": "",
        "/total/routes": {"oneshot": 12, "staged": 0, "device": 0, "direct": 0, "host": 0, "pack": 0},
        "/total/route_bytes/oneshot": 12 * 1200,
        "/total/route_seconds/staged": 0.0,
        "/total/kernel_launches": 12,
        "/total/calls/MPI_Isend/made": 6,
        "/total/calls/MPI_Irecv/handled": 6,
        "/ranks/1/counters/kernel_launches": 6,
        "/ranks/1/sent": [{"to": 0, "messages": 3, "bytes": 3600}],
        "/nodes/0/ranks": [0, 1],
        "/layouts/0/description": "100 (stride 24) x 12 B",
        "/layouts/0/copies": 12,
    }))(report)
}

fn direct(report: &Value) -> Result<()> {
    let routes = &report["total"]["routes"];
    ensure!(
        routes["direct"].as_u64() > Some(0)
            && report["total"]["route_seconds"]["direct"].as_f64() > Some(0.0)
    );
    ensure!(routes.as_object().context("no routes")?.values().filter_map(Value::as_u64).sum::<u64>() == 12);
    Ok(())
}

fn layouts(report: &Value) -> Result<()> {
    let listed = report["layouts"].as_array().context("no layouts")?;
    let named = |end: &str| {
        listed.iter().any(|cost| cost["description"].as_str().is_some_and(|text| text.ends_with(end)))
    };
    ensure!(listed.len() == 2 && named(" irregular blocks") && named("6 (stride 64) x 48 B"));
    ensure!(listed[0]["seconds"].as_f64() >= listed[1]["seconds"].as_f64());
    has(json!({"/total/routes/pack": 4, "/total/routes/device": 0}))(report)
}

fn left_alone(report: &Value) -> Result<()> {
    for reason in ["no_data", "contiguous_host", "type_used_too_little", "library_is_as_fast"] {
        ensure!(
            report["total"]["left_to_library"][reason].as_u64() >= Some(1),
            "nothing was left for {reason}"
        );
    }
    has(json!({"/total/calls/MPI_Bcast/made": 3, "/total/calls/MPI_Bcast/handled": 0}))(report)
}

fn nvtx() -> Row {
    custom("nvtx_ranges", |mpi| {
        let tool = compile::preload(mpi, "test/mpi/preload/nvtx_tool.c")?;
        let variables =
            vec![(Some(0), format!("NVTX_INJECTION64_PATH={tool}")), (None, NO_DIRECT.to_owned())];
        let program = [compile::program(mpi, "report", false)?, "three_exchanges".into()];
        Job { variables, ..Job::default() }.run(mpi, &program)?.require(|output| {
            let count = |start: &str| output.stdout.lines().filter(|line| line.starts_with(start)).count();
            ensure!(count("push tempi: pack 1200 B") == 3 && count("push tempi: unpack 1200 B") == 3);
            ensure!(count("push ") == count("pop"));
            output.is_silent()
        })?;
        Ok(Verdict::Passed)
    })
}

pub fn rows() -> Vec<Row> {
    let (exchanges, oneshot) = ("three_exchanges", Route::Oneshot.knob());
    let ring = || {
        let sent = |to| json!([{"to": to, "messages": 5, "bytes": 4321}]);
        has(json!({"/ranks/0/sent": sent(1), "/ranks/1/sent": sent(2), "/ranks/2/sent": sent(0)}))
    };
    let under = |name, variable| cases(name, "report", &[exchanges]).env(variable).needs_direct();
    vec![
        reported(("one_shot", exchanges), (2, &[&oneshot]), one_shot).everywhere(),
        reported(("direct", exchanges), (2, &[]), direct),
        reported(("short_receive", "short_receive"), (2, &[&oneshot]), has(json!({"/total/route_bytes/oneshot": 2400}))),
        reported(("layouts", "layouts"), (1, &[]), layouts),
        reported(("who_talks_to_whom", "ring"), (3, &[]), ring()).everywhere(),
        reported(("left_alone", "left_alone"), (1, &[]), left_alone),
        reported(("left_by_a_knob", "left_alone"), (1, &["TEMPI_NO_HOST="]), |report| {
            ensure!(report["total"]["left_to_library"]["knob"].as_u64() >= Some(2));
            Ok(())
        }),
        reported(("changes_folder", "changes_folder"), (1, &[]), has(json!({"/ranks/0/rank": 0}))),
        reported(("failed_call", "failed_call"), (1, &[]), has(json!({"/total/calls/MPI_Send/made": 1, "/ranks/0/sent": []}))).everywhere(),
        reported(("callbacks_count", "callback_releases_a_peer"), (2, &[]), has(json!({"/ranks/0/sent/0/bytes": 40}))).everywhere(),
        case("report", "callback_releases_a_peer").alone(),
        under("unwritable", "TEMPI_REPORT=/nonexistent/report.json").warns(&["/nonexistent/report.json", "No such file"]),
        under("disk_full", "TEMPI_REPORT=/dev/full").warns(&["/dev/full", "No space"]),
        under("no_name", "TEMPI_REPORT=").warns(&["TEMPI_REPORT"]),
        cases("summary", "report", &[exchanges]).env(&oneshot).env_on(0, "TEMPI_OUTPUT_LEVEL=INFO").check(|output| {
            let lines: Vec<_> = output.messages().into_iter().filter(|line| line.contains("summary")).collect();
            ensure!(matches!(lines[..], [line] if line.contains("2 ranks: moved 12 oneshot") && line.contains("12 kernel")));
            Ok(())
        }),
        nvtx(),
        custom("pipe_with_no_reader", |mpi| {
            let folder = tempfile::tempdir()?;
            let pipe = folder.path().join("pipe");
            host::stdout_of(std::process::Command::new("mkfifo").arg(&pipe))?;
            let variables = vec![(None, format!("TEMPI_REPORT={}", pipe.display()))];
            let program = [compile::program(mpi, "report", false)?, "changes_folder".into()];
            Job { variables, ..Job::default() }.run(mpi, &program)?.require(|output| output.warned_once(&["/pipe"]))?;
            Ok(Verdict::Passed)
        }),
    ]
}
