//! The crates keep to the table in `docs/architecture.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// Each may import only those before it. The last is the command itself.
const CRATES: [&str; 10] = [
    "protocol",
    "text",
    "platform",
    "relay",
    "client",
    "coordinator",
    "harness",
    "agent",
    "supervisor",
    ".",
];
const OS_APIS: &str = "landlock libc rustix seccompiler signal_hook socket2 std::os target_os tokio::net::UnixListener \
    tokio::net::UnixStream tokio::net::unix tokio::signal waitpid_any";
const IO: &str =
    "std::env std::fs std::io std::net std::process std::time::Instant std::time::SystemTime";
const PRINTING: &str = "dbg eprint eprintln print println std::io::stderr std::io::stdout";

fn top() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// One source file, without its tests.
struct Source {
    /// From the crate's `src`.
    path: PathBuf,
    /// Every path that it names, with the groups of a `use` spelt out.
    names: Vec<Vec<String>>,
}

impl Source {
    fn new(path: &Path, text: &str) -> Self {
        let code =
            text.split("\n#[cfg(test)]").next().and_then(|it| it.split("\n#[cfg(all(test").next());
        let mut names = Vec::new();
        collect_names(code.unwrap().parse().unwrap(), &[], &mut names);
        Self { path: path.to_owned(), names }
    }

    fn module(&self) -> Vec<String> {
        let path = self.path.with_extension("");
        let names = path.iter().map(|name| name.to_str().unwrap().to_owned());
        names.filter(|name| !["lib", "main", "mod"].contains(&name.as_str())).collect()
    }

    /// What it takes from the top of its own crate.
    fn imports(&self) -> impl Iterator<Item = &str> {
        self.names.iter().filter_map(|name| {
            let ups = name.iter().take_while(|it| *it == "super").count();
            let start = if name[0] == "crate" {
                1
            } else {
                Some(ups).filter(|it| *it > 0 && *it == self.module().len())?
            };
            name.get(start).map(String::as_str)
        })
    }

    fn uses_any(&self, list: &str) -> Option<String> {
        let is_listed = |name: &String| {
            list.split_whitespace().any(|it| format!("{name}::").starts_with(&format!("{it}::")))
        };
        self.names.iter().map(|name| name.join("::")).find(is_listed)
    }
}

fn collect_names(tokens: TokenStream, prefix: &[String], names: &mut Vec<Vec<String>>) {
    let (mut name, mut colons) = (Vec::new(), 0);
    let finish = |name: &mut Vec<String>, names: &mut Vec<_>| {
        names.extend((!name.is_empty()).then(|| [prefix, &std::mem::take(name)].concat()));
    };
    for token in tokens {
        match token {
            TokenTree::Punct(mark) if mark.as_char() == ':' => {
                colons += 1;
                continue;
            }
            TokenTree::Ident(word) if colons == 2 => name.push(word.to_string()),
            TokenTree::Group(group) if colons == 2 && group.delimiter() == Delimiter::Brace => {
                collect_names(
                    group.stream(),
                    &[prefix, &std::mem::take(&mut name)].concat(),
                    names,
                );
            }
            other => {
                finish(&mut name, names);
                match other {
                    TokenTree::Ident(word) => name.push(word.to_string()),
                    TokenTree::Group(group) => collect_names(group.stream(), &[], names),
                    _ => {}
                }
            }
        }
        colons = 0;
    }
    finish(&mut name, names);
}

fn sources(name: &str) -> Vec<Source> {
    let folder = top().join(name).join("src");
    let files = ignore::Walk::new(&folder).map(|entry| entry.unwrap().into_path());
    let files =
        files.filter(|it| it.extension().is_some_and(|it| it == "rs") && !it.ends_with("tests.rs"));
    let read = |file: PathBuf| {
        Source::new(file.strip_prefix(&folder).unwrap(), &std::fs::read_to_string(&file).unwrap())
    };
    files.map(read).collect()
}

