//! One scripted agent, and the record of what agents were told.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use mflow_protocol::{
    Agent, AgentId, Call, CallEnd, Caller, Intent, LeaseId, LeaseKind, Lines, LockRequest,
    Milestone, Outcome, Place, Replacement, Reply, Request, Shape, Target, limits,
};
use rand::RngExt;
use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;

use mflow_testkit::disk::{Disk, root};

use crate::command::Command;
use crate::world::{FILES, Options};

#[derive(Default)]
pub struct Ledger {
    /// Each line that an agent was told is written, with its author.
    pub written: BTreeMap<String, AgentId>,
    /// Lines that an agent replaced after seeing them.
    pub replaced: BTreeSet<String>,
    /// All that each agent has read.
    pub seen: BTreeMap<AgentId, String>,
    /// Lines that an agent's command put in a file, its own or ones that it had seen and moved.
    pub placed: BTreeSet<(AgentId, String)>,
    /// How many shell commands have run.
    pub commands: usize,
    /// Refusals and notes.
    pub told: Vec<(AgentId, String)>,
}

impl Ledger {
    /// Those that the agent has written, read or been shown.
    pub fn known_lines(&self, agent: &AgentId, text: &str) -> Vec<String> {
        let told = self.told.iter().filter(|(to, _)| to == agent).map(|(_, text)| text);
        let is_known = |line: &&str| {
            self.written.get(*line) == Some(agent)
                || told.clone().chain(self.seen.get(agent)).any(|it| it.contains(*line))
        };
        text.split_inclusive('\n').filter(is_known).map(String::from).collect()
    }
}

/// In `file`, `old` becomes `new`, which holds the new `line`.
struct Edit {
    file: &'static str,
    line: String,
    old: String,
    new: String,
    /// For a whole write, made from the agent's own copy.
    content: Option<String>,
}

enum State {
    Thinking,
    Reading(&'static str),
    Writing(Edit),
    Running(Command),
    /// The tool has run, and its after-hook hasn't.
    Ran(Outcome),
}

pub struct Actor {
    pub id: AgentId,
    pub pending: Option<Request>,
    index: usize,
    options: Options,
    state: State,
    calls: u64,
    copies: BTreeMap<&'static str, String>,
}

pub fn place(file: &str) -> Place {
    Place { root: root(), path: file.parse().unwrap(), shape: Shape::File }
}

impl Actor {
    pub fn new(index: usize, options: Options) -> Self {
        let id = format!("sim:{index}").parse().unwrap();
        Self {
            id,
            pending: None,
            index,
            options,
            state: State::Thinking,
            calls: 0,
            copies: BTreeMap::new(),
        }
    }

    fn agent(&self) -> Agent {
        Agent {
            serial_edits: true,
            hears_before: self.index.is_multiple_of(2),
            ..Agent::new(self.id.clone())
        }
    }

    pub fn hear(&mut self, reply: Reply, ledger: &mut Ledger) {
        assert!(self.pending.take().is_some(), "a reply to nothing: {reply:?}");
        if let Reply::Verdict(verdict) = reply {
            if verdict.refusal.is_some() {
                self.state = State::Thinking;
            }
            ledger.told.extend(
                verdict
                    .refusal
                    .iter()
                    .map(mflow_client::wording::refusal)
                    .chain(verdict.notes)
                    .map(|text| (self.id.clone(), text)),
            );
        }
    }

    pub fn act(&mut self, rng: &mut ChaCha8Rng, disk: &Disk, ledger: &mut Ledger, may_start: bool) {
        match std::mem::replace(&mut self.state, State::Thinking) {
            State::Thinking if may_start => self.start(rng),
            // One more call collects the notes that are still unread.
            State::Thinking => self.end(Outcome::Unknown),
            State::Reading(file) => {
                self.copies.insert(file, disk.text(file));
                ledger.seen.entry(self.id.clone()).or_default().push_str(&disk.text(file));
                self.state = State::Ran(Outcome::Done);
            }
            // A person says no, which sends no event.
            State::Writing(_) if rng.random_bool(0.05) => {}
            State::Writing(edit) => self.state = State::Ran(self.write(edit, disk, ledger)),
            State::Running(command) => self.state = State::Ran(command.run(&self.id, disk, ledger)),
            State::Ran(Outcome::Failed) if rng.random() => {}
            State::Ran(outcome) => self.end(outcome),
        }
    }

