//! Turns a failed call to a tenant into a reason, and into words that stay the same while the cause does.

use hookherd_api::{Kind, KindInfo, ObjectRef, Reason, Verdict};
use hookherd_plan::ca::SecretWrite;
use hookherd_plan::tenant::{Outcome, SecretOutcome, Write};
use secrecy::{ExposeSecret, SecretString};

use crate::http::CallError;
use crate::secrets::Failure;

/// Why a connection cannot go on.
#[derive(Debug)]
pub struct ConnectionError {
    pub verdict: Verdict,
    /// The server and its error. This is for the log, since it may differ from one attempt to the next.
    cause: Option<Box<(String, CallError)>>,
}

impl From<Verdict> for ConnectionError {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, cause: None }
    }
}

impl ConnectionError {
    pub fn error(&self) -> Option<&CallError> {
        self.cause.as_deref().map(|(_, error)| error)
    }

    /// A status must keep its words, and so points to the log. A command can give the error itself.
    pub fn for_command(self) -> Verdict {
        match self.cause.as_deref() {
            Some((server, error)) => Verdict::new(self.verdict.reason, format!("{server}: {error}")),
            None => self.verdict,
        }
    }
}

pub(super) struct ErrorClassifier {
    pub(super) server: String,
    /// Where the credentials came from, as in `Secret namespace/name`.
    pub(super) source: String,
    pub(super) token: Option<SecretString>,
}

impl ErrorClassifier {
    pub(super) fn broken(&self, error: CallError) -> ConnectionError {
        let Self { server, source, .. } = self;
        let error = self.redact(error);
        let (reason, message) = match &error {
            CallError::Api { code: 401, .. } => {
                (Reason::Unauthorized, format!("{server} does not accept the credentials in {source}: renew them"))
            }
            CallError::Api { code: 403, message } => (Reason::Forbidden, self.forbidden(message)),
            CallError::Tls(cause) => {
                (Reason::TLSError, format!("{server}: {cause}: check the address and the CA in {source}"))
            }
            CallError::Credentials(why) => return super::invalid_credentials(source, why).into(),
            CallError::Throttled { .. } | CallError::Api { code: 429, .. } => (Reason::Unreachable, self.throttled()),
            CallError::TooLarge { .. } => (
                Reason::Unreachable,
                format!("{server} is past hookherd's limits: {error}. Check what answers at that address"),
            ),
            CallError::WatchEnds => (
                Reason::Unreachable,
                format!(
                    "{server} ends each watch at once, so drift would go unseen: check the API server and any proxy before it"
                ),
            ),
            CallError::Proxy(_) => (
                Reason::Unreachable,
                format!(
                    "{server} cannot be reached through the proxy: check its proxy-url, or the controller's HTTPS_PROXY and \
                     NO_PROXY. The controller's log has the last error"
                ),
            ),
            _ => (
                Reason::Unreachable,
                format!(
                    "{server} does not answer as an API server: check the cluster, the network and the address. The \
                     controller's log has the last error"
                ),
            ),
        };
        ConnectionError { verdict: Verdict::new(reason, message), cause: Some(Box::new((server.clone(), error))) }
    }

    /// What a failed write means for its object, unless it means that the connection is broken.
    pub(super) fn write_outcome(&self, write: &Write, error: CallError) -> Result<Outcome, ConnectionError> {
        Ok(match self.redact(error) {
            error if error.is_stale() => Outcome::Stale,
            CallError::Api { message, .. }
                if write.key.kind.is_policy_or_binding() && message.contains("\" permission ") =>
            {
                let fix = "run `hookherd onboard` with the parameters' resource in --param-resources, or grant get and list on it";
                Outcome::Forbidden(Verdict::new(Reason::Forbidden, format!("{message}: {fix}")))
            }
            // Admission policies deny with 403 too.
            CallError::Api { code: 403, message } if message.contains(" cannot ") && message.contains(" resource ") => {
                let message = match write.key.kind.is_built_in() {
                    true => self.forbidden(&message),
                    false => format!("{message}: {}", self.grant(write.key.kind.info().plural)),
                };
                Outcome::Forbidden(Verdict::new(Reason::Forbidden, message))
            }
            error if error.code() == Some(429) => {
                Outcome::Failed(Verdict::new(Reason::Unreachable, format!("{}: {}", write.key, self.throttled())))
            }
            // One write that hangs must not cost the other sets their connection. Pings find a server that hangs.
            CallError::Timeout | CallError::Api { code: 408 | 410 | 500.., .. } => Outcome::Failed(Verdict::new(
                Reason::Unreachable,
                format!(
                    "{}: {} is overloaded or failing, and does not take the write: check the cluster",
                    write.key, self.server
                ),
            )),
            CallError::Api { code: 400 | 402.., message } => Outcome::Rejected(message),
            error => return Err(self.broken(error)),
        })
    }

