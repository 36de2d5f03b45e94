//! Writes the status of a set or an override, once its tenants' reports have been gathered.

use std::time::Duration;

use hookherd_api::Conditions;
use hookherd_client::backoff::Backoff;
use hookherd_client::clock;
use serde::Serialize;
use tracing::warn;

use crate::hub::{Own, Transitions, Writer};
use crate::key::Key;

/// How long tenants' reports are gathered into one status write.
pub(super) const GATHER: Duration = Duration::from_millis(300);

/// A status that differs from the stored one.
pub(super) struct Update<'a, S> {
    pub(super) status: &'a S,
    pub(super) old_conditions: &'a Conditions,
    pub(super) new_conditions: &'a Conditions,
    /// No more reports will come, so there is nothing to gather.
    pub(super) is_final: bool,
}

#[derive(Default)]
pub(super) struct StatusWriter {
    due: Option<Duration>,
    /// After a write that failed, none is made before this.
    retry_at: Duration,
    backoff: Backoff,
    transitions: Option<Transitions>,
}

impl StatusWriter {
    /// Writes the update if it is due. Returns when to call this again, if it is still to be written.
    pub(super) async fn write<K: Own>(
        &mut self,
        writer: Writer<'_>,
        object: &K,
        update: Option<Update<'_, impl Serialize + Sync>>,
    ) -> Option<Duration> {
        let now = clock::tick();
        let gathered = self.due.take().unwrap_or(now + GATHER);
        let update = update?;
        let due = if update.is_final { now } else { gathered }.max(self.retry_at);
        if due > now {
            return Some(*self.due.insert(due));
        }
        match writer.status(object, update.status).await {
            Ok(true) => {
                self.backoff.reset();
                let transitions =
                    self.transitions.get_or_insert_with(|| Transitions::since(Some(update.old_conditions)));
                transitions.tell(writer, object, update.new_conditions).await;
            }
            // The object has changed, which brings another pass.
            Ok(false) => {}
            Err(error) => {
                warn!(kind = %K::kind(&()), object = %Key::of(object), %error, "cannot write the status");
                self.retry_at = clock::tick() + self.backoff.next_pause();
                self.due = Some(self.retry_at);
            }
        }
        self.due
    }
}
