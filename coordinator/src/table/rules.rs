//! Which leases exclude which.

use mflow_protocol::{Ask, LeaseKind, Region, Scope};

/// Whether `ask` must wait while `held` is held.
pub fn blocks(held: &Ask, ask: &Ask) -> bool {
    let hides_reads = held.kind == LeaseKind::Edit && held.holder != ask.holder;
    (!admits(held, ask) && overlap(&held.regions, &ask.regions))
        || (hides_reads && overlap(&held.regions, &ask.reads))
}

fn admits(held: &Ask, ask: &Ask) -> bool {
    use LeaseKind::{Claim, Command, Edit, Lock, Reservation};

    match (held.kind, ask.kind) {
        _ if held.shared && ask.shared => true,
        (Edit, Edit) => ask.inside.contains(&held.id),
        (_, Edit) if held.shared => false,
        (Edit | Reservation, _) => held.holder == ask.holder,
        (Command, Lock | Claim | Command) if !ask.inside.contains(&held.id) => false,
        (Claim, _) if ask.inside.contains(&held.id) => true,
        (Lock | Claim | Command, _) => held.holder.covers(&ask.holder),
    }
}

/// Whether `held` can't be expected to end before `waiter` is granted.
pub fn outlasts(held: &Ask, waiter: &Ask) -> bool {
    match held.kind {
        LeaseKind::Edit => false,
        LeaseKind::Command => waiter.inside.contains(&held.id),
        LeaseKind::Claim if waiter.inside.contains(&held.id) => true,
        LeaseKind::Lock | LeaseKind::Claim | LeaseKind::Reservation => held.holder == waiter.holder,
    }
}

pub fn overlap(ours: &[Region], theirs: &[Region]) -> bool {
    const FEW_PAIRS: usize = 256;
    if ours.len() * theirs.len() <= FEW_PAIRS {
        return ours.iter().any(|a| theirs.iter().any(|b| a.overlaps(b)));
    }
    // Sorted by anchor, a region can overlap only those on the stack of its anchor's prefixes.
    let sides = [ours, theirs].into_iter().enumerate();
    let mut sorted: Vec<(u32, Vec<&str>, usize, &Scope)> = sides
        .flat_map(|(side, all)| {
            all.iter().map(move |r| (r.space, r.scope.anchor(), side, &r.scope))
        })
        .collect();
    sorted.sort_unstable_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));
    let mut above: Vec<&(u32, Vec<&str>, usize, &Scope)> = Vec::new();
    sorted.iter().any(|item @ (space, anchor, side, scope)| {
        above.retain(|other| other.0 == *space && anchor.starts_with(&other.1));
        let found = above.iter().any(|other| other.2 != *side && other.3.overlaps(scope));
        above.push(item);
        found
    })
}
