//! Unified diffs, from `diff -u` or git.

use mflow_protocol::{FilePatch, Hunk, HunkLine, Result, text};

use super::{Reader, hunk_line};

/// What the lines above a file's hunks say.
#[derive(Default)]
struct Header {
    old: Option<String>,
    new: Option<String>,
    is_new: bool,
    is_deleted: bool,
    is_renamed: bool,
    executable: Option<bool>,
}

pub fn parse(lines: &mut Reader<'_>) -> Result<Vec<FilePatch<String>>> {
    let mut files = Vec::new();
    while let Some(line) = lines.peek() {
        if line.starts_with("diff --git ") || starts_names(lines) {
            files.extend(file(lines)?);
        } else if lines.take().is_some_and(|line| line.starts_with("@@ ")) {
            return Err(lines.error("a hunk needs `---` and `+++` lines above it, and the hunk before it the right line counts"));
        } else if line.starts_with("Binary ") && line.ends_with(" differ") {
            return Err(lines.error("a binary change can't be applied from this patch"));
        }
    }
    Ok(files)
}

fn starts_names(lines: &Reader<'_>) -> bool {
    lines.peek().is_some_and(|line| line.starts_with("--- "))
        && lines.peek_at(1).is_some_and(|line| line.starts_with("+++ "))
}

fn file(lines: &mut Reader<'_>) -> Result<Option<FilePatch<String>>> {
    let Header { old, new, is_new, is_deleted, is_renamed, executable } = header(lines)?;
    let (mut hunks, mut content) = (Vec::new(), String::new());
    while lines.peek().is_some_and(|line| line.starts_with("@@ ")) {
        hunks.push(hunk(lines, &mut content)?);
        while lines.peek() == Some("") {
            lines.next += 1;
        }
    }
    let Some(path) = (if is_deleted { old.clone() } else { new }) else {
        return Err(lines.error("the file has no name"));
    };
    Ok(Some(match old.filter(|_| is_renamed) {
        _ if is_new => FilePatch::Add { path, content, executable, must_be_new: true },
        _ if is_deleted => FilePatch::Delete { path, hunks },
        Some(old) => FilePatch::Update { path: old, move_to: Some(path), hunks, executable },
        None if hunks.is_empty() && executable.is_none() => return Ok(None),
        None => FilePatch::Update { path, move_to: None, hunks, executable },
    }))
}

fn header(lines: &mut Reader<'_>) -> Result<Header> {
    let mut header = Header::default();
    let is_git = !starts_names(lines);
    if is_git && let Some(names) = lines.take().and_then(|line| line.strip_prefix("diff --git ")) {
        // Where nothing else names the file, both names are the same, so the second is the last half.
        let name = names
            .get(names.len() / 2..)
            .map(|name| without_prefix(&unquote(name.trim_start())).to_owned());
        (header.old, header.new) = (name.clone(), name);
        extended_header(lines, &mut header)?;
    }
    if starts_names(lines) {
        let mut name = || {
            lines
                .take()
                .map(|line| unquote(line[4..].split('\t').next().unwrap_or_default().trim_end()))
                .filter(|name| name != "/dev/null")
        };
        let (old, new) = (name(), name());
        (header.is_new, header.is_deleted) = (old.is_none(), new.is_none());
        let has_prefix = |name: &Option<String>, prefix| {
            name.as_ref().is_none_or(|name| name.starts_with(prefix))
        };
        // git's prefixes can be configured, but always differ between the two sides.
        let are_prefixed =
            (has_prefix(&old, "a/") && has_prefix(&new, "b/")) || (is_git && old != new);
        let bare =
            |name: String| if are_prefixed { without_prefix(&name).to_owned() } else { name };
        if !header.is_renamed {
            (header.old, header.new) = (old.map(bare), new.map(bare));
        }
    }
    Ok(header)
}

