//! Feeds damaged input to each parser. Any answer will do, but a panic. `MFLOW_SEEDS` runs more.

mod mutate;
mod requests;

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use mflow_client::Launcher;
use mflow_coordinator::room::{Invite, Secret};
use mflow_harness::intercept::{Surroundings, hook};
use mflow_harness::{Harness, shell};
use mflow_protocol::{FilePatch, Place, Request, Shape};
use mflow_relay::frames::{self, Cursor, Join, ToMember, ToRelay};
use mflow_text::{Matching, apply_hunks, merge_text, patch};
use serde_json::Value;

use mutate::Mutator;

static HAS_PANICKED: AtomicBool = AtomicBool::new(false);

/// Also those that the product catches. It does so for the shell's parser, which is not ours and
/// panics on a descriptor like that of `99999999999>f`.
fn note_panics() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if !panic.location().is_some_and(|at| at.file().contains("brush-parser")) {
                HAS_PANICKED.store(true, Ordering::Relaxed);
                print(panic);
            }
        }));
    });
}

/// Runs `attempt` so many times a seed. What it traces is printed if it panics.
fn fuzz(times: usize, attempt: impl Fn(&mut Mutator, &dyn Fn(&[u8]))) {
    note_panics();
    for seed in mflow_testkit::seeds(40) {
        let mut mutator = Mutator::new(seed);
        for _ in 0..times {
            let inputs = RefCell::new(Vec::new());
            let trace = |input: &[u8]| inputs.borrow_mut().push(input.escape_ascii().to_string());
            let ended = catch_unwind(AssertUnwindSafe(|| attempt(&mut mutator, &trace)));
            assert!(
                ended.is_ok() && !HAS_PANICKED.load(Ordering::Relaxed),
                "seed {seed}, after:\n{}",
                inputs.borrow().join("\n")
            );
        }
    }
}

fn fuzz_text(corpus: &[&str], parse: impl Fn(&str)) {
    fuzz(100, |mutator, trace| {
        let text = mutator.text(corpus);
        trace(text.as_bytes());
        parse(&text);
    });
}

#[test]
fn hook_payloads() {
    let fixtures = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("harness/fixtures");
    let files = fixtures.read_dir().unwrap().flat_map(|it| it.unwrap().path().read_dir().unwrap());
    let mut corpus: Vec<_> = files.map(|it| std::fs::read(it.unwrap().path()).unwrap()).collect();
    corpus.sort();
    let empty = tempfile::tempdir().unwrap();
    let launcher = Launcher { program: PathBuf::new, environment: Vec::new };
    let cwd = empty.path().to_owned();
    let around = Surroundings { cwd, home: None, claude_project: None, claude_pid: None, launcher };
    fuzz(20, |mutator, trace| {
        let mut value: Value = serde_json::from_slice(mutator.pick::<Vec<u8>>(&corpus)).unwrap();
        (0..3).for_each(|_| mutator.json(&mut value));
        for payload in [mutator.bytes(&corpus), value.to_string().into_bytes()] {
            trace(&payload);
            Harness::ALL.into_iter().for_each(|harness| drop(hook(harness, &payload, &around)));
        }
    });
}

#[test]
fn shell_commands() {
    let corpus = [
        "cd src && for f in *.rs a{1,2}; do sed -i.bak 's/a/b/' \"$f\" > ${f%.rs}.log 2>&1; done",
        "cat > f <<'E'\n$x\nE\nx=1; echo $((x + 1)) \"${x:-y}\" `date` $'a\\n' | tee -a ~/g",
        "git -C d stash push -u -- ':!a' ':(top)b'; git clean -ffdx; git commit -am x",
        "case $1 in a) bash -c 'mv a b';; *) if [[ -f a ]]; then head -n 3 a; fi;; esac",
        "apply_patch <<E\n*** Begin Patch\n*** Update File: a\n@@\n-a\n+b\n*** End Patch\nE",
        "sed -n '1,20p' a; tail -n +5 b; printf '%s\\n' a > c; env -C d sudo -u x cp -t e f; dd of=g",
        "f() { while read -r l; do (rm -rf -- \"$l\") & done < <(ls); }; mflow lock a -- truncate -s0 b",
    ];
    let empty = tempfile::tempdir().unwrap();
    fuzz_text(&corpus, |command| drop(shell::analyse(command, empty.path(), Some(empty.path()))));
}

