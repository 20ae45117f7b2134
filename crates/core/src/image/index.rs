//! Finds upright boxes by place. Each is left, top, right and bottom, and finite.

use static_aabb2d_index::{Control, StaticAABB2DIndex, StaticAABB2DIndexBuilder};

pub struct BoxIndex {
    tree: StaticAABB2DIndex<f64>,
    stack: Vec<usize>,
}

impl BoxIndex {
    pub fn new(boxes: impl ExactSizeIterator<Item = [f64; 4]>) -> Self {
        let mut builder = StaticAABB2DIndexBuilder::new(boxes.len());
        boxes.for_each(|[left, top, right, bottom]| _ = builder.add(left, top, right, bottom));
        Self { tree: builder.build().expect("it has as many as were announced"), stack: Vec::new() }
    }

    /// Calls `holds` with the index of each box that touches `window`, until that gives true.
    pub fn any(&mut self, window: [f64; 4], mut holds: impl FnMut(usize) -> bool) -> bool {
        let ([left, top, right, bottom], stack) = (window, &mut self.stack);
        let mut visit = |index| if holds(index) { Control::Break(()) } else { Control::Continue };
        let end = self.tree.visit_query_with_stack(left, top, right, bottom, &mut visit, stack);
        matches!(end, Control::Break(()))
    }
}
