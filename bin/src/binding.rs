//! Chooses this rank's GPUs, as variables for the program that it is about to become.

use crate::console::{self, Usage};
use crate::{child, gpu_list};
use anyhow::{Context, Result, ensure};
use gpu_list::{Gpu, VISIBLE};
use harness::local::{self, GPU_SHARE, LocalRank};
use std::env;

#[derive(clap::Args)]
#[group(skip)]
pub struct Binding {
    /// A GPU for each rank of a node, by number or UUID, such as 0,0,1,1 [default: the visible GPUs in turn]
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    gpu_ids: Option<String>,
    /// With fewer ranks than GPUs, divide the GPUs, and show each rank only its own
    #[arg(long)]
    share_out: bool,
    /// Leave the GPUs as they are
    #[arg(long, conflicts_with_all = ["gpu_ids", "share_out"])]
    no_bind: bool,
}

impl Binding {
    pub fn variables(&self) -> Result<Vec<(&'static str, String)>> {
        let plain = self.gpu_ids.is_none() && !self.share_out;
        if self.no_bind || (plain && local::is_bound()) {
            return Ok(Vec::new());
        }
        let local = LocalRank::find()?;
        if plain && local.ranks == Some(1) {
            return Ok(Vec::new());
        }
        let (gpus, mut own) = match &self.gpu_ids {
            Some(list) => self.choose_listed(list, local)?,
            None => {
                // The program may have no use for a GPU.
                let gpus = visible().unwrap_or_else(|error| {
                    console::complain(format_args!(
                        "on {}, leaving the GPUs as they are: {error:#}",
                        console::host()
                    ));
                    Vec::new()
                });
                if gpus.is_empty() {
                    return Ok(Vec::new());
                }
                let own = self.deal(&Vec::from_iter(0..gpus.len()), local)?;
                (gpus, own)
            }
        };
        let first = own[0];
        if gpus[first].is_mig() {
            // A process can use only one instance, and shares no memory with the others.
            own.truncate(1);
        }
        let share = own.len();
        let divided = self.share_out && local.ranks < Some(gpus.len());
        if !divided && !gpus[first].is_mig() {
            let peers = (first..gpus.len()).chain(0..first).filter(|peer| !own.contains(peer));
            own.extend(peers.collect::<Vec<_>>());
        }
        let entries: Vec<_> = own.iter().map(|&index| gpus[index].entry.as_str()).collect();
        Ok(vec![(VISIBLE, entries.join(",")), (GPU_SHARE, share.to_string())])
    }

    /// This rank's part of `choices`, with no repeats.
    fn deal(&self, choices: &[usize], local: LocalRank) -> Result<Vec<usize>> {
        let unknown = "--share-out needs the number of ranks on the node, which this launcher does not give";
        let ranks = if self.share_out { local.ranks.context(Usage(unknown.into()))? } else { choices.len() };
        let mut own = Vec::new();
        for choice in &choices[placement::gpus::share(local.rank, ranks, choices.len())] {
            own.extend((!own.contains(choice)).then_some(*choice));
        }
        Ok(own)
    }

    /// The GPUs that there are, and which of them are this rank's.
    fn choose_listed(&self, list: &str, local: LocalRank) -> Result<(Vec<Gpu>, Vec<usize>)> {
        let host = console::host();
        let refuse = |why: String| Usage(format!("on {host}, --gpu-ids {list:?} {why}"));
        // The driver lists only one MIG instance, so others can be checked only by asking for them.
        let unlisted = env::var_os(VISIBLE).is_none().then(|| gpu_list::mig_instances(list)).flatten();
        let gpus = match unlisted.clone() {
            Some(instances) => instances,
            None => visible().with_context(|| format!("on {host}, cannot check --gpu-ids {list:?}"))?,
        };
        let within =
            env::var_os(VISIBLE).map(|set| format!(" Numbers count from 0 within {VISIBLE}={set:?}."));
        let valid = gpu_list::describe_valid(&gpus) + &within.unwrap_or_default();
        let choices = gpu_list::parse(list, &gpus, local.ranks.unwrap_or(local.rank + 1))
            .map_err(|why| refuse(format!("{why}. {valid}")))?;
        let own = self.deal(&choices, local)?;
        let entry = &gpus[own[0]].entry;
        ensure!(
            unlisted.is_none() || !child::gpus(Some(entry))?.is_empty(),
            refuse(format!("names {entry}, which is not here. `nvidia-smi -L` lists the valid IDs."))
        );
        Ok((gpus, own))
    }
}

/// In the order in which the program would number them.
fn visible() -> Result<Vec<Gpu>> {
    let list = env::var_os(VISIBLE).map(|list| list.to_string_lossy().into_owned());
    if let Some(instances) = list.as_deref().and_then(gpu_list::mig_instances) {
        return Ok(instances);
    }
    // Entries keep their spelling, and so their meaning under MPS and any CUDA_DEVICE_ORDER.
    let mut entries = list.iter().flat_map(|list| list.split(',')).map(|entry| entry.trim().to_owned());
    let cards = child::gpus(None)?.into_iter().enumerate();
    Ok(cards
        .map(|(index, card)| Gpu { entry: entries.next().unwrap_or(index.to_string()), uuid: card.uuid })
        .collect())
}
