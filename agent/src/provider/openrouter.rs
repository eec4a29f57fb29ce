//! What OpenRouter adds to OpenAI's stream, and the library drops: signed reasoning, and the cost.

use serde_json::Value;

#[derive(Default)]
pub struct Extras {
    pub reasoning: Vec<Value>,
    pub cost: Option<f64>,
}

impl Extras {
    pub fn read(&mut self, frame: &Value) {
        self.cost = frame["usage"]["cost"].as_f64().or(self.cost);
        let details = frame["choices"][0]["delta"]["reasoning_details"].as_array();
        for detail in details.into_iter().flatten() {
            let is_text = |detail: &Value| detail["type"] == "reasoning.text";
            // A signature is for the whole text, so its pieces go back as one.
            match self.reasoning.last_mut().filter(|last| is_text(last) && is_text(detail)) {
                Some(last) => {
                    if let Some(piece) = detail["text"].as_str() {
                        match &mut last["text"] {
                            Value::String(text) => text.push_str(piece),
                            absent => *absent = piece.into(),
                        }
                    }
                    for field in ["signature", "format"] {
                        if detail[field].as_str().is_some_and(|text| !text.is_empty()) {
                            last[field] = detail[field].clone();
                        }
                    }
                }
                None => self.reasoning.push(detail.clone()),
            }
        }
    }
}
