//! What a rule's check returns, before it is tied to the rule and to the webhook's place in its configuration.

pub(crate) struct RawFinding {
    /// This is a JSON pointer into the webhook.
    pub path: String,
    /// These words follow "webhook NAME" in the message.
    pub words: String,
}

impl RawFinding {
    pub fn new(path: impl Into<String>, words: impl Into<String>) -> Self {
        Self { path: path.into(), words: words.into() }
    }
}
