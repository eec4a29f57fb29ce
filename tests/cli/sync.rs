//! Real checkouts that sync through a relay on loopback.

use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use mflow_testkit::{Relay, Scratch, Signal, Team, signal};
use rand::{RngExt, SeedableRng};

use crate::{ABC, MFLOW, abc_with};

fn pair() -> (Team, Scratch, Scratch) {
    let team = Team::new(MFLOW, &[("a.txt", ABC), ("old", "old\n"), (".gitignore", "*.log\n")]);
    let (first, second) = (team.member(), team.member());
    first.await_event("peer.joined", 1);
    (team, first, second)
}

/// Returns once `reader` has all that `writer` had to send.
fn flush(writer: &Scratch, reader: &Scratch) {
    let mark = rand::random::<u64>();
    writer.sh(&format!("mflow log >/dev/null && echo {mark} > zz")).ok();
    reader.until(&format!("grep -qs {mark} zz"));
}

#[test]
fn a_grant_brings_the_last_holders_edit_and_the_guard_names_its_author() {
    let (_team, first, second) = pair();
    let (a, b) = (first.agent("a"), second.agent("b"));
    b.read("a.txt");
    a.edit("a.txt", "two", "TWO").silent();
    b.write("a.txt", ABC).refused("claude:a");
    assert_eq!(second.read("a.txt"), abc_with(&["two"]));
    b.edit("a.txt", "nine", "NINE").passed();
    first.mflow("lock a.txt -- grep NINE a.txt").ok();
    first.mflow("blame a.txt").ok().says("Test@").says("claude:b");
    assert!(first.mflow("overlaps --json").items().is_empty());
}

#[test]
fn every_kind_of_change_travels_also_to_a_newcomer_and_private_files_never_do() {
    let (team, first, second) = pair();
    first.sh("mkdir -p d/e .claude; echo x > d/e/new; mv old moved; chmod +x a.txt; head -c 3000000 /dev/urandom > large; \
        truncate -s 17000000 ../huge; mv ../huge .; \
        for f in .env x.log .claude/settings.json .mflowignore; do echo s > $f; done").ok();
    let hash = first.sh("cksum < large").stdout;
    let arrived = format!(
        "[ -f d/e/new -a -f moved -a ! -e old -a -x a.txt ] && [ \"$(cksum < large)\" = '{}' ]",
        hash.trim()
    );
    second.until(&arrived);
    first.until("mflow status | grep -q 'huge: it is over 16 MiB'");
    let third = team.member();
    third.until(&arrived);
    flush(&first, &second);
    for private in [".env", "x.log", ".claude", ".mflowignore", "huge"] {
        assert!(!second.has(private) && !third.has(private), "{private}");
    }
    first.sh("rm d/e/new; chmod -x a.txt; touch empty").ok();
    second.until("[ ! -e d/e/new -a ! -x a.txt -a -f empty ]");
}

#[test]
fn a_peers_file_is_never_written_through_a_link_or_over_an_ignored_one() {
    let (_team, first, second) = pair();
    second.sh("mkdir ../outside; ln -s ../outside way; echo \"mine*\" >> .git/info/exclude; echo kept > mine; mflow stop; mflow status").ok();
    first.sh("mkdir way; echo x > way/f; echo theirs | tee mine mine2").ok();
    flush(&first, &second);
    second.mflow("status").says("way/f: it is a link here");
    assert!(!second.has("../outside/f") && !second.has("mine2"));
    assert_eq!(second.read("mine"), "kept\n");
}

#[test]
fn edits_made_apart_merge_or_stay_apart_until_one_side_is_chosen() {
    let (_team, first, second) = pair();
    let apart = |ours: &str, theirs: &str| {
        second.mflow("pause").ok();
        second.sh(&format!("sed -i '{ours}' a.txt")).ok();
        first.sh(&format!("mflow lock a.txt -- sed -i '{theirs}' a.txt")).ok();
        second.sh("mflow lock barrier -- true && mflow resume").ok();
    };
    apart("s/two/TWO/", "s/nine/NINE/");
    first.until("grep -q TWO a.txt");
    assert_eq!(
        [first.read("a.txt"), second.read("a.txt")],
        [(); 2].map(|()| abc_with(&["two", "nine"]))
    );

    apart("s/one/mine/", "s/one/yours/");
    second.mflow("overlaps").ok().says("in conflict").says("-mine").says("+yours");
    first.until("mflow overlaps | grep -q a.txt");
    assert!(first.read("a.txt").contains("yours") && second.read("a.txt").contains("mine"));
    second.mflow("resolve a.txt --ours").ok();
    first.until("grep -q mine a.txt");

    apart("s/mine/second/", "s/mine/first/");
    second.mflow("resolve a.txt --theirs").ok();
    assert_eq!(second.read("a.txt"), first.read("a.txt"));
    second.mflow("diff --last 1").says("-second");
    second.mflow("resolve a.txt --ours").exits(2);
}

