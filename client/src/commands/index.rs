//! Puts a commit's files into git's objects and indexes.

use std::collections::HashMap;

use std::time::Duration;

use mflow_platform::git::{Git, Marks, Reader, TreeEntry, listing, quoted};
use mflow_protocol::{Error, RepoPath, Result, text};
use mflow_text::{Content, merge};

use super::pick::Picked;

/// A file's new entry, or its removal.
pub type Update = (RepoPath, Option<TreeEntry>);

/// Writes the files' blobs, and returns their entries.
pub fn store(git: &Git, files: &[&Picked]) -> Result<Vec<Update>> {
    let contents = files.iter().map(|file| file.blob.stored()).filter(|it| it.exists());
    let mut objects = git.write_blobs(contents.filter_map(Content::bytes))?.into_iter();
    let mut updates = Vec::new();
    for file in files {
        let content = file.blob.stored();
        let object = match (content.exists(), content.bytes(), &file.old) {
            (false, ..) => None,
            (_, Some(_), _) => objects.next(),
            (_, None, Some(old)) if file.blob == file.old_blob => Some(old.object.clone()),
            (_, None, _) => Some(store_from_disk(git, &file.path, content)?),
        };
        let mode = match (content.is_link(), file.is_executable) {
            (true, _) => "120000",
            (_, true) => "100755",
            _ => "100644",
        };
        let path = file.path.clone();
        updates.push((
            path.clone(),
            object.map(|object| TreeEntry { mode: mode.into(), object, path }),
        ));
    }
    Ok(updates)
}

/// For a version whose bytes the journal doesn't have. The file must still be that version.
fn store_from_disk(git: &Git, path: &RepoPath, content: &Content) -> Result<String> {
    let hash = || {
        let file = std::fs::File::open(git.top().join(path.to_path())).ok()?;
        Some(blake3::Hasher::new().update_reader(file).ok()?.finalize())
    };
    let store =
        || git.word(["hash-object", "-w", "--stdin-paths"], quoted(&path.to_path()).as_bytes());
    let object = (hash() == content.version()).then(store).transpose()?;
    object.filter(|_| hash() == content.version()).ok_or_else(|| {
        Error::refused(format!(
            "{path} has changed since, and the journal doesn't have the chosen version of it"
        ))
        .hint("nothing was committed; leave it out with --path, and commit it with git")
    })
}

pub fn set_entries(git: &Git, updates: &[Update], id_length: usize) -> Result<()> {
    let mut input = Vec::new();
    for (path, entry) in updates {
        let fields = match entry {
            Some(entry) => format!("{} {}", entry.mode, entry.object),
            None => format!("0 {}", "0".repeat(id_length)),
        };
        input.extend([fields.as_bytes(), b"\t", &text::decode(path.as_str()), b"\0"].concat());
    }
    patiently(|| git.feed(["update-index", "-z", "--index-info"], &input))
}

/// An editor's `git status` takes the index's lock for a moment, and git doesn't wait for it.
fn patiently(change: impl Fn() -> Result<Vec<u8>>) -> Result<()> {
    const LOCK_RETRIES: usize = 50;
    for _ in 0..LOCK_RETRIES {
        match change() {
            Err(error) if error.message.contains("index.lock") => {
                std::thread::sleep(Duration::from_millis(20))
            }
            done => return done.map(drop),
        }
    }
    change().map(drop)
}

/// The real index, as it was before a commit.
pub struct Staged {
    entries: HashMap<RepoPath, (TreeEntry, Marks)>,
    id_length: usize,
}

impl Staged {
    pub fn read(git: &Git, id_length: usize) -> Result<Self> {
        Ok(Self {
            entries: git.index()?.into_iter().map(|it| (it.0.path.clone(), it)).collect(),
            id_length,
        })
    }

    fn entry(&self, path: &RepoPath) -> Option<&TreeEntry> {
        self.entries.get(path).map(|(entry, _)| entry)
    }

