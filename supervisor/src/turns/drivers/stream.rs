//! Writes what a harness reports into the log, and holds it to the budget.

use std::collections::HashMap;
use std::sync::Arc;

use mflow_agent::Clip;
use mflow_agent::budget::Usage;
use mflow_agent::conversation::{Call, Ending, Part};
use mflow_agent::provider::Delta;
use mflow_harness::Harness;
use mflow_protocol::{Error, Result, limits};
use serde_json::Value;

use crate::session::{Entry, Session};
use crate::turns::Live;

pub enum News {
    /// Its own id for the conversation.
    Named(String),
    /// The model was called. The same key again is more of the same step.
    Step(String),
    /// What the step that was just named used, which comes again with each part of it.
    Used(Usage),
    /// What was used since the last report.
    Spent(Usage),
    /// What the whole conversation has used, over all of its turns.
    Total(Usage),
    Text(String),
    Called(Call),
    Returned {
        call: String,
        is_error: bool,
        output: String,
    },
    Failed(String),
}

pub fn string(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

pub fn call(id: &Value, tool: &Value, input: &Value) -> News {
    News::Called(Call {
        id: string(id),
        tool: string(tool),
        input: input.clone(),
        signatures: None,
    })
}

/// From counts of fresh input, output, cache reads and cache writes.
pub fn usage(counts: [&Value; 4], cost: Option<f64>) -> Usage {
    let [fresh, output_tokens, cache_read_tokens, cache_write_tokens] =
        counts.map(|count| count.as_u64().unwrap_or(0));
    let input_tokens = fresh + cache_read_tokens + cache_write_tokens;
    Usage { steps: 0, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, cost }
}

pub struct Transcriber<'a> {
    live: &'a Arc<Live>,
    harness: Harness,
    /// Its subagents' steps come mixed with its own.
    steps: std::collections::HashSet<String>,
    is_repeat: bool,
    reported: Usage,
    text: String,
    /// The tool of each open call.
    open: HashMap<String, String>,
    failure: Option<String>,
}

impl<'a> Transcriber<'a> {
    pub fn new(live: &'a Arc<Live>, harness: Harness, session: &Session) -> Self {
        let (steps, text, open) = Default::default();
        Self {
            live,
            harness,
            steps,
            is_repeat: false,
            reported: session.native_usage,
            text,
            open,
            failure: None,
        }
    }

    pub async fn take(&mut self, news: News) -> Result<()> {
        let live = self.live;
        if !matches!(news, News::Text(_) | News::Step(_)) {
            self.flush_text().await?;
        }
        match news {
            News::Named(id) => self.update(|session| session.native = Some(id)).await,
            News::Step(key) => {
                self.is_repeat = !self.steps.insert(key);
                if self.is_repeat {
                    return Ok(());
                }
                self.flush_text().await?;
                live.budget.take_step()?;
                let cost = super::dialect(self.harness).reports_cost.then_some(0.0);
                live.log(Entry::Used { usage: Usage { steps: 1, cost, ..Usage::default() } }).await
            }
            News::Used(_) if self.is_repeat => Ok(()),
            News::Used(usage) | News::Spent(usage) => self.charge(usage).await,
            News::Total(total) => self.charge(total.since(&self.reported)).await,
            News::Text(text) => {
                self.text += &text;
                Ok(())
            }
            News::Called(call) if self.open.contains_key(&call.id) => Ok(()),
            News::Called(call) => {
                self.open.insert(call.id.clone(), call.tool.clone());
                live.log(Entry::ToolStarted {
                    subject: call.subject(),
                    call: call.id,
                    tool: call.tool,
                })
                .await?;
                live.budget.check_spending()
            }
            News::Returned { call, is_error, output } => {
                let Some(tool) = self.open.remove(&call) else { return Ok(()) };
                let ending = match is_error {
                    // The harness passes on only the text of what its hook said.
                    true if output.contains(mflow_client::wording::REFUSAL) => Ending::Refused,
                    true => Ending::Failed,
                    false => Ending::Done,
                };
                live.log(Entry::ToolFinished {
                    call,
                    tool,
                    ending,
                    output: Clip::of(&output, limits::TOOL_OUTPUT_BYTES),
                })
                .await
            }
            News::Failed(why) => {
                self.failure = Some(why);
                Ok(())
            }
        }
    }

    async fn charge(&mut self, usage: Usage) -> Result<()> {
        self.live.budget.charge(&usage);
        self.reported += usage;
        self.live.log(Entry::Used { usage }).await?;
        let reported = self.reported;
        self.update(move |session| session.native_usage = reported).await?;
        match usage.cost {
            None if self.live.setup.counts_cost => Err(Error::usage(format!(
                "{} has no price for its model, so its cost can't be limited",
                self.harness
            ))
            .hint("use --max-tokens")),
            _ => Ok(()),
        }
    }

    async fn update(&self, change: impl FnOnce(&mut Session) + Send + 'static) -> Result<()> {
        self.live
            .update(|_, session| {
                change(session);
                Ok(())
            })
            .await
    }

    async fn flush_text(&mut self) -> Result<()> {
        let mut text = std::mem::take(&mut self.text);
        if text.trim().is_empty() {
            return Ok(());
        }
        self.live.setup.secrets.redact(&mut text);
        self.live.show(Delta::Text(&text));
        self.live
            .log(Entry::Reply {
                parts: vec![Part::Text(text)],
                model: None,
                usage: Usage::default(),
            })
            .await
    }

    /// Why the harness says that it failed.
    pub async fn finish(mut self) -> Result<Option<String>> {
        self.flush_text().await.map(|()| self.failure)
    }
}
