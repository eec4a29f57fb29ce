//! The merges that a replay asks for: git's own, and where that finds a conflict, one of neighbours.

use bstr::ByteSlice;
use mflow_platform::git::Reader;
use mflow_protocol::{FileHistory, RepoPath, Result};
use mflow_text::{Content, merge_apart, merge_neighbours};

use crate::history::{Form, Load, State, Target};

pub fn history_of<'a>(files: &'a [FileHistory], path: &RepoPath) -> Option<&'a FileHistory> {
    files.binary_search_by(|file| file.path.cmp(path)).ok().map(|at| &files[at])
}

pub struct Merger<'a> {
    pub git: Option<&'a mut Reader>,
    pub files: &'a [FileHistory],
    pub load: Load<'a>,
}

impl Merger<'_> {
    pub fn merge(&mut self, path: &RepoPath, versions: [&Content; 3]) -> Result<Option<Content>> {
        self.merge_with_care(path, versions, || Ok(false))
    }

    /// `is_risky` is asked where git has a conflict, and says whether that should stand.
    pub fn merge_with_care(
        &mut self,
        path: &RepoPath,
        versions @ [base, ours, theirs]: [&Content; 3],
        is_risky: impl FnOnce() -> Result<bool>,
    ) -> Result<Option<Content>> {
        if ours == base || ours == theirs {
            return Ok(Some(theirs.clone()));
        } else if theirs == base {
            return Ok(Some(ours.clone()).filter(Content::exists));
        } else if let Some(merged) = merge_apart(base, ours, theirs) {
            return Ok(Some(merged));
        } else if let Some(git) = &mut self.git
            && let Some(merged) = git.merge(path, versions)?
        {
            return Ok(Some(merged));
        } else if is_risky()? {
            return Ok(None);
        }
        let changes = history_of(self.files, path).map_or(&[][..], |history| &history.changes);
        let ends = changes
            .last()
            .map(|it| it.after)
            .into_iter()
            .chain(changes.first().map(|it| it.before));
        Ok(merge_neighbours(base, ours, theirs, &ends.map(self.load).collect::<Result<Vec<_>>>()?))
    }
}

/// The files as they are on disk, or were at some point.
pub struct OnDisk<'a, F> {
    pub merger: Merger<'a>,
    pub start: F,
}

impl<F: Fn(&RepoPath) -> Result<State>> Target for OnDisk<'_, F> {
    fn start(&mut self, path: &RepoPath) -> Result<State> {
        (self.start)(path)
    }

    fn merge(
        &mut self,
        path: &RepoPath,
        base: &Content,
        ours: &Form,
        theirs: &Content,
    ) -> Result<Option<Form>> {
        let Form::Disk(ours) = ours else { return Ok(None) };
        let line_ends = |it: &Content| {
            it.text().map(|text| (text.find_iter("\r\n").count(), text.find_iter("\n").count()))
        };
        let styles = [base, ours, theirs].map(|it| line_ends(it).map(|(crlf, _)| crlf > 0));
        let is_mixed = styles.contains(&Some(true)) && styles.contains(&Some(false));
        let git = self.merger.git.as_mut().filter(|_| is_mixed && ours != base);
        let is_converted =
            git.map(|git| git.conversion(path)).transpose()?.is_some_and(|it| it.is_of_line_ends());
        // Where git converts line ends, a change of them is none. The file keeps those that it has.
        let merged = match line_ends(ours)
            .filter(|(crlf, all)| is_converted && (*crlf == 0 || crlf == all))
        {
            Some((crlf, _)) => {
                let merged = self
                    .merger
                    .merge(path, [&base.with_lf(), &ours.with_lf(), &theirs.with_lf()])?;
                merged.map(|merged| match merged.text().filter(|_| crlf > 0 && merged.exists()) {
                    Some(text) => Content::new(text.replace("\n", "\r\n")),
                    None => merged,
                })
            }
            None => self.merger.merge(path, [base, ours, theirs])?,
        };
        Ok(merged.map(Form::Disk))
    }
}
