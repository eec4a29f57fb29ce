//! A real history, made again by agents, gives the same commits.
//!
//! `MFLOW_HISTORY` names the repository, and `MFLOW_COMMITS` how many of its last commits to take.

use mflow_testkit::{Agent, Scratch};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::oracle::Oracle;
use crate::{MFLOW, insist, news, numbers};

struct Replay {
    repo: Scratch,
    oracle: Oracle,
    last_change: u64,
    tally: Tally,
    trace: Vec<String>,
}

#[derive(Debug, Default)]
struct Tally {
    commits: usize,
    /// Of those, ahead of earlier work.
    out_of_order: usize,
    undos: usize,
    /// Git has a conflict too.
    refused: usize,
    /// Git has a conflict, and mflow doesn't.
    beyond_git: usize,
    /// `git add --all` wouldn't make them, as with a file that was added by force.
    made_by_hand: usize,
}

fn word(repo: &Scratch, script: &str) -> String {
    repo.sh(script).ok().stdout.trim().to_owned()
}

fn quote(path: &str) -> String {
    format!("'{}'", path.replace('\'', r"'\''"))
}

impl Replay {
    /// The tree that `git add --all` would make.
    fn on_disk(&self) -> String {
        word(
            &self.repo,
            "cp -p .git/index ../index && export GIT_INDEX_FILE=$PWD/../index && git add -A 2>/dev/null && git write-tree",
        )
    }

    fn tree(&self, commit: &str) -> String {
        word(&self.repo, &format!("git rev-parse {commit}^{{tree}}"))
    }

    /// The tree that git gets by doing that with the step from `commit`'s first parent.
    fn gits(&self, verb: &str, commit: &str, tree: &str) -> Option<String> {
        let script = format!(
            "git reset -q --hard $(git commit-tree -m onto {tree}) && git commit-tree -m step -p {commit}^ {commit}^{{tree}}"
        );
        let step = word(&self.oracle.0, &script);
        self.oracle.run(verb, &[&step]).then(|| word(&self.oracle.0, "git write-tree"))
    }

    fn write(&self, agent: &Agent, commit: &str, path: &str, mode: &str) {
        let (repo, name) = (&self.repo, quote(path));
        repo.sh(&format!("git cat-file --filters {commit}:{name} >../next")).ok();
        let bytes = std::fs::read(repo.outside("next")).unwrap();
        let folder = quote(path.rsplit_once('/').map_or(".", |(folder, _)| folder));
        match String::from_utf8(bytes) {
            Ok(target) if mode == "120000" => insist(|| {
                agent.running(&format!("mkdir -p {folder} && ln -sfn {} {name}", quote(&target)))
            }),
            Ok(text) if !text.contains('\0') => insist(|| agent.writing(path, &text)),
            _ => insist(|| agent.running(&format!("mkdir -p {folder} && cp ../next {name}"))),
        };
        let is_executable = repo.sh(&format!("test -x {name}")).status == 0;
        if mode != "120000" && is_executable != (mode == "100755") {
            insist(|| {
                agent.running(&format!("chmod {}x {name}", if is_executable { '-' } else { '+' }))
            });
        }
    }

    /// Has an agent of its own make the commit's changes, and returns their numbers.
    fn work(&mut self, commit: &str) -> String {
        let (repo, agent) = (&self.repo, self.repo.agent(commit));
        let listing = word(repo, &format!("git diff-tree -r -z -M {commit}^ {commit}"));
        let (mut fields, mut writes) = (listing.split('\0'), Vec::new());
        while let Some((facts, mut path)) = fields.next().zip(fields.next()) {
            let [old_mode, mode, _, _, status] = facts.split(' ').collect::<Vec<_>>()[..] else {
                panic!()
            };
            if facts.contains("160000 ") {
                continue;
            } else if repo.top.join(path).is_file() {
                agent.read(path);
            }
            if status.starts_with('R') {
                let from = std::mem::replace(&mut path, fields.next().unwrap());
                let folder = quote(path.rsplit_once('/').map_or(".", |(folder, _)| folder));
                insist(|| {
                    agent.running(&format!(
                        "mkdir -p {folder} && mv {} {}",
                        quote(from),
                        quote(path)
                    ))
                });
                agent.read(path);
            } else if status == "D" || status == "T" {
                insist(|| agent.running(&format!("rm {}", quote(path))));
            }
            writes.extend(
                (status != "D" && (status != "R100" || old_mode[1..] != *mode))
                    .then_some((path, mode)),
            );
        }
        repo.sh(
            "find . -path ./.git -prune -o -type d -empty -print0 | xargs -0r rmdir -p 2>/dev/null",
        );
        writes.into_iter().for_each(|(path, mode)| self.write(&agent, commit, path, mode));
        agent.event("Stop");
        numbers(&news(repo, &mut self.last_change))
    }

