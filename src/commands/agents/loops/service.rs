//! `mflow loops activate` and `mflow loops service`: who runs the loops when nobody is there.

use mflow_platform::files::shown;
use mflow_platform::os;
use mflow_protocol::text::printable;
use mflow_protocol::{Code, Error, Result};
use mflow_supervisor::loops::service::{Manager, Service, with_keys};
use mflow_supervisor::loops::{Loop, Phase, Term, is_daemon_running};
use mflow_supervisor::turns::control::Control;
use serde_json::json;

use super::views::{as_json, facts};
use crate::args::{Activation, ServiceVerb};
use crate::context::{Context, environment, program};
use crate::output::Output;

const NO_MANAGER: &str = "No service manager runs here, so mflow started its own supervisor, which won't survive a reboot.";

fn service(context: &Context, manager: Option<Manager>) -> Result<Service> {
    Service::new(manager, &context.worktree, &context.installer()?.program, environment())
}

fn check_as_service(it: &Loop, service: &Service) -> Result<()> {
    it.check(service.own_environment()?.into(), &program()).map_err(|error| match error.code {
        Code::Config => Error {
            message: format!("for the service, which doesn't have this shell's variables: {error}"),
            hint: format!(
                "put NAME=value lines in {}, with mode 600, or pass --no-service; otherwise, {}",
                shown(&service.keys),
                error.hint
            ),
            ..error
        },
        _ => error,
    })
}

pub fn activate(
    context: &Context,
    flags: &Activation,
    is_resuming: bool,
    out: &mut Output,
) -> Result<u8> {
    let control = context.control()?;
    let it = control.store.find_loop(&flags.it.name)?;
    if is_resuming && it.state == Phase::Draft {
        return Err(Error::usage(format!("{} is a draft", it.label()))
            .hint(format!("run `mflow loops activate {}`", it.id)));
    }
    if flags.max_turns.is_some() && it.spec.budget == Term::UnboundedMonitor {
        return Err(Error::usage("an unbounded-monitor takes no --max-turns")
            .hint("draft a loop with --budget fixed"));
    }
    control.client().status()?;
    // A loop that was activated without a service is resumed without one.
    let wants_service = !flags.no_service && (it.is_served || !is_resuming);
    let service =
        wants_service.then(|| service(context, None).ok()).flatten().filter(Service::has_manager);
    service.as_ref().map_or_else(
        || it.check(with_keys(environment())?.into(), &program()),
        |service| check_as_service(&it, service),
    )?;
    let (it, ()) = control.change_loop(&it.id, |it| {
        it.spec.max_turns = flags.max_turns.or(it.spec.max_turns);
        it.spec.allow_edits &= !flags.report_only;
        it.is_served = wants_service;
        it.activate(os::now())
    })?;
    let note = match &service {
        Some(service) => service
            .install()
            .and_then(|()| service.start())
            .map(|()| format!("The service {} runs it.", service.name))?,
        None if wants_service => control
            .hand_over_loop(&it.id, &with_keys(environment())?)
            .map(|()| NO_MANAGER.to_owned())?,
        None => {
            "No service was started; `mflow loops tick --execute` or `daemon --execute` runs it."
                .to_owned()
        }
    };
    out.comment(&note);
    let mut data = as_json(&it);
    data["note"] = note.into();
    Ok(out.result("loop.activated", &data, || facts(&it)))
}

pub fn run(
    context: &Context,
    verb: ServiceVerb,
    manager: Option<Manager>,
    out: &mut Output,
) -> Result<u8> {
    let (service, control) = (service(context, manager)?, context.control()?);
    let is_managed = service.has_manager();
    match verb {
        ServiceVerb::Install => service.install()?,
        ServiceVerb::Uninstall => service.uninstall()?,
        ServiceVerb::Logs => {
            let logs = service.logs()?;
            return Ok(out.result("service.logs", &json!({ "text": logs }), || {
                printable(&logs).into_owned()
            }));
        }
        ServiceVerb::Stop | ServiceVerb::Restart if is_managed && service.path.exists() => {
            service.stop()?
        }
        ServiceVerb::Stop | ServiceVerb::Restart => control.take_back_loops()?,
        ServiceVerb::Start | ServiceVerb::Status => {}
    }
    if matches!(verb, ServiceVerb::Start | ServiceVerb::Restart) {
        start(&control, is_managed.then_some(&service), out)?;
    }
    let (is_installed, is_running) =
        (service.path.exists(), is_daemon_running(&context.worktree.state));
    let data = json!({
        "name": service.name, "path": shown(&service.path), "manager": service.manager, "managerRunning": is_managed,
        "installed": is_installed, "running": is_running,
    });
    Ok(out.result("service.status", &data, || {
        let file = if is_installed {
            format!("Installed as {}.", shown(&service.path))
        } else {
            "Not installed.".to_owned()
        };
        let manager = if is_managed {
            String::new()
        } else {
            format!(" {} is not running here.", service.manager)
        };
        let daemon = match verb {
            ServiceVerb::Start | ServiceVerb::Restart => "Started.",
            _ if is_running => "A daemon is running.",
            _ => "No daemon is running.",
        };
        format!("{daemon} {file}{manager}")
    }))
}

fn start(control: &Control, service: Option<&Service>, out: &Output) -> Result<()> {
    let mut active = control.store.checked_loops()?.0;
    active.retain(|it| it.state.is_active());
    if let Some(service) = service {
        active.iter().try_for_each(|it| check_as_service(it, service))?;
        return service.install().and_then(|()| service.start());
    }
    if active.is_empty() {
        return Err(Error::unavailable("no service manager runs here, and no loop is active")
            .hint("`mflow loops activate NAME` starts mflow's own supervisor"));
    }
    active.iter().try_for_each(|it| it.check(with_keys(environment())?.into(), &program()))?;
    out.comment(NO_MANAGER);
    active.iter().try_for_each(|it| control.hand_over_loop(&it.id, &with_keys(environment())?))
}
