//! Works out who is behind a hook or a command.

use std::collections::BTreeSet;

use mflow_platform::os::{Process, ProcessInfo};
use mflow_protocol::{AgentId, Caller, Error, Region, Result, text};

use super::calls::CallKey;
use super::trees::resource;
use super::{Client, Engine};

/// What stands between a harness and its hook, and exits with the hook.
const GO_BETWEENS: &[&str] =
    &["sh", "bash", "dash", "zsh", "ksh", "fish", "busybox", "env", "timeout", "nice", "time"];

/// Held from a before-hook until its command identifies itself. Two agents about to run the same
/// words take turns, since their processes could not be told apart.
pub fn announcement(words: &[String]) -> Region {
    resource(
        &format!("command/{}", blake3::hash(words.join("\0").as_bytes())),
        format!("`mflow {}`", words.join(" ")),
    )
}

fn shell_id(process: Process) -> AgentId {
    format!("shell:{}-{:x}", process.pid, process.started & 0xFFFF)
        .parse()
        .expect("it is short and not empty")
}

impl Engine {
    /// The client's process, then its parent, and so on.
    pub(super) fn lineage(&mut self, client: Client) -> impl Iterator<Item = ProcessInfo> {
        const DEEPEST: usize = 64;
        let mut next = client.pid;
        std::iter::from_fn(move || {
            let info = self.host.process(next?)?;
            next = Some(info.parent);
            Some(info)
        })
        .take(DEEPEST)
    }

    pub(super) fn harness_process(
        &mut self,
        client: Client,
        named: Option<u32>,
    ) -> Option<Process> {
        let info = match named {
            Some(pid) if client.shares_pids => self.host.process(pid),
            _ => {
                self.lineage(client).skip(1).find(|info| !GO_BETWEENS.contains(&info.name.as_str()))
            }
        };
        info.map(|info| info.process).filter(|process| process.pid > 1)
    }

    pub(super) fn identify(&mut self, client: Client, caller: &Caller) -> Result<AgentId> {
        match caller {
            Caller::Named(name) => self.live_agent_named(name),
            Caller::Process { words, parent } => {
                if let Some(agent) = self.agent_running(client, words) {
                    return Ok(agent);
                }
                let shell = match client.shares_pids {
                    true => self.host.process(*parent),
                    false => self.lineage(client).nth(1),
                };
                Ok(shell_id(
                    shell.map_or(Process { pid: *parent, started: 0 }, |info| info.process),
                ))
            }
        }
    }

    /// A shell runs its last command by `exec`, so that command may be the shell that took a lock.
    pub(super) fn replaced_shell(&mut self, client: Client, caller: &Caller) -> Option<AgentId> {
        let own =
            self.lineage(client).next().filter(|_| matches!(caller, Caller::Process { .. }))?;
        Some(shell_id(own.process))
    }

    /// The live agent that `name` selects, or else `name` itself. Only a name that goes on past its
    /// harness is taken as a prefix, so that `--as c` never means a Claude Code agent.
    fn live_agent_named(&self, name: &AgentId) -> Result<AgentId> {
        if self.agents.contains_key(name) || name.harness().is_none() {
            return Ok(name.clone());
        }
        let is_short_for = |id: &&AgentId| id.short() == name.as_str();
        // `claude:s1` is an id of its own, not a prefix of `claude:s10`.
        let is_cut_from =
            |id: &&AgentId| id.short() != id.as_str() && id.as_str().starts_with(name.as_str());
        let found = self.agents.keys().filter(|id| is_short_for(id) || is_cut_from(id));
        Ok(pick(name.as_str(), found.cloned().collect())?.unwrap_or_else(|| name.clone()))
    }

