//! Brings the journal up to date with one file.
//!
//! Whoever looks at a file first journals whatever has happened to it. The watcher only says where
//! to look, so a lost event can delay a record but never fool the guard.

use std::sync::Arc;
use std::time::{Duration, Instant};

use mflow_client::history::is_executable;
use mflow_platform::git::HeadLog;
use mflow_protocol::{AgentId, Result, Timestamp, limits};

use super::Engine;
use crate::calls::{CallKey, Landing, Writers};
use crate::host::{Found, Freshness};
use crate::journal::{self, Batch, Case, Clues, Finding, Transition};
use crate::sources::Sources;
use crate::store::{File, Head, is_fatal};

fn differs(head: Head, found: &Found) -> bool {
    let has_other_mode = head.mode.and(found.mode).is_some()
        && is_executable(head.mode) != is_executable(found.mode);
    head.version != found.content.version() || has_other_mode
}

/// How things stood just before a file was read.
pub(super) struct BeforeRead {
    batch: Batch,
    /// Most files that nothing has reported are unchanged, so for those git is asked only if need be.
    head: Option<Arc<HeadLog>>,
}

impl Engine {
    pub(super) fn before_read(&mut self, file: &File) -> BeforeRead {
        let head = self.backlog.is_reported(file).then(|| self.head_log(file.tree));
        BeforeRead { batch: self.backlog.batch(), head }
    }

    fn head_log(&mut self, tree: u32) -> Arc<HeadLog> {
        self.host.files().head_log(self.trees.root(tree))
    }

    /// Reads `file` and journals how it came to be so, while everyone waits. That is quick once a
    /// lane has been through it, and the only way where there is no request to park.
    pub(super) fn observe(&mut self, file: &File) -> Result<Found> {
        self.backlog.cancel_job(file);
        let (before, found) = (self.before_read(file), self.read(file));
        self.note_sighting(file, found.clone(), None, before)?;
        while let Some(next) = self.backlog.next_to_examine(file) {
            self.backlog.cancel_job(&next);
            let case = self.case_of(&next);
            let finding = self.work_here(|sources| journal::examine(sources, &case));
            self.follow_finding(&next, finding)?;
        }
        self.work_here(|sources| sources.as_journaled(file, &found))
    }

    /// Puts what was read in line to be journaled, unless it is nothing new.
    pub(super) fn note_sighting(
        &mut self,
        file: &File,
        found: Found,
        closing: Option<CallKey>,
        before: BeforeRead,
    ) -> Result<()> {
        let head = self.store.head(file)?;
        let mut sighting = self.backlog.take(file, found, before.batch);
        let found = &sighting.found;
        if sighting.clues.is_some() && head.is_none_or(|head| head.mode != found.mode) {
            self.note_for_sync(file);
        }
        let last = self.backlog.last_sighting(file).map(|it| Transition::between(&it.found, found));
        match (last, head) {
            _ if found.problem.is_some() => return Ok(()),
            (Some(step), _) if !step.is_change() => return Ok(()),
            // By the time that it is examined, other commands may be running.
            (Some(_), _) if sighting.clues.is_none() => {
                sighting.clues = Some(self.clues_to(file, found.changed_at)?)
            }
            (None, Some(head)) if !differs(head, found) => {
                // The other bits of a mode are not journaled, but an undone deletion must bring them back.
                let has_other_bits = found.mode.is_some() && head.mode != found.mode;
                return if has_other_bits {
                    self.store.set_head(file, Head { mode: found.mode, ..head })
                } else {
                    Ok(())
                };
            }
            _ => {}
        }
        sighting.closing = closing;
        sighting.head = before.head.unwrap_or_else(|| self.head_log(file.tree));
        sighting.is_same_write = self.host.is_same_write(self.trees.root(file.tree), &file.path);
        self.backlog.push(file, sighting);
        Ok(())
    }

    /// From the watcher's report of a change, or else from the file's own time.
    fn clues_to(&mut self, file: &File, changed_at: Option<Timestamp>) -> Result<Clues> {
        if self.backlog.clues_to(file).is_none() {
            self.take_news(Freshness::Complete)?;
        }
        self.read_all_news()?;
        Ok(self.backlog.clues_to(file).cloned().unwrap_or_else(|| Clues {
            suspects: self.calls.suspects_at(changed_at).into(),
            time: changed_at.unwrap_or(self.now).min(self.now),
        }))
    }

    /// Takes one step with the file's first sighting, unless that is work for a worker. Says whether it did.
    pub(super) fn examine_here(&mut self, file: &File) -> Result<bool> {
        let case = self.case_of(file);
        let finding = self.try_here(|sources| journal::examine(sources, &case));
        let finding = finding.or_else(|| case.clues.is_none().then_some(Ok(Finding::NeedsClues)));
        finding.map_or(Ok(false), |finding| self.follow_finding(file, finding).map(|()| true))
    }

