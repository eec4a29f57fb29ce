//! `mflow status` and `mflow doctor`.

use mflow_client::worktree::{COORDINATOR_LOG, inactive};
use mflow_platform::files::shown;
use mflow_platform::os;
use mflow_protocol::text::{count, one_line};
use mflow_protocol::time::format_duration;
use mflow_protocol::{AgentInfo, Code, Error, Result, Status, Timestamp};
use serde_json::{Value, json};

use super::health::{HarnessHealth, Health, Protection};
use super::{locks, room};
use crate::context::Context;
use crate::output::{BAD, DIM, GOOD, Output, WARN, paint, section, table};

fn as_json(context: &Context, health: &Health) -> Value {
    let status = health.status.clone().unwrap_or_default();
    let (leases, waits): (Vec<_>, Vec<_>) =
        status.leases.iter().partition(|lease| lease.token.is_some());
    let mut data = json!({
        "active": health.protection != Protection::Off,
        "protection": health.protection,
        "root": context.worktree.root(),
        "state": shown(context.worktree.state.path()),
        "coordinator": { "running": health.status.is_some(), "pid": health.status.as_ref().map(|status| status.pid) },
        "harnesses": health.harnesses,
        "agents": status.agents,
        "leases": leases,
        "waits": waits,
        "leaseCount": status.lease_count,
        "journal": { "bytes": status.journal_bytes, "unresolvedLosses": status.unresolved_losses },
        "room": room::as_json(context, health.status.as_ref()),
        "problems": health.faults.iter().chain(&health.warnings).collect::<Vec<_>>(),
    });
    health.overview.add_to(&mut data);
    data
}

pub fn data(context: &Context) -> Result<Value> {
    Health::of(context).map(|health| as_json(context, &health))
}

fn finish(
    name: &str,
    context: &Context,
    health: &Health,
    fault: Option<Error>,
    text: &str,
    out: &mut Output,
) -> u8 {
    out.say(text);
    match fault {
        Some(fault) => out.fail(&fault, as_json(context, health)),
        None => out.result(name, &as_json(context, health), String::new),
    }
}

fn label(protection: Protection) -> String {
    match protection {
        Protection::Off => paint(DIM, "off"),
        Protection::Unprotected => paint(BAD, "unprotected"),
        Protection::Partial => paint(WARN, "partial"),
        Protection::Protected => paint(GOOD, "protected"),
    }
}

fn ago(time: Timestamp) -> String {
    format!("{} ago", format_duration(os::now().since(time)))
}

fn headline(context: &Context, health: &Health) -> String {
    state_line(context, health)
        + &health.status.as_ref().map(|status| room::summary(context, status)).unwrap_or_default()
}

fn state_line(context: &Context, health: &Health) -> String {
    let root = context.worktree.root();
    match (health.protection, &health.status) {
        (Protection::Off, _) => {
            format!("mflow is off in {root}. `mflow activate` switches it on.\n")
        }
        (Protection::Unprotected, _) | (_, None) => format!(
            "mflow is on in {root}, but it is {}: hooked agents' writes are refused.\n",
            label(Protection::Unprotected)
        ),
        (_, Some(status)) => format!(
            "mflow is {} in {root} {}\n",
            paint(GOOD, "on"),
            paint(DIM, format_args!("(coordinator {})", status.pid))
        ),
    }
}

fn harness_sections(context: &Context, health: &Health, with_steps: bool) -> String {
    if health.harnesses.is_empty() {
        return section(
            "Harnesses",
            "  None is hooked, so only mflow's own commands are guarded.\n",
        );
    }
    let row = |harness: &HarnessHealth| {
        let trust = match harness.trusted {
            Some(true) => "trusted",
            Some(false) => "not yet trusted",
            None => "trust unknown",
        };
        let hooks = if harness.installed {
            format!("installed, {trust}")
        } else {
            "not installed".to_owned()
        };
        let seen = harness
            .last_hook
            .map_or_else(|| "no hook seen".to_owned(), |time| format!("last hook {}", ago(time)));
        let experimental =
            if harness.experimental { "experimental".to_owned() } else { String::new() };
        vec![harness.name.to_string(), label(harness.protection), hooks, seen, experimental]
    };
    let describe = |group: &[HarnessHealth]| {
        let rows = table(2, group.iter().map(row));
        let lines = rows.lines().zip(group).map(|(line, harness)| {
            let next = harness
                .next
                .iter()
                .filter(|_| with_steps || harness.protection == Protection::Unprotected)
                .map(|next| format!("to do: {next}"));
            let notes: String = harness
                .detail
                .iter()
                .cloned()
                .chain(next)
                .map(|note| format!("    {}\n", paint(DIM, one_line(&note))))
                .collect();
            format!("{line}\n{notes}")
        });
        let worktree = &group[0].worktree;
        section(
            &if *worktree == context.worktree.root() {
                "Harnesses".to_owned()
            } else {
                format!("Harnesses in {worktree}")
            },
            &lines.collect::<String>(),
        )
    };
    health.harnesses.chunk_by(|a, b| a.worktree == b.worktree).map(describe).collect()
}

