//! Making and adopting worktrees.

use std::path::Path;

use mflow_client::worktree::Worktree;
use mflow_harness::install::Installer;
use mflow_platform::files::{failed, replace, symlink};
use mflow_platform::git::{Git, branch, git_dir};
use mflow_platform::os;
use mflow_protocol::{Code, Error, RepoPath, Result, Root, text};
use serde::Serialize;

use super::{Managed, Worktrees, check_name, include, submodules};

const KEYS: &str = "git-crypt";

/// What `create` would do.
#[derive(Debug, Serialize)]
pub struct Blueprint {
    pub name: String,
    pub path: Root,
    pub branch: String,
    pub target: String,
    pub start: String,
    pub included: Vec<RepoPath>,
}

impl Worktrees {
    /// The branch that the caller is on, unless `from` is one.
    pub fn target(&self, from: Option<&str>) -> Result<String> {
        let named = from.filter(|from| self.git().resolve(&format!("refs/heads/{from}")).is_some());
        let target =
            named.map(str::to_owned).or_else(|| branch(&self.here.top)).ok_or_else(|| {
                Error::usage("HEAD is on no branch, so there is none to land on")
                    .hint("switch to a branch, or name one with --from")
            })?;
        match self.git().resolve(&format!("refs/heads/{target}")) {
            Some(_) => Ok(target),
            None => Err(Error::usage(format!(
                "{} has no commit to start from",
                text::one_line(&target)
            ))
            .hint("make a first commit")),
        }
    }

    pub fn blueprint(&self, name: &str, from: Option<&str>) -> Result<Blueprint> {
        check_name(name)?;
        let (git, target) = (self.git(), self.target(from)?);
        let from = from
            .filter(|from| *from != target)
            .map_or_else(|| format!("refs/heads/{target}"), str::to_owned);
        let start =
            Git::new(&self.here.top).resolve(&format!("{from}^{{commit}}")).ok_or_else(|| {
                Error::usage(format!("`{}` is not a commit", text::one_line(&from)))
                    .hint("name a branch, a tag or a commit")
            })?;
        let (path, branch) =
            (self.here.main().join(".mflow/worktrees").join(name), format!("mflow/{name}"));
        let taken = |what: String| {
            Err(Error::refused(format!("{what} exists already"))
                .hint("choose another name, or remove that one"))
        };
        if self.get(name)?.is_some() {
            return taken(format!("the worktree {name}"));
        }
        if path.symlink_metadata().is_ok() {
            return taken(Root::new(&path).to_string());
        }
        if git.resolve(&format!("refs/heads/{branch}")).is_some() {
            return taken(format!("the branch {branch}"));
        }
        let path = Root::new(&mflow_platform::files::resolve(&path));
        Ok(Blueprint {
            name: name.to_owned(),
            path,
            branch,
            target,
            start,
            included: include::listed(&self.here.top)?,
        })
    }

    pub fn create(&self, name: &str, from: Option<&str>, installer: &Installer) -> Result<Managed> {
        self.exclusively(|| {
            self.get(name)?
                .filter(|half_made| !half_made.is_ready)
                .map(|it| self.delete_unready(&it))
                .transpose()?;
            let blueprint = self.blueprint(name, from)?;
            let mut managed = Managed {
                own_branch: Some(blueprint.branch.clone()),
                ..Managed::new(name, blueprint.path.clone(), blueprint.target.clone())
            };
            self.save(&managed)?;
            match self.build(&blueprint, &mut managed, installer) {
                Ok(()) => self.save(&managed).map(|()| managed),
                Err(error) => self.delete_unready(&managed).and(Err(error)),
            }
        })
    }

    fn build(
        &self,
        blueprint: &Blueprint,
        managed: &mut Managed,
        installer: &Installer,
    ) -> Result<()> {
        let (top, git) = (managed.top(), self.git());
        let ignore = top.with_file_name(".gitignore");
        if !ignore.exists() {
            replace(&ignore, b"*\n", None)
                .map_err(|error| failed(Code::Storage, "write", &ignore, &error))?;
        }
        // git-crypt looks for its keys in each worktree's own git folder.
        let keys = git_dir(self.here.main()).join(KEYS);
        let words = ["worktree", "add", "--quiet", "--no-track", "-b", &blueprint.branch];
        let words = words.into_iter().chain(keys.exists().then_some("--no-checkout"));
        git.run(words.map(Path::new).chain([&*top, Path::new(&blueprint.start)]))?;
        if keys.exists() {
            symlink(&keys, &git_dir(&top).join(KEYS))
                .map_err(|error| failed(Code::Storage, "link to", &keys, &error))?;
            managed.git()?.run(["checkout", "--quiet", "--force", "--no-recurse-submodules"])?;
        }
        submodules::fill(&top, self.here.main())?;
        managed.included = include::copy(&self.here, &top, &blueprint.included)?;
        self.hook(&top, installer)?;
        managed.is_ready = true;
        Ok(())
    }

    /// What the main worktree has and this one lacks, each with the next step.
    pub fn gaps(&self, managed: &Managed) -> Vec<String> {
        let has_hooks = |git: Git| git.path("hooks").is_ok_and(|folder| folder.is_dir());
        let empty = submodules::empty(&managed.top());
        let submodules = (!empty.is_empty()).then(|| {
            format!(
                "`git submodule update --init` there fills the submodule {}.",
                text::some_of(empty)
            )
        });
        let hooks = (has_hooks(self.git()) && !has_hooks(Git::new(&managed.top()))).then(|| {
            "No git hook runs there, since core.hooksPath leads nowhere; make it an absolute path.".to_owned()
        });
        submodules.into_iter().chain(hooks).collect()
    }

    fn hook(&self, top: &Path, installer: &Installer) -> Result<()> {
        let worktree = Worktree::at(top);
        let is_missing = |harness| !installer.coverage(harness, &worktree).installed;
        if installer.chosen(&worktree)?.into_iter().any(is_missing) {
            installer.refresh(&worktree)?;
        }
        Ok(())
    }

    /// Its branch stays the user's. It lands on the branch of the main worktree.
    pub fn adopt(
        &self,
        worktree: &Worktree,
        name: Option<&str>,
        installer: &Installer,
    ) -> Result<Managed> {
        if worktree.top == self.here.main() {
            return Err(Error::refused(
                "that is the main worktree, which mflow never resets or removes",
            )
            .hint("name a linked one"));
        }
        let folder = text::from_path(worktree.top.file_name().unwrap_or_default().as_ref());
        let name = name.unwrap_or(&folder);
        check_name(name)
            .map_err(|error| Error { hint: format!("{}, with --name", error.hint), ..error })?;
        self.exclusively(|| {
            if let Some(known) =
                self.all()?.into_iter().find(|managed| managed.path == worktree.root())
            {
                return Ok(known);
            }
            if self.get(name)?.is_some() {
                return Err(Error::refused(format!("another worktree is called {name}"))
                    .hint("choose another --name"));
            }
            let target =
                Self { here: Worktree::at(self.here.main()), ..self.clone() }.target(None)?;
            let managed = Managed { is_ready: true, ..Managed::new(name, worktree.root(), target) };
            self.hook(&worktree.top, installer)?;
            self.save(&managed).map(|()| managed)
        })
    }
}

impl Managed {
    fn new(name: &str, path: Root, target: String) -> Self {
        let (included, conflicted) = Default::default();
        Self {
            name: name.to_owned(),
            path,
            own_branch: None,
            target,
            created: os::now(),
            is_ready: false,
            included,
            conflicted,
            landing: None,
            leftovers: None,
        }
    }
}
