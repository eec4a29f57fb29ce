//! One version of a file.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bstr::ByteSlice;
use mflow_protocol::{Hash, Version};

/// A version, and its bytes where they are known and small enough to hold.
#[derive(Clone, Debug)]
pub struct Content {
    version: Version,
    bytes: Option<Arc<Vec<u8>>>,
}

impl Content {
    pub const ABSENT: Self = Self { version: None, bytes: None };
    /// A file that changed before mflow ever saw it.
    pub const UNKNOWN: Self = Self::opaque(Hash::from_bytes([0; 32]));

    pub fn new(bytes: Vec<u8>) -> Self {
        Self::hashed(blake3::hash(&bytes), bytes)
    }

    pub fn hashed(hash: Hash, bytes: Vec<u8>) -> Self {
        Self { version: Some(hash), bytes: Some(Arc::new(bytes)) }
    }

    /// A version that is known by its hash alone.
    pub const fn opaque(hash: Hash) -> Self {
        Self { version: Some(hash), bytes: None }
    }

    pub fn version(&self) -> Version {
        self.version
    }

    pub fn exists(&self) -> bool {
        self.version.is_some()
    }

    /// An absent file has no bytes, and reads as empty.
    pub fn bytes(&self) -> Option<&[u8]> {
        match &self.bytes {
            Some(bytes) => Some(bytes),
            None => (!self.exists()).then_some(&[]),
        }
    }

    /// Empty unless it is text.
    pub fn lines(&self) -> Vec<&[u8]> {
        super::lines(self.text().unwrap_or_default())
    }

    pub fn line_set(&self) -> HashSet<&[u8]> {
        self.lines().into_iter().collect()
    }

    pub fn line_counts(&self) -> HashMap<&[u8], usize> {
        let mut counts = HashMap::new();
        self.lines().into_iter().for_each(|line| *counts.entry(line).or_default() += 1);
        counts
    }

    /// The bytes, unless git would call them binary.
    pub fn text(&self) -> Option<&[u8]> {
        const SNIFFED: usize = 8000;
        self.bytes().filter(|bytes| bytes[..bytes.len().min(SNIFFED)].find_byte(0).is_none())
    }
}

impl PartialEq for Content {
    fn eq(&self, other: &Self) -> bool {
        self.version == other.version
    }
}

impl From<&str> for Content {
    fn from(encoded: &str) -> Self {
        Self::new(mflow_protocol::text::decode(encoded).into_owned())
    }
}

/// Whether a formatter could have made one of the other.
pub fn is_same_but_for_layout(a: &Content, b: &Content) -> bool {
    a.exists()
        && b.exists()
        && a.text().zip(b.text()).is_some_and(|(a, b)| super::skeleton(a) == super::skeleton(b))
}
