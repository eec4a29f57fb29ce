//! A conversation as Markdown.

use mflow_agent::conversation::Part;

use super::{Entry, Record, Session};

pub fn markdown(session: &Session, records: &[Record]) -> String {
    let mut blocks = vec![format!("# {}", session.label())];
    for record in records {
        match &record.entry {
            Entry::Message { text } => blocks.push(format!("## User\n\n{text}")),
            Entry::Reply { parts, .. } => {
                let text = Part::text_of(parts);
                blocks.extend((!text.is_empty()).then(|| format!("## Assistant\n\n{text}")));
                blocks.extend(
                    Part::calls_of(parts)
                        .map(|call| fenced(&format!("{} {}", call.tool, call.input))),
                );
            }
            Entry::ToolFinished { output, .. } if !output.is_empty() => blocks.push(fenced(output)),
            Entry::Compacted { summary } => blocks.push(format!("## Summary so far\n\n{summary}")),
            Entry::State { error: Some(error), .. } => blocks.push(format!("*Stopped: {error}.*")),
            _ => {}
        }
    }
    blocks.join("\n\n") + "\n"
}

/// With a fence that nothing inside can close.
fn fenced(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}\n{}\n{fence}", text.trim_end())
}
