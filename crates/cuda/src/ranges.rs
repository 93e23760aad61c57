//! Best-fit allocation of ranges, merging neighbours as they come back.
#![forbid(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct FreeRanges {
    by_start: BTreeMap<u64, u64>,
    by_length: BTreeSet<(u64, u64)>,
}

impl FreeRanges {
    pub fn take(&mut self, length: u64) -> Option<u64> {
        let &(found, start) = self.by_length.range((length, 0)..).next()?;
        self.remove(start, found);
        if found > length {
            self.insert(start + length, found - length);
        }
        Some(start)
    }

    pub fn give(&mut self, mut start: u64, mut length: u64) {
        if let Some(&after) = self.by_start.get(&(start + length)) {
            self.remove(start + length, after);
            length += after;
        }
        if let Some((&before, &its_length)) = self.by_start.range(..start).next_back()
            && before + its_length == start
        {
            self.remove(before, its_length);
            (start, length) = (before, length + its_length);
        }
        self.insert(start, length);
    }

    fn insert(&mut self, start: u64, length: u64) {
        self.by_start.insert(start, length);
        self.by_length.insert((length, start));
    }

    fn remove(&mut self, start: u64, length: u64) {
        self.by_start.remove(&start);
        self.by_length.remove(&(length, start));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_never_overlap_and_all_come_back_as_one() {
        let (mut free, mut taken, mut random) =
            (FreeRanges::default(), Vec::new(), fastrand::Rng::with_seed(1));
        free.give(0, 1000);
        for _ in 0..10_000 {
            let length = random.u64(1..100);
            if let Some(start) = free.take(length) {
                assert!(start + length <= 1000);
                assert!(taken.iter().all(|(other, its)| start + length <= *other || other + its <= start));
                taken.push((start, length));
            } else {
                let (start, length) = taken.swap_remove(random.usize(..taken.len()));
                free.give(start, length);
            }
        }
        taken.into_iter().for_each(|(start, length)| free.give(start, length));
        assert_eq!(free.take(1000), Some(0));
    }
}
