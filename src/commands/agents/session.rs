//! `mflow session`.

use std::time::Duration;

use mflow_agent::conversation::Part;
use mflow_protocol::text::{self, one_line};
use mflow_protocol::{Code, Error, Result, limits};
use mflow_supervisor::session::{Entry, Record, Session, Store, markdown};
use mflow_supervisor::turns::Setup;
use serde_json::{Value, json};

use super::transcript::describe;
use super::turn;
use crate::args::{Named, SessionCommand};
use crate::commands::setup::switch_on_if_new;
use crate::context::{Context, environment};
use crate::output::{BOLD, DIM, Output, clock, paint, table};

pub fn run(context: &Context, command: SessionCommand, out: &mut Output) -> Result<u8> {
    if let SessionCommand::Create { flags, .. } = &command {
        Setup::new(
            &turn::new_session(context, flags.settings()?),
            Default::default(),
            environment().into(),
        )?;
        switch_on_if_new(context, out)?;
    }
    let control = context.control()?;
    let store = &control.store;
    match command {
        SessionCommand::Create { title, flags } => {
            let session = Session {
                title: title.map(checked_title).transpose()?,
                ..turn::new_session(context, flags.settings()?)
            };
            store.create(&session).map(|()| made("session.created", &session, out))
        }
        SessionCommand::List { archived, limit } => {
            let sessions = store.list(archived, limit.get())?;
            let items: Vec<_> = sessions.iter().map(as_json).collect();
            Ok(out.items("session.listed", &items, "There are no sessions.", || {
                table(0, sessions.iter().map(row))
            }))
        }
        SessionCommand::Get(Named { id }) => {
            Ok(shown("session.got", &store.session(&id)?, facts, out))
        }
        SessionCommand::Status(Named { id }) => {
            Ok(shown("session.status", &store.session(&id)?, state, out))
        }
        SessionCommand::Inspect(Named { id }) => inspect(store, &store.session(&id)?, out),
        SessionCommand::Rename { session, title } => {
            let title = Some(checked_title(title)?);
            let renamed = store.update(&session.id, |_, session| {
                session.title = title;
                Ok(session.clone())
            })?;
            Ok(shown("session.renamed", &renamed, |session| table(0, [row(session)]), out))
        }
        SessionCommand::Fork { session, before, title } => {
            let fork = store.fork(
                &store.session(&session.id)?,
                before,
                title.map(checked_title).transpose()?,
            )?;
            Ok(made("session.forked", &fork, out))
        }
        SessionCommand::Archive(Named { id }) => {
            let archived = store.update(&store.session(&id)?.id, |_, session| {
                session.archived = true;
                session.check_not_busy().map(|()| session.clone())
            })?;
            Ok(shown(
                "session.archived",
                &archived,
                |session| format!("Archived {}.", session.id),
                out,
            ))
        }
        SessionCommand::Delete(Named { id }) => {
            let session = store.session(&id)?;
            store.write(|db| db.delete_session(&session.id))?;
            Ok(shown(
                "session.deleted",
                &session,
                |session| format!("Deleted {}.", session.id),
                out,
            ))
        }
        SessionCommand::Send { session, prompt, in_background, flags } => {
            turn::send(&control, &session.id, &prompt, in_background, &flags, out)
        }
        SessionCommand::Wait { session, timeout_ms } => {
            let session = control.follow(
                &session.id,
                None,
                timeout_ms.map(|ms| Duration::from_millis(ms.get())),
                |_| {},
            )?;
            out.session = Some(session.id.clone());
            turn::conclude(
                store,
                &session,
                still_busy(&session).or(session.error.clone()),
                true,
                out,
            )
        }
        SessionCommand::Cancel(Named { id }) => {
            let session = control.cancel(&id)?;
            Ok(shown(session.state.event().name(), &session, state, out))
        }
        SessionCommand::Events { session, follow, since } => {
            let id = store.session(&session.id)?.id;
            let session = control.follow(
                &id,
                Some(since.unwrap_or(0)),
                (!follow).then_some(Duration::ZERO),
                |record| event(record, &id, out),
            )?;
            Ok(shown("session.events", &session, |_| String::new(), out))
        }
        SessionCommand::Export(Named { id }) => {
            let session = store.session(&id)?;
            let records = store.family_records(&session, 0)?;
            let own: Vec<_> =
                records.iter().filter(|record| record.session == session.id).cloned().collect();
            let mut data = as_json(&session);
            (data["events"], out.session) = (json!(records), Some(session.id.clone()));
            Ok(out.result("session.exported", &data, || {
                text::printable(&markdown(&session, &own)).into_owned()
            }))
        }
        SessionCommand::Search { words, limit } => {
            let hits = store.search(&words.join(" "), limit.get())?;
            let rows = hits.iter().map(|hit| {
                vec![
                    hit.id.clone(),
                    paint(DIM, clock(hit.time)),
                    one_line(&hit.snippet.replace('\n', " ")).into_owned(),
                ]
            });
            Ok(out.items("session.searched", &hits, "Nothing matches.", || table(0, rows)))
        }
    }
}

