//! What the elements with pads of their own share.

use std::collections::HashSet;

use gst::prelude::*;
use gst::subclass::prelude::*;

/// Runs a pad function on the pad's element. A panic gives `fallback` and an error on the bus,
/// where it would otherwise abort the application.
pub fn guarded<T, R>(parent: Option<&gst::Object>, fallback: R, function: impl FnOnce(&T) -> R) -> R
where
    T: glib::object::ObjectSubclassIs<Subclass: ElementImpl + ObjectSubclass<Type = T>>
        + IsA<gst::Element>
        + IsA<gst::Object>,
{
    match parent.and_then(|parent| parent.downcast_ref::<T>()) {
        Some(element) => element.imp().catch_panic(|| fallback, |_| function(element)),
        None => fallback,
    }
}

/// The source for a requested pad: the number in its name, or else the lowest that is free.
pub fn source_for(
    template: &gst::PadTemplate,
    name: Option<&str>,
    is_taken: impl Fn(u32) -> bool,
) -> Option<u32> {
    let pattern = template.name_template();
    let Some(name) = name.filter(|&name| name != pattern) else {
        return (0..).find(|&source| !is_taken(source));
    };
    // The origin meta holds it as an int.
    let number: i32 = name.strip_prefix(pattern.trim_end_matches("%u"))?.parse().ok()?;
    number.try_into().ok().filter(|&source| !is_taken(source))
}

/// The number in the name of a request pad.
pub fn source_of(pad: &gst::Pad) -> Option<u32> {
    pad.name().rsplit_once('_')?.1.parse().ok()
}

/// The sink pads downstream of a source pad, or the source pads upstream of a sink pad, nearest
/// first. The walk goes on through an element only if `passes` holds for the pad that it reached.
pub fn linked_to(pad: &gst::Pad, passes: impl Fn(&gst::Pad) -> bool) -> Vec<gst::Pad> {
    let (mut reached, mut visited) = (Vec::from_iter(pad.peer()), 0);
    while let Some(pad) = reached.get(visited).cloned() {
        visited += 1;
        let exits = passes(&pad).then(|| pad.iterate_internal_links());
        for next in exits.into_iter().flatten().flatten().filter_map(|exit| exit.peer()) {
            if !reached.contains(&next) {
                reached.push(next);
            }
        }
    }
    reached
}

/// Whether the stream of a source pad splits into branches that meet again, as in a mixer.
pub fn branches_meet(pad: &gst::Pad) -> bool {
    let mut reached = HashSet::new();
    linked_to(pad, |_| true)
        .iter()
        .filter_map(gst::Pad::parent_element)
        .any(|it| !reached.insert(it))
}

pub fn is_of_sink(pad: &gst::Pad) -> bool {
    pad.parent().is_some_and(|element| element.is::<gst_base::BaseSink>())
}
