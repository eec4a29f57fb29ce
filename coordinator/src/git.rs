//! The one way in which mflow runs git.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use bstr::ByteSlice;
use mflow_protocol::{Code, Error, RepoPath, Result, Timestamp, text};

use crate::engine::Uncommitted;

/// Variables that would point git at another repository than the one it is run in.
const LOCATION: &[&str] =
    &["GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_PREFIX"];

#[derive(Clone)]
pub struct Git {
    top: PathBuf,
    variables: Vec<(&'static str, OsString)>,
    is_shielded: bool,
}

/// A file in a tree or in the index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub mode: String,
    pub object: String,
    pub path: RepoPath,
}

impl Entry {
    pub fn is_file(&self) -> bool {
        self.mode.starts_with("100")
    }

    pub fn is_executable(&self) -> bool {
        self.mode == "100755"
    }
}

fn path_of(bytes: &[u8]) -> Option<RepoPath> {
    RepoPath::from_relative(Path::new(OsStr::from_bytes(bytes))).ok()
}

impl Git {
    pub fn new(top: &Path) -> Self {
        Self { top: top.to_owned(), variables: Vec::new(), is_shielded: false }
    }

    pub fn with_index(&self, index: &Path) -> Self {
        self.with([("GIT_INDEX_FILE", index.as_os_str().as_bytes())])
    }

    pub fn as_author(&self, name: &[u8], email: &[u8], date: &[u8]) -> Self {
        self.with([
            ("GIT_AUTHOR_NAME", name),
            ("GIT_AUTHOR_EMAIL", email),
            ("GIT_AUTHOR_DATE", date),
        ])
    }

