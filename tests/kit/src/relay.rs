//! A running `mflow relay`.

use std::process::Command;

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
