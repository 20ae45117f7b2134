//! Events: on their frame, alone in the stream, and on the bus.

use cudavision_core::analytics::rules::{Event, EventKind};

use super::Stamp;
use super::fields::*;

/// The name of a stream event that brings a camera's events where it has no frame.
pub(super) const ALONE: &str = "CudaVisionEvents";
const MESSAGE: &str = "cudarules";

fn write(name: &str, event: &Event) -> gst::Structure {
    let (mut fields, (kind, direction)) = (gst::Structure::new_empty(name), event.kind.names());
    TYPE.set(&mut fields, kind);
    RULE.set(&mut fields, &*event.rule);
    TRACK.set(&mut fields, event.track);
    LABEL.set(&mut fields, &*event.label);
    DIRECTION.set_if_some(&mut fields, direction);
    fields
}

pub(super) fn read(fields: &gst::StructureRef) -> Option<Event> {
    Some(Event {
        kind: EventKind::named((TYPE.get(fields)?, DIRECTION.get(fields)))?,
        rule: RULE.get::<&str>(fields)?.into(),
        track: TRACK.whole(fields)?,
        label: LABEL.get::<&str>(fields).unwrap_or_default().into(),
    })
}

pub(super) fn add(frame: &mut gst::StructureRef, events: &[Event]) {
    if !events.is_empty() {
        EVENTS.append(frame, events.iter().map(|event| write("event", event)));
    }
}

/// `stamp` is of the camera's last frame.
pub fn alone(stamp: &Stamp, events: &[Event]) -> gst::Event {
    let mut fields = gst::Structure::new_empty(ALONE);
    stamp.write(&mut fields);
    add(&mut fields, events);
    gst::event::CustomDownstream::new(fields)
}

pub fn message(element: &gst::Element, stamp: &Stamp, event: &Event) -> gst::Message {
    let mut fields = write(MESSAGE, event);
    stamp.write(&mut fields);
    gst::message::Element::builder(fields).src(element).build()
}

pub fn of_message(message: &gst::MessageRef) -> Option<(Stamp, Event)> {
    let fields = message.structure().filter(|fields| fields.name() == MESSAGE)?;
    Stamp::read(fields).zip(read(fields))
}
