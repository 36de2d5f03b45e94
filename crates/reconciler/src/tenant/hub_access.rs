//! What a tenant's executor needs of the running controller.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use hookherd_api::Kind;
use hookherd_client::executor::{HubAccess, HubWritten};
use hookherd_client::http::CallError;
use hookherd_interpreter::{Reply, Request};
use hookherd_plan::model::{HubWrite, Sets, TenantView};

use crate::context::Context;
use crate::hub::Writer;
use crate::key::Key;

pub(super) struct TenantHub<'a> {
    pub(super) context: &'a Context,
    pub(super) tenant: &'a Key,
    /// What the step was planned from.
    pub(super) view: &'a TenantView,
}

impl HubAccess for TenantHub<'_> {
    fn write<'a>(&'a self, write: &'a HubWrite) -> BoxFuture<'a, Result<HubWritten, CallError>> {
        async move {
            let written = Writer(self.context).in_tenant_namespace(self.tenant, write).await?;
            if write.is_repair && matches!(written, HubWritten::Done(_)) {
                self.context.metrics.repaired_drift(&write.set);
            }
            Ok(written)
        }
        .boxed()
    }

    fn new_override(&self) -> BoxFuture<'static, ()> {
        let mut sets = self.context.store.on_sets();
        let TenantView { cluster, namespace_labels, sets: planned, .. } = self.view.clone();
        let has_new = move |sets: &Arc<Sets>| {
            let mut overrides = sets.overrides.values();
            overrides.any(|it| {
                planned.overrides.get(&it.name).is_none_or(|old| old.spec != it.spec)
                    && it.selects(&cluster, &namespace_labels)
            })
        };
        async move { _ = sets.wait_for(has_new).await }.boxed()
    }

    fn interpret(&self, kind: Kind, request: Request) -> BoxFuture<'static, Result<(String, Reply), String>> {
        let selection =
            self.context.store.state().interpreters.select(request.operation(), &kind.api_version(), kind.into());
        let client = self.context.interpreter.clone();
        async move {
            let selection =
                selection.map_err(|_| "the controller may not list the hub's interpreter configurations")?;
            let hook = selection.ok_or("it has just been removed")?.winner;
            let reply = client.call(&hook, &request).await.map_err(|error| format!("{}: {error}", hook.id()))?;
            Ok((hook.id().to_owned(), reply))
        }
        .boxed()
    }
}
