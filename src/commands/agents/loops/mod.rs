//! `mflow loops`.

mod running;
mod service;
mod views;

use mflow_agent::budget::Limits;
use mflow_platform::os;
use mflow_protocol::Result;
use mflow_supervisor::loops::{Draft, Loop, TEMPLATES, Trigger};
use serde_json::json;

use crate::args::{DraftFlags, LoopName, LoopsCommand};
use crate::commands::setup::switch_on_if_new;
use crate::context::Context;
use crate::output::{BOLD, DIM, Output, paint};
pub use views::{as_json, row};

pub fn run(context: &Context, command: LoopsCommand, out: &mut Output) -> Result<u8> {
    let control = context.control()?;
    match command {
        LoopsCommand::Examples => Ok(out.items("loop.examples", &TEMPLATES, "", || {
            let each = TEMPLATES.iter().map(|it| {
                format!(
                    "{}  {}\n  {}\n",
                    paint(BOLD, it.name),
                    it.description,
                    paint(
                        DIM,
                        format_args!("mflow loops draft --template {} {}", it.name, it.example)
                    )
                )
            });
            each.collect::<Vec<_>>().join("\n")
        })),
        LoopsCommand::Draft(flags) => draft(context, *flags, out),
        LoopsCommand::Activate(activation) => service::activate(context, &activation, false, out),
        LoopsCommand::Resume(activation) => service::activate(context, &activation, true, out),
        LoopsCommand::Status => views::list(&control, true, out),
        LoopsCommand::List => views::list(&control, false, out),
        LoopsCommand::Show { it, run } => views::show(&control, &it.name, run, out),
        LoopsCommand::Tail { it, follow } => views::tail(&control, &it.name, follow, out),
        LoopsCommand::Monitor { name } => views::monitor(&control, name.as_deref(), out),
        LoopsCommand::Tick { name, force, execution } => {
            running::tick(&control, name.as_deref(), force, &execution, out)
        }
        LoopsCommand::Daemon { env_file, execution } => {
            running::daemon(context, env_file.as_deref(), &execution, out)
        }
        LoopsCommand::Service { verb, manager } => service::run(context, verb, manager, out),
        LoopsCommand::Signal { it, key, message } => {
            let (it, is_new) =
                control.change_loop(&it.name, |it| it.signal(key.as_deref(), &message))?;
            let mut data = as_json(&it);
            data["duplicate"] = (!is_new).into();
            Ok(out.result("loop.signalled", &data, || {
                if is_new {
                    format!("Signalled {}.", it.label())
                } else {
                    "It has had that key already.".to_owned()
                }
            }))
        }
        LoopsCommand::Pause(LoopName { name }) => {
            Ok(views::changed(&control.change_loop(&name, Loop::pause)?.0, out))
        }
        LoopsCommand::Stop(LoopName { name }) => {
            Ok(views::changed(&control.stop_loop(&name)?, out))
        }
        LoopsCommand::Delete(LoopName { name }) => {
            // One whose record is corrupt must be deletable too.
            let _ = control.store.find_loop(&name);
            let id = control.store.delete_loop(&name)?;
            Ok(out.result("loop.deleted", &json!({ "id": id }), || format!("Deleted {id}.")))
        }
    }
}

fn draft(context: &Context, flags: DraftFlags, out: &mut Output) -> Result<u8> {
    let DraftFlags {
        name,
        template,
        objective,
        command,
        budget,
        max_turns,
        checks,
        allow_edits,
        report_only,
        worktree,
        ..
    } = flags;
    let (zone, now) = (flags.tz.as_deref(), os::now());
    let triggers = [
        flags.every.map(|interval| Ok(Trigger::Every(interval))),
        flags.daily.map(|time| Trigger::daily(&time, zone, now)),
        flags.cron.map(|pattern| Trigger::cron(&pattern, zone, now)),
        flags.on_signal.then_some(Ok(Trigger::Signal)),
    ];
    let draft = Draft {
        trigger: triggers.into_iter().flatten().next().transpose()?,
        context: flags.context,
        settings: flags.agent.settings()?,
        daily: Limits {
            max_cost: flags.max_daily_cost,
            max_tokens: flags.max_daily_tokens,
            ..Limits::default()
        },
        denies_requests: flags.agent.non_interactive,
        template,
        objective,
        command,
        budget,
        max_turns,
        checks,
        allow_edits,
        report_only,
        worktree,
    };
    let mut it = Loop::draft(name, context.worktree.root(), draft.finish()?);
    it.target = worktree.then(|| context.worktrees()?.target(None)).transpose()?;
    switch_on_if_new(context, out)?;
    let control = context.control()?;
    control.store.add_loop(&it)?;
    control.post(it.happening())?;
    out.comment(&format!("It does nothing until `mflow loops activate {}`.", it.id));
    Ok(out.result("loop.drafted", &as_json(&it), || views::facts(&it)))
}