#[test]
fn patches_and_the_files_that_they_meet() {
    const FILE: &str = "fn a() {\r\n    one\r\n\r\n    two “x”\r\n}";
    let corpus = [
        "diff --git a/a \"b/\\303\\251\"\nold mode 100644\nnew mode 100755\nrename from a\nrename to b\n--- a/a\n+++ b/b\n@@ -1,3 +1,3 @@ fn a\n fn a() {\n-    one\n+    1\n \n",
        "--- /dev/null\t2020\n+++ b/new\n@@ -0,0 +1 @@\n+x\n\\ No newline at end of file\n--- a/a\n+++ b/a\n@@ -4,2 +4 @@\n-    two \"x\"\n }\n",
        "*** Begin Patch\n*** Update File: a\n*** Move to: b\n@@ fn a() {\n-    one\n+    1\n@@\n+x\n*** End of File\n*** Add File: c\n+c\n*** Delete File: d\n*** End Patch\n",
    ];
    fuzz(100, |mutator, trace| {
        let (text, file) = (mutator.text(&corpus), mutator.bytes(&[FILE]));
        [text.as_bytes(), &file].into_iter().for_each(trace);
        for part in patch::parse(&text).into_iter().flatten() {
            let FilePatch::Update { hunks, .. } = part else { continue };
            for (file, matching) in [(FILE.as_bytes(), Matching::Unique), (&file, Matching::First)]
            {
                let patched = apply_hunks(file, &hunks, matching).unwrap_or_default();
                merge_text(FILE.as_bytes(), file, &patched);
            }
        }
    });
}

#[test]
fn invites_globs_and_durations() {
    let secret = Secret::new("of-the-team").unwrap();
    let invite = Invite { room: "é".into(), relay: "wss://a:1".into(), secret, token: None };
    fuzz_text(&[&invite.to_text(), "mflow join 'mflow2:AAAA'"], |text| drop(Invite::parse(text)));
    let scope = |glob: &str| {
        Place { root: mflow_testkit::disk::root(), path: glob.parse()?, shape: Shape::Glob }.scope()
    };
    let other = scope("src/**/a?.{rs,js}").unwrap();
    fuzz_text(&["src/{a,b{c,d}}/**/[!a-c]*.\\{", "**/?[]a]"], |text| {
        let _ = scope(text).map(|glob| glob.overlaps(&other));
    });
    fuzz_text(&["1h30m", "250ms", "1.5 d"], |text| {
        drop(mflow_protocol::time::parse_duration(text))
    });
}

#[test]
fn frames_as_bytes() {
    let (at, sealed) = (Cursor::default().after(b"x"), bytes::Bytes::from_static(b"sealed"));
    let join =
        Join { room: [1; 32], key: [2; 32], signature: sealed.clone(), proof: None, after: at };
    let corpus = [
        frames::encode(&ToRelay::Join(join.into())),
        frames::encode(&ToRelay::Snapshot { at, sealed: sealed.clone() }),
        frames::encode(&ToMember::Entry { position: 7, sealed }),
        frames::encode(&ToMember::Refused(mflow_protocol::Error::usage("no"))),
        r#"{"blame":{"root":"/r","path":"a/b","shape":"file"}}"#.into(),
    ];
    fuzz(100, |mutator, trace| {
        let frame = mutator.bytes(&corpus);
        trace(&frame);
        let _ = (frames::decode::<ToRelay>(&frame), frames::decode::<ToMember>(&frame));
        let _ = serde_json::from_slice::<Request>(&frame);
    });
}
