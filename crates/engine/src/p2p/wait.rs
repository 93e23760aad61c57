//! One call's wait for some of our operations.

use std::time::{Duration, Instant};

use mpi::request::Quorum;
use mpi::{Handler, Request, Result, Status, Statuses, abi};

use super::catch_up::lock;
use super::progress::{self, Focus};
use super::slot::{Id, Naming, State, Work};
use super::state::{self, Engine, Locked};
use super::{freed, offer, start, timer};

/// Every rank of a collective is on its way, so one launch serves all but stragglers.
const LINGER_IN_COLLECTIVE: Duration = Duration::from_millis(5);
/// Once a request has failed, the others may never end. Open MPI doesn't wait for them at all.
const AFTER_FAILURE: Duration = Duration::from_secs(1);

pub struct Wait {
    pub engine: Locked,
    pub focus: Focus,
    /// Each with its index in the call's array.
    pub members: Vec<(u32, Id)>,
    /// How many of those, from the first on, are known to be done.
    done: usize,
    claim: u64,
    quiet_since: Option<Instant>,
    quiet: Duration,
}

impl Wait {
    #[inline]
    pub fn new(mut engine: Locked, quorum: Quorum) -> Self {
        let (focus, members) = (Focus::new(&mut engine, quorum), std::mem::take(&mut engine.spare.members));
        engine.claims.1 += 1;
        let claim = engine.claims.1;
        engine.claims.0.push(claim);
        Self { engine, focus, members, done: 0, claim, quiet_since: None, quiet: Duration::ZERO }
    }

    /// An error, with its handler, if a call is completing it already.
    #[inline(always)]
    pub fn add(&mut self, index: usize, id: Id) -> std::result::Result<(), Handler> {
        let engine = &mut *self.engine;
        let slot = &mut engine.table[id];
        let earlier = std::mem::replace(&mut slot.claim, self.claim);
        if earlier >= engine.claims.0[0] && engine.claims.0.contains(&earlier) {
            slot.claim = earlier;
            return Err(slot.handler.unwrap_or(abi().comm_world.into()));
        }
        self.members.push((index as u32, id));
        match slot.state {
            State::Done => {}
            State::Posted if slot.inner.is_none() => self.add_parts(id),
            State::Starting | State::Posted => {
                self.focus.all.push(id);
                self.focus.posted.push(id);
            }
            _ => self.focus.all.push(id),
        }
        Ok(())
    }

    fn add_parts(&mut self, id: Id) {
        let table = &mut self.engine.table;
        let (parts, private) = match &table[id].work {
            Work::Join(join) => (&join.parts[..], join.private),
            _ => (std::slice::from_ref(&id), false),
        };
        let first = self.focus.all.len();
        self.focus.all.extend(parts);
        self.focus.posted.extend(parts);
        self.focus.all[first..].iter().for_each(|part| table[*part].claim = self.claim);
        if private && self.focus.wants_all() {
            self.focus.linger = LINGER_IN_COLLECTIVE;
        }
    }

    /// If the latest member is done, forgets the others.
    #[inline]
    pub fn keeps_only_last_if_done(&mut self) -> bool {
        let done = self.members.last().is_some_and(|(_, id)| is_done(&mut self.engine, *id));
        if done {
            self.members.drain(..self.members.len() - 1);
        }
        done
    }

    /// Whether there are members, and as many are done as the quorum needs.
    #[inline]
    pub fn is_satisfied(&mut self) -> bool {
        let engine = &mut *self.engine;
        if !self.focus.wants_all() {
            return self.members.iter().any(|(_, id)| is_done(engine, *id));
        }
        self.done += self.members[self.done..].iter().take_while(|(_, id)| is_done(engine, *id)).count();
        self.done == self.members.len() && self.done > 0
    }

    /// Called when nothing has moved. Returns whether it was time to look to anything else.
    pub fn look_around(&mut self) -> bool {
        let now = Instant::now();
        self.quiet = now - *self.quiet_since.get_or_insert(now);
        if self.quiet > timer::BEFORE_WARNING && self.engine.markers.awaits_shared() {
            timer::warn("messages have waited for the default stream");
        }
        progress::look_around(&mut self.engine, &self.focus, now)
    }

