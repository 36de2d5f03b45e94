//! What a tenant's executor needs of the running controller.

use futures::FutureExt;
use futures::future::BoxFuture;
use hookherd_api::Kind;
use hookherd_client::executor::{HubAccess, HubWritten};
use hookherd_client::http::CallError;
use hookherd_interpreter::{Reply, Request};
use hookherd_plan::model::HubWrite;

use crate::context::Context;
use crate::hub::Writer;
use crate::key::Key;

pub(super) struct TenantHub<'a> {
    pub(super) context: &'a Context,
    pub(super) tenant: &'a Key,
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
