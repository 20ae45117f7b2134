//! Sends the stored events to the site's receivers, each at its own pace.

mod mqtt;
mod topics;
mod webhook;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::task::JoinHandle;

use crate::log::log;
use crate::site::schema::{Mqtt, Webhook};
use crate::state::State;
use crate::store::Feed;

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(8);

#[derive(Clone, PartialEq)]
enum Receiver {
    Mqtt(Mqtt),
    Webhook(Webhook),
}

/// Sleeps between tries, longer each time.
async fn back_off(pause: &mut Duration) {
    *pause = (*pause * 2).clamp(FIRST_RETRY, LAST_RETRY);
    tokio::time::sleep(*pause).await;
}

/// By the name under which each receiver's place is stored.
type Running = HashMap<String, (Receiver, JoinHandle<()>)>;

fn update(running: &mut Running, state: &Arc<State>) -> Result<()> {
    let site = state.site();
    let mut wanted = HashMap::<_, _>::from_iter(
        site.mqtt.clone().map(|it| ("mqtt".to_owned(), Receiver::Mqtt(it))),
    );
    wanted.extend(
        site.webhooks.iter().filter_map(|it| Some((it.name()?, Receiver::Webhook(it.clone())))),
    );
    for (_, (_, task)) in
        running.extract_if(|name, (receiver, _)| wanted.get(name) != Some(receiver))
    {
        task.abort();
    }
    state.store.set_receivers(&Vec::from_iter(wanted.keys()))?;
    wanted.retain(|name, _| !running.contains_key(name));
    for (name, receiver) in wanted {
        let feed = Feed::resume(state.store.clone(), &name);
        let task = match receiver.clone() {
            Receiver::Mqtt(broker) => tokio::spawn(mqtt::run(broker, feed, state.clone())),
            Receiver::Webhook(hook) => tokio::spawn(webhook::run(hook, name.clone(), feed)),
        };
        running.insert(name, (receiver, task));
    }
    Ok(())
}

/// Call it before any camera starts, so that a new receiver gets the first event.
pub fn start(state: Arc<State>) -> Result<()> {
    let (mut running, mut site) = (Running::new(), state.site.subscribe());
    update(&mut running, &state)?;
    tokio::spawn(async move {
        while site.changed().await.is_ok() {
            if let Err(error) = tokio::task::block_in_place(|| update(&mut running, &state)) {
                log!("Cannot start a receiver: {error:#}");
            }
        }
    });
    Ok(())
}

/// The user and the password in an address.
fn login(url: &url::Url) -> Option<[String; 2]> {
    let decoded =
        |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let login = [url.username(), url.password().unwrap_or_default()];
    (login != ["", ""]).then(|| login.map(decoded))
}
