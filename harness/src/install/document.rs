//! Edits settings files, keeping their other settings, comments and layout.

use std::path::Path;

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstNode, CstObject, CstRootNode};
use mflow_platform::files::shown;
use mflow_platform::settings::{read_settings, syntax_error, toml_error};
use mflow_protocol::{Code, Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toml_edit::DocumentMut;

const BOM: &str = "\u{FEFF}";
const NAME: &str = "mflow";
const SHEBANG: &str = "#!/bin/sh\n";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Addition {
    /// An entry for each event's list under `hooks`.
    Hooks(Vec<(String, Value)>),
    /// The same, in a file that must also say `"version": 1`.
    VersionedHooks(Vec<(String, Value)>),
    McpServer(Value),
    /// The program of an MCP server in Codex's TOML.
    TomlMcpServer(String),
    /// A file that is all mflow's, but for lines that the user adds to a shell script.
    File(String),
    /// Lines of an ignore file.
    Lines(Vec<String>),
}

impl Addition {
    /// The file's text with this in it. Text that has it already comes back unchanged.
    pub fn add(&self, path: &Path, text: Option<&str>) -> Result<String> {
        let text = text.unwrap_or_default();
        match self {
            Self::Hooks(entries) | Self::VersionedHooks(entries) => edit_json(path, text, |root| {
                if matches!(self, Self::VersionedHooks(_)) && root.get("version").is_none() {
                    root.append("version", CstInputValue::Number("1".into()));
                }
                let hooks =
                    root.object_value_or_create("hooks").ok_or("`hooks` is not an object")?;
                // Codex trusts a hook by its position, so entries that are right stay where they are.
                remove_hooks(&hooks, |event, entry| {
                    entries.iter().any(|(name, wanted)| name == event && wanted == entry)
                });
                for (event, entry) in entries {
                    let list = hooks
                        .array_value_or_create(event)
                        .ok_or("an event under `hooks` is not a list")?;
                    if !list
                        .elements()
                        .iter()
                        .any(|element| element.to_serde_value().as_ref() == Some(entry))
                    {
                        list.append(to_cst(entry));
                    }
                }
                Ok(())
            }),
            Self::McpServer(server) => edit_json(path, text, |root| {
                let servers = root
                    .object_value_or_create("mcpServers")
                    .ok_or("`mcpServers` is not an object")?;
                match servers.get(NAME) {
                    Some(known)
                        if known
                            .to_serde_value()
                            .is_some_and(|known| known["command"] == server["command"]) => {}
                    Some(known) => known.set_value(to_cst(server)),
                    None => drop(servers.append(NAME, to_cst(server))),
                }
                Ok(())
            }),
            Self::TomlMcpServer(program) => edit_toml(path, text, |servers| {
                let server = servers.entry(NAME).or_insert(toml_edit::table());
                if server.get("command").and_then(toml_edit::Item::as_str) != Some(program) {
                    *server = toml_edit::table();
                    server["command"] = toml_edit::value(program);
                    server["args"] = toml_edit::value(toml_edit::Array::from_iter(["mcp"]));
                }
            }),
            Self::File(own) if own.starts_with(SHEBANG) => {
                Ok(format!("{own}{}", users_lines(own, text)))
            }
            Self::File(content) => Ok(content.clone()),
            Self::Lines(lines) => {
                let missing: String = lines
                    .iter()
                    .filter(|line| !text.lines().any(|other| other == *line))
                    .map(|line| format!("{line}\n"))
                    .collect();
                let gap = if missing.is_empty() || text.is_empty() || text.ends_with('\n') {
                    ""
                } else {
                    "\n"
                };
                Ok(format!("{text}{gap}{missing}"))
            }
        }
    }

    /// The file's text without this.
    pub fn strip(&self, path: &Path, text: &str) -> Result<String> {
        let prune = |root: &CstObject, name: &str| {
            if root.object_value(name).is_some_and(|object| object.properties().is_empty()) {
                root.get(name).into_iter().for_each(|property| property.remove());
            }
            Ok(())
        };
        match self {
            Self::Hooks(_) | Self::VersionedHooks(_) => edit_json(path, text, |root| {
                root.object_value("hooks")
                    .iter()
                    .for_each(|hooks| remove_hooks(hooks, |_, _| false));
                prune(root, "hooks")
            }),
            Self::McpServer(_) => edit_json(path, text, |root| {
                root.object_value("mcpServers")
                    .and_then(|servers| servers.get(NAME))
                    .into_iter()
                    .for_each(|server| server.remove());
                prune(root, "mcpServers")
            }),
            Self::TomlMcpServer(_) => edit_toml(path, text, |servers| drop(servers.remove(NAME))),
            Self::File(own) if own.starts_with(SHEBANG) => Ok(match users_lines(own, text) {
                none if none.is_empty() => none,
                lines => format!("{SHEBANG}{lines}"),
            }),
            Self::File(_) => Ok(String::new()),
            Self::Lines(lines) => Ok(text
                .split_inclusive('\n')
                .filter(|line| !lines.iter().any(|own| own == line.trim_end()))
                .collect()),
        }
    }

    /// The program that the hooks in `text` run, if all of these hooks are there.
    pub fn program_in(&self, path: &Path, text: &str) -> Result<Option<String>> {
        let (Self::Hooks(entries) | Self::VersionedHooks(entries)) = self else {
            let constant = |start| {
                let value = text
                    .lines()
                    .find_map(|line| line.trim().strip_prefix(start)?.strip_suffix(';'));
                serde_json::from_str::<Value>(value?).ok()
            };
            let hook = constant("const HOOK = ").map(|words| words[0].clone());
            return Ok(hook
                .or(constant("const PROGRAM = "))
                .and_then(|it| Some(it.as_str()?.to_owned())));
        };
        let settings = parse_json(path, text)?.to_serde_value().unwrap_or_default();
        let program = |event: &String| {
            settings["hooks"][event].as_array()?.iter().flat_map(handlers).find_map(mflow_program)
        };
        Ok(entries
            .iter()
            .map(|(event, _)| program(event))
            .collect::<Option<Vec<_>>>()
            .and_then(|mut all| all.pop()))
    }
}

/// What `text` has besides mflow's script, which may once have named another program.
fn users_lines(own: &str, text: &str) -> String {
    let is_own = |line: &str| {
        own.lines().any(|other| other == line.trim_end()) || line.contains(" hook-worktrees ||")
    };
    text.split_inclusive('\n').filter(|line| !is_own(line)).collect()
}

/// The commands in one entry of an event's list.
pub fn handlers(entry: &Value) -> &[Value] {
    entry["hooks"].as_array().map_or(std::slice::from_ref(entry), Vec::as_slice)
}

/// The program, if this handler runs `mflow-hook` or `mflow hook`.
pub fn mflow_program(handler: &Value) -> Option<String> {
    let command = handler["command"].as_str().or(handler["bash"].as_str())?;
    let words: Vec<_> = match handler["args"].as_array() {
        Some(args) => [command]
            .into_iter()
            .chain(args.iter().filter_map(Value::as_str))
            .map(str::to_owned)
            .collect(),
        None => shlex::split(command)?,
    };
    let (program, harness) = match &words[..] {
        [program, harness] if Path::new(program).ends_with(super::HOOK_PROGRAM) => {
            (program, harness)
        }
        [program, verb, harness]
            if verb == "hook" && program.rsplit('/').next()?.contains(NAME) =>
        {
            (program, harness)
        }
        _ => return None,
    };
    harness.parse::<crate::Harness>().is_ok().then(|| program.clone())
}

/// Removes mflow's handlers, but for entries that `keep` accepts, and whatever that leaves empty.
fn remove_hooks(hooks: &CstObject, keep: impl Fn(&str, &Value) -> bool) {
    let is_ours = |node: &CstNode| {
        node.to_serde_value().is_some_and(|handler| mflow_program(&handler).is_some())
    };
    for property in hooks.properties() {
        let (Some(event), Some(list)) = (property.decoded_name(), property.array_value()) else {
            continue;
        };
        let before = list.elements().len();
        for entry in list
            .elements()
            .into_iter()
            .filter(|entry| !entry.to_serde_value().is_some_and(|entry| keep(&event, &entry)))
        {
            let inner = entry
                .as_object()
                .and_then(|group| group.array_value("hooks"))
                .map(|inner| inner.elements());
            match inner.unwrap_or_else(|| vec![entry.clone()]) {
                all if !all.is_empty() && all.iter().all(is_ours) => entry.remove(),
                some => some.into_iter().filter(is_ours).for_each(CstNode::remove),
            }
        }
        if before > 0 && list.elements().is_empty() {
            property.remove();
        }
    }
}

fn to_cst(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(value) => CstInputValue::Bool(*value),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(to_cst).collect()),
        Value::Object(fields) => CstInputValue::Object(
            fields.iter().map(|(name, value)| (name.clone(), to_cst(value))).collect(),
        ),
    }
}

