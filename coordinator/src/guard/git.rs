//! Keeps one agent's git commands away from another's uncommitted work.

use std::collections::BTreeSet;

use mflow_platform::git::Uncommitted;
use mflow_protocol::{
    AgentId, Authors, Change, ChangeId, EditFacts, GitUse, Objection, Place, RepoPath, Result,
    Scope, Sweep, limits,
};
use mflow_text::Content;

use crate::calls::GitState;
use crate::host::Revision;
use crate::sources::Sources;
use crate::store::{File, Filter};

pub const LATEST_STASH: &str = "stash@{0}";

/// The git commands of one call.
pub struct Attempt {
    pub agent: AgentId,
    /// Each with its worktree.
    pub commands: Vec<(u32, GitUse)>,
    /// The other live agents.
    pub others: Vec<AgentId>,
    /// Their stashes' objects.
    pub stashes: Vec<(String, AgentId)>,
}

pub struct Refusal {
    pub objection: Objection,
    pub event: EditFacts,
}

impl Attempt {
    /// With the refusal, if one of the commands would take another live agent's work.
    pub fn check(&self, sources: &mut Sources<'_>) -> Result<(GitState, Option<Refusal>)> {
        let (agent, mut state) = (&self.agent, GitState::default());
        for (tree, git) in &self.commands {
            state.trees.push(*tree);
            let command = git.name.clone();
            let (objection, paths, others) = if let Some(owner) =
                self.foreign_stash(sources, *tree, git, &state)?
            {
                (Objection::ForeignStash { command, owner: owner.clone() }, Vec::new(), vec![owner])
            } else if let Some(sweep) = &git.sweep
                && let swept @ [_, ..] = &self.swept(sources, *tree, sweep)?[..]
            {
                let paths: BTreeSet<_> = swept.iter().map(|it| it.path.clone()).collect();
                let (others, effect, agent) = (Authors::of(swept), sweep.effect, agent.clone());
                let (names, known) =
                    (paths.iter().map(|it| it.as_str().to_owned()).collect(), others.known());
                (Objection::Sweep { command, effect, agent, others, paths }, names, known)
            } else {
                if git.makes_stash && state.stash_before.is_none() {
                    state.stash_before =
                        Some(sources.resolve_object(*tree, LATEST_STASH)?.unwrap_or_default());
                }
                continue;
            };
            let reason = Some(format!("`{}` would take another agent's work", git.name));
            let event = EditFacts {
                agent: Some(agent.clone()),
                paths,
                others,
                reason,
                ..EditFacts::default()
            };
            return Ok((state, Some(Refusal { objection, event })));
        }
        Ok((state, None))
    }

    fn foreign_stash(
        &self,
        sources: &mut Sources<'_>,
        tree: u32,
        git: &GitUse,
        state: &GitState,
    ) -> Result<Option<AgentId>> {
        let Some(name) = git.takes_stash.as_deref().filter(|_| !self.stashes.is_empty()) else {
            return Ok(None);
        };
        let (files, root) = sources.repository(tree)?;
        // `git stash && … && git stash pop` takes its own stash, unless there was nothing to save.
        if state.stash_before.is_some()
            && name == LATEST_STASH
            && files.uncommitted(root, None).iter().any(|file| !file.untracked)
        {
            return Ok(None);
        }
        let taken: Vec<_> = match name {
            "*" => (0..)
                .map_while(|index| files.resolve_object(root, &format!("stash@{{{index}}}")))
                .collect(),
            name => files.resolve_object(root, name).into_iter().collect(),
        };
        Ok(self
            .stashes
            .iter()
            .find(|(object, _)| taken.contains(object))
            .map(|(_, owner)| owner.clone()))
    }

    /// Other live agents' uncommitted changes in the way of `sweep`; enough to name, not all.
    fn swept(&self, sources: &mut Sources<'_>, tree: u32, sweep: &Sweep) -> Result<Vec<Change>> {
        const ENOUGH_FILES: usize = 6;
        let mut others = BTreeSet::new();
        for live in &self.others {
            others.extend(
                sources
                    .store
                    .family(live.clone())?
                    .into_iter()
                    .filter(|other| !self.agent.covers(other)),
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
        let mut touched = with_new_names(sources, tree, sources.store.changed_paths(&filter)?)?;
        touched.retain(|path| sweep.staged || is_named(path));
        if touched.is_empty() {
            return Ok(Vec::new());
        }

        let (repository, root) = sources.repository(tree)?;
        let (mut swept, mut files) = (Vec::new(), 0);
        for Uncommitted { path, staged, untracked } in repository.uncommitted(root, Some(&touched))
        {
            let takes_all =
                is_named(&path) && if untracked { sweep.untracked } else { sweep.tracked };
            if !(takes_all || (sweep.staged && staged)) || files == ENOUGH_FILES {
                continue;
            }
            let file = File { tree, path };
            let current =
                sources.content(sources.store.head(&file)?.and_then(|head| head.version))?;
            let mut changes = sources.uncommitted_changes(&file)?;
            changes.retain(|change| change.worker().is_some_and(|worker| others.contains(worker)));
            let index =
                (!takes_all).then(|| sources.committed(&file, Revision::Staged)).transpose()?;
            if let Some(index) = index.filter(|it| *it != current) {
                let committed = sources.committed(&file, Revision::HEAD)?;
                let [staged, old] = [&index, &committed].map(Content::line_set);
                let authors =
                    sources.line_authors(&file, ChangeId(0), limits::CHANGES_CHECKED_FOR_LOSS)?;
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

/// Adds the names that these files have been moved to.
fn with_new_names(
    sources: &Sources<'_>,
    tree: u32,
    mut paths: Vec<RepoPath>,
) -> Result<Vec<RepoPath>> {
    let mut next = 0;
    while let Some(path) = paths.get(next).cloned() {
        if let Some(deletion) = sources
            .store
            .latest_change(&File { tree, path })?
            .filter(|change| change.after.is_none())
        {
            let moved = sources.store.move_of(tree, &deletion)?.map(|moved| moved.to.path);
            paths.extend(moved.filter(|path| !paths.contains(path)));
        }
        next += 1;
    }
    Ok(paths)
}
