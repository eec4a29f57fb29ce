//! Sorts a provider's errors by what can be done about them.

use std::time::Duration;

use mflow_protocol::{Error, text};
use reqwest::header::HeaderMap;
use serde_json::Value;

use super::Failure;
use crate::models::Provider;

/// No provider has a status for it, and few have a code.
const OVERFLOWS: [&str; 9] = [
    "prompt is too long",
    "exceed context limit",
    "request_too_large",
    "context_length_exceeded",
    "maximum context length",
    "exceeds the context window",
    "exceeds the maximum number of tokens",
    "input is too long",
    "exceeds the available context size",
];

pub fn classify(error: &genai::Error, provider: &Provider) -> Failure {
    let (status, body, headers) = match error {
        genai::Error::WebStream { error, .. } => {
            return error.downcast_ref().map_or_else(
                || unreachable(&**error, provider),
                |inner| classify(inner, provider),
            );
        }
        genai::Error::HttpError { status, body, headers, .. }
        | genai::Error::WebAdapterCall {
            webc_error: genai::webc::Error::ResponseFailedStatus { status, body, headers },
            ..
        } => (Some(status.as_u16()), body.clone(), Some(&**headers)),
        genai::Error::ChatResponse { body, .. } => (None, body.to_string(), None),
        genai::Error::StreamParse { serde_error, .. } => (None, serde_error.to_string(), None),
        other => return unreachable(other, provider),
    };
    let json: Value = serde_json::from_str(&body).unwrap_or_default();
    let said = [&json["error"]["message"], &json["message"], &json["error"]]
        .into_iter()
        .find_map(Value::as_str);
    let said: String = said.unwrap_or(&body).trim().chars().take(400).collect();
    let status_text = status.map_or_else(|| "an error".to_owned(), |status| status.to_string());
    let why = format!("{} answered {status_text}: {}", provider.name, text::one_line(&said));
    let mentions = |phrase: &str| body.to_lowercase().contains(phrase);
    let key_hint = provider.key_variables.first().map_or_else(
        || format!("name its key's variable in `api_key_env`, under [providers.{}]", provider.name),
        |variable| format!("check the key in {variable}"),
    );
    match status {
        Some(401 | 403) => Failure::Lasting(Error::config(why).hint(key_hint)),
        Some(400) if mentions("api_key_invalid") => {
            Failure::Lasting(Error::config(why).hint(key_hint))
        }
        _ if status == Some(402) || mentions("insufficient_quota") => Failure::Lasting(
            Error::unavailable(why).hint("add credit to the account, then resume the session"),
        ),
        _ if status != Some(429) && OVERFLOWS.iter().any(|phrase| mentions(phrase)) => {
            Failure::Overflow(why)
        }
        None | Some(408 | 409 | 429 | 500..) => {
            Failure::Passing { why, pause: asked_pause(headers, &json) }
        }
        Some(300..400 | 404) => Failure::Lasting(
            Error::config(why).hint("check the model's name and the provider's `base_url`"),
        ),
        Some(_) => Failure::Lasting(
            Error::unavailable(why).hint("check the model and its settings; the session is intact"),
        ),
    }
}

fn unreachable(error: &(dyn std::error::Error + 'static), provider: &Provider) -> Failure {
    // The outer errors only say that a request failed, and quote a URL that may hold a password.
    let cause = std::iter::successors(Some(error), |error| error.source())
        .last()
        .unwrap_or(error)
        .to_string();
    let cause = cause.lines().last().unwrap_or_default();
    Failure::Passing {
        why: format!("can't reach {}: {}", provider.name, text::one_line(cause)),
        pause: None,
    }
}

fn asked_pause(headers: Option<&HeaderMap>, body: &Value) -> Option<Duration> {
    let header = |name| headers?.get(name)?.to_str().ok().map(str::trim);
    let seconds =
        |text: &str, unit: f64| Duration::try_from_secs_f64(text.parse::<f64>().ok()? * unit).ok();
    let until = |date| {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date).ok()?;
        Some(jiff::Timestamp::now().duration_until(date).try_into().unwrap_or_default())
    };
    let by_google = || {
        body["error"]["details"]
            .as_array()?
            .iter()
            .find_map(|it| it["retryDelay"].as_str()?.strip_suffix('s'))
    };
    header("retry-after-ms")
        .and_then(|text| seconds(text, 1e-3))
        .or_else(|| {
            header("retry-after").and_then(|text| seconds(text, 1.0).or_else(|| until(text)))
        })
        .or_else(|| seconds(by_google()?, 1.0))
}
