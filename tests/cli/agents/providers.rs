use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use mflow_testkit::model::{Model, Reply, SIGNATURE, THOUGHT, tool};
use mflow_testkit::{KEY, Running, Scratch, Studio};
use serde_json::json;

use super::{Builtin, assert_has, studio, unnumbered};
use crate::MFLOW;

const APIS: [&str; 7] =
    ["anthropic", "openai", "openai-responses", "openrouter", "gemini", "bedrock", "ollama"];

fn error(status: u16, retry_after: Option<&'static str>, message: &str) -> Reply {
    Reply::Error { status, retry_after, message: message.to_owned() }
}

#[test]
fn in_each_wire_format_an_agent_fixes_a_failing_test() {
    for api in APIS {
        let files = [
            ("sum.sh", "sum() { echo $(($1 - $2)); }\n"),
            ("test.sh", ". ./sum.sh; [ $(sum 2 3) = 5 ] && echo PASS\n"),
        ];
        let studio = Studio::speaking(api, MFLOW, &files);
        let (run, ()) = studio.run("--mode auto", move |model| {
            assert!(api == "ollama" || model.request.headers.contains(KEY));
            assert_has(&model.shell("sh test.sh"), "exited with 1");
            let both = model.calls(
                ["sum.sh", "test.sh"].map(|path| tool("read", json!({ "file_path": path }))).into(),
            );
            assert!(both.find("$1 - $2").unwrap() < both.find("PASS").unwrap(), "{both}");
            model.edit("sum.sh", "$1 - $2", "$1 + $2");
            assert_has(&model.shell("sh test.sh"), "PASS");
        });
        let summary = run.ok().data();
        studio.repo.sh("sh test.sh").ok();
        assert_eq!(
            (&summary["text"], &summary["files"], &summary["failed"]),
            (&json!("done"), &json!(["sum.sh"]), &json!(1)),
            "{api}"
        );
        assert_eq!(summary["tools"], json!({ "edit": 1, "read": 2, "shell": 1 }));
        let (usage, cost) = (&summary["usage"], if api == "openrouter" { 1.25 } else { 0.001 });
        assert_eq!(
            (&usage["steps"], &usage["inputTokens"], &usage["outputTokens"]),
            (&json!(5), &json!(500), &json!(50)),
            "{api}"
        );
        assert!((usage["cost"].as_f64().unwrap() - cost).abs() < 1e-9, "{api}: {usage}");
    }
}

#[test]
fn in_each_wire_format_subagents_contend_for_a_file_and_lose_nothing() {
    const AGENTS: usize = 4;
    for api in APIS {
        let studio = Studio::speaking(api, MFLOW, &[("list", "start\n")]);
        let all_have_read = Arc::new(Barrier::new(AGENTS));
        let subagent = |number| {
            let all_have_read = Arc::clone(&all_have_read);
            studio.model.script(&format!("sub{number}"), move |model| {
                let mut text = unnumbered(&model.read("list"));
                all_have_read.wait();
                let mut refusals = 0;
                while !model
                    .write("list", &format!("{text}line {number}\n"))
                    .contains("Changed list")
                {
                    (text, refusals) = (unnumbered(&model.read("list")), refusals + 1);
                }
                refusals
            })
        };
        let subagents: Vec<_> = (0..AGENTS).map(subagent).collect();
        let (run, _) = studio.run("--mode accept-edits", |model| {
            model.calls(
                (0..AGENTS)
                    .map(|number| tool("task", json!({ "prompt": format!("SCRIPT:sub{number}") })))
                    .collect(),
            )
        });
        assert!(!run.ok().events("session.waiting_for_subagent").is_empty());
        assert!(
            subagents.into_iter().map(|script| script.join().unwrap()).sum::<usize>() >= AGENTS - 1
        );
        let mut lines: Vec<_> = studio.repo.read("list").lines().map(str::to_owned).collect();
        lines.sort();
        assert_eq!(lines, ["line 0", "line 1", "line 2", "line 3", "start"], "{api}");
    }
}

