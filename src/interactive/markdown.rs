//! Markdown for a terminal, a line at a time as it streams in.

use anstyle::{AnsiColor, Style};
use mflow_protocol::text::printable;
use pulldown_cmark::{Event, Parser, Tag};

use crate::output::{BOLD, DIM, paint};

const CODE: Style = AnsiColor::Cyan.on_default();

#[derive(Default)]
pub struct Markdown {
    /// The line that is still arriving.
    pub partial: String,
    is_in_fence: bool,
}

impl Markdown {
    /// The lines that `text` completes, safe to print.
    pub fn add(&mut self, text: &str) -> Vec<String> {
        self.partial.push_str(&printable(&text.replace('\r', "")).replace('\t', "    "));
        let whole: String =
            self.partial.drain(..self.partial.rfind('\n').map_or(0, |end| end + 1)).collect();
        whole.lines().map(|line| self.line(line)).collect()
    }

    pub fn finish(&mut self) -> Vec<String> {
        let last = if self.partial.is_empty() { Vec::new() } else { self.add("\n") };
        self.is_in_fence = false;
        last
    }

    fn line(&mut self, line: &str) -> String {
        let (indent, rest) = line.split_at(line.len() - line.trim_start().len());
        if rest.starts_with("```") || rest.starts_with("~~~") {
            self.is_in_fence ^= true;
            return paint(DIM, line);
        }
        match rest.split_once(' ') {
            _ if self.is_in_fence => paint(CODE, line),
            Some(("#" | "##" | "###" | "####", heading)) => inline(heading, BOLD.underline()),
            Some(("-" | "*" | "+", item)) => format!("{indent}• {}", inline(item, Style::new())),
            Some((">", quote)) => {
                format!("{indent}{} {}", paint(DIM, "│"), inline(quote, Style::new().italic()))
            }
            _ => format!("{indent}{}", inline(rest, Style::new())),
        }
    }
}

/// The text comes from the source by its range, so that no entity can spell out a control character.
fn inline(text: &str, base: Style) -> String {
    // Led by a word, the line is a paragraph whatever it starts with.
    const LEAD: &str = "x ";
    let (source, mut styles, mut shown) = (format!("{LEAD}{text}"), vec![base], String::new());
    for (event, range) in Parser::new(&source).into_offset_iter() {
        let (style, raw) = (
            styles.last().copied().unwrap_or(base),
            &source[range.start.max(LEAD.len()).min(range.end)..range.end],
        );
        match event {
            Event::Start(Tag::Strong) => styles.push(style.bold()),
            Event::Start(Tag::Emphasis) => styles.push(style.italic()),
            Event::Start(Tag::Link { dest_url, .. }) => {
                shown +=
                    &paint(DIM, format_args!("<{}> ", mflow_protocol::text::one_line(&dest_url)));
                styles.push(style.underline());
            }
            Event::Start(_) => styles.push(style),
            Event::End(_) => styles.truncate(styles.len().saturating_sub(1)),
            Event::Code(code) => shown += &paint(CODE, code),
            _ => shown += &paint(style, raw),
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_make_the_same_lines_and_no_entity_becomes_an_escape() {
        let mut markdown = Markdown::default();
        let pieces = ["# Ti", "tle\n- **bo", "ld** and `a*b*` &#27;[2J\n```\n* x\n", "```\n1. end"];
        let lines: Vec<_> = pieces
            .into_iter()
            .flat_map(|piece| markdown.add(piece))
            .collect::<Vec<_>>()
            .into_iter()
            .chain(markdown.finish())
            .collect();
        let plain: Vec<_> =
            lines.iter().map(|line| anstream::adapter::strip_str(line).to_string()).collect();
        assert_eq!(plain, ["Title", "• bold and a*b* &#27;[2J", "```", "* x", "```", "1. end"]);
    }
}
