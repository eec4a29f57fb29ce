//! What the events add up to, in bounded memory: the latest edits, the contended files, and each agent's lane.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use mflow_protocol::{
    AgentEvent, AgentId, EditEvent, EditFacts, Event, EventId, Happening, LeaseKind, LockEvent,
    LockFacts, SessionEvent, Timestamp,
};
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

pub struct Edit {
    pub id: EventId,
    pub time: Timestamp,
    pub kind: EditEvent,
    pub data: EditFacts,
}

#[derive(Default)]
pub struct Activity {
    /// The latest first.
    pub edits: VecDeque<Edit>,
    pub files: BTreeMap<String, Contention>,
    turns: BTreeMap<AgentId, VecDeque<(Timestamp, Option<Doing>)>>,
}

impl Activity {
    pub fn hear(&mut self, event: &Event) {
        let doing = match &event.what {
            Happening::Edit(kind, facts) => {
                self.edits.truncate(EDITS - 1);
                self.edits.push_front(Edit {
                    id: event.id,
                    time: event.time,
                    kind: *kind,
                    data: facts.clone(),
                });
                if *kind == EditEvent::Refused {
                    self.count(&facts.paths, |file| file.refusals += 1);
                }
                return;
            }
            Happening::Lock(kind, facts) => {
                self.count_wait(*kind, facts);
                match (kind, facts.kind == LeaseKind::Edit) {
                    (LockEvent::Waiting, _) => Some(Doing::Waiting),
                    (LockEvent::Granted, true) => Some(Doing::Editing),
                    (LockEvent::Released, false) | (LockEvent::Refused | LockEvent::Lost, _) => {
                        return;
                    }
                    _ => Some(Doing::Thinking),
                }
            }
            Happening::Session(SessionEvent::WaitingForApproval, _) => Some(Doing::Waiting),
            Happening::Agent(AgentEvent::Started, _)
            | Happening::Session(SessionEvent::Running, _) => Some(Doing::Thinking),
            Happening::Agent(AgentEvent::Ended, _)
            | Happening::Session(SessionEvent::WaitingForSubagent, _) => None,
            _ => return,
        };
        // A person's shell holds locks, and doesn't think.
        let is_known = |agent: &&AgentId| agent.harness().is_some_and(|harness| harness != "shell");
        if let Some(agent) = event.what.agent().filter(is_known) {
            self.turn(agent, event.time, doing);
        }
    }

    fn count_wait(&mut self, kind: LockEvent, facts: &LockFacts) {
        let has_waited = kind == LockEvent::Granted && self.is_waiting(&facts.agent);
        if has_waited || matches!(kind, LockEvent::Waiting | LockEvent::Timeout) {
            self.count(&facts.paths, |file| {
                file.waits += u64::from(kind == LockEvent::Waiting);
                file.waited_ms += facts.waited_ms.unwrap_or(0);
            });
        }
    }

    fn count(&mut self, paths: &[String], add: impl Fn(&mut Contention)) {
        for path in paths.iter().take(20) {
            add(self.files.entry(path.clone()).or_default());
        }
        if self.files.len() > FILES {
            let calmest = self.ranked_files().into_iter().skip(FILES / 2);
            for path in calmest.map(|(path, _)| path.clone()).collect::<Vec<_>>() {
                self.files.remove(&path);
            }
        }
    }

    fn is_waiting(&self, agent: &AgentId) -> bool {
        self.turns
            .get(agent)
            .and_then(VecDeque::back)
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
