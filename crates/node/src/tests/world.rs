//! Two ranks and the library between them, one step at a time.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::Ordering::Relaxed;

use super::{Kind, Mutation, Node, RECEIVER, SENDER, Scope, Tag, key};
use crate::entry::State;
use crate::inbox::{self, ANY, Empty, Inbox, Receipt, Receives};
use crate::{Entry, Source, Ticket};

/// A message's number, in sending order. It is also the size that its entry gives.
type Id = usize;
type Verdict = Result<(), &'static str>;

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Send(Kind, Tag),
    Ready(Id, bool),
    BeginSpill(Id),
    EndSpill(Id),
    /// It finds no room. Once is enough for a message.
    PostponeSpill(Id),
    CompleteSend(Id),
    /// The oldest message on its way reaches the receiver's library.
    Arrive,
    /// The data of an ordinary message reaches this receive, perhaps after later ones are complete.
    Fill(usize),
    Post(Option<Tag>),
    Poll(usize),
    Probe {
        consume: bool,
    },
    Claim(Id),
    Refuse(Id),
    Read(Id),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Progress {
    Travelling,
    Unexpected,
    Matched,
    Bound,
    Claimed,
    Received,
}

/// What is really so, whatever the code under test believes.
#[derive(Clone, Copy, Hash)]
struct Message {
    kind: Kind,
    tag: Tag,
    index: usize,
    progress: Progress,
    /// Its buffer holds its bytes: they are written, and the send is not complete.
    readable: bool,
    failed: bool,
    spilling: bool,
    postponed: bool,
    sent: bool,
}

/// A receive that has been posted.
#[derive(Clone, Copy)]
struct Open {
    number: u32,
    receipt: Receipt,
    tag: Option<Tag>,
    matched: Option<Id>,
    complete: bool,
    judged: Option<Option<Ticket>>,
}

impl Receives for World<'_> {
    fn inbox(&mut self) -> &mut Inbox {
        &mut self.inbox
    }

    fn test(&mut self, receive: u32) -> Option<Option<Empty>> {
        let heeded = !self.breaks(Mutation::EarlierReceivesAreNotTested);
        let open = self.open.iter().find(|open| open.number == receive && open.complete && heeded)?;
        open.matched.map(|id| self.as_empty(id))
    }

    fn judged(&mut self, receive: u32, ticket: Option<Ticket>) {
        let open = self.open.iter_mut().find(|open| open.number == receive).unwrap();
        open.judged = Some(ticket);
        self.inbox.remove(open.receipt);
    }
}

fn require(condition: bool, otherwise: &'static str) -> Verdict {
    condition.then_some(()).ok_or(otherwise)
}

pub struct World<'a> {
    scope: Scope,
    node: &'a Node,
    messages: Vec<Message>,
    /// For each entry, the last message to be logged in it and the last to be spilled from it.
    logged: Vec<Option<Id>>,
    spilled: Vec<Option<Id>>,
    inbox: Inbox,
    open: Vec<Open>,
    receives: usize,
}

impl<'a> World<'a> {
    pub(super) fn new(scope: Scope, node: &'a Node) -> Self {
        node.reset(scope);
        let (logged, spilled) = (vec![None; scope.entries], vec![None; scope.entries]);
        let (messages, inbox, open) = (Vec::new(), Inbox::default(), Vec::new());
        Self { scope, node, messages, logged, spilled, inbox, open, receives: 0 }
    }

    fn breaks(&self, rule: Mutation) -> bool {
        self.scope.mutation == Some(rule)
    }