#[test]
fn reasoning_goes_back_intact_also_after_a_resume_and_only_to_its_own_model() {
    // Ollama's is not signed, and genai doesn't send it back.
    for api in APIS.into_iter().filter(|api| *api != "ollama") {
        let studio = Studio::speaking(api, MFLOW, &[("a", "a\n")]);
        let script = studio.model.script("main", |model| {
            model.reply(Reply::ReasonedCalls(vec![tool("read", json!({ "file_path": "a" }))]));
            [(); 3].map(|()| {
                let sent = model.request.body.to_string();
                (!sent.contains("elsewhere")).then(|| model.reply(Reply::done()));
                sent
            })
        });
        let id = studio.mflow("run SCRIPT:main --json").ok().id();
        studio.mflow(&format!("session send {id} again")).ok();
        studio.mflow(&format!("session send {id} elsewhere --model scripted/second")).ok();
        let [first, resumed, other] = script.join().unwrap();
        for sent in [first, resumed] {
            assert_eq!(sent.contains(SIGNATURE), api != "openai", "{api}: {sent}");
            assert_eq!(
                sent.contains(THOUGHT),
                !["openai-responses", "gemini"].contains(&api),
                "{api}: {sent}"
            );
        }
        assert!(!other.contains(SIGNATURE) && !other.contains(THOUGHT), "{api}: {other}");
    }
}

#[test]
fn in_each_wire_format_passing_failures_are_retried_and_leave_no_trace_in_the_conversation() {
    std::thread::scope(|scope| {
        for api in APIS {
            scope.spawn(move || {
                let (run, ()) = Studio::speaking(api, MFLOW, &[]).run("", |model| {
                    let first = model.request.body.clone();
                    for failure in [
                        Reply::BrokenOff,
                        Reply::Text(String::new()),
                        error(503, Some("0"), "busy"),
                        error(429, Some("0"), "slow"),
                    ] {
                        model.reply(failure);
                        assert_eq!(model.request.body, first);
                    }
                });
                let run = run.ok();
                assert_eq!(
                    (run.events("session.retrying").len(), &run.data()["text"]),
                    (4, &json!("done")),
                    "{api}"
                );
            });
        }
    });
}

#[test]
fn a_retry_comes_no_sooner_than_the_provider_asks() {
    let (run, waited) = studio(&[]).run("", |model| {
        let asked = Instant::now();
        model.reply(error(429, Some("2"), "slow down"));
        asked.elapsed()
    });
    run.ok();
    assert!(waited >= Duration::from_secs(2), "{waited:?}");
}

#[test]
fn lasting_failures_name_their_cause_and_leave_the_session_intact() {
    let studio = studio(&[]);
    let id = studio.mflow("session create --json").ok().id();
    let fails = |reply: fn() -> Reply, status, cause| {
        studio.model.rule("main", move |_| reply());
        let run = studio.mflow(&format!("session send {id} SCRIPT:main")).exits(status).says(cause);
        assert!(!run.stderr.contains(KEY) && studio.session(&id)["state"] == "failed");
    };
    fails(|| error(401, None, &format!("bad key {KEY}")), 3, "check the key in SCRIPTED_KEY");
    fails(|| error(500, Some("0"), "it broke"), 5, "answered 500: it broke");
    fails(|| error(429, Some("Fri, 01 Jan 2100 00:00:00 GMT"), "quota"), 5, "resume it in");
    fails(|| error(404, None, "no such model"), 3, "check the model's name");
    fails(|| Reply::Text(String::new()), 1, "empty reply");
    studio.model.rule("main", |_| Reply::done());
    studio.mflow(&format!("session send {id} again")).ok().says("done");
}

#[test]
fn an_overflow_compacts_the_conversation_and_keeps_the_goal_and_the_request() {
    let studio = studio(&[("a", "the needle\n"), ("agents.md", "\u{FEFF}Use tabs.\r\n")]);
    let (run, sent) = studio.run("--goal 'be brief' --criterion 'it builds'", |model| {
        model.read("a");
        model.reply(error(400, None, "prompt is too long: 250000 tokens"));
        model.request.body.to_string()
    });
    assert_eq!(run.ok().events("session.compacted").len(), 1);
    ["be brief", "it builds", "SCRIPT:main", "\\n\\nUse tabs."]
        .iter()
        .for_each(|part| assert_has(&sent, part));
    assert!(!sent.contains("needle") && studio.model.asides()[0].told().contains("needle"));

    studio.model.rule("main", |_| error(400, None, "prompt is too long"));
    studio.mflow("run SCRIPT:main").exits(1).says("doesn't fit");
}

