//! Rooms: one lease table for several checkouts, replicated through a relay's log.
//!
//! `docs/protocol.md` gives the rules, and why they are safe.

mod entry;
mod history;
mod keys;
mod member;
mod membership;
mod parcels;
mod replica;
mod trust;
mod unmerged;

pub use entry::{Identity, MemberId, Want};
pub use history::{Clock, FileState, Latest, Offer, SharedFiles, Stamp};
pub use keys::{Keys, Secret};
pub use member::{Health, Member, Outgoing, RoomEvent};
pub use membership::{Invite, Membership};
pub use parcels::{Delivery, Need, Parcels, Piece};
pub use replica::{Peer, Replica};
pub use unmerged::{Elsewhere, Standing, Unmerged};
