//! The rest of the board, a table at a time.

use std::time::Duration;

use mflow_protocol::text::{count, some_of};
use mflow_protocol::time::format_duration;
use mflow_protocol::{EditEvent, LeaseInfo, Overlap, PeerInfo, Status};

use super::activity::{Activity, Edit};
use super::agents::Names;
use super::{Action, Detail, Offer, Row, Section, Tone, clock};
use crate::loops::{Loop, Phase};
use crate::session::{Answer, Approval, Grant, Lasting};
use crate::swarm::Progress;
use crate::worktrees::Standing;

pub fn requests(requests: &[Approval], names: &Names) -> Section {
    let row = |request: &Approval| {
        let answer =
            |key, label, answer| Offer::new(key, label, Action::Answer(request.id.clone(), answer));
        Row {
            offers: vec![
                answer('a', "Approve", Answer::Allow(Lasting::Once)),
                answer('s', "For the session", Answer::Allow(Lasting::Session)),
                answer('d', "Deny", Answer::Deny(None)),
            ],
            detail: Some(Detail::Text(format!("{}\n\n{}", request.action, request.preview))),
            ..Row::new(
                &request.id,
                Tone::Waiting,
                [&names.of_session(&request.session), "asks to", &request.action],
            )
        }
    };
    Section {
        title: "Requests",
        columns: &["session", "", "action"],
        rows: requests.iter().map(row).collect(),
        if_empty: "Nothing waits for approval.",
    }
}

pub fn grants(grants: &[Grant]) -> Section {
    let row = |grant: &Grant| Row {
        offers: vec![Offer::new('r', "Revoke", Action::Revoke(grant.id.clone()))],
        ..Row::new(
            &grant.id,
            Tone::Plain,
            [grant.session.as_deref().unwrap_or("this project"), "may", &grant.action],
        )
    };
    Section {
        title: "Grants",
        columns: &["for", "", "action"],
        rows: grants.iter().map(row).collect(),
        if_empty: "Nothing is granted in advance.",
    }
}

pub fn leases(status: &Status, names: &Names) -> Section {
    let row = |lease: &LeaseInfo| {
        let (key, paths, holder) =
            (String::from(lease.id), some_of(&lease.paths), names.of(&lease.holder));
        let Some(token) = lease.token else {
            return Row::new(
                key,
                Tone::Waiting,
                [
                    &holder,
                    "waits for",
                    &paths,
                    &format!("held by {}", names.list(&lease.waiting_for)),
                ],
            );
        };
        let reason = lease
            .reason
            .iter()
            .filter(|reason| **reason != holder)
            .map(|reason| format!(": {reason}"));
        let note = format!(
            "{} since {}{}",
            lease.kind.noun(),
            clock(lease.since),
            reason.collect::<String>()
        );
        let unlock = Offer::asking(
            'x',
            "Unlock",
            format!("Take {paths} from {holder}, who may be working on it?"),
            Action::Unlock(lease.id, token),
        );
        Row {
            offers: vec![unlock],
            ..Row::new(key, Tone::Plain, [&holder, "holds", &paths, &note])
        }
    };
    let mut leases: Vec<_> = status.leases.iter().collect();
    leases.sort_by_key(|lease| (lease.token.is_none(), lease.since));
    Section {
        title: "Leases",
        columns: &["agent", "", "paths", ""],
        rows: leases.into_iter().map(row).collect(),
        if_empty: "Nothing is held or awaited.",
    }
}

pub fn contended(activity: &Activity) -> Section {
    let rows = activity.ranked_files().into_iter().take(10).map(|(path, it)| {
        let waited = match it.waited_ms {
            0 => String::new(),
            waited => format_duration(Duration::from_millis(waited)),
        };
        Row::new(
            path,
            Tone::Plain,
            [path, &it.waits.to_string(), &it.refusals.to_string(), &waited],
        )
    });
    Section {
        title: "Contended files",
        columns: &["file", "waits", "refusals", "waited"],
        rows: rows.collect(),
        if_empty: "Nobody has waited or been refused lately.",
    }
}

pub fn edits(activity: &Activity, names: &Names) -> Section {
    let row = |Edit { id, time, kind, data }: &Edit| {
        let tone = match kind {
            EditEvent::Applied => Tone::Good,
            EditEvent::External => Tone::Quiet,
            EditEvent::Lost | EditEvent::Violation => Tone::Bad,
            _ => Tone::Waiting,
        };
        let (author, paths) = (
            data.agent.as_ref().map_or_else(|| "unknown".to_owned(), |agent| names.of(agent)),
            some_of(&data.paths),
        );
        let undo = data.change.filter(|_| matches!(kind, EditEvent::Applied | EditEvent::External));
        Row {
            offers: undo
                .iter()
                .map(|change| {
                    Offer::asking(
                        'u',
                        "Undo",
                        format!("Take back this change to {paths}?"),
                        Action::Undo(*change),
                    )
                })
                .collect(),
            detail: data
                .change
                .map(Detail::Change)
                .or_else(|| data.reason.clone().map(Detail::Text)),
            ..Row::new(
                id.to_string(),
                tone,
                [&author, kind.name().trim_start_matches("edit."), &clock(*time), &paths],
            )
        }
    };
    Section {
        title: "Edits",
        columns: &["agent", "", "time", "file"],
        rows: activity.edits.iter().map(row).collect(),
        if_empty: "No file has changed lately.",
    }
}

