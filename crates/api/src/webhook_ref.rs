//! How an entry names a webhook, whose own name need not be unique.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Acknowledge, Kind, TenantOwned};

#[derive(Clone, Debug, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
pub struct WebhookRef {
    /// The name of the webhook, or of a policy or a binding.
    #[schemars(length(min = 1))]
    pub webhook: String,
    /// Narrows the entry to configurations of this kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Kind>,
    /// Narrows the entry to configurations of this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub configuration: Option<String>,
}

impl WebhookRef {
    pub fn fits(&self, kind: Kind, configuration: &str, webhook: &str) -> bool {
        self.fits_by(kind, configuration, webhook, |found, named| found == named)
    }

    /// This is [`Self::fits`] with another comparison. `is_same` gets the name that was found, and then the entry's.
    pub fn fits_by(&self, kind: Kind, configuration: &str, webhook: &str, is_same: fn(&str, &str) -> bool) -> bool {
        is_same(webhook, &self.webhook)
            && self.kind.is_none_or(|named| named == kind)
            && self.configuration.as_ref().is_none_or(|named| is_same(configuration, named))
    }
}

impl Acknowledge {
    pub fn target(&self) -> WebhookRef {
        WebhookRef { webhook: self.webhook.clone(), kind: self.kind, configuration: self.configuration.clone() }
    }
}

impl TenantOwned {
    pub fn target(&self) -> WebhookRef {
        WebhookRef { webhook: self.webhook.clone(), kind: self.kind, configuration: self.configuration.clone() }
    }
}
