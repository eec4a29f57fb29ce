//! Questions to a journal that has caught up with the files.

mod selection;

use mflow_protocol::{AgentId, BlameLine, Change, ChangeId, Code, Error, Result, limits, text};
use mflow_text::lines;

use crate::host::Found;
use crate::sources::Sources;
use crate::store::{File, Store};
use crate::wording;
pub use selection::Choice;

pub fn show(store: &Store, id: ChangeId) -> Result<String> {
    let Change { path, after, .. } = store.located(id)?.change;
    let content = store.content(after)?;
    let why = if content.exists() { "is known by its hash alone" } else { "deleted the file" };
    let missing = || {
        Error::new(Code::Incomplete, format!("change {id} to {path} {why}"))
            .hint(format!("`mflow diff {id}` shows what is known"))
    };
    content.bytes().filter(|_| content.exists()).map(text::encode).ok_or_else(missing)
}

pub fn blame(sources: &Sources<'_>, file: &File, found: &Found) -> Result<Vec<BlameLine>> {
    let current = sources.as_journaled(file, found)?.content;
    let Some(bytes) = current.text().filter(|_| current.exists()) else {
        let why = if current.exists() { "is not a text file" } else { "doesn't exist" };
        return Err(Error::usage(format!("{} {why}", file.path))
            .hint("`mflow log --path` lists the changes to any path"));
    };
    let authors = sources.line_authors(file, ChangeId(0), limits::TRACED_CHANGES)?;
    let describe = |(index, line): (usize, &[u8])| {
        let owner = authors.get(index).and_then(Option::as_ref);
        BlameLine {
            line: index + 1,
            text: text::encode(line).trim_end_matches(['\r', '\n']).to_owned(),
            change: owner.map(|change| change.id),
            agent: owner.and_then(|change| change.worker().cloned()),
            candidates: owner.map(|change| change.candidates.clone()).unwrap_or_default(),
        }
    };
    Ok(lines(bytes).into_iter().enumerate().map(describe).collect())
}

/// What others have changed in `files` since the agent read them.
pub fn unseen(sources: &mut Sources<'_>, agent: &AgentId, files: &[File]) -> Result<String> {
    let mut reports = Vec::new();
    for file in files {
        let current = sources.store.head(file)?.and_then(|head| head.version);
        let view = sources.view(agent, file)?;
        if let Some(base) = view.base.filter(|base| base.version != current) {
            let changes = sources.others_changes(agent, file, view.complete_to)?;
            let (base, current) = (sources.content(base.version)?, sources.content(current)?);
            reports.push(wording::unseen(&file.path, &changes, &base, &current));
        }
    }
    Ok(reports.join("\n"))
}
