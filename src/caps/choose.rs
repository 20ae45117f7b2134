//! Choosing among the caps that a peer allows.

use gst::prelude::*;

use super::tensor::{add_dimensions, sized_by_dimensions};
use super::{Memory, VIDEO, in_memories};

/// The part of `caps` that `filter` allows, in the order of `filter`.
pub fn filtered(caps: gst::Caps, filter: Option<&gst::Caps>) -> gst::Caps {
    match filter {
        Some(filter) => filter.intersect_with_mode(&caps, gst::CapsIntersectMode::First),
        None => caps,
    }
}

/// A peer's caps, with system memory in place of any that it does not name.
pub fn named_memories_only(peer: &gst::Caps) -> gst::Caps {
    if peer.is_any() {
        return gst::Caps::new_empty_simple(VIDEO);
    }
    let mut caps = gst::Caps::new_empty();
    for (structure, features) in peer.iter_with_features() {
        let features =
            if features.is_any() { Memory::System.features() } else { features.to_owned() };
        caps.merge_structure_full(structure.to_owned(), Some(features));
    }
    caps
}

/// The first of `preferred` that the peer of `pad` takes, fixated. CUDA memory is picked only
/// where the peer names it: a sink that takes anything may write the bytes out, pitch and all.
pub fn choose(
    preferred: &gst::Caps,
    pad: &gst::Pad,
    fixate: impl Fn(&mut gst::StructureRef),
) -> gst::Caps {
    let (peer, candidates) = (pad.peer_query_caps(None), &pad.peer_query_caps(Some(preferred)));
    let named_by_peer = |structure: &gst::StructureRef| {
        let mut offers = peer.iter_with_features();
        offers.any(|(offer, features)| {
            Memory::of(features) == Memory::Cuda && offer.can_intersect(structure)
        })
    };
    for (wish, features) in preferred.iter_with_features() {
        let memory = Memory::of(features);
        let matching = in_memories(&[wish.to_owned()], &[memory]);
        let matching = matching.intersect_with_mode(candidates, gst::CapsIntersectMode::First);
        let usable = matching
            .iter()
            .filter(|&structure| memory == Memory::System || named_by_peer(structure));
        if let Some(mut structure) = usable.filter_map(sized_by_dimensions).next() {
            fixate(&mut structure);
            structure.fixate();
            add_dimensions(&mut structure);
            return in_memories(&[structure], &[memory]);
        }
    }
    gst::Caps::new_empty()
}
