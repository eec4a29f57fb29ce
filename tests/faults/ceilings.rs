//! Input past each ceiling that a command can meet, with little memory and time to refuse it in.

use mflow_testkit::Studio;

use crate::{FILES, MFLOW};

#[test]
fn each_is_refused_by_name_under_a_cap_on_memory_and_time() {
    let studio = Studio::new(MFLOW, &FILES);
    studio.mflow("stop").ok();
    let long = |count: usize| format!("$(head -c {count} /dev/zero | tr '\\0' a)");
    let edit = r#"{"hook_event_name":"PreToolUse","session_id":"s","tool_name":"Edit","tool_use_id":"t",
        "tool_input":{"file_path":"huge","old_string":"a","new_string":"b"}}"#;
    for (script, name) in [
        (format!("mflow lock {}", long(5000)), "bytes in a path"),
        (format!("mflow lock a --as {}", long(600)), "bytes in a name"),
        (format!("mflow start --room {} --signaling ws://127.0.0.1:1", long(600)), "bytes in a name"),
        (format!("mflow lock a --reason {}", long(5000)), "bytes in a reason"),
        (format!("mflow claim '{}'", "{a,b}".repeat(500)), "characters in a glob"),
        ("mflow lock $(seq 10001)".into(), "paths in one request"),
        ("mflow log $(seq -f '--path=%g' 257)".into(), "paths in a selection"),
        ("mflow lock a --timeout 366d".into(), "days in a lock or wait"),
        ("mflow hook claude < /dev/zero".into(), "bytes in a hook payload"),
        ("mflow apply-patch /dev/zero".into(), "bytes in a hook payload or patch"),
        ("seq -f '*** Delete File: %g' 10001 | sed '1i*** Begin Patch' | sed '$a*** End Patch' | mflow apply-patch".into(), "paths in one request"),
        (format!("truncate -s 5G huge; echo '{edit}' | mflow hook claude; rm huge"), "bytes in a guarded file"),
        ("mflow run - < /dev/zero".into(), "bytes in a prompt"),
        ("mflow swarm /dev/zero".into(), "bytes in a settings file"),
        (r"seq -f '[[task]]|id=%g|command=x' 100001 | sed -E 's/=(\w+)/=\x27\1\x27/g; s/\|/\n/g' > ../p; mflow swarm ../p".into(), "tasks in a plan"),
        ("mflow join < /dev/zero".into(), "not an invite"),
        ("mkdir .mflow; ln -s /dev/zero .mflow/config.toml; mflow status".into(), "bytes in a settings file"),
    ] {
        let mut capped = studio.repo.command("prlimit");
        capped.args(["--data=1073741824", "--cpu=20", "bash", "-c", &script]);
        mflow_testkit::Running::start(&mut capped, b"").finish().says(name);
    }
}

#[test]
fn a_command_that_is_too_long_or_deep_to_parse_passes_within_a_cap() {
    let repo = crate::repo();
    let nested =
        |open: &str, close: &str, depth| open.repeat(depth) + "true" + &close.repeat(depth);
    for command in [
        "echo a; ".repeat(200_000),
        nested("$(", ")", 50_000),
        nested("if ", "; then :; fi", 20_000),
        nested("case a in a) ", "", 60),
        nested("if ", "", 300),
        "echo {1..9999999999}{1..9999999999} > {a..z}{a..z}{a..z}{a..z}{a..z}{a..z}{a..z}"
            .to_owned(),
        format!("x=aaaaaaaa; {} echo $x > f", "x=$x$x; ".repeat(60)),
    ] {
        let payload =
            repo.agent("a").running(&command).payload("PreToolUse", serde_json::Value::Null);
        let mut capped = repo.command("prlimit");
        capped.args(["--data=2147483648", "--cpu=20", MFLOW, "hook", "claude"]);
        let run =
            mflow_testkit::Running::start(&mut capped, payload.to_string().as_bytes()).finish();
        assert_eq!((run.status, run.stdout), (0, String::new()), "{}", &command[..40]);
    }
}
