//! A view of one entry of a configuration's `webhooks`. Configurations are carried as JSON, because typed objects would
//! drop the fields of newer clusters. Any JSON may be viewed.

use serde::Deserialize;
use serde_json::Value;

use crate::ObjectRef;

#[derive(Clone, Copy, Debug)]
pub struct Webhook<'a>(pub &'a Value);

impl<'a> Webhook<'a> {
    /// The webhooks of a whole configuration.
    pub fn all_in(configuration: &'a Value) -> impl Iterator<Item = Self> {
        configuration["webhooks"].as_array().into_iter().flatten().map(Self)
    }

    pub fn name(self) -> &'a str {
        self.0["name"].as_str().unwrap_or_default()
    }

    pub fn ca_bundle(self) -> Option<&'a str> {
        self.0["clientConfig"]["caBundle"].as_str()
    }

    /// Whether requests are refused while this admission webhook cannot be called.
    pub fn fails_closed(self) -> bool {
        self.0["failurePolicy"] != "Ignore"
    }

    /// The Service without which requests are refused.
    pub fn required_service(self) -> Option<ObjectRef> {
        self.fails_closed().then(|| ObjectRef::deserialize(&self.0["clientConfig"]["service"]).ok())?
    }
}
