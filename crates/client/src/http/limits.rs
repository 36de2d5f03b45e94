//! How much a server may send.
//!
//! Decoded JSON can take eighty times the room of its text. So a tenant's replies are also measured by an estimate of that room,
//! which takes one look at each byte.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::CallError;

const MIB: usize = 1 << 20;

/// The limits on one reply, or one line of a watch.
#[derive(Clone, Copy)]
pub struct Limits {
    bytes: usize,
    decoded: usize,
    /// This one is on all that a connection is receiving at one time.
    bytes_under_way: usize,
}

impl Limits {
    /// The hub is held only to what no API server exceeds, since one odd object there must not stop a watch.
    pub const HUB: Self = Self { bytes: 32 * MIB, decoded: usize::MAX, bytes_under_way: usize::MAX };
    pub const TENANT: Self = Self { bytes: 8 * MIB, decoded: 16 * MIB, bytes_under_way: 16 * MIB };
}

/// An estimate of the memory that JSON takes once it is decoded.
#[derive(Default)]
pub(crate) struct DecodedSize {
    pub(crate) total: usize,
    last: u8,
}

impl DecodedSize {
    pub(crate) fn of(json: &[u8]) -> usize {
        let mut size = Self::default();
        size.add(json);
        size.total
    }

    fn add(&mut self, json: &[u8]) {
        for &byte in json {
            self.total += match (std::mem::replace(&mut self.last, byte), byte) {
                (b'{', b'}') => 1,
                // The first node of a map has room for eleven fields.
                (b'{', _) => 640,
                (_, b'[') => 128,
                (_, b',') => 64,
                (_, b':') => 32,
                _ => 1,
            };
        }
    }
}

impl std::io::Write for DecodedSize {
    fn write(&mut self, json: &[u8]) -> std::io::Result<usize> {
        self.add(json);
        Ok(json.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Measures one reply as it arrives.
pub(super) struct Meter {
    limits: Limits,
    /// The bytes of all the connection's meters together.
    under_way: Arc<AtomicUsize>,
    bytes: usize,
    decoded: DecodedSize,
}

impl Meter {
    pub(super) fn new(limits: Limits, under_way: Arc<AtomicUsize>) -> Self {
        Self { limits, under_way, bytes: 0, decoded: DecodedSize::default() }
    }

    pub(super) fn add(&mut self, data: &[u8]) -> Result<(), CallError> {
        let Limits { bytes, decoded, bytes_under_way } = self.limits;
        self.bytes += data.len();
        let under_way = self.under_way.fetch_add(data.len(), Ordering::Relaxed) + data.len();
        if decoded < usize::MAX {
            self.decoded.add(data);
        }
        if self.bytes > bytes {
            Err(CallError::too_large("a reply or a watch event", bytes))
        } else if self.decoded.total > decoded {
            Err(CallError::too_large("a reply or a watch event with a decoded size", decoded))
        } else if under_way > bytes_under_way {
            Err(CallError::too_large("simultaneous replies", bytes_under_way))
        } else {
            Ok(())
        }
    }

    /// Measures each line of a watch by itself.
    pub(super) fn add_lines(&mut self, data: &[u8]) -> Result<(), CallError> {
        for part in data.split_inclusive(|byte| *byte == b'\n') {
            self.add(part)?;
            if part.ends_with(b"\n") {
                self.reset();
            }
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.under_way.fetch_sub(std::mem::take(&mut self.bytes), Ordering::Relaxed);
        self.decoded = DecodedSize::default();
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.reset();
    }
}
