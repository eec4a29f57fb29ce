//! `mflow mcp`: mflow's commands as tools. It is the way in from a sandbox whose shell can't reach
//! the coordinator. This is the only module that knows the MCP library.

use std::path::{Path, PathBuf};

use mflow_client::worktree::Worktree;
use mflow_client::{Choice, Client, CommitRequest, Launcher, new_id};
use mflow_harness::mcp::words;
use mflow_platform::os;
use mflow_protocol::time::parse_duration;
use mflow_protocol::{
    AgentId, Caller, Change, ChangeId, Error, LeaseInfo, LeaseKind, LockRequest, Request, Result,
    Rewrite, Selection, limits,
};
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{CallToolResult, ContentBlock};
use rmcp::{ServerHandler, ServiceExt, schemars, tool, tool_handler, tool_router};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Clone)]
pub struct Server {
    pub worktree: Worktree,
    /// Relative paths start here.
    pub cwd: PathBuf,
    pub name: Option<AgentId>,
    pub launcher: Launcher,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[schemars(crate = "rmcp::schemars")]
struct Claim {
    /// Files, folders or globs. `*` does not cross `/`; `**` does.
    paths: Vec<String>,
    /// Shown to whoever the claim stops.
    reason: Option<String>,
    /// Like `10m`. The default is 30m.
    duration: Option<String>,
    /// How long to wait if someone else holds it, like `20s`. The default is not to wait.
    wait: Option<String>,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[schemars(crate = "rmcp::schemars")]
struct Unlock {
    /// As they were claimed. Leave it out to free all of yours.
    #[serde(default)]
    paths: Vec<String>,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[schemars(crate = "rmcp::schemars")]
struct Patch {
    /// A unified diff, or a text from `*** Begin Patch` to `*** End Patch`.
    patch: String,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[schemars(crate = "rmcp::schemars")]
#[serde(deny_unknown_fields)]
struct Commit {
    /// Needed unless it is a `dry_run`.
    #[serde(default)]
    message: String,
    /// Where your edits build on others' uncommitted lines, commit those too.
    #[serde(default)]
    together: bool,
    /// Only your edits to these files or folders.
    #[serde(default)]
    paths: Vec<String>,
    /// `take` or `leave`: what to do with changes that may or may not be from your commands.
    unsure: Option<String>,
    /// Only show the diff that would be committed.
    #[serde(default)]
    dry_run: bool,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[schemars(crate = "rmcp::schemars")]
#[serde(deny_unknown_fields)]
struct Assign {
    /// Their numbers, from `log` or a refusal.
    changes: Vec<u64>,
    /// An agent, or `person`. The default is you.
    to: Option<String>,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[schemars(crate = "rmcp::schemars")]
struct Select {
    /// Only these changes, by number.
    #[serde(default)]
    changes: Vec<u64>,
    /// Only this agent's.
    agent: Option<String>,
    /// Only those to these files or folders.
    #[serde(default)]
    paths: Vec<String>,
}

impl Select {
    fn selection(self, client: &Client, cwd: &Path) -> Result<Selection> {
        let changes = self.changes.into_iter().map(ChangeId).collect();
        Ok(Selection { changes, agent: self.agent, ..client.worktree.selection(cwd, &self.paths)? })
    }
}

#[derive(Deserialize, schemars::JsonSchema)]
#[schemars(crate = "rmcp::schemars")]
#[serde(deny_unknown_fields)]
struct Undo {
    /// How many of your latest edits. The default is 1, unless `paths`, `turn` or `all` is given.
    last: Option<std::num::NonZeroUsize>,
    /// Only your edits to these files or folders.
    #[serde(default)]
    paths: Vec<String>,
    /// All of your latest turn's edits.
    #[serde(default)]
    turn: bool,
    /// All of your edits.
    #[serde(default)]
    all: bool,
    /// `take` or `leave`: what to do with changes that may or may not be from your commands.
    unsure: Option<String>,
    /// Only show the diff that it would make.
    #[serde(default)]
    dry_run: bool,
}

#[tool_router]
impl Server {
    #[tool(
        description = "Who is at work in this repository, and what is locked.",
        annotations(read_only_hint = true)
    )]
    async fn status(&self) -> CallToolResult {
        self.run("status", |_, client, _| Ok(json!(client.status()?))).await
    }

