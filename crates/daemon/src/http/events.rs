//! Events: their pages, their stream, their counts and their files.

use axum::Json;
use axum::extract::{Path, Query, Request};
use axum::http::{HeaderMap, Method};
use axum::response::IntoResponse;
use axum::response::sse::{self, KeepAlive, Sse};
use futures_util::{StreamExt, stream};
use tower_http::services::ServeFile;

use super::{Refusal, Reply, Shared, blocking};
use crate::store::{Counting, Feed, Filter, Kind, Stored};

pub async fn list(state: Shared, Query(filter): Query<Filter>) -> Reply<Json<Vec<Stored>>> {
    let page = blocking(move || state.store.page(&filter)).await?;
    page.map(Json).ok_or_else(|| Refusal::no_such("event as `before` names"))
}

pub async fn counts(state: Shared, Query(filter): Query<Filter>) -> Reply<impl IntoResponse> {
    let counting = Counting::try_from(filter).map_err(Refusal::bad_request)?;
    blocking(move || state.store.counts(&counting)).await.map(Json)
}

pub async fn one(state: Shared, Path(id): Path<String>) -> Reply<Json<Stored>> {
    blocking(move || state.store.event(&id))
        .await?
        .map(Json)
        .ok_or_else(|| Refusal::no_such("event"))
}

/// PUT marks the event, and DELETE takes the mark away.
pub async fn keep(state: Shared, method: Method, Path(id): Path<String>) -> Reply<Json<Stored>> {
    let (store, own_id) = (state.store.clone(), id.clone());
    blocking(move || store.set_keep(&own_id, method == Method::PUT)).await?;
    one(state, Path(id)).await
}

pub async fn file(
    state: Shared,
    Path((id, name)): Path<(String, String)>,
    request: Request,
) -> Reply<impl IntoResponse> {
    let kind = [Kind::Snapshot, Kind::Clip].into_iter().find(|it| it.file_name() == name);
    let Json(stored) = one(state.clone(), Path(id)).await?;
    let path =
        blocking(move || kind.map_or(Ok(None), |kind| state.store.file_of(&stored.event, kind)))
            .await?;
    let path = path.ok_or_else(|| Refusal::no_such("file; a clip is there once it has ended"))?;
    Ok(ServeFile::new(path).try_call(request).await?)
}

/// The ids in `Last-Event-ID`. In a cluster it has one for each pod.
pub fn last_ids(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    headers.get("last-event-id").and_then(|it| it.to_str().ok()).unwrap_or_default().split(',')
}

/// A client that comes back with `Last-Event-ID` gets what it has missed. The first message has only
/// an id, so that holds before the first event too.
pub async fn stream(state: Shared, headers: HeaderMap) -> impl IntoResponse {
    let last = last_ids(&headers).find_map(|id| state.store.number_of(id));
    let feed = Feed::after(state.store.clone(), last);
    let start = sse::Event::default().id(feed.last_id());
    let batches = stream::unfold(feed, |mut feed| async move {
        let events = feed.next().await;
        feed.confirm(events.last()?.number);
        Some((stream::iter(events), feed))
    });
    let messages =
        batches.flatten().map(|event| sse::Event::default().id(&event.id).json_data(&event));
    Sse::new(stream::iter([Ok(start)]).chain(messages)).keep_alive(KeepAlive::default())
}