    fn entry(&self, id: Id) -> Entry<'a> {
        self.node.sender.entry(SENDER, self.messages[id].index)
    }

    fn oldest(&self, progress: Progress, tag: Option<Tag>) -> Option<Id> {
        let wanted =
            |message: &Message| message.progress == progress && tag.is_none_or(|tag| tag == message.tag);
        self.messages.iter().position(wanted)
    }

    fn as_empty(&self, id: Id) -> Option<Empty> {
        let Message { kind, tag, .. } = self.messages[id];
        (kind != Kind::Ordinary).then_some(Empty { key: key(tag), sender: SENDER })
    }

    pub fn steps(&self) -> Vec<Step> {
        let (scope, mut steps) = (self.scope, vec![Step::Arrive]);
        if self.messages.len() < scope.length {
            steps.extend(scope.messages.iter().map(|&(kind, tag)| Step::Send(kind, tag)));
        }
        if self.receives < scope.length {
            steps.extend(scope.receives.iter().map(|&tag| Step::Post(tag)));
            steps
                .extend([true, false].map(|consume| Step::Probe { consume }).iter().filter(|_| scope.probes));
        }
        steps.extend((0..self.open.len()).flat_map(|receive| [Step::Fill(receive), Step::Poll(receive)]));
        for (id, message) in self.messages.iter().enumerate().filter(|_| scope.spills) {
            match message {
                Message { sent: true, .. } => {}
                Message { spilling: true, postponed: false, .. } => {
                    steps.extend([Step::EndSpill(id), Step::PostponeSpill(id)])
                }
                Message { spilling: true, .. } => steps.push(Step::EndSpill(id)),
                Message { readable: false, failed: false, .. } => {
                    steps.extend([Step::Ready(id, true), Step::Ready(id, false), Step::BeginSpill(id)])
                }
                _ => steps.push(Step::BeginSpill(id)),
            }
            steps.extend((!message.sent).then_some(Step::CompleteSend(id)));
            match message.progress {
                Progress::Bound => steps.extend([Step::Claim(id), Step::Refuse(id), Step::Read(id)]),
                Progress::Claimed => steps.push(Step::Read(id)),
                _ => {}
            }
        }
        steps
    }

    pub fn take(&mut self, step: Step) -> Verdict {
        match step {
            Step::Send(kind, tag) => return self.send(kind, tag),
            Step::Ready(id, succeeded) => {
                (self.messages[id].readable, self.messages[id].failed) = (succeeded, !succeeded);
                self.entry(id).ready(succeeded);
            }
            Step::BeginSpill(id) => self.messages[id].spilling = self.entry(id).begin_spill(),
            Step::EndSpill(id) => {
                require(self.messages[id].readable, "a spill read a buffer that was not its to read")?;
                (self.spilled[self.messages[id].index], self.messages[id].spilling) = (Some(id), false);
                self.entry(id).end_spill(true);
            }
            Step::PostponeSpill(id) => {
                (self.messages[id].spilling, self.messages[id].postponed) = (false, true);
                self.entry(id).postpone_spill();
            }
            Step::CompleteSend(id) if self.entry(id).state().frees_sender() => {
                (self.messages[id].sent, self.messages[id].readable) = (true, false)
            }
            Step::CompleteSend(_) => {}
            Step::Arrive => {
                if let Some(id) = self.oldest(Progress::Travelling, None) {
                    self.messages[id].progress = Progress::Unexpected;
                    self.match_receives();
                }
            }
            Step::Fill(receive) => {
                self.open[receive].complete = self.open[receive].matched.is_some();
            }
            Step::Post(tag) => {
                let number = self.receives as u32;
                let receipt = self.inbox.add(key(tag.unwrap_or(ANY)), number, Receipt::default());
                self.open.push(Open { number, receipt, tag, matched: None, complete: false, judged: None });
                self.receives += 1;
                self.match_receives();
            }
            Step::Poll(receive) => {
                let (Open { number, receipt, matched, complete, judged, .. }, node) =
                    (self.open[receive], self.node);
                if let Some(id) = matched.filter(|_| complete) {
                    let ticket = judged.unwrap_or_else(|| {
                        let empty = self.as_empty(id);
                        let ticket = empty
                            .and_then(|empty| inbox::judge(self, &node.receiver, empty, Some(receipt), true));
                        self.judged(number, ticket);
                        ticket
                    });
                    self.open.remove(receive);
                    return self.check_verdict(id, ticket, true);
                }
            }
            Step::Probe { consume } => {
                if let Some(id) = self.oldest(Progress::Unexpected, None) {
                    let takes = consume || self.breaks(Mutation::ProbeConsumes);
                    let (empty, mailbox) = (self.as_empty(id), &self.node.receiver);
                    let ticket = empty.and_then(|empty| inbox::judge(self, mailbox, empty, None, takes));
                    self.receives += usize::from(consume);
                    return self.check_verdict(id, ticket, consume);
                }
            }
            Step::Claim(id) if self.entry(id).claim() || self.breaks(Mutation::ClaimIsNotChecked) => {
                self.messages[id].progress = Progress::Claimed
            }
            Step::Claim(_) => {}
            Step::Refuse(id) => _ = self.entry(id).refuse(),
            Step::Read(id) => return self.read(id),
        }
        let both = |(id, message): (Id, &Message)| {
            message.progress == Progress::Claimed && (message.spilling || self.spilled.contains(&Some(id)))
        };
        require(!self.messages.iter().enumerate().any(both), "an entry was both claimed and spilled")
    }

    fn send(&mut self, wanted: Kind, tag: Tag) -> Verdict {
        let (id, mailbox) = (self.messages.len(), &self.node.sender);
        let is_over = |id| self.entry(id).state().is_over() || self.breaks(Mutation::EntryIsReusedOnceSent);
        let free =
            self.logged.iter().position(|last| last.is_none_or(|id| self.messages[id].sent && is_over(id)));
        let (kind, index) = match (wanted, free) {
            (Kind::Empty, _) => (wanted, 0),
            (Kind::Ticket | Kind::Withdrawn, Some(index)) if mailbox.may_log(RECEIVER, key(tag)) => {
                mailbox.log(RECEIVER, index, key(tag), id as u64, &Source::default().map(|_| id as u64));
                self.logged[index] = Some(id);
                (wanted, index)
            }
            _ => (Kind::Ordinary, 0),
        };
        let progress = if kind == Kind::Withdrawn { Progress::Received } else { Progress::Travelling };
        let ([readable, failed, spilling, postponed], sent) = ([false; 4], kind != Kind::Ticket);
        self.messages.push(Message {
            kind,
            tag,
            index,
            progress,
            readable,
            failed,
            spilling,
            postponed,
            sent,
        });
        match kind {
            Kind::Empty if !self.breaks(Mutation::EmptiesAreNotCounted) => {
                mailbox.count_empty(RECEIVER, key(tag))
            }
            Kind::Withdrawn => self.entry(id).withdraw(),
            Kind::Ticket if !self.scope.spills => return self.take(Step::Ready(id, true)),
            _ => {}
        }
        Ok(())
    }

    /// As a library does. An empty message is complete as soon as it is matched.
    fn match_receives(&mut self) {
        for receive in 0..self.open.len() {
            let Open { tag, matched, .. } = self.open[receive];
            if let Some(id) = self.oldest(Progress::Unexpected, tag).filter(|_| matched.is_none()) {
                self.open[receive].complete = self.as_empty(id).is_some();
                (self.open[receive].matched, self.messages[id].progress) = (Some(id), Progress::Matched);
            }
        }
    }

    fn check_verdict(&mut self, id: Id, ticket: Option<Ticket>, consumed: bool) -> Verdict {
        let Message { kind, index, .. } = self.messages[id];
        let own = (kind == Kind::Ticket).then_some(Ticket { sender: SENDER, index, bytes: id as u64 });
        require(ticket == own, "a message was taken for another")?;
        if consumed {
            self.messages[id].progress = if own.is_some() { Progress::Bound } else { Progress::Received };
        }
        let at_once = consumed && own.is_some() && !self.scope.spills;
        let rest = [Step::Claim(id), Step::Read(id), Step::CompleteSend(id)];
        rest.into_iter().filter(|_| at_once).try_for_each(|step| self.take(step))
    }

    fn read(&mut self, id: Id) -> Verdict {
        let (message, entry) = (self.messages[id], self.entry(id));
        let source = self.node.receiver.source(Ticket { sender: SENDER, index: message.index, bytes: 0 });
        require(source.iter().all(|word| *word == id as u64), "an entry was read after its reuse")?;
        let claimed = message.progress == Progress::Claimed;
        let right = match entry.state() {
            _ if claimed => message.readable,
            State::Spilled => self.spilled[message.index] == Some(id),
            State::Failed => message.failed,
            _ => return Ok(()),
        };
        if claimed || !self.breaks(Mutation::SpillIsNotReleased) {
            entry.release(claimed);
        }
        self.messages[id].progress = Progress::Received;
        require(right, "a receive read the wrong bytes")
    }

    /// For a state that no step changes. What remains is only what no receive was posted for.
    pub fn check_end(&self) -> Verdict {
        for (id, message) in self.messages.iter().enumerate() {
            let over = match (message.progress, message.kind) {
                (Progress::Unexpected, _) => message.sent || !self.scope.spills,
                (Progress::Received, Kind::Ticket) if self.logged[message.index] == Some(id) => {
                    message.sent && self.entry(id).state().is_over()
                }
                (progress, _) => progress == Progress::Received,
            };
            require(over, "a message is stuck")?;
            let unjudged = |other: &Message| {
                (other.kind, other.tag, other.progress) == (Kind::Empty, message.tag, Progress::Unexpected)
            };
            let open = self.node.sender.may_log(RECEIVER, key(message.tag));
            require(open || self.messages.iter().any(unjudged), "tickets are held back for good")?;
        }
        Ok(())
    }

    pub fn fingerprint(&self, hasher: &RandomState) -> u64 {
        let station = self.node.receiver.own();
        let states = (0..self.scope.entries).map(|index| self.node.sender.entry(SENDER, index).state());
        let empties = self.messages.iter().map(|message| station.empties(key(message.tag)).load(Relaxed));
        let open =
            self.open.iter().map(|open| (open.number, open.tag, open.matched, open.complete, open.judged));
        let seen: (Vec<_>, Vec<_>, Vec<_>) = (states.collect(), empties.collect(), open.collect());
        let truth = (&self.messages, &self.logged, &self.spilled, self.receives);
        hasher.hash_one((truth, seen, self.inbox.describe()))
    }
}
