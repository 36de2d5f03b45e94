//! What it takes to address an entry of the check object, and to read the reply.

use hookherd_api::marks;
use serde_json::{Value, json};

use super::DOMAIN;

#[derive(Clone, Debug)]
pub struct EntryName {
    /// This does not cover the timeout, so that a change to that alone needs no write to the check object.
    pub(super) id: String,
    /// The names of the webhooks that the entry copies.
    pub(super) webhooks: Vec<String>,
}

impl EntryName {
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Gives an object the label that makes this entry match its dry run.
    pub fn label(&self, mut object: Value) -> Value {
        let mut labels = object["metadata"]["labels"].as_object().cloned().unwrap_or_default();
        labels.insert(marks::CHECK.to_owned(), json!(self.id));
        if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
            metadata.insert("labels".to_owned(), labels.into());
        }
        object
    }

    pub(super) fn of_copy(&self, index: usize) -> String {
        format!("{}-{index}.{DOMAIN}", self.id)
    }

    /// Puts the names of the real webhooks into the API server's words about their copies.
    pub fn with_real_names(&self, words: &str) -> String {
        let names = self.webhooks.iter().enumerate();
        names.fold(words.to_owned(), |words, (index, name)| words.replace(&self.of_copy(index), name))
    }
}
