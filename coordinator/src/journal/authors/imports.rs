//! Recognises what an agent's git brings in from a commit and leaves uncommitted, as
//! `git checkout BRANCH -- FILE` does. That is the agent's change, like a copy.

use mflow_platform::git::Reader;
use mflow_protocol::{FileHistory, GitUse, Import, RepoPath, Result, Scope};
use mflow_text::{Content, merge};

use super::Inquiry;
use super::carried::comeback;
use crate::calls::{CallKey, Suspects};
use crate::host::Revision;
use crate::journal::Transition;
use crate::store::File;

/// Whether the change is what the command's imports make of the file, or the first few of them.
fn explains(
    git: &mut Reader,
    command: &GitUse,
    path: &RepoPath,
    step: &Transition,
) -> Result<bool> {
    let mut expected = step.before.clone();
    for import in &command.imports {
        let (from, to) = match import {
            Import::Files(revision) => (None, revision),
            Import::Difference { from, to } => (Some(from.clone()), to),
            Import::Branch(tip) => {
                (Some(git.git.word(["merge-base", "--end-of-options", "HEAD", tip], &[])?), tip)
            }
        };
        let Some(theirs) = file_in(git, to, path)? else { return Ok(false) };
        expected = match from {
            None => theirs,
            Some(from) => match file_in(git, &from, path)? {
                Some(base) => merge(&base, &expected, &theirs).content,
                None => return Ok(false),
            },
        };
        if expected == step.after && expected != step.before {
            return Ok(true);
        }
    }
    Ok(false)
}

/// `None` if `revision` names no commit.
fn file_in(git: &mut Reader, revision: &str, path: &RepoPath) -> Result<Option<Content>> {
    // A line break would end the request to git early.
    if revision.contains(char::is_control) {
        return Ok(None);
    }
    let commit = git.resolve(&format!("{revision}^{{commit}}"))?;
    commit.map(|commit| Ok(git.committed(Some(&commit), path)?.content)).transpose()
}

fn covers(command: &GitUse, path: &RepoPath) -> bool {
    let file = Scope::File(path.key());
    command.sweep.as_ref().is_none_or(|sweep| {
        sweep.places.iter().any(|place| place.scope().is_ok_and(|scope| scope.overlaps(&file)))
    })
}

impl Inquiry<'_, '_> {
    /// The one running command that brings in just this change. A return to HEAD's version, or of
    /// work that git had put aside, is nobody's edit.
    pub(super) fn importer_of(
        &mut self,
        file: &File,
        step: &Transition,
        suspects: &Suspects,
        history: &FileHistory,
    ) -> Result<Option<CallKey>> {
        let Some(key) = self.only_importer(file, step, suspects)? else { return Ok(None) };
        let committed = self.sources.committed(file, Revision::HEAD)?;
        let is_comeback =
            comeback(self.sources, history, step)?.is_some_and(|it| !it.reversal.undoes.is_empty());
        Ok((committed != step.after && !is_comeback).then_some(key))
    }

    fn only_importer(
        &mut self,
        file: &File,
        step: &Transition,
        suspects: &Suspects,
    ) -> Result<Option<CallKey>> {
        let (root, mut importers) = (self.sources.roots.of(file.tree), Vec::new());
        for key in &suspects.always {
            let commands =
                self.case.writers.commands.get(key).into_iter().flat_map(|it| &it.importing);
            for command in commands.filter(|it| it.root == *root && covers(it, &file.path)) {
                // Where git can't be asked, the change is unsure.
                let Some(git) = self.sources.git(file.tree)? else { return Ok(None) };
                if explains(git, command, &file.path, step) == Ok(true) {
                    importers.push(key.clone());
                }
            }
        }
        importers.dedup();
        Ok(importers.pop().filter(|_| importers.is_empty()))
    }
}
