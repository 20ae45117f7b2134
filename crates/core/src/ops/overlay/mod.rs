//! Outlines and captions, drawn on a frame in place.
//!
//! The host lays them out as opaque rectangles and slanted bands, which both backends draw in
//! order. So no pixel is read, and none outside them is written.

mod cpu;
mod gpu;
mod lines;
mod text;

use std::collections::HashMap;

use arrayvec::ArrayVec;
use bytemuck::{Pod, Zeroable};

pub use self::gpu::Loaded;
use self::text::Coverage;
use crate::image::{Colorimetry, Component, Family, Format, Outline, Picture, Rect};

/// Caps both the caption bitmaps of one frame, beyond which captions are left out, and their cache.
const MAX_COVERAGE_BYTES: usize = 8 << 20;

pub struct Style {
    /// Both sizes are in pixels, and 0 picks one to suit the frame.
    pub line_width: u32,
    pub font_size: u32,
}

pub struct Figure {
    /// The upright bounding box of `outline`.
    pub rect: Rect,
    pub outline: Outline,
    /// Decides the colour.
    pub class: u32,
    /// An empty string draws no caption.
    pub caption: String,
}

/// Points that are joined by lines: a trail, or a rule.
pub struct Path {
    pub points: Vec<(f64, f64)>,
    pub class: u32,
    /// It goes at the first point. An empty string draws none.
    pub caption: String,
}

/// A rectangle within the frame that starts on a chroma sample. `cuda/overlay.cu` mirrors it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Mark {
    left: u32,
    top: u32,
    right: u32,
    bottom: u32,
    /// A level for each channel.
    fill: [u8; 4],
    ink: [u8; 4],
    /// Where the ink's coverage starts, and its pitch; 0 if there is no ink.
    offset: u32,
    pitch: u32,
    /// Only pixels with `|band[0] x + band[1] y + band[2]| <= band[3]` are drawn, so all zeros
    /// draws the whole rectangle. Pixels that share a chroma sample are tested at the first one's
    /// position.
    band: [i32; 4],
}

/// A colour component, or alpha.
#[derive(Clone, Copy)]
struct Channel {
    at: Component,
    /// The right shifts from a pixel's x and y to those of its sample.
    shift: [u32; 2],
}

pub struct Drawing {
    picture: Picture,
    colorimetry: Colorimetry,
    line_width: u32,
    font_size: u32,
    channels: ArrayVec<Channel, 4>,
    /// The left shift from an 8-bit level to a 16-bit sample, or 0 for 8-bit samples.
    depth_shift: u32,
    marks: Vec<Mark>,
    coverage: Vec<u8>,
    captions: HashMap<String, Coverage>,
    cached_bytes: usize,
}

/// Picks a bright colour whose hue is far from those of the neighbouring classes.
fn colour_of(class: u32) -> [u8; 3] {
    // A step of 2^32 over the golden ratio goes round the circle most evenly.
    let hue = f64::from(class.wrapping_mul(0x9e37_79b9)) / 2_f64.powi(32) * 6.0;
    [5.0, 3.0, 1.0].map(|phase: f64| {
        let sector = (hue + phase) % 6.0;
        (255.0 - 215.0 * sector.min(4.0 - sector).clamp(0.0, 1.0)).round() as u8
    })
}

