//! What the events add up to, in bounded memory: the latest edits, the contended files, and each agent's lane.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use mflow_protocol::{AgentId, Event, EventKind, LeaseKind, Timestamp};
use serde::Serialize;

use super::agents::Names;

const EDITS: usize = 200;
const FILES: usize = 2000;
const LANES: usize = 64;
const TURNS_PER_LANE: usize = 200;
const WINDOW: Duration = Duration::from_secs(15 * 60);
/// A hooked agent doesn't say when it goes idle.
const LONGEST_THOUGHT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Doing {
    Thinking,
    Editing,
    Waiting,
}

#[derive(Clone, Debug, Serialize)]
pub struct Lane {
    pub key: AgentId,
    pub name: String,
    pub spans: Vec<(Doing, Timestamp, Timestamp)>,
}

#[derive(Clone, Copy, Default)]
pub struct Contention {
    pub waits: u64,
    pub refusals: u64,
    pub waited_ms: u64,
}

#[derive(Default)]
pub struct Activity {
    /// The latest first.
    pub edits: VecDeque<Event>,
    pub files: BTreeMap<String, Contention>,
    turns: BTreeMap<AgentId, VecDeque<(Timestamp, Option<Doing>)>>,
}

impl Activity {
    pub fn hear(&mut self, event: &Event) {
        use EventKind::*;

        let (kind, data) = (event.kind, &event.data);
        if kind.name().starts_with("edit.") {
            self.edits.truncate(EDITS - 1);
            self.edits.push_front(event.clone());
        }
        let has_waited = kind == LockGranted && self.is_waiting(data.agent.as_ref());
        if has_waited || matches!(kind, LockWaiting | LockTimeout | EditRefused) {
            for path in data.paths.iter().take(20) {
                let file = self.files.entry(path.clone()).or_default();
                file.waits += u64::from(kind == LockWaiting);
                file.refusals += u64::from(kind == EditRefused);
                file.waited_ms += data.waited_ms.unwrap_or(0);
            }
            if self.files.len() > FILES {
                let calmest =
                    self.ranked_files().into_iter().skip(FILES / 2).map(|(path, _)| path.clone());
                calmest.collect::<Vec<_>>().iter().for_each(|path| {
                    self.files.remove(path);
                });
            }
        }
        let doing = match kind {
            LockWaiting | SessionWaitingForApproval => Some(Doing::Waiting),
            LockGranted if data.kind == Some(LeaseKind::Edit) => Some(Doing::Editing),
            LockReleased if data.kind != Some(LeaseKind::Edit) => return,
            LockGranted | LockReleased | LockExpired | LockTimeout | LockDeadlock
            | LockCancelled | SessionStarted => Some(Doing::Thinking),
            SessionRunning => Some(Doing::Thinking),
            SessionEnded | SessionWaitingForSubagent => None,
            _ => return,
        };
        // A person's shell holds locks, and doesn't think.
        let is_known = |agent: &&AgentId| agent.harness().is_some_and(|harness| harness != "shell");
        data.agent.iter().filter(is_known).for_each(|agent| self.turn(agent, event.time, doing));
    }

    fn is_waiting(&self, agent: Option<&AgentId>) -> bool {
        agent
            .and_then(|agent| self.turns.get(agent)?.back())
            .is_none_or(|(_, doing)| *doing == Some(Doing::Waiting))
    }

    fn turn(&mut self, agent: &AgentId, time: Timestamp, doing: Option<Doing>) {
        let turns = self.turns.entry(agent.clone()).or_default();
        turns.drain(..turns.len().saturating_sub(TURNS_PER_LANE - 1));
        turns.push_back((time, doing));
        if self.turns.len() > LANES {
            let stillest =
                self.turns.iter().min_by_key(|(_, turns)| turns.back().map(|(time, _)| *time));
            stillest.map(|(agent, _)| agent.clone()).map(|agent| self.turns.remove(&agent));
        }
    }

    /// The most contended first.
    pub fn ranked_files(&self) -> Vec<(&String, &Contention)> {
        let mut files: Vec<_> =
            self.files.iter().filter(|(_, it)| it.waits + it.refusals > 0).collect();
        files.sort_by_key(|(_, it)| std::cmp::Reverse((it.waits + it.refusals, it.waited_ms)));
        files
    }

    pub fn lanes(&self, now: Timestamp, names: &Names) -> Vec<Lane> {
        let lane = |(agent, turns): (&AgentId, &VecDeque<(Timestamp, Option<Doing>)>)| {
            let ends = turns.iter().skip(1).map(|(time, _)| *time).chain([now]);
            let span = |(&(from, doing), to): (&(Timestamp, Option<Doing>), Timestamp)| {
                let is_guess = doing? == Doing::Thinking && agent.harness() != Some("mflow");
                let to = if is_guess { to.min(from + LONGEST_THOUGHT) } else { to };
                (now.since(to) < WINDOW).then_some((doing?, from, to))
            };
            Lane {
                key: agent.clone(),
                name: names.of(agent),
                spans: turns.iter().zip(ends).filter_map(span).collect(),
            }
        };
        let mut lanes: Vec<_> =
            self.turns.iter().map(lane).filter(|lane| !lane.spans.is_empty()).collect();
        lanes.sort_by(|a, b| a.name.cmp(&b.name));
        lanes
    }
}
