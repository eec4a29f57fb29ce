//! Worktrees, and the spaces of the lease table that belong to them.

use std::collections::BTreeMap;
use std::sync::Arc;

use mflow_protocol::{Ask, Region, RepoPath, Result, Root, Scope};

use crate::store::{File, Saved, Store};

/// The space of what is leased but is not a file, like the stash.
const REPOSITORY: u32 = 0;
pub const MAIN: u32 = 1;

/// Each worktree's folder, by its number. A worker gets a copy.
#[derive(Clone)]
pub struct Roots(Arc<BTreeMap<u32, Root>>);

impl Roots {
    pub fn of(&self, tree: u32) -> &Root {
        self.0.get(&tree).unwrap_or_else(|| &self.0[&MAIN])
    }

    pub fn number(&self, root: &Root) -> Option<u32> {
        self.0.iter().find(|(_, known)| *known == root).map(|(tree, _)| *tree)
    }

    pub fn all(&self) -> impl Iterator<Item = u32> {
        self.0.keys().copied()
    }
}

pub struct Trees {
    linked: Saved<u32, Root>,
    roots: Roots,
    watched: BTreeMap<Root, u32>,
}

impl Trees {
    pub fn load(store: &Store, main: Root) -> Result<Self> {
        let linked = Saved::<u32, Root>::load(store, "tree")?;
        let mut roots = linked.clone();
        roots.insert(MAIN, main);
        Ok(Self { linked, roots: Roots(roots.into()), watched: BTreeMap::new() })
    }

    pub fn save(&mut self, store: &Store) -> Result<()> {
        self.linked.save(store)
    }

    pub fn roots(&self) -> &Roots {
        &self.roots
    }

    pub fn root(&self, tree: u32) -> &Root {
        self.roots.of(tree)
    }

    pub fn has_linked(&self) -> bool {
        !self.linked.is_empty()
    }

    pub fn watched(&self, root: &Root) -> Option<u32> {
        self.watched.get(root).copied()
    }

    pub fn note_watched(&mut self, root: &Root, tree: u32) {
        self.watched.insert(root.clone(), tree);
    }

    pub fn note_unwatched(&mut self, root: &Root) {
        self.watched.remove(root);
    }

    /// Its number may then go to another.
    pub fn forget(&mut self, tree: u32) {
        if let Some(root) = self.linked.remove(&tree) {
            self.watched.remove(&root);
            Arc::make_mut(&mut self.roots.0).remove(&tree);
        }
    }

    /// A worktree gets its number at its first mention.
    pub fn number(&mut self, root: &Root) -> u32 {
        self.roots.number(root).unwrap_or_else(|| {
            let tree = self.roots.all().max().unwrap_or(MAIN) + 1;
            self.linked.insert(tree, root.clone());
            Arc::make_mut(&mut self.roots.0).insert(tree, root.clone());
            tree
        })
    }
}

/// A region that stands for something other than a file. `name` must be a valid path.
pub fn resource(name: &str, label: impl Into<String>) -> Region {
    let key = name.parse::<RepoPath>().expect("resources have plain names").key();
    Region { space: REPOSITORY, scope: Scope::File(key), label: label.into() }
}

pub fn is_resource(region: &Region) -> bool {
    region.space == REPOSITORY
}

/// The files and folders among what `ask` is for.
pub fn files_of(ask: &Ask) -> Vec<RepoPath> {
    let regions = if ask.regions.is_empty() { &ask.reads } else { &ask.regions };
    let files = regions.iter().filter(|region| !is_resource(region));
    files.filter_map(|region| region.label.trim_end_matches('/').parse().ok()).collect()
}

pub fn file_region(file: &File) -> Region {
    Region {
        space: file.tree,
        scope: Scope::File(file.path.key()),
        label: file.path.as_str().to_owned(),
    }
}

/// Every call in a worktree waits behind this, and git holds it while the files are not the real ones.
pub fn gate(tree: u32) -> Region {
    resource(&format!("gate/{tree}"), "the worktree")
}

/// Held from a before-hook until its command identifies itself. Two agents about to run the same
/// words take turns, since their processes could not be told apart.
pub fn announcement(words: &[String]) -> Region {
    resource(
        &format!("command/{}", blake3::hash(words.join("\0").as_bytes())),
        format!("`mflow {}`", words.join(" ")),
    )
}
