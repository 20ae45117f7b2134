//! The same library is also a `libnvjpeg.so.13`. GPU 0 has seven hardware engines, which like an
//! H100's take no progressive frame and do not wait for earlier work. GPU 1 has none.

use std::time::Duration;

use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::options::DecoderOptions;
use zune_jpeg::{JpegDecoder, PlaneInfo};

use crate::api::call;
use crate::driver::{Driver, Result, code};
use crate::memory::{Rows, Transfer};
use crate::stream::Stream;
use crate::violation;

const HARDWARE: i32 = 3;
const BAD_JPEG: u32 = 3;

/// Any of nvJPEG's objects. The memory makes one that leaks count.
#[derive(Default)]
struct Object {
    context: usize,
    memory: u64,
    planes: Vec<PlaneInfo>,
    is_progressive: bool,
    batch_size: usize,
}

#[repr(C)]
struct Image {
    addresses: [u64; 4],
    pitches: [usize; 4],
}

type Made<'a> = &'a mut *mut Object;

fn create(driver: &mut Driver, made: Made) -> Result {
    let (context, memory) = (driver.current()?, driver.allocate(1, true)?);
    *made = Box::into_raw(Box::new(Object { context, memory, ..Object::default() }));
    Ok(())
}

fn destroy(object: &Object) -> u32 {
    call("nvjpegDestroy", |driver| {
        driver.free(object.memory);
        Ok(())
    })
}

fn decoder(bytes: &[u8]) -> Result<JpegDecoder<ZCursor<&[u8]>>> {
    let options = DecoderOptions::default().set_strict_mode(true);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options);
    decoder.decode_headers().map_err(|_| BAD_JPEG)?;
    Ok(decoder)
}

fn planes_of(decoder: &mut JpegDecoder<ZCursor<&[u8]>>) -> Result<Vec<PlaneInfo>> {
    let raw = decoder.raw_output();
    Ok(raw.layout().ok_or(BAD_JPEG)?[..raw.num_components().ok_or(BAD_JPEG)?].into())
}

fn decode(driver: &mut Driver, bytes: &[u8], image: &Image, stream: usize) -> Result {
    let mut decoder = decoder(bytes)?;
    let planes = planes_of(&mut decoder)?;
    let mut memories: Vec<_> = planes.iter().map(|plane| vec![0; plane.byte_size]).collect();
    let mut targets: Vec<_> = memories.iter_mut().map(Vec::as_mut_slice).collect();
    decoder.raw_output().decode_into_planes(&mut targets).map_err(|_| BAD_JPEG)?;
    for (index, (plane, memory)) in planes.iter().zip(&memories).enumerate() {
        let from = Rows { address: memory.as_ptr() as u64, pitch: plane.stride, on_device: false };
        let to =
            Rows { address: image.addresses[index], pitch: image.pitches[index], on_device: true };
        // SAFETY: the source is a whole plane, and is read at once.
        unsafe {
            driver.copy(
                Transfer { from, to, row_bytes: plane.width, rows: plane.height },
                stream,
                true,
            )?
        };
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn nvjpegCreateEx(backend: i32, _: usize, _: usize, _: u32, made: Made) -> u32 {
    call("nvjpegCreateEx", |driver| {
        let context = driver.current()?;
        if backend == HARDWARE && driver.contexts[&context].gpu != 0 {
            return Err(code::INVALID_DEVICE);
        }
        create(driver, made)
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvjpegJpegStateCreate(_: &Object, made: Made) -> u32 {
    call("nvjpegJpegStateCreate", |driver| create(driver, made))
}

#[unsafe(no_mangle)]
extern "C" fn nvjpegJpegStreamCreate(_: &Object, made: Made) -> u32 {
    call("nvjpegJpegStreamCreate", |driver| create(driver, made))
}

#[unsafe(no_mangle)]
extern "C" fn nvjpegDestroy(handle: Box<Object>) -> u32 {
    destroy(&handle)
}

#[unsafe(no_mangle)]
extern "C" fn nvjpegJpegStateDestroy(state: Box<Object>) -> u32 {
    destroy(&state)
}

#[unsafe(no_mangle)]
extern "C" fn nvjpegJpegStreamDestroy(header: Box<Object>) -> u32 {
    destroy(&header)
}

#[unsafe(no_mangle)]
extern "C" fn nvjpegGetHardwareDecoderInfo(_: &Object, engines: &mut u32, cores: &mut u32) -> u32 {
    (*engines, *cores) = (7, 1);
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvjpegJpegStreamParseHeader(
    _: &Object,
    bytes: *const u8,
    length: usize,
    header: &mut Object,
) -> u32 {
    call("nvjpegJpegStreamParseHeader", |_| {
        // SAFETY: as the caller promises.
        let mut decoder = decoder(unsafe { std::slice::from_raw_parts(bytes, length) })?;
        header.is_progressive = decoder.info().is_some_and(|info| info.sof.is_progressive());
        planes_of(&mut decoder).map(|planes| header.planes = planes)
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvjpegJpegStreamGetComponentDimensions(
    header: &Object,
    plane: u32,
    width: &mut u32,
    height: &mut u32,
) -> u32 {
    let plane = &header.planes[plane as usize];
    (*width, *height) = (plane.width as u32, plane.height as u32);
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvjpegDecodeBatchedSupported(
    _: &Object,
    header: &Object,
    objection: &mut i32,
) -> u32 {
    *objection = header.is_progressive.into();
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvjpegDecode(
    handle: &Object,
    _: &Object,
    bytes: *const u8,
    length: usize,
    _: i32,
    image: &Image,
    stream: usize,
) -> u32 {
    call("nvjpegDecode", |driver| {
        driver.check_current(handle.context, "JPEG decoder");
        // SAFETY: as the caller promises.
        decode(driver, unsafe { std::slice::from_raw_parts(bytes, length) }, image, stream)
    })
}

#[unsafe(no_mangle)]
extern "C" fn nvjpegDecodeBatchedInitialize(
    _: &Object,
    state: &mut Object,
    count: i32,
    _: i32,
    _: i32,
) -> u32 {
    if count < 1 {
        violation("a batch of JPEG frames is empty");
    }
    state.batch_size = count as usize;
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvjpegDecodeBatched(
    handle: &Object,
    state: &Object,
    bytes: *const *const u8,
    lengths: *const usize,
    images: *const Image,
    _: usize,
) -> u32 {
    // As long as a real batch takes, so that the next can gather.
    std::thread::sleep(Duration::from_millis(2));
    call("nvjpegDecodeBatched", |driver| {
        driver.check_current(handle.context, "JPEG decoder");
        let (engines, id) = (Stream::new(handle.context, false), driver.new_handle());
        driver.streams.insert(id, engines.clone());
        // SAFETY: the caller gives so many of each.
        let result = (0..state.batch_size).try_for_each(|at| unsafe {
            let bytes = std::slice::from_raw_parts(*bytes.add(at), *lengths.add(at));
            decode(driver, bytes, &*images.add(at), id)
        });
        driver.streams.remove(&id);
        driver.awaited.push((engines.now(), crate::stream::Waiting::Asleep));
        result
    })
}
