//! Upright boxes, as left, top, right and bottom.

pub type Edges = [f64; 4];

pub fn area([left, top, right, bottom]: Edges) -> f64 {
    (right - left) * (bottom - top)
}

/// The area that they have in common.
pub fn overlap(a: Edges, b: Edges) -> f64 {
    let side = |axis: usize| (a[axis + 2].min(b[axis + 2]) - a[axis].max(b[axis])).max(0.0);
    side(0) * side(1)
}

pub fn iou(a: Edges, b: Edges) -> f64 {
    let shared = overlap(a, b);
    shared / (area(a) + area(b) - shared)
}

/// It has no area if they do not meet.
pub fn clipped(edges: Edges, window: Edges) -> Edges {
    [0, 1, 2, 3].map(|side| edges[side].max(window[side % 2]).min(window[side % 2 + 2]))
}

/// The smallest box around both.
pub fn union(a: Edges, b: Edges) -> Edges {
    [a[0].min(b[0]), a[1].min(b[1]), a[2].max(b[2]), a[3].max(b[3])]
}

pub fn has_centre_in([left, top, right, bottom]: Edges, window: Edges) -> bool {
    (window[0]..=window[2]).contains(&((left + right) / 2.0))
        && (window[1]..=window[3]).contains(&((top + bottom) / 2.0))
}
