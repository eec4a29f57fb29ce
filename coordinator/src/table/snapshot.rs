//! A table as it travels in a room's snapshot: without its indexes.

use std::collections::BTreeSet;

use mflow_protocol::{LeaseId, Token};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Table, TableEntry};

impl Serialize for Table {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.entries.values().collect::<Vec<_>>(), &self.yielding, self.last_token, self.arrivals)
            .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Table {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (entries, yielding, last_token, arrivals) =
            <(Vec<TableEntry>, BTreeSet<LeaseId>, Token, u64)>::deserialize(deserializer)?;
        let mut table = Self { yielding, last_token, arrivals, ..Self::default() };
        entries.into_iter().for_each(|entry| table.insert(entry));
        Ok(table)
    }
}