    fn end(&mut self, outcome: Outcome) {
        self.pending = Some(Request::End {
            agent: self.agent(),
            root: root(),
            end: CallEnd::new(self.calls.to_string(), outcome),
        });
    }

    fn write(&mut self, edit: Edit, disk: &Disk, ledger: &mut Ledger) -> Outcome {
        let Edit { file, line, old, new, content } = edit;
        let current = disk.text(file);
        let Some(content) =
            content.or_else(|| current.contains(&old).then(|| current.replacen(&old, &new, 1)))
        else {
            return Outcome::Failed;
        };
        let is_own = |line: &String| {
            ledger.placed.contains(&(self.id.clone(), line.clone())) && !content.contains(line)
        };
        ledger.replaced.extend(current.split_inclusive('\n').map(String::from).filter(is_own));
        disk.put(file, content);
        self.copies.entry(file).and_modify(|copy| *copy = copy.replacen(&old, &new, 1));
        ledger.replaced.extend((!new.contains(&old)).then_some(old));
        ledger.written.insert(line, self.id.clone());
        Outcome::Done
    }

    fn start(&mut self, rng: &mut ChaCha8Rng) {
        self.calls += 1;
        let (file, caller) = (*FILES.choose(rng).unwrap(), Caller::Named(self.id.clone()));
        let reached = |milestone| Request::Reached { agent: self.agent(), root: root(), milestone };
        self.pending = Some(match (rng.random_range(0..100), self.copies.get(file)) {
            (0..3, _) => reached(Milestone::TurnBegan),
            (3..9, _) => Request::Unlock { caller, places: Vec::new(), force: false },
            (9..17, _) => {
                let lock = LockRequest::new(
                    LeaseId(rng.random()),
                    caller,
                    LeaseKind::Lock,
                    vec![place(file)],
                    Duration::from_secs(8),
                );
                Request::Lock(LockRequest { wait: Some(Duration::from_secs(6)), ..lock })
            }
            (17..32, _) if self.options.has_commands => {
                let command = Command::random(
                    file,
                    format!("{file}_by_{}_{}.\n", self.index, self.calls),
                    rng,
                );
                let call = command.call(self.calls.to_string());
                self.state = State::Running(command);
                Request::Begin { agent: self.agent(), call, wait: limits::HOOK_WAIT }
            }
            (17..50, _) | (_, None) => {
                self.state = State::Reading(file);
                self.begin(file, Intent::Read(Lines::ALL))
            }
            (_, Some(copy)) => {
                let lines: Vec<_> = copy.split_inclusive('\n').collect();
                let old = (*lines.choose(rng).unwrap_or(&"")).to_owned();
                let line = format!("{file}_by_{}_{}.\n", self.index, self.calls);
                let new = if self.options.rewrites && rng.random_bool(0.3) {
                    line.clone()
                } else {
                    format!("{old}{line}")
                };
                let content =
                    (rng.random_bool(0.6) || old.is_empty()).then(|| copy.replacen(&old, &new, 1));
                let intent = match &content {
                    _ if !self.options.is_guarded => Intent::Amend,
                    Some(_) => Intent::Replace(content.clone()),
                    None => Intent::Edit(vec![Replacement {
                        old: old.clone(),
                        new: new.clone(),
                        all: false,
                    }]),
                };
                self.state = State::Writing(Edit { file, line, old, new, content });
                self.begin(file, intent)
            }
        });
    }

    fn begin(&self, file: &str, intent: Intent) -> Request {
        let targets = vec![Target { place: place(file), intent }];
        let call = Call {
            id: self.calls.to_string(),
            tool: "tool".into(),
            root: root(),
            targets,
            shell: None,
            announces: Vec::new(),
            delegates: false,
        };
        Request::Begin { agent: self.agent(), call, wait: limits::HOOK_WAIT }
    }
}
