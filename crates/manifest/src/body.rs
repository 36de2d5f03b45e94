//! The bulk of an object. As parsed JSON it takes about twenty times the room that it takes packed, and a controller has
//! thousands of them, so one that is kept for long is packed and is parsed only while it is in use.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, LazyLock, OnceLock, Weak};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value};
use weak_table::WeakHashSet;

type Fields = Map<String, Value>;

/// A body with this many holders is common to many tenants, so it is cheaper to keep it parsed than to parse it again.
const COMMON: usize = 16;

/// Every field other than `apiVersion`, `kind` and `metadata`. It is copied only when it is changed.
#[derive(Clone, Default)]
pub struct Body {
    packed: Option<Arc<Packed>>,
    fields: OnceLock<Arc<Fields>>,
}

/// Compressed JSON. The process has one of these for all equal bodies.
struct Packed {
    bytes: Box<[u8]>,
    /// The parsed form, for as long as any of those bodies uses it.
    parsed: Mutex<Weak<Fields>>,
}

impl Packed {
    fn of(fields: &Arc<Fields>) -> Option<Arc<Self>> {
        static KNOWN: LazyLock<Mutex<WeakHashSet<Weak<Packed>>>> = LazyLock::new(Mutex::default);
        let bytes = lz4_flex::compress_prepend_size(&serde_json::to_vec(&**fields).ok()?).as_slice().into();
        let new = Arc::new(Self { bytes, parsed: Mutex::new(Arc::downgrade(fields)) });
        let mut known = KNOWN.lock();
        known.get(&*new).or_else(|| {
            known.insert(new.clone());
            Some(new)
        })
    }

    #[expect(clippy::expect_used, reason = "the bytes are those that `of` wrote")]
    fn parse(&self) -> Arc<Fields> {
        let mut parsed = self.parsed.lock();
        parsed.upgrade().unwrap_or_else(|| {
            let json = lz4_flex::decompress_size_prepended(&self.bytes).expect("a packed body is LZ4");
            let mut reader = serde_json::Deserializer::from_slice(&json);
            // A patch can nest a body more deeply than any text that is read.
            reader.disable_recursion_limit();
            let fields = Arc::new(Fields::deserialize(&mut reader).expect("a packed body is a JSON object"));
            *parsed = Arc::downgrade(&fields);
            fields
        })
    }
}

impl PartialEq for Packed {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

impl Eq for Packed {}

impl Hash for Packed {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.bytes.hash(state);
    }
}

impl Body {
    /// Makes the packed form, so that [`Self::release`] can drop the parsed one.
    pub(crate) fn pack(&mut self) {
        if self.packed.is_none() {
            self.packed = Packed::of(self.fields());
        }
        if self.packed.as_ref().is_some_and(|packed| Arc::strong_count(packed) >= COMMON) {
            self.fields.take();
        }
    }

    /// Whether [`Self::release`] would free anything.
    pub(crate) fn is_releasable(&self) -> bool {
        self.fields.get().is_some() && self.packed.as_ref().is_some_and(|packed| Arc::strong_count(packed) < COMMON)
    }

    /// Drops the parsed form until it is needed again.
    pub(crate) fn release(&mut self) {
        if self.is_releasable() {
            self.fields.take();
        }
    }

    fn fields(&self) -> &Arc<Fields> {
        self.fields.get_or_init(|| self.packed.as_deref().map(Packed::parse).unwrap_or_default())
    }
}

impl From<Fields> for Body {
    fn from(fields: Fields) -> Self {
        Self { packed: None, fields: Arc::new(fields).into() }
    }
}

impl From<Body> for Value {
    fn from(mut body: Body) -> Self {
        Self::Object(std::mem::take(&mut *body))
    }
}

impl Deref for Body {
    type Target = Fields;

    fn deref(&self) -> &Fields {
        self.fields()
    }
}

impl DerefMut for Body {
    #[expect(clippy::expect_used, reason = "`fields` has just filled the cell")]
    fn deref_mut(&mut self) -> &mut Fields {
        self.fields();
        self.packed = None;
        Arc::make_mut(self.fields.get_mut().expect("the body is parsed"))
    }
}

impl PartialEq for Body {
    fn eq(&self, other: &Self) -> bool {
        self.packed.as_ref().zip(other.packed.as_ref()).is_some_and(|(one, other)| Arc::ptr_eq(one, other))
            || **self == **other
    }
}

impl Serialize for Body {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Fields::serialize(self, serializer)
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Fields::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn released(value: Value) -> Body {
        let mut body = Body::from(Fields::from_iter([("only in these tests".to_owned(), value)]));
        body.pack();
        body.release();
        body
    }

    #[test]
    fn a_released_body_frees_its_parsed_form_and_reads_as_before() {
        let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
        let value =
            json!({"text": "é\n\"", "numbers": [u64::MAX, i64::MIN, 0.1 + 0.2, 1e-300], "none": null, "deep": deep});
        let mut body = released(value.clone());
        for _ in 0..2 {
            assert_eq!(body["only in these tests"], value);
            let parsed = Arc::downgrade(body.fields());
            body.release();
            assert!(parsed.upgrade().is_none());
        }
    }

    #[test]
    fn equal_bodies_are_kept_once_for_as_long_as_any_is_and_a_change_touches_no_other() {
        let first = released(json!("a"));
        let mut second = released(json!("a"));
        assert!(Arc::ptr_eq(first.fields(), second.fields()) && released(json!("b")) != first);
        second.clear();
        second.release();
        assert_eq!((first.len(), second.len()), (1, 0));
        let packed = Arc::downgrade(first.packed.as_ref().unwrap());
        drop(first);
        assert!(packed.upgrade().is_none());

        let unparsed = released(json!("c"));
        let mut changed = released(json!("c"));
        changed.clear();
        assert_eq!((unparsed.len(), changed.len()), (1, 0));
    }
}
