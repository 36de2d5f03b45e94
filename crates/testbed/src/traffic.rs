//! Harmless requests that flow while something else happens.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::JoinSet;

use crate::{Api, wait};

const PAUSE: Duration = Duration::from_millis(20);

/// No flow sends more requests than this, even if nobody stops it.
const MAX_REQUESTS: usize = 30_000;

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub sent: usize,
    pub failures: Vec<String>,
}

pub struct Traffic {
    tallies: Vec<Arc<Mutex<Tally>>>,
    _flows: JoinSet<()>,
}

impl Traffic {
    /// Sends each object to its cluster as a dry run, again and again until this is dropped.
    pub fn start(flows: impl IntoIterator<Item = (Api, Value)>) -> Self {
        let mut tallies = Vec::new();
        let mut tasks = JoinSet::new();
        for (api, object) in flows {
            let tally = Arc::<Mutex<Tally>>::default();
            tallies.push(tally.clone());
            tasks.spawn(async move {
                for _ in 0..MAX_REQUESTS {
                    let failure = api.try_create(&object).await.err();
                    tally.lock().failures.extend(failure.map(|error| format!("{error:#}")));
                    tally.lock().sent += 1;
                    tokio::time::sleep(PAUSE).await;
                }
            });
        }
        Self { tallies, _flows: tasks }
    }

    /// Waits until every flow has had some more answers, and returns all that has happened so far.
    pub async fn tally(&self) -> Result<Tally> {
        let before: Vec<_> = self.tallies.iter().map(|tally| tally.lock().sent).collect();
        wait::until("more requests", async || {
            ensure!(
                self.tallies.iter().zip(&before).all(|(tally, before)| tally.lock().sent > before + 3),
                "a flow is stuck"
            );
            Ok(())
        })
        .await?;
        let mut all = Tally::default();
        for tally in &self.tallies {
            let Tally { sent, failures } = tally.lock().clone();
            all.sent += sent;
            all.failures.extend(failures);
        }
        Ok(all)
    }
}