fn extended_header(lines: &mut Reader<'_>, header: &mut Header) -> Result<()> {
    const PLAIN: [&str; 4] = ["index ", "old mode ", "similarity ", "dissimilarity "];
    const UNSUPPORTED: [&str; 3] = ["copy from ", "GIT binary patch", "Binary files "];
    while let Some(line) = lines.peek() {
        lines.next += 1;
        let is_special = [" 120000", " 160000"].iter().any(|mode| line.ends_with(mode))
            && !line.starts_with(['+', '-', 'r']);
        if is_special || UNSUPPORTED.iter().any(|start| line.starts_with(start)) {
            return Err(
                lines.error("copies, links, submodules and binary changes need `git apply`")
            );
        } else if let Some(mode) =
            line.strip_prefix("new file mode ").or_else(|| line.strip_prefix("new mode "))
        {
            (header.is_new, header.executable) =
                (line.contains("file"), Some(mode.ends_with("755")));
        } else if line.starts_with("deleted file mode ") {
            header.is_deleted = true;
        } else if let Some(name) = line.strip_prefix("rename from ") {
            (header.old, header.is_renamed) = (Some(unquote(name)), true);
        } else if let Some(name) = line.strip_prefix("rename to ") {
            header.new = Some(unquote(name));
        } else if !PLAIN.iter().any(|start| line.starts_with(start)) {
            lines.next -= 1;
            break;
        }
    }
    Ok(())
}

fn without_prefix(name: &str) -> &str {
    name.split_once('/').filter(|(prefix, _)| prefix.len() == 1).map_or(name, |(_, rest)| rest)
}

/// Undoes git's C-style quoting of a name.
fn unquote(name: &str) -> String {
    let Some(quoted) = name.strip_prefix('"').and_then(|name| name.strip_suffix('"')) else {
        return name.to_owned();
    };
    let quoted = text::decode(quoted);
    let (mut bytes, mut rest) = (Vec::new(), &quoted[..]);
    loop {
        let (byte, length) = match *rest {
            [] => return text::encode(&bytes),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                (((a - b'0') << 6) | ((b - b'0') << 3) | (c - b'0'), 4)
            }
            [b'\\', letter, ..] => (
                b"abtnvfr"
                    .iter()
                    .zip(7..)
                    .find(|(known, _)| **known == letter)
                    .map_or(letter, |(_, byte)| byte),
                2,
            ),
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}

/// Also appends the added lines to `content`, in case the file is new.
fn hunk(lines: &mut Reader<'_>, content: &mut String) -> Result<Hunk> {
    let range = |field: Option<&str>, sign| {
        let field = field?.strip_prefix(sign)?;
        let (start, count) = field.split_once(',').unwrap_or((field, "1"));
        Some((start.parse::<usize>().ok()?, count.parse::<usize>().ok()?))
    };
    let mut fields = lines.take().unwrap_or_default().split(' ').skip(1);
    let (Some((start, mut old)), Some((_, mut new))) =
        (range(fields.next(), '-'), range(fields.next(), '+'))
    else {
        return Err(lines.error("expected `@@ -START,COUNT +START,COUNT @@`"));
    };
    let mut hunk = Hunk {
        at: Some(if old == 0 { start } else { start.saturating_sub(1) }),
        ..Hunk::default()
    };
    while old > 0 || new > 0 || lines.peek().is_some_and(|line| line.starts_with('\\')) {
        let taken = lines.take();
        if taken.is_some_and(|line| line.starts_with('\\')) {
            let is_about_old = matches!(hunk.lines.last(), Some(HunkLine::Remove(_)));
            hunk.final_newline = Some(is_about_old);
            content.truncate(if is_about_old {
                content.len()
            } else {
                content.strip_suffix('\n').unwrap_or(content).len()
            });
            continue;
        }
        let miscounted = || lines.error("the hunk has other line counts than its `@@` line says");
        let line = taken.and_then(hunk_line).ok_or_else(miscounted)?;
        old = old
            .checked_sub(usize::from(!matches!(line, HunkLine::Add(_))))
            .ok_or_else(miscounted)?;
        new = new
            .checked_sub(usize::from(!matches!(line, HunkLine::Remove(_))))
            .ok_or_else(miscounted)?;
        if let HunkLine::Add(text) = &line {
            content.extend([text, lines.line_end()]);
        }
        hunk.lines.push(line);
    }
    // Lines beyond the counts would be dropped without a word. `-- ` ends a mail.
    let context = (0..)
        .map_while(|offset| lines.peek_at(offset))
        .take_while(|line| line.is_empty() || line.starts_with(' '))
        .count();
    let is_change = |line: &str| line.starts_with(['+', '-']) && line.trim_end() != "--";
    let is_next_file = lines.peek_at(context + 1).is_some_and(|line| line.starts_with("+++ "));
    if lines.peek_at(context).is_some_and(is_change) && !is_next_file {
        lines.next += 1;
        return Err(lines.error("the hunk has more lines than its `@@` line says"));
    }
    Ok(hunk)
}
