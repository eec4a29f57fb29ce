use std::fs;

use mflow_protocol::Lines;

use super::*;

/// The command's effects in a folder that holds `a.txt`, `b.txt` and `dir/`, in a few words.
fn effects(command: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let top = folder.path().canonicalize().unwrap();
    fs::create_dir(top.join("dir")).unwrap();
    ["a.txt", "b.txt"].iter().for_each(|name| fs::write(top.join(name), "").unwrap());
    let effects = analyse(command, &top, Some(&top.join("home")));
    let name = |path: &Path| path.strip_prefix(&top).unwrap().display().to_string();
    let file = |(path, intent): &(PathBuf, Intent)| match intent {
        Intent::Read(Lines::ALL) => format!("read {}", name(path)),
        Intent::Read(lines) => format!("read {} {}-{}", name(path), lines.first, lines.last),
        Intent::Replace(Some(content)) => format!("write {} {content:?}", name(path)),
        Intent::Replace(None) => format!("write {}", name(path)),
        Intent::Patch(_) => format!("patch {}", name(path)),
        other => format!("{} {}", format!("{other:?}").to_lowercase(), name(path)),
    };
    let git = |git: &GitCommand| match (&git.sweep, &git.takes_stash) {
        (Some(sweep), _) => format!("{:?} in /{}", sweep.effect, name(&git.folder)).to_lowercase(),
        (_, Some(stash)) => format!("take {stash}"),
        _ => "index".to_owned(),
    };
    let described: Vec<_> =
        effects.files.iter().map(file).chain(effects.git.iter().map(git)).collect();
    if described.is_empty() && effects.may_write {
        "unknown".to_owned()
    } else {
        described.join(", ")
    }
}

#[track_caller]
fn check(cases: &[(&str, &str)]) {
    for (command, expected) in cases {
        assert_eq!(effects(command), *expected, "{command}");
    }
}

#[test]
fn writers_are_recognised() {
    check(&[
        ("echo hi there > f", r#"write f "hi there\n""#),
        ("make >> log 2> err", "write err, amend log"),
        ("cat > f <<'E'\n$x\nE", r#"write f "$x\n""#),
        ("cat > f <<E\n$(date)\nE", "write f"),
        ("printf 'a\\nb\\n' | tee f >/dev/null", r#"write f "a\nb\n""#),
        ("sed -i '' -e s/a/b/ a.txt; sed -Ei s/a/b/ b.txt", "amend a.txt, amend b.txt"),
        ("perl -pi -e 's/a/b/' a.txt", "amend a.txt"),
        ("mv a.txt b.txt dir", "moveaway a.txt, moveaway b.txt, write dir/a.txt, write dir/b.txt"),
        ("cp -f a.txt c", "write c"),
        ("rm -rf -- *.txt -x {c,d}", "delete -x, delete a.txt, delete b.txt, delete c, delete d"),
        ("echo a > f && echo b >> f", "write f"),
        (
            "apply_patch <<'E'\n*** Begin Patch\n*** Update File: a.txt\n@@\n-a\n+b\n*** End Patch\nE",
            "patch a.txt",
        ),
        ("git apply <<'E'\n--- a/a.txt\n+++ b/a.txt\n@@ -1 +1 @@\n-a\n+b\nE", "patch a.txt, index"),
    ]);
}

#[test]
fn folders_variables_and_wrappers_are_followed() {
    check(&[
        ("cd dir && rm f", "delete dir/f"),
        ("(cd dir; rm f); rm g | cd dir; rm h", "delete dir/f, delete g, delete h"),
        ("pushd dir; rm f; popd; rm g", "delete dir/f, delete g"),
        ("F=f; D=dir; rm \"$D/$F\" ~/g", "delete dir/f, delete home/g"),
        ("for f in a b; do rm $f.bak; done", "delete a.bak, delete b.bak"),
        ("sudo -u me env -C dir A=1 timeout 5 /bin/bash -ec 'rm \"f g\"'", "delete dir/f g"),
        ("if true; then x=$(rm f); fi", "delete f"),
        ("bash <<'E'\nrm f\nE", "delete f"),
    ]);
}

#[test]
fn reads_carry_their_lines() {
    check(&[
        ("cat a.txt", "read a.txt"),
        ("head -20 a.txt", "read a.txt 1-20"),
        ("nl -ba a.txt | sed -n '5,9p'", "read a.txt 5-9"),
        ("wc -l < a.txt", "read a.txt"),
    ]);
}

#[test]
fn what_cannot_be_told_is_left_to_the_watcher() {
    check(&[
        ("rm $UNKNOWN", "unknown"),
        ("cd $(mktemp -d) && rm f", "unknown"),
        ("python3 edit.py", "unknown"),
        ("ls | xargs rm", "unknown"),
        ("rm f; (", "unknown"),
    ]);
}

#[test]
fn quoted_text_and_harmless_commands_do_nothing() {
    check(&[
        ("echo 'rm f' \"a > b\" # > c", ""),
        ("grep -r 'git reset --hard' . 2>&1 | sort | head", ""),
        ("f() { rm a.txt; }; [[ a > b ]]; command -v rm", ""),
        ("git status && git diff --stat && git stash list && git add -n .", ""),
        ("mflow log", ""),
    ]);
}

#[test]
fn git_commands_are_classified() {
    check(&[
        ("git -c a=b -C dir reset --hard HEAD~1", "discard in /dir"),
        ("git stash -u -m save && git stash pop 2", "hide in /, take stash@{2}"),
        ("git commit -am 'git stash'", "commit in /"),
        (
            "git checkout a.txt; git checkout -b a.txt; git checkout main",
            "discard in /, index, discard in /",
        ),
        (
            "git restore --staged .; git reset; git pull --rebase --autostash",
            "index, index, hide in /",
        ),
        ("git rm -r dir", "delete dir, index"),
        ("mflow lock . -- git clean -fdx", "discard in /"),
    ]);
}

#[test]
fn absurd_nesting_and_repetition_are_survived() {
    let nested =
        |open: &str, close: &str| format!("{}rm f{}", open.repeat(20_000), close.repeat(20_000));
    for command in [
        nested("( ", " )"),
        nested("$(", ")"),
        nested("if true; then ", "; fi"),
        format!("{}true{}", "for a in 1 2 3 4 5; do ".repeat(40), "; done".repeat(40)),
    ] {
        assert!(analyse(&command, Path::new("/"), None).may_write);
    }
}

#[test]
fn a_here_document_with_an_empty_tag_and_no_body_ends() {
    check(&[("cat > f <<'' ", r#"write f """#), ("cat > f <<'' \\", r#"write f """#)]);
}