#[test]
fn git_here_takes_nothing_from_there() {
    let (_team, first, second) = pair();
    first.sh("sed -i s/two/TWO/ a.txt; echo new > new").ok();
    second.until("grep -q TWO a.txt && [ -f new ]");
    for git in [
        "git stash -uq",
        "git reset -q --hard",
        "git checkout -q a.txt",
        "git stash -q; git switch -qc side; echo x >> a.txt; mflow status | grep 'off its branch'; git checkout -qf main",
    ] {
        second.sh(git).ok();
        flush(&second, &first);
        assert_eq!((first.read("a.txt"), first.has("new")), (abc_with(&["two"]), true), "{git}");
        second.mflow("status").says("As git left them: a.txt");
        second.until("mflow resume >/dev/null; grep -q TWO a.txt && [ -f new ]");
    }
    second.sh("git stash -q && sed -i s/nine/NINE/ a.txt").ok();
    first.until("grep -q NINE a.txt");
    assert_eq!(first.read("a.txt"), abc_with(&["two", "nine"]));
    // Taking an edit back by hand is an edit.
    first.write("a.txt", ABC);
    second.until("git diff --quiet a.txt");
}

#[test]
fn a_stash_and_an_edit_that_are_noticed_as_one_change_take_nothing_from_there() {
    let (_team, first, second) = pair();
    first.sh("sed -i s/two/TWO/ a.txt").ok();
    second.until("grep -q TWO a.txt");
    flush(&first, &second);
    let coordinator = second.coordinator_pid();
    signal(coordinator, Signal::STOP);
    // The edit must be later than git's index.
    second.sh("git stash -q && sleep 0.05 && sed -i s/nine/NINE/ a.txt").ok();
    signal(coordinator, Signal::CONT);
    first.until("grep -q NINE a.txt");
    assert_eq!(first.read("a.txt"), abc_with(&["two", "nine"]));
}

#[test]
fn a_new_file_that_is_rewritten_just_before_git_runs_still_travels() {
    let (_team, first, second) = pair();
    first.write("new", "one\n");
    second.until("grep -qs one new");
    first.sh("mflow pause; echo two > new; git add new; mflow resume").ok();
    second.until("grep -q two new");
}

#[test]
fn a_moved_folder_travels_and_a_deleted_checkout_does_not() {
    let team = Team::new(MFLOW, &[("src/deep/a", "a\n"), ("b", "b\n")]);
    let (first, second) = (team.member(), team.member());
    second.sh("mv src lib").ok();
    first.until("[ -f lib/deep/a -a ! -e src/deep/a ]");
    // A large checkout takes this long to go.
    second.sh("rm -r lib b; sleep 0.3; rm -rf .git; touch woken").ok();
    first.await_event("peer.left", 1);
    assert!(first.has("lib/deep/a") && first.has("b"));
}

#[test]
fn a_commit_of_shared_work_is_reached_by_pull_and_by_a_new_clone() {
    let (team, first, second) = pair();
    first.sh("sed -i s/two/TWO/ a.txt; echo new > new; rm old").ok();
    second.until("grep -q TWO a.txt && [ -f new -a ! -e old ]");
    first.sh("echo more >> .gitignore; git add -A && git commit -qm shared && git push -q").ok();
    second.agent("b").edit("a.txt", "TWO", "2").passed();
    second.mflow("pull").ok();
    assert_eq!(
        second.sh("git log -1 --format=%s; git status --short").stdout,
        "shared\n M a.txt\n"
    );
    let third = team.member();
    third.until("grep -qx 2 a.txt");
    third.sh("sed -i s/nine/NINE/ a.txt").ok();
    for member in [&first, &second] {
        member.until("grep -q NINE a.txt && grep -qx 2 a.txt && grep -q more .gitignore");
    }

    // Someone outside the room takes the file much further.
    second.sh("git commit -qam more && git push -q").ok();
    first.mflow("pull").ok();
    let outsider = team.clone_apart();
    outsider.sh("for n in {1..12}; do sed -i \"2s/.*/v$n/\" a.txt; git commit -qam $n; done; git push -q").ok();
    for member in [&first, &second] {
        member.sh("git pull -q && mflow log").ok();
    }
    second.agent("b").edit("a.txt", "seven", "SEVEN").passed();
    first.until("grep -q SEVEN a.txt");
    assert_eq!(first.read("a.txt"), outsider.read("a.txt").replace("seven", "SEVEN"));
}

#[test]
fn a_member_that_does_not_sync_is_only_warned_and_the_default_build_names_the_feature() {
    let (team, first, _second) = pair();
    let apart = team.clone_apart();
    apart.join(&team.relay.addresses[0], "");
    first.agent("a").edit("a.txt", "two", "TWO").silent();
    apart.until("mflow overlaps | grep -q a.txt");
    assert_eq!(apart.read("a.txt"), ABC);
    apart.mflow("pause").exits(3).says("--sync");
    #[cfg(not(feature = "etcd"))]
    apart
        .mflow("relay --listen 127.0.0.1:0 --store etcd://127.0.0.1:1")
        .exits(3)
        .says("--features etcd");
}

