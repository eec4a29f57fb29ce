//! One error type for people, scripts and models: a code, a cause and a next step.

use std::fmt;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    Held,
    Timeout,
    Deadlock,
    Cancelled,
    /// The lease is someone else's, or has ended.
    NotHeld,
    /// There was nothing to act on, or a program that mflow ran failed.
    Incomplete,
    /// A limit of steps, time, tokens or cost was reached.
    Budget,
    /// It has stopped until a request for approval is answered.
    Unanswered,
    Usage,
    Limit,
    Config,
    Inactive,
    /// The guard or a safety check said no.
    Refused,
    Unavailable,
    /// The store can't be read or written, as on a full disk.
    Storage,
    Corrupt,
    /// The other side, or the stored data, comes from a newer mflow.
    Upgrade,
    Internal,
}

impl Code {
    pub fn exit_status(self) -> u8 {
        match self {
            Self::Held
            | Self::Timeout
            | Self::Deadlock
            | Self::Cancelled
            | Self::NotHeld
            | Self::Budget
            | Self::Unanswered
            | Self::Incomplete => 1,
            Self::Usage | Self::Limit => 2,
            Self::Config | Self::Inactive => 3,
            Self::Refused => 4,
            Self::Unavailable | Self::Storage | Self::Corrupt | Self::Upgrade => 5,
            Self::Internal => 6,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub code: Code,
    pub message: String,
    pub hint: String,
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        let hint = match code {
            Code::Usage => "see `mflow --help`",
            Code::Internal => "this is a defect in mflow; please report it",
            Code::Upgrade => "upgrade mflow",
            _ => "run `mflow doctor`",
        };
        Self { code, message: message.into(), hint: hint.into() }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(Code::Usage, message)
    }

    pub fn config(message: impl Into<String>) -> Self {
        Self::new(Code::Config, message)
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(Code::Refused, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(Code::Unavailable, message)
    }

    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = hint.into();
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