    #[tool(
        description = "The locks and claims that are held or awaited.",
        annotations(read_only_hint = true)
    )]
    async fn locks(&self) -> CallToolResult {
        self.run("locks", |_, client, _| Ok(json!({ "items": client.leases()? }))).await
    }

    #[tool(
        description = "What others have changed in the files that you have read, with diffs.",
        annotations(read_only_hint = true)
    )]
    async fn changes(&self) -> CallToolResult {
        self.run("changes", |_, client, caller| {
            let report: String =
                client.ask(&Request::Unseen { caller, root: client.worktree.root() })?;
            Ok(json!(if report.is_empty() {
                "Nothing that you have read has changed since."
            } else {
                &report
            }))
        })
        .await
    }

    #[tool(
        description = "Keep other agents from editing some paths during a longer change. Single edits are protected without this.",
        annotations(destructive_hint = false, open_world_hint = false)
    )]
    async fn claim(&self, Parameters(claim): Parameters<Claim>) -> CallToolResult {
        self.run("claim", move |cwd, client, caller| {
            if claim.paths.is_empty() {
                return Err(Error::usage("`paths` is empty").hint("name a file, folder or glob"));
            }
            let places = claim
                .paths
                .iter()
                .map(|path| client.worktree.globbed(cwd, Path::new(path)))
                .collect::<Result<_>>()?;
            let duration =
                claim.duration.as_deref().map_or(Ok(limits::DEFAULT_CLAIM), parse_duration)?;
            Ok(json!(client.lock(LockRequest {
                wait: claim.wait.as_deref().map(parse_duration).transpose()?,
                reason: claim.reason,
                ..LockRequest::new(new_id(), caller, LeaseKind::Claim, places, duration)
            })?))
        })
        .await
    }

    #[tool(
        description = "Free your claims.",
        annotations(destructive_hint = false, open_world_hint = false)
    )]
    async fn unlock(&self, Parameters(unlock): Parameters<Unlock>) -> CallToolResult {
        self.run("unlock", move |cwd, client, caller| {
            let freed: Vec<LeaseInfo> = client.unlock(caller, cwd, &unlock.paths, false)?;
            Ok(json!({ "items": freed }))
        })
        .await
    }

    #[tool(
        description = "Apply a patch to any number of files, all or nothing, without overwriting anyone's edits."
    )]
    async fn apply_patch(&self, Parameters(Patch { patch }): Parameters<Patch>) -> CallToolResult {
        self.run("apply_patch", move |cwd, client, caller| {
            let files = mflow_client::place_patch(&patch, &client.worktree, cwd)?;
            Ok(json!(client.rewrite(caller, Vec::new(), Rewrite::Patch(files))?))
        })
        .await
    }

    #[tool(
        description = "Make a git commit of only your own edits, leaving other agents' work uncommitted."
    )]
    async fn commit(&self, Parameters(commit): Parameters<Commit>) -> CallToolResult {
        self.run("commit", move |cwd, client, caller| {
            let selection = client.worktree.selection(cwd, &commit.paths)?;
            let request = CommitRequest {
                caller,
                inside: Vec::new(),
                choice: Choice::new(selection, commit.unsure.map(|it| it.parse()).transpose()?),
                message: commit.message,
                runs_hooks: true,
                together: commit.together,
            };
            Ok(if commit.dry_run {
                json!(client.preview_commit(request)?)
            } else {
                json!(client.commit(request)?)
            })
        })
        .await
    }

    #[tool(description = "Take back your own edits, keeping what other agents have done since.")]
    async fn undo(&self, Parameters(undo): Parameters<Undo>) -> CallToolResult {
        self.run("undo", move |cwd, client, caller| {
            let agent: AgentId = client.ask(&Request::Identify(caller))?;
            let is_open_ended = undo.turn || undo.all || !undo.paths.is_empty();
            let selection = Selection {
                agent: Some(agent.as_str().to_owned()),
                last: undo.last.map(Into::into).or((!is_open_ended).then_some(1)),
                turn: undo.turn,
                ..client.worktree.selection(cwd, &undo.paths)?
            };
            let choice = Choice::new(selection, undo.unsure.map(|it| it.parse()).transpose()?);
            Ok(match undo.dry_run {
                true => json!(client.preview_undo(Caller::Named(agent), &choice)?),
                false => json!(client.undo(Caller::Named(agent), Vec::new(), &choice)?),
            })
        })
        .await
    }

    #[tool(
        description = "The latest changes to files, with their numbers and authors. An unsure one has \
            `candidates` in place of an `agent`.",
        annotations(read_only_hint = true)
    )]
    async fn log(&self, Parameters(select): Parameters<Select>) -> CallToolResult {
        const MOST: usize = 100;
        self.run("log", move |cwd, client, _| {
            let changes: Vec<Change> = client.ask(&Request::Log(select.selection(client, cwd)?))?;
            let item = |it: &Change| {
                json!({
                    "id": it.id, "path": it.path, "kind": it.kind, "agent": it.agent,
                    "candidates": it.candidates, "undone": it.settled,
                })
            };
            Ok(json!({ "items": changes.iter().take(MOST).map(item).collect::<Vec<_>>() }))
        })
        .await
    }

    #[tool(
        description = "The one diff that some changes add up to. Without numbers, only uncommitted ones count.",
        annotations(read_only_hint = true)
    )]
    async fn diff(&self, Parameters(select): Parameters<Select>) -> CallToolResult {
        self.run("diff", move |cwd, client, _| {
            Ok(json!(client.net_diff(&Choice::new(select.selection(client, cwd)?, None))?))
        })
        .await
    }

    #[tool(
        description = "Say whose some changes are, where mflow is unsure of their author.",
        annotations(destructive_hint = false, open_world_hint = false)
    )]
    async fn assign(
        &self,
        Parameters(Assign { changes, to }): Parameters<Assign>,
    ) -> CallToolResult {
        self.run("assign", move |_, client, caller| {
            let changes = changes.into_iter().map(ChangeId).collect();
            Ok(json!({ "items": client.assign(caller, changes, to)? }))
        })
        .await
    }
}

