//! A managed CA of one tenant. It signs one certificate and its key is then thrown away, so that nobody, in the tenant
//! or on the hub, can use it again. All state is in the serving Secret, and changes in one write.

use hookherd_pki::{Certificate, Pair};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Data, Error, RotationInput, Serving, last_chance, rotation_time};
use crate::model::{CaSettings, Trust};

const NEXT_KEYS: [&str; 3] = ["next.crt", "next.key", "next-ca.crt"];
const STATE_KEY: &str = "hookherd.v1.json";

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct LocalCa {
    pub trust: Trust,
    /// The last request that a rotation was started for.
    answered: Option<String>,
    #[serde(skip)]
    serving: Option<Serving>,
    /// What is served once its CA is confirmed.
    #[serde(skip)]
    next: Option<Serving>,
}

impl LocalCa {
    pub fn read(data: &Data) -> Self {
        let state = data.get(STATE_KEY).and_then(|json| serde_json::from_slice(json).ok()).unwrap_or_default();
        Self { serving: Serving::read(data, Serving::KEYS), next: Serving::read(data, NEXT_KEYS), ..state }
    }

    pub fn data(&self) -> Data {
        let pairs = [(&self.serving, Serving::KEYS), (&self.next, NEXT_KEYS)];
        let mut data: Data =
            pairs.into_iter().filter_map(|(pair, keys)| Some(pair.as_ref()?.data(keys))).flatten().collect();
        data.insert(STATE_KEY.to_owned(), serde_json::to_vec(self).unwrap_or_default());
        data
    }

    pub fn awaits_switch(&self) -> bool {
        self.next.is_some()
    }

    /// Whether a rotation is under way, or should have begun.
    pub fn is_behind(&self, settings: &CaSettings, now: Timestamp) -> bool {
        let input = RotationInput { settings, names: &Default::default(), confirmed: None, now };
        self.awaits_switch()
            || self.serving.as_ref().is_some_and(|it| input.wants_rotation(&it.ca, self.answered.as_ref()))
    }

    /// The state to store, and when to ask again. `live` is the bundle in the tenant's webhooks: if the Secret has been
    /// lost, a server may still be running on it.
    pub fn advance(mut self, live: Vec<Certificate>, input: &RotationInput<'_>) -> Result<(Self, Timestamp), Error> {
        let now = input.now;
        let request = &input.settings.request;
        let issue = || Serving::issue(&Pair::authority(now, input.settings.validity)?, input);
        let mut serving = match self.serving.take() {
            Some(serving) => serving,
            None => {
                for certificate in live {
                    self.trust.hold(certificate);
                }
                self.answered.clone_from(request);
                self.next.take().map_or_else(issue, Ok)?
            }
        };
        let is_fit = |it: &Serving| it.covers(input.names) && it.ca.not_after > now;
        let is_due = match &self.next {
            Some(next) => !is_fit(next),
            None => !is_fit(&serving) || input.wants_rotation(&serving.ca, self.answered.as_ref()),
        };
        if is_due {
            self.next = Some(issue()?);
            self.answered.clone_from(request);
        }
        self.trust.replace(vec![self.next.as_ref().unwrap_or(&serving).ca.clone()]);
        if let Some(next) = self.next.take_if(|next| input.allows_switch(&self.trust, &serving.ca, &next.ca)) {
            serving = next;
        }
        match &self.next {
            Some(_) => self.trust.hold(serving.ca.clone()),
            None => self.trust.release(now, input.settings.keep_previous),
        }
        self.trust.expire(now);
        self.trust.names = serving.pair.certificate.names();
        let again = self.next.as_ref().map_or(rotation_time(&serving.ca), |next| last_chance(&serving.ca, &next.ca));
        self.serving = Some(serving);
        Ok((self, again))
    }
}
