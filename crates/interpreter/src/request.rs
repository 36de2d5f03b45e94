//! The eight operations, and their requests on the wire.

use hookherd_api::json::name_of;
use serde_json::{Value, json};
use strum::{Display, EnumDiscriminants, EnumString, IntoStaticStr, VariantNames};

use crate::{Error, VERSION};

/// `object` is a whole Kubernetes object. Where the reply is a patch, it applies to that one.
#[derive(Clone, Debug, EnumDiscriminants, PartialEq)]
#[strum_discriminants(
    name(Operation),
    doc = "What a request asks. Its name is parsed in any case.",
    derive(Display, EnumString, Hash, IntoStaticStr, Ord, PartialOrd, VariantNames),
    strum(ascii_case_insensitive)
)]
pub enum Request {
    InterpretReplica { object: Value },
    InterpretComponent { object: Value },
    ReviseReplica { object: Value, replicas: i32 },
    Retain { object: Value, observed: Value },
    AggregateStatus { object: Value, statuses: Vec<Value> },
    InterpretStatus { object: Value },
    InterpretHealth { object: Value },
    InterpretDependency { object: Value },
}

impl Operation {
    pub const NAMES: &[&str] = <Self as VariantNames>::VARIANTS;
}

impl Request {
    pub fn operation(&self) -> Operation {
        self.into()
    }

    pub fn object(&self) -> &Value {
        let (Self::InterpretReplica { object }
        | Self::InterpretComponent { object }
        | Self::ReviseReplica { object, .. }
        | Self::Retain { object, .. }
        | Self::AggregateStatus { object, .. }
        | Self::InterpretStatus { object }
        | Self::InterpretHealth { object }
        | Self::InterpretDependency { object }) = self;
        object
    }

    /// Builds the ResourceInterpreterContext to send.
    pub(crate) fn context(&self, uid: &str) -> Result<Value, Error> {
        let object = self.object();
        let text = |field: &'static str| object[field].as_str().ok_or(Error::Object(field));
        let (group, version) = group_and_version(text("apiVersion")?);
        let mut request = json!({
            "uid": uid,
            "kind": {"group": group, "version": version, "kind": text("kind")?},
            "name": name_of(object),
            "operation": self.operation().to_string(),
            "object": object,
            // Karmada sends this with every operation.
            "replicas": 0,
        });
        if let Some(namespace) = object["metadata"]["namespace"].as_str().filter(|name| !name.is_empty()) {
            request["namespace"] = namespace.into();
        }
        match self {
            Self::ReviseReplica { replicas, .. } => request["replicas"] = json!(replicas),
            Self::Retain { observed, .. } => request["observedObject"] = observed.clone(),
            Self::AggregateStatus { statuses, .. } => request["aggregatedStatus"] = json!(statuses),
            _ => {}
        }
        let api_version = format!("config.karmada.io/{VERSION}");
        Ok(json!({"apiVersion": api_version, "kind": "ResourceInterpreterContext", "request": request}))
    }
}

pub(crate) fn group_and_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}
