//! `mflow loops tick` and `mflow loops daemon`.

use std::path::Path;

use futures::future::join_all;
use mflow_client::worktree::Worktree;
use mflow_harness::Environment;
use mflow_platform::os;
use mflow_protocol::text::count;
use mflow_protocol::{Code, Error, Result, limits};
use mflow_supervisor::loops::service::{with_keys, with_variables_of};
use mflow_supervisor::loops::{News, Occasion, RunResult, Runner};
use mflow_supervisor::turns::control::Control;
use serde_json::json;

use super::views::{as_json, row, run_row};
use crate::args::Execution;
use crate::context::{Context, environment, supervisor};
use crate::output::{Output, clock, table};

fn runner(
    worktree: &Worktree,
    environment: Environment,
    execution: &Execution,
    out: &Output,
) -> Result<Runner> {
    let is_json = out.is_json;
    let supervisor = supervisor(worktree, limits::RUNNING_SESSIONS)?;
    Ok(Runner::new(supervisor, environment, execution.report_only, move |news| {
        tell(&news, &mut Output::new(is_json))
    }))
}

fn tell(news: &News<'_>, out: &mut Output) {
    let now = clock(os::now());
    match news {
        News::Due(it) => out.progress(
            "loop.due",
            &as_json(it),
            &format!("{now}  {} would run now; --execute runs it", it.label()),
        ),
        News::Began(it) => out.progress("loop.working", &as_json(it), ""),
        News::Ended(it, run) => {
            let mut data = as_json(it);
            data["run"] = json!(run);
            let stopped =
                (!it.state.is_active() || it.reason.is_some()).then(|| table(0, [row(it)]));
            out.progress(
                it.state.event().name(),
                &data,
                &format!(
                    "{}  run {}{}",
                    it.label(),
                    table(0, [run_row(run)]),
                    stopped.unwrap_or_default()
                ),
            );
        }
        News::Trouble(error) => {
            out.progress("loop.problem", error, "");
            out.comment(&format!("{error}; {}.", error.hint));
        }
    }
}

pub fn tick(
    control: &Control,
    name: Option<&str>,
    force: bool,
    execution: &Execution,
    out: &mut Output,
) -> Result<u8> {
    let (mut due, corrupt) = name.map_or_else(
        || control.store.checked_loops(),
        |name| Ok((vec![control.store.find_loop(name)?], Vec::new())),
    )?;
    corrupt.iter().for_each(|error| tell(&News::Trouble(error), out));
    let (occasion, now) = (if force { Occasion::Forced } else { Occasion::Tick }, os::now());
    let none = match &due[..] {
        [it] if name.is_some() => format!(
            "It is not due: {}",
            anstream::adapter::strip_str(table(0, [row(it)]).trim_end())
        ),
        _ => "No loop is due.".to_owned(),
    };
    due.retain(|it| it.is_due(now, occasion));
    if !execution.execute || due.is_empty() {
        if !due.is_empty() {
            out.comment("These would run; --execute runs them.");
        }
        return Ok(out.items(
            "loop.ticked",
            &due.iter().map(as_json).collect::<Vec<_>>(),
            &none,
            || table(0, due.iter().map(row)),
        ));
    }
    let runner = runner(&control.worktree, with_keys(environment())?, execution, out)?;
    let ran = runner.supervisor.block_on(async {
        let ran = join_all(due.iter().map(|it| runner.run(it, occasion))).await;
        runner.supervisor.settle().await;
        ran
    })?;
    let ran: Vec<_> = ran.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
    let item = |(it, run): &(_, _)| {
        let mut item = as_json(it);
        item["run"] = json!(run);
        item
    };
    let data = json!({ "items": ran.iter().map(item).collect::<Vec<_>>() });
    Ok(
        match ran
            .iter()
            .filter(|(_, run)| matches!(run.result, RunResult::Failed | RunResult::Interrupted))
            .count()
        {
            0 => out.result("loop.ticked", &data, String::new),
            failed => out.fail(
                &Error::new(Code::Incomplete, format!("{} didn't succeed", count(failed, "run")))
                    .hint("`mflow loops show NAME --run N` says why"),
                data,
            ),
        },
    )
}

pub fn daemon(
    context: &Context,
    variables: Option<&Path>,
    execution: &Execution,
    out: &mut Output,
) -> Result<u8> {
    let environment = variables
        .map_or_else(|| with_keys(environment()), |path| with_variables_of(path, environment()))?;
    let runner = runner(&context.worktree, environment, execution, out)?;
    runner.show_presence(execution.execute)?;
    let text = if execution.execute {
        "Running loops as they fall due."
    } else {
        "Only reporting; --execute runs loops."
    };
    out.progress(
        "loop.daemon",
        &json!({ "pid": std::process::id(), "execute": execution.execute }),
        text,
    );
    runner.supervisor.block_on(runner.serve(execution.execute))??;
    match runner.supervisor.stop.cause().filter(|cause| cause.code != Code::Cancelled) {
        Some(cause) => Err(cause),
        None => Ok(out.result("loop.daemon_stopped", &json!({}), String::new)),
    }
}
