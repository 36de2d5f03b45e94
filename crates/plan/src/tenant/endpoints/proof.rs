//! Whether an endpoint answers, by the tenant's own API server or else by the evidence that there is.

use std::borrow::Cow;

use hookherd_api::{ObjectRef, Reason, Verdict, Webhook};
use hookherd_manifest::check::{self, Answer, Entry, likely_fix};
use hookherd_manifest::render::{RenderedProbe, Rendering};
use hookherd_manifest::{ObjectKey, Owner, bundle, hash};
use hookherd_pki::Certificate;
use hookherd_rules::UNPROVEN_PATH;
use serde_json::Value;

use crate::model::SetView;
use crate::tenant::checks::{BackendResult, Call, Checks, NoAnswer, cause};
use crate::tenant::inputs::Inputs;
use crate::tenant::replaced_ca::Kept;
use crate::tenant::state::{ObjectCache, TenantState};
use crate::tenant::step::Connection;

pub(crate) enum Proof {
    /// The write needs no proof.
    NotNeeded,
    Passed,
    Pending,
    /// The verdict is `BackendNotReady`.
    Failed(Verdict),
}

/// Why an endpoint is not proven.
pub(super) enum Doubt {
    NoAnswer(NoAnswer),
    Failure(Failure),
}

pub(super) struct Failure {
    /// These words complete a sentence that has the endpoint as its subject, and are followed by the API server's.
    what: String,
    words: String,
    fix: String,
}

impl From<NoAnswer> for Doubt {
    fn from(why: NoAnswer) -> Self {
        Self::NoAnswer(why)
    }
}

impl Failure {
    pub(super) fn of_call(answer: &Answer, webhook: Webhook<'_>) -> Self {
        let words = answer.failure().unwrap_or_default().to_owned();
        let mut fix = likely_fix(&words).to_owned();
        if matches!(answer, Answer::Errored(_)) {
            fix += &format!(
                ". If the backend works and only dislikes the check's object, acknowledge the rule {} for {}",
                UNPROVEN_PATH.id,
                webhook.name()
            );
        }
        Self { what: "fails the check".to_owned(), words, fix }
    }

    pub(super) fn of_service(service: &ObjectRef, why: &str) -> Self {
        let fix = "Start the backend, or correct the Service reference".to_owned();
        Self { what: "is not ready".to_owned(), words: format!("Service {service} {why}"), fix }
    }

    pub(super) fn not_sent(words: String) -> Self {
        Self { what: "cannot be checked just now".to_owned(), words, fix: "Check the cluster".to_owned() }
    }

    /// `lead` says what follows from the failure, and `way_out` is the last sentence.
    pub(super) fn verdict(self, reason: Reason, lead: &str, webhook: Webhook<'_>, way_out: &str) -> Verdict {
        let Self { what, words, fix } = self;
        let address = webhook.client_config().address();
        let cause = cause::of_call(&(lead, &address, &what, way_out), &words);
        Verdict::new(reason, format!("{lead}, because {address} {what}: {words}. {fix}. {way_out}")).with_cause(cause)
    }
}

/// What an address has given for the check's ConfigMap while it was in force.
#[derive(Clone, Copy)]
pub(super) enum Given {
    Review,
    /// It has sent some HTTP reply, which may have been an error.
    Reply,
}

impl Given {
    /// Identifies this fact in the tenant's status.
    pub(super) fn id(self, webhook: Webhook<'_>) -> String {
        hash(&(webhook.client_config().address(), matches!(self, Self::Review)), 8)
    }
}

/// What one set needs in order to ask for proofs.
pub(crate) struct Prover<'a> {
    pub(crate) set: &'a SetView,
    /// The rendering that has the probe and the acknowledgements.
    pub(crate) rendering: Option<&'a Rendering>,
    pub(crate) state: &'a TenantState,
    pub(crate) inputs: &'a Inputs<'a>,
    /// The tenant's real objects, where those are not the ones that are planned on.
    pub(crate) tenant_objects: Option<&'a ObjectCache>,
    pub(crate) checks: &'a mut Checks,
}

