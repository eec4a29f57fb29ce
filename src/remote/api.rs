//! What the page asks for. Each route is one call of what the command line uses too.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use mflow_protocol::{ChangeId, Result, limits};
use mflow_supervisor::board::{self, Action, VIEWS};
use mflow_supervisor::turns::control::Control;
use mflow_supervisor::turns::to_the_end;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::commands::{agents, status};
use crate::context::{Context, environment};

struct Server {
    context: Context,
    control: Control,
    /// The latest snapshot as JSON, which every page shares. A slow page skips some.
    board: watch::Sender<Arc<str>>,
}

pub fn routes(context: &Context) -> Result<Router> {
    let server = Arc::new(Server {
        context: context.clone(),
        control: context.control()?,
        board: watch::Sender::new("".into()),
    });
    let watcher = Arc::clone(&server);
    std::thread::spawn(move || {
        board::watch(&watcher.control, |snapshot| {
            let message = snapshot.map_or_else(
                |error| json!({ "error": error }),
                |snapshot| json!({ "views": VIEWS, "snapshot": snapshot }),
            );
            watcher.board.send_replace(message.to_string().into());
            true
        });
    });
    let routes = Router::new()
        .route(
            "/api/status",
            get(async |State(server)| answer(server, |server| status::data(&server.context)).await),
        )
        .route("/api/board", get(stream))
        .route(
            "/api/changes/{id}",
            get(async |State(server), Path(id)| {
                answer(server, move |server| Ok(json!(server.control.diff_of(ChangeId(id))?))).await
            }),
        )
        .route(
            "/api/sessions/{id}/{after}",
            get(async |State(server), Path((id, after)): Path<(String, u64)>| {
                answer(server, move |server| session(&server.control, &id, after)).await
            }),
        )
        .route(
            "/api/actions",
            post(async |State(server), Json(action): Json<Action>| {
                answer(server, |server| Ok(json!(server.control.act(action, &environment())?)))
                    .await
            }),
        );
    Ok(routes.with_state(server))
}

async fn answer(
    server: Arc<Server>,
    work: impl FnOnce(&Server) -> Result<Value> + Send + 'static,
) -> Response {
    match to_the_end(move || work(&server)).await {
        Ok(data) => Json(data).into_response(),
        Err(error) => {
            let status = match error.code.exit_status() {
                2 | 3 => StatusCode::BAD_REQUEST,
                1 | 4 => StatusCode::CONFLICT,
                _ => StatusCode::SERVICE_UNAVAILABLE,
            };
            (status, Json(error)).into_response()
        }
    }
}

/// A page of the session's log.
fn session(control: &Control, id: &str, after: u64) -> Result<Value> {
    let session = control.store.session(id)?;
    let mut records = control.store.family_records(&session, after)?;
    records.drain(..records.len().saturating_sub(limits::PAGE));
    let entry = |record: &mflow_supervisor::session::Record| {
        let (event, data) = record.entry.event();
        json!({ "position": record.position, "isOwn": record.session == session.id, "event": event, "data": data })
    };
    let mut requests = control.store.pending()?;
    requests.retain(|request| {
        control
            .store
            .session(&request.session)
            .is_ok_and(|asker| session.agent.covers(&asker.agent))
    });
    Ok(json!({
        "session": agents::session_json(&session),
        "isBusy": session.turn.is_some(),
        "usage": session.usage.to_string(),
        "requests": requests,
        "entries": records.iter().map(entry).collect::<Vec<_>>(),
    }))
}

async fn stream(State(server): State<Arc<Server>>) -> impl IntoResponse {
    let mut board = server.board.subscribe();
    board.mark_changed();
    let events = futures::stream::unfold(board, async |mut board| {
        board.changed().await.ok()?;
        let event = Event::default().data(&**board.borrow_and_update());
        Some((Ok::<_, Infallible>(event), board))
    });
    Sse::new(events).keep_alive(KeepAlive::default())
}
