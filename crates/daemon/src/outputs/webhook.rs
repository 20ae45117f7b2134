//! Posts each event to an address, until that has taken it.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use ureq::tls::{RootCerts, TlsConfig};
use url::Url;

use super::back_off;
use crate::log::Trouble;
use crate::site::schema::Webhook;
use crate::store::Feed;

const TIMEOUT: Duration = Duration::from_secs(10);

fn post(agent: &ureq::Agent, hook: &Webhook, body: &str) -> Result<()> {
    let mut url = Url::parse(&hook.uri)?;
    let authorization = match (&hook.token, super::login(&url)) {
        (Some(token), _) => Some(format!("Bearer {token}")),
        (None, login) => {
            login.map(|it| format!("Basic {}", glib::base64_encode(it.join(":").as_bytes())))
        }
    };
    let _ = (url.set_username(""), url.set_password(None));
    let mut request = agent.post(url.as_str()).content_type("application/json");
    if let Some(authorization) = authorization {
        request = request.header("Authorization", authorization);
    }
    let mut reply = request.send(body).map_err(|error| match error {
        // Its text has the address.
        ureq::Error::BadUri(_) => anyhow!("the address is malformed"),
        error => error.into(),
    })?;
    // Only a connection whose reply has been read is used again.
    let _ = reply.body_mut().read_to_vec();
    ensure!(reply.status().is_success(), "it answers {}", reply.status());
    Ok(())
}

pub async fn run(hook: Webhook, name: String, mut feed: Feed) {
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
    // A redirect would turn the POST into a GET, whose success means nothing.
    let config = ureq::Agent::config_builder()
        .tls_config(tls)
        .timeout_global(Some(TIMEOUT))
        .max_redirects(0);
    let (agent, mut trouble) = (config.build().new_agent(), Trouble::of(format!("The {name}")));
    loop {
        for event in feed.next().await {
            let mut pause = Duration::ZERO;
            loop {
                let (agent, hook, body) =
                    (agent.clone(), hook.clone(), serde_json::json!(event).to_string());
                let sent = tokio::task::spawn_blocking(move || post(&agent, &hook, &body)).await;
                let Err(error) = sent.unwrap_or_else(|panic| Err(panic.into())) else { break };
                trouble.begin(error);
                back_off(&mut pause).await;
            }
            trouble.end();
            feed.confirm(event.number);
        }
    }
}
