//! `tempi report`: the page that it makes of a report, and the files that it refuses.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::job::Job;
use crate::output::Output;
use crate::row::{Row, Verdict, custom};
use crate::{compile, host};

/// Written by release 0.1.0, for six ranks as two nodes on the simulated driver. Never regenerate it.
const VERSION_1: &str = include_str!("../../fixtures/report-version-1.json");

fn tempi_report(folder: &Path, arguments: &[&str]) -> Result<Output> {
    let mut command = Command::new(host::path("target/release/tempi"));
    command.current_dir(folder).arg("report").args(arguments);
    Ok(Output::new(format!("{command:?}"), command.output()?))
}

fn attempt(file: &[u8]) -> Result<Output> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("job.json"), file)?;
    tempi_report(folder.path(), &["job.json", "--output", "-"])
}

fn page_of(file: impl AsRef<[u8]>) -> Result<String> {
    let output = attempt(file.as_ref())?;
    output.require(|output| has(&output.stdout, &["</html>"]))?;
    Ok(output.stdout)
}

/// The stored report, with a value set at each of these JSON pointers.
fn edited(changes: &Value) -> Result<Value> {
    let mut report: Value = serde_json::from_str(VERSION_1)?;
    for (pointer, value) in changes.as_object().into_iter().flatten() {
        let (parent, key) = pointer.rsplit_once('/').context("not a pointer")?;
        report.pointer_mut(parent).with_context(|| format!("no {parent}"))?[key] = value.clone();
    }
    Ok(report)
}

/// Each is in the page's text, where a tag counts as a space.
fn has(page: &str, parts: &[&str]) -> Result<()> {
    let text = page.split('<').map(|piece| piece.split_once('>').map_or(piece, |(_, text)| text));
    let text = text.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ");
    for part in parts {
        ensure!(text.contains(part) || page.contains(part), "expected {part:?} in: {text}");
    }
    Ok(())
}

fn advice_in(page: &str) -> Vec<&str> {
    page.split("data-kind=\"").skip(1).filter_map(|rest| rest.split('"').next()).collect()
}

fn change_every_leaf(value: &mut Value, change: &impl Fn(&mut Value)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| change_every_leaf(item, change)),
        Value::Object(items) => items.values_mut().for_each(|item| change_every_leaf(item, change)),
        leaf => change(leaf),
    }
}

fn a_version_1_report_opens() -> Result<()> {
    let page = page_of(VERSION_1)?;
    let expected = [
        "6 ranks on 2 nodes and 4 GPUs · 485 ms",
        "tempi-rs moved 1.1 MiB of GPU data that this MPI can't take alone",
        "90% of the 1,638 calls",
        "4.7% tempi-rs copying 22.7 ms",
        "its times mean nothing",
        "ranks 0,2 share GPU 0000:01:00.0 without MPS",
        "49% within a node 266.5 KiB 46% between nodes",
        "from 1 13.5 KiB 4.5 KiB 43.0 KiB",
        "pinned host memory 113 ms 890 707.2 KiB 127 µs",
        "16 (stride 64) x 8 B 128 B in 16 blocks, GPU memory 60.0 ms 80",
        "MPI_Waitall 906 ms 90 100%",
        "Calls contiguous host memory",
        "Kernel launches 90 rank 4 95 112 rank 2",
        "0000:01:00.0 0, 2 off, and shared",
        "TEMPI_RANKS_PER_NODE 3",
    ];
    has(&page, &expected)
}

