//! Finds each caption a place where it covers no other.

use super::{Drawing, Mark, colour_of};
use crate::image::edges::overlap;
use crate::image::{Colorimetry, Rect, Size};

/// A caption with no room within so many lines of its box's top is left out.
const MAX_LINES_AWAY: u32 = 3;

impl Drawing {
    /// The best place is above `rect`, the next inside it, and then ever further up and down.
    fn place_for(&self, rect: Rect, size: Size) -> Option<Rect> {
        let ([across, down], frame) = (self.surface.grain(), self.surface.picture.size);
        let last = |side: u32, length, grain| side.saturating_sub(length) / grain * grain;
        let x = rect.x.min(last(frame.width, size.width, across));
        let tops = (0..MAX_LINES_AWAY).flat_map(|lines| {
            let below = (rect.y + lines * size.height).min(last(frame.height, size.height, down));
            rect.y.checked_sub((lines + 1) * size.height).into_iter().chain([below])
        });
        let mut places = tops.map(|y| Rect::new(x, y, size.width, size.height));
        places
            .find(|place| self.captions.iter().all(|it| overlap(it.edges(), place.edges()) == 0.0))
    }

    pub(super) fn add_caption(&mut self, rect: Rect, caption: &str, class: u32) {
        let Some(pieces) = self.atlas.pieces_of(caption) else { return };
        let (height, margin) = (self.atlas.line_height(), self.atlas.margin());
        let width = pieces.iter().map(|piece| piece.width).sum::<u32>() + 2 * margin;
        let Some(place) = self.place_for(rect, Size::new(width, height)) else { return };
        self.captions.push(place);

        let colour = colour_of(class);
        let is_light = Colorimetry::JPEG.to_yuv(colour)[0] > 140;
        let ink = self.surface.levels([if is_light { 0 } else { u8::MAX }; 3]);
        let (fill, mut x) = (self.surface.levels(colour), place.x + margin);
        for piece in pieces {
            let mark = self.mark(Rect { x, width: piece.width, ..place }, fill);
            self.marks.push(Mark { ink, offset: piece.offset, pitch: piece.width, ..mark });
            x += piece.width;
        }
        self.marks.push(self.mark(place, fill));
    }
}