pub fn overlaps(overlaps: &[Overlap]) -> Section {
    let row = |it: &Overlap| {
        let (tone, state) = match (it.conflicts, it.is_changed_here) {
            (true, _) => (Tone::Bad, "would conflict"),
            (false, true) => (Tone::Waiting, "also changed here"),
            (false, false) => (Tone::Quiet, "changed there"),
        };
        Row::new(
            format!("{} {}", it.checkout, it.path),
            tone,
            [it.path.as_str(), state, it.branch.as_deref().unwrap_or_default(), &it.checkout],
        )
    };
    let rows = overlaps.iter().take(mflow_protocol::limits::PAGE).map(row).collect();
    Section {
        title: "Overlaps",
        columns: &["file", "", "branch", "checkout"],
        rows,
        if_empty: "No other checkout has unmerged changes.",
    }
}

pub fn peers(status: &Status) -> Section {
    let row = |peer: &PeerInfo| {
        Row::new(
            &peer.name,
            Tone::Quiet,
            [
                &peer.name,
                if peer.is_self { "you" } else { "" },
                &count(peer.leases, "lease"),
                &some_of(&peer.agents),
            ],
        )
    };
    let rows = status.room.iter().flat_map(|room| &room.peers).map(row).collect();
    Section {
        title: "Peers",
        columns: &["member", "", "holds", "agents"],
        rows,
        if_empty: "This checkout is not connected to a room.",
    }
}

pub fn swarms(swarms: &[Progress]) -> Section {
    let row = |swarm: &Progress| {
        let (tone, state) =
            if swarm.is_running { (Tone::Good, "running") } else { (Tone::Waiting, "unfinished") };
        let counts: Vec<_> =
            swarm.counts.iter().map(|(outcome, count)| format!("{count} {outcome}")).collect();
        Row::new(
            &swarm.id,
            tone,
            [&swarm.name, state, &swarm.tasks.to_string(), &counts.join(", ")],
        )
    };
    Section {
        title: "Swarms",
        columns: &["swarm", "state", "tasks", ""],
        rows: swarms.iter().map(row).collect(),
        if_empty: "No swarm is under way.",
    }
}

pub fn worktrees(worktrees: &[Standing]) -> Section {
    let row = |it: &Standing| {
        let (tone, state) = if it.dirty {
            (Tone::Waiting, "dirty")
        } else {
            (Tone::Quiet, if it.exists { "clean" } else { "gone" })
        };
        let standing = format!(
            "{} ahead of {}, {} behind",
            it.ahead,
            it.target.as_deref().unwrap_or_default(),
            it.behind
        );
        Row::new(
            it.path.to_string(),
            tone,
            [it.name.as_deref().unwrap_or_default(), state, &standing],
        )
    };
    Section {
        title: "Worktrees",
        columns: &["worktree", "state", ""],
        rows: worktrees.iter().map(row).collect(),
        if_empty: "None is in mflow's care.",
    }
}

pub fn loops(loops: &[Loop]) -> Section {
    let row = |it: &Loop| {
        let tone = match it.state {
            Phase::Working | Phase::Completed => Tone::Good,
            Phase::NeedsInput | Phase::Paused => Tone::Waiting,
            Phase::Blocked | Phase::Failed => Tone::Bad,
            Phase::Draft | Phase::Sleeping | Phase::Stopped => Tone::Quiet,
        };
        let offer = match it.state {
            Phase::Paused => Some(Offer::new('p', "Resume", Action::Resume(it.id.clone()))),
            state => {
                state.is_active().then(|| Offer::new('p', "Pause", Action::Pause(it.id.clone())))
            }
        };
        Row {
            offers: offer.into_iter().collect(),
            detail: Some(it.running.as_ref().map_or_else(
                || Detail::Text(it.summary.clone()),
                |running| Detail::Session(running.session.clone()),
            )),
            ..Row::new(
                &it.id,
                tone,
                [
                    &it.name,
                    &it.state.name().replace('_', " "),
                    &it.turns.to_string(),
                    &it.usage.shown_cost(),
                    &it.outlook(mflow_platform::os::now()),
                ],
            )
        }
    };
    Section {
        title: "Loops",
        columns: &["loop", "state", "runs", "cost", ""],
        rows: loops.iter().map(row).collect(),
        if_empty: "There are no loops.",
    }
}