/// The top-level modules that are on a cycle, or between two, each with what it imports.
fn cycles(sources: &[Source]) -> BTreeMap<String, BTreeSet<String>> {
    let (roots, others): (Vec<_>, Vec<_>) = sources.iter().partition(|it| it.module().is_empty());
    let modules: BTreeSet<_> = others.iter().map(|it| it.module().remove(0)).collect();
    let exported =
        roots.iter().flat_map(|it| &it.names).filter(|it| it.len() > 1 && modules.contains(&it[0]));
    let homes: BTreeMap<_, _> =
        exported.map(|name| (name.last().unwrap().as_str(), name[0].as_str())).collect();
    let mut graph = BTreeMap::<String, BTreeSet<String>>::new();
    for source in others {
        let own = source.module().remove(0);
        let home =
            |name| if modules.contains(name) { Some(name) } else { homes.get(name).copied() };
        let imported = source.imports().filter_map(home).filter(|it| *it != own).map(str::to_owned);
        graph.entry(own.clone()).or_default().extend(imported);
    }
    loop {
        let before = graph.clone();
        graph.retain(|module, imported| {
            imported.iter().any(|it| before.contains_key(it))
                && before.values().any(|it| it.contains(module))
        });
        if graph.len() == before.len() {
            return graph;
        }
    }
}

/// The names of all that a crate links when it is built alone.
fn linked_by(name: &str) -> BTreeSet<String> {
    let words =
        ["tree", "--locked", "--edges=normal,no-proc-macro", "--prefix=none", "--manifest-path"];
    let tree = Command::new(env!("CARGO"))
        .args(words)
        .arg(top().join(name).join("Cargo.toml"))
        .output()
        .unwrap();
    assert!(tree.status.success(), "{tree:?}");
    let lines = String::from_utf8(tree.stdout).unwrap();
    lines.lines().skip(1).map(|line| line.split(' ').next().unwrap().to_owned()).collect()
}

#[track_caller]
fn assert_none_uses(crates: &[&str], list: &str, but: &[&str]) {
    for name in crates {
        for source in sources(name) {
            let file = format!("{name}/src/{}", source.path.display());
            assert_eq!(
                source.uses_any(list).filter(|_| !but.contains(&file.as_str())),
                None,
                "in {file}"
            );
        }
    }
}

#[test]
fn a_crate_imports_only_the_rows_above_its_own() {
    for (row, name) in CRATES.iter().enumerate() {
        for other in linked_by(name).iter().filter_map(|it| it.strip_prefix("mflow-")) {
            assert!(CRATES[..row].contains(&other), "{name} imports {other}");
        }
    }
}

#[test]
fn the_hook_links_no_runtime_no_sqlite_and_no_tls() {
    let linked = linked_by("harness");
    assert!(linked.contains("mflow-client"));
    for heavy in ["mflow-coordinator", "rusqlite", "rustls", "tokio"] {
        assert!(!linked.contains(heavy), "it links {heavy}");
    }
    let program = sources(".").into_iter().find(|it| it.path.ends_with("mflow-hook.rs")).unwrap();
    assert_eq!(
        program.uses_any("mflow_agent mflow_coordinator mflow_relay mflow_supervisor tokio"),
        None
    );
}

#[test]
fn only_the_platform_uses_an_operating_systems_own_api() {
    let others: Vec<_> = CRATES.into_iter().filter(|name| *name != "platform").collect();
    // Turning a path into its bytes asks nothing of the system.
    assert_none_uses(&others, OS_APIS, &["protocol/src/text.rs"]);
}

#[test]
fn the_protocol_and_text_do_no_io() {
    assert_none_uses(&["protocol", "text"], IO, &[]);
}

#[test]
fn no_library_prints() {
    // These two are whole processes, whose output another program reads.
    assert_none_uses(
        &CRATES[..9],
        PRINTING,
        &["harness/src/program.rs", "platform/src/sandbox/keeper.rs"],
    );
}

#[test]
fn no_crates_top_level_modules_form_a_cycle() {
    let mut found = CRATES.map(|name| (name, cycles(&sources(name)))).to_vec();
    found.retain(|(_, modules)| !modules.is_empty());
    assert_eq!(found, []);
}

#[test]
fn a_cycle_is_found_through_groups_parents_and_re_exports() {
    let with = |last: &str| {
        let files = [
            ("lib.rs", "pub use a::Thing;"),
            ("a.rs", "use crate::{b::{self, Part}, d};"),
            ("b/inner.rs", "fn f() { assert!(super::super::c::g()) }"),
            ("c.rs", last),
            ("d.rs", ""),
        ];
        cycles(&files.map(|(path, text)| Source::new(path.as_ref(), text)))
            .into_keys()
            .collect::<Vec<_>>()
    };
    assert_eq!(with("use crate::Thing;"), ["a", "b", "c"]);
    assert_eq!(with("// use crate::Thing;\nuse crate::d;"), [""; 0]);
}
