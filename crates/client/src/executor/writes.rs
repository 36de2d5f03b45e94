//! Sends batches of writes. The batches go side by side, so that one set's trouble holds up no other.

use futures::future::join_all;
use futures::{StreamExt, stream};
use hookherd_api::{Reason, Verdict};
use hookherd_plan::tenant::{Batch, Event, Outcome, Write};

use super::{Interrupt, PARALLEL};
use crate::tenant::{ConnectionError, TenantClient};

type Results = Vec<Result<Outcome, ConnectionError>>;

/// Reports every outcome that there is, even if the connection then turns out to be broken.
pub(super) async fn send(
    batches: Vec<Batch>,
    client: &TenantClient,
    interrupt: &Interrupt,
    mut observe: impl FnMut(Event),
) -> Result<(), ConnectionError> {
    let results = join_all(batches.iter().map(|batch| send_batch(batch, client, interrupt))).await;
    let mut broken = Ok(());
    for (batch, (results, was_dry_run)) in batches.into_iter().zip(results) {
        for (write, result) in batch.writes.into_iter().zip(results) {
            match result {
                Ok(Outcome::Done(_)) if was_dry_run => {}
                Ok(outcome) => observe(Event::Written(Box::new(write), outcome)),
                Err(error) => broken = broken.and(Err(error)),
            }
        }
    }
    broken
}

/// Returns the results, and whether they are those of a dry run that did not pass.
async fn send_batch(batch: &Batch, client: &TenantClient, interrupt: &Interrupt) -> (Results, bool) {
    if batch.dry_run_first {
        let results = send_all(batch, client, interrupt, true).await;
        if !results.iter().all(|result| matches!(result, Ok(Outcome::Done(_)))) {
            return (results, true);
        }
    }
    (send_all(batch, client, interrupt, false).await, false)
}

/// The results are in the order of the writes, and end before the late ones if an earlier one has not gone through.
async fn send_all(batch: &Batch, client: &TenantClient, interrupt: &Interrupt, dry_run: bool) -> Results {
    // Every write is conditional, so one that is given up may safely have happened.
    let send = async |write: &Write| {
        tokio::select! {
            biased;
            result = client.send(write, dry_run) => result,
            () = interrupt.clone() => {
                let message = format!("the write to {} is slow, and has made way for an override", write.key);
                Ok(Outcome::Failed(Verdict::new(Reason::Progressing, message)))
            }
        }
    };
    let mut results = Results::new();
    for writes in batch.writes.chunk_by(|one, next| dry_run || one.is_late() == next.is_late()) {
        let sends: Vec<_> = writes.iter().map(send).collect();
        results.extend(stream::iter(sends).buffered(PARALLEL).collect::<Vec<_>>().await);
        if !results.iter().all(|result| matches!(result, Ok(Outcome::Done(_)))) {
            break;
        }
    }
    results
}
