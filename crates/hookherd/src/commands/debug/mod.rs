//! Sends one tenant's calls to a process on this machine.

mod forward;
mod lease;
mod show;

use std::collections::BTreeSet;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hookherd_api::{OverrideAction, OverrideTenants, Redirect, WebhookOverrideSpec};
use hookherd_pki::Pair;
use http::Uri;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use self::forward::Forwarder;
use self::lease::RedirectLease;
use super::overrides;
use crate::cli::{namespace_name, object_name, tenant};
use crate::cluster::ClusterArgs;
use crate::hub::Hub;
use crate::output::say;
use crate::server;

/// Send one tenant's webhook calls to a process on this machine
///
/// It serves TLS with a throwaway certificate, redirects the webhooks for as long as it runs, and prints each request
/// with its verdict. The controller must run with --allow-redirect.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  hookherd debug images --tenant tenant-dev/dev --to http://127.0.0.1:8080 --only-user alice"
)]
pub struct Args {
    #[arg(value_parser = object_name, help = crate::set_name::HELP)]
    set: String,
    /// The TenantCluster
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = tenant)]
    tenant: String,
    /// Your process, in plain HTTP or HTTPS. Without a path of its own, it gets each webhook's
    #[arg(long, value_name = "URL", value_parser = url)]
    to: Uri,
    /// Where to serve TLS [default: 127.0.0.1, on the port of --advertise or a free one]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// That address as the tenant's API server reaches it, through a tunnel or a host alias
    #[arg(long, value_name = "URL", value_parser = advertised)]
    advertise: Option<Uri>,
    /// Redirect only this user's requests. Repeatable
    #[arg(long, value_name = "USER")]
    only_user: Vec<String>,
    /// Redirect only the requests in this namespace. Repeatable
    #[arg(long, value_name = "NAME", value_parser = namespace_name)]
    only_namespace: Vec<String>,
    /// Redirect only this webhook. Repeatable [default: all of the set's]
    #[arg(long, value_name = "NAME")]
    webhook: Vec<String>,
    /// Refuse the redirected requests while your process does not answer
    #[arg(long)]
    fail_closed: bool,
    /// Write tls.crt and tls.key here, for a process that insists on serving TLS itself
    #[arg(long, value_name = "DIR")]
    cert_dir: Option<PathBuf>,
    /// Print each request's object too
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    hub: ClusterArgs,
}

fn url(text: &str) -> Result<Uri, &'static str> {
    let is_plain =
        |url: &Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.query().is_none() && !text.contains('@');
    text.parse()
        .ok()
        .filter(is_plain)
        .ok_or("write an http or https URL without user info or a query, such as http://127.0.0.1:8080")
}

fn advertised(text: &str) -> Result<Uri, &'static str> {
    let full = if text.contains("://") { text.to_owned() } else { format!("https://{text}") };
    url(&full)
        .ok()
        .filter(|url| url.scheme_str() == Some("https") && url.path() == "/")
        .ok_or("write https://HOST:PORT, without a path")
}

fn host(url: &Uri) -> String {
    url.host().unwrap_or_default().trim_matches(['[', ']']).to_owned()
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let stop = server::shutdown()?;
    let port = args.advertise.as_ref().and_then(Uri::port_u16).unwrap_or(0);
    let listener = server::bind(&args.listen.unwrap_or_else(|| format!("127.0.0.1:{port}"))).await?;
    let address = listener.local_addr()?;
    ensure!(
        args.advertise.is_some() || !address.ip().is_unspecified(),
        "--listen names every address: say with --advertise which to call"
    );
    let public = args.advertise.map_or_else(|| format!("https://{address}").parse(), Ok)?;

    let names: BTreeSet<String> =
        [host(&public), host(&args.to), "localhost".to_owned(), "127.0.0.1".to_owned()].into();
    let authority = Pair::authority(Timestamp::now(), SignedDuration::from_hours(7 * 24))?;
    let serving = authority.serve(&names, Timestamp::now())?;
    if let Some(dir) = &args.cert_dir {
        write_pair(dir, &serving).with_context(|| format!("cannot write into {}", dir.display()))?;
    }
    let forwarder = Arc::new(Forwarder::new(&args.to, args.cert_dir.as_ref().map(|_| &authority), args.verbose)?);

    let redirect = Redirect {
        url: public.to_string().trim_end_matches('/').to_owned(),
        ca_bundle: Some(BASE64_STANDARD.encode(authority.certificate.pem())),
        users: args.only_user,
        namespaces: args.only_namespace,
        fail_closed: args.fail_closed,
    };
    let hub = Hub::connect(&args.hub).await?;
    let spec = WebhookOverrideSpec {
        set: overrides::set_to_override(&hub, args.set).await?,
        webhooks: overrides::webhooks(args.webhook),
        tenants: OverrideTenants { names: vec![args.tenant], ..OverrideTenants::default() },
        action: OverrideAction::Redirect,
        exempt: None,
        redirect: Some(redirect),
        reason: format!("hookherd debug, run by {}", std::env::var("USER").unwrap_or_else(|_| "somebody".to_owned())),
        expires_at: Time(Timestamp::now()),
    };
    let lease = RedirectLease::take(&hub, spec).await?;
    say(format_args!("Listening on {address} as {public}, for {}", args.to));
    let serve = hookherd_proxy::tap(listener, &serving, move |request| forwarder.clone().answer(request));
    let result = tokio::select! {
        () = stop => Ok(()),
        result = lease.renew_until_ended() => result,
        Err(error) = serve => Err(anyhow!("cannot serve TLS: {error}")),
    };
    lease.release().await;
    result
}

/// An old key is removed first, since it may be readable by others.
fn write_pair(dir: &Path, pair: &Pair) -> std::io::Result<()> {
    fs::create_dir_all(dir)?;
    _ = fs::remove_file(dir.join("tls.key"));
    OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(dir.join("tls.key"))?
        .write_all(pair.key_pem().as_bytes())?;
    fs::write(dir.join("tls.crt"), pair.certificate.pem())
}
