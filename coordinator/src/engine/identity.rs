//! Works out who is behind a hook or a command.

use mflow_platform::os::{Process, ProcessInfo};
use mflow_protocol::{AgentId, Caller, Result};

use super::{Client, Engine};
use crate::calls::CallKey;
use crate::trees::announcement;

/// What stands between a harness and its hook, and exits with the hook.
const GO_BETWEENS: &[&str] =
    &["sh", "bash", "dash", "zsh", "ksh", "fish", "busybox", "env", "timeout", "nice", "time"];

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
            Caller::Named(name) => self.agents.live_named(name),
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

    /// The agent whose open call the client's process belongs to.
    fn agent_running(&mut self, client: Client, words: &[String]) -> Option<AgentId> {
        let open = self.calls.iter().filter(|(_, call)| call.may_run_mflow());
        let open: Vec<_> = open.map(|(key, _)| key.clone()).collect();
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
            let lease = self.calls[key].lease.and_then(|id| self.leases.get(id));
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
}
