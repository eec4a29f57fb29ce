//! Which of the commands that were running could have made a change.

use std::collections::BTreeSet;

use mflow_protocol::{AgentId, Condition, RepoPath, Result, Way, Writing};
use mflow_text::Content;

use super::Inquiry;
use super::ways::{self, Fit};
use crate::calls::{CallKey, Command, Landing, Suspects};
use crate::journal::Transition;
use crate::store::{File, Filter};

/// Whether the command has an output left to account for this change. One more would be someone else's.
pub fn may_guess(command: &Command, file: &File, step: &Transition) -> bool {
    let outputs = command.writes_to(file).filter_map(|it| match it.way {
        Way::Outputs { streams, .. } => Some(streams),
        _ => None,
    });
    let outputs: Vec<_> = outputs.collect();
    let is_just_opened = step.before.bytes().is_some_and(<[u8]>::is_empty);
    command.condition != Condition::Unknown
        && (command.guesses().count() < outputs.len()
            || is_just_opened
            || (outputs.contains(&true) && ways::continues(&step.before, &step.after)))
}

impl Inquiry<'_, '_> {
    pub(super) fn commands_that_fit(
        &mut self,
        file: &File,
        step: &Transition,
        suspects: &Suspects,
    ) -> Result<Vec<(CallKey, Fit)>> {
        let mut fitting = Vec::new();
        for key in &suspects.always {
            let writes: Vec<_> = self
                .case
                .writers
                .commands
                .get(key)
                .iter()
                .flat_map(|it| it.writes_to(file))
                .cloned()
                .collect();
            let mut ways = Vec::new();
            for Writing { place, way, .. } in writes {
                let source = match &way {
                    // What others added while the call sat at a prompt must not count as seen by it.
                    Way::Copies(source) if self.is_overtaken(key, source)? => None,
                    Way::Copies(source) => self.copied(source, &place, file, &step.after)?,
                    _ => None,
                };
                ways.extend(way.located(|_| source));
            }
            fitting.extend(ways::fit(&file.path, &ways, step).map(|fit| (key.clone(), fit)));
        }
        Ok(fitting)
    }

    /// Whether someone else has changed `file` since the call was checked.
    fn is_overtaken(&self, key: &CallKey, file: &File) -> Result<bool> {
        let Some(open) = self.case.writers.calls.get(key) else { return Ok(false) };
        let changes = self.sources.store.changes(&Filter::applied(file, open.checked_at))?;
        Ok(changes.iter().any(|it| it.after.is_some() && it.agent.as_ref() != Some(&key.agent)))
    }

    /// What `file` would hold if `source` had been copied or moved to `target`, which it lies in.
    fn copied(
        &mut self,
        source: &File,
        target: &File,
        file: &File,
        found: &Content,
    ) -> Result<Option<Content>> {
        let rest = &file.path.as_str()[target.path.as_str().len()..];
        let path = format!("{}/{}", source.path.as_str(), rest.trim_start_matches('/'));
        let Ok(path) = path.trim_matches('/').parse::<RepoPath>() else { return Ok(None) };
        let source = File { tree: source.tree, path };
        let last = self.sources.store.latest_change(&source)?;
        let mut versions = vec![self.sources.read(&source)?.content];
        match self.sources.store.head(&source)? {
            Some(head) => versions.push(self.sources.content(head.version)?),
            None => versions.push(self.sources.original(&source)?.content),
        }
        if let Some(change) = last {
            versions.push(self.sources.content(change.before)?);
        }
        versions.retain(Content::exists);
        Ok(versions.iter().find(|it| *it == found).or(versions.first()).cloned())
    }

    /// Each with its agent, and its id where that is known.
    pub(super) fn calls_that_could_write(
        &self,
        file: &File,
        suspects: &Suspects,
    ) -> Vec<(AgentId, Option<String>)> {
        let commands = suspects.ever.iter().filter(|key| {
            self.case.writers.commands.get(key).is_some_and(|it| it.could_write(file))
        });
        let tools = self.case.writers.calls.iter().filter(|(_, open)| {
            !open.refused
                && open
                    .writes()
                    .any(|target| target.file == *file && target.landing == Landing::NotSeen)
        });
        let keys: BTreeSet<_> = commands.chain(tools.map(|(key, _)| key)).collect();

        let keys = keys.into_iter().map(|key| (key.agent.clone(), Some(key.id.clone())));
        keys.chain(self.case.in_shell.iter().map(|id| (id.clone(), None))).collect()
    }

    /// Whether a change to the file still counts as the command's only because its output could be anything.
    pub(super) fn has_known_guesses(&self, key: &CallKey) -> Result<bool> {
        for id in self.case.writers.commands[key].guesses() {
            if self.sources.store.change(id)?.is_some_and(|it| !it.change.is_unsure()) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
