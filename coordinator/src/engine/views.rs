//! What each agent knows of each file.

use bstr::ByteSlice;
use mflow_protocol::{AgentId, CallEnd, ChangeKind, Intent, Lines, Outcome, Result, Seen, text};
use mflow_text::{Content, merge};

use super::Engine;
use super::calls::{CallKey, OpenCall};
use crate::store::{File, Filter, Known, View};

impl From<&Content> for Known {
    fn from(content: &Content) -> Self {
        Self { version: content.version() }
    }
}

impl Engine {
    /// The agent's view, with its own changes so far folded into the base. An own change adds only
    /// itself: it is no proof of having seen the rest of the file.
    pub(super) fn view(&mut self, agent: &AgentId, file: &File) -> Result<View> {
        let mut view = self.store.view(agent, file)?;
        let Some(mut base) = view.base else { return Ok(view) };
        let own = Filter { agents: vec![agent.clone()], ..Filter::applied(file, view.own_to) };
        let own = self.store.changes(&own)?.into_iter().rev();
        // Lines that are put back may be the agent's, but it may have read the file without them.
        // Nor has it seen a change just because that was assigned to it.
        for change in own.filter(|change| {
            !matches!(change.kind, ChangeKind::Repair | ChangeKind::Restore | ChangeKind::External)
        }) {
            if view.told.is_some_and(|told| told.version == change.before) {
                view.told = Some(Known { version: change.after });
            }
            if base.version == change.before {
                (base.version, view.complete_to) = (change.after, change.id);
            } else {
                let [before, known, after] =
                    [change.before, base.version, change.after].map(|v| self.store.content(v));
                if let Some(merged) = merge(&before?, &known?, &after?).clean() {
                    self.store.keep(&merged, self.now)?;
                    base = (&merged).into();
                }
            }
        }
        (view.base, view.own_to) = (Some(base), self.store.last_change());
        Ok(view)
    }

    pub(super) fn credit_reads(
        &mut self,
        key: &CallKey,
        open: &OpenCall,
        end: &CallEnd,
    ) -> Result<()> {
        for target in open.files.iter().filter(|_| end.outcome != Outcome::Unknown) {
            let Intent::Read(asked) = target.intent else { continue };
            let mut view = self.store.view(&key.agent, &target.file)?;
            // The agent's own edit may have overtaken a read that ran beside it.
            if view.complete_to > open.checked_at {
                continue;
            }
            let is_whole =
                end.outcome == Outcome::Done && end.seen == Seen::AsAsked && asked == Lines::ALL;
            let lines = match is_whole {
                true => Some((Lines::ALL, 0)),
                false => lines_seen(&self.store.content(target.checked.version)?, asked, end),
            };
            let Some((lines, total)) = lines else { continue };
            let mut parts = view
                .partial
                .take()
                .filter(|(of, _)| *of == target.checked)
                .map_or_else(Vec::new, |(_, parts)| parts);
            parts.push(lines);
            let parts = join(parts);
            let has_all = parts[0].first == 1 && parts[0].last >= total;
            if has_all || view.base.is_none() {
                self.observe(&target.file)?;
                let meanwhile = self.others_changes(&key.agent, &target.file, open.checked_at)?;
                view.rivals =
                    meanwhile.iter().map(|change| Known { version: change.after }).collect();
                (view.base, view.is_partial) = (Some(target.checked), !has_all);
                view.read_at = Some(open.checked_at);
                (view.complete_to, view.own_to, view.told) =
                    (open.checked_at, open.checked_at, None);
            }
            match (has_all, &mut view.refusal) {
                (true, Some(refusal)) => refusal.read_since = true,
                (true, None) => {}
                (false, _) => view.partial = Some((target.checked, parts)),
            }
            self.store.set_view(&key.agent, &target.file, &view, self.now)?;
        }
        Ok(())
    }
}

/// The lines of `content` that the model was shown, and how many there are in all.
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
