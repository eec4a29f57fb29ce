//! The tools that write files. The coordinator does the writing, under the lease and past the guard.

use std::io::Read;
use std::path::{Path, PathBuf};

use mflow_client::place_patch;
use mflow_protocol::{Error, FilePatch, Replacement, Result, limits, text};
use mflow_text::styled_like;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Effect, Tool};
use crate::permissions::Action;
use crate::workspace::{Workspace, with_notes};
use crate::{AgentTurn, Clip, Secrets};

#[derive(Deserialize, JsonSchema)]
pub struct OneEdit {
    /// Exactly as in the file, without line numbers
    old_string: String,
    /// What takes its place
    new_string: String,
    /// Otherwise old_string must occur once
    replace_all: Option<bool>,
}

impl From<OneEdit> for Replacement {
    fn from(edit: OneEdit) -> Self {
        Self { old: edit.old_string, new: edit.new_string, all: edit.replace_all == Some(true) }
    }
}

pub struct Write;

#[derive(Deserialize, JsonSchema)]
pub struct WriteArguments {
    /// Absolute, or from the working folder
    file_path: PathBuf,
    /// All of its text
    content: String,
}

impl Tool for Write {
    type Arguments = WriteArguments;
    const NAME: &str = "write";
    const DESCRIPTION: &str = "Creates a file, or replaces all of it.";
    const EFFECT: Effect = Effect::Writes;

    async fn run(&self, turn: &AgentTurn, arguments: WriteArguments) -> Result<String> {
        whole(turn, &arguments.file_path, arguments.content).await
    }
}

pub struct Edit;

#[derive(Deserialize, JsonSchema)]
pub struct EditArguments {
    /// Absolute, or from the working folder
    file_path: PathBuf,
    #[serde(flatten)]
    edit: OneEdit,
}

impl Tool for Edit {
    type Arguments = EditArguments;
    const NAME: &str = "edit";
    const DESCRIPTION: &str = "Replaces text in a file.";
    const EFFECT: Effect = Effect::Writes;

    async fn run(&self, turn: &AgentTurn, arguments: EditArguments) -> Result<String> {
        edit(turn, Self::NAME, &arguments.file_path, vec![arguments.edit.into()]).await
    }
}

pub struct MultiEdit;

#[derive(Deserialize, JsonSchema)]
pub struct MultiEditArguments {
    /// Absolute, or from the working folder
    file_path: PathBuf,
    /// Applied in order
    edits: Vec<OneEdit>,
}

impl Tool for MultiEdit {
    type Arguments = MultiEditArguments;
    const NAME: &str = "multiedit";
    const DESCRIPTION: &str = "Makes several edits to one file, all or none.";
    const EFFECT: Effect = Effect::Writes;

    async fn run(&self, turn: &AgentTurn, arguments: MultiEditArguments) -> Result<String> {
        let replacements = arguments.edits.into_iter().map(Into::into).collect();
        edit(turn, Self::NAME, &arguments.file_path, replacements).await
    }
}

pub struct ApplyPatch;

#[derive(Deserialize, JsonSchema)]
pub struct PatchArguments {
    /// A unified diff, or a text from *** Begin Patch to *** End Patch
    patch: String,
}

impl Tool for ApplyPatch {
    type Arguments = PatchArguments;
    const NAME: &str = "apply_patch";
    const DESCRIPTION: &str = "Adds, changes, moves and deletes files, all or none.";
    const EFFECT: Effect = Effect::Writes;

    async fn run(&self, turn: &AgentTurn, arguments: PatchArguments) -> Result<String> {
        patch(turn, &arguments.patch).await
    }
}

async fn whole(turn: &AgentTurn, name: &Path, content: String) -> Result<String> {
    let place = turn.workspace.writable(name)?;
    let (path, mut earlier) = (turn.workspace.worktree.top.join(place.path.to_path()), Vec::new());
    if path.is_file() {
        // If it can't be read, the coordinator says so.
        let _ = std::fs::File::open(path)
            .and_then(|file| file.take(limits::KEPT_FILE_BYTES as u64).read_to_end(&mut earlier));
    }
    let masks = |text: &str| text.matches(Secrets::MASK).count();
    let mut earlier_text = String::from_utf8_lossy(&earlier).into_owned();
    let true_masks = masks(&earlier_text);
    turn.workspace.secrets.redact(&mut earlier_text);
    if masks(&content) > true_masks && masks(&earlier_text) > true_masks {
        return Err(Error::refused(format!(
            "{} holds a secret that you were shown as {}",
            place.path,
            Secrets::MASK
        ))
        .hint("use `edit` on the other lines, so that the secret stays as it is"));
    }
    let preview = prefixed('+', &content);
    let file = FilePatch::Add {
        path: place,
        content: styled_like(&earlier, &content),
        executable: None,
        must_be_new: false,
    };
    apply(turn, "write", vec![file], &preview).await
}

async fn edit(
    turn: &AgentTurn,
    tool: &'static str,
    name: &Path,
    replacements: Vec<Replacement>,
) -> Result<String> {
    let path = turn.workspace.writable(name)?;
    let preview: String =
        replacements.iter().map(|it| prefixed('-', &it.old) + &prefixed('+', &it.new)).collect();
    apply(turn, tool, vec![FilePatch::Edit { path, replacements }], &preview).await
}

async fn patch(turn: &AgentTurn, patch: &str) -> Result<String> {
    let workspace = &turn.workspace;
    let files = place_patch(patch, &workspace.worktree, &workspace.folder)?;
    for place in files.iter().flat_map(FilePatch::paths) {
        workspace.writable(&workspace.worktree.top.join(place.path.to_path()))?;
    }
    apply(turn, "apply_patch", files, patch).await
}

fn prefixed(sign: char, text: &str) -> String {
    text.lines().map(|line| format!("{sign}{line}\n")).collect()
}

async fn apply(
    turn: &AgentTurn,
    tool: &'static str,
    files: Vec<FilePatch>,
    preview: &str,
) -> Result<String> {
    const PREVIEW_BYTES: usize = 4096;
    let deletes = files.iter().any(|file| matches!(file, FilePatch::Delete { .. }));
    let paths = files.iter().flat_map(FilePatch::paths).map(|place| place.path.clone()).collect();
    turn.permit(Action::Write { paths, deletes }, Clip::of(preview, PREVIEW_BYTES)).await?;
    let write = move |workspace: &Workspace| {
        workspace.gate().write(workspace.worktree.clone(), tool, files)
    };
    let applied = turn.workspace.blocking(write).await??;
    let report = match applied.changes.len() {
        0 => "Nothing changed: it was so already.".to_owned(),
        _ => {
            format!("Changed {}.", text::some_of(applied.changes.iter().map(|change| &change.path)))
        }
    };
    Ok(with_notes(report, applied.notes))
}
