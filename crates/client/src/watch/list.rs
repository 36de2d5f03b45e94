//! Reads objects once. A list comes in pages, within a limit on the whole.

use kube::api::{GetParams, ListParams};
use kube::core::{ListMeta, Request};
use kube::{Api, Resource};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::decode::{Decoded, decode};
use crate::http::{CallError, DecodedSize, call};

/// A page counts as at least this, so that a list of endless empty pages ends too.
const LEAST_PAGE: usize = 64 << 10;

/// The most that the objects which hookherd keeps of one tenant may take once decoded, and so the most for one list.
pub(crate) const MAX_OF_TENANT: usize = 24 << 20;

/// Little is kept of what the hub lists, so this only ends a list that has no end.
const MAX_OF_HUB: usize = 4095 << 20;

/// What to list or watch.
#[derive(Clone)]
pub struct Query {
    pub labels: Option<String>,
    pub fields: Option<String>,
    /// A page that is too large for one reply is asked for in smaller ones.
    pub page_size: u32,
    /// The limit on the decoded size of a whole list.
    pub max_size: usize,
    /// After this the server ends a watch, and the next one takes over.
    pub watch_seconds: u32,
}

impl Query {
    pub const HUB: Self = Self { labels: None, fields: None, page_size: 500, max_size: MAX_OF_HUB, watch_seconds: 290 };
    pub const TENANT: Self =
        Self { labels: None, fields: None, page_size: 500, max_size: MAX_OF_TENANT, watch_seconds: 290 };

    #[must_use]
    pub fn labels(self, selector: &str) -> Self {
        Self { labels: Some(selector.to_owned()).filter(|selector| !selector.is_empty()), ..self }
    }

    #[must_use]
    pub fn named(self, name: &str) -> Self {
        Self { fields: Some(format!("metadata.name={name}")), ..self }
    }

    #[must_use]
    pub fn page_size(self, page_size: u32) -> Self {
        Self { page_size, ..self }
    }
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: ListMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

/// One object, if it exists.
pub async fn get<K: Resource + Clone + DeserializeOwned>(
    api: &Api<K>,
    name: &str,
) -> Result<Option<Decoded<K>>, CallError> {
    let request =
        Request::new(api.resource_url()).get(name, &GetParams::default()).map_err(kube::Error::BuildRequest)?;
    match call(api.clone().into_client().request_text(request)).await {
        Err(error) if error.code() == Some(404) => Ok(None),
        text => decode(&text?).map(Some),
    }
}

/// Every object that can be read.
pub async fn list<K: Resource + Clone + DeserializeOwned>(api: &Api<K>, query: &Query) -> Result<Vec<K>, CallError> {
    let (objects, _) = list_with(api, query, |object| Ok(object.readable().ok())).await?;
    Ok(objects.into_iter().flatten().collect())
}

/// What `shrink` makes of each object as it arrives, and the list's resourceVersion.
pub async fn list_with<K: Resource + Clone + DeserializeOwned, T>(
    api: &Api<K>,
    query: &Query,
    mut shrink: impl FnMut(Decoded<K>) -> Result<T, CallError>,
) -> Result<(Vec<T>, Option<String>), CallError> {
    let client = api.clone().into_client();
    let requests = Request::new(api.resource_url());
    let mut params = ListParams {
        label_selector: query.labels.clone(),
        field_selector: query.fields.clone(),
        ..ListParams::default()
    };
    let mut page_size = query.page_size;
    let mut objects = Vec::new();
    let mut size = 0_usize;
    loop {
        params.limit = Some(page_size);
        let request = if K::metadata_api() { requests.list_metadata(&params) } else { requests.list(&params) };
        let text = match call(client.request_text(request.map_err(kube::Error::BuildRequest)?)).await {
            Err(CallError::TooLarge { .. }) if page_size > 1 => {
                page_size = page_size.div_ceil(10);
                continue;
            }
            result => result?,
        };
        size = size.saturating_add(DecodedSize::of(text.as_bytes()).max(LEAST_PAGE));
        if size > query.max_size {
            return Err(CallError::too_large("a list with a decoded size", query.max_size));
        }
        let Page { metadata, items } = serde_json::from_str(&text).map_err(|_| CallError::Garbled)?;
        for item in items.unwrap_or_default() {
            objects.push(shrink(decode(item.get())?)?);
        }
        params.continue_token = metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok((objects, metadata.resource_version.filter(|version| !version.is_empty())));
        }
    }
}
