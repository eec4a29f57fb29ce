//! Development tools: test runners and linters, which edit no source, and formatters and package
//! managers, which edit it in known ways.

use std::path::{Path, PathBuf};

use mflow_platform::files::resolve;
use mflow_protocol::Way;

use super::args::{Args, Word};
use super::programs::is_one_of;
use super::walk::Walk;

const CHECKERS: &str = "ava bandit bats ctest flake8 golangci-lint jest mocha mypy phpunit pylint py.test \
    pyright pytest rspec shellcheck staticcheck tap unittest vitest yamllint";
/// With one of these, a test runner rewrites the results that it expects.
const UPDATES: &str = "-u --update --updateSnapshot --update-snapshots --snapshot-update \
            --bless --fix -update --add-noqa --accept --force-regen";
/// So it does with one of these words in a variable's name or value, as in `UPDATE_EXPECT=1`.
const UPDATING_WORDS: &str =
    "accept bless golden overwrite record regen regenerate snapshot snapshots update";
const JAVASCRIPT: &str = ".js .jsx .mjs .cjs .ts .tsx .mts .cts .vue .svelte .json .jsonc .css";

/// A formatter: its name, the endings of its files, and the options of which it needs one to write them.
const FORMATTERS: [(&str, &str, &str); 18] = [
    ("autoflake", ".py", "-i --in-place"),
    ("autopep8", ".py", "-i --in-place"),
    ("black", ".py .pyi", ""),
    ("clang-format", "", "-i"),
    ("dprint", "", ""),
    ("eslint", JAVASCRIPT, "--fix"),
    ("gofmt", ".go", "-w"),
    ("gofumpt", ".go", "-w"),
    ("goimports", ".go", "-w"),
    ("google-java-format", ".java", "-i -r --replace"),
    ("isort", ".py .pyi", ""),
    ("prettier", "", "-w --write"),
    ("rubocop", ".rb", "-a -A -x --autocorrect"),
    ("rustfmt", ".rs", ""),
    ("shfmt", "", "-w --write"),
    ("standard", JAVASCRIPT, "--fix"),
    ("stylua", ".lua", ""),
    ("yapf", ".py", "-i --in-place"),
];

/// A package manager: its names, its verbs that change dependencies, its manifest and its lock files.
const PACKAGE_MANAGERS: [(&str, &str, &str, &str); 7] = [
    ("cargo", "add remove rm update fetch generate-lockfile", "Cargo.toml", "Cargo.lock"),
    (
        "npm pnpm yarn bun",
        "add ci dedupe i install remove rm un uninstall up update upgrade",
        "package.json",
        "package-lock.json npm-shrinkwrap.json pnpm-lock.yaml yarn.lock bun.lock bun.lockb",
    ),
    (
        "uv poetry pdm",
        "add install lock remove sync update",
        "pyproject.toml",
        "uv.lock poetry.lock pdm.lock",
    ),
    ("pipenv", "install lock uninstall update", "Pipfile", "Pipfile.lock"),
    ("go", "get mod", "go.mod", "go.sum go.work.sum"),
    ("bundle", "add install remove update", "Gemfile", "Gemfile.lock"),
    ("composer", "install remove require update", "composer.json", "composer.lock"),
];

/// What a script or a target does, going by its name.
#[derive(PartialEq)]
enum Chore {
    Check,
    Format,
    Other,
}

impl Chore {
    fn named(name: &str) -> Self {
        let words: Vec<_> = name.split([':', '-', '_', '.']).collect();
        let has = |list| words.iter().any(|word| is_one_of(list, word));
        match (has("test tests lint check typecheck"), has("fmt format prettier")) {
            _ if has("fix update gen generate") => Self::Other,
            (true, _) => Self::Check,
            (_, true) => Self::Format,
            _ => Self::Other,
        }
    }
}

/// `@scope/name@1`, `name>=1` and `name[extra]` name their package thus.
fn package_name(spec: &str) -> String {
    // For a path or an address, the manifest has that in place of a version.
    let is_place = spec.starts_with(['.', '/']) || spec.contains("://");
    let spec =
        if is_place { spec.trim_end_matches('/').rsplit('/').next().unwrap_or(spec) } else { spec };
    let end = spec.char_indices().skip(1).find(|(_, c)| "@=<>~![: ".contains(*c));
    spec[..end.map_or(spec.len(), |(at, _)| at)].to_owned()
}

