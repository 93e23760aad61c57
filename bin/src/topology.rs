//! `tempi topology`: runs the smallest job that uses its GPUs, and prints the nodes of that job's report.

use crate::binding::Binding;
use crate::console;
use anyhow::{Context, Result};
use comfy_table::{Table, presets};
use cuda::inventory;
use cuda::owned::Gpu;
use formats::report::format::{Node, Report};
use formats::report::runs;
use harness::buffer::{Buffer, Memory};
use harness::local;
use harness::mpi::{Entry, Mpi, Threads};
use harness::preload;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

const REPORT: &str = "TEMPI_REPORT";

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    binding: Binding,
    /// The library is loaded and the GPUs are chosen. The report is ours to remove if it goes to this file
    #[arg(long, hide = true)]
    scratch: Option<PathBuf>,
}

pub fn run(options: Options) -> Result<()> {
    let file = env::var_os(REPORT).filter(|name| !name.is_empty()).map(PathBuf::from);
    let Some(scratch) = options.scratch else {
        // Only rank 0 writes it, so other ranks leave nothing behind if the launcher ends them.
        let scratch = env::temp_dir().join(format!("tempi-topology-{:016x}.json", fastrand::u64(..)));
        let mut again = Command::new(env::current_exe()?);
        again.args(["topology", "--scratch"]).arg(&scratch).env(REPORT, file.unwrap_or(scratch));
        again.envs(preload::variables()?).envs(options.binding.variables()?);
        // The findings come below the table.
        again.env_remove("TEMPI_DISABLE").env("TEMPI_OUTPUT_LEVEL", "ERROR");
        return Err(again.exec()).context("cannot start again with the library preloaded");
    };
    let file = file.with_context(|| format!("{REPORT} is not set"))?;
    if use_gpus()? != 0 {
        return Ok(());
    }
    let text =
        fs::read(&file).with_context(|| format!("the library wrote no report to {}", file.display()))?;
    let _ = fs::remove_file(scratch);
    let report: Report = serde_json::from_slice(&text)?;
    let findings = report.findings.iter().map(|finding| {
        format!("\n{}: {} {}\n", if finding.warning { "warning" } else { "note" }, finding.text, finding.fix)
    });
    console::print(&format!("{}\n{}", table(&report.nodes), findings.collect::<String>()))
}

/// Passes MPI some memory of each GPU that a program would take. Returns the world rank.
fn use_gpus() -> Result<usize> {
    let share = env::var(local::GPU_SHARE).ok().and_then(|count| count.parse().ok()).unwrap_or(1);
    let count = inventory::initialise_and_list()?.len().min(share);
    // CUDA-aware libraries look for a context in MPI_Init, and all leave threads behind.
    let _first = (count > 0).then(|| Gpu::open(0)).transpose()?;
    let mpi = Box::leak(Box::new(Mpi::init(Threads::Single)?));
    for ordinal in 0..count {
        let gpu = Gpu::open(ordinal)?;
        let (from, to) = (Buffer::blank(Memory::Device(&gpu), 8)?, Buffer::blank(Memory::Host, 8)?);
        mpi.pack(Entry::Application, &mpi.bytes(from.at(0), 8)?, to.at(0))?;
    }
    mpi.finalize().map(|()| mpi.rank)
}

fn table(nodes: &[Node]) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING);
    table.set_header(["node", "host", "ranks", "GPU", "PCI address", "UUID", "MPS", "used by"]);
    for (index, node) in nodes.iter().enumerate() {
        let start = [index.to_string(), node.host.clone(), runs(&node.ranks)];
        if node.gpus.is_empty() {
            table.add_row([&start[..], &["none".into()]].concat());
        }
        for gpu in node.gpus.iter().cloned() {
            let mps = if gpu.mps { "on" } else { "off" };
            let users = if gpu.ranks.is_empty() { "none".into() } else { runs(&gpu.ranks) };
            table.add_row([&start[..], &[gpu.name, gpu.pci_address, gpu.uuid, mps.into(), users]].concat());
        }
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}
