//! `mflow worktree`.

use std::sync::Arc;

use mflow_agent::permissions::{Mode, Profile};
use mflow_client::Client;
use mflow_platform::os;
use mflow_protocol::text::{count, one_line, some_of};
use mflow_protocol::{Code, Error, Request, Result};
use mflow_supervisor::session::{Session, Settings};
use mflow_supervisor::turns::{Opening, Setup};
use mflow_supervisor::worktrees::landing::{Landing, Obstacles, Tried, land};
use mflow_supervisor::worktrees::{Discarded, Managed, Standing, Worktrees};
use serde_json::json;

use super::transcript::Transcript;
use crate::args::{Target, WorktreeCommand};
use crate::commands::setup::switch_on_if_new;
use crate::context::{Context, environment, supervisor};
use crate::output::{BAD, BOLD, DIM, GOOD, Output, WARN, paint, section, table};

pub fn run(context: &Context, command: WorktreeCommand, out: &mut Output) -> Result<u8> {
    if matches!(command, WorktreeCommand::Create { .. } | WorktreeCommand::Adopt { .. })
        && !context.worktree.state.path().exists()
    {
        context.worktrees()?;
        switch_on_if_new(context, out)?;
    }
    let (all, cwd) = (context.worktrees()?, &context.cwd);
    match command {
        WorktreeCommand::Status => {
            let standings = all.standings()?;
            Ok(out.items("worktree.listed", &standings, "", || table(0, standings.iter().map(row))))
        }
        WorktreeCommand::Plan { name: Some(name) } if all.locate(cwd, &name).is_err() => {
            let plan = all.blueprint(&name, None)?;
            let copies = if plan.included.is_empty() {
                String::new()
            } else {
                format!(", and copy {}", some_of(&plan.included))
            };
            Ok(out.result("worktree.planned", &plan, || {
                format!(
                    "It would make {} on {}, from {}{copies}.",
                    plan.path,
                    plan.branch,
                    one_line(&plan.target)
                )
            }))
        }
        WorktreeCommand::Plan { name } => plan(
            &all,
            &name.map_or_else(|| all.all(), |name| all.managed(cwd, &name).map(|one| vec![one]))?,
            out,
        ),
        WorktreeCommand::Create { name, from } => made(
            context,
            "worktree.created",
            &all.create(&name, from.as_deref(), &context.installer()?)?,
            out,
        ),
        WorktreeCommand::Adopt { target, name } => made(
            context,
            "worktree.adopted",
            &all.adopt(&all.locate(cwd, &target)?, name.as_deref(), &context.installer()?)?,
            out,
        ),
        WorktreeCommand::Open(Target { name }) => {
            let path = all.locate(cwd, &name)?.root();
            Ok(out.result("worktree.opened", &json!({ "path": path }), || path.to_string()))
        }
        WorktreeCommand::Reset { target, force } => {
            let managed = all.managed(cwd, &target.name)?;
            let _vacant = vacate(context, &managed, force)?;
            Ok(discarded("reset", &managed, all.reset(&managed, force)?, out))
        }
        WorktreeCommand::Remove { target, force } => {
            let managed = all.managed(cwd, &target.name)?;
            let _vacant = vacate(context, &managed, force)?;
            Ok(discarded("removed", &managed, all.remove(&managed, force)?, out))
        }
        WorktreeCommand::Land { target, checks, message, onto, unsure } => {
            let managed = all.managed(cwd, &target.name)?;
            onto.map(|onto| all.retarget(&managed, &onto)).transpose()?;
            let message = message.unwrap_or_else(|| format!("Work from {}", managed.name));
            run_landing(
                context,
                &managed,
                &Landing {
                    name: &managed.name,
                    message: &message,
                    checks: &checks,
                    is_for_agent: false,
                    unsure,
                    is_by_hand: true,
                },
                out,
            )
        }
        WorktreeCommand::Doctor => doctor(&all, out),
    }
}

