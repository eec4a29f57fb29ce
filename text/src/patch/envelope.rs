//! The format from `*** Begin Patch` to `*** End Patch`.

use mflow_protocol::{FilePatch, Hunk, Result};

use super::{Reader, hunk_line};

/// The text after a marker such as `*** Add File:`, in any letter case.
fn after<'a>(line: &'a str, marker: &str) -> Option<&'a str> {
    let (start, rest) = line.trim().strip_prefix("*** ")?.split_at_checked(marker.len())?;
    start.eq_ignore_ascii_case(marker).then(|| rest.trim())
}

pub fn is_begin(line: &str) -> bool {
    after(line, "Begin Patch") == Some("")
}

fn is_marker(line: &str) -> bool {
    line.starts_with("*** ")
}

pub fn parse(lines: &mut Reader<'_>) -> Result<Vec<FilePatch<String>>> {
    while lines.take().is_some_and(|line| !is_begin(line)) {}
    let mut files = Vec::new();
    loop {
        let Some(line) = lines.take() else {
            return Err(lines.error("the patch is cut short, with no `*** End Patch` after"));
        };
        let path = |marker| after(line, marker).filter(|path| !path.is_empty()).map(str::to_owned);
        if after(line, "End Patch").is_some() {
            // Whatever follows a patch is ignored, unless it is another.
            if !std::iter::from_fn(|| lines.take()).any(is_begin) {
                return Ok(files);
            }
        } else if let Some(path) = path("Add File:") {
            files.push(FilePatch::Add {
                path,
                content: added(lines)?,
                executable: None,
                must_be_new: false,
            });
        } else if let Some(path) = path("Delete File:") {
            files.push(FilePatch::Delete { path, hunks: Vec::new() });
        } else if let Some(path) = path("Update File:") {
            let move_to = lines
                .peek()
                .and_then(|line| after(line, "Move to:"))
                .map(str::to_owned)
                .inspect(|_| lines.next += 1);
            let hunks = hunks(lines)?;
            if hunks.is_empty() && move_to.is_none() {
                return Err(lines.error("an update needs a hunk or a `*** Move to:`"));
            }
            files.push(FilePatch::Update { path, move_to, hunks, executable: None });
        } else if !line.trim().is_empty() {
            return Err(lines.error(
                "expected `*** Add File: PATH`, `*** Update File: PATH` or `*** Delete File: PATH`",
            ));
        }
    }
}

/// The next line of a file's section, unless only blank lines are left of it.
fn take_body<'a>(lines: &mut Reader<'a>) -> Option<&'a str> {
    let is_first_blank = lines.peek() == Some("")
        && lines
            .lines
            .get(lines.next.wrapping_sub(1))
            .is_none_or(|line| !line.trim_end_matches('\r').is_empty());
    // Only the first of a run of blank lines needs to look past the run.
    let upcoming = if is_first_blank {
        (0..).map_while(|offset| lines.peek_at(offset)).find(|line| !line.is_empty())
    } else {
        lines.peek()
    };
    upcoming
        .filter(|line| !is_marker(line) || after(line, "End of File").is_some())
        .and_then(|_| lines.take())
}

fn added(lines: &mut Reader<'_>) -> Result<String> {
    let mut content = String::new();
    while let Some(line) = take_body(lines) {
        if after(line, "End of File").is_none() {
            let text = line.strip_prefix('+').or(line.is_empty().then_some(""));
            content.extend([
                text.ok_or_else(|| lines.error("each line of a new file starts with `+`"))?,
                lines.line_end(),
            ]);
        }
    }
    Ok(content)
}

fn hunks(lines: &mut Reader<'_>) -> Result<Vec<Hunk>> {
    let mut hunks = vec![Hunk::default()];
    while let Some(line) = take_body(lines) {
        let is_complete =
            |hunk: &Hunk| hunk.at_end || (line.starts_with("@@") && !hunk.lines.is_empty());
        if hunks.last().is_some_and(is_complete) {
            hunks.push(Hunk::default());
        }
        let hunk = hunks.last_mut().expect("there is always an open hunk");
        if let Some(heading) = line.strip_prefix("@@") {
            // Models sometimes write a unified diff's line numbers here, which are no heading.
            let heading = if heading.starts_with(" -") {
                heading.split_once("@@").map_or(heading, |(_, rest)| rest)
            } else {
                heading
            };
            hunk.after
                .extend(Some(heading.trim().to_owned()).filter(|heading| !heading.is_empty()));
        } else if is_marker(line) {
            hunk.at_end = true;
        } else if !(line.is_empty() && hunk.lines.is_empty()) {
            hunk.lines.push(hunk_line(line).ok_or_else(|| {
                lines.error("each line of a hunk starts with a space, `+` or `-`")
            })?);
        }
    }
    hunks.retain(|hunk| !hunk.lines.is_empty());
    Ok(hunks)
}
