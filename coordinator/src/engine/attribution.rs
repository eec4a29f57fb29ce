//! Decides whose a change on disk is.
//!
//! In doubt it is nobody's. That can cost an agent a note or a refusal, whereas calling another's
//! change its own would let it overwrite that change unseen.

use std::time::Duration;

use bstr::ByteSlice;
use mflow_protocol::{AgentId, CallEnd, ChangeId, ChangeKind, Intent, Outcome, Result, Timestamp};

use super::calls::{CallFile, CallKey, Landing, OpenCall};
use super::guard::predict;
use super::repair::Late;
use super::{Engine, Found};
use crate::store::{Author, File, Filter};
use crate::text::{Content, hunks, is_same_but_for_layout, lines, merge, skeleton};

/// Who could have made a change that no call's prediction explains.
#[derive(Clone, Debug)]
pub struct Suspect {
    author: Author,
    /// The change was part of a write that passed the guard.
    is_guarded: bool,
}

impl Suspect {
    const NOBODY: Self = Self { author: Author::UNKNOWN, is_guarded: false };

    /// For a file that changed again before anyone looked.
    pub fn or(self, later: Self) -> Self {
        if self.author.agent == later.author.agent { later } else { Self::NOBODY }
    }
}

/// How well a call's write explains a file's content, from the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    /// The call says that it ran, and its result has already been overwritten.
    Reported,
    /// Its lines are there, formatted or placed otherwise than predicted.
    Loose,
    /// Its change is there, and more has happened before or since.
    Contained,
    /// The same for a whole write, which must have come before any edit that is still there.
    Underlying,
    /// The file is the beginning of its result: the write is under way.
    Torn,
    Exact,
}

fn author(kind: ChangeKind, key: &CallKey, open: &OpenCall) -> Author {
    Author {
        kind,
        agent: Some(key.agent.clone()),
        call: Some(key.id.clone()),
        tool: Some(open.tool.clone()),
    }
}

fn hook_author(agent: &AgentId, call: &str) -> Author {
    Author {
        kind: ChangeKind::Shell,
        agent: Some(agent.clone()),
        call: Some(call.to_owned()),
        tool: Some("after-tool hook".into()),
    }
}

impl Engine {
    /// Journals the changes that lead from `head` to what was found, and returns the last version.
    pub(super) fn explain(
        &mut self,
        file: &File,
        mut head: Content,
        found: &Found,
        closing: Option<&CallKey>,
    ) -> Result<Content> {
        while head != found.content {
            let Some((fit, key, result)) = self.best_fit(file, &head, found, closing)? else {
                break;
            };
            let open = &self.calls[&key];
            let (author, is_guarded) = (author(ChangeKind::Edit, &key, open), !open.refused);
            let late = self.lateness(open, file, &head, &result)?;
            let is_whole = |target: &CallFile| {
                target.file == *file && matches!(target.intent, Intent::Replace(_))
            };
            let unread = match is_guarded && open.writes().any(is_whole) {
                true => self.find_unread_loss(file, &key.agent, &head, &result)?,
                false => None,
            };
            let id =
                self.record(file, Suspect { author, is_guarded }, &head, &result, self.now, late)?;
            // The agent isn't told, since to its knowledge it works alone.
            unread.iter().try_for_each(|loss| self.report_loss(file, None, loss))?;
            let targets = self.calls.get_mut(&key).into_iter().flat_map(|open| &mut open.files);
            targets
                .filter(|target| target.file == *file)
                .for_each(|target| target.landing = Landing::Seen(id));
            head = result;
            if fit == Fit::Torn {
                return Ok(head);
            }
        }
        if head != found.content {
            let named = closing.filter(|key| {
                self.calls[key]
                    .writes()
                    .any(|target| target.file == *file && target.expected.is_none())
            });
            let (suspect, time) = match named {
                Some(key) => (self.suspect_call(file, key), self.now),
                None => match self.report_on(file)? {
                    Some(suspect) => (suspect, self.now),
                    None => (
                        self.suspect(file, found.changed_at),
                        found.changed_at.unwrap_or(self.now).min(self.now),
                    ),
                },
            };
            self.record(file, suspect, &head, &found.content, time, None)?;
        }
        Ok(found.content.clone())
    }

    fn record(
        &mut self,
        file: &File,
        suspect: Suspect,
        before: &Content,
        after: &Content,
        time: Timestamp,
        late: Option<Late>,
    ) -> Result<ChangeId> {
        let writer = suspect.author.agent.clone();
        let loss = if suspect.is_guarded {
            None
        } else {
            self.find_loss(file, writer.as_ref(), before, after)?
        };
        let id = self.journal(file, suspect.author, before, after, time)?.id;
        if let Some(loss) = loss {
            self.report_loss(file, writer.as_ref(), &loss)?;
        }
        self.carry_debt(file, before, after, writer.as_ref(), late).map(|()| id)
    }

