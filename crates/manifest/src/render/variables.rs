//! The `${...}` syntax, and the variables that exist.

use std::fmt;

use hookherd_api::selector::selects;
use hookherd_api::{EndpointMode, Patch, TenantCluster};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::Fault;
use crate::Labels;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Variable<'a> {
    TenantName,
    TenantNamespace,
    TenantLabel(&'a str),
    NamespaceLabel(&'a str),
    Value(&'a str),
}

/// Takes `values.KEY:-text` apart.
pub(super) fn split_default(text: &str) -> (&str, Option<&str>) {
    text.split_once(":-").map_or((text, None), |(name, default)| (name, Some(default)))
}

impl<'a> Variable<'a> {
    /// Reads what stands between `${` and `}`, and passes over a default.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (name, _) = split_default(text);
        let keyed = |prefix: &str| name.strip_prefix(prefix).filter(|key| !key.is_empty());
        match name {
            "tenant.name" => Some(Self::TenantName),
            "tenant.namespace" => Some(Self::TenantNamespace),
            _ => (keyed("tenant.labels.").map(Self::TenantLabel))
                .or_else(|| keyed("namespace.labels.").map(Self::NamespaceLabel))
                .or_else(|| keyed("values.").map(Self::Value)),
        }
    }

    /// Says how to give a tenant a value for this variable.
    pub(super) fn remedy(self) -> String {
        match self {
            Self::TenantLabel(key) => format!("add the label {key} to the TenantCluster"),
            Self::NamespaceLabel(key) => format!("add the label {key} to the tenant's hub namespace"),
            Self::Value(key) => format!("add {key} to the TenantCluster's spec.values"),
            Self::TenantName | Self::TenantNamespace => "name the TenantCluster".to_owned(),
        }
    }
}

impl fmt::Display for Variable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TenantName => write!(f, "${{tenant.name}}"),
            Self::TenantNamespace => write!(f, "${{tenant.namespace}}"),
            Self::TenantLabel(key) => write!(f, "${{tenant.labels.{key}}}"),
            Self::NamespaceLabel(key) => write!(f, "${{namespace.labels.{key}}}"),
            Self::Value(key) => write!(f, "${{values.{key}}}"),
        }
    }
}

/// Everything about a tenant that a rendering depends on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TenantVariables {
    name: String,
    namespace: String,
    labels: Labels,
    namespace_labels: Labels,
    values: Labels,
    pub(super) endpoint_mode: Option<EndpointMode>,
    pub(super) tolerated_selector_keys: Vec<String>,
    /// The indices of the patches that apply, whatever the labels are now.
    patches: Option<Vec<usize>>,
}

/// As much of that as one rendering has used, and as can change.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UsedVariables {
    /// The keys are variables as a manifest has them, such as `${values.port}`. One that was left to its default is empty.
    pub(super) values: Labels,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) patches: Option<Vec<usize>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) endpoint_mode: Option<EndpointMode>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) tolerated_selector_keys: Vec<String>,
}

impl TenantVariables {
    /// These variables, but for those that an earlier rendering has used.
    #[must_use]
    pub fn with(&self, used: &UsedVariables) -> Self {
        let UsedVariables { values, patches, endpoint_mode, tolerated_selector_keys } = used.clone();
        let mut variables = Self { endpoint_mode, tolerated_selector_keys, patches, ..self.clone() };
        for (text, value) in values {
            if let Some(variable) = text.strip_prefix("${").and_then(|rest| Variable::parse(rest.strip_suffix('}')?)) {
                variables.set(variable, value);
            }
        }
        variables
    }

    pub fn new(cluster: &TenantCluster, namespace_labels: &Labels) -> Self {
        Self {
            name: cluster.name_any(),
            namespace: cluster.namespace().unwrap_or_default(),
            labels: cluster.labels().clone(),
            namespace_labels: namespace_labels.clone(),
            endpoint_mode: cluster.spec.endpoint_mode,
            values: cluster.spec.values.clone(),
            tolerated_selector_keys: cluster.spec.tolerated_selector_keys.clone(),
            patches: None,
        }
    }

    /// These variables, for an imaginary tenant that gets exactly the patches with these indices.
    #[must_use]
    pub fn with_patches(self, patches: Vec<usize>) -> Self {
        Self { patches: Some(patches), ..self }
    }

    /// The indices of the patches that the tenant gets.
    pub(super) fn select(&self, patches: &[Patch]) -> Vec<usize> {
        let is_selected = |patch: &Patch| {
            selects(&patch.cluster_selector, &self.labels) && selects(&patch.namespace_selector, &self.namespace_labels)
        };
        self.patches
            .clone()
            .unwrap_or_else(|| (0..patches.len()).filter(|index| is_selected(&patches[*index])).collect())
    }

    pub(super) fn set(&mut self, variable: Variable<'_>, value: String) {
        match variable {
            Variable::TenantName => self.name = value,
            Variable::TenantNamespace => self.namespace = value,
            Variable::TenantLabel(key) => _ = self.labels.insert(key.to_owned(), value),
            Variable::NamespaceLabel(key) => _ = self.namespace_labels.insert(key.to_owned(), value),
            Variable::Value(key) => _ = self.values.insert(key.to_owned(), value),
        }
    }

    pub(super) fn get(&self, variable: Variable<'_>) -> Option<String> {
        match variable {
            Variable::TenantName => Some(&self.name),
            Variable::TenantNamespace => Some(&self.namespace),
            Variable::TenantLabel(key) => self.labels.get(key),
            Variable::NamespaceLabel(key) => self.namespace_labels.get(key),
            Variable::Value(key) => self.values.get(key),
        }
        .cloned()
    }
}

/// Replaces each variable with the result of `value`, which also gets its default and the text so far. A replacement is never expanded
/// again.
pub(super) fn expand(
    template: &str,
    mut value: impl FnMut(Variable<'_>, Option<&str>, &str) -> Result<String, Fault>,
) -> Result<String, Fault> {
    let mut text = String::with_capacity(template.len());
    let mut rest = template;
    while let Some((before, after)) = rest.split_once("${") {
        text.push_str(before);
        if before.ends_with('$') {
            text.push('{');
            rest = after;
            continue;
        }
        let (name, after) = after.split_once('}').ok_or(Fault::Unterminated)?;
        let variable = Variable::parse(name).ok_or_else(|| Fault::UnknownVariable(name.to_owned()))?;
        if split_default(name).1.is_some_and(|default| default.contains("${")) {
            let why = "has a variable in its default, which must be plain text";
            return Err(Fault::Misplaced { variable: variable.to_string(), why });
        }
        let replacement = value(variable, split_default(name).1, &text)?;
        text.push_str(&replacement);
        rest = after;
    }
    text.push_str(rest);
    Ok(text)
}