    fn with<'a>(&self, variables: impl IntoIterator<Item = (&'static str, &'a [u8])>) -> Self {
        let mut git = self.clone();
        git.variables.extend(
            variables.into_iter().map(|(name, value)| (name, OsStr::from_bytes(value).to_owned())),
        );
        git
    }

    /// Out of reach of the terminal's Ctrl-C, which would leave a checkout half done.
    #[must_use]
    pub fn shielded(self) -> Self {
        Self { is_shielded: true, ..self }
    }

    /// Any program, set up to see the repository as git's own children would.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        for name in LOCATION {
            command.env_remove(name);
        }
        command.current_dir(&self.top).envs(self.variables.iter().cloned()).stdin(Stdio::null());
        if self.is_shielded {
            command.process_group(0);
        }
        command
    }

    pub fn command(&self) -> Command {
        let mut command = self.program("git");
        // Looking must neither take the index's lock from an agent's git, nor use the network.
        command
            .args(["--no-optional-locks", "--literal-pathspecs"])
            .env("GIT_NO_LAZY_FETCH", "1")
            .env("GIT_LFS_SKIP_SMUDGE", "1");
        command
    }

    pub fn run<S: AsRef<OsStr>>(&self, args: impl IntoIterator<Item = S>) -> Result<Vec<u8>> {
        self.feed(args, &[])
    }

    /// For commands that print little before they have read all of `input`.
    pub fn feed<S: AsRef<OsStr>>(
        &self,
        args: impl IntoIterator<Item = S>,
        input: &[u8],
    ) -> Result<Vec<u8>> {
        self.exchange(args, input, false).map(|(output, _)| output)
    }

    /// For commands that print an answer and exit with 1 to say "no". Says whether it was "yes".
    pub fn ask<S: AsRef<OsStr>>(
        &self,
        args: impl IntoIterator<Item = S>,
    ) -> Result<(Vec<u8>, bool)> {
        self.exchange(args, &[], true)
    }

    fn exchange<S: AsRef<OsStr>>(
        &self,
        args: impl IntoIterator<Item = S>,
        input: &[u8],
        may_say_no: bool,
    ) -> Result<(Vec<u8>, bool)> {
        let mut command = self.command();
        command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let output = command.spawn().and_then(|mut child| {
            // If git stops reading, its own message says why.
            let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input));
            child.wait_with_output()
        });
        let output = output.map_err(|error| {
            Error::unavailable(format!("can't run git: {error}"))
                .hint("install git, or put it on PATH")
        })?;
        let says_no = may_say_no && output.status.code() == Some(1) && !output.stdout.is_empty();
        if output.status.success() || says_no {
            return Ok((output.stdout, !says_no));
        }
        let verb = command.get_args().nth(2).unwrap_or_default().display();
        let why = text::printable(output.stderr.trim().to_str_lossy().as_ref()).into_owned();
        Err(Error::new(Code::Incomplete, format!("git {verb} failed: {why}"))
            .hint("put right what git reports, then try again"))
    }

    /// The output of a command that prints one word.
    pub fn word<S: AsRef<OsStr>>(
        &self,
        args: impl IntoIterator<Item = S>,
        input: &[u8],
    ) -> Result<String> {
        Ok(self.feed(args, input)?.trim().to_str_lossy().into_owned())
    }

    /// The output of a command that prints paths with `-z`.
    pub fn paths<S: AsRef<OsStr>>(
        &self,
        args: impl IntoIterator<Item = S>,
    ) -> Result<Vec<RepoPath>> {
        self.run(args).map(|listing| paths_in(&listing))
    }

    /// Signed if the user's commits are, and in mflow's name if git has none for the user.
    pub fn commit_tree(&self, tree: &str, parents: &[&str], message: &[u8]) -> Result<String> {
        let signs = self
            .word(["config", "--type=bool", "commit.gpgSign"], &[])
            .is_ok_and(|value| value == "true");
        let parents = parents.iter().flat_map(|parent| ["-p", parent]);
        let words: Vec<_> =
            ["commit-tree", tree].into_iter().chain(parents).chain(signs.then_some("-S")).collect();
        // Signing may ask for a passphrase on the terminal.
        let git = Self { is_shielded: false, ..self.clone() };
        git.word(&words, message).or_else(|error| match git.run(["var", "GIT_COMMITTER_IDENT"]) {
            Ok(_) => Err(error),
            Err(_) => git.word(
                [&["-c", "user.name=mflow", "-c", "user.email=mflow@localhost"], &words[..]]
                    .concat(),
                message,
            ),
        })
    }

    pub fn resolve(&self, name: &str) -> Option<String> {
        self.word(["rev-parse", "--quiet", "--verify", "--end-of-options", name], &[]).ok()
    }

    /// Where git keeps something like `hooks/pre-commit` for this worktree.
    pub fn path(&self, name: &str) -> Result<PathBuf> {
        Ok(self.top.join(OsStr::from_bytes(
            self.run(["rev-parse", "--git-path", name])?.trim_end_with(|c| c == '\n'),
        )))
    }

    /// The hook of that name, if git would run it.
    pub fn hook(&self, name: &str) -> Option<PathBuf> {
        let path = self.path(&format!("hooks/{name}")).ok()?;
        path.metadata()
            .is_ok_and(|metadata| metadata.is_file() && crate::files::is_executable(&metadata))
            .then_some(path)
    }

    /// The entries of `commit` at `path`; with a trailing slash, those inside it.
    pub fn tree(&self, commit: &str, path: &Path, recursive: bool) -> Vec<Entry> {
        let args =
            ["ls-tree", "-z"].into_iter().chain(recursive.then_some("-r")).chain([commit, "--"]);
        entries(&self.run(args.map(OsStr::new).chain([path.as_os_str()])).unwrap_or_default(), 2)
    }

    /// Those of `paths` that are files in `commit`.
    pub fn files(&self, commit: &str, paths: &[RepoPath]) -> Vec<Entry> {
        /// Keeps a command line within what every system takes.
        const AT_ONCE: usize = 200;
        let list = |paths: &[RepoPath]| {
            let args = ["ls-tree", "-z", commit, "--"].map(PathBuf::from).into_iter();
            let listing = self.run(args.chain(paths.iter().map(RepoPath::to_path)));
            let mut entries = entries(&listing.unwrap_or_default(), 2);
            entries.retain(|entry| entry.is_file() && paths.contains(&entry.path));
            entries
        };
        paths.chunks(AT_ONCE).flat_map(list).collect()
    }

    /// Those that changed the file, newest first.
    pub fn last_commits(&self, path: &RepoPath) -> Vec<String> {
        let args = ["rev-list", "--max-count=8", "HEAD", "--"].map(PathBuf::from).into_iter();
        let listing = self.run(args.chain([path.to_path()])).unwrap_or_default();
        String::from_utf8_lossy(&listing).lines().map(str::to_owned).collect()
    }

    pub fn commit_times(&self, since: Timestamp) -> BTreeMap<RepoPath, Timestamp> {
        let since = format!("--max-age={}", since.0 / 1000);
        let words = [
            "log",
            "-z",
            "--format=/%ct",
            "--name-only",
            "--no-renames",
            "--no-show-signature",
            &since,
        ];
        let (mut times, mut time) = (BTreeMap::new(), Timestamp(0));
        // No path starts with a slash, and the first of each commit starts a new line.
        for field in self.run(words).unwrap_or_default().split_str("\0") {
            if let Some(seconds) = field.strip_prefix(b"/") {
                time = Timestamp(
                    seconds.to_str_lossy().parse::<u64>().unwrap_or(0).saturating_mul(1000),
                );
            } else if let Some(path) = path_of(field.strip_prefix(b"\n").unwrap_or(field)) {
                times.entry(path).or_insert(time);
            }
        }
        times
    }

    pub fn has_committed(&self, path: &RepoPath, bytes: &[u8]) -> Result<bool> {
        let with_path = |words: &[&str]| {
            words.iter().map(PathBuf::from).chain([path.to_path()]).collect::<Vec<_>>()
        };
        let object = self.word(with_path(&["hash-object", "--stdin", "--path"]), bytes)?;
        let found = self.run(with_path(&[
            "log",
            "-1",
            "--format=%H",
            "--find-object",
            &object,
            "HEAD",
            "--",
        ]))?;
        Ok(!found.is_empty())
    }

    pub fn staged(&self, path: &RepoPath) -> Option<Entry> {
        let listing = self.run(
            ["ls-files", "-z", "--stage", "--"]
                .map(PathBuf::from)
                .into_iter()
                .chain([path.to_path()]),
        );
        entries(&listing.ok()?, 1).into_iter().find(|entry| entry.path == *path)
    }

    /// Those of `paths` that differ from the last commit; all such files for `None`.
    pub fn uncommitted(&self, paths: Option<&[RepoPath]>) -> Result<Vec<Uncommitted>> {
        /// Naming few paths spares git a walk; matching many costs it more than one.
        const FEW: usize = 200;
        if paths.is_some_and(<[RepoPath]>::is_empty) {
            return Ok(Vec::new());
        }
        let args = [
            "status",
            "--porcelain",
            "-z",
            "--untracked-files=all",
            "--no-renames",
            "--ignore-submodules",
            "--",
        ];
        let named = paths
            .filter(|paths| paths.len() <= FEW)
            .unwrap_or_default()
            .iter()
            .map(RepoPath::to_path);
        let listing = self.run(args.map(PathBuf::from).into_iter().chain(named))?;
        let wanted = paths.map(|paths| paths.iter().collect::<std::collections::HashSet<_>>());
        let parse = |line: &[u8]| {
            let [index, _, b' ', path @ ..] = line else { return None };
            let path = path_of(path)
                .filter(|path| wanted.as_ref().is_none_or(|wanted| wanted.contains(path)))?;
            Some(Uncommitted {
                path,
                staged: !matches!(index, b' ' | b'?'),
                untracked: *index == b'?',
            })
        };
        Ok(listing.split_str("\0").filter_map(parse).collect())
    }

    pub fn changed_between(&self, from: &str, to: &str) -> Vec<RepoPath> {
        self.paths(["diff-tree", "-r", "-z", "--name-only", "--no-renames", from, to])
            .unwrap_or_default()
    }
}

