//! A rescue in one cluster.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use hookherd_api::{Binding, Kind, Reason, Verdict, marks};
use hookherd_client::http::{call, post_params};
use hookherd_client::tenant::{ConnectionError, TenantClient};
use hookherd_manifest::{Content, LiveObject, Refusal, param_check, pause, warn_copy};
use jiff::Timestamp;
use kube::api::PostParams;

use super::undo;

/// A controller or an injector may write the object at the same moment.
const MAX_TRIES: usize = 10;

pub(super) enum Change {
    Disable { until: Timestamp, reason: String },
    Undo { force: bool },
}

pub(super) struct Rescue {
    /// The name of a set, or of one of its webhooks.
    pub(super) name: String,
    pub(super) change: Change,
    pub(super) is_dry_run: bool,
}

fn set_of(object: &LiveObject) -> Option<&String> {
    object.content.annotations.get(marks::SET)
}

impl Rescue {
    /// Returns whether the cluster has the set. `tell` gets a line for each object.
    pub(super) async fn in_cluster(&self, client: &TenantClient, tell: impl Fn(&str)) -> Result<bool, Verdict> {
        let list = async |kind: Kind| (kind, client.list(kind, None).await);
        let mut all = Vec::new();
        // What ails the policies must not keep the webhooks from being rescued.
        let mut result = Ok(());
        for (kind, listed) in join_all(Kind::all().filter(|kind| !kind.is_interpreter_webhook()).map(list)).await {
            match listed {
                Ok(objects) => all.extend(objects.into_iter().map(|object| LiveObject::new(kind, object))),
                Err(error) if kind.is_built_in() => return Err(client.verdict(error)),
                Err(error) if error.code() == Some(404) => {}
                Err(error) if error.code() == Some(403) => {
                    tell(&format!("warning: you may not list {}, so none of those is changed", kind.info().plural))
                }
                Err(error) => result = Err(client.verdict(error).followed_by(&format!("; so no {kind} is changed"))),
            }
        }
        all.retain(|object| !warn_copy::is_copy(&object.key) && !param_check::is_check(&object.key));
        let objects = self.objects_of_set(&all)?;
        if let Change::Undo { force: false } = self.change {
            undo::check(client, &objects, &all, &tell).await?;
        }
        let change = async |object: &LiveObject| {
            let what = self.change_object(client, object.clone()).await?;
            tell(&format!("{} {what}{}", object.key, if self.is_dry_run { " (dry run)" } else { "" }));
            Ok(())
        };
        // A policy may deny writes to webhook configurations, and stops a moment after it is disabled.
        let (policies, others): (Vec<_>, Vec<_>) =
            objects.iter().copied().partition(|it| it.key.kind.is_policy_or_binding());
        let groups =
            if matches!(self.change, Change::Disable { .. }) { [policies, others] } else { [others, policies] };
        for group in groups {
            result =
                result.and(join_all(group.into_iter().map(change)).await.into_iter().collect::<Result<(), Verdict>>());
        }
        result?;
        Ok(!objects.is_empty())
    }

    fn objects_of_set<'a>(&self, all: &'a [LiveObject]) -> Result<Vec<&'a LiveObject>, Verdict> {
        let name = &self.name;
        let of = |set: &String| all.iter().filter(|object| set_of(object) == Some(set)).collect::<Vec<_>>();
        let has_name = |object: &&LiveObject| match object.key.kind.is_policy_or_binding() {
            true => object.key.name == *name || Binding(object.content.spec()).policy_name() == name,
            false => object.stored().webhook(name).is_some(),
        };
        let with_webhook = all.iter().filter(has_name);
        let sets = Vec::from_iter(with_webhook.filter_map(set_of).cloned().collect::<BTreeSet<_>>());
        match (of(name), &sets[..]) {
            (named, _) if !named.is_empty() => Ok(named),
            (none, []) => Ok(none),
            (_, [set]) => Ok(of(set)),
            _ => Err(Verdict::new(
                Reason::Conflict,
                format!("several sets have a webhook {name}: name one of {}", sets.join(", ")),
            )),
        }
    }

    fn changed(&self, stored: &Content) -> Content {
        let mut content = stored.clone();
        match &self.change {
            Change::Disable { until, reason } => pause::rescue(&mut content, *until, reason),
            Change::Undo { .. } => {
                pause::enable(&mut content);
                pause::remove_marks(&mut content);
            }
        }
        content
    }

    /// The webhooks and the pause change in one write, so a controller that is running repairs nothing in between.
    async fn change_object(&self, client: &TenantClient, mut live: LiveObject) -> Result<&'static str, Verdict> {
        let key = live.key.clone();
        let params = PostParams { dry_run: self.is_dry_run, ..post_params() };
        for tries in 1..=MAX_TRIES {
            let content = self.changed(live.stored());
            let what = match self.change {
                Change::Disable { .. } => "is disabled",
                Change::Undo { .. } if content == *live.stored() => return Ok("was not rescued"),
                Change::Undo { .. } => "is enabled",
            };
            match call(client.api(key.kind).replace(
                &key.name,
                &params,
                &client.as_served(key.kind, LiveObject::request(&key, content, Some(&live))),
            ))
            .await
            {
                Ok(_) => return Ok(what),
                Err(error) if error.is_stale() => match client.get(&key).await.map_err(ConnectionError::for_command)? {
                    Some(newer) => live = newer,
                    None => return Ok("is gone"),
                },
                Err(error)
                    if tries < MAX_TRIES && !self.is_dry_run && Refusal::of_policy(&error.to_string()).is_some() =>
                {
                    tokio::time::sleep(Duration::from_millis(300)).await;
                }
                Err(error) if matches!(error.code(), Some(400 | 422)) => {
                    return Err(Verdict::new(Reason::Rejected, format!("{key} was rejected: {error}")));
                }
                Err(error) => return Err(client.verdict(error)),
            }
        }
        Err(Verdict::new(Reason::Contested, format!("{key} keeps changing: try again")))
    }
}
