//! Files that git doesn't track and a new worktree needs: those in `.worktreeinclude`, and hooks.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use mflow_client::worktree::Worktree;
use mflow_platform::files::{failed, symlink};
use mflow_platform::git::Git;
use mflow_protocol::{Code, Error, RepoPath, Result, text};

use super::Managed;

const FILE: &str = ".worktreeinclude";

/// Tools such as husky make a folder of hooks that git ignores, and git looks for it in each worktree.
fn generated_hooks(git: &Git) -> Vec<RepoPath> {
    let Ok(folder) = git.word(["config", "--type=path", "core.hooksPath"], &[]) else {
        return Vec::new();
    };
    let words = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--", &folder];
    let is_inside = Path::new(&folder).is_relative() && Path::new(&folder).file_name().is_some();
    is_inside.then(|| git.paths(words).ok()).flatten().unwrap_or_default()
}

pub fn listed(top: &Path) -> Result<Vec<RepoPath>> {
    let git = Git::new(top);
    let mut paths = match fs::read(top.join(FILE)) {
        Err(_) => Vec::new(),
        Ok(rules) if rules.contains(&0) => {
            return Err(Error::config(format!("{FILE} is not UTF-8 text")).hint("save it as UTF-8"));
        }
        Ok(_) => git.paths(["ls-files", "-z", "--others", "--ignored", "--exclude-from", FILE])?,
    };
    paths.extend(generated_hooks(&git));
    paths.sort();
    paths.dedup();
    // Another repository is listed as a folder.
    paths.retain(|path| {
        top.join(path.to_path()).symlink_metadata().is_ok_and(|metadata| !metadata.is_dir())
    });
    Ok(paths)
}

fn hash(path: &Path) -> io::Result<String> {
    let mut hasher = blake3::Hasher::new();
    match path.read_link() {
        Ok(target) => hasher.update(target.as_os_str().as_encoded_bytes()),
        Err(_) => hasher.update_reader(fs::File::open(path)?)?,
    };
    Ok(hasher.finalize().to_string())
}

/// With its mode, and a link as a link.
pub fn copy_file(from: &Path, to: &Path) -> Result<()> {
    let copy = || {
        fs::create_dir_all(to.parent().unwrap_or(to))?;
        from.read_link()
            .map_or_else(|_| fs::copy(from, to).map(drop), |target| symlink(&target, to))
    };
    copy().map_err(|error| failed(Code::Storage, "copy", from, &error))
}

/// Returns each copy's hash. Git is told to ignore them, so that they are neither committed nor shared.
pub fn copy(from: &Worktree, to: &Path, paths: &[RepoPath]) -> Result<BTreeMap<RepoPath, String>> {
    let mut hashes = BTreeMap::new();
    for path in paths {
        let copy = to.join(path.to_path());
        // The commit that it starts from may have such a file of its own.
        if copy.symlink_metadata().is_err() {
            copy_file(&from.top.join(path.to_path()), &copy)?;
            hashes.insert(
                path.clone(),
                hash(&copy).map_err(|error| failed(Code::Storage, "read", &copy, &error))?,
            );
        }
    }
    if !hashes.is_empty() {
        exclude(&Git::new(to), &hashes)?;
    }
    Ok(hashes)
}

/// The ignore rule for just this file.
pub fn pattern(path: &RepoPath) -> String {
    let escape = |c: char| {
        "\\*?[ ".contains(c).then_some('\\').into_iter().chain([if c == '\n' { '?' } else { c }])
    };
    format!("/{}", path.as_str().chars().flat_map(escape).collect::<String>())
}

fn exclude(git: &Git, copies: &BTreeMap<RepoPath, String>) -> Result<()> {
    let visible = git.paths(["ls-files", "-z", "--others", "--exclude-standard"])?;
    let line = |path: &RepoPath| format!("\n{}\n", pattern(path));
    let lines: String = visible.iter().filter(|path| copies.contains_key(path)).map(line).collect();
    let file = git.path("info/exclude")?;
    let append = || {
        fs::create_dir_all(file.parent().unwrap_or(&file))?;
        fs::OpenOptions::new()
            .create(true)
            .append(true)
            .open(&file)?
            .write_all(&text::decode(&lines))
    };
    append().map_err(|error| failed(Code::Storage, "write", &file, &error))
}

impl Managed {
    /// The copies that were edited since, which git can't see.
    pub(super) fn changed_copies(&self) -> Vec<RepoPath> {
        let is_changed = |path: &RepoPath, then: &String| {
            hash(&self.top().join(path.to_path())).is_ok_and(|now| now != *then)
        };
        self.included
            .iter()
            .filter(|(path, then)| is_changed(path, then))
            .map(|(path, _)| path.clone())
            .collect()
    }
}
