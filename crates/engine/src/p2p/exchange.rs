//! Records the sends and receives that a program repeats, and learns where their runs end.
//!
//! A *step* is a slot that stays when its operation is over, with its plan, request and staging. It is found by its
//! arguments, mostly as the successor of the last call. A *run* is a series of calls with no completion, blocking call
//! or pause among them. A step after which its run has always gone on leaves the GPU work to that run's last call.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};

use formats::config;
use layout::{Bytes, Leaf};
use mpi::{Address, Comm, Datatype};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::plan::{Operation, Plan, Role};
use super::slot::{History, Id, Message, Owner, State, Work};
use super::table::Table;
use crate::datatype;

const MOST_STEPS: usize = 7 << 10;
/// Of the lists that the steps' layouts keep alive.
const MOST_LIST_BYTES: Bytes = 16 << 20;
const MOST_KEPT_STAGING: Bytes = 64 << 20;
/// How often a run must have gone on after a step before we count on it.
const REPEATS: i16 = 3;
/// The same, once the program has stopped short there.
const REPEATS_AFTER_A_MISS: i16 = 256;
/// The application is computing, and means its messages to overlap with that.
const PAUSE: Duration = Duration::from_micros(100);
/// Reading the clock would cost a step a fifth of its time, so a trusted one is timed once in so many uses.
const TIMED_EVERY: u32 = 32;
const LONGEST_RUN: usize = 2048;
/// By then a step has come to defer, if it will.
const USES_BEFORE_RECORDING: u32 = 6;
/// In runs since it was used: a step gives way to new ones, and then goes anyway.
const IDLE: u64 = 1024;
const FORGOTTEN: u64 = 8192;

/// The arguments that a plan depends on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    address: Address,
    count: i64,
    comm: Comm,
    /// The peer, role and routes, in a form that is quick to compare.
    rest: u64,
}

impl Key {
    #[inline(always)]
    pub fn of(&Operation { role, routes, data, envelope }: &Operation) -> Self {
        let role = if let Role::Send(mode) = role { mode as u64 } else { 4 };
        let rest = u64::from(envelope.peer.0 as u32) << 32 | role << 8 | routes as u64;
        Self { address: data.address, count: data.count, comm: envelope.comm, rest }
    }
}

/// One call of a run.
#[derive(Clone, Copy, Hash)]
pub struct Made {
    pub id: Id,
    /// It left its marker and pack to a later call.
    pub defers: bool,
    /// That call was known in advance to come.
    pub known: bool,
}

#[derive(Clone, Copy)]
struct Step {
    key: Key,
    /// The last handle that named its type, which is good until [`datatype::generation`] changes.
    datatype: (Datatype, u64),
    type_id: u64,
    /// How many calls with these arguments were pending before it.
    nth: u32,
    /// For the first of those: one of its uses, and how many have been taken during that.
    taken: (u32, u32),
    list_bytes: Bytes,
}

#[derive(Default)]
pub struct Exchanges {
    /// By slot.
    steps: Vec<Option<Step>>,
    by_key: FxHashMap<(Key, u64, u32), Id>,
    list_bytes: Bytes,
    kept_staging: Bytes,
    /// The slots that may be keeping staging, and how many of those have been looked at.
    keepers: (Vec<Id>, usize),
    /// Where the search for steps to forget goes on.
    hand: usize,
    /// The latest call, of this run or an earlier one.
    last: Option<Id>,
    /// Set while `last` belongs to this run: whether it deferred, and when it returned if it is being timed.
    open: Option<(bool, Option<Instant>)>,
    /// The calls of this run, as long as it could be recorded.
    made: Vec<Made>,
    timed_run: u64,
    /// A replay is counting on the slots to stay as they are.
    frozen: bool,
    ended: u64,
}

impl Exchanges {
    /// The number of the present run, which is never 0.
    #[inline]
    pub fn run(&self) -> u64 {
        self.ended + 1
    }

    /// An idle step with these arguments, whose memory is as it was.
    #[inline(always)]
    pub fn find(&mut self, table: &Table, operation: &Operation) -> Option<Id> {
        let (key, handle) = (Key::of(operation), (operation.data.datatype, datatype::generation()));
        let next = self.last.map_or(Id(0), |last| table[last].history.next);
        let id = match self.steps.get(next.0 as usize) {
            Some(Some(step))
                if step.key == key && step.datatype == handle && table[next].state == State::Inactive =>
            {
                next
            }
            _ => self.look_up(table, key, handle, next)?,
        };
        table[id].message().plan.buffer.is_as_it_was(self.run()).then_some(id)
    }

    #[inline(never)]
    fn look_up(&mut self, table: &Table, key: Key, handle: (Datatype, u64), next: Id) -> Option<Id> {
        let type_id = datatype::id(handle.0)?;
        let is_next =
            |step: &Step| (step.key, step.type_id) == (key, type_id) && table[next].state == State::Inactive;
        let id = match self.steps.get(next.0 as usize) {
            Some(Some(step)) if is_next(step) => next,
            _ => self.first_idle(table, key, type_id).ok()?,
        };
        self.step(id).datatype = handle;
        Some(id)
    }

