//! The room that a checkout has joined, and invitations to it.

use std::path::PathBuf;

use data_encoding::BASE64URL_NOPAD;
use mflow_client::record;
use mflow_client::worktree::StateDir;
use mflow_platform::files::{failed, remove_if_present, replace};
use mflow_protocol::{Code, Error, Result, limits};
use mflow_relay::client::{Access, Address};
use serde::{Deserialize, Serialize};

use super::{Identity, Keys, MemberId, Secret};

const FILE: &str = "room.json";
const PREFIX: &str = "mflow1:";

/// All that it takes to join.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invite {
    pub room: String,
    pub relay: String,
    pub secret: Secret,
    pub token: Option<String>,
}

impl Invite {
    pub fn to_text(&self) -> String {
        let body = postcard::to_vec(self).expect("an invite has known lengths");
        format!(
            "{PREFIX}{}",
            BASE64URL_NOPAD.encode(&[&body, &blake3::hash(&body).as_bytes()[..4]].concat())
        )
    }

    pub fn is_in(text: &str) -> bool {
        text.contains(PREFIX)
    }

    /// Takes it as it was pasted: with the command around it, in quotes, or wrapped over lines.
    pub fn parse(text: &str) -> Result<Self> {
        let invalid = |why: &str| {
            Error::usage(why).hint("ask a member to run `mflow invite`, and paste all of it")
        };
        let (_, rest) = text.split_once(PREFIX).ok_or_else(|| {
            let formats = text.split("mflow").filter_map(|rest| rest.split_once(':'));
            match formats.filter_map(|(format, _)| format.parse::<u32>().ok()).max() {
                Some(2..) => Error::new(Code::Upgrade, "that invite is from a newer mflow"),
                _ => invalid("that is not an invite"),
            }
        })?;
        let code: String = rest
            .chars()
            .filter(|c| !c.is_whitespace())
            .take_while(|c| c.is_ascii_alphanumeric() || "-_".contains(*c))
            .collect();
        let read = |bytes: Vec<u8>| {
            let (body, check) = bytes.split_last_chunk::<4>()?;
            postcard::from_bytes(body)
                .ok()
                .filter(|_| blake3::hash(body).as_bytes().starts_with(check))
        };
        BASE64URL_NOPAD
            .decode(code.as_bytes())
            .ok()
            .and_then(read)
            .ok_or_else(|| invalid("the invite is cut short or mistyped"))
    }
}

/// Kept in the state folder, for this user alone.
#[derive(Clone, Serialize, Deserialize)]
pub struct Membership {
    pub invite: Invite,
    pub keys: Keys,
    /// Certificates to trust besides the system's.
    pub authority: Option<PathBuf>,
    /// A relay is started on this machine if none answers.
    pub starts_relay: bool,
    pub person: String,
    /// The branch whose files it syncs.
    pub sync: Option<String>,
    seed: u64,
    /// The secrets that this room had before.
    #[serde(default)]
    retired: Vec<Secret>,
}

impl Membership {
    pub fn new(invite: Invite, person: String) -> Result<Self> {
        limits::NAME_BYTES.check(invite.room.len())?;
        if invite.room.trim().is_empty() {
            return Err(Error::usage("a room's name can't be empty"));
        }
        let invite = Invite { relay: Address::list(&Address::parse_all(&invite.relay)?), ..invite };
        Ok(Self {
            keys: invite.secret.keys(&invite.room),
            invite,
            authority: None,
            starts_relay: false,
            person,
            sync: None,
            seed: rand::random(),
            retired: Vec::new(),
        })
    }

    /// Keeps the place, and the leases, that `earlier` had.
    #[must_use]
    pub fn succeeding(self, earlier: Option<&Self>) -> Self {
        let same = earlier.iter().filter(|earlier| earlier.invite.room == self.invite.room);
        let secrets = same.flat_map(|same| same.retired.iter().chain([&same.invite.secret]));
        let retired = secrets.filter(|secret| **secret != self.invite.secret).cloned().collect();
        Self { seed: earlier.map_or(self.seed, |earlier| earlier.seed), retired, ..self }
    }

    pub fn has_retired(&self, secret: &Secret) -> bool {
        self.retired.contains(secret)
    }

    pub fn load(state: &StateDir) -> Result<Option<Self>> {
        record::read(&state.file(FILE), "run `mflow leave`, then join again")
    }

    pub fn save(&self, state: &StateDir) -> Result<()> {
        let path = state.file(FILE);
        state.create()?;
        replace(&path, record::to_text(self).as_bytes(), Some(0o600))
            .map_err(|error| failed(Code::Unavailable, "write", &path, &error))
    }

    pub fn forget(state: &StateDir) -> Result<()> {
        remove_if_present(&state.file(FILE))
            .map_err(|error| failed(Code::Unavailable, "delete", &state.file(FILE), &error))
    }

    /// A copy of the checkout, here or on another machine, is another member.
    pub fn identity(&self, state: &StateDir) -> Identity {
        let machine = mflow_platform::os::host_name();
        let unique = [
            &self.seed.to_le_bytes(),
            machine.as_bytes(),
            state.path().as_os_str().as_encoded_bytes(),
        ]
        .concat();
        let member = MemberId(u64::from_le_bytes(
            *blake3::hash(&unique).as_bytes().first_chunk().expect("a hash is longer than this"),
        ));
        Identity { member, person: self.person.clone(), machine }
    }

    /// One for each of its relays.
    pub fn accesses(&self) -> Result<Vec<Access>> {
        let access = |address| Access {
            address,
            authority: self.authority.clone(),
            token: self.invite.token.clone(),
            room: self.keys.room,
            signing_seed: self.keys.signing,
        };
        Ok(Address::parse_all(&self.invite.relay)?.into_iter().map(access).collect())
    }
}
