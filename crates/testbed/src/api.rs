//! A small untyped client, so that tests see objects exactly as a user does.

use std::time::Duration;

use anyhow::{Context, Result};
use http::{Method, Request};
use kube::config::Kubeconfig;
use kube::{Client, Config};
use serde_json::{Value, json};

#[derive(Debug)]
pub struct ApiError {
    pub code: u16,
    pub message: String,
}

impl std::fmt::Display for ApiError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "HTTP {}: {}", self.code, self.message)
    }
}

impl std::error::Error for ApiError {}

/// The URL path of an object, or of its collection if it has no name.
pub fn path(object: &Value) -> String {
    let text = |value: &Value| -> String { value.as_str().unwrap_or_default().to_owned() };
    let version = text(&object["apiVersion"]);
    let kind = text(&object["kind"]).to_lowercase();
    let root = if version.contains('/') { "apis" } else { "api" };
    let plural = kind.strip_suffix('y').map_or_else(|| format!("{kind}s"), |stem| format!("{stem}ies"));
    let namespace =
        object["metadata"]["namespace"].as_str().map(|name| format!("/namespaces/{name}")).unwrap_or_default();
    let name = object["metadata"]["name"].as_str().map(|name| format!("/{name}")).unwrap_or_default();
    format!("/{root}/{version}{namespace}/{plural}{name}")
}

fn collection(object: &Value) -> String {
    path(&json!({
        "apiVersion": object["apiVersion"],
        "kind": object["kind"],
        "metadata": {"namespace": object["metadata"]["namespace"]},
    }))
}

fn has_code(error: &anyhow::Error, code: u16) -> bool {
    error.downcast_ref::<ApiError>().is_some_and(|error| error.code == code)
}

/// Belongs to the runtime that it was made on.
#[derive(Clone)]
pub struct Api {
    client: Client,
    manager: String,
}

impl Api {
    pub fn new(kubeconfig: &Value) -> Result<Self> {
        let mut config = Config::try_from(serde_json::from_value::<Kubeconfig>(kubeconfig.clone())?)?;
        (config.proxy_url, config.default_retry) = (None, false);
        Ok(Self { client: config.try_into()?, manager: "testbed".to_owned() })
    }

    /// The same client under another field manager.
    #[must_use]
    pub fn managed_by(&self, manager: &str) -> Self {
        Self { client: self.client.clone(), manager: manager.to_owned() }
    }

    pub async fn send(&self, method: Method, path: &str, content_type: &str, body: &Value) -> Result<Value> {
        let query = match method {
            Method::GET | Method::DELETE => String::new(),
            _ => format!(
                "{}fieldManager={}&fieldValidation=Strict",
                if path.contains('?') { '&' } else { '?' },
                self.manager
            ),
        };
        let request = Request::builder()
            .method(method.clone())
            .uri(format!("{path}{query}"))
            .header("content-type", content_type)
            .body(if body.is_null() { Vec::new() } else { serde_json::to_vec(body)? })?;
        let result: Result<String> =
            match tokio::time::timeout(Duration::from_secs(40), self.client.request_text(request)).await? {
                Err(kube::Error::Api(status)) => Err(ApiError { code: status.code, message: status.message }.into()),
                result => result.map_err(Into::into),
            };
        let text = result.with_context(|| format!("{method} {path}"))?;
        Ok(serde_json::from_str(&text).unwrap_or(Value::String(text)))
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.send(Method::GET, path, "application/json", &Value::Null).await
    }

    /// None if there is no such object.
    pub async fn find(&self, path: &str) -> Result<Option<Value>> {
        self.get(path).await.map(Some).or_else(|error| if has_code(&error, 404) { Ok(None) } else { Err(error) })
    }

    pub async fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value::<Option<_>>(self.get(path).await?["items"].take())?.unwrap_or_default())
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        self.send(Method::POST, path, "application/json", body).await
    }

    pub async fn create(&self, object: &Value) -> Result<Value> {
        self.post(&collection(object), object).await
    }

    /// Goes through admission, and stores nothing.
    pub async fn try_create(&self, object: &Value) -> Result<Value> {
        self.post(&format!("{}?dryRun=All", collection(object)), object).await
    }

    pub async fn apply(&self, object: &Value) -> Result<Value> {
        self.send(Method::PATCH, &format!("{}?force=true", path(object)), "application/apply-patch+yaml", object).await
    }

    pub async fn merge(&self, path: &str, patch: &Value) -> Result<Value> {
        self.send(Method::PATCH, path, "application/merge-patch+json", patch).await
    }

    /// Reads, changes and writes back, again if somebody else was quicker.
    pub async fn edit(&self, path: &str, change: impl Fn(&mut Value)) -> Result<Value> {
        for _ in 0..20 {
            let mut object = self.get(path).await?;
            change(&mut object);
            match self.send(Method::PUT, path, "application/json", &object).await {
                Err(error) if has_code(&error, 409) => {}
                result => return result,
            }
        }
        anyhow::bail!("{path} keeps changing")
    }

    pub async fn delete(&self, path: &str) -> Result<Value> {
        self.send(Method::DELETE, path, "application/json", &Value::Null).await
    }

    /// Makes a ServiceAccount in `default` with these cluster-wide rules, and returns a token of it once they apply.
    pub async fn account(&self, name: &str, rules: &Value) -> Result<String> {
        self.apply(
            &json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": "default", "name": name}}),
        )
        .await?;
        self.grant(name, &format!("system:serviceaccount:default:{name}"), rules).await?;
        self.token("default", name).await
    }

    pub async fn token(&self, namespace: &str, account: &str) -> Result<String> {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let answer = self.post(&path, &json!({"spec": {"expirationSeconds": 30 * 86_400}})).await?;
        Ok(answer["status"]["token"].as_str().context("no token")?.to_owned())
    }

    /// Gives `user` these rules through a ClusterRole named `role`, and waits until the first of them applies.
    pub async fn grant(&self, role: &str, user: &str, rules: &Value) -> Result<()> {
        const RBAC: &str = "rbac.authorization.k8s.io";
        let version = format!("{RBAC}/v1");
        self.apply(&json!({"apiVersion": version, "kind": "ClusterRole", "metadata": {"name": role}, "rules": rules}))
            .await?;
        self.apply(&json!({
            "apiVersion": version, "kind": "ClusterRoleBinding", "metadata": {"name": role},
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
            "subjects": [{"apiGroup": RBAC, "kind": "User", "name": user}],
        }))
        .await?;
        let Some(rule) = rules.get(0) else { return Ok(()) };
        let verb = &rule["verbs"][0];
        let spec = match rule.get("nonResourceURLs") {
            Some(urls) => json!({"user": user, "nonResourceAttributes": {"path": urls[0], "verb": verb}}),
            None => json!({
                "user": user,
                "resourceAttributes": {"group": rule["apiGroups"][0], "resource": rule["resources"][0], "verb": verb},
            }),
        };
        let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec});
        crate::wait::until("RBAC to apply", async || {
            anyhow::ensure!(self.create(&review).await?["status"]["allowed"] == true, "not allowed yet");
            Ok(())
        })
        .await
    }
}
