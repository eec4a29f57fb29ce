//! Files' bytes on their way between members: compressed differences, in pieces.

use std::collections::{HashMap, VecDeque};

use mflow_protocol::{Hash, RepoPath, Result, limits};
use mflow_text::Content;
use serde::{Deserialize, Serialize};
use zstd::zstd_safe::{CCtx, CParameter, DCtx, compress_bound, get_frame_content_size};

use super::{MemberId, Offer};
use crate::store::Known;

/// One member's word about the files of one branch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub branch: String,
    pub offers: Vec<(RepoPath, Offer)>,
    pub pieces: Vec<Piece>,
    pub needs: Vec<Need>,
    /// Further pieces are on their way, and need not be asked for.
    pub has_more: bool,
}

/// Asks one member for a file's latest bytes, as a difference from those that the sender has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Need {
    pub of: MemberId,
    pub path: RepoPath,
    pub have: Known,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    pub path: RepoPath,
    pub from: Known,
    pub to: Known,
    pub offset: usize,
    pub is_last: bool,
    pub bytes: Vec<u8>,
}

impl Piece {
    /// Small enough that a lease is never long behind one.
    pub const BYTES: usize = 64 * 1024;

    /// None for a deletion. A `from` whose bytes are unknown counts as no file.
    pub fn between(path: &RepoPath, from: &Content, to: &Content) -> Vec<Self> {
        let from = if from.bytes().is_some() { from } else { &Content::ABSENT };
        let both = from.bytes().zip(to.bytes()).filter(|_| to.exists() && from != to);
        let packed = both.and_then(|(from, to)| pack(from, to)).unwrap_or_default();
        let piece = |(index, bytes): (usize, &[u8])| Self {
            path: path.clone(),
            from: from.into(),
            to: to.into(),
            offset: index * Self::BYTES,
            is_last: (index + 1) * Self::BYTES >= packed.len(),
            bytes: bytes.to_vec(),
        };
        packed.chunks(Self::BYTES).enumerate().map(piece).collect()
    }
}

/// As `zstd --patch-from` does.
fn pack(from: &[u8], to: &[u8]) -> Option<Vec<u8>> {
    let (mut context, mut packed) = (CCtx::create(), Vec::with_capacity(compress_bound(to.len())));
    let window = (from.len() + to.len()).next_power_of_two().ilog2().max(10);
    context.set_parameter(CParameter::WindowLog(window)).ok()?;
    context
        .set_parameter(CParameter::EnableLongDistanceMatching(from.len() > Piece::BYTES))
        .ok()?;
    context.ref_prefix(from).ok()?;
    context.compress2(&mut packed, to).ok().map(|_| packed)
}

fn unpack(from: &Content, packed: &[u8]) -> Option<Content> {
    let size = usize::try_from(get_frame_content_size(packed).ok()??).ok()?;
    let (mut context, mut bytes) =
        (DCtx::create(), Vec::with_capacity(size.min(limits::KEPT_FILE_BYTES)));
    context.ref_prefix(from.bytes()?).ok()?;
    context.decompress(&mut bytes, packed).ok().map(|_| Content::new(bytes))
}

/// What has arrived. It is unpacked only when it is wanted, and whatever is dropped can be asked for again.
#[derive(Default)]
pub struct Parcels {
    /// By the version that they give, each with the one that it needs.
    whole: HashMap<Hash, Vec<(Known, Vec<u8>)>>,
    /// A member sends one at a time.
    begun: std::collections::BTreeMap<MemberId, Piece>,
    bytes: usize,
}

impl Parcels {
    pub fn add(&mut self, sender: MemberId, mut piece: Piece) {
        const MOST_BYTES: usize = 64 << 20;
        self.bytes += piece.bytes.len() + size_of::<Piece>();
        if self.bytes > MOST_BYTES {
            *self = Self::default();
        }
        if piece.offset > 0 {
            let is_next = |begun: &Piece| {
                (begun.from, begun.to, begun.bytes.len()) == (piece.from, piece.to, piece.offset)
            };
            let Some(mut begun) = self.begun.remove(&sender).filter(is_next) else { return };
            begun.bytes.append(&mut piece.bytes);
            piece.bytes = begun.bytes;
        }
        match piece.to.version.filter(|_| piece.is_last) {
            Some(to) => self.whole.entry(to).or_default().push((piece.from, piece.bytes)),
            None => drop(self.begun.insert(sender, piece)),
        }
    }

    /// Follows differences back to a version whose bytes `known` has, and then forward from it.
    pub fn open(
        &mut self,
        wanted: Known,
        known: impl Fn(Known) -> Result<Content>,
    ) -> Result<Option<Content>> {
        const LONGEST_CHAIN: usize = 2000;
        let mut leads_to = HashMap::from([(wanted.version, None)]);
        let mut frontier = VecDeque::from([wanted]);
        while let Some(version) = frontier.pop_front().filter(|_| leads_to.len() < LONGEST_CHAIN) {
            let content = known(version)?;
            if content.bytes().is_some() {
                return Ok(self.unpack_chain(content, &leads_to));
            }
            for (from, _) in version.version.iter().filter_map(|to| self.whole.get(to)).flatten() {
                leads_to.entry(from.version).or_insert_with(|| {
                    frontier.push_back(*from);
                    version.version
                });
            }
        }
        Ok(None)
    }

    fn unpack_chain(
        &mut self,
        mut content: Content,
        leads_to: &HashMap<Option<Hash>, Option<Hash>>,
    ) -> Option<Content> {
        while let Some(next) = leads_to[&content.version()] {
            let parcels = self.whole.remove(&next)?;
            let freed = parcels.iter().map(|(_, packed)| packed.len() + size_of::<Piece>()).sum();
            self.bytes = self.bytes.saturating_sub(freed);
            let (_, packed) = parcels.iter().find(|(from, _)| from.version == content.version())?;
            content = unpack(&content, packed).filter(|it| it.version() == Some(next))?;
        }
        Some(content)
    }
}
