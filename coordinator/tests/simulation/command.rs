//! The shell commands that agents run, and what the shell analysis makes of each.

use mflow_protocol::{AgentId, Call, Intent, Outcome, Shell, Target, Way, Writing};
use mflow_testkit::disk::{Disk, root};
use rand::RngExt;
use rand::rngs::ChaCha8Rng;

use crate::actor::{Ledger, place};
use crate::world::FILES;

pub enum Command {
    Test,
    /// `echo LINE >> FILE`
    Append(&'static str, String),
    /// The same from a script, which takes no lease.
    Script(&'static str, String),
    Delete(&'static str),
    Move(&'static str, &'static str),
}

impl Command {
    pub fn random(file: &'static str, line: String, rng: &mut ChaCha8Rng) -> Self {
        match rng.random_range(0..10) {
            0..2 => Self::Test,
            2..5 => Self::Append(file, line),
            5..8 => Self::Script(file, line),
            8 => Self::Delete(file),
            _ => Self::Move(file, FILES.into_iter().find(|other| *other != file).unwrap()),
        }
    }

    pub fn call(&self, id: String) -> Call {
        let parts = match self {
            Self::Test | Self::Script(..) => Vec::new(),
            Self::Append(file, line) => vec![(file, Intent::Amend, Way::Appends(line.clone()))],
            Self::Delete(file) => vec![(file, Intent::Delete, Way::Removes)],
            Self::Move(from, to) => vec![
                (to, Intent::Replace(None), Way::Copies(place(from))),
                (from, Intent::MoveAway, Way::Removes),
            ],
        };
        let part = |(file, intent, way): (&&str, _, _)| {
            (
                Target { place: place(file), intent },
                Writing { place: place(file), endings: Vec::new(), way },
            )
        };
        let (targets, writes) = parts.into_iter().map(part).unzip();
        let shell =
            Shell { is_opaque: matches!(self, Self::Script(..)), writes, ..Shell::default() };
        Call {
            id,
            tool: "shell".into(),
            root: root(),
            targets,
            shell: Some(shell),
            announces: Vec::new(),
            delegates: false,
        }
    }

    pub fn run(self, agent: &AgentId, disk: &Disk, ledger: &mut Ledger) -> Outcome {
        ledger.commands += 1;
        match self {
            Self::Test => {}
            Self::Append(file, ref line) | Self::Script(file, ref line) => {
                disk.put(file, disk.text(file) + line);
                ledger.written.insert(line.clone(), agent.clone());
                ledger.placed.extend(
                    matches!(self, Self::Append(..)).then(|| (agent.clone(), line.clone())),
                );
            }
            Self::Delete(file) | Self::Move(file, _) if disk.get(file).is_none() => {
                return Outcome::Failed;
            }
            Self::Delete(file) => {
                ledger.replaced.extend(ledger.known_lines(agent, &disk.text(file)));
                disk.delete(file);
            }
            Self::Move(from, to) => {
                ledger.replaced.extend(ledger.known_lines(agent, &disk.text(to)));
                let moved = ledger.known_lines(agent, &disk.text(from));
                ledger.placed.extend(moved.into_iter().map(|line| (agent.clone(), line)));
                disk.put(to, disk.text(from));
                disk.delete(from);
            }
        }
        Outcome::Done
    }
}