    /// A new entry would tell git that the conflict is resolved.
    pub fn check_merged(&self, paths: &[RepoPath]) -> Result<()> {
        let is_unmerged =
            |path: &&RepoPath| self.entries.get(path).is_some_and(|it| it.1.is_unmerged);
        match paths.iter().filter(is_unmerged).collect::<Vec<_>>() {
            unmerged if unmerged.is_empty() => Ok(()),
            unmerged => Err(Error::refused(format!(
                "git has a conflict in {}",
                text::some_of(unmerged)
            ))
            .hint("nothing was committed; resolve it, and tell git so with `git reset -- FILE`")),
        }
    }

    /// Adds the committed changes, on top of whatever others have staged. Returns the paths that it set.
    pub fn carry_over(
        &self,
        git: &Git,
        reader: &mut Reader,
        files: &[(&Picked, Option<TreeEntry>)],
    ) -> Result<Vec<RepoPath>> {
        let mut updates = Vec::new();
        for (file, new) in files {
            let staged = self.entry(&file.path);
            if staged == new.as_ref()
                || self.entries.get(&file.path).is_some_and(|it| it.1.is_unmerged)
            {
                continue;
            } else if staged == file.old.as_ref()
                || (staged.is_none() && file.passed.contains(&None))
            {
                updates.push((file.path.clone(), new.clone()));
                continue;
            }
            // Someone may have staged a move of the file, which the commit doesn't have.
            let is_staged_move = |name: &&RepoPath| {
                file.old.is_some()
                    && new.is_some()
                    && files.iter().all(|(it, new)| it.path != **name || it.old == *new)
            };
            let moved =
                || file.other_names.iter().filter(is_staged_move).find_map(|it| self.entry(it));
            let Some(theirs) = staged.or_else(moved) else { continue };
            let blob = reader.blob(Some(theirs))?;
            let is_placeholder = file.old.is_none()
                && new.is_some()
                && blob.stored().bytes().is_some_and(<[u8]>::is_empty);
            let checkout = reader.checked_out(Some(theirs.clone()), &theirs.path)?.content;
            let is_passed =
                [blob.stored(), &checkout].iter().any(|it| file.passed.contains(&it.version()));
            let object = match new {
                _ if is_placeholder || is_passed => new.as_ref().map(|new| new.object.clone()),
                Some(new) if Some(new) != file.old.as_ref() => {
                    let base = file.moved_from.as_ref().unwrap_or(&file.old_blob);
                    let merged =
                        merge(base.stored(), blob.stored(), reader.blob(Some(new))?.stored())
                            .content;
                    let store = |bytes| git.word(["hash-object", "-w", "--stdin"], bytes);
                    Some(merged.bytes().map_or(Ok(theirs.object.clone()), store)?)
                }
                _ => continue,
            };
            let entry = new.as_ref().zip(object).map(|(new, object)| {
                let keeps_mode = match theirs.is_link() == new.is_link() {
                    true => file.old.as_ref().is_some_and(|old| old.mode == new.mode),
                    false => object != new.object,
                };
                TreeEntry { object, ..if keeps_mode { theirs } else { new }.clone() }
            });
            updates.push((theirs.path.clone(), entry));
        }
        self.set(git, &updates).map(|()| updates.into_iter().map(|(path, _)| path).collect())
    }

    pub fn put_back<'a>(&self, git: &Git, paths: impl Iterator<Item = &'a RepoPath>) -> Result<()> {
        self.set(
            git,
            &paths.map(|path| (path.clone(), self.entry(path).cloned())).collect::<Vec<_>>(),
        )
    }

    /// A new entry has lost the old one's marks, so they are set again.
    fn set(&self, git: &Git, updates: &[Update]) -> Result<()> {
        set_entries(git, updates, self.id_length)?;
        let kept = updates.iter().filter(|(_, entry)| entry.is_some());
        let marked = kept.filter_map(|(path, _)| Some((path, self.entries.get(path)?.1)));
        let with =
            |has: fn(Marks) -> bool| listing(marked.clone().filter(|it| has(it.1)).map(|it| it.0));
        for (flag, paths) in [
            ("--skip-worktree", with(|it| it.skips_worktree)),
            ("--assume-unchanged", with(|it| it.is_assumed_unchanged)),
        ] {
            if !paths.is_empty() {
                patiently(|| git.feed(["update-index", flag, "-z", "--stdin"], &paths))?;
            }
        }
        Ok(())
    }
}