#[test]
fn a_conversation_is_compacted_before_it_fills_the_context() {
    let studio = studio(&[("big", &"0123456789\n".repeat(400))]);
    let (run, told) = studio.run("--model scripted/tiny", |model| model.read("big"));
    assert_has(&told, "replaced by this summary");
    assert_eq!(run.ok().data()["usage"]["cost"], json!(null));
}

#[test]
fn a_usual_key_is_all_the_set_up_and_none_is_a_configuration_error() {
    let (repo, model) = (Scratch::repository(MFLOW, &[]), Model::start());
    repo.mflow("run hello").exits(3).says("ANTHROPIC_API_KEY");
    assert!(!repo.has(".git/mflow"));
    for [key, url] in [
        ["ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"],
        ["OPENAI_API_KEY", "OPENAI_BASE_URL"],
        ["GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"],
        ["OPENROUTER_API_KEY", "OPENROUTER_BASE_URL"],
        ["AWS_BEARER_TOKEN_BEDROCK", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"],
    ] {
        let mut command = repo.command(MFLOW);
        let run =
            Running::start(command.args(["run", "hello"]).env(key, KEY).env(url, model.url()), b"")
                .finish()
                .ok();
        assert_eq!(run.stdout, "done\n");
    }
    repo.mflow("deactivate").ok();
    repo.mflow("run hello --model ollama/any").exits(3).says("mflow is off");
}

#[test]
fn a_configuration_is_read_as_people_save_it_and_its_mistakes_have_a_line() {
    let studio = studio(&[]);
    let path = studio.repo.home.join(".config/mflow/config.toml");
    let clean = studio.repo.read(&path);
    let odd = clean
        .replace("[models]", "\n[Models]")
        .replace("default", "DEFAULT")
        .replace("'anthropic'", "'Anthropic'");
    studio.repo.write(&path, format!("\u{FEFF}{}", odd.replace('\n', "\r\n")));
    studio.mflow("run hello").ok();
    studio.repo.write(&path, clean.replace("base_url", "base_uri"));
    studio.mflow("run hello").exits(3).says("config.toml, line 3: unknown field `base_uri`");
}

#[test]
fn roles_choose_the_model_and_an_unpriced_one_costs_unknown() {
    let studio = studio(&[]);
    studio.configure(
        "anthropic",
        "subagent = 'scripted/helper'\nplan = 'scripted/planner'\nsmall = 'scripted/namer'",
    );
    let child = studio.model.script("child", |model| model.request.body["model"].clone());
    let (run, own) = studio.run("--mode plan", |model| {
        model.call("task", json!({ "prompt": "SCRIPT:child" }));
        model.request.body["model"].clone()
    });
    assert_eq!(
        [own, child.join().unwrap(), studio.model.asides()[0].body["model"].clone()],
        ["planner", "helper", "namer"]
    );
    assert_eq!(studio.session(&run.ok().id())["title"], "done");
    studio.mflow("run hello --mode plan").ok().says("cost unknown");
    assert_eq!(studio.mflow("models --json").ok().data()["roles"]["build"], "scripted/m");
}

#[test]
fn prompt_caching_is_on_until_the_narrowest_rule_says_otherwise() {
    let studio = studio(&[]);
    let is_cached =
        || studio.run("", |model| model.request.body.to_string().contains("cache_control")).1;
    assert!(is_cached());
    for (change, expected) in [
        ("disable --global", false),
        ("enable", true),
        ("disable --provider scripted", false),
        ("enable --provider scripted --model m", true),
    ] {
        studio.mflow(&format!("cache {change}")).ok();
        assert_eq!(is_cached(), expected, "{change}");
    }
    studio.mflow("cache disable --provider nobody").exits(3);
}

#[test]
fn setup_connects_a_server_without_storing_a_key() {
    let (repo, model) = (Scratch::repository(MFLOW, &[]), Model::start());
    repo.pipe("setup", format!("none\n\nlocal/m\n{}/v1\n\n", model.url())).ok();
    repo.mflow("run hello").ok().says("done");
}
