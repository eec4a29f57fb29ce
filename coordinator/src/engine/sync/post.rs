//! Sends versions and their bytes to the room, and takes them in.

use std::time::Duration;

use mflow_protocol::{RepoPath, Result, limits};
use mflow_text::Content;

use super::step::{SLICE, Urge};
use super::{MAIN, file};
use crate::engine::Engine;
use crate::room::{Delivery, MemberId, Need, Offer, Piece};
use crate::store::Known;

const PATIENCE: Duration = Duration::from_secs(2);

impl Engine {
    fn deliver(&mut self, delivery: Delivery) {
        if let (Some(member), Some(branch)) = (&mut self.room, &self.sync.branch)
            && delivery != Delivery::default()
        {
            member.deliver(self.now, Delivery { branch: branch.clone(), ..delivery });
        }
    }

    /// A small difference goes with its offer. The rest wait their turn behind leases.
    pub(super) fn offer(&mut self, paths: &[RepoPath]) -> Result<()> {
        const ENTRY_BYTES: usize = 8 * Piece::BYTES;
        if paths.is_empty() {
            return Ok(());
        }
        // A version that others build on must not be forgotten here.
        self.save()?;
        let (mut delivery, mut bytes, mut later) = (Delivery::default(), 0, Vec::new());
        for path in paths {
            let (track, latest) =
                (&self.sync.tracks[path], self.latest(path).map(|it| &it.offer.stamp));
            if latest.is_none() && self.room.as_ref().is_some_and(|it| it.replica.files.is_full()) {
                self.sync.left_out.insert(path.clone(), limits::SYNCED_FILES.exceeded().message);
                continue;
            }
            let is_ahead =
                |own: &&crate::room::Stamp| latest.is_none_or(|it| own.clock.contains(&it.clock));
            let known = self.sync.offered.get(path).filter(is_ahead).or(latest);
            let from =
                self.store.content(known.map_or(track.origin, |it| it.state.content).version)?;
            let stamp = track.last().clone();
            let pieces =
                Piece::between(path, &from, &self.store.content(stamp.state.content.version)?);

            let last = self
                .store
                .latest_change(&file(path))?
                .filter(|it| it.tool.as_deref() != Some("sync"));
            let offer = Offer {
                stamp: stamp.clone(),
                origin: track.origin,
                agent: last.and_then(|it| it.agent),
                time: self.now,
            };
            delivery.offers.push((path.clone(), offer));
            self.sync.offered.insert(path.clone(), stamp);
            match &pieces[..] {
                [only] if bytes < ENTRY_BYTES => {
                    bytes += only.bytes.len();
                    delivery.pieces.extend(pieces);
                }
                _ => later.extend(pieces),
            }
        }
        delivery.has_more = !later.is_empty();
        self.sync.outbox.extend(later);
        self.deliver(delivery);
        Ok(())
    }

    /// Says whether there was anything to send.
    pub(super) fn send_from_outbox(&mut self) -> bool {
        let mut bytes = 0;
        let has_room = |piece: &&Piece| {
            bytes += piece.bytes.len();
            bytes <= 2 * Piece::BYTES
        };
        let count = self.sync.outbox.iter().take(SLICE).take_while(has_room).count();
        let pieces = self.sync.outbox.drain(..count).collect();
        self.deliver(Delivery {
            pieces,
            has_more: count > 0 && !self.sync.outbox.is_empty(),
            ..Delivery::default()
        });
        count > 0
    }

