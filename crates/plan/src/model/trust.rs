//! The bundle of one CA source, with its history.

use std::collections::BTreeSet;

use hookherd_api::{Ca, Span};
use hookherd_manifest::{bundle, hash};
use hookherd_pki::Certificate;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Trust {
    /// Empty until the source has been good once.
    pub(crate) current: Vec<Certificate>,
    previous: Vec<Previous>,
    /// For a managed CA, the hosts that its serving certificate covers.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) names: BTreeSet<String>,
    /// What is wrong with the source. The rest is then the last good state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
struct Previous {
    certificate: Certificate,
    /// None while a server may still need it.
    until: Option<Timestamp>,
}

impl Trust {
    /// Of the current certificates alone, so that dropping an old one needs no new confirmation.
    pub fn hash(&self) -> String {
        hash(&self.current, 12)
    }

    /// As a `caBundle`.
    pub fn bundle(&self) -> String {
        bundle::encode(self.current.iter().chain(self.previous.iter().map(|previous| &previous.certificate)))
    }

    /// Whether a new CA is published, and the serving certificate is still the old one's.
    pub fn awaits_switch(&self) -> bool {
        self.previous.iter().any(|previous| previous.until.is_none())
    }

    pub fn expiry(&self) -> Option<Timestamp> {
        self.current.iter().map(|certificate| certificate.not_after).max()
    }

    /// The next moment at which something in it ends.
    pub fn next_change(&self, now: Timestamp) -> Option<Timestamp> {
        let ends = self
            .previous
            .iter()
            .flat_map(|previous| previous.until.into_iter().chain([previous.certificate.not_after]));
        ends.chain(self.current.iter().map(|certificate| certificate.not_after)).filter(|end| *end > now).min()
    }

    /// What is displaced stays until [`Self::release`].
    pub(crate) fn replace(&mut self, current: Vec<Certificate>) {
        let displaced = std::mem::replace(&mut self.current, current);
        self.previous.retain(|previous| !self.current.contains(&previous.certificate));
        for certificate in displaced {
            self.hold(certificate);
        }
    }

    /// Keeps a certificate in the bundle until [`Self::release`].
    pub(crate) fn hold(&mut self, certificate: Certificate) {
        match self.previous.iter_mut().find(|previous| previous.certificate == certificate) {
            Some(previous) => previous.until = None,
            None if self.current.contains(&certificate) => {}
            None => self.previous.push(Previous { certificate, until: None }),
        }
    }

    /// Keeps a certificate in the bundle until then, unless it is in it already.
    pub(crate) fn hold_until(&mut self, certificate: &Certificate, until: Timestamp) {
        if !self.has(certificate) {
            self.previous.push(Previous { certificate: certificate.clone(), until: Some(until) });
        }
    }

    pub(crate) fn has(&self, certificate: &Certificate) -> bool {
        self.current.contains(certificate) || self.previous.iter().any(|previous| previous.certificate == *certificate)
    }

    /// Starts the last `keep` of whatever is held. A shorter `keep` than before brings the end forward.
    pub(crate) fn release(&mut self, now: Timestamp, keep: SignedDuration) {
        let until = now.saturating_add(keep).unwrap_or(now);
        for previous in &mut self.previous {
            previous.until = Some(previous.until.map_or(until, |earlier| earlier.min(until)));
        }
    }

    pub(crate) fn expire(&mut self, now: Timestamp) {
        self.previous
            .retain(|previous| previous.until.is_none_or(|until| until > now) && previous.certificate.not_after > now);
    }
}

/// The part of a set's CA that is outside its revision.
#[derive(Clone, Debug, PartialEq)]
pub struct CaSettings {
    pub keep_previous: SignedDuration,
    pub validity: SignedDuration,
    /// The mark of the latest `hookherd rotate-ca`.
    pub request: Option<String>,
}

impl CaSettings {
    pub(crate) fn of(ca: Option<&Ca>, request: Option<&String>) -> Self {
        let validity = ca.and_then(|ca| Some(&ca.managed.as_ref()?.validity));
        Self {
            keep_previous: ca.map_or(&Span::keep_previous(), |ca| &ca.keep_previous).duration(),
            validity: validity.unwrap_or(&Span::validity()).duration(),
            request: request.cloned(),
        }
    }
}
