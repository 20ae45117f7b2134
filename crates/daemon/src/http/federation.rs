//! Has any pod answer for the whole site. Lists are gathered from all pods, and the rest is asked of the one that has it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use axum::Json;
use axum::body::{Body, to_bytes};
use axum::extract::{Query, Request};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use futures_util::future::join_all;
use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};

use super::{Refusal, Reply, Shared, peers, streams};
use crate::cluster::{Cluster, Member, View};
use crate::state::{CameraStatus, State};
use crate::store::{Filter, store_of};

/// Names the pods that did not answer.
const MISSING: &str = "cudavision-missing";
const LIST_PATIENCE: Duration = Duration::from_secs(3);
/// A picture may wait for a key frame.
const ITEM_PATIENCE: Duration = Duration::from_secs(12);
const MAX_LIST_BYTES: usize = 64 << 20;

type Parameters = BTreeMap<String, String>;

fn target(path: &str, parameters: &Parameters) -> String {
    format!(
        "{path}?{}",
        url::form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish()
    )
}

fn text<'a>(item: &'a Value, field: &str) -> &'a str {
    item[field].as_str().unwrap_or_default()
}

async fn read<T: serde::de::DeserializeOwned>(reply: Response) -> Result<T> {
    let (status, body) = (reply.status(), to_bytes(reply.into_body(), MAX_LIST_BYTES));
    ensure!(status.is_success(), "it answers {status}");
    Ok(serde_json::from_slice(&tokio::time::timeout(LIST_PATIENCE, body).await??)?)
}

struct Site<'a> {
    state: &'a State,
    cluster: &'a Cluster,
    view: &'a View,
    next: Next,
}

impl Site<'_> {
    async fn forward(
        &self,
        member: &Member,
        method: &Method,
        headers: &HeaderMap,
        target: &str,
    ) -> Reply<Response> {
        let reply = peers::ask(self.state, member, (method, headers), target, ITEM_PATIENCE).await;
        reply.map_err(|error| {
            Refusal(
                StatusCode::BAD_GATEWAY,
                format!("the pod {} does not answer: {error:#}", member.pod.name),
            )
        })
    }

    /// Merges the arrays of all pods. `target_for` takes the name of a pod's store.
    async fn gather(
        &self,
        mut request: Request,
        target_for: impl Fn(&str) -> String,
        merge: impl FnOnce(Vec<Value>) -> Vec<Value>,
    ) -> Reply<Response> {
        *request.uri_mut() = target_for(&self.state.store.name).parse()?;
        let own = self.next.clone().run(request).await;
        if !own.status().is_success() {
            return Ok(own);
        }
        let asks = self.view.others.iter().map(|member| {
            let target = target_for(&member.pod.store);
            async move {
                let reply = peers::ask(
                    self.state,
                    member,
                    (&Method::GET, &HeaderMap::new()),
                    &target,
                    LIST_PATIENCE,
                )
                .await;
                read::<Vec<Value>>(reply?).await
            }
        });
        let lists = self.view.others.iter().map(|it| &it.pod.name).zip(join_all(asks).await);
        let (mut all, mut missing) = (Vec::new(), Vec::new());
        for (pod, list) in [(&self.cluster.own.name, read(own).await)].into_iter().chain(lists) {
            missing.extend(list.is_err().then_some(&**pod));
            for mut item in list.unwrap_or_default() {
                item["pod"] = json!(pod);
                all.push(item);
            }
        }
        Ok(([(MISSING, missing.join(","))], Json(merge(all))).into_response())
    }

    /// A camera that no pod has reported.
    fn absent(&self, name: &str) -> Option<Value> {
        let (connection, reason) = match self.view.plan.owners.get(name) {
            Some(Some(pod)) => ("connecting", Some(format!("its pod {pod} has not reported it"))),
            Some(None) => ("unplaced", Some("no pod has room for it".into())),
            None => ("stopped", None),
        };
        let blank = CameraStatus::of(self.state.site().camera(name)?);
        Some(json!(CameraStatus { connection: connection.into(), reason, ..blank }))
    }

    async fn cameras(&self, request: Request) -> Reply<Response> {
        let merge = |mut all: Vec<Value>| {
            // During a handover two pods have a camera.
            all.sort_by_key(|it| it["connection"] == "playing");
            let mut by_name =
                BTreeMap::from_iter(all.into_iter().map(|it| (text(&it, "name").to_owned(), it)));
            for name in self.state.site().cameras.iter().map(|it| &it.settings.name) {
                if !by_name.contains_key(name) {
                    by_name.extend(self.absent(name).map(|it| (name.clone(), it)));
                }
            }
            by_name.into_values().collect()
        };
        self.gather(request, |_| "/api/cameras".into(), merge).await
    }

    fn holder(&self, id: &str) -> Option<&Member> {
        self.view.others.iter().find(|it| it.pod.store == store_of(id))
    }

    /// Events go by their time, then by their store, and then by their number.
    async fn events(
        &self,
        request: Request,
        filter: Filter,
        parameters: Parameters,
    ) -> Reply<Response> {
        let mut last = None;
        if let Some(id) = &filter.before {
            let time = match self
                .holder(id)
                .filter(|_| id.bytes().all(|it| it.is_ascii_hexdigit() || it == b'-'))
            {
                Some(member) => {
                    let reply = self
                        .forward(
                            member,
                            &Method::GET,
                            &HeaderMap::new(),
                            &format!("/api/events/{id}"),
                        )
                        .await?;
                    read::<Value>(reply).await.ok().and_then(|it| text(&it, "time").parse().ok())
                }
                None => tokio::task::block_in_place(|| self.state.store.event(id))?
                    .and_then(|it| Timestamp::from_millisecond(it.event.time).ok()),
            };
            last = Some((
                store_of(id),
                time.ok_or_else(|| Refusal::no_such("event as `before` names"))?,
            ));
        }
        let target_for = |store: &str| {
            let mut parameters = parameters.clone();
            if let Some((last_store, time)) = last.filter(|it| it.0 != store) {
                let to: Timestamp = time + i64::from(store < last_store).milliseconds();
                parameters.remove("before");
                parameters.insert("to".into(), filter.to.map_or(to, |it| it.min(to)).to_string());
            }
            target("/api/events", &parameters)
        };
        let merge = |mut all: Vec<Value>| {
            // The sort is stable, so each store's own order stays.
            all.sort_by_cached_key(|it| {
                Reverse([text(it, "time"), store_of(text(it, "id"))].map(String::from))
            });
            all.truncate(filter.page_size() as usize);
            all
        };
        self.gather(request, target_for, merge).await
    }

    async fn counts(
        &self,
        request: Request,
        mut filter: Filter,
        mut parameters: Parameters,
    ) -> Reply<Response> {
        // All pods must cut time alike, whatever their clocks say.
        parameters.extend(
            ["from", "to"]
                .map(String::from)
                .into_iter()
                .zip(filter.fill_period().map(|it| it.to_string())),
        );
        let merge = |all: Vec<Value>| {
            let mut sums = BTreeMap::<_, Value>::new();
            for mut item in all {
                item.as_object_mut().map(|it| it.remove("pod"));
                let count = item["count"].take().as_u64().unwrap_or(0);
                let sum =
                    sums.entry((text(&item, "time").to_owned(), item.to_string())).or_insert(item);
                sum["count"] = json!(sum["count"].as_u64().unwrap_or(0) + count);
            }
            sums.into_values().collect()
        };
        self.gather(request, |_| target("/api/counts", &parameters), merge).await
    }

    /// It ends when a pod comes, goes or has not answered, so that the client connects again and hears them all.
    async fn stream(&self, request: Request) -> Response {
        let headers = request.headers().clone();
        let ask = |member| {
            peers::ask(
                self.state,
                member,
                (&Method::GET, &headers),
                "/api/events/stream",
                LIST_PATIENCE,
            )
        };
        let replies = join_all(self.view.others.iter().map(ask)).await;
        let missing = Vec::from_iter(
            self.view
                .others
                .iter()
                .zip(&replies)
                .filter(|it| it.1.is_err())
                .map(|it| &*it.0.pod.name),
        );
        let lacks_one =
            self.view.others.iter().any(|it| it.is_alive() && missing.contains(&&*it.pod.name));
        let patience = if lacks_one { LIST_PATIENCE } else { Duration::MAX };
        let end = tokio::time::timeout(patience, self.cluster.change_from(self.view));
        let (head, own) = self.next.clone().run(request).await.into_parts();
        let bodies = replies.into_iter().flatten().map(Response::into_body).chain([own]);
        let body = Body::from_stream(streams::mixed(bodies, &headers).take_until(end));
        ([(MISSING, missing.join(","))], Response::from_parts(head, body)).into_response()
    }
}

