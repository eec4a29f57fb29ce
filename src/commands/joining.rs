//! From flags or an invite to a place in a room.

use std::path::Path;

use mflow_coordinator::config::Config;
use mflow_coordinator::room::{Invite, Membership, Secret};
use mflow_platform::files::failed;
use mflow_platform::git::Git;
use mflow_protocol::{Code, Error, Request, Result, Status, text};
use mflow_relay::client::Address;

use crate::args::RoomFlags;
use crate::context::{Context, has_piped_input, variable};
use crate::output::Output;

pub const TOKEN: &str = "MFLOW_RELAY_TOKEN";
const LOCAL: &str = "ws://localhost:8787";

fn membership(context: &Context, invite: Invite, authority: Option<&Path>) -> Result<Membership> {
    let earlier = Membership::load(&context.worktree.state).ok().flatten();
    let name = Git::new(&context.worktree.top).word(["config", "user.name"], &[]).ok();
    let mut membership = Membership::new(
        invite,
        name.or_else(|| variable("USER")).unwrap_or_else(|| "someone".into()),
    )?
    .succeeding(earlier.as_ref());
    let resolve = |path: &Path| {
        context
            .cwd
            .join(path)
            .canonicalize()
            .map_err(|error| failed(Code::Usage, "read", path, &error))
    };
    // A checkout is never synced with a room that it didn't choose to be.
    let same_room =
        earlier.as_ref().filter(|earlier| earlier.invite.room == membership.invite.room);
    membership.sync = same_room.and_then(|earlier| earlier.sync.clone());
    membership.authority =
        authority.map(resolve).transpose()?.or(earlier.and_then(|earlier| earlier.authority));
    membership.starts_relay = membership.invite.relay == LOCAL;
    Ok(membership)
}

fn syncing(context: &Context, mut membership: Membership, is_asked: bool) -> Result<Membership> {
    let top = &context.worktree.top;
    if is_asked {
        let branch = mflow_platform::git::branch(top).filter(|_| top == context.worktree.main());
        membership.sync = Some(branch.ok_or_else(|| {
            Error::usage("sync needs the main worktree of a git repository, on a branch")
                .hint("go there, or run `git switch BRANCH`")
        })?);
    }
    Ok(membership)
}

pub fn by_invite(
    context: &Context,
    invite: Option<String>,
    authority: Option<&Path>,
    syncs: bool,
) -> Result<Membership> {
    const LONGEST: u64 = 64 * 1024;
    let mut text = invite.filter(|invite| invite != "-").unwrap_or_default();
    if text.is_empty() {
        let mut stdin = std::io::Read::take(std::io::stdin().lock(), LONGEST);
        let read = if has_piped_input() {
            std::io::Read::read_to_string(&mut stdin, &mut text)
        } else {
            eprint!("Paste the invite: ");
            std::io::BufRead::read_line(&mut stdin, &mut text)
        };
        read.map_err(|error| Error::usage(format!("can't read the invite: {error}")))?;
    }
    let invite = Invite::parse(&text)?;
    let invite = Invite { token: invite.token.or_else(|| variable(TOKEN)), ..invite };
    syncing(context, membership(context, invite, authority)?, syncs)
}

pub fn rotated(context: &Context, earlier: &Membership) -> Result<Membership> {
    membership(
        context,
        Invite { secret: Secret::generate_rotated(), ..earlier.invite.clone() },
        None,
    )
}

fn address(kind: Option<&str>, given: Option<String>) -> Result<String> {
    let needs_own = || {
        Error::usage("there is no shared public relay")
            .hint("run your own with `mflow relay`, and name it with --signaling")
    };
    match (kind.map(str::to_lowercase).as_deref(), given) {
        (Some("legacy-public"), _) | (Some("public" | "remote" | "custom"), None) => {
            Err(needs_own())
        }
        (Some("p2p"), None) => Ok(Address::Mdns.to_string()),
        (Some("p2p"), Some(all)) => all
            .split(',')
            .try_for_each(|one| mflow_relay::parse_multiaddr(one).map(drop))
            .map(|()| all.clone()),
        (Some("local" | "public" | "remote" | "custom") | None, given) => {
            Ok(given.unwrap_or_else(|| LOCAL.into()))
        }
        (Some(other), _) => Err(Error::usage(format!("unknown relay `{}`", text::one_line(other)))
            .hint("use local, public or p2p")),
    }
}