fn checked_title(title: String) -> Result<String> {
    limits::NAME_BYTES.check(title.len())?;
    Some(title)
        .filter(|title| !title.trim().is_empty())
        .ok_or_else(|| Error::usage("a title can't be empty"))
}

fn still_busy(session: &Session) -> Option<Error> {
    let error = Error::new(Code::Timeout, format!("{} is still {}", session.id, session.state));
    session.turn.is_some().then(|| {
        error.hint(format!("`mflow session events {}` shows what it is doing", session.id))
    })
}

pub fn as_json(session: &Session) -> Value {
    let Session {
        id,
        agent,
        parent,
        title,
        state,
        detail,
        error,
        worktree,
        usage,
        created,
        updated,
        archived,
        native,
        ..
    } = session;
    let settings = session.turn.as_ref().map_or(&session.settings, |turn| &turn.settings);
    json!({
        "id": id, "agent": agent, "parent": parent, "title": title, "state": state, "detail": detail, "error": error,
        "worktree": worktree, "harness": session.driver(), "harnessSession": native, "model": settings.model,
        "profile": settings.profile, "mode": settings.mode, "goal": settings.goal, "criteria": settings.criteria,
        "usage": usage, "created": created, "updated": updated, "archived": archived,
        "pid": session.turn.as_ref().map(|turn| turn.runner.pid),
    })
}

fn shown(
    name: &str,
    session: &Session,
    text: impl FnOnce(&Session) -> String,
    out: &mut Output,
) -> u8 {
    out.session = Some(session.id.clone());
    out.result(name, &as_json(session), || text(session))
}

fn made(name: &str, session: &Session, out: &mut Output) -> u8 {
    shown(name, session, |session| session.id.clone(), out)
}

fn row(session: &Session) -> Vec<String> {
    let usage = format!("{} tokens", session.usage.shown_tokens());
    vec![
        session.id.clone(),
        session.state.to_string(),
        session.driver().to_string(),
        clock(session.updated),
        paint(DIM, usage),
        session.label(),
    ]
}

pub fn state(session: &Session) -> String {
    let why = session.detail.as_ref().or(session.error.as_ref().map(|error| &error.message));
    format!(
        "{}{}",
        session.state,
        why.map(|why| format!(": {}", one_line(why))).unwrap_or_default()
    )
}

fn facts(session: &Session) -> String {
    let settings = &session.settings;
    let facts = [
        ("state", Some(state(session))),
        ("harness", Some(session.driver().to_string())),
        ("model", settings.model.clone()),
        ("profile", settings.profile.map(|profile| profile.to_string())),
        ("mode", settings.mode.map(|mode| mode.to_string())),
        ("goal", settings.goal.clone()),
        ("folder", Some(session.folder.to_string())),
        ("usage", Some(session.usage.to_string())),
        ("updated", Some(clock(session.updated))),
    ];
    let rows = facts
        .into_iter()
        .filter_map(|(name, fact)| Some(vec![paint(DIM, name), one_line(&fact?).into_owned()]));
    format!("{}  {}\n{}", session.id, paint(BOLD, session.label()), table(2, rows))
}

fn inspect(store: &Store, session: &Session, out: &mut Output) -> Result<u8> {
    let (records, subagents, summary) =
        (store.records(&session.id, 0)?, store.subagents(session)?, store.summary(session, 0)?);
    let message = |record: &Record| {
        let (role, text) = match &record.entry {
            Entry::Message { text } => ("user", text.clone()),
            Entry::Reply { parts, .. } => ("assistant", Part::text_of(parts)),
            _ => return None,
        };
        Some(json!({ "id": record.id(), "role": role, "text": text }))
    };
    let mut approvals = store.pending()?;
    approvals.retain(|approval| {
        approval.session == session.id || subagents.iter().any(|it| it.id == approval.session)
    });
    let mut data = as_json(session);
    (data["messages"], data["summary"]) =
        (records.iter().filter_map(message).collect(), json!(summary));
    (data["subagents"], data["approvals"]) =
        (subagents.iter().map(as_json).collect(), json!(approvals));
    out.session = Some(session.id.clone());
    Ok(out.result("session.inspected", &data, || {
        let said = records.iter().filter(|record| message(record).is_some());
        let said =
            said.filter_map(|record| Some(vec![paint(DIM, record.id()), describe(&record.entry)?]));
        let sections = [
            ("Messages", table(2, said)),
            ("Subagents", table(2, subagents.iter().map(row))),
            (
                "Changed files",
                table(2, summary.files.iter().map(|path| vec![one_line(path).into_owned()])),
            ),
        ];
        let sections: String =
            sections.iter().map(|(title, body)| crate::output::section(title, body)).collect();
        format!("{}{sections}\n{}", facts(session), summary.describe())
    }))
}

pub fn event(record: &Record, top: &str, out: &mut Output) {
    if out.is_json {
        return out.record(record);
    }
    let plain =
        || matches!(record.entry, Entry::State { .. }).then(|| paint(DIM, record.entry.event().0));
    if let Some(line) = describe(&record.entry).or_else(plain) {
        let whose =
            if record.session == top { String::new() } else { format!("{}  ", record.session) };
        out.say(&format!("{}  {}  {whose}{line}", paint(DIM, record.id()), clock(record.time)));
    }
}