/// JSON with comments and trailing commas, and no other liberty.
fn parse_json(path: &Path, text: &str) -> Result<CstRootNode> {
    let options = ParseOptions {
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        ..ParseOptions::default()
    };
    CstRootNode::parse(text.trim_start_matches(BOM), &options)
        .map_err(|error| syntax_error(path, error.line_display(), &error.kind().to_string()))
}

/// Another program's settings, if they are there and can be read.
pub fn read_json(path: &Path) -> Option<Value> {
    parse_json(path, &read_settings(path).ok()??).ok()?.to_serde_value()
}

fn misshapen(path: &Path, what: &str) -> Error {
    Error::new(Code::Config, format!("{}: {what}", shown(path)))
        .hint("correct that; the file was not changed")
}

fn bom_of(text: &str) -> &str {
    if text.starts_with(BOM) { BOM } else { "" }
}

fn edit_json(
    path: &Path,
    text: &str,
    edit: impl FnOnce(&CstObject) -> Result<(), &'static str>,
) -> Result<String> {
    let document = parse_json(path, text)?;
    let root = document.object_value_or_create().ok_or("it is not a JSON object");
    root.and_then(|root| edit(&root)).map_err(|what| misshapen(path, what))?;
    Ok(format!("{}{document}", bom_of(text)))
}

pub fn parse_toml(path: &Path, text: &str) -> Result<DocumentMut> {
    text.parse().map_err(|error: toml_edit::TomlError| {
        toml_error(path, text, error.span(), error.message())
    })
}

fn edit_toml(
    path: &Path,
    text: &str,
    edit: impl FnOnce(&mut dyn toml_edit::TableLike),
) -> Result<String> {
    let mut document = parse_toml(path, text)?;
    let before = document.to_string();
    let mut implicit = toml_edit::Table::new();
    implicit.set_implicit(true);
    let servers = document.entry("mcp_servers").or_insert(implicit.into()).as_table_like_mut();
    edit(servers.ok_or_else(|| misshapen(path, "`mcp_servers` is not a table"))?);
    // The library writes LF and no byte-order mark, whatever it read.
    let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    Ok(match document.to_string() {
        after if after == before => text.to_owned(),
        after => format!("{}{}", bom_of(text), after.replace("\r\n", "\n").replace('\n', line_end)),
    })
}
