//! The promises, checked against what the agents were told, the files and the events.

use std::collections::BTreeMap;

use mflow_protocol::{
    ChangeKind, EditEvent, Event, Happening, LeaseKind, LockEvent, LockFacts, Reply, Request,
    Selection, limits,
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
    let losses = world.events.iter().filter_map(|event| match &event.what {
        Happening::Edit(EditEvent::Lost, facts) => facts.change,
        _ => None,
    });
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
        let wanted = Request::Contents(vec![mflow_protocol::Wanted(change.after)]);
        let Reply::Contents(mut texts) = world.ask(wanted) else { panic!() };
        let text = texts.remove(0);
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

fn lock_events(world: &World) -> impl Iterator<Item = (&Event, LockEvent, &LockFacts)> {
    world.events.iter().filter_map(|event| match &event.what {
        Happening::Lock(kind, facts) => Some((event, *kind, facts)),
        _ => None,
    })
}

fn one_holder_per_path(world: &World) -> Result<(), String> {
    let mut held = BTreeMap::<_, &LockFacts>::new();
    let mut last_token = None;
    for (event, kind, data) in lock_events(world) {
        match kind {
            LockEvent::Granted => {
                // A read holds nothing. It names what it waited for, the worktree among that.
                let is_read = data.paths.iter().any(|path| path == "the worktree");
                let are_edits = |other: &LockFacts| [other.kind, data.kind] == [LeaseKind::Edit; 2];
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
            LockEvent::Released | LockEvent::Expired | LockEvent::Lost => {
                _ = held.remove(&data.lease)
            }
            _ => {}
        }
    }
    Ok(())
}

fn unnoticed_when_alone(world: &World) -> Result<(), String> {
    let wait = lock_events(world).find(|(_, kind, _)| *kind == LockEvent::Waiting);
    match (world.options.agents, world.ledger.told.first(), wait) {
        (1, Some((_, text)), _) => Err(format!("alone, it was told: {text}")),
        (1, _, Some(event)) => Err(format!("alone, it waited: {event:?}")),
        _ => Ok(()),
    }
}

fn every_wait_ends(world: &World) -> Result<(), String> {
    use LockEvent::{Cancelled, Deadlock, Granted, Timeout, Waiting};

    let mut waits = BTreeMap::new();
    for (event, kind, data) in lock_events(world) {
        match kind {
            Waiting => _ = waits.insert(data.lease, event),
            Granted | Timeout | Deadlock | Cancelled => {
                // A repair has no caller that a long wait would hold up.
                let is_long = |began: &&Event| {
                    event.time.since(began.time) > limits::HOOK_WAIT && data.reason.is_none()
                };
                if let Some(began) = waits.remove(&data.lease).filter(is_long) {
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
