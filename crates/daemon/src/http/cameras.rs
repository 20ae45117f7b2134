//! Cameras: their state, their pictures and their rules.

use std::convert::Infallible;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep_until, timeout};

use super::{Refusal, Reply, Shared};
use crate::site::{Rules, rules};
use crate::state::{CameraStatus, Command, State};

/// How long a picture waits for a frame. Key frames may be so far apart.
const PATIENCE: Duration = Duration::from_secs(10);
const LIVE_PERIOD: Duration = Duration::from_millis(60);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Size {
    width: Option<std::num::NonZeroU32>,
}

fn status(state: &State, name: &str) -> Reply<CameraStatus> {
    state.status().cameras.get(name).cloned().ok_or_else(|| Refusal::no_such("camera"))
}

async fn picture(state: &State, name: &str, size: &Size) -> Reply<Bytes> {
    let camera = status(state, name)?;
    let unavailable = |reason: &str| {
        Refusal(StatusCode::SERVICE_UNAVAILABLE, format!("there is no picture: {reason}"))
    };
    if let Some(reason) =
        camera.reason.as_deref().or((camera.connection == "stopped").then_some("it is not enabled"))
    {
        return Err(unavailable(reason));
    }
    let next = camera.tap.next_picture(size.width.map_or(u32::MAX, Into::into));
    timeout(PATIENCE, next)
        .await
        .ok()
        .and_then(Result::ok)
        .ok_or_else(|| unavailable("no frame came in time"))
}

pub async fn list(state: Shared) -> impl IntoResponse {
    Json(Vec::from_iter(state.status().cameras.values())).into_response()
}

pub async fn one(state: Shared, Path(name): Path<String>) -> Reply<Json<CameraStatus>> {
    status(&state, &name).map(Json)
}

pub async fn snapshot(
    state: Shared,
    Path(name): Path<String>,
    Query(size): Query<Size>,
) -> Reply<impl IntoResponse> {
    Ok(([(CONTENT_TYPE, "image/jpeg")], picture(&state, &name, &size).await?))
}

/// A picture is made only when the client has taken the one before. The stream outlasts an outage.
pub async fn live(
    state: Shared,
    Path(name): Path<String>,
    Query(size): Query<Size>,
) -> Reply<impl IntoResponse> {
    status(&state, &name)?;
    let parts = futures_util::stream::unfold(
        (state, name, size, Instant::now()),
        |(state, name, size, mut due)| async move {
            loop {
                sleep_until(due).await;
                due = Instant::now() + LIVE_PERIOD;
                match picture(&state, &name, &size).await {
                    Ok(jpeg) => {
                        let head = format!(
                            "--picture\r\nContent-Type: image/jpeg\r\nContent-Length: {}\r\n\r\n",
                            jpeg.len()
                        );
                        let part = [head.as_bytes(), &jpeg, b"\r\n"].concat();
                        return Some((Ok::<_, Infallible>(part), (state, name, size, due)));
                    }
                    Err(Refusal(StatusCode::NOT_FOUND, _)) => return None,
                    Err(_) => {}
                }
            }
        },
    );
    Ok(([(CONTENT_TYPE, "multipart/x-mixed-replace; boundary=picture")], Body::from_stream(parts)))
}

pub async fn rules(state: Shared, Path(name): Path<String>) -> Reply<Json<Rules>> {
    Ok(Json(state.site().camera(&name).ok_or_else(|| Refusal::no_such("camera"))?.rules.clone()))
}

pub async fn set_rules(
    state: Shared,
    Path(camera): Path<String>,
    Json(rules): Json<Rules>,
) -> Reply<Response> {
    state.site().camera(&camera).ok_or_else(|| Refusal::no_such("camera"))?;
    if state.cluster.is_some() {
        rules::check(&[(&camera, &rules)])
            .map_err(|(_, reason)| Refusal(StatusCode::BAD_REQUEST, reason))?;
        let error = "the site file is a ConfigMap: put these lines under the camera there, in place of its rules";
        return Ok((StatusCode::CONFLICT, Json(json!({"error": error, "toml": rules.to_toml()})))
            .into_response());
    }
    let (reply, saved) = tokio::sync::oneshot::channel();
    state.send(Command::SaveRules { camera, rules, reply });
    saved.await?.map_err(Refusal::bad_request)?;
    Ok(StatusCode::NO_CONTENT.into_response())
}
