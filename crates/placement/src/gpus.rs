//! Dividing a node's GPUs among its ranks.

use std::ops::Range;

/// The GPUs of one of `ranks`: one each in turn if there are too few, and otherwise a block. `gpus` is not 0.
pub fn share(rank: usize, ranks: usize, gpus: usize) -> Range<usize> {
    if ranks >= gpus { rank % gpus..rank % gpus + 1 } else { rank * gpus / ranks..(rank + 1) * gpus / ranks }
}

#[cfg(test)]
mod tests {
    #[test]
    fn shares_cover_every_gpu_evenly() {
        for (ranks, gpus) in (1..20).flat_map(|ranks| (1..20).map(move |gpus| (ranks, gpus))) {
            let shares: Vec<_> = (0..ranks).map(|rank| super::share(rank, ranks, gpus)).collect();
            let users = |gpu| shares.iter().filter(|share| share.contains(&gpu)).count();
            assert!(
                (0..gpus).all(|gpu| ((ranks / gpus).max(1)..=ranks.div_ceil(gpus)).contains(&users(gpu)))
            );
            let sizes = (gpus / ranks).max(1)..=gpus.div_ceil(ranks);
            assert!(shares.iter().all(|share| share.end <= gpus && sizes.contains(&share.len())));
        }
    }
}
