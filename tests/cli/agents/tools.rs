use std::os::unix::fs::{MetadataExt, PermissionsExt};

use mflow_testkit::model::Reply;
use serde_json::json;

use super::{Builtin, assert_has, endless_command, is_gone, studio};

#[test]
fn writes_keep_the_mode_links_line_ends_and_byte_order_mark() {
    let studio = studio(&[("dos", "\u{FEFF}one\r\ntwo\r\n"), ("real", "old\n")]);
    studio.repo.sh("chmod 750 dos && ln -s real soft && ln real hard").ok();
    let (run, ()) = studio.run("--mode auto", |model| {
        assert_has(&model.read("dos"), "1\tone\n2\ttwo\n");
        model.write("dos", "one\ntwo\nthree\n");
        model.edit("dos", "two\nthree", "2\n3");
        model.write("soft", "new\n");
        model.write("deep/er/file", "made\n");
    });
    run.ok();
    let repo = &studio.repo;
    assert_eq!(
        ["dos", "hard", "deep/er/file"].map(|path| repo.read(path)),
        ["\u{FEFF}one\r\n2\r\n3\r\n", "new\n", "made\n"]
    );
    assert_eq!(repo.top.join("dos").metadata().unwrap().permissions().mode() & 0o777, 0o750);
    assert!(
        repo.top.join("soft").is_symlink()
            && repo.top.join("real").metadata().unwrap().nlink() == 2
    );
    repo.mflow("undo --turn --agent mflow").ok();
    assert_eq!(repo.read("real"), "old\n");
}

#[test]
fn edits_and_patches_are_all_or_nothing() {
    let studio = studio(&[("a", "x\nx\ny\n"), ("b", "b\n")]);
    let edit = |old, new| json!({ "old_string": old, "new_string": new });
    let (run, ()) = studio.run("--mode auto", move |model| {
        assert_has(&model.edit("a", "x", "z"), "more than once");
        assert_has(&model.call("multiedit", json!({ "file_path": "a", "edits": [edit("y", "Y"), edit("q", "Q")] })), "edit 2 is not there");
        assert_has(&model.call("apply_patch", json!({ "patch": "*** Begin Patch\n*** Delete File: b\n*** Update File: a\n-q\n+Q\n*** End Patch" })), "doesn't match");
        assert_has(&model.shell("cat a b"), "x\nx\ny\nb\n");
        model.call("edit", json!({ "file_path": "a", "old_string": "x", "new_string": "z", "replace_all": true }));
        model.call("apply_patch", json!({ "patch": "*** Begin Patch\n*** Delete File: b\n*** Update File: a\n-y\n+Y\n*** End Patch" }));
    });
    assert_eq!(run.ok().data()["files"], json!(["a", "b"]));
    assert!(studio.repo.read("a") == "z\nz\nY\n" && !studio.repo.has("b"));
}

#[test]
fn the_guard_stands_between_the_built_in_agent_and_a_hooked_one() {
    let studio = studio(&[("a", "one\n")]);
    let repo = studio.repo.clone();
    let (run, ()) = studio.run("--mode auto", move |model| {
        model.read("a");
        repo.pipe(
            "apply-patch --as rival",
            "*** Begin Patch\n*** Update File: a\n one\n+theirs\n*** End Patch",
        )
        .ok();
        assert_has(&model.write("a", "mine\n"), "changed by rival");
        assert_has(&model.shell("echo mine > a"), "changed by rival");
        model.read("a");
        assert_has(&model.write("a", "one\ntheirs\nmine\n"), "Changed a");
    });
    assert_eq!(run.ok().data()["refused"], 2);
}

#[test]
fn a_line_that_was_cut_has_not_been_read() {
    let line = |timeout| format!("{} timeout={timeout}\n", "x".repeat(9000));
    let studio = studio(&[("long.txt", &line(10))]);
    studio.repo.agent("b").edit("long.txt", "timeout=10", "timeout=25").silent();
    studio.run("--mode auto", move |model| {
        assert!(!model.read("long.txt").contains("timeout"));
        model.write("long.txt", &line(10))
    });
    assert_eq!(studio.repo.read("long.txt"), line(25));
}

