//! A file's two forms: its [`Content`] on disk, and git's [`Blob`]. Only git turns one into the other.

use std::collections::HashMap;
use std::path::PathBuf;

use bstr::ByteSlice;
use mflow_protocol::{RepoPath, Result};
use mflow_text::Content;

use super::reader::{Server, field};
use super::{Git, Reader, TreeEntry, listing};

const ATTRIBUTES: [&str; 6] = ["filter", "ident", "working-tree-encoding", "text", "eol", "crlf"];

/// A file as git stores it.
#[derive(Clone, Debug, PartialEq)]
pub struct Blob(pub(super) Content);

impl Blob {
    pub const ABSENT: Self = Self(Content::ABSENT);

    /// For comparing, merging and showing blobs. These bytes must never be written to a worktree.
    pub fn stored(&self) -> &Content {
        &self.0
    }

    /// The merge of three blobs is a blob.
    pub fn merge(
        [base, ours, theirs]: [&Self; 3],
        merge: impl FnOnce([&Content; 3]) -> Result<Option<Content>>,
    ) -> Result<Option<Self>> {
        Ok(merge([&base.0, &ours.0, &theirs.0])?.map(Self))
    }
}

/// What stands between a file and its blob.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conversion {
    None,
    /// If it `is_automatic`, a file that was committed with CRLF keeps them.
    LineEnds {
        is_automatic: bool,
    },
    Lfs,
    /// A program or an encoding, which may leave some of the file out of the blob.
    Filter,
}

impl Conversion {
    fn of<'a>(attribute: impl Fn(&str) -> Option<&'a [u8]>, settings: Settings) -> Self {
        let is_on = |name| attribute(name).is_some_and(|value| value != b"unset");
        match attribute("text").or(attribute("crlf")) {
            _ if attribute("filter") == Some(b"lfs") => Self::Lfs,
            _ if ATTRIBUTES[..3].iter().any(|name| is_on(name)) => Self::Filter,
            Some(b"unset") => Self::None,
            Some(text) => Self::LineEnds { is_automatic: text == b"auto" },
            None if is_on("eol") => Self::LineEnds { is_automatic: false },
            None if settings.converts_line_ends => Self::LineEnds { is_automatic: true },
            None => Self::None,
        }
    }

    pub fn is_of_line_ends(self) -> bool {
        matches!(self, Self::LineEnds { .. })
    }
}

#[derive(Clone, Copy)]
pub struct Settings {
    converts_line_ends: bool,
    pub trusts_modes: bool,
    pub is_sparse: bool,
}

impl Settings {
    fn read(git: &Git) -> Result<Self> {
        let listing = git.run(["config", "--list", "-z"])?;
        let is_on = |name: &str| {
            let value = |record: &[u8]| match record.strip_prefix(name.as_bytes())? {
                [] => Some(true),
                [b'\n', value @ ..] => Some(!matches!(
                    &*value.to_ascii_lowercase(),
                    b"false" | b"no" | b"off" | b"0" | b""
                )),
                _ => None,
            };
            listing.rsplit_str("\0").find_map(value)
        };
        Ok(Self {
            converts_line_ends: is_on("core.autocrlf").unwrap_or(false),
            trusts_modes: is_on("core.filemode").unwrap_or(true),
            is_sparse: is_on("core.sparsecheckout").unwrap_or(false),
        })
    }
}

/// What one commit has of one file.
#[derive(Clone)]
pub struct Committed {
    /// Absent where that is neither a file nor a link.
    pub entry: Option<TreeEntry>,
    /// As a checkout would write it. The file on disk may never have been so.
    pub content: Content,
    pub conversion: Conversion,
}

impl Committed {
    /// Names the blob and its mode.
    pub fn name(entry: Option<&TreeEntry>) -> Option<String> {
        entry.map(|entry| format!("{} {}", entry.mode, entry.object))
    }
}

impl Git {
    /// Those of `paths` that differ from their blobs, or may.
    pub fn conversions(&self, paths: &[RepoPath]) -> Result<HashMap<RepoPath, Conversion>> {
        let settings = Settings::read(self)?;
        let output = self.feed(["check-attr", "-z", "--all", "--stdin"], &listing(paths))?;
        let (fields, mut set) = (output.split_str("\0").collect::<Vec<_>>(), HashMap::new());
        set.extend(fields.as_chunks().0.iter().map(|[path, name, value]| ((*path, *name), *value)));
        let conversion = |path: &RepoPath| {
            let name = mflow_protocol::text::decode(path.as_str());
            let attribute = |wanted: &str| set.get(&(&*name, wanted.as_bytes())).copied();
            Some(Conversion::of(attribute, settings)).filter(|it| *it != Conversion::None)
        };
        Ok(paths.iter().filter_map(|path| Some((path.clone(), conversion(path)?))).collect())
    }
}

impl Reader {
    pub fn settings(&mut self) -> Result<Settings> {
        let settings = self.settings.map_or_else(|| Settings::read(&self.git), Ok)?;
        Ok(*self.settings.insert(settings))
    }

    pub fn conversion(&mut self, path: &RepoPath) -> Result<Conversion> {
        const REMEMBERED_PATHS: usize = 20_000;
        if let Some(known) = self.conversions.get(path) {
            return Ok(*known);
        } else if self.conversions.len() > REMEMBERED_PATHS {
            self.conversions.clear();
        }
        let words = [&["check-attr", "-z", "--stdin"][..], &ATTRIBUTES].concat();
        let fields =
            Server::ask(&mut self.attributes, (&self.git, &words), &listing([path]), |output| {
                (0..3 * ATTRIBUTES.len()).map(|_| field(output, 0)).collect::<Result<Vec<_>, _>>()
            })?;
        let attribute = |name: &str| {
            let record = fields.chunks(3).find(|record| record[1] == name.as_bytes())?;
            Some(&record[2][..]).filter(|value| *value != b"unspecified")
        };
        let conversion = Conversion::of(attribute, self.settings()?);
        self.conversions.insert(path.clone(), conversion);
        Ok(conversion)
    }

