//! The system prompt, which is sent on every step and so outlives compaction.

use std::io::Read;
use std::path::{Path, PathBuf};

use mflow_platform::files::{resolve, shown};
use mflow_protocol::limits;

use crate::AgentTurn;

const ROLE: &str = "\
You are mflow's coding agent. Do what the user asks by calling tools, check your work where you can, \
then report briefly what you did and what is left. Never claim a result that you haven't seen.

Other agents and people may be editing this repository at the same time. mflow takes and frees the \
locks for you. If it refuses a write because a file changed, keep the other change and make yours \
again. Don't undo, stash or commit others' work, and don't work around a refusal.

Read a file before you change it, and prefer `edit` to `write`. Calls that don't depend on each \
other can go in one reply.";

pub fn system_prompt(turn: &AgentTurn) -> String {
    let (workspace, policy) = (&turn.workspace, turn.policy);
    let top = &workspace.worktree.top;
    let mut sections = vec![
        ROLE.to_owned(),
        format!(
            "Working folder: {}\nWorktree: {}\nSystem: {}\nProfile: {}\nMode: {}",
            shown(&workspace.folder),
            shown(top),
            std::env::consts::OS,
            policy.profile,
            policy.mode
        ),
    ];
    if !policy.may_write() {
        sections.push(
            "You can't change files. Look, and report what you find or would change.".to_owned(),
        );
    }
    let mut folders: Vec<_> =
        workspace.folder.ancestors().take_while(|folder| folder.starts_with(top)).collect();
    folders.reverse();
    // A committed link must not send a private file to the provider.
    let is_inside = |path: &PathBuf| workspace.readable(path).is_ok();
    let own =
        workspace.environment.config_home().and_then(|config| agents_file(&config.join("mflow")));
    for path in own.into_iter().chain(folders.into_iter().filter_map(agents_file).filter(is_inside))
    {
        sections.extend(
            read(&path).map(|text| format!("Instructions from {}:\n\n{text}", shown(&path))),
        );
    }
    sections.extend(turn.goal.clone());
    let mut prompt = sections.join("\n\n");
    workspace.secrets.redact(&mut prompt);
    prompt
}

fn agents_file(folder: &Path) -> Option<PathBuf> {
    let names = ["AGENTS.md", "agents.md", "Agents.md", "AGENTS.MD"];
    names.into_iter().map(|name| folder.join(name)).find(|path| path.is_file())
}

fn read(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(resolve(path))
        .ok()?
        .take(limits::INSTRUCTIONS_BYTES as u64)
        .read_to_end(&mut bytes)
        .ok()?;
    let text = encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n");
    let rest = if bytes.len() == limits::INSTRUCTIONS_BYTES {
        "\n(It goes on; read the file for the rest.)"
    } else {
        ""
    };
    Some(format!("{}{rest}", text.trim()))
}
