//! The one way in which mflow runs git.

mod children;
mod folders;
mod forms;
mod head;
mod index;
mod merge;
mod reader;

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use bstr::ByteSlice;
use mflow_protocol::{Code, Error, RepoPath, Result, text};

pub use children::Children;
use children::Listed;
pub use folders::{common_dir, git_dir, linked_worktrees};
pub use forms::{Blob, Committed, Conversion};
pub use head::{Arrival, Head, HeadLog, Visit, branch};
pub use index::{Marks, Uncommitted};
pub use reader::Reader;

/// Variables that would point git at another repository than the one it is run in.
const LOCATION: &[&str] =
    &["GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_PREFIX"];

#[derive(Clone)]
pub struct Git {
    top: PathBuf,
    variables: Vec<(&'static str, OsString)>,
    is_shielded: bool,
    children: Option<Children>,
}

/// A file in a tree or in the index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TreeEntry {
    pub mode: String,
    pub object: String,
    pub path: RepoPath,
}

impl TreeEntry {
    pub fn is_file(&self) -> bool {
        self.mode.starts_with("100")
    }

    pub fn is_executable(&self) -> bool {
        self.mode == "100755"
    }

    pub fn is_link(&self) -> bool {
        self.mode == "120000"
    }

    pub fn is_folder(&self) -> bool {
        self.mode.trim_start_matches('0') == "40000"
    }

    pub fn is_submodule(&self) -> bool {
        self.mode == "160000"
    }
}

/// Paths as git reads them with `-z`.
pub fn listing<'a>(paths: impl IntoIterator<Item = &'a RepoPath>) -> Vec<u8> {
    paths.into_iter().flat_map(|path| [&*text::decode(path.as_str()), b"\0"].concat()).collect()
}

/// A path as git reads it on a line of its own.
pub fn quoted(path: &Path) -> String {
    let bytes = path.as_os_str().as_bytes().iter();
    format!("\"{}\"", bytes.map(|byte| format!("\\{byte:03o}")).collect::<String>())
}

fn path_of(bytes: &[u8]) -> Option<RepoPath> {
    RepoPath::from_relative(crate::files::path_of(bytes)).ok()
}

impl Git {
    pub fn new(top: &Path) -> Self {
        Self { top: top.to_owned(), variables: Vec::new(), is_shielded: false, children: None }
    }

    fn with_index(&self, index: &Path) -> Self {
        self.with([("GIT_INDEX_FILE", index.as_os_str().as_bytes())])
    }

    /// Works on a copy of the index, which is put at `copy`.
    pub fn with_index_copy(&self, copy: &Path) -> Result<Self> {
        let index = self.path("index")?;
        // Git compares the index's own time with its entries', to know which of them it can trust.
        let copy_index = || {
            let time = index.metadata()?.modified()?;
            std::fs::copy(&index, copy)?;
            std::fs::File::options().write(true).open(copy)?.set_modified(time)
        };
        match copy_index() {
            Err(error) if index.exists() => {
                Err(crate::files::failed(Code::Storage, "copy", &index, &error))
            }
            _ => Ok(self.with_index(copy)),
        }
    }

    /// Has git write new objects to `folder`, so that trying things out leaves none behind.
    pub fn with_objects_in(&self, folder: &Path, git_common: &Path) -> Result<Self> {
        let own = git_common.join("objects");
        std::fs::create_dir_all(folder.join("info"))
            .and_then(|()| {
                std::fs::write(folder.join("info/alternates"), own.as_os_str().as_bytes())
            })
            .map_err(|error| crate::files::failed(Code::Storage, "write in", folder, &error))?;
        Ok(self.with([("GIT_OBJECT_DIRECTORY", folder.as_os_str().as_bytes())]))
    }