fn the_verdict_follows_what_was_moved() -> Result<()> {
    let host = json!({"/total/routes": {"host": 5}, "/total/route_bytes": {"host": 2048}});
    let idle = json!({"/total/routes": {}, "/total/left_to_library": {"no_data": 1, "contiguous_host": 3}});
    for (changes, expected) in [
        (json!({"/cuda_aware": true}), &["of GPU data It handled", "TEMPI_DISABLE=1"][..]),
        (json!({"/total/routes": {"host": 5}, "/seconds": 1e3}), &["made little difference"]),
        (
            json!({"/total/left_to_library": {"one_sided": 9000}}),
            &["14% of the 10,470 calls", "a one-sided call"],
        ),
        (host, &["tempi-rs packed 2.0 KiB of host data"]),
        (
            idle,
            &[
                "did not help",
                "75% of them for this reason: contiguous host memory",
                "pass MPI the GPU buffer",
            ],
        ),
        (json!({"/seconds": 1e6}), &["little left to gain"]),
        (json!({"/seconds": 1e-9}), &["Several threads were in calls at once"]),
    ] {
        has(&page_of(edited(&changes)?.to_string())?, expected)?;
    }
    Ok(())
}

fn each_symptom_gets_its_advice_and_no_other() -> Result<()> {
    let rank = |rank: u32, to: u32, seconds: f64| {
        let counters = json!({"calls": {"MPI_Waitall": {"seconds": seconds}}});
        json!({"rank": rank, "node": rank / 2, "counters": counters, "sent": [{"to": to, "bytes": 9}]})
    };
    let ranks =
        |peer: u32, least| json!([0, 1, 2, 3].map(|r| rank(r, r ^ peer, if r == 2 { least } else { 50.0 })));
    let healthy = json!({
        "/findings": [], "/profile": "perf.json", "/seconds": 100, "/ranks": ranks(1, 45.0),
        "/total": {
            "routes": {"direct": 2000, "oneshot": 8000}, "kernel_launches": 800, "spills": 20, "types_decoded": 104,
            "calls": {"MPI_Isend": {"made": 5000, "handled": 5000}},
        },
    });
    let blocking = json!({"/total/kernel_launches": 9000, "/total/calls": {"MPI_Send": {"made": 5000}}});
    let finding = json!({"kind": "theirs", "warning": true, "text": "Their text.", "fix": "Run `this`."});
    for (symptom, kinds, words) in [
        (json!({}), &[][..], "Nothing in this report calls for a change"),
        (json!({"/total/spills": 250}), &["spills"], "25% of the direct sends"),
        (json!({"/total/pageable_allocations": 1}), &["staging_past_the_cap"], "TEMPI_SLAB_LIMIT"),
        (json!({"/total/kernel_launches": 5200}), &["launches"], "MPI_Startall"),
        (blocking, &["launches"], "MPI_Waitall"),
        (json!({"/total/types_decoded": 9000}), &["types_decoded"], "9,000 were decoded"),
        (json!({"/ranks": ranks(2, 45.0)}), &["crossing_nodes"], "100% of the bytes between ranks"),
        (json!({"/ranks": ranks(1, 5.0)}), &["imbalance"], "waiting for rank 2"),
        (json!({"/knobs/TEMPI_NO_DIRECT": "1"}), &["turned_off"], "without TEMPI_NO_DIRECT"),
        (json!({"/total/left_to_library": {"knob": 7}}), &["turned_off"], "left 7 calls"),
        (json!({"/total/routes": {}}), &["nothing_handled"], "can run without it"),
        (json!({"/profile": null, "/findings": [finding]}), &["theirs", "no_profile"], "<code>this</code>"),
    ] {
        // Keys are sorted, so "/total" is set before what is inside it.
        let mut changes = healthy.clone();
        symptom.as_object().into_iter().flatten().for_each(|(at, value)| changes[at] = value.clone());
        let page = page_of(edited(&changes)?.to_string())?;
        ensure!(advice_in(&page) == kinds, "{symptom} got {:?}", advice_in(&page));
        has(&page, &[words])?;
    }
    Ok(())
}

