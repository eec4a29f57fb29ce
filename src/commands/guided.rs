//! `mflow setup`: `activate` and `join`, by questions.

use mflow_coordinator::room::Invite;
use mflow_protocol::{Error, Result};

use super::{agents, joining, setup};
use crate::args::RoomFlags;
use crate::context::Context;
use crate::output::Output;

/// An empty answer is `default`.
pub fn ask(question: &str, default: &str) -> Result<String> {
    eprint!("{question} [{default}] ");
    let mut answer = String::new();
    match std::io::stdin().read_line(&mut answer) {
        Ok(1..) => Ok(Some(answer.trim())
            .filter(|answer| !answer.is_empty())
            .unwrap_or(default)
            .to_owned()),
        _ => Err(Error::usage("setup got no answer, and changed nothing")
            .hint("in a script, use `mflow activate` with flags")),
    }
}

pub fn run(context: &Context, out: &mut Output) -> Result<u8> {
    let found: Vec<_> =
        context.installer()?.found().into_iter().map(|harness| harness.name()).collect();
    let harnesses = ask(
        "Which harnesses should mflow hook?",
        &if found.is_empty() { "none".to_owned() } else { found.join(",") },
    )?;
    let room = match ask("To work with teammates, paste an invite or name a new room.", "none")? {
        none if none.eq_ignore_ascii_case("none") => None,
        invite if Invite::is_in(&invite) => {
            Some(joining::by_invite(context, Some(invite), None, false)?)
        }
        name => {
            let relay = ask(
                "Its relay: a URL or multiaddr, `p2p` to find one on this network, or `local`.",
                "local",
            )?;
            let (relay, signaling) =
                if relay.contains('/') { (None, Some(relay)) } else { (Some(relay), None) };
            joining::by_flags(
                context,
                &RoomFlags { room: Some(name), relay, signaling, ..RoomFlags::default() },
                out,
            )?
        }
    };
    agents::connect_provider(context, ask, out)?;
    setup::activate(
        context,
        &harnesses
            .split([',', ' '])
            .filter(|name| !name.is_empty())
            .map(str::to_owned)
            .collect::<Vec<_>>(),
        room,
        out,
    )
}
