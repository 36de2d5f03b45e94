//! Why a revision cannot be rendered, and where in the set the cause is.

use jsonptr::PointerBuf;

use crate::bundle::BundleError;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{place}: {fault}")]
pub struct RenderError {
    /// This names the object and the field for people. Code reads `location`.
    pub place: String,
    pub location: FaultLocation,
    pub fault: Fault,
}

#[derive(Debug, PartialEq)]
pub enum FaultLocation {
    /// The pointer leads into one of the set's configurations. It is empty for a fault of the whole configuration.
    Configuration(PointerBuf),
    /// The pointer leads from the set's `spec` to a field outside the configurations.
    Spec(PointerBuf),
}

impl RenderError {
    pub(super) fn in_spec(place: impl Into<String>, pointer: PointerBuf, fault: Fault) -> Self {
        Self { place: place.into(), location: FaultLocation::Spec(pointer), fault }
    }

    /// Rewrites the parts of the fault that may quote a rendered object.
    pub(super) fn map_quoted(self, map: impl Fn(&str) -> String) -> Self {
        let fault = match self.fault {
            Fault::Malformed(text) => Fault::Malformed(map(&text)),
            Fault::InvalidName(name) => Fault::InvalidName(map(&name)),
            Fault::Duplicate(what) => Fault::Duplicate(map(&what)),
            Fault::Bundle(webhook, error) => Fault::Bundle(map(&webhook), error),
            Fault::Endpoint(webhook, fix) => Fault::Endpoint(map(&webhook), map(&fix)),
            other => other,
        };
        Self { fault, ..self }
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    #[error(
        "${{{0}}} is not a variable: use tenant.name, tenant.namespace, tenant.labels.KEY, namespace.labels.KEY or \
         values.KEY, or write $${{ for a literal ${{"
    )]
    UnknownVariable(String),
    #[error("a ${{ is never closed: add the }}, or write $${{ for a literal ${{")]
    Unterminated,
    #[error("{variable} has no value in this tenant: {remedy}")]
    NoValue { variable: String, remedy: String },
    #[error("{variable} {why}")]
    Misplaced { variable: String, why: &'static str },
    #[error("{0}")]
    Malformed(String),
    #[error("the name {0:?} is not valid: use at most 253 lower-case letters, digits, '-' and '.'")]
    InvalidName(String),
    #[error("{0} appears twice: rename or remove one")]
    Duplicate(String),
    #[error("the caBundle of webhook {0} {1}")]
    Bundle(String, BundleError),
    #[error("no webhook of this set fits {0}: correct the entry, or remove it")]
    NoSuchWebhook(String),
    #[error("it fits nothing, since the set does not have {0}: correct the patch, or remove it")]
    FitsNothing(String),
    #[error("webhook {0} {1}")]
    Endpoint(String, String),
    #[error("the caBundle cannot be both the tenant's and spec.ca's: list narrower fields, or remove spec.ca")]
    TwoBundleOwners,
}