fn activity_sections(status: &Status) -> String {
    const MOST_LEASES: usize = 50;
    let agent = |agent: &AgentInfo| {
        let doing = if agent.running.is_empty() {
            format!("seen {}", ago(agent.last_seen))
        } else {
            format!("running {}", one_line(&agent.running.join(", ")))
        };
        vec![
            agent.id.to_string(),
            count(usize::try_from(agent.edits).unwrap_or(usize::MAX), "edit"),
            doing,
        ]
    };
    let mut leases = table(2, status.leases.iter().take(MOST_LEASES).map(locks::row));
    if status.lease_count > MOST_LEASES {
        leases += &format!(
            "  … and {} more; `mflow locks` lists them\n",
            status.lease_count - MOST_LEASES
        );
    }
    let losses = match usize::try_from(status.unresolved_losses).unwrap_or(usize::MAX) {
        0 => String::new(),
        losses => format!(
            "  {} kept and not restored; `mflow log --kept` lists them, and `mflow restore N --dismiss` lets one go\n",
            count(losses, "overwritten version")
        ),
    };
    section("Agents", &table(2, status.agents.iter().map(agent)))
        + &section("Leases", &leases)
        + &section("Journal", &losses)
}

/// All but the first fault, which ends the command.
fn problem_section(health: &Health) -> String {
    let problems = health.faults.iter().skip(1).chain(&health.warnings);
    section(
        "Problems",
        &problems
            .map(|problem| {
                format!(
                    "  {}\n    {}\n",
                    one_line(&problem.message),
                    paint(DIM, one_line(&problem.hint))
                )
            })
            .collect::<String>(),
    )
}

pub fn status(context: &Context, out: &mut Output) -> Result<u8> {
    let health = Health::of(context)?;
    let details = health.status.as_ref().map(|status| {
        harness_sections(context, &health, false)
            + &health.overview.sections()
            + &activity_sections(status)
    });
    let text =
        headline(context, &health) + &details.unwrap_or_default() + &problem_section(&health);
    Ok(finish("status", context, &health, health.faults.first().cloned(), &text, out))
}

pub fn doctor(context: &Context, out: &mut Output) -> Result<u8> {
    let (health, state) = (Health::of(context)?, &context.worktree.state);
    let journal = health
        .status
        .as_ref()
        .map(|status| vec!["journal".to_owned(), format!("{} KiB", status.journal_bytes >> 10)]);
    let files = [("state", state.path().to_owned()), ("log", state.file(COORDINATOR_LOG))]
        .map(|(name, path)| vec![name.to_owned(), shown(&path)]);
    let text = headline(context, &health)
        + &section("Files", &table(2, files.into_iter().chain(journal)))
        + &harness_sections(context, &health, true)
        + &problem_section(&health);

    let weakest =
        health.harnesses.iter().find(|harness| harness.protection == Protection::Unprotected).map(
            |harness| {
                Error::new(
                    Code::Config,
                    format!(
                        "{} is unprotected: {}",
                        harness.name,
                        harness.detail.as_deref().unwrap_or_default()
                    ),
                )
                .hint(harness.next.clone().unwrap_or_default())
            },
        );
    let room = health.status.as_ref().and_then(|status| status.room.as_ref()?.problem.clone());
    let off = (health.protection == Protection::Off).then(|| inactive(&context.worktree));
    let fault = health.faults.first().cloned().or(off).or(room).or(weakest);
    let verdict =
        if fault.is_none() { format!("\n{}", paint(GOOD, "Ready.")) } else { String::new() };
    Ok(finish("doctor", context, &health, fault, &(text + &verdict), out))
}
