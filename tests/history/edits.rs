//! Random edits, and how an agent or a person makes each.

use mflow_testkit::{Agent, Scratch};
use rand::RngExt;
use rand::rngs::ChaCha8Rng;
use rand::seq::{IndexedRandom, IteratorRandom};

use crate::files::{FOLDER, File, Files};
use crate::insist;
use crate::setups::Setup;

/// Few, so that a diff can line them up in more than one way.
const REPEATED: [&str; 5] = ["}\n", "\n", "  return;\n", "if (x) {\n", "  next();\n"];

/// Stands in for a formatter: it puts spaces around `=`.
pub const FORMATTER: &str = r#"shift; sed -i 's/ *= */ = /' "$@""#;

#[derive(Debug)]
pub enum Edit {
    Write(String, String),
    Delete(String),
    Rename(String, String),
    Mode(String, bool),
    Link(String, String),
    Format(String),
}

/// Most of its bytes are its own, so that git takes no other file for it.
pub fn new_text(name: usize, rng: &mut ChaCha8Rng) -> String {
    let own = |line| format!("// {}\n", format!("{name}:{line} ").repeat(30));
    let body: String =
        (0..rng.random_range(6..14)).map(|_| *REPEATED.choose(rng).unwrap()).collect();
    own(0) + &body + &own(1)
}

fn edited(text: &str, turn: usize, rng: &mut ChaCha8Rng) -> String {
    let mut lines: Vec<String> = text.split_inclusive('\n').map(String::from).collect();
    for hunk in 0..rng.random_range(1..3) {
        let at = rng.random_range(1..lines.len());
        let end = (at + rng.random_range(0..3)).min(lines.len() - 1);
        let taken: Vec<_> = lines.drain(at..end).collect();
        let line = |index| match rng.random() {
            true => format!("let v{turn}_{hunk}_{index}={turn};\n"),
            false => (*REPEATED.choose(rng).unwrap()).to_owned(),
        };
        let new: Vec<_> = (0..turn % 3 + hunk).map(line).collect();
        let (to, new) = if rng.random_bool(0.2) {
            (rng.random_range(1..lines.len()), taken)
        } else {
            (at, new)
        };
        lines.splice(to..to, new);
    }
    lines.concat()
}

impl Edit {
    pub fn random(files: &Files, turn: usize, rng: &mut ChaCha8Rng) -> Self {
        let new = format!("{FOLDER}/n{turn}.js");
        let Some((path, file)) = files.iter().choose(rng) else {
            return Self::Write(new, new_text(turn + 100, rng));
        };
        match (rng.random_range(0..100), file, path.clone()) {
            (0..5, ..) => Self::Write(new, new_text(turn + 100, rng)),
            (5..9, ..) => Self::Link(format!("{FOLDER}/link{turn}"), format!("target-{turn}")),
            (9..13, _, path) | (13..40, File::Link(_), path) => Self::Delete(path),
            (_, File::Link(_), path) => Self::Link(path, format!("target-{turn}")),
            (13..21, _, path) => Self::Rename(path, new),
            (21..27, File::Text { is_executable, .. }, path) => Self::Mode(path, !is_executable),
            (27..39, _, path) => Self::Format(path),
            (.., path) => Self::Write(path, edited(file.text(), turn, rng)),
        }
    }

    pub fn result(&self, files: &Files) -> Files {
        let mut files = files.clone();
        let (path, file) = match self {
            Self::Write(path, text) => {
                let is_executable = files.get(path).is_some_and(|it| it.mode() == "100755");
                (path, Some(File::Text { text: text.clone(), is_executable }))
            }
            Self::Delete(path) => (path, None),
            Self::Rename(from, to) => (to, files.remove(from)),
            Self::Mode(path, it) => {
                (path, Some(File::Text { text: files[path].text().into(), is_executable: *it }))
            }
            Self::Link(path, target) => (path, Some(File::Link(target.clone()))),
            Self::Format(path) => {
                (path, Some(files[path].map(|text| text.replace(" = ", "=").replace('=', " = "))))
            }
        };
        files.remove(path);
        files.extend(file.map(|file| (path.clone(), file)));
        files
    }

    /// With no agent, a person makes it.
    pub fn make(&self, repo: &Scratch, agent: Option<&Agent>, setup: Setup) {
        let (Self::Write(path, _)
        | Self::Delete(path)
        | Self::Rename(path, _)
        | Self::Mode(path, _)
        | Self::Link(path, _)
        | Self::Format(path)) = self;
        agent.filter(|_| repo.has(path)).map(|agent| agent.read(path));
        let command = match (self, agent) {
            (Self::Write(_, text), None) => return repo.write(path, setup.on_disk(text)),
            (Self::Write(_, text), Some(agent)) => {
                return drop(insist(|| agent.writing(path, &setup.on_disk(text))));
            }
            (Self::Delete(_), _) => format!("rm {path}"),
            (Self::Rename(_, to), _) => format!("mv {path} {to}"),
            (Self::Mode(_, is_executable), _) => {
                format!("chmod {}x {path}", if *is_executable { '+' } else { '-' })
            }
            (Self::Link(_, target), _) => format!("mkdir -p {FOLDER} && ln -sfn {target} {path}"),
            (Self::Format(_), _) => format!("prettier --write {path}"),
        };
        match agent {
            Some(agent) => drop(insist(|| agent.running(&command))),
            None => drop(repo.sh(&command).ok()),
        }
    }
}
