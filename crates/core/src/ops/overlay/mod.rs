//! Outlines, masks and captions, drawn on a frame in place.
//!
//! The host lays them out as rectangles and slanted bands, which both backends draw in order. Only
//! a mask is translucent, so no other pixel is read, and none outside them is written.

mod atlas;
mod captions;
mod cpu;
mod gpu;
mod lines;
mod text;

use bytemuck::{Pod, Zeroable};

use self::atlas::Atlas;
use super::paint::{Painter, Painting, Stencil, Surface};
use crate::gpu::Queue;
use crate::image::{Colorimetry, Mask, Outline, Picture, PlaneMut, Rect};

/// A frame's masks may take so many words. Further ones are left out.
const MAX_STENCIL_WORDS: usize = 4 << 20;

pub struct Style {
    /// Both sizes are in pixels, and 0 picks one to suit the frame.
    pub line_width: u32,
    pub font_size: u32,
}

pub struct Figure {
    /// The upright bounding box of `outline`.
    pub rect: Rect,
    pub outline: Outline,
    pub mask: Option<Mask>,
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
    edges: [u32; 4],
    /// A level for each channel.
    fill: [u8; 4],
    ink: [u8; 4],
    /// Where the ink's coverage starts in the atlas, and its pitch; 0 if there is no ink.
    offset: u32,
    pitch: u32,
    /// Only pixels with `|band[0] x + band[1] y + band[2]| <= band[3]` are drawn, so all zeros
    /// draws the whole rectangle. Pixels that share a chroma sample are tested at the first one's
    /// position.
    band: [i32; 4],
    /// If there is one, only the pixels that it covers are drawn, and those are tinted.
    stencil: Stencil,
}

pub struct Drawing {
    surface: Surface,
    line_width: u32,
    marks: Vec<Mark>,
    stencils: Vec<u32>,
    atlas: Atlas,
    /// Where this frame's captions lie.
    captions: Vec<Rect>,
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

impl Painting for Drawing {
    fn is_empty(&self) -> bool {
        self.marks.is_empty()
    }

    fn run(&self, planes: &mut [PlaneMut<'_>]) {
        self.marks.iter().for_each(|mark| self.draw(mark, planes));
    }

    fn load(&self, queue: &Queue<'_>) -> crate::gpu::Result<Box<dyn Painter>> {
        Ok(Box::new(gpu::Loaded::new(queue)?))
    }
}

impl Drawing {
    pub fn new(picture: Picture, colorimetry: Colorimetry, style: &Style) -> Self {
        let short_side = picture.size.width.min(picture.size.height);
        let or_else = |given, suited| if given > 0 { given } else { suited };
        Self {
            surface: Surface::new(picture, colorimetry),
            line_width: or_else(style.line_width, 2 * (short_side / 540).max(1)),
            marks: Vec::new(),
            stencils: Vec::new(),
            atlas: Atlas::new(or_else(style.font_size, (short_side / 40).clamp(14, 128))),
            captions: Vec::new(),
        }
    }

    /// Replaces what is to be drawn. Earlier figures lie on top, masks and paths below them, and
    /// captions on top of all.
    pub fn lay_out(&mut self, figures: &[Figure], paths: &[Path]) {
        self.marks.clear();
        self.stencils.clear();
        self.captions.clear();
        self.atlas.start_frame();
        let visible: Vec<_> =
            figures.iter().filter_map(|it| Some((self.surface.snapped(it.rect)?, it))).collect();
        for Path { points, class, caption } in paths.iter().filter(|it| !it.caption.is_empty()) {
            if let Some(anchor) = points.first().and_then(|&point| self.anchor_at(point)) {
                self.add_caption(anchor, caption, *class);
            }
        }
        for &(rect, figure) in visible.iter().filter(|(_, it)| !it.caption.is_empty()) {
            let anchor = self.anchor_of(&figure.outline).unwrap_or(rect);
            self.add_caption(anchor, &figure.caption, figure.class);
        }
        for &(rect, Figure { outline, class, .. }) in &visible {
            let fill = self.surface.levels(colour_of(*class));
            self.add_keypoints(&outline.keypoints, fill);
            match outline.angle {
                Some(_) => self.add_turned_sides(outline, fill),
                None => self.add_sides(rect, fill),
            }
        }
        for path in paths {
            self.add_path(&path.points, self.surface.levels(colour_of(path.class)));
        }
        figures.iter().for_each(|figure| _ = self.add_mask(figure));
        self.marks.reverse();
    }

    fn mark(&self, rect: Rect, fill: [u8; 4]) -> Mark {
        Mark { edges: self.surface.edges_of(rect), fill, ..Mark::zeroed() }
    }

    fn add_mask(&mut self, Figure { outline, mask, class, .. }: &Figure) -> Option<()> {
        let mask = mask.as_ref().filter(|_| self.stencils.len() < MAX_STENCIL_WORDS)?;
        let rect = outline.mask_rect(self.surface.picture.size)?;
        let mark = self.mark(self.surface.snapped(rect)?, self.surface.levels(colour_of(*class)));
        let stencil = Stencil::append(rect, &mask.to_bitmap(), &mut self.stencils);
        self.marks.push(Mark { stencil, ..mark });
        Some(())
    }

    /// The lines lie inside `rect`.
    fn add_sides(&mut self, rect: Rect, fill: [u8; 4]) {
        let grain = self.surface.grain()[0];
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
}
