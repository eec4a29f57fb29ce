//! Follows a script's structure, keeping track of its folder and simple variables.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use brush_parser::ast::{
    AndOr, AssignmentName, AssignmentValue, Command, CommandPrefixOrSuffixItem as Item,
    CompoundCommand, CompoundList, CompoundListItem, IoFileRedirectKind, IoFileRedirectTarget,
    IoRedirect, Pipeline, SeparatorOperator, SimpleCommand,
};
use brush_parser::{Parser, ParserOptions};
use mflow_protocol::{Condition, Intent, Lines, Way, limits};

use super::Effects;
use super::writes::Pace;

/// What a subshell inherits and can't change for its parent.
#[derive(Clone)]
pub struct Scope {
    /// Unknown after a `cd` to somewhere that can't be told.
    pub cwd: Option<PathBuf>,
    pub variables: HashMap<String, String>,
    pub pushed: Vec<Option<PathBuf>>,
    /// The file that the current command reads with `<`.
    pub input_file: Option<PathBuf>,
}

pub struct Walk {
    pub effects: Effects,
    pub scope: Scope,
    pub options: ParserOptions,
    /// The file, among the effects, whose text is going down the current pipeline.
    pub last_viewed: Option<usize>,
    pub pace: Pace,
    /// For the part that is being followed.
    pub condition: Condition,
    /// For all that comes after an `exit` or a `set -e`.
    pub condition_of_rest: Condition,
    /// Whether the whole command fails if this part does.
    decides_status: bool,
    depth: usize,
    /// Loops in loops would otherwise multiply without bound.
    commands_left: usize,
}

impl Walk {
    pub fn run(script: &str, cwd: PathBuf, home: Option<PathBuf>) -> Effects {
        let variables = home
            .and_then(|home| Some(("HOME".to_owned(), home.to_str()?.to_owned())))
            .into_iter()
            .collect();
        let scope = Scope { cwd: Some(cwd), variables, pushed: Vec::new(), input_file: None };
        let commands_left = limits::PATHS_PER_REQUEST.most;
        let mut walk = Self {
            effects: Effects::default(),
            scope,
            options: ParserOptions::default(),
            last_viewed: None,
            pace: Pace::default(),
            condition: Condition::Always,
            condition_of_rest: Condition::Always,
            decides_status: true,
            depth: 0,
            commands_left,
        };
        walk.script(script);
        walk.pace.mark_streams(&mut walk.effects.writes);
        walk.effects.condition = walk.pace.condition();
        walk.effects
    }

    pub fn script(&mut self, script: &str) {
        // A `<<''` needs its line's end and an empty line, and a `\` may take one more.
        let script = format!("{script}\n\n\n");
        match Parser::new(script.as_bytes(), &self.options).parse_program() {
            Ok(program) if self.depth < limits::SHELL_DEPTH => {
                self.depth += 1;
                self.items(program.complete_commands.iter().flat_map(|list| &list.0).collect());
                self.depth -= 1;
            }
            _ => self.lose_track(),
        }
    }

    pub fn subshell<T>(&mut self, inside: impl FnOnce(&mut Self) -> T) -> T {
        let scope = self.scope.clone();
        let result = inside(self);
        self.scope = scope;
        result
    }

    fn list(&mut self, list: &CompoundList) {
        self.items(list.0.iter().collect());
    }

    fn items(&mut self, items: Vec<&CompoundListItem>) {
        for (at, CompoundListItem(chain, separator)) in items.iter().enumerate() {
            let is_job = matches!(separator, SeparatorOperator::Async);
            self.effects.leaves_job |= is_job;
            let has_only_and = chain.additional.iter().all(|it| matches!(it, AndOr::And(_)));
            let decides = self.decides_status && at + 1 == items.len() && has_only_and && !is_job;
            self.under(Condition::Always, decides, |walk| walk.pipeline(&chain.first));
            let condition = if decides { Condition::Success } else { Condition::Unknown };
            for AndOr::And(pipeline) | AndOr::Or(pipeline) in &chain.additional {
                self.under(condition, decides, |walk| walk.pipeline(pipeline));
            }
        }
    }

