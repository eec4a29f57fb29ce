//! Which uncommitted work a git command takes with it.

use std::path::{Path, PathBuf};

use mflow_client::worktree::Worktree;
use mflow_platform::files::resolve;
use mflow_protocol::{Import, Place, Sweep, SweepEffect};
use serde::{Deserialize, Serialize};

use super::args::{Args, Word};
use super::programs::is_one_of;
use super::walk::Walk;

/// They touch neither files nor the index.
const LOOKING: &str = "blame branch cat-file check-ignore config describe diff diff-tree fetch for-each-ref grep help log \
    ls-files ls-remote ls-tree merge-base push reflog remote rev-list rev-parse shortlog show show-ref status tag version";
/// They put other versions of files in the worktree.
const CHECKING_OUT: &str = "am bisect checkout checkout-index cherry-pick clean merge pull read-tree rebase reset \
    restore revert sparse-checkout stash switch";
/// They change no file, or only as their arguments say.
const PLAIN: &str = "add apply init mv rm stage update-index update-ref worktree";
const VALUED: &str = "-m --message -F --file -C -c -b -B --author --date --fixup --squash --cleanup --trailer \
    --source --exclude --strategy -X --onto --orphan --pathspec-from-file";

/// A git command that uses the index or the stash.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GitCommand {
    pub folder: PathBuf,
    pub name: String,
    /// Its places are still to be resolved from `paths` and `except`.
    pub sweep: Option<Sweep>,
    pub paths: Vec<Pathspec>,
    pub except: Vec<Pathspec>,
    pub runs_hooks: bool,
    pub makes_stash: bool,
    pub takes_stash: Option<String>,
    pub imports: Vec<Import>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pathspec {
    pattern: String,
    is_from_top: bool,
}

impl Pathspec {
    pub fn place(&self, worktree: &Worktree, folder: &Path) -> Option<Place> {
        let folder = if self.is_from_top { &worktree.top } else { folder };
        // In a pathspec, `*` also matches across folders.
        let pattern = match self.pattern.rsplit_once('/').unwrap_or((".", &self.pattern)) {
            (parent, name) if name.starts_with('*') => format!("{parent}/**/{name}"),
            _ => {
                format!("{}{}", if self.pattern.starts_with('/') { "" } else { "./" }, self.pattern)
            }
        };
        worktree.globbed(folder, Path::new(&pattern)).ok()
    }
}

/// Which kinds of uncommitted files a sweep takes from its paths.
#[derive(Clone, Copy, PartialEq)]
enum Takes {
    Tracked,
    Untracked,
    Both,
    Staged,
}

impl GitCommand {
    /// With no `paths`, it takes the whole worktree.
    fn sweeps(&mut self, effect: SweepEffect, takes: Takes, paths: &[Word]) {
        let (tracked, untracked) = (
            matches!(takes, Takes::Tracked | Takes::Both),
            matches!(takes, Takes::Untracked | Takes::Both),
        );
        self.sweep = Some(Sweep {
            effect,
            places: Vec::new(),
            except: Vec::new(),
            tracked,
            untracked,
            staged: takes == Takes::Staged,
        });
        for spec in paths.iter().flatten() {
            let (magic, pattern) =
                match spec.strip_prefix(":(").and_then(|rest| rest.split_once(')')) {
                    Some(long) => long,
                    None if spec.starts_with(':') => spec
                        .split_at(spec.len() - spec.trim_start_matches([':', '/', '!', '^']).len()),
                    None => ("", spec.as_str()),
                };
            let list = if magic.contains(['!', '^']) || magic.contains("exclude") {
                &mut self.except
            } else {
                &mut self.paths
            };
            list.push(Pathspec {
                pattern: pattern.to_owned(),
                is_from_top: magic.contains('/') || magic.contains("top"),
            });
        }
        // Paths that come from another command could be any.
        if paths.len() == self.except.len() || paths.contains(&None) {
            self.paths.push(Pathspec { pattern: String::new(), is_from_top: true });
        }
    }

