//! A line of text as a bitmap, shaped and rendered by cosmic-text.

use std::sync::{Arc, LazyLock};

use cosmic_text::fontdb::Source;
use cosmic_text::{Attrs, Buffer, Color, Family, FontSystem, Metrics, Shaping, SwashCache};
use parking_lot::Mutex;

use crate::image::Size;

const MAX_CHARACTERS: usize = 80;

/// DejaVu Sans is built in, since a server or a container may have no fonts. The system's fonts
/// supply the scripts that it lacks.
static FONTS: LazyLock<Mutex<FontSystem>> = LazyLock::new(|| {
    Mutex::new(FontSystem::new_with_fonts([Source::Binary(Arc::new(dejavu::sans::regular()))]))
});

/// How much of each pixel is ink, from 0 to 255. Both sides are even, to suit any chroma.
pub struct Coverage {
    pub size: Size,
    pub levels: Vec<u8>,
}

pub fn render(text: &str, font_size: u32) -> Coverage {
    let breaks_line =
        |letter: char| letter.is_control() || matches!(letter, '\u{2028}' | '\u{2029}');
    let letters = text.chars().take(MAX_CHARACTERS);
    let text: String =
        letters.map(|letter| if breaks_line(letter) { ' ' } else { letter }).collect();
    let (height, margin) =
        ((font_size * 13).div_ceil(10).next_multiple_of(2), font_size.div_ceil(4));

    let mut fonts = FONTS.lock();
    let mut line = Buffer::new(&mut fonts, Metrics::new(font_size as f32, height as f32));
    let mut line = line.borrow_with(&mut fonts);
    line.set_text(
        &text,
        &Attrs::new().family(Family::Name("DejaVu Sans")),
        Shaping::Advanced,
        None,
    );
    let length = line.layout_runs().map(|run| run.line_w).fold(0.0, f32::max);
    let width = (length.ceil() as u32 + 2 * margin).next_multiple_of(2);

    let mut levels = vec![0; (width * height) as usize];
    line.draw(&mut SwashCache::new(), Color::rgb(0, 0, 0), |x, y, _, _, colour| {
        if let (Ok(x), Ok(y)) = (u32::try_from(x + margin as i32), u32::try_from(y))
            && x < width
            && y < height
        {
            let level: &mut u8 = &mut levels[(y * width + x) as usize];
            *level = level.saturating_add(colour.a());
        }
    });
    Coverage { size: Size::new(width, height), levels }
}
