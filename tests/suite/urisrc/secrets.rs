//! No password or token is in a message, our log, a graph dump, an event or the `uri` property.

use std::io::Write;
use std::sync::Arc;

use gst::prelude::*;
use parking_lot::Mutex;

use super::Watched;
use crate::support::servers::*;
use crate::support::*;

trials! {
    #![Timed]
    Nothing if has_rtsp_server() && has_element("openh264dec") && has_element("souphttpsrc") => [
        a_secret_is_used_and_never_shown,
    ],
}

fn a_secret_is_used_and_never_shown(backend: Backend) {
    let (port, log) = (free_port(), Arc::<Mutex<String>>::default());
    let _server = RtspCamera::start(port, 64, &["admin", "hunter2@/"]);
    let lines = log.clone();
    let logger = gst::log::add_log_function(move |category, _, _, _, _, _, message| {
        if category.name().starts_with("cuda") {
            lines.lock().push_str(message.get().unwrap().as_str());
        }
    });
    gst::log::remove_default_log_function();
    gst::log::set_threshold_for_name("cuda*", gst::DebugLevel::Trace);

    let missing = http_server(|client| write!(client, "HTTP/1.0 404 Not Found\r\n\r\n"));
    let redirect = http_server(move |client| {
        let target = format!("http://127.0.0.1:{missing}/b?X-Amz-Signature=hunter2x");
        write!(client, "HTTP/1.0 302 Found\r\nLocation: {target}\r\n\r\n")
    });
    let pictures = mjpeg_camera(&[&crate::jpeg::encoded((16, 16), "sampling=420")]);
    let plays = "connection=(string)playing";
    for (uri, outcome) in [
        (format!("rtsp://admin:hunter2@%2F@127.0.0.1:{port}/live"), plays),
        (format!("rtsp://admin:hunter2@127.0.0.1:{port}/live"), "Unauthorized"),
        (format!("rtsp://127.0.0.1:{}/live?pw=hunter2", free_port()), "retry-in"),
        (format!("http://admin:hunter2@127.0.0.1:{pictures}/?jwt=hunter2"), plays),
        (format!("http://admin:hunter2@127.0.0.1:{}/?loginpas=hunter2", free_port()), "retry-in"),
        (format!("http://127.0.0.1:{redirect}/a?sig=hunter2"), "X-Amz-Signature"),
        ("admin:hunter2@127.0.0.1/live".into(), "No such file"),
        ("rtsp://admin:hunter2@".into(), "no valid host"),
    ] {
        let camera = Watched::new(backend, &uri, "! fakesink");
        let source = camera.pipeline.named::<gst::Element>("source");
        source.notify("uri");
        let _ = camera.pipeline.play();
        eventually(outcome, || camera.messages.lock().concat().contains(outcome));
        let mut shown = camera.messages.lock().clone();
        shown.push(source.property("uri"));
        shown.push(camera.pipeline.debug_to_dot_data(gst::DebugGraphDetails::VERBOSE).into());
        for pad in camera.pipeline.iterate_recurse().into_iter().flatten().flat_map(|it| it.pads())
        {
            pad.sticky_events_foreach(|event| {
                shown.push(format!("{event:?}"));
                std::ops::ControlFlow::Continue(gst::EventForeachAction::Keep)
            });
        }
        assert_eq!(shown.iter().find(|text| text.contains("hunter2")), None);
    }
    gst::log::unset_threshold_for_name("cuda*");
    gst::log::remove_log_function(logger);
    assert!(log.lock().contains("127.0.0.1") && !log.lock().contains("hunter2"));
}
