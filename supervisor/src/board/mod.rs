//! What the dashboard and the web page show, and what their keys and buttons do. They only draw it.

mod actions;
mod activity;
mod agents;
mod sections;

use std::time::{Duration, Instant};

use mflow_platform::os;
use mflow_protocol::{ChangeId, Error, Overlap, Request, Result, Root, Timestamp, text};
use serde::Serialize;

use crate::turns::Follower;
use crate::turns::control::Control;
use crate::worktrees::{Standing, Worktrees};
pub use actions::{Action, Done, Offer};
use activity::{Activity, Lane};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Tone {
    #[default]
    Plain,
    Quiet,
    Good,
    Waiting,
    Bad,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Row {
    /// The same from one snapshot to the next.
    pub key: String,
    pub depth: usize,
    /// Of its second cell, which is its state.
    pub tone: Tone,
    /// One line each, with no control character.
    pub cells: Vec<String>,
    pub offers: Vec<Offer>,
    pub detail: Option<Detail>,
}

/// What opening a row shows.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Detail {
    Change(ChangeId),
    Session(String),
    Text(String),
}

impl Row {
    fn new<const N: usize>(key: impl Into<String>, tone: Tone, cells: [&str; N]) -> Self {
        const LONGEST: usize = 300;
        let cells = cells.map(|cell| text::one_line(cell).chars().take(LONGEST).collect()).into();
        Self { key: key.into(), tone, cells, ..Self::default() }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Section {
    pub title: &'static str,
    pub columns: &'static [&'static str],
    pub rows: Vec<Row>,
    pub if_empty: &'static str,
}

/// A tab: sections by their titles.
#[derive(Debug, Serialize)]
pub struct View {
    pub name: &'static str,
    pub sections: &'static [&'static str],
    /// It shows the start of each section, and none that is empty but the first.
    pub is_brief: bool,
}

const fn view(name: &'static str, sections: &'static [&'static str]) -> View {
    View { name, sections, is_brief: false }
}

pub const VIEWS: [View; 7] = [
    View {
        is_brief: true,
        ..view(
            "Overview",
            &["Agents", "Requests", "Leases", "Edits", "Swarms", "Loops", "Overlaps"],
        )
    },
    view("Agents", &["Agents", "Earlier sessions"]),
    view("Leases", &["Leases", "Contended files"]),
    view("Edits", &["Edits"]),
    view("Room", &["Overlaps", "Peers"]),
    view("Work", &["Swarms", "Worktrees", "Loops"]),
    view("Approvals", &["Requests", "Grants"]),
];

#[derive(Clone, Debug, Serialize)]
pub struct Snapshot {
    pub root: Root,
    pub now: Timestamp,
    /// Such as "3 agents · 1 waiting".
    pub headline: String,
    pub sections: Vec<Section>,
    pub lanes: Vec<Lane>,
}

/// The local time, with the date unless it is recent.
pub fn clock(time: Timestamp) -> String {
    const RECENT: Duration = Duration::from_secs(18 * 3600);
    let format = if os::now().since(time) < RECENT { "%H:%M:%S" } else { "%Y-%m-%d %H:%M" };
    let time = jiff::Timestamp::from_millisecond(time.0.cast_signed()).unwrap_or_default();
    jiff::ZonedDateTime::new(time, jiff::tz::TimeZone::system()).strftime(format).to_string()
}

/// What takes git or the coordinator a while to work out.
#[derive(Default)]
struct Slow {
    overlaps: Vec<Overlap>,
    worktrees: Vec<Standing>,
    again_at: Option<Instant>,
}

/// Calls `show` with each new snapshot, or with what keeps it from making one, until that returns `false`.
pub fn watch(control: &Control, mut show: impl FnMut(Result<Snapshot, Error>) -> bool) {
    /// Events are gathered for this long, so that watching costs the same however busy the agents are.
    const FRAME: Duration = Duration::from_millis(200);
    /// Reads and grants make no event.
    const LONGEST_STILL: Duration = Duration::from_secs(5);
    const BACKLOG: u64 = 10_000;
    let (mut activity, mut slow, mut follower) = (Activity::default(), Slow::default(), None);
    let mut names = agents::Names::default();
    loop {
        let mut look = || {
            let follower: &mut Follower = match &mut follower {
                Some(follower) => follower,
                none => none.insert(Follower::new(control.client())?.rewound(BACKLOG)),
            };
            follower.drain(|event| activity.hear(event))?;
            snapshot(control, &activity, &mut names, &mut slow)
        };
        let began = Instant::now();
        let looked = look();
        let (is_well, took) = (looked.is_ok(), began.elapsed());
        if !show(looked) {
            return;
        }
        std::thread::sleep(if is_well {
            FRAME.max(took * 10).min(LONGEST_STILL)
        } else {
            Duration::from_secs(1)
        });
        let events = follower
            .as_mut()
            .filter(|_| is_well)
            .and_then(|it| it.next(Some(Instant::now() + LONGEST_STILL)).ok());
        events.iter().flatten().for_each(|event| activity.hear(event));
    }
}

fn snapshot(
    control: &Control,
    activity: &Activity,
    names: &mut agents::Names,
    slow: &mut Slow,
) -> Result<Snapshot> {
    let (mut client, store, now) = (control.client(), &control.store, os::now());
    let (status, root) = (client.status()?, control.worktree.root());
    if slow.again_at.is_none_or(|again| Instant::now() >= again) {
        let (began, worktrees) =
            (Instant::now(), Worktrees::new(store.clone(), control.worktree.clone()).ok());
        slow.overlaps = client.ask(&Request::Overlaps(root.clone()))?;
        slow.worktrees = worktrees
            .iter()
            .flat_map(|all| all.all().into_iter().flatten().filter_map(|it| all.standing(&it).ok()))
            .collect();
        slow.again_at = Some(Instant::now() + (began.elapsed() * 20).max(Duration::from_secs(2)));
    }
    let (busy, requests) = (store.busy()?, store.pending()?);
    let earlier = store.list(false, 30)?;
    names.learn(&earlier);
    names.learn(&busy);
    let agents = agents::section(&status, &busy, names);
    let waiting = agents.rows.iter().filter(|row| row.tone == Tone::Waiting).count();
    let room = status
        .room
        .as_ref()
        .map(|room| format!("room {}", serde_json::json!(room.state).as_str().unwrap_or_default()));
    let headline = [
        Some(text::count(agents.rows.len(), "agent")),
        (waiting > 0).then(|| format!("{waiting} waiting")),
        (!requests.is_empty()).then(|| format!("{} to approve", requests.len())),
        room,
    ];
    let sections = vec![
        agents,
        agents::earlier(&earlier),
        sections::requests(&requests, names),
        sections::grants(&store.grants()?),
        sections::leases(&status, names),
        sections::contended(activity),
        sections::edits(activity, names),
        sections::overlaps(&slow.overlaps),
        sections::peers(&status),
        sections::swarms(&store.swarms()?),
        sections::worktrees(&slow.worktrees),
        sections::loops(&store.checked_loops()?.0),
    ];
    let headline = headline.into_iter().flatten().collect::<Vec<_>>().join(" · ");
    Ok(Snapshot { root, now, headline, sections, lanes: activity.lanes(now, names) })
}