/// The merge, rebase or the like in which git has stopped in the worktree at `top`.
pub fn operation(top: &Path) -> Option<&'static str> {
    const TRACES: [(&str, &str); 6] = [
        ("rebase-merge", "rebase"),
        ("rebase-apply", "rebase"),
        ("MERGE_HEAD", "merge"),
        ("CHERRY_PICK_HEAD", "cherry-pick"),
        ("REVERT_HEAD", "revert"),
        ("sequencer", "cherry-pick or revert"),
    ];
    let folder = crate::worktree::git_dir(top);
    TRACES.into_iter().find(|(file, _)| folder.join(file).exists()).map(|(_, name)| name)
}

pub fn paths_in(listing: &[u8]) -> Vec<RepoPath> {
    listing.split_str("\0").filter(|path| !path.is_empty()).filter_map(path_of).collect()
}

/// Parses `MODE … OBJECT …\tPATH` records.
fn entries(listing: &[u8], object_field: usize) -> Vec<Entry> {
    let parse = |record: &[u8]| {
        let (fields, path) = record.split_once_str("\t")?;
        let fields: Vec<_> = fields.to_str().ok()?.split(' ').collect();
        Some(Entry {
            mode: (*fields.first()?).to_owned(),
            object: (*fields.get(object_field)?).to_owned(),
            path: path_of(path)?,
        })
    };
    listing.split_str("\0").filter_map(parse).collect()
}