    /// Or else the number for a new one.
    fn first_idle(&mut self, table: &Table, key: Key, type_id: u64) -> Result<Id, u32> {
        let first = *self.by_key.get(&(key, type_id, 0)).ok_or(0u32)?;
        let (uses, taken) = (table[first].history.uses, self.step(first).taken);
        let mut nth = if taken.0 == uses && table[first].state != State::Inactive { taken.1 } else { 0 };
        loop {
            self.step(first).taken = (uses, nth);
            match self.by_key.get(&(key, type_id, nth)) {
                Some(id) if table[*id].state == State::Inactive => return Ok(*id),
                Some(_) => nth += 1,
                None => return Err(nth),
            }
        }
    }

    /// What a step is found by.
    pub fn arguments(&self, id: Id) -> Option<(Key, (Datatype, u64), u64)> {
        self.steps.get(id.0 as usize)?.map(|step| (step.key, step.datatype, step.type_id))
    }

    fn step(&mut self, id: Id) -> &mut Step {
        self.steps[id.0 as usize].as_mut().expect("the map has only steps")
    }

    /// A slot for a message that [`Self::find`] did not find: a step if it is in device memory and there is room.
    pub fn record(&mut self, table: &mut Table, operation: &Operation, message: Message) -> Id {
        let (key, handle) = (Key::of(operation), (operation.data.datatype, datatype::generation()));
        let Some(type_id) = message.plan.buffer.gpu().and_then(|_| datatype::id(handle.0)) else {
            return table.insert(Owner::Nobody, Work::Message(message));
        };
        let list_bytes = list_bytes(&message.plan);
        let nth = match self.first_idle(table, key, type_id) {
            // Other memory is at its address now. What we know of its run still holds.
            Ok(id) => {
                self.release_staging(table[id].message_mut());
                table[id].work = Work::Message(message);
                return id;
            }
            Err(nth) => nth,
        };
        let is_full =
            |this: &Self| this.by_key.len() >= MOST_STEPS || this.list_bytes + list_bytes > MOST_LIST_BYTES;
        for _ in 0..4 {
            self.age(table, is_full(self));
        }
        if is_full(self) {
            return table.insert(Owner::Nobody, Work::Message(message));
        }
        let id = table.insert(Owner::Exchange, Work::Message(message));
        self.steps.resize(self.steps.len().max(id.0 as usize + 1), None);
        self.steps[id.0 as usize] =
            Some(Step { key, datatype: handle, type_id, nth, taken: (0, 0), list_bytes });
        self.by_key.insert((key, type_id, nth), id);
        self.list_bytes += list_bytes;
        id
    }

    /// Looks at one slot, and takes back what it has not used for long.
    fn age(&mut self, table: &mut Table, needs_room: bool) {
        if self.frozen {
            return;
        }
        self.hand = if table.get(Id(self.hand as u32 + 1)).is_some() { self.hand + 1 } else { 0 };
        let id = Id(self.hand as u32);
        let idle = table.get(id).filter(|slot| slot.state == State::Inactive);
        let Some((slot, Work::Message(_))) = idle.map(|slot| (slot, &slot.work)) else { return };
        let unused = self.run() - slot.history.run;
        if slot.owner == Owner::Exchange
            && (unused > FORGOTTEN || (needs_room && (unused > IDLE || !slot.repeats())))
        {
            self.forget(table, id);
        } else if unused > IDLE {
            self.release_staging(table[id].message_mut());
        }
    }

    /// Makes a step an ordinary slot, which goes when its operation is over.
    pub fn forget(&mut self, table: &mut Table, id: Id) {
        let Some(step) = self.steps.get_mut(id.0 as usize).and_then(Option::take) else { return };
        self.by_key.remove(&(step.key, step.type_id, step.nth));
        self.list_bytes -= step.list_bytes;
        table[id].owner = Owner::Nobody;
        if table[id].state == State::Inactive {
            self.release_staging(table[id].message_mut());
            table.remove(id);
        }
    }

    /// Lets a message that repeats keep its staging, while there is room.
    pub fn keep_staging(&mut self, id: Id, message: &mut Message) {
        if self.kept_staging + message.plan.bytes <= MOST_KEPT_STAGING.min(config::get().slab_limit / 4) {
            self.kept_staging += message.plan.bytes;
            message.keeps_staging = true;
            self.keepers.0.push(id);
        }
    }

    pub fn release_staging(&mut self, message: &mut Message) {
        if std::mem::take(&mut message.keeps_staging) {
            self.kept_staging -= message.plan.bytes;
            message.serial += 1 << 44;
        }
        message.offer.take_if(|offer| offer.packed);
        message.staging = None;
    }

    /// Returns whether any was kept.
    pub fn release_idle_staging(&mut self, table: &mut Table) -> bool {
        let before = self.kept_staging;
        self.release_staging_if(table, |_, _| true);
        self.kept_staging < before
    }

