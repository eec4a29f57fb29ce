//! Finds the deletion and the creation that together renamed a file.

use mflow_protocol::{Change, ChangeKind, Move, Result, Reversal, Timestamp, Version};
use mflow_text::{Content, is_similar};
use rusqlite::params;

use super::changes::{COLUMNS, KEPT, read_change};
use super::{File, Store, to_blob};

impl Store {
    /// Whether another file has appeared with this content in the last minute, and still has it.
    pub fn has_just_arrived(&self, file: &File, content: &Content, now: Timestamp) -> Result<bool> {
        let sql = "SELECT 1 FROM changes JOIN heads USING (tree, path)
            WHERE before IS NULL AND after = ?2 AND +tree = ?1 AND time > ?3 - 60000 AND version = after AND +path != ?4";
        Ok(self.number(
            sql,
            params![file.tree, to_blob(content.version()), now.0, file.path.as_str()],
        )? == 1)
    }

    /// A new file that is renamed looks at first like one that was thrown away. If `half` completes
    /// such a move, this makes the deletion a change of its own again.
    pub fn recognise_move(&self, tree: u32, half: &mut Change) -> Result<()> {
        let sql = "SELECT 1 FROM changes WHERE id BETWEEN ?1 - 64 AND ?1
            AND +after IS NULL AND +kind IN ('external', 'git') AND reversal IS NOT NULL";
        if (half.before.is_none() || half.after.is_none())
            && self.number(sql, [half.id.0])? == 1
            && let Some(Move { from, to }) = self.move_of(tree, half)?
            && (from.is_unsure()
                || (from.kind == ChangeKind::Git && to.is_unsure() && from.before == to.after))
            && !from.reversal.is_empty()
            && to.reversal.is_empty()
            && self.head(&File { tree, path: to.path })?.is_some_and(|it| it.version == to.after)
        {
            self.apply_reversal(&from.inverse())?;
            self.write("UPDATE changes SET reversal = NULL WHERE id = ?1", [from.id.0])?;
            half.reversal = Reversal::default();
        }
        Ok(())
    }

    /// The move that `change` is one half of.
    pub fn move_of(&self, tree: u32, change: &Change) -> Result<Option<Move>> {
        let mut other = self.mutual_half(tree, change, Self::identical_half)?;
        if other.is_none()
            && let Some(similar) = self.mutual_half(tree, change, Self::similar_half)?
            && self.mutual_half(tree, &similar, Self::identical_half)?.is_none()
        {
            other = Some(similar);
        }
        Ok(other.map(|other| match change.after {
            None => Move { from: change.clone(), to: other },
            Some(_) => Move { from: other, to: change.clone() },
        }))
    }

    /// The half that `find` gives for `change`, if it gives `change` for that half in turn.
    fn mutual_half(
        &self,
        tree: u32,
        change: &Change,
        find: impl Fn(&Self, u32, Half<'_>) -> Result<Option<Change>>,
    ) -> Result<Option<Change>> {
        let find = |change: &Change| Half::of(change).map_or(Ok(None), |it| find(self, tree, it));
        let Some(other) = find(change)? else { return Ok(None) };
        Ok(find(&other)?.is_some_and(|it| it.id == change.id).then_some(other))
    }

    fn identical_half(&self, tree: u32, half: Half<'_>) -> Result<Option<Change>> {
        let Change { id, path, time, call, after, .. } = half.change;
        // Of several copies, one of the same call is likeliest, then one that kept its name. An
        // arrival is journaled before the deletion that goes with it.
        let (column, order) = if after.is_none() { ("after", "id") } else { ("before", "-id") };
        let sql = format!(
            "{} AND {column} = ?5
             ORDER BY call IS NOT ?7, substr(path, -length(?6)) != ?6, abs(id - ?4), {order} LIMIT 1",
            half.opposites()
        );
        let (name, version) = (path.as_str().rsplit('/').next(), to_blob(half.version));
        self.row(&sql, params![tree, path.as_str(), time.0, id.0, version, name, call], read_change)
    }

    fn similar_half(&self, tree: u32, half: Half<'_>) -> Result<Option<Change>> {
        let Change { id, path, time, agent, .. } = half.change;
        let sql = format!(
            "{} AND id BETWEEN ?4 - 64 AND ?4 + 64 AND coalesce(agent = ?5, 1)
             ORDER BY abs(id - ?4) LIMIT 16",
            half.opposites()
        );
        let agent = agent.as_ref().map(|agent| agent.as_str());
        let values = params![tree, path.as_str(), time.0, id.0, agent];
        for other in self.rows(&sql, values, read_change)? {
            let content = self.content(other.before.or(other.after))?;
            if is_similar(&self.content(half.version)?, &content) {
                return Ok(Some(other));
            }
        }
        Ok(None)
    }
}

/// The creation or the deletion of a file that isn't empty.
struct Half<'a> {
    change: &'a Change,
    version: Version,
}

impl<'a> Half<'a> {
    fn of(change: &'a Change) -> Option<Self> {
        let version = change.before.xor(change.after)?;
        (version != blake3::hash(&[])).then_some(Self { change, version: Some(version) })
    }

    /// Selects the changes of the other kind in tree `?1`, outside path `?2`, at about time `?3`.
    fn opposites(&self) -> String {
        let missing = if self.change.after.is_none() { "before" } else { "after" };
        format!(
            "SELECT {COLUMNS} FROM changes WHERE {missing} IS NULL AND +tree = ?1 AND NOT {KEPT}
             AND +path != ?2 AND abs(time - ?3) < 60000"
        )
    }
}
