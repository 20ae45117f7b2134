//! Mixes the server-sent events of several pods.

use std::collections::BTreeMap;

use axum::body::Body;
use axum::http::HeaderMap;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};

use super::events::last_ids;
use crate::store::store_of;

/// Cuts the stream at the ends of its messages.
fn whole_messages(body: Body) -> impl Stream<Item = Result<String, axum::Error>> + Send {
    let mut pending = Vec::new();
    body.into_data_stream().map_ok(move |chunk| {
        pending.extend(chunk);
        let end = pending.windows(2).rposition(|it| it == b"\n\n").map_or(0, |at| at + 2);
        String::from_utf8_lossy(pending.drain(..end).as_slice()).into_owned()
    })
}

/// A client sends back only its last id, so each message gets the last ids of all pods.
pub fn mixed<I: Iterator<Item = Body>>(
    bodies: I,
    request: &HeaderMap,
) -> impl Stream<Item = Result<String, axum::Error>> + Send + use<I> {
    let by_store = |id: &str| (store_of(id).to_owned(), id.to_owned());
    let mut ids = BTreeMap::from_iter(last_ids(request).filter(|it| !it.is_empty()).map(by_store));
    let mut with_all_ids = move |line: &str| {
        let Some(id) = line.strip_prefix("id:") else { return line.to_owned() };
        ids.extend([by_store(id.trim())]);
        format!("id: {}\n", Vec::from_iter(ids.values().map(String::as_str)).join(","))
    };
    let messages = stream::select_all(bodies.map(|it| whole_messages(it).boxed()));
    messages.map_ok(move |text| text.split_inclusive('\n').map(&mut with_all_ids).collect())
}
