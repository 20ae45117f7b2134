//! A line of text as a bitmap, shaped and rendered by cosmic-text.

use std::sync::{Arc, LazyLock};

use cosmic_text::fontdb::Source;
use cosmic_text::{Attrs, Buffer, Color, Family, FontSystem, Metrics, Shaping, SwashCache};
use parking_lot::Mutex;

/// DejaVu Sans is built in, since a server or a container may have no fonts. The system's fonts
/// supply the scripts that it lacks.
static FONTS: LazyLock<Mutex<FontSystem>> = LazyLock::new(|| {
    Mutex::new(FontSystem::new_with_fonts([Source::Binary(Arc::new(dejavu::sans::regular()))]))
});

/// Gives an even width, and how much of each pixel is ink.
pub fn render(text: &str, font_size: u32, height: u32) -> (u32, Vec<u8>) {
    let breaks_line =
        |letter: char| letter.is_control() || matches!(letter, '\u{2028}' | '\u{2029}');
    // A plain space at the end of a line would get no width.
    let space = |letter: char| if letter == ' ' || breaks_line(letter) { '\u{a0}' } else { letter };
    let text: String = text.chars().map(space).collect();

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
    let width = (length.round() as u32).max(1).next_multiple_of(2);

    let mut levels = vec![0; (width * height) as usize];
    line.draw(&mut SwashCache::new(), Color::rgb(0, 0, 0), |x, y, _, _, colour| {
        if let (Ok(x), Ok(y)) = (u32::try_from(x), u32::try_from(y))
            && x < width
            && y < height
        {
            let level: &mut u8 = &mut levels[(y * width + x) as usize];
            *level = level.saturating_add(colour.a());
        }
    });
    (width, levels)
}
