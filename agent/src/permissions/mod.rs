//! What a session may do: its profile is the ceiling, and its mode answers what is asked below that.

mod action;
mod paths;

use mflow_protocol::named;

pub use action::Action;
pub use paths::{readable, writable};

named! {
    /// From the narrowest.
    pub enum Profile("profile") {
        ReadOnly = "read-only",
        Review = "review",
        WorkspaceDev = "workspace-dev",
    }
}

named! {
    /// From the narrowest.
    pub enum Mode("mode") {
        Plan = "plan",
        Manual = "manual",
        AcceptEdits = "accept-edits",
        Auto = "auto",
    }
}

/// The kinds of [`Action`] that a policy tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deed {
    Write,
    Delete,
    Command,
    /// A command that changes git's own files, or uses the network.
    Privileged,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ruling {
    Deny,
    Ask,
    Allow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    pub profile: Profile,
    pub mode: Mode,
}

impl Policy {
    pub fn may_write(self) -> bool {
        self.profile == Profile::WorkspaceDev && self.mode != Mode::Plan
    }

    pub fn rule(self, deed: Deed) -> Ruling {
        let answered_from = match deed {
            Deed::Command if self.profile == Profile::ReadOnly => return Ruling::Deny,
            Deed::Command => Mode::Auto,
            _ if !self.may_write() => return Ruling::Deny,
            Deed::Write => Mode::AcceptEdits,
            Deed::Delete => Mode::Auto,
            Deed::Privileged => return Ruling::Ask,
        };
        if self.mode >= answered_from { Ruling::Allow } else { Ruling::Ask }
    }

    /// What takes writing away, for a refusal.
    pub fn ceiling(self) -> String {
        match self.profile {
            Profile::WorkspaceDev => format!("{} mode", self.mode),
            profile => format!("the {profile} profile"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_mode_lifts_a_profiles_ceiling_and_narrowing_never_allows_more() {
        let all = || {
            Profile::ALL.iter().flat_map(|profile| {
                Mode::ALL.iter().map(|mode| Policy { profile: *profile, mode: *mode })
            })
        };
        for deed in [Deed::Write, Deed::Delete, Deed::Command, Deed::Privileged] {
            for policy in all() {
                let is_denied = policy.profile == Profile::ReadOnly
                    || (policy.profile == Profile::Review && deed != Deed::Command);
                assert!(!is_denied || policy.rule(deed) == Ruling::Deny, "{policy:?} {deed:?}");
                for wider in
                    all().filter(|it| it.profile >= policy.profile && it.mode >= policy.mode)
                {
                    assert!(policy.rule(deed) <= wider.rule(deed), "{policy:?} {wider:?} {deed:?}");
                }
            }
        }
    }
}
