//! Worktrees, and the spaces of the lease table that belong to them.

use std::collections::BTreeMap;

use mflow_protocol::{Place, Region, RepoPath, Result, Root, Scope, Shape};

use super::{Engine, Found};
use crate::store::{File, Saved, Store};

/// The space of what is leased but is not a file, like the stash.
const REPOSITORY: u32 = 0;
pub const MAIN: u32 = 1;

pub struct Trees {
    main: Root,
    linked: Saved<u32, Root>,
    watched: BTreeMap<Root, u32>,
}

impl Trees {
    pub fn load(store: &Store, main: Root) -> Result<Self> {
        Ok(Self { main, linked: Saved::load(store, "tree")?, watched: BTreeMap::new() })
    }

    pub fn save(&mut self, store: &Store) -> Result<()> {
        self.linked.save(store)
    }

    pub fn root(&self, tree: u32) -> &Root {
        self.linked.get(&tree).unwrap_or(&self.main)
    }

    pub fn has_linked(&self) -> bool {
        !self.linked.is_empty()
    }

    pub fn all(&self) -> impl Iterator<Item = u32> {
        self.linked.keys().copied().chain([MAIN])
    }

    pub fn in_use(&self) -> impl Iterator<Item = u32> {
        self.watched.values().copied()
    }

    fn number(&mut self, root: &Root) -> u32 {
        if *root == self.main {
            return MAIN;
        }
        if let Some((tree, _)) = self.linked.iter().find(|(_, known)| *known == root) {
            return *tree;
        }
        let tree = self.linked.keys().next_back().unwrap_or(&MAIN) + 1;
        self.linked.insert(tree, root.clone());
        tree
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

pub fn file_region(file: &File) -> Region {
    Region {
        space: file.tree,
        scope: Scope::File(file.path.key()),
        label: file.path.as_str().to_owned(),
    }
}

impl Engine {
    /// The worktree's number. It is watched from its first mention.
    pub(super) fn tree(&mut self, root: &Root) -> u32 {
        if let Some(tree) = self.trees.watched.get(root) {
            return *tree;
        }
        let tree = self.trees.number(root);
        if self.host.is_worktree(root) {
            self.trees.watched.insert(root.clone(), tree);
            self.host.watch(root);
        }
        tree
    }

    pub(super) fn watch_anew(&mut self, root: &Root) {
        self.trees.watched.remove(root);
        self.tree(root);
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

    pub(super) fn read(&mut self, file: &File) -> Found {
        self.host.read(self.trees.root(file.tree), &file.path)
    }
}
