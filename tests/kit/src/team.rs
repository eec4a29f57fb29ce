//! Clones of one repository that sync through a relay.

use crate::{Relay, Scratch};

pub struct Team {
    pub relay: Relay,
    /// Holds the bare `origin`, and the relay's store.
    pub server: Scratch,
}

impl Team {
    pub fn new(program: &str, files: &[(&str, &str)]) -> Self {
        let server = Scratch::repository(program, files);
        server.sh("git clone -q --bare . ../origin").ok();
        let store = server.outside("store");
        let flags = format!("--listen 127.0.0.1:0 --store {}", store.display());
        Self { relay: Relay::start(server.command(program), &flags, 1), server }
    }

    pub fn clone_apart(&self) -> Scratch {
        let repo = Scratch::folder(self.server.program.to_str().unwrap(), "repo");
        repo.sh(&format!("git clone -q {} .", self.server.outside("origin").display())).ok();
        repo
    }

    pub fn member(&self) -> Scratch {
        let repo = self.clone_apart();
        repo.join(&self.relay.addresses[0], "--sync");
        repo
    }
}

impl Scratch {
    pub fn join(&self, relays: &str, flags: &str) {
        self.sh(&format!(
            "MFLOW_SECRET=of-the-team mflow start --room team --signaling {relays} {flags}"
        ))
        .ok();
    }

    /// Waits until `script` succeeds. A room's heartbeats and git's locks make no events to wait on.
    #[track_caller]
    pub fn until(&self, script: &str) {
        let wait = format!(
            "until {script}; do ((SECONDS < 40)) || {{ mflow status; mflow overlaps; exit 1; }}; sleep 0.02; done"
        );
        self.sh(&wait).ok();
    }
}
