//! Sets `rtspsrc` up: its transport, its one stream, and a login that is tried once.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use glib::Uri;
use gst::prelude::*;

use crate::elements::urisrc::settings::{Config, Protocols};
use crate::elements::urisrc::stage::edit_caps;

/// Returns the scheme and the transports to give `rtspsrc`. It takes TLS and tunnelling from the
/// scheme alone, whatever its `protocols` say.
fn route(scheme: &str, protocols: Protocols, is_second_way: bool) -> (&'static str, Protocols) {
    let allowed = match scheme.chars().last() {
        Some('u') => Protocols::UDP | Protocols::UDP_MULTICAST,
        Some('t') => Protocols::TCP,
        Some('h') => Protocols::HTTP,
        _ => protocols,
    };
    let direct = allowed - Protocols::HTTP - Protocols::TLS;
    let tunnels = allowed.contains(Protocols::HTTP) && (direct.is_empty() || is_second_way);
    let scheme = match (scheme.starts_with("rtsps") || protocols.contains(Protocols::TLS), tunnels)
    {
        (false, false) => "rtsp",
        (false, true) => "rtsph",
        (true, false) => "rtsps",
        (true, true) => "rtspsh",
    };
    (scheme, if tunnels || direct.is_empty() { Protocols::TCP } else { direct })
}

pub fn configure(source: &gst::Element, config: &Config, is_second_way: bool) {
    let (address, settings) = (&config.address, &config.settings);
    let (scheme, transports) = route(&address.scheme, settings.protocols, is_second_way);
    let escaped = |text| Uri::escape_string(text, None, false);
    let login = address.login.as_ref().map(|it| format!("{}:{}@", escaped(&it.0), escaped(&it.1)));
    let location = format!("{scheme}://{}{}", login.unwrap_or_default(), address.rest);
    source.set_properties(&[
        ("location", &location),
        ("latency", &settings.latency),
        ("add-reference-timestamp-meta", &true),
    ]);
    source.set_property_from_str("protocols", &transports.bits().to_string());
    // `rtspsrc` must time out on UDP and fall back to TCP before our own timeout ends the attempt.
    if settings.timeout > 0 {
        source.set_property("timeout", u64::from(settings.timeout) * 1000 / 3);
    }
    select_first_video(source);
    keep_rollover_counter(source);
    if let Some(login) = address.login.clone() {
        repeat_login_once_taken(source, location, login);
    }
}

fn select_first_video(source: &gst::Element) {
    let has_video = Arc::new(AtomicBool::new(false));
    // `rtspsrc` selects streams again when it falls back from UDP to TCP, so reset on each SDP.
    let for_sdp = has_video.clone();
    source.connect("on-sdp", false, move |_| {
        for_sdp.store(false, Relaxed);
        None
    });
    source.connect("select-stream", false, move |values| {
        let caps = values[2].get::<gst::Caps>().ok();
        let is_video =
            caps.is_some_and(|caps| caps.iter().any(|fields| fields.get("media") == Ok("video")));
        Some((is_video && !has_video.swap(true, Relaxed)).into())
    });
}

/// SRTP needs the count of the sequence number's wraps, which the camera sends with its key. The caps
/// of GStreamer 1.22 lack it, so every packet is refused once the stream has wrapped. Given caps with
/// no SSRC, `srtpdec` asks `rtspsrc` for the key instead, and that answer has the count.
fn keep_rollover_counter(source: &gst::Element) {
    let drop_ssrc = |fields: &mut gst::StructureRef| {
        if !fields.has_field("roc") {
            fields.remove_field("ssrc");
        }
    };
    let source = source.downcast_ref::<gst::Bin>().expect("`rtspsrc` is a bin");
    source.connect_deep_element_added(move |_, _, element| {
        if element.factory().is_some_and(|it| it.name() == "srtpdec") {
            element.sink_pads().iter().for_each(|pad| edit_caps(pad, drop_ssrc));
        }
    });
}

/// `rtspsrc` tries a login in its location once, but one in its properties eight times, which locks
/// the account if it is wrong. So the properties are set only after the camera has accepted the
/// login, for cameras that ask again, or after a redirect has replaced the location.
fn repeat_login_once_taken(source: &gst::Element, location: String, login: (String, String)) {
    /// A camera that wants no login sends its SDP after just OPTIONS and DESCRIBE.
    const REQUESTS_WITH_NO_LOGIN: u32 = 2;
    let element =
        |values: &[glib::Value]| values[0].get::<gst::Element>().expect("it is the first");
    let allow = move |source: gst::Element| {
        source.set_properties(&[("user-id", &login.0), ("user-pw", &login.1)]);
    };
    let requests = Arc::new(AtomicU32::new(0));
    let (sent, on_redirect) = (requests.clone(), allow.clone());
    source.connect("before-send", false, move |values| {
        sent.fetch_add(1, Relaxed);
        if element(values).property::<String>("location") != location {
            on_redirect(element(values));
        }
        Some(true.into())
    });
    source.connect("on-sdp", false, move |values| {
        if requests.load(Relaxed) > REQUESTS_WITH_NO_LOGIN {
            allow(element(values));
        }
        None
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_is_never_dropped_and_there_is_always_a_transport() {
        for protocols in (0..64).filter_map(Protocols::from_bits) {
            for given in ["rtsp", "rtspt", "rtspu", "rtsph", "rtsps", "rtspst", "rtspsu", "rtspsh"]
            {
                for is_second_way in [false, true] {
                    let (scheme, transports) = route(given, protocols, is_second_way);
                    let wants_tls =
                        given.starts_with("rtsps") || protocols.contains(Protocols::TLS);
                    assert_eq!(scheme.starts_with("rtsps"), wants_tls);
                    assert!((1..8).contains(&transports.bits()));
                }
            }
        }
    }

    #[test]
    fn the_tunnel_is_the_second_way_unless_it_is_the_only_one() {
        let schemes = |protocols| [false, true].map(|way| route("rtsp", protocols, way).0);
        assert_eq!(schemes(Protocols::TCP), ["rtsp", "rtsp"]);
        assert_eq!(schemes(Protocols::TCP | Protocols::HTTP), ["rtsp", "rtsph"]);
        assert_eq!(schemes(Protocols::HTTP), ["rtsph", "rtsph"]);
    }
}
