//! Merge, diff and patch on random files, checked against git.

use std::path::Path;

use mflow_platform::git::Git;
use mflow_protocol::{FilePatch, text};
use mflow_text::{Content, Matching, apply_hunks, merge_apart, merge_text, patch, unified};
use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|line| format!("line {line}")).collect()
}

/// Inserts, deletes and replaces a few lines. `fresh` supplies the new ones.
fn mutate(
    rng: &mut ChaCha8Rng,
    lines: &[String],
    mut fresh: impl FnMut(&mut ChaCha8Rng) -> String,
) -> Vec<String> {
    let mut lines = lines.to_vec();
    for _ in 0..rng.random_range(1..4) {
        let start = rng.random_range(0..=lines.len());
        let end = lines.len().min(start + rng.random_range(0..3));
        let new: Vec<_> = (0..rng.random_range(0..3)).map(|_| fresh(rng)).collect();
        lines.splice(start..end, new);
    }
    lines
}

/// Its standard output, and whether it exited with 0.
fn git(folder: &Path, files: &[(&str, &[u8])], args: &[&str]) -> (Vec<u8>, bool) {
    files.iter().for_each(|(name, bytes)| std::fs::write(folder.join(name), bytes).unwrap());
    let output = Git::new(folder)
        .command()
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .args(args)
        .output()
        .unwrap();
    (output.stdout, output.status.success())
}

#[test]
fn a_merge_is_gits_wherever_that_is_clean_and_never_drops_or_doubles_a_line() {
    let folder = tempfile::tempdir().unwrap();
    let (mut clean, mut conflicts) = (0, 0);
    for seed in 0..400 {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let base = numbered(20);
        let [ours, theirs] = ["ours", "theirs"]
            .map(|side| mutate(&mut rng, &base, |rng| format!("{side} {}", rng.random::<u32>())));
        let [base_text, our_text, their_text] = [&base, &ours, &theirs].map(|lines| {
            lines.iter().map(|line| format!("{line}\n")).collect::<String>().into_bytes()
        });
        let files = [("base", &base_text[..]), ("ours", &our_text), ("theirs", &their_text)];
        let (expected, is_clean) =
            git(folder.path(), &files, &["merge-file", "-p", "ours", "base", "theirs"]);

        let Some(merged) = merge_text(&base_text, &our_text, &their_text).clean() else {
            assert!(!is_clean, "seed {seed}: only git merges it");
            conflicts += 1;
            continue;
        };
        assert!(!is_clean || merged.bytes() == Some(&expected), "seed {seed}");
        clean += usize::from(is_clean);
        let merged = text::encode(merged.bytes().unwrap());
        for line in base.iter().chain(&ours).chain(&theirs) {
            let stays = !base.contains(line) || (ours.contains(line) && theirs.contains(line));
            assert_eq!(
                merged.lines().filter(|other| other == line).count(),
                usize::from(stays),
                "seed {seed}: {line}"
            );
        }
    }
    assert!(clean > 100 && conflicts > 20, "{clean} clean, {conflicts} conflicts");
}

/// Files with repeated and blank lines, either line end, bytes that aren't UTF-8, and maybe no final line end.
fn awkward_pair(rng: &mut ChaCha8Rng) -> [Vec<u8>; 2] {
    let latin1 = text::encode(b"caf\xE9");
    let pool = [
        "",
        "}",
        "\tx = 1 ",
        "-- dashes",
        "++ pluses",
        "@@ at",
        "*** End Patch",
        "\\ back",
        &latin1,
    ];
    let fresh = |rng: &mut ChaCha8Rng| {
        if rng.random() {
            (*pool.choose(rng).unwrap()).to_owned()
        } else {
            format!("word {}", rng.random::<u8>())
        }
    };
    let before: Vec<_> = ["first".to_owned()]
        .into_iter()
        .chain((0..rng.random_range(1..25)).map(|_| fresh(rng)))
        .collect();
    let after = mutate(rng, &before, fresh);
    let end = *["\n", "\r\n"].choose(rng).unwrap();
    [before, after].map(|lines| {
        text::decode(&(lines.join(end) + if rng.random_bool(0.8) { end } else { "" })).into_owned()
    })
}

