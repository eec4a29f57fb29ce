//! What agents are told in notes and errors. A refusal travels as facts, and its client words it.

use std::collections::BTreeSet;

use mflow_client::history::{Loss, name, name_or, names};
use mflow_client::wording;
use mflow_protocol::time::format_duration;
use mflow_protocol::{
    AgentId, Ask, Change, ChangeId, ChangeKind, Code, Error, Excerpt, RepoPath, Timestamp,
    UnmergedChange, text,
};
use mflow_text::{Content, HunkError, Miss, unified};

use crate::leases::{Ended, Lease};

pub fn excerpt(before: &Content, after: &Content) -> Excerpt {
    match before.text().zip(after.text()) {
        _ if !after.exists() => Excerpt::Deleted,
        Some((before, after)) => Excerpt::of(&unified(before, after)),
        None => Excerpt::Unavailable,
    }
}

pub fn diff(before: &Content, after: &Content) -> String {
    wording::excerpt(&excerpt(before, after))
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

pub fn overlap(path: &RepoPath, change: &UnmergedChange) -> String {
    format!("{}\nYour edit doesn't conflict with it.", wording::unmerged(path, change))
}
