//! Before 1.22.3, `qtdemux` ends a trimmed MP4 early, by as much as its edit list skips, because it
//! compares times in a track with the length of the movie. So the header is patched to make the
//! movie as long as its longest track. The edit list still decides what is shown.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use gst::ClockTime;
use gst::prelude::*;
use memchr::memmem;

/// The time scale and the duration of a movie's or a track's header.
struct Header {
    scale: u64,
    duration: u64,
    /// Where the duration is stored.
    place: Range<usize>,
}

impl Header {
    /// `name` is the offset of the box's four-letter name, which its version follows.
    fn at(bytes: &[u8], name: usize) -> Option<Self> {
        let (scale, length) =
            if *bytes.get(name + 4)? == 1 { (name + 24, 8) } else { (name + 16, 4) };
        let place = scale + 4..scale + 4 + length;
        let number = |range: Range<usize>| {
            let number = bytes.get(range)?.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
            Some(number).filter(|&number| number > 0)
        };
        Some(Self { scale: number(scale..scale + 4)?, duration: number(place.clone())?, place })
    }
}

/// The header of a trimmed movie, and the duration that it must claim.
fn lengthened(bytes: &[u8]) -> Option<(Header, u64)> {
    let first_child = |parent: &'static [u8; 4], name: &'static [u8; 4]| {
        let places = memmem::find_iter(bytes, parent).map(|at| at + 8);
        places
            .filter(|&at| bytes.get(at..at + 4) == Some(name))
            .filter_map(|at| Header::at(bytes, at))
    };
    let movie = first_child(b"moov", b"mvhd").next()?;
    let tracks = first_child(b"mdia", b"mdhd");
    let longest = tracks.filter_map(|it| it.duration.mul_div_floor(movie.scale, it.scale)).max()?;
    let fits = movie.place.len() == 8 || longest < u64::from(u32::MAX);
    (longest > movie.duration && fits).then_some((movie, longest))
}

/// Call it with each element that `parsebin` makes.
pub fn keep_the_end(element: &gst::Element) {
    use gst::PadProbeType as Type;
    let is_faulty = gst::version() < (1, 22, 3, 0)
        && element.factory().is_some_and(|it| it.name() == "qtdemux");
    let Some(input) = element.static_pad("sink").filter(|_| is_faulty) else { return };
    let true_duration = Arc::<OnceLock<Option<ClockTime>>>::default();
    let noted = true_duration.clone();
    input.add_probe(Type::BUFFER, move |input, probe| {
        // The header has been read once the demuxer has source pads, so the probe can go.
        if input.parent_element().is_some_and(|demuxer| demuxer.num_src_pads() > 0) {
            return gst::PadProbeReturn::Remove;
        }
        let found = probe.buffer().and_then(|it| lengthened(&it.map_readable().ok()?));
        if let Some(((movie, longest), buffer)) = found.zip(probe.buffer_mut())
            && let Ok(mut bytes) = buffer.make_mut().map_writable()
        {
            noted.get_or_init(|| ClockTime::SECOND.mul_div_floor(movie.duration, movie.scale));
            bytes[movie.place.clone()]
                .copy_from_slice(&longest.to_be_bytes()[8 - movie.place.len()..]);
        }
        gst::PadProbeReturn::Ok
    });
    element.connect_pad_added(move |_, output| {
        let Some(&Some(duration)) = true_duration.get() else { return };
        output.add_probe(Type::PUSH | Type::QUERY_UPSTREAM, move |_, probe| {
            match probe.query_mut().map(|query| query.view_mut()) {
                Some(gst::QueryViewMut::Duration(query)) if query.format() == gst::Format::Time => {
                    query.set(duration);
                    gst::PadProbeReturn::Handled
                }
                _ => gst::PadProbeReturn::Ok,
            }
        });
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(parent: &[u8], name: &[u8], scale: u32, duration: u32) -> Vec<u8> {
        [parent, &[0; 4], name, &[0; 12], &scale.to_be_bytes(), &duration.to_be_bytes()].concat()
    }

    #[test]
    fn only_a_trimmed_movie_is_lengthened_and_never_past_its_bytes() {
        let movie = |milliseconds| {
            let tracks =
                [(12_800, 25_600), (48_000, 72_000)].map(|it| header(b"mdia", b"mdhd", it.0, it.1));
            [header(b"moov", b"mvhd", 1000, milliseconds), tracks.concat()].concat()
        };
        assert!(lengthened(&movie(2000)).is_none() && lengthened(&movie(0)).is_none());
        assert_eq!(
            lengthened(&movie(600)).map(|(it, longest)| (it.place, longest)),
            Some((28..32, 2000))
        );

        let mut random = fastrand::Rng::with_seed(22);
        for _ in 0..20_000 {
            let mut bytes = movie(600);
            (0..3).for_each(|_| bytes[random.usize(..96)] = random.choice([0, 1, 0xff]).unwrap());
            bytes.truncate(random.usize(60..100));
            if let Some((movie, longest)) = lengthened(&bytes) {
                assert!(movie.place.end <= bytes.len() && longest > movie.duration);
            }
        }
    }
}
