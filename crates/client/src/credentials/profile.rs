//! Reaching a cluster through its ClusterProfile. The profile gives the address, and the administrator's provider file alone
//! says what is run.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context as _, ensure};
use k8s_openapi::NamespaceResourceScope;
use kube::Resource;
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::admit;
use crate::config::{Cluster, Config, Context, Invalid, Plugin, User, malformed};

const MORE_ARGUMENTS: &str = "clusterprofiles.multicluster.x-k8s.io/exec/additional-args";
const MORE_VARIABLES: &str = "clusterprofiles.multicluster.x-k8s.io/exec/additional-envs";

/// The parts of a ClusterProfile that hookherd uses.
#[derive(Clone, Debug, Deserialize)]
pub struct ClusterProfile {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub status: ProfileAccess,
}

impl Resource for ClusterProfile {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        "ClusterProfile".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "multicluster.x-k8s.io".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1alpha1".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "clusterprofiles".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct ProfileAccess {
    access_providers: Vec<AccessProvider>,
    /// The deprecated name of the same list.
    credential_providers: Vec<AccessProvider>,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
struct AccessProvider {
    name: String,
    #[serde(default)]
    cluster: Value,
}

impl ProfileAccess {
    fn all(&self) -> impl Iterator<Item = &AccessProvider> {
        self.access_providers.iter().chain(&self.credential_providers)
    }
}

/// The file of `--clusterprofile-provider-file`, in the format of SIG Multicluster's client library.
#[derive(Clone, Default, Deserialize)]
pub struct Providers {
    providers: Vec<Provider>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct Provider {
    name: String,
    #[serde(rename = "execConfig", deserialize_with = "plugin")]
    plugin: Plugin,
    #[serde(default, rename = "profileSourcedCLIArgsPolicy")]
    arguments: ArgumentsPolicy,
    #[serde(default, rename = "profileSourcedEnvVarsPolicy")]
    variables: VariablesPolicy,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
enum ArgumentsPolicy {
    #[default]
    #[serde(alias = "")]
    Ignore,
    Append,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
enum VariablesPolicy {
    #[default]
    #[serde(alias = "")]
    Ignore,
    AppendIfNotExists,
    Replace,
}

fn plugin<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Plugin, D::Error> {
    let exec = Value::deserialize(deserializer)?;
    for (field, value) in exec.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        let is_variable = |it: &Value| it["name"].is_string() && it["value"].is_string();
        let (is_valid, wanted) = match field.as_str() {
            "command" | "installHint" | "interactiveMode" => (value.is_string(), "must be text"),
            "args" => (value.is_array(), "must be a list"),
            "env" => {
                (value.as_array().is_some_and(|all| all.iter().all(is_variable)), "must be a list of name and value")
            }
            "provideClusterInfo" => (value.is_boolean(), "must be true or false"),
            "apiVersion" => {
                (Plugin::VERSIONS.iter().any(|it| value == it), "must be client.authentication.k8s.io/v1 or v1beta1")
            }
            // Go's own type prints these.
            "Config" | "StdinUnavailable" | "StdinUnavailableMessage" => continue,
            _ => (false, "is no field"),
        };
        if !is_valid {
            return Err(serde::de::Error::custom(format!("execConfig.{field} {wanted}")));
        }
    }
    Plugin::read(&exec, None).map_err(|_| serde::de::Error::custom("execConfig needs a command, and text as arguments"))
}

/// The settings may hold a credential, so only the names are shown.
impl std::fmt::Debug for Providers {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_list().entries(self.providers.iter().map(|provider| &provider.name)).finish()
    }
}

impl Providers {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let read = || {
            let bytes = std::fs::read(path)?;
            let file: Self = serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0)
                .context(r#"it must be JSON of the form {"providers": [{"name": ..., "execConfig": {...}}]}"#)?;
            ensure!(!file.is_empty(), "it lists no providers");
            Ok(file)
        };
        read().with_context(|| format!("cannot use the provider file {}", path.display()))
    }

    pub fn is_empty(&self) -> bool {
        self.providers.is_empty()
    }

    /// The first of the file's providers that the profile names, and the `cluster` that the profile has for it.
    fn choose<'a>(&self, profile: &'a ProfileAccess) -> Result<(&Provider, &'a Value), Invalid> {
        let offered = |provider: &Provider| profile.all().find(|access| access.name == provider.name);
        let chosen = self.providers.iter().find_map(|provider| Some((provider, &offered(provider)?.cluster)));
        chosen.ok_or_else(|| {
            let names: Vec<_> = profile.all().map(|access| access.name.as_str()).collect();
            Invalid::NoProvider(match hookherd_api::first_few(&names, 3) {
                _ if self.is_empty() => "it cannot be used without --clusterprofile-provider-file".to_owned(),
                _ if names.is_empty() => "its status has no accessProviders yet".to_owned(),
                names => format!("--clusterprofile-provider-file has none of its access providers ({names}): add one"),
            })
        })
    }

    /// Fails, with the reason, unless the file has a provider for the profile.
    pub fn serve(&self, profile: &ProfileAccess) -> Result<(), Invalid> {
        self.choose(profile).map(drop)
    }

    /// `server` replaces the profile's own.
    pub fn config(&self, profile: &ProfileAccess, server: Option<&str>) -> Result<Config, Invalid> {
        let (provider, cluster) = self.choose(profile)?;
        let user = User { plugin: Some(provider.plugin_for(cluster)?), ..User::default() };
        admit(Context { cluster: Cluster::read(cluster, None)?, user, namespace: None }, server)
    }
}

impl Provider {
    /// The plugin, with what the profile adds to it if the file allows that.
    fn plugin_for(&self, cluster: &Value) -> Result<Plugin, Invalid> {
        let mut plugin = self.plugin.clone();
        let odd = |name: &str| malformed(format!("extension {name} does not hold text"));
        if let Some(more) =
            Cluster::extension(cluster, MORE_ARGUMENTS).filter(|_| self.arguments == ArgumentsPolicy::Append)
        {
            plugin.command_line.extend(Vec::<String>::deserialize(more).map_err(|_| odd(MORE_ARGUMENTS))?);
        }
        if let Some(more) =
            Cluster::extension(cluster, MORE_VARIABLES).filter(|_| self.variables != VariablesPolicy::Ignore)
        {
            let mut more = BTreeMap::<String, String>::deserialize(more).map_err(|_| odd(MORE_VARIABLES))?;
            more.retain(|name, _| self.variables == VariablesPolicy::Replace || !plugin.env.contains_key(name));
            plugin.env.extend(more);
        }
        Ok(plugin)
    }
}
