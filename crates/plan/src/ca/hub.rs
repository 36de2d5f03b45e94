//! A managed CA on the hub. Its key is kept, so that a new host name needs no rotation.

use hookherd_pki::{Certificate, Pair};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Data, Error, RotationInput, Serving, last_chance, rotation_time};
use crate::model::Trust;

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Keyring {
    /// The newest is last. An older one is kept until the switch.
    authorities: Vec<Pair>,
    /// The last request that a rotation was started for.
    answered: Option<String>,
    /// The CAs that were switched from, each with the time until which a server may still use it. The record has them too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    replaced: Vec<(Certificate, Timestamp)>,
    /// When the key of the CA in use was found to be lost, until a rotation begins.
    #[serde(skip_serializing_if = "Option::is_none")]
    lost_at: Option<Timestamp>,
}

impl Keyring {
    const KEY: &str = "keyring.v1.json";

    /// A keyring that is damaged reads as an empty one.
    pub fn read(data: &Data) -> Self {
        data.get(Self::KEY).and_then(|json| serde_json::from_slice(json).ok()).unwrap_or_default()
    }

    /// Whether the served CA's key is lost, and no rotation has begun yet.
    pub fn is_key_lost(&self) -> bool {
        self.lost_at.is_some()
    }

    pub fn data(&self) -> Data {
        Data::from([(Self::KEY.to_owned(), serde_json::to_vec(self).unwrap_or_default())])
    }
}

#[derive(Debug)]
pub enum RotationStep {
    /// Store this, and ask again.
    Keyring(Keyring),
    Serving(Box<Serving>),
    /// The trust is up to date. Ask again when anything changes, and at this time.
    Done(Timestamp),
}

pub fn advance(
    trust: &mut Trust,
    keyring: &Keyring,
    serving: Option<&Serving>,
    input: &RotationInput<'_>,
) -> Result<RotationStep, Error> {
    let now = input.now;
    let authorities: Vec<&Pair> =
        keyring.authorities.iter().filter(|pair| pair.is_whole() && pair.certificate.not_after > now).collect();
    let keyless = serving.filter(|_| authorities.is_empty());
    if let Some(step) = keyless.and_then(|serving| go_on_without_key(trust, keyring, serving, input)) {
        return Ok(step);
    }
    // What the server has, or had before its Secret went.
    let in_use = serving.map(|serving| &serving.ca).or(authorities.first().map(|pair| &pair.certificate));
    let signer_of =
        |ca: &Certificate| -> Option<&Pair> { authorities.iter().copied().find(|pair| pair.certificate == *ca) };
    let is_due = |newest: &&&Pair| {
        in_use == Some(&newest.certificate) && input.wants_rotation(&newest.certificate, keyring.answered.as_ref())
    };
    let (Some(newest), Some(in_use)) = (authorities.last().filter(|newest| !is_due(newest)), in_use) else {
        let new = Pair::authority(now, input.settings.validity)?;
        let authorities: Vec<Pair> = in_use.and_then(signer_of).cloned().into_iter().chain([new]).collect();
        return Ok(RotationStep::Keyring(Keyring {
            authorities,
            answered: input.settings.request.clone(),
            lost_at: None,
            ..keyring.clone()
        }));
    };

    trust.problem = None;
    // The record was lost, or is from before the switch.
    if !trust.has(in_use) {
        for (certificate, until) in &keyring.replaced {
            trust.hold_until(certificate, *until);
        }
    }
    trust.replace(vec![newest.certificate.clone()]);
    // After a reinstall this is all that is known of the bundle that tenants have.
    trust.hold(in_use.clone());
    let has_switched = *in_use == newest.certificate;
    let may_switch = has_switched || input.allows_switch(trust, in_use, &newest.certificate);
    let is_right =
        |signer: &Pair| serving.is_some_and(|serving| serving.ca == signer.certificate && serving.covers(input.names));
    match if may_switch { Some(*newest) } else { signer_of(in_use) } {
        Some(signer) if !is_right(signer) => {
            return Ok(RotationStep::Serving(Box::new(Serving::issue(signer, input)?)));
        }
        None if serving.is_none_or(|serving| !serving.covers(input.names)) => {
            trust.problem =
                Some("the CA's key was lost, so new host names wait for the rotation: see CATrusted".to_owned());
        }
        _ => {}
    }
    if has_switched && keyring.authorities.len() > 1 {
        let until = now.saturating_add(input.settings.keep_previous).unwrap_or(now);
        let mut replaced = keyring.replaced.clone();
        replaced.retain(|(certificate, end)| *end > now && trust.has(certificate));
        let older = authorities.iter().filter(|pair| pair.certificate != *in_use);
        replaced.extend(older.map(|pair| (pair.certificate.clone(), until)));
        return Ok(RotationStep::Keyring(Keyring {
            authorities: vec![(*newest).clone()],
            replaced,
            ..keyring.clone()
        }));
    }
    if has_switched {
        trust.release(now, input.settings.keep_previous);
    }
    trust.expire(now);
    trust.names = serving.map(|serving| serving.pair.certificate.names()).unwrap_or_default();
    Ok(RotationStep::Done(if has_switched { rotation_time(in_use) } else { last_chance(in_use, &newest.certificate) }))
}

/// A hub that has lost the key may have lost tenants too, and a rotation cannot wait for those. So the served certificate
/// stays in use for `keepPrevious`, while they are restored. This is None once a rotation is needed.
fn go_on_without_key(
    trust: &mut Trust,
    keyring: &Keyring,
    serving: &Serving,
    input: &RotationInput<'_>,
) -> Option<RotationStep> {
    let RotationInput { settings, now, .. } = *input;
    let end = keyring.lost_at.unwrap_or(now).checked_add(settings.keep_previous).ok()?.min(rotation_time(&serving.ca));
    if now >= end || !serving.covers(input.names) {
        return None;
    } else if keyring.lost_at.is_none() {
        // `rotate-ca` writes the time, so a request from before the served CA has been answered.
        let issued = serving.ca.after(0.0).as_second();
        let is_older = |request: &String| request.parse::<Timestamp>().is_ok_and(|at| at.as_second() <= issued);
        let answered = settings.request.clone().filter(is_older);
        return Some(RotationStep::Keyring(Keyring { lost_at: Some(now), answered, ..keyring.clone() }));
    } else if input.wants_rotation(&serving.ca, keyring.answered.as_ref()) {
        return None;
    }
    trust.problem = None;
    trust.replace(vec![serving.ca.clone()]);
    trust.release(now, settings.keep_previous);
    trust.expire(now);
    trust.names = serving.pair.certificate.names();
    Some(RotationStep::Done(end))
}
