//! The `grep` and `glob` tools.

use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use grep_searcher::sinks::Lossy;
use grep_searcher::{BinaryDetection, SearcherBuilder};
use mflow_platform::files::shown;
use mflow_protocol::{Error, Result, limits};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Effect, Tool};
use crate::workspace::Workspace;
use crate::{AgentTurn, Clip};

pub struct Grep;

#[derive(Deserialize, JsonSchema)]
pub struct GrepArguments {
    /// A regular expression; (?i) ignores case
    pattern: String,
    /// Where to look; by default the working folder
    path: Option<PathBuf>,
    /// Only such files, like *.rs
    glob: Option<String>,
}

impl Tool for Grep {
    type Arguments = GrepArguments;
    const NAME: &str = "grep";
    const DESCRIPTION: &str = "Finds lines in files that git doesn't ignore.";
    const EFFECT: Effect = Effect::Reads;

    async fn run(&self, turn: &AgentTurn, arguments: GrepArguments) -> Result<String> {
        turn.workspace.blocking(move |workspace| grep(workspace, &arguments)).await?
    }
}

pub struct Glob;

#[derive(Deserialize, JsonSchema)]
pub struct GlobArguments {
    /// Like src/**/*.rs
    pattern: String,
    /// Where to look; by default the working folder
    path: Option<PathBuf>,
}

impl Tool for Glob {
    type Arguments = GlobArguments;
    const NAME: &str = "glob";
    const DESCRIPTION: &str = "Finds files by name.";
    const EFFECT: Effect = Effect::Reads;

    async fn run(&self, turn: &AgentTurn, arguments: GlobArguments) -> Result<String> {
        turn.workspace.blocking(move |workspace| glob(workspace, &arguments)).await?
    }
}

fn grep(workspace: &Workspace, search: &GrepArguments) -> Result<String> {
    const LONGEST_LINE: usize = 400;
    let matcher =
        grep_regex::RegexMatcher::new_line_matcher(&search.pattern).map_err(bad_pattern)?;
    let mut searcher = SearcherBuilder::new()
        .binary_detection(BinaryDetection::quit(0))
        .heap_limit(Some(limits::KEPT_FILE_BYTES))
        .build();
    let mut found = Found::default();
    for path in files(workspace, search.path.as_deref(), search.glob.as_deref())? {
        let name = relative(workspace, &path);
        let sink = Lossy(|number, line| {
            Ok(found.add(&format!(
                "{name}:{number}:{}",
                Clip::of(line.trim_end(), LONGEST_LINE).replace('\n', " ")
            )))
        });
        // A file that went away or can't be read has no matches.
        let _ = searcher.search_path(&matcher, &path, sink);
        if found.is_full() {
            break;
        }
    }
    Ok(found.text())
}

fn glob(workspace: &Workspace, search: &GlobArguments) -> Result<String> {
    let mut found = Found::default();
    files(workspace, search.path.as_deref(), Some(&search.pattern))?
        .all(|path| found.add(&relative(workspace, &path)));
    Ok(found.text())
}

fn bad_pattern(error: impl std::fmt::Display) -> Error {
    Error::usage(format!("bad pattern: {error}"))
        .hint("correct it, or escape what is meant literally")
}

fn relative(workspace: &Workspace, path: &Path) -> String {
    shown(path.strip_prefix(&workspace.folder).unwrap_or(path))
}

/// Links are not followed, so nothing outside the worktree is reached.
fn files<'a>(
    workspace: &'a Workspace,
    folder: Option<&Path>,
    glob: Option<&str>,
) -> Result<impl Iterator<Item = PathBuf> + 'a> {
    let name = folder.unwrap_or(Path::new("."));
    let start = workspace.readable(name)?;
    if !start.exists() {
        return Err(Error::usage(format!("there is no {}", shown(name)))
            .hint("leave `path` out to look everywhere"));
    }
    let matcher: Option<GlobMatcher> = glob
        .map(|glob| {
            let glob = if glob.contains('/') {
                glob.trim_start_matches("./").to_owned()
            } else {
                format!("**/{glob}")
            };
            GlobBuilder::new(&glob)
                .literal_separator(true)
                .build()
                .map(|glob| glob.compile_matcher())
                .map_err(bad_pattern)
        })
        .transpose()?;
    let state = workspace.worktree.state.path().to_owned();
    let walk = ignore::WalkBuilder::new(&start)
        .hidden(false)
        .require_git(false)
        .sort_by_file_name(Ord::cmp)
        .filter_entry(move |entry| entry.file_name() != ".git" && entry.path() != state)
        .build();
    let files = walk.flatten().take_while(|_| workspace.stop.check().is_ok());
    let files = files
        .filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()))
        .map(ignore::DirEntry::into_path);
    Ok(files.filter(move |path| {
        let spellings = [path.strip_prefix(&start).unwrap_or(path), path];
        matcher.as_ref().is_none_or(|matcher| spellings.iter().any(|path| matcher.is_match(path)))
    }))
}

#[derive(Default)]
struct Found(String);

impl Found {
    fn is_full(&self) -> bool {
        self.0.len() > limits::TOOL_OUTPUT_BYTES / 2
    }

    /// Says whether there is room for more.
    fn add(&mut self, line: &str) -> bool {
        self.0.extend([line, "\n"]);
        !self.is_full()
    }

    fn text(self) -> String {
        match self.0.is_empty() {
            true => "Nothing matches.".to_owned(),
            false if self.is_full() => self.0 + "(There may be more; narrow the search.)",
            false => self.0,
        }
    }
}
