//! Commands for a checkout that syncs its files with its room.

use std::path::PathBuf;

use mflow_protocol::text::{count, one_line, some_of};
use mflow_protocol::{Request, Result, Side, SyncCommand, SyncStatus};
use serde_json::json;

use crate::context::Context;
use crate::output::{BAD, GOOD, Output, WARN, paint};

pub fn summary(sync: &SyncStatus) -> String {
    const MOST_LEFT_OUT: usize = 20;
    let state = match (&sync.paused, sync.waiting) {
        (Some(why), _) => format!("{} {why}", paint(WARN, "paused")),
        (None, 0) => paint(GOOD, "on"),
        (None, waiting) => {
            format!("{}, with {} under way", paint(GOOD, "on"), count(waiting, "file"))
        }
    };
    let mut text = format!("Sync of {} is {state}.\n", one_line(&sync.branch));
    if !sync.conflicts.is_empty() {
        text += &format!(
            "  {}: {}. `mflow overlaps` shows both sides.\n",
            paint(BAD, "In conflict"),
            some_of(&sync.conflicts)
        );
    }
    if !sync.changed_by_git.is_empty() {
        text += &format!(
            "  As git left them: {}. `mflow resume` puts any shared work back.\n",
            some_of(&sync.changed_by_git)
        );
    }
    for (path, why) in sync.left_out.iter().take(MOST_LEFT_OUT) {
        text += &format!("  {} {path}: {}\n", paint(WARN, "Not synced:"), one_line(why));
    }
    let more = sync.left_out.len().saturating_sub(MOST_LEFT_OUT);
    text + &if more > 0 {
        format!("  … and {more} more, which --json lists\n")
    } else {
        String::new()
    }
}

pub fn pause(context: &Context, out: &mut Output) -> Result<u8> {
    context.client().ask::<()>(&Request::Sync(SyncCommand::Pause))?;
    Ok(out.result("sync.paused", &json!({}), || {
        "Sync is paused both ways. Leases are still shared.".to_owned()
    }))
}

pub fn resume(context: &Context, out: &mut Output) -> Result<u8> {
    context.client().ask::<()>(&Request::Sync(SyncCommand::Resume))?;
    let sync = context.client().status()?.room.and_then(|room| room.sync);
    Ok(out.result("sync.resumed", &sync, || sync.iter().map(summary).collect()))
}

pub fn resolve(context: &Context, names: &[PathBuf], side: Side, out: &mut Output) -> Result<u8> {
    let places = names.iter().map(|name| context.worktree.named(&context.cwd, name));
    let paths = places.map(|place| Ok(place?.path)).collect::<Result<Vec<_>>>()?;
    let mut client = context.client();
    paths.iter().try_for_each(|path| {
        client.ask(&Request::Sync(SyncCommand::Resolve(path.clone(), side)))
    })?;
    let text = || format!("Settled {}. The other side stays in the journal.", some_of(&paths));
    Ok(out.result("sync.resolved", &json!({ "paths": paths, "side": side }), text))
}

pub fn pull(context: &Context, out: &mut Output) -> Result<u8> {
    let commit = context.client().pull()?;
    Ok(out.result("sync.pulled", &json!({ "commit": commit }), || {
        format!("This branch has {commit:.10}.")
    }))
}
