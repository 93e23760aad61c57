//! Which tables a job can measure, and where each goes in the profile.

use super::survey::{Axes, Survey, Work};
use anyhow::Result;
use cuda::owned::Gpu;
use formats::profile::Profile;
use formats::profile::format::{Direct, Grid, Octaves};
use harness::buffer::Memory;
use harness::floor::Direction::{Pack, Unpack};
use harness::mpi::tuning::{Tuning, Way};
use harness::mpi::{Entry, Mpi};
use std::hash::{DefaultHasher, Hash, Hasher};

/// What the job has. All but `gpu` is the same on both ranks.
pub struct Setting<'a> {
    pub gpu: Option<&'a Gpu>,
    pub one_node: bool,
    pub one_host: bool,
    both_have_gpus: bool,
    same_gpu: bool,
    /// Which calls take device memory, if any do.
    cuda_aware: Option<Entry>,
    direct: bool,
    engine: bool,
}

impl<'a> Setting<'a> {
    /// Collective.
    pub fn find(mpi: &Mpi, tuning: Tuning, gpu: Option<&'a Gpu>) -> Result<Self> {
        let cards = mpi.gather_all(hash_of(gpu.map(|gpu| gpu.card.identity())))?;
        // With TEMPI_CUDA_AWARE, it may be another preload that makes the library so.
        let entry = if mpi.cuda_aware { Entry::Library } else { Entry::Application };
        let hosts = mpi.gather_all(hash_of(gethostname::gethostname()))?;
        Ok(Self {
            gpu,
            one_host: hosts[0] == hosts[1],
            one_node: tuning.ranks_on_node() == Some(2),
            both_have_gpus: !mpi.gather_all(u8::from(gpu.is_some()))?.contains(&0),
            same_gpu: hosts[0] == hosts[1] && cards[0] == cards[1],
            cuda_aware: tuning.all_have(mpi, Way::Device)?.then_some(entry),
            direct: tuning.all_have(mpi, Way::Direct)?,
            engine: tuning.all_have(mpi, Way::Engine)?,
        })
    }

    /// What can't be measured, and why.
    pub fn gaps(&self) -> impl Iterator<Item = &'static str> {
        let gaps = [
            (self.gpu.is_some() && !self.both_have_gpus, "GPU messages: rank 1 has no GPU"),
            (
                self.both_have_gpus && self.cuda_aware.is_none(),
                "the device route: this MPI is not CUDA-aware",
            ),
            (self.both_have_gpus && self.one_node && !self.direct, "the direct route: it is turned off"),
            (!self.engine, "the CPU engine: it is turned off"),
        ];
        gaps.into_iter().filter_map(|(applies, gap)| applies.then_some(gap))
    }

    /// The GPU, if what it does alone is to be measured. A run on two nodes keeps what one node has found.
    pub fn gpu_to_measure(&self, known: &Profile) -> Option<&'a Gpu> {
        self.gpu.filter(|_| self.one_node || known.pack_staged.is_empty())
    }

    /// What rank 0 does alone.
    pub fn alone(&self, known: &Profile) -> Vec<Survey<'a>> {
        let mut surveys = Vec::new();
        if let Some(memory) = self.gpu_to_measure(known).map(Memory::Device) {
            surveys.extend([
                Survey::new("copies to and from the GPU", Axes::Sizes, memory)
                    .with(Work::Carry(Way::Staged, Pack), |to, times| to.device_to_host = times.concat())
                    .with(Work::Carry(Way::Staged, Unpack), |to, times| to.host_to_device = times.concat()),
                Survey::new("packing and unpacking on the GPU", Axes::DeviceBlocks, memory)
                    .with(Work::Carry(Way::Device, Pack), |to, times| to.pack_device = times)
                    .with(Work::Carry(Way::Device, Unpack), |to, times| to.unpack_device = times)
                    .with(Work::Carry(Way::OneShot, Pack), |to, times| to.pack_one_shot = times)
                    .with(Work::Carry(Way::OneShot, Unpack), |to, times| to.unpack_one_shot = times)
                    .with(Work::Carry(Way::Staged, Pack), |to, times| to.pack_staged = times)
                    .with(Work::Carry(Way::Staged, Unpack), |to, times| to.unpack_staged = times),
            ]);
        }
        if self.engine && (self.one_node || known.cpu_packing.engine.is_empty()) {
            surveys.push(
                Survey::new("packing and unpacking on the CPU", Axes::HostBlocks, Memory::Host)
                    .with(Work::Packing(Way::Engine), |to, times| to.cpu_packing.engine = times)
                    .with(Work::Packing(Way::Library), |to, times| to.cpu_packing.library = times),
            );
        }
        surveys
    }

    /// What both ranks do together.
    pub fn together(&self) -> Vec<Survey<'a>> {
        let (one_node, same_gpu) = (self.one_node, self.same_gpu);
        let pingpong = |way| Work::Pingpong(Entry::Application, way);
        let mut surveys = vec![
            Survey::new("host messages", Axes::Sizes, self.gpu.map_or(Memory::Host, Memory::Pinned)).with(
                Work::Pingpong(Entry::Library, Way::Auto),
                move |to, times| {
                    *(if one_node { &mut to.host_on_node } else { &mut to.host_off_node }) = times.concat()
                },
            ),
        ];
        let device = self.gpu.filter(|_| self.both_have_gpus).map(Memory::Device);
        if let Some((memory, entry)) = device.zip(self.cuda_aware) {
            surveys.push(Survey::new("device messages", Axes::Sizes, memory).with(
                Work::Pingpong(entry, Way::Device),
                move |to, times| {
                    *(if one_node { &mut to.device_on_node } else { &mut to.device_off_node }) =
                        times.concat()
                },
            ));
        }
        if let Some(memory) = device.filter(|_| one_node && self.direct) {
            let direct = |store: fn(&mut Direct, Grid)| {
                move |to: &mut Profile, times| {
                    store(if same_gpu { &mut to.direct_same_gpu } else { &mut to.direct_other_gpu }, times)
                }
            };
            surveys.extend([
                Survey::new("contiguous messages on the direct route", Axes::Sizes, memory)
                    .with(pingpong(Way::Direct), direct(|to, times| to.contiguous = times.concat()))
                    .with(pingpong(Way::Staged), direct(|to, times| to.contiguous_staged = times.concat())),
                Survey::new("strided messages on the direct route", Axes::DeviceBlocks, memory)
                    .with(pingpong(Way::Direct), direct(|to, times| to.in_place = times))
                    .with(pingpong(Way::DirectPacked), direct(|to, times| to.packed_first = times))
                    .with(pingpong(Way::OneShot), direct(|to, times| to.one_shot = times)),
            ]);
        }
        if self.engine {
            let store = |way| {
                move |to: &mut Profile, times| {
                    let rivals = if one_node { &mut to.cpu_on_node } else { &mut to.cpu_off_node };
                    *(if way == Way::Engine { &mut rivals.engine } else { &mut rivals.library }) =
                        Octaves(times);
                }
            };
            surveys.push(
                Survey::new("strided host messages", Axes::HostOctaves, Memory::Host)
                    .with(pingpong(Way::Engine), store(Way::Engine))
                    .with(pingpong(Way::Library), store(Way::Library)),
            );
        }
        surveys
    }
}

fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
