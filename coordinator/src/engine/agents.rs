//! An agent's life: its first call, its turns, and its end.

use std::time::Duration;

use mflow_client::history::is_only_layout;
use mflow_platform::os::Process;
use mflow_protocol::{
    Agent, AgentEvent, AgentFacts, AgentId, Happening, LeaseKind, Milestone, Outcome, Reply,
    Result, Root, limits,
};

use super::jobs::{Then, then};
use super::{Client, Engine};
use crate::agents::{AgentState, LastEdit};
use crate::calls::CallKey;
use crate::host::Freshness;
use crate::journal::hook_author;
use crate::sources::Sources;
use crate::store::Author;

impl Engine {
    pub(super) fn resume_agents(&mut self) -> Result<()> {
        let processes: Vec<_> = self.agents.iter().filter_map(|state| state.process).collect();
        for process in processes.into_iter().chain(self.calls.job_processes()) {
            match self.host.process(process.pid) {
                Some(info) if info.process == process => self.host.watch_process(process),
                _ => self.end_agents_of(process)?,
            }
        }
        Ok(())
    }

    /// Notes that `agent` is working in `root`, and returns that worktree.
    pub(super) fn note_alive(&mut self, client: Client, agent: &Agent, root: &Root) -> Result<u32> {
        let tree = self.tree(root);
        self.agents.note_seen(&agent.id, tree, self.now);
        match self.agents.get(&agent.id) {
            // A session that is resumed in another process names that one.
            Some(state) if agent.pid.is_none() || agent.pid == state.agent.pid => return Ok(tree),
            Some(_) => {}
            None => self.introduce(client, agent)?,
        }
        let process = self.harness_process(client, agent.pid);
        self.agents.set_process(&agent.id, agent.pid, process);
        if let Some(process) = process {
            self.host.watch_process(process);
        }
        Ok(tree)
    }

    /// Two processes that resume one conversation have seen different things, and so are two agents.
    pub(super) fn tell_apart(&mut self, client: Client, agent: Agent, is_starting: bool) -> Agent {
        let session = agent.id.session();
        let first =
            self.agents.get(&session).and_then(|state| Some((state.agent.pid, state.process?)));
        let is_new =
            is_starting || first.is_some_and(|(pid, _)| agent.pid.is_some() && agent.pid != pid);

        let process = (agent.may_run_twice && (is_new || self.agents.is_resumed_twice(&session)))
            .then(|| self.harness_process(client, agent.pid));
        let Some(process) = process.flatten() else { return agent };
        let is_taken = first.is_some_and(|(_, first)| {
            is_new
                && first != process
                && self.host.process(first.pid).is_some_and(|it| it.process == first)
        });
        match is_taken || self.agents.is_live(&session.in_process(process.pid)) {
            true => Agent { id: agent.id.in_process(process.pid), ..agent },
            false => agent,
        }
    }

    fn introduce(&mut self, client: Client, agent: &Agent) -> Result<()> {
        // What changed before the agent began must be journaled as such, however much later.
        self.take_news_as_of(Freshness::Complete, self.now - Duration::from_millis(1))?;
        self.capture(|_, _| true)?;
        let starter = self.starter_above(client);
        self.agents.add(agent, starter.clone(), self.now, self.store.last_change());
        let facts = AgentFacts { agent: agent.id.clone(), others: Vec::from_iter(starter) };
        self.emit(Happening::Agent(AgentEvent::Started, facts))
    }

