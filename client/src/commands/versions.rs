//! The journal's versions, fetched as they are needed.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use mflow_protocol::{Code, Error, Hash, Request, Result, Version, Wanted, limits, text};
use mflow_text::Content;

use crate::Client;

const MOST_BYTES: usize = 128 << 20;

pub struct Versions {
    client: RefCell<Client>,
    fetched: RefCell<HashMap<Hash, Content>>,
    fetched_bytes: Cell<usize>,
}

impl Versions {
    pub fn new(client: Client) -> Self {
        Self { client: client.into(), fetched: RefCell::default(), fetched_bytes: Cell::new(0) }
    }

    pub fn load(&self, version: Version) -> Result<Content> {
        let Some(hash) = version else { return Ok(Content::ABSENT) };
        if !self.fetched.borrow().contains_key(&hash) {
            if self.fetched_bytes.get() > MOST_BYTES {
                self.fetched.take();
                self.fetched_bytes.set(0);
            }
            self.fetch(&[hash])?;
        }
        Ok(self.fetched.borrow()[&hash].clone())
    }

    /// Saves a round trip for each of many versions that are about to be loaded.
    pub fn read_ahead(&self, versions: impl Iterator<Item = Version>) -> Result<()> {
        let is_new = |hash: &Hash| !self.fetched.borrow().contains_key(hash);
        let wanted: Vec<_> = versions.flatten().filter(is_new).collect();
        let mut rest = &wanted[..];
        while !rest.is_empty() && self.fetched_bytes.get() < MOST_BYTES / 4 {
            rest = &rest[self.fetch(&rest[..rest.len().min(limits::PAGE)])?..];
        }
        Ok(())
    }

    /// Returns how many of them came, which is at least one.
    fn fetch(&self, hashes: &[Hash]) -> Result<usize> {
        let wanted = hashes.iter().map(|hash| Wanted(Some(*hash))).collect();
        let texts: Vec<Option<String>> =
            self.client.borrow_mut().ask(&Request::Contents(wanted))?;
        for (hash, text) in hashes.iter().zip(&texts) {
            let content = match text {
                Some(text) => Content::verified(*hash, text::decode(text).into_owned()),
                None => Some(Content::opaque(*hash)),
            };
            let content = content.ok_or_else(|| {
                Error::new(Code::Internal, format!("version {hash} came with other bytes"))
            })?;
            self.fetched_bytes.update(|bytes| bytes + text.as_ref().map_or(0, String::len));
            self.fetched.borrow_mut().insert(*hash, content);
        }
        Ok(texts.len())
    }
}
