//! Switching mflow on and off.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use mflow_client::worktree::inactive;
use mflow_coordinator::config::Config;
use mflow_coordinator::room::Membership;
use mflow_harness::Harness;
use mflow_platform::files::{failed, shown};
use mflow_platform::os::folder_in;
use mflow_protocol::{Code, Error, Request, Result, Status, text};
use mflow_supervisor::worktrees::SAVED_COPIES;
use serde_json::json;

use super::{joining, room};
use crate::context::Context;
use crate::output::{GOOD, Output, WARN, paint};

fn named_harnesses(names: &[String]) -> Result<BTreeSet<Harness>> {
    let mut harnesses = BTreeSet::new();
    for name in names {
        match name.trim().to_lowercase().as_str() {
            "all" => harnesses.extend(Harness::ALL),
            "none" => {}
            name => drop(harnesses.insert(name.parse()?)),
        }
    }
    Ok(harnesses)
}

fn check_place(context: &Context) -> Result<()> {
    let top = &context.worktree.top;
    let is_everything = top.parent().is_none()
        || folder_in("HOME").and_then(|home| home.canonicalize().ok()).as_ref() == Some(top);
    if is_everything && context.worktree.git_common.is_none() {
        return Err(Error::usage(format!(
            "{} is not a project, and mflow would journal all that is in it",
            shown(top)
        ))
        .hint("change to a project's folder, or name one with -C"));
    }
    Config::load(top).map(drop)
}

/// Returns once the worktree is watched, so that whatever happens next is on record.
fn switch_on(context: &Context, room: Option<Membership>, out: &Output) -> Result<Status> {
    context.worktree.state.switch(true)?;
    let mut client = context.client();
    client.ask::<()>(&Request::CatchUp(context.worktree.root()))?;
    room.map_or_else(|| client.status(), |room| joining::enter(context, &room, out))
}

/// An agent of mflow's own needs the coordinator. Whoever switched that off is not overruled.
pub fn switch_on_if_new(context: &Context, out: &Output) -> Result<()> {
    let state = &context.worktree.state;
    if !state.path().exists() {
        check_place(context)?;
        switch_on(context, None, out)?;
        let root = context.worktree.root();
        out.comment(&format!(
            "mflow is now on in {root}. `mflow activate` also hooks other agents."
        ));
    }
    state.is_active().then_some(()).ok_or_else(|| inactive(&context.worktree))
}

fn listed(verb: &str, context: &Context, files: &[PathBuf]) -> String {
    files
        .iter()
        .map(|file| {
            format!(
                "  {verb} {}\n",
                shown(file.strip_prefix(&context.worktree.top).unwrap_or(file))
            )
        })
        .collect()
}

fn as_json(files: &[PathBuf]) -> Vec<String> {
    files.iter().map(|file| text::from_path(file)).collect()
}

pub fn activate(
    context: &Context,
    names: &[String],
    room: Option<Membership>,
    out: &mut Output,
) -> Result<u8> {
    let (worktree, installer) = (&context.worktree, context.installer()?);
    let named = named_harnesses(names)?;
    check_place(context)?;
    let installed =
        installer.install(worktree, &if names.is_empty() { installer.found() } else { named })?;
    let status = switch_on(context, room, out)?;
    let hooked = installer.chosen(worktree)?;
    let data = json!({

               "root": worktree.root(),
        "harnesses": hooked,
        "files": as_json(&installed.written),
        "steps": installed.steps,
        "coordinator": { "pid": status.pid },
        "room": room::as_json(context, Some(&status)),
    });
    Ok(out.result("mflow.activated", &data, || {
        let names = hooked.iter().map(|harness| {
            format!("{harness}{}", if harness.is_experimental() { " (experimental)" } else { "" })
        });
        let hooks = match names.collect::<Vec<_>>().join(", ") {
            none if none.is_empty() => "No harness is hooked. \
            Name yours with --harness, as in `mflow activate --harness claude`."
                .to_owned(),
            names => format!("Hooked: {names}. Restart any session that is already open."),
        };
        let steps: String = installed
            .steps
            .iter()
            .map(|step| format!("{} {}\n", paint(WARN, "To do:"), text::one_line(step)))
            .collect();
        format!(
            "{} in {}\n{}{hooks}\n{steps}{}",
            paint(GOOD, "mflow is on"),
            worktree.root(),
            listed("wrote", context, &installed.written),
            room::summary(context, &status)
        )
    }))
}

pub fn start(context: &Context, room: Option<Membership>, out: &mut Output) -> Result<u8> {
    check_place(context)?;
    let status = switch_on(context, room, out)?;
    let pid = status.pid;
    Ok(out.result(
        "coordinator.started",
        &json!({ "coordinator": { "pid": pid }, "room": room::as_json(context, Some(&status)) }),
        || {
            format!(
                "The coordinator is running, as process {pid}.\n{}",
                room::summary(context, &status)
            )
        },
    ))
}

pub fn stop(context: &Context, out: &mut Output) -> Result<u8> {
    let was_running = context.client().stop()?;
    Ok(out.result("coordinator.stopped", &json!({ "wasRunning": was_running }), || {
        if was_running {
            "Stopped. The next call starts it again; `mflow deactivate` switches mflow off."
        } else {
            "No coordinator was running."
        }
        .to_owned()
    }))
}

/// Works with a coordinator that is stuck, since it is the way out of that.
fn switch_off(context: &Context, out: &Output) -> Result<()> {
    context.worktree.state.switch(false)?;
    if let Err(error) = context.client().stop() {
        out.comment(&format!("mflow is off, but {error}."));
    }
    Ok(())
}

pub fn deactivate(context: &Context, out: &mut Output) -> Result<u8> {
    switch_off(context, out)?;
    let root = context.worktree.root();
    Ok(out.result("mflow.deactivated", &json!({ "root": root }), || {
        format!("mflow is off in {root}. Its hooks stay, and do nothing.")
    }))
}

/// All but the only copies of work that `worktree remove --force` saved.
fn delete_state(state: &Path) -> std::io::Result<()> {
    if !state.join(SAVED_COPIES).exists() {
        return std::fs::remove_dir_all(state);
    }
    for entry in state.read_dir()? {
        match entry?.path() {
            path if path.ends_with(SAVED_COPIES) => {}
            path if path.is_dir() => std::fs::remove_dir_all(path)?,
            path => std::fs::remove_file(path)?,
        }
    }
    Ok(())
}

pub fn remove(context: &Context, purge: bool, out: &mut Output) -> Result<u8> {
    let state = context.worktree.state.path();
    switch_off(context, out)?;
    Membership::forget(&context.worktree.state)?;
    let restored = context.installer()?.remove(&context.worktree)?;
    if purge && state.exists() {
        delete_state(state).map_err(|error| failed(Code::Unavailable, "delete", state, &error))?;
        // In a plain folder, `.mflow` goes too unless it holds a config.
        let _ = state.parent().filter(|parent| parent.ends_with(".mflow")).map(std::fs::remove_dir);
    }
    let kept = state.exists().then(|| shown(state));
    Ok(out.result(
        "mflow.removed",
        &json!({ "files": as_json(&restored), "journal": kept }),
        || {
            let journal = kept.as_ref().map(|state| match purge {
                true => format!("Files saved from worktrees are still in {state}/{SAVED_COPIES}."),
                false => {
                    format!("The journal is kept in {state}; `mflow remove --purge` deletes it.")
                }
            });
            format!(
                "mflow is removed from {}\n{}{}",
                context.worktree.root(),
                listed("restored", context, &restored),
                journal.unwrap_or_default()
            )
        },
    ))
}