    /// The agent whose open call the client's process belongs to.
    fn agent_running(&mut self, client: Client, words: &[String]) -> Option<AgentId> {
        let is_open = |key: &&CallKey| self.calls[key].may_run_mflow();
        let open: Vec<_> = self.calls.keys().filter(is_open).cloned().collect();
        if open.is_empty() {
            return None;
        }
        let ancestors: Vec<_> = self.lineage(client).map(|info| info.process).collect();
        let distance = |key: &CallKey| {
            let process = self.agents.get(&key.agent)?.process?;
            ancestors.iter().position(|ancestor| *ancestor == process)
        };
        let is_in_sight = |key: &&CallKey| {
            distance(key).is_some()
                || self.agents.get(&key.agent).is_none_or(|state| state.process.is_none())
        };
        let region = announcement(words);
        let has_turn = |key: &CallKey| {
            let lease = self.calls[key].lease.and_then(|id| self.leases.get(&id));
            lease.is_some_and(|lease| lease.ask.regions.contains(&region))
        };
        let announcers =
            open.iter().filter(|key| self.calls[key].announces.iter().any(|other| other == words));
        let announcer = announcers
            .filter(|key| is_in_sight(key) || has_turn(key))
            .max_by_key(|key| (distance(key).is_some(), has_turn(key), self.calls[key].began));
        if let Some(key) = announcer.cloned() {
            if let Some(id) = self.calls[&key].lease {
                self.narrow(id, |other| *other != region);
            }
            return Some(key.agent);
        }
        // The words came from a script or a variable: the nearest harness's likeliest call.
        let below_harness = open.iter().filter_map(|key| {
            let call = &self.calls[key];
            let distance =
                distance(key).filter(|distance| *distance > 1 || !call.announces.is_empty())?;
            Some((std::cmp::Reverse(distance), !call.announces.is_empty(), call.began, key))
        });
        below_harness.max().map(|(.., key)| key.agent.clone())
    }

    /// The author that `name` selects, with its subagents.
    pub(super) fn authors_named(&self, name: &str) -> Result<Vec<AgentId>> {
        match name.parse::<AgentId>() {
            Ok(shell) if shell.is_person() => Ok(vec![shell, AgentId::person()]),
            _ => self.family(self.author_named(name)?),
        }
    }

    /// `name` is an id, a short name or a session's own id, or the start of one.
    pub(super) fn author_named(&self, name: &str) -> Result<AgentId> {
        if matches!(name, "me" | "person") {
            return Ok(AgentId::person());
        }
        match self.authors_starting(name)? {
            Some(author) => Ok(author),
            None => {
                let harnesses: BTreeSet<_> =
                    self.activity.keys().map(|(harness, _)| harness).collect();
                let mut found = Vec::new();
                for harness in harnesses {
                    found.extend(self.authors_starting(&format!("{harness}:{name}"))?);
                }
                pick(name, found)?.ok_or_else(|| {
                    Error::usage(format!(
                        "no agent in the journal is called `{}`",
                        text::one_line(name)
                    ))
                    .hint("`mflow log` shows the authors")
                })
            }
        }
    }

    fn authors_starting(&self, name: &str) -> Result<Option<AgentId>> {
        let mut found = self.store.authors(name)?;
        found.extend(
            self.agents
                .keys()
                .filter(|id| id.as_str().starts_with(name) || id.short().starts_with(name))
                .cloned(),
        );
        // A session that only delegated is known through its subagents.
        let sessions =
            found.iter().filter_map(|id| id.as_str().split_once('/')?.0.parse::<AgentId>().ok());
        let sessions: Vec<_> = sessions
            .filter(|id| id.as_str().starts_with(name) || id.short().starts_with(name))
            .collect();
        found.extend(sessions);
        let exact: Vec<_> =
            found.iter().filter(|id| id.as_str() == name || id.short() == name).cloned().collect();
        pick(name, if exact.is_empty() { found } else { exact })
    }

    /// `top` and those of its subagents that are in the journal.
    pub(super) fn family(&self, top: AgentId) -> Result<Vec<AgentId>> {
        let mut family = self.store.authors(&format!("{}/", top.as_str()))?;
        family.retain(|id| top.covers(id));
        family.push(top);
        Ok(family)
    }
}

/// The one of `found` that the rest are subagents of.
fn pick(name: &str, mut found: Vec<AgentId>) -> Result<Option<AgentId>> {
    found.sort();
    found.dedup_by(|later, earlier| earlier.covers(later));
    if found.len() > 1 {
        let ids = text::some_of(found.iter().map(|id| text::one_line(id.as_str())));
        return Err(Error::usage(format!("`{}` could be {ids}", text::one_line(name)))
            .hint("give more of the id"));
    }
    Ok(found.pop())
}
