//! Asks for proof that a set's webhooks work, once all else is well with it.

use std::time::Duration;

use hookherd_api::{Reason, Verdict};
use hookherd_manifest::hash;

use super::Tenant;
use super::converge::Work;
use super::errands::{Answer, Errand, Topic};
use super::intent::Delivery;

impl Tenant {
    pub(super) fn probe(&mut self, delivery: &Delivery, work: &mut Work, now: Duration) {
        let Some((rendering, trial)) = delivery.rendering.as_ref().and_then(|it| Some((it, it.probe.as_ref()?))) else {
            return;
        };
        // Under an override, the probe runs only for a rollout, and only if it still reaches the webhooks.
        let is_on_trial = delivery.order.is_on_trial && rendering.revision == delivery.set.target.id;
        let spec = delivery.set.target.spec.probe.as_ref().filter(|_| is_on_trial);
        if delivery.setback.is_some()
            || work.overrides.iter().any(|it| spec.is_none_or(|spec| it.hides(spec)))
            || !work.problems.is_empty()
            || work.pending.is_some()
        {
            return;
        }
        if self.lacks_connection() {
            return work.notes.push("The probe needs a secretRef".to_owned());
        }
        // Any write, ours or not, calls for a new one.
        let real = self.courier.as_ref().map_or(&self.live, |courier| &courier.observed);
        let versions = rendering
            .objects
            .iter()
            .map(|it| (&it.hash, real.get(&it.key).map(|live| &live.metadata.resource_version)));
        let subject = hash(&(&rendering.revision, &**trial, versions.collect::<Vec<_>>(), &delivery.order.proof), 16);
        match self.errands.ask(Topic::Probe(delivery.set.name.clone()), subject, now, || Errand::Probe(trial.clone())) {
            Some(Answer::Yes | Answer::Object(_)) => work.is_probed = true,
            // That is no verdict on the revision, so it must not fail a rollout.
            Some(Answer::Error(why)) => work
                .problems
                .push(Verdict::new(Reason::Unreachable, format!("the probe cannot be made: {why}: check the cluster"))),
            Some(Answer::No(why)) => work
                .problems
                .push(Verdict::new(Reason::ProbeFailed, format!("the probe failed three times in a row: {why}"))),
            None => work.await_answer("applied, and waiting for the probe".to_owned()),
        }
    }
}
