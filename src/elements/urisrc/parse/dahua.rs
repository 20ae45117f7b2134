//! Reads the video of a Dahua recorder's `.dav` file.
//!
//! A packet is `DHAV`, a header of 20 bytes, tagged extras, the frame, and a trailer of `dhav` and
//! the packet's length. Numbers are little-endian. Exports have stray bytes between packets.

use gst::ClockTime;
use memchr::memmem;

use super::unpack::{Emit, Reader};
use crate::error::Error;

const HEADER_BYTES: usize = 24;
const TRAILER_BYTES: usize = 8;
/// Several times a key frame of 32 megapixels.
const MAX_PACKET_BYTES: usize = 32 << 20;
/// JPEG, predicted frames and key frames. The others are sound and data.
const VIDEO: std::ops::RangeInclusive<u8> = 0xfb..=0xfd;
/// The milliseconds to advance when a frame's counter has not changed.
const USUAL_STEP: u64 = 40;

/// A header has both the date, to the second, and a counter of milliseconds that wraps.
#[derive(Clone, Copy)]
struct Stamp {
    seconds: Option<i64>,
    counter: u16,
}

impl Stamp {
    fn new(date: u32, counter: u16) -> Self {
        let [year, month, day, hour, minute, second] =
            [(26, 6), (22, 4), (17, 5), (12, 5), (6, 6), (0, 6)]
                .map(|(shift, bits)| (date >> shift & ((1 << bits) - 1)) as i32);
        let date = glib::DateTime::from_utc(2000 + year, month, day, hour, minute, second.into());
        Self { seconds: date.ok().map(|date| date.to_unix()), counter }
    }

    /// Uses the counter, unless the dates show a longer pause, as between two motion events.
    fn milliseconds_since(self, earlier: Self) -> u64 {
        let counted = u64::from(self.counter.wrapping_sub(earlier.counter));
        let dated = self.seconds.zip(earlier.seconds).map(|(now, then)| (now - then) * 1000);
        match dated {
            Some(dated) if dated > counted as i64 + 2000 => dated as u64,
            // A counter that was reset looks as if it had advanced by up to a minute.
            Some(dated) if counted as i64 > dated + 2000 => dated.max(USUAL_STEP as i64) as u64,
            _ if counted == 0 => USUAL_STEP,
            _ => counted,
        }
    }
}

#[derive(Default)]
pub struct Dahua {
    channel: Option<u8>,
    /// The caps from the last key frame, since only key frames name the codec.
    caps: Option<gst::Caps>,
    last: Option<(Stamp, ClockTime)>,
}

/// Finds the codec's number and the frame rate among a packet's extras.
fn codec_in(mut extras: &[u8]) -> Option<(u8, u8)> {
    loop {
        extras = match *extras {
            [0x81, _, codec, rate, ..] => return Some((codec, rate)),
            [0x80 | 0x83..=0x85 | 0x8b | 0x94 | 0x96 | 0xa0 | 0xb2, ..] => extras.get(4..)?,
            [0x82 | 0x88 | 0x8c | 0x91..=0x93 | 0x95 | 0x9a | 0x9b | 0xb3, ..] => {
                extras.get(8..)?
            }
            _ => return None,
        }
    }
}

fn caps_of((codec, rate): (u8, u8)) -> Result<gst::Caps, Error> {
    let stream = |name| gst::Caps::builder(name).field("stream-format", "byte-stream");
    let caps = match codec {
        1 => gst::Caps::builder("video/mpeg").field("mpegversion", 4).field("systemstream", false),
        2 | 4 | 8 => stream("video/x-h264").field("alignment", "au"),
        3 => gst::Caps::builder("image/jpeg"),
        12 => stream("video/x-h265").field("alignment", "au"),
        _ => return Err(Error::Decode(format!("Dahua's codec {codec} is unknown"))),
    };
    Ok(caps.field("framerate", gst::Fraction::new(rate.into(), 1)).build())
}

fn number_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

impl Dahua {
    /// `packet` has a whole header, and no trailer.
    fn read_packet(&mut self, packet: &[u8], emit: &mut Emit<'_>) -> Result<(), Error> {
        let (kind, channel, extra_bytes) = (packet[4], packet[6], packet[22]);
        let Some((extras, bytes)) = packet[HEADER_BYTES..].split_at_checked(extra_bytes.into())
        else {
            return Ok(());
        };
        if !VIDEO.contains(&kind) || *self.channel.get_or_insert(channel) != channel {
            return Ok(());
        }
        if let Some(codec) = codec_in(extras) {
            self.caps = Some(caps_of(codec)?);
        }
        let Some(caps) = self.caps.clone().filter(|_| !bytes.is_empty()) else { return Ok(()) };
        let date = number_at(packet, 16).expect("the header is whole");
        let stamp = Stamp::new(date, u16::from_le_bytes([packet[20], packet[21]]));
        let time = self.last.map_or(ClockTime::ZERO, |(earlier, time)| {
            time.saturating_add(ClockTime::from_mseconds(stamp.milliseconds_since(earlier)))
        });
        self.last = Some((stamp, time));
        let mut frame = gst::Buffer::from_mut_slice(bytes.to_vec());
        frame.make_mut().set_pts(time);
        emit(caps, frame)
    }
}