fn apply(before: &[u8], diff: &str) -> Vec<u8> {
    let [FilePatch::Update { hunks, .. }] = &patch::parse(diff).unwrap()[..] else {
        panic!("not one update: {diff}")
    };
    apply_hunks(before, hunks, Matching::Unique).unwrap()
}

#[test]
fn the_merge_that_spares_asking_git_gives_what_git_would() {
    let (folder, mut spared) = (tempfile::tempdir().unwrap(), 0);
    for seed in 0..600 {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let line = |rng: &mut ChaCha8Rng| match rng.random_range(0..5) {
            0 => "}".to_owned(),
            1 => String::new(),
            _ => format!("line {}", rng.random::<u32>()),
        };
        let base: Vec<_> = (0..80).map(|_| line(&mut rng)).collect();
        let [ours, theirs] = [(); 2].map(|()| mutate(&mut rng, &base, line));
        let texts = [base, ours, theirs].map(|lines| lines.join("\n") + "\n");
        let [base, ours, theirs] = texts.each_ref().map(|text| Content::from(text.as_str()));
        if let Some(merged) = merge_apart(&base, &ours, &theirs) {
            let files: Vec<_> = ["base", "ours", "theirs"]
                .into_iter()
                .zip(texts.each_ref().map(String::as_bytes))
                .collect();
            let gits = git(folder.path(), &files, &["merge-file", "-p", "ours", "base", "theirs"]);
            assert_eq!(gits, (merged.bytes().unwrap().to_vec(), true), "seed {seed}");
            spared += 1;
        }
    }
    assert!(spared > 50, "{spared}");
}

#[test]
fn gits_diff_and_our_own_both_lead_to_the_same_bytes() {
    let folder = tempfile::tempdir().unwrap();
    for seed in 0..400 {
        let [before, after] = awkward_pair(&mut ChaCha8Rng::seed_from_u64(seed));
        let context = format!("-U{}", seed % 4);
        let (diff, is_same) = git(
            folder.path(),
            &[("old", &before), ("new", &after)],
            &["diff", "--no-index", &context, "old", "new"],
        );
        if !is_same {
            assert_eq!(
                text::encode(&apply(&before, &text::encode(&diff))),
                text::encode(&after),
                "seed {seed}"
            );
            assert_eq!(
                apply(&before, &format!("--- a/f\n+++ b/f\n{}", unified(&before, &after))),
                after,
                "seed {seed}"
            );
        }
    }
}

#[test]
fn a_damaged_patch_is_refused_or_applied_and_never_panics() {
    let samples = [
        "*** Begin Patch\n*** Add File: é\n+x\n\n*** Update File: f\n*** Move to: g\n\
        @@ line 1\n line 2\n-line 3\n+y\n*** End of File\n*** Delete File: h\n*** End Patch\n",
        "diff --git \"a/\\303\" \"b/\\303\"\nnew file mode 100755\n--- /dev/null\n+++ b/é\n\
        @@ -0,0 +1 @@\n+x\n\\ No newline\n--- f\n+++ f\n@@ -2,2 +2,1 @@\n line 1\n-line 2\n",
    ];
    let file = numbered(5).join("\n");
    let mut applied = 0;
    for seed in 0..5000 {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let mut patch: Vec<char> = samples.choose(&mut rng).unwrap().chars().collect();
        for _ in 0..rng.random_range(1..4) {
            let (at, other) = (rng.random_range(0..patch.len()), *patch.choose(&mut rng).unwrap());
            patch.splice(
                at..patch.len().min(at + rng.random_range(0..6)),
                rng.random::<bool>().then_some(other),
            );
        }
        for parsed in patch::parse(&patch.into_iter().collect::<String>()).into_iter().flatten() {
            if let FilePatch::Update { hunks, .. } = parsed {
                applied +=
                    usize::from(apply_hunks(file.as_bytes(), &hunks, Matching::Unique).is_ok());
            }
        }
    }
    assert!(applied > 100, "{applied}");
}
