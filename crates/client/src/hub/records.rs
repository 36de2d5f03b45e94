//! A set's [`SetRecord`] as a ConfigMap in the controller's namespace. It has no owner, so that it outlives the set and
//! survives a restore.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::Arc;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use hookherd_api::marks;
use hookherd_manifest::hash;
use hookherd_plan::model::SetRecord;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::ObjectMeta;
use kube::{Api, ResourceExt};
use tracing::warn;

use crate::http::{CallError, call, post_params};
use crate::watch::{Query, list};

const FORMAT_KEY: &str = "format";
const FORMAT: &str = "1";

/// Compressed, because several revisions must fit where one large set alone would not.
const RECORD_KEY: &str = "record.json.gz";
const MAX_UNPACKED: u64 = 64 << 20;

/// The format of a record that another version of hookherd wrote.
#[derive(Clone, Debug)]
pub struct OtherFormat(pub String);

#[derive(Clone, Debug)]
pub struct StoredRecord {
    pub version: Option<String>,
    pub record: Result<Arc<SetRecord>, OtherFormat>,
}

pub fn name(set: &str) -> String {
    const PREFIX: &str = "hookherd-set-";
    if PREFIX.len() + set.len() <= 253 { format!("{PREFIX}{set}") } else { format!("{PREFIX}{}", hash(set, 32)) }
}

impl StoredRecord {
    /// With the name of its set. A damaged record reads as an empty one, so that it gets written anew.
    pub fn read(map: &ConfigMap) -> Option<(String, Self)> {
        let set = map.annotations().get(marks::SET).filter(|set| name(set) == map.name_any())?;
        let record = match map.data.as_ref().and_then(|data| data.get(FORMAT_KEY)) {
            Some(format) if format != FORMAT => Err(OtherFormat(format.clone())),
            _ => Ok(Arc::new(unpack(map).unwrap_or_else(|error| {
                warn!(%error, set, "the set's record is damaged, and its earlier revisions are lost");
                SetRecord::default()
            }))),
        };
        Some((set.clone(), Self { version: map.resource_version(), record }))
    }
}

/// Gives a record the marks that it has lost, without which no watch shows it.
pub async fn mark_again(api: &Api<ConfigMap>, set: &str) -> Result<(), CallError> {
    // A list by name, since that is the right which the controller has.
    let found = list(api, &Query::HUB.named(&name(set))).await?;
    for mut map in found.into_iter().filter(|map| map.data.as_ref().is_some_and(|data| data.contains_key(FORMAT_KEY))) {
        let before = map.metadata.clone();
        map.labels_mut().insert(marks::RECORD.to_owned(), "set".to_owned());
        map.annotations_mut().insert(marks::SET.to_owned(), set.to_owned());
        if map.metadata != before {
            call(api.replace(&map.name_any(), &post_params(), &map)).await?;
        }
    }
    Ok(())
}

fn unpack(map: &ConfigMap) -> io::Result<SetRecord> {
    let packed = map.binary_data.as_ref().and_then(|data| data.get(RECORD_KEY)).ok_or(io::ErrorKind::NotFound)?;
    let mut json = Vec::new();
    GzDecoder::new(packed.0.as_slice()).take(MAX_UNPACKED).read_to_end(&mut json)?;
    Ok(serde_json::from_slice(&json)?)
}

/// Whether a ConfigMap can hold the record. One may have 1 MiB, and some of that is kept for the CAs of a set whose next
/// revision does not fit.
pub fn fits(record: &SetRecord) -> bool {
    const MAX_PACKED: usize = 1_000_000;
    // Most records fit even unpacked, which spares packing them twice.
    serde_json::to_vec(record).is_ok_and(|json| {
        json.len() <= MAX_PACKED
            || (json.len() as u64 <= MAX_UNPACKED && compress(&json).is_ok_and(|packed| packed.len() <= MAX_PACKED))
    })
}

fn compress(json: &[u8]) -> io::Result<Vec<u8>> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::default());
    io::Write::write_all(&mut packer, json)?;
    packer.finish()
}

pub fn pack(set: &str, record: &SetRecord, version: Option<String>) -> io::Result<ConfigMap> {
    let packed = compress(&serde_json::to_vec(record)?)?;
    let one = |key: &str, value: &str| Some(BTreeMap::from([(key.to_owned(), value.to_owned())]));
    Ok(ConfigMap {
        metadata: ObjectMeta {
            name: Some(name(set)),
            labels: one(marks::RECORD, "set"),
            annotations: one(marks::SET, set),
            resource_version: version,
            ..ObjectMeta::default()
        },
        data: one(FORMAT_KEY, FORMAT),
        binary_data: Some(BTreeMap::from([(RECORD_KEY.to_owned(), ByteString(packed))])),
        immutable: None,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_record_reads_back_whole_under_any_set_name() {
        let stored = json!({
            "revisions": [{"id": "a", "spec": {"configurations": [{"x": 1}]}}],
            "stable": "a",
            "tombstone": {"policy": "Orphan", "left": ["n/t"]},
        });
        for set in ["images".to_owned(), "a".repeat(253)] {
            let map = pack(&set, &serde_json::from_value(stored.clone()).unwrap(), None).unwrap();
            let (read, back) = StoredRecord::read(&map).unwrap();
            assert!(read == set && map.name_any().len() <= 253);
            assert_eq!(serde_json::to_value(back.record.unwrap()).unwrap(), stored);
        }
    }

    #[test]
    fn damage_reads_as_empty_and_another_format_does_not() {
        let mut map = pack("s", &SetRecord { stable: Some("a".into()), ..SetRecord::default() }, None).unwrap();
        map.binary_data.as_mut().unwrap().get_mut(RECORD_KEY).unwrap().0.truncate(12);
        assert_eq!(*StoredRecord::read(&map).unwrap().1.record.unwrap(), SetRecord::default());
        map.data.as_mut().unwrap().insert(FORMAT_KEY.into(), "2".into());
        assert_eq!(StoredRecord::read(&map).unwrap().1.record.unwrap_err().0, "2");
    }
}
