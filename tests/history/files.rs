//! A worktree's files as values.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum File {
    Text { text: String, is_executable: bool },
    Link(String),
}

pub type Files = BTreeMap<String, File>;

/// All that the tests work on is in this folder.
pub const FOLDER: &str = "w";

impl File {
    pub fn text(&self) -> &str {
        let (Self::Text { text, .. } | Self::Link(text)) = self;
        text
    }

    pub fn mode(&self) -> &'static str {
        match self {
            Self::Text { is_executable: true, .. } => "100755",
            Self::Text { .. } => "100644",
            Self::Link(_) => "120000",
        }
    }

    pub fn map(&self, change: impl Fn(&str) -> String) -> Self {
        match *self {
            Self::Text { ref text, is_executable } => {
                Self::Text { text: change(text), is_executable }
            }
            Self::Link(_) => self.clone(),
        }
    }
}

pub fn map(files: &Files, change: impl Fn(&str) -> String) -> Files {
    files.iter().map(|(path, file)| (path.clone(), file.map(&change))).collect()
}

pub fn read(top: &Path) -> Files {
    let file = |entry: fs::DirEntry| {
        let file = match entry.path().read_link() {
            Ok(target) => File::Link(target.to_str().unwrap().into()),
            Err(_) => File::Text {
                text: fs::read_to_string(entry.path()).unwrap(),
                is_executable: entry.metadata().unwrap().permissions().mode() & 0o100 != 0,
            },
        };
        (format!("{FOLDER}/{}", entry.file_name().to_str().unwrap()), file)
    };
    top.join(FOLDER).read_dir().into_iter().flatten().flatten().map(file).collect()
}

pub fn write(top: &Path, files: &Files) {
    let _ = fs::remove_dir_all(top.join(FOLDER));
    fs::create_dir_all(top.join(FOLDER)).unwrap();
    for (path, file) in files {
        let path = top.join(path);
        match file {
            File::Link(target) => std::os::unix::fs::symlink(target, path).unwrap(),
            File::Text { text, is_executable } => {
                fs::write(&path, text).unwrap();
                let mode = if *is_executable { 0o755 } else { 0o644 };
                fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
            }
        }
    }
}

/// How often each line is there, in any file and whatever its layout.
pub fn lines(files: &Files) -> BTreeMap<String, i64> {
    let mut counts = BTreeMap::new();
    for line in files.values().flat_map(|file| file.text().lines()) {
        *counts.entry(line.replace(' ', "")).or_default() += 1;
    }
    counts
}
