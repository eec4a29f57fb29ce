//! Gathers how well a repository is protected, for `status` and `doctor`.

use mflow_coordinator::config::Config;
use mflow_harness::Harness;
use mflow_harness::install::{Coverage, Trust};
use mflow_platform::files::{free_bytes, shown};
use mflow_platform::os;
use mflow_protocol::{Code, Error, Result, Root, Status, Timestamp, limits};
use serde::Serialize;

use super::agents::Overview;
use crate::context::Context;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Protection {
    Off,
    Unprotected,
    Partial,
    Protected,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HarnessHealth {
    pub name: Harness,
    pub worktree: Root,
    pub installed: bool,
    /// Absent where mflow can't tell.
    pub trusted: Option<bool>,
    pub last_hook: Option<Timestamp>,
    pub experimental: bool,
    pub protection: Protection,
    /// Why its protection is less than whole.
    pub detail: Option<String>,
    pub next: Option<String>,
}

pub struct Health {
    pub protection: Protection,
    pub status: Option<Status>,
    pub harnesses: Vec<HarnessHealth>,
    pub overview: Overview,
    /// What leaves the repository unprotected, or its settings unused.
    pub faults: Vec<Error>,
    pub warnings: Vec<Error>,
}

impl Health {
    /// Starts nothing while mflow is off.
    pub fn of(context: &Context) -> Result<Self> {
        let worktree = &context.worktree;
        let is_on = worktree.state.is_active();
        let asked = is_on.then(|| context.client().status());
        let (status, unreachable) =
            asked.map_or((None, None), |asked| (asked.clone().ok(), asked.err()));
        let mut faults: Vec<_> =
            is_on.then(|| full_disk(context)).flatten().into_iter().chain(unreachable).collect();
        let is_working = faults.is_empty();
        faults.extend(Config::load(&worktree.top).err());

        let mut warnings =
            status.as_ref().map(|status| status.problems.clone()).unwrap_or_default();
        warnings.extend(worktree.state.set_aside_stores().iter().map(|store| {
            Error::new(
                Code::Corrupt,
                format!(
                    "a corrupt store was set aside as {}; leases and history began anew",
                    shown(store)
                ),
            )
            .hint("delete it once you don't need what it holds")
        }));

        warnings.extend(Config::unknown_keys(&worktree.top));

        let overview = Overview::of(context);
        warnings.extend(overview.problems.iter().cloned());

        let harnesses = harnesses(context, status.as_ref())?;
        let protection = match harnesses.iter().map(|harness| harness.protection).min() {
            _ if !is_on => Protection::Off,
            _ if !is_working => Protection::Unprotected,
            Some(Protection::Protected) => Protection::Protected,
            _ => Protection::Partial,
        };
        Ok(Self { protection, status, harnesses, overview, faults, warnings })
    }
}

fn full_disk(context: &Context) -> Option<Error> {
    let state = context.worktree.state.path();
    let free = free_bytes(state)?;
    (free < limits::FREE_DISK_BYTES).then(|| {
        Error::new(Code::Storage, format!("the disk that holds {} is full", shown(state)))
            .hint("free some space")
    })
}

/// Each harness that is chosen, on this machine or seen at work, in each worktree.
fn harnesses(context: &Context, status: Option<&Status>) -> Result<Vec<HarnessHealth>> {
    let installer = context.installer()?;
    let activity = status.map_or(&[][..], |status| &status.harnesses);
    let mut names = installer.chosen(&context.worktree)?;
    names.extend(installer.found());
    names.extend(activity.iter().filter_map(|seen| seen.harness.parse::<Harness>().ok()));

    let mut all = Vec::new();
    for (worktree, name) in context
        .worktree
        .all()
        .iter()
        .flat_map(|worktree| names.iter().map(move |name| (worktree, *name)))
    {
        let seen = activity
            .iter()
            .find(|seen| seen.harness == name.name() && seen.root == worktree.root());
        let Coverage { installed, trust, problem } = installer.coverage(name, worktree);
        let (protection, detail, next) = match (problem, &trust) {
            _ if seen.is_some_and(|seen| {
                seen.last_violation
                    .is_some_and(|time| os::now().since(time) < limits::VIOLATION_MEMORY)
            }) =>
            {
                let next = "upgrade it; `mflow events` shows each edit.violation";
                (
                    Protection::Unprotected,
                    Some("not enforced: it ran a call that mflow had refused".to_owned()),
                    Some(next.to_owned()),
                )
            }
            (Some(problem), _) => (
                Protection::Unprotected,
                Some(problem),
                Some(format!("run `mflow activate --harness {}`", name.name())),
            ),
            // Trust can also come from a flag or a variable, and hooks that fire show that it did.
            (None, Trust::Missing(step)) if seen.is_none() => {
                (Protection::Unprotected, Some("not trusted".to_owned()), Some((*step).to_owned()))
            }
            (None, Trust::Missing(step)) => (
                Protection::Partial,
                Some("its hooks have fired, but no lasting trust is on record".to_owned()),
                Some((*step).to_owned()),
            ),
            (None, _) => {
                let gap = name.gap().or(name
                    .is_experimental()
                    .then_some("its adapter has not been run against it"));
                (
                    if gap.is_some() { Protection::Partial } else { Protection::Protected },
                    gap.map(str::to_owned),
                    trust.step().filter(|_| seen.is_none()).map(str::to_owned),
                )
            }
        };
        all.push(HarnessHealth {
            name,
            worktree: worktree.root(),
            installed,
            trusted: (!matches!(trust, Trust::Unknown(_))).then_some(trust == Trust::Given),
            last_hook: seen.map(|seen| seen.last_hook),
            experimental: name.is_experimental(),
            protection,
            detail,
            next,
        });
    }
    Ok(all)
}