    fn under(
        &mut self,
        condition: Condition,
        decides_status: bool,
        inside: impl FnOnce(&mut Self),
    ) {
        let outer = (self.condition, self.decides_status);
        (self.condition, self.decides_status) = (outer.0.max(condition), decides_status);
        inside(self);
        (self.condition, self.decides_status) = outer;
    }

    fn pipeline(&mut self, pipeline: &Pipeline) {
        self.last_viewed = None;
        let outer = self.pace.begin_pipeline();
        if let ([only], false) = (&pipeline.seq[..], pipeline.bang) {
            self.command(only, None);
        } else {
            self.under(Condition::Always, false, |walk| {
                let run = |input, command| walk.subshell(|walk| walk.command(command, input));
                pipeline.seq.iter().fold(None, run);
            });
        }
        self.pace.end_pipeline(outer);
    }

    /// Returns what the command prints, if that is known.
    fn command(&mut self, command: &Command, input: Option<String>) -> Option<String> {
        let Some(left) = self.commands_left.checked_sub(1) else {
            self.lose_track();
            return None;
        };
        self.commands_left = left;
        match command {
            Command::Simple(simple) => return self.simple(simple, input),
            Command::Compound(compound, redirects) => {
                redirects
                    .iter()
                    .flat_map(|list| &list.0)
                    .for_each(|redirect| self.redirect_output(redirect, None));
                match compound {
                    CompoundCommand::BraceGroup(_) | CompoundCommand::Subshell(_) => {
                        self.compound(compound)
                    }
                    CompoundCommand::ForClause(_) => {
                        self.under(Condition::Always, false, |walk| walk.compound(compound))
                    }
                    _ => self.under(Condition::Unknown, false, |walk| walk.compound(compound)),
                }
            }
            // A function's body may never run. Calling it is running an unknown program.
            Command::Function(_) => {}
        }
        None
    }

