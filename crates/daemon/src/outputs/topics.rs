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

/// What a camera has a topic for.
enum Sensor<'a> {
    Connection,
    Zone(&'a str),
    /// With the side.
    Line(&'a str, &'static str),
}

impl<'a> Sensor<'a> {
    /// Each with its payload.
    fn all_of(status: &'a CameraStatus) -> impl Iterator<Item = (Self, String)> {
        let connection = if status.is_playing() { "online" } else { "offline" };
        let zones = status.zones.iter().map(|(zone, count)| (Self::Zone(zone), count));
        let lines = status.lines.iter().flat_map(|(line, it)| {
            [(Self::Line(line, "left"), &it.left), (Self::Line(line, "right"), &it.right)]
        });
        let counts = zones.chain(lines).map(|(sensor, count)| (sensor, count.to_string()));
        [(Self::Connection, connection.into())].into_iter().chain(counts)
    }

    fn topic(&self, broker: &Mqtt, camera: &str) -> String {
        let level = |text| utf8_percent_encode(text, SPECIAL);
        let rest = match *self {
            Self::Connection => "connection".into(),
            Self::Zone(zone) => format!("zone/{}", level(zone)),
            Self::Line(line, side) => format!("line/{}/{side}", level(line)),
        };
        format!("{}/{}/{rest}", broker.prefix, level(camera))
    }

    /// Home Assistant's component, and what is particular to it in the configuration.
    fn description(&self) -> (&'static str, Value) {
        match self {
            Self::Connection => (
                "binary_sensor",
                json!({"name": "Connection", "device_class": "connectivity", "payload_on": "online", "payload_off": "offline"}),
            ),
            Self::Zone(zone) => ("sensor", json!({"name": zone, "state_class": "measurement"})),
            Self::Line(line, side) => (
                "sensor",
                json!({"name": format!("{line} {side}"), "state_class": "total_increasing"}),
            ),
        }
    }
}

pub fn states(broker: &Mqtt, state: &State, cameras: &[&CameraStatus]) -> Retained {
    let of_camera = |status: &&CameraStatus| {
        Vec::from_iter(
            Sensor::all_of(status).map(|(it, payload)| (it.topic(broker, &status.name), payload)),
        )
    };
    cameras
        .iter()
        .flat_map(of_camera)
        .chain([(available(broker, state), "online".into())])
        .collect()
}

/// It changes only when the topics of [`states`] do, and costs far more.
pub fn discovery(broker: &Mqtt, state: &State, cameras: &[&CameraStatus]) -> Retained {
    let site = state.cluster.as_ref().map_or(&state.store.name, |it| &it.name);
    let (available, mut all) = (available(broker, state), Retained::new());
    for status in cameras.iter().filter(|_| !broker.discovery.is_empty()) {
        let camera = &status.name;
        let device = json!({"identifiers": [id(&format!("{site} {camera}"))], "name": camera});
        for (sensor, _) in Sensor::all_of(status) {
            let (topic, (component, mut config)) =
                (sensor.topic(broker, camera), sensor.description());
            let unique = id(&format!("{site} {topic}"));
            (config["device"], config["unique_id"]) = (device.clone(), json!(unique));
            (config["state_topic"], config["availability_topic"]) =
                (json!(topic), json!(available));
            all.insert(
                format!("{}/{component}/{unique}/config", broker.discovery),
                config.to_string(),
            );
        }
    }
    all
}
