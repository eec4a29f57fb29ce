//! The last version seen of each file, and what each agent knows of it.

use mflow_platform::stored::Codec;
use mflow_protocol::{AgentId, ChangeId, Lines, RepoPath, Result, Timestamp, Version};
use mflow_text::Content;
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::{File, Records, Store, below, named_at, to_blob, version_at};

#[derive(Clone, Copy, Debug)]
pub struct Head {
    pub version: Version,
    /// Of the file when it last existed.
    pub mode: Option<u32>,
    pub seen: Timestamp,
}

/// What one agent knows of one file.
#[derive(Clone, Debug, Default)]
pub struct View {
    /// The content that the agent has seen, plus its own edits.
    pub base: Option<Known>,
    /// Versions that came while it was reading, one of which it may have seen instead.
    pub rivals: Vec<Known>,
    /// The base holds every change up to here.
    pub complete_to: ChangeId,
    /// The journal's position at the read that set the base.
    pub read_at: Option<ChangeId>,
    /// The base is a version of which it has read only a part.
    pub is_partial: bool,
    /// The base holds the agent's own changes up to here.
    pub own_to: ChangeId,
    /// The version up to which notes have told it of others' changes.
    pub told: Option<Known>,
    pub refusal: Option<Refusal>,
    /// The parts of one version that it has read.
    pub partial: Option<(Known, Vec<Lines>)>,
    /// Its subagents' lines are accounted for up to here.
    pub subagents_to: ChangeId,
    pub warned: Vec<Warned>,
}

/// Another checkout's change that the agent has been told of.
#[derive(Clone, Debug)]
pub struct Warned {
    pub checkout: String,
    pub result: Known,
    pub was_refused: bool,
}

/// A version that is known, where "no file" is knowledge too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Known {
    #[serde(with = "mflow_protocol::hex_version")]
    pub version: Version,
}

impl From<&Content> for Known {
    fn from(content: &Content) -> Self {
        Self { version: content.version() }
    }
}

/// The latest of a run of refusals.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub in_a_row: u32,
    /// The file then. Its diff was shown.
    pub shown: Known,
    /// What the agent had meant to write.
    pub attempt: Option<Known>,
    pub read_since: bool,
}

impl Store {
    pub fn head(&self, file: &File) -> Result<Option<Head>> {
        let sql = "SELECT version, mode, seen FROM heads WHERE tree = ?1 AND path = ?2";
        self.row(sql, params![file.tree, file.path.as_str()], |row| {
            Ok(Head {
                version: version_at(row, 0)?,
                mode: row.get(1)?,
                seen: Timestamp(row.get(2)?),
            })
        })
    }

    pub fn set_head(&self, file: &File, head: Head) -> Result<()> {
        let values =
            params![file.tree, file.path.as_str(), to_blob(head.version), head.mode, head.seen.0];
        self.write("INSERT OR REPLACE INTO heads VALUES (?1, ?2, ?3, ?4, ?5)", values).map(drop)
    }

    /// The files below `folder` that existed when last seen.
    pub fn files_below(&self, folder: &File) -> Result<Vec<RepoPath>> {
        let (from, to) = below(folder.path.as_str());
        let sql = "SELECT path FROM heads WHERE tree = ?1 AND path > ?2 AND path < ?3 AND version IS NOT NULL";
        self.rows(sql, params![folder.tree, from, to], |row| named_at(row, 0))
    }

    pub fn view(&self, agent: &AgentId, file: &File) -> Result<View> {
        let sql = "SELECT view FROM views WHERE agent = ?1 AND tree = ?2 AND path = ?3";
        let view =
            self.row(sql, params![agent.as_str(), file.tree, file.path.as_str()], |row| {
                Records::read_column(row, 0)
            })?;
        Ok(view.unwrap_or_default())
    }

    pub fn set_view(
        &self,
        agent: &AgentId,
        file: &File,
        view: &View,
        now: Timestamp,
    ) -> Result<()> {
        let base = to_blob(view.base.and_then(|base| base.version));
        let values = params![
            agent.as_str(),
            file.tree,
            file.path.as_str(),
            base,
            now.0,
            Records::write(view)
        ];
        self.write("INSERT OR REPLACE INTO views VALUES (?1, ?2, ?3, ?4, ?5, ?6)", values).map(drop)
    }

    pub fn viewed_files(&self, agent: &AgentId, tree: u32) -> Result<Vec<RepoPath>> {
        let sql = "SELECT path FROM views WHERE agent = ?1 AND tree = ?2";
        self.rows(sql, params![agent.as_str(), tree], |row| named_at(row, 0))
    }
}
