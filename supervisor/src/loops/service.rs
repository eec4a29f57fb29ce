//! The loops' daemon as a systemd user unit or a launchd agent, one for each repository.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use mflow_client::worktree::Worktree;
use mflow_harness::Environment;
use mflow_platform::files::{failed, remove_if_present, replace, shown};
use mflow_platform::os;
use mflow_platform::settings::read_settings;
use mflow_protocol::{Code, Error, Result, named, text};

named! {
    pub enum Manager("service manager") {
        Systemd = "systemd",
        Launchd = "launchd",
    }
}

/// All that a unit holds of the user's environment. Keys go in a file of their own.
const PASSED: [&str; 5] = ["PATH", "HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "CODEX_HOME"];

pub struct Service {
    pub manager: Manager,
    pub name: String,
    pub path: PathBuf,
    /// Where the user keeps the keys that it needs.
    pub keys: PathBuf,
    log: PathBuf,
    words: Vec<String>,
    environment: Environment,
}

const KEYS: &str = "mflow/loops.env";

/// `base`, with the user's variables for loops.
pub fn with_keys(base: Environment) -> Result<Environment> {
    match base.config_home() {
        Some(config) => with_variables_of(&config.join(KEYS), base),
        None => Ok(base),
    }
}

/// `base`, with the `NAME=value` lines of `path`, which need not exist.
pub fn with_variables_of(path: &Path, mut base: Environment) -> Result<Environment> {
    let source = read_settings(path)?.unwrap_or_default();
    for variable in dotenvy::from_read_iter(source.trim_start_matches('\u{FEFF}').as_bytes()) {
        // The library's error quotes the line, and so the key.
        let (name, value) = variable.map_err(|_| {
            Error::config(format!("{} has a line that is not NAME=value", shown(path)))
                .hint("correct it")
        })?;
        base.set(&name, value);
    }
    Ok(base)
}

impl Service {
    pub fn new(
        manager: Option<Manager>,
        worktree: &Worktree,
        program: &str,
        environment: Environment,
    ) -> Result<Self> {
        let manager =
            manager.unwrap_or(if os::IS_MACOS { Manager::Launchd } else { Manager::Systemd });
        let (home, config) = environment
            .home()
            .zip(environment.config_home())
            .ok_or_else(|| Error::config("a service needs a home folder").hint("set HOME"))?;
        let name = format!(
            "mflow-loops-{}",
            &blake3::hash(worktree.main().as_os_str().as_encoded_bytes()).to_hex()[..10]
        );
        let path = match manager {
            Manager::Systemd => config.join(format!("systemd/user/{name}.service")),
            Manager::Launchd => home.join(format!("Library/LaunchAgents/{name}.plist")),
        };
        let keys = config.join(KEYS);
        let (Some(top), Some(keys_text)) = (worktree.main().to_str(), keys.to_str()) else {
            return Err(Error::config("a service can't name a path that is not UTF-8")
                .hint("run `mflow loops daemon --execute` yourself"));
        };
        let words = [program, "-C", top, "loops", "daemon", "--execute", "--env-file", keys_text]
            .map(str::to_owned)
            .into();
        Ok(Self {
            manager,
            name,
            path,
            keys,
            log: worktree.state.file("loops.log"),
            words,
            environment,
        })
    }

    fn passed(&self) -> impl Iterator<Item = (&str, &str)> {
        PASSED.into_iter().filter_map(|name| Some((name, self.environment.get(name)?)))
    }

    /// What its daemon will have.
    pub fn own_environment(&self) -> Result<Environment> {
        with_variables_of(&self.keys, self.environment.without(|name| !PASSED.contains(&name)))
    }

    fn unit(&self) -> String {
        let quoted = |word: &str| {
            let escape = |c: char| match c {
                '\\' | '"' => format!("\\{c}"),
                '%' => "%%".to_owned(),
                c if c.is_ascii_control() => format!("\\x{:02x}", c as u8),
                c => c.to_string(),
            };
            format!("\"{}\"", word.chars().map(escape).collect::<String>())
        };
        // Variables are expanded in the arguments only.
        let arguments: String = self.words[1..]
            .iter()
            .map(|word| format!(" {}", quoted(&word.replace('$', "$$"))))
            .collect();
        let variables: String = self
            .passed()
            .map(|(name, value)| format!("Environment={}\n", quoted(&format!("{name}={value}"))))
            .collect();
        // Exit statuses 2 and 3 mean that the repository is gone or mflow is off. Its coordinator serves others too.
        format!(
            "[Unit]\nDescription=mflow loops\n\n[Service]\nExecStart={}{arguments}\n{variables}Restart=on-failure\nRestartSec=10\n\
            RestartPreventExitStatus=2 3\nKillMode=process\n\n[Install]\nWantedBy=default.target\n",
            quoted(&self.words[0])
        )
    }

    fn plist(&self) -> Vec<u8> {
        let variables: serde_json::Map<_, _> =
            self.passed().map(|(name, value)| (name.to_owned(), value.into())).collect();
        let job = serde_json::json!({
            "Label": self.name, "ProgramArguments": self.words, "EnvironmentVariables": variables, "RunAtLoad": true,
            "KeepAlive": { "SuccessfulExit": false }, "ThrottleInterval": 60, "StandardErrorPath": text::from_path(&self.log),
        });
        let mut bytes = Vec::new();
        plist::to_writer_xml(&mut bytes, &job).expect("it has only strings, numbers and truths");
        bytes
    }

    fn run(&self, program: &str, words: &[&str]) -> Result<String> {
        let absent = || {
            Error::unavailable(format!("{} is not running here", self.manager))
                .hint("`mflow loops activate` starts a supervisor that needs none")
        };
        let mut command = Command::new(self.environment.find_program(program).ok_or_else(absent)?);
        let output = command
            .args(words)
            .env_clear()
            .envs(self.environment.variables())
            .stdin(Stdio::null())
            .output()
            .map_err(|_| absent())?;
        match output.status.success() {
            true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
            false => Err(Error {
                message: format!(
                    "{program} failed: {}",
                    String::from_utf8_lossy(&output.stderr).trim()
                ),
                ..absent()
            }),
        }
    }

    fn systemctl(&self, verb: &[&str]) -> Result<()> {
        self.run("systemctl", &[&["--user"], verb].concat()).map(drop)
    }

    fn launchctl(&self, verb: &str, is_of_job: bool, more: &[&str]) -> Result<()> {
        let domain = format!("gui/{}", os::user_id());
        let target = if is_of_job { format!("{domain}/{}", self.name) } else { domain };
        self.run("launchctl", &[&[verb, &target], more].concat()).map(drop)
    }

    pub fn has_manager(&self) -> bool {
        match self.manager {
            Manager::Systemd => self.systemctl(&["show-environment"]),
            Manager::Launchd => self.launchctl("print", false, &[]),
        }
        .is_ok()
    }

    /// Writes its file, so that it starts at each login.
    pub fn install(&self) -> Result<()> {
        let bytes =
            if self.manager == Manager::Systemd { self.unit().into_bytes() } else { self.plist() };
        replace(&self.path, &bytes, Some(0o644))
            .map_err(|error| failed(Code::Config, "write", &self.path, &error))?;
        if self.manager == Manager::Systemd && self.has_manager() {
            self.systemctl(&["daemon-reload"])?;
            self.systemctl(&["enable", &self.name])?;
        }
        Ok(())
    }

    pub fn start(&self) -> Result<()> {
        match self.manager {
            Manager::Systemd => self.systemctl(&["start", &self.name]),
            Manager::Launchd => self
                .launchctl("kickstart", true, &[])
                .or_else(|_| self.launchctl("bootstrap", false, &[&self.path.to_string_lossy()])),
        }
    }

    pub fn stop(&self) -> Result<()> {
        match self.manager {
            Manager::Systemd => self.systemctl(&["stop", &self.name]),
            Manager::Launchd if self.launchctl("print", true, &[]).is_err() => Ok(()),
            Manager::Launchd => self.launchctl("bootout", true, &[]),
        }
    }

    pub fn uninstall(&self) -> Result<()> {
        let is_managed = self.path.exists() && self.has_manager();
        let is_unit = is_managed && self.manager == Manager::Systemd;
        is_managed.then(|| self.stop()).transpose()?;
        is_unit.then(|| self.systemctl(&["disable", &self.name])).transpose()?;
        remove_if_present(&self.path)
            .map_err(|error| failed(Code::Config, "delete", &self.path, &error))?;
        is_unit.then(|| self.systemctl(&["daemon-reload"])).transpose().map(drop)
    }

    pub fn logs(&self) -> Result<String> {
        match self.manager {
            Manager::Systemd => self.run(
                "journalctl",
                &["--user", "--unit", &self.name, "--lines", "200", "--no-pager"],
            ),
            Manager::Launchd => read_settings(&self.log).map(Option::unwrap_or_default),
        }
    }
}
