//! Runs a harness headless, offline, in a scratch repository.

use std::path::{Path, PathBuf};
use std::process::Command;

use mflow_harness::Harness;
use serde_json::{Value, json};

use crate::model::{Model, Turn};
use crate::tools::Tools;
use crate::{Run, Running, Scratch};

pub const NODE_MODULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../harnesses/node_modules");

pub const FOUR: [Harness; 4] =
    [Harness::Claude, Harness::Codex, Harness::Gemini, Harness::OpenCode];

pub struct Lab {
    pub repo: Scratch,
    pub model: Model,
}

/// The harness's own program, from the package for this platform.
fn program(harness: Harness) -> PathBuf {
    let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
    let path = Path::new(NODE_MODULES).join(match harness {
        Harness::Claude => format!("@anthropic-ai/claude-code-linux-{arch}/claude"),
        Harness::OpenCode => format!("opencode-linux-{arch}/bin/opencode"),
        _ => format!(".bin/{}", harness.name()),
    });
    assert!(path.exists(), "{} is missing; use tests/harnesses/run", path.display());
    path
}

impl Lab {
    /// With each of the four harnesses set up as a user would have it, but without mflow.
    pub fn new(mflow: &str, files: &[(&str, &str)]) -> Self {
        let interfaces = std::fs::read_to_string("/proc/net/route").unwrap();
        assert_eq!(
            interfaces.lines().skip(1).count(),
            0,
            "harnesses may run only with no way out; use tests/harnesses/run"
        );
        let lab = Self { repo: Scratch::repository(mflow, files), model: Model::start() };
        let (repo, url) = (&lab.repo, lab.model.url());
        repo.link_host_program("node");
        repo.connect(&lab.model, "anthropic", "");
        let provider = format!(
            "[model_providers.scripted]\nname = 'scripted'\nbase_url = '{url}/v1'\nenv_key = 'SCRIPTED_KEY'\nwire_api = 'responses'\n"
        );
        repo.write(
            repo.home.join(".codex/config.toml"),
            format!("model = 'gpt-5.5'\nmodel_provider = 'scripted'\n{provider}"),
        );
        let gemini = json!({
            "security": { "auth": { "selectedType": "gemini-api-key" } },
            "model": { "name": "gemini-2.5-pro", "disableLoopDetection": true },
            "privacy": { "usageStatisticsEnabled": false },
        });
        repo.write(repo.home.join(".gemini/settings.json"), gemini.to_string());
        repo.write(
            repo.home.join(".gemini/trustedFolders.json"),
            json!({ repo.top.to_str().unwrap(): "TRUST_PARENT" }).to_string(),
        );
        let provider = json!({ "npm": "@ai-sdk/openai-compatible", "options": { "baseURL": format!("{url}/v1"), "apiKey": "none" }, "models": { "m": {} } });
        repo.write(
            repo.home.join(".config/opencode/opencode.json"),
            json!({ "model": "scripted/m", "provider": { "scripted": provider } }).to_string(),
        );
        lab
    }

    /// Activates mflow, and gives the trust that a user would.
    pub fn guard(&self, harness: Harness) {
        self.repo.mflow(&format!("activate --harness {}", harness.name())).ok();
        if harness == Harness::Codex {
            self.trust_codex_project();
            self.trust_codex_hooks();
        }
    }

    fn add_to_codex_config(&self, toml: &str) {
        let path = self.repo.home.join(".codex/config.toml");
        self.repo.write(&path, self.repo.read(&path) + toml);
    }

    pub fn trust_codex_project(&self) {
        self.add_to_codex_config(&format!(
            "[projects.{:?}]\ntrust_level = 'trusted'\n",
            self.repo.top
        ));
    }

    /// Codex itself says under which key and hash it would record the trust.
    pub fn trust_codex_hooks(&self) {
        let mut server =
            Running::with_open_input(self.command(Harness::Codex, &self.repo).arg("app-server"));
        server.send(&json!({ "id": 1, "method": "initialize", "params": { "clientInfo": { "name": "test", "version": "1" } } }).to_string());
        server.send(&json!({ "method": "initialized" }).to_string());
        server.send(
            &json!({ "id": 2, "method": "hooks/list", "params": { "cwds": [self.repo.top] } })
                .to_string(),
        );
        let answer = server
            .lines()
            .map(|line| serde_json::from_str::<Value>(&line).unwrap())
            .find(|answer| answer["id"] == 2)
            .unwrap();
        server.finish();
        let found = &answer["result"]["data"][0];
        assert!(found["warnings"] == json!([]) && found["hooks"] != json!([]), "{answer:#}");
        for hook in found["hooks"].as_array().unwrap() {
            self.add_to_codex_config(&format!(
                "[hooks.state.{}]\ntrusted_hash = {}\n",
                hook["key"], hook["currentHash"]
            ));
        }
    }

