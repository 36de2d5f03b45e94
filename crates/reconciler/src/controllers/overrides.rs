//! The loop of one override. It only reports, since each tenant's own loop applies and ends the override.

use std::sync::Arc;

use hookherd_api::{Reason, Verdict};
use hookherd_client::clock;
use hookherd_manifest::Override;
use hookherd_plan::model::Wakeup;
use hookherd_plan::overrides;

use super::status::{GATHER, StatusWriter, Update};
use crate::context::Context;
use crate::hub::Writer;
use crate::key::Key;
use crate::queue::{Reconciler, Requeue};

pub(super) struct OverrideReconciler {
    context: Arc<Context>,
    key: Key,
    status: StatusWriter,
}

impl OverrideReconciler {
    pub(super) fn new(context: Arc<Context>, name: &str) -> Self {
        Self { context, key: Key::global(name), status: StatusWriter::default() }
    }
}

impl Reconciler for OverrideReconciler {
    async fn reconcile(&mut self) -> Requeue {
        let Context { store, settings, .. } = &*self.context;
        let Some(object) = store.state().overrides.get(&self.key).map(|entry| entry.object.clone()) else {
            return Requeue::Never;
        };
        let it = Override::new(&object);
        let now = clock::now();
        let refusal = (it.is_redirect() && !settings.allow_redirect).then(|| {
            Verdict::new(
                Reason::Forbidden,
                "the controller applies a Redirect only with --allow-redirect (the chart's allowRedirect)",
            )
        });
        let tenants = store.all_tenants();
        let set = store.sets().views.get(&it.spec.set).cloned();
        let old = object.status.clone().unwrap_or_default();
        let status =
            overrides::status(&it, object.metadata.generation, &old, set.as_deref(), &tenants, refusal, now.wall);

        let update = (status != old).then_some(Update {
            status: &status,
            old_conditions: &old.conditions,
            new_conditions: &status.conditions,
            is_final: false,
        });
        let mut wakeup = Wakeup::from_iter([self.status.write(Writer(&self.context), &*object, update).await]);
        if it.is_active(now.wall) {
            wakeup.at_time(it.spec.expires_at.0, now);
        }
        Requeue::Later { at: wakeup.tick(), pause: GATHER / 3 }
    }
}
