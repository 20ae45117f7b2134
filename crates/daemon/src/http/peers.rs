//! Requests between pods. Each side proves that it knows the token, and neither sends it.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, Method};
use axum::response::Response;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;

use super::guard::{is_same, sign};
use crate::cluster::Member;
use crate::state::State;

/// On a request, a random text and its signature. On the reply, another signature.
pub const PROOF: &str = "cudavision-proof";
const PASSED_ON: [&str; 3] = ["range", "if-range", "last-event-id"];

static CLIENT: LazyLock<Client<HttpConnector, Body>> =
    LazyLock::new(|| Client::builder(TokioExecutor::new()).build_http());

/// For the request and for its reply. They hold for one process, so whoever gets a dead pod's address
/// learns nothing of use.
fn signatures(
    token: &str,
    session: &str,
    method: &Method,
    target: &str,
    nonce: &str,
) -> [String; 2] {
    ["request", "reply"]
        .map(|side| sign(token, &format!("{side} {session} {method} {target} {nonce}")))
}

/// If the request is a pod's, the proof for its reply.
pub fn recognise(state: &State, token: &str, request: &Request) -> Option<HeaderValue> {
    let (nonce, given) = request.headers().get(PROOF)?.to_str().ok()?.split_once(' ')?;
    let (session, target) =
        (&state.cluster.as_ref()?.own.session, request.uri().path_and_query()?.as_str());
    let [wanted, reply] = signatures(token, session, request.method(), target, nonce);
    is_same(given, &wanted).then(|| reply.try_into().ok())?
}

/// `target` is a path with its query. `patience` is for the reply's head.
pub async fn ask(
    state: &State,
    member: &Member,
    (method, headers): (&Method, &HeaderMap),
    target: &str,
    patience: Duration,
) -> Result<Response> {
    ensure!(member.is_alive(), "it is gone");
    let (token, nonce) =
        (state.site().http.token.clone().context("there is no token")?, glib::uuid_string_random());
    let [own, wanted] = signatures(&token, &member.pod.session, method, target, &nonce);
    let mut request =
        Request::builder().method(method).uri(format!("http://{}{target}", member.pod.address));
    for (name, value) in headers.iter().filter(|it| PASSED_ON.contains(&it.0.as_str())) {
        request = request.header(name, value);
    }
    let request = request.header(PROOF, format!("{nonce} {own}")).body(Body::empty())?;
    let mut reply = tokio::time::timeout(patience, CLIENT.request(request))
        .await
        .context("it is too slow")??;
    let proof = reply.headers_mut().remove(PROOF);
    ensure!(
        proof.is_some_and(|it| is_same(it.to_str().unwrap_or_default(), &wanted)),
        "it does not know the token"
    );
    Ok(reply.map(Body::new))
}
