//! The budget for the bodies that are held in memory.
//!
//! A real call's body arrives within moments. So when the budget is used up, the body that has been arriving for longest gives way,
//! and callers that never finish theirs cannot keep the others out. The same goes for callers that do not take their answers.

use std::collections::BTreeMap;
use std::collections::btree_map::OccupiedEntry;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::connections::Caller;

/// What a body counts for before its first byte. This stands for its headers and its task, and so bounds the number of requests.
const OVERHEAD: usize = 16 << 10;

/// An answer that has waited this long for its caller may cost that caller its connection.
const STALLED: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) enum ReadError {
    TooLarge,
    NoRoom,
    Broken(hyper::Error),
}

pub(crate) struct Buffers {
    budget: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    used: usize,
    last_id: u64,
    /// The bodies that are still arriving, oldest first.
    unfinished: BTreeMap<u64, Arc<Slot>>,
    /// The room of each whole body.
    finished: BTreeMap<u64, usize>,
    /// Those of them that are answers, with since when they wait for whom.
    unsent: BTreeMap<u64, (Instant, Weak<Caller>)>,
}

/// A body's bytes are behind a lock, so that they can be freed at once when it gives way.
#[derive(Default)]
struct Slot {
    data: Mutex<Vec<u8>>,
    evicted: Notify,
}

/// A body that is being read. Its room is free again once it is dropped or evicted.
struct Unfinished<'a> {
    buffers: &'a Arc<Buffers>,
    id: u64,
    slot: Arc<Slot>,
}

/// A whole body, which has its room for as long as anything refers to it.
struct Finished {
    buffers: Arc<Buffers>,
    id: u64,
    data: Vec<u8>,
}

impl Buffers {
    pub(crate) fn new(budget: usize) -> Arc<Self> {
        Arc::new(Self { budget, state: Mutex::default() })
    }

    /// Reads a whole body of at most `limit` bytes. An answer has a `receiver`.
    pub(crate) async fn read(
        self: &Arc<Self>,
        mut body: Incoming,
        limit: usize,
        receiver: Option<&Arc<Caller>>,
    ) -> Result<Bytes, ReadError> {
        if body.size_hint().lower() > limit as u64 {
            return Err(ReadError::TooLarge);
        }
        let unfinished = self.start()?;
        let slot = unfinished.slot.clone();
        let mut evicted = pin!(slot.evicted.notified());
        loop {
            let frame = tokio::select! {
                biased;
                frame = body.frame() => frame.transpose().map_err(ReadError::Broken)?,
                () = &mut evicted => return Err(ReadError::NoRoom),
            };
            match frame {
                Some(frame) => unfinished.push(&frame.into_data().unwrap_or_default(), limit)?,
                None => return unfinished.finish(receiver),
            }
        }
    }

    fn start(self: &Arc<Self>) -> Result<Unfinished<'_>, ReadError> {
        let state = &mut *self.state.lock();
        state.last_id += 1;
        let id = state.last_id;
        state.take_room(OVERHEAD, self.budget, id)?;
        let slot = state.unfinished.entry(id).or_default().clone();
        Ok(Unfinished { buffers: self, id, slot })
    }
}

impl State {
    /// Only bodies that are older than `id` give way to it.
    fn take_room(&mut self, bytes: usize, budget: usize, id: u64) -> Result<(), ReadError> {
        while self.used + bytes > budget {
            let stalled = self.unsent.first_entry().filter(|entry| entry.get().0.elapsed() >= STALLED);
            if let Some((answer, (_, caller))) = stalled.map(OccupiedEntry::remove_entry) {
                self.release(answer);
                caller.upgrade().inspect(|caller| caller.evict());
                continue;
            }
            let oldest = self.unfinished.first_key_value().map(|(oldest, _)| *oldest).filter(|oldest| *oldest < id);
            self.evict(oldest.ok_or(ReadError::NoRoom)?);
        }
        self.used += bytes;
        Ok(())
    }

    fn release(&mut self, id: u64) {
        self.used -= self.finished.remove(&id).unwrap_or_default();
        self.unsent.remove(&id);
    }

    fn evict(&mut self, id: u64) {
        if let Some(slot) = self.unfinished.remove(&id) {
            self.used -= OVERHEAD + std::mem::take(&mut *slot.data.lock()).capacity();
            slot.evicted.notify_one();
        }
    }
}

impl Unfinished<'_> {
    fn push(&self, more: &[u8], limit: usize) -> Result<(), ReadError> {
        let state = &mut *self.buffers.state.lock();
        let mut data = self.slot.data.lock();
        let needed = data.len() + more.len();
        if !state.unfinished.contains_key(&self.id) {
            return Err(ReadError::NoRoom);
        } else if needed > limit {
            return Err(ReadError::TooLarge);
        } else if needed > data.capacity() {
            let mut larger = Vec::with_capacity((2 * data.capacity()).clamp(needed, limit));
            state.take_room(larger.capacity() - data.capacity(), self.buffers.budget, self.id)?;
            larger.extend_from_slice(&data);
            *data = larger;
        }
        data.extend_from_slice(more);
        Ok(())
    }

    fn finish(self, receiver: Option<&Arc<Caller>>) -> Result<Bytes, ReadError> {
        let mut state = self.buffers.state.lock();
        let slot = state.unfinished.remove(&self.id).ok_or(ReadError::NoRoom)?;
        let data = std::mem::take(&mut *slot.data.lock());
        state.finished.insert(self.id, OVERHEAD + data.capacity());
        state.unsent.extend(receiver.map(|caller| (self.id, (Instant::now(), Arc::downgrade(caller)))));
        drop(state);
        Ok(Bytes::from_owner(Finished { buffers: self.buffers.clone(), id: self.id, data }))
    }
}

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        self.buffers.state.lock().evict(self.id);
    }
}

impl AsRef<[u8]> for Finished {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Drop for Finished {
    fn drop(&mut self) {
        self.buffers.state.lock().release(self.id);
    }
}
