//! Work that git carries into a renamed file is journaled again under the new name.
//! This links each such copy to its original, so that the original's number and turn still apply.

use mflow_protocol::{Change, ChangeId, Result};

use super::{Author, Store};

/// Stands for a copy's tool.
pub(super) const CARRIED: &str = "git rename";

impl Author {
    pub fn carrying(original: &Change) -> Self {
        Self {
            agent: original.worker().cloned(),
            call: original.call.clone(),
            tool: Some(CARRIED.to_owned()),
            ..Self::unsure(original.candidates.clone())
        }
    }
}

impl Store {
    pub fn note_carried(&self, original: ChangeId, copy: ChangeId) -> Result<()> {
        let sql =
            "UPDATE changes SET turn = coalesce((SELECT turn FROM changes WHERE id = ?1), turn)
            WHERE id = ?2";
        self.write(sql, [original.0, copy.0])?;
        self.settle(original, &format!("as {copy}"))
    }

    /// One for each rename that the change has been carried through, oldest first.
    pub fn copies_of(&self, mut id: ChangeId) -> Result<Vec<Change>> {
        let sql = "SELECT CAST(substr(settled_by, 4) AS INTEGER) FROM changes
            WHERE id = ?1 AND settled_by GLOB 'as [0-9]*'";
        let mut copies = Vec::new();
        while let Some(copy) = self.change(ChangeId(self.number(sql, [id.0])?))?
            && copy.change.id > id
        {
            id = copy.change.id;
            copies.push(copy.change);
        }
        Ok(copies)
    }
}
