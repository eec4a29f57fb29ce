//! Finds the leases near a region, at a cost that doesn't grow with the leases elsewhere.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use mflow_protocol::{LeaseId, Region};

/// A tree of names per space, with each lease at the anchor of each of its regions.
#[derive(Default)]
pub struct Index {
    spaces: BTreeMap<u32, Node>,
}

#[derive(Default)]
struct Node {
    leases: Vec<LeaseId>,
    children: HashMap<Box<str>, Node>,
}

impl Index {
    pub fn insert<'a>(&mut self, id: LeaseId, regions: impl IntoIterator<Item = &'a Region>) {
        for region in regions {
            let mut node = self.spaces.entry(region.space).or_default();
            for name in region.scope.anchor() {
                node = node.children.entry(name.into()).or_default();
            }
            node.leases.push(id);
        }
    }

    pub fn remove<'a>(&mut self, id: LeaseId, regions: impl IntoIterator<Item = &'a Region>) {
        for region in regions {
            if let Some(root) = self.spaces.get_mut(&region.space) {
                root.remove(id, &region.scope.anchor());
            }
        }
    }

    /// Every lease that might overlap one of `regions`: those above, at and below its anchor.
    pub fn near<'a>(&self, regions: impl IntoIterator<Item = &'a Region>) -> BTreeSet<LeaseId> {
        let mut found = BTreeSet::new();
        for region in regions {
            let mut node = self.spaces.get(&region.space);
            for name in region.scope.anchor() {
                let Some(above) = node else { break };
                found.extend(&above.leases);
                node = above.children.get(name);
            }
            let mut below: Vec<_> = node.into_iter().collect();
            while let Some(node) = below.pop() {
                found.extend(&node.leases);
                below.extend(node.children.values());
            }
        }
        found
    }
}

impl Node {
    fn remove(&mut self, id: LeaseId, names: &[&str]) {
        let Some((name, rest)) = names.split_first() else {
            return self.leases.retain(|other| *other != id);
        };
        let Some(child) = self.children.get_mut(*name) else { return };
        child.remove(id, rest);
        if child.leases.is_empty() && child.children.is_empty() {
            self.children.remove(*name);
        }
    }
}