    /// The entry, if it is a file or a link. With no commit, there is none.
    pub fn file(&mut self, commit: Option<&str>, path: &RepoPath) -> Result<Option<TreeEntry>> {
        let entry = commit.map(|commit| self.entry(commit, path)).transpose()?.flatten();
        Ok(entry.filter(|entry| entry.is_file() || entry.is_link()))
    }

    pub fn blob(&mut self, entry: Option<&TreeEntry>) -> Result<Blob> {
        let Some(entry) = entry else { return Ok(Blob::ABSENT) };
        let content = self.blob_bytes(&entry.object)?.unwrap_or(Content::UNKNOWN);
        Ok(Blob(match content.bytes().filter(|_| entry.is_link()) {
            Some(target) => Content::link(target.to_vec()),
            None => content,
        }))
    }

    pub fn committed(&mut self, commit: Option<&str>, path: &RepoPath) -> Result<Committed> {
        let entry = self.file(commit, path)?;
        self.checked_out(entry, path)
    }

    pub fn checked_out(&mut self, entry: Option<TreeEntry>, path: &RepoPath) -> Result<Committed> {
        let conversion = self.conversion(path)?;
        let content = match entry.as_ref().filter(|entry| entry.is_file()) {
            Some(entry) if conversion != Conversion::None => self.filtered(entry)?,
            _ => self.blob(entry.as_ref())?.0,
        };
        Ok(Committed { entry, content, conversion })
    }

    /// What a checkout would make of `blob`, if git can make anything of it here.
    pub fn checkout_of(&mut self, path: &RepoPath, blob: &Blob) -> Result<Option<Content>> {
        let Some(bytes) = blob.0.bytes().filter(|_| blob.0.exists() && !blob.0.is_link()) else {
            return Ok(None);
        };
        let object = self.git.word(["hash-object", "-w", "--stdin"], bytes)?;
        let content =
            self.filtered(&TreeEntry { mode: "100644".into(), object, path: path.clone() })?;
        Ok(Some(content).filter(|content| *content != blob.0))
    }

    /// What a file held while git called it unchanged. Where only its line ends are converted, or
    /// LFS has it, its `size` tells whether that was the blob, its checkout or neither.
    pub fn as_it_was(&mut self, entry: &TreeEntry, size: Option<u64>) -> Result<Content> {
        let has_size = |content: &Content| content.bytes().map(|it| it.len() as u64) == size;
        let blob = self.blob(Some(entry))?.0;
        if size.is_none() || has_size(&blob) {
            return Ok(blob);
        }
        // An editor may have saved it with CRLF where a checkout gives LF.
        let is_converted = self.conversion(&entry.path)?.is_of_line_ends();
        let with_crlf = blob
            .text()
            .filter(|_| is_converted)
            .map(|text| Content::new(text.replace("\n", "\r\n")));
        if let Some(content) = with_crlf.filter(has_size) {
            return Ok(content);
        }
        Ok(Some(self.filtered(entry)?).filter(has_size).unwrap_or(Content::UNKNOWN))
    }

    /// Whether `git add` would find no change in the file, were it `content`.
    pub fn is_stored_as(&mut self, content: &Content, committed: &Committed) -> Result<bool> {
        let is_file =
            |entry: &&TreeEntry| entry.is_file() && content.exists() && !content.is_link();
        match (committed.entry.as_ref().filter(is_file), committed.conversion) {
            _ if *content == committed.content => Ok(true),
            (None, _) | (_, Conversion::None) => Ok(false),
            (_, Conversion::LineEnds { .. }) => {
                Ok(content.with_lf() == committed.content.with_lf())
            }
            (Some(entry), _) => Ok(content.bytes().is_some()
                && self.store(&entry.path, content, false)? == entry.object),
        }
    }

    fn store(&mut self, path: &RepoPath, content: &Content, writes: bool) -> Result<String> {
        let key = (path.clone(), content.version());
        if let Some(object) = self.stored.get(&key).filter(|_| !writes) {
            return Ok(object.clone());
        }
        let words = ["hash-object"].into_iter().chain(writes.then_some("-w"));
        let words = words.chain(["--stdin", "--path"]).map(PathBuf::from).chain([path.to_path()]);
        let object = self.git.word(words, content.bytes().unwrap_or_default())?;
        self.stored.insert(key, object.clone());
        Ok(object)
    }

    /// What `git add` would make of `content`, in place of `old`. A version without bytes stays so.
    pub fn to_blob(&mut self, path: &RepoPath, content: &Content, old: &Blob) -> Result<Blob> {
        let has_crlf = |it: &Content| it.text().is_some_and(|text| text.contains_str("\r\n"));
        let is_same = !content.exists()
            || content.is_link()
            || content.bytes().is_none()
            || match self.conversion(path)? {
                Conversion::None => true,
                // Unlike `git add`, `git hash-object` doesn't look at what is there already.
                Conversion::LineEnds { is_automatic } => {
                    content.bytes().is_some_and(|bytes| !bytes.contains(&b'\r'))
                        || (is_automatic && has_crlf(&old.0))
                }
                Conversion::Lfs | Conversion::Filter => false,
            };
        if is_same {
            return Ok(Blob(content.clone()));
        }
        let object = self.store(path, content, true)?;
        Ok(Blob(self.object(&object)?.map_or(Content::UNKNOWN, |it| it.1)))
    }
}
