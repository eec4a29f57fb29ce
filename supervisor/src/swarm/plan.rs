//! A swarm's plan, checked in full before anything starts.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::num::NonZeroU64;
use std::ops::Range;
use std::path::Path;

use mflow_agent::budget::{Dollars, Limits, Span};
use mflow_agent::permissions::Profile;
use mflow_platform::files::shown;
use mflow_platform::settings::{parse_toml, read_toml_source, toml_error};
use mflow_protocol::{Code, Error, Glob, Place, Region, Result, Root, Shape, Unsure, limits, text};
use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::session::{Driver, Settings};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    task: Vec<Spanned<Written>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    id: Spanned<String>,
    prompt: Option<String>,
    command: Option<String>,
    harness: Option<Driver>,
    model: Option<String>,
    profile: Option<Profile>,
    #[serde(default)]
    scope: Vec<Spanned<String>>,
    #[serde(default)]
    needs: Vec<Spanned<String>>,
    check: Option<String>,
    retries: Option<u8>,
    #[serde(default)]
    worktree: bool,
    unsure: Option<Unsure>,
    max_steps: Option<NonZeroU64>,
    max_time: Option<Span>,
    max_tokens: Option<NonZeroU64>,
    max_cost: Option<Dollars>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Prompt(String),
    Command(String),
}

#[derive(Clone, Debug, Serialize)]
pub struct Task {
    pub id: String,
    #[serde(flatten)]
    pub work: Work,
    pub scope: Vec<String>,
    /// Indexes of earlier tasks.
    #[serde(skip)]
    pub needs: Vec<usize>,
    pub check: Option<String>,
    /// How often a failed check or a conflict goes back to its agent.
    pub retries: u8,
    pub worktree: bool,
    /// It works in place, and a task after it starts from a commit, so its edits are committed.
    pub commits: bool,
    /// Whether that commit takes the changes that are only perhaps its own.
    #[serde(skip)]
    pub unsure: Option<Unsure>,
    /// The length of the longest chain of tasks that starts with it.
    pub rank: u64,
    #[serde(skip)]
    pub settings: Settings,
    #[serde(skip)]
    pub regions: Vec<Region>,
}

pub struct Plan {
    /// The same for the same plan, so that an unfinished swarm is found again.
    pub key: String,
    /// Each after those that it needs.
    pub tasks: Vec<Task>,
}

const RETRIES: u8 = 2;

impl Task {
    fn new(id: String, work: Work) -> Self {
        let (scope, needs, settings, regions) = Default::default();
        Self {
            id,
            work,
            scope,
            needs,
            check: None,
            retries: RETRIES,
            worktree: false,
            commits: false,
            unsure: None,
            rank: 1,
            settings,
            regions,
        }
    }
}

impl Plan {
    pub fn of_prompts(prompts: &[String], check: Option<&str>, worktree: bool) -> Self {
        let task = |(number, prompt): (usize, &String)| Task {
            check: check.map(str::to_owned),
            worktree,
            ..Task::new(format!("task-{number}"), Work::Prompt(prompt.clone()))
        };
        Self {
            key: blake3::hash(prompts.join("\0").as_bytes()).to_string(),
            tasks: (1..).zip(prompts).map(task).collect(),
        }
    }

    /// `path` is resolved already. Scopes start at `top`.
    pub fn read(path: &Path, top: &Path) -> Result<Self> {
        let missing = || {
            Error::usage(format!("there is no {}", shown(path)))
                .hint("name a plan, or give each task with --task")
        };
        let tasks = read_toml_source(path)
            .and_then(|source| parse(path, &source.ok_or_else(missing)?, top));
        let tasks = tasks.map_err(|error| Error { code: Code::Usage, ..error })?;
        Ok(Self { key: text::from_path(path), tasks })
    }
}

