//! The tools as the model is told of them, and as its calls are read.

use std::path::PathBuf;

use mflow_protocol::{Error, Replacement, Result, limits, text};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::permissions::Profile;
use crate::runtime::provider::ToolSpec;
use crate::session::Call;
use crate::supervisor::Live;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tool {
    Read {
        file_path: PathBuf,
        offset: Option<u64>,
        limit: Option<u64>,
    },
    Write {
        file_path: PathBuf,
        content: String,
    },
    Edit {
        file_path: PathBuf,
        #[serde(flatten)]
        edit: Edit,
    },
    Multiedit {
        file_path: PathBuf,
        edits: Vec<Edit>,
    },
    ApplyPatch {
        patch: String,
    },
    Grep(Search),
    Glob(Search),
    Shell(Shell),
    Task(Task),
    Loop(LoopDraft),
}

#[derive(Deserialize)]
pub struct Edit {
    old_string: String,
    new_string: String,
    replace_all: Option<bool>,
}

impl From<Edit> for Replacement {
    fn from(edit: Edit) -> Self {
        Self { old: edit.old_string, new: edit.new_string, all: edit.replace_all == Some(true) }
    }
}

#[derive(Deserialize)]
pub struct Search {
    pub pattern: String,
    pub path: Option<PathBuf>,
    pub glob: Option<String>,
}

#[derive(Deserialize)]
pub struct Shell {
    pub command: String,
    pub timeout_ms: Option<u64>,
    pub network: Option<bool>,
    pub git: Option<bool>,
}

#[derive(Deserialize)]
pub struct Task {
    pub prompt: String,
    pub description: Option<String>,
    pub read_only: Option<bool>,
}

#[derive(Deserialize)]
pub struct LoopDraft {
    pub name: Option<String>,
    pub objective: String,
    pub every: Option<String>,
    pub cron: Option<String>,
    pub check: Option<String>,
    pub max_turns: Option<std::num::NonZeroU64>,
    pub allow_edits: Option<bool>,
}

impl Tool {
    pub fn parse(call: &Call) -> Result<Self> {
        let wrong = |why: String| {
            Error::usage(format!("bad call of `{}`: {why}", text::one_line(&call.tool)))
                .hint("correct the call, and make it again")
        };
        if !call.input.is_object() {
            return Err(wrong("its arguments are not a JSON object, or were cut off".to_owned()));
        }
        serde_json::from_value(json!({ &call.tool: call.input }))
            .map_err(|error| wrong(error.to_string()))
    }

    /// Whether it may run beside its neighbours in a reply. Writes and commands keep their order.
    pub fn is_concurrent(name: &str) -> bool {
        matches!(name, "read" | "grep" | "glob" | "task")
    }
}

/// Each field is a name, a type and a description; an optional one's name ends in `?`.
fn object(fields: &[(&str, &str, &str)]) -> Value {
    let properties = fields.iter().map(|(name, kind, description)| {
        (name.trim_end_matches('?').to_owned(), json!({ "type": kind, "description": description }))
    });
    let required: Vec<_> =
        fields.iter().map(|(name, ..)| *name).filter(|name| !name.ends_with('?')).collect();
    json!({ "type": "object", "properties": properties.collect::<serde_json::Map<_, _>>(), "required": required })
}

const PATH: (&str, &str, &str) = ("file_path", "string", "Absolute, or from the working folder");
const FOLDER: (&str, &str, &str) =
    ("path?", "string", "Where to look; by default the working folder");
const EDIT: [(&str, &str, &str); 3] = [
    ("old_string", "string", "Exactly as in the file, without line numbers"),
    ("new_string", "string", "What takes its place"),
    ("replace_all?", "boolean", "Otherwise old_string must occur once"),
];

pub fn offered(live: &Live) -> Vec<ToolSpec> {
    let spec = |name, description, schema| ToolSpec { name, description, schema };
    let policy = live.setup.policy;
    let mut tools = vec![
        spec(
            "read",
            "Shows a text file with line numbers, or lists a folder.",
            object(&[
                PATH,
                ("offset?", "integer", "The first line, from 1"),
                ("limit?", "integer", "How many lines"),
            ]),
        ),
        spec(
            "grep",
            "Finds lines in files that git doesn't ignore.",
            object(&[
                ("pattern", "string", "A regular expression; (?i) ignores case"),
                FOLDER,
                ("glob?", "string", "Only such files, like *.rs"),
            ]),
        ),
        spec(
            "glob",
            "Finds files by name.",
            object(&[("pattern", "string", "Like src/**/*.rs"), FOLDER]),
        ),
    ];
    let mut shell =
        vec![("command", "string", "For bash"), ("timeout_ms?", "integer", "120000 by default")];
    if policy.may_write() {
        let mut multiedit = object(&[PATH, ("edits", "array", "Applied in order")]);
        multiedit["properties"]["edits"]["items"] = object(&EDIT);
        tools.extend([
            spec(
                "write",
                "Creates a file, or replaces all of it.",
                object(&[PATH, ("content", "string", "All of its text")]),
            ),
            spec("edit", "Replaces text in a file.", object(&[&[PATH], &EDIT[..]].concat())),
            spec("multiedit", "Makes several edits to one file, all or none.", multiedit),
            spec(
                "apply_patch",
                "Adds, changes, moves and deletes files, all or none.",
                object(&[(
                    "patch",
                    "string",
                    "A unified diff, or a text from *** Begin Patch to *** End Patch",
                )]),
            ),
        ]);
        shell.extend([
            ("network?", "boolean", "It needs the network, even localhost; the user is asked"),
            ("git?", "boolean", "It changes git's branches, tags or settings; the user is asked"),
        ]);
    }
    let description = match policy.profile {
        Profile::ReadOnly => "Runs a command that only looks, such as ls, cat or git log.",
        _ => {
            "Runs a command in the working folder, in a sandbox. Nothing that it starts outlives it."
        }
    };
    tools.push(spec("shell", description, object(&shell)));
    if live.session.depth() < limits::SUBAGENT_DEPTH.most {
        tools.push(spec(
            "task",
            "Has a subagent do a piece of work in this worktree, and returns its report. Several in one reply run in parallel. They spend your budget.",
            object(&[("prompt", "string", "All that it needs to know; it sees nothing of this conversation"), ("description?", "string", "A few words"), ("read_only?", "boolean", "It may only look")]),
        ));
    }
    if live.session.parent.is_none() {
        tools.push(spec(
            "loop",
            "Drafts a loop, if the user asks for recurring work. Only the user can activate it.",
            object(&[
                ("objective", "string", "What an agent is to do on each run"),
                ("name?", "string", "A short name"),
                ("every?", "string", "An interval, like 30m"),
                ("cron?", "string", "Or a cron pattern"),
                ("check?", "string", "A command that passes once the goal is met"),
                ("max_turns?", "integer", "The most runs"),
                ("allow_edits?", "boolean", "Otherwise it is read-only"),
            ]),
        ));
    }
    tools
}
