//! `mflow events`.

use std::time::Duration;

use mflow_protocol::time::format_duration;
use mflow_protocol::{Code, Event, EventData, EventId, EventKind, Request, Result, limits, text};
use serde_json::json;

use crate::context::Context;
use crate::output::{BAD, DIM, Output, WARN, clock, paint, paths};

pub fn run(context: &Context, follow: bool, since: EventId, out: &mut Output) -> Result<u8> {
    let (mut client, mut cursor) = (context.client(), since);
    let mut has_answered = false;
    loop {
        let page: Vec<Event> = match client.ask_within(
            &Request::Events { after: cursor, wait: follow },
            (!follow).then_some(limits::PATIENCE),
        ) {
            Err(error) if error.code == Code::Inactive && has_answered => break,
            page => page?,
        };
        has_answered = true;
        if page.first().is_some_and(|first| cursor.0 > 0 && first.id.0 > cursor.0 + 1) {
            out.comment(&format!("Some events after {cursor} are no longer kept."));
        }
        for event in &page {
            out.event(event, || {
                // It only wakes those who follow a session's log.
                if event.kind == EventKind::SessionProgress {
                    return String::new();
                }
                format!("{}  {}  {}", paint(DIM, event.id), clock(event.time), describe(event))
            });
            cursor = event.id;
        }
        if !follow && page.len() < limits::PAGE {
            break;
        }
    }
    Ok(out.result("events.listed", &json!({ "cursor": cursor.to_string() }), String::new))
}

pub fn describe(event: &Event) -> String {
    use EventKind::{
        EditLost, EditRefused, EditViolation, LockDeadlock, LockLost, LockRefused, LockTimeout,
        LockWaiting,
    };

    let EventData {
        agent,
        paths: named,
        others,
        kind,
        waited_ms,
        change,
        reason,
        peer,
        unconfirmed,
        name,
        ..
    } = &event.data;
    let (style, relation) = match event.kind {
        LockWaiting | LockRefused | LockTimeout => (WARN, "held by"),
        EditRefused | EventKind::EditOverlap => (WARN, "changed by"),
        LockDeadlock => (BAD, "held by"),
        EditLost | EditViolation | LockLost => (BAD, "overwritten by"),
        EventKind::EditExternal => (anstyle::Style::new(), "perhaps by"),
        _ => (anstyle::Style::new(), "held by"),
    };
    let details = [
        kind.map(|kind| kind.noun().to_owned()),
        (!others.is_empty()).then(|| format!("{relation} {}", text::some_of(others))),
        waited_ms
            .map(|waited| format!("waited {}", format_duration(Duration::from_millis(waited)))),
        peer.as_ref().map(|peer| text::one_line(peer).into_owned()),
        unconfirmed.then(|| "unconfirmed".to_owned()),
        change.map(|change| format!("change {change}")),
        reason.as_ref().map(|reason| text::one_line(reason).into_owned()),
    ];
    let details = details.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let parts = [
        paint(style, format_args!("{:15}", event.kind.name())),
        agent.as_ref().map(ToString::to_string).unwrap_or_default(),
        name.as_deref().map(text::one_line).unwrap_or_default().into_owned(),
        paths(named),
    ];
    let parts = parts.into_iter().chain((!details.is_empty()).then(|| paint(DIM, details)));
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("  ")
}