fn names_stay_text_and_nothing_is_fetched() -> Result<()> {
    const NAME: &str = "\"'></title></style><xss a=`<xss>`>&amp;";
    let mut report = edited(&json!({
        "/profile": "", "/knobs": {NAME: ""}, "/total/calls": {NAME: {}}, "/total/left_to_library": {NAME: 1},
        "/findings": [{"kind": "", "text": "", "fix": ""}],
    }))?;
    report["total"][NAME] = json!(1);
    change_every_leaf(&mut report, &|leaf| *leaf = if leaf.is_string() { json!(NAME) } else { leaf.take() });
    let page = page_of(report.to_string())?;
    has(&page, &["&lt;xss&gt;", "&amp;amp;", "default-src 'none'"])?;
    for forbidden in ["<xss", "\"'>", "<script", "<link", "src=", "href=", "url(", "@import"] {
        ensure!(!page.contains(forbidden), "the page has {forbidden}");
    }
    Ok(())
}

fn an_edited_report_gives_the_same_page() -> Result<()> {
    let unknown = json!({
        "/note": [1], "/total/note": "mine", "/total/routes/new": 1, "/ranks/0/counters/more": {"a": 0.5},
    });
    // Its keys come out sorted, unlike the original's.
    let text = format!("\u{feff}{:#}\n\n", edited(&unknown)?).replace('\n', "\r\n");
    let utf16 = |order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect::<Vec<_>>();
    let original = page_of(VERSION_1)?;
    for file in [text.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        ensure!(page_of(file)? == original, "the page differs");
    }
    Ok(())
}

