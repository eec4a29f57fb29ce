//! Keeps one agent's git commands away from another's uncommitted work.

use std::collections::BTreeSet;
use std::time::Duration;

use mflow_client::history::authors;
use mflow_platform::git::Uncommitted;
use mflow_protocol::{
    AgentId, Ask, Call, Change, ChangeId, EventData, EventKind, GitUse, LeaseId, Place, Region,
    RepoPath, Result, Scope, Sweep, SweepEffect, limits,
};
use mflow_text::Content;
use serde::{Deserialize, Serialize};

use super::leases::Purpose;
use super::trees::{is_resource, resource};
use super::{Engine, Revision, wording};
use crate::store::{File, Filter};

const LATEST_STASH: &str = "stash@{0}";
const PARKED: &str = "the worktree, while a commit hook runs";

/// What an open call's git commands need remembered.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GitState {
    /// The worktrees that it runs git in.
    pub trees: Vec<u32>,
    /// Set if it makes a stash: the latest one before that, or an empty string.
    stash_before: Option<String>,
}

/// Every call in a worktree waits behind this, and git holds it while the files are not the real ones.
pub fn gate(tree: u32) -> Region {
    resource(&format!("gate/{tree}"), "the worktree")
}

impl Engine {
    pub(super) fn add_git_regions(&mut self, ask: &mut Ask, git: &GitUse) {
        let tree = self.tree(&git.root);
        let mut add =
            |region: Region| ask.regions.extend((!ask.regions.contains(&region)).then_some(region));
        add(resource(&format!("index/{tree}"), "the git index"));
        if git.makes_stash || git.takes_stash.is_some() {
            add(resource("stash", "the git stash"));
        }
        // Hooks such as lint-staged take unstaged changes out of the files while they run.
        let parks = git.runs_hooks && self.host.has_pre_commit_hook(&git.root);
        if parks || git.sweep.as_ref().is_some_and(|sweep| sweep.effect != SweepEffect::Commit) {
            add(if parks { Region { label: PARKED.into(), ..gate(tree) } } else { gate(tree) });
            ask.reads.push(Region {
                space: tree,
                scope: Scope::Folder(RepoPath::default().key()),
                label: "./".into(),
            });
        }
    }

    /// The worktrees whose files must not be journaled now, because a commit hook may have them.
    pub(super) fn parked_trees(&self) -> Vec<u32> {
        let is_parked = |tree: &u32| {
            let holders = self.table.held_in(&[gate(*tree)]);
            holders.iter().any(|held| held.ask.regions.iter().any(|region| region.label == PARKED))
        };
        self.trees.in_use().filter(is_parked).collect()
    }

    /// Whether a call's lease must go on because its git command still runs, as a slow hook makes it.
    pub(super) fn is_held_for_running_git(&mut self, id: LeaseId) -> bool {
        let Purpose::Call(key) = &self.leases[&id].purpose else { return false };
        // Past this, the git that is running is likelier a person's, waiting on an editor.
        const LONGEST: Duration = Duration::from_secs(600);
        let open = self.calls.get(key).filter(|open| self.now.since(open.began) < LONGEST);
        let trees = open.map(|open| open.git.trees.clone()).unwrap_or_default();
        let is_running =
            trees.into_iter().any(|tree| self.host.is_git_running(self.trees.root(tree)));
        if is_running {
            self.narrow(id, is_resource);
        }
        is_running
    }

    /// The refusal, if one of the call's git commands would take another live agent's work.
    pub(super) fn check_git(
        &mut self,
        agent: &AgentId,
        call: &Call,
        state: &mut GitState,
    ) -> Result<Option<String>> {
        for git in call.shell.iter().flat_map(|shell| &shell.git) {
            let tree = self.tree(&git.root);
            state.trees.push(tree);
            let (refusal, paths, others) = if let Some(owner) =
                self.foreign_stash(agent, git, state)
            {
                (wording::foreign_stash(&git.name, &owner), Vec::new(), vec![owner])
            } else if let Some(sweep) = &git.sweep
                && let swept @ [_, ..] = &self.swept(agent, tree, sweep)?[..]
            {
                let paths: BTreeSet<_> =
                    swept.iter().map(|change| change.path.as_str().to_owned()).collect();
                let others = authors(swept).into_iter().flatten().cloned().collect();
                (
                    wording::sweep(&git.name, sweep.effect, agent, swept),
                    paths.into_iter().collect(),
                    others,
                )
            } else {
                if git.makes_stash && state.stash_before.is_none() {
                    state.stash_before =
                        Some(self.host.resolve_object(&git.root, LATEST_STASH).unwrap_or_default());
                }
                continue;
            };
            let reason = Some(format!("`{}` would take another agent's work", git.name));
            self.emit(
                EventKind::EditRefused,
                EventData {
                    agent: Some(agent.clone()),
                    paths,
                    others,
                    reason,
                    ..EventData::default()
                },
            )?;
            return Ok(Some(refusal));
        }
        Ok(None)
    }

    fn is_other_live(&self, agent: &AgentId, other: &AgentId) -> bool {
        !agent.covers(other) && self.nearest_live(other).is_some()
    }

