//! What ran, what changed, what it cost, why it stopped, and when it wakes next.

use std::time::Duration;

use mflow_platform::os;
use mflow_protocol::text::{count, headline, one_line, printable, some_of};
use mflow_protocol::time::format_duration;
use mflow_protocol::{Error, Result};
use mflow_supervisor::loops::{Loop, Phase, Run, RunResult, is_daemon_running};
use mflow_supervisor::swarm::Work;
use mflow_supervisor::turns::Follower;
use mflow_supervisor::turns::control::Control;
use serde_json::{Value, json};

use crate::commands::agents::session::event;
use crate::output::{
    BAD, BOLD, DIM, GOOD, Output, WARN, clock, colour_diff, paint, section, table,
};

pub fn as_json(it: &Loop) -> Value {
    let Loop { id, name, root, spec, state, reason, turns, summary, usage, .. } = it;
    json!({
        "id": id, "name": name, "state": state, "reason": reason, "root": root, "spec": spec, "turns": turns,
        "nextWake": it.wake().map(|wake| wake.max(os::now().min(it.scheduled.map_or(os::now(), |(wake, _)| wake)))),
        "signals": it.signals.len(), "session": it.running.as_ref().map(|running| &running.session), "summary": summary, "usage": usage,
    })
}

fn painted(state: Phase) -> String {
    let style = match state {
        Phase::Draft | Phase::Stopped => DIM,
        Phase::Sleeping | Phase::Working => anstyle::Style::new(),
        Phase::NeedsInput | Phase::Paused => WARN,
        Phase::Blocked | Phase::Failed => BAD,
        Phase::Completed => GOOD,
    };
    paint(style, state)
}

fn turns(it: &Loop) -> String {
    it.spec.max_turns.map_or_else(
        || count(it.turns as usize, "run"),
        |most| format!("{} of {}", it.turns, count(most.get() as usize, "run")),
    )
}

pub fn row(it: &Loop) -> Vec<String> {
    vec![
        paint(BOLD, it.label()),
        painted(it.state),
        turns(it),
        paint(DIM, format_args!("cost {}", it.usage.shown_cost())),
        it.outlook(os::now()),
    ]
}

pub fn changed(it: &Loop, out: &mut Output) -> u8 {
    out.result(it.state.event().name(), &as_json(it), || table(0, [row(it)]))
}

pub fn facts(it: &Loop) -> String {
    let (spec, daily) = (&it.spec, it.spec.daily_limits());
    let work = match &spec.work {
        Work::Prompt(objective) => ("objective", objective.clone()),
        Work::Command(command) => ("command", command.clone()),
    };
    let rights = match (spec.allow_edits, spec.worktree) {
        (false, _) => "read-only",
        (true, false) => "edits in place",
        (true, true) => "edits in a worktree, and lands",
    };
    let limits = [
        spec.settings.limits.max_time.map(|time| format!("{} a run", format_duration(time.0))),
        daily
            .max_cost
            .zip(daily.max_tokens)
            .map(|(cost, tokens)| format!("${} or {tokens} tokens a day", cost.0)),
    ];
    let facts =
        [work].into_iter().chain(spec.context.iter().map(|command| ("context", command.clone())));
    let facts = facts.chain(spec.checks.iter().map(|check| ("check", check.clone()))).chain([
        ("wakes", spec.trigger.to_string()),
        ("budget", format!("{}; {}", spec.budget, some_of(limits.into_iter().flatten()))),
        ("rights", rights.to_owned()),
        ("used", format!("{}; {}", turns(it), it.usage)),
    ]);
    let rows = facts.map(|(name, fact)| vec![paint(DIM, name), one_line(&fact).into_owned()]);
    table(
        0,
        [vec![
            paint(BOLD, it.label()),
            paint(DIM, &it.id),
            painted(it.state),
            it.outlook(os::now()),
        ]],
    ) + &table(2, rows)
}

pub fn run_row(run: &Run) -> Vec<String> {
    let style = match run.result {
        RunResult::Succeeded | RunResult::GoalMet => GOOD,
        RunResult::Failed => BAD,
        _ => WARN,
    };
    let said = headline(run.error.as_ref().map_or(&run.summary.text, |error| &error.message));
    let (took, files) =
        (format_duration(run.ended.since(run.began)), count(run.summary.files.len(), "file"));
    vec![
        run.number.to_string(),
        clock(run.began),
        paint(style, run.result),
        took,
        files,
        run.summary.usage.shown_cost(),
        one_line(&said).into_owned(),
    ]
}

