//! Reads git's objects through processes that stay, since a checkout can change thousands of files.

use std::collections::{HashMap, HashSet};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Stdio};

use bstr::ByteSlice;
use mflow_protocol::{Code, Error, RepoPath, Result, limits, text};
use mflow_text::Content;

use super::forms::{Conversion, Settings};
use super::{Git, Listed, TreeEntry};

/// A git command that answers one request after another.
pub(super) struct Server {
    child: Child,
    output: BufReader<ChildStdout>,
    _listed: Option<Listed>,
}

impl Server {
    /// Starts it if need be. After a failure, the next request starts another.
    pub(super) fn ask<T>(
        slot: &mut Option<Self>,
        (git, words): (&Git, &[&str]),
        request: &[u8],
        read: impl FnOnce(&mut BufReader<ChildStdout>) -> io::Result<T>,
    ) -> Result<T> {
        let exchange = || {
            let mut server = slot.take().map_or_else(|| Self::start(git, words), Ok)?;
            server.child.stdin.as_mut().expect("it is piped").write_all(request)?;
            let answer = read(&mut server.output)?;
            *slot = Some(server);
            Ok(answer)
        };
        exchange().map_err(|error: io::Error| {
            Error::new(Code::Incomplete, format!("git can't read this repository: {error}"))
                .hint("put right what `git status` reports, then try again")
        })
    }

    fn start(git: &Git, words: &[&str]) -> io::Result<Self> {
        let mut command = git.command();
        command.args(words).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let (mut child, _listed) = git.spawn(command.env("GIT_FLUSH", "1"))?;
        let output = BufReader::new(child.stdout.take().expect("it is piped"));
        Ok(Self { child, output, _listed })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // It only reads, so there is nothing to let it finish.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The text up to `end`, without it.
pub(super) fn field(output: &mut impl BufRead, end: u8) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    output.read_until(end, &mut bytes)?;
    bytes.pop_if(|last| *last == end).ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(bytes)
}

const OBJECTS: [&str; 2] = ["cat-file", "--batch"];
const REMEMBERED_BYTES: usize = 8 << 20;

fn read_object(output: &mut BufReader<ChildStdout>) -> io::Result<Option<(String, Content)>> {
    let header = field(output, b'\n')?;
    let header = header.to_str_lossy();
    let [id, _, size] = header.split(' ').collect::<Vec<_>>()[..] else { return Ok(None) };
    let size: usize = size.parse().map_err(io::Error::other)?;
    let mut body = output.take(size as u64);
    let content = if size > limits::KEPT_FILE_BYTES {
        Content::opaque(blake3::Hasher::new().update_reader(body)?.finalize())
    } else {
        let mut bytes = vec![0; size];
        body.read_exact(&mut bytes).map(|()| Content::new(bytes))?
    };
    field(output, b'\n').map(|_| Some((id.to_owned(), content)))
}

/// Each name's mode and object.
type Folder = HashMap<Vec<u8>, (String, String)>;

pub struct Reader {
    pub git: Git,
    objects: Option<Server>,
    checkouts: Option<Server>,
    pub(super) attributes: Option<Server>,
    pub(super) settings: Option<Settings>,
    /// The object that git makes of each version that it has been asked about.
    pub(super) stored: HashMap<(RepoPath, mflow_protocol::Version), String>,
    /// The running `check-attr` would give the same answers again.
    pub(super) conversions: HashMap<RepoPath, Conversion>,
    /// By their ids, with the bytes that they take.
    blobs: (HashMap<String, Content>, usize),
    /// By the id of a tree or a commit.
    folders: HashMap<String, Folder>,
    left_out: Option<HashSet<RepoPath>>,
    /// Between two commits, each renamed file's old name by its new one.
    renames: HashMap<[String; 2], HashMap<RepoPath, RepoPath>>,
}

impl Reader {
    pub fn new(git: Git) -> Self {
        Self {
            git,
            objects: None,
            checkouts: None,
            attributes: None,
            settings: None,
            stored: HashMap::new(),
            conversions: HashMap::new(),
            blobs: Default::default(),
            folders: HashMap::new(),
            left_out: None,
            renames: HashMap::new(),
        }
    }

