//! One tree of mflow's own sessions and every hooked harness's agents.

use std::collections::{BTreeMap, HashMap};

use mflow_protocol::{AgentId, AgentInfo, Status, text};

use super::{Action, Detail, Offer, Row, Section, Tone, clock};
use crate::session::{Session, State};

/// Sessions go by their titles.
#[derive(Default)]
pub struct Names(HashMap<String, String>);

impl Names {
    pub fn learn(&mut self, sessions: &[Session]) {
        const REMEMBERED: usize = 10_000;
        const LONGEST: usize = 28;
        if self.0.len() > REMEMBERED {
            self.0.clear();
        }
        let short = |title: String| match title.char_indices().nth(LONGEST) {
            Some((end, _)) => format!("{}…", title[..end].trim_end()),
            None => title,
        };
        self.0.extend(
            sessions
                .iter()
                .filter(|it| it.title.is_some())
                .map(|it| (it.id.clone(), short(it.label()))),
        );
    }

    pub fn of_session(&self, id: &str) -> String {
        self.0.get(id).map_or(id, String::as_str).to_owned()
    }

    pub fn of(&self, agent: &AgentId) -> String {
        match agent.as_str().strip_prefix("mflow:").and_then(|path| path.rsplit('/').next()) {
            Some(id) => self.of_session(id),
            None => agent.to_string(),
        }
    }

    pub fn list(&self, agents: &[AgentId]) -> String {
        text::some_of(agents.iter().map(|agent| self.of(agent)))
    }
}

fn tone(state: State) -> Tone {
    match state {
        State::Running => Tone::Good,
        State::Retrying
        | State::WaitingForInput
        | State::WaitingForApproval
        | State::WaitingForLock => Tone::Waiting,
        State::Failed => Tone::Bad,
        _ => Tone::Quiet,
    }
}

fn usage(session: &Session) -> String {
    match session.usage.cost {
        _ if session.usage.steps == 0 => String::new(),
        Some(_) => format!("{} · {}", session.usage.shown_tokens(), session.usage.shown_cost()),
        None => session.usage.shown_tokens(),
    }
}

fn state_name(state: State) -> String {
    state.name().replace("waiting_for_", "awaits ")
}

fn undo_turn(agent: &AgentId, name: &str) -> Offer {
    Offer::asking(
        'u',
        "Undo turn",
        format!("Take back the last turn of {name}?"),
        Action::UndoTurn(agent.as_str().to_owned()),
    )
}

pub fn section(status: &Status, busy: &[Session], names: &Names) -> Section {
    let waits: HashMap<_, _> = status
        .leases
        .iter()
        .filter(|lease| lease.token.is_none())
        .map(|lease| (&lease.holder, lease))
        .collect();
    let wait = |agent| {
        waits.get(agent).map(|lease| {
            format!("{}, held by {}", text::some_of(&lease.paths), names.list(&lease.waiting_for))
        })
    };
    let infos: HashMap<_, _> = status.agents.iter().map(|info| (&info.id, info)).collect();
    let edits = |info: Option<&&AgentInfo>| {
        info.map(|info| info.edits)
            .filter(|edits| *edits > 0)
            .map(|edits| edits.to_string())
            .unwrap_or_default()
    };
    // Sorted by the path from their top, each comes under its parent, and a harness under its session.
    let mut rows = BTreeMap::new();
    for session in busy {
        let (info, name) = (infos.get(&session.agent), names.of(&session.agent));
        let doing = wait(&session.agent)
            .or(session.detail.clone())
            .or(info.map(|info| info.running.join(", ")))
            .unwrap_or_default();
        let mut row = Row::new(
            &session.id,
            tone(session.state),
            [&name, &state_name(session.state), &edits(info), &usage(session), &doing],
        );
        row.offers.push(Offer::asking(
            'c',
            "Cancel",
            format!("Cancel {name}? Its edits so far stay."),
            Action::Cancel(session.id.clone()),
        ));
        rows.insert(
            session.agent.as_str().split('/').map(str::to_owned).collect::<Vec<_>>(),
            Row { detail: Some(Detail::Session(session.id.clone())), ..row },
        );
    }
    for info in &status.agents {
        let path: Vec<_> = info
            .starter
            .iter()
            .chain([&info.id])
            .flat_map(|id| id.as_str().split('/'))
            .map(str::to_owned)
            .collect();
        let (tone, state, doing) = match wait(&info.id) {
            Some(wait) => (Tone::Waiting, "awaits lock", wait),
            None if info.running.is_empty() => {
                (Tone::Plain, "active", format!("seen {}", clock(info.last_seen)))
            }
            None => (Tone::Good, "running", info.running.join(", ")),
        };
        let name = names.of(&info.id);
        let name = info
            .id
            .with_parents()
            .nth(1)
            .filter(|parent| infos.contains_key(parent))
            .and(name.rsplit('/').next())
            .unwrap_or(&name);
        let row = rows.entry(path).or_insert_with(|| {
            Row::new(info.id.as_str(), tone, [name, state, &edits(Some(&info)), "", &doing])
        });
        row.offers.extend((info.edits > 0).then(|| undo_turn(&info.id, &names.of(&info.id))));
    }
    let depth = |path: &[String]| {
        (1..path.len()).filter(|length| rows.contains_key(&path[..*length])).count()
    };
    let rows: Vec<_> =
        rows.iter().map(|(path, row)| Row { depth: depth(path), ..row.clone() }).collect();
    // A family that waits comes first, so that a crowd doesn't hide it.
    let mut families: Vec<_> = rows.chunk_by(|_, next| next.depth > 0).collect();
    families.sort_by_key(|family| family.iter().all(|row| row.tone != Tone::Waiting));
    let rows = families.concat();
    Section {
        title: "Agents",
        columns: &["agent", "state", "edits", "tokens · cost", "doing"],
        rows,
        if_empty: "No agent is at work. Start mflow, or any hooked harness.",
    }
}

pub fn earlier(sessions: &[Session]) -> Section {
    let row = |session: &Session| {
        let why = session.error.as_ref().map(|error| &error.message[..]).unwrap_or_default();
        let row = Row::new(
            &session.id,
            tone(session.state),
            [
                &session.label(),
                &state_name(session.state),
                &clock(session.updated),
                &usage(session),
                why,
            ],
        );
        Row { detail: Some(Detail::Session(session.id.clone())), ..row }
    };
    let rows = sessions.iter().filter(|session| session.turn.is_none()).map(row).collect();
    Section {
        title: "Earlier sessions",
        columns: &["session", "state", "ended", "tokens · cost", "why"],
        rows,
        if_empty: "None yet.",
    }
}
