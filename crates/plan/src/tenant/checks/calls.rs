//! The calls through the check object: what came of each, and when to make it again.
//!
//! A pass asks for calls, and those that are due are started at its end. What no pass asks for any more is forgotten.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use hookherd_manifest::check::{Answer, Entry, EntryName, MAX_TIMEOUT};
use hookherd_manifest::hash;
use serde_json::Value;

use super::NotSent;
use crate::model::Wakeup;

/// This many failures in a row are an outage. So are two, if they took as long as a call may.
const MISSES: usize = 3;

/// The pause from the start of one call to the next, for the first few repeats and for the later ones. With the longest
/// call, a backend that returns is noticed within 10 s.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LATER_PAUSE: Duration = Duration::from_secs(5);

pub(in crate::tenant) struct Call {
    pub(in crate::tenant) set: String,
    pub(in crate::tenant) entry: Entry,
    /// What to ask about, if not the check's ConfigMap.
    pub(in crate::tenant) object: Option<Value>,
}

impl Call {
    fn id(&self) -> String {
        self.object.as_ref().map_or_else(|| self.entry.id().to_owned(), |object| hash(&(self.entry.id(), object), 16))
    }
}

pub(in crate::tenant) enum Health {
    /// The latest answer that was no miss. `is_in_doubt` says that misses have followed it.
    Up {
        answer: Answer,
        is_in_doubt: bool,
    },
    Down(Answer),
}

/// What the latest pass wants of a call.
pub(super) struct Asked {
    pub(super) set: String,
    pub(super) entry: EntryName,
    pub(super) object: Option<Value>,
    timeout: i64,
    needs_fresh: bool,
    /// The last answer was a miss, so the call is repeated soon.
    is_missed: bool,
    interval: Option<Duration>,
}

/// How far a write's wait for a fresh answer has come.
#[derive(Clone, Copy, Default, PartialEq)]
enum Freshness {
    #[default]
    NotStarted,
    Started,
    Done,
}

#[derive(Clone)]
pub(in crate::tenant) struct Outcome {
    pub(in crate::tenant) answer: Answer,
    started_at: Duration,
    ended_at: Duration,
}

impl Outcome {
    pub(in crate::tenant) fn took(&self) -> Duration {
        self.ended_at - self.started_at
    }
}

struct Running {
    ticket: String,
    /// The entry's timeout in seconds, as it is stored and as the webhook now has it.
    stored_timeout: i64,
    wanted_timeout: i64,
}

#[derive(Default)]
struct Known {
    server: String,
    is_about_config_map: bool,
    /// The last few outcomes, newest first.
    outcomes: VecDeque<Outcome>,
    /// Why the latest calls reached no endpoint, and how many of them did not.
    not_sent: Option<(NotSent, u32)>,
    running: Option<Running>,
    started_at: Option<Duration>,
    freshness: Freshness,
    repeats: u32,
    is_due: bool,
    /// A call has shown that the API server has the entry, and the check object has not been written since.
    is_loaded: bool,
    /// The answer depended on a timeout that the webhook no longer has.
    needs_new_timeout: bool,
    /// A call has used up a timeout of this many seconds.
    timed_out_after: Option<i64>,
}

impl Known {
    fn latest(&self) -> Option<&Answer> {
        self.outcomes.front().map(|outcome| &outcome.answer)
    }

    fn push(&mut self, outcome: Outcome) {
        self.outcomes.push_front(outcome);
        self.outcomes.truncate(MISSES);
    }
}

/// Whether the answer suggests that the server's other paths fail too.
fn is_about_server(answer: &Answer) -> bool {
    answer.fails_for_any_kind() || matches!(answer, Answer::Dropped(_))
}

/// A call that is to be started now.
pub(super) struct Start<'a> {
    pub(super) id: &'a str,
    pub(super) ticket: String,
    pub(super) call: &'a Asked,
    /// The last answer, if the entry is known to be loaded.
    pub(super) last_answer: Option<Answer>,
}

#[derive(Default)]
pub(super) struct Calls {
    asked: BTreeMap<String, Asked>,
    /// The entries of those calls. They are large, and are needed only until the pass ends.
    entries: BTreeMap<String, Entry>,
    known: BTreeMap<String, Known>,
    tickets: u64,
    wakeup: Wakeup,
}

impl Calls {
    pub(super) fn start_pass(&mut self) {
        self.asked.clear();
        self.entries.clear();
        self.wakeup = Wakeup::default();
    }

    /// Webhooks with one endpoint share its calls, at the shortest of their timeouts. Once that has been too short, those
    /// that wait longer get calls of their own.
    pub(super) fn with_own_timeout(&self, call: Call) -> Call {
        let timed_out_after = self.known.get(&call.id()).and_then(|known| known.timed_out_after);
        match timed_out_after.is_some_and(|timeout| timeout < call.entry.timeout) {
            true => Call { entry: call.entry.apart(), ..call },
            false => call,
        }
    }

