//! `mflow events`.

use std::time::Duration;

use mflow_protocol::time::format_duration;
use mflow_protocol::{
    AgentId, Code, EditEvent, EditFacts, Event, EventId, Happening, LinkFacts, LockEvent,
    LockFacts, Request, Result, SessionEvent, SessionFacts, limits, text,
};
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
                if matches!(event.what, Happening::Session(SessionEvent::Progress, _)) {
                    return String::new();
                }
                let line = Line::of(&event.what).describe(&event.what);
                format!("{}  {}  {line}", paint(DIM, event.id), clock(event.time))
            });
            cursor = event.id;
        }
        if !follow && page.len() < limits::PAGE {
            break;
        }
    }
    Ok(out.result("events.listed", &json!({ "cursor": cursor.to_string() }), String::new))
}

/// What is shown of an event after its name and its agent.
#[derive(Default)]
pub struct Line {
    pub style: anstyle::Style,
    pub subjects: Vec<String>,
    pub details: Vec<String>,
}

pub fn related(relation: &str, others: &[AgentId]) -> Option<String> {
    (!others.is_empty()).then(|| format!("{relation} {}", text::some_of(others)))
}

impl Line {
    fn new<const N: usize>(subjects: Vec<String>, details: [Option<String>; N]) -> Self {
        Self { subjects, details: details.into_iter().flatten().collect(), ..Self::default() }
    }

    fn of(what: &Happening) -> Self {
        let named = |name: &str| text::one_line(name).into_owned();
        match what {
            Happening::Lock(kind, facts) => Self::of_lock(*kind, facts),
            Happening::Edit(kind, facts) => Self::of_edit(*kind, facts),
            Happening::Sync(_, facts) => Self::new(vec![paths(&facts.paths)], [facts.peer.clone()]),
            Happening::Peer(_, facts) => Self::new(Vec::new(), [Some(facts.peer.clone())]),
            Happening::Agent(_, facts) => {
                Self::new(Vec::new(), [related("started by", &facts.others)])
            }
            Happening::Link(_, LinkFacts { reason })
            | Happening::Session(_, SessionFacts { reason, .. }) => {
                Self::new(Vec::new(), [reason.clone()])
            }
            Happening::Task(_, facts) | Happening::Loop(_, facts) => {
                Self::new(vec![named(&facts.name)], [facts.reason.clone()])
            }
            Happening::Worktree(_, facts) => {
                Self::new(vec![named(&facts.name), paths(&facts.paths)], [])
            }
        }
    }

    pub fn of_lock(kind: LockEvent, facts: &LockFacts) -> Self {
        let style = match kind {
            LockEvent::Waiting | LockEvent::Refused | LockEvent::Timeout => WARN,
            LockEvent::Deadlock | LockEvent::Lost => BAD,
            _ => anstyle::Style::new(),
        };
        let waited = facts.waited_ms.map(Duration::from_millis).map(format_duration);
        let details = [
            Some(facts.kind.noun().to_owned()),
            related("held by", &facts.others),
            waited.map(|waited| format!("waited {waited}")),
            facts.unconfirmed.then(|| "unconfirmed".to_owned()),
            facts.reason.clone(),
        ];
        Self { style, ..Self::new(vec![paths(&facts.paths)], details) }
    }

    pub fn of_edit(kind: EditEvent, facts: &EditFacts) -> Self {
        let (style, relation) = match kind {
            EditEvent::Refused | EditEvent::Overlap => (WARN, "changed by"),
            EditEvent::Lost | EditEvent::Violation => (BAD, "overwritten by"),
            _ => (anstyle::Style::new(), "perhaps by"),
        };
        let details = [
            related(relation, &facts.others),
            facts.peer.clone(),
            facts.change.map(|change| format!("change {change}")),
            facts.reason.clone(),
        ];
        Self { style, ..Self::new(vec![paths(&facts.paths)], details) }
    }

    pub fn describe(self, what: &Happening) -> String {
        let details = text::one_line(&self.details.join(", ")).into_owned();
        let mut parts = vec![paint(self.style, format_args!("{:15}", what.name()))];
        parts.extend(what.agent().map(ToString::to_string));
        parts.extend(self.subjects.into_iter().filter(|subject| !subject.is_empty()));
        parts.extend((!details.is_empty()).then(|| paint(DIM, details)));
        parts.join("  ")
    }
}
