//! Works out what a commit of the chosen changes would hold.

use std::collections::{BTreeMap, BTreeSet};

use mflow_platform::git::{Blob, Conversion, Reader, TreeEntry};
use mflow_protocol::{
    Change, ChangeKind, Error, Move, Receipt, RepoPath, Result, Reversal, Selected, Version,
    limits, text,
};
use mflow_text::Content;

use super::choice::{Choice, if_taken_by_git, in_the_way, numbers, paths_of};
use super::merging::Merger;
use crate::history::{
    Conflict, Form, Load, Purpose, Replay, State, Step, Target, Uncommitted, is_executable, names,
    steps, with_executable,
};

/// One file of the commit.
#[derive(Clone)]
pub struct Picked {
    pub path: RepoPath,
    pub old: Option<TreeEntry>,
    pub old_blob: Blob,
    pub blob: Blob,
    pub is_executable: bool,
    /// The commit has the file just as it is on disk.
    pub is_whole: bool,
    /// The versions that the commit goes beyond, in case one of them is staged.
    pub passed: Vec<Version>,
    /// The names that it has had, or has been given since.
    pub other_names: Vec<RepoPath>,
    /// For a file that the commit renames, its blob under the old name.
    pub moved_from: Option<Blob>,
    /// Its `object` is still to be filled in.
    pub receipt: Option<Receipt>,
}

impl Picked {
    /// For a file that has no chosen change.
    pub fn unchanged(path: &RepoPath, commit: Option<&str>, git: &mut Reader) -> Result<Self> {
        let old = git.file(commit, path)?;
        let (blob, is_executable) =
            (git.blob(old.as_ref())?, old.as_ref().is_some_and(TreeEntry::is_executable));
        Ok(Self {
            path: path.clone(),
            old,
            old_blob: blob.clone(),
            blob,
            is_executable,
            is_whole: true,
            passed: Vec::new(),
            other_names: Vec::new(),
            moved_from: None,
            receipt: None,
        })
    }

    pub fn is_changed(&self) -> bool {
        self.blob != self.old_blob
            || self.old.as_ref().is_some_and(|old| old.is_executable() != self.is_executable)
    }
}

pub struct Pick {
    /// Also those that stay as they are, but hold more changes than the commit before was known to.
    pub files: Vec<Picked>,
    pub notes: Vec<String>,
}

/// The files of the commit that is being built on.
struct OnCommit<'a> {
    merger: Merger<'a>,
    commit: Option<&'a str>,
    uncommitted: &'a BTreeMap<&'a RepoPath, Uncommitted<'a>>,
}

impl OnCommit<'_> {
    fn git(&mut self) -> &mut Reader {
        self.merger.git.as_deref_mut().expect("a commit is made in a repository")
    }

    fn old(&mut self, path: &RepoPath) -> Result<(Option<TreeEntry>, Blob)> {
        let commit = self.commit;
        let entry = self.git().file(commit, path)?;
        Ok((entry.clone(), self.git().blob(entry.as_ref())?))
    }

    fn stored_as(&mut self, path: &RepoPath, content: &Content) -> Result<Blob> {
        let old = self.old(path)?.1;
        match self.uncommitted.get(path).and_then(|it| it.base) == Some(content.version()) {
            true => Ok(old),
            false => self.git().to_blob(path, content, &old),
        }
    }

    fn blob_of(&mut self, path: &RepoPath, form: &Form) -> Result<Blob> {
        match form {
            Form::Disk(content) => self.stored_as(path, content),
            Form::Git(blob) => Ok(blob.clone()),
        }
    }
}

