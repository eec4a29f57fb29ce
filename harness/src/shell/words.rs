//! Evaluates shell words without running anything.

use brush_parser::ast::IoHereDocument;
use brush_parser::word::{
    self, BraceExpressionMember, BraceExpressionOrText, Parameter, ParameterExpr, TildeExpr,
    WordPiece, WordPieceWithSource,
};
use mflow_protocol::limits;

use super::walk::Walk;

/// A word's text, and the same as a glob in which only its unquoted parts are special.
#[derive(Default)]
struct Evaluated {
    text: String,
    pattern: String,
    is_glob: bool,
    is_unknown: bool,
}

impl Evaluated {
    fn push(&mut self, text: &str, is_quoted: bool) {
        self.text.push_str(text);
        self.is_glob |= !is_quoted && text.contains(['*', '?', '[']);
        self.pattern.push_str(&if is_quoted {
            glob::Pattern::escape(text)
        } else {
            text.replace("**", "*")
        });
    }
}

fn is_plain(word: &str) -> bool {
    !word.contains(['\'', '"', '\\', '$', '`', '~', '*', '?', '[', '{'])
}

impl Walk {
    /// The one string that `word` stands for, with no globs expanded.
    pub fn evaluate(&mut self, word: &str) -> Option<String> {
        Some(self.word(word)).filter(|word| !word.is_unknown).map(|word| word.text)
    }

    /// The arguments that `word` becomes. `None` stands for some that can't be told.
    pub fn expand(&mut self, word: &str) -> Vec<Option<String>> {
        if is_plain(word) {
            return vec![Some(word.to_owned())];
        }
        let braces = word
            .contains('{')
            .then(|| word::parse_brace_expansions(word, &self.options).ok().flatten())
            .flatten();
        let Some(alternatives) =
            braces.map_or_else(|| Some(vec![word.to_owned()]), |pieces| expand_braces(&pieces))
        else {
            return vec![None];
        };
        alternatives.iter().flat_map(|word| self.expand_glob(word)).collect()
    }

    fn expand_glob(&mut self, word: &str) -> Vec<Option<String>> {
        let word = self.word(word);
        if word.is_unknown || !word.is_glob {
            return vec![(!word.is_unknown).then_some(word.text)];
        }
        let folder = if word.text.starts_with('/') {
            Some("")
        } else {
            self.scope.cwd.as_ref().and_then(|cwd| cwd.to_str())
        };
        let Some(folder) = folder else { return vec![None] };
        let pattern = if folder.is_empty() {
            word.pattern
        } else {
            format!("{}/{}", glob::Pattern::escape(folder), word.pattern)
        };
        let options =
            glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let found = glob::glob_with(&pattern, options)
            .into_iter()
            .flatten()
            .flatten()
            .take(limits::PATHS_PER_REQUEST.most + 1);
        let found: Vec<_> = found
            .map(|path| path.strip_prefix(folder).unwrap_or(&path).to_str().map(str::to_owned))
            .collect();
        if found.is_empty() { vec![Some(word.text)] } else { found }
    }

    fn word(&mut self, word: &str) -> Evaluated {
        let mut evaluated = Evaluated::default();
        match word::parse(word, &self.options) {
            Ok(pieces) => self.pieces(&pieces, false, &mut evaluated),
            Err(_) => {
                evaluated.is_unknown = true;
                self.lose_track();
            }
        }
        evaluated
    }

    pub fn here_document(&mut self, document: &IoHereDocument) -> Option<String> {
        let text = &document.doc.value;
        if !document.requires_expansion || !text.contains(['$', '`', '\\']) {
            return Some(text.clone());
        }
        let mut evaluated = Evaluated::default();
        self.pieces(&word::parse_heredoc(text, &self.options).ok()?, true, &mut evaluated);
        (!evaluated.is_unknown).then_some(evaluated.text)
    }

    fn pieces(&mut self, pieces: &[WordPieceWithSource], is_quoted: bool, out: &mut Evaluated) {
        for WordPieceWithSource { piece, .. } in pieces {
            let value = match piece {
                WordPiece::Text(text) => Some((text.clone(), is_quoted)),
                WordPiece::SingleQuotedText(text) => Some((text.clone(), true)),
                WordPiece::EscapeSequence(text) => {
                    Some((text.get(1..).unwrap_or_default().replace('\n', ""), true))
                }
                WordPiece::DoubleQuotedSequence(inner) => {
                    self.pieces(inner, true, out);
                    continue;
                }
                WordPiece::TildeExpansion(TildeExpr::Home) => {
                    self.variable("HOME").map(|home| (home, true))
                }
                WordPiece::ParameterExpansion(ParameterExpr::Parameter {
                    parameter: Parameter::Named(name),
                    indirect: false,
                }) => {
                    // Unquoted, a value with spaces would be split.
                    self.variable(name)
                        .filter(|value| is_quoted || !value.contains(char::is_whitespace))
                        .map(|value| (value, is_quoted))
                }
                WordPiece::CommandSubstitution(script)
                | WordPiece::BackquotedCommandSubstitution(script) => {
                    self.subshell(|walk| walk.script(script));
                    self.substitution(script.trim()).map(|value| (value, true))
                }
                _ => None,
            };
            match value {
                Some((text, is_quoted)) if out.text.len() < limits::SHELL_BYTES => {
                    out.push(&text, is_quoted)
                }
                _ => out.is_unknown = true,
            }
        }
    }

    fn variable(&self, name: &str) -> Option<String> {
        if name == "PWD" {
            self.substitution("pwd")
        } else {
            self.scope.variables.get(name).cloned()
        }
    }

    /// The two substitutions that agents use to name a folder.
    fn substitution(&self, script: &str) -> Option<String> {
        let cwd = self.scope.cwd.as_ref()?;
        let folder = match script {
            "pwd" => cwd,
            "git rev-parse --show-toplevel" => {
                cwd.ancestors().find(|folder| folder.join(".git").exists())?
            }
            _ => return None,
        };
        folder.to_str().map(str::to_owned)
    }
}

/// `None` for a numeric range or too many results.
fn expand_braces(pieces: &[BraceExpressionOrText]) -> Option<Vec<String>> {
    const MOST: usize = 1024;
    pieces.iter().try_fold(vec![String::new()], |heads, piece| {
        let tails = match piece {
            BraceExpressionOrText::Text(text) => vec![text.clone()],
            BraceExpressionOrText::Expr(members) => {
                let expand = |member: &BraceExpressionMember| {
                    if let BraceExpressionMember::Child(pieces) = member {
                        expand_braces(pieces)
                    } else {
                        None
                    }
                };
                members.iter().map(expand).collect::<Option<Vec<_>>>()?.concat()
            }
        };
        (heads.len() * tails.len() <= MOST).then(|| {
            heads
                .iter()
                .flat_map(|head| tails.iter().map(move |tail| format!("{head}{tail}")))
                .collect()
        })
    })
}