impl Drawing {
    pub fn new(picture: Picture, colorimetry: Colorimetry, style: &Style) -> Self {
        let Picture { format, size } = picture;
        let shifts = [[0, 0], format.chroma_shift(), format.chroma_shift()];
        let components = format.components().into_iter().zip(shifts);
        let mut channels: ArrayVec<_, 4> =
            components.map(|(at, shift)| Channel { at, shift }).collect();
        if format.family() == Family::Gray {
            channels.truncate(1);
            channels[0].at.offset = 0;
        } else if format.has_alpha() {
            channels.push(Channel { at: Component { offset: 3, ..channels[0].at }, shift: [0, 0] });
        }
        let short_side = size.width.min(size.height);
        let or_else = |given, suited| if given > 0 { given } else { suited };
        Self {
            picture,
            colorimetry,
            line_width: or_else(style.line_width, 2 * (short_side / 540).max(1)),
            font_size: or_else(style.font_size, (short_side / 40).clamp(14, 128)),
            channels,
            depth_shift: match format {
                Format::Gray16 => 8,
                _ => format.deep_shift().map_or(0, |shift| shift + 2),
            },
            marks: Vec::new(),
            coverage: Vec::new(),
            captions: HashMap::new(),
            cached_bytes: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.marks.is_empty()
    }

    /// Replaces what is to be drawn. Earlier figures lie on top, paths below them, and captions on
    /// top of all.
    pub fn lay_out(&mut self, figures: &[Figure], paths: &[Path]) {
        self.marks.clear();
        self.coverage.clear();
        let visible: Vec<_> =
            figures.iter().filter_map(|it| Some((self.snapped(it.rect)?, it))).collect();
        let mut offsets = HashMap::new();
        for Path { points, class, caption } in paths.iter().filter(|it| !it.caption.is_empty()) {
            if let Some(anchor) = points.first().and_then(|&point| self.anchor_at(point)) {
                self.add_caption(anchor, caption, *class, &mut offsets);
            }
        }
        for &(rect, figure) in visible.iter().filter(|(_, it)| !it.caption.is_empty()) {
            let anchor = self.anchor_of(&figure.outline).unwrap_or(rect);
            self.add_caption(anchor, &figure.caption, figure.class, &mut offsets);
        }
        for &(rect, Figure { outline, class, .. }) in &visible {
            let fill = self.levels(colour_of(*class));
            self.add_keypoints(&outline.keypoints, fill);
            match outline.angle {
                Some(_) => self.add_turned_sides(outline, fill),
                None => self.add_sides(rect, fill),
            }
        }
        paths
            .iter()
            .for_each(|path| self.add_path(&path.points, self.levels(colour_of(path.class))));
        self.marks.reverse();
    }

    /// How many pixels, across and down, share a chroma sample.
    fn grain(&self) -> [u32; 2] {
        self.picture.format.chroma_shift().map(|shift| 1 << shift)
    }

    /// Clips `rect` to the frame, and grows it to whole chroma samples.
    fn snapped(&self, rect: Rect) -> Option<Rect> {
        let span = |start: u32, length: u32, side: u32, grain: u32| {
            let (first, end) = (start - start % grain, start.saturating_add(length).min(side));
            (start < end).then(|| (first, end.next_multiple_of(grain) - first))
        };
        let ([across, down], size) = (self.grain(), self.picture.size);
        let (x, width) = span(rect.x, rect.width, size.width, across)?;
        let (y, height) = span(rect.y, rect.height, size.height, down)?;
        Some(Rect::new(x, y, width, height))
    }

    /// Converts a colour to the frame's levels, in the order of `channels`.
    fn levels(&self, rgb: [u8; 3]) -> [u8; 4] {
        let format = self.picture.format;
        let [a, b, c] = match (format.family(), format.is_reversed()) {
            (Family::Rgb, false) => rgb,
            (Family::Rgb, true) => [rgb[2], rgb[1], rgb[0]],
            (Family::Gray, _) => Colorimetry::JPEG.to_yuv(rgb),
            (Family::Yuv, is_reversed) => {
                let [y, u, v] = self.colorimetry.to_yuv(rgb);
                if is_reversed { [y, v, u] } else { [y, u, v] }
            }
        };
        [a, b, c, u8::MAX]
    }

    fn mark(&self, rect: Rect, fill: [u8; 4]) -> Mark {
        Mark {
            left: rect.x,
            top: rect.y,
            right: (rect.x + rect.width).min(self.picture.size.width),
            bottom: (rect.y + rect.height).min(self.picture.size.height),
            fill,
            ..Mark::zeroed()
        }
    }

    /// The lines lie inside `rect`.
    fn add_sides(&mut self, rect: Rect, fill: [u8; 4]) {
        let grain = self.grain()[0];
        let line = self.line_width.next_multiple_of(grain);
        let (width, height) = (line.min(rect.width), line.min(rect.height));
        for side in [
            Rect { height, ..rect },
            Rect { y: rect.y + rect.height - height, height, ..rect },
            Rect { width, ..rect },
            Rect { x: rect.x + rect.width - width, width, ..rect },
        ] {
            self.marks.push(self.mark(side, fill));
        }
    }

    /// Places the caption above `rect`, or inside it if there is no room, and moves it left to fit.
    fn add_caption<'a>(
        &mut self,
        rect: Rect,
        caption: &'a str,
        class: u32,
        offsets: &mut HashMap<&'a str, usize>,
    ) {
        if !offsets.contains_key(caption) && self.coverage.len() > MAX_COVERAGE_BYTES {
            return;
        }
        if !self.captions.contains_key(caption) {
            if self.cached_bytes > MAX_COVERAGE_BYTES {
                (self.captions, self.cached_bytes) = Default::default();
            }
            let coverage = text::render(caption, self.font_size);
            self.cached_bytes += coverage.levels.len() + caption.len();
            self.captions.insert(caption.into(), coverage);
        }
        let Coverage { size, levels } = &self.captions[caption];
        let offset = *offsets.entry(caption).or_insert_with(|| {
            self.coverage.extend(levels);
            self.coverage.len() - levels.len()
        });

        let ([across, down], frame) = (self.grain(), self.picture.size);
        let last = |side: u32, length, grain| side.saturating_sub(length) / grain * grain;
        let x = rect.x.min(last(frame.width, size.width, across));
        let inside = rect.y.min(last(frame.height, size.height, down));
        let y = rect.y.checked_sub(size.height).unwrap_or(inside);
        let colour = colour_of(class);
        let is_light = Colorimetry::JPEG.to_yuv(colour)[0] > 140;
        self.marks.push(Mark {
            ink: self.levels([if is_light { 0 } else { u8::MAX }; 3]),
            offset: offset as u32,
            pitch: size.width,
            ..self.mark(Rect::new(x, y, size.width, size.height), self.levels(colour))
        });
    }
}