    /// The id and bytes of the object that `name` stands for.
    pub(super) fn object(&mut self, name: &str) -> Result<Option<(String, Content)>> {
        let request = format!("{name}\n");
        Server::ask(&mut self.objects, (&self.git, &OBJECTS), request.as_bytes(), read_object)
    }

    /// A partial clone may lack it.
    pub(super) fn blob_bytes(&mut self, id: &str) -> Result<Option<Content>> {
        if let Some(content) = self.blobs.0.get(id) {
            return Ok(Some(content.clone()));
        }
        let Some((id, content)) = self.object(id)? else { return Ok(None) };
        if self.blobs.1 > REMEMBERED_BYTES {
            self.blobs = Default::default();
        }
        self.remember(id, content.clone());
        Ok(Some(content))
    }

    fn remember(&mut self, id: String, content: Content) {
        self.blobs.1 += id.len() + content.bytes().map_or(0, <[u8]>::len);
        self.blobs.0.insert(id, content);
    }

    /// Saves a round trip to git for each of many files that are about to be looked at.
    pub fn read_ahead(&mut self, commit: Option<&str>, paths: &[RepoPath]) -> Result<()> {
        /// Their ids fit in a pipe, so git needn't answer before it has them all.
        const AT_ONCE: usize = 32;
        if paths.len() < AT_ONCE {
            return Ok(());
        }
        let converted = self.git.conversions(paths)?;
        self.conversions
            .extend(paths.iter().map(|path| (path.clone(), Conversion::None)).chain(converted));
        let mut ids = Vec::new();
        for path in paths {
            ids.extend(self.file(commit, path)?.map(|entry| entry.object + "\n"));
        }
        for ids in ids.chunks(AT_ONCE) {
            if self.blobs.1 > REMEMBERED_BYTES / 2 {
                break;
            }
            let read = |output: &mut _| -> io::Result<Vec<_>> {
                let is_small = |(_, it): &(_, Content)| {
                    it.bytes().is_some_and(|it| it.len() < limits::QUICK_BYTES)
                };
                ids.iter().map(|_| Ok(read_object(output)?.filter(is_small))).collect()
            };
            let blobs = Server::ask(
                &mut self.objects,
                (&self.git, &OBJECTS),
                ids.concat().as_bytes(),
                read,
            )?;
            for (id, content) in blobs.into_iter().flatten() {
                self.remember(id, content);
            }
        }
        Ok(())
    }

    pub fn resolve(&mut self, name: &str) -> Result<Option<String>> {
        Ok(self.object(name)?.map(|(id, _)| id))
    }

    /// What a commit or a tree has at `path`. `None` also if there is no such commit.
    pub fn entry(&mut self, commit: &str, path: &RepoPath) -> Result<Option<TreeEntry>> {
        const REMEMBERED_FOLDERS: usize = 4096;
        let is_id = commit.len() >= 40 && commit.bytes().all(|byte| byte.is_ascii_hexdigit());
        let id = if is_id { Some(commit.to_owned()) } else { self.resolve(commit)? };
        let Some(object) = id else { return Ok(None) };
        if self.folders.len() > REMEMBERED_FOLDERS {
            self.folders.clear();
        }
        let mut entry = TreeEntry { mode: "40000".into(), object, path: path.clone() };
        for name in text::decode(path.as_str()).split_str("/") {
            if !entry.is_folder() {
                return Ok(None);
            }
            match self.folder(&entry.object)?.get(name) {
                Some(found) => (entry.mode, entry.object) = found.clone(),
                None => return Ok(None),
            }
        }
        Ok(Some(entry))
    }

    fn folder(&mut self, id: &str) -> Result<&Folder> {
        if !self.folders.contains_key(id) {
            let tree = self.object(&format!("{id}^{{tree}}"))?.map_or(Content::ABSENT, |it| it.1);
            let (mut rest, mut folder) = (tree.bytes().unwrap_or_default(), Folder::new());
            while let Some((head, tail)) = rest.split_once_str("\0")
                && let Some((mode, name)) = head.split_once_str(" ")
                && let Some((object, tail)) = tail.split_at_checked(id.len() / 2)
            {
                let object = data_encoding::HEXLOWER.encode(object);
                folder.insert(name.to_vec(), (mode.to_str_lossy().into_owned(), object));
                rest = tail;
            }
            self.folders.insert(id.to_owned(), folder);
        }
        Ok(&self.folders[id])
    }