    fn judge(&mut self, what: &str, status: i32, [old, new]: [&str; 2], gits: Option<String>) {
        self.trace.push(format!("{what}; git has {gits:?}"));
        match gits {
            Some(tree) if tree == old => assert_eq!(new, old, "{what}"),
            Some(tree) => assert_eq!((status, new), (0, &*tree), "{what}"),
            None if status == 0 => self.tally.beyond_git += 1,
            None => {
                assert_eq!(new, old, "{what}");
                self.tally.refused += 1;
            }
        }
    }

    fn undo_and_redo(&mut self, commit: &str, changes: &str) {
        let (before, run) = (self.on_disk(), self.repo.mflow(&format!("undo {changes}")));
        let gits = self.gits("revert", commit, &before);
        self.judge(
            &format!("undo of {commit}: {run:?}"),
            run.status,
            [&before, &self.on_disk()],
            gits,
        );
        let undo = numbers(&news(&self.repo, &mut self.last_change));
        if !undo.is_empty() {
            self.repo.mflow(&format!("undo {undo}")).ok();
            news(&self.repo, &mut self.last_change);
        }
        assert_eq!(self.on_disk(), before, "redo of {commit}");
        self.tally.undos += 1;
    }

    fn commit(&mut self, commit: &str) -> bool {
        let before = self.tree("HEAD");
        let run = self.repo.mflow(&format!("commit -m replayed --agent claude:{commit}"));
        let gits = self.gits("cherry-pick", commit, &before);
        self.judge(
            &format!("commit of {commit}: {run:?}"),
            run.status,
            [&before, &self.tree("HEAD")],
            gits,
        );
        run.status == 0
    }

    /// Several agents work before any commits. One is undone and redone, and one may commit early.
    fn batch(&mut self, commits: &[&str], rng: &mut ChaCha8Rng) -> usize {
        let (mut made, mut by_hand) = (Vec::new(), None);
        for commit in commits {
            let changes = self.work(commit);
            if self.on_disk() != self.tree(commit) {
                by_hand = Some(commit);
                break;
            }
            made.push((*commit, changes));
        }
        let (done, mut is_in_order) = (made.len() + usize::from(by_hand.is_some()), true);
        made.retain(|(_, changes)| !changes.is_empty());
        if by_hand.is_none() && !made.is_empty() {
            let (commit, changes) = &made[rng.random_range(0..made.len())];
            self.undo_and_redo(commit, changes);
            let early = rng.random_range(0..made.len());
            if early > 0 && rng.random() && self.commit(made[early].0) {
                made.remove(early);
                (self.tally.out_of_order, is_in_order) = (self.tally.out_of_order + 1, false);
            }
        }
        for (commit, _) in &made {
            self.commit(commit);
            assert!(
                !is_in_order || self.tree("HEAD") == self.tree(commit),
                "{commit} came out different"
            );
        }
        if let Some(commit) = by_hand {
            self.repo
                .sh(&format!("git read-tree --reset -u {commit} && git commit -qm 'by hand'"))
                .ok();
            news(&self.repo, &mut self.last_change);
            self.tally.made_by_hand += 1;
        }
        let left = word(&self.repo, &format!("git diff HEAD {}", commits[done - 1]));
        assert!(left.is_empty(), "{}\n{left}", self.trace.join("\n"));
        self.trace.clear();
        self.tally.commits += done;
        done
    }
}

#[test]
#[ignore = "needs a repository with a history; see tests/history/run"]
fn a_real_history_comes_out_the_same() {
    let source = std::env::var("MFLOW_HISTORY").expect("MFLOW_HISTORY names a repository");
    let count: usize = std::env::var("MFLOW_COMMITS").map_or(500, |count| count.parse().unwrap());
    let (repo, oracle) = (Scratch::folder(MFLOW, "repo"), Oracle::new());
    repo.sh(&format!(
        "git config --global safe.directory '*' && git clone -q --shared --no-checkout {} . \
        && git config gc.auto 0",
        quote(&source)
    ))
    .ok();
    oracle.0.write(".git/objects/info/alternates", repo.top.join(".git/objects").to_str().unwrap());
    let listing = word(&repo, &format!("git rev-list --first-parent -{} HEAD | tac", count + 1));
    let all: Vec<_> = listing.lines().collect();
    repo.sh(&format!("git checkout -q -B replay {}", all[0])).ok();

    let mut replay = Replay {
        repo: repo.activated(),
        oracle,
        last_change: 0,
        tally: Tally::default(),
        trace: Vec::new(),
    };
    let (mut rng, mut rest) = (ChaCha8Rng::seed_from_u64(1), &all[1..]);
    assert!(!rest.is_empty(), "{source} has no history");
    while !rest.is_empty() {
        let size = rng.random_range(1..=6).min(rest.len());
        rest = &rest[replay.batch(&rest[..size], &mut rng)..];
    }
    println!("{:?}", replay.tally);
}
