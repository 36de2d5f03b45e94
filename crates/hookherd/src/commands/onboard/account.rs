//! The new account's token, and proof that it works.

use std::time::Duration;

use anyhow::{Context, bail};
use hookherd_client::config::Config;
use hookherd_client::http::{call, unfenced};
use k8s_openapi::ByteString;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview};
use kube::Api;
use kube::api::PostParams;
use tokio::time::{Instant, sleep};

use super::applier::ClusterApplier;
use super::objects::{self, Right};

/// The token controller gets this long to fill in the token, and RBAC gets as long again to take effect.
const TIMEOUT: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(200);

/// Waits for the account's token. A dry run does not wait, and so may return None.
pub async fn token(tenant: &ClusterApplier, dry_run: bool) -> anyhow::Result<Option<String>> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        let secret = tenant.find(&objects::token_secret()).await?.unwrap_or_default();
        let bytes: Option<ByteString> = serde_json::from_value(secret["data"]["token"].clone()).ok();
        let token = bytes.and_then(|bytes| String::from_utf8(bytes.0).ok());
        match token.filter(|token| !token.is_empty() && token.bytes().all(|b| b.is_ascii_graphic())) {
            None if !dry_run && Instant::now() < deadline => sleep(POLL).await,
            None if !dry_run => bail!(
                "tenant: the account's Secret got no token in {} s: check that kube-controller-manager runs its token \
                 controller, and run this again",
                TIMEOUT.as_secs()
            ),
            token => return Ok(token),
        }
    }
}

/// Asks the tenant, as the new account, about each right.
pub async fn check_rights(admin: &Config, token: &str) -> anyhow::Result<()> {
    let reviews = Api::all(unfenced(&admin.with_token(token)?)?);
    let deadline = Instant::now() + TIMEOUT;
    let everywhere = objects::rights().into_iter().map(|right| (right, None));
    for (Right { group, resources, verbs }, namespace) in
        everywhere.chain([(objects::check_right(), Some(objects::NAME))])
    {
        for (resource, verb) in resources.iter().flat_map(|resource| verbs.iter().map(move |verb| (*resource, *verb))) {
            let mut review = SelfSubjectAccessReview::default();
            review.spec.resource_attributes = Some(ResourceAttributes {
                group: Some(group.to_owned()),
                resource: Some(resource.to_owned()),
                verb: Some(verb.to_owned()),
                namespace: namespace.map(str::to_owned),
                ..ResourceAttributes::default()
            });
            loop {
                let answer = call(reviews.create(&PostParams::default(), &review)).await;
                match answer.map(|answer| answer.status.is_some_and(|status| status.allowed)) {
                    Ok(true) => break,
                    _ if Instant::now() < deadline => sleep(POLL).await,
                    Ok(false) => {
                        bail!("tenant: the new account may not {verb} {resource}: check the cluster's authorizers")
                    }
                    Err(error) => {
                        return Err(error)
                            .context("tenant: the new account's token does not work; a gateway may refuse it");
                    }
                }
            }
        }
    }
    Ok(())
}
