//! The programs that run agents.

use std::fmt;
use std::str::FromStr;

use mflow_protocol::{Error, text};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Harness {
    Claude,
    Codex,
    Gemini,
    OpenCode,
    MendCode,
    Cursor,
    Copilot,
}

impl Harness {
    pub const ALL: [Self; 7] = [
        Self::Claude,
        Self::Codex,
        Self::Gemini,
        Self::OpenCode,
        Self::MendCode,
        Self::Cursor,
        Self::Copilot,
    ];

    /// As in flags and agents' ids.
    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
            Self::OpenCode => "opencode",
            Self::MendCode => "mendcode",
            Self::Cursor => "cursor",
            Self::Copilot => "copilot",
        }
    }

    /// Its adapter follows its documentation, and has not been run against it.
    pub fn is_experimental(self) -> bool {
        matches!(self, Self::MendCode | Self::Cursor | Self::Copilot)
    }

    /// Where its protection is partial, even with hooks that fire.
    pub fn gap(self) -> Option<&'static str> {
        match self {
            Self::Gemini => Some(
                "its subagents share one identity, and hooks don't run with --skip-trust or --acp",
            ),
            Self::Cursor | Self::Copilot => Some("its subagents share one identity"),
            Self::Claude | Self::Codex | Self::OpenCode | Self::MendCode => None,
        }
    }
}

impl fmt::Display for Harness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Claude => "Claude Code",
            Self::Codex => "Codex",
            Self::Gemini => "Gemini CLI",
            Self::OpenCode => "OpenCode",
            Self::MendCode => "MendCode",
            Self::Cursor => "Cursor",
            Self::Copilot => "Copilot CLI",
        })
    }
}

impl FromStr for Harness {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL
            .into_iter()
            .find(|harness| name.trim().eq_ignore_ascii_case(harness.name()))
            .ok_or_else(|| {
                Error::usage(format!("unknown harness `{}`", text::one_line(name)))
                    .hint(format!("use one of {}", Self::ALL.map(Self::name).join(", ")))
            })
    }
}
