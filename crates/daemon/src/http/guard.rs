//! Keeps out those who lack the token, and other web sites in the user's browser.

use axum::Json;
use axum::extract::Request;
use axum::http::header::*;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use super::{Refusal, Reply, Shared, peers};

/// On every reply, so that no other site can show or frame one, and the page loads nothing from outside.
const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|it| {
        let address = it.host().trim_matches(['[', ']']).parse::<std::net::IpAddr>();
        it.host().eq_ignore_ascii_case("localhost") || address.is_ok_and(|it| it.is_loopback())
    })
}

pub async fn refuse_other_sites(state: Shared, request: Request, next: Next) -> Reply<Response> {
    let forbidden = |reason: &str| Err(Refusal(StatusCode::FORBIDDEN, reason.into()));
    let (headers, host) = (request.headers(), text(request.headers(), HOST).unwrap_or("localhost"));
    // A site can point its own name at loopback. With a token that gains it nothing.
    if state.site().http.token.is_none() && !is_loopback(host) {
        return forbidden("with no token, only localhost is served");
    }
    let is_foreign = match text(headers, "sec-fetch-site") {
        Some(site) => !["same-origin", "none"].contains(&site),
        None => text(headers, ORIGIN)
            .is_some_and(|it| it.split_once("://").map(|it| it.1) != Some(host)),
    };
    // A link may lead to the page, which holds no data.
    if is_foreign && request.uri().path() != "/" {
        return forbidden("requests from other sites are refused");
    }
    Ok((HEADERS, next.run(request).await).into_response())
}

pub fn is_same(given: &str, secret: &str) -> bool {
    given.as_bytes().ct_eq(secret.as_bytes()).into()
}

/// An HMAC, in Base64.
pub fn sign(token: &str, text: &str) -> String {
    let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, token.as_bytes());
    glib::base64_encode(ring::hmac::sign(&key, text.as_bytes()).as_ref()).into()
}

/// Pictures and videos in a page cannot send a header. The cookie does not reveal the token, and its
/// name differs for each token, since a host's ports share their cookies.
fn cookie(token: &str) -> String {
    let value = sign(token, "cookie");
    format!("cudavision-{}={value}", &crate::digest(&value)[..8])
}

fn unauthorized() -> Response {
    let refusal = Refusal(StatusCode::UNAUTHORIZED, "the token is missing or wrong".into());
    ([(WWW_AUTHENTICATE, "Bearer")], refusal).into_response()
}

pub async fn need_token(state: Shared, request: Request, next: Next) -> Response {
    if let Some(token) = &state.site().http.token {
        if let Some(proof) = peers::recognise(&state, token, &request) {
            return ([(peers::PROOF, proof)], next.run(request).await).into_response();
        }
        let login = text(request.headers(), AUTHORIZATION).and_then(|it| it.split_once(' '));
        let has_header = login
            .is_some_and(|it| it.0.eq_ignore_ascii_case("bearer") && is_same(it.1.trim(), token));
        let mut cookies = text(request.headers(), COOKIE).unwrap_or_default().split(';');
        if !has_header && !cookies.any(|it| is_same(it.trim(), &cookie(token))) {
            return unauthorized();
        }
    }
    next.run(request).await
}

#[derive(serde::Deserialize)]
pub struct Login {
    token: String,
}

pub async fn log_in(state: Shared, Json(login): Json<Login>) -> Response {
    match &state.site().http.token {
        Some(token) if is_same(&login.token, token) => {
            let cookie =
                format!("{}; Path=/; Max-Age=2592000; HttpOnly; SameSite=Strict", cookie(token));
            (StatusCode::NO_CONTENT, [(SET_COOKIE, cookie)]).into_response()
        }
        _ => unauthorized(),
    }
}
