//! The retained MQTT topics: each camera's state and counts, and Home Assistant's discovery of them.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::{Value, json};

use crate::site::schema::Mqtt;
use crate::state::{CameraStatus, State};

/// What has a meaning in a topic.
const SPECIAL: &AsciiSet = &CONTROLS.add(b'/').add(b'+').add(b'#').add(b'%');

/// Payloads by topic.
pub type Retained = BTreeMap<String, String>;

pub fn available(broker: &Mqtt, state: &State) -> String {
    let pod = state.cluster.as_ref().map(|it| format!("/{}", it.own.name));
    format!("{}/available{}", broker.prefix, pod.unwrap_or_default())
}

/// Home Assistant's ids have only letters, digits, `_` and `-`.
fn id(text: &str) -> String {
    let digest = crate::digest(text);
    format!("cudavision_{}", &digest[..16])
}

pub fn retained<'a>(
    broker: &Mqtt,
    state: &State,
    cameras: impl Iterator<Item = &'a CameraStatus>,
) -> Retained {
    let site = state.cluster.as_ref().map_or(&state.store.name, |it| &it.name);
    let available = available(broker, state);
    let mut all = Retained::from([(available.clone(), "online".into())]);
    for status in cameras {
        let camera = &status.name;
        let mut add = |levels: &[&str], payload: String, component: &str, mut config: Value| {
            let levels = [&**camera].into_iter().chain(levels.iter().copied());
            let topic = levels.fold(broker.prefix.clone(), |topic, it| {
                format!("{topic}/{}", utf8_percent_encode(it, SPECIAL))
            });
            if !broker.discovery.is_empty() {
                let unique = id(&format!("{site} {topic}"));
                config["device"] =
                    json!({"identifiers": [id(&format!("{site} {camera}"))], "name": camera});
                (config["state_topic"], config["availability_topic"]) =
                    (json!(topic), json!(available));
                config["unique_id"] = json!(unique);
                all.insert(
                    format!("{}/{component}/{unique}/config", broker.discovery),
                    config.to_string(),
                );
            }
            all.insert(topic, payload);
        };
        let connection = if status.is_playing() { "online" } else { "offline" };
        let config = json!({"name": "Connection", "device_class": "connectivity", "payload_on": "online", "payload_off": "offline"});
        add(&["connection"], connection.into(), "binary_sensor", config);
        for (zone, occupancy) in &status.zones {
            add(
                &["zone", zone],
                occupancy.to_string(),
                "sensor",
                json!({"name": zone, "state_class": "measurement"}),
            );
        }
        for (line, crossings) in &status.lines {
            for (side, count) in [("left", crossings.left), ("right", crossings.right)] {
                let config =
                    json!({"name": format!("{line} {side}"), "state_class": "total_increasing"});
                add(&["line", line, side], count.to_string(), "sensor", config);
            }
        }
    }
    all
}