pub fn list(control: &Control, with_daemon: bool, out: &mut Output) -> Result<u8> {
    let ((loops, corrupt), is_running) =
        (control.store.checked_loops()?, is_daemon_running(&control.worktree.state));
    corrupt.iter().for_each(|error| out.comment(&format!("{error}; {}.", error.hint)));
    if loops.is_empty() {
        out.comment("There are no loops. `mflow loops examples` shows some to start from.");
    }
    let data = json!({ "items": loops.iter().map(as_json).collect::<Vec<_>>(), "daemon": { "running": is_running }, "problems": corrupt });
    let daemon = match is_running {
        _ if !with_daemon => String::new(),
        true => format!("A daemon is {}.\n\n", paint(GOOD, "running")),
        false if loops.iter().any(|it| it.state.is_active()) => paint(
            WARN,
            "No daemon is running, so only `mflow loops tick --execute` runs these. `mflow loops service start` starts one.\n\n",
        ),
        false => String::new(),
    };
    Ok(out.result("loop.listed", &data, || daemon + &table(0, loops.iter().map(row))))
}

pub fn show(control: &Control, name: &str, number: Option<u64>, out: &mut Output) -> Result<u8> {
    let it = control.store.find_loop(name)?;
    let runs = control.store.runs(&it.id)?;
    let Some(number) = number else {
        let mut data = as_json(&it);
        data["runs"] = json!(runs);
        return Ok(out.result("loop.shown", &data, || {
            facts(&it) + &section("Runs", &table(2, runs.iter().map(run_row)))
        }));
    };
    let run = runs.iter().find(|run| run.number == number).ok_or_else(|| {
        Error::usage(format!("run {number} of {} is not kept", it.label()))
            .hint(format!("`mflow loops show {}` lists those that are", it.id))
    })?;
    let block = |text: &str| {
        if text.trim().is_empty() {
            String::new()
        } else {
            format!("{}\n", printable(text.trim_end()))
        }
    };
    Ok(out.result("loop.run", run, || {
        let error = run.error.as_ref().map(|error| error.message.as_str()).unwrap_or_default();
        let sections = [
            ("Summary", block(&run.summary.text)),
            ("Error", block(error)),
            ("Checks", block(&run.checks)),
            ("Changes", colour_diff(&block(&run.diff))),
        ];
        format!(
            "{}{} · {}\n{}",
            table(0, [run_row(run)]),
            run.session,
            run.summary.describe(),
            sections.map(|(title, body)| section(title, &body)).concat()
        )
    }))
}

pub fn tail(control: &Control, name: &str, follow: bool, out: &mut Output) -> Result<u8> {
    let it = control.store.find_loop(name)?;
    let running = it.running.iter().map(|running| running.session.clone());
    let latest = running
        .chain(control.store.runs(&it.id)?.pop().map(|run| run.session))
        .find(|id| control.store.session(id).is_ok());
    match latest {
        Some(id) => {
            drop(control.follow(&id, Some(0), (!follow).then_some(Duration::ZERO), |record| {
                event(record, &id, out)
            })?)
        }
        None => out.comment("It has no run to show."),
    }
    Ok(out.result("loop.tailed", &as_json(&control.store.find_loop(&it.id)?), String::new))
}

pub fn monitor(control: &Control, name: Option<&str>, out: &mut Output) -> Result<u8> {
    let mut follower = Follower::new(control.client())?;
    let chosen = name.map(|name| control.store.find_loop(name)).transpose()?;
    let mut news = chosen
        .clone()
        .map_or_else(|| control.store.checked_loops().map(|(loops, _)| loops), |it| Ok(vec![it]))?;
    loop {
        for it in news.iter().filter(|it| chosen.as_ref().is_none_or(|chosen| chosen.id == it.id)) {
            if chosen.is_some() && !it.state.is_active() && it.running.is_none() {
                return Ok(changed(it, out));
            }
            out.progress(
                it.state.event().name(),
                &as_json(it),
                &format!("{}  {}", clock(os::now()), table(0, [row(it)])),
            );
        }
        let changed = |event: mflow_protocol::Event| match event.what {
            mflow_protocol::Happening::Loop(_, facts) => control.store.find_loop(&facts.name).ok(),
            _ => None,
        };
        news = follower.next(None)?.into_iter().filter_map(changed).collect();
    }
}
