//! Questions that take a while to answer. They run beside the tenant's loop, so a slow one delays only what needs it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hookherd_api::{Kind, ObjectRef};
use hookherd_manifest::ObjectKey;
use hookherd_manifest::render::RenderedProbe;
use serde_json::Value;

#[derive(Clone, Debug)]
pub enum Errand {
    Retain {
        kind: Kind,
        object: Value,
        observed: Value,
    },
    Health {
        kind: Kind,
        object: Value,
    },
    /// Whether this Service has a ready endpoint.
    Backend(ObjectRef),
    Probe(Arc<RenderedProbe>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Yes,
    /// With the words of whoever said so.
    No(String),
    Object(Value),
    /// Why there is none.
    Error(String),
}

/// At most one errand runs for each. A newer one makes the older of no use.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Topic {
    Retain(ObjectKey),
    Health(ObjectKey),
    Backend(ObjectRef),
    /// Of a set.
    Probe(String),
}

impl Topic {
    /// An API server enforces a configuration a moment after it has stored it.
    fn delay(&self) -> Duration {
        Duration::from_secs(matches!(self, Self::Probe(_)).into())
    }

    /// How many bad answers in a row leave the earlier one standing.
    fn tolerance(&self) -> u32 {
        if matches!(self, Self::Probe(_)) { 2 } else { 0 }
    }

    /// How long an answer stands. `misses` counts the bad ones in a row.
    fn pause(&self, misses: u32) -> Duration {
        let seconds = match (self, misses) {
            (_, 0) => 30,
            (Self::Backend(_), _) => 2,
            (Self::Probe(_), 1 | 2) => 1,
            (Self::Probe(_), _) => 5,
            (_, misses) => (1 << (misses - 1).min(4)).min(10),
        };
        Duration::from_secs(seconds)
    }
}

#[derive(Clone, Debug)]
pub struct Ticket {
    pub topic: Topic,
    /// Identifies all that the answer depends on.
    subject: String,
}

#[derive(Debug)]
struct Slot {
    subject: String,
    answer: Option<Answer>,
    misses: u32,
    /// None while it runs, or if it need not run again.
    due: Option<Duration>,
    is_wanted: bool,
}

impl Slot {
    fn note(&mut self, topic: &Topic, answer: Answer, now: Duration) {
        self.misses = match answer {
            // It stands for good, unless it is vetoed.
            Answer::Object(_) => return self.answer = Some(answer),
            Answer::Yes => 0,
            Answer::No(_) | Answer::Error(_) => self.misses.saturating_add(1),
        };
        self.due = Some(now + topic.pause(self.misses));
        if self.misses == 0 || self.misses > topic.tolerance() {
            self.answer = Some(answer);
        }
    }
}

#[derive(Debug, Default)]
pub struct Errands {
    slots: BTreeMap<Topic, Slot>,
    outbox: Vec<(Ticket, Errand)>,
}

impl Errands {
    /// The errands to start now. Each must end in [`Self::answered`], unless a newer one of its topic starts.
    pub fn take(&mut self) -> Vec<(Ticket, Errand)> {
        std::mem::take(&mut self.outbox)
    }

    pub fn answered(&mut self, ticket: &Ticket, answer: Answer, now: Duration) {
        let Some(slot) = self.slots.get_mut(&ticket.topic).filter(|slot| slot.subject == ticket.subject) else {
            return;
        };
        slot.note(&ticket.topic, answer, now);
    }

    /// The object that was the answer has turned out to be of no use.
    pub(super) fn veto(&mut self, topic: &Topic, why: String, now: Duration) {
        self.slots.get_mut(topic).into_iter().for_each(|slot| slot.note(topic, Answer::Error(why.clone()), now));
    }

    pub(super) fn has_missed(&self, topic: &Topic) -> bool {
        self.slots.get(topic).is_some_and(|slot| slot.misses > 0)
    }

    /// The latest answer about `subject`. It is asked for, and again in time, for as long as each plan calls this.
    pub(super) fn ask(
        &mut self,
        topic: Topic,
        subject: String,
        now: Duration,
        errand: impl FnOnce() -> Errand,
    ) -> Option<Answer> {
        if self.slots.get(&topic).is_some_and(|slot| slot.subject != subject) {
            self.slots.remove(&topic);
        }
        let fresh = || Slot {
            subject: subject.clone(),
            answer: None,
            misses: 0,
            due: Some(now + topic.delay()),
            is_wanted: true,
        };
        let slot = self.slots.entry(topic.clone()).or_insert_with(fresh);
        slot.is_wanted = true;
        if slot.due.take_if(|due| *due <= now).is_some() {
            self.outbox.push((Ticket { topic, subject }, errand()));
        }
        slot.answer.clone()
    }

    pub(super) fn start_plan(&mut self) {
        self.slots.values_mut().for_each(|slot| slot.is_wanted = false);
    }

    /// Call only for a settled plan. Forgets what it did not ask for, and returns when the next errand is due.
    pub(super) fn next_due(&mut self) -> Option<Duration> {
        self.slots.retain(|_, slot| slot.is_wanted);
        self.slots.values().filter_map(|slot| slot.due).min()
    }

    pub(super) fn forget(&mut self) {
        self.slots.clear();
    }
}