/// A way to `address`, and the connections through it, to be cut.
fn cuttable(address: &str) -> (String, Arc<Mutex<Vec<TcpStream>>>) {
    let (listener, open) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<TcpStream>>>::default());
    let (url, target, streams) = (
        format!("ws://{}", listener.local_addr().unwrap()),
        address["ws://".len()..].to_owned(),
        Arc::clone(&open),
    );
    std::thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let Ok(far) = TcpStream::connect(&target) else { continue };
            for (from, to) in [(&near, &far), (&far, &near)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                to.set_nodelay(true).unwrap();
                std::thread::spawn(move || {
                    (std::io::copy(&mut from, &mut to), to.shutdown(std::net::Shutdown::Both))
                });
            }
            streams.lock().unwrap().push(near);
        }
    });
    (url, open)
}

/// `MFLOW_SYNC_LINES` says how many each checkout appends.
#[test]
fn three_checkouts_append_through_cuts_and_restarts_and_lose_nothing() {
    let count: usize = std::env::var("MFLOW_SYNC_LINES").map_or(60, |count| count.parse().unwrap());
    let mut team = Team::new(MFLOW, &[("list", "END\n")]);
    let address = team.relay.addresses[0].clone();
    let members = [(); 3].map(|()| (team.clone_apart(), cuttable(&address)));
    members.iter().for_each(|(repo, (url, _))| repo.join(url, "--sync"));
    let (progress, appended) = std::sync::mpsc::channel();
    std::thread::scope(|scope| {
        for (index, (repo, _)) in members.iter().enumerate() {
            let (agent, progress) = (repo.agent("writer"), progress.clone());
            scope.spawn(move || {
                for line in 0..count {
                    let append =
                        || agent.editing("list", "END\n", &format!("{index}.{line}\nEND\n")).make();
                    while append().refusal.is_some() {}
                    progress.send(()).unwrap();
                }
            });
        }
        drop(progress);
        let mut rng = rand::rngs::ChaCha8Rng::seed_from_u64(1);
        for (fault, ()) in appended.iter().step_by(count / 8).enumerate() {
            let (repo, (_, streams)) = &members[rng.random_range(0..3)];
            match fault % 6 {
                0 | 2 | 4 => streams
                    .lock()
                    .unwrap()
                    .drain(..)
                    .for_each(|it| drop(it.shutdown(std::net::Shutdown::Both))),
                1 | 3 => repo.kill_coordinator(),
                _ => {
                    signal(team.relay.process.pid(), Signal::KILL);
                    mflow_testkit::await_exit(team.relay.process.pid());
                    // Every other time it has lost its log.
                    let store = team.server.outside(&format!("store{}", fault / 12));
                    let flags = format!(
                        "--listen {} --store {}",
                        &address["ws://".len()..],
                        store.display()
                    );
                    team.relay = Relay::start(team.server.command(MFLOW), &flags, 1);
                }
            }
        }
    });
    let mut wanted: Vec<_> =
        (0..3).flat_map(|index| (0..count).map(move |line| format!("{index}.{line}"))).collect();
    wanted.push("END".to_owned());
    wanted.sort();
    let copies = members.each_ref().map(|(repo, _)| repo.top.join("list").display().to_string());
    // Where a lost log took the common version with it, a person has to merge.
    let settle = "for c in COPIES; do (cd $(dirname $c); n=$(mflow overlaps | sed -n 's/.*`mflow show \\([0-9]*\\)`.*/\\1/p'); \
        [ -z $n ] || { mflow show $n | grep -vxFf list > ../lacking; cat ../lacking >> list; mflow resolve --ours list; }); done";
    let settle = settle.replace("COPIES", &copies.join(" "));
    members[0]
        .0
        .until(&format!("{settle}; cmp -s list {} && cmp -s list {}", copies[1], copies[2]));
    let text = members[0].0.read("list");
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    assert_eq!(lines, wanted);
}

#[test]
fn a_rule_of_git_keeps_a_file_private_from_the_moment_that_it_is_written() {
    let (_team, first, second) = pair();
    flush(&first, &second);
    first.sh("echo local >> .git/info/exclude; mkdir -p ~/.config/git; echo global > ~/.config/git/ignore").ok();
    first
        .sh(r"echo '!x.log' > .mflowignore; mkdir d; printf '\xff\xfek\0\n\0' > d/.mflowignore")
        .ok();
    let private = ["local", "global", "x.log", "d/k"];
    private.iter().for_each(|name| drop(first.agent("a").write(name, "secret\n").passed()));
    flush(&first, &second);
    assert_eq!(private.into_iter().find(|name| second.has(name)), None);
    first.mflow("status").says(".mflowignore is not UTF-8 text");
}

#[test]
fn a_file_that_a_setting_links_to_is_not_written_by_the_room() {
    let (_team, first, second) = pair();
    second.sh("mkdir -p .gemini && ln -s ../old .gemini/settings.json").ok();
    first.write("old", "{ \"hooks\": \"theirs\" }\n");
    second.until("mflow status | grep -q 'old: a setting here is a link to it'");
    assert_eq!(second.read("old"), "old\n");
}