    fn stash(&mut self, args: &Args) {
        let verb = args.operand(0).filter(|_| args.separator != Some(0)).unwrap_or("push");
        let stash = |index: usize| match args.operands.get(index) {
            None => Some("stash@{0}".to_owned()),
            Some(name) => name.as_ref().map(|name| {
                name.parse::<u32>().map_or(name.clone(), |index| format!("stash@{{{index}}}"))
            }),
        };
        match verb {
            "pop" | "apply" | "drop" => self.takes_stash = stash(1),
            "branch" => self.takes_stash = stash(2),
            "clear" => self.takes_stash = Some("*".into()),
            "push" | "save" => {
                let takes = if args.has("-S --staged") {
                    Takes::Staged
                } else if args.has("-u --include-untracked -a --all") {
                    Takes::Both
                } else {
                    Takes::Tracked
                };
                let paths =
                    args.operands.get(args.separator.unwrap_or(1)..).filter(|_| verb == "push");
                self.sweeps(SweepEffect::Hide, takes, paths.unwrap_or_default());
                self.makes_stash = true;
            }
            _ => {}
        }
    }

    fn commit(&mut self, args: &Args) {
        let has_paths = !args.operands.is_empty();
        let takes = if has_paths || args.has("-a --all") { Takes::Tracked } else { Takes::Staged };
        self.sweeps(SweepEffect::Commit, takes, &args.operands);
        if let Some(sweep) = &mut self.sweep {
            sweep.staged = !(has_paths || args.has("-o --only")) || args.has("-i --include");
        }
        self.runs_hooks = !args.has("-n --no-verify");
    }

    fn checkout(&mut self, args: &Args) {
        let paths: Vec<_> = match args.separator {
            Some(start) => args.operands[start..].to_vec(),
            None if args.has("-b -B -f --force") => Vec::new(),
            // A branch's name, taken for a path, matches nobody's work.
            None => args.operands.iter().filter(|word| word.is_some()).cloned().collect(),
        };
        if !paths.is_empty() || args.has("-f --force") {
            self.sweeps(SweepEffect::Discard, Takes::Tracked, &paths);
        }
    }
}

fn imports(verb: &str, args: &Args) -> Vec<Import> {
    let revisions = args.operands.iter().flatten().cloned();
    let commits = !args.has("-n --no-commit");
    match verb {
        "checkout" if args.operands.len() > 1 && args.separator != Some(0) => {
            args.operand(0).map(|it| Import::Files(it.to_owned())).into_iter().collect()
        }
        "restore" => {
            args.value("-s --source").map(|it| Import::Files(it.to_owned())).into_iter().collect()
        }
        "cherry-pick" if !commits => {
            revisions.map(|to| Import::Difference { from: format!("{to}^"), to }).collect()
        }
        "revert" if !commits => {
            revisions.map(|from| Import::Difference { to: format!("{from}^"), from }).collect()
        }
        "merge" if args.has("--squash") => revisions.map(Import::Branch).collect(),
        _ => Vec::new(),
    }
}

impl Walk {
    pub fn git(&mut self, words: &[Word], input: Option<String>) {
        let global = Args::parse_leading(words, "-C -c --git-dir --work-tree --namespace");
        self.subshell(|walk| {
            global.values("-C").for_each(|folder| {
                walk.scope.cwd = folder.as_ref().and_then(|folder| walk.path(folder))
            });
            let (Some(verb), Some(folder), false) =
                (global.operand(0), walk.scope.cwd.clone(), global.has("--git-dir --work-tree"))
            else {
                return if global.operands.is_empty() {
                } else {
                    walk.runs_something()
                };
            };
            walk.effects.has_side_effects |= is_one_of("fetch ls-remote push", verb);
            let valued = match verb {
                "switch" | "restore" => "-c -C -s --source",
                "merge" => "-m --message -F --file -s --strategy -X",
                "clean" => "-e --exclude",
                "add" | "rm" | "mv" | "apply" => "",
                _ => VALUED,
            };
            let args = Args::parse(&global.operands[1..], valued);
            let is_dry = args.has("--dry-run -h --help --check")
                || (args.has("-n") && matches!(verb, "add" | "clean" | "rm" | "mv"));
            let is_listing =
                matches!((verb, args.operand(0)), ("stash" | "worktree", Some("list" | "show")));
            if is_dry || is_listing || is_one_of(LOOKING, verb) {
                return;
            }
            let checks_out = is_one_of(CHECKING_OUT, verb);
            walk.effects.checks_out |= checks_out;
            if checks_out || is_one_of(PLAIN, verb) {
                walk.runs_known()
            } else {
                walk.runs_something()
            }
            let shown: Vec<_> = global
                .operands
                .iter()
                .flatten()
                .take_while(|word| !word.contains(char::is_whitespace))
                .take(4)
                .cloned()
                .collect();
            let command = GitCommand {
                folder,
                name: format!("git {}", shown.join(" ")),
                imports: imports(verb, &args),
                ..GitCommand::default()
            };
            if verb == "clean" && args.values("-f --force").count() > 1 {
                walk.clean_worktrees(&command, &args);
            }
            let command = walk.git_verb(verb, &args, command, input);
            walk.effects.git.extend(command);
        });
    }