    /// What the call's write missed, if it went from `head` to `result` without building on `head`.
    fn lateness(
        &self,
        open: &OpenCall,
        file: &File,
        head: &Content,
        result: &Content,
    ) -> Result<Option<Late>> {
        let is_stale = |target: &&CallFile| match target.intent {
            Intent::Edit(_) | Intent::Patch(_) => {
                predict(&target.intent, head).as_ref() != Some(result)
            }
            _ => target.intent != Intent::MoveAway,
        };
        let target = open
            .writes()
            .find(|target| target.file == *file && target.checked != head.into() && !open.refused);
        let Some(target) = target.filter(is_stale) else { return Ok(None) };
        let missed = self.store.changes(&Filter::applied(file, open.checked_at))?;
        Ok(Some(Late { from: self.store.content(target.checked.version)?, missed }))
    }

    /// The open call whose write best explains what was found, and the version that it made.
    fn best_fit(
        &self,
        file: &File,
        head: &Content,
        found: &Found,
        closing: Option<&CallKey>,
    ) -> Result<Option<(Fit, CallKey, Content)>> {
        let mut best: Option<(Fit, CallKey, Content)> = None;
        for (key, open) in
            self.calls.iter().filter(|(key, open)| !open.refused || closing == Some(key))
        {
            for target in open
                .writes()
                .filter(|target| target.file == *file && target.landing == Landing::NotSeen)
            {
                let fit = self.fit(target, head, found, closing == Some(key) && !open.is_shell)?;
                // Two calls may mean to write the same bytes; the one that says it ran did.
                let beats = |fit: &Fit| {
                    best.as_ref().is_none_or(|(other, ..)| {
                        fit > other || (fit == other && closing == Some(key))
                    })
                };
                if let Some((fit, result)) = fit.filter(|(fit, _)| beats(fit)) {
                    best = Some((fit, key.clone(), result));
                }
            }
        }
        Ok(best)
    }

    fn fit(
        &self,
        target: &CallFile,
        head: &Content,
        found: &Found,
        has_run: bool,
    ) -> Result<Option<(Fit, Content)>> {
        const WRITE_TIME: Duration = Duration::from_secs(1);
        let now = &found.content;
        let Some(expected) = target.expected else { return Ok(None) };
        if expected == now.into() {
            return Ok(Some((Fit::Exact, now.clone())));
        }
        let is_undisturbed = target.checked == head.into();
        // An anchored edit that comes late is made to the file as it is by then.
        let is_anchored = matches!(target.intent, Intent::Edit(_) | Intent::Patch(_));
        let result = match is_anchored && !is_undisturbed {
            true => predict(&target.intent, head),
            false => Some(self.store.content(expected.version)?),
        };
        let Some(result) = result.filter(|result| result != head) else { return Ok(None) };
        let made_from =
            if is_anchored { head.clone() } else { self.store.content(target.checked.version)? };
        let is_fresh =
            found.changed_at.is_some_and(|changed_at| self.now.since(changed_at) < WRITE_TIME);
        let is_start = now.exists()
            && result.bytes().zip(now.bytes()).is_some_and(|(all, part)| all.starts_with(part));
        Ok(if result == *now {
            Some((Fit::Exact, result))
        } else if is_fresh && is_start && !has_run {
            Some((Fit::Torn, result))
        } else if is_same_but_for_layout(&result, now)
            && (has_run || !is_same_but_for_layout(head, now))
        {
            Some((Fit::Exact, now.clone()))
        } else if made_from != result && merge(&made_from, now, &result).equals(now) {
            Some((if is_anchored { Fit::Contained } else { Fit::Underlying }, result))
        } else if has_run && is_undisturbed && has_added_words(head, &result, now) {
            Some((Fit::Loose, now.clone()))
        } else {
            // With other writers about, whether it was overwritten is for the repair to find out.
            let is_alone = self
                .calls
                .values()
                .flat_map(OpenCall::writes)
                .filter(|other| other.file == target.file)
                .count()
                == 1;
            (has_run && is_undisturbed && is_alone).then_some((Fit::Reported, result))
        })
    }

    /// Who could have written `file` just now, or else at `time`.
    pub(super) fn suspect(&self, file: &File, time: Option<Timestamp>) -> Suspect {
        let open = || {
            self.calls
                .iter()
                .filter(|(_, open)| !open.refused && time.is_none_or(|time| open.began <= time))
        };
        let names_it = |open: &OpenCall| {
            open.writes().any(|target| target.file == *file && target.expected.is_none())
        };
        let is_leased =
            |open: &OpenCall| open.lease.is_some_and(|id| self.leases.contains_key(&id));
        if let Some((key, _)) = open().find(|(_, open)| names_it(open) && is_leased(open)) {
            return self.suspect_call(file, key);
        }
        let calls = open()
            .filter(|(_, open)| names_it(open) || (open.may_write && open.reaches(file.tree)));
        let mut suspects: Vec<_> = calls.map(|(key, _)| self.suspect_call(file, key)).collect();
        for (key, open) in open() {
            let formats = self
                .agents
                .get(&key.agent)
                .is_some_and(|state| state.agent.formats_edits || state.agent.after_hooks);
            let has_landed = open
                .writes()
                .any(|target| target.file == *file && target.landing != Landing::NotSeen);
            suspects.extend(
                (formats && has_landed).then(|| Suspect {
                    author: hook_author(&key.agent, &key.id),
                    is_guarded: false,
                }),
            );
        }
        for (id, state) in self.agents.iter() {
            let trail = state
                .trail
                .as_ref()
                .filter(|trail| state.agent.after_hooks && self.now < trail.until);
            if let Some(trail) = trail.filter(|trail| trail.files.contains(file)) {
                suspects.push(Suspect { author: hook_author(id, &trail.call), is_guarded: false });
            } else if time.is_some_and(|time| {
                state.shells.iter().any(|(from, to)| (*from..*to).contains(&time))
            }) {
                let author = Author {
                    kind: ChangeKind::Shell,
                    agent: Some(id.clone()),
                    call: None,
                    tool: None,
                };
                suspects.push(Suspect { author, is_guarded: false });
            }
        }
        suspects.into_iter().reduce(Suspect::or).unwrap_or(Suspect::NOBODY)
    }

