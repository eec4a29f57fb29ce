//! Commands about the room that a checkout is in.

use mflow_coordinator::room::{Invite, Membership};
use mflow_platform::files::{failed, replace};
use mflow_platform::settings::read_settings;
use mflow_protocol::text::{count, one_line, some_of};
use mflow_protocol::{Code, Error, Overlap, PeerInfo, Request, Result, RoomState, Status};
use mflow_relay::client::Address;
use serde_json::{Value, json};

use super::joining;
use crate::context::Context;
use crate::output::{BAD, DIM, GOOD, Output, WARN, clock, colour_diff, paint, table};

fn joined(context: &Context) -> Result<Membership> {
    let missing = || {
        Error::new(Code::Config, "this checkout is in no room")
            .hint("start one with `mflow activate --room NAME`, or run `mflow join` with an invite")
    };
    Membership::load(&context.worktree.state)?.ok_or_else(missing)
}

pub fn as_json(context: &Context, status: Option<&Status>) -> Value {
    let (Ok(Membership { invite, .. }), Some(room)) =
        (joined(context), status.and_then(|status| status.room.as_ref()))
    else {
        return json!({ "connected": false, "name": joined(context).ok().map(|membership| membership.invite.room) });
    };
    let is_connected = matches!(room.state, RoomState::Connected | RoomState::Settling);
    json!({
        "connected": is_connected, "name": invite.room, "relay": invite.relay, "state": room.state,
        "alone": is_connected && room.peers.len() == 1, "peers": room.peers, "position": room.position, "problem": room.problem,
        "sync": room.sync,
    })
}

/// A line or two, or nothing outside a room.
pub fn summary(context: &Context, status: &Status) -> String {
    let (Ok(Membership { invite, .. }), Some(room)) = (joined(context), &status.room) else {
        return String::new();
    };
    let state = match (room.state, &room.problem, room.peers.len().saturating_sub(1)) {
        (_, Some(problem), _) => format!(
            "{}: {problem}.\n  Edits go on, unconfirmed; room-wide locks and claims fail.",
            paint(BAD, "offline")
        ),
        (RoomState::Connecting, ..) => paint(WARN, "connecting"),
        (.., 0) => format!(
            "{}, and you are alone in it. `mflow invite` brings others.",
            paint(GOOD, "connected")
        ),
        (.., others) => {
            format!("{}, with {}.", paint(GOOD, "connected"), count(others, "other member"))
        }
    };
    let sync: String = room.sync.iter().map(super::sync::summary).collect();
    format!("Room {} at {} is {state}\n{sync}", one_line(&invite.room), one_line(&invite.relay))
}

pub fn invite(context: &Context, signaling: Option<&str>, out: &mut Output) -> Result<u8> {
    let invite = joined(context)?.invite;
    let addresses = Address::parse_all(signaling.unwrap_or(&invite.relay))?;
    let address = Address::list(&addresses);
    let warning = addresses.iter().all(Address::is_loopback).then(|| {
        format!(
            "{address} is a loopback address, so this invite works only on this machine. \
            Name one that teammates can reach with --signaling."
        )
    });
    out.comment("Whoever has this can join the room and read what is shared in it. They run `mflow join` and paste it:");
    let text = Invite { relay: address, ..invite }.to_text();
    let status =
        out.result("room.invite", &json!({ "invite": text, "warning": warning }), || text.clone());
    warning.iter().for_each(|warning| out.comment(&format!("Warning: {warning}")));
    Ok(status)
}

pub fn leave(context: &Context, out: &mut Output) -> Result<u8> {
    Membership::forget(&context.worktree.state)?;
    context.client().stop()?;
    Ok(out.result("room.left", &json!({}), || "This checkout is in no room now.".to_owned()))
}

pub fn secret(context: &Context, rotate: bool, out: &mut Output) -> Result<u8> {
    let membership = joined(context)?;
    if rotate {
        joining::enter(context, &joining::rotated(context, &membership)?, out)?;
        return Ok(out.result("room.rotated", &json!({}), || {
            "This checkout is in a new room, with a new secret. \
            Run `mflow invite` for those who should follow."
                .to_owned()
        }));
    }
    let secret = membership.invite.secret.reveal();
    Ok(out.result("room.secret", &json!({ "secret": secret }), || one_line(secret).into_owned()))
}

pub fn peers(context: &Context, out: &mut Output) -> Result<u8> {
    joined(context)?;
    let room = context.client().ask::<Box<Status>>(&Request::AwaitRoom)?.room;
    let peers = room.map_or(Ok(Vec::new()), |room| room.problem.map_or(Ok(room.peers), Err))?;
    let row = |peer: &PeerInfo| {
        vec![
            one_line(&peer.name).into_owned(),
            paint(DIM, if peer.is_self { "you" } else { "" }),
            count(peer.leases, "lease"),
            some_of(&peer.agents),
        ]
    };
    Ok(out
        .items("room.peers", &peers, "Nobody is in the room.", || table(0, peers.iter().map(row))))
}

pub fn overlaps(context: &Context, out: &mut Output) -> Result<u8> {
    let overlaps: Vec<Overlap> =
        context.client().ask(&Request::Overlaps(context.worktree.root()))?;
    let row = |overlap: &Overlap| {
        let state = match (overlap.conflicts, overlap.is_changed_here) {
            _ if overlap.kept.is_some() => paint(BAD, "in conflict"),
            (true, _) => paint(BAD, "would conflict"),
            (false, true) => paint(WARN, "also changed here"),
            (false, false) => String::new(),
        };
        let [checkout, branch] = [&overlap.checkout, overlap.branch.as_deref().unwrap_or_default()]
            .map(|text| one_line(text).into_owned());
        vec![
            overlap.path.to_string(),
            checkout,
            branch,
            some_of(&overlap.agent),
            clock(overlap.time),
            state,
        ]
    };
    let both_sides = |overlap: &Overlap| {
        let (path, kept) = (&overlap.path, overlap.kept?);
        let diff = context.control().and_then(|control| control.diff_of(kept)).unwrap_or_default();
        Some(format!(
            "\nFrom {path} here to the room's, which `mflow show {kept}` prints:\n{}\
             Choose with `mflow resolve --theirs`, or merge by hand and use `--ours`.\n",
            colour_diff(&diff)
        ))
    };
    Ok(out.items(
        "room.overlaps",
        &overlaps,
        "No other checkout has a change that this one lacks.",
        || {
            table(0, overlaps.iter().map(row))
                + &overlaps.iter().filter_map(both_sides).collect::<String>()
        },
    ))
}

pub fn ignore(context: &Context, pattern: &str, out: &mut Output) -> Result<u8> {
    if pattern.trim().is_empty() || pattern.contains(char::is_control) {
        return Err(Error::usage("a pattern is one line of text").hint("write it as in .gitignore"));
    }
    let path = context.worktree.top.join(".mflowignore");
    let text = read_settings(&path)?.unwrap_or_default();
    let is_new = !text.trim_start_matches('\u{FEFF}').lines().any(|line| line == pattern);
    if is_new {
        let end = if text.contains("\r\n") { "\r\n" } else { "\n" };
        let gap = if text.is_empty() || text.ends_with('\n') { "" } else { end };
        replace(&path, format!("{text}{gap}{pattern}{end}").as_bytes(), None)
            .map_err(|error| failed(Code::Config, "write", &path, &error))?;
    }
    Ok(out.result("ignore.added", &json!({ "pattern": pattern, "added": is_new }), || {
        format!(".mflowignore lists {pattern}")
    }))
}