    /// The worker goes on to `others`, which must not bear on each other, for as long as that is quick.
    /// Nobody waits for it to get to those, so each result counts only if nobody has been there first.
    pub(super) fn examine_on_worker(&mut self, file: File, others: Vec<File>) {
        const QUICK: Duration = Duration::from_millis(10);
        let job = self.backlog.start_job(&file);
        let mut cases = Vec::new();
        for file in [&file].into_iter().chain(&others) {
            cases.push((self.case_of(file), self.backlog.first_sighting(file).map(|it| it.step)));
        }
        let examine = move |sources: &mut Sources<'_>| {
            let (began, mut findings) = (Instant::now(), Vec::new());
            for (case, step) in cases {
                findings.push((journal::examine(sources, &case), case.file, step));
                if began.elapsed() > QUICK {
                    break;
                }
            }
            Ok(findings)
        };
        self.start_job(limits::GIT_PATIENCE, examine, move |engine, findings| {
            engine.backlog.end_job(&file, job);
            for (finding, file, step) in findings? {
                let is_untouched = engine.backlog.first_sighting(&file).map(|it| it.step) == step;
                if is_untouched && !engine.backlog.is_busy(&file) {
                    engine.follow_finding(&file, finding)?;
                }
            }
            Ok(())
        });
    }

    fn case_of(&mut self, file: &File) -> Case {
        let sighting = self.backlog.first_sighting(file).expect("only a sighted file is examined");
        let (found, clues) = (sighting.found.clone(), sighting.clues.clone());
        let (closing, scan, knows_source) =
            (sighting.closing.clone(), sighting.scan, sighting.source.is_some());
        let (head, is_same_write) = (Arc::clone(&sighting.head), sighting.is_same_write);
        let writers = self.calls.writers_of(file, clues.as_ref().map(|clues| &*clues.suspects));
        let unreported_at =
            found.changed_at.filter(|_| clues.as_ref().is_some_and(|it| !it.are_reported()));
        Case {
            file: file.clone(),
            closing: closing.filter(|key| writers.calls.contains_key(key)),
            hooked: self.agents_with_hooks_on(file, &writers),
            in_shell: unreported_at.map(|time| self.agents.in_shell_at(time)).unwrap_or_default(),
            watched_since: self.agents.iter().map(|it| it.began).fold(self.started, Timestamp::min),
            is_being_repaired: self.repairs.has(file),
            found,
            clues,
            scan,
            head,
            is_same_write,
            knows_source,
            writers,
        }
    }

    fn agents_with_hooks_on(&self, file: &File, writers: &Writers) -> Vec<(AgentId, String)> {
        let has_hooks = |agent: &AgentId| {
            self.agents.get(agent).is_some_and(|it| it.agent.formats_edits || it.agent.after_hooks)
        };
        let landed = writers.calls.iter().filter(|(key, open)| {
            has_hooks(&key.agent)
                && !open.is_shell
                && open.writes().any(|it| it.landing != Landing::NotSeen)
        });
        let ended =
            self.agents.iter().filter(|state| state.agent.after_hooks).filter_map(|state| {
                let edit = self.agents.recent_edit(&state.agent.id, self.now)?;
                edit.files.contains(file).then(|| (state.agent.id.clone(), edit.call.clone()))
            });
        landed.map(|(key, _)| (key.agent.clone(), key.id.clone())).chain(ended).collect()
    }

    fn follow_finding(&mut self, file: &File, finding: Result<Finding>) -> Result<()> {
        let Some(found) = self.backlog.take_step(file) else {
            return Ok(());
        };
        match finding {
            Ok(Finding::NeedsClues) => {
                let clues = self.clues_to(file, found.changed_at)?;
                if let Some(sighting) = self.backlog.first_sighting(file) {
                    sighting.clues = Some(clues);
                }
            }
            Ok(Finding::NeedsSource(source)) => {
                let (before, missing) = (self.before_read(&source), self.read(&source));
                self.note_sighting(&source, missing, None, before)?;
                if let Some(sighting) = self.backlog.first_sighting(file) {
                    sighting.source = Some(source);
                }
            }
            Ok(Finding::Contested(key)) => {
                self.take_back_guesses(&key, |change| change.path == file.path)?
            }
            Ok(Finding::Completes(half)) => self.retract(file, half.id)?,
            Ok(Finding::Explained(explanation)) => {
                if !explanation.is_partial {
                    self.backlog.pop(file);
                }
                self.record(file, &found, *explanation)?;
            }
            Err(error) if is_fatal(&error) => return Err(error),
            Err(error) => {
                tracing::warn!(file = %file.path, %error, "a change is left for the next look");
                self.backlog.pop(file);
            }
        }
        Ok(())
    }

    pub(super) fn forget_commands(&mut self) {
        if !self.backlog.has_suspects() {
            self.calls.forget_finished_commands();
        }
    }
}