    fn ask(&mut self, call: Call) -> (&mut Asked, &mut Known) {
        let id = call.id();
        let new =
            || Known { server: call.entry.server(), is_about_config_map: call.object.is_none(), ..Known::default() };
        let known = self.known.entry(id.clone()).or_insert_with(new);
        let Call { set, entry, object } = call;
        let timeout = entry.timeout;
        let asked = self.asked.entry(id.clone()).or_insert_with(|| {
            let entry = entry.name.clone();
            Asked { set, entry, object, timeout, needs_fresh: false, is_missed: false, interval: None }
        });
        // Of several webhooks with one endpoint, the least patient is the first to fail.
        asked.timeout = asked.timeout.min(timeout);
        self.entries.entry(id).or_insert(entry).timeout = asked.timeout;
        (asked, known)
    }

    /// The result of a call that was started after the first pass asked for it. It is repeated while passes go on asking.
    pub(super) fn fresh(&mut self, call: Call) -> Option<Result<Answer, NotSent>> {
        let (asked, known) = self.ask(call);
        asked.needs_fresh = true;
        match &known.not_sent {
            _ if known.freshness != Freshness::Done => None,
            // The API server may have been busy for a moment.
            Some((NotSent::Failed(_) | NotSent::NoNamespace(_), 1)) if known.is_about_config_map => None,
            Some((why, _)) => Some(Err(why.clone())),
            None => known.latest().cloned().map(Ok),
        }
    }

    /// How an endpoint fares at rest. This is None until that is clear.
    pub(super) fn health(
        &mut self,
        call: Call,
        interval: Duration,
        is_miss: impl Fn(&Answer) -> bool,
    ) -> Option<Result<Health, NotSent>> {
        let (asked, known) = self.ask(call);
        asked.interval = Some(asked.interval.map_or(interval, |other| other.min(interval)));
        let misses: Vec<_> = known.outcomes.iter().take_while(|outcome| is_miss(&outcome.answer)).collect();
        asked.is_missed |= !misses.is_empty();
        if let [last, .., first] = misses[..] {
            let took_long = last.ended_at - first.started_at >= Duration::from_secs(MAX_TIMEOUT.unsigned_abs());
            if misses.len() >= MISSES || took_long {
                return Some(Ok(Health::Down(last.answer.clone())));
            }
        }
        if let Some((why, _)) = known.not_sent.as_ref().filter(|(_, count)| *count as usize >= MISSES) {
            return Some(Err(why.clone()));
        }
        let answer = known.outcomes.get(misses.len())?.answer.clone();
        Some(Ok(Health::Up { answer, is_in_doubt: !misses.is_empty() || known.is_due }))
    }

    /// The latest answer about the check's ConfigMap, without asking for another.
    pub(super) fn latest(&self, entry: &Entry) -> Option<&Outcome> {
        let call = self.with_own_timeout(Call { set: String::new(), entry: entry.clone(), object: None });
        self.known.get(&call.id())?.outcomes.front()
    }

    pub(super) fn make_due(&mut self) {
        for known in self.known.values_mut().filter(|known| known.is_about_config_map) {
            known.is_due = true;
        }
    }

    pub(super) fn forget_loaded(&mut self) {
        for known in self.known.values_mut() {
            known.is_loaded = false;
        }
    }

    /// Each entry that the pass has asked for, and whether it must be stored with exactly its timeout.
    pub(super) fn entries(&self) -> impl Iterator<Item = (&Entry, bool)> {
        self.entries.iter().map(|(id, entry)| (entry, self.known.get(id).is_some_and(|it| it.needs_new_timeout)))
    }

