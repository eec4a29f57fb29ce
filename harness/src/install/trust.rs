//! Whether a harness will run the hooks that it has. mflow only looks: trust is the user's to give.

use std::path::Path;

use mflow_client::worktree::Worktree;
use mflow_platform::files::shown;
use mflow_platform::settings::read_settings;
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use toml_edit::DocumentMut;

use super::Installer;
use super::document::{handlers, mflow_program, parse_toml, read_json};
use crate::Harness;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "state", content = "step", rename_all = "snake_case")]
pub enum Trust {
    Given,
    /// The harness will ask before it works here, so nothing runs unguarded meanwhile.
    WillAsk(&'static str),
    /// The harness will work without the hooks.
    Missing(&'static str),
    /// It keeps its trust where mflow can't look.
    Unknown(&'static str),
}

impl Trust {
    pub fn step(&self) -> Option<&'static str> {
        match self {
            Self::Given => None,
            Self::WillAsk(step) | Self::Missing(step) | Self::Unknown(step) => Some(step),
        }
    }
}

impl Installer {
    pub(super) fn trust(&self, harness: Harness, worktree: &Worktree) -> Trust {
        let settings = |name| {
            self.home.as_ref().and_then(|home| read_json(&home.join(name))).unwrap_or_default()
        };
        let folders = || worktree.top.ancestors().chain([worktree.main()]).filter_map(Path::to_str);
        match harness {
            Harness::OpenCode | Harness::MendCode => Trust::Given,
            Harness::Claude => match settings(".claude.json") {
                settings
                    if folders().any(|folder| {
                        settings["projects"][folder]["hasTrustDialogAccepted"] == true
                    }) =>
                {
                    Trust::Given
                }
                _ => Trust::WillAsk("accept its folder trust dialog when it asks"),
            },
            Harness::Codex => self.codex_trust(worktree),
            Harness::Gemini
                if is_trusted_by_gemini(
                    &settings(".gemini/trustedFolders.json"),
                    &worktree.top,
                ) =>
            {
                Trust::Given
            }
            Harness::Gemini
                if settings(".gemini/settings.json")["security"]["folderTrust"]["enabled"]
                    == false =>
            {
                Trust::Given
            }
            Harness::Gemini => Trust::Missing(
                "trust this folder when it asks; in an untrusted one it runs no hooks",
            ),
            Harness::Cursor => Trust::Unknown("trust this workspace"),
            Harness::Copilot => Trust::Unknown("trust this folder"),
        }
    }

    fn codex_config(&self) -> DocumentMut {
        let read = |path: std::path::PathBuf| parse_toml(&path, &read_settings(&path).ok()??).ok();
        self.codex_home.as_ref().and_then(|home| read(home.join("config.toml"))).unwrap_or_default()
    }

    /// Codex skips a hook without a word unless the project and that very hook are trusted.
    fn codex_trust(&self, worktree: &Worktree) -> Trust {
        let config = self.codex_config();
        let text = |keys: &[&str]| {
            keys.iter().try_fold(config.as_item(), |item, key| item.get(key))?.as_str()
        };
        let is_trusted = |folder: &Path| {
            folder
                .to_str()
                .is_some_and(|folder| text(&["projects", folder, "trust_level"]) == Some("trusted"))
        };
        if !is_trusted(&worktree.top) && !is_trusted(worktree.main()) {
            return Trust::Missing(
                "start `codex` here, trust the folder, then approve mflow's hooks under /hooks; until then it skips them silently",
            );
        }
        // A linked worktree has the hooks, and the trust, of the main one.
        let main = Worktree { top: worktree.main().to_owned(), ..worktree.clone() };
        let path = self
            .hooks_file(Harness::Codex, &main)
            .ok()
            .flatten()
            .map(|(path, _)| path)
            .unwrap_or_default();
        let hooks = read_json(&path).unwrap_or_default();
        let is_approved = |(key, hash): (String, String)| {
            text(&["hooks", "state", &format!("{}:{key}", path.display()), "trusted_hash"])
                == Some(&hash)
        };
        let hashes = codex_hashes(&hooks["hooks"]);
        match !hashes.is_empty() && hashes.into_iter().all(is_approved) {
            true => Trust::Given,
            false => Trust::Missing(
                "start `codex` here and approve mflow's hooks under /hooks; until then it skips them silently",
            ),
        }
    }
}

/// Codex's key and hash for each of mflow's hooks.
fn codex_hashes(hooks: &Value) -> Vec<(String, String)> {
    let mut hashes = Vec::new();
    for (event, groups) in hooks.as_object().into_iter().flatten() {
        let snake: String = event
            .chars()
            .flat_map(|c| c.is_uppercase().then_some('_').into_iter().chain(c.to_lowercase()))
            .skip(1)
            .collect();
        for (group_index, group) in groups.as_array().into_iter().flatten().enumerate() {
            for (index, handler) in handlers(group)
                .iter()
                .enumerate()
                .filter(|(_, handler)| mflow_program(handler).is_some())
            {
                let mut identity = group.clone();
                identity["event_name"] = json!(snake);
                identity["hooks"] = json!([handler]);
                identity["hooks"][0]["async"] = json!(false);
                identity.sort_all_objects();
                let digest: String = Sha256::digest(identity.to_string())
                    .iter()
                    .map(|byte| format!("{byte:02x}"))
                    .collect();
                hashes.push((format!("{snake}:{group_index}:{index}"), format!("sha256:{digest}")));
            }
        }
    }
    hashes
}

/// The rule with the longest path decides.
fn is_trusted_by_gemini(rules: &Value, top: &Path) -> bool {
    let applying = rules.as_object().into_iter().flatten().filter(|(folder, level)| {
        let folder = Path::new(folder);
        top.starts_with(if *level == "TRUST_PARENT" {
            folder.parent().unwrap_or(folder)
        } else {
            folder
        })
    });
    applying
        .max_by_key(|(folder, _)| folder.len())
        .is_some_and(|(_, level)| level != "DO_NOT_TRUST")
}

/// The setting that switches all of the harness's hooks off, if one does.
pub fn switched_off(
    harness: Harness,
    installer: &Installer,
    worktree: &Worktree,
) -> Option<String> {
    let (files, pointer, off): (&[&str], _, _) = match harness {
        Harness::Claude => {
            (&[".claude/settings.local.json", ".claude/settings.json"], "/disableAllHooks", true)
        }
        Harness::Gemini => (&[".gemini/settings.json"], "/hooksConfig/enabled", false),
        Harness::Codex => {
            let is_off =
                installer.codex_config().get("features")?.get("hooks")?.as_bool() == Some(false);
            return is_off.then(|| "`features.hooks` is false in its config.toml".to_owned());
        }
        _ => return None,
    };
    let mut paths = [&worktree.top]
        .into_iter()
        .chain(&installer.home)
        .flat_map(|folder| files.iter().map(move |file| folder.join(file)));
    let (path, value) = paths
        .find_map(|path| Some((path.clone(), read_json(&path)?.pointer(pointer)?.as_bool()?)))?;
    (value == off)
        .then(|| format!("`{}` is {off} in {}", pointer[1..].replace('/', "."), shown(&path)))
}
