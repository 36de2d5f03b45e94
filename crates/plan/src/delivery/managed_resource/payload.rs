//! The Secret that a ManagedResource applies.

use std::io::Read;

use brotli::enc::BrotliEncoderParams;
use hookherd_api::marks;
use hookherd_manifest::{Owner, hash, hash_bytes};
use k8s_openapi::ByteString;
use kube::core::DynamicObject;
use serde_json::{Value, json};

use crate::model::{REFERENCE, SecretData};

const MAX_UNPACKED: u64 = 16 << 20;

#[derive(Debug)]
pub(crate) struct Payload {
    /// Of the Secret. It comes from the text and not from its compression, which may change with the library.
    pub(crate) name: String,
    key: &'static str,
    text: String,
}

impl Payload {
    /// Each document is one line of JSON, which no YAML reader can take for anything else. It starts after a `---`,
    /// since Kubernetes' decoder reads a stream that starts with a brace as JSON throughout.
    pub(crate) fn new(resource: &str, objects: &[DynamicObject], compress: bool) -> Self {
        let text: String = objects.iter().map(|object| format!("---\n{}\n", escaped(&json!(object)))).collect();
        let key = if compress { "data.yaml.br" } else { "data.yaml" };
        Self { name: format!("{resource}-{}", hash(&[key, &text], 8)), key, text }
    }

    pub(crate) fn is_in(&self, data: &SecretData) -> bool {
        data.len() == 1
            && data.get(self.key).and_then(|bytes| unpack(self.key, bytes)).is_some_and(|text| text == self.text)
    }

    /// Whether a Secret holds what its name stands for.
    pub(crate) fn is_intact(name: &str, data: &SecretData) -> bool {
        let digest = |(key, bytes): (&String, &ByteString)| Some(hash(&[key, &unpack(key, bytes)?], 8));
        data.len() == 1 && data.iter().filter_map(digest).any(|digest| name.ends_with(&digest))
    }

    pub(crate) fn data(&self) -> SecretData {
        let mut bytes = Vec::new();
        if self.key.ends_with(".br") {
            // The default effort and window take tens of MiB, and gain nothing on a few KiB.
            let params = BrotliEncoderParams { quality: 4, lgwin: 16, ..Default::default() };
            // Neither side does I/O, so this cannot fail.
            _ = brotli::BrotliCompress(&mut self.text.as_bytes(), &mut bytes, &params);
        } else {
            bytes.extend(self.text.as_bytes());
        }
        SecretData::from([(self.key.to_owned(), ByteString(bytes))])
    }

    pub(crate) fn secret(&self, owner: &Owner, set: &str) -> Value {
        let mut secret = Self::marks(Some((owner, set)));
        secret["metadata"]["name"] = json!(self.name);
        // With the ManagedResource's reference annotation, Gardener removes what a stopped controller leaves.
        secret["metadata"]["labels"]["resources.gardener.cloud/garbage-collectable-reference"] = json!("true");
        (secret["apiVersion"], secret["kind"], secret["type"]) = (json!("v1"), json!("Secret"), json!("Opaque"));
        (secret["immutable"], secret["data"]) = (json!(true), json!(self.data()));
        secret
    }

    /// The merge patch that sets our marks on a Secret, or takes them away.
    pub(crate) fn marks(of: Option<(&Owner, &str)>) -> Value {
        json!({"metadata": {
            "labels": {marks::PAYLOAD: of.map(|_| "true"), marks::OWNER: of.map(|(owner, _)| owner.as_str())},
            "annotations": {marks::SET: of.map(|(_, set)| set)},
        }})
    }

    /// The key of the annotation that keeps Gardener's garbage collector off the Secret.
    pub(crate) fn reference(name: &str) -> String {
        format!("{REFERENCE}{}", hash_bytes(name.as_bytes(), 8))
    }
}

/// YAML refuses or folds some characters that JSON leaves bare.
fn escaped(object: &Value) -> String {
    let is_bare =
        |c: char| !matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    object.to_string().chars().fold(String::new(), |mut text, c| {
        if is_bare(c) {
            text.push(c)
        } else {
            text.push_str(&format!("\\u{:04x}", u32::from(c)))
        }
        text
    })
}

fn unpack(key: &str, bytes: &ByteString) -> Option<String> {
    if !key.ends_with(".br") {
        return String::from_utf8(bytes.0.clone()).ok();
    }
    let mut text = String::new();
    brotli::Decompressor::new(bytes.0.as_slice(), 4096).take(MAX_UNPACKED).read_to_string(&mut text).ok()?;
    (text.len() as u64 != MAX_UNPACKED).then_some(text)
}

/// The objects in anybody's Secret. None if any part of it cannot be read.
pub(crate) fn decode(data: &SecretData) -> Option<Vec<Value>> {
    let documents = |(key, bytes): (&String, &ByteString)| -> Option<Vec<Value>> {
        let text = unpack(key, bytes)?;
        let lines = text.lines().filter(|line| *line != "---").map(serde_json::from_str::<Value>);
        lines.collect::<Result<Vec<Value>, _>>().ok().or_else(|| serde_saphyr::from_multiple(&text).ok())
    };
    let all: Vec<Vec<Value>> = data.iter().map(documents).collect::<Option<_>>()?;
    Some(all.into_iter().flatten().filter(|object| !object.is_null()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_survives_both_encodings_and_a_yaml_reader() {
        let object = json!({"apiVersion": "v1", "kind": "K", "metadata": {"name": "on"}, "text": "a\n---\n\u{85}\u{7f}\u{2028}é😀"});
        let objects = [(); 2].map(|()| serde_json::from_value(object.clone()).unwrap());
        let [packed, plain] = [true, false].map(|compress| Payload::new("r", &objects, compress));
        assert_ne!(packed.name, plain.name, "an immutable Secret cannot change its key");
        for payload in [packed, plain] {
            let data = payload.data();
            assert!(
                payload.is_in(&data) && Payload::is_intact(&payload.name, &data) && !Payload::is_intact("r-0", &data)
            );
            assert_eq!(decode(&data).unwrap(), [object.clone(), object.clone()]);
            assert_eq!(serde_saphyr::from_multiple::<Value>(&payload.text).unwrap(), decode(&data).unwrap());
        }
        assert_eq!(decode(&SecretData::from([("a.br".into(), ByteString(b"not brotli".to_vec()))])), None);
    }

    #[test]
    fn the_reference_is_the_one_that_gardener_computes() {
        assert_eq!(
            Payload::reference("extension-controlplane-shoot-webhooks-3c530d4e"),
            "reference.resources.gardener.cloud/secret-7286fc35"
        );
    }
}