#[tool_handler(
    name = "mflow",
    instructions = "Other agents may be working in this repository. \
            Your edits are protected automatically. \
            Use `commit` and `undo` in place of git commands that would take their work too."
)]
impl ServerHandler for Server {}

impl Server {
    /// Each call has a connection and a thread of its own, so that one that waits holds up no other.
    async fn run(
        &self,
        tool: &str,
        work: impl FnOnce(&Path, &mut Client, Caller) -> Result<Value> + Send + 'static,
    ) -> CallToolResult {
        let Self { worktree, cwd, name, launcher } = self.clone();
        let caller = name.map_or_else(
            || Caller::Process { words: words(tool), parent: os::parent_pid() },
            Caller::Named,
        );
        let done = tokio::task::spawn_blocking(move || {
            work(&cwd, &mut Client::new(worktree, launcher), caller)
        })
        .await;
        match done.unwrap_or_else(|panic| {
            Err(Error::new(mflow_protocol::Code::Internal, panic.to_string()))
        }) {
            Ok(Value::String(text)) => CallToolResult::success(vec![ContentBlock::text(text)]),
            Ok(value) => CallToolResult::structured(value),
            Err(error) => CallToolResult::error(vec![ContentBlock::text(format!(
                "{error}\nNext: {}.",
                error.hint
            ))]),
        }
    }

    /// Serves on stdin and stdout until the client leaves.
    pub fn run_on_stdio(self) -> Result<()> {
        let broken = |error: &dyn std::fmt::Display| {
            Error::unavailable(format!("the MCP session failed: {error}"))
                .hint("`mflow mcp` is meant to be run by an MCP client")
        };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(|error| broken(&error))?;
        let served = runtime.block_on(async {
            let session =
                self.serve(rmcp::transport::stdio()).await.map_err(|error| broken(&error))?;
            session.waiting().await.map(drop).map_err(|error| broken(&error))
        });
        // A call that still waits for a lease has nobody left to answer.
        runtime.shutdown_background();
        served
    }
}