fn impossible_numbers_still_give_a_page() -> Result<()> {
    let strays = edited(&json!({"/ranks/0/sent/0/to": 6, "/ranks/1/node": 99}))?;
    has(&page_of(strays.to_string())?, &["outside the job are left out: 1."])?;
    for (whole, real) in [(0, 0.0), (u32::MAX, 1.7e308), (1, -1.0)] {
        let mut report = edited(&json!({}))?;
        change_every_leaf(&mut report, &|leaf| match leaf {
            _ if leaf.is_u64() => *leaf = json!(whole),
            _ if leaf.is_f64() => *leaf = json!(real),
            _ => {}
        });
        report["format_version"] = json!(1);
        report["total"]["route_bytes"] = json!({"direct": u64::MAX, "staged": u64::MAX});
        ensure!(!page_of(report.to_string())?.contains("NaN"));
    }
    page_of(r#"{"format_version": 1, "ranks": [{}]}"#).map(drop)
}

fn other_files_are_refused_with_the_cause() -> Result<()> {
    let with = |changes| edited(&changes).map(|report| report.to_string());
    for (file, cause) in [
        (" \n", "it is empty"),
        ("[1]", "not a report"),
        ("case,operation\n", "not a report"),
        (r#"{"cudaKernelLaunch": 1e-5}"#, "no format_version"),
        (r#"{"format_version": 1}"#, "no ranks"),
        (
            &format!(r#"{{"format_version": 1, "ranks": [{}{{}}]}}"#, "{},".repeat(300_000)),
            "records are empty",
        ),
        (&VERSION_1[..VERSION_1.len() / 2], "cut short"),
        (&VERSION_1.replacen(',', ";", 1), "not valid JSON"),
        (&with(json!({"/seconds": "long"}))?, "\"long\""),
        (&with(json!({"/format_version": 3, "/findings": "changed"}))?, "version 3"),
    ] {
        let output = attempt(file.as_bytes())?;
        let is_clear = output.stderr.contains("job.json") && output.stderr.contains(cause);
        ensure!(output.status.code() == Some(1) && is_clear && output.stdout.is_empty(), "{cause}: {output}");
    }
    let folder = tempfile::tempdir()?;
    File::create(folder.path().join("huge"))?.set_len(3 << 30)?;
    has(&tempi_report(folder.path(), &["huge"])?.stderr, &["limit of 2.0 GiB"])
}

fn it_replaces_only_its_own_pages() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (folder, at) = (folder.path(), |name| folder.path().join(name));
    for name in ["job.json", "job.html", "other.json"] {
        fs::write(at(name), VERSION_1)?;
    }
    fs::hard_link(at("job.json"), at("hard"))?;
    std::os::unix::fs::symlink("job.json", at("soft"))?;
    for arguments in [
        &["job.json"][..],
        &["job.json", "-o", "./job.json"],
        &["soft", "-o", "hard"],
        &["hard", "-o", "soft"],
    ] {
        let output = tempi_report(folder, arguments)?;
        ensure!(output.status.code() == Some(1) && output.stderr.contains("--output"), "{output}");
    }
    for (input, page) in
        [("other.json", "other.html"), ("other.json", "other.html"), ("job.html", "job.html.html")]
    {
        tempi_report(folder, &[input])?.require(|_| has(&fs::read_to_string(at(page))?, &["</html>"]))?;
    }
    ensure!(
        fs::read_to_string(at("job.json"))? == VERSION_1 && fs::read_to_string(at("job.html"))? == VERSION_1
    );
    Ok(())
}

fn the_page_of_a_large_job_is_small() -> Result<()> {
    const RANKS: u32 = 12_800;
    let rank = |rank: u32| {
        let sent = [1, 97 * rank, rank * rank]
            .map(|step| json!({"to": (rank + step) % RANKS, "bytes": step % 9999}));
        json!({"rank": rank, "node": rank / 2, "sent": sent})
    };
    let node = |node: u32| {
        let gpu = json!({"name": "G", "ranks": [2 * node, 2 * node + 1], "mps": node != 4321});
        json!({"host": format!("n{node}"), "ranks": [2 * node, 2 * node + 1], "gpus": [gpu]})
    };
    let (ranks, nodes): (Value, Value) = ((0..RANKS).map(rank).collect(), (0..RANKS / 2).map(node).collect());
    let page = page_of(edited(&json!({"/ranks": ranks, "/nodes": nodes}))?.to_string())?;
    ensure!(page.len() < 250_000, "it has {} bytes", page.len());
    let expected =
        ["12,800 ranks on 6,400 nodes", "100 × 100 ranks", "6,399 nodes with", "n4321 has ranks 8642-8643"];
    has(&page, &expected)?;

    // The one cell of a sender in the second group and a receiver in the last.
    let silent: Value = (0..RANKS).map(|rank| json!({"rank": rank})).collect();
    let lone = json!({"/ranks": silent, "/ranks/199/sent": [{"to": RANKS - 100, "bytes": 1}]});
    has(&page_of(edited(&lone)?.to_string())?, &["class=\"shade6\" d=\"M127 1.5h1\"", "199 → 12700"])
}

fn todays_report_opens() -> Row {
    custom("todays_report_opens", |mpi| {
        let folder = tempfile::tempdir()?;
        let variables = vec![(None, format!("TEMPI_REPORT={}/job.json", folder.path().display()))];
        let program = [compile::program(mpi, "report", false)?, "three_exchanges".into()];
        Job { variables, ..Job::default() }.run(mpi, &program)?.require(|_| Ok(()))?;
        let page = page_of(fs::read(folder.path().join("job.json"))?)?;
        has(&page, &["2 ranks on 1 node and ", "of GPU data", "from 1", "Costliest layouts"])?;
        Ok(Verdict::Passed)
    })
}

macro_rules! without_mpi {
    ($($test:ident),* $(,)?) => { [$(custom(stringify!($test), |_| $test().map(|()| Verdict::Passed))),*] };
}

pub fn rows() -> Vec<Row> {
    let rows = without_mpi![
        a_version_1_report_opens,
        the_verdict_follows_what_was_moved,
        each_symptom_gets_its_advice_and_no_other,
        names_stay_text_and_nothing_is_fetched,
        an_edited_report_gives_the_same_page,
        impossible_numbers_still_give_a_page,
        other_files_are_refused_with_the_cause,
        it_replaces_only_its_own_pages,
        the_page_of_a_large_job_is_small,
    ];
    rows.into_iter().chain([todays_report_opens()]).map(|row| row.only_on(&["openmpi", "site"])).collect()
}
