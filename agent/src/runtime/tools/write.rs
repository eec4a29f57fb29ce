//! The tools that write files. The coordinator does the writing, under the lease and past the guard.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use mflow_protocol::{Error, FilePatch, Replacement, Result, limits, text};
use mflow_text::styled_like;

use super::{Clip, with_notes};
use crate::Secrets;
use crate::permissions::{Deed, writable};
use crate::supervisor::Live;

pub async fn whole(live: &Arc<Live>, name: &Path, content: String) -> Result<String> {
    let place = writable(&live.setup.worktree, &live.setup.folder, name)?;
    let (path, mut earlier) = (live.setup.worktree.top.join(place.path.to_path()), Vec::new());
    if path.is_file() {
        // If it can't be read, the coordinator says so.
        let _ = std::fs::File::open(path)
            .and_then(|file| file.take(limits::KEPT_FILE_BYTES as u64).read_to_end(&mut earlier));
    }
    let masks = |text: &str| text.matches(Secrets::MASK).count();
    let mut earlier_text = String::from_utf8_lossy(&earlier).into_owned();
    let true_masks = masks(&earlier_text);
    live.setup.secrets.redact(&mut earlier_text);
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
    apply(live, "write", vec![file], &preview).await
}

pub async fn edit(
    live: &Arc<Live>,
    tool: &'static str,
    name: &Path,
    replacements: Vec<Replacement>,
) -> Result<String> {
    let path = writable(&live.setup.worktree, &live.setup.folder, name)?;
    let preview: String =
        replacements.iter().map(|it| prefixed('-', &it.old) + &prefixed('+', &it.new)).collect();
    apply(live, tool, vec![FilePatch::Edit { path, replacements }], &preview).await
}

pub async fn patch(live: &Arc<Live>, patch: &str) -> Result<String> {
    let (worktree, folder) = (&live.setup.worktree, &live.setup.folder);
    let files = mflow_client::place_patch(patch, worktree, folder)?;
    for place in files.iter().flat_map(FilePatch::paths) {
        writable(worktree, &worktree.top, &place.path.to_path())?;
    }
    apply(live, "apply_patch", files, patch).await
}

fn prefixed(sign: char, text: &str) -> String {
    text.lines().map(|line| format!("{sign}{line}\n")).collect()
}

async fn apply(
    live: &Arc<Live>,
    tool: &'static str,
    files: Vec<FilePatch>,
    preview: &str,
) -> Result<String> {
    const PREVIEW_BYTES: usize = 4096;
    let deletes = files.iter().any(|file| matches!(file, FilePatch::Delete { .. }));
    let paths: Vec<_> =
        files.iter().flat_map(FilePatch::paths).map(|place| place.path.as_str()).collect();
    let (deed, verb) =
        if deletes { (Deed::Delete, "write or delete") } else { (Deed::Write, "write") };
    live.permit(deed, format!("{verb} {}", paths.join(", ")), Clip::of(preview, PREVIEW_BYTES))
        .await?;
    let applied = live
        .blocking(move |live| live.gate().write(live.setup.worktree.clone(), tool, files))
        .await??;
    let report = match applied.changes.len() {
        0 => "Nothing changed: it was so already.".to_owned(),
        _ => {
            format!("Changed {}.", text::some_of(applied.changes.iter().map(|change| &change.path)))
        }
    };
    Ok(with_notes(report, applied.notes))
}
