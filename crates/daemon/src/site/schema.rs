//! The keys of a site file. Their comments become the JSON Schema's descriptions.

use std::net::SocketAddr;
use std::path::PathBuf;

use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::hours::Hours;

/// Declares the two tables that share the settings. serde's `flatten` would let a misspelt key pass.
macro_rules! with_settings {
    ($($(#[$about:meta])* $key:ident: $type:ty,)*) => {
        /// A site of cameras. The settings at the top are the defaults of every camera.
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields, rename_all = "kebab-case")]
        #[schemars(title = "cudavision site")]
        pub struct File {
            /// The version of this format, which is 1.
            pub version: Option<u32>,
            /// The zone of `hours`, as "Europe/Berlin". Left out, the machine's.
            pub time_zone: Option<String>,
            #[serde(default)]
            pub camera: Vec<Camera>,
            #[serde(default)]
            pub storage: Storage,
            #[serde(default)]
            pub http: Http,
            pub mqtt: Option<Mqtt>,
            #[serde(default)]
            pub webhook: Vec<Webhook>,
            $($(#[$about])* pub $key: Option<$type>,)*
        }

        #[derive(Clone, Deserialize, JsonSchema, PartialEq)]
        #[serde(deny_unknown_fields, rename_all = "kebab-case")]
        pub struct Camera {
            /// Its name in events, topics and the page.
            pub name: String,
            /// The stream to analyse, or a file, which plays in a loop.
            pub uri: String,
            /// The stream to record, if that is another.
            pub record_uri: Option<String>,
            $($(#[$about])* pub $key: Option<$type>,)*
        }

        impl Camera {
            pub fn inherit(&mut self, file: &File) {
                $(self.$key = self.$key.take().or_else(|| file.$key.clone());)*
            }
        }
    };
}

with_settings! {
    /// Whether the camera runs. The default is true.
    enabled: bool,
    /// An ONNX detector. Left out or empty, what moves is tracked.
    model: PathBuf,
    /// A file with the names of the model's classes.
    labels: PathBuf,
    /// The classes to keep. Left out or empty, all.
    classes: Vec<Class>,
    /// The score that a box needs, from 0 to 1. The default is 0.25.
    confidence: f64,
    /// Whether still scenes are kept from the model. The default is true.
    gate: bool,
    /// Columns and rows of tiles, for small things in a large picture.
    tiles: Vec<u8>,
    /// Classifiers for what the detector has found.
    second_model: Vec<SecondModel>,
    /// The most frames a second that are analysed. The default, 0, is all.
    max_rate: f64,
    /// Whether only key frames are analysed.
    key_frames_only: bool,
    /// The SHA-256 of a certificate to trust, in hex.
    tls_fingerprint: String,
    /// A PEM file with the authorities to trust.
    tls_ca_file: PathBuf,
    /// What is recorded. The default is events.
    record: Record,
    /// Milliseconds of a clip before its first event. The default is 5000.
    record_before: u32,
    /// Milliseconds of a clip after its last event. The default is 5000.
    record_after: u32,
    /// How much of a pod's capacity the camera takes, in a cluster. The default is 1.
    load: u32,
    /// Lines, which give `cross` events.
    line: Vec<Rule>,
    /// Polygons, which give `enter`, `dwell` and `exit` events.
    zone: Vec<Rule>,
    /// Polygons in which nothing is reported.
    ignore: Vec<Rule>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(untagged, expecting = "a class is a label in quotes, or a number")]
pub enum Class {
    Number(u16),
    Label(String),
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "kebab-case")]
pub enum Record {
    #[default]
    Events,
    Continuous,
    Off,
}

#[derive(Clone, Deserialize, JsonSchema, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct SecondModel {
    /// An ONNX classifier.
    pub model: PathBuf,
    /// The name of its answer. Left out, `class`.
    pub attribute: Option<String>,
    /// A file with the names of its answers.
    pub labels: Option<PathBuf>,
    /// The detector's classes that it looks at. Left out, all.
    #[serde(default)]
    pub classes: Vec<Class>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Each is `[x, y]`, in fractions of the frame.
    pub points: Vec<Vec<f64>>,
    /// Left out, all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub classes: Vec<Class>,
    /// Milliseconds in a zone until a `dwell` event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dwell: Option<u32>,
    /// When it applies, as "22:00-06:00" or "mon-fri 08:00-17:00". Left out, always.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub hours: Vec<Hours>,
}

#[derive(Clone, Deserialize, JsonSchema, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Storage {
    /// Where events, snapshots and clips go.
    pub folder: PathBuf,
    /// For how many days they are kept. 0 is for ever.
    pub keep_days: f64,
    /// The most that snapshots and clips may take, as "500 GB".
    #[schemars(with = "Option<Size>")]
    pub max_size: Option<ByteSize>,
    /// The space that is left free on the disk.
    #[schemars(with = "Size")]
    pub min_free: ByteSize,
}

impl Default for Storage {
    fn default() -> Self {
        let folder = "cudavision-data".into();
        Self { folder, keep_days: 14.0, max_size: None, min_free: ByteSize::mib(256) }
    }
}

#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it only describes what `ByteSize` reads")]
enum Size {
    Bytes(u64),
    WithUnit(String),
}

#[derive(Clone, Deserialize, JsonSchema, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Http {
    /// An IP address and a port. Any but loopback needs a `token`.
    pub listen: SocketAddr,
    /// What clients must show. The variable CUDAVISION_TOKEN overrides it.
    pub token: Option<String>,
}

impl Default for Http {
    fn default() -> Self {
        Self { listen: ([127, 0, 0, 1], 8470).into(), token: None }
    }
}

#[derive(Clone, Deserialize, JsonSchema, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Mqtt {
    /// The broker, as "mqtt://USER:PASSWORD@HOST:PORT", or with "mqtts".
    pub uri: String,
    /// What all topics start with.
    #[serde(default = "default_prefix")]
    pub prefix: String,
    /// Home Assistant's discovery prefix. Empty, nothing is announced.
    #[serde(default = "default_discovery")]
    pub discovery: String,
}

fn default_prefix() -> String {
    "cudavision".into()
}

fn default_discovery() -> String {
    "homeassistant".into()
}

#[derive(Clone, Deserialize, JsonSchema, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    /// Where each event is posted.
    pub uri: String,
    /// Sent as a bearer token.
    pub token: Option<String>,
}
