//! This process's two lines to the coordinator's history: one to post on, and one to follow.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use mflow_client::Client;
use mflow_protocol::{
    Code, Error, Event, EventId, Happening, Request, Result, SessionEvent, limits,
};
use tokio::sync::{oneshot, watch};

enum Outgoing {
    Event(Box<Happening>),
    Flush(oneshot::Sender<EventId>),
}

pub struct Bus {
    outgoing: SyncSender<Outgoing>,
    followed: watch::Receiver<EventId>,
}

/// Waits for events that come after it was made.
pub struct Follower {
    client: Client,
    cursor: EventId,
}

impl Follower {
    pub fn new(mut client: Client) -> Result<Self> {
        Ok(Self { cursor: client.ask(&Request::Post(Vec::new()))?, client })
    }

    /// It starts with this many earlier ones.
    pub fn rewound(self, events: u64) -> Self {
        Self { cursor: EventId(self.cursor.0.saturating_sub(events)), ..self }
    }

    /// Takes those that are there, without waiting for more.
    pub fn drain(&mut self, mut hear: impl FnMut(&Event)) -> Result<()> {
        loop {
            let events: Vec<Event> =
                self.client.ask(&Request::Events { after: self.cursor, wait: false })?;
            events.iter().for_each(&mut hear);
            self.cursor = events.last().map_or(self.cursor, |event| event.id);
            if events.len() < limits::PAGE {
                return Ok(());
            }
        }
    }

    /// Empty if `deadline` passes first.
    pub fn next(&mut self, deadline: Option<Instant>) -> Result<Vec<Event>> {
        let patience = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let events: Vec<Event> = match self
            .client
            .ask_within(&Request::Events { after: self.cursor, wait: true }, patience)
        {
            Err(_) if deadline.is_some_and(|deadline| Instant::now() >= deadline) => Vec::new(),
            events => events?,
        };
        self.cursor = events.last().map_or(self.cursor, |event| event.id);
        Ok(events)
    }
}

impl Bus {
    /// `hear` is called on a thread of its own with each event, and with an error if mflow is switched off.
    pub fn start(
        poster: Client,
        mut follower: Follower,
        hear: impl Fn(Result<&Event, &Error>) + Send + 'static,
    ) -> Self {
        let (outgoing, queue) = mpsc::sync_channel(limits::PAGE);
        let (progress, followed) = watch::channel(follower.cursor);
        std::thread::spawn(move || post_all(poster, &queue));
        std::thread::spawn(move || {
            while !progress.is_closed() {
                match follower.next(None) {
                    Ok(events) => events.iter().for_each(|event| hear(Ok(event))),
                    Err(error) if error.code == Code::Inactive => return hear(Err(&error)),
                    // The client has tried to start a coordinator already, and nothing says when one will.
                    Err(_) => std::thread::sleep(Duration::from_secs(1)),
                }
                progress.send_replace(follower.cursor);
            }
        });
        Self { outgoing, followed }
    }

    pub fn post(&self, what: Happening) {
        let _ = self.outgoing.send(Outgoing::Event(what.into()));
    }

    /// Waits until all that was posted is in the history, and all of the history has been heard.
    pub async fn settle(&self) {
        let (sender, position) = oneshot::channel();
        let _ = self.outgoing.send(Outgoing::Flush(sender));
        if let Ok(position) = position.await {
            let mut followed = self.followed.clone();
            let _ = tokio::time::timeout(
                limits::PATIENCE,
                followed.wait_for(|heard| *heard >= position),
            )
            .await;
        }
    }
}

fn post_all(mut client: Client, queue: &Receiver<Outgoing>) {
    /// News of a longer log is gathered for this long, so that a quick session makes few events.
    const GATHERING: Duration = Duration::from_millis(50);
    while let Ok(first) = queue.recv() {
        let (mut events, mut flushes) = (Vec::new(), Vec::new());
        let (mut next, mut until) = (Some(first), Instant::now() + GATHERING);
        while let Some(outgoing) = next {
            let is_progress = matches!(&outgoing, Outgoing::Event(what) if matches!(**what, Happening::Session(SessionEvent::Progress, _)));
            if !is_progress {
                until = Instant::now();
            }
            match outgoing {
                Outgoing::Event(what) if is_progress && events.contains(&*what) => {}
                Outgoing::Event(what) => events.push(*what),
                Outgoing::Flush(sender) => flushes.push(sender),
            }
            let has_room = events.len() < limits::PAGE;
            next = has_room
                .then(|| queue.recv_timeout(until.saturating_duration_since(Instant::now())).ok())
                .flatten();
        }
        // The logs hold the truth, so events that can't be posted are only missed.
        if let Ok(position) = client.ask(&Request::Post(events)) {
            for sender in flushes {
                let _ = sender.send(position);
            }
        }
    }
}
