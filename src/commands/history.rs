//! The journal's commands, and `apply-patch`.

use std::io::IsTerminal;
use std::path::Path;

use mflow_client::{Choice, CommitRequest, FileStat, Preview, place_patch};
use mflow_platform::files::{failed, read_bounded};
use mflow_protocol::{
    AgentId, Applied, BlameLine, Change, ChangeId, ChangeKind, Code, Error, FileDiff, Request,
    Result, Rewrite, Selection, limits, text,
};
use serde_json::json;

use crate::args::{CommitFlags, Decide, Select};
use crate::context::{Context, has_piped_input};
use crate::output::{BAD, DIM, GOOD, Output, clock, colour_diff, paint, table};

fn selection(context: &Context, select: &Select) -> Result<Selection> {
    Ok(Selection {
        agent: select.agent.clone(),
        changes: select.changes.iter().copied().map(ChangeId).collect(),
        last: select.last.map(Into::into),
        turn: select.turn,
        ..context.worktree.selection(&context.cwd, &select.paths)?
    })
}

fn choice(context: &Context, select: &Select, decide: &Decide) -> Result<Choice> {
    Ok(Choice::new(selection(context, select)?, decide.unsure))
}

/// Short enough for a column. `mflow diff N` names every candidate.
fn author(agent: Option<&AgentId>, candidates: &[AgentId]) -> String {
    match (agent, candidates) {
        (Some(agent), _) => agent.to_string(),
        (None, []) => "unknown author".to_owned(),
        (None, [only]) => format!("unsure ({only}?)"),
        (None, several) => format!("unsure ({} agents?)", several.len()),
    }
}

fn author_of(change: &Change) -> String {
    match (change.kind, &change.agent) {
        (ChangeKind::Git, None) => "-".to_owned(),
        (_, agent) => author(agent.as_ref(), &change.candidates),
    }
}

fn verb(change: &Change) -> &'static str {
    match (change.before, change.after) {
        (None, _) => "created",
        (_, None) => "deleted",
        _ => "changed",
    }
}

pub fn log(context: &Context, select: &Select, kept: bool, out: &mut Output) -> Result<u8> {
    let changes: Vec<Change> = context.client().pages(
        Selection { kept, ..selection(context, select)? },
        Request::Log,
        |change: &Change| change.id,
    )?;
    let row = |change: &Change| {
        let state = match (change.settled, change.kind.is_applied()) {
            (true, true) => "undone",
            (true, false) => "settled",
            (false, true) if change.before.and(change.after).is_none() => verb(change),
            (false, _) => "",
        };
        vec![
            change.id.to_string(),
            clock(change.time),
            change.kind.name().to_owned(),
            author_of(change),
            change.path.to_string(),
            paint(DIM, state),
        ]
    };
    Ok(out.items("journal.log", &changes, "No change is on record.", || {
        table(0, changes.iter().map(row))
    }))
}

/// A terminal gets text that is safe to show. A pipe or a file gets the bytes, for another program.
fn print_content(content: &str, out: &mut Output, for_terminal: impl FnOnce(&str) -> String) {
    match std::io::stdout().is_terminal() {
        _ if out.is_json => {}
        true => out.say(&for_terminal(&text::printable(&content.replace("\r\n", "\n")))),
        false => out.raw(&text::decode(content)),
    }
}

pub fn diff(context: &Context, select: &Select, out: &mut Output) -> Result<u8> {
    let mut diffs =
        context
            .client()
            .pages(selection(context, select)?, Request::Diff, |diff: &FileDiff| diff.change.id)?;
    diffs.reverse();
    for FileDiff { change, diff } in diffs.iter().filter(|_| !out.is_json).collect::<Vec<_>>() {
        let who = match &change.candidates[..] {
            [] if change.kind == ChangeKind::Git && change.agent.is_none() => String::new(),
            [] => format!(" by {}", author_of(change)),
            candidates => format!(" by {} or a person", text::some_of(candidates)),
        };
        let heading = format!(
            "# change {}: {}{who}, {}\n",
            change.id,
            change.kind.name(),
            clock(change.time)
        );
        print_content(&(heading + diff), out, colour_diff);
    }
    Ok(out.items("journal.diff", &diffs, "No change is on record.", String::new))
}

pub fn net(
    context: &Context,
    select: &Select,
    decide: &Decide,
    stat: bool,
    out: &mut Output,
) -> Result<u8> {
    let preview = context.client().net_diff(&choice(context, select, decide)?)?;
    Ok(show_preview("journal.net", &preview, stat, out))
}

fn show_preview(name: &str, preview: &Preview, stat: bool, out: &mut Output) -> u8 {
    preview.notes.iter().for_each(|note| out.comment(note));
    if preview.items.is_empty() {
        out.comment("No file would differ.");
    } else if !stat {
        print_content(&preview.diff, out, colour_diff);
    }
    let row = |FileStat { path, added, removed }: &FileStat| match added.zip(*removed) {
        Some((added, removed)) => vec![
            path.to_string(),
            paint(GOOD, format_args!("+{added}")),
            paint(BAD, format_args!("-{removed}")),
        ],
        None => vec![path.to_string(), paint(DIM, "not text")],
    };
    out.result(name, preview, || table(0, preview.items.iter().filter(|_| stat).map(row)))
}

