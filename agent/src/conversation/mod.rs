//! What the model sees, folded from the session's log.

mod parts;

use crate::budget::Usage;
pub use parts::{Call, Ending, Part};

/// On the low side, since code has more tokens than prose.
pub(crate) const BYTES_PER_TOKEN: usize = 3;

pub(crate) fn estimate_tokens(bytes: usize) -> u64 {
    (bytes / BYTES_PER_TOKEN) as u64
}

/// What the agent writes to its session's log, and reads back from it.
pub enum Event {
    Message {
        text: String,
    },
    Reply {
        parts: Vec<Part>,
        model: Option<String>,
        usage: Usage,
    },
    ToolStarted {
        call: String,
        tool: String,
        subject: String,
    },
    ToolFinished {
        call: String,
        tool: String,
        ending: Ending,
        output: String,
    },
    /// The model now sees `summary` in place of all that came before.
    Compacted {
        summary: String,
    },
    /// What was used outside a reply.
    Used {
        usage: Usage,
    },
}

pub enum Message {
    User(String),
    Assistant { parts: Vec<Part>, model: Option<String> },
    Results(Vec<ToolResult>),
}

pub struct ToolResult {
    pub call: String,
    pub tool: String,
    pub output: String,
}

impl Message {
    pub fn tokens(&self) -> u64 {
        estimate_tokens(match self {
            Self::User(text) => text.len(),
            Self::Assistant { parts, .. } => serde_json::to_vec(parts).map_or(0, |json| json.len()),
            Self::Results(results) => results.iter().map(|result| result.output.len()).sum(),
        })
    }
}

#[derive(Default)]
pub struct Conversation {
    pub messages: Vec<Message>,
    /// The provider's count at the last reply, and an estimate of what came since.
    pub tokens: u64,
    /// The user's latest message, which compaction keeps word for word.
    pub request: String,
    /// The last entry that is in it.
    pub position: u64,
}

impl Conversation {
    pub fn add(&mut self, event: Event) {
        match event {
            Event::Message { text } => {
                // Some providers insist that the two sides take turns.
                if !matches!(self.messages.last(), None | Some(Message::Assistant { .. })) {
                    self.push(Message::Assistant {
                        parts: vec![Part::Text("(stopped)".into())],
                        model: None,
                    });
                }
                self.request.clone_from(&text);
                self.push(Message::User(text));
            }
            Event::Reply { parts, model, usage } => {
                self.push(Message::Assistant { parts, model });
                // A fork's replies have no counts.
                self.tokens = if usage.steps > 0 { usage.tokens() } else { self.tokens };
            }
            Event::ToolFinished { call, tool, output, .. } => {
                self.add_result(ToolResult { call, tool, output })
            }
            Event::Compacted { summary } => {
                (self.messages, self.tokens) = (Vec::new(), 0);
                self.push(Message::User(summary));
            }
            Event::ToolStarted { .. } | Event::Used { .. } => {}
        }
    }

    /// The calls of the last reply that have no result, because their turn left to ask.
    pub fn open_calls(&self) -> Vec<Call> {
        let (parts, results) = match &self.messages[..] {
            [.., Message::Assistant { parts, .. }] => (parts, &[][..]),
            [.., Message::Assistant { parts, .. }, Message::Results(results)] => {
                (parts, &results[..])
            }
            _ => return Vec::new(),
        };
        Part::calls_of(parts)
            .filter(|call| results.iter().all(|result| result.call != call.id))
            .cloned()
            .collect()
    }

    fn push(&mut self, message: Message) {
        self.tokens += message.tokens();
        self.messages.push(message);
    }

    /// Results stand in the order of their calls. What mflow ran itself, such as a check, has none.
    fn add_result(&mut self, result: ToolResult) {
        let ([.., Message::Assistant { parts, .. }]
        | [.., Message::Assistant { parts, .. }, Message::Results(_)]) = &self.messages[..]
        else {
            return;
        };
        let order: Vec<_> = Part::calls_of(parts).map(|call| call.id.clone()).collect();
        match self.messages.last_mut() {
            _ if !order.contains(&result.call) => {}
            Some(Message::Results(results)) => {
                self.tokens += estimate_tokens(result.output.len());
                results.push(result);
                results.sort_by_key(|result| order.iter().position(|id| *id == result.call));
            }
            _ => self.push(Message::Results(vec![result])),
        }
    }
}