    /// Marks the calls that are due as running. `stored_timeout` is None for an entry that the tenant does not have yet.
    pub(super) fn start_due(
        &mut self,
        stored_timeout: impl Fn(&EntryName) -> Option<i64>,
        now: Duration,
    ) -> Vec<Start<'_>> {
        self.wakeup = Wakeup::default();
        let periodic = self.next_periodic();
        let mut starts = Vec::new();
        for (id, asked) in &self.asked {
            let entry = &asked.entry;
            let (Some(known), Some(stored_timeout)) = (self.known.get_mut(id), stored_timeout(entry)) else { continue };
            let is_repeated = asked.needs_fresh || asked.is_missed || known.not_sent.is_some();
            let due = match known.started_at {
                _ if asked.needs_fresh && known.freshness == Freshness::NotStarted => Some(now),
                _ if known.running.is_some() => None,
                Some(_) if known.is_due => Some(now),
                Some(last) if is_repeated => Some(last + if known.repeats < 3 { FIRST_PAUSE } else { LATER_PAUSE }),
                Some(_) => periodic.get(id).copied(),
                None => Some(now),
            };
            match due {
                Some(due) if due <= now => {}
                Some(due) => {
                    self.wakeup.at(due);
                    continue;
                }
                None => continue,
            }
            self.tickets += 1;
            let ticket = format!("{}@{now:?}", self.tickets);
            known.running = Some(Running { ticket: ticket.clone(), stored_timeout, wanted_timeout: asked.timeout });
            known.started_at = Some(now);
            known.needs_new_timeout = false;
            known.repeats = if is_repeated { known.repeats.saturating_add(1) } else { 0 };
            if asked.needs_fresh && known.freshness == Freshness::NotStarted {
                known.freshness = Freshness::Started;
            }
            starts.push(Start {
                id,
                ticket,
                call: asked,
                last_answer: known.latest().filter(|_| known.is_loaded).cloned(),
            });
        }
        starts
    }

    /// For each server and bundle, the one call that stands for it in its next interval, and when that is. The paths take
    /// turns, and each server has its own moment in the interval, so that a fleet's calls are spread over it.
    fn next_periodic(&self) -> BTreeMap<String, Duration> {
        let mut by_server = BTreeMap::<_, Vec<_>>::new();
        for (id, asked) in &self.asked {
            if let Some((known, interval)) = self.known.get(id).zip(asked.interval) {
                by_server.entry(&known.server).or_default().push((id, known, interval));
            }
        }
        let next = |calls: Vec<(&String, &Known, Duration)>| {
            let interval = calls.iter().map(|(.., interval)| interval.as_millis()).min()?.max(1);
            let last = calls.iter().filter_map(|(_, known, _)| known.started_at).max()?.as_millis();
            // An id is a hash that covers the tenant.
            let phase = u128::from_str_radix(calls.first()?.0, 16).unwrap_or_default();
            let due = last + interval - (last + phase) % interval;
            let says_little = |known: &Known| !known.latest().is_some_and(Answer::is_review);
            let (id, ..) = calls.iter().min_by_key(|(_, known, _)| (says_little(known), known.started_at))?;
            Some(((*id).clone(), Duration::from_millis(due.try_into().ok()?)))
        };
        by_server.into_values().filter_map(next).collect()
    }

    /// Whether a call is only made at rest, and this result says what its last one said, in as little time.
    pub(super) fn is_as_before(&self, id: &str, result: &Result<Answer, NotSent>, now: Duration) -> bool {
        let Some((asked, known)) = self.asked.get(id).zip(self.known.get(id)) else { return false };
        let is_in_time = |(running, started_at): (&Running, Duration)| {
            now - started_at < Duration::from_secs(running.stored_timeout.min(running.wanted_timeout).unsigned_abs())
        };
        !(asked.needs_fresh || asked.is_missed || known.is_due || known.not_sent.is_some())
            && known.running.as_ref().zip(known.started_at).is_some_and(is_in_time)
            && result.as_ref().is_ok_and(|answer| known.latest() == Some(answer))
    }

    /// Whether a write or a command waits for some call.
    pub(super) fn is_awaited(&self) -> bool {
        self.asked.values().any(|asked| asked.needs_fresh)
    }

    /// Returns whether the call was about the check's ConfigMap.
    pub(super) fn record(&mut self, id: &str, ticket: &str, result: Result<Answer, NotSent>, now: Duration) -> bool {
        let Some(known) = self.known.get_mut(id) else { return false };
        let Some(running) = known.running.take_if(|running| running.ticket == ticket) else { return false };
        let is_about_config_map = known.is_about_config_map;
        let started_at = known.started_at.unwrap_or(now);
        let shorter = Duration::from_secs(running.stored_timeout.min(running.wanted_timeout).unsigned_abs());
        known.needs_new_timeout = running.stored_timeout != running.wanted_timeout && now - started_at >= shorter;
        known.is_due = known.needs_new_timeout;
        if known.needs_new_timeout {
            return is_about_config_map;
        }
        if now - started_at >= shorter {
            known.timed_out_after = Some(running.wanted_timeout);
        }
        if known.freshness == Freshness::Started {
            known.freshness = Freshness::Done;
        }
        match result {
            Ok(answer) => self.record_answer(id, Outcome { answer, started_at, ended_at: now }),
            Err(why) => known.not_sent = Some((why, known.not_sent.as_ref().map_or(1, |(_, it)| it.saturating_add(1)))),
        }
        is_about_config_map
    }

    /// A server's first failure counts for all of its paths, and has each of them called.
    fn record_answer(&mut self, id: &str, outcome: Outcome) {
        let Some(known) = self.known.get_mut(id) else { return };
        let was_up = |known: &Known| known.is_about_config_map && known.latest().is_some_and(|it| !is_about_server(it));
        let failed_server = (was_up(known) && is_about_server(&outcome.answer)).then(|| known.server.clone());
        known.not_sent = None;
        known.is_loaded = true;
        known.push(outcome.clone());
        for other in self.known.values_mut().filter(|it| Some(&it.server) == failed_server.as_ref() && was_up(it)) {
            other.push(outcome.clone());
            other.is_due = true;
        }
    }

    /// Call only at the end of a whole pass.
    pub(super) fn end_pass(&mut self) {
        self.entries.clear();
        let asked = &self.asked;
        self.known.retain(|id, known| {
            if !asked.get(id).is_some_and(|asked| asked.needs_fresh) {
                known.freshness = Freshness::NotStarted;
            }
            asked.contains_key(id)
        });
    }

    pub(super) fn next_timer(&self) -> Option<Duration> {
        self.wakeup.tick()
    }
}