    /// Whether some operation has failed in a way that makes it pointless to wait for the rest. Its join is then done.
    pub fn has_given_up(&mut self) -> bool {
        if self.quiet < progress::LINGER {
            return false;
        }
        let (table, late) = (&mut self.engine.table, self.quiet > AFTER_FAILURE);
        let is_fatal = |id: &Id| {
            table[*id].state == State::Done && table[*id].error.is_some() && (late || table[*id].abandoned)
        };
        let fatal = |id: Id| match &table[id].work {
            Work::Join(join) if table[id].state != State::Done => join.parts.iter().any(is_fatal),
            _ => is_fatal(&id),
        };
        let failed = self.members.iter().find(|(_, id)| fatal(*id)).map(|(_, id)| *id);
        failed.inspect(|id| end_join(&mut self.engine, *id)).is_some()
    }

    pub fn pause(&mut self, moved: bool) {
        if moved {
            (self.quiet_since, self.quiet) = (None, Duration::ZERO);
        }
        state::pause(&mut self.engine, self.quiet);
    }
}

/// Also when an error handler throws.
impl Drop for Wait {
    #[inline]
    fn drop(&mut self) {
        self.engine.claims.0.retain(|claim| *claim != self.claim);
        self.focus.recycle(&mut self.engine);
        self.members.clear();
        self.engine.spare.members = std::mem::take(&mut self.members);
    }
}

#[inline(always)]
pub fn is_done(engine: &mut Engine, id: Id) -> bool {
    match engine.table[id].state {
        State::Done => true,
        State::Offered => offer::complete_if_read(engine, id),
        State::Posted if engine.table[id].inner.is_none() => are_parts_done(engine, id),
        _ => false,
    }
}

fn are_parts_done(engine: &mut Engine, id: Id) -> bool {
    loop {
        let Work::Join(join) = &mut engine.table[id].work else { return false };
        let Some(&part) = join.parts.get(join.done) else { break };
        if !is_done(engine, part) {
            return false;
        }
        let Work::Join(join) = &mut engine.table[id].work else { return false };
        join.done += 1;
    }
    end_join(engine, id);
    true
}

/// Gives a join the outcome of its parts: the first error, and the first one's status.
fn end_join(engine: &mut Engine, id: Id) {
    let table = &mut engine.table;
    let (Work::Join(join), State::Posted) = (&table[id].work, table[id].state) else { return };
    let error = join.parts.iter().find_map(|part| table[*part].error.clone());
    let (status, error) = match join.parts.first().filter(|_| !join.private) {
        Some(first) => (table[*first].status, error),
        None => (Status::empty(), error.map(mpi::Error::unraised)),
    };
    (table[id].status, table[id].error, table[id].state) = (status, error, State::Done);
}

/// Ends an operation that is done, and returns what the application's handle becomes.
#[inline(always)]
pub fn finish(engine: &mut Locked, id: Id) -> Request {
    let slot = &engine.table[id];
    let handle = slot.handle.filter(|_| slot.naming == Naming::Persistent).unwrap_or(abi().request_null);
    if let Work::Join(join) = &slot.work {
        let parts = join.parts.clone();
        give_up(engine, &parts);
    }
    state::finish(engine, id);
    handle
}

/// Ends the parts of a join. After a failure, those that are under way are left to end by themselves.
pub fn give_up(engine: &mut Locked, parts: &[Id]) {
    for part in parts {
        match engine.table[*part].state {
            State::Inactive => {}
            _ if engine.table[*part].freed => {}
            State::Starting | State::Done => state::finish(engine, *part),
            _ => freed::add(engine, *part),
        }
    }
}

/// Completes an operation inside the blocking call that started it.
pub fn until_done(engine: Locked, id: Id, status: Statuses) -> Result<()> {
    let mut wait = Wait::new(engine, Quorum::One);
    start::settle(&mut wait.engine, true);
    let _ = wait.add(0, id);
    while !wait.is_satisfied() {
        let moved = progress::advance(&mut wait.engine, &mut wait.focus);
        if !moved && wait.look_around() {
            wait.has_given_up();
        }
        wait.pause(moved);
    }
    let slot = &mut wait.engine.table[id];
    status.set(0, slot.status);
    let error = slot.error.take();
    finish(&mut wait.engine, id);
    error.map_or(Ok(()), Err)
}

/// A request of the library's that never completes.
pub fn incomplete(engine: &mut Locked) -> Option<Request> {
    if engine.incomplete.is_none() {
        engine.incomplete = engine.reentrant(Request::incomplete).ok();
    }
    engine.incomplete
}

/// One step for a call that is waiting for something other than our operations.
pub fn serve_peers() {
    if state::TRACKING.get() {
        let mut wait = Wait::new(lock(), Quorum::All);
        let _ = progress::advance(&mut wait.engine, &mut wait.focus) || wait.look_around();
    }
}
