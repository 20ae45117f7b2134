//! Finds JPEG frames by their own markers, and skips what lies between them.

use cudavision_core::ops::jpeg::{Cut, Jpeg, Splitter};

use super::unpack::{Emit, Reader};
use crate::error::Error;

#[derive(Default)]
pub struct Jpegs {
    splitter: Splitter,
    frame: Vec<u8>,
    /// The previews and gain maps of the last photo that are still to come.
    companions: usize,
}

impl Reader for Jpegs {
    fn read(&mut self, bytes: &[u8], is_last: bool, emit: &mut Emit<'_>) -> Result<usize, Error> {
        let mut done = 0;
        loop {
            let cut = self.splitter.cut(&bytes[done..], is_last);
            let (Cut::Discard(count) | Cut::Collect(count) | Cut::Finish(count)) = cut;
            let taken = &bytes[done..][..count];
            done += count;
            match cut {
                Cut::Discard(0) => return Ok(done),
                Cut::Discard(_) => {}
                Cut::Collect(_) => {
                    self.frame.extend_from_slice(taken);
                    return Ok(done);
                }
                Cut::Finish(_) => {
                    let frame = [&std::mem::take(&mut self.frame), taken].concat();
                    if let Some(left) = self.companions.checked_sub(1) {
                        self.companions = left;
                        continue;
                    }
                    self.companions = Jpeg::check(&frame).map_or(0, |jpeg| jpeg.companions);
                    emit(
                        gst::Caps::new_empty_simple("image/jpeg"),
                        gst::Buffer::from_mut_slice(frame),
                    )?;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::unpack::frames_of;
    use super::*;

    #[test]
    fn frames_are_found_however_the_bytes_come() {
        let mut random = fastrand::Rng::with_seed(22);
        for _ in 0..300 {
            let (mut stream, mut wanted) = (Vec::new(), Vec::new());
            for _ in 0..random.usize(1..5) {
                stream.extend((0..random.usize(..30)).map(|_| random.u8(..0xff)));
                // A segment that holds a thumbnail's markers, and then coded data.
                let mut frame = b"\xff\xd8\xff\xe1\0\x07\xff\xd8\xff\xff\xd9".to_vec();
                frame
                    .extend((0..random.usize(..99)).map(|_| random.u8(..0xff)).chain([0xff, 0xd9]));
                stream.extend(&frame);
                wanted.push(frame);
            }
            let found = frames_of(Jpegs::default(), &stream, || random.usize(1..40)).unwrap();
            let found: Vec<_> =
                found.iter().map(|it| it.map_readable().unwrap().to_vec()).collect();
            assert_eq!(found, wanted);
        }
    }
}
