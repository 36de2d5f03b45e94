//! The bulk of an object, shared in memory. Most tenants have equal bodies, and each has two: the desired and the live.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Map, Value};
use weak_table::WeakHashSet;

type Fields = Map<String, Value>;

/// Every field other than `apiVersion`, `kind` and `metadata`. It is copied only when it is changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Body(Arc<Fields>);

impl Body {
    /// Interns a long-lived body, so that it shares its memory with all equal ones.
    pub(crate) fn share(&mut self) {
        static KNOWN: LazyLock<Mutex<WeakHashSet<Weak<Fields>>>> = LazyLock::new(Mutex::default);
        let mut known = KNOWN.lock();
        match known.get(&*self.0) {
            Some(equal) => self.0 = equal,
            None => _ = known.insert(self.0.clone()),
        }
    }
}

impl From<Fields> for Body {
    fn from(fields: Fields) -> Self {
        Self(Arc::new(fields))
    }
}

impl From<Body> for Value {
    fn from(body: Body) -> Self {
        Self::Object(Arc::unwrap_or_clone(body.0))
    }
}

impl Deref for Body {
    type Target = Fields;

    fn deref(&self) -> &Fields {
        &self.0
    }
}

impl DerefMut for Body {
    fn deref_mut(&mut self) -> &mut Fields {
        Arc::make_mut(&mut self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shared(value: &str) -> Body {
        let mut body = Body::from(Fields::from_iter([("only in this test".to_owned(), value.into())]));
        body.share();
        body
    }

    #[test]
    fn equal_bodies_are_kept_once_for_as_long_as_any_is_and_a_change_touches_no_other() {
        let first = shared("a");
        let mut second = shared("a");
        assert!(Arc::ptr_eq(&first.0, &second.0) && shared("b") != first);
        second.clear();
        assert_eq!((first.len(), second.len()), (1, 0));
        let weak = Arc::downgrade(&first.0);
        drop(first);
        assert!(weak.upgrade().is_none());

        let mut alone = shared("c");
        alone.clear();
        assert_eq!(shared("c").len(), 1);
    }
}