    fn foreign_stash(
        &mut self,
        agent: &AgentId,
        git: &GitUse,
        state: &GitState,
    ) -> Option<AgentId> {
        let name = git.takes_stash.as_deref()?;
        let foreign = self.stashes.iter().filter(|(_, owner)| self.is_other_live(agent, owner));
        let foreign: Vec<_> =
            foreign.map(|(object, owner)| (object.clone(), owner.clone())).collect();
        if foreign.is_empty() {
            return None;
        }
        // `git stash && … && git stash pop` takes its own stash, unless there was nothing to save.
        if state.stash_before.is_some()
            && name == LATEST_STASH
            && self.host.uncommitted(&git.root, None).iter().any(|file| !file.untracked)
        {
            return None;
        }
        let taken: Vec<_> = match name {
            "*" => (0..)
                .map_while(|index| {
                    self.host.resolve_object(&git.root, &format!("stash@{{{index}}}"))
                })
                .collect(),
            name => self.host.resolve_object(&git.root, name).into_iter().collect(),
        };
        foreign.into_iter().find(|(object, _)| taken.contains(object)).map(|(_, owner)| owner)
    }

    pub(super) fn note_stash(&mut self, agent: &AgentId, state: &GitState) {
        let (Some(before), Some(tree)) = (&state.stash_before, state.trees.first()) else { return };
        let latest = self.host.resolve_object(self.trees.root(*tree), LATEST_STASH);
        if let Some(object) =
            latest.filter(|object| object != before && !self.stashes.contains_key(object))
        {
            self.stashes.insert(object, agent.clone());
        }
    }

    /// Adds the names that these files have been moved to.
    fn with_new_names(&self, tree: u32, mut paths: Vec<RepoPath>) -> Result<Vec<RepoPath>> {
        let mut next = 0;
        while let Some(path) = paths.get(next).cloned() {
            let latest =
                Filter { limit: Some(1), ..Filter::applied(&File { tree, path }, ChangeId(0)) };
            if let Some(deletion) =
                self.store.changes(&latest)?.pop().filter(|change| change.after.is_none())
            {
                let moved = self.store.move_of(tree, &deletion)?.map(|moved| moved.to.path);
                paths.extend(moved.filter(|path| !paths.contains(path)));
            }
            next += 1;
        }
        Ok(paths)
    }

    /// Other live agents' uncommitted changes in the way of `sweep`; enough to name, not all.
    fn swept(&mut self, agent: &AgentId, tree: u32, sweep: &Sweep) -> Result<Vec<Change>> {
        const ENOUGH_FILES: usize = 6;
        let mut others = BTreeSet::new();
        for live in self.agents.keys().filter(|live| !agent.covers(live)) {
            others.extend(
                self.family(live.clone())?.into_iter().filter(|other| !agent.covers(other)),
            );
        }
        if others.is_empty() {
            return Ok(Vec::new());
        }
        let filter = Filter {
            tree,
            agents: others.iter().cloned().collect(),
            kept: Some(false),
            ..Filter::default()
        };
        let [named, except] = [&sweep.places, &sweep.except]
            .map(|places| places.iter().map(Place::scope).collect::<Result<Vec<_>>>());
        let (named, except) = (named?, except?);
        let is_in = |scopes: &[Scope], path: &RepoPath| {
            scopes.iter().any(|scope| scope.overlaps(&Scope::File(path.key())))
        };
        let is_named = |path: &RepoPath| is_in(&named, path) && !is_in(&except, path);
        let mut touched = self.with_new_names(tree, self.store.changed_paths(&filter)?)?;
        touched.retain(|path| sweep.staged || is_named(path));
        if touched.is_empty() {
            return Ok(Vec::new());
        }

        let root = self.trees.root(tree).clone();
        let (mut swept, mut files) = (Vec::new(), 0);
        for Uncommitted { path, staged, untracked } in self.host.uncommitted(&root, Some(&touched))
        {
            let takes_all =
                is_named(&path) && if untracked { sweep.untracked } else { sweep.tracked };
            if !(takes_all || (sweep.staged && staged)) || files == ENOUGH_FILES {
                continue;
            }
            let file = File { tree, path };
            let current = self.observe(&file)?.content;
            let mut changes = self.uncommitted_changes(&file)?;
            changes.retain(|change| change.worker().is_some_and(|worker| others.contains(worker)));
            let mut version = |revision| self.host.committed(&root, &file.path, revision);
            if let Some(index) =
                (!takes_all).then(|| version(Revision::Staged)).filter(|it| *it != current)
            {
                let committed = version(Revision::HEAD);
                let [staged, old] = [&index, &committed].map(Content::line_set);
                let authors =
                    self.line_authors(&file, ChangeId(0), limits::CHANGES_CHECKED_FOR_LOSS)?;
                let lines = current.lines().into_iter().zip(authors);
                let in_index =
                    lines.filter(|(line, _)| staged.contains(line) && !old.contains(line));
                let in_index: BTreeSet<_> =
                    in_index.filter_map(|(_, change)| Some(change?.id)).collect();
                changes.retain(|change| in_index.contains(&change.id));
            }
            files += usize::from(!changes.is_empty());
            swept.extend(
                changes.into_iter().map(|change| Change { path: file.path.clone(), ..change }),
            );
        }
        Ok(swept)
    }
}
