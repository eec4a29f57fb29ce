//! What agents are told: who, what, a bounded diff, and the one next step.

use std::collections::BTreeSet;

use mflow_client::history::{Loss, name, name_or, names};
use mflow_protocol::time::format_duration;
use mflow_protocol::{
    AgentId, Ask, Change, ChangeId, ChangeKind, Code, Error, RepoPath, SweepEffect, Timestamp,
    limits, text,
};
use mflow_text::{Content, HunkError, Miss, unified};

use crate::leases::{Ended, Lease};
use crate::room::Elsewhere;

/// Why a write is refused.
pub struct Stale {
    pub changes: Vec<Change>,
    /// The version from which the diff is shown.
    pub since: Option<Content>,
    pub has_read: bool,
    pub next: Next,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Next {
    IncludeTheirChanges,
    MatchCurrentText,
    Read,
    Repeat,
    KeepOrRepeat,
}

fn full_diff(before: &Content, after: &Content) -> Option<String> {
    before.text().zip(after.text()).map(|(before, after)| unified(before, after))
}

pub fn shows_all(before: &Content, after: &Content) -> bool {
    full_diff(before, after).is_some_and(|diff| diff.len() <= limits::SHOWN_DIFF_BYTES)
}

pub fn diff(before: &Content, after: &Content) -> String {
    let Some(diff) = full_diff(before, after).filter(|_| after.exists()) else {
        return if after.exists() { "(no diff can be shown)" } else { "(the file was deleted)" }
            .to_owned();
    };
    bounded(&diff)
}

fn bounded(diff: &str) -> String {
    let (shown, rest) = diff.split_at(diff.floor_char_boundary(limits::SHOWN_DIFF_BYTES));
    let shown = text::printable(&shown.replace("\r\n", "\n")).trim_end_matches('\n').to_owned();
    match rest.lines().count() {
        0 => shown,
        more => format!(
            "{shown}\n… ({} not shown; read the file for the rest)",
            text::count(more, "more line")
        ),
    }
}

/// How the guard begins a refusal.
pub const REFUSAL: &str = "mflow refused";

pub fn refusal(reasons: &[String]) -> String {
    const MOST: usize = 4;
    let more = (reasons.len() > MOST)
        .then(|| format!("The same goes for {}.", text::count(reasons.len() - MOST, "more file")));
    let reasons: Vec<_> = reasons.iter().take(MOST).cloned().chain(more).collect();
    format!("{REFUSAL} this call, and nothing was changed. {}", reasons.join("\n\n"))
}

pub fn lease_refusal(error: &Error) -> String {
    let next = match error.code {
        Code::Deadlock | Code::Refused => &error.hint,
        _ => "work on something else and try again later; don't get around it by other means",
    };
    refusal(&[format!("{}.\nNext: {next}.", error.message)])
}

/// The first half of a refusal, with the diff.
pub fn stale_cause(path: &RepoPath, stale: &Stale, current: &Content) -> String {
    let who = names(&stale.changes);
    let mut parts = vec![match (stale.next, stale.has_read) {
        (Next::KeepOrRepeat, _) => format!(
            "It would drop lines of {path} that were written while subagents ran, marked + here:"
        ),
        (_, true) => format!("{path} was changed by {who} since you read it:"),
        (_, false) if stale.changes.is_empty() => {
            format!("mflow has no record that you have read {path}.")
        }
        (_, false) => format!("{path} holds changes by {who}, and you have not read all of it."),
    }];
    parts.extend(stale.since.as_ref().map(|since| diff(since, current)));
    parts.join("\n")
}

pub fn stale(
    path: &RepoPath,
    cause: String,
    next: Next,
    kept: Option<ChangeId>,
    is_reserved: bool,
) -> String {
    let mut parts = vec![cause];
    parts.extend(kept.map(|id| format!("Your version is kept; `mflow show {id}` prints it.")));
    parts.extend(is_reserved.then(|| {
        format!("The file is reserved for you for {}.", format_duration(limits::RESERVATION))
    }));
    parts.push(match next {
        Next::IncludeTheirChanges => {
            "Next: make your change again, keeping the changes above.".to_owned()
        }
        Next::MatchCurrentText => {
            "Next: repeat the edit with old text that matches the file exactly as it is now."
                .to_owned()
        }
        Next::Read => format!("Next: read all of {path}, then make your change again."),
        Next::Repeat => "Next: if you still mean to do this, repeat the call.".to_owned(),
        Next::KeepOrRepeat => {
            "Next: write it again with those lines, or repeat this call if you mean to drop them."
                .to_owned()
        }
    });
    parts.join("\n")
}

pub fn unseen(path: &RepoPath, changes: &[Change], before: &Content, after: &Content) -> String {
    format!("{path} was changed by {} since you read it:\n{}", names(changes), diff(before, after))
}

pub fn changed_meanwhile(
    path: &RepoPath,
    changes: &[Change],
    before: &Content,
    after: &Content,
) -> String {
    format!(
        "{}\nYour edit still applies. Keep these changes.",
        unseen(path, changes, before, after)
    )
}

pub fn reverted(path: &RepoPath, shown: &Content, current: &Content) -> String {
    format!("A change to {path} that you were shown has been taken back:\n{}", diff(shown, current))
}

fn actor(change: &Change) -> String {
    change
        .agent
        .as_ref()
        .filter(|it| !it.is_person())
        .map_or_else(|| "A person".to_owned(), ToString::to_string)
}

pub fn undone(undo: &Change) -> String {
    format!("{} undid your change to {}.", actor(undo), undo.path)
}

/// What git brings back is told once for all files.
pub fn redone(change: &Change) -> String {
    match change.kind {
        ChangeKind::Git => {
            "Git has put back the work of yours that it had taken out of the files.".to_owned()
        }
        _ => format!("Your change to {} is back.", change.path),
    }
}

pub fn stashed(change: &Change) -> String {
    format!(
        "{} ran `git stash`, which took uncommitted work of yours out of the files. It \
            is not lost: `git stash show -u` lists it, and whoever stashed it can pop it. \
            Don't write it again.",
        actor(change)
    )
}

fn names_of(victims: &BTreeSet<Option<AgentId>>) -> String {
    text::some_of(victims.iter().map(|victim| name(victim.as_ref())))
}

pub fn repaired(
    path: &RepoPath,
    victims: &BTreeSet<Option<AgentId>>,
    writer: Option<&AgentId>,
    before: &Content,
    after: &Content,
) -> String {
    format!(
        "A write to {path} by {} crossed one by {}. mflow put the overwritten lines back:\n{}\n\
            Check that the two changes still fit together.",
        name(writer),
        names_of(victims),
        diff(before, after)
    )
}

pub fn lost(
    path: &RepoPath,
    loss: &Loss,
    (writer, suspects): (Option<&AgentId>, &[AgentId]),
    id: ChangeId,
    diff: &str,
    overlaps: bool,
) -> String {
    format!(
        "A write to {path} by {} removed work by {} that the writer may not have seen. This would put it back:\n{diff}\n\
            It is kept. Unless it was meant to go, `mflow restore {id}{}` brings it back{}.",
        name_or(writer, suspects),
        text::some_of(loss.victims.iter().map(|victim| name_or(victim.as_ref(), &loss.candidates))),
        if overlaps { " --force" } else { "" },
        if overlaps { ", in place of the lines that replaced it" } else { "" },
    )
}

pub fn sweep(command: &str, effect: SweepEffect, agent: &AgentId, changes: &[Change]) -> String {
    let paths: BTreeSet<_> = changes.iter().map(|change| &change.path).collect();
    let id = text::one_line(agent.as_str());
    let (verb, instead) = match effect {
        SweepEffect::Discard => (
            "discard",
            format!(
                "to take back only your own edits, run `mflow undo --agent {id}`, with `--path FILE` for one file"
            ),
        ),
        SweepEffect::Hide => (
            "hide",
            format!(
                "to set only your own edits aside, run `mflow undo --agent {id}`; `mflow undo --agent {id} --last 1` brings them back"
            ),
        ),
        SweepEffect::Commit => (
            "stage or commit",
            "to commit only your own edits, run `mflow commit -m MESSAGE`".to_owned(),
        ),
    };
    format!(
        "`{command}` would {verb} uncommitted work by {}, still at work here, in {}.\nNext: {instead}.",
        names(changes),
        text::some_of(paths)
    )
}

pub fn foreign_stash(command: &str, owner: &AgentId) -> String {
    format!(
        "`{command}` would take a stash made by {}; all worktrees share one list.\n\
            Next: find your own with `git stash list`, and name it, as in `git stash pop stash@{{1}}`.",
        name(Some(owner))
    )
}

fn describe(lease: &Lease, now: Option<Timestamp>) -> String {
    let Ask { holder, kind, shared, .. } = &lease.ask;
    let what = text::some_of(lease.ask.labels().iter().map(|label| text::one_line(label)));
    if lease.token.is_none() {
        return format!("{} has long been waiting for {what}", name(Some(holder)));
    }
    let kind = match (kind.noun(), shared) {
        ("edit", _) => "an edit lease".to_owned(),
        (noun, true) => format!("a shared {noun}"),
        (noun, false) => format!("a {noun}"),
    };
    let left = now.map(|now| format!(" for {} more", format_duration(lease.deadline.since(now))));
    let reason = lease.reason.as_ref().map(|reason| format!(" ({})", text::one_line(reason)));
    format!(
        "{} has {kind} on {what}{}{}",
        name(Some(holder)),
        left.unwrap_or_default(),
        reason.unwrap_or_default()
    )
}

pub fn held(code: Code, ask: &Ask, blockers: &[Lease], now: Timestamp) -> Error {
    let who = text::some_of(blockers.iter().map(|lease| describe(lease, Some(now))));
    let what = text::some_of(ask.labels().iter().map(|label| text::one_line(label)));
    match code {
        Code::Timeout => Error::new(code, format!("timed out waiting for {what}: {who}"))
            .hint("try again later, or with a longer --timeout"),
        _ => Error::new(code, format!("can't take {what}: {who}"))
            .hint("try again later; `lock` and `claim` can --wait"),
    }
}

pub fn deadlock(cycle: &[AgentId]) -> Error {
    let chain: Vec<_> = cycle.iter().chain(cycle.first()).map(|agent| name(Some(agent))).collect();
    Error::new(Code::Deadlock, format!("deadlock: {}", chain.join(" waits for ")))
        .hint("free your locks and claims with `mflow unlock`, then ask for all that you need in one command")
}

pub fn not_held(ended: Option<&Ended>, holders: &[Lease]) -> Error {
    let mut message = match ended {
        Some(Ended { ask, why }) => {
            let what = text::some_of(ask.labels().iter().map(|label| text::one_line(label)));
            format!("your {} on {what} is over: {}", ask.kind.noun(), text::one_line(why))
        }
        None => "you don't hold that lock".to_owned(),
    };
    if !holders.is_empty() {
        message = format!(
            "{message}; {}",
            text::some_of(holders.iter().map(|lease| describe(lease, None)))
        );
    }
    Error::new(Code::NotHeld, message).hint("nothing was changed; `mflow locks` shows the holders, and `unlock --force` frees another's")
}

pub fn bad_hunk(path: &RepoPath, error: &HunkError) -> Error {
    match error {
        HunkError::NotFound { hunk, first_line } => Error::refused(format!(
            "{path}: hunk {hunk} doesn't match; it starts with `{}`",
            text::one_line(first_line)
        ))
        .hint("nothing was written; read the file and copy its lines exactly"),
        HunkError::Ambiguous { hunk, lines } => {
            Error::refused(format!("{path}: hunk {hunk} matches at lines {}", text::some_of(lines)))
                .hint(
                    "nothing was written; add more context lines, or name the function after `@@`",
                )
        }
    }
}

pub fn bad_anchor(path: &RepoPath, miss: &Miss) -> Error {
    let (what, next) = match miss.is_ambiguous {
        true => ("is there more than once", "add the lines around it, or set `replace_all`"),
        false => ("is not there", "read the file and copy its text exactly"),
    };
    Error::refused(format!("{path}: the old text of edit {} {what}", miss.number))
        .hint(format!("nothing was written; {next}"))
}

pub fn lease_taken() -> Error {
    Error::new(Code::Cancelled, "its lease was taken away before it could write").hint("try again")
}

pub fn gone(ask: &Ask, why: &str) -> String {
    let what = text::some_of(ask.labels().iter().map(|label| text::one_line(label)));
    format!("Your {} on {what} is gone: {}.", ask.kind.noun(), text::one_line(why))
}

pub fn room_is_down(cause: &Error) -> Error {
    Error::unavailable(format!("the room is out of reach: {cause}"))
        .hint(format!("{}; --local locks this worktree only", cause.hint))
}

pub fn overlap(
    path: &RepoPath,
    Elsewhere { checkout, change }: &Elsewhere,
    conflicts: bool,
) -> String {
    let who = change.agent.as_ref().map_or_else(String::new, |agent| format!(", by {agent}"));
    let branch = change
        .branch
        .as_ref()
        .map_or_else(String::new, |branch| format!(" on branch {}", text::one_line(branch)));
    let diff =
        change.diff().map_or_else(|| "(no diff can be shown)".to_owned(), |diff| bounded(&diff));
    let next = match conflicts {
        true => {
            "Your edit would conflict with it when the two are merged.\n\
                Next: leave those lines alone, or repeat the call to go ahead anyway.\n"
        }
        false => "Your edit doesn't conflict with it.",
    };
    format!(
        "{} has an unmerged change to {path}{branch}{who}:\n{diff}\n{next}",
        text::one_line(checkout)
    )
}