fn parse(path: &Path, source: &str, top: &Path) -> Result<Vec<Task>> {
    let written = parse_toml::<File>(path, source)?.task;
    limits::TASKS.check(written.len())?;
    let wrong = |span: Range<usize>, what: String| toml_error(path, source, Some(span), &what);
    if written.is_empty() {
        return Err(wrong(0..0, "the plan has no [[task]]".to_owned()));
    }
    let mut indexes = HashMap::new();
    for (index, id) in written.iter().map(|task| &task.get_ref().id).enumerate() {
        if id.get_ref().trim().is_empty() || id.get_ref().len() > limits::NAME_BYTES.most {
            return Err(wrong(
                id.span(),
                format!("an id needs 1 to {} bytes", limits::NAME_BYTES.most),
            ));
        }
        if indexes.insert(id.get_ref().to_lowercase(), index).is_some() {
            return Err(wrong(id.span(), format!("the id `{id}` is a duplicate")));
        }
    }
    let mut tasks = Vec::new();
    for spanned in &written {
        let Written {
            id,
            prompt,
            command,
            harness,
            model,
            profile,
            scope,
            needs,
            check,
            retries,
            worktree,
            unsure,
            ..
        } = spanned.get_ref();
        let Written { max_steps, max_time, max_tokens, max_cost, .. } = *spanned.get_ref();
        let given = |text: &Option<String>| text.clone().filter(|text| !text.trim().is_empty());
        let work = match (given(prompt), given(command)) {
            (Some(prompt), None) => Work::Prompt(prompt),
            (None, Some(command)) if harness.is_none() && model.is_none() => Work::Command(command),
            (None, Some(_)) => {
                return Err(wrong(
                    id.span(),
                    format!("`{id}` is a command, which has no harness or model"),
                ));
            }
            _ => {
                return Err(wrong(
                    id.span(),
                    format!("`{id}` needs either a `prompt` or a `command`"),
                ));
            }
        };
        let need = |need: &Spanned<String>| {
            let index = indexes.get(&need.get_ref().to_lowercase()).copied();
            index.ok_or_else(|| {
                wrong(need.span(), format!("`{id}` needs `{need}`, which is an unknown task"))
            })
        };
        let region = |glob: &Spanned<String>| {
            region(glob.get_ref(), top)
                .map_err(|error| wrong(glob.span(), format!("bad glob `{glob}`: {error}")))
        };
        let limits = Limits { max_steps, max_time, max_tokens, max_cost };
        tasks.push(Task {
            scope: scope.iter().map(|glob| glob.get_ref().clone()).collect(),
            regions: scope.iter().map(region).collect::<Result<_>>()?,
            needs: needs.iter().map(need).collect::<Result<_>>()?,
            check: given(check),
            retries: retries.unwrap_or(RETRIES),
            worktree: *worktree,
            unsure: *unsure,
            settings: Settings {
                harness: *harness,
                model: model.clone(),
                profile: *profile,
                limits,
                ..Settings::default()
            },
            ..Task::new(id.get_ref().clone(), work)
        });
    }
    in_order(&tasks).map_err(|cycle| {
        let names: Vec<_> =
            cycle.iter().chain(cycle.first()).map(|index| &tasks[*index].id[..]).take(20).collect();
        wrong(written[cycle[0]].get_ref().id.span(), format!("a cycle: {}", names.join(" needs ")))
    })
}

/// As far as its text tells. Links are resolved when it is claimed.
fn region(pattern: &str, top: &Path) -> Result<Region> {
    let names: Vec<_> = pattern.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
    if pattern.is_empty()
        || pattern.starts_with('/')
        || names.contains(&"..")
        || names.contains(&".git")
    {
        return Err(Error::usage("it must name files inside the worktree, from its top"));
    }
    let is_literal = names.iter().all(|name| Glob::is_literal(name)) || top.join(pattern).exists();
    let (shape, tail) = match pattern.ends_with('/') {
        is_folder if is_literal && (is_folder || top.join(pattern).is_dir()) => {
            (Shape::Folder, None)
        }
        _ if is_literal => (Shape::File, None),
        is_folder => (Shape::Glob, is_folder.then_some("**")),
    };
    let path = names.into_iter().chain(tail).collect::<Vec<_>>().join("/").parse()?;
    Ok(Region {
        space: 0,
        scope: Place { root: Root::new(top), path, shape }.scope()?,
        label: pattern.to_owned(),
    })
}

/// Otherwise as they were written. The error is a cycle.
fn in_order(tasks: &[Task]) -> Result<Vec<Task>, Vec<usize>> {
    let mut dependants = vec![Vec::new(); tasks.len()];
    tasks
        .iter()
        .enumerate()
        .for_each(|(index, task)| task.needs.iter().for_each(|need| dependants[*need].push(index)));
    let mut unmet: Vec<_> = tasks.iter().map(|task| task.needs.len()).collect();
    let mut ready: BinaryHeap<_> =
        (0..tasks.len()).filter(|index| unmet[*index] == 0).map(Reverse).collect();
    let (mut sorted, mut places) = (Vec::<Task>::new(), vec![0; tasks.len()]);
    while let Some(Reverse(index)) = ready.pop() {
        places[index] = sorted.len();
        sorted.push(Task {
            needs: tasks[index].needs.iter().map(|need| places[*need]).collect(),
            ..tasks[index].clone()
        });
        for dependant in &dependants[index] {
            unmet[*dependant] -= 1;
            ready.extend((unmet[*dependant] == 0).then_some(Reverse(*dependant)));
        }
    }
    if let Some(stuck) = unmet.iter().position(|unmet| *unmet > 0) {
        let next =
            |index: &usize| tasks[*index].needs.iter().copied().find(|need| unmet[*need] > 0);
        let on_cycle = std::iter::successors(Some(stuck), next).nth(tasks.len()).unwrap_or(stuck);
        let rest =
            std::iter::successors(next(&on_cycle), next).take_while(|index| *index != on_cycle);
        let mut cycle: Vec<_> = std::iter::once(on_cycle).chain(rest).collect();
        let first = (0..cycle.len()).min_by_key(|at| cycle[*at]).unwrap_or(0);
        cycle.rotate_left(first);
        return Err(cycle);
    }
    for index in (0..sorted.len()).rev() {
        let (earlier, [task, ..]) = sorted.split_at_mut(index) else { continue };
        for need in &task.needs {
            let need = &mut earlier[*need];
            need.rank = need.rank.max(task.rank + 1);
            need.commits |= !need.worktree && (task.worktree || task.commits);
        }
    }
    Ok(sorted)
}
