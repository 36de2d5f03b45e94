//! What tenants should trust, and the phases of a rotation.
//!
//! A rotation publishes the new CA beside the old, switches the serving certificate once that is confirmed, and drops
//! the old CA later. No phase is stored as such: each follows from the certificates that exist, so a crash loses none.
//! New keys are drawn at random here; like every other write, they leave as data.

mod confirmations;
pub mod hub;
pub mod local;
mod secret;
pub mod source;

use std::collections::{BTreeMap, BTreeSet};

use hookherd_pki::{Certificate, Pair};
use jiff::Timestamp;

use crate::model::{CaSettings, Trust};

pub use self::confirmations::{Confirmations, ENFORCEMENT_LAG, switch_delay};
pub use self::secret::{OwnedSecret, SecretChange, SecretWrite, TLS, secret_data, set_of};
pub use hookherd_pki::Error;

/// The content of a Secret.
pub type Data = BTreeMap<String, Vec<u8>>;

/// What a managed CA has to answer to.
pub struct RotationInput<'a> {
    pub settings: &'a CaSettings,
    /// The host names of every revision in use.
    pub names: &'a BTreeSet<String>,
    /// The [`Trust::hash`] that everyone who matters has confirmed.
    pub confirmed: Option<&'a str>,
    pub now: Timestamp,
}

impl RotationInput<'_> {
    /// `answered` is the last request that a rotation was started for.
    fn wants_rotation(&self, ca: &Certificate, answered: Option<&String>) -> bool {
        self.now >= rotation_time(ca) || self.settings.request.as_ref().is_some_and(|request| Some(request) != answered)
    }

    fn allows_switch(&self, trust: &Trust, from: &Certificate, to: &Certificate) -> bool {
        self.confirmed == Some(&trust.hash()) || self.now >= last_chance(from, to)
    }
}

fn rotation_time(ca: &Certificate) -> Timestamp {
    ca.after(2.0 / 3.0)
}

/// When laggards are no longer waited for: with a tenth of the old CA's life left. A rotation that began late, as after
/// an outage of the controller, still gets half of the time that there was.
fn last_chance(old: &Certificate, new: &Certificate) -> Timestamp {
    let began = new.after(0.0);
    let halfway = began.saturating_add(old.not_after.duration_since(began) / 2).unwrap_or(began);
    old.after(0.9).max(halfway)
}

/// A server's certificate and key, and the CA that signed them.
#[derive(Clone, Debug, PartialEq)]
pub struct Serving {
    pub pair: Pair,
    pub ca: Certificate,
}

impl Serving {
    /// The keys of a `kubernetes.io/tls` Secret.
    pub const KEYS: [&str; 3] = ["tls.crt", "tls.key", "ca.crt"];

    /// None unless the three belong together.
    pub fn read(data: &Data, keys: [&str; 3]) -> Option<Self> {
        let [certificate, key, ca] = keys.map(|key| data.get(key));
        let pair = Pair::read(certificate?, key?)?;
        let ca = Certificate::all_in(ca?).ok()?.into_iter().next()?;
        pair.certificate.is_signed_by(&ca).then_some(Self { pair, ca })
    }

    pub fn data(&self, keys: [&str; 3]) -> Data {
        let values = [self.pair.certificate.pem(), self.pair.key_pem().to_owned(), self.ca.pem()];
        keys.map(str::to_owned).into_iter().zip(values.map(String::into_bytes)).collect()
    }

    fn issue(authority: &Pair, input: &RotationInput<'_>) -> Result<Self, Error> {
        Ok(Self { pair: authority.serve(input.names, input.now)?, ca: authority.certificate.clone() })
    }

    fn covers(&self, names: &BTreeSet<String>) -> bool {
        self.pair.certificate.names().is_superset(names)
    }
}