impl Walk {
    /// For `NAME=VALUE` in a program's environment.
    pub fn note_variable(&mut self, assignment: &str) {
        let assignment = assignment.to_ascii_lowercase();
        if assignment.split(['_', '=', '"', '\'']).any(|word| is_one_of(UPDATING_WORDS, word)) {
            self.lose_track();
        }
    }

    /// Any program that [`Walk::program`] doesn't know itself.
    pub fn tool(&mut self, name: &str, words: &[Word]) {
        const VALUED: &str = "-p --package -F --features --filter --config --manifest-path --prefix -C --dir --cwd \
            --with --group -G --python --line-length --edition --ignore-path --rename --registry";
        let (args, leading) = (Args::parse(words, VALUED), Args::parse_leading(words, VALUED));
        let verb_at = usize::from(leading.operand(0).is_some_and(|it| it.starts_with('+')));
        let (verb, rest) = (
            leading.operand(verb_at).unwrap_or_default(),
            leading.operands.get(verb_at + 1..).unwrap_or_default(),
        );
        let manager = PACKAGE_MANAGERS.iter().find(|(names, ..)| is_one_of(names, name));
        if let Some((_, verbs, manifest, locks)) = manager {
            let changes_dependencies = is_one_of(verbs, verb) || (name, verb) == ("yarn", "");
            // Building or running brings the lock file up to date with the manifest.
            if changes_dependencies || is_one_of("cargo uv go", name) {
                let packages =
                    args.operands.iter().skip(verb_at + 1).flatten().filter(|_| verb != "mod");
                let names =
                    changes_dependencies.then(|| packages.map(|spec| package_name(spec)).collect());
                self.manage_packages(manifest, locks, names);
            }
            if changes_dependencies {
                return self.runs_known();
            }
        }
        match (name, verb) {
            ("npx" | "bunx" | "pnpx" | "uvx", _) => self.launch(&leading.operands),
            ("uv" | "poetry" | "pipenv" | "pdm" | "pipx" | "coverage", "run")
            | ("npm" | "pnpm" | "yarn" | "bundle", "exec" | "dlx") => {
                self.launch(&Args::parse_leading(rest, VALUED).operands);
            }
            _ if name.starts_with("python") && leading.has("-m") => self.launch(&leading.operands),
            ("npm" | "pnpm" | "yarn" | "bun", "run" | "run-script") => {
                self.package_script(name, rest)
            }
            ("npm" | "pnpm" | "yarn" | "bun", _) => self.package_script(name, &leading.operands),
            ("make" | "just" | "task", _) => {
                let targets = args
                    .operands
                    .iter()
                    .flatten()
                    .filter(|word| !word.contains('=') && word.parse::<u32>().is_err());
                self.chores(&targets.map(|target| Chore::named(target)).collect::<Vec<_>>());
            }
            ("cargo", "fmt") => self.format(&args, &[Some("/".into())], ".rs", false),
            ("go" | "deno" | "terraform" | "zig" | "taplo" | "dprint", "fmt")
            | ("dart" | "mix" | "dotnet", "format") => {
                self.format(&args, &[], "", false);
            }
            ("ruff", "format") => self.format(&args, &args.operands[1..], ".py .pyi", false),
            ("ruff", _) if args.has("--fix --fix-only") => {
                self.format(&args, args.operands.get(1..).unwrap_or_default(), ".py .pyi", true)
            }
            ("biome", _) if args.has("--write --fix --apply") => {
                self.format(&args, args.operands.get(1..).unwrap_or_default(), "", true)
            }
            ("pre-commit", "run") => self.chores(&[Chore::Format]),
            _ if let Some((_, endings, needed)) = FORMATTERS.iter().find(|it| it.0 == name) => {
                match needed.is_empty() || args.has(needed) {
                    // Rustfmt also follows a file's modules.
                    true if name == "rustfmt" => self.format(&args, &[], endings, false),
                    true => self.format(
                        &args,
                        &args.operands,
                        endings,
                        is_one_of("autoflake eslint goimports", name),
                    ),
                    false => self.runs_known(),
                }
            }
            _ if words.iter().flatten().any(|word| is_one_of(UPDATES, word)) => {
                self.runs_something()
            }
            (
                "cargo",
                "bench" | "build" | "check" | "clippy" | "doc" | "metadata" | "nextest" | "test"
                | "tree",
            )
            | ("go", "build" | "list" | "test" | "vet")
            | (
                "deno" | "dotnet" | "mix" | "mvn" | "mvnw" | "gradle" | "gradlew" | "swift"
                | "playwright",
                "test" | "lint" | "check",
            )
            | ("ruff" | "biome" | "pip" | "pip3", _) => self.runs_known(),
            ("tsc", _) if args.has("--noEmit") => self.runs_known(),
            ("node", _) if leading.has("--test --check") => self.runs_known(),
            _ if is_one_of(CHECKERS, name) => self.runs_known(),
            _ => self.script_named(name),
        }
    }