    pub(super) fn reached(
        &mut self,
        client: Client,
        agent: Agent,
        root: &Root,
        milestone: Milestone,
    ) -> Result<()> {
        let ticket = self.clients.ticket(client);
        let answer = then(move |engine, ()| engine.clients.answer_ticket(ticket, Ok(Reply::Done)));
        if milestone == Milestone::Ended {
            return self.end_agent(agent.id, answer);
        }
        let tree = self.note_alive(client, &agent, root)?;
        let open = self.calls.of(&agent.id).filter(|_| milestone != Milestone::Started);
        let over: Vec<_> = open.map(|(key, _)| key.clone()).collect();
        let has_hooks = self.agents.get(&agent.id).is_some_and(|state| state.agent.after_hooks);
        let edit = self.agents.recent_edit(&agent.id, self.now).cloned();
        let edit = edit.filter(|_| {
            milestone == Milestone::BatchEnded || (has_hooks && milestone.is_between_turns())
        });
        let mut files = self.files_of_calls(&over);
        files.extend(edit.iter().flat_map(|edit| edit.files.clone()));
        self.once_journaled(
            files,
            None,
            then(move |engine, _| {
                engine.close_calls(&over, Outcome::Unknown)?;
                if milestone != Milestone::Started {
                    engine.agents.set_last_edit(&agent.id, None);
                }
                if milestone.is_between_turns() {
                    engine.end_reservations(&agent.id, None)?;
                }
                if milestone != Milestone::BatchEnded {
                    engine.agents.note_milestone(
                        &agent,
                        milestone,
                        tree,
                        engine.store.last_change(),
                    );
                } else if let Some(edit) = edit {
                    return engine.credit_hooks(agent.id, edit, answer);
                }
                answer(engine, ())
            }),
        )
    }

    /// The harness says that the agent's after-tool hooks have only just finished, so formatting
    /// of the edited files since the edit is their work, and any other change may be.
    fn credit_hooks(&mut self, agent: AgentId, edit: LastEdit, next: Then) -> Result<()> {
        let judge = move |sources: &mut Sources<'_>| {
            let mut verdicts = Vec::new();
            for file in &edit.files {
                let mut changes = sources.store.history(file, edit.after, limits::PAGE)?.changes;
                changes.retain(|it| {
                    it.is_unsure() && it.candidates.iter().all(|other| *other == agent)
                });
                for change in changes {
                    let author = match is_only_layout(&change, &|it| sources.content(it))? {
                        true => hook_author(&agent, &edit.call),
                        false => Author::unsure(vec![agent.clone()]),
                    };
                    verdicts.push((change, author));
                }
            }
            Ok(verdicts)
        };
        self.consult(judge, |engine, verdicts| {
            verdicts?
                .iter()
                .try_for_each(|(change, author)| engine.store.reattribute(change, author))?;
            next(engine, ())
        })
    }

    pub(super) fn end_agents_of(&mut self, process: Process) -> Result<()> {
        self.end_background_jobs(Some(process), None)?;
        self.end_agents(|state| state.process == Some(process))
    }

    pub(super) fn end_agents(&mut self, is_over: impl Fn(&AgentState) -> bool) -> Result<()> {
        let over = self.agents.iter().filter(|state| is_over(state));
        let over: Vec<_> = over.map(|state| state.agent.id.clone()).collect();
        over.into_iter().try_for_each(|id| self.end_agent(id, then(|_, ()| Ok(()))))
    }

    fn end_agent(&mut self, id: AgentId, next: Then) -> Result<()> {
        self.free_leases_of(|ask| id.covers(&ask.holder) && ask.kind != LeaseKind::Edit)?;
        let own_calls = |engine: &Self, id: &AgentId| -> Vec<CallKey> {
            engine
                .calls
                .iter()
                .filter(|(key, _)| id.covers(&key.agent))
                .map(|(key, _)| key.clone())
                .collect()
        };
        let files = self.files_of_calls(&own_calls(self, &id));
        self.once_journaled(
            files,
            None,
            then(move |engine, _| {
                engine.close_calls(&own_calls(engine, &id), Outcome::Unknown)?;
                engine.free_leases_of(|ask| id.covers(&ask.holder))?;
                // A subagent's job may outlive it, but not its session.
                engine.end_background_jobs(None, Some(&id).filter(|id| id.session() == **id))?;
                for ended in engine.agents.remove(&id) {
                    let facts = AgentFacts { agent: ended, others: Vec::new() };
                    engine.emit(Happening::Agent(AgentEvent::Ended, facts))?;
                }
                next(engine, ())
            }),
        )
    }
}
