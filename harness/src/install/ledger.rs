//! The record of what mflow added to which file, so that it can be taken out exactly.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use mflow_client::record;
use mflow_platform::files::{
    create_private_folder, failed, remove_if_present, remove_temporaries, replace,
};
use mflow_platform::settings::read_settings;
use mflow_protocol::{Code, Result, Root};
use serde::{Deserialize, Serialize};

use super::document::Addition;
use crate::Harness;

const FILE: &str = "installed.json";

#[derive(Default, Serialize, Deserialize)]
pub struct Ledger {
    pub harnesses: BTreeSet<Harness>,
    files: Vec<Installation>,
    #[serde(skip)]
    folder: PathBuf,
    /// Held while it is open for changes.
    #[serde(skip)]
    _lock: Option<fs::File>,
}

#[derive(Serialize, Deserialize)]
struct Installation {
    path: Root,
    /// The text before mflow's additions; `None` if mflow made the file.
    original: Option<String>,
    /// The hash of the text as mflow left it.
    written: String,
    additions: Vec<Addition>,
    /// The state folders of the repositories that rely on it.
    users: BTreeSet<Root>,
}

fn hash(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_string()
}

impl Installation {
    /// What the file would hold without mflow, given that it holds `current`.
    fn without_additions(&self, current: Option<&str>) -> Result<Option<String>> {
        let Some(current) = current else { return Ok(None) };
        if hash(current) == self.written {
            return Ok(self.original.clone());
        }
        let text = self.additions.iter().try_fold(current.to_owned(), |text, addition| {
            addition.strip(&self.path.to_path(), &text)
        })?;
        let is_empty = text.chars().all(|c| c.is_whitespace() || matches!(c, '{' | '}'));
        Ok((!is_empty || self.original.is_some()).then_some(text))
    }
}

impl Ledger {
    pub fn exists(folder: &Path) -> bool {
        folder.join(FILE).exists()
    }

    pub fn load(folder: &Path) -> Result<Self> {
        let ledger =
            record::read::<Self>(&folder.join(FILE), "delete it, then run `mflow activate`")?;
        Ok(Self { folder: folder.to_owned(), ..ledger.unwrap_or_default() })
    }

    /// For changes, which other processes then wait for.
    pub fn open(folder: &Path) -> Result<Self> {
        // The record holds copies of settings files, which may hold keys.
        let made = create_private_folder(folder);
        let lock = made
            .and_then(|()| fs::File::create(folder.join("installed.lock")))
            .and_then(|file| file.lock().map(|()| file));
        let lock = lock.map_err(|error| failed(Code::Config, "write in", folder, &error))?;
        Ok(Self { _lock: Some(lock), ..Self::load(folder)? })
    }

    pub fn save(&self) -> Result<()> {
        let text = record::to_text(self);
        put(
            &self.folder.join(FILE),
            (!self.files.is_empty() || !self.harnesses.is_empty()).then_some(text.as_str()),
        )
    }

    /// The files that mflow made.
    pub fn made(&self) -> impl Iterator<Item = PathBuf> {
        self.files.iter().filter(|entry| entry.original.is_none()).map(|entry| entry.path.to_path())
    }

    /// Those of a removed worktree would otherwise stay on record for ever.
    pub fn forget_deleted(&mut self) {
        self.files.retain(|entry| entry.original.is_some() || entry.path.to_path().exists());
    }

    /// Says whether the file changed. It is recorded first, so a crash leaves nothing unaccounted for.
    pub fn apply(&mut self, path: &Path, addition: &Addition, user: &Path) -> Result<bool> {
        let current = read_settings(path)?;
        let text = addition.add(path, current.as_deref())?;
        let key = Root::new(path);
        let is_settled = |entry: &Installation| {
            entry.path == key
                && entry.written == hash(&text)
                && entry.additions.contains(addition)
                && entry.users.contains(&Root::new(user))
        };
        if current.as_ref() == Some(&text) && self.files.iter().any(is_settled) {
            return Ok(false);
        }
        let mut entry = match self.files.iter().position(|entry| entry.path == key) {
            Some(index) => self.files.remove(index),
            None => {
                // A copied or moved repository has mflow's additions, but no record of them.
                let stripped = current
                    .as_ref()
                    .filter(|current| **current == text)
                    .map(|current| addition.strip(path, current))
                    .transpose()?;
                Installation {
                    path: key,
                    original: stripped.or(current.clone()),
                    written: hash(current.as_deref().unwrap_or_default()),
                    additions: Vec::new(),
                    users: BTreeSet::new(),
                }
            }
        };
        entry.original = entry.without_additions(current.as_deref())?;
        entry.written = hash(&text);
        entry
            .additions
            .retain(|other| std::mem::discriminant(other) != std::mem::discriminant(addition));
        entry.additions.push(addition.clone());
        entry.users.insert(Root::new(user));
        self.files.push(entry);
        self.save()?;
        let is_changed = current.as_ref() != Some(&text);
        if is_changed { put(path, Some(&text)).map(|()| true) } else { Ok(false) }
    }

    /// Restores the files that only `user` relies on, and returns them.
    pub fn withdraw(mut self, user: &Path) -> Result<Vec<PathBuf>> {
        let is_own = self.folder == user;
        let mut restored = Vec::new();
        for entry in &mut self.files {
            entry.users.retain(|other| {
                !is_own && *other != Root::new(user) && Self::exists(&other.to_path())
            });
            if entry.users.is_empty() {
                let (path, current) = (entry.path.to_path(), read_settings(&entry.path.to_path())?);
                let text = entry.without_additions(current.as_deref())?;
                restored.extend((text != current).then_some((path, text)));
            }
        }
        for (path, text) in &restored {
            put(path, text.as_deref())?;
            // Only a folder that this leaves empty can be removed: `.opencode/plugins`, then `.opencode`.
            let folders =
                path.ancestors().skip(1).take(2).take_while(|folder| {
                    is_settings_folder(folder) && !folder.ends_with(".git/hooks")
                });
            let _ = folders.into_iter().try_for_each(fs::remove_dir);
        }
        self.files.retain(|entry| !entry.users.is_empty());
        self.harnesses.clear();
        self.save()?;
        Ok(restored.into_iter().map(|(path, _)| path).collect())
    }
}

fn is_settings_folder(folder: &Path) -> bool {
    let name = folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    matches!(name, "plugins" | "hooks" | ".github")
        || name.strip_prefix('.').is_some_and(|name| name.parse::<Harness>().is_ok())
}

fn put(path: &Path, text: Option<&str>) -> Result<()> {
    path.parent().into_iter().for_each(remove_temporaries);
    text.map_or_else(
        || remove_if_present(path),
        |text| replace(path, text.as_bytes(), text.starts_with("#!").then_some(0o755)),
    )
    .map_err(|error| failed(Code::Config, "write", path, &error))
}
