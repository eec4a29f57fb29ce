//! A running `mflow relay`.

use std::process::Command;

use futures::{SinkExt, StreamExt};
use mflow_relay::client::{Access, Address};
use mflow_relay::frames::{self, ToMember, ToRelay};
use serde_json::Value;

use crate::Running;

pub struct Relay {
    pub process: Running,
    /// The WebSocket's comes first.
    pub addresses: Vec<String>,
}

impl Relay {
    /// Returns once it listens on `count` addresses. `command` is the program, and `flags` are split at spaces.
    pub fn start(mut command: Command, flags: &str, count: usize) -> Self {
        let mut process =
            Running::with_open_input(command.args(["relay", "--json"]).args(flags.split(' ')));
        let address = |line: String| {
            let event: Value = serde_json::from_str(&line).unwrap();
            event["data"]["address"].as_str().unwrap_or_else(|| panic!("{line}")).to_owned()
        };
        let mut lines = process.lines();
        let addresses = lines.by_ref().take(count).map(address).collect();
        std::thread::spawn(move || lines.count());
        Self { process, addresses }
    }
}

/// Whether the relay took an entry and sent it back. Its log must have had `at_least` before.
pub fn append_to_a_room(address: &str, at_least: u64) -> bool {
    let address = Address::parse(address).unwrap();
    let access =
        Access { address, authority: None, token: None, room: [1; 32], signing_seed: [1; 32] };
    let append = async {
        let (joined, mut wire) = access.join(Default::default()).await.ok()?;
        assert!(joined.head >= at_least);
        wire.send(frames::encode(&ToRelay::Append("sealed".into()))).await.ok()?;
        loop {
            let frame = frames::decode(&wire.next().await?.ok()?).unwrap();
            if matches!(frame, ToMember::Entry { position, .. } if position > joined.head) {
                return Some(());
            }
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(append).is_some()
}
