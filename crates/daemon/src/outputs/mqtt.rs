//! Keeps a connection to the broker, and publishes the events and the retained topics.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use rumqttc::mqttbytes::QoS;
use rumqttc::mqttbytes::v5::{LastWill, Packet};
use rumqttc::{AsyncClient, EventLoop, MqttOptions, PublishOptions, TlsConfiguration, Transport};
use tokio::task::block_in_place;
use url::{Host, Url};

use super::topics::{self, Retained};
use super::{back_off, login};
use crate::log::Trouble;
use crate::site::schema::Mqtt;
use crate::state::{CameraStatus, State};
use crate::store::Feed;

/// The note that lists the retained topics, so that those of a camera that left while we were down are cleared.
const RETAINED: &str = "retained topics";
/// In a cluster all is published again so often, since another pod may have had a camera meanwhile.
const REFRESH: Duration = Duration::from_secs(60);
const KEEP_ALIVE_SECONDS: u16 = 15;

fn options(broker: &Mqtt, state: &State) -> Result<MqttOptions> {
    let url = Url::parse(&broker.uri)?;
    let has_tls = url.scheme() == "mqtts";
    let host = match url.host() {
        Some(Host::Ipv6(address)) => address.to_string(),
        _ => url.host_str().unwrap_or_default().into(),
    };
    let address = (&*host, url.port().unwrap_or(if has_tls { 8883 } else { 1883 }));
    let mut options = MqttOptions::new(format!("cudavision-{}", state.store.name), address);
    if has_tls {
        options.set_transport(Transport::Tls(TlsConfiguration::try_default_rustls()?));
    }
    if let Some([user, password]) = login(&url) {
        options.set_credentials(user, password);
    }
    let mut network = options.network_options();
    network.set_tcp_nodelay(true);
    let will =
        LastWill::new(topics::available(broker, state), "offline", QoS::AtLeastOnce, true, None);
    options.set_network_options(network).set_keep_alive(KEEP_ALIVE_SECONDS).set_last_will(will);
    Ok(options)
}

async fn publish_events(
    client: &AsyncClient,
    broker: &Mqtt,
    feed: &mut Feed,
) -> Result<Infallible> {
    loop {
        let mut notices = Vec::new();
        for event in feed.next().await {
            let (topic, payload) =
                (format!("{}/events", broker.prefix), serde_json::to_vec(&event)?);
            notices.push((
                event.number,
                client.publish_tracked(topic, payload, PublishOptions::at_least_once()).await?,
            ));
        }
        for (number, notice) in notices {
            notice.wait_completion_async().await?;
            feed.confirm(number);
        }
    }
}

/// Those that no pod of the cluster runs. Each pod says that they are offline.
fn unowned_cameras(state: &State) -> Vec<CameraStatus> {
    let plan = state.cluster.as_ref().map(|it| it.view().plan.clone()).filter(|it| it.capacity > 0);
    let is_unowned = |name: &str| plan.as_ref().is_some_and(|it| it.owner(name).is_none());
    state
        .site()
        .cameras
        .iter()
        .filter(|it| is_unowned(&it.settings.name))
        .map(CameraStatus::of)
        .collect()
}

/// An empty payload clears the topic.
async fn retain(client: &AsyncClient, topic: &str, payload: &str) -> Result<()> {
    let options = PublishOptions::at_least_once().retained();
    Ok(client.publish(topic.to_owned(), payload.to_owned(), options).await?)
}

/// Clears those of the `old` topics that are not the site's. Those of another pod's cameras stay.
async fn clear(
    client: &AsyncClient,
    broker: &Mqtt,
    state: &State,
    old: Vec<&String>,
) -> Result<()> {
    let cameras = Vec::from_iter(state.site().cameras.iter().map(CameraStatus::of));
    let cameras = Vec::from_iter(&cameras);
    let of_site = [topics::states, topics::discovery].map(|make| make(broker, state, &cameras));
    for topic in old.into_iter().filter(|it| !of_site.iter().any(|all| all.contains_key(*it))) {
        retain(client, topic, "").await?;
    }
    Ok(())
}

/// Publishes all retained topics, and then those that change.
async fn publish_states(client: &AsyncClient, broker: &Mqtt, state: &State) -> Result<Infallible> {
    let saved = block_in_place(|| state.store.note::<String>(RETAINED))?.unwrap_or_default();
    let mut listed = BTreeSet::from_iter(saved.lines().map(String::from));
    let (mut published, mut announced) = (Retained::new(), Retained::new());
    let mut status = state.status.subscribe();
    status.wait_for(|it| it.is_ready).await?;
    let mut refreshed = Instant::now();
    loop {
        if state.cluster.is_some() && refreshed.elapsed() > REFRESH {
            (published, announced, refreshed) = (Retained::new(), Retained::new(), Instant::now());
        }
        let (own, unowned) = (state.status(), unowned_cameras(state));
        let cameras = Vec::from_iter(unowned.iter().chain(own.cameras.values()));
        let states = topics::states(broker, state, &cameras);
        if !states.keys().eq(published.keys()) {
            let discovery = topics::discovery(broker, state, &cameras);
            let current = BTreeSet::from_iter(states.keys().chain(discovery.keys()).cloned());
            if !listed.is_subset(&current) {
                clear(client, broker, state, listed.difference(&current).collect()).await?;
            }
            for (topic, payload) in discovery.iter().filter(|it| !announced.contains_key(it.0)) {
                retain(client, topic, payload).await?;
            }
            let list = Vec::from_iter(current.iter().map(String::as_str)).join("\n");
            // A full disk is reported elsewhere, and is no reason to hang up.
            let _ = block_in_place(|| state.store.set_note(RETAINED, list));
            (listed, announced) = (current, discovery);
        }
        for (topic, payload) in states.iter().filter(|it| published.get(it.0) != Some(it.1)) {
            retain(client, topic, payload).await?;
        }
        published = states;
        status.changed().await?;
    }
}

async fn drive(connection: &mut EventLoop) -> Result<Infallible> {
    loop {
        connection.poll().await?;
    }
}

/// Each connection starts afresh, at the first event that the broker has not confirmed.
async fn serve(
    broker: &Mqtt,
    feed: &mut Feed,
    state: &State,
    trouble: &mut Trouble,
) -> Result<Infallible> {
    let (client, mut connection) =
        AsyncClient::builder(options(broker, state)?).capacity(256).try_build()?;
    while !matches!(connection.poll().await?, rumqttc::Event::Incoming(Packet::ConnAck(_))) {}
    // A broker that takes the connection and refuses the events has not recovered.
    let recover = async {
        tokio::time::sleep(Duration::from_secs(2)).await;
        trouble.end();
        std::future::pending().await
    };
    tokio::select! {
        ended = drive(&mut connection) => ended,
        ended = publish_events(&client, broker, feed) => ended,
        ended = recover => ended,
        ended = publish_states(&client, broker, state) => ended,
    }
}

pub async fn run(broker: Mqtt, mut feed: Feed, state: Arc<State>) {
    let (mut trouble, mut pause) = (Trouble::of("The MQTT broker"), Duration::ZERO);
    loop {
        let Err(error) = serve(&broker, &mut feed, &state, &mut trouble).await;
        if trouble.begin(error.to_string()) {
            pause = Duration::ZERO;
        }
        back_off(&mut pause).await;
    }
}
