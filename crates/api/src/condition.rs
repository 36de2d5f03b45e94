//! Conditions in the kstatus convention: `Ready` always, `Reconciling` and `Stalled` only while true.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Reason, State};

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[non_exhaustive]
pub enum ConditionType {
    Ready,
    Reconciling,
    Stalled,
    /// On a set with a CA: whether every tenant has the current one.
    CATrusted,
    /// A type that another version or writer added.
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    #[schemars(with = "String")]
    pub type_: ConditionType,
    pub status: ConditionStatus,
    #[schemars(with = "String")]
    pub reason: Reason,
    #[serde(default)]
    pub message: String,
    pub observed_generation: Option<i64>,
    /// When `status` last changed.
    pub last_transition_time: Option<Time>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[schemars(inline, extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
pub struct Conditions(Vec<Condition>);

impl Conditions {
    pub fn get(&self, type_: ConditionType) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.type_ == type_)
    }

    pub fn ready(&self) -> Option<&Condition> {
        self.get(ConditionType::Ready)
    }

    /// Returns the conditions that replace these for a new verdict. A transition time moves only when its condition's
    /// status does, so an unchanged verdict gives equal conditions.
    #[must_use]
    pub fn next(&self, state: State, reason: Reason, message: &str, generation: Option<i64>, now: Timestamp) -> Self {
        let condition = |type_, status| self.successor(type_, status, (reason, message), generation, now);
        let ready = match state {
            // Helm and Flux wait for as long as Ready is anything else, and nothing is going to happen.
            _ if reason == Reason::Suspended => ConditionStatus::True,
            State::Ready => ConditionStatus::True,
            State::Unknown => ConditionStatus::Unknown,
            State::Failed => ConditionStatus::False,
        };
        let abnormal = match state {
            _ if reason.is_intended() => None,
            _ if reason == Reason::Unreadable => Some(ConditionType::Stalled),
            State::Ready => None,
            State::Failed if !reason.class().may_end_by_itself => Some(ConditionType::Stalled),
            State::Failed | State::Unknown => Some(ConditionType::Reconciling),
        };
        let mut conditions = vec![condition(ConditionType::Ready, ready)];
        conditions.extend(abnormal.map(|type_| condition(type_, ConditionStatus::True)));
        Self(conditions)
    }

    /// Adds a condition that follows `old`, and is true exactly if its reason is a ready one.
    pub fn add(
        &mut self,
        old: &Self,
        type_: ConditionType,
        verdict: (Reason, &str),
        generation: Option<i64>,
        now: Timestamp,
    ) {
        let status = if verdict.0.state() == State::Ready { ConditionStatus::True } else { ConditionStatus::False };
        self.0.push(old.successor(type_, status, verdict, generation, now));
    }

    fn successor(
        &self,
        type_: ConditionType,
        status: ConditionStatus,
        (reason, message): (Reason, &str),
        generation: Option<i64>,
        now: Timestamp,
    ) -> Condition {
        let since = self.get(type_).filter(|old| old.status == status).and_then(|old| old.last_transition_time.clone());
        // The API server keeps whole seconds, and what is read back must equal what was written.
        let now = Time(Timestamp::from_second(now.as_second()).unwrap_or(now));
        Condition {
            type_,
            status,
            reason,
            message: message.to_owned(),
            observed_generation: generation,
            last_transition_time: since.or(Some(now)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(old: &Conditions, reason: Reason, millis: i64) -> Conditions {
        old.next(reason.state(), reason, "m", Some(1), Timestamp::from_millisecond(millis).unwrap())
    }

    #[test]
    fn an_unchanged_verdict_survives_storage_unchanged() {
        let first = after(&Conditions::default(), Reason::Conflict, 1_500);
        let stored = serde_json::from_value(serde_json::to_value(&first).unwrap()).unwrap();
        assert_eq!(after(&stored, Reason::Conflict, 99_000), first);
    }

    #[test]
    fn abnormal_conditions_exist_only_while_true() {
        let types = |c: &Conditions| c.0.iter().map(|c| (c.type_, c.status)).collect::<Vec<_>>();
        use {ConditionStatus::*, ConditionType::*};
        let stalled = after(&Conditions::default(), Reason::Rejected, 0);
        assert_eq!(types(&stalled), [(Ready, False), (Stalled, True)]);
        assert_eq!(types(&after(&stalled, Reason::Unreachable, 0)), [(Ready, Unknown), (Reconciling, True)]);
        assert_eq!(types(&after(&stalled, Reason::Hibernated, 0)), [(Ready, Unknown)]);
        assert_eq!(types(&after(&stalled, Reason::Suspended, 0)), [(Ready, True)]);
        assert_eq!(types(&after(&stalled, Reason::Synced, 0)), [(Ready, True)]);
    }

    #[test]
    fn a_reason_from_another_version_is_not_ready() {
        assert_eq!(serde_json::from_str::<Reason>("\"Novel\"").unwrap().state(), State::Unknown);
    }
}
