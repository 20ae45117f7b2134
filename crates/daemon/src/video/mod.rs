//! Arranges the plugin's elements for a site. No picture is looked at here.

mod analysis;
mod branch;
mod events;
mod group;
mod pictures;
mod standby;

use anyhow::{Context, Result};
use gst::prelude::*;

pub use self::analysis::Analysis;
pub use self::branch::Branch;
pub use self::group::{Group, Notice};
pub use self::pictures::Tap;
pub use self::standby::Standby;
use crate::store::Delivery;

/// A plugin that lies beside the program, as after a build, is preferred to an installed one.
pub fn load_plugin() -> Result<()> {
    gst::init().context("cannot start GStreamer")?;
    let beside = std::env::current_exe()?.with_file_name("libgstcudavision.so");
    if beside.exists() {
        let registry = gst::Registry::get();
        registry.find_plugin("cudavision").inspect(|installed| registry.remove_plugin(installed));
        gst::Plugin::load_file(&beside)
            .with_context(|| format!("cannot load {}", beside.display()))?;
    }
    gst::ElementFactory::find("cudarules").context(
        "GStreamer has no plugin cudavision: install it, or put its folder in GST_PLUGIN_PATH",
    )?;
    Ok(())
}

/// Makes an element. It takes settings as values, so nothing that a user wrote is parsed.
pub fn make(factory: &str, settings: &[(&str, Option<glib::Value>)]) -> Result<gst::Element> {
    let element = gst::ElementFactory::make(factory).build();
    let element = element
        .with_context(|| format!("GStreamer lacks {factory}; `cudavision doctor` says more"))?;
    for (name, value) in settings {
        value.as_ref().inspect(|value| element.set_property_from_value(name, value));
    }
    Ok(element)
}

fn set(value: impl ToValue) -> Option<glib::Value> {
    Some(value.to_value())
}

/// A text as a property's value. A C string ends at the first NUL.
fn text(value: Option<impl AsRef<std::ffi::OsStr>>) -> Option<glib::Value> {
    set(value?.as_ref().to_string_lossy().replace('\0', "\u{fffd}"))
}

/// Has an element work on that GPU, or with none on the CPU.
fn place(element: &gst::Element, gpu: Option<i32>) {
    if element.has_property("cuda-device-id") {
        element.set_property("cuda-device-id", gpu.unwrap_or(-1));
        element.set_property_from_str("backend", if gpu.is_some() { "auto" } else { "cpu" });
    }
}

/// The text of an error or a warning.
pub fn reason(message: &gst::Message) -> String {
    crate::log::clean(&match message.view() {
        gst::MessageView::Error(error) => error.error().to_string(),
        gst::MessageView::Warning(warning) => warning.error().to_string(),
        _ => String::new(),
    })
}

/// Takes an element to `state` and back, and gives the reason if that fails.
fn try_out(element: &gst::Element, state: gst::State) -> Result<(), String> {
    let bus = gst::Bus::new();
    element.set_bus(Some(&bus));
    let started = element.set_state(state);
    let _ = element.set_state(gst::State::Null);
    // The messages on the bus hold the element.
    element.set_bus(None);
    let error = || bus.pop_filtered(&[gst::MessageType::Error]).as_ref().map(reason);
    started.map(drop).map_err(|_| error().unwrap_or_default())
}

/// The line and the reason, if `cudarules` refuses this text.
pub fn mistake_in_rules(text: &str) -> Option<(usize, String)> {
    let (element, bus) = (make("cudarules", &[]).expect("the plugin is loaded"), gst::Bus::new());
    element.set_bus(Some(&bus));
    let _ = element.set_state(gst::State::Paused);
    element.set_property("rules", text);
    let _ = element.set_state(gst::State::Null);
    element.set_bus(None);
    let message = bus.pop_filtered(&[gst::MessageType::Warning])?;
    let details = details(&message)?;
    Some((whole(details, "line")? as usize, details.get("reason").ok()?))
}

/// Why `cudaurisrc` cannot read this URI, as far as that shows with no connection.
pub fn mistake_in_uri(uri: &str) -> Option<String> {
    let source = make("cudaurisrc", &[("uri", text(Some(uri)))]).expect("the plugin is loaded");
    try_out(&source, gst::State::Ready).err()
}

/// What a warning says to programs.
fn details(message: &gst::Message) -> Option<&gst::StructureRef> {
    let gst::MessageView::Warning(warning) = message.view() else { return None };
    warning.details()
}

fn tells_of_lost_video(message: &gst::Message) -> bool {
    details(message).is_some_and(|it| it.name() == "not-recorded")
}

/// The clip that a message of `cudarecord` announces.
fn clip_of(message: &gst::Message) -> Option<Delivery> {
    let fields = message.structure().filter(|it| it.name() == "cudarecord")?;
    let (camera, path) = (fields.get("camera").ok()?, fields.get::<&str>("path").ok()?.into());
    let period = [time_of(fields, "start")?, time_of(fields, "end")?];
    Some(Delivery::Clip { camera, path, period })
}

/// The GPUs that can be used, and why the next one cannot.
pub fn gpus() -> Result<(Vec<i32>, String)> {
    let (probe, mut found) = (make("cudabatch", &[])?, Vec::new());
    probe.set_property_from_str("backend", "cuda");
    loop {
        probe.set_property("cuda-device-id", found.len() as i32);
        match try_out(&probe, gst::State::Ready) {
            Ok(()) => found.push(found.len() as i32),
            Err(reason) => return Ok((found, reason)),
        }
    }
}

/// The structures in an array field, which may be absent.
fn items<'a>(
    fields: &'a gst::StructureRef,
    name: &str,
) -> impl Iterator<Item = &'a gst::StructureRef> + use<'a> {
    let array = fields.get::<gst::ArrayRef>(name).ok().map_or(&[][..], |it| it.as_slice());
    array.iter().filter_map(|item| item.get::<&gst::StructureRef>().ok())
}

/// A field that holds a whole number of any type.
fn whole(fields: &gst::StructureRef, name: &str) -> Option<u64> {
    fields.value(name).ok()?.transform::<u64>().ok()?.get().ok()
}

/// A field of nanoseconds since 1970, in milliseconds.
fn time_of(fields: &gst::StructureRef, name: &str) -> Option<i64> {
    whole(fields, name).map(|time| (time / 1_000_000) as i64)
}
