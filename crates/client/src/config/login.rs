//! The credentials that a request is sent with. A plugin's answer is kept until it expires or a server refuses it.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::HeaderValue;
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Mutex;

use super::exec::Answer;
use super::{Config, Content, Invalid, malformed};
use crate::clock;

/// However short an answer's life is, and however often it is refused, a plugin runs no more often than this.
const SHORTEST_USE: Duration = Duration::from_secs(1);

pub struct Login {
    pub(crate) token: Option<SecretString>,
    pub(crate) authorization: Option<HeaderValue>,
    pub(crate) tls: TlsMaterial,
    /// The tick at which four fifths of the life of a plugin's answer have passed.
    pub renew_at: Option<Duration>,
}

/// What a connection is opened with, as PEM.
#[derive(Clone, PartialEq)]
pub struct TlsMaterial {
    pub(crate) ca: Option<Bytes>,
    pub(crate) pair: Option<(Bytes, Bytes)>,
}

/// The lock is held while the plugin runs, so that requests which wait for it share one run.
#[derive(Default)]
pub(super) struct PluginCache(Mutex<Option<Kept>>);

struct Kept {
    answer: Answer,
    since: Duration,
}

impl Kept {
    /// The tick at which this many fifths of its life have passed.
    fn aged(&self, fifths: u32) -> Option<Duration> {
        self.answer.lifetime.map(|lifetime| self.since + (lifetime / 5 * fifths).max(SHORTEST_USE))
    }
}

impl Config {
    /// The credentials for a new connection. A plugin's answer that is about to expire is renewed.
    pub async fn log_in(&self) -> Result<Login, Invalid> {
        self.login_younger_than(4).await
    }

    /// The credentials for a request.
    pub(crate) async fn login(&self) -> Result<Login, Invalid> {
        self.login_younger_than(5).await
    }

    /// Call this when the server has refused the credentials.
    pub(crate) fn expire_login(&self) {
        if let Some(kept) = self.0.plugin_cache.0.try_lock().as_deref_mut().ok().and_then(Option::as_mut) {
            kept.answer.lifetime = Some(Duration::ZERO);
        }
    }

    async fn login_younger_than(&self, fifths: u32) -> Result<Login, Invalid> {
        let user = self.user();
        let read = |content: &Option<Content>| content.as_ref().map(Content::read).transpose();
        let (token, pair, renew_at) = match &user.plugin {
            None => (read(&user.token)?, read(&user.certificate)?.zip(read(&user.key)?), None),
            Some(plugin) => {
                let mut cache = self.0.plugin_cache.0.lock().await;
                let kept = match cache.take().filter(|kept| kept.aged(fifths).is_none_or(|end| clock::tick() < end)) {
                    Some(kept) => kept,
                    None => Kept { answer: Box::pin(plugin.run(self.cluster())).await?, since: clock::tick() },
                };
                let kept = cache.insert(kept);
                (kept.answer.token.clone(), kept.answer.pair.clone(), kept.aged(4))
            }
        };
        let token = token.as_deref().map(token_text).transpose()?;
        let basic = || Some(format!("Basic {}", BASE64_STANDARD.encode(user.password.as_ref()?.expose_secret())));
        let authorization = token.map(|token| format!("Bearer {token}")).or_else(basic);
        let mut authorization = authorization.and_then(|value| HeaderValue::try_from(value).ok());
        if let Some(value) = &mut authorization {
            value.set_sensitive(true);
        }
        let tls = TlsMaterial { ca: read(&self.cluster().ca)?, pair };
        Ok(Login { token: token.map(Into::into), authorization, tls, renew_at })
    }
}

fn token_text(bytes: &[u8]) -> Result<&str, Invalid> {
    let token = std::str::from_utf8(bytes.trim_ascii()).ok();
    let token = token.filter(|token| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()));
    token.ok_or_else(|| malformed("token is empty, or has spaces or other characters that no token has"))
}