    pub(in crate::engine) fn delivered(
        &mut self,
        sender: MemberId,
        delivery: Delivery,
    ) -> Result<()> {
        let Some(member) = self.room.as_ref().filter(|_| self.sync.branch == Some(delivery.branch))
        else {
            return Ok(());
        };
        let (me, is_live) = (member.identity.member, member.is_ready());
        if sender == me && is_live {
            return Ok(());
        }
        let completed =
            delivery.pieces.iter().filter(|piece| piece.is_last).map(|piece| piece.path.clone());
        let paths: std::collections::BTreeSet<_> =
            delivery.offers.into_iter().map(|(path, _)| path).chain(completed).collect();
        delivery.pieces.into_iter().for_each(|piece| self.sync.parcels.add(sender, piece));
        if !is_live {
            return Ok(());
        }
        if delivery.has_more {
            self.sync.receiving_until = self.now + PATIENCE;
        }
        for Need { path, have, .. } in delivery.needs.into_iter().filter(|need| need.of == me) {
            self.supply(&path, have)?;
        }
        self.sync.pending.extend(paths.iter().cloned());
        self.sync_now(paths.into_iter().collect(), Urge::Usual).map(drop)
    }

    /// Only the room's latest version is ever handed out.
    fn supply(&mut self, path: &RepoPath, have: Known) -> Result<()> {
        let Some(wanted) = self.latest(path).map(|it| it.offer.stamp.state.content) else {
            return Ok(());
        };
        let is_queued =
            self.sync.outbox.iter().any(|it| (it.offset, it.from, it.to) == (0, have, wanted));
        if !is_queued
            && self.sync.tracks.get(path).is_some_and(|it| !it.is_new() && it.has_been(wanted))
        {
            let [from, to] = [have, wanted].map(|it| self.store.content(it.version));
            self.sync.outbox.extend(Piece::between(path, &from?, &to?));
        }
        Ok(())
    }

    /// From the journal, or from what has arrived. If neither has them, they are asked for.
    pub(super) fn bytes_of(&mut self, path: &RepoPath, wanted: Known) -> Result<Option<Content>> {
        let here = self.host.files().read(self.trees.root(MAIN), path).content;
        let known = |it: Known| {
            if it.version == here.version() {
                Ok(here.clone())
            } else {
                self.store.content(it.version)
            }
        };
        let content = self.sync.parcels.open(wanted, known)?;
        match &content {
            Some(content) => {
                self.store.keep(content, self.now)?;
                self.sync.lacking.remove(path);
            }
            None => drop(self.sync.lacking.entry(path.clone()).or_insert((self.now, 0))),
        }
        Ok(content)
    }

    /// Its author is asked first, and then each member in turn, ever less often.
    pub(super) fn ask_for_lacking(&mut self) -> Result<()> {
        let is_free = !self.sync.lacking.is_empty() && self.now >= self.sync.receiving_until;
        let Some(member) = self.room.as_ref().filter(|it| is_free && it.has_room_for_files())
        else {
            return Ok(());
        };
        let others: Vec<_> = member
            .replica
            .peers
            .keys()
            .copied()
            .filter(|it| *it != member.identity.member)
            .collect();
        // One that waits to be looked at may have arrived.
        let is_waiting = |path| self.sync.pending.contains(path) || self.sync.busy.contains(path);
        let due = self.sync.lacking.iter().filter(|(path, (due, _))| {
            *due <= self.now && !others.is_empty() && !is_waiting(*path)
        });
        let mut needs = Vec::new();
        for (path, (_, tries)) in
            due.take(SLICE).map(|(path, it)| (path.clone(), *it)).collect::<Vec<_>>()
        {
            let Some(author) = self.latest(&path).map(|latest| latest.member) else {
                self.sync.lacking.remove(&path);
                continue;
            };
            let first = others.iter().position(|it| *it == author).unwrap_or(0);
            let known = self.sync.tracks.get(&path).map(|track| track.last().state.content.version);
            let version =
                known.unwrap_or(self.store.head(&file(&path))?.and_then(|head| head.version));
            let have = Known { version: version.filter(|_| tries < 2) };
            self.sync
                .lacking
                .insert(path.clone(), (self.now + PATIENCE * tries.clamp(1, 10), tries + 1));
            needs.push(Need { of: others[(first + tries as usize) % others.len()], path, have });
        }
        self.deliver(Delivery { needs, ..Delivery::default() });
        Ok(())
    }
}
