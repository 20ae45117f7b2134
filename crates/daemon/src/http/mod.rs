//! The page and the HTTP interface. `openapi.json` describes each address.

mod cameras;
mod events;
mod federation;
mod guard;
mod metrics;
mod peers;
mod streams;

use std::sync::Arc;

use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post, put};
use axum::{Json, Router, middleware};
use serde_json::json;

use crate::state::State;

type Shared = axum::extract::State<Arc<State>>;
type Reply<T> = Result<T, Refusal>;

struct Refusal(StatusCode, String);

impl Refusal {
    fn no_such(what: &str) -> Self {
        Self(StatusCode::NOT_FOUND, format!("there is no such {what}"))
    }

    fn bad_request(error: anyhow::Error) -> Self {
        Self(StatusCode::BAD_REQUEST, format!("{error:#}"))
    }
}

impl<E: Into<anyhow::Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, format!("{:#}", error.into()))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"error": crate::log::clean(&self.1)}))).into_response()
    }
}

/// axum refuses a malformed request in plain text.
async fn refuse_in_json(reply: Response) -> Response {
    let is_plain = |media: &HeaderValue| media.as_bytes().starts_with(b"text/plain");
    let status = reply.status();
    if !status.is_client_error() || !reply.headers().get(CONTENT_TYPE).is_some_and(is_plain) {
        return reply;
    }
    let text = axum::body::to_bytes(reply.into_body(), usize::MAX).await.unwrap_or_default();
    Refusal(status, String::from_utf8_lossy(&text).into()).into_response()
}

/// Runs what may wait for the disk.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> Reply<T> {
    Ok(tokio::task::spawn_blocking(work).await??)
}

fn fixed(media: &'static str, body: &'static str) -> MethodRouter<Arc<State>> {
    get(move || async move { ([(CONTENT_TYPE, media)], body) })
}

async fn healthy(state: Shared) -> StatusCode {
    if state.status().is_stale() { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK }
}

async fn ready(state: Shared) -> StatusCode {
    if state.status().is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
}

async fn site(state: Shared) -> Json<serde_json::Value> {
    let (status, pod) = (state.status(), state.cluster.as_ref().map(|it| &it.own.name));
    Json(
        json!({"version": env!("CARGO_PKG_VERSION"), "reloads": status.reloads, "pod": pod, "refusal": status.refusal}),
    )
}

pub fn router(state: Arc<State>) -> Router {
    const SCRIPT: &str = "text/javascript; charset=utf-8";
    let private = Router::new()
        .route("/metrics", get(metrics::get))
        .route("/api/site", get(site))
        .route("/api/openapi.json", fixed("application/json", include_str!("openapi.json")))
        .route("/api/cameras", get(cameras::list))
        .route("/api/cameras/{name}", get(cameras::one))
        .route("/api/cameras/{name}/snapshot.jpg", get(cameras::snapshot))
        .route("/api/cameras/{name}/live.mjpeg", get(cameras::live))
        .route("/api/cameras/{name}/rules", get(cameras::rules).put(cameras::set_rules))
        .route("/api/events", get(events::list))
        .route("/api/events/stream", get(events::stream))
        .route("/api/events/{id}", get(events::one))
        .route("/api/events/{id}/keep", put(events::keep).delete(events::keep))
        .route("/api/events/{id}/{file}", get(events::file))
        .route("/api/counts", get(events::counts))
        .route_layer(middleware::from_fn_with_state(state.clone(), federation::answer_for_all))
        .route_layer(middleware::from_fn_with_state(state.clone(), guard::need_token));
    private
        .route("/", fixed("text/html; charset=utf-8", include_str!("../../page/index.html")))
        .route("/page.css", fixed("text/css", include_str!("../../page/page.css")))
        .route("/page.js", fixed(SCRIPT, include_str!("../../page/page.js")))
        .route("/common.js", fixed(SCRIPT, include_str!("../../page/common.js")))
        .route("/camera.js", fixed(SCRIPT, include_str!("../../page/camera.js")))
        .route("/events.js", fixed(SCRIPT, include_str!("../../page/events.js")))
        .route("/api/login", post(guard::log_in))
        .layer(middleware::from_fn_with_state(state.clone(), guard::refuse_other_sites))
        .layer(middleware::map_response(refuse_in_json))
        .route("/healthz", get(healthy))
        .route("/readyz", get(ready))
        .with_state(state)
}
