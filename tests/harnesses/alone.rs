//! An agent that works alone never notices mflow.

use mflow_harness::Harness;
use mflow_testkit::lab::Lab;
use mflow_testkit::tools::succeeded;
use serde_json::json;

use crate::for_each_harness;

const FILES: &[(&str, &str)] = &[
    (".gitignore", "build/\n"),
    ("src/app.py", "import sys\nimport os\n\ndef main():\n    print('hello')\n"),
    ("src/windows.txt", "one\r\ntwo\r\nthree\r\n"),
    ("README.md", "# App\n"),
];

/// Sorts imports and changes quotes, as formatters do.
const FORMAT: &str = "for f in src/*.py; do { grep '^import' $f | sort; grep -v '^import' $f | tr \\' '\"'; } > ../formatted; cat ../formatted > $f; done";

fn a_realistic_session_gets_no_refusal_and_no_note(harness: Harness) {
    let lab = Lab::new(crate::MFLOW, FILES);
    lab.repo.write_script(lab.repo.outside("bin/format"), FORMAT);
    lab.repo.write_script(
        lab.repo.outside("bin/compile"),
        "mkdir -p build; cat src/*.py > build/all.py; date > VERSION",
    );
    lab.guard(harness);
    let told = lab.run(harness, |tools| {
        let mut told = vec![tools.shell("git status --short; ls src"), tools.read("src/app.py")];
        let mut wrote = |result: String| {
            assert!(succeeded(&result), "{result}");
            told.push(result);
        };
        wrote(tools.edit("src/app.py", "    print('hello')", "    print('hello', sys.argv)"));
        wrote(tools.write("src/util.py", "import re\nimport abc\n\nNAME = 'util'\n"));
        wrote(tools.shell("format && compile") + &tools.read("src/util.py") + &tools.edit("src/util.py", "NAME = \"util\"", "NAME = \"tools\""));
        wrote(tools.edit("src/app.py", "no such line", "x") + &tools.read("src/app.py") + &tools.edit("src/app.py", "def main():", "def run():"));
        wrote(tools.read("src/windows.txt") + &tools.edit("src/windows.txt", "two", "two\nand a half"));
        wrote(tools.read("VERSION") + &tools.write("VERSION", "1\n"));
        wrote(tools.write("build/all.py", "\n"));
        wrote(tools.shell("git stash -uq && git stash pop -q && git add -A && git commit -qm work") + &tools.write("README.md", "# The app\n"));
        told.push(tools.shell("sed -i s/run/start/ src/app.py && git mv src/util.py src/tools.py && echo more >> README.md && git checkout -q -- README.md"));
        told.push(tools.shell("git reset -q --hard && git clean -fdq && cat > README.md <<'EOF'\n# Again\nEOF"));
        told
    });
    assert!(!told.concat().contains("mflow "), "{told:#?}");
    assert!(!told.concat().contains("mflow:"), "{told:#?}");
    let events = lab.repo.mflow("events").stdout;
    assert!(events.matches("edit.applied").count() > 10, "{events}");
    assert!(["refused", "waiting", "lost"].iter().all(|kind| !events.contains(kind)), "{events}");
}
for_each_harness!(a_realistic_session_gets_no_refusal_and_no_note: claude codex gemini opencode);

fn a_formatter_that_runs_after_each_edit_is_the_agents_own(harness: Harness) {
    let lab = Lab::new(crate::MFLOW, FILES);
    lab.repo.write_script(lab.repo.outside("bin/format"), FORMAT);
    let hook = |event: &str, matcher: &str| json!({ "hooks": { event: [{ "matcher": matcher, "hooks": [{ "type": "command", "command": "format" }] }] } });
    let (file, settings) = match harness {
        Harness::Claude => (".claude/settings.json", hook("PostToolUse", "Edit|Write")),
        Harness::Codex => (".codex/hooks.json", hook("PostToolUse", "apply_patch")),
        Harness::Gemini => (".gemini/settings.json", hook("AfterTool", "replace|write_file")),
        _ => (
            "opencode.json",
            json!({ "formatter": { "own": { "command": ["format"], "extensions": [".py"] } } }),
        ),
    };
    lab.repo.write(file, settings.to_string());
    lab.guard(harness);
    let told = lab.run(harness, |tools| {
        let mut told = vec![tools.read("src/app.py")];
        for name in ["zlib", "re", "abc"] {
            told.extend([
                tools.edit("src/app.py", "import sys", &format!("import sys\nimport {name}")),
                tools.shell("ls"),
            ]);
        }
        told
    });
    assert!(
        lab.repo
            .read("src/app.py")
            .starts_with("import abc\nimport os\nimport re\nimport sys\nimport zlib\n"),
        "{told:#?}"
    );
    assert!(!told.concat().contains("mflow:"), "{told:#?}\n{}", lab.repo.mflow("events").stdout);
}
for_each_harness!(a_formatter_that_runs_after_each_edit_is_the_agents_own: claude codex gemini opencode);