impl Target for OnCommit<'_> {
    fn start(&mut self, path: &RepoPath) -> Result<State> {
        let (entry, blob) = self.old(path)?;
        let form = match self.uncommitted.get(path).and_then(|it| it.base) {
            Some(base) => Form::Disk((self.merger.load)(base)?),
            None => Form::Git(blob),
        };
        Ok(State { form, mode: entry.map(|entry| with_executable(None, entry.is_executable())) })
    }

    fn merge(
        &mut self,
        path: &RepoPath,
        base: &Content,
        ours: &Form,
        theirs: &Content,
    ) -> Result<Option<Form>> {
        if *ours == Form::Disk(base.clone()) {
            return Ok(Some(Form::Disk(theirs.clone())));
        }
        let blobs =
            [self.stored_as(path, base)?, self.blob_of(path, ours)?, self.stored_as(path, theirs)?];
        // Git can't merge a pointer or a cipher, but the files that they stand for may well merge.
        let is_filtered =
            matches!(self.git().conversion(path)?, Conversion::Lfs | Conversion::Filter);
        let on_disk = match ours {
            Form::Disk(content) if is_filtered => Some(content.clone()),
            Form::Git(blob) if is_filtered => self.git().checkout_of(path, blob)?,
            _ => None,
        };
        let (file, load) = (self.uncommitted.get(path), self.merger.load);
        let is_risky = || file.map_or(Ok(false), |it| it.had_lines_added_by(base, theirs, load));
        let mut merge =
            |versions: [&Content; 3]| self.merger.merge_with_care(path, versions, is_risky);
        match (Blob::merge(blobs.each_ref(), &mut merge)?, on_disk) {
            (None, Some(ours)) => Ok(merge([base, &ours, theirs])?.map(Form::Disk)),
            (merged, _) => Ok(merged.map(Form::Git)),
        }
    }
}

pub struct Picker<'a> {
    pub choice: &'a Choice,
    pub selected: &'a Selected,
    pub commit: Option<&'a str>,
    /// Where the changes build on others' uncommitted work, takes the file as it is.
    pub together: bool,
    pub load: Load<'a>,
}

