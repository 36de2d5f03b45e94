//! Turns a failed call to a tenant into a reason, and into words that stay the same while the cause does.

use hookherd_api::{Reason, Verdict};
use hookherd_plan::tenant::{Outcome, Write};
use secrecy::{ExposeSecret, SecretString};

use crate::client::CallError;
use crate::hub::Key;

#[derive(Clone)]
pub(super) struct Diagnoser {
    pub(super) server: String,
    pub(super) secret: Key,
    pub(super) token: Option<SecretString>,
}

/// Why a connection cannot go on.
#[derive(Debug)]
pub(super) struct Broken {
    pub(super) problem: Verdict,
    /// For the log, since it may differ from one attempt to the next.
    pub(super) error: Option<CallError>,
}

impl From<Verdict> for Broken {
    fn from(problem: Verdict) -> Self {
        Self { problem, error: None }
    }
}

impl Diagnoser {
    pub(super) fn broken(&self, error: CallError) -> Broken {
        let Self { server, secret, .. } = self;
        let error = self.redact(error);
        let (reason, message) = match &error {
            CallError::Api { code: 401, .. } => (
                Reason::Unauthorized,
                format!("{server} does not accept the credentials in Secret {secret}: renew them"),
            ),
            CallError::Api { code: 403, message } => (Reason::Forbidden, self.forbidden(message)),
            CallError::Tls(cause) => {
                (Reason::TLSError, format!("{server}: {cause}: check the address and the CA in Secret {secret}"))
            }
            _ => (
                Reason::Unreachable,
                format!(
                    "{server} does not answer as an API server: check the cluster, the network and the address. The \
                     controller's log has the last error"
                ),
            ),
        };
        Broken { problem: Verdict::new(reason, message), error: Some(error) }
    }

    /// What a failed write means for its object, unless it means that the connection is broken.
    pub(super) fn outcome(&self, write: &Write, error: CallError) -> Result<Outcome, Broken> {
        let key = &write.key;
        Ok(match self.redact(error) {
            error if error.is_stale() => Outcome::Stale,
            // Admission policies deny with 403 too.
            CallError::Api { code: 403, message } if message.contains(" cannot ") && message.contains(" resource ") => {
                Outcome::Refused(Verdict::new(Reason::Forbidden, self.forbidden(&message)))
            }
            CallError::Api { code: 408 | 410 | 429 | 500.., .. } => Outcome::Failed(Verdict::new(
                Reason::Unreachable,
                format!(
                    "{key}: {} is overloaded or failing, and does not take the write: check the cluster",
                    self.server
                ),
            )),
            CallError::Api { code: 400 | 402.., message } => Outcome::Refused(Verdict::new(
                Reason::Rejected,
                format!("{key} was rejected by the tenant: {message}: correct the WebhookSet"),
            )),
            error => return Err(self.broken(error)),
        })
    }

    fn forbidden(&self, message: &str) -> String {
        format!(
            "{message}: grant the credentials in Secret {} get, list, watch, create, update and delete on both kinds of \
             webhook configuration",
            self.secret
        )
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
