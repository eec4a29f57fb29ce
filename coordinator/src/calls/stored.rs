//! Open calls and their commands as the store keeps them.

use mflow_platform::os::Process;
use mflow_platform::stored;
use mflow_protocol::{
    AgentId, ChangeId, Condition, Dialect, GitUse, Hunk, HunkLine, Import, Intent, LeaseId, Lines,
    Place, Replacement, RepoPath, Root, Shape, Sweep, SweepEffect, Timestamp, Way, Writing,
};

use super::{CallFile, CallKey, Command, GitState, Landing, OpenCall, Phase};
use crate::store::{File, Known, Records};

stored! {
    Records;

    struct CallKey { agent: AgentId, id: String }
    struct OpenCall {
        tool: String,
        tree: u32,
        began: Timestamp,
        checked_at: ChangeId,
        lease: Option<LeaseId>,
        files: Vec<CallFile>,
        is_shell: bool,
        announces: Vec<Vec<String>>,
        delegates: bool,
        refused: bool,
        git: GitState,
    }
    struct GitState { trees: Vec<u32>, stash_before: Option<String> }
    struct CallFile {
        file: File,
        intent: Intent,
        checked: Known,
        expected: Option<Known>,
        landing: Landing,
    }
    enum Landing { NotSeen, Seen(ChangeId) }
    enum Intent {
        Read(Lines),
        Replace(Option<String>),
        Edit(Vec<Replacement>),
        Patch(Vec<Hunk>),
        Amend,
        Delete,
        MoveAway,
    }
    struct Replacement { old: String, new: String, all: bool }
    struct Hunk {
        after: Vec<String>,
        at: Option<usize>,
        at_end: bool,
        final_newline: Option<bool>,
        lines: Vec<HunkLine>,
    }
    enum HunkLine { Keep(String), Remove(String), Add(String) }

    struct Command {
        tool: String,
        began: Timestamp,
        trees: Vec<u32>,
        is_opaque: bool,
        checks_out: bool,
        cleans: bool,
        writes: Vec<Writing<File>>,
        #[serde(default)]
        importing: Vec<GitUse>,
        guesses: Vec<(File, ChangeId)>,
        #[serde(default)]
        condition: Condition,
        phase: Phase,
        #[serde(default)]
        ran_from: Timestamp,
    }
    #[derive(Default)]
    enum Condition { #[default] Always, Success, Unknown }
    enum Phase { Running, Background(Vec<Process>), Over }
    struct Writing<File> { place: File, endings: Vec<String>, way: Way<File> }
    enum Way<File> {
        Sets(String),
        Appends(String),
        Outputs { appends: bool, streams: bool },
        Edits { script: String, dialect: Dialect },
        Patches(Vec<Hunk>),
        Copies(File),
        Removes,
        Touches,
        Links(String),
        ChangesMode,
        Formats { fixes_imports: bool },
        Requires(Vec<String>),
        Locks,
        Unknown,
    }
    enum Dialect { Basic, Extended, Perl }
    struct GitUse {
        root: Root,
        name: String,
        sweep: Option<Sweep>,
        runs_hooks: bool,
        makes_stash: bool,
        takes_stash: Option<String>,
        #[serde(default)]
        imports: Vec<Import>,
    }
    enum Import { Files(String), Difference { from: String, to: String }, Branch(String) }
    struct Sweep {
        effect: SweepEffect,
        places: Vec<Place>,
        except: Vec<Place>,
        tracked: bool,
        untracked: bool,
        staged: bool,
    }
    enum SweepEffect { Discard, Hide, Commit }
    struct Place { root: Root, path: RepoPath, shape: Shape }
    enum Shape { File, Folder, Glob }
}
