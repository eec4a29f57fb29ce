//! The user's configuration, and what a repository's may take away from it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use mflow_agent::budget::Limits;
use mflow_agent::models::{CacheRules, Models, ProviderConfig, Role};
use mflow_agent::permissions::{Mode, Profile};
use mflow_client::worktree::Worktree;
use mflow_coordinator::config::Config as ProjectFile;
use mflow_harness::Environment;
use mflow_platform::files::{failed, replace};
use mflow_platform::settings::{parse_toml, read_settings, read_toml, toml_error};
use mflow_protocol::{Code, Result};
use serde::Deserialize;
use toml_edit::{DocumentMut, Item, Table};

/// `~/.config/mflow/config.toml`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct UserConfig {
    pub providers: BTreeMap<String, ProviderConfig>,
    pub models: BTreeMap<Role, String>,
    pub permissions: Permissions,
    pub budget: Limits,
    pub loops: Loops,
    pub cache: CacheRules,
    pub projects: BTreeMap<PathBuf, ProjectRules>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Permissions {
    pub profile: Option<Profile>,
    pub mode: Option<Mode>,
    /// Commands of `workspace-dev` may use the network without asking.
    pub network: bool,
    /// More folders that they may write.
    pub writable: Vec<PathBuf>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProjectRules {
    pub cache: CacheRules,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Loops {
    /// A command to run when a loop ends, blocks, pauses itself or needs input.
    pub notify: Option<String>,
}

impl UserConfig {
    pub fn path(environment: &Environment) -> Option<PathBuf> {
        Some(environment.config_home()?.join("mflow/config.toml"))
    }

    pub fn load(environment: &Environment) -> Result<Self> {
        Self::path(environment).map_or_else(|| Ok(Self::default()), |path| read_toml(&path))
    }

    pub fn models_for(&self, project: &Path, environment: &Environment) -> Result<Models> {
        let own = self.projects.get(project).map(|rules| rules.cache.clone()).unwrap_or_default();
        Models::new(&self.providers, self.models.clone(), [own, self.cache.clone()], environment)
    }

    /// Records a rule in the file at `path`, for one project or for all.
    pub fn set_cache_rule(
        path: &Path,
        project: Option<&Path>,
        key: &str,
        is_on: bool,
    ) -> Result<()> {
        let project = project.map(Path::to_string_lossy);
        let tables = project.iter().flat_map(|project| ["projects", project]);
        Self::set(path, vec![(tables.chain(["cache", key]).collect(), is_on)])
    }

    /// Sets each value at its list of keys, and leaves the rest of the file as the user wrote it.
    pub fn set(path: &Path, values: Vec<(Vec<&str>, impl Into<toml_edit::Value>)>) -> Result<()> {
        let source = read_settings(path)?.unwrap_or_default();
        parse_toml::<Self>(path, &source)?;
        let mut document: DocumentMut = source.parse().map_err(|error: toml_edit::TomlError| {
            toml_error(path, &source, error.span(), error.message())
        })?;
        for (keys, value) in values {
            let mut item = document.as_item_mut();
            for key in keys {
                let table =
                    item.as_table_like_mut().expect("the file was just read as a configuration");
                let is_same =
                    |other: &&str| !key.starts_with('/') && other.eq_ignore_ascii_case(key);
                let key =
                    table.iter().map(|(other, _)| other).find(is_same).unwrap_or(key).to_owned();
                let mut new = Table::new();
                new.set_implicit(true);
                item = table.entry(&key).or_insert(Item::Table(new));
            }
            *item = toml_edit::value(value);
        }
        replace(path, document.to_string().as_bytes(), None)
            .map_err(|error| failed(Code::Config, "write", path, &error))
    }
}

/// All that a session takes from `.mflow/config.toml`. That may be committed, so these are ceilings.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Ceilings {
    pub permissions: PermissionCeilings,
    pub budget: Limits,
}

#[derive(Debug, Default, Deserialize)]
pub struct PermissionCeilings {
    pub profile: Option<Profile>,
    pub mode: Option<Mode>,
}

impl Ceilings {
    /// A linked worktree lacks the main one's uncommitted file, so the narrower of the two holds.
    pub fn load(worktree: &Worktree) -> Result<Self> {
        fn lower<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
            a.into_iter().chain(b).min()
        }
        let [own, main] =
            [&worktree.top, worktree.main()].map(|top| read_toml(&ProjectFile::path(top)));
        let (own, main): (Self, Self) = (own?, main?);
        Ok(Self {
            permissions: PermissionCeilings {
                profile: lower(own.permissions.profile, main.permissions.profile),
                mode: lower(own.permissions.mode, main.permissions.mode),
            },
            budget: own.budget.within(main.budget),
        })
    }
}
