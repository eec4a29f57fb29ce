//! The ways in which a repository can make a file differ from its blob, or hide its refs.

use mflow_testkit::Scratch;

use crate::MFLOW;
use crate::files::{self, FOLDER, File, Files};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setup {
    Plain,
    AutoCrlf,
    TextAuto,
    Lfs,
    Filter,
    Sparse,
    Reftable,
}

impl Setup {
    pub fn on_disk(self, text: &str) -> String {
        match self {
            Self::AutoCrlf | Self::TextAuto => text.replace('\n', "\r\n"),
            _ => text.to_owned(),
        }
    }

    /// It was like this before mflow first ran in it.
    pub fn repository(self, start: &Files) -> Scratch {
        let repo = Scratch::folder(MFLOW, "repo");
        files::write(&repo.top, &files::map(start, |text| self.on_disk(text)));
        repo.write("far/away.txt", "untouched\n");
        let script = match self {
            Self::Plain | Self::Sparse => "git init -q",
            Self::AutoCrlf => "git init -q && git config core.autocrlf true",
            Self::TextAuto => "git init -q && echo '* text=auto' >.gitattributes",
            Self::Lfs => {
                repo.link_host_program("git-lfs");
                "git init -q && git lfs install --local && git lfs track '*.js'"
            }
            Self::Filter => {
                "git init -q && echo '*.js filter=turn' >.gitattributes &&
                for way in clean smudge; do git config filter.turn.$way 'tr a-z n-za-m'; done"
            }
            Self::Reftable => "git init -q --ref-format=reftable",
        };
        repo.sh(&format!("{script} && git add -A && git commit -qm start")).ok();
        if self == Self::Sparse {
            repo.sh(&format!("git sparse-checkout set --sparse-index {FOLDER} && test ! -e far"))
                .ok();
        }
        repo.activated()
    }

    /// What a checkout of HEAD would give, with plain line ends.
    pub fn committed(self, repo: &Scratch) -> Files {
        let mut all = Files::new();
        let listing = repo.sh("git ls-tree -r HEAD").ok().stdout;
        assert!(listing.contains("far/away.txt"), "a commit dropped a file that nobody touched");
        for line in listing.lines().filter(|line| line.contains(&format!("\t{FOLDER}/"))) {
            let [mode, _, blob, path] = line.split_whitespace().collect::<Vec<_>>()[..] else {
                panic!()
            };
            if mode == "120000" {
                all.insert(
                    path.into(),
                    File::Link(repo.sh(&format!("git cat-file blob {blob}")).ok().stdout),
                );
                continue;
            }
            let text = repo
                .sh(&format!("git cat-file --filters HEAD:{path}"))
                .ok()
                .stdout
                .replace('\r', "");
            repo.write(repo.outside("file"), self.on_disk(&text));
            let expected = repo.sh(&format!("git hash-object --path {path} ../file")).ok().stdout;
            assert_eq!(expected.trim(), blob, "{path} is not stored as `git add` would store it");
            all.insert(path.into(), File::Text { text, is_executable: mode == "100755" });
        }
        all
    }
}
