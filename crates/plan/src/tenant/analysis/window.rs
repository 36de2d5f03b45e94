//! Adds up the calls that were made to the revision, from the differences between readings.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hookherd_api::Webhook;
use jiff::Timestamp;

use super::{LOADING, own_calls};
use crate::model::{CallCounts, Scrape, WebhookId};

/// A load balancer may lead each reading to another of this many API servers.
const MAX_PROCESSES: usize = 8;

/// No call to a webhook takes longer.
const LONGEST_CALL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Window {
    /// By process, its latest reading and when that was started.
    latest: BTreeMap<Option<Timestamp>, (Duration, Arc<Scrape>)>,
    /// The processes whose calls up to that reading are in the totals.
    counted: BTreeSet<Option<Timestamp>>,
    /// By webhook, all calls and hookherd's own. The two are read a moment apart, so they are subtracted only at the end.
    totals: BTreeMap<WebhookId, (CallCounts, CallCounts)>,
}

/// A backend that hangs ends its calls long after a fix has moved the webhook away from it. So these calls, which ended when
/// the revision was `age` old or older, do not count if the slow ones among them may have taken longer than that.
fn may_be_older_than(calls: &CallCounts, age: Duration) -> bool {
    let (slow, _) = calls.slower_than(LOADING);
    let mean = u32::try_from(slow).ok().and_then(|slow| calls.total_time.checked_div(slow));
    mean.is_some_and(|mean| mean.min(LONGEST_CALL) > age)
}

impl Window {
    /// `counts_from` is when the revision came into force, if it has.
    pub(super) fn add(
        &mut self,
        scrape: Arc<Scrape>,
        webhooks: &BTreeMap<WebhookId, Webhook<'_>>,
        read_at: Duration,
        counts_from: Option<Duration>,
    ) {
        if self.latest.len() > MAX_PROCESSES {
            self.latest.clear();
            self.counted.clear();
        }
        let continues = self.counted.remove(&scrape.process_start);
        let Some((since, before)) = self.latest.insert(scrape.process_start, (read_at, scrape.clone())) else { return };
        let none = CallCounts::default();
        let mut differences = Vec::new();
        for (id, webhook) in webhooks {
            let [old, new] = [&before, &scrape].map(|scrape| scrape.webhooks.get(id).unwrap_or(&none));
            if new.calls < old.calls {
                return;
            }
            differences.push((id, *webhook, new.combine(old, u64::saturating_sub)));
        }

        let Some(age) = counts_from.and_then(|from| since.checked_sub(from)).map(|age| age + LOADING) else { return };
        if differences.iter().any(|(.., calls)| may_be_older_than(calls, age)) {
            return;
        }
        self.counted.insert(scrape.process_start);
        // A dry run that overlaps a reading may be on either side of it, and must not pass for real traffic.
        let earlier = if continues { &before.own_dry_runs } else { &before.own_dry_runs_before };
        let sent_before = |dry_run| earlier.get(dry_run).copied().unwrap_or(0);
        let dry_runs =
            scrape.own_dry_runs.iter().map(|(it, count)| (it, count.saturating_sub(sent_before(it)))).collect();
        for (id, webhook, calls) in differences {
            let (all, own) = self.totals.entry(id.clone()).or_default();
            *all = all.combine(&calls, u64::saturating_add);
            *own = own.combine(&own_calls::to(webhook, &dry_runs), u64::saturating_add);
        }
    }

    /// The histogram still has hookherd's own calls.
    pub(super) fn real_calls(&self, webhook: &WebhookId) -> CallCounts {
        self.totals.get(webhook).map(|(all, own)| all.combine(own, u64::saturating_sub)).unwrap_or_default()
    }
}
