//! `lock`, `claim`, `unlock` and `locks`.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use mflow_client::{Client, new_id};
use mflow_platform::files::shown;
use mflow_platform::os;
use mflow_protocol::time::format_duration;
use mflow_protocol::{LeaseId, LeaseInfo, LeaseKind, LockRequest, Result, limits, text};
use serde_json::json;

use crate::args::LockFlags;
use crate::context::{AGENT, Context, LEASES};
use crate::output::{Output, WARN, paint, paths, table};

fn duration(kind: LeaseKind, flags: &LockFlags) -> Duration {
    flags.duration.unwrap_or(if kind == LeaseKind::Claim {
        limits::DEFAULT_CLAIM
    } else {
        limits::DEFAULT_LOCK
    })
}

fn acquire(
    context: &Context,
    kind: LeaseKind,
    names: &[PathBuf],
    flags: &LockFlags,
    out: &Output,
) -> Result<(Client, LeaseInfo)> {
    let Context { worktree, cwd, .. } = context;
    limits::PATHS_PER_REQUEST.check(names.len())?;
    let is_glob = |name: &&PathBuf| text::from_path(name).contains('*') && !cwd.join(name).exists();
    if let Some(name) = names.iter().find(is_glob).filter(|_| kind != LeaseKind::Claim) {
        out.comment(&format!(
            "`lock` takes {} as one file's name. For a glob, use `mflow claim`.",
            shown(name)
        ));
    }
    let places = names.iter().map(|name| {
        if kind == LeaseKind::Claim {
            worktree.globbed(cwd, name)
        } else {
            worktree.named(cwd, name)
        }
    });
    let wait = flags
        .timeout
        .or((flags.wait || kind == LeaseKind::Command).then_some(limits::DEFAULT_WAIT));
    wait.map(limits::check_lock_time).transpose()?;
    let request = LockRequest {
        wait,
        priority: flags.priority,
        shared: flags.shared,
        local: flags.local,
        reason: flags.reason.clone(),
        inside: context.enclosing_leases(),
        ..LockRequest::new(
            new_id(),
            context.caller(),
            kind,
            places.collect::<Result<_>>()?,
            duration(kind, flags),
        )
    };
    if wait.is_some() && !out.is_json && std::io::stderr().is_terminal() {
        explain_wait(context.client(), request.id);
    }
    let mut client = context.client();
    client.lock(request).map(|lease| (client, lease))
}

/// Tells a person what the pause is for, if there turns out to be one.
fn explain_wait(mut client: Client, id: LeaseId) {
    const NOTICEABLE: Duration = Duration::from_millis(300);
    std::thread::spawn(move || {
        std::thread::sleep(NOTICEABLE);
        if let Some(wait) = client
            .leases()
            .into_iter()
            .flatten()
            .find(|lease| lease.id == id && lease.token.is_none())
        {
            Output::new(false).comment(&format!(
                "Waiting for {}, held by {}…",
                paths(&wait.paths),
                text::some_of(&wait.waiting_for)
            ));
        }
    });
}

pub fn take(
    context: &Context,
    kind: LeaseKind,
    names: &[PathBuf],
    flags: &LockFlags,
    out: &mut Output,
) -> Result<u8> {
    let (_, lease) = acquire(context, kind, names, flags, out)?;
    let verb = if kind == LeaseKind::Claim { "Claimed" } else { "Locked" };
    Ok(out.result("lock.granted", &lease, || {
        format!(
            "{verb} {} for {}, as {}.",
            paths(&lease.paths),
            format_duration(duration(kind, flags)),
            lease.holder
        )
    }))
}

pub fn hold(
    context: &Context,
    names: &[PathBuf],
    flags: &LockFlags,
    words: &[OsString],
    out: &mut Output,
) -> Result<u8> {
    let (mut client, lease) = acquire(context, LeaseKind::Command, names, flags, out)?;
    let leases: Vec<String> =
        context.enclosing_leases().into_iter().chain([lease.id]).map(Into::into).collect();
    let mut command = Command::new(&words[0]);
    command
        .args(&words[1..])
        .current_dir(&context.cwd)
        .env(AGENT, lease.holder.as_str())
        .env(LEASES, leases.join(","));
    command.env("MFLOW_TOKEN", lease.room_token.or(lease.token).unwrap_or_default().0.to_string());
    if out.is_json {
        command.stdout(std::io::stderr());
    }
    let status = client.run_holding(&lease, duration(LeaseKind::Command, flags), &mut command)?;
    // As shells report it.
    let status = os::exit_code(status).unwrap_or(1);
    out.result(
        "lock.released",
        &json!({ "id": lease.id, "token": lease.token, "paths": lease.paths, "status": status }),
        String::new,
    );
    Ok(status)
}

pub fn unlock(context: &Context, names: &[PathBuf], force: bool, out: &mut Output) -> Result<u8> {
    let freed = context.client().unlock(context.caller(), &context.cwd, names, force)?;
    let line =
        |lease: &LeaseInfo| format!("Freed {}, held by {}.\n", paths(&lease.paths), lease.holder);
    Ok(out.items("lock.released", &freed, "There was nothing to free.", || {
        freed.iter().map(line).collect()
    }))
}

pub fn list(context: &Context, out: &mut Output) -> Result<u8> {
    let leases = context.client().leases()?;
    Ok(out.items("lock.list", &leases, "Nothing is locked.", || table(0, leases.iter().map(row))))
}

pub fn row(lease: &LeaseInfo) -> Vec<String> {
    let now = os::now();
    let state = match lease.token {
        Some(_) if lease.unconfirmed => paint(WARN, "unconfirmed by the room"),
        Some(_) => format!("{} left", format_duration(lease.left())),
        None => paint(
            WARN,
            format_args!(
                "waiting {} for {}",
                format_duration(now.since(lease.since)),
                text::some_of(&lease.waiting_for)
            ),
        ),
    };
    let kind = format!("{}{}", if lease.shared { "shared " } else { "" }, lease.kind.noun());
    vec![
        paths(&lease.paths),
        kind,
        lease.holder.to_string(),
        state,
        text::one_line(lease.reason.as_deref().unwrap_or_default()).into_owned(),
    ]
}
