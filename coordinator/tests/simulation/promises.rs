//! The promises, checked against what the agents were told, the files and the events.

use std::collections::BTreeMap;

use mflow_protocol::{
    ChangeKind, EventData, EventKind, LeaseKind, Reply, Request, Selection, limits,
};
use mflow_testkit::disk::root;

use crate::world::{FILES, World};

pub fn check(world: &mut World) -> Result<(), String> {
    no_silent_lost_edit(world)?;
    no_wrong_author(world)?;
    one_holder_per_path(world)?;
    unnoticed_when_alone(world)?;
    every_wait_ends(world)
}

fn no_silent_lost_edit(world: &mut World) -> Result<(), String> {
    let losses = world
        .events
        .iter()
        .filter(|event| event.kind == EventKind::EditLost)
        .filter_map(|event| event.data.change);
    let losses: Vec<_> = losses.collect();
    let buried: Vec<_> = losses.into_iter().map(|id| (id, world.ask(Request::Show(id)))).collect();
    for (line, author) in &world.ledger.written {
        let is_kept_and_told = |(id, kept): &(_, Reply)| {
            let is_told = world.ledger.told.iter().any(|(agent, text)| {
                agent == author && text.contains(&format!("mflow restore {id}"))
            });
            is_told && matches!(kept, Reply::Text(text) if text.contains(line))
        };
        match FILES
            .map(|file| world.disk.text(file).matches(line).count())
            .into_iter()
            .max()
            .unwrap()
        {
            1 => {}
            0 if world.ledger.replaced.contains(line) => {}
            0 if world.options.rewrites && buried.iter().any(is_kept_and_told) => {}
            0 => return Err(format!("{line:?} was lost")),
            _ => return Err(format!("{line:?} was doubled")),
        }
    }
    Ok(())
}

/// The change in which a line first shows is its author's, or unsure.
fn no_wrong_author(world: &mut World) -> Result<(), String> {
    let Reply::Changes(changes) = world.ask(Request::Log(Selection::all(root()))) else { panic!() };
    let mut unplaced = world.ledger.written.clone();
    for change in changes.iter().rev() {
        let Reply::Content(text) = world.ask(Request::Content(change.after)) else { panic!() };
        for line in text.unwrap_or_default().split_inclusive('\n') {
            // An agent can read a line that is gone before the journal has it, and write it again.
            let has_read = |agent| world.ledger.seen.get(agent).is_some_and(|it| it.contains(line));
            if let Some(author) = unplaced.remove(line)
                && change.kind != ChangeKind::Repair
                && change.agent.as_ref().is_some_and(|agent| *agent != author && !has_read(agent))
            {
                return Err(format!("{line:?} was put down to someone else: {change:?}"));
            }
        }
    }
    Ok(())
}

fn one_holder_per_path(world: &World) -> Result<(), String> {
    let mut held = BTreeMap::<_, &EventData>::new();
    let mut last_token = None;
    for event in &world.events {
        let data = &event.data;
        match event.kind {
            EventKind::LockGranted => {
                // A read holds nothing. It names what it waited for, the worktree among that.
                let is_read = data.paths.iter().any(|path| path == "the worktree");
                let are_edits =
                    |other: &EventData| [other.kind, data.kind] == [Some(LeaseKind::Edit); 2];
                if let Some(other) = held.values().find(|other| {
                    !is_read
                        && other.paths == data.paths
                        && (other.agent != data.agent || are_edits(other))
                }) {
                    return Err(format!("{} granted {data:?} beside {other:?}", event.id));
                }
                if std::mem::replace(&mut last_token, data.token) >= data.token {
                    return Err(format!("the token of {} didn't rise", event.id));
                }
                held.insert(data.lease, data);
            }
            EventKind::LockReleased | EventKind::LockExpired | EventKind::LockLost => {
                _ = held.remove(&data.lease)
            }
            _ => {}
        }
    }
    Ok(())
}

fn unnoticed_when_alone(world: &World) -> Result<(), String> {
    let wait = world.events.iter().find(|event| event.kind == EventKind::LockWaiting);
    match (world.options.agents, world.ledger.told.first(), wait) {
        (1, Some((_, text)), _) => Err(format!("alone, it was told: {text}")),
        (1, _, Some(event)) => Err(format!("alone, it waited: {event:?}")),
        _ => Ok(()),
    }
}

fn every_wait_ends(world: &World) -> Result<(), String> {
    use EventKind::{LockCancelled, LockDeadlock, LockGranted, LockTimeout, LockWaiting};

    let mut waits = BTreeMap::new();
    for event in &world.events {
        match event.kind {
            LockWaiting => _ = waits.insert(event.data.lease, event),
            LockGranted | LockTimeout | LockDeadlock | LockCancelled => {
                // A repair has no caller that a long wait would hold up.
                let is_long = |began: &&mflow_protocol::Event| {
                    event.time.since(began.time) > limits::HOOK_WAIT && event.data.reason.is_none()
                };
                if let Some(began) = waits.remove(&event.data.lease).filter(is_long) {
                    return Err(format!("the wait of {} lasted until {}", began.id, event.id));
                }
            }
            _ => {}
        }
    }
    match (waits.values().next(), world.actors.iter().find(|actor| actor.pending.is_some())) {
        (Some(event), _) => Err(format!("this wait never ended: {event:?}")),
        (_, Some(actor)) => Err(format!("{} was never answered", actor.id)),
        _ => Ok(()),
    }
}
