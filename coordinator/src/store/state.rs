//! Maps that live in memory and are saved with each commit.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use mflow_platform::stored::{Codec, Stored};
use mflow_protocol::Result;
use rusqlite::params;

use super::{Records, Store};

/// A map that remembers which of its keys have changed since it was saved.
pub struct Saved<K, V> {
    kind: &'static str,
    map: BTreeMap<K, V>,
    changed: BTreeSet<K>,
}

impl<K, V> Saved<K, V>
where
    K: Ord + Clone + Stored<Records>,
    V: Stored<Records>,
{
    pub fn load(store: &Store, kind: &'static str) -> Result<Self> {
        let sql = "SELECT key, value FROM state WHERE kind = ?1";
        let rows = store.rows(sql, [kind], |row| {
            Ok((Records::read_column(row, 0)?, Records::read_column(row, 1)?))
        })?;
        Ok(Self { kind, map: rows.into_iter().collect(), changed: BTreeSet::new() })
    }

    pub fn save(&mut self, store: &Store) -> Result<()> {
        for key in std::mem::take(&mut self.changed) {
            match self.map.get(&key) {
                Some(value) => store.write(
                    "INSERT OR REPLACE INTO state VALUES (?1, ?2, ?3)",
                    params![self.kind, Records::write(&key), Records::write(value)],
                ),
                None => store.write(
                    "DELETE FROM state WHERE kind = ?1 AND key = ?2",
                    params![self.kind, Records::write(&key)],
                ),
            }?;
        }
        Ok(())
    }

    pub fn insert(&mut self, key: K, value: V) {
        self.changed.insert(key.clone());
        self.map.insert(key, value);
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let value = self.map.remove(key)?;
        self.changed.insert(key.clone());
        Some(value)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        let value = self.map.get_mut(key)?;
        self.changed.insert(key.clone());
        Some(value)
    }

    /// For a change that is too frequent to save and harmless to lose, like a time stamp.
    pub fn get_mut_unsaved(&mut self, key: &K) -> Option<&mut V> {
        self.map.get_mut(key)
    }

    pub fn retain(&mut self, keep: impl Fn(&K, &V) -> bool) {
        let dropped = self.map.extract_if(.., |key, value| !keep(key, value));
        self.changed.extend(dropped.map(|(key, _)| key));
    }
}

impl<K, V> Deref for Saved<K, V> {
    type Target = BTreeMap<K, V>;

    fn deref(&self) -> &Self::Target {
        &self.map
    }
}