pub async fn answer_for_all(state: Shared, request: Request, next: Next) -> Reply<Response> {
    let is_from_pod = request.headers().contains_key(peers::PROOF);
    let Some(cluster) =
        state.cluster.as_ref().filter(|_| !is_from_pod && request.method() != Method::HEAD)
    else {
        return Ok(next.run(request).await);
    };
    let (view, uri) = (cluster.view(), request.uri().clone());
    let site = Site { state: &state, cluster, view: &view, next };
    let query = Query::try_from_uri(&uri).ok().zip(Query::try_from_uri(&uri).ok());
    let holder = match (&Vec::from_iter(uri.path().split('/').skip(2))[..], query) {
        (["cameras"], _) => return site.cameras(request).await,
        (["events"], Some((Query(filter), Query(all)))) => {
            return site.events(request, filter, all).await;
        }
        (["counts"], Some((Query(filter), Query(all)))) => {
            return site.counts(request, filter, all).await;
        }
        (["events", "stream"], _) => return Ok(site.stream(request).await),
        (["events", id, ..], _) => site.holder(id),
        (["cameras", name, rest @ ..], _) if rest != ["rules"] => {
            let name = percent_encoding::percent_decode_str(name).decode_utf8_lossy();
            let is_own = state.status().cameras.contains_key(&*name);
            let owner = view.plan.owner(&name).filter(|_| !is_own);
            let member = view.others.iter().find(|it| Some(&*it.pod.name) == owner);
            match site.absent(&name).filter(|_| member.is_none() && !is_own && rest.is_empty()) {
                Some(camera) => return Ok(Json(camera).into_response()),
                None => member,
            }
        }
        _ => None,
    };
    let (head, body) = request.into_parts();
    match holder {
        Some(member) => {
            site.forward(
                member,
                &head.method,
                &head.headers,
                uri.path_and_query().map_or("", |it| it.as_str()),
            )
            .await
        }
        None => Ok(site.next.run(Request::from_parts(head, body)).await),
    }
}