    /// A webhook that covers Secrets can fail or hang such a write while the API server is sound, so neither breaks the
    /// connection.
    pub(super) fn secret_outcome(
        &self,
        write: &SecretWrite,
        error: CallError,
    ) -> Result<SecretOutcome, ConnectionError> {
        let doing = format!("{} Secret {}", write.change.verb(), write.place);
        let failed = |cause: &str| {
            format!(
                "cannot {doing}: {cause}. If a webhook that covers Secrets is down, repair it, or run `hookherd override fail-open`, or `disable` if it hangs"
            )
        };
        Ok(match Failure::of(self.redact(error), &doing) {
            Failure::Permanent(why) => SecretOutcome::Refused(why),
            Failure::Transient(CallError::Timeout) => {
                SecretOutcome::TimedOut(failed("the API server does not answer in time"))
            }
            Failure::Transient(CallError::Throttled { .. }) => {
                SecretOutcome::Failed(format!("cannot {doing}: {}", self.throttled()))
            }
            Failure::Transient(CallError::Api { code: 402.., message }) => SecretOutcome::Failed(failed(&message)),
            Failure::Transient(error) => return Err(self.broken(error)),
        })
    }

    /// Why a serving Secret cannot be watched, unless the connection is broken.
    pub(super) fn secret_unreadable(&self, place: &ObjectRef, error: CallError) -> Result<String, ConnectionError> {
        let doing = format!("list and watch Secret {place}");
        match Failure::of(self.redact(error), &doing) {
            Failure::Permanent(why) => Ok(why),
            Failure::Transient(CallError::Api { code: 402.., message }) => Ok(format!("cannot {doing}: {message}")),
            Failure::Transient(error) => Err(self.broken(error)),
        }
    }

    /// Why a kind that a tenant need not serve cannot be listed.
    pub(super) fn kind_unavailable(&self, kind: Kind, code: u16) -> Verdict {
        let KindInfo { group, plural, .. } = kind.info();
        let (reason, message) = match code {
            404 if kind.is_policy_or_binding() => (
                Reason::KindNotServed,
                format!(
                    "the tenant does not serve {kind} in {}: upgrade it, turn on that feature gate and API version, or omit \
                     the object there with a patch",
                    kind.api_versions()
                ),
            ),
            403 if kind.is_policy_or_binding() => (
                Reason::Forbidden,
                format!("run `hookherd onboard` again, or {}", self.grant(&format!("{plural}.{group}"))),
            ),
            404 => (
                Reason::KindNotServed,
                format!("the tenant does not serve {kind}: install the CRD {plural}.{group} there"),
            ),
            403 => (Reason::Forbidden, self.grant(&format!("{plural}.{group}"))),
            _ => (Reason::Progressing, format!("the tenant cannot list {plural}.{group} just now")),
        };
        Verdict::new(reason, message)
    }

    fn throttled(&self) -> String {
        format!(
            "{} answers 429 Too Many Requests, and hookherd waits as long as it asks: check the cluster's load, and its API \
             Priority and Fairness",
            self.server
        )
    }

    fn forbidden(&self, message: &str) -> String {
        format!("{message}: {}", self.grant("both kinds of webhook configuration"))
    }

    fn grant(&self, what: &str) -> String {
        format!("grant the credentials in {} get, list, watch, create, update and delete on {what}", self.source)
    }

    /// A gateway may quote the token that it was given.
    pub(super) fn redact(&self, error: CallError) -> CallError {
        match (error, &self.token) {
            (CallError::Api { code, message }, Some(token)) => {
                CallError::Api { code, message: message.replace(token.expose_secret(), "[redacted]") }
            }
            (error, _) => error,
        }
    }
}