fn row(standing: &Standing) -> Vec<String> {
    let Standing { name, path, branch, ahead, behind, overlaps, dirty_files, .. } = standing;
    let notes = [
        (!standing.exists).then(|| paint(BAD, "gone")),
        standing.dirty.then(|| paint(WARN, format_args!("{} dirty", dirty_files.len()))),
        (*ahead > 0).then(|| format!("{ahead} ahead")),
        (*behind > 0).then(|| format!("{behind} behind")),
        standing.operation.map(|operation| paint(WARN, format_args!("in a {operation}"))),
        (!overlaps.is_empty())
            .then(|| paint(WARN, format_args!("overlaps in {}", some_of(overlaps)))),
    ];
    let notes = notes
        .into_iter()
        .flatten()
        .reduce(|a, b| format!("{a}, {b}"))
        .unwrap_or_else(|| paint(GOOD, "clean"));
    let name = name.as_ref().map_or_else(|| paint(DIM, "-"), |name| paint(BOLD, name));
    vec![
        name,
        one_line(branch.as_deref().unwrap_or("(detached)")).into_owned(),
        notes,
        paint(DIM, path),
    ]
}

fn made(context: &Context, event: &str, managed: &Managed, out: &mut Output) -> Result<u8> {
    if context.worktree.state.is_active() {
        context.client().ask::<()>(&Request::CatchUp(managed.path.clone()))?;
    }
    let Managed { name, path, target, .. } = managed;
    let gaps = context.worktrees()?.gaps(managed);
    gaps.iter().for_each(|gap| out.comment(gap));
    out.comment(&format!("`mflow worktree land {name}` puts its work on {target}."));
    let branch = mflow_platform::git::branch(&managed.top());
    Ok(out.result(
        event,
        &json!({ "id": name, "name": name, "path": path, "branch": branch, "target": target, "notes": gaps }),
        || path.to_string(),
    ))
}

fn discarded(
    verb: &str,
    managed: &Managed,
    Discarded { saved, ignored, kept_branch }: Discarded,
    out: &mut Output,
) -> u8 {
    out.result(
        &format!("worktree.{verb}"),
        &json!({
            "name": managed.name, "path": managed.path, "saved": saved, "ignored": ignored, "keptBranch": kept_branch
        }),
        || {
            let copies = saved.as_ref().and_then(|saved| saved.copies.as_ref());
            let notes = [
                saved
                    .as_ref()
                    .map(|it| format!(" Its work is saved; to get it back:\n  {}", it.restore)),
                kept_branch.as_ref().map(|branch| {
                    format!("\nSomeone committed there meanwhile, so the branch {branch} is kept.")
                }),
                copies.map(|folder| {
                    format!("\nIts edited copies of included files are in {folder}.")
                }),
                ignored
                    .kept_in
                    .as_ref()
                    .map(|folder| format!("\nIts ignored files are in {folder}.")),
                (!ignored.dropped.is_empty()).then(|| {
                    format!("\nIgnored, and too large to keep: {}.", some_of(&ignored.dropped))
                }),
            ];
            format!(
                "{} is {verb}.{}",
                managed.name,
                notes.into_iter().flatten().collect::<String>()
            )
        },
    )
}

/// No hooked agent writes in the worktree until the client is dropped.
fn vacate(context: &Context, managed: &Managed, force: bool) -> Result<Client> {
    let mut client = context.client();
    if context.worktree.state.is_active() && managed.exists() {
        Worktrees::keep_agents_out(managed, &mut client, context.caller(), force)?;
    }
    Ok(client)
}

