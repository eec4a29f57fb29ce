//! A scratch repository whose built-in agent is connected to a scripted model.

use std::process::Command;

use serde_json::Value;

use crate::model::{Model, Turn};
use crate::{Run, Running, Scratch};

pub const KEY: &str = "sk-scripted-0123456789";

pub struct Studio {
    pub repo: Scratch,
    pub model: Model,
}

impl Studio {
    /// In Anthropic's format.
    pub fn new(program: &str, files: &[(&str, &str)]) -> Self {
        Self::speaking("anthropic", program, files)
    }

    /// A million tokens cost a dollar in, and ten out.
    pub fn speaking(api: &str, program: &str, files: &[(&str, &str)]) -> Self {
        let studio =
            Self { repo: Scratch::repository(program, files).activated(), model: Model::start() };
        studio.configure(api, "");
        studio
    }

    /// `more` follows the table `[models]`.
    pub fn configure(&self, api: &str, more: &str) {
        self.repo.connect(&self.model, api, more);
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = self.repo.command(&self.repo.program);
        command.args(shlex::split(words).unwrap()).env("SCRIPTED_KEY", KEY);
        command
    }

    /// `words` are split as a shell would.
    pub fn mflow(&self, words: &str) -> Run {
        self.spawn(words).finish()
    }

    pub fn spawn(&self, words: &str) -> Running {
        Running::start(&mut self.command(words), b"")
    }

    /// `mflow run --json` with these flags, against `script`.
    #[track_caller]
    pub fn run<T: Send + 'static>(
        &self,
        flags: &str,
        script: impl FnOnce(&mut Turn) -> T + Send + 'static,
    ) -> (Run, T) {
        let model = self.model.script("main", script);
        let run = self.mflow(&format!("run SCRIPT:main --json {flags}"));
        assert!(![2, 6].contains(&run.status), "{run:#?}");
        let told = model.join().unwrap_or_else(|_| panic!("the script failed: {run:#?}"));
        (run, told)
    }

    /// Makes a session, hands it a prompt to answer in the background, and returns its id.
    #[track_caller]
    pub fn start(&self, prompt: &str, flags: &str) -> String {
        let id = self.mflow("session create --json").ok().id();
        self.mflow(&format!("session send {id} '{prompt}' --async {flags}")).ok();
        id
    }

    #[track_caller]
    pub fn session(&self, id: &str) -> Value {
        self.mflow(&format!("session get {id} --json")).ok().data()
    }
}

impl Scratch {
    /// Makes `model` the built-in agent's default. Its key is in `SCRIPTED_KEY`.
    pub fn connect(&self, model: &Model, api: &str, more: &str) {
        let url = model.url() + if api == "openrouter" { "/api/v1" } else { "/v1" };
        let provider = format!(
            "[providers.scripted]\napi = '{api}'\nbase_url = '{url}'\napi_key_env = 'SCRIPTED_KEY'\n"
        );
        let priced = "models.m = { input = 1.0, output = 10.0 }\nmodels.tiny = { context = 1000 }";
        self.write(
            self.home.join(".config/mflow/config.toml"),
            format!("{provider}{priced}\n[models]\ndefault = 'scripted/m'\n{more}"),
        );
    }
}