    pub fn command(&self, harness: Harness, folder: &Scratch) -> Command {
        let mut command = folder.command(program(harness));
        self.connect(harness, &mut command);
        command
    }

    /// `mflow` with these words, able to run `harnesses` and its own agent.
    pub fn mflow_command(&self, harnesses: &[Harness], words: &str) -> Command {
        let mut command = self.repo.command(&self.repo.program);
        for harness in harnesses {
            if !self.repo.outside("bin").join(harness.name()).exists() {
                self.repo.link_program(harness.name(), &program(*harness));
            }
            self.connect(*harness, &mut command);
        }
        command.args(shlex::split(words).unwrap()).env("SCRIPTED_KEY", "none");
        command
    }

    pub fn mflow(&self, harnesses: &[Harness], words: &str) -> Run {
        Running::start(&mut self.mflow_command(harnesses, words), b"").finish()
    }

    /// A script for the model of `harness`.
    pub fn script<T: Send + 'static>(
        &self,
        harness: Harness,
        name: &str,
        script: impl FnOnce(&mut Tools<'_>) -> T + Send + 'static,
    ) -> std::thread::JoinHandle<T> {
        let top = self.repo.top.clone();
        self.model.script(name, move |turn| script(&mut Tools { harness, turn, top }))
    }

    fn connect(&self, harness: Harness, command: &mut Command) {
        let url = self.model.url();
        command.envs(match harness {
            Harness::Claude => vec![
                ("ANTHROPIC_BASE_URL", &url[..]),
                ("ANTHROPIC_API_KEY", "none"),
                ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
            ],
            Harness::Codex => vec![("SCRIPTED_KEY", "none")],
            Harness::Gemini => {
                vec![("GOOGLE_GEMINI_BASE_URL", &url[..]), ("GEMINI_API_KEY", "none")]
            }
            _ => vec![("OPENCODE_DISABLE_MODELS_FETCH", "1"), ("npm_config_offline", "true")],
        });
    }

    /// Runs one session in `folder`, whose model is `script`, and returns what that returns.
    pub fn run_in<T: Send + 'static>(
        &self,
        harness: Harness,
        folder: &Scratch,
        script: impl FnOnce(&mut Tools<'_>) -> T + Send + 'static,
    ) -> T {
        let (name, top) = (harness.name(), folder.top.clone());
        let model = self
            .model
            .script(name, move |turn: &mut Turn| script(&mut Tools { harness, turn, top }));
        let (mut command, prompt) = (self.command(harness, folder), format!("SCRIPT:{name}"));
        command.args(match harness {
            Harness::Claude => vec![
                "-p",
                &prompt,
                "--permission-mode",
                "acceptEdits",
                "--allowedTools",
                "Bash",
                "mcp__mflow",
            ],
            // Its sandbox would keep the scripts' git commands from writing.
            Harness::Codex => vec!["exec", "-s", "danger-full-access", &prompt],
            Harness::Gemini => vec!["-p", &prompt, "--approval-mode", "yolo"],
            _ => vec!["run", &prompt],
        });
        let run = Running::start(&mut command, b"").finish().ok();
        model.join().unwrap_or_else(|_| {
            panic!(
                "the script failed; {harness} said {run:#?}\n{}",
                self.repo.mflow("events").stdout
            )
        })
    }

    /// An OpenCode session that asks before each edit. Its `run` command would answer "no" itself,
    /// so the prompt goes to its server.
    pub fn run_opencode_asking<T: Send + 'static>(
        &self,
        script: impl FnOnce(&mut Tools<'_>) -> T + Send + 'static,
    ) -> T {
        let harness = Harness::OpenCode;
        let model = self.script(harness, "asking", script);
        let mut command = self.command(harness, &self.repo);
        let mut server = Running::start(
            command.args(["serve", "--port", "0"]).env("OPENCODE_PERMISSION", r#"{"edit":"ask"}"#),
            b"",
        );
        let mut lines = server.lines();
        let url =
            lines.find_map(|line| Some(line[line.find("http://")?..].trim().to_owned())).unwrap();
        let prompt = "const post = (path, body) => fetch(process.argv[1] + path, { method: 'POST', headers: { 'content-type': 'application/json' }, body: JSON.stringify(body) }).then((answer) => answer.json());
            post('/session', {}).then(({ id }) => post(`/session/${id}/message`, { parts: [{ type: 'text', text: 'SCRIPT:asking' }] }))";
        Running::start(self.repo.command("node").args(["-e", prompt, &url]), b"").finish().ok();
        model.join().unwrap()
    }

    pub fn run<T: Send + 'static>(
        &self,
        harness: Harness,
        script: impl FnOnce(&mut Tools<'_>) -> T + Send + 'static,
    ) -> T {
        self.run_in(harness, &self.repo, script)
    }
}