impl Prover<'_> {
    pub(super) fn owner(&self) -> &Owner {
        &self.state.objects.owner
    }

    /// The webhook as the tenant calls it. A payload does not show a bundle that was injected there.
    pub(crate) fn as_called<'w>(&self, key: &ObjectKey, webhook: Webhook<'w>) -> Cow<'w, Value> {
        let real = self.tenant_objects.and_then(|objects| objects.get(key)?.content.webhook(webhook.name()));
        match real.and_then(|real| Webhook(real).ca_bundle()) {
            Some(bundle) if webhook.ca_bundle().is_none() && webhook.client_config().0.is_object() => {
                let mut copy = webhook.0.clone();
                copy["clientConfig"]["caBundle"] = bundle.into();
                Cow::Owned(copy)
            }
            _ => Cow::Borrowed(webhook.0),
        }
    }

    /// Why an old certificate stays, if the tenant cannot be checked.
    pub(super) fn why_kept(&self, certificate: &Certificate) -> Option<Kept> {
        Kept::of(&bundle::id_of(certificate), self.set, self.state, self.inputs)
    }

    pub(super) fn call(&self, entry: Entry, object: Option<&Value>) -> Call {
        Call { set: self.set.name.clone(), entry, object: object.cloned() }
    }

    fn fresh(&mut self, entry: Entry, object: Option<&Value>) -> Result<Answer, NoAnswer> {
        let call = self.call(entry, object);
        let now = self.inputs.now.tick;
        self.checks.usable_endpoints(&self.state.connection, now)?.fresh(call, now)
    }

    fn is_waived(&self, key: &ObjectKey, webhook: Webhook<'_>) -> bool {
        let desired = self.rendering.and_then(|rendering| rendering.object(key));
        desired.is_some_and(|desired| desired.acknowledges(&UNPROVEN_PATH, webhook.name()))
    }

    fn has_given(&self, given: Given, webhook: Webhook<'_>) -> bool {
        let check = self.state.status.set(&self.set.name).and_then(|entry| entry.check.as_ref());
        check.is_some_and(|check| check.answered.contains(&given.id(webhook)))
    }

    /// Returns the test of whether an answer about the check's ConfigMap means that real calls fail too.
    pub(super) fn failure_test(&self, key: &ObjectKey, webhook: Webhook<'_>) -> impl Fn(&Answer) -> bool + use<> {
        let is_waived = self.is_waived(key, webhook);
        let must_review = !is_waived && (self.has_given(Given::Review, webhook) || check::covers_config_maps(webhook));
        let must_reply = must_review || (!is_waived && self.has_given(Given::Reply, webhook));
        move |answer| match answer {
            Answer::Errored(_) => must_review,
            Answer::Dropped(_) => must_reply,
            other => other.fails_for_any_kind(),
        }
    }

    /// Asks for fresh proof that the endpoint of `new` answers. `old` is the webhook that it would replace.
    pub(super) fn answers(&mut self, key: &ObjectKey, old: Option<Webhook<'_>>, new: Webhook<'_>) -> Result<(), Doubt> {
        let fail = |answer: &Answer| Err(Doubt::Failure(Failure::of_call(answer, new)));
        let answer = self.fresh(Entry::for_endpoint(self.owner(), new), None)?;
        if answer.is_review() {
            return Ok(());
        } else if self.failure_test(key, new)(&answer) {
            return fail(&answer);
        }

        // The backend may only dislike ConfigMaps. Each of the following can show that there is more to it.
        if matches!(answer, Answer::Dropped(_))
            && !matches!(self.fresh(Entry::for_handshake(self.owner(), new), None)?, Answer::Untrusted(_))
        {
            return fail(&answer);
        } else if self.is_waived(key, new) {
            return Ok(());
        }
        let probed = self.probe().into_iter().flat_map(|probe| probe.object.iter().chain(&probe.allowed)).cloned();
        let samples: Vec<_> = probed.chain(check::sample_for(new, self.checks.endpoints.namespace())).collect();
        for sample in &samples {
            match self.fresh(Entry::for_rules(self.owner(), new), Some(sample)) {
                Ok(answer) if answer.is_review() => return Ok(()),
                Ok(Answer::NotCalled) | Err(NoAnswer::NotSent(_) | NoAnswer::Unavailable(_)) => {}
                Ok(answer) => return fail(&answer),
                Err(NoAnswer::Pending) => return Err(NoAnswer::Pending.into()),
            }
        }
        let is_other_path = |old: &Webhook<'_>| {
            let (old, new) = (old.client_config(), new.client_config());
            old.server() == new.server() && old.path() != new.path()
        };
        match old.filter(is_other_path) {
            Some(old) if self.fresh(Entry::for_endpoint(self.owner(), old), None)?.is_review() => fail(&answer),
            _ => Ok(()),
        }
    }

    fn probe(&self) -> Option<&RenderedProbe> {
        self.rendering?.probe.as_deref()
    }

    /// Asks for fresh proof that the webhook would admit each object of `probe.allowed`.
    pub(super) fn admits_allowed(&mut self, webhook: Webhook<'_>) -> Result<(), Doubt> {
        let objects = self.probe().map(|probe| probe.allowed.clone()).unwrap_or_default();
        let answers: Vec<_> =
            objects.iter().map(|it| self.fresh(Entry::replica(self.owner(), webhook), Some(it))).collect();
        for (index, answer) in answers.into_iter().enumerate() {
            let (verb, words, fix) = match answer {
                Ok(Answer::Admitted | Answer::NotCalled) => continue,
                Ok(Answer::Denied(words)) => ("denies", words, "Correct the backend, or that object"),
                Ok(answer) => ("fails on", answer.failure().unwrap_or_default().to_owned(), "Correct the backend"),
                Err(NoAnswer::NotSent(words)) => (
                    "cannot be asked about",
                    words,
                    "Correct that object, or let hookherd create it, as `hookherd onboard --probe-namespace` does",
                ),
                Err(why) => return Err(why.into()),
            };
            let what = format!("{verb} probe.allowed[{index}]");
            return Err(Doubt::Failure(Failure { what, words, fix: fix.to_owned() }));
        }
        Ok(())
    }

    /// Where hookherd cannot check, a webhook that fails closed still needs its Service to have something behind it.
    pub(super) fn has_evidence(&mut self, webhook: Webhook<'_>, is_repair: bool) -> Result<(), Doubt> {
        let service = webhook.client_config().service();
        let needs_service = webhook.fails_closed() && self.state.connection != Connection::NotWanted;
        let Some(object) = service.object().filter(|_| needs_service) else { return Ok(()) };
        match self.checks.backend(&object, service.port(), None, self.inputs.now.tick) {
            Some(BackendResult::Ready) => Ok(()),
            Some(BackendResult::Unknown(_)) if is_repair => Ok(()),
            Some(BackendResult::NotReady(why) | BackendResult::Unknown(why)) => {
                Err(Doubt::Failure(Failure::of_service(&object, why)))
            }
            None => Err(NoAnswer::Pending.into()),
        }
    }
}
