//! Agents edit while plain git stashes, pulls, switches, commits and resets around them. Every line
//! names its author, so the test knows what a commit or an undo of one agent must take.

use std::collections::BTreeSet;

use mflow_testkit::{Run, Scratch, seeds};
use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::{MFLOW, insist, news, numbers};

const TURNS: usize = 40;
const FILES: usize = 3;
const AGENTS: [&str; 2] = ["ann", "bob"];
const PERSON: &str = "person";
/// A line goes into a slot of its own, far from the others, so git never has a conflict.
const SLOTS: usize = TURNS;

struct World {
    repo: Scratch,
    rng: ChaCha8Rng,
    turn: usize,
    last_change: u64,
    /// On top of upstream's, so that they can be amended and reset.
    local_commits: usize,
    /// Lines are then written with too many spaces, which a formatter takes out now and then.
    has_formatter: bool,
    trace: Vec<String>,
}

impl World {
    fn new(seed: u64, has_formatter: bool) -> Self {
        let text = |file| -> String {
            let slot = |at| {
                format!("// file {file}, before {at}\nslot {at};\n// file {file}, after {at}\n\n")
            };
            (0..SLOTS).map(slot).collect()
        };
        let files: Vec<_> = (0..FILES).map(|file| (format!("f{file}.js"), text(file))).collect();
        let files: Vec<_> = files.iter().map(|(path, text)| (&**path, &**text)).collect();
        let repo = Scratch::repository(MFLOW, &files);
        repo.sh("git clone -q . ../upstream && git remote add origin ../upstream &&
            git fetch -q && git branch -q -u origin/main")
            .ok();
        let (rng, trace) = (ChaCha8Rng::seed_from_u64(seed), vec![format!("seed {seed}")]);
        Self {
            repo: repo.activated(),
            rng,
            turn: 0,
            last_change: 0,
            local_commits: 0,
            has_formatter,
            trace,
        }
    }

    fn any_file(&mut self, folder: &str) -> String {
        let listing = self.repo.sh(&format!("git -C {folder} ls-files")).ok().stdout;
        (*listing.lines().collect::<Vec<_>>().choose(&mut self.rng).unwrap()).to_owned()
    }

    /// The written lines, on disk or in a commit.
    fn marks(&self, commit: &str) -> BTreeSet<String> {
        let found = self.repo.sh(&format!("git grep -h '^mark' {commit} || true")).ok().stdout;
        let marks: BTreeSet<_> = found.lines().map(|line| line.replace("  ", " ")).collect();
        assert_eq!(marks.len(), found.lines().count(), "a line is there twice:\n{found}");
        marks
    }

    fn edit(&mut self) {
        let (file, slot) = (self.any_file("."), format!("slot {};", self.turn));
        let author = *[AGENTS[0], AGENTS[1], PERSON].choose(&mut self.rng).unwrap();
        let space = if self.has_formatter { "  " } else { " " };
        let line = format!("mark {}{space}by {author}", self.turn);
        self.trace.push(format!("{line} in {file}"));
        if author == PERSON {
            self.repo.write(&file, self.repo.read(&file).replace(&slot, &line));
            news(&self.repo, &mut self.last_change);
        } else {
            let agent = self.repo.agent(author);
            agent.read(&file);
            insist(|| agent.editing(&file, &slot, &line));
        }
    }

    fn format(&mut self) {
        self.trace.push("the person formats".into());
        self.repo.sh("git grep -l '  ' | xargs -r sed -i 's/  / /'").ok();
        news(&self.repo, &mut self.last_change);
    }

    /// Upstream edits a file, renames it, or both.
    fn advance_upstream(&mut self) {
        let (file, turn) = (self.any_file("../upstream"), self.turn);
        let edit = format!("sed -i 's/^slot {turn};/mark {turn} by upstream/' {file}");
        let rename = format!("git mv {file} n{turn}.js");
        let script = [edit.clone(), rename.clone(), format!("{edit} && {rename}")];
        let script = script.choose(&mut self.rng).unwrap();
        self.trace.push(format!("upstream: {script}"));
        self.repo.sh(&format!("cd ../upstream && {script} && git commit -qam upstream")).ok();
    }

    fn errand(&mut self) -> Vec<String> {
        let (file, turn) = (self.any_file("."), self.turn);
        let is_dirty = self.repo.sh("git diff --quiet HEAD").status != 0;
        let with_stash = |commands: &[&str]| {
            let (stash, pop) =
                if is_dirty { ("git stash", "git stash pop") } else { ("true", "true") };
            [&[stash], commands, &[pop]].concat().into_iter().map(String::from).collect()
        };
        match self.rng.random_range(0..12) {
            0 | 1 => {
                self.advance_upstream();
                vec!["git pull --rebase --autostash".into()]
            }
            2 | 3 => {
                self.advance_upstream();
                with_stash(&["git pull --rebase"])
            }
            4 => with_stash(&["git switch --detach origin/main", "git switch -"]),
            5 => vec![format!("git switch -c b{turn}"), "git branch -u origin/main".into()],
            6 => vec![format!("git checkout HEAD -- {file}")],
            7 | 8 if self.local_commits > 0 => {
                self.local_commits -= 1;
                let way = ["--soft", "--mixed", "--hard"].choose(&mut self.rng).unwrap();
                vec![format!("git reset {way} HEAD~")]
            }
            9 if self.local_commits > 0 => {
                vec![format!("git commit --amend --allow-empty -m more {file}")]
            }
            _ => {
                self.local_commits += 1;
                vec![format!("git commit --allow-empty -m some {file}")]
            }
        }
    }

    /// In one command or several, which a person or an agent runs.
    fn run_git(&mut self) {
        let mut commands = self.errand();
        if self.rng.random() {
            commands = vec![commands.join(" && ")];
        }
        let runner = AGENTS.choose(&mut self.rng).filter(|_| self.rng.random_bool(0.4));
        for command in commands {
            self.trace.push(format!("{runner:?}: {command}"));
            let answer = runner.map(|name| self.repo.agent(name).running(&command).make());
            // The guard keeps an agent from taking others' work along, so it asks the person.
            if answer.is_none_or(|answer| answer.refusal.is_some()) {
                self.repo.sh(&command).ok();
            }
            let changes = numbers(&news(&self.repo, &mut self.last_change));
            self.trace.push(format!("  up to {changes}"));
        }
    }

    fn mflow(&mut self, words: &str) -> Run {
        let run = self.repo.mflow(words);
        self.trace.push(format!("mflow {words}: {} {}{}", run.status, run.stdout, run.stderr));
        run
    }

    fn commit_or_undo(&mut self) {
        let (name, disk, head) =
            (*AGENTS.choose(&mut self.rng).unwrap(), self.marks(""), self.marks("HEAD"));
        let own: BTreeSet<_> =
            disk.difference(&head).filter(|it| it.ends_with(name)).cloned().collect();
        let (run, expected) = if self.rng.random_bool(0.7) {
            let run = self.mflow(&format!("commit -m work --agent claude:{name}"));
            self.local_commits += usize::from(run.status == 0);
            (run, (disk.clone(), &head | &own))
        } else {
            (self.mflow(&format!("undo --agent claude:{name}")), (&disk - &own, head.clone()))
        };
        // Work that a reset has uncommitted, and that git then renames, may be asked about.
        let has_run = |words| self.trace.iter().any(|line| line.contains(words));
        if run.stderr.contains("--unsure") && has_run("git reset") && has_run("git mv") {
            return assert_eq!((self.marks(""), self.marks("HEAD")), (disk, head));
        }
        let wrong = (&self.marks("") ^ &expected.0, &self.marks("HEAD") ^ &expected.1);
        assert_eq!(wrong, Default::default(), "these lines are wrong on disk, and in HEAD");
        assert!(run.status == 0 || own.is_empty());
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}\n{}", self.trace.join("\n"), self.repo.mflow("log").stdout);
        }
    }
}

fn check(has_formatter: bool) {
    for seed in seeds(3) {
        let mut world = World::new(seed, has_formatter);
        for turn in 0..TURNS {
            world.turn = turn;
            if has_formatter && world.rng.random_bool(0.2) {
                world.format();
            }
            match world.rng.random_range(0..10) {
                0..5 => world.edit(),
                5..9 => world.run_git(),
                _ => world.commit_or_undo(),
            }
        }
        world.commit_or_undo();
    }
}

#[test]
fn an_agents_uncommitted_lines_stay_its_own_whatever_git_does_around_them() {
    check(false);
}

#[test]
fn they_do_so_with_a_formatter_too() {
    check(true);
}