    pub fn top(&self) -> &Path {
        &self.top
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

    #[must_use]
    pub fn among(self, children: &Children) -> Self {
        Self { children: Some(children.clone()), ..self }
    }

    fn spawn(&self, command: &mut Command) -> std::io::Result<(Child, Option<Listed>)> {
        match &self.children {
            Some(children) => children.spawn(command).map(|(child, listed)| (child, Some(listed))),
            None => command.spawn().map(|child| (child, None)),
        }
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
        command.args(["--no-optional-locks", "--literal-pathspecs"]).env("GIT_NO_LAZY_FETCH", "1");
        command
    }

    pub fn run<S: AsRef<OsStr>>(&self, args: impl IntoIterator<Item = S>) -> Result<Vec<u8>> {
        self.feed(args, &[])
    }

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

    /// Those of `paths` that git's rules ignore. One that ends in a slash is taken as a folder.
    pub fn ignored(&self, paths: &[String]) -> Result<Vec<RepoPath>> {
        let input: Vec<u8> =
            paths.iter().flat_map(|path| [b"./", &*text::decode(path), b"\0"].concat()).collect();
        let words = ["--no-literal-pathspecs", "check-ignore", "-z", "-v", "-n", "--stdin"];
        let output =
            if paths.is_empty() { Vec::new() } else { self.exchange(words, &input, true)?.0 };
        let fields: Vec<_> = output.split_str("\0").collect();
        let is_ignored = |[_, _, pattern, _]: &[&[u8]; 4]| !matches!(pattern, [] | [b'!', ..]);
        let named = fields.as_chunks().0.iter().zip(paths).filter(|(record, _)| is_ignored(record));
        named.map(|(_, path)| path.trim_end_matches('/').parse()).collect()
    }

    /// Those of `paths` that are links where a folder would be ignored, as a linked `node_modules` is.
    /// Git takes a link for a file, so a rule that ends in a slash misses it.
    pub fn stand_ins(&self, paths: &[RepoPath]) -> Result<Vec<RepoPath>> {
        let mut links = paths.to_vec();
        links.retain(|path| self.top.join(path.to_path()).is_symlink());
        if links.is_empty() {
            return Ok(links);
        }
        // Git won't look behind a link, so it is asked about a copy of the rules with folders instead.
        let unwritable =
            |error| crate::files::failed(Code::Storage, "write in", "$TMPDIR".as_ref(), &error);
        let copy = tempfile::tempdir().map_err(unwritable)?;
        for path in links.iter().map(RepoPath::to_path) {
            std::fs::create_dir_all(copy.path().join(&path)).map_err(unwritable)?;
            for rules in path.ancestors().skip(1).map(|folder| folder.join(".gitignore")) {
                // Most folders have none.
                let _ = std::fs::copy(self.top.join(&rules), copy.path().join(&rules));
            }
        }
        let (own, top) = (git_dir(&self.top), copy.path().as_os_str().as_bytes());
        let git = Self::new(copy.path())
            .with([("GIT_DIR", own.as_os_str().as_bytes()), ("GIT_WORK_TREE", top)]);
        git.ignored(&links.iter().map(|path| path.as_str().to_owned()).collect::<Vec<_>>())
    }

    fn exchange<S: AsRef<OsStr>>(
        &self,
        args: impl IntoIterator<Item = S>,
        input: &[u8],
        may_say_no: bool,
    ) -> Result<(Vec<u8>, bool)> {
        let mut command = self.command();
        command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let output = self.spawn(&mut command).and_then(|(mut child, _listed)| {
            const FITS_IN_A_PIPE: usize = 4096;
            let stdin = child.stdin.take();
            // If git stops reading, its own message says why.
            let send = move || drop(stdin.map(|mut stdin| stdin.write_all(input)));
            std::thread::scope(|scope| {
                if input.len() > FITS_IN_A_PIPE {
                    drop(scope.spawn(send))
                } else {
                    send()
                }
                child.wait_with_output()
            })
        });
        let output = output.map_err(|error| {
            Error::unavailable(format!("can't run git: {error}"))
                .hint("install git, or put it on PATH")
        })?;
        let says_no = may_say_no && output.status.code() == Some(1) && !output.stdout.is_empty();
        if output.status.success() || says_no {
            return Ok((output.stdout, !says_no));
        }
        let is_verb =
            |word: &&OsStr| !word.as_bytes().starts_with(b"-") && !word.as_bytes().contains(&b'=');
        let verb = command.get_args().find(is_verb).unwrap_or_default().display();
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

    /// Returns their ids. Many go into one pack, which is several times quicker than a file for each.
    pub fn write_blobs<'a>(&self, blobs: impl Iterator<Item = &'a [u8]>) -> Result<Vec<String>> {
        let mut stream = Vec::new();
        for bytes in blobs {
            stream.extend(format!("blob\nmark :1\ndata {}\n", bytes.len()).bytes());
            stream.extend_from_slice(bytes);
            stream.extend_from_slice(b"\nget-mark :1\n");
        }
        // Neighbours are different files, so a search for deltas would find nothing.
        let ids = self.word(["fast-import", "--quiet", "--depth=0"], &stream)?;
        Ok(ids.lines().map(str::to_owned).collect())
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
    pub fn tree(&self, commit: &str, path: &Path, recursive: bool) -> Vec<TreeEntry> {
        let args =
            ["ls-tree", "-z"].into_iter().chain(recursive.then_some("-r")).chain([commit, "--"]);
        entries(&self.run(args.map(OsStr::new).chain([path.as_os_str()])).unwrap_or_default(), 2)
    }

    /// Those that changed the file, newest first.
    pub fn last_commits(&self, path: &RepoPath) -> Vec<String> {
        let args = ["rev-list", "--max-count=8", "HEAD", "--"].map(PathBuf::from).into_iter();
        let listing = self.run(args.chain([path.to_path()])).unwrap_or_default();
        String::from_utf8_lossy(&listing).lines().map(str::to_owned).collect()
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

    /// Each old name by its new one.
    fn renames_between(&self, from: &str, to: &str) -> Result<HashMap<RepoPath, RepoPath>> {
        let words = ["diff-tree", "-r", "-z", "-M", "--name-status", "--diff-filter=R", from, to];
        let listing = self.run(words)?;
        let fields: Vec<_> = listing.split_str("\0").collect();
        let renames = fields.as_chunks().0.iter();
        Ok(renames.filter_map(|[_, old, new]| Some((path_of(new)?, path_of(old)?))).collect())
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
    let folder = git_dir(top);
    // These two are refs, and so are no files where refs are kept in a table.
    let is_in_table = |name: &str| {
        matches!(name, "CHERRY_PICK_HEAD" | "REVERT_HEAD")
            && folder.join("reftable").exists()
            && Git::new(top).resolve(name).is_some()
    };
    let is_there = |name: &str| folder.join(name).exists() || is_in_table(name);
    TRACES.into_iter().find(|(file, _)| is_there(file)).map(|(_, name)| name)
}

pub fn paths_in(listing: &[u8]) -> Vec<RepoPath> {
    listing.split_str("\0").filter(|path| !path.is_empty()).filter_map(path_of).collect()
}

/// Parses `MODE … OBJECT …\tPATH` records.
fn entries(listing: &[u8], object_field: usize) -> Vec<TreeEntry> {
    let parse = |record: &[u8]| {
        let (fields, path) = record.split_once_str("\t")?;
        let fields: Vec<_> = fields.to_str().ok()?.split(' ').collect();
        Some(TreeEntry {
            mode: (*fields.first()?).to_owned(),
            object: (*fields.get(object_field)?).to_owned(),
            path: path_of(path)?,
        })
    };
    listing.split_str("\0").filter_map(parse).collect()
}