    fn release_staging_if(&mut self, table: &mut Table, condition: impl Fn(&History, u64) -> bool) {
        let mut keepers = std::mem::take(&mut self.keepers.0);
        keepers.sort_unstable();
        keepers.dedup();
        keepers.retain(|id| {
            let slot = &mut table[*id];
            let Work::Message(message) = &mut slot.work else { return false };
            if slot.state == State::Inactive && !self.frozen && condition(&slot.history, self.run()) {
                self.release_staging(message);
            }
            message.keeps_staging
        });
        (self.keepers.1, self.keepers.0) = (keepers.len(), keepers);
    }

    /// Notes that a step has come after the last one.
    #[inline(always)]
    pub fn follow(&mut self, table: &mut Table, id: Id) {
        self.last.replace(id).inspect(|last| table[*last].history.next = id);
    }

    /// Notes that the run goes on.
    #[inline(always)]
    fn go_on(&mut self, table: &mut Table) {
        if let Some((last, (_, left))) = self.last.zip(self.open.take()) {
            let history = &mut table[last].history;
            history.trust = REPEATS.min(history.trust + 1);
            left.inspect(|left| history.pauses = history.pauses << 1 | u8::from(left.elapsed() > PAUSE));
        }
    }

    /// Notes that the run goes on with this call. Returns whether it can be expected to go on after it too.
    #[inline(always)]
    pub fn enter(&mut self, table: &mut Table, id: Id) -> bool {
        self.go_on(table);
        self.follow(table, id);
        // One late wake-up among the last three must not split a run.
        let history = &table[id].history;
        history.trust == REPEATS && (history.pauses & 7).count_ones() < 2
    }

    /// Called as the call of [`Self::enter`] returns.
    #[inline(always)]
    pub fn leave(&mut self, table: &Table, made: Made) {
        let history = &table[made.id].history;
        let timed = match made.defers {
            true => {
                history.pauses & 7 != 0
                    || history.uses.is_multiple_of(TIMED_EVERY)
                    || self.timed_run == self.run()
            }
            false => history.uses > 1 && history.trust >= 0,
        };
        (self.last, self.open) = (Some(made.id), Some((made.defers, timed.then(Instant::now))));
        self.add(made);
    }

    /// Notes a call that was known in advance, or that a replay has made.
    #[inline(always)]
    pub fn repeat(&mut self, table: &mut Table, made: Made) {
        self.go_on(table);
        self.follow(table, made.id);
        self.open = (!made.known).then_some((made.defers, None));
        self.add(made);
    }

    #[inline(always)]
    fn add(&mut self, made: Made) {
        if self.made.len() <= LONGEST_RUN {
            self.made.push(made);
        }
    }

    pub fn is_between_runs(&self) -> bool {
        self.made.is_empty()
    }

    pub fn time_this_run(&mut self) {
        self.timed_run = self.run();
    }

    pub fn begin_replay(&mut self, table: &mut Table, first: Id) {
        self.last.inspect(|last| table[*last].history.next = first);
        self.frozen = true;
    }

    pub fn thaw(&mut self) {
        self.frozen = false;
    }

    /// For a replay that has completed as a whole.
    pub fn end_replay(&mut self, last: Id) {
        (self.last, self.ended) = (Some(last), self.ended + 1);
    }

    /// Takes back the list that [`Self::end_run`] returned.
    pub fn recycle(&mut self, mut run: Vec<Made>) {
        run.clear();
        self.made = run;
    }

    /// Returns its calls, their digest, and whether it is one to record: its first step last began the same run.
    pub fn end_run(&mut self, table: &mut Table) -> (Vec<Made>, u64, bool) {
        let run = std::mem::take(&mut self.made);
        let digest = FxBuildHasher.hash_one(&run) | 1;
        let is_settled = |made: &Made| {
            let slot = &table[made.id];
            slot.repeats() && slot.history.uses >= USES_BEFORE_RECORDING && slot.state != State::Inactive
        };
        // A replay would keep a step from earning our trust.
        let is_learning = |made: &Made| !made.defers && table[made.id].history.trust < REPEATS;
        let repeated = run.len() <= LONGEST_RUN
            && !run.iter().rev().skip(1).any(is_learning)
            && run.iter().all(is_settled)
            && run
                .first()
                .is_some_and(|first| std::mem::replace(&mut table[first.id].history.began, digest) == digest);
        if let Some((last, (deferred, _))) = self.last.zip(self.open.take()) {
            let trust = &mut table[last].history.trust;
            *trust = if deferred || *trust < 0 { REPEATS - REPEATS_AFTER_A_MISS } else { 0 };
        }
        self.ended += 1;
        // So that exchanges which come and go use the same memory, a new one displaces those that are overdue.
        if self.keepers.0.len() > self.keepers.1 {
            self.release_staging_if(table, |history, run| run - history.run > history.patience());
        }
        self.age(table, false);
        (run, digest, repeated)
    }
}

/// Its share of its list's memory, which others may keep alive too.
fn list_bytes(plan: &Plan) -> Bytes {
    match plan.buffer.layout.leaf() {
        Leaf::Block(_) => 0,
        Leaf::List(list) => {
            32 * plan.buffer.layout.blocks()
                / (plan.bytes / list.size)
                / Arc::strong_count(list).saturating_sub(2).max(1) as Bytes
        }
    }
}