/// The room that flags name, or else the committed config. `None` leaves things as they are.
pub fn by_flags(context: &Context, flags: &RoomFlags, out: &Output) -> Result<Option<Membership>> {
    let suggested = Config::load(&context.worktree.top)?.sync;
    let earlier = Membership::load(&context.worktree.state)?;
    let mut secret = variable("MFLOW_SECRET").map(|secret| Secret::new(&secret)).transpose()?;
    // Whoever the rotation shut out can still read the room of the old secret.
    let same = earlier.as_ref().filter(|it| flags.room.iter().all(|room| *room == it.invite.room));
    if secret.take_if(|secret| same.is_some_and(|same| same.has_retired(secret))).is_some() {
        out.comment(
            "MFLOW_SECRET holds a secret that this room has replaced, so it is not used. \
            To go back to it, run `mflow leave` first.",
        );
    }
    let earlier = earlier.map(|earlier| earlier.invite);
    let names_relay = flags.relay.is_some() || flags.signaling.is_some();
    let is_asked =
        flags.room.is_some() || names_relay || flags.ca.is_some() || flags.sync || flags.no_sync;
    // The config never moves a checkout that is in a room, and never starts one.
    if !is_asked && secret.is_none() {
        if let (Some(room), None) = (&suggested.room, &earlier) {
            out.comment(&format!(
                "This repository's team uses the room {}. \
            To join, run `mflow join` with an invite, or set MFLOW_SECRET.",
                text::one_line(room)
            ));
        }
        return Ok(None);
    }
    let named = names_relay
        .then(|| {
            address(
                flags.relay.as_deref(),
                flags.signaling.clone().or(suggested.signaling.clone().filter(|_| {
                    flags.relay.as_deref() != Some("local") && flags.relay.as_deref() != Some("p2p")
                })),
            )
        })
        .transpose()?;
    let Some(room) = flags
        .room
        .clone()
        .or_else(|| earlier.as_ref().map(|earlier| earlier.room.clone()))
        .or(suggested.room)
    else {
        return if is_asked {
            Err(Error::usage("a relay and sync are of use only with a room")
                .hint("add --room NAME"))
        } else {
            Ok(None)
        };
    };
    let same = earlier.filter(|earlier| earlier.room == room);
    let relay = named
        .or_else(|| same.as_ref().map(|same| same.relay.clone()))
        .map_or_else(|| address(None, suggested.signaling), Ok)?;
    let token = variable(TOKEN).or_else(|| same.as_ref()?.token.clone());
    let secret = secret.or(same.map(|same| same.secret)).unwrap_or_else(Secret::generate);
    let mut membership =
        membership(context, Invite { room, relay, secret, token }, flags.ca.as_deref())?;
    membership.sync.take_if(|_| flags.no_sync);
    syncing(context, membership, flags.sync).map(Some)
}

/// Restarts the coordinator as a member. If the relay turns it away, things go back to how they were.
pub fn enter(context: &Context, membership: &Membership, out: &Output) -> Result<Status> {
    let (state, mut client) = (&context.worktree.state, context.client());
    let earlier = Membership::load(state).ok().flatten();
    if earlier.as_ref().is_none_or(|earlier| earlier.invite.room != membership.invite.room) {
        let Invite { room, relay, .. } = &membership.invite;
        out.comment(&format!(
            "Joining {} through {}.\n\
             Everyone who has this room's secret will see your name, this machine's name, your branch, what you lock, and the\n\
             changed lines of files that you edit. Ignored files and .env* are never shared. The relay sees only encrypted data.\n\
             `mflow leave` ends it.",
            text::one_line(room),
            text::one_line(relay)
        ));
    }
    if membership.sync.is_some() && earlier.as_ref().is_none_or(|earlier| earlier.sync.is_none()) {
        out.comment("With sync, members get your uncommitted files whole, and their edits change yours. `mflow pause` holds it.");
    }
    if earlier.as_ref().is_none_or(|earlier| {
        (&earlier.invite, &earlier.authority, &earlier.sync)
            != (&membership.invite, &membership.authority, &membership.sync)
    }) {
        membership.save(state)?;
        client.stop()?;
    }
    let status: Box<Status> = client.ask(&Request::AwaitRoom)?;
    match status
        .room
        .as_ref()
        .and_then(|room| room.problem.clone())
        .filter(|problem| problem.code != Code::Unavailable)
    {
        Some(refusal) => {
            earlier.map_or_else(|| Membership::forget(state), |earlier| earlier.save(state))?;
            client.stop().and(Err(refusal))
        }
        None => Ok(*status),
    }
}
