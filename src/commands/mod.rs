//! One module for each group of commands. Each returns its exit status.

pub mod agents;
pub mod background;
mod demo;
mod events;
pub mod guided;
mod health;
mod history;
mod joining;
mod locks;
mod manual;
mod relay;
mod room;
pub mod setup;
pub mod status;
mod sync;

use mflow_protocol::{Error, LeaseKind, Result, Side};

use crate::args::{Cli, Command, Conversation, RemoteFlags, RoomCommand};
use crate::context::{Context, LAUNCHER};
use crate::output::Output;

/// The front ends run commands themselves, so they are passed in, and not imported here.
pub struct FrontEnds {
    pub interactive: fn(&Context, &Conversation, &mut Output) -> Result<u8>,
    pub dashboard: fn(&Context, &str, &mut Output) -> Result<u8>,
    pub remote: fn(&Context, &RemoteFlags, &mut Output) -> Result<u8>,
}

pub fn run(cli: Cli, front_ends: &FrontEnds, out: &mut Output) -> Result<u8> {
    let context =
        Context::new(cli.folder.as_deref(), cli.caller)?.in_worktree(cli.worktree.as_deref())?;
    let command = match cli.command {
        None => return (front_ends.interactive)(&context, &cli.conversation, out),
        Some(_) if cli.conversation.is_given()? => {
            return Err(Error::usage("options before the command are for the interactive agent")
                .hint("put them after the command"));
        }
        Some(command) => command,
    };
    match command {
        Command::Demo { agents } => demo::run(agents, out),
        Command::Activate { harness, room } => {
            let context = context.innermost();
            setup::activate(&context, &harness, joining::by_flags(&context, &room, out)?, out)
        }
        Command::Setup => guided::run(&context.innermost(), out),
        Command::Deactivate => setup::deactivate(&context.innermost(), out),
        Command::Remove { purge } => setup::remove(&context.innermost(), purge, out),
        Command::Start { room } => {
            let context = context.innermost();
            setup::start(&context, joining::by_flags(&context, &room, out)?, out)
        }
        Command::Stop => setup::stop(&context, out),
        Command::Status { watch: true } => (front_ends.dashboard)(&context, "Overview", out),
        Command::Tree => (front_ends.dashboard)(&context, "Agents", out),
        Command::Remote(flags) => (front_ends.remote)(&context, &flags, out),
        Command::Status { watch: false } => status::status(&context, out),
        Command::Doctor => status::doctor(&context, out),

        Command::Agent(command) => agents::run(&context, command, out),

        Command::Lock { paths, flags, command } if command.is_empty() => {
            locks::take(&context, LeaseKind::Lock, &paths, &flags, out)
        }
        Command::Lock { paths, flags, command } => {
            locks::hold(&context, &paths, &flags, &command, out)
        }
        Command::Claim { globs, flags } => {
            locks::take(&context, LeaseKind::Claim, &globs, &flags, out)
        }
        Command::Unlock { names, force } => locks::unlock(&context, &names, force, out),
        Command::Locks => locks::list(&context, out),
        Command::Events { follow, since } => {
            events::run(&context, follow, since.unwrap_or_default(), out)
        }

        Command::Log { select, kept } => history::log(&context, &select, kept, out),
        Command::Diff { unseen: true, .. } => history::unseen(&context, out),
        Command::Diff { net: true, select, stat, decide, .. } => {
            history::net(&context, &select, &decide, stat, out)
        }
        Command::Diff { select, .. } => history::diff(&context, &select, out),
        Command::Show { change } => history::show(&context, change, out),
        Command::Blame { path } => history::blame(&context, &path, out),
        Command::Undo { select, decide, dry_run } => {
            history::undo(&context, &select, &decide, dry_run, out)
        }
        Command::Assign { changes, to } => history::assign(&context, &changes, to, out),
        Command::Restore { change, dismiss: true, .. } => history::dismiss(&context, change, out),
        Command::Restore { change, force, .. } => history::restore(&context, change, force, out),
        Command::Commit(flags) => history::commit(&context, &flags, out),
        Command::ApplyPatch { file } => history::apply_patch(&context, file.as_deref(), out),

        Command::Room(command) => in_room(&context, command, out),

        Command::Hook { harness } => {
            Ok(mflow_harness::program::run(harness, Some(context.cwd), LAUNCHER))
        }
        Command::Mcp => {
            let server = crate::mcp::Server {
                name: context.name(),
                worktree: context.worktree,
                cwd: context.cwd,
                launcher: LAUNCHER,
            };
            server.run_on_stdio().map(|()| 0)
        }
        Command::Completions { shell } => manual::completions(shell, out),
        Command::Man { folder } => manual::pages(&context.cwd.join(folder), out),
        Command::HookWorktrees => {
            context.installer()?.refresh(&context.innermost().worktree).map(|_| 0)
        }
        Command::Coordinator => Ok(background::coordinator(&context)),
    }
}

fn in_room(context: &Context, command: RoomCommand, out: &mut Output) -> Result<u8> {
    match command {
        RoomCommand::Invite { signaling } => room::invite(context, signaling.as_deref(), out),
        RoomCommand::Join { invite, harness, ca, sync } => {
            let context = &context.clone().innermost();
            setup::activate(
                context,
                &harness,
                Some(joining::by_invite(context, invite, ca.as_deref(), sync)?),
                out,
            )
        }
        RoomCommand::Leave => room::leave(context, out),
        RoomCommand::Secret { rotate } => room::secret(context, rotate, out),
        RoomCommand::Peers => room::peers(context, out),
        RoomCommand::Overlaps => room::overlaps(context, out),
        RoomCommand::Ignore { pattern } => room::ignore(context, &pattern, out),
        RoomCommand::Relay(flags) => relay::run(context, &flags, out),
        RoomCommand::Pause => sync::pause(context, out),
        RoomCommand::Resume => sync::resume(context, out),
        RoomCommand::Resolve { paths, ours, .. } => {
            sync::resolve(context, &paths, if ours { Side::Ours } else { Side::Theirs }, out)
        }
        RoomCommand::Pull => sync::pull(context, out),
    }
}
