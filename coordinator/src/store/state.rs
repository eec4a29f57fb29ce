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
    /// Those whose values are kept apart, so that they slow no other down.
    large: BTreeSet<K>,
}

impl<K, V> Saved<K, V>
where
    K: Ord + Clone + Stored<Records>,
    V: Stored<Records>,
{
    pub fn load(store: &Store, kind: &'static str) -> Result<Self> {
        let rows = |table| {
            store.rows(&format!("SELECT key, value FROM {table} WHERE kind = ?1"), [kind], |row| {
                Ok((Records::read_column::<K>(row, 0)?, Records::read_column(row, 1)?))
            })
        };
        let large_rows = rows("large_state")?;
        let large = large_rows.iter().map(|(key, _)| key.clone()).collect();
        let map = rows("state")?.into_iter().chain(large_rows).collect();
        Ok(Self { kind, map, changed: BTreeSet::new(), large })
    }

    pub fn save(&mut self, store: &Store) -> Result<()> {
        const LARGE_BYTES: usize = 8 * 1024;
        for key in std::mem::take(&mut self.changed) {
            let (name, value) = (Records::write(&key), self.map.get(&key).map(Records::write));
            let is_large = value.as_ref().is_some_and(|value| value.len() > LARGE_BYTES);
            let was_large =
                if is_large { !self.large.insert(key) } else { self.large.remove(&key) };
            if value.is_none() || is_large != was_large {
                let delete = match was_large {
                    true => "DELETE FROM large_state WHERE kind = ?1 AND key = ?2",
                    false => "DELETE FROM state WHERE kind = ?1 AND key = ?2",
                };
                store.write(delete, params![self.kind, name])?;
            }
            if let Some(value) = value {
                let put = match is_large {
                    true => "INSERT OR REPLACE INTO large_state VALUES (?1, ?2, ?3)",
                    false => "INSERT OR REPLACE INTO state VALUES (?1, ?2, ?3)",
                };
                store.write(put, params![self.kind, name, value])?;
            }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_grows_shrinks_and_goes_is_loaded_as_it_was_last_saved() {
        let store = Store::in_memory().unwrap();
        let load = || Saved::<u32, String>::load(&store, "text").unwrap();
        for length in [Some(1), Some(100_000), Some(2), Some(100_001), None, Some(3), None] {
            let (mut saved, text) = (load(), length.map(|length| "x".repeat(length)));
            match text.clone() {
                Some(text) => saved.insert(7, text),
                None => drop(saved.remove(&7)),
            }
            saved.save(&store).unwrap();
            assert_eq!(load().get(&7), text.as_ref());
        }
    }
}
