//! A refusal as a model reads it: who, what, a bounded diff, and the one next step.

use mflow_protocol::time::format_duration;
use mflow_protocol::{
    AgentId, Code, Error, Excerpt, NextStep, Objection, Refusal, RepoPath, StaleFile, SweepEffect,
    UnmergedChange, limits, text,
};

use crate::history::{name, names_of};

/// How every refusal begins.
pub const REFUSAL: &str = "mflow refused";

pub fn refusal(refusal: &Refusal) -> String {
    let why = match refusal {
        Refusal::Unguarded(error) => return unguarded(error),
        Refusal::NoLease(error) => no_lease(error),
        Refusal::Guard { objections: all, more } if more.is_empty() => objections(all),
        Refusal::Guard { objections: some, more } => {
            let (count, names) = (text::count(more.len(), "more file"), first_of(more, 50));
            format!("{}\n\nThe same goes for {count}: {names}.", objections(some))
        }
    };
    format!("{REFUSAL} this call, and nothing was changed. {why}")
}

pub fn objections(all: &[Objection]) -> String {
    all.iter().map(objection).collect::<Vec<_>>().join("\n\n")
}

fn objection(objection: &Objection) -> String {
    match objection {
        Objection::TooLarge { path, limit } => format!("{path} is {limit}."),
        Objection::Stale(file) => stale(file),
        Objection::Overlap { path, changes } => {
            const NEXT: &str = "Your edit would conflict with it when the two are merged.\n\
                Next: leave those lines alone, or repeat the call to go ahead anyway.";
            changes.iter().map(|change| format!("{}\n{NEXT}\n", unmerged(path, change))).collect()
        }
        Objection::Sweep { command, effect, agent, others, paths } => {
            let (verb, instead) = in_place_of_sweep(*effect, agent);
            format!(
                "`{command}` would {verb} uncommitted work by {}, still at work here, in {}.\nNext: {instead}.",
                names_of(others),
                first_of(paths, 5)
            )
        }
        Objection::ForeignStash { command, owner } => format!(
            "`{command}` would take a stash made by {}; all worktrees share one list.\n\
                Next: find your own with `git stash list`, and name it, as in `git stash pop stash@{{1}}`.",
            name(Some(owner))
        ),
    }
}

fn first_of<'a>(paths: impl IntoIterator<Item = &'a RepoPath>, most: usize) -> String {
    let mut paths = paths.into_iter();
    let named: Vec<_> = paths.by_ref().take(most).map(ToString::to_string).collect();
    named.join(", ") + if paths.next().is_some() { " and others" } else { "" }
}

fn unguarded(error: &Error) -> String {
    let way_out = match error.code {
        Code::Usage | Code::Limit => "",
        _ => {
            " `mflow doctor` explains more, and the user can switch mflow off with `mflow deactivate`."
        }
    };
    format!(
        "{REFUSAL} this call because it can't guard the write: {error}.\nNext: {}.{way_out}",
        error.hint
    )
}

fn no_lease(error: &Error) -> String {
    let next = match error.code {
        Code::Deadlock | Code::Refused => &error.hint,
        _ => "work on something else and try again later; don't get around it by other means",
    };
    format!("{error}.\nNext: {next}.")
}

fn stale(file: &StaleFile) -> String {
    let (path, who) = (&file.path, names_of(&file.others));
    let mut parts = vec![match (file.next, file.has_read) {
        (NextStep::KeepOrRepeat, _) => format!(
            "It would drop lines of {path} that were written while subagents ran, marked + here:"
        ),
        (_, true) => format!("{path} was changed by {who} since you read it:"),
        (_, false) if file.others.agents.is_empty() => {
            format!("mflow has no record that you have read {path}.")
        }
        (_, false) => format!("{path} holds changes by {who}, and you have not read all of it."),
    }];
    parts.extend(file.unseen.as_ref().map(excerpt));
    parts.extend(file.kept.map(|id| format!("Your version is kept; `mflow show {id}` prints it.")));
    parts.extend(file.is_reserved.then(|| {
        format!("The file is reserved for you for {}.", format_duration(limits::RESERVATION))
    }));
    let next = match file.next {
        NextStep::IncludeTheirChanges => "make your change again, keeping the changes above",
        NextStep::MatchCurrentText => {
            "repeat the edit with old text that matches the file exactly as it is now"
        }
        NextStep::Read => &format!("read all of {path}, then make your change again"),
        NextStep::Repeat => "if you still mean to do this, repeat the call",
        NextStep::KeepOrRepeat => {
            "write it again with those lines, or repeat this call if you mean to drop them"
        }
    };
    format!("{}\nNext: {next}.", parts.join("\n"))
}

/// What the command would do, and how to do that to one's own edits alone.
fn in_place_of_sweep(effect: SweepEffect, agent: &AgentId) -> (&'static str, String) {
    let undo = format!("mflow undo --agent {}", text::one_line(agent.as_str()));
    match effect {
        SweepEffect::Discard => (
            "discard",
            format!(
                "to take back only your own edits, run `{undo}`, with `--path FILE` for one file"
            ),
        ),
        SweepEffect::Hide => (
            "hide",
            format!(
                "to set only your own edits aside, run `{undo}`; `{undo} --last 1` brings them back"
            ),
        ),
        SweepEffect::Commit => (
            "stage or commit",
            "to commit only your own edits, run `mflow commit -m MESSAGE`".to_owned(),
        ),
    }
}

pub fn unmerged(path: &RepoPath, change: &UnmergedChange) -> String {
    let who = change.agent.as_ref().map(|agent| format!(", by {agent}"));
    let branch = change.branch.as_ref().map(|it| format!(" on branch {}", text::one_line(it)));
    format!(
        "{} has an unmerged change to {path}{}{}:\n{}",
        text::one_line(&change.checkout),
        branch.unwrap_or_default(),
        who.unwrap_or_default(),
        excerpt(&change.diff)
    )
}

pub fn excerpt(excerpt: &Excerpt) -> String {
    let (start, more_lines) = match excerpt {
        Excerpt::Diff { start, more_lines } => (start, *more_lines),
        Excerpt::Deleted => return "(the file was deleted)".to_owned(),
        Excerpt::Unavailable => return "(no diff can be shown)".to_owned(),
    };
    let shown = text::printable(&start.replace("\r\n", "\n")).trim_end_matches('\n').to_owned();
    match more_lines {
        0 => shown,
        more => format!(
            "{shown}\n… ({} not shown; read the file for the rest)",
            text::count(more, "more line")
        ),
    }
}
