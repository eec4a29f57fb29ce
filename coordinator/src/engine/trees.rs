//! Turns the places that requests name into worktrees, files and regions.

use mflow_protocol::{
    Ask, GitUse, Place, Region, RepoPath, Result, Root, Scope, Shape, SweepEffect,
};

use super::Engine;
use crate::host::Found;
use crate::store::File;
use crate::trees::{gate, resource};

impl Engine {
    /// The worktree's number. It is watched from its first mention.
    pub(super) fn tree(&mut self, root: &Root) -> u32 {
        if let Some(tree) = self.trees.watched(root) {
            return tree;
        }
        let tree = self.trees.number(root);
        if self.host.files().is_worktree(root) {
            self.trees.note_watched(root, tree);
            self.host.watch(root);
        }
        tree
    }

    pub(super) fn file(&mut self, place: &Place) -> File {
        File { tree: self.tree(&place.root), path: place.path.clone() }
    }

    pub(super) fn region(&mut self, place: &Place) -> Result<Region> {
        let label = match (place.shape, place.path.as_str()) {
            (Shape::Folder, "") => "./".to_owned(),
            (Shape::Folder, path) => format!("{path}/"),
            (_, path) => path.to_owned(),
        };
        Ok(Region { space: self.tree(&place.root), scope: place.scope()?, label })
    }

    /// Adds what a git command needs. Returns its worktree if a commit hook may hide changes there.
    pub(super) fn add_git_regions(&mut self, ask: &mut Ask, git: &GitUse) -> Option<u32> {
        let tree = self.tree(&git.root);
        let mut add =
            |region: Region| ask.regions.extend((!ask.regions.contains(&region)).then_some(region));
        add(resource(&format!("index/{tree}"), "the git index"));
        if git.makes_stash || git.takes_stash.is_some() {
            add(resource("stash", "the git stash"));
        }
        // Hooks such as lint-staged take unstaged changes out of the files while they run.
        let runs_hook = git.runs_hooks && self.host.files().has_pre_commit_hook(&git.root);
        if runs_hook || git.sweep.as_ref().is_some_and(|sweep| sweep.effect != SweepEffect::Commit)
        {
            let label = "the worktree, while a commit hook runs".to_owned();
            add(if runs_hook { Region { label, ..gate(tree) } } else { gate(tree) });
            ask.reads.push(Region {
                space: tree,
                scope: Scope::Folder(RepoPath::default().key()),
                label: "./".into(),
            });
        }
        runs_hook.then_some(tree)
    }

    pub(super) fn read(&mut self, file: &File) -> Found {
        self.host.files().read(self.trees.root(file.tree), &file.path)
    }

    pub(super) fn is_worktree(&mut self, tree: u32) -> bool {
        self.host.files().is_worktree(self.trees.root(tree))
    }
}
