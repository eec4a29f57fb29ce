//! `mflow demo`: the same scripted agents in a scratch repository, without mflow and with it.

mod agent;

use std::path::Path;
use std::sync::Barrier;
use std::time::Instant;

use mflow_client::Client;
use mflow_client::worktree::Worktree;
use mflow_platform::files::failed;
use mflow_platform::git::Git;
use mflow_protocol::time::format_duration;
use mflow_protocol::{
    Code, EditEvent, EditFacts, Error, Event, EventId, Happening, LockEvent, Request, Result,
};
use serde::Serialize;
use serde_json::json;

use super::events::{Line, related};
use crate::context::LAUNCHER;
use crate::output::{BAD, BOLD, GOOD, Output, paint};
use agent::{Agent, FILES};

const EDITS_EACH: usize = 4;

#[derive(Default, Serialize)]
struct Tally {
    /// Edits that an agent was told had succeeded.
    reported: usize,
    /// Those of them that are not in the files.
    lost: usize,
    waits: usize,
    refusals: usize,
}

pub fn run(agents: u8, out: &mut Output) -> Result<u8> {
    out.say(&format!(
        "{agents} scripted agents each add {EDITS_EACH} lines to {} in a scratch repository.\n\
            Each reads a file, thinks, then writes all of it back, as models do.",
        FILES.join(" and ")
    ));
    let without = round(agents, false, out)?;
    let with = round(agents, true, out)?;
    if with.lost > 0 {
        return Err(Error::new(
            Code::Internal,
            format!("{} edits were lost with mflow on", with.lost),
        ));
    }
    Ok(out.result("demo.finished", &json!({ "without": without, "with": with }), || {
        "\nTo protect your own agents, run `mflow activate` in a repository.".to_owned()
    }))
}

fn round(agents: u8, is_on: bool, out: &mut Output) -> Result<Tally> {
    out.say(&format!("\n{}", paint(BOLD, if is_on { "With mflow" } else { "Without mflow" })));
    let unusable =
        |error: std::io::Error| failed(Code::Unavailable, "work in", &std::env::temp_dir(), &error);
    let scratch = tempfile::Builder::new().prefix("mflow-demo-").tempdir().map_err(unusable)?;
    let top = scratch.path().canonicalize().map_err(unusable)?;
    // A plain folder does as well where there is no git.
    let _ = Git::new(&top).run(["init", "--quiet"]);
    FILES
        .iter()
        .try_for_each(|file| std::fs::write(top.join(file), format!("# {file}\n")))
        .map_err(unusable)?;

    let worktree = Worktree::at(&top);
    let mut client = Client::new(worktree.clone(), LAUNCHER);
    if is_on {
        worktree.state.switch(true)?;
        client.ask::<()>(&Request::CatchUp(worktree.root()))?;
    }
    let started = Instant::now();
    let mut tally = Tally::default();
    let lines = std::thread::scope(|scope| {
        let follower = is_on.then(|| {
            scope.spawn(|| follow(Client::new(worktree.clone(), LAUNCHER), &mut tally, out))
        });
        let lines = work(&top, agents);
        let stopped = worktree.state.switch(false).and_then(|()| client.stop());
        follower.map(|follower| follower.join());
        stopped.and(lines)
    })?;

    let contents =
        FILES.map(|file| std::fs::read_to_string(top.join(file)).unwrap_or_default()).concat();
    (tally.reported, tally.lost) =
        (lines.len(), lines.iter().filter(|line| !contents.contains(line.as_str())).count());
    let lost =
        paint(if tally.lost == 0 { GOOD } else { BAD }.bold(), format_args!("{} lost", tally.lost));
    let Tally { reported, .. } = tally;
    out.say(&format!(
        "  {reported} edits reported as done in {}, {} in the files: {lost}",
        format_duration(started.elapsed()),
        reported - tally.lost
    ));
    Ok(tally)
}

/// The lines that the agents were told are written.
fn work(top: &Path, agents: u8) -> Result<Vec<String>> {
    let start = &Barrier::new(agents.into());
    std::thread::scope(|scope| {
        let spawn = |number| scope.spawn(move || Agent::new(top, number).work(EDITS_EACH, start));
        let threads: Vec<_> = (1..=agents).map(spawn).collect();
        let lines = threads
            .into_iter()
            .map(|thread| thread.join().expect("a scripted agent doesn't panic"));
        lines.collect::<Result<Vec<_>>>().map(|lines| lines.concat())
    })
}

/// Shows waits and refusals until mflow is switched off.
fn follow(mut client: Client, tally: &mut Tally, out: &mut Output) {
    let mut after = EventId::default();
    while let Ok(events) =
        client.ask_within::<Vec<Event>>(&Request::Events { after, wait: true }, None)
    {
        for event in events {
            after = event.id;
            let brief = match event.what.clone() {
                Happening::Lock(kind @ LockEvent::Waiting, facts) => {
                    tally.waits += 1;
                    Line {
                        details: Vec::from_iter(related("held by", &facts.others)),
                        ..Line::of_lock(kind, &facts)
                    }
                }
                Happening::Edit(kind @ EditEvent::Refused, facts) => {
                    tally.refusals += 1;
                    Line::of_edit(kind, &EditFacts { change: None, reason: None, ..facts })
                }
                _ => continue,
            };
            out.event(&event, || format!("  {}", brief.describe(&event.what)));
        }
    }
}