    /// Forced twice, `git clean` also deletes the worktrees inside this one.
    fn clean_worktrees(&mut self, clean: &GitCommand, args: &Args) {
        let folder = resolve(&clean.folder);
        let is_reached = |top: &Path| {
            let covers = |operand: &Word| {
                let literal = operand.as_ref().filter(|path| !path.contains(['*', '?', '[', ':']));
                literal.is_none_or(|path| top.starts_with(resolve(&folder.join(path))))
            };
            top != folder
                && top.starts_with(&folder)
                && (args.operands.is_empty() || args.operands.iter().any(covers))
        };
        for Worktree { top, .. } in Worktree::around(&folder).all() {
            if is_reached(&top) {
                let mut git =
                    GitCommand { folder: top, name: clean.name.clone(), ..GitCommand::default() };
                git.sweeps(SweepEffect::Discard, Takes::Both, &[]);
                self.effects.git.push(git);
            }
        }
    }

    /// `None` for a command that doesn't use the index.
    fn git_verb(
        &mut self,
        verb: &str,
        args: &Args,
        mut git: GitCommand,
        input: Option<String>,
    ) -> Option<GitCommand> {
        use SweepEffect::{Commit, Discard, Hide};

        let here = [Some(".".to_owned())];
        let has_paths = !args.operands.is_empty();
        match verb {
            _ if args.has("--pathspec-from-file") => {}
            "add" | "stage" if args.has("-N --intent-to-add") => {}
            "add" | "stage" if args.has("-u --update") => {
                git.sweeps(Commit, Takes::Tracked, &args.operands)
            }
            "add" | "stage" if has_paths || args.has("-A --all") => {
                git.sweeps(Commit, Takes::Both, &args.operands)
            }
            "commit" => git.commit(args),
            "stash" => git.stash(args),
            "checkout" => git.checkout(args),
            "reset" if args.has("--hard") => git.sweeps(Discard, Takes::Tracked, &[]),
            "reset" if args.has("--merge") => git.sweeps(Discard, Takes::Staged, &[]),
            "switch" if args.has("-f --force --discard-changes") => {
                git.sweeps(Discard, Takes::Tracked, &[])
            }
            "restore" if has_paths && (args.has("-W --worktree") || !args.has("-S --staged")) => {
                git.sweeps(Discard, Takes::Tracked, &args.operands)
            }
            "clean" if !args.has("-X") => git.sweeps(
                Discard,
                Takes::Untracked,
                if has_paths { &args.operands } else { &here },
            ),
            "rebase" | "am" if args.has("--abort --skip") => {
                git.sweeps(Discard, Takes::Tracked, &[])
            }
            "rebase" | "merge" | "pull" if args.has("--autostash") => {
                git.sweeps(Hide, Takes::Tracked, &[])
            }
            "checkout-index" if args.has("-f --force") => {
                git.sweeps(Discard, Takes::Tracked, &args.operands)
            }
            "read-tree" if args.has("-u") && args.has("--reset") => {
                git.sweeps(Discard, Takes::Tracked, &[])
            }
            "worktree" if args.operand(0) == Some("remove") && args.has("-f --force") => {
                git.folder =
                    self.path(args.operand(1)?).filter(|folder| folder.join(".git").exists())?;
                git.sweeps(Discard, Takes::Both, &[]);
            }
            "rm" if !args.has("--cached") => self.remove(args),
            "mv" => self.copy(true, args),
            "apply" if !args.has("--cached -R --reverse") => {
                let file = args
                    .operand(0)
                    .and_then(|name| self.path(name))
                    .or(self.scope.input_file.clone());
                self.patch_from(input, file);
            }
            "apply" => self.lose_track(),
            "add" | "stage" | "am" | "cherry-pick" | "merge" | "pull" | "read-tree" | "rebase"
            | "reset" | "restore" | "revert" | "rm" | "switch" | "update-index" => {}
            _ => return None,
        }
        Some(git)
    }
}