    /// A script that is called `format` may do more than that, and one called `test` anything.
    pub fn script_named(&mut self, name: &str) {
        self.chores(&[if Chore::named(name) == Chore::Format {
            Chore::Format
        } else {
            Chore::Other
        }]);
    }

    fn launch(&mut self, command: &[Word]) {
        let mut command = command.to_vec();
        if let Some(Some(program)) = command.first_mut() {
            *program = package_name(program);
        }
        self.runs_known();
        self.unguarded(|walk| drop(walk.program(&command, None)));
    }

    fn chores(&mut self, chores: &[Chore]) {
        if chores.contains(&Chore::Format) {
            self.format(&Args::default(), &[], "", false);
        }
        match !chores.is_empty() && chores.iter().all(|chore| *chore == Chore::Check) {
            true => self.runs_known(),
            false => self.runs_something(),
        }
    }

    /// The top of the repository that the command runs in.
    fn project(&self) -> Option<PathBuf> {
        let cwd = resolve(self.scope.cwd.as_ref()?);
        Some(cwd.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(&cwd).to_owned())
    }

    /// With no `paths` it formats the current folder, and with `/` the project.
    fn format(&mut self, args: &Args, paths: &[Word], endings: &str, fixes_imports: bool) {
        self.runs_known();
        if args.has("--check --check-only --diff --dry-run --list-different") {
            return;
        }
        for path in if paths.is_empty() { &[None] } else { paths } {
            let name = path.as_deref().unwrap_or(".");
            // Of a glob that the formatter expands itself, the folders before the first wildcard.
            let is_literal = |part: &std::path::Component<'_>| {
                !part.as_os_str().to_string_lossy().contains(['*', '?', '{'])
            };
            let literal: PathBuf = Path::new(name.trim_end_matches("..."))
                .components()
                .take_while(is_literal)
                .collect();
            let place =
                if name == "/" { self.project() } else { self.path(&literal.to_string_lossy()) };
            match place {
                Some(place) => {
                    self.write_in(resolve(&place), endings, Way::Formats { fixes_imports })
                }
                None => self.lose_track(),
            }
        }
    }

    /// In a workspace, the manifest and the lock file may be anywhere in the project.
    fn manage_packages(&mut self, manifest: &str, locks: &str, names: Option<Vec<String>>) {
        let Some(project) = self.project() else { return self.lose_track() };
        if let Some(names) = names {
            self.write_in(project.clone(), manifest, Way::Requires(names));
        }
        self.write_in(project, locks, Way::Locks);
    }

    /// Follows a script of the nearest `package.json`.
    fn package_script(&mut self, manager: &str, words: &[Word]) {
        let Some((Some(name), arguments)) = words.split_first() else {
            return self.runs_something();
        };
        let mut folders = self.scope.cwd.iter().flat_map(|cwd| cwd.ancestors());
        let manifest = folders.find_map(|folder| {
            Some((folder.to_owned(), self.read_file(&folder.join("package.json"))?))
        });
        let (folder, scripts) = manifest.map_or_else(Default::default, |(folder, text)| {
            let all: serde_json::Value =
                serde_json::from_str(text.trim_start_matches('\u{FEFF}')).unwrap_or_default();
            (folder, all["scripts"].clone())
        });
        let has_updates = arguments.iter().flatten().any(|word| is_one_of(UPDATES, word));
        let chore = if has_updates { Chore::Other } else { Chore::named(name) };
        let Some(script) = scripts[name].as_str() else {
            // Yarn and pnpm also run an installed program by its name.
            return if chore == Chore::Other && manager != "npm" {
                self.launch(words)
            } else {
                self.chores(&[chore])
            };
        };
        let arguments = arguments.iter().flatten().filter(|word| *word != "--").map(String::as_str);
        let script = format!("{script} {}", shlex::try_join(arguments).unwrap_or_default());
        let around = |when| scripts[format!("{when}{name}")].as_str().unwrap_or_default();
        let was_opaque = std::mem::take(&mut self.effects.is_opaque);
        self.unguarded(|walk| {
            walk.scope.cwd = Some(folder);
            walk.script(&[around("pre"), &script, around("post")].join("\n"));
        });
        match std::mem::replace(&mut self.effects.is_opaque, was_opaque) {
            true => self.chores(&[chore]),
            false => self.runs_known(),
        }
    }
}
