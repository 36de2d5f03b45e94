//! The loop of one override. It only reports: each tenant's own loop applies and ends it.

use std::time::Duration;

use hookherd_api::{Reason, Verdict};
use hookherd_manifest::Override;
use hookherd_plan::overrides;
use tracing::warn;

use crate::backoff::Backoff;
use crate::clock;
use crate::context::Context;
use crate::fleet::GATHER;
use crate::hub::{Key, Transitions, Writer};

const LONGEST_SLEEP: Duration = Duration::from_secs(60);

pub(crate) async fn run(context: &Context, key: &Key) {
    let mut sets = context.hub.on_sets();
    let mut fleet = context.hub.on_fleet();
    let mut transitions = None;
    let mut backoff = Backoff::default();
    loop {
        tokio::time::sleep(GATHER).await;
        let Some(object) = context.hub.state().overrides.get(key).map(|entry| entry.object.clone()) else { return };
        let it = Override::new(&object);
        let now = clock::now().wall;
        let old = object.status.clone().unwrap_or_default();
        let set = context.hub.deliveries().borrow().views.get(&it.spec.set).cloned();
        let refusal = (it.is_redirect() && !context.settings.allow_redirect).then(|| {
            Verdict::new(
                Reason::Forbidden,
                "the controller applies a Redirect only with --allow-redirect (the chart's allowRedirect)",
            )
        });
        let members = if it.is_active(now) { context.hub.members() } else { Vec::new() };
        let status = overrides::status(&it, (object.metadata.generation, &old), set.as_deref(), &members, refusal, now);
        if status != old {
            match Writer(context).status(&*object, &status).await {
                Ok(true) => {
                    let transitions = transitions.get_or_insert_with(|| Transitions::since(Some(&old.conditions)));
                    transitions.tell(Writer(context), &*object, &status.conditions).await;
                }
                Ok(false) => {}
                Err(error) => {
                    warn!(name = key.name, %error, "cannot write the status of the override");
                    backoff.pause().await;
                }
            }
            continue;
        }
        let left: Option<Duration> = it.spec.expires_at.0.duration_since(now).try_into().ok();
        tokio::select! {
            () = sets.changed() => {}
            () = fleet.changed(), if left.is_some() => {}
            () = clock::until(left.map(|left| clock::tick() + left.min(LONGEST_SLEEP))) => {}
        }
    }
}
