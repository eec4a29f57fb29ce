//! One version of a file.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bstr::ByteSlice;
use mflow_protocol::{Hash, Version};

/// Each with its line end.
pub fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.lines_with_terminator().collect()
}

/// A version of a file on disk, and its bytes where they are known and small enough to hold.
#[derive(Clone, Debug)]
pub struct Content {
    version: Version,
    bytes: Option<Arc<Vec<u8>>>,
    is_link: bool,
}

impl Content {
    pub const ABSENT: Self = Self { version: None, bytes: None, is_link: false };
    /// A file that changed before mflow ever saw it.
    pub const UNKNOWN: Self = Self::opaque(Hash::from_bytes([0; 32]));

    pub fn new(bytes: Vec<u8>) -> Self {
        Self::hashed(blake3::hash(&bytes), bytes)
    }

    pub fn hashed(hash: Hash, bytes: Vec<u8>) -> Self {
        Self { version: Some(hash), bytes: Some(Arc::new(bytes)), is_link: false }
    }

    /// A symbolic link. Its version differs from that of a file with the same bytes.
    pub fn link(target: Vec<u8>) -> Self {
        let hash = blake3::derive_key("mflow symbolic link", &target).into();
        Self { is_link: true, ..Self::hashed(hash, target) }
    }

    /// The file or link that has these bytes and this version.
    pub fn verified(hash: Hash, bytes: Vec<u8>) -> Option<Self> {
        match blake3::hash(&bytes) == hash {
            true => Some(Self::hashed(hash, bytes)),
            false => Some(Self::link(bytes)).filter(|link| link.version == Some(hash)),
        }
    }

    pub fn is_link(&self) -> bool {
        self.is_link
    }

    /// With LF for CRLF, for comparing versions whose line ends git converts.
    pub fn with_lf(&self) -> Self {
        match self.text().filter(|text| text.contains(&b'\r')) {
            Some(text) => Self::new(text.replace("\r\n", "\n")),
            None => self.clone(),
        }
    }

    /// A version that is known by its hash alone.
    pub const fn opaque(hash: Hash) -> Self {
        Self { version: Some(hash), bytes: None, is_link: false }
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
        lines(self.text().unwrap_or_default())
    }

    pub fn line_set(&self) -> HashSet<&[u8]> {
        self.lines().into_iter().collect()
    }

    pub fn line_counts(&self) -> HashMap<&[u8], usize> {
        let mut counts = HashMap::new();
        self.lines().into_iter().for_each(|line| *counts.entry(line).or_default() += 1);
        counts
    }

    /// The bytes, unless it is a link or git would call them binary.
    pub fn text(&self) -> Option<&[u8]> {
        const SNIFFED: usize = 8000;
        let is_text = |bytes: &&[u8]| bytes[..bytes.len().min(SNIFFED)].find_byte(0).is_none();
        self.bytes().filter(|bytes| !self.is_link && is_text(bytes))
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