    fn suspect_call(&self, file: &File, key: &CallKey) -> Suspect {
        let open = &self.calls[key];
        match open.writes().find(|target| target.file == *file) {
            // The repair looks after a whole write; anything else may still take lines unseen.
            Some(target) => Suspect {
                author: author(ChangeKind::Edit, key, open),
                is_guarded: !open.refused && target.intent != Intent::Amend,
            },
            None => Suspect { author: author(ChangeKind::Shell, key, open), is_guarded: false },
        }
    }

    /// Takes back the changes that were put down to a call only because it was open, if it turns
    /// out not to have been running then: it sat at a prompt, or never ran.
    pub(super) fn disown_guesses(
        &mut self,
        key: &CallKey,
        open: &OpenCall,
        end: &CallEnd,
    ) -> Result<()> {
        /// Covers the time that hooks and the harness take around the tool.
        const SLACK: Duration = Duration::from_secs(2);
        let is_early = |time| {
            end.outcome != Outcome::Done
                || end.ran_for.is_some_and(|ran| self.now.since(time) > ran.saturating_add(SLACK))
        };
        if !is_early(open.began) || self.store.last_change() == open.checked_at {
            return Ok(());
        }
        let mut trees: Vec<_> =
            open.writes().map(|target| target.file.tree).chain([open.tree]).collect();
        trees.dedup();
        for tree in trees {
            let own = Filter {
                tree,
                agents: vec![key.agent.clone()],
                after: open.checked_at,
                kept: Some(false),
                ..Filter::default()
            };
            for change in self.store.changes(&own)? {
                let is_certain =
                    open.files.iter().any(|target| target.landing == Landing::Seen(change.id));
                if change.call.as_ref() == Some(&key.id) && !is_certain && is_early(change.time) {
                    self.store.reattribute(change.id, &Author::UNKNOWN)?;
                }
            }
        }
        Ok(())
    }

    /// The agent has moved on, so its after-tool hooks are done.
    pub(super) fn end_trail(&mut self, agent: &AgentId) -> Result<()> {
        let Some(state) = self.agents.get(agent) else { return Ok(()) };
        let Some(trail) = &state.trail else { return Ok(()) };
        if state.agent.after_hooks && self.now < trail.until {
            trail.files.clone().iter().try_for_each(|file| self.observe(file).map(drop))?;
        }
        self.agents.get_mut(agent).into_iter().for_each(|state| state.trail = None);
        Ok(())
    }

    /// The harness says that the agent's after-tool hooks have only just finished, so what happened
    /// to the edited files since the edit is their work, even if no such hooks were known.
    pub(super) fn claim_trail(&mut self, agent: &AgentId) -> Result<()> {
        let trail = self.agents.get(agent).and_then(|state| state.trail.clone());
        if let Some(trail) = trail.filter(|trail| self.now < trail.until) {
            for file in &trail.files {
                self.observe(file)?;
                let could_be_theirs = |(key, open): (&CallKey, &OpenCall)| {
                    key.agent != *agent
                        && (open.may_write || open.writes().any(|target| target.file == *file))
                };
                if self.calls.iter().any(could_be_theirs) {
                    continue;
                }
                let changes = self.store.changes(&Filter::applied(file, trail.after))?;
                for change in
                    changes.iter().rev().take_while(|change| change.kind == ChangeKind::External)
                {
                    self.store.reattribute(change.id, &hook_author(agent, &trail.call))?;
                    self.retract_own_losses(agent, file, trail.after)?;
                }
            }
        }
        self.end_trail(agent)
    }
}

/// Whether `now` has the words of every line that `after` added to `before`.
fn has_added_words(before: &Content, after: &Content, now: &Content) -> bool {
    let (Some(before), Some(after), Some(text)) = (before.text(), after.text(), now.text()) else {
        return false;
    };
    let (before, after, words) = (lines(before), lines(after), skeleton(text));
    let mut added = hunks(&before, &after).into_iter().flat_map(|hunk| &after[hunk.after]);
    now.exists() && added.all(|line| words.contains_str(skeleton(line)))
}