    fn compound(&mut self, compound: &CompoundCommand) {
        match compound {
            // The parser also takes `( ( command ) )` for arithmetic.
            CompoundCommand::Arithmetic(_) => self.lose_track(),
            CompoundCommand::ExtendedTest(_) => {}
            CompoundCommand::ArithmeticForClause(clause) => self.list(&clause.body.list),
            CompoundCommand::BraceGroup(group) => self.list(&group.list),
            CompoundCommand::Subshell(subshell) => self.subshell(|walk| walk.list(&subshell.list)),
            CompoundCommand::ForClause(clause) => {
                let values: Vec<_> = clause
                    .values
                    .iter()
                    .flatten()
                    .flat_map(|word| self.expand(&word.value))
                    .collect();
                for value in if values.is_empty() { vec![None] } else { values } {
                    self.set(&clause.variable_name, value);
                    self.list(&clause.body.list);
                }
            }
            CompoundCommand::CaseClause(clause) => clause
                .cases
                .iter()
                .filter_map(|case| case.cmd.as_ref())
                .for_each(|list| self.list(list)),
            CompoundCommand::IfClause(clause) => {
                let others = clause
                    .elses
                    .iter()
                    .flatten()
                    .flat_map(|other| other.condition.iter().chain([&other.body]));
                [&clause.condition, &clause.then]
                    .into_iter()
                    .chain(others)
                    .for_each(|list| self.list(list));
            }
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                self.list(&clause.0);
                self.list(&clause.1.list);
            }
            CompoundCommand::Coprocess(coprocess) => {
                drop(self.subshell(|walk| walk.command(&coprocess.body, None)))
            }
        }
    }

    pub fn set(&mut self, name: &str, value: Option<String>) {
        match value {
            Some(value) => self.scope.variables.insert(name.to_owned(), value),
            None => self.scope.variables.remove(name),
        };
    }

    fn simple(&mut self, command: &SimpleCommand, mut input: Option<String>) -> Option<String> {
        let prefix = command.prefix.iter().flat_map(|prefix| &prefix.0).map(|item| (item, false));
        let suffix = command.suffix.iter().flat_map(|suffix| &suffix.0).map(|item| (item, true));
        let mut words: Vec<_> =
            command.word_or_name.iter().flat_map(|word| self.expand(&word.value)).collect();
        let assigns = words
            .first()
            .is_none_or(|name| matches!(name.as_deref(), Some("export" | "local" | "declare")));
        let mut redirects = Vec::new();
        for (item, is_argument) in prefix.chain(suffix) {
            match item {
                Item::AssignmentWord(assignment, word) if assigns || !is_argument => {
                    if !assigns || is_argument {
                        self.note_variable(&word.value);
                    }
                    let value = if let AssignmentValue::Scalar(word) = &assignment.value {
                        self.evaluate(&word.value)
                    } else {
                        None
                    };
                    if let (AssignmentName::VariableName(name), true) = (&assignment.name, assigns)
                    {
                        self.set(name, value.filter(|_| !assignment.append));
                    }
                }
                Item::Word(word) | Item::AssignmentWord(_, word) => {
                    words.extend(self.expand(&word.value))
                }
                Item::ProcessSubstitution(_, subshell) => {
                    self.subshell(|walk| walk.list(&subshell.list));
                    words.push(None);
                }
                Item::IoRedirect(IoRedirect::HereDocument(_, document)) => {
                    input = self.here_document(document)
                }
                Item::IoRedirect(IoRedirect::HereString(_, word)) => {
                    input = self.evaluate(&word.value).map(|text| text + "\n")
                }
                Item::IoRedirect(redirect) => redirects.push(redirect),
            }
        }
        self.scope.input_file = redirects.iter().find_map(|redirect| match redirect {
            IoRedirect::File(_, IoFileRedirectKind::Read, IoFileRedirectTarget::Filename(word)) => {
                self.evaluate(&word.value).and_then(|name| self.path(&name))
            }
            _ => None,
        });
        // Redirections are opened before a `cd` takes effect.
        let before = self.scope.cwd.clone();
        let mut output = self.program(&words, input);
        let after = std::mem::replace(&mut self.scope.cwd, before);
        for redirect in redirects {
            let takes_output = matches!(
                redirect,
                IoRedirect::File(
                    None | Some(1),
                    IoFileRedirectKind::Write
                        | IoFileRedirectKind::Clobber
                        | IoFileRedirectKind::Append,
                    _
                )
            );
            self.redirect_output(redirect, output.take_if(|_| takes_output));
        }
        self.scope.cwd = after;
        output
    }

    fn redirect_output(&mut self, redirect: &IoRedirect, content: Option<String>) {
        let (word, intent) = match redirect {
            IoRedirect::File(_, _, IoFileRedirectTarget::ProcessSubstitution(_, subshell)) => {
                return self.subshell(|walk| walk.list(&subshell.list));
            }
            IoRedirect::File(_, kind, IoFileRedirectTarget::Filename(word)) => match kind {
                IoFileRedirectKind::Write | IoFileRedirectKind::Clobber => {
                    (word, Intent::Replace(content))
                }
                IoFileRedirectKind::Append if let Some(more) = content => {
                    let name = self.evaluate(&word.value);
                    return self.touch_as(name.as_deref(), Intent::Amend, Way::Appends(more));
                }
                IoFileRedirectKind::Append | IoFileRedirectKind::ReadAndWrite => {
                    (word, Intent::Amend)
                }
                IoFileRedirectKind::Read => (word, Intent::Read(Lines::ALL)),
                IoFileRedirectKind::DuplicateInput | IoFileRedirectKind::DuplicateOutput => return,
            },
            IoRedirect::OutputAndError(word, appends) => {
                (word, if *appends { Intent::Amend } else { Intent::Replace(None) })
            }
            IoRedirect::File(..) | IoRedirect::HereDocument(..) | IoRedirect::HereString(..) => {
                return;
            }
        };
        let name = self.evaluate(&word.value);
        self.touch(name.as_deref(), intent);
    }

    /// Where `name` points from the current folder, unresolved.
    pub fn path(&self, name: &str) -> Option<PathBuf> {
        let name = Path::new(name);
        if name.is_absolute() {
            Some(name.to_owned())
        } else {
            self.scope.cwd.as_ref().map(|cwd| cwd.join(name))
        }
    }
}