    /// A file as git's filters and line-end conversion would write it now.
    pub(super) fn filtered(&mut self, entry: &TreeEntry) -> Result<Content> {
        // Git LFS may use what it has here, and must not download the rest.
        const WORDS: [&str; 7] = [
            "-c",
            "lfs.url=file:///dev/null",
            "-c",
            "lfs.skipDownloadErrors=true",
            "cat-file",
            "--batch",
            "--filters",
        ];
        // Git announces the size before filtering. Its answer to a name that no object has ends the file.
        let mark = format!("end-{:x}", rand::random::<u128>());
        // The path only selects attributes, and mustn't end the request early.
        let path = entry.path.as_str().replace(['\n', '\r'], "_");
        let request = text::decode(&format!("{} {path}\n{mark} x\n", entry.object)).into_owned();
        let read = |output: &mut BufReader<ChildStdout>| {
            let (header, end) = (field(output, b'\n')?, format!("\n{mark} missing\n"));
            if header.ends_with(b" missing") {
                return field(output, b'\n').map(|_| Content::UNKNOWN);
            }
            let (mut bytes, mut hasher, mut is_large) = (Vec::new(), blake3::Hasher::new(), false);
            while !bytes.ends_with(end.as_bytes()) {
                let chunk = Some(output.fill_buf()?).filter(|chunk| !chunk.is_empty());
                let chunk = chunk.ok_or(io::ErrorKind::UnexpectedEof)?;
                bytes.extend_from_slice(chunk);
                let length = chunk.len();
                output.consume(length);
                if bytes.len() > limits::KEPT_FILE_BYTES + end.len() {
                    hasher.update(bytes.drain(..bytes.len() - end.len()).as_slice());
                    is_large = true;
                }
            }
            bytes.truncate(bytes.len() - end.len());
            let hash = hasher.update(&bytes).finalize();
            Ok(if is_large { Content::opaque(hash) } else { Content::hashed(hash, bytes) })
        };
        Server::ask(&mut self.checkouts, (&self.git, &WORDS), &request, read)
    }

    /// Whether a sparse checkout leaves the file out.
    pub fn is_left_out(&mut self, path: &RepoPath) -> Result<bool> {
        if self.left_out.is_none() {
            let index = if self.settings()?.is_sparse { self.git.tracked()? } else { Vec::new() };
            let skipped = index.into_iter().filter(|(_, marks)| marks.skips_worktree);
            self.left_out = Some(skipped.map(|(path, _)| path).collect());
        }
        Ok(self.left_out.as_ref().is_some_and(|paths| paths.contains(path)))
    }

    /// The name that a file of `commit` has in the `earlier` ones, which are newest first.
    pub fn earlier_name(
        &mut self,
        commit: &str,
        earlier: &[&str],
        path: &RepoPath,
    ) -> Result<Option<RepoPath>> {
        const REMEMBERED_PAIRS: usize = 16;
        if self.renames.len() > REMEMBERED_PAIRS {
            self.renames.clear();
        }
        let mut lacking = Vec::new();
        for other in earlier {
            lacking.extend(self.file(Some(other), path)?.is_none().then_some(*other));
        }
        // Finding renames is costly. The oldest is for a file that was renamed twice.
        for other in lacking.first().into_iter().chain(lacking.last()) {
            let pair = [(*other).to_owned(), commit.to_owned()];
            if !self.renames.contains_key(&pair) {
                self.renames.insert(pair.clone(), self.git.renames_between(other, commit)?);
            }
            if let Some(name) = self.renames[&pair].get(path) {
                return Ok(Some(name.clone()));
            }
        }
        Ok(None)
    }

    /// Whether any commit that only one of the two has changes the file.
    pub fn is_changed_between(&self, from: &str, to: &str, path: &RepoPath) -> Result<bool> {
        let words =
            ["rev-list", "-1", &format!("{from}...{to}"), "--"].map(std::path::PathBuf::from);
        Ok(!self.git.run(words.into_iter().chain([path.to_path()]))?.is_empty())
    }
}
