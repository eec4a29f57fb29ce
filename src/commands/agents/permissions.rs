//! `mflow approve` and `mflow permissions`.

use mflow_agent::permissions::Action;
use mflow_agent::workspace;
use mflow_platform::sandbox::Isolation;
use mflow_protocol::Result;
use mflow_protocol::text::{count, one_line};
use mflow_supervisor::session::{Answer, Grant, Lasting};
use mflow_supervisor::turns::Setup;
use serde_json::json;

use super::turn::new_session;
use crate::args::PermissionsCommand;
use crate::commands::setup::switch_on_if_new;
use crate::context::{Context, environment, program};
use crate::output::{DIM, Output, paint, section, table};

pub fn isolation() -> Isolation {
    Isolation::here(&program())
}

/// `denial` has the reason, if one was given.
pub fn approve(
    context: &Context,
    id: Option<&str>,
    denial: Option<Option<String>>,
    lasting: Lasting,
    out: &mut Output,
) -> Result<u8> {
    let (name, verb) = if denial.is_some() {
        ("approval.denied", "Denied")
    } else {
        ("approval.granted", "Approved")
    };
    let approval =
        context.control()?.answer(id, denial.map_or(Answer::Allow(lasting), Answer::Deny))?;
    out.session = Some(approval.session.clone());
    Ok(out.result(name, &approval, || {
        format!("{verb} for {}: {}", approval.session, one_line(&approval.action))
    }))
}

pub fn run(context: &Context, command: Option<PermissionsCommand>, out: &mut Output) -> Result<u8> {
    match command.unwrap_or(PermissionsCommand::List) {
        PermissionsCommand::List => list(context, out),
        PermissionsCommand::Grant { action } => {
            let action = action.parse::<Action>()?.to_string();
            switch_on_if_new(context, out)?;
            let grant = context.control()?.store.write(|db| db.grant(None, &action))?;
            Ok(out.result("permissions.granted", &grant, || table(0, [grant_row(&grant)])))
        }
        PermissionsCommand::Revoke { grant, .. } => {
            let revoked = context.control()?.store.revoke(grant.as_deref())?;
            Ok(out.items("permissions.revoked", &revoked, "There are no grants.", || {
                format!("Revoked {}.", count(revoked.len(), "grant"))
            }))
        }
    }
}

fn grant_row(grant: &Grant) -> Vec<String> {
    vec![
        grant.id.clone(),
        grant.session.clone().unwrap_or_else(|| "this project".to_owned()),
        one_line(&grant.action).into_owned(),
    ]
}

fn list(context: &Context, out: &mut Output) -> Result<u8> {
    let policy = Setup::new(
        &new_session(context, Default::default()),
        Default::default(),
        environment().into(),
    )?
    .policy;
    let store = context.control()?.store;
    let (grants, pending) = (store.grants()?, store.pending()?);
    let data = json!({ "items": grants, "pending": pending, "profile": policy.profile, "mode": policy.mode, "isolation": isolation() });
    Ok(out.result("permissions.listed", &data, || {
        let defaults = [
            ("profile", policy.profile.name()),
            ("mode", policy.mode.name()),
            ("isolation", workspace::describe(isolation())),
        ];
        let waiting = pending
            .iter()
            .map(|it| vec![it.id.clone(), it.session.clone(), one_line(&it.action).into_owned()]);
        table(0, defaults.map(|(name, value)| vec![paint(DIM, name), value.to_owned()]))
            + &section("Waiting for `mflow approve`", &table(2, waiting))
            + &section("Granted", &table(2, grants.iter().map(grant_row)))
    }))
}