impl Reader for Dahua {
    fn read(&mut self, bytes: &[u8], is_last: bool, emit: &mut Emit<'_>) -> Result<usize, Error> {
        let mut done = 0;
        while let Some(start) = memmem::find(&bytes[done..], b"DHAV").map(|at| done + at) {
            let (rest, length) = (&bytes[start..], number_at(&bytes[start..], 12));
            let length = length.map_or(HEADER_BYTES + TRAILER_BYTES, |length| length as usize);
            let is_possible = (HEADER_BYTES + TRAILER_BYTES..=MAX_PACKET_BYTES).contains(&length);
            if is_possible && rest.len() < length && !is_last {
                return Ok(start);
            }
            let whole = rest.get(..length).filter(|_| is_possible);
            match whole.map(|packet| packet.split_at(length - TRAILER_BYTES)) {
                Some((packet, [b'd', b'h', b'a', b'v', ..])) => {
                    self.read_packet(packet, emit)?;
                    done = start + length;
                }
                _ => done = start + 1,
            }
        }
        // The last bytes may begin the next packet.
        Ok(done.max(bytes.len().saturating_sub(3)))
    }
}

#[cfg(test)]
mod tests {
    use super::super::unpack::frames_of;
    use super::*;

    /// Builds a packet dated `time` milliseconds after noon on 17 May 2024.
    fn packet(kind: u8, time: u32, frame: &[u8]) -> Vec<u8> {
        let extras = [0x80, 0, 20, 12, 0x88, 0, 0, 0, 0, 0, 0, 0, 0x81, 0, 8, 25];
        let length = (HEADER_BYTES + extras.len() + frame.len() + TRAILER_BYTES) as u32;
        let date =
            24 << 26 | 5 << 22 | 17 << 17 | 12 << 12 | (time / 60_000) << 6 | (time / 1000 % 60);
        let counter = (time as u16).wrapping_add(65_000).to_le_bytes();
        let (length, date) = (length.to_le_bytes(), date.to_le_bytes());
        let header =
            [&b"DHAV"[..], &[kind, 0, 0, 0, 0, 0, 0, 0], &length, &date, &counter, &[16, 0]];
        [&header.concat()[..], &extras, frame, b"dhav", &length].concat()
    }

    fn recording(random: &mut fastrand::Rng) -> (Vec<u8>, Vec<(u64, Vec<u8>)>) {
        let (mut file, mut frames, mut time) = (b"DAHUA".to_vec(), Vec::new(), 0);
        for _ in 0..random.usize(1..20) {
            let mut noise = || (0..random.usize(1..60)).map(|_| random.u8(..)).collect::<Vec<_>>();
            let (frame, stray) = ([&noise()[..], b"DHAV"].concat(), noise());
            file.extend([packet(0xfd, time, &frame), packet(0xf0, time, b"sound"), stray].concat());
            frames.push((time.into(), frame));
            // The last step is longer than the counter's period.
            time += random.choice([33, 40, 1000, 30_000, 70_000]).unwrap();
        }
        (file, frames)
    }

    #[test]
    fn frames_have_their_bytes_and_times_however_they_come() {
        let mut random = fastrand::Rng::with_seed(22);
        for _ in 0..200 {
            let (file, wanted) = recording(&mut random);
            let found = frames_of(Dahua::default(), &file, || random.usize(1..90)).unwrap();
            let read = |it: &gst::Buffer| {
                (it.pts().unwrap().mseconds(), it.map_readable().unwrap().to_vec())
            };
            assert_eq!(found.iter().map(read).collect::<Vec<_>>(), wanted);
        }
    }

    #[test]
    fn a_damaged_byte_costs_at_most_its_frame() {
        let mut random = fastrand::Rng::with_seed(22);
        for _ in 0..3000 {
            let (mut file, wanted) = recording(&mut random);
            // The first packet also chooses the channel.
            let Some(second) = memmem::find(&file, b"sound") else { continue };
            let at = random.usize(second..file.len());
            file[at] = random.u8(..);
            match frames_of(Dahua::default(), &file, || 50) {
                Ok(found) => {
                    assert!(found.len() + 1 >= wanted.len());
                    assert!(found.is_sorted_by(|a, b| a.pts() < b.pts()));
                }
                Err(error) => assert!(error.to_string().contains("codec")),
            }
        }
    }
}
