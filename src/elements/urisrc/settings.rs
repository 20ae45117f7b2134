//! The values of `cudaurisrc`'s properties, and the configuration that one run derives from them.

use std::sync::Arc;

use cudavision_core::analytics::interval_of;
use cudavision_core::gpu;
use cudavision_core::ops::PlanError;

use super::address::{Address, Kind};
use super::attempt;
use super::connect::trust::Verifier;
use super::decode::decoders::Decoders;
use crate::cuda::backend::Backend;
use crate::cuda::gstcuda::CudaContext;
use crate::error::Error;

pub const DEFAULT_LATENCY: u32 = 200;
pub const DEFAULT_RETRY_INTERVAL: u32 = 500;
pub const DEFAULT_TIMEOUT: u32 = 5000;

/// The values are those of `GstRTSPLowerTrans`.
#[glib::flags(name = "GstCudaVisionProtocols")]
pub enum Protocols {
    #[flags_value(name = "UDP", nick = "udp")]
    UDP = 1,
    #[flags_value(name = "UDP multicast", nick = "udp-mcast")]
    UDP_MULTICAST = 2,
    #[flags_value(name = "TCP", nick = "tcp")]
    TCP = 4,
    #[flags_value(name = "Tunnelled through HTTP", nick = "http")]
    HTTP = 16,
    #[flags_value(name = "TLS", nick = "tls")]
    TLS = 32,
}

#[derive(Clone, PartialEq)]
pub struct Settings {
    pub uri: Option<String>,
    pub camera: Option<String>,
    pub tls_fingerprint: Option<String>,
    pub tls_ca_file: Option<String>,
    pub latency: u32,
    pub protocols: Protocols,
    pub retry_interval: u32,
    pub timeout: u32,
    pub looping: bool,
    pub live: bool,
    pub max_rate: f64,
    pub key_frames_only: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            uri: None,
            camera: None,
            tls_fingerprint: None,
            tls_ca_file: None,
            latency: DEFAULT_LATENCY,
            // UDP loses packets in the burst of a key frame, and each loss smears the picture.
            protocols: Protocols::TCP,
            retry_interval: DEFAULT_RETRY_INTERVAL,
            timeout: DEFAULT_TIMEOUT,
            looping: false,
            live: false,
            max_rate: 0.0,
            key_frames_only: false,
        }
    }
}

impl Settings {
    /// Whether only some frames are given.
    pub fn is_sparse(&self) -> bool {
        self.max_rate > 0.0 || self.key_frames_only
    }

    /// How long a given frame lasts, if the stream's last for `own`.
    pub fn duration_for(&self, own: Option<gst::ClockTime>) -> Option<gst::ClockTime> {
        let interval = gst::ClockTime::try_from(interval_of(self.max_rate)).ok();
        own.max(interval.filter(|it| !it.is_zero())).filter(|_| !self.key_frames_only)
    }

    /// The decoder's caps, with the rate that is given. That of key frames is not known.
    pub fn caps_for(&self, mut caps: gst::Caps) -> gst::Caps {
        let own = caps.structure(0).and_then(|it| it.get::<gst::Fraction>("framerate").ok());
        let limit = if self.key_frames_only { 0.0 } else { self.max_rate };
        if let Some((own, limit)) =
            own.zip(gst::Fraction::approximate_f64(limit)).filter(|_| self.is_sparse())
        {
            caps.make_mut().set("framerate", own.min(limit));
        }
        caps
    }
}

fn verifier(settings: &Settings, address: &Address) -> Result<Option<Verifier>, String> {
    let [fingerprint, ca_file] = [&settings.tls_fingerprint, &settings.tls_ca_file]
        .map(|text| text.as_deref().filter(|text| !text.is_empty()));
    let uses_tls = match address.kind {
        Kind::Rtsp => {
            address.scheme.starts_with("rtsps") || settings.protocols.contains(Protocols::TLS)
        }
        _ => address.scheme == "https",
    };
    // A user who names a certificate does not want the password sent in clear text.
    if !uses_tls && fingerprint.or(ca_file).is_some() && !matches!(address.kind, Kind::File(_)) {
        return Err("tls-fingerprint and tls-ca-file need an rtsps:// or https:// uri".into());
    }
    uses_tls.then(|| Verifier::new(fingerprint, ca_file)).transpose()
}

pub struct Config {
    pub settings: Settings,
    pub address: Address,
    /// Checks the server's certificate, if RTSP or HTTP runs over TLS.
    pub verifier: Option<Verifier>,
    pub decoders: Decoders,
    pub context: Option<gst::Context>,
    /// The same context, with its GPU's ordinal.
    pub gpu: Option<(u32, Arc<gpu::Context>)>,
}

impl Settings {
    pub fn address(&self) -> Result<Option<Address>, PlanError> {
        let parsed = self.uri.as_deref().map(Address::parse).transpose();
        parsed.map_err(|reason| PlanError(format!("uri is malformed: {reason}")))
    }
}

impl Config {
    /// The result decodes in software until [`Self::on`] gives it a GPU.
    pub fn new(settings: Settings, backend: Backend) -> Result<Self, Error> {
        let address = settings.address()?.ok_or_else(|| PlanError("uri is not set".into()))?;
        attempt::check_installed(&address.kind).map_err(Error::Source)?;
        if let Kind::File(path) = &address.kind {
            let failure = |error| Error::Source(format!("{:?}: {error}", address.shown()));
            std::fs::metadata(path).map_err(failure)?;
        }
        let verifier = verifier(&settings, &address).map_err(PlanError)?;
        let decoders = Decoders { gpu: None, allows_software: backend != Backend::Cuda };
        Ok(Self { settings, address, verifier, decoders, context: None, gpu: None })
    }

    pub fn on(mut self, context: Option<&CudaContext>) -> Result<Self, Error> {
        self.decoders.gpu = context.map(CudaContext::ordinal);
        self.context = context.map(CudaContext::to_gst_context);
        self.gpu = self.decoders.gpu.zip(context.map(CudaContext::to_gpu_context).transpose()?);
        Ok(self)
    }

    pub fn is_file(&self) -> bool {
        matches!(self.address.kind, Kind::File(_))
    }

    pub fn is_live(&self) -> bool {
        self.settings.live || !self.is_file()
    }

    /// Such a file keeps its own segments and timestamps, and can seek.
    pub fn is_plain_file(&self) -> bool {
        !self.is_live() && !self.settings.looping
    }

    pub fn least_latency(&self) -> gst::ClockTime {
        gst::ClockTime::from_mseconds(if self.is_file() { 0 } else { self.settings.latency.into() })
    }
}