fn plan(all: &Worktrees, chosen: &[Managed], out: &mut Output) -> Result<u8> {
    let foresee = |managed: &Managed| Ok((all.standing(managed)?, all.obstacles(managed)?));
    let plans = chosen
        .iter()
        .filter(|managed| managed.exists())
        .map(foresee)
        .collect::<Result<Vec<_>>>()?;
    let item = |(it, obstacles): &(Standing, Obstacles)| {
        let (name, target) = (&it.name, &it.target);
        json!({
            "name": name,
            "target": target,
            "work": it.work(),
            "conflicts": obstacles.conflicts,
            "inTheWay": obstacles.in_the_way,
            "question": obstacles.question,
        })
    };
    let items: Vec<_> = plans.iter().map(item).collect();
    Ok(out.items("worktree.planned", &items, "No worktree is in mflow's care.", || {
        table(
            0,
            plans.iter().map(|(standing, Obstacles { conflicts, in_the_way, question })| {
                let target = one_line(standing.target.as_deref().unwrap_or_default());
                let outlook = match standing.work() {
                    None => paint(DIM, "has nothing to land"),
                    Some(_) if let Some(question) = question => {
                        paint(BAD, format_args!("needs a decision: {question}"))
                    }
                    Some(_) if !in_the_way.is_empty() => {
                        let files = some_of(in_the_way);
                        paint(
                            BAD,
                            format_args!("must wait: {target} has uncommitted changes to {files}"),
                        )
                    }
                    Some(work) if conflicts.is_empty() => format!("would land {work} on {target}"),
                    Some(_) => paint(
                        BAD,
                        format_args!("would conflict with {target} in {}", some_of(conflicts)),
                    ),
                };
                vec![paint(BOLD, standing.name.as_deref().unwrap_or_default()), outlook]
            }),
        )
    }))
}

/// As a session, so that it queues, is cancelled and is logged like any other.
fn run_landing(
    context: &Context,
    managed: &Managed,
    landing: &Landing<'_>,
    out: &mut Output,
) -> Result<u8> {
    let supervisor = supervisor(&context.worktree, 1)?;
    let settings = Settings {
        profile: Some(Profile::WorkspaceDev),
        mode: Some(Mode::Auto),
        ..Settings::default()
    };
    let session = Session::new(managed.path.clone(), managed.path.clone(), settings, os::now());
    let session = Session { title: Some(format!("land {}", managed.name)), ..session };
    let setup = Setup::new(&session, Settings::default(), environment().into())?;
    out.session = Some(session.id.clone());
    let opening = Opening::Now { is_new: true, prompt: None, may_ask: false };
    let terms = supervisor.terms(Arc::new(Transcript::live(out.is_json)));
    let turn = supervisor.run_turn(session, setup, opening, terms, |live| async move {
        match land(&live, landing).await? {
            Tried::Done(landed) => Ok(landed),
            Tried::SetBack(setback) => Err(setback.error),
        }
    });
    let landed = supervisor.block_on(turn)??.outcome?;
    Ok(out.result("worktree.landed", &landed, || match landed.files.len() {
        0 => format!("{} has nothing that {} lacks.", managed.name, one_line(&landed.target)),
        files => format!(
            "Landed {} on {} as {:.10}.",
            count(files, "file"),
            one_line(&landed.target),
            landed.commit
        ),
    }))
}

fn doctor(all: &Worktrees, out: &mut Output) -> Result<u8> {
    let repairs = if all.here.state.path().exists() { all.repair()? } else { Vec::new() };
    let (saved, problems) = (all.saved_refs()?, all.problems()?);
    let data = json!({ "repaired": repairs, "saved": saved, "problems": problems });
    let lines =
        |lines: &[String]| table(2, lines.iter().map(|line| vec![one_line(line).into_owned()]));
    let described: Vec<_> =
        problems.iter().map(|problem| format!("{problem}; {}", problem.hint)).collect();
    let text = section("Repaired", &lines(&repairs))
        + &section("Saved work, for `mflow worktree create NAME --from REF`", &lines(&saved))
        + &section("Problems", &lines(&described));
    out.say(text.trim_start());
    Ok(match problems.first() {
        Some(problem) => out.fail(&Error { code: Code::Incomplete, ..problem.clone() }, data),
        None => {
            out.result("worktree.checked", &data, || paint(GOOD, "The worktrees are in order."))
        }
    })
}
