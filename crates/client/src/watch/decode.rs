//! Decodes one object, so that what is odd about it concerns no other.

use hookherd_api::Verdict;
use kube::Resource;
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use serde_path_to_error::{Path, Segment};

use crate::http::{CallError, without_managed_fields};

/// A status with more odd values than this is dropped whole.
const MAX_DROPPED: usize = 32;

pub enum Decoded<K> {
    Whole(K),
    /// Values that cannot be read are left out of its status.
    Mended(K, Box<Flaw>),
    Unreadable(Box<Flaw>),
}

#[derive(Clone, Debug)]
pub struct Flaw {
    /// The field and what is wrong with it. This may quote the object, so it must not be shown for a Secret.
    pub cause: String,
    pub metadata: ObjectMeta,
    /// The status, without what was left out of it.
    pub status: Value,
}

impl Flaw {
    /// What is said of one of our own objects that cannot be read.
    pub fn message(&self) -> String {
        let cause = &self.cause;
        Verdict::clip(format!(
            "this version of hookherd cannot read the object, and ignores it: {cause}. Correct that value"
        ))
    }
}

impl<K: Resource> Decoded<K> {
    pub fn metadata(&self) -> &ObjectMeta {
        match self {
            Self::Whole(object) | Self::Mended(object, _) => object.meta(),
            Self::Unreadable(flaw) => &flaw.metadata,
        }
    }

    pub fn readable(self) -> Result<K, CallError> {
        match self {
            Self::Whole(object) | Self::Mended(object, _) => Ok(object),
            Self::Unreadable(_) => Err(CallError::Garbled),
        }
    }
}

/// This fails only if the text has no metadata that can be read.
pub(super) fn decode<K: DeserializeOwned>(json: &str) -> Result<Decoded<K>, CallError> {
    #[derive(Deserialize)]
    struct Outline<'a> {
        metadata: ObjectMeta,
        #[serde(borrow)]
        status: Option<&'a RawValue>,
    }

    if let Ok(object) = serde_json::from_str(json) {
        return Ok(Decoded::Whole(object));
    }
    let stripped = without_managed_fields(json);
    let json = stripped.as_deref().unwrap_or(json);
    let Outline { metadata, status } = serde_json::from_str(json).map_err(|_| CallError::Garbled)?;
    let flaw = |cause, status| Box::new(Flaw { cause, metadata, status });
    let Ok(mut value) = serde_json::from_str::<Value>(json) else {
        let status = status.and_then(|status| serde_json::from_str(status.get()).ok());
        return Ok(Decoded::Unreadable(flaw("it is nested too deeply".to_owned(), status.unwrap_or_default())));
    };
    let mut causes = Vec::new();
    loop {
        let error = match serde_path_to_error::deserialize(&value) {
            Ok(object) if causes.is_empty() => return Ok(Decoded::Whole(object)),
            Ok(object) => return Ok(Decoded::Mended(object, flaw(causes.swap_remove(0), take_status(value)))),
            Err(error) => error,
        };
        let is_in_status = matches!(error.path().iter().next(), Some(Segment::Map { key }) if key == "status");
        let depth = if causes.len() < MAX_DROPPED { usize::MAX } else { 1 };
        if !is_in_status || remove(&mut value, error.path(), depth).is_none() {
            return Ok(Decoded::Unreadable(flaw(error.to_string(), take_status(value))));
        }
        causes.push(error.to_string());
    }
}

fn take_status(mut object: Value) -> Value {
    object.get_mut("status").map(Value::take).unwrap_or_default()
}

/// Removes what the first `depth` segments of a path lead to.
fn remove(mut value: &mut Value, path: &Path, depth: usize) -> Option<Value> {
    let is_known = |segment: &&Segment| matches!(segment, Segment::Map { .. } | Segment::Seq { .. });
    let segments: Vec<_> = path.iter().take_while(is_known).take(depth).collect();
    let (last, parents) = segments.split_last()?;
    for segment in parents {
        value = match segment {
            Segment::Seq { index } => value.get_mut(index)?,
            other => value.get_mut(other.to_string())?,
        };
    }
    match (last, value) {
        (Segment::Seq { index }, Value::Array(items)) => (*index < items.len()).then(|| items.remove(*index)),
        (Segment::Map { key }, Value::Object(fields)) => fields.remove(key),
        _ => None,
    }
}
