//! The `read` tool.

use std::fs;
use std::io::{self, BufRead, BufReader, Read as _};
use std::path::{Path, PathBuf};

use mflow_harness::intercept::{Action, Ending, ToolCall};
use mflow_platform::files::{failed, shown};
use mflow_protocol::{Code, Error, Intent, Lines, Outcome, Result, Seen, limits};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Effect, Tool};
use crate::workspace::{Workspace, refused_by_guard, with_notes};
use crate::{AgentTurn, Clip, new_id};

pub struct Read;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// Absolute, or from the working folder
    file_path: PathBuf,
    /// The first line, from 1
    offset: Option<u64>,
    /// How many lines
    limit: Option<u64>,
}

impl Tool for Read {
    type Arguments = Arguments;
    const NAME: &str = "read";
    const DESCRIPTION: &str = "Shows a text file with line numbers, or lists a folder.";
    const EFFECT: Effect = Effect::Reads;

    async fn run(&self, turn: &AgentTurn, arguments: Arguments) -> Result<String> {
        turn.workspace.blocking(move |workspace| read(workspace, arguments)).await?
    }
}

fn read(
    workspace: &Workspace,
    Arguments { file_path: name, offset, limit }: Arguments,
) -> Result<String> {
    let path = workspace.readable(&name)?;
    let unreadable =
        |error| failed(Code::Incomplete, "read", &name, &error).hint("`glob` finds files by name");
    let metadata = path.metadata().map_err(unreadable)?;
    if metadata.is_dir() {
        return list(&path).map_err(unreadable);
    }
    // Opening a pipe would wait for ever.
    if !metadata.is_file() {
        return Err(Error::new(
            Code::Incomplete,
            format!("{} is not a regular file", shown(&name)),
        )
        .hint(""));
    }
    let wanted = Lines::window(offset, limit.filter(|limit| *limit > 0));
    let call = ToolCall {
        id: new_id("call"),
        tool: "read".into(),
        action: Action::Files(vec![(path.clone(), Intent::Read(wanted))]),
    };
    let (before, _) = workspace.gate().before(&call);
    if let Some(refusal) = before.refusal {
        return Err(refused_by_guard(&refusal));
    }
    let read = numbered(&path, wanted);
    let ending = match &read {
        Ok((_, seen)) => Ending::new(Outcome::Done, seen.clone()),
        Err(_) => Ending::new(Outcome::Failed, Seen::Nothing),
    };
    let (after, _) = workspace.gate().after(&call, &ending);
    Ok(with_notes(read.map_err(unreadable)?.0, before.notes.into_iter().chain(after.notes)))
}

fn list(folder: &Path) -> io::Result<String> {
    let name = |entry: fs::DirEntry| {
        let slash = if entry.path().is_dir() { "/" } else { "" };
        format!("{}{slash}", shown(entry.file_name().as_ref()))
    };
    let mut names: Vec<_> = fs::read_dir(folder)?.flatten().map(name).collect();
    names.sort();
    Ok(if names.is_empty() {
        "The folder is empty.".into()
    } else {
        Clip::of(&names.join("\n"), limits::TOOL_OUTPUT_BYTES)
    })
}

fn numbered(path: &Path, wanted: Lines) -> io::Result<(String, Seen)> {
    /// Unless it is asked for alone.
    const LONGEST_LINE: usize = 8000;
    let longest =
        if wanted.first == wanted.last { limits::TOOL_OUTPUT_BYTES } else { LONGEST_LINE };
    // A line that is cut hasn't been seen, so the read counts only up to it.
    let mut first_cut = None;
    let seen_to = |last: u64, cut: Option<u64>| match cut.map_or(last, |cut| cut - 1) {
        last if last < wanted.first => Seen::Nothing,
        last => Seen::Lines(Lines { last, ..wanted }),
    };
    let mut file = BufReader::new(fs::File::open(path)?);
    if file.fill_buf()?.contains(&0) {
        return Ok((
            format!("It is a binary file of {} bytes.", path.metadata()?.len()),
            Seen::AsAsked,
        ));
    }
    let (mut shown, mut line, mut number) = (String::new(), Vec::new(), 0);
    while number + 1 < wanted.first && file.skip_until(b'\n')? > 0 {
        number += 1;
    }
    while !file.fill_buf()?.is_empty() {
        if number == wanted.last || shown.len() > limits::TOOL_OUTPUT_BYTES {
            shown += &format!("(The file goes on; read it from offset {}.)", number + 1);
            return Ok((shown, seen_to(number, first_cut)));
        }
        number += 1;
        line.clear();
        file.by_ref().take(longest as u64).read_until(b'\n', &mut line)?;
        let is_cut = !line.ends_with(b"\n") && file.skip_until(b'\n')? > 0;
        let text = String::from_utf8_lossy(&line);
        let text = text.trim_start_matches('\u{FEFF}').trim_end_matches(['\n', '\r']);
        first_cut = first_cut.or(is_cut.then_some(number));
        let mark = match is_cut {
            true if longest == LONGEST_LINE => " […; read this line alone for more of it]",
            true => " […]",
            false => "",
        };
        shown += &format!("{number}\t{text}{mark}\n");
    }
    if shown.is_empty() {
        shown = format!("The file has {}.", mflow_protocol::text::count(number as usize, "line"));
    }
    Ok((shown, first_cut.map_or(Seen::AsAsked, |_| seen_to(number, first_cut))))
}
