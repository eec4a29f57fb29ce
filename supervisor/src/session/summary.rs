//! What a session did, counted from its log and not taken from its model's word.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use mflow_agent::budget::Usage;
use mflow_agent::conversation::{Ending, Part};
use mflow_protocol::time::format_duration;
use mflow_protocol::{Result, Timestamp, text};
use serde::Serialize;

use super::{Entry, Session, State, Store};

/// Subagents count too.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// The model's last words.
    pub text: String,
    /// How many calls of each tool were done.
    pub tools: BTreeMap<String, usize>,
    pub failed: usize,
    pub refused: usize,
    pub files: BTreeSet<String>,
    pub usage: Usage,
    pub duration_ms: u64,
    /// For locks.
    pub waited_ms: u64,
}

impl Store {
    /// Of what came after `position`.
    pub fn summary(&self, session: &Session, position: u64) -> Result<Summary> {
        let mut summary = Summary::default();
        let mut entered: BTreeMap<String, (State, Timestamp)> = BTreeMap::new();
        for record in self.family_records(session, position)? {
            let is_own = record.session == session.id;
            summary.usage += record.entry.usage().unwrap_or_default();
            match record.entry {
                Entry::Reply { parts, .. } if is_own && !Part::text_of(&parts).is_empty() => {
                    summary.text = Part::text_of(&parts);
                }
                Entry::ToolFinished { tool, ending: Ending::Done, .. } => {
                    *summary.tools.entry(tool).or_default() += 1
                }
                Entry::ToolFinished { ending: Ending::Refused, .. } => summary.refused += 1,
                Entry::ToolFinished { .. } => summary.failed += 1,
                Entry::Changed { paths, .. } => summary.files.extend(paths),
                Entry::State { state, .. } => {
                    if let Some((left, since)) =
                        entered.insert(record.session, (state, record.time))
                    {
                        let spent = record.time.0.saturating_sub(since.0);
                        summary.duration_ms += if is_own && left.is_busy() { spent } else { 0 };
                        summary.waited_ms += if left == State::WaitingForLock { spent } else { 0 };
                    }
                }
                _ => {}
            }
        }
        Ok(summary)
    }
}

impl Summary {
    /// One line that is safe to print.
    pub fn describe(&self) -> String {
        let time = |ms| format_duration(Duration::from_millis(ms));
        let tools =
            self.tools.iter().map(|(tool, count)| format!("{count} {}", text::one_line(tool)));
        let mishaps = [(self.failed, "failed"), (self.refused, "refused")]
            .into_iter()
            .filter(|(count, _)| *count > 0);
        let calls: Vec<_> =
            tools.chain(mishaps.map(|(count, how)| format!("{count} {how}"))).collect();
        let parts = [
            Some(time(self.duration_ms)),
            (self.waited_ms > 0).then(|| format!("{} waiting for locks", time(self.waited_ms))),
            (!calls.is_empty()).then(|| calls.join(", ")),
            Some(format!("{} changed", text::count(self.files.len(), "file"))),
            Some(self.usage.to_string()),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
    }
}