impl Picker<'_> {
    pub fn pick(&self, git: &mut Reader) -> Result<Pick> {
        let Self { choice, selected, commit, load, .. } = *self;
        let paths: Vec<_> = selected.files.iter().map(|history| history.path.clone()).collect();
        git.read_ahead(commit, &paths)?;
        let outside = self.outside_git(git)?;
        let inside = selected.files.iter().filter(|it| !outside.contains(&it.path));
        let mut files = inside
            .map(|it| Uncommitted::find(it, commit, git, load))
            .collect::<Result<Vec<_>>>()?;
        Uncommitted::follow_moves(&mut files, &selected.moves);
        Uncommitted::follow_renames(&mut files);
        let uncommitted: BTreeMap<_, _> =
            files.into_iter().map(|it| (&it.history.path, it)).collect();
        choice.check_decided(selected, uncommitted.values().flat_map(|it| &it.pending), load)?;
        self.check_arrivals(&uncommitted)?;

        let moved: BTreeSet<_> =
            selected.moves.iter().flat_map(|it| [&it.from.path, &it.to.path]).collect();
        let (mut taken, mut replayed, mut known) = (BTreeMap::new(), Vec::new(), Vec::new());
        for (path, file) in &uncommitted {
            let steps = steps(
                file,
                &selected.moves,
                |it| choice.takes(selected, it),
                Purpose::Commit,
                load,
            )?;
            if steps.is_empty() {
                continue;
            } else if file.base.is_none()
                && file.history.changes.len() == limits::TRACED_CHANGES
                && file.pending.first().is_some_and(|it| it.change.id == file.history.changes[0].id)
            {
                return Err(Error::refused(format!(
                    "{path} has over {} uncommitted changes, too many to part",
                    limits::TRACED_CHANGES
                ))
                .hint("nothing was committed; commit that file with git"));
            }
            let effect: Reversal = steps.iter().map(Step::effect).collect();
            let is_plain = !moved.contains(path) && steps.iter().all(|step| !step.whole.is_empty());
            let passed = file.versions_of(|it| choice.takes(selected, it));
            match file.left_by(&effect).filter(|_| is_plain) {
                Some(change) => known.push(change),
                None => replayed.extend(steps),
            }
            taken.insert(*path, (effect, passed));
        }
        replayed.sort_by_key(|step| step.change.id);

        let target = OnCommit {
            merger: Merger { git: Some(git), files: &selected.files, load },
            commit,
            uncommitted: &uncommitted,
        };
        let mut replay = Replay::new(target, &selected.moves, load);
        for conflict in replay.run(&replayed, false)? {
            if !self.together {
                return Err(self.entangled(&conflict, &uncommitted)?);
            }
            for file in
                self.names_of(&conflict.path).into_iter().filter_map(|path| uncommitted.get(path))
            {
                let effect = file.pending.iter().map(|it| it.effect()).collect();
                let passed = file.history.changes.iter().map(|it| it.after).collect();
                taken.insert(&file.history.path, (effect, passed));
                known.extend(file.history.changes.last());
            }
        }
        for change in known {
            let state = State { form: Form::Disk(load(change.after)?), mode: change.mode_after };
            replay.files.insert(change.path.clone(), state);
        }

        let trusts_modes = replay.target.git().settings()?.trusts_modes;
        let mut files = Vec::new();
        for (path, file) in &uncommitted {
            let Some((effect, mut passed)) =
                taken.get(path).cloned().or_else(|| moved.contains(path).then(Default::default))
            else {
                continue;
            };
            let (State { form, mode }, (old, old_blob)) =
                (replay.state(path)?, replay.target.old(path)?);
            let blob = replay.target.blob_of(path, &form)?;
            let Some(last) = file.history.changes.last() else { continue };
            let (through, except) = file.anchor_with(&effect);
            let onward =
                selected.moves.iter().find(|it| it.from.id == last.id && !blob.stored().exists());
            let (mut other_names, mut moved_from) = (Vec::new(), None);
            if moved.contains(path) {
                other_names
                    .extend(self.names_of(path).into_iter().filter(|it| it != path).cloned());
            }
            for name in other_names.iter().filter(|_| old.is_none()) {
                passed.extend(taken.get(name).into_iter().flat_map(|(_, passed)| passed));
                let (entry, blob) = replay.target.old(name)?;
                moved_from = moved_from.or(entry.map(|_| blob));
            }
            let is_file = blob.stored().exists() && !blob.stored().is_link();
            files.push(Picked {
                path: (*path).clone(),
                is_executable: is_file
                    && if trusts_modes {
                        is_executable(mode)
                    } else {
                        old.as_ref().is_some_and(TreeEntry::is_executable)
                    },
                is_whole: matches!(&form, Form::Disk(it) if it.version() == last.after)
                    || blob.stored().version() == last.after,
                receipt: Some(Receipt {
                    object: None,
                    at: last.id,
                    through,
                    except,
                    moved_to: onward.map(|it| (it.to.path.clone(), None)),
                }),
                old,
                old_blob,
                blob,
                passed,
                other_names,
                moved_from,
            });
        }
        Ok(Pick { files, notes: self.notes(&uncommitted, &outside) })
    }

    /// After a plain `mv`, `git commit -a` takes only the deletion. The new file then holds whatever
    /// was uncommitted under the old name, and that is not the mover's.
    fn check_arrivals(&self, uncommitted: &BTreeMap<&RepoPath, Uncommitted<'_>>) -> Result<()> {
        let takes = |change| self.choice.takes(self.selected, change);
        for Move { from, to } in self.selected.moves.iter().filter(|_| !self.together) {
            let both = uncommitted.get(&from.path).zip(uncommitted.get(&to.path));
            let Some((source, target)) = both else { continue };
            let is_gone = source.history.changes.last().is_some_and(|last| last.id == from.id);
            if !takes(to) || !target.is_pending(to.id) || !is_gone || source.is_pending(from.id) {
                continue;
            }
            let is_others = |it: &&Change| {
                let is_work = it.kind != ChangeKind::Git && !it.settled && it.reversal.is_empty();
                is_work
                    && it.id < from.id
                    && it.head == from.head
                    && !self.choice.takes(self.selected, it)
            };
            let others: Vec<_> = source.history.changes.iter().filter(is_others).cloned().collect();
            if !others.is_empty() && source.history.receipts.iter().all(|it| it.at < from.id) {
                return Err(Error::refused(format!(
                    "{} has uncommitted work by {} from when it was {}",
                    to.path,
                    names(&others),
                    from.path
                ))
                .hint("nothing was committed; take the file as it is with --together"));
            }
        }
        Ok(())
    }

    /// The selected files that git wouldn't add: ignored ones, and those of other repositories.
    fn outside_git(&self, git: &mut Reader) -> Result<BTreeSet<RepoPath>> {
        let (mut outside, mut new) = (BTreeSet::new(), Vec::new());
        for path in self.selected.files.iter().map(|history| &history.path) {
            if git.file(self.commit, path)?.is_some() {
                continue;
            }
            let (mut is_nested, mut is_behind_link) = (false, false);
            for folder in path.to_path().ancestors().skip(1).filter(|it| !it.as_os_str().is_empty())
            {
                let entry = self
                    .commit
                    .map(|commit| git.entry(commit, &RepoPath::from_relative(folder)?))
                    .transpose()?;
                let full = git.git.top().join(folder);
                is_nested |= full.join(".git").exists()
                    || entry.flatten().is_some_and(|it| it.is_submodule());
                is_behind_link |= full.is_symlink();
            }
            outside.extend(is_nested.then(|| path.clone()));
            new.extend((!is_nested && !is_behind_link).then(|| path.as_str().to_owned()));
        }
        outside.extend(git.git.ignored(&new)?);
        outside
            .extend(git.git.stand_ins(&new.iter().flat_map(|it| it.parse()).collect::<Vec<_>>())?);
        Ok(outside)
    }

    /// `path`, and every other name that its file has had.
    fn names_of<'a>(&'a self, path: &'a RepoPath) -> BTreeSet<&'a RepoPath> {
        let (mut names, mut open) = (BTreeSet::new(), vec![path]);
        while let Some(name) = open.pop() {
            if names.insert(name) {
                let pairs = self.selected.moves.iter().map(|it| [&it.from.path, &it.to.path]);
                open.extend(pairs.filter(|pair| pair.contains(&name)).flatten());
            }
        }
        names
    }

    fn entangled(
        &self,
        conflict: &Conflict,
        uncommitted: &BTreeMap<&RepoPath, Uncommitted<'_>>,
    ) -> Result<Error> {
        let Change { id, path, before, head, .. } = &conflict.step.change;
        let files =
            self.names_of(&conflict.path).into_iter().filter_map(|path| uncommitted.get(path));
        let others = files.flat_map(|file| &file.pending).map(|it| &it.change);
        let others =
            others.filter(|other| other.id < *id && !self.choice.takes(self.selected, other));
        let others = in_the_way(&conflict.step, others, self.load)?;
        let whole = "or take the file as it is with --together";
        Ok(match &others[..] {
            _ if (self.load)(*before)?.bytes().is_none() => Error::refused(format!(
                "the journal doesn't have what {path} held before change {id}"
            ))
            .hint("nothing was committed; take the file as it is with --together"),
            [] if head.is_some() && head.as_deref() != self.commit => Error::refused(format!(
                "change {id} to {path} was made on another commit, and conflicts with HEAD"
            ))
            .hint("nothing was committed; take the file as it is with --together"),
            [] => Error::refused(format!(
                "change {id} to {path} builds on lines that HEAD doesn't have, and \
                that are from before mflow saw the file or from another commit"
            ))
            .hint(format!("nothing was committed; commit those with git first, {whole}")),
            others => {
                let ids = numbers(others.iter().map(|it| it.id));
                let first = match others.iter().any(|it| it.worker().is_none()) {
                    true => "by its number",
                    false => "with --agent",
                };
                Error::refused(format!(
                    "change {id} to {path} builds on uncommitted work by {} ({ids})",
                    names(others)
                ))
                .hint(format!("nothing was committed; commit that work first, {first}, {whole}"))
            }
        })
    }

    fn notes(
        &self,
        uncommitted: &BTreeMap<&RepoPath, Uncommitted<'_>>,
        outside: &BTreeSet<RepoPath>,
    ) -> Vec<String> {
        let is_selected = |change: &&Change| self.selected.changes.contains(&change.id);
        let pending = uncommitted
            .values()
            .flat_map(|it| &it.pending)
            .map(|it| &it.change)
            .filter(is_selected);
        let left = pending.filter(|it| {
            it.is_unsure() && self.choice.unsure.is_some() && !self.choice.takes(self.selected, it)
        });
        let is_recent =
            |change: &&Change| change.head.as_deref() == self.commit && change.after.is_some();
        let last_changes = self
            .selected
            .files
            .iter()
            .filter(|it| outside.contains(&it.path))
            .filter_map(|it| it.changes.last());
        [
            paths_of(left).map(|files| format!("Left out: unsure changes to {files}.")),
            paths_of(&self.selected.unfinished)
                .map(|files| format!("Left out, since a command is still writing it: {files}.")),
            paths_of(last_changes.filter(is_recent)).map(|files| {
                format!("Left out, since git ignores it or another repository has it: {files}.")
            }),
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}

pub fn nothing_to_commit(selected: &Selected, notes: &[String]) -> Error {
    let message = match selected.agents.last() {
        Some(agent) => format!("{} has no uncommitted edits", text::one_line(agent.as_str())),
        None => "HEAD has these changes already, or they are undone".to_owned(),
    };
    let hint = if_taken_by_git(selected)
        .unwrap_or("`mflow log` shows who edited what; choose with --agent");
    Error::new(mflow_protocol::Code::Incomplete, [&[message], notes].concat().join("\n")).hint(hint)
}
