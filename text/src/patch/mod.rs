//! Reads patches: the `*** Begin Patch` format that models write, and unified diffs.

mod envelope;
mod unified;

use mflow_protocol::{Error, FilePatch, HunkLine, Result, limits, text};

/// Paths are as the patch spells them. Text is in the encoding of [`text::encode`].
pub fn parse(patch: &str) -> Result<Vec<FilePatch<String>>> {
    let patch = patch.trim_start_matches('\u{FEFF}');
    let mut lines = Reader::new(patch);
    // A diff of a file that holds such a patch has the marker only behind a sign.
    let is_envelope = |line: &str| !line.starts_with([' ', '+', '-']) && envelope::is_begin(line);
    let is_envelope = patch.lines().any(is_envelope)
        || patch.trim_start().lines().next().is_some_and(envelope::is_begin);
    let files = if is_envelope { envelope::parse(&mut lines) } else { unified::parse(&mut lines) }?;
    if files.is_empty() && patch.contains('\0') {
        return Err(Error::usage("the patch is not UTF-8 text").hint("save it as UTF-8"));
    } else if files.is_empty() {
        return Err(Error::usage("the patch changes no file")
            .hint("give a unified diff, or a text from `*** Begin Patch` to `*** End Patch`"));
    }
    limits::PATHS_PER_REQUEST.check(files.len())?;
    Ok(files)
}

struct Reader<'a> {
    /// Each with its carriage return, if it has one.
    lines: Vec<&'a str>,
    next: usize,
    /// The patch itself was saved with CRLF, so its carriage returns say nothing of the files.
    is_crlf: bool,
}

impl<'a> Reader<'a> {
    fn new(patch: &'a str) -> Self {
        let lines: Vec<_> = patch.split_terminator('\n').collect();
        Self { is_crlf: lines.first().is_some_and(|line| line.ends_with('\r')), lines, next: 0 }
    }

    fn peek_at(&self, offset: usize) -> Option<&'a str> {
        self.lines.get(self.next + offset).map(|line| line.strip_suffix('\r').unwrap_or(line))
    }

    fn peek(&self) -> Option<&'a str> {
        self.peek_at(0)
    }

    fn take(&mut self) -> Option<&'a str> {
        self.peek().inspect(|_| self.next += 1)
    }

    /// The line end that the line just taken asks for in a new file.
    fn line_end(&self) -> &'static str {
        if !self.is_crlf && self.lines[self.next - 1].ends_with('\r') { "\r\n" } else { "\n" }
    }

    /// About the line just taken.
    fn error(&self, what: &str) -> Error {
        let line: String = self
            .lines
            .get(self.next.saturating_sub(1))
            .map_or("", |line| line.trim_end())
            .chars()
            .take(80)
            .collect();
        Error::usage(format!(
            "line {} of the patch: {what}: `{}`",
            self.next,
            text::one_line(&line)
        ))
        .hint("nothing was written; correct that line")
    }
}

/// Editors and models drop the space before an empty line of context.
fn hunk_line(line: &str) -> Option<HunkLine> {
    let rest = || line[1..].to_owned();
    match line.as_bytes().first() {
        None => Some(HunkLine::Keep(String::new())),
        Some(b' ') => Some(HunkLine::Keep(rest())),
        Some(b'-') => Some(HunkLine::Remove(rest())),
        Some(b'+') => Some(HunkLine::Add(rest())),
        Some(_) => None,
    }
}