pub fn assign(context: &Context, changes: &[u64], to: String, out: &mut Output) -> Result<u8> {
    let ids = changes.iter().copied().map(ChangeId).collect();
    let changes = context.client().assign(context.caller(), ids, Some(to))?;
    let row =
        |change: &Change| vec![change.id.to_string(), author_of(change), change.path.to_string()];
    Ok(out.items("journal.assigned", &changes, "", || table(0, changes.iter().map(row))))
}

pub fn unseen(context: &Context, out: &mut Output) -> Result<u8> {
    let report: String = context
        .client()
        .ask(&Request::Unseen { caller: context.caller(), root: context.worktree.root() })?;
    if report.is_empty() {
        out.comment("Nothing that you have read has changed since.");
    }
    Ok(out.result("journal.unseen", &json!({ "report": report }), || colour_diff(&report)))
}

pub fn show(context: &Context, change: u64, out: &mut Output) -> Result<u8> {
    let content: String = context.client().ask(&Request::Show(ChangeId(change)))?;
    print_content(&content, out, str::to_owned);
    Ok(out.result("journal.show", &json!({ "id": change, "content": content }), String::new))
}

pub fn blame(context: &Context, path: &Path, out: &mut Output) -> Result<u8> {
    let lines: Vec<BlameLine> =
        context.client().ask(&Request::Blame(context.worktree.named(&context.cwd, path)?))?;
    let row = |line: &BlameLine| {
        let (change, who) = line.change.map_or_else(
            || ("-".to_owned(), "-".to_owned()),
            |id| (id.to_string(), author(line.agent.as_ref(), &line.candidates)),
        );
        vec![
            paint(DIM, change),
            who,
            paint(DIM, line.line),
            text::printable(&line.text).into_owned(),
        ]
    };
    Ok(out.items("journal.blame", &lines, "The file is empty.", || table(0, lines.iter().map(row))))
}

fn rewrite(context: &Context, name: &str, rewrite: Rewrite, out: &mut Output) -> Result<u8> {
    let applied =
        context.client().rewrite(context.caller(), context.enclosing_leases(), rewrite)?;
    Ok(show_applied(name, &applied, out))
}

fn show_applied(name: &str, applied: &Applied, out: &mut Output) -> u8 {
    applied.notes.iter().for_each(|note| out.comment(note));
    let line = |change: &Change| {
        format!(
            "{} {} {}\n",
            verb(change),
            change.path,
            paint(DIM, format_args!("(change {})", change.id))
        )
    };
    out.result(
        name,
        &json!({ "items": applied.changes, "notes": applied.notes }),
        || match &applied.changes[..] {
            [] => "The files were already so.".to_owned(),
            changes => changes.iter().map(line).collect(),
        },
    )
}

pub fn undo(
    context: &Context,
    select: &Select,
    decide: &Decide,
    dry_run: bool,
    out: &mut Output,
) -> Result<u8> {
    let mut choice = choice(context, select, decide)?;
    if select.is_empty() {
        choice.selection.last = Some(1);
    }
    let (mut client, caller) = (context.client(), context.caller());
    Ok(match dry_run {
        true => show_preview("undo.planned", &client.preview_undo(caller, &choice)?, false, out),
        false => show_applied(
            "edit.undone",
            &client.undo(caller, context.enclosing_leases(), &choice)?,
            out,
        ),
    })
}

pub fn restore(context: &Context, change: u64, force: bool, out: &mut Output) -> Result<u8> {
    rewrite(context, "edit.restored", Rewrite::Restore { change: ChangeId(change), force }, out)
}

pub fn dismiss(context: &Context, change: u64, out: &mut Output) -> Result<u8> {
    context.client().rewrite(context.caller(), Vec::new(), Rewrite::Dismiss(ChangeId(change)))?;
    Ok(out.result("edit.dismissed", &json!({ "id": change }), || {
        format!("Change {change} no longer counts as lost, and may be pruned.")
    }))
}

pub fn apply_patch(context: &Context, file: Option<&Path>, out: &mut Output) -> Result<u8> {
    let unreadable =
        |error| failed(Code::Usage, "read", file.unwrap_or(Path::new("stdin")), &error);
    let source: Box<dyn std::io::Read> = match file.filter(|file| *file != Path::new("-")) {
        Some(file) => Box::new(std::fs::File::open(context.cwd.join(file)).map_err(unreadable)?),
        None if has_piped_input() => Box::new(std::io::stdin().lock()),
        None => {
            return Err(
                Error::usage("no patch was given").hint("name a file, or pipe the patch in")
            );
        }
    };
    let bytes = read_bounded(source, limits::PAYLOAD_BYTES, unreadable)?;
    let files = place_patch(&text::encode(&bytes), &context.worktree, &context.cwd)?;
    rewrite(context, "edit.applied", Rewrite::Patch(files), out)
}

pub fn commit(context: &Context, flags: &CommitFlags, out: &mut Output) -> Result<u8> {
    let request = CommitRequest {
        caller: context.caller(),
        inside: context.enclosing_leases(),
        choice: choice(context, &flags.select, &flags.decide)?,
        message: flags.message.join("\n\n"),
        runs_hooks: !flags.no_verify,
        together: flags.together,
    };
    if flags.dry_run {
        return Ok(show_preview(
            "commit.planned",
            &context.client().preview_commit(request)?,
            false,
            out,
        ));
    }
    let commit = context.client().commit(request)?;
    commit.notes.iter().for_each(|note| out.comment(note));
    if !commit.output.is_empty() {
        out.comment(commit.output.trim_end());
    }
    Ok(out.result("commit.created", &commit, || {
        format!("Committed {} as {}.", text::some_of(&commit.paths), &commit.id[..12])
    }))
}
