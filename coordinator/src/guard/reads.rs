//! What a read adds to an agent's view of a file.

use bstr::ByteSlice;
use mflow_protocol::{AgentId, CallEnd, ChangeId, Intent, Lines, Outcome, Result, Seen, text};
use mflow_text::Content;

use crate::calls::CallFile;
use crate::sources::Sources;
use crate::store::{Known, View};

/// The lines that the model was shown of a file that a call read, and how many there are in all.
pub fn lines_read(
    sources: &Sources<'_>,
    target: &CallFile,
    end: &CallEnd,
) -> Result<Option<(Lines, u64)>> {
    let Intent::Read(asked) = target.intent else { return Ok(None) };
    if end.outcome == Outcome::Done && end.seen == Seen::AsAsked && asked == Lines::ALL {
        return Ok(Some((Lines::ALL, 0)));
    }
    Ok(lines_seen(&sources.content(target.checked.version)?, asked, end))
}

/// The agent's view after that read, which began when the journal was at `checked_at`.
pub fn note_read(
    sources: &Sources<'_>,
    agent: &AgentId,
    target: &CallFile,
    checked_at: ChangeId,
    (lines, total): (Lines, u64),
) -> Result<Option<View>> {
    let mut view = sources.store.view(agent, &target.file)?;
    // The agent's own edit may have overtaken a read that ran beside it.
    if view.complete_to > checked_at {
        return Ok(None);
    }
    let earlier = view.partial.take().filter(|(of, _)| *of == target.checked);
    let mut parts = earlier.map_or_else(Vec::new, |(_, parts)| parts);
    parts.push(lines);
    let parts = join(parts);
    let has_all = parts[0].first == 1 && parts[0].last >= total;
    if has_all || view.base.is_none() {
        let meanwhile = sources.others_changes(agent, &target.file, checked_at)?;
        view.rivals = meanwhile.iter().map(|change| Known { version: change.after }).collect();
        (view.base, view.is_partial) = (Some(target.checked), !has_all);
        view.read_at = Some(checked_at);
        (view.complete_to, view.own_to, view.told) = (checked_at, checked_at, None);
    }
    match (has_all, &mut view.refusal) {
        (true, Some(refusal)) => refusal.read_since = true,
        (true, None) => {}
        (false, _) => view.partial = Some((target.checked, parts)),
    }
    Ok(Some(view))
}

fn lines_seen(content: &Content, asked: Lines, end: &CallEnd) -> Option<(Lines, u64)> {
    // There is no more to be learnt of a missing or binary file than by trying to read it.
    let Some(file) = content.text().filter(|_| content.exists()) else {
        return Some((Lines::ALL, 0));
    };
    let lines = match &end.seen {
        _ if end.outcome != Outcome::Done => return None,
        Seen::AsAsked => asked,
        Seen::Lines(lines) => *lines,
        Seen::Output(output) => shows(&text::decode(output), file, asked).then_some(asked)?,
        Seen::Nothing => return None,
    };
    Some((lines, file.lines().count() as u64))
}

/// Whether `output` holds those lines of `file` in one piece, as they are or numbered.
fn shows(output: &[u8], file: &[u8], lines: Lines) -> bool {
    let index = |line: u64| usize::try_from(line).unwrap_or(usize::MAX);
    let plain = |lines: &mut dyn Iterator<Item = &[u8]>| {
        bstr::join("\n", lines.map(<[u8]>::trim_ascii_end))
    };
    let wanted =
        plain(&mut file.lines().take(index(lines.last)).skip(index(lines.first).saturating_sub(1)));
    let wanted = wanted.trim_ascii();
    plain(&mut output.lines()).contains_str(wanted)
        || (1..=2).any(|gap| {
            plain(&mut output.lines().map(|it| without_number(it, gap))).contains_str(wanted)
        })
}

/// Strips a line's number, and the `gap` that follows it: a tab after `cat -n`, or `: ` in a harness.
fn without_number(line: &[u8], gap: usize) -> &[u8] {
    let numbered = line.trim_ascii_start();
    match numbered.iter().take_while(|byte| byte.is_ascii_digit()).count() {
        0 => line,
        digits => numbered.get(digits + gap..).unwrap_or_default(),
    }
}

fn join(mut parts: Vec<Lines>) -> Vec<Lines> {
    parts.sort_unstable();
    parts.dedup_by(|next, kept| {
        let touches = next.first <= kept.last.saturating_add(1);
        kept.last = if touches { kept.last.max(next.last) } else { kept.last };
        touches
    });
    parts
}