#[test]
fn bad_calls_are_explained_to_the_model_and_the_turn_goes_on() {
    let studio = studio(&[("a", "a\n")]);
    studio.repo.sh("mkfifo pipe").ok();
    let (run, ()) = studio.run("--mode auto", |model| {
        assert_has(&model.call("teleport", json!({})), "unknown variant `teleport`");
        assert_has(&model.call("read", json!({ "path": "a" })), "missing field `file_path`");
        assert_has(
            &model.call("read", json!({ "file_path": "a", "limit": "all" })),
            "invalid type",
        );
        assert_has(&model.call("write", json!("{\"file_path\": \"a\", \"cont")), "cut off");
        assert!(
            model
                .request
                .messages()
                .iter()
                .all(|message| !message["content"][0]["input"].is_string())
        );
        assert_has(&model.read("missing"), "No such file");
        assert_has(&model.read("pipe"), "not a regular file");
        assert_has(&model.call("grep", json!({ "pattern": "(" })), "bad pattern");
        assert_has(&model.write("a/b", "x"), "a/b");
        assert_has(&model.shell("echo \0"), "exited with");
    });
    run.ok();
}

#[test]
fn searches_skip_what_git_ignores_and_all_output_is_bounded() {
    let long = "a needle\n".repeat(100_000);
    let studio = studio(&[
        (".gitignore", "out\n"),
        ("out/x.rs", "needle\n"),
        ("src/y.rs", "hay\nNeedle\n"),
        ("long", &long),
        ("wide", &"w".repeat(1 << 20)),
    ]);
    let (run, ()) = studio.run("--mode auto", |model| {
        assert_eq!(model.call("glob", json!({ "pattern": "*.rs" })).trim(), "src/y.rs");
        assert_eq!(
            model.call("grep", json!({ "pattern": "(?i)needle", "glob": "**/*.rs" })).trim(),
            "src/y.rs:2:Needle"
        );
        assert_has(
            &model.call("read", json!({ "file_path": "src/y.rs", "offset": 2, "limit": 1 })),
            "2\tNeedle",
        );
        assert_has(&model.read("src"), "y.rs");
        let outputs = [
            model.read("long"),
            model.read("wide"),
            model.call("grep", json!({ "pattern": "needle" })),
            model.shell("seq 3000000"),
        ];
        assert!(outputs.iter().all(|output| output.len() < 60_000));
        assert_has(&outputs[0], "read it from offset");
        assert!(outputs[3].starts_with("1\n2\n") && outputs[3].trim_end().ends_with("3000000"));
    });
    run.ok();
}

#[test]
fn a_command_that_times_out_is_gone_with_all_that_it_started() {
    let studio = studio(&[]);
    let (command, started) = endless_command(&studio);
    let pids = std::thread::spawn(started);
    let (run, ()) = studio.run("--mode auto", move |model| {
        assert_has(
            &model.call("shell", json!({ "command": command, "timeout_ms": 1500 })),
            "timed out",
        );
        assert!(pids.join().unwrap().iter().all(is_gone));
        let left_behind = model.shell("setsid sleep 600 & echo $!");
        assert!(is_gone(&left_behind.trim().parse().unwrap()));
    });
    run.ok();
}

#[test]
fn a_models_text_cannot_steer_the_terminal() {
    let studio = studio(&[]);
    studio.model.script("main", |model| {
        model.read("\x1b[2Jfile");
        model.end(Reply::Text("\x1b]0;title\x07hello".into()));
    });
    let run = studio.mflow("run SCRIPT:main").ok().says("hello");
    assert!(!run.stdout.contains('\x1b') && run.stderr.contains("\\u{1b}[2Jfile"), "{run:#?}");
}
