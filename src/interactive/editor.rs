//! The prompt: history, search, several lines, and completion.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use mflow_agent::permissions::Mode;
use mflow_protocol::text;
use reedline::{
    ColumnarMenu, Completer, CompletionResult, EditCommand, Emacs, FileBackedHistory, Highlighter,
    KeyCode, KeyModifiers, MenuBuilder, PromptEditMode, PromptHistorySearch, Reedline,
    ReedlineEvent, ReedlineMenu, Span, StyledText, Suggestion, default_emacs_keybindings,
};

use super::slash::COMMANDS;
use crate::output::has_colour;

pub fn editor(history: PathBuf, folder: PathBuf) -> Reedline {
    const REMEMBERED: usize = 1000;
    let mut keys = default_emacs_keybindings();
    let newline = || ReedlineEvent::Edit(vec![EditCommand::InsertNewline]);
    let next_mode = || ReedlineEvent::ExecuteHostCommand(String::new());
    for (modifiers, key, event) in [
        (
            KeyModifiers::NONE,
            KeyCode::Tab,
            ReedlineEvent::UntilFound(vec![
                ReedlineEvent::Menu("completions".into()),
                ReedlineEvent::MenuNext,
            ]),
        ),
        (KeyModifiers::SHIFT, KeyCode::BackTab, next_mode()),
        (KeyModifiers::NONE, KeyCode::BackTab, next_mode()),
        (KeyModifiers::CONTROL, KeyCode::Char('j'), newline()),
        (KeyModifiers::ALT, KeyCode::Enter, newline()),
    ] {
        keys.add_binding(modifiers, key, event);
    }
    let editor = Reedline::create()
        .use_bracketed_paste(true)
        .with_ansi_colors(has_colour())
        .with_highlighter(Box::new(Plain))
        .with_completer(Box::new(Completions { folder }))
        .with_quick_completions(true)
        .with_partial_completions(true)
        .with_menu(ReedlineMenu::EngineCompleter(Box::new(
            ColumnarMenu::default().with_name("completions").with_marker("❯ "),
        )))
        .with_edit_mode(Box::new(Emacs::new(keys)));
    match FileBackedHistory::with_file(REMEMBERED, history) {
        Ok(history) => editor.with_history(Box::new(history)),
        Err(_) => editor,
    }
}

struct Plain;

impl Highlighter for Plain {
    /// Each control character is drawn as a mark of the same length, so pasted text can't steer the terminal.
    fn highlight(&self, line: &str, _cursor: usize) -> StyledText {
        let mark = |c: char| match c.len_utf8() {
            _ if !c.is_control() || c == '\n' => c,
            _ if c == '\t' => ' ',
            1 => '?',
            _ => '¿',
        };
        StyledText { buffer: vec![(Default::default(), line.chars().map(mark).collect())] }
    }
}

pub struct Prompt(pub Mode);

impl reedline::Prompt for Prompt {
    fn render_prompt_left(&self) -> Cow<'_, str> {
        format!("{} ", self.0).into()
    }

    fn render_prompt_right(&self) -> Cow<'_, str> {
        "".into()
    }

    fn render_prompt_indicator(&self, _: PromptEditMode) -> Cow<'_, str> {
        "❯ ".into()
    }

    fn render_prompt_multiline_indicator(&self) -> Cow<'_, str> {
        format!("{:1$} … ", "", self.0.name().len()).into()
    }

    fn render_prompt_history_search_indicator(&self, search: PromptHistorySearch) -> Cow<'_, str> {
        format!("(search: {}) ", text::one_line(&search.term)).into()
    }
}

struct Completions {
    folder: PathBuf,
}

impl Completions {
    /// What may follow in the folder that `start` names, as git sees it.
    fn paths(&self, start: &str) -> Vec<String> {
        let (parent, name) = start.split_at(start.rfind('/').map_or(0, |slash| slash + 1));
        let walk = ignore::WalkBuilder::new(self.folder.join(Path::new(parent)))
            .max_depth(Some(1))
            .hidden(!name.starts_with('.'))
            .sort_by_file_name(Ord::cmp)
            .build();
        let offered = walk.flatten().skip(1).filter_map(|entry| {
            let own = entry.file_name().to_str().filter(|own| {
                own.starts_with(name) && *own != ".git" && text::one_line(own) == *own
            })?;
            Some(format!("@{parent}{own}{}", if entry.path().is_dir() { "/" } else { "" }))
        });
        offered.take(200).collect()
    }
}

impl Completer for Completions {
    fn complete(&mut self, line: &str, position: usize) -> CompletionResult {
        let word = line[..position].rsplit(char::is_whitespace).next().unwrap_or_default();
        let span = Span::new(position - word.len(), position);
        let suggest = |value: String, description: Option<&str>| Suggestion {
            append_whitespace: !value.ends_with('/'),
            description: description.map(str::to_owned),
            value,
            span,
            ..Suggestion::default()
        };
        let suggestions: Vec<_> = match word.strip_prefix('@') {
            Some(start) => self.paths(start).into_iter().map(|path| suggest(path, None)).collect(),
            None if span.start == 0 && word.starts_with('/') => COMMANDS
                .iter()
                .filter(|(name, ..)| name.starts_with(word))
                .map(|(name, _, what)| suggest((*name).to_owned(), Some(what)))
                .collect(),
            None => Vec::new(),
        };
        CompletionResult::fresh(suggestions)
    }
}
