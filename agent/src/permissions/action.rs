//! What a tool is about to do. People read and grant it in one spelling, which no other action shares.

use std::fmt;
use std::str::FromStr;

use mflow_protocol::{Error, RepoPath, Result, text};

use super::Deed;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Write { paths: Vec<RepoPath>, deletes: bool },
    Run { command: String, git: bool, network: bool },
}

const OR_DELETE: &str = "or delete ";
const BETWEEN_PATHS: &str = ", ";

fn run_with(git: bool, network: bool) -> &'static str {
    match (git, network) {
        (false, false) => "run: ",
        (true, false) => "run with git: ",
        (false, true) => "run with network: ",
        (true, true) => "run with git and network: ",
    }
}

impl Action {
    pub fn deed(&self) -> Deed {
        match self {
            Self::Write { deletes: false, .. } => Deed::Write,
            Self::Write { .. } => Deed::Delete,
            Self::Run { git: false, network: false, .. } => Deed::Command,
            Self::Run { .. } => Deed::Privileged,
        }
    }
}

/// A name that could pass for something else is quoted.
fn spell(path: &RepoPath) -> String {
    let name = path.as_str();
    match name.contains(BETWEEN_PATHS) || name.starts_with(OR_DELETE) || name.starts_with('"') {
        true => serde_json::Value::from(name).to_string(),
        false => name.to_owned(),
    }
}

fn read_paths(mut list: &str) -> Option<Vec<RepoPath>> {
    let mut paths = Vec::new();
    loop {
        let (name, end) = if list.starts_with('"') {
            let mut quoted = serde_json::Deserializer::from_str(list).into_iter::<String>();
            (quoted.next()?.ok()?, quoted.byte_offset())
        } else {
            let end = list.find(BETWEEN_PATHS).unwrap_or(list.len());
            (list[..end].to_owned(), end)
        };
        paths.push(RepoPath::try_from(name).ok().filter(|path| !path.is_root())?);
        if end == list.len() {
            return Some(paths);
        }
        list = list[end..].strip_prefix(BETWEEN_PATHS)?;
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Write { paths, deletes } => {
                let paths: Vec<_> = paths.iter().map(spell).collect();
                let also = if *deletes { OR_DELETE } else { "" };
                write!(f, "write {also}{}", paths.join(BETWEEN_PATHS))
            }
            Self::Run { command, git, network } => {
                write!(f, "{}{command}", run_with(*git, *network))
            }
        }
    }
}

impl FromStr for Action {
    type Err = Error;

    fn from_str(words: &str) -> Result<Self> {
        let write = || {
            let list = words.strip_prefix("write ")?;
            let paths = read_paths(list.strip_prefix(OR_DELETE).unwrap_or(list))?;
            Some(Self::Write { paths, deletes: list.starts_with(OR_DELETE) })
        };
        let run = |(git, network)| {
            let command = words.strip_prefix(run_with(git, network))?.to_owned();
            (!command.trim().is_empty()).then_some(Self::Run { command, git, network })
        };
        let mut reaches = [(false, false), (true, false), (false, true), (true, true)].into_iter();
        write().or_else(|| reaches.find_map(run)).ok_or_else(|| {
            Error::usage(format!("`{}` is not an action", text::one_line(words))).hint(
                "write it like `run: cargo test`, `run with network: npm ci` or `write src/a.rs`, \
                    with a file's path from the top of the worktree",
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_file_name_lets_one_action_pass_for_another() {
        let names = ["a", "b", "a, b", "or delete a", "\"a\"", "a,", " b"];
        let lists =
            names.iter().flat_map(|a| names.iter().flat_map(move |b| [vec![a], vec![a, b]]));
        for (list, deletes) in lists.flat_map(|list| [(list.clone(), false), (list, true)]) {
            let paths = list.iter().map(|name| name.parse().unwrap()).collect();
            let action = Action::Write { paths, deletes };
            assert_eq!(action.to_string().parse(), Ok(action));
        }
    }

    #[test]
    fn a_grant_that_could_never_apply_is_an_error() {
        for words in ["run with sudo: ls", "run: ", "write ", "write ../a", "write \"a", "delete a"]
        {
            assert!(words.parse::<Action>().is_err(), "{words}");
        }
        let action: Action = "run with network: npm ci".parse().unwrap();
        assert_eq!(action.deed(), Deed::Privileged);
    }
}
